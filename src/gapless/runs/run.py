"""`Run`, the result of `learn`, and `Curve`, the measurements that are taken along the way.

The points of a curve are fixed by episodes and steps, never by the clock. So a run gives the same
curve however fast the machine is, and however often it is resumed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gapless._base.archives import like
from gapless._base.arrays import Arrays, Records, Struct
from gapless.certificates.certificate import Certificate, MaybeNone, Width
from gapless.model.problem import Problem
from gapless.runs.request import Request, Stopping

if TYPE_CHECKING:
    import polars as pl

_FIGURES = (
    *("seed", "episodes", "steps", "seconds", "regret", "gap_sum", "switches", "rounds"),
    *("discarded", "recent_return", "policy_value", "exploitability", "audited"),
    *("greedy_value", "greedy_exploitability"),
)
POINT = np.dtype(
    [
        *((name, np.int64) for name in ("episodes", "played", "steps", "rounds", "switches")),
        *((name, np.float64) for name in ("regret", "gap_sum", "reward")),
        *((name, np.float64) for name in ("estimate_lower", "estimate_upper")),
        *((name, np.float64) for name in ("certificate_lower", "certificate_upper")),
    ]
)
_LINEAR_POINTS = 100
_POINTS_PER_DECADE = 20
_GROWTH_TOWARD_A_TARGET = 1.02
_BRACKET_GROWTH = 1.25
_EARLY_BRACKET_GROWTH, _EARLY_STEPS = 3.0, 10_000  # while a bracket costs more than the play
# Backups that brackets may take: so many outright, and so many more for each step played.
_BRACKET_BUDGET = 3e6, 0.1
_BRACKET_BUDGET_TOWARD_A_TARGET = 3e7, 2.0


class Progress(NamedTuple):
    fraction: float
    episodes: int
    steps: int
    width: float | None  # of the latest certificate


class Estimate(NamedTuple):
    """The learner's own lower and upper estimates of V*. Nothing guarantees them."""

    lower: float | None
    upper: float | None


@dataclass(frozen=True, eq=False)
class Run:
    """The result of `learn`: the policy, its certificate, the regret and the learning curve.

    A figure that does not apply to the run, or that needs a table where there is none, is None.

    Attributes:
        policy: the one that the certificate speaks of, if there is one.
        certificate: a `Certificate` of V*, or of the policy's value alone, as its `about` says.
        optimal_value, policy_value, exploitability: exact figures, from the table.
        greedy_policy, greedy_value, greedy_exploitability: the learner's own last policy, and its
            exact figures. Compare learners by these.
        estimate: the learner's own `lower` and `upper` view of V*, with no guarantee.
        regret, gap_sum: what was lost against V* while learning, exactly and by the moves' gaps.
        episodes, steps: the episodes that the learner used, and all the moves that were played.
        audited: how many of the episodes were played for the certificate alone.
        rounds, discarded: the rounds of concurrent agents, and the episodes that they wasted.
        switches: how often the learner changed its policy, or planned anew.
        recent_return: the mean return of the last 30 episodes, those of an audit included.
        seconds: the time in the learning loop alone.
        mixture: all past policies, where the algorithm keeps them.
        curve: a data frame of running totals.
        settings: the algorithm's, with the preset's values filled in.
    """

    problem: Problem = field(repr=False)
    request: Request = field(repr=False)  # what was asked for
    algorithm: str
    seed: int
    episodes: int
    steps: int
    seconds: float
    regret: float | MaybeNone
    gap_sum: float | MaybeNone
    switches: int | MaybeNone
    rounds: int | MaybeNone
    discarded: int
    recent_return: float | MaybeNone
    estimate: Estimate | MaybeNone
    certificate: Certificate | MaybeNone
    optimal_value: float | MaybeNone
    policy_value: float | MaybeNone
    exploitability: float | MaybeNone
    policy: Any = field(repr=False)
    greedy_policy: Any = field(repr=False)
    mixture: Any = field(repr=False)
    curve: "pl.DataFrame" = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    audited: int = 0
    greedy_value: float | MaybeNone = None
    greedy_exploitability: float | MaybeNone = None

    def summary(self) -> dict[str, Any]:
        """The run's figures, as a dict that can be written as JSON."""
        figures = {name: getattr(self, name) for name in _FIGURES}
        certificate = self.certificate and {
            name: getattr(self.certificate, name)
            for name in ("lower", "upper", "confidence", "about")
        }
        estimate = self.estimate and self.estimate._asdict()
        return {**figures, "estimate": estimate, "certificate": certificate}


