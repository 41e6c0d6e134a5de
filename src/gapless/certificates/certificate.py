"""The result types that hold bounds, and the sentences that state their assumptions."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from gapless._base.arrays import Floats, Range
from gapless._base.errors import SettingError
from gapless.model.prior import FROM_PATHS, PriorKnowledge

USER = "A certificate"  # in messages about what one needs
MARKOV = "Each move's outcome depends only on its state and action (and step, where that matters)."
_ROUNDING = 1e-14  # for each move, relative to the value range

# For a field that is None only in calls that did not ask for it. As in typeshed, a type checker
# then lets `result.difference.lower` pass, and still knows the type.
MaybeNone = Any
About = Literal["optimal value", "policy value", "baseline value", "policy less baseline"]


@dataclass(frozen=True)
class Clipping:
    """Where no range is known, values are clipped to one, and the bounds speak of those."""

    low: float
    high: float
    episodes: int  # how many were clipped
    share_at_most: float  # a bound on the chance that an episode is
    plain_estimate: float  # from all episodes, with no clipping


@dataclass(frozen=True)
class Bounds:
    """An interval from `lower` to `upper` that holds the quantity that `about` names.

    `estimate` is a best guess with no guarantee, and is None where the data give none.
    """

    lower: float
    upper: float
    about: About
    estimate: float | MaybeNone = None
    clipping: Clipping | MaybeNone = field(default=None, kw_only=True)

    @property
    def value(self) -> float | MaybeNone:
        """The value itself in an exact result. Otherwise it is the `estimate`."""
        return self.estimate

    @property
    def width(self) -> float:
        return self.upper - self.lower


@dataclass(frozen=True)
class Certificate:
    """Bounds on the optimal value V*, with a policy whose value meets them.

    With probability `confidence`, `lower` ≤ V* ≤ `upper`, however the amount of data was chosen.
    The policy earns at least `lower`. In a game, max's moves earn that against any opponent, and
    min's moves concede at most `upper`.
    """

    lower: float
    upper: float
    confidence: float
    policy: Any = field(repr=False, compare=False)  # a `Policy`, or one over features
    assumptions: tuple[str, ...] = field(repr=False)
    # Bounds at each step and state. Only certificates that are made from counts have them.
    node_lower: Floats | None = field(default=None, repr=False, compare=False)
    node_upper: Floats | None = field(default=None, repr=False, compare=False)
    about: About = field(default="optimal value", kw_only=True)

    @property
    def width(self) -> float:
        return self.upper - self.lower


def return_range(prior: PriorKnowledge) -> Range:
    """The least and the greatest return that an episode can have."""
    values = prior.ranges(USER)[1]
    return float(values.bottom[0]), float(values.top[0])


def outward(prior: PriorKnowledge, lower: float, upper: float) -> Range:
    """Widen an interval to allow for floating-point rounding, and clip it to the value range."""
    values = prior.ranges(USER)[1]
    span = float((values.top - values.bottom).max())
    allowance = _ROUNDING * span * prior.objective.effective_horizon
    is_declared = prior.discount == 1 and prior.value_range_source != FROM_PATHS

    def limit(end: float) -> float:
        is_exact = end == 0 or (is_declared and end.is_integer())
        return end if is_exact else end + math.copysign(allowance, end)

    bottom, top = limit(float(values.bottom[0])), limit(float(values.top[0]))
    return float(max(lower - allowance, bottom)) + 0.0, float(min(upper + allowance, top))


# Each assumption of an answer is printed with its basis, which is one of these three.
enforced = "Enforced: {}".format  # the way that gapless plays makes it true
declared = "Declared: {}".format  # the user said so, or the user's table does
tested = "Tested: {}".format  # the data had a real chance to refute it, and did not


def about_returns(prior: PriorKnowledge) -> str:
    values = prior.ranges(USER)[1]
    return declared(
        f"Returns lie in [{values.bottom.min() + 0.0:g}, {values.top.max():g}] "
        f"({prior.value_range_source})."
    )


def about_rewards(prior: PriorKnowledge) -> str:
    low, high = prior.ranges(USER)[0]
    if prior.noisy_rewards:
        return declared(f"Rewards may be noisy, and lie in [{low:g}, {high:g}].")
    return declared("Rewards are fixed by state, action and next state.")


def assumptions(prior: PriorKnowledge, markov: str = declared(MARKOV)) -> tuple[str, ...]:
    """The assumptions of a certificate that is made from counts of moves."""
    start = declared("The start distribution is known.")
    if prior.start is None:
        start = enforced("The start distribution is estimated, within the same confidence.")
    support = declared("A move can have only the outcomes that the problem lists for it.")
    certain = declared("Moves are deterministic: each always leads to the same next state.")
    rest = [support] * (prior.support is not None) + [certain] * prior.deterministic
    return markov, about_returns(prior), about_rewards(prior), start, *rest


@dataclass(frozen=True)
class Width:
    """The width that an interval should reach, either absolute or relative to the value."""

    size: float
    relative: bool = False

    def __str__(self) -> str:
        return f"{100 * self.size:g}%" if self.relative else f"{self.size:g}"

    @staticmethod
    def of(given: object) -> "Width":
        """Read a number, or text such as "0.1" or "2%"."""
        text = str(given).strip()
        try:
            size = float(text.removesuffix("%"))
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise SettingError(
                f"The width must be greater than 0, as in 0.1, or a share, as in 2%. Got {given!r}."
            )
        return Width(size / 100, True) if text.endswith("%") else Width(size)

    def around(self, lower: float, upper: float) -> float:
        """The absolute width. A relative one is taken of the interval's point nearest to 0."""
        return self.size * max(0.0, lower, -upper) if self.relative else self.size

    def excess(self, lower: float, upper: float) -> float:
        """How many times too wide this interval is."""
        wanted = self.around(lower, upper)
        return (upper - lower) / wanted if wanted else math.inf
