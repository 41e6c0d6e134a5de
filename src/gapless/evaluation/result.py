"""`Evaluation`: what is known of a policy's value, and whether it is better than a baseline."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gapless.certificates.certificate import Bounds, MaybeNone
from gapless.certificates.evidence import Evidence
from gapless.evaluation.seats import listed_choosers, sides_of
from gapless.model.models import Listed
from gapless.model.policy import Policy
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN
from gapless.planning.evaluation import losses

if TYPE_CHECKING:
    import polars as pl

Verdict = Literal["better", "no worse", "worse", "undecided"]


class Inputs(NamedTuple):
    """What was evaluated, as the user gave it."""

    policy: object = None
    baseline: object = None
    seed: int = 0
    log: str | None = None  # its name
    opponent: str | None = None  # in words, with the seats that were played


@dataclass(frozen=True, kw_only=True)
class MetricBounds(Bounds):
    """Bounds on one metric of the policy, on the baseline's, and on their difference."""

    baseline: Bounds | MaybeNone = None
    difference: Bounds | MaybeNone = None


@dataclass(frozen=True, kw_only=True)
class Evaluation(Bounds):
    """The `Bounds` from `evaluate`, `decide`, or `certify` with a policy or a baseline.

    The policy's value lies between `lower` and `upper`. Those bounds, and the bounds on `baseline`
    and `difference`, all hold together with probability `confidence`. Values are always max's. A
    figure that does not apply is None.

    Attributes:
        method: "exact" from a table, "rollouts" on a simulator or a harness, "trials" or "log".
        confidence: 1 for an exact result, whose bounds only rounding keeps apart.
        baseline: bounds on the baseline's value.
        difference: bounds on the policy's value less the baseline's.
        verdict: "better", "worse" or "undecided". With a margin it may also be "no worse", and
            "worse" then means by more than the margin.
        margin: by how much the policy may fall short, and still be "no worse".
        metrics: bounds on each further metric, by its name.
        returns: a row for each episode that was played, with its seed, its policy and its metrics.
        player: +1 if a higher value is better, or -1 for a cost or a policy that plays min.
        error: of an exact value, at most.
        exploitability: what best responses gain against the policy. In an MDP, V* less its value.
        losses: the states where an exactly evaluated policy loses most.
        clipping: where values were clipped, and how often. `baseline` and `difference` have theirs.
        episodes: how many were played with each policy, or how many the log has.
        steps: the moves in all of those.
        more_episodes: an estimate of how many more would decide, if any would.
        assumptions: all that the bounds take as given.
        advice: the moves of which more logged data would narrow the bounds most.
    """

    method: Literal["exact", "rollouts", "trials", "log"]
    confidence: float
    baseline: Bounds | MaybeNone = None
    difference: Bounds | MaybeNone = None
    margin: float | MaybeNone = None
    metrics: dict[str, MetricBounds] = field(default_factory=dict, repr=False)
    returns: "pl.DataFrame | MaybeNone" = field(default=None, repr=False, compare=False)
    player: int = MAX
    error: float | MaybeNone = None
    exploitability: float | MaybeNone = None
    episodes: int = 0
    steps: int = 0
    more_episodes: int | MaybeNone = None
    assumptions: tuple[str, ...] = field(default=(), repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    inputs: Inputs = field(default=Inputs(), repr=False, compare=False)
    problem: Problem | MaybeNone = field(repr=False, compare=False)  # None for recorded trials
    policy: Any = field(repr=False, compare=False)  # None for the behaviour that made a log
    baseline_policy: Any = field(default=None, repr=False, compare=False)
    advice: "pl.DataFrame | MaybeNone" = field(default=None, repr=False, compare=False)
    evidence: Evidence | None = field(default=None, repr=False, compare=False)  # a log's counts

    @property
    def exact(self) -> bool:
        return self.method == "exact"

    @property
    def verdict(self) -> Verdict | MaybeNone:
        """Whether the policy is proved better or worse than the baseline, for its `player`."""
        return verdict_of(self.difference, self.player, self.margin)

    @cached_property
    def losses(self) -> "pl.DataFrame | MaybeNone":
        """The states where an exactly evaluated policy loses most, weighted by their visits."""
        return None if self.exploitability is None else losses(self.problem, self.policy)


def verdict_of(
    difference: Bounds | None, player: int, margin: float | None = None
) -> Verdict | None:
    """To min, a lower value is better."""
    if difference is None:
        return None
    gains = player * difference.lower, player * difference.upper
    if min(gains) > 0:
        return "better"
    if margin is not None and min(gains) >= -margin:
        return "no worse"
    return "worse" if max(gains) < -(margin or 0.0) else "undecided"


def is_decided(difference: Bounds | None) -> bool:
    return verdict_of(difference, MAX) in ("better", "worse")


def player_of(problem: Problem, policy: object) -> int:
    """Min if the policy makes min's choices alone, as in a problem of least cost. Otherwise max."""
    if isinstance(policy, Policy):
        return MIN if sides_of(policy) == {MIN} else MAX
    is_listed = isinstance(problem.model, Listed)
    return MIN if is_listed and listed_choosers(problem) == {MIN} else MAX


def difference_of(policy: Bounds, baseline: Bounds) -> Bounds:
    """What the two intervals alone say of the difference."""
    ends = policy.lower - baseline.upper, policy.upper - baseline.lower
    if policy.estimate is None or baseline.estimate is None:
        return Bounds(*ends, "policy less baseline")
    return Bounds(*ends, "policy less baseline", policy.estimate - baseline.estimate)
