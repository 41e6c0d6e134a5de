"""Printing. Results go to standard output, and progress and all else to standard error."""

import gc
import json
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from gapless.reporting.numbers import number, strict

if TYPE_CHECKING:
    from gapless.evaluation.from_log import LogCertificate
    from gapless.evaluation.result import Evaluation
    from gapless.evaluation.selection import Selection
    from gapless.runs.batches import Report
    from gapless.runs.run import Progress

_CONTROL_CHARACTERS = {
    code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if code != ord("\n")
}
_SECONDS_BETWEEN_LINES = 5.0
_SIGNAL_EXIT_BASE = 128


def say(text: str = "") -> None:
    print(_inert(text))


def complain(text: str) -> None:
    print(_inert(text), file=sys.stderr, flush=True)


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(strict(content), indent=2, allow_nan=False))


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    """Labelled lines. One whose value is None is left out."""
    print_table([fact for fact in facts if fact[1] is not None])


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [[_inert(str(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def print_assumptions(assumptions: Sequence[str], of: str = "certificate") -> None:
    if assumptions:
        say("\n- ".join([f"\nThe {of} assumes:", *assumptions]))


def print_notes(notes: Sequence[str]) -> None:
    """Under a heading, so that none is read as a part of the list above it."""
    if notes:
        say("\n- ".join(["\nNotes:", *notes]))


def print_decision(
    found: "Evaluation | LogCertificate", out: Path | None, top: int, as_json: bool
) -> None:
    """The result of `evaluate` or `certify`: the answer first, and then its grounds."""
    from gapless.evaluation.result import Evaluation, is_decided
    from gapless.reporting import decision

    if as_json:
        return print_json(decision.summary(found, top))
    judged = found if isinstance(found, Evaluation) else None
    if judged and (judged.baseline or not judged.exact):
        say("\n".join(filter(None, [decision.answer(judged), decision.what_would_decide(judged)])))
        say()
    print_facts([*decision.facts(found), ("Saved in", out)])
    lacking = decision.advice_table(found.advice, top)
    if lacking and not (judged and is_decided(judged.difference)):
        say(f"\n{decision.ADVICE}:")
        print_table(lacking)
    print_assumptions(found.assumptions)
    print_notes(judged.notes if judged else ())
    if judged and top and judged.exploitability and len(losses := judged.losses.head(top)):
        say("\nWhere it loses most:")
        rows = [(*names, number(seen, 4), number(loss, 4)) for *names, seen, loss in losses.rows()]
        print_table([losses.columns, *rows])


def print_selection(found: "Selection", out: Path | None, top: int, as_json: bool) -> None:
    from gapless.reporting import selection

    if as_json:
        return print_json(selection.summary(found))
    say(f"{selection.answer(found)}\n")
    print_facts([*selection.facts(found), ("Saved in", out)])
    say(f"\n{selection.LEAD}")
    print_table(selection.table(found, top))
    if len(found.ranking) > top:
        say(f"and {len(found.ranking) - top:,} more")
    print_assumptions(found.assumptions, "answer")
    print_notes(found.notes)


@contextmanager
def showing_results_so_far(
    show: Callable[[Any], None], folder: Path | None, overwrites: bool
) -> Iterator[None]:
    """After Ctrl-C or SIGTERM, print the bounds that the episodes so far give."""
    from gapless.evaluation.rounds import Interrupted

    received = [signal.SIGINT]

    def interrupt(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, interrupt) if in_main_thread else None
    try:
        yield
    except Interrupted as stop:
        if stop.result is not None:
            show(stop.result)
        complain(f"Stopped. {_how_to_go_on(folder, overwrites)}")
        raise typer.Exit(_SIGNAL_EXIT_BASE + received[-1]) from None
    finally:
        if in_main_thread:
            signal.signal(signal.SIGTERM, before)


def _how_to_go_on(folder: Path | None, overwrites: bool) -> str:
    change = "in place of --overwrite" if overwrites else "to the same command"
    saved = f"Its checkpoints are in {folder}. Add --resume {change} to go on."
    return saved if folder else "With --out, a run can be resumed."


@contextmanager
def working() -> Iterator[None]:
    """Around a command's work: say when it compiles, and keep users' prints off the results."""
    from gapless._base.compiled import compile_listeners

    if not gc.isenabled():
        gc.freeze()  # modules are never garbage, and searching them slows a short command
        gc.enable()
    notice = cache(lambda: complain("Compiling. This is done once, and later runs start at once."))
    compile_listeners.append(notice)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        compile_listeners.remove(notice)


@contextmanager
def plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
        yield


def _inert(text: str) -> str:
    """Users' names may hold escape codes, which must not reach the terminal."""
    return text.translate(_CONTROL_CHARACTERS)


@contextmanager
def showing_progress(
    runs: int, folder: Path | None, resumable: bool = True, overwrites: bool = False
) -> Iterator["Report"]:
    """A bar on a terminal, and a line now and then anywhere else."""
    from gapless.runs.batches import Interrupted

    try:
        with (_bar if sys.stderr.isatty() else _lines)(_Tally(runs)) as report:
            yield report
    except Interrupted as stop:
        complain(f"Stopped. {_how_to_go_on(folder, overwrites)}" if resumable else "Stopped.")
        raise typer.Exit(_SIGNAL_EXIT_BASE + stop.signal_number) from None


def counting_episodes() -> Callable[[int, int], None]:
    """Progress for work that is a number of episodes, and says nothing if it is quick."""
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def report(played: int, most: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            complain(f"{played:,} of at most {most:,} episodes")

    return report


class _Tally:
    def __init__(self, runs: int) -> None:
        self._fractions = [0.0] * runs
        self.fraction, self._finished = 0.0, 0

    def update(self, index: int, progress: "Progress") -> str:
        before, self._fractions[index] = self._fractions[index], progress.fraction
        self.fraction += (progress.fraction - before) / len(self._fractions)
        self._finished += before < 1 <= progress.fraction
        if len(self._fractions) > 1:
            return f"{self._finished:,} of {len(self._fractions):,} runs finished"
        width = "" if progress.width is None else f", certified width {progress.width:.3g}"
        return f"{progress.episodes:,} episodes, {progress.steps:,} steps{width}"


@contextmanager
def _bar(tally: _Tally) -> Iterator["Report"]:
    from rich import progress as columns
    from rich.console import Console

    parts = columns.BarColumn(), columns.TimeElapsedColumn(), "{task.description}"
    with columns.Progress(*parts, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda index, progress: bar.update(
            task, description=tally.update(index, progress), completed=tally.fraction
        )


@contextmanager
def _lines(tally: _Tally) -> Iterator["Report"]:
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def report(index: int, progress: "Progress") -> None:
        nonlocal due
        text = tally.update(index, progress)
        if time.monotonic() >= due or tally.fraction > 1 - 1e-9:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            complain(f"{tally.fraction:4.0%}  {text}")

    yield report
