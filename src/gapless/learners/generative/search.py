"""The rounds of a run that can draw from any state.

A *pilot* grows until the forecast says that a few times as many draws would reach the width. It
fixes the prices, and its own draws are never bet on. The *bet* then takes about ten rounds, of
which the last are small, so that little is left untested. An audit is played within them, and its
moves count as draws. If the bracket is still too wide, the end that gains most from it goes on.

The bound from counts alone is kept throughout, and the lower of the two is the upper end.
"""

import math
from collections.abc import Generator
from typing import cast

import numpy as np

from gapless._base.archives import changing_arrays, restored
from gapless._base.arrays import Arrays, Flags, Floats, Ints, Records
from gapless._base.limits import require_memory
from gapless._base.streams import Purpose, generator
from gapless.certificates.budget import Budget
from gapless.certificates.certificate import USER, Certificate, Width, return_range
from gapless.certificates.counts import OUTCOME, Counts, RewardGrid, outcome_rows
from gapless.certificates.evidence import Evidence
from gapless.certificates.occupancy import Bet, Test
from gapless.certificates.tabular import (
    End,
    cautious_ends,
    certificate_of,
    optimal_slots,
    sides_of,
    sole_chooser,
    uniform_sets,
)
from gapless.learners.generative.audit import Audit, Drawing, Outcomes
from gapless.learners.generative.forecast import Forecast, Outlook
from gapless.learners.generative.survey import Survey
from gapless.model.space import MAX

_GROUPS = 16
_BYTES_FOR_A_SLOT = 8 * 12 * (_GROUPS + 1)
_MOST_DRAWS = 2_000_000  # in one round, whose outcomes are held in memory
_OUT_OF_REACH = 0.15  # of the draws so far may go to choices that play has not been seen to reach
_BET_OVER_PILOT = 4.0  # in draws
_SMALLEST_BET = 500  # draws, since a pilot of a few dozen may be all luck
_MOST_DOUBT = 2.5  # widths between the estimate of V* and a cautious one, for a pilot to end
_NEAR_ENOUGH = 1.3  # times the planned draws may be needed, for a pilot to end
_ON_POLICY = 0.2  # of a pilot's planned draws
_KEPT_SHARE = 0.6  # of the draws that a choice was priced for, whatever is learned later
_LARGEST_PART, _LAST_PART = 1 / 8, 1 / 20  # of the bet, in one round
_MARGINS = np.linspace(0.05, 0.9, 35)  # the parts of the width that the audit might have
_AUDIT_PACE = 0.7  # the audit begins once it needs this share of the draws that are left
_WORTH_FREEZING_AGAIN = 0.1, 0.4  # widths: never for less, and always for more
_LEAST_GROWTH = 0.02  # of the run, in a round that only goes further
_FIELDS = (
    *("rounds", "steps", "episodes", "lower", "upper"),
    *("bets", "is_betting", "first_goal", "goal"),  # a goal is the draws that a bet has in all
    "margin",  # the audit's part of the width
)


