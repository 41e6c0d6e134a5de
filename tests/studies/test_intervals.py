import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from gapless.experiments.studies import intervals
from gapless.experiments.studies.intervals import ends_of_mean, mean_interval
from gapless.experiments.studies.results import Trend
from tests.studies.family_coverage import coverage


def test_it_is_as_wide_as_students_interval():
    values = np.random.default_rng(0).normal(size=6)
    theirs = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values) == pytest.approx((values.mean(), *theirs), abs=0.06)
    assert mean_interval(values) == mean_interval(values)


def test_intervals_from_a_few_seeds_hold_the_figures_of_the_family(monkeypatch):
    """Plain percentile intervals would hold them three times in four."""
    monkeypatch.setattr(intervals, "RESAMPLES", 200)
    rng, x = np.random.default_rng(0), np.array([4.0, 8, 16])
    problems = rng.lognormal(0, 0.3, (500, 1)) * x ** rng.normal(1, 0.1, (500, 1))
    trends = [
        Trend("d", "made up", name, "regret", x, problems * rng.lognormal(0, 0.1, (500, 3)), True)
        for name in "ab"
    ]
    assert min(coverage(trends, seeds=3, studies=100).values()) > 0.87


def test_one_seed_gives_no_interval_and_equal_seeds_no_width():
    assert np.isnan(mean_interval(np.array([2.0]))[1:]).all()
    assert mean_interval(np.full(7, 0.1))[1:] == (0.1, 0.1)
    curve = np.random.default_rng(0).normal(size=200)
    assert (ends_of_mean(np.tile(curve, (7, 1))) == curve).all()


def test_many_long_curves_take_little_memory():
    values = np.random.default_rng(0).normal(size=(2500, 100))
    tracemalloc.start()
    low, high = ends_of_mean(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert high - low == pytest.approx(np.full(100, 2 * 1.96 / 50), rel=0.15)


def test_charts_do_not_import_scipys_statistics():
    code = "import sys, gapless.reporting.charts; sys.exit('scipy.stats' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
