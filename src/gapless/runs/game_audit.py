"""The audit of a game in which both players have a choice. `audits` has the rules of all audits."""

import math
from dataclasses import replace
from typing import ClassVar

from gapless._base.archives import changing_arrays, restored
from gapless._base.arrays import Arrays
from gapless.certificates.budget import AuditShares
from gapless.certificates.certificate import (
    Certificate,
    Width,
    return_range,
)
from gapless.certificates.tabular import (
    LOWER,
    UPPER,
    cautious_ends,
    certificate_of,
    cost_of,
    estimated_end,
    fixed_end,
    joined,
    optimal_end,
)
from gapless.learners.kl_vi import KlVi, KlViSettings
from gapless.model.policy import Policy
from gapless.model.space import MAX, MIN
from gapless.runs.audits import WORTH_FREEZING_AGAIN, Certifier
from gapless.runs.loops import Loop
from gapless.runs.request import UNLIMITED

_FREEZE_GAME_WITHIN = 3.0  # widths between the two ends on V*
_GAME_AUDIT_TURNS = 20


class GameAudit(Certifier):
    """Both strategies are frozen, and each is bounded against a best response, on fresh counts.

    Rollouts would speak only of the opponent that was played. So a `kl-vi` of the certifier's own
    seeks each best response in turn.
    """

    steers = True
    _FIELDS: ClassVar = {
        **dict.fromkeys(("frozen", "auditing", "looked", "lower", "upper", "estimate"), 0),
        **dict.fromkeys(("as_max", "as_min", "turn_began"), 0),
    }

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._late = self._state["due"] = self._last_audit_begins()
        self._auditor, self._before = self._new_auditor(), loop.evidence().snapshot()

    @property
    def cost(self) -> int:
        return 2 * cost_of(self._prior)

    def certificate(self) -> Certificate:
        evidence, state, (delta, uniform_delta) = self._loop.evidence(), self._state, self._deltas
        own = self._own_policy()
        lower, upper = cautious_ends(evidence, (LOWER, UPPER), uniform_delta, own)
        state["looked"] = True
        if state["auditing"]:
            fresh, frozen = evidence.since(self._before), self._strategies()
            secured = fixed_end(fresh, LOWER, delta, frozen.only(MAX))
            conceded = fixed_end(fresh, UPPER, delta, frozen.only(MIN))
            state["lower"], state["upper"] = secured.value, conceded.value
            lower = max(lower, secured, key=lambda end: end.value)
            upper = min(upper, conceded, key=lambda end: end.value)
        return certificate_of(self._prior, self._confidence, lower, upper)

    def steer(self) -> bool:
        if self._skips_audit():
            return False
        state, late = self._state, self._now >= self._late
        if late and not state["auditing"]:
            self._freeze()
        elif self._target is not None and state["looked"] and not late:
            self._reconsider(self._target)
        state["looked"] = False
        if state["auditing"]:
            self._take_turn()
        return False

    def saved(self) -> Arrays:
        before = {f"audit.before.{name}": array for name, array in self._before.items()}
        return {**super().saved(), **before, **changing_arrays(self._auditor.memory, "audit")}

    def restore(self, saved: Arrays) -> None:
        super().restore(saved)
        self._auditor = self._new_auditor()  # with the δ of its turn
        self._auditor.memory = restored(self._auditor.memory, "audit", saved)
        self._before = {name: saved[f"audit.before.{name}"] for name in self._before}
        if self._state["auditing"]:
            self._loop.player = self._auditor

    @property
    def _deltas(self) -> tuple[float, float]:
        end, uniform = AuditShares.of(self._budget)
        turn = max(1, self._state["frozen"])
        return (end.in_turn(turn) if self._target else end).delta, uniform.delta

    def _new_auditor(self) -> KlVi:
        plan = replace(
            self._loop.learner.plan,
            preset="practical",
            certifying=True,
            deltas=(self._deltas[0], 0),
        )
        return KlVi("kl-vi", self._prior, plan, KlViSettings())

    def _strategies(self) -> Policy:
        return Policy(self._auditor.nodes, self._auditor.memory.planner.frozen)

    def _reconsider(self, target: Width) -> None:
        evidence, state = self._loop.evidence(), self._state
        if state["auditing"]:
            frozen = self._strategies()
            secured = estimated_end(evidence, LOWER, frozen.only(MAX)).value
            conceded = estimated_end(evidence, UPPER, frozen.only(MIN)).value
            least, most = (estimated_end(evidence, side).value for side in (LOWER, UPPER))
            state["estimate"] = (least + most) / 2
            wanted = target.around(least, most)
            if (least - secured) + (conceded - most) > 2 * WORTH_FREEZING_AGAIN * wanted:
                state["auditing"], state["due"] = False, self._late
                self._loop.hand_to(self._loop.learner)
            return
        # These two only steer: strategies that the same counts chose need not meet them.
        lower, upper = (optimal_end(evidence, s, *self._deltas).value for s in (LOWER, UPPER))
        middle = state["estimate"] = (lower + upper) / 2
        within = _FREEZE_GAME_WITHIN / math.sqrt(state["frozen"] + 1)
        if upper - lower <= within * target.around(middle, middle):
            self._freeze()

    def _freeze(self) -> None:
        self._loop.finish_episode()
        evidence, state = self._loop.evidence(), self._state
        of_max, of_min = (estimated_end(evidence, side).play for side in (LOWER, UPPER))
        state["frozen"], state["auditing"] = state["frozen"] + 1, True
        state["lower"], state["upper"] = return_range(self._prior)
        state["as_max"] = state["as_min"] = 0
        state["turn_began"] = self._now
        self._auditor, self._before = self._new_auditor(), evidence.snapshot()
        self._auditor.freeze(self._own_policy() or joined(self._auditor.nodes, of_max, of_min))

    def _take_turn(self) -> None:
        """Respond as the player whose end has most left to gain for the play that it has had."""
        self._loop.finish_episode()
        state, planner = self._state, self._auditor.memory.planner
        state["as_max" if planner.responder[0] == MAX else "as_min"] += (
            self._now - state["turn_began"]
        )
        state["turn_began"] = self._now
        excess = 1.0, 1.0
        if self._target is None:
            turn = (self._loop.stopping.limit - self._late) // _GAME_AUDIT_TURNS
            state["due"] = self._now + max(1, turn)
        else:
            state["due"] = UNLIMITED
            excess = state["upper"] - state["estimate"], state["estimate"] - state["lower"]
        as_max = excess[0] / (1 + state["as_max"]) >= excess[1] / (1 + state["as_min"])
        self._auditor.respond_as(MAX if as_max else MIN)
        self._loop.hand_to(self._auditor, changed=True)
