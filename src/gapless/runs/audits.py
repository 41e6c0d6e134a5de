"""Certifiers, which produce a run's bounds on V* and on the value of the policy that it returns.

The simplest uses only the counts of the moves that the learner made. The others run an *audit*:
they freeze a policy and play fresh episodes with it, which gives a tighter bound. The bounds
themselves, with their proofs and papers, are in `certificates`.

A certifier's decisions depend only on the run's totals and data, and its state is saved with the
run, so resuming changes nothing. δ is split by rules that are fixed before play. The j-th frozen
policy gets 1/(j·(j + 1)) of its end's δ, so the shares add up however many policies are tried.
"""

import math
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np

from gapless._base.archives import changing_arrays, restored
from gapless._base.arrays import Arrays
from gapless._base.errors import SettingError
from gapless.certificates.budget import AuditShares, Budget
from gapless.certificates.certificate import (
    USER,
    Certificate,
    Width,
    about_returns,
    enforced,
    outward,
    tested,
)
from gapless.certificates.linear import Regression
from gapless.certificates.means import Bets, Tally, best_bet
from gapless.certificates.tabular import (
    CAUTION,
    End,
    cautious_ends,
    certificate_from_counts,
    certificate_of,
    cost_of,
    estimated_end,
    optimal_end,
    sides_of,
    sole_chooser,
)
from gapless.learners.frozen import Frozen
from gapless.learners.linear.policies import FeaturePolicy
from gapless.model.policy import Policy
from gapless.model.space import MAX
from gapless.runs.loops import Loop
from gapless.runs.opponents import Opponent
from gapless.runs.request import UNLIMITED
from gapless.runs.turn_players import FrozenPlayer

_LATE = 0.8  # of a run's cap: the policy that is frozen by then is the last
_FREEZE_WITHIN = 1.2  # widths between the upper end and the candidate's estimated value
WORTH_FREEZING_AGAIN = 0.15  # widths, for each player
_PILOT_EPISODES = 100
_REFREEZE_GROWTH = 1.5  # of the run, between two frozen policies
_INDEPENDENT = tested(
    "Episodes are independent. A simulator is probed for a memory of earlier ones, and a known "
    "model has none."
)


class Certifier:
    """Tracks the certificate of one run. This base class gives none."""

    steers: ClassVar[bool] = False  # toward a width, so that it needs few looks near the end
    _FIELDS: ClassVar[dict[str, float]] = {}  # its state, with the values that it begins with

    def __init__(self, loop: Loop) -> None:
        self._loop, self._prior, self._total = loop, loop.prior, loop.totals[0]
        self._confidence, self._target = loop.request.confidence, loop.stopping.width
        self._budget = Budget.of(self._confidence)
        fields = {"due": UNLIMITED, **self._FIELDS}
        self._record = np.array([tuple(fields.values())], [(name, np.float64) for name in fields])
        self._state = self._record[0]

    @property
    def cost(self) -> int:
        """About how many backups it takes to estimate and to certify."""
        prior = self._loop.prior  # which grows where states are discovered
        return 0 if prior.nodes is None else cost_of(prior)

    @property
    def due(self) -> int:
        """The number of episodes or steps by which `steer` must next be called."""
        return int(self._state["due"])

    def steer(self) -> bool:
        """Choose who plays next, and say whether a certificate should be taken now."""
        return False

    def certificate(self) -> Certificate | None:
        return None

    def without_counts(self) -> Certificate | None:
        """What is left of the certificate if the state turns out not to be Markov."""
        return None

    def saved(self) -> Arrays:
        return {"certifier": self._record}

    def restore(self, saved: Arrays) -> None:
        restored(self._record, "certifier", saved)

    @property
    def _now(self) -> int:
        return int(self._total[self._loop.stopping.axis])

    def _length(self, episodes: int) -> int:
        """On the run's own axis, what leaves room for so many episodes."""
        by_steps = self._loop.stopping.axis == "steps"
        return episodes * (self._prior.objective.longest_episode if by_steps else 1)

    def _audit_begins(self, episodes: int) -> int:
        limit = self._loop.stopping.limit
        if self._length(episodes) >= limit:
            raise SettingError(
                f"An audit of {episodes:,} episodes would leave none of the run's {limit:,} "
                f"{self._loop.stopping.axis} to learn from. Make the run longer."
            )
        return limit - self._length(episodes)

    def _last_audit_begins(self) -> int:
        audit = self._loop.request.audit
        if audit is None:
            return math.ceil(_LATE * self._loop.stopping.limit)
        return self._audit_begins(audit)

    def _skips_audit(self) -> bool:
        """Leave all play to the learner, if playing a move again could show nothing new."""
        skips = self._prior.is_settled_by_one_try and self._loop.request.audit is None
        if skips:
            self._state["due"] = UNLIMITED
            self._loop.hand_to(self._loop.learner)
        return skips

    def _own_policy(self) -> Policy | None:
        """A learner that generalises is certified on its own policy."""
        return self._loop.learner.policy() if self._loop.learner.generalises else None


