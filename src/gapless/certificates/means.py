"""A lower bound on the mean of independent returns, at all sample sizes at once, by betting.

The method is that of Waudby-Smith and Ramdas (2024), *Estimating means of bounded random variables
by betting*, with a mixture of constant bets.

Let no return X lie below b. A gambler who bets λ against a candidate mean m > b multiplies their
wealth by 1 + λ·(X − m) at each return, with λ < 1/(m − b). At the true mean, any mixture W of such
wealths is a non-negative martingale, and W falls as m grows. So by Ville's inequality, the largest
m at which W ever reaches 1/δ lies below the true mean with probability 1 − δ.

The bound stays valid if a return is replaced by anything smaller, down to b. An upper bound is the
same construction on −X.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Range
from gapless._base.compiled import entry, kernel

_BOLDEST = 0.99  # of the wealth that one return may cost
_HALVINGS = 14  # enough for a billion returns
_BISECTIONS = 30
_ROUNDING = 1e-6  # of the wealth
_BROKE = 1e-200  # a bet this poor is dropped, before subnormal numbers slow it down
_CELLS = 4096


class Bets(NamedTuple):
    """λ_j = min(size_j, stake_j/(m − b)). They must be fixed before the returns are seen."""

    size: Floats
    stake: Floats
    weight: Floats  # sums to 1

    @staticmethod
    def ladder() -> "Bets":
        """For a variance that is unknown. The boldest bet is the best for any that is small."""
        weight = np.r_[1 / 3, np.full(_HALVINGS, 2 / 3 / _HALVINGS)]
        return Bets(np.full(len(weight), np.inf), _BOLDEST / 2 ** np.arange(len(weight)), weight)

    @staticmethod
    def around(size: float) -> "Bets":
        """For a pilot's guess at the best bet, with the ladder in case that is far off."""
        ladder = Bets.ladder()
        return Bets(
            np.r_[size / 2, size, 2 * size, ladder.size],
            np.r_[np.full(3, _BOLDEST), ladder.stake],
            np.r_[0.2, 0.4, 0.2, 0.2 * ladder.weight],
        )

    def against(self, mean: float, floor: float) -> Floats:
        return np.minimum(self.size, self.stake / (mean - floor))


def best_bet(variance: float, half_width: float) -> float:
    return half_width / (variance + half_width**2)


def lower_bound(returns: Floats, limits: Range, delta: float, bets: Bets | None = None) -> float:
    """From `returns` in the order of their starts, of which it takes the best first part.

    No return lies below `limits[0]`, and their true mean does not pass `limits[1]`.
    """
    chosen, returns = bets or Bets.ladder(), np.maximum(returns, limits[0])

    def is_too_low(mean: float) -> bool:
        sizes = chosen.against(mean, limits[0])
        return _ever_rich(returns, mean, sizes, chosen.weight.copy(), (1 + _ROUNDING) / delta)

    return _largest(is_too_low, limits[0], min(limits[1], returns.max(initial=limits[0])))


def upper_bound(returns: Floats, limits: Range, delta: float) -> float:
    return 0.0 - lower_bound(-returns, (-limits[1], -limits[0]), delta)


class Tally(NamedTuple):
    """Any number of returns in fixed room.

    Each is shared between the points on either side of it in an even grid, keeping its mean. The
    logarithm of a bet's wealth is concave in the return, so that only loosens the bound.
    """

    times: Floats  # [points]
    floor: float
    spacing: float

    @staticmethod
    def empty(limits: Range) -> "Tally":
        return Tally(np.zeros(_CELLS + 1), limits[0], (limits[1] - limits[0]) / _CELLS or 1.0)

    @staticmethod
    def of(returns: Floats, limits: Range) -> "Tally":
        tally = Tally.empty(limits)
        spot = ((returns - tally.floor) / tally.spacing).clip(0, _CELLS)
        below = spot.astype(np.int64).clip(max=_CELLS - 1)
        np.add.at(tally.times, below, 1 - (spot - below))
        np.add.at(tally.times, below + 1, spot - below)
        return tally

    @property
    def episodes(self) -> int:
        return round(self.times.sum())

    def add(self, returns: Floats) -> None:
        """As `add_return`, for many at once."""
        spot = ((returns - self.floor) / self.spacing).clip(0.0, _CELLS)
        below = np.minimum(spot.astype(np.int64), _CELLS - 1)
        self.times[:] += np.bincount(below, 1 - (spot - below), _CELLS + 1)
        self.times[:] += np.bincount(below + 1, spot - below, _CELLS + 1)

    def moments(self) -> tuple[float, float]:
        """The mean and the variance."""
        points, times = self._seen()
        mean = (points * times).sum() / times.sum()
        return float(mean), float(((points - mean) ** 2 * times).sum() / times.sum())

    def lower_bound(self, delta: float, bets: Bets) -> float:
        """At this count. The best of those at many counts is a bound too."""
        if not self.times.any():
            return self.floor
        is_too_low = partial(rejects, *self._seen(), floor=self.floor, delta=delta, bets=bets)
        return _largest(is_too_low, self.floor, self.moments()[0])

    def _seen(self) -> tuple[Floats, Floats]:
        seen = np.flatnonzero(self.times)
        return self.floor + self.spacing * seen, self.times[seen]


@kernel
def add_return(tally: Tally, value: float) -> None:
    spot = min(max((value - tally.floor) / tally.spacing, 0.0), _CELLS)
    below = min(int(spot), _CELLS - 1)
    tally.times[below] += 1 - (spot - below)
    tally.times[below + 1] += spot - below


def rejects(
    values: Floats, times: Floats, mean: float, floor: float, delta: float, bets: Bets
) -> bool:
    """Whether the bets against `mean` end rich enough, after each value so many `times`."""
    growth = np.log1p(bets.against(mean, floor)[:, None] * (values - mean))
    wealth = np.logaddexp.reduce(np.log(bets.weight) + (growth * times).sum(axis=1))
    return bool(wealth >= _ROUNDING - math.log(delta))


def _largest(is_too_low: Callable[[float], bool], floor: float, ceiling: float) -> float:
    """The largest mean that was seen to be rejected, so an early stop only loosens it."""
    low, high = floor, ceiling
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if middle <= low:
            break
        low, high = (middle, high) if is_too_low(middle) else (low, middle)
    return float(low)


@entry
def _ever_rich(returns: Floats, mean: float, sizes: Floats, wealth: Floats, goal: float) -> bool:
    for value in returns:
        total = 0.0
        for bet in range(len(sizes)):
            grown = wealth[bet] * (1.0 + sizes[bet] * (value - mean))
            wealth[bet] = grown if grown > _BROKE else 0.0
            total += wealth[bet]
        if total >= goal or total == 0:
            return total > 0
    return False
