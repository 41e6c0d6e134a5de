"""What a study showed, in words and tables, for the terminal and the report alike."""

import math
from collections.abc import Mapping, Sequence

from gapless.experiments.studies.cells import Cell, as_number
from gapless.experiments.studies.intervals import LEVEL, Interval
from gapless.experiments.studies.results import Results
from gapless.experiments.studies.spec import value_text
from gapless.reporting.numbers import listing, number

_DIGITS = 4
_MOST_NAMED = 10
HEADINGS = {
    "greedy_value": "greedy value",
    "greedy_exploitability": "greedy exploitability",
    "regret": "regret",
    "gap_sum": "gap sum",
    "recent_return": "mean return",
    "episodes": "episodes",
    "steps": "steps",
    "rounds": "rounds",
    "policy_value": "certified policy",
    "certificate_width": "certified width",
    "switches": "switches",
    "seconds": "time",
}
_MEANS_ONLY = ("policy_value", "certificate_width", "switches")
_POOLING = {True: "pooled", False: "apart", None: "-"}
_RANGES = {"values": "values and rewards", "rewards": "rewards alone"}
LEGEND = (
    "Rows are ranked by greedy value, the exact value of the learner's own last policy. "
    "Certified policy is the exact value of the policy that the certificate is about. "
    "Runs share the machine, so for clean times use one worker."
)

Table = list[list[str]]  # the first row holds the headings


def about_problem(results: Results, cells: Sequence[Cell]) -> str:
    """Its kind and size, its value, and the length of its runs if they all have one."""
    truth, family, optimal = cells[0].truth, cells[0].family, cells[0].optimal_value
    facts = ["a new problem for each seed"] if family else []
    if optimal is not None:
        facts.append(f"{'mean ' * bool(family)}V* = {number(optimal)}")
    if lengths := _common_length(results, cells):
        facts.append(lengths)
    return ", ".join([truth.problem.describe(), *facts])


def about_intervals(results: Results) -> str:
    seeds = len(results.study.seeds)
    if seeds == 1:
        return "One seed gives no intervals."
    return f"Means over {seeds:,} seeds, with {LEVEL:.0%} bootstrap intervals."


def problem_table(results: Results, cells: Sequence[Cell]) -> Table:
    """A row for each algorithm, the best first. A column with nothing to say is left out."""
    cells = results.ranked(cells)
    columns = {"algorithm": [cell.algorithm.label for cell in cells]}
    columns |= _seeds_if_fewer(results, [len(results.finished[cell]) for cell in cells])
    hidden = _needless(results, cells)
    for figure, heading in HEADINGS.items():
        intervals = [results.interval(cell, figure) for cell in cells]
        if figure == "seconds":
            columns[heading] = [f"{_mean(time, 2)} s" if time else "-" for time in intervals]
        elif figure not in hidden and any(intervals):
            columns[heading] = list(map(_mean if figure in _MEANS_ONLY else with_ends, intervals))
    return _by_rows(columns)


def overview_table(results: Results) -> Table:
    """A row for each problem and a column for each algorithm. Empty if there is one problem."""
    problems = results.by_problem()
    if len(problems) < 2:
        return []
    algorithms = list(dict.fromkeys(cell.algorithm.label for cell in results.outcomes))
    rows = [["problem", "figure", *algorithms]]
    for label, cells in problems.items():
        figure = results.common_figure(cells)
        shown = {cell.algorithm.label: with_ends(results.interval(cell, figure)) for cell in cells}
        rows.append([label, HEADINGS[figure], *(shown.get(name, "-") for name in algorithms)])
    return rows


def difference_table(results: Results, cells: Sequence[Cell]) -> Table:
    """Each algorithm less the baseline, seed by seed. Empty if there is no pair."""
    found = list(results.paired(cells))
    if not found:
        return []
    shown = {(one.cell, one.figure): with_ends(one.interval) for one in found}
    rows = results.ranked(list({one.cell: None for one in found}))
    columns = {f"less {found[0].baseline.algorithm.label}": [cell.algorithm.label for cell in rows]}
    pairs = {one.cell: one.seeds for one in found}
    columns |= _seeds_if_fewer(results, [pairs[cell] for cell in rows])
    for figure in dict.fromkeys(one.figure for one in found):
        columns[HEADINGS[figure]] = [shown.get((cell, figure), "-") for cell in rows]
    return _by_rows(columns)


def slope_table(results: Results) -> Table:
    trends = results.trends
    if not trends:
        return []
    columns = {
        "problem": [trend.problem for trend in trends],
        "algorithm": [trend.algorithm for trend in trends],
        "fit": [f"{HEADINGS[trend.figure]} against {trend.over}, {trend.axes}" for trend in trends],
        **_seeds_if_fewer(results, [len(trend.values) for trend in trends]),
        "slope": [with_ends(trend.slope, 3) for trend in trends],
    }
    return _by_rows(columns)


def _seeds_if_fewer(results: Results, counts: Sequence[int]) -> dict[str, list[str]]:
    seeds = len(results.study.seeds)
    return {"seeds": [f"{count} of {seeds}" for count in counts]} if min(counts) < seeds else {}


def tuning_table(results: Results) -> Table:
    rows = [
        [
            label,
            ", ".join(f"{name}={value_text(value)}" for name, value in tuned.settings.items()),
            f"{len(tuned.tried):,}" + f" ({tuned.failed:,} failed)" * bool(tuned.failed),
        ]
        for label, tuned in results.tuned.items()
    ]
    return [["algorithm", "tuned to", "trials"], *rows] if rows else []


