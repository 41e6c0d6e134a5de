"""The rounds of a run that can draw from any state.

A *pilot* grows until the forecast says that a few times as many draws would reach the width. It
fixes the prices, and its own draws are never bet on. The *bet* then takes about ten rounds, of
which the last are small, so that little is left untested. An audit is played within them, and its
moves count as draws. If the bracket is still too wide, the end that gains most from it goes on.

The bound from counts alone is kept throughout, and the lower of the two is the upper end.
"""

from gapless._base.arrays import Flags
from gapless.learners.generative.paths import footprint, within_reach
import math
from typing import cast

import numpy as np

from gapless._base.archives import changing_arrays, restored
from gapless._base.arrays import Arrays, Floats, Ints, Records
from gapless._base.limits import require_memory
from gapless._base.streams import Purpose, generator
from gapless.certificates.budget import Budget
from gapless.certificates.certificate import USER, Certificate, Width, return_range
from gapless.certificates.counts import OUTCOME, Counts, RewardGrid, outcome_rows
from gapless.certificates.evidence import Evidence
from gapless.certificates.occupancy import Bet, Test
from gapless.certificates.tabular import (
    CAUTION,
    End,
    cautious_ends,
    certificate_of,
    estimated_end,
    optimal_slots,
    sides_of,
    sole_chooser,
    uniform_sets,
)
from gapless.learners.generative import forecast
from gapless.learners.generative.audit import Audit, Drawing, Outcomes
from gapless.model.policy import Policy
from gapless.model.space import MAX