class Search:
    """Figures are in the payoff of the one player who has any choice, so min's are negated."""

    def __init__(
        self, evidence: Evidence, target: Width, confidence: float, seed: int, most_steps: int
    ) -> None:
        self._evidence, self._target, self._confidence = evidence, target, confidence
        self._seed, self._most_steps, self._prior = seed, most_steps, evidence.prior
        self._nodes = nodes = self._prior.finite_nodes(USER)
        remedy = "Use a shorter horizon, or learn from episodes."
        require_memory(_BYTES_FOR_A_SLOT * nodes.slots, "the occupancy bound", remedy)
        self._sign = cast(int, sole_chooser(nodes.space))
        shares = Budget.of(confidence).split(0.4, 0.44, 0.1, 0.06)
        self._of_bets, of_audits, self._of_counts, self._of_uniform = shares
        self._audit = Audit(evidence, self._sign, of_audits)

        self._record = np.zeros(1, [(name, float) for name in _FIELDS])
        self._state = state = self._record[0]
        state["lower"], state["upper"] = sorted(self._sign * x for x in return_range(self._prior))
        self._bet = self._new_bet()
        self._has_slot = np.bincount(nodes.slot_choices(), minlength=nodes.space.choices) > 0
        self._draws = np.zeros(nodes.space.choices)  # those that are planned, for each choice
        self._least = np.zeros(nodes.space.choices)  # its share of them, once prices are fixed
        self._asked = np.full(nodes.slots, state["upper"] - state["lower"])  # the prices to try
        self._play = np.zeros(len(nodes), np.int64)  # of the policy that meets the lower end
        self._fresh: list[Records] = []  # the draws of this round
        self._look()

    @property
    def steps(self) -> int:
        return int(self._state["steps"])

    @property
    def episodes(self) -> int:
        """Those of the audits."""
        return int(self._state["episodes"])

    @property
    def is_exact(self) -> bool:
        return bool(self._state["upper"] <= self._state["lower"])

    def certificate(self) -> Certificate:
        sign, state = self._sign, self._state
        worse = End(sign * state["lower"], self._cautious.nodes, self._play.copy())
        better = End(sign * state["upper"], self._by_counts.nodes, worse.play)
        ends = (worse, better) if sign == MAX else (better, worse)
        return certificate_of(self._prior, self._confidence, *ends)

    def round(self) -> Drawing:
        """Its draws depend only on what `saved` held before it, and on their own outcomes."""
        state, self._fresh = self._state, []
        self._rng = generator(self._seed, Purpose.LEARNER, int(state["rounds"]))
        if self._untried().any():
            yield from self._try_out()
        elif not state["is_betting"]:
            yield from self._pilot()
        elif self._bet.share[0] == 1:
            yield from self._go_further()
        elif room := self._room_for_audit(self._draws.sum()):
            yield from self._audit_alone(self._audit_steps(room) / 2, room)
        else:
            yield from self._bet_on()
        state["rounds"] += 1

    def saved(self) -> Arrays:
        plan = {"draws": self._draws, "least": self._least, "asked": self._asked}
        own = {"search": self._record, "play": self._play, **plan}
        return {**own, **self._audit.saved(), **changing_arrays(self._bet, "bet")}

    def restore(self, saved: Arrays) -> None:
        """The evidence must have been restored."""
        restored(self._record, "search", saved)
        self._bet = self._new_bet()  # with the δ of its turn
        for name, array in self.saved().items():
            restored(array, name, saved)
        self._look()

    # The kinds of round.

    def _try_out(self) -> Drawing:
        while len(choices := np.flatnonzero(self._untried())):
            self._note(choices, (yield choices))
            self._evidence.add_rows(self._fresh.pop())
            self._seen, self._draws[choices] = Survey(self._evidence, self._sign), 1.0
        self._look()

    def _pilot(self) -> Drawing:
        state, left = self._state, self._most_steps - self.steps
        planned = _BET_OVER_PILOT * self.steps
        needed = self._plan(planned, turns=6, step=0.7)
        if room := self._room_for_audit(needed):
            yield from self._audit_alone(self._audit_steps(room) / 2, room)
            return
        for_doubt = planned * (self._doubt / _MOST_DOUBT) ** 2
        size = max(needed, 0.7 * self._audit_steps(), for_doubt, _SMALLEST_BET) / planned
        is_last = 1.5 * planned > left
        if size > _NEAR_ENOUGH and not is_last:
            yield from self._explore(min(1.0, size**0.5 - 1))
            return
        # The forecast is only about a power of the draws, so fewer are tried before they are taken.
        for power in 0.75, 0.35, 0.0:
            goal = min(planned * min(1.0, needed / planned + 0.01) ** power, 0.6 * left)
            if self._plan(goal, turns=12, step=0.4) <= _NEAR_ENOUGH * goal or is_last:
                break
        else:
            yield from self._explore(_NEAR_ENOUGH**0.5 - 1)
            return
        while self._audit_steps() > max(0.9 * left - goal, 10 * self._seen.length):
            state["margin"] *= 1.1  # the cap comes before the width
        state["first_goal"] = state["goal"] = goal
        state["is_betting"], self._least[:] = True, _KEPT_SHARE * self._draws / goal
        yield from self._bet_on()

    def _explore(self, growth: float) -> Drawing:
        """Draw toward the plan. The best policy so far gets a share, lest its luck mislead."""
        more, had = min(growth * self.steps, _MOST_DRAWS), self._seen.counts.visits
        planned, on_policy = had + self._draws, self._seen.played.choices
        lacking = np.maximum(planned * (self.steps + more) / planned.sum() - had, 0.0)
        shares = lacking / lacking.sum() + _ON_POLICY * on_policy / (on_policy.sum() or 1.0)
        yield from self._drawn(self._rounded(shares * more / shares.sum()))

    def _bet_on(self) -> Drawing:
        state, bet, draws, seen = self._state, self._bet, self._draws, self._seen
        forecast, untested = Forecast(bet, seen), 1 - bet.share[0]
        outlook = forecast.improve(draws, turns=3, step=0.3, least=self._least)
        if self._is_hopeless(outlook):
            state["bets"], state["is_betting"] = state["bets"] + 1, False
            self._bet = self._new_bet()
            return
        part = 1.0 if untested <= _LAST_PART else min(_LARGEST_PART / untested, 0.5)
        part = min(part, _MOST_DRAWS / max(draws.sum(), self._audit_steps()))
        is_due = _AUDIT_PACE * (1 - part) * draws.sum() <= self._audit_steps()
        if self._would_freeze_again(outlook.excess) if self._audit.is_frozen else is_due:
            self._audit.freeze(seen, state["margin"])
        episodes = math.ceil(part * self._audit_steps() / seen.length) * self._audit.is_frozen

        priced = np.bincount(self._nodes.slot_choices(), bet.price, len(draws)) > 0
        tested = np.maximum(self._rounded(part * draws), priced)
        if episodes:  # nearly all of their moves can be bet on
            expected = episodes * seen.footprint(self._audit.play).choices
            tested = np.maximum(tested, (0.9 * expected).astype(np.int64))
        share, left_out = 1 - (1 - part) * untested, self._slots
        test = Test(share, forecast.to_test(tested / part, left_out, share), tested, seen.counts)
        bet.pay(test, (yield from self._first_draws(tested, episodes)))
        state["goal"] += tested.sum() - part * draws.sum()
        if share < 1:
            draws *= 1 - part
            return
        sets, counts = uniform_sets(self._evidence, self._of_uniform.delta)
        bounds = seen.at_start(bet.values(counts, sets.radius, left_out))
        state["upper"] = min(state["upper"], bounds.max())

    def _go_further(self) -> Drawing:
        """The bet has ended, and the bracket is too wide."""
        state, audit, width = self._state, self._audit, self._width
        mean, margins = audit.likely_value(self._seen), width * _MARGINS
        above = max(state["upper"] - mean, 1e-3 * width)
        below = max(mean - audit.lower, 1e-3 * width)
        episodes = audit.episodes_for(np.r_[below, margins], self._seen)
        of_audit = audit.steps * np.maximum(episodes[1:] / episodes[0] - 1, 0.0)
        of_bet = state["goal"] * np.maximum((above / (width - margins)) ** 2 - 1, 0.0)
        best = (of_audit + of_bet).argmin()
        if of_audit[best] >= of_bet[best] or self._would_freeze_again(above):
            yield from self._audit_alone(of_audit[best] / 2, margins[best])
            return
        more = np.clip(of_bet[best] / 2, _LEAST_GROWTH * self.steps, self.steps / 2)
        more = min(more, 0.7 * (self._most_steps - self.steps) + 1)
        self._bet.dilute(state["goal"] / (state["goal"] + more))
        self._draws *= more / self._draws.sum()
        state["goal"] += more
        yield from self._bet_on()

    def _audit_alone(self, steps: float, margin: float) -> Drawing:
        excess = self._state["upper"] - self._seen.greedy.value
        if not self._audit.is_frozen or self._would_freeze_again(excess):
            self._audit.freeze(self._seen, margin)
            steps = self._audit_steps(margin) / 2
        steps = min(max(steps, _LEAST_GROWTH * self.steps), self.steps, _MOST_DRAWS)
        yield from self._audited(math.ceil(steps / self._seen.length))
        self._take_in()

    # Drawing, and what the counts then prove.

    def _first_draws(self, times: Ints, episodes: int) -> Generator[Ints, Outcomes, Counts]:
        """Play the audit's episodes, and then draw until each choice has been made so many times.

        Draws past that number are not returned: how many count must not depend on their outcomes.
        """
        if episodes:
            yield from self._audited(episodes)
        rows = np.concatenate([np.zeros(0, OUTCOME), *self._fresh])
        rows = rows[np.argsort(rows["choice"], kind="stable")]
        place = np.arange(len(rows)) - np.searchsorted(rows["choice"], rows["choice"])
        rows = rows[place < times[rows["choice"]]]
        yield from self._drawn(times - np.bincount(rows["choice"], minlength=len(times)))
        rows = np.concatenate([rows, self._fresh[-1]])
        return Counts.gather(self._nodes.space, rows, RewardGrid.of(self._prior))

    def _drawn(self, times: Ints) -> Drawing:
        choices = np.repeat(np.arange(len(times)), times)
        self._note(choices, (yield choices))
        self._take_in()

    def _audited(self, episodes: int) -> Drawing:
        audit, state = self._audit, self._state
        yield from audit.episodes(episodes, self._rng, self._note)
        state["episodes"] += episodes
        if audit.lower > state["lower"]:
            state["lower"], self._play[:] = audit.lower, audit.play

    def _note(self, choices: Ints, outcomes: Outcomes) -> None:
        rewards = self._evidence.checked_draws(choices, *outcomes)
        self._fresh.append(outcome_rows(choices, outcomes[0], np.ones_like(choices), rewards))
        self._state["steps"] += len(choices)

    def _take_in(self) -> None:
        self._evidence.add_rows(np.concatenate([np.zeros(0, OUTCOME), *self._fresh]))
        self._look()

    def _look(self) -> None:
        evidence, state, uniform = self._evidence, self._state, self._of_uniform.delta
        (worse, better), self._seen = sides_of(self._sign), Survey(evidence, self._sign)
        self._by_counts, self._slots = optimal_slots(
            evidence, better, self._of_counts.delta, uniform
        )
        (self._cautious,) = cautious_ends(evidence, (worse,), uniform)
        state["upper"] = min(state["upper"], self._sign * self._by_counts.value)
        if self._sign * self._cautious.value > state["lower"]:
            state["lower"], self._play[:] = self._sign * self._cautious.value, self._cautious.play

    def _new_bet(self) -> Bet:
        share = self._of_bets.mostly_first(self._state["bets"] + 1)
        return Bet.of(self._prior, self._sign, _GROUPS, share.delta)

    # Steering.

    @property
    def _width(self) -> float:
        estimate, (low, high) = self._seen.greedy.value, return_range(self._prior)
        return max(self._target.around(estimate, estimate), 1e-9 * (high - low))

    @property
    def _doubt(self) -> float:
        """In widths, how much of the estimate of V* may be luck."""
        return (self._seen.greedy.value - self._seen.candidate.value) / self._width

    def _untried(self) -> Flags:
        """The choices that need a first draw. Those out of reach wait until they cost little."""
        untried = self._has_slot & (self._seen.counts.visits == 0)
        is_dear = untried.sum() > _OUT_OF_REACH * self.steps
        return untried & self._seen.within_reach() if is_dear else untried

    def _plan(self, draws: float, turns: int, step: float) -> float:
        """Price a bet of so many draws, and share the width. Returns the draws that it needs."""
        self._draws *= draws / self._draws.sum()
        outlook = Forecast(self._bet, self._seen).improve(self._draws, turns, step, self._asked)
        margins = self._width * _MARGINS
        needed = draws * (outlook.excess_with_ties / (self._width - margins)) ** 2
        best = (needed + self._audit.episodes_for(margins, self._seen) * self._seen.length).argmin()
        self._state["margin"] = margins[best]
        return float(needed[best])

    def _room_for_audit(self, draws: float) -> float:
        """The margin at which the audit alone would close, if that beats so many draws. Else 0."""
        room = float(self._width - (self._state["upper"] - self._seen.greedy.value))
        if room <= 0 or self._doubt > 1:
            return 0.0
        return room * (0 < self._audit_steps(room) <= draws + self._audit_steps())

    def _is_hopeless(self, outlook: Outlook) -> bool:
        """Whether the pilot misled so far that a new bet would cost less than this one's rest."""
        state, tested = self._state, self._bet.share[0]
        room = max(self._width - state["margin"], self._width * (1 - _MARGINS[-1]))
        rest = state["goal"] * ((outlook.excess / room) ** 2 - tested)
        is_dear = rest > max((1.7 - tested) * state["first_goal"], self.steps / 4)
        if not (is_dear and 0 < tested < 0.9):
            return False
        draws, asked = self._draws * state["goal"] / self._draws.sum(), self._asked.copy()
        anew = Forecast(self._new_bet(), self._seen).improve(draws, 10, 0.7, asked)
        cost = state["goal"] * (anew.excess_with_ties / room) ** 2
        return bool(1.2 * cost < min(rest, self._most_steps - self.steps))

    def _audit_steps(self, margin: float | None = None) -> float:
        """Those that it still needs, to come within this margin or else its planned one."""
        episodes = self._audit.episodes_for(margin or float(self._state["margin"]), self._seen)
        return max(0.0, float(episodes) - self._audit.returns.episodes) * self._seen.length

    def _would_freeze_again(self, excess: float) -> bool:
        """Whether a new policy gains more than the upper end would from the audit's steps."""
        seen, width = self._seen, self._width
        gain = seen.value_of(seen.candidate.play) - seen.value_of(self._audit.play)
        price = 1.5 * excess * self._audit.steps / self.steps
        return bool(gain > width * np.clip(price / width, *_WORTH_FREEZING_AGAIN))

    def _rounded(self, draws: Floats) -> Ints:
        return np.floor(draws + self._rng.random(len(draws))).astype(np.int64)
