"""The results of a study, as tidy data frames."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from gapless._base.arrays import Floats
from gapless.experiments.studies.cells import Cell, as_number, is_called
from gapless.experiments.studies.intervals import Interval, bootstrapped, mean_interval, slopes
from gapless.experiments.studies.records import FIGURES, RunRecord
from gapless.experiments.studies.spec import Keywords, Study
from gapless.learners.base import Told
from gapless.runs.request import plain

AVERAGED = (
    *("regret", "gap_sum", "recent_return", "policy_value", "exploitability"),
    *("certificate_width", "episodes", "steps", "switches", "rounds", "seconds"),
    *("greedy_value", "greedy_exploitability"),
)
_KEYS = ("problem", "algorithm", "seed")
# These columns have the same type in every study, even where they hold only nulls.
_TYPES = FIGURES | dict.fromkeys(("until_width", "option_discount"), pl.Float64)
_TYPES |= dict.fromkeys(("option_horizon", "audit"), pl.Int64)
_ASKED = ("preset", "agents", "opponent", "until_width", "audit", "known_support", "confidence")
_SIGNED = ("recent_return", "policy_value", "greedy_value")  # no other figure can be negative
_MORE_IS_BETTER = ("recent_return", "greedy_value")
_TIED_DIGITS = 9  # exact values that agree this far are the same but for rounding


Outcome = RunRecord | str  # a failed run leaves the message of its error


class Failure(NamedTuple):
    problem: str
    algorithm: str
    seed: int
    error: str


class Difference(NamedTuple):
    cell: Cell
    baseline: Cell
    figure: str
    seeds: int
    interval: Interval  # of the cell's figure less the baseline's


@dataclass(frozen=True)
class Trend:
    """One algorithm's figure on one problem, as the option or setting `over` varies."""

    over: str
    problem: str
    algorithm: str
    figure: str
    x: Floats  # [points], rising
    values: Floats  # [seeds, points]
    logarithmic: bool  # on both axes, if all that it is drawn with is positive

    @property
    def axes(self) -> str:
        return "log-log" if self.logarithmic else "linear"

    @property
    def slope(self) -> Interval:
        return bootstrapped(self.values, lambda means: slopes(self.x, means, self.logarithmic))