class FromCounts(Certifier):
    """Certifies from the counts of the run's moves alone, with no audit."""

    def certificate(self) -> Certificate:
        return certificate_from_counts(self._loop.evidence(), self._confidence, self._own_policy())


class RolloutBound:
    """A lower bound on the value of the best frozen policy so far, from its fresh episodes."""

    def __init__(self, loop: Loop, regression: Regression | None = None, player: int = MAX) -> None:
        """Its returns and its bound are in the payoff of `player`."""
        self._loop, self.player = loop, Frozen(loop.learner, loop.prior, regression, player)
        self.side, self._kept = player, self.player.record_of(loop.learner.policy())
        # The policies frozen so far, the bet that a pilot suggests, and the best bounds of this
        # policy and of the one that is kept.
        fields = [(name, np.float64) for name in ("frozen", "bet", "lower", "kept_lower")]
        self._record = np.array([(0, 0.0, -np.inf, -np.inf)], fields)
        self.state = self._record[0]

    @property
    def returns(self) -> Tally:
        return self.player.memory.returns

    def freeze(self, policy: Policy | FeaturePolicy) -> None:
        self._loop.finish_episode()
        state = self.state
        if state["lower"] > state["kept_lower"]:
            self._kept, state["kept_lower"] = self.player.memory.policy, state["lower"]
        self.player.freeze(policy)
        state["frozen"], state["bet"], state["lower"] = state["frozen"] + 1, 0.0, -np.inf

    def end_pilot(self, bet: float) -> None:
        """Fix the bet that the first episodes suggest, and leave those out of the bound."""
        self._loop.finish_episode()
        self.returns.times[:], self.state["bet"] = 0.0, bet

    def look(self, delta: float) -> None:
        state = self.state
        bets = Bets.around(state["bet"]) if state["bet"] else Bets.ladder()
        if self.returns.episodes:
            state["lower"] = max(state["lower"], self.returns.lower_bound(delta, bets))

    @property
    def lower(self) -> float:
        return float(max(self.state["lower"], self.state["kept_lower"]))

    def policy(self) -> Policy | FeaturePolicy:
        if self.lower == -np.inf:  # nothing is claimed yet, so the latest will do
            return self._loop.learner.policy()
        is_kept = self.state["kept_lower"] > self.state["lower"]
        return self.player.policy_of(self._kept if is_kept else self.player.memory.policy)

    def saved(self) -> Arrays:
        return {
            "audit": self._record,
            "audit.playing": np.array(self._loop.player is self.player),
            **changing_arrays(self.player.memory, "audit.frozen"),
            **changing_arrays(self._kept, "audit.kept"),
        }

    def restore(self, saved: Arrays) -> None:
        restored(self._record, "audit", saved)
        self.player.memory = restored(self.player.memory, "audit.frozen", saved)
        self._kept = restored(self._kept, "audit.kept", saved)
        if saved["audit.playing"]:
            self._loop.player = self.player


class WithRollouts(Certifier):
    """The base of the certifiers whose lower end is a `RolloutBound`."""

    steers = True
    _rollouts: RolloutBound

    def without_counts(self) -> Certificate | None:
        rollouts = self._rollouts
        if rollouts.lower == -math.inf:
            return None
        ends = (rollouts.lower, math.inf) if rollouts.side == MAX else (-math.inf, -rollouts.lower)
        assumed = _INDEPENDENT, about_returns(self._prior)
        return Certificate(
            *outward(self._prior, *ends), self._confidence, rollouts.policy(), assumed
        )

    def saved(self) -> Arrays:
        return {**super().saved(), **self._rollouts.saved()}

    def restore(self, saved: Arrays) -> None:
        super().restore(saved)
        self._rollouts.restore(saved)


