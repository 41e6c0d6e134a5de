"""The episodes behind an answer: their file, their distributions, and the ones to look at."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from gapless.evaluation.trials import LABELS, LINE, MOVES, SEED
from gapless.reporting.numbers import number
from gapless.sheets.formats import write_frame

if TYPE_CHECKING:
    from gapless.reporting.charts import Line
    from gapless.reporting.page import Grid, Section

EPISODES = "episodes.csv"
_MOST_POINTS, _MOST_PANELS, _MOST_COLUMNS = 400, 4, 6


def save_episodes(returns: pl.DataFrame, folder: Path) -> None:
    write_frame(returns, folder / EPISODES)


def metrics_of(returns: pl.DataFrame) -> list[str]:
    """The one that decides comes first."""
    return [name for name in returns.columns if name not in LABELS]


def sections(returns: pl.DataFrame, policies: list[str], player: int, top: int) -> "list[Section]":
    """Of some `policies`, of which the first is the one in question."""
    from gapless.reporting.charts import Chart, Plot
    from gapless.reporting.page import Picture, Section

    metrics = metrics_of(returns)
    played = [returns.filter(pl.col("policy") == name) for name in policies]
    shown = [name for name in metrics if name != MOVES][:_MOST_PANELS]
    panels = [
        Plot(
            metric,
            "share of episodes",
            [
                _shares(name, own[metric], at)
                for at, (name, own) in enumerate(zip(policies, played, strict=True))
            ],
        )
        for metric in shown
    ]
    pairs = _pairs(played, policies, metrics[0]) if len(policies) == 2 else None
    if pairs is not None and len(panels) < _MOST_PANELS:
        line = _shares("difference within a pair", pairs["difference"], 2)
        panels.insert(
            1, Plot(f"{metrics[0]}: {' less '.join(policies)}", "share of episodes", [line])
        )
    caption = "Each curve gives the share of episodes that came out at or below each value."
    worst = played[0].sort(metrics[0], descending=player < 0, maintain_order=True).head(top)
    columns = [*_keys(returns), *metrics[:_MOST_COLUMNS]]
    found = [
        Section("The episodes", [Picture.of(Chart("Distributions", caption, panels))]),
        Section(
            f"The worst episodes of {_the(policies[0])}", [_grid(worst.select(columns))] * bool(top)
        ),
    ]
    if pairs is not None and top:
        behind = pairs.filter(player * pl.col("difference") < 0).sort(player * pl.col("difference"))
        grid = _grid(behind.drop("clipped", strict=False).head(top))
        found.append(Section("Where it fell furthest behind", [grid] * bool(len(behind))))
    table = played[0].select(*columns, pl.col("^clipped$")) if pairs is None else pairs
    if "clipped" in table.columns and len(clipped := table.filter("clipped").drop("clipped")):
        size = pl.col(metrics[0] if pairs is None else "difference")
        furthest = clipped.sort((size - size.median() * (pairs is None)).abs(), descending=True)
        found.append(
            Section("The episodes that were clipped", [_grid(furthest.head(max(top, 20)))])
        )
    return found


def _the(policy: str) -> str:
    return "the policy" if policy == "policy" else policy


def _keys(returns: pl.DataFrame) -> list[str]:
    return [name for name in ("episode", LINE, SEED) if name in returns.columns]


def _pairs(played: list[pl.DataFrame], policies: list[str], metric: str) -> pl.DataFrame:
    own, other = (f"{metric} of {name}" for name in policies)
    first = played[0].select(*_keys(played[0]), pl.col("^clipped$"), pl.col(metric).alias(own))
    second = played[1].select("episode", pl.col(metric).alias(other))
    return first.join(second, "episode").with_columns(difference=pl.col(own) - pl.col(other))


def _shares(label: str, values: pl.Series, colour: int) -> "Line":
    """The empirical distribution function, as steps."""
    from gapless.reporting.charts import Line

    ordered = np.sort(values.cast(pl.Float64).to_numpy())
    ends = np.unique(np.linspace(0, len(ordered), _MOST_POINTS + 1).round().astype(int))
    x = np.repeat(np.r_[ordered[ends[1:-1] - 1], ordered[-1]], 2)
    x[0] = ordered[0]
    return Line(label, x, np.repeat(ends / len(ordered), 2)[1:-1], colour=colour)


def _grid(frame: pl.DataFrame) -> "Grid":
    from gapless.reporting.page import Grid

    frame = frame.drop(["episode"] * (LINE in frame.columns))
    rows = [
        [str(cell) if isinstance(cell, int) else number(cell) for cell in row]
        for row in frame.rows()
    ]
    return Grid([frame.columns, *rows], 0)
