"""Bootstrap intervals over seeds. The resampling is seeded, so a study has one answer.

These are percentile intervals, stretched about the estimate to the width of Student's. Without
that they would hold the mean 75% of the time with three seeds, and 90% with ten. They are still
only estimates.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints

LEVEL = 0.95
RESAMPLES = 2_000
_MOST_DRAWS_AT_ONCE = 500_000
_ROUNDING = 1e-14  # as a share of the largest value


class Interval(NamedTuple):
    """An estimate. One seed shows no spread, and then both ends are NaN."""

    estimate: float
    low: float
    high: float


def mean_interval(values: Floats) -> Interval:
    """The mean of one value for each seed."""
    found = np.r_[values.mean(), ends_of_mean(values)]
    found[np.abs(found) < _ROUNDING * np.abs(values).max()] = 0
    return Interval(*found.tolist())


def bootstrapped(values: Floats, statistic: Callable[[Floats], Floats]) -> Interval:
    """A function of the mean curve of `values` [seeds, points], from [rows, points] to [rows]."""
    with np.errstate(divide="ignore", invalid="ignore"):  # what cannot be fitted is NaN
        estimate = statistic(values.mean(axis=0)[None])[0]
        low, high = ends_of_mean(values, statistic)
    return Interval(float(estimate), float(low), float(high))


def ratio(above: Floats, below: Floats) -> Interval:
    """Of the means of two figures, each with a value for each seed."""
    return bootstrapped(np.column_stack([above, below]), lambda means: means[:, 0] / means[:, 1])


def share(happened: Sequence[bool]) -> Interval:
    """With Clopper and Pearson's interval, since a bootstrap of all zeros would claim certainty."""
    from scipy.stats import binomtest

    if not happened:
        return Interval(np.nan, np.nan, np.nan)
    low, high = binomtest(sum(happened), len(happened)).proportion_ci(LEVEL)
    return Interval(sum(happened) / len(happened), float(low), float(high))


def slopes(x: Floats, curves: Floats, logarithmic: bool = True) -> Floats:
    """The least-squares slope of each curve, by default on logarithmic axes."""
    x, curves = (np.log(x), np.log(curves)) if logarithmic else (x, curves)
    centred = x - x.mean()
    return curves @ centred / (centred @ centred)


def ends_of_mean(values: Floats, statistic: Callable[[Floats], Floats] = np.asarray) -> Floats:
    """The ends [2, ...] of the interval for the mean of `values` [seeds, ...], or a function of it.

    `statistic` takes a row for each mean. A seed's values are resampled together, since they are
    not independent.
    """
    seeds = len(values)
    if seeds < 2:
        return np.full((2, *statistic(values).shape[1:]), np.nan)
    from scipy import stats  # slow to import, and a single run has no use for it

    spread = values - values[0]  # so that the mean of equal values is free of rounding

    def of_resamples(drawn: Ints, axis: int) -> Floats:
        """Seeds are drawn by number, so that no curve is copied for each draw."""
        times = np.zeros(drawn.shape)
        np.add.at(times, (np.arange(len(drawn))[:, None], drawn.astype(np.intp)), 1.0)
        return np.moveaxis(statistic(values[0] + np.tensordot(times / seeds, spread, 1)), 0, axis)

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NaN says as much
        found = stats.bootstrap(
            [np.arange(seeds)],
            of_resamples,
            n_resamples=RESAMPLES,
            batch=max(1, _MOST_DRAWS_AT_ONCE // seeds),
            confidence_level=LEVEL,
            method="percentile",
            rng=0,
        )
    # SciPy's quantile can round to just outside values that are all equal.
    resampled = found.bootstrap_distribution
    ends = np.clip(found.confidence_interval, resampled.min(axis=-1), resampled.max(axis=-1))
    # Resamples vary by √((n − 1)/n) of the standard error, which is itself only estimated.
    tail, estimate = (1 + LEVEL) / 2, statistic(values[:1] + spread.mean(axis=0))[0]
    stretch = stats.t.ppf(tail, seeds - 1) / stats.norm.ppf(tail) * (seeds / (seeds - 1)) ** 0.5
    return estimate + stretch * (ends - estimate)