class Curve:
    """The running totals at each point so far, and when to compute bounds, which cost more."""

    def __init__(self, stopping: Stopping, steered: bool) -> None:
        self._power = 1.0 if steered else 0.5  # a width's excess to the power 2 would just reach it
        self.axis, self._target = stopping.axis, stopping.width
        self._marks = curve_marks(stopping)
        self._points: list[Struct] = []
        self._bracket = np.zeros(2)  # where the next is due, and the backups spent so far

    def next_mark(self) -> int:
        reached = self._points[-1][self.axis] if self._points else 0
        position = np.searchsorted(self._marks, reached, side="right")
        return int(self._marks[min(position, len(self._marks) - 1)])

    def wants_bracket(self, total: Struct, cost: float) -> bool:
        """Whether to estimate and certify here, which takes `cost` backups."""
        due, spent = self._bracket
        free, per_step = _BRACKET_BUDGET_TOWARD_A_TARGET if self._target else _BRACKET_BUDGET
        return bool(total[self.axis] >= due and spent + cost <= free + per_step * total["steps"])

    def add(self, total: Struct, bracket: tuple[float, ...] | None = None, cost: float = 0) -> None:
        """`bracket` holds the estimate's and the certificate's ends, NaN where there is none."""
        figures = [total[name] for name in (POINT.names or ())[:-4]]
        self._points.append(np.array((*figures, *(bracket or [math.nan] * 4)), POINT)[()])
        if bracket is not None:
            growth = _EARLY_BRACKET_GROWTH if total["steps"] < _EARLY_STEPS else _BRACKET_GROWTH
            if self._target:  # look more often as the target nears
                growth = min(growth, max(0.0, self._target.excess(*bracket[2:])) ** self._power)
            self._bracket[:] = growth * total[self.axis], self._bracket[1] + cost

    @property
    def last_bracket(self) -> list[float]:
        """The ends of the estimate and of the certificate at the last point, as `add` got them."""
        return list(self._points[-1].item()[-4:])

    def to_frame(self, unmeasured: list[str]) -> "pl.DataFrame":
        return curve_frame(np.array(self._points, POINT), unmeasured)

    def saved(self) -> Arrays:
        return {"curve.points": np.array(self._points, POINT), "curve.bracket": self._bracket}

    def restore(self, saved: Arrays) -> None:
        self._points = list(like(np.zeros(0, POINT), saved["curve.points"]))
        self._bracket[:] = saved["curve.bracket"]


def curve_frame(points: Records, unmeasured: Sequence[str]) -> "pl.DataFrame":
    """One row for each point. What was not measured is null."""
    import polars as pl

    frame = pl.from_numpy(points).fill_nan(None)
    return frame.with_columns(pl.lit(None, frame.schema[name]).alias(name) for name in unmeasured)


def shortfall(target: Width | None, found: Certificate | None) -> list[str]:
    """The note of a run that ended before its certificate was narrow enough."""
    if target is None or found is None or target.excess(found.lower, found.upper) <= 1:
        return []
    return [f"The run reached its cap at a width of {found.width:.4g}, short of {target}."]


def curve_marks(stopping: Stopping) -> np.ndarray:
    """Points that look even on a linear axis and on a logarithmic one."""
    limit, open_ended = stopping.limit, stopping.width is not None
    growth = _GROWTH_TOWARD_A_TARGET if open_ended else 10 ** (1 / _POINTS_PER_DECADE)
    spaced = growth ** np.arange(math.log(limit) / math.log(growth))
    if not open_ended:
        spaced = np.r_[spaced, np.linspace(0, limit, _LINEAR_POINTS + 1)[1:-1]]
    return np.unique(np.r_[np.round(spaced).astype(np.int64).clip(1, limit), limit])
