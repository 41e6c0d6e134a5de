"""What the charts of learning curves plot, and what they call it."""

import numpy as np
import polars as pl
import pytest

import gapless
from gapless.reporting.charts import Series, bracket_chart, loss_charts
from gapless.reporting.run_report import run_report

OPTIONAL = ["regret", "gap_sum", "estimate_lower", "estimate_upper"]
OPTIONAL += ["certificate_lower", "certificate_upper"]


def curve(episodes, **columns):
    given = {"played": episodes, "reward": episodes, **dict.fromkeys(OPTIONAL), **columns}
    return pl.DataFrame({"episodes": episodes, **given}).cast(pl.Float64)


def test_the_mean_stops_with_the_shortest_run():
    runs = [curve([1, 2, 4], regret=[1, 2, 9]), curve([1, 2], regret=[3, 6])]
    (chart,) = loss_charts([Series("a", runs)], "episodes")
    linear, logarithmic = chart.panels
    (line,) = linear.lines
    assert (line.x.tolist(), line.y.tolist()) == ([1, 2], [2, 4])
    stretch = 12.706 / 1.96 * 2**0.5  # Student's quantile over the normal one, for two seeds
    assert line.band[0].tolist() == [0, 0]
    assert line.band[1] == pytest.approx([2 + stretch, 4 + 2 * stretch], rel=1e-3)
    assert (linear.log_x, logarithmic.log_x, logarithmic.log_y) == (False, True, True)


def test_a_series_without_regret_does_not_take_it_from_the_others():
    exact = Series("exact", [curve([1, 2], regret=[1, 2], gap_sum=[1, 2])])
    cheap = Series("cheap", [curve([1, 2], gap_sum=[1, 2])])
    charts = loss_charts([exact, cheap], "episodes")
    drawn = {chart.title: [line.label for line in chart.panels[0].lines] for chart in charts}
    assert drawn == {"Regret": ["exact"], "Gap sum": ["exact", "cheap"]}


def test_the_mean_return_counts_discarded_episodes_as_played():
    played = np.array([8, 16, 40, 120])
    run = curve([1, 2, 10, 100], played=played, reward=0.5 * played)
    (chart,) = loss_charts([Series("a", [run])], "episodes")
    assert chart.title == "Mean return"
    assert chart.panels[0].lines[0].y == pytest.approx([0.5] * 4)


def test_estimates_are_never_called_bounds():
    run = curve([1, 2], estimate_upper=[3, 2])
    chart = bracket_chart([Series("a", [run])], "episodes", 1.0)
    words = f"{chart.title} {chart.caption} {chart.panels[0].y_label}".lower()
    assert "estimate" in words
    assert not any(word in words for word in ("bound", "certif", "bracket"))
    assert bracket_chart([Series("a", [curve([1, 2])])], "episodes", 1.0) is None


def test_the_report_of_a_run_holds_its_figures_assumptions_and_settings():
    problem = gapless.from_arrays(np.ones((1, 2, 1)), [[0.0, 1.0]], 1, name="<b>$x_1")
    run = gapless.learn(problem, "nash-q", episodes=50, bonus=0.125)
    page = run_report([run])
    assert "<h1>nash-q on &lt;b&gt;$x_1</h1>" in page
    assert f"<dt>Regret</dt><dd>{run.regret:g} (exact" in page
    assert "<dt>bonus</dt><dd>0.125</dd>" in page
    assert "The start distribution is known." in page
    assert problem.fingerprint in page
    assert page.count("<img") == 2
