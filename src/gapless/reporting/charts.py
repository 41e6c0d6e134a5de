"""Charts as plain data, and those of learning curves. `drawing` turns them into pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from gapless._base.arrays import Floats
from gapless.experiments.studies.intervals import LEVEL, ends_of_mean

_RETURN_WINDOW = 0.2  # the latest share of a run over which its return is averaged
_BANDS = f" Lines are means over seeds, and bands are {LEVEL:.0%} bootstrap intervals of the mean."
_LOSSES = {
    "regret": ("Regret", "The reward lost so far by not playing optimally, computed exactly."),
    "gap_sum": ("Gap sum", "The gaps |V* − Q*| of the moves played so far, added up."),
}

Stroke = Literal["solid", "dashed", "dotted", "points"]


@dataclass(frozen=True)
class Line:
    """A line, shaded from `band[0]` to `band[1]`. Lines with one label share a legend entry."""

    label: str
    x: Floats
    y: Floats
    band: Floats | None = None  # [2, points]
    colour: int | None = 0  # a place in the palette, or None for black
    stroke: Stroke = "solid"

    @staticmethod
    def over_seeds(label: str, x: Floats, values: Floats, colour: int, stroke: Stroke) -> "Line":
        """The mean of `values` [seeds, points], with its bootstrap interval as the band."""
        band = ends_of_mean(values) if len(values) > 1 else None
        if band is not None and values.min() >= 0:  # as for a loss or a count
            band = band.clip(min=0)
        return Line(label, x, values.mean(axis=0), band, colour, stroke)


@dataclass(frozen=True)
class Plot:
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False
    log_y: bool = False
    title: str = ""


@dataclass(frozen=True)
class Span:
    label: str
    low: float
    high: float
    estimate: float | None
    colour: int = 0
    text: str = ""  # below its label


@dataclass(frozen=True)
class Spans:
    """Intervals, one above another."""

    x_label: str
    spans: Sequence[Span]
    marks_zero: bool = False
    as_bars: bool = False  # each estimate is a bar from 0, with its interval as a line
    title: str = ""


@dataclass(frozen=True)
class Chart:
    """Panels side by side, over one legend."""

    title: str
    caption: str
    panels: Sequence[Plot | Spans]


Points = tuple[Floats, Floats]  # x, which rises, and y
Reader = Callable[[pl.DataFrame, str], Points]  # from one run's curve and the name of its x


@dataclass(frozen=True)
class Series:
    """The curves of one algorithm on one problem, one for each seed."""

    label: str
    curves: Sequence[pl.DataFrame]
    colour: int = 0

    def has(self, column: str) -> bool:
        return all(curve[column].is_not_null().any() for curve in self.curves)


def loss_charts(series: Sequence[Series], axis: str) -> list[Chart]:
    """Regret, then the gap sum, then the return, as far as it takes to show every series."""
    charts, unseen = [], {one.label for one in series}
    for column, (title, caption) in _LOSSES.items():
        measured = [one for one in series if one.has(column)]
        if unseen & {one.label for one in measured}:
            charts.append(column_chart(measured, axis, column, title, caption))
            unseen -= {one.label for one in measured}
    return [*charts, _return_chart(series, axis)] if unseen else charts


def column_chart(
    series: Sequence[Series], axis: str, column: str, title: str, caption: str
) -> Chart:
    """A running total, on linear axes and on logarithmic ones."""
    plot = Plot(axis, title.lower(), [_mean_line(one, axis, _column(column)) for one in series])
    panels = [plot, replace(plot, log_x=True, log_y=True)]
    caption += " The right panel shows the same on logarithmic axes."
    return Chart(title, caption + _about_bands(series), panels)


def bracket_chart(series: Sequence[Series], axis: str, optimal: float | None) -> Chart | None:
    """The certificates closing on V*, or where there are none, the learners' own estimates."""
    if certified := [one for one in series if one.has("certificate_upper")]:
        return _certificate_chart(certified, axis, optimal)
    lines = [line for one in series for line in _ends(one, axis, "estimate", "dashed")]
    if not lines:
        return None
    caption = "The learner's own estimates of V*. Nothing guarantees them, and they can cross."
    plot = Plot(axis, "estimated value", [*lines, *_level(optimal, lines)], log_x=True)
    return Chart("Estimates", caption + _about_bands(series), [plot])