class LowerEndAlone(WithRollouts):
    """Spends the last episodes on the learner's policy. The upper end is the greatest return."""

    def __init__(self, loop: Loop, episodes: int) -> None:
        super().__init__(loop)
        self._rollouts, self._state["due"] = RolloutBound(loop), self._audit_begins(episodes)

    def steer(self) -> bool:
        if self._now >= self.due:
            self._rollouts.freeze(self._loop.learner.policy())
            self._loop.hand_to(self._rollouts.player)
            self._state["due"] = UNLIMITED
        return False

    def certificate(self) -> Certificate:
        self._rollouts.look(self._budget.delta)
        ends = outward(self._prior, self._rollouts.lower, math.inf)
        assumed = _INDEPENDENT, about_returns(self._prior)
        return Certificate(*ends, self._confidence, self._rollouts.policy(), assumed)


class TurnAudit(Certifier):
    """As `LowerEndAlone`, for a learner that takes turns. In a game, the policy plays max.

    The learner sees nothing once the audit has begun, so its policy need not be saved apart.
    """

    steers = True
    _FIELDS: ClassVar = {"lower": -np.inf}

    def __init__(self, loop: Loop, episodes: int, opponent: Opponent | None = None) -> None:
        super().__init__(loop)
        self._player = FrozenPlayer(loop.learner.name, loop.prior, loop.learner.plan, None)
        self._opponent, self._state["due"] = opponent, self._audit_begins(episodes)

    def steer(self) -> bool:
        if self._now >= self.due:
            self._state["due"] = UNLIMITED
            self._freeze()
        return False

    def certificate(self) -> Certificate:
        state, returns = self._state, self._player.memory
        if returns.episodes:
            found = returns.lower_bound(self._budget.delta, Bets.ladder())
            state["lower"] = max(state["lower"], found)
        ends = outward(self._prior, state["lower"], math.inf)
        policy = self._player.frozen or self._loop.learner.policy()
        proved = Certificate(
            *ends, self._confidence, policy, (_INDEPENDENT, about_returns(self._prior))
        )
        if self._opponent is None:
            return proved
        against = enforced(f"The policy plays max, and {self._opponent.name} plays min.")
        return replace(proved, assumptions=(*proved.assumptions, against), about="policy value")

    def saved(self) -> Arrays:
        return {**super().saved(), "audit.returns": self._player.memory.times}

    def restore(self, saved: Arrays) -> None:
        super().restore(saved)
        restored(self._player.memory.times, "audit.returns", saved)
        if self.due == UNLIMITED:
            self._freeze()

    def _freeze(self) -> None:
        self._player.frozen, self._loop.opponent = self._loop.learner.policy(), self._opponent
        self._loop.hand_to(self._player)