_GROUPS = 16
_BET_OVER_PILOT = 4.0  # in draws
_MOST_DOUBT = 2.5  # widths between the estimate of V* and a cautious one, for a pilot to end
_OUT_OF_REACH = 0.15  # of the draws so far may go to choices that play has not been seen to reach
_SMALLEST_BET = 500  # draws, since a pilot of a few dozen may be all luck
_NEAR_ENOUGH = 1.3  # times the planned draws may be needed, for a pilot to end
_POWERS = np.array([0.75, 0.35, 0.0])
_KEPT_SHARE = 0.6  # of the draws that a choice was priced for, whatever is learned later
_ON_POLICY = 0.2  # of a pilot's planned draws
_LEAST_GROWTH = 0.02  # of the run, in a round that only goes further
_LARGEST_PART, _LAST_PART = 1 / 8, 1 / 20  # of the bet, in one round
_MARGINS = np.linspace(0.05, 0.9, 35)  # the parts of the width that the audit might have
_AUDIT_PACE = 0.7  # the audit begins once it needs this share of the draws that are left
_WORTH_FREEZING_AGAIN = 0.1, 0.4  # widths: never for less, and always for more
_MOST_DRAWS = 2_000_000  # in one round, whose outcomes are held in memory
_BYTES_FOR_A_SLOT = 8 * 12 * (_GROUPS + 1)
_FIELDS = (
    *("rounds", "steps", "episodes", "lower", "upper"),
    *("bets", "is_betting", "first_goal", "goal"),  # a goal is the draws that the bet has in all
    *("width", "margin", "variance", "length"),  # the width aimed at, and what the audit needs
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
        self._worse, self._better = sides_of(self._sign)
        shares = Budget.of(confidence).split(0.4, 0.44, 0.1, 0.06)
        self._of_bets, of_audits, self._of_counts, self._of_uniform = shares
        self._audit = Audit(evidence, self._sign, of_audits)

        self._record = np.zeros(1, [(name, float) for name in _FIELDS])
        self._state = state = self._record[0]
        state["lower"], state["upper"] = sorted(self._sign * x for x in return_range(self._prior))
        self._bet = self._new_bet()
        self._draws = np.zeros(nodes.space.choices)  # those that are planned, for each choice
        self._has_slot = np.bincount(nodes.slot_choices(), minlength=len(self._draws)) > 0
        self._least = np.zeros(nodes.space.choices)  # share of them, once prices are fixed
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
        elif self._bet.share[0] < 1:
            yield from self._bet_on()
        else:
            yield from self._go_further()
        state["rounds"] += 1

    def saved(self) -> Arrays:
        return {
            **{"search": self._record, "draws": self._draws, "asked": self._asked},
            **{"least": self._least, "play": self._play},
            **{**self._audit.saved(), **changing_arrays(self._bet, "bet")},
        }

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
            self._counts, self._draws[choices] = self._evidence.counts(), 1.0
        self._look()

    def _untried(self) -> Flags:
        """The choices that need a first draw. Those out of reach wait until they cost little."""
        untried = self._has_slot & (self._counts.visits == 0)
        is_dear = untried.sum() > _OUT_OF_REACH * self.steps
        return untried & within_reach(self._prior, self._counts) if is_dear else untried

    def _pilot(self) -> Drawing:
        state, left = self._state, self._most_steps - self.steps
        state["width"], planned = self._wanted_width(), _BET_OVER_PILOT * self.steps
        needed = self._planned_anew(planned, 6, 0.7)
        doubt = (self._estimate - self._best_play(CAUTION).value) / state["width"]
        room = state["width"] - (state["upper"] - self._estimate)
        if doubt < 1 and room > 0 and self._audit_steps(room) <= needed + self._audit_steps():
            state["margin"] = room
            yield from self._audit_alone(self._audit_steps() / 2)
            return
        size = max(needed, 0.7 * self._audit_steps(), planned * (doubt / _MOST_DOUBT) ** 2, _SMALLEST_BET) / planned
        is_last = 1.5 * planned > left
        if size > _NEAR_ENOUGH and not is_last:
            yield from self._explore(self.steps * min(1.0, size**0.5 - 1))
            return
        # The forecast is only about a power of the draws, so fewer are tried before they are taken.
        for planned in np.minimum(planned * min(1.0, needed / planned + 0.01) ** _POWERS, 0.6 * left):
            if self._planned_anew(planned, 12, 0.4) <= _NEAR_ENOUGH * planned or is_last:
                break
        else:
            yield from self._explore(self.steps * (_NEAR_ENOUGH**0.5 - 1))
            return
        while self._audit_steps() > 0.9 * left - planned:  # the cap comes before the width
            state["margin"] *= 1.1
            if self._audit_steps() < 10 * state["length"]:
                break
        state["first_goal"] = state["goal"] = planned
        state["is_betting"], self._least[:] = True, _KEPT_SHARE * self._draws / planned
        yield from self._bet_on()

    def _explore(self, more: float) -> Drawing:
        """Draw toward the plan. The best policy so far gets a share, lest its luck mislead."""
        more, had = min(more, _MOST_DRAWS), self._counts.visits
        planned = had + self._draws
        lacking = np.maximum(planned * (self.steps + more) / planned.sum() - had, 0.0)
        on_policy = footprint(self._prior, self._counts, self._greedy.play).choices
        shares = lacking / lacking.sum() + _ON_POLICY * on_policy / (on_policy.sum() or 1.0)
        yield from self._drawn(self._rounded(shares * more / shares.sum()))

    def _bet_on(self) -> Drawing:
        state, bet, audit, draws = self._state, self._bet, self._audit, self._draws
        seen, untested = self._sketch(bet), 1 - bet.share[0]
        outlook = forecast.improve(bet, seen, draws, 3, 0.3, least=self._least)
        if self._is_hopeless(outlook):
            state["bets"], state["is_betting"] = state["bets"] + 1, False
            self._bet = self._new_bet()
            return
        lacking = self._audit_steps()
        part = 1.0 if untested <= _LAST_PART else min(_LARGEST_PART / untested, 0.5)
        part = min(part, _MOST_DRAWS / max(draws.sum(), lacking))
        is_due = _AUDIT_PACE * (1 - part) * draws.sum() <= lacking
        if self._would_freeze_again(outlook.excess) if audit.state["frozen"] else is_due:
            self._freeze()
        episodes = math.ceil(part * self._audit_steps() / state["length"] * bool(audit.state["frozen"]))

        priced = np.bincount(self._nodes.slot_choices(), bet.price, len(draws)) > 0
        tested = np.maximum(self._rounded(part * draws), priced)
        if episodes:  # nearly all of its moves can be bet on
            tested = np.maximum(tested, (0.9 * episodes * footprint(self._prior, self._counts, audit.play).choices).astype(int))
        share, left_out = 1 - (1 - part) * untested, self._slots
        onward = forecast.to_test(bet, seen, tested / part, left_out, share)
        test = Test(share, onward, tested, self._counts)

        if episodes:
            yield from self._audited(episodes)
        made = _first_of_each(np.concatenate([np.zeros(0, OUTCOME), *self._fresh]), tested)
        yield from self._drawn(tested - np.bincount(made["choice"], minlength=len(tested)))
        fresh = np.concatenate([made, self._fresh[-1]])
        bet.pay(test, Counts.gather(self._nodes.space, fresh, RewardGrid.of(self._prior)))
        state["goal"] += tested.sum() - part * draws.sum()
        if share < 1:
            draws *= 1 - part
            return
        sets, counts = uniform_sets(self._evidence, self._of_uniform.delta)
        bounds = seen.at_start(bet.values(counts, sets.radius, left_out))
        state["upper"] = min(state["upper"], bounds.max())

    def _go_further(self) -> Drawing:
        """The bet has ended, and the bracket is too wide."""
        state, audit = self._state, self._audit
        state["width"], (mean, variance) = self._wanted_width(), audit.returns.moments()
        luck = 1.5 * math.sqrt(variance / audit.returns.episodes)
        mean = np.clip(self._value_of(audit.play), mean - luck, mean + luck)
        above = max(state["upper"] - mean, 1e-3 * state["width"])
        below = max(mean - audit.state["lower"], 1e-3 * state["width"])
        margins = state["width"] * _MARGINS
        episodes = audit.episodes_for(np.r_[below, margins], mean, state["variance"])
        of_audit = audit.state["steps"] * np.maximum(episodes[1:] / episodes[0] - 1, 0.0)
        of_bet = state["goal"] * np.maximum((above / (state["width"] - margins)) ** 2 - 1, 0.0)
        best = (of_audit + of_bet).argmin()
        if of_audit[best] >= of_bet[best] or self._would_freeze_again(above):
            yield from self._audit_alone(of_audit[best] / 2)
            return
        more = np.clip(of_bet[best] / 2, _LEAST_GROWTH * self.steps, self.steps / 2)
        more = min(more, 0.7 * (self._most_steps - self.steps))
        self._bet.dilute(state["goal"] / (state["goal"] + more))
        self._draws *= more / self._draws.sum()
        state["goal"] += more
        yield from self._bet_on()

    def _audit_alone(self, steps: float) -> Drawing:
        state = self._state
        if not self._audit.state["frozen"] or self._would_freeze_again(state["upper"] - self._estimate):
            self._freeze()
            steps = self._audit_steps() / 2
        steps = min(max(steps, _LEAST_GROWTH * self.steps), self.steps, _MOST_DRAWS)
        yield from self._audited(steps / state["length"])
        self._take_in()

    # Drawing, and what follows from the draws.

    def _drawn(self, times: Ints) -> Drawing:
        choices = np.repeat(np.arange(len(times)), times)
        self._note(choices, (yield choices))
        self._take_in()

    def _audited(self, episodes: float) -> Drawing:
        audit, state = self._audit, self._state
        yield from audit.episodes(math.ceil(episodes), self._rng, self._note)
        state["episodes"] += math.ceil(episodes)
        if audit.state["lower"] > state["lower"]:
            state["lower"], self._play[:] = audit.state["lower"], audit.play

    def _note(self, choices: Ints, outcomes: Outcomes) -> None:
        rewards = self._evidence.checked_draws(choices, *outcomes)
        self._fresh.append(outcome_rows(choices, outcomes[0], np.ones_like(choices), rewards))
        self._state["steps"] += len(choices)

    def _take_in(self) -> None:
        self._evidence.add_rows(np.concatenate([np.zeros(0, OUTCOME), *self._fresh]))
        self._look()

    def _look(self) -> None:
        """Work out all that follows from the counts alone."""
        evidence, state, uniform = self._evidence, self._state, self._of_uniform.delta
        self._counts = evidence.counts()
        found = optimal_slots(evidence, self._better, self._of_counts.delta, uniform)
        self._by_counts, self._slots = found
        (self._cautious,) = cautious_ends(evidence, (self._worse,), uniform)
        self._greedy = self._best_play()
        self._estimate = self._greedy.value
        state["upper"] = min(state["upper"], self._sign * self._by_counts.value)
        if self._sign * self._cautious.value > state["lower"]:
            state["lower"], self._play[:] = self._sign * self._cautious.value, self._cautious.play

    # Steering.

    def _new_bet(self) -> Bet:
        share = self._of_bets.mostly_first(self._state["bets"] + 1)
        return Bet.of(self._prior, self._sign, _GROUPS, share.delta)

    def _is_hopeless(self, outlook: forecast.Outlook) -> bool:
        """Whether the pilot misled so far that a new bet would cost less than this one's rest."""
        state, tested = self._state, self._bet.share[0]
        room = state["width"] - state["margin"]
        excess = outlook.excess
        rest = state["goal"] * ((excess / room) ** 2 - tested)
        is_dear = rest > max((1.7 - tested) * state["first_goal"], self.steps / 4)
        if not (is_dear and 0 < tested < 0.9):
            return False
        bet, draws = self._new_bet(), self._draws * state["goal"] / self._draws.sum()
        anew = forecast.improve(bet, self._sketch(bet), draws, 10, 0.7, self._asked.copy())
        cost = state["goal"] * (anew.excess_with_ties / room) ** 2
        return bool(1.2 * cost < min(rest, self._most_steps - self.steps))

    def _planned_anew(self, draws: float, turns: int, step: float) -> float:
        """Plan a bet of so many draws, and share the width. Returns the draws that it would need."""
        state, seen = self._state, self._sketch(self._bet)
        self._draws *= draws / self._draws.sum()
        outlook = forecast.improve(self._bet, seen, self._draws, turns, step, self._asked)
        margins, excess = state["width"] * _MARGINS, outlook.excess_with_ties
        needed = draws * (excess / (state["width"] - margins)) ** 2
        episodes = self._audit.episodes_for(margins, self._estimate, state["variance"])
        best = (needed + episodes * state["length"]).argmin()
        state["margin"] = margins[best]
        return float(needed[best])

    def _audit_steps(self, margin: float | None = None) -> float:
        """Those that it still needs, to come within this margin or else its planned one."""
        state, audit = self._state, self._audit
        episodes = audit.episodes_for(margin or state["margin"], self._estimate, state["variance"])
        return float(max(0.0, episodes - audit.returns.episodes) * state["length"])

    def _would_freeze_again(self, excess: float) -> bool:
        """Whether a new policy gains more than the upper end would from the audit's steps."""
        audit, width = self._audit, self._state["width"]
        gain = self._value_of(self._best_play(CAUTION).play) - self._value_of(audit.play)
        price = 1.5 * excess * audit.state["steps"] / self.steps
        return bool(gain > width * np.clip(price / width, *_WORTH_FREEZING_AGAIN))

    def _freeze(self) -> None:
        state = self._state
        self._audit.freeze(self._best_play(CAUTION).play, state["margin"], state["variance"])

    def _wanted_width(self) -> float:
        low, high = return_range(self._prior)
        return max(self._target.around(self._estimate, self._estimate), 1e-9 * (high - low))

    def _sketch(self, bet: Bet) -> forecast.Sketch:
        start, (bottom, top) = self._prior.start, self._prior.ranges(USER)[1]
        assert start is not None
        seen = self._counts, self._evidence.counts(RewardGrid.of(self._prior))
        first = self._nodes.at(np.array(0), start.states).astype(np.int64)
        ceiling = np.maximum(self._sign * bottom, self._sign * top)
        span = float(np.ptp(self._prior.ranges(USER)[0]))
        made = forecast.sketch(
            bet, seen, (first, start.probability.copy()), ceiling, span, self._greedy.nodes
        )
        played = footprint(self._prior, self._counts, self._greedy.play).slots
        worth = self._prior.discount ** self._nodes.step[self._nodes.slot_nodes()]
        of_start = made.at_start((made.estimate - self._estimate) ** 2)
        self._state["variance"] = of_start + played @ (worth * made.spread) ** 2
        self._state["length"] = max(1.0, played.sum())
        return made

    def _best_play(self, caution: float = 0.0, policy: Policy | None = None) -> End:
        end = estimated_end(self._evidence, self._worse, policy, caution)
        return End(self._sign * end.value, self._sign * end.nodes, end.play)

    def _value_of(self, play: Ints) -> float:
        return self._best_play(policy=Policy(self._nodes, play)).value

    def _rounded(self, draws: Floats) -> Ints:
        return np.floor(draws + self._rng.random(len(draws))).astype(np.int64)


def _first_of_each(rows: Records, most: Ints) -> Records:
    """The first so many draws of each choice."""
    rows = rows[np.argsort(rows["choice"], kind="stable")]
    place = np.arange(len(rows)) - np.searchsorted(rows["choice"], rows["choice"])
    return rows[place < most[rows["choice"]]]