class Tuned(NamedTuple):
    settings: Keywords
    tried: list[Keywords]
    failed: int  # of the trials


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The result of `compare`. `runs`, `curves`, `table`, `differences` and `slopes` are frames.

    `failures` lists the runs that failed. If algorithms were tuned, `tuned` holds the settings that
    each took, and `tuning` the results of the trials. A *cell* is one algorithm on one problem.
    """

    study: Study
    outcomes: Mapping[Cell, Mapping[int, Outcome]]  # by seed
    tuning: "Results | None" = None
    tuned: Mapping[str, Tuned] = field(default_factory=dict)  # by label

    def __repr__(self) -> str:
        runs = len(self.outcomes) * len(self.study.seeds)
        return f"<Results of {self.study.title}: {runs:,} runs, {len(self.failures):,} failed>"

    @cached_property
    def runs(self) -> pl.DataFrame:
        """A row for each run. One that failed has an `error`, and no figures."""
        rows = [
            _run_row(cell, seed, outcome)
            for cell, outcomes in self.outcomes.items()
            for seed, outcome in outcomes.items()
        ]
        names = dict.fromkeys(name for row in rows for name in row)
        return pl.DataFrame(_column(n, [row.get(n) for row in rows], _TYPES.get(n)) for n in names)

    @cached_property
    def curves(self) -> pl.DataFrame:
        """A row for each point of each run's curve."""
        frames = [
            record.curve.select(*_key_columns(cell, seed), pl.all())
            for cell in self.outcomes
            for seed, record in self.finished[cell].items()
        ]
        return pl.concat(frames) if frames else self.runs.select(*_KEYS).clear()

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row for each cell: the mean of each figure, and its interval's `_low` and `_high`."""
        rows = [self._table_row(cell) for cell in self.outcomes]
        figures = dict.fromkeys(list(rows[0])[4:], pl.Float64)
        places = {
            cell: place
            for cells in self.by_problem().values()
            for place, cell in enumerate(self.ranked(cells), 1)
        }
        rank = pl.Series("rank", [places[cell] for cell in self.outcomes])
        return pl.DataFrame(rows, schema_overrides=figures).fill_nan(None).with_columns(rank)

    @cached_property
    def differences(self) -> pl.DataFrame:
        """A row for each cell and figure: the mean of its figure less the baseline's."""
        rows = [
            (cell.problem.label, cell.algorithm.label, baseline.algorithm.label, *rest, *interval)
            for cells in self.by_problem().values()
            for cell, baseline, *rest, interval in self.paired(cells)
        ]
        names = dict.fromkeys(("problem", "algorithm", "baseline", "figure"), pl.String)
        return _estimates(rows, names, "difference")

    @cached_property
    def slopes(self) -> pl.DataFrame:
        """A row for each line of each sweep."""
        rows = [
            (t.over, t.problem, t.algorithm, t.figure, t.logarithmic, len(t.values), *t.slope)
            for t in self.trends
        ]
        names = dict.fromkeys(("over", "problem", "algorithm", "figure"), pl.String)
        return _estimates(rows, {**names, "logarithmic": pl.Boolean}, "slope")

    @cached_property
    def trends(self) -> list[Trend]:
        return [line for over in self.study.swept for line in self._sweep(over)]

    @cached_property
    def finished(self) -> dict[Cell, dict[int, RunRecord]]:
        """The runs that did not fail, by cell and seed."""
        return {
            cell: {seed: run for seed, run in outcomes.items() if isinstance(run, RunRecord)}
            for cell, outcomes in self.outcomes.items()
        }

    def ranked(self, cells: Sequence[Cell]) -> list[Cell]:
        """One problem's cells, by how near to optimal their own policies ended, and then by loss.

        In a game that is exploitability, since two poor strategies can together be worth V*.
        """
        figure = self.common_figure(cells)
        scale = max(1.0, abs(cells[0].truth.optimal_value or 0.0))

        def order(cell: Cell) -> tuple[float, float]:
            short = self.loss(cell, "greedy_exploitability")
            return round(short / scale, _TIED_DIGITS), self.loss(cell, figure)

        return sorted(cells, key=order)

    def paired(self, cells: Sequence[Cell]) -> Iterator[Difference]:
        """Of one problem's cells from its baseline, by default the first, paired by seed."""
        named = self.study.heading.baseline
        baseline = next((c for c in cells if named is None or is_called(c.algorithm, named)), None)
        if baseline is None:
            return
        final = "greedy_exploitability" if baseline.truth.problem.is_game else "greedy_value"
        for cell in cells:
            for figure in dict.fromkeys([self.common_figure(cells), final]):
                pairs = self._paired([cell, baseline], figure)
                if cell is not baseline and len(pairs):
                    own, others = pairs[:, 0], pairs[:, 1]
                    tied = np.isclose(own, others, rtol=10.0**-_TIED_DIGITS, atol=0)
                    change = mean_interval(np.where(tied, 0, own - others))
                    yield Difference(cell, baseline, figure, len(pairs), change)

    @cached_property
    def failures(self) -> list[Failure]:
        return [
            Failure(cell.problem.label, cell.algorithm.label, seed, outcome)
            for cell, outcomes in self.outcomes.items()
            for seed, outcome in outcomes.items()
            if isinstance(outcome, str)
        ]

    def told(self, cell: Cell) -> Told:
        """Whether a user's class uses the features shows only once it has run."""
        used = (run.settings.get("features") for run in self.finished[cell].values())
        kind = next(filter(None, used), None)
        return cell.told if kind is None else cell.told._replace(features=str(kind))

    def by_problem(self) -> dict[str, list[Cell]]:
        cells: dict[str, list[Cell]] = {}
        for cell in self.outcomes:
            cells.setdefault(cell.problem.label, []).append(cell)
        return cells

    def by_seed(self, cell: Cell, figure: str) -> dict[int, float]:
        """A figure of each finished run, or nothing if one of them lacks it."""
        values = {seed: record.figures[figure] for seed, record in self.finished[cell].items()}
        known = {seed: value for seed, value in values.items() if value is not None}
        return known if len(known) == len(values) else {}

    def common_figure(self, cells: Sequence[Cell]) -> str:
        """What to compare these by: the cost of a width, or else the best measure of loss."""
        if self.study.heading.figure is not None:
            return self.study.heading.figure
        if all(cell.request.until_width is not None for cell in cells):
            return "episodes" if all(cell.truth.problem.horizon for cell in cells) else "steps"
        for figure in ("regret", "gap_sum"):
            if all(self.by_seed(cell, figure) for cell in cells if self.finished[cell]):
                return figure
        return "recent_return"

    def loss(self, cell: Cell, figure: str) -> float:
        """The mean of a figure, with the sign that makes less better. Unknown is worst."""
        values = list(self.by_seed(cell, figure).values())
        if not values:
            return math.inf
        return float(np.mean(values)) * (-1 if figure in _MORE_IS_BETTER else 1)

    def interval(self, cell: Cell, figure: str) -> Interval | None:
        """The mean over the seeds that finished, if every one of them has this figure."""
        values = list(self.by_seed(cell, figure).values())
        if not values:
            return None
        found = mean_interval(np.array(values, float))
        return found._replace(low=0.0) if found.low < 0 and figure not in _SIGNED else found

    def _sweep(self, over: str) -> Iterator[Trend]:
        lines: dict[str, dict[str, dict[float, Cell]]] = {}
        for cell in self.finished:
            x = as_number((cell.problem.told | cell.algorithm.told).get(over))
            if x is not None and self.finished[cell]:
                of_problem = lines.setdefault(cell.problem.label_without(over), {})
                of_problem.setdefault(cell.algorithm.label_without(over), {})[x] = cell
        for problem, of_problem in lines.items():
            cells = [cell for line in of_problem.values() for cell in line.values()]
            figure = self.common_figure(cells)
            points = {
                algorithm: (np.array(sorted(line)), values)
                for algorithm, line in of_problem.items()
                if len(line) > 1
                and len(values := self._paired([line[x] for x in sorted(line)], figure))
            }
            positive = all(x[0] > 0 and y.mean(axis=0).min() > 0 for x, y in points.values())
            for algorithm, (x_values, values) in points.items():
                yield Trend(over, problem, algorithm, figure, x_values, values, bool(positive))

    def _paired(self, cells: Sequence[Cell], figure: str) -> Floats:
        """A figure [seeds, cells], for the seeds that finished in all the cells."""
        columns = [self.by_seed(cell, figure) for cell in cells]
        seeds = [seed for seed in columns[0] if all(seed in column for column in columns)]
        return np.array([[column[seed] for column in columns] for seed in seeds], np.float64)

    def _table_row(self, cell: Cell) -> dict[str, object]:
        finished = len(self.finished[cell])
        row: dict[str, object] = {"problem": cell.problem.label, "algorithm": cell.algorithm.label}
        row |= {"seeds": finished, "failed": len(self.study.seeds) - finished}
        for name in AVERAGED:
            ends = self.interval(cell, name) or (None, None, None)
            row |= zip((name, f"{name}_low", f"{name}_high"), ends, strict=True)
        return row


