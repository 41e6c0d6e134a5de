"""The lower end of a generative run: the returns of a frozen policy, played side by side."""

import math
from collections.abc import Callable, Generator

import numpy as np

from gapless._base.archives import restored
from gapless._base.arrays import Arrays, Floats, Ints
from gapless.certificates.budget import Budget
from gapless.certificates.certificate import USER, return_range
from gapless.certificates.evidence import Evidence
from gapless.certificates.means import Bets, Tally, best_bet
from gapless.learners.generative.survey import Survey

Outcomes = tuple[Ints, Floats]  # the next states and the rewards of some draws
# Work that yields the choices that it wants drawn, and is sent their outcomes.
Drawing = Generator[Ints, Outcomes, None]


class Audit:
    """Returns are in the payoff of `player`. Each frozen policy gets its share of δ in turn."""

    def __init__(self, evidence: Evidence, player: int, budget: Budget) -> None:
        self._evidence, self._sign, self._budget = evidence, player, budget
        self._prior, self._nodes = evidence.prior, evidence.prior.finite_nodes(USER)
        self.play = np.zeros(len(self._nodes), np.int64)  # as in `Policy`
        low, high = sorted(player * end for end in return_range(self._prior))
        self.returns = Tally.empty((low, high))
        # The policies frozen so far, and the latest one's bet, steps and best bound.
        self._record = np.zeros(1, [(name, float) for name in ("frozen", "bet", "steps", "lower")])
        self._state = self._record[0]

    @property
    def is_frozen(self) -> bool:
        return bool(self._state["frozen"])

    @property
    def steps(self) -> float:
        return float(self._state["steps"])

    @property
    def lower(self) -> float:
        return float(self._state["lower"])

    def episodes_for(self, margin: Floats | float, seen: Survey) -> Floats:
        """About how many it takes in all, to bound the mean from below within `margin`."""
        stake = 0.5 - math.log(self._delta)
        boldest = 1 / (max(0.0, seen.greedy.value - self.returns.floor) + margin)
        bet = np.minimum(margin / (seen.variance + margin**2), boldest)
        return np.asarray(stake / (bet * margin - bet**2 * seen.variance / 2))

    def likely_value(self, seen: Survey) -> float:
        """The policy's value by all draws, which may flatter it, as far as its returns allow."""
        mean, variance = self.returns.moments()
        luck = 1.5 * math.sqrt(variance / self.returns.episodes)
        return float(np.clip(seen.value_of(self.play), mean - luck, mean + luck))

    def freeze(self, seen: Survey, margin: float) -> None:
        self.play[:], self.returns.times[:] = seen.candidate.play, 0.0
        self._record[0] = self._state["frozen"] + 1, best_bet(seen.variance, margin), 0, -np.inf

    def episodes(
        self, count: int, rng: np.random.Generator, note: Callable[[Ints, Outcomes], None]
    ) -> Drawing:
        """Play so many, and bound the policy anew. `note` is told of every draw."""
        nodes, start, state = self._nodes, self._prior.start, self._state
        assert start is not None
        at, going = rng.choice(start.states, count, p=start.probability), np.arange(count)
        waves = []
        for step in range(nodes.horizon or 0):
            node = nodes.at(np.array(step), at)
            acts = nodes.action_counts[node] > 0
            if not acts.any():
                break
            choices, going = (
                nodes.layout.first_choice[node[acts]] + self.play[node[acts]],
                going[acts],
            )
            at, rewards = yield choices
            note(choices, (at, rewards))
            waves.append((going, rewards))
            state["steps"] += len(going)
        returns = np.zeros(count)
        for step, (going, rewards) in reversed(list(enumerate(waves))):
            returns[going] = rewards + self._prior.discount * returns[going]
            self._evidence.check_returns(step, returns[going])
        self.returns.add(self._sign * returns)
        found = self.returns.lower_bound(self._delta, Bets.around(state["bet"]))
        state["lower"] = max(state["lower"], found)

    def saved(self) -> Arrays:
        return {"audit": self._record, "audit.play": self.play, "audit.returns": self.returns.times}

    def restore(self, saved: Arrays) -> None:
        for name, array in self.saved().items():
            restored(array, name, saved)

    @property
    def _delta(self) -> float:
        return self._budget.mostly_first(self._state["frozen"]).delta
