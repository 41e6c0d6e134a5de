"""The lower end of a generative run: the returns of a frozen policy, played side by side."""

from gapless.model.prior import PriorKnowledge
import math
from collections.abc import Callable, Generator

import numpy as np

from gapless._base.archives import restored
from gapless._base.arrays import Arrays, Floats, Ints, groups
from gapless.certificates.budget import Budget
from gapless.certificates.certificate import USER, return_range
from gapless.certificates.counts import Counts
from gapless.certificates.evidence import Evidence
from gapless.certificates.means import Bets, Tally, best_bet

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
        self.state = self._record[0]

    def episodes_for(self, margin: Floats | float, mean: float, variance: float) -> Floats:
        """About how many it takes to bound the mean from below within `margin`."""
        stake = 0.5 - math.log(self._budget.mostly_first(self.state["frozen"]).delta)
        boldest = 1 / (max(0.0, mean - self.returns.floor) + margin)
        bet = np.minimum(margin / (variance + margin**2), boldest)
        return np.asarray(stake / (bet * margin - bet**2 * variance / 2))

    def freeze(self, play: Ints, margin: float, variance: float) -> None:
        self.play[:], self.returns.times[:] = play, 0.0
        self._record[0] = self.state["frozen"] + 1, best_bet(variance, margin), 0, -np.inf

    def episodes(
        self, count: int, rng: np.random.Generator, note: Callable[[Ints, Outcomes], None]
    ) -> Drawing:
        """Play so many, and bound the policy anew. `note` is told of every draw."""
        nodes, start, state = self._nodes, self._prior.start, self.state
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
        delta = self._budget.mostly_first(state["frozen"]).delta
        found = self.returns.lower_bound(delta, Bets.around(state["bet"]))
        state["lower"] = max(state["lower"], found)

    def saved(self) -> Arrays:
        return {"audit": self._record, "audit.play": self.play, "audit.returns": self.returns.times}

    def restore(self, saved: Arrays) -> None:
        for name, array in self.saved().items():
            restored(array, name, saved)