class MdpAudit(WithRollouts):
    """Bounds V* from above by the counts of all moves, and from below by a frozen policy's returns.

    Given a target width, it gives each stretch of play to the end that would gain most from it.
    Only one player has any choice. Figures are in that player's payoff, so min's are negated.
    """

    _FIELDS: ClassVar = {
        "upper": np.inf,
        "estimate": 0.0,
        "cautious": -np.inf,
        **dict.fromkeys(("looked", "piloting", "frozen_at"), 0),
    }

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        player = cast(int, sole_chooser(loop.problem.nodes.space))
        self._sign, self._sides = player, sides_of(player)
        self._rollouts = RolloutBound(loop, player=player)
        self._late = self._state["due"] = self._last_audit_begins()

    def certificate(self) -> Certificate:
        evidence, state, rollouts = self._loop.evidence(), self._state, self._rollouts
        delta, uniform_delta = AuditShares.of(self._budget).deltas
        upper = self._mirrored(optimal_end(evidence, self._sides[1], delta, uniform_delta))
        state["upper"], state["looked"] = min(state["upper"], upper.value), True
        upper = upper._replace(value=float(state["upper"]))
        self._look_at_rollouts()
        lower = End(
            rollouts.lower, np.full_like(upper.nodes, -np.inf), cast(Policy, rollouts.policy()).play
        )
        if self._uniform_sets_may_matter():
            (cautious,) = cautious_ends(
                evidence, (self._sides[0],), uniform_delta, self._own_policy()
            )
            cautious = self._mirrored(cautious)
            state["cautious"] = cautious.value
            lower = max(cautious, lower._replace(nodes=cautious.nodes), key=lambda end: end.value)
        ends = map(self._mirrored, (lower, upper) if self._sign == MAX else (upper, lower))
        return certificate_of(self._prior, self._confidence, *ends)

    def steer(self) -> bool:
        if self._skips_audit():
            return False
        state, rollouts, target = self._state, self._rollouts, self._target
        if self._now >= self._late and not rollouts.state["frozen"]:
            self._freeze(self._candidate()[0])
        elif target is not None and state["looked"] and self._now < self._late:
            self._reconsider(target)
        state["looked"] = False
        if target is None or not rollouts.state["frozen"]:
            return False
        if state["piloting"] and self._now >= self.due:
            self._end_pilot(target)
        self._look_at_rollouts()
        self._loop.hand_to(rollouts.player if self._audit_gains_more() else self._loop.learner)
        return target.excess(rollouts.lower, state["upper"]) <= 1

    def _mirrored(self, end: End) -> End:
        """From max's payoff to the player's, or back."""
        return End(self._sign * end.value, self._sign * end.nodes, end.play)

    def _estimate(self, policy: Policy | None, caution: float = 0.0) -> End:
        return self._mirrored(estimated_end(self._loop.evidence(), self._sides[0], policy, caution))

    def _uniform_sets_may_matter(self) -> bool:
        """On the way to a width, they are not worked out while the rollouts are far ahead."""
        lower, upper, target = self._rollouts.lower, float(self._state["upper"]), self._target
        is_late = self._now >= self._late or self._total["steps"] >= self._loop.stopping.steps
        if target is None or is_late or target.excess(lower, upper) <= 1:
            return True
        return not lower > float(self._state["cautious"]) + (upper - lower) / 2

    def _candidate(self) -> tuple[Policy, float]:
        """The learner's own policy if it has one, or else the best by a slightly cautious model.

        The best by the frequencies alone would be made of whichever moves have been luckiest.
        """
        best = self._estimate(self._own_policy(), CAUTION)
        policy = Policy(self._prior.finite_nodes(USER), best.play)
        self._state["estimate"] = self._estimate(policy).value
        return policy, best.value

    def _reconsider(self, target: Width) -> None:
        state, rollouts = self._state, self._rollouts
        if self._now < _REFREEZE_GROWTH * state["frozen_at"]:
            return
        candidate, cautious = self._candidate()
        wanted = target.around(state["estimate"], state["estimate"])
        if not rollouts.state["frozen"]:
            is_due = state["upper"] - cautious <= _FREEZE_WITHIN * wanted
        else:
            frozen = cast(Policy, rollouts.player.policy())
            gain = state["estimate"] - self._estimate(frozen).value
            # What the upper end would gain from as many episodes as the audit must repeat.
            price = self._upper_excess * rollouts.returns.episodes / self._total["episodes"]
            is_due = gain > min(price, WORTH_FREEZING_AGAIN * wanted)
        if is_due:
            self._freeze(candidate)

    def _freeze(self, policy: Policy) -> None:
        self._rollouts.freeze(policy)
        self._loop.hand_to(self._rollouts.player, changed=True)
        self._state["frozen_at"] = self._now
        piloting = self._state["piloting"] = self._target is not None and self._now < self._late
        self._state["due"] = self._now + self._length(_PILOT_EPISODES) if piloting else UNLIMITED

    def _end_pilot(self, target: Width) -> None:
        """Each end's excess falls like 1/√n, so the cheapest split goes by the power 2/3."""
        state, variance = self._state, self._rollouts.returns.moments()[1]
        of_lower = (-2 * variance * math.log(self._rollout_delta)) ** (1 / 3)
        of_upper = (self._upper_excess**2 * self._total["episodes"]) ** (1 / 3)
        wanted = target.around(state["estimate"], state["estimate"])
        half_width = wanted * max(0.1, of_lower / ((of_lower + of_upper) or 1.0))
        self._rollouts.end_pilot(best_bet(variance, half_width) if half_width else 0.0)
        state["piloting"], state["due"] = False, UNLIMITED

    def _audit_gains_more(self) -> bool:
        returns = self._rollouts.returns
        if self._state["piloting"] or not returns.episodes:
            return True
        # A few first returns may all be the worst, which does not show that more are useless.
        mean, lower = returns.moments()[0], self._rollouts.state["lower"]
        room = (mean if mean > lower else self._state["estimate"]) - lower
        return bool(room / returns.episodes > self._upper_excess / self._total["episodes"])

    def _look_at_rollouts(self) -> None:
        if self._rollouts.state["frozen"] and not self._state["piloting"]:
            self._rollouts.look(self._rollout_delta)

    @property
    def _upper_excess(self) -> float:
        return max(0.0, self._state["upper"] - self._state["estimate"])

    @property
    def _rollout_delta(self) -> float:
        share = AuditShares.of(self._budget).end
        return (share.in_turn(self._rollouts.state["frozen"]) if self._target else share).delta