def _return_chart(series: Sequence[Series], axis: str) -> Chart:
    title = "Mean return" if axis == "episodes" else "Mean reward"
    caption = (
        f"The mean over the latest {_RETURN_WINDOW:.0%} of the {axis} played, exploration "
        "included. It is an estimate."
    )
    plot = Plot(axis, title.lower(), [_mean_line(one, axis, _recent_return) for one in series])
    return Chart(title, caption + _about_bands(series), [plot, replace(plot, log_x=True)])


def _certificate_chart(series: Sequence[Series], axis: str, optimal: float | None) -> Chart:
    lines = [line for one in series for line in _ends(one, axis, "certificate", "solid")]
    caption = (
        "Left: the certificate's lower and upper bounds on V*, from the moves played so far. "
        "Right: the distance between them."
    )
    if len(series) == len(series[0].curves) == 1:
        lower, upper = lines
        lines = [replace(lower, band=np.array([lower.y, upper.y])), upper]
    elif about_bands := _about_bands(series):
        caption += f"{about_bands} Each seed's bracket is a certificate; their mean is not."
    widths = [_mean_line(one, axis, _width) for one in series]
    panels = [
        Plot(axis, "value", [*lines, *_level(optimal, lines)], log_x=True),
        Plot(axis, "certified width", widths, log_x=True, log_y=True),
    ]
    return Chart("Bracket", caption, panels)


def _ends(series: Series, axis: str, kind: str, stroke: Stroke) -> Iterator[Line]:
    for column in (f"{kind}_lower", f"{kind}_upper"):
        if series.has(column):
            yield _mean_line(series, axis, _column(column), stroke)


def _level(optimal: float | None, lines: Sequence[Line]) -> list[Line]:
    if optimal is None:
        return []
    span = np.array([min(line.x[0] for line in lines), max(line.x[-1] for line in lines)])
    return [Line("V* (exact)", span, np.full(2, optimal), colour=None, stroke="dotted")]


def _mean_line(series: Series, axis: str, read: Reader, stroke: Stroke = "solid") -> Line:
    """The mean ends with the shortest run. Past that, it would speak of the slow seeds only."""
    runs = [read(curve, axis) for curve in series.curves]
    first, last = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
    grid = np.unique(runs[0][0].clip(min(first, last), last))
    values = np.array([np.interp(grid, x, y) for x, y in runs])
    return Line.over_seeds(series.label, grid, values, series.colour, stroke)


def _column(name: str) -> Reader:
    return lambda curve, axis: _points(curve, axis, pl.col(name))


def _width(curve: pl.DataFrame, axis: str) -> Points:
    return _points(curve, axis, pl.col("certificate_upper") - pl.col("certificate_lower"))


def _recent_return(curve: pl.DataFrame, axis: str) -> Points:
    x, earned = _points(curve, axis, pl.col("reward"))
    # Episodes that concurrent agents played in vain earned rewards too.
    played = _points(curve, axis, pl.col("played" if axis == "episodes" else axis))[1]
    since = np.searchsorted(x, (1 - _RETURN_WINDOW) * x, side="right")
    return x, (earned - np.r_[0, earned][since]) / np.maximum(played - np.r_[0, played][since], 1)


def _points(curve: pl.DataFrame, axis: str, value: pl.Expr) -> Points:
    """The last measurement at each x."""
    x, y = curve.select(axis, value.alias("y")).drop_nulls().cast(pl.Float64).to_numpy().T
    last = np.r_[x[1:] > x[:-1], True]
    return x[last], y[last]


def _about_bands(series: Sequence[Series]) -> str:
    return _BANDS if any(len(one.curves) > 1 for one in series) else ""