def _estimates(
    rows: Sequence[tuple[object, ...]], keys: Mapping[str, type[pl.DataType]], name: str
) -> pl.DataFrame:
    ends = dict.fromkeys((name, f"{name}_low", f"{name}_high"), pl.Float64)
    return pl.DataFrame(rows, {**keys, "seeds": pl.Int64, **ends}, orient="row").fill_nan(None)


def _key_columns(cell: Cell, seed: int) -> list[pl.Expr]:
    values = pl.lit(cell.problem.label), pl.lit(cell.algorithm.label), pl.lit(seed, pl.Int64)
    return [value.alias(name) for name, value in zip(_KEYS, values, strict=True)]


def _run_row(cell: Cell, seed: int, outcome: Outcome) -> dict[str, object]:
    problem, asked = cell.truth_of(seed).problem, cell.request.described()
    record = outcome if isinstance(outcome, RunRecord) else None
    options = {"horizon": problem.horizon, "discount": problem.discount, **plain(cell.problem.own)}
    options |= {"seed": problem.options["seed"]} if cell.family else {}
    settings = record.settings if record else plain(cell.algorithm.own)
    return {
        **dict(zip(_KEYS, (cell.problem.label, cell.algorithm.label, seed), strict=True)),
        **(record.figures if record else dict.fromkeys(FIGURES)),
        "error": None if record else outcome,
        "problem_name": cell.problem.name,
        "problem_hash": problem.fingerprint,
        "algorithm_name": cell.algorithm.name,
        **{name: asked[name] for name in _ASKED},
        **{f"option_{name}": value for name, value in options.items()},
        **{f"setting_{name}": value for name, value in settings.items()},
    }


def _column(name: str, values: list[object], dtype: type[pl.DataType] | None) -> pl.Series:
    """A column of one type. Where two algorithms use a name in different ways, that is text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int, float}:
        dtype = pl.Float64
    elif str in kinds or (dtype is None and kinds not in ({bool}, {int}, {float})):
        dtype = pl.String
        values = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
    return pl.Series(name, values, dtype, strict=False)
