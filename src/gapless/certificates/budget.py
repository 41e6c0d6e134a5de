"""δ, the chance that any bound of an answer is wrong, and how it is shared among those bounds.

By the union bound, bounds hold together if their shares add up to at most δ, and if the shares
were fixed before the data were seen. Every share in gapless comes from a `Budget`, whose methods
cannot hand out more than it holds.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints
from gapless._base.errors import SettingError


@dataclass(frozen=True)
class Budget:
    """A chance of error that may be spent on one bound, or shared among several."""

    delta: float

    @staticmethod
    def of(confidence: float) -> "Budget":
        """The whole budget of an answer that has this confidence."""
        if not 0 < confidence < 1:
            raise SettingError(
                f"The confidence must lie between 0 and 1, like 0.95. Got {confidence}."
            )
        return Budget(1 - confidence)

    def split(self, *weights: float) -> tuple["Budget", ...]:
        """One share for each weight, in proportion to it."""
        return tuple(Budget(self.delta * weight / sum(weights)) for weight in weights)

    def each_of(self, count: int) -> "Budget":
        """The share of each of `count` bounds."""
        return Budget(self.delta / count)

    def mostly_first(self, number: float) -> "Budget":
        """As `in_turn`, where a second bound is rarely needed."""
        first, later = self.split(0.8, 0.2)
        return later.in_turn(number - 1) if number > 1 else first

    def in_turn(self, number: float) -> "Budget":
        """The share of the `number`-th bound, counted from 1, where any number may follow."""
        return Budget(self.delta / (number * (number + 1)))

    def in_long_turn(self, numbers: Ints) -> Floats:
        """As `in_turn`, for many numbers at once. These shares fall slowly, to suit thousands.

        The i-th is 1/log₂(i + 1) − 1/log₂(i + 2) of δ, and those differences add up to 1.
        """
        return self.delta * (1 / np.log2(numbers + 1) - 1 / np.log2(numbers + 2))


class LogShares(NamedTuple):
    """The shares of the bounds that a log of whole episodes puts on V*."""

    uniform: Budget
    held_out: Budget  # for each player's policy, as chosen on a first part of the log
    # These two are spent only where one player alone has a choice.
    far: Budget
    logged: Budget

    @staticmethod
    def of(budget: Budget, choosers: int) -> "LogShares":
        if choosers == 1:
            return LogShares(*budget.split(0.2, 0.2, 0.5, 0.1))
        uniform, held_out = budget.split(0.6, 0.4)
        return LogShares(uniform, held_out.each_of(2), Budget(0.0), Budget(0.0))


class AuditShares(NamedTuple):
    """The shares of a run with an audit, in which the uniform sets are only a fallback."""

    end: Budget  # for each of the two ends
    uniform: Budget

    @staticmethod
    def of(budget: Budget) -> "AuditShares":
        ends, uniform = budget.split(0.9, 0.1)
        return AuditShares(ends.each_of(2), uniform)

    @property
    def deltas(self) -> tuple[float, float]:
        return self.end.delta, self.uniform.delta