def about_tuning(results: Results) -> list[str]:
    """Where it was done, and each choice that a wider search might have bettered."""
    if results.tuning is None:
        return []
    seeds, problems = results.tuning.study.seeds, ", ".join(results.tuning.by_problem())
    lines = [f"Tuned on {problems}, with {_seed_list(list(map(str, seeds)))}."]
    for label, tuned in results.tuned.items():
        for name, value in tuned.settings.items():
            tried = {as_number(trial[name]) for trial in tuned.tried}
            numbers = sorted(x for x in tried if x is not None)
            if len(numbers) > 2 and as_number(value) in (numbers[0], numbers[-1]):
                lines.append(f"{label}: the best {name} is at an end of its range.")
    return lines


def told_table(results: Results, cells: Sequence[Cell]) -> Table:
    """What each learner was given. A dash is what does not apply, or was not declared."""
    told = list(map(results.told, cells))
    columns = {
        "told": [cell.algorithm.label for cell in cells],
        "steps": [_POOLING[one.pools_steps] for one in told],
        "ranges of": [_RANGES[one.ranges] for one in told],
        "features": [one.features or "-" for one in told],
        "also": [", ".join(one.granted) or "-" for one in told],
    }
    return _by_rows({name: cells for name, cells in columns.items() if set(cells) != {"-"}})


def unlike(results: Results, cells: Sequence[Cell]) -> list[str]:
    """Each way in which one problem's algorithms were not treated alike."""
    learners = [cell for cell in cells if cell.algorithm.name != "random"]
    lines = []
    for aspect in zip(*(_treatment(results, cell) for cell in learners), strict=True):
        groups: dict[str, list[str]] = {}
        for cell, said in zip(learners, aspect, strict=True):
            if said is not None:
                groups.setdefault(said, []).append(cell.algorithm.label)
        if len(groups) > 1:
            sides = (f"{said} ({listing(of, len(of), _MOST_NAMED)})" for said, of in groups.items())
            lines.append(f"Not like for like: {'; '.join(sides)}.")
    return lines


def _treatment(results: Results, cell: Cell) -> list[str | None]:
    told, tuned = results.told(cell), results.tuned.get(cell.algorithm.label)
    return [
        None if told.pools_steps is None else f"steps {_POOLING[told.pools_steps]}",
        f"told the ranges of {_RANGES[told.ranges]}",
        "no features" if told.features in (None, "one-hot") else f"{told.features} features",
        f"also told {', '.join(told.granted) or 'nothing'}",
        "duality regret" if cell.request.regret == "duality" else "plain regret",
        f"{len(tuned.tried) if tuned else 'no'} tuning trials",
    ]


def _by_rows(columns: Mapping[str, Sequence[str]]) -> Table:
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def failures(results: Results) -> list[str]:
    """One line for all the seeds of a cell that failed in the same way."""
    seeds: dict[tuple[str, str, str], list[str]] = {}
    for failure in results.failures:
        key = failure.algorithm, failure.problem, failure.error
        seeds.setdefault(key, []).append(str(failure.seed))
    return [f"{a} on {p}, {_seed_list(some)}: {error}" for (a, p, error), some in seeds.items()]


def notes(results: Results, cells: Sequence[Cell]) -> list[str]:
    """Each under its algorithm's label, unless it is true of them all."""
    said = {
        cell: dict.fromkeys(note for run in results.finished[cell].values() for note in run.notes)
        for cell in cells
        if results.finished[cell]
    }
    lines = (
        note if all(note in other for other in said.values()) else f"{cell.algorithm.label}: {note}"
        for cell in said
        for note in said[cell]
    )
    return list(dict.fromkeys(lines))


def with_ends(interval: Interval | None, digits: int = _DIGITS) -> str:
    if interval is None or math.isnan(interval.low):
        return _mean(interval, digits)
    mean, low, high = (number(value, digits) for value in interval)
    return mean if low == high else f"{mean} [{low}, {high}]"


def _mean(interval: Interval | None, digits: int = _DIGITS) -> str:
    return number(interval and interval.estimate, digits)


def _needless(results: Results, cells: Sequence[Cell]) -> set[str]:
    problem, same_length = cells[0].truth.problem, bool(_common_length(results, cells))
    finished = [cell for cell in cells if results.finished[cell]]

    def all_have(figure: str) -> bool:
        return all(results.interval(cell, figure) for cell in finished)

    reasons = {
        "gap_sum": all_have("regret"),
        "recent_return": all_have("greedy_value"),
        "episodes": same_length or not problem.horizon,
        "steps": same_length or bool(problem.horizon),
        "rounds": all(cell.request.agents == 1 for cell in cells),
        "greedy_exploitability": not problem.is_game,
        "policy_value": not any(results.interval(cell, "certificate_width") for cell in cells),
    }
    return {figure for figure, needless in reasons.items() if needless}


def _common_length(results: Results, cells: Sequence[Cell]) -> str:
    unit = cells[0].unit
    lengths = {run.figures[unit] for cell in cells for run in results.finished[cell].values()}
    return f"{lengths.pop():,} {unit}" if len(lengths) == 1 else ""


def _seed_list(seeds: list[str]) -> str:
    return (
        f"seed {seeds[0]}"
        if len(seeds) == 1
        else f"seeds {listing(seeds, len(seeds), _MOST_NAMED)}"
    )
