"""The command line. A command parses, calls the library and prints.

Each imports the library inside its own body, so that `--help` does not wait for it.
"""

import gc
import io
import sys
from collections.abc import Callable
from typing import Any

import typer

import gapless
from gapless._base.errors import GaplessError
from gapless._base.options import spelling_flags
from gapless.cli import certify, evaluate, examples, learn, solve, studies
from gapless.cli import options as arguments
from gapless.cli.output import complain, plain_warnings, print_json, print_table, say

BAD_INPUT = 2

app = typer.Typer(
    name="gapless",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(solve.solve)
app.command()(learn.learn)
app.command()(evaluate.evaluate)
app.command()(evaluate.select)
app.command()(evaluate.decide)
app.command()(certify.certify)
app.command()(studies.compare)
app.command()(studies.reproduce)
app.command()(solve.convert)
app.command()(examples.examples)


@app.command("list")
def catalog(as_json: arguments.AsJson = False) -> None:
    """Show the built-in problems and the algorithms."""
    problems, algorithms = _problems(), _algorithms()
    if as_json:
        return print_json({"problems": problems, "algorithms": algorithms})
    say("Problems, and the defaults of their options (--option KEY=VALUE)")
    _print(problems, lambda item: [f"{key}={value}" for key, value in item["options"].items()])
    say("  Also gym:ID, openspiel:GAME, py:module:callable, or a file.")
    say("\nAlgorithms, and their settings (--set KEY=VALUE)")
    _print(algorithms, lambda item: item["settings"])
    say("  Also py:module:Class.")


def _problems() -> list[dict[str, Any]]:
    from gapless.problems.loading import BUILDERS, options_of, summary_of

    return [
        {"name": name, "summary": summary_of(name), "options": options_of(name)().model_dump()}
        for name in BUILDERS
    ]


def _algorithms() -> list[dict[str, Any]]:
    from gapless.learners.base import ALGORITHMS, find_learner

    return [
        {
            "name": name,
            "summary": (find_learner(name).__doc__ or "").splitlines()[0],
            "settings": list(find_learner(name).settings_type.model_fields),
        }
        for name in ALGORITHMS
    ]


def _print(items: list[dict[str, Any]], details: Callable[[dict[str, Any]], list[str]]) -> None:
    rows = []
    for item in items:
        rows.append((f"  {item['name']}", item["summary"]))
        if details(item):
            rows.append(("", "  " + ", ".join(details(item))))
    print_table(rows)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gapless {gapless.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Reinforcement learning with error bars, for MDPs and two-player turn-based games."""


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process is ours, and `working` will switch the collector on again
        gc.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack ± or a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with plain_warnings(), spelling_flags():
            app(arguments, prog_name="gapless")
    except GaplessError as error:
        complain(f"Error: {error}")
        sys.exit(BAD_INPUT)
    except OSError as error:  # from a library or a stream, such as standard output on a full disk
        complain(f"Error: {error}.")
        sys.exit(BAD_INPUT)
    except MemoryError:
        complain("Error: Out of memory. Use a smaller problem, or a shorter horizon.")
        sys.exit(BAD_INPUT)
