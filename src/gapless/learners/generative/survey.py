"""What the draws so far show of a problem. It serves to steer, and none of it is a bound."""

import math
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups
from gapless._base.compiled import entry
from gapless.certificates.certificate import USER
from gapless.certificates.counts import Counts, RewardGrid, entries
from gapless.certificates.evidence import Evidence
from gapless.certificates.tabular import CAUTION, End, estimated_end, sides_of
from gapless.model.nodes import Layout, acting_layers, node_at
from gapless.model.policy import Policy
from gapless.model.space import Start


class Footprint(NamedTuple):
    """One episode of a policy, on average."""

    slots: Floats  # the chance of playing each
    choices: Floats  # how often each is made


class Survey:
    """Values are in the payoff of `player`. It must be made anew once there are more draws."""

    def __init__(self, evidence: Evidence, player: int) -> None:
        self._evidence, self._sign, self.prior = evidence, player, evidence.prior
        self._nodes, self._start = self.prior.finite_nodes(USER), cast(Start, self.prior.start)
        self.counts = evidence.counts()
        self._choice = np.repeat(np.arange(len(self.counts.size)), self.counts.size)

    @cached_property
    def greedy(self) -> End:
        """The best policy by the frequencies, whose value is the estimate of V*."""
        return self._estimated(None, 0.0)

    @cached_property
    def candidate(self) -> End:
        """The same with a little caution, so that it is not made of the luckiest moves."""
        return self._estimated(None, CAUTION)

    def value_of(self, play: Ints) -> float:
        return self._estimated(Policy(self._nodes, play), 0.0).value

    def at_start(self, values: Floats) -> Floats:
        """The mean over the start, of an array that has a row for each node."""
        return self._start.probability @ values[self.start_nodes]

    @cached_property
    def start_nodes(self) -> Ints:
        return self._nodes.at(np.array(0), self._start.states)

    @cached_property
    def spread(self) -> Floats:
        """For each slot, the standard deviation of its reward plus the next state's value."""
        cells, spread = (
            self._evidence.counts(RewardGrid.of(self.prior)),
            np.zeros(self._nodes.slots),
        )
        onward = self._sign * self.prior.discount * self.greedy.nodes
        _find_spread(self._nodes.layout, cells, onward, spread)
        return spread

    @cached_property
    def variance(self) -> float:
        """Of the greedy policy's return."""
        worth = self.prior.discount ** self._nodes.step[self._nodes.slot_nodes()]
        of_start = self.at_start((self.greedy.nodes - self.greedy.value) ** 2)
        return float(of_start + self.played.slots @ (worth * self.spread) ** 2)

    @property
    def length(self) -> float:
        """Of its episodes."""
        return max(1.0, float(self.played.slots.sum()))

    @cached_property
    def played(self) -> Footprint:
        return self.footprint(self.greedy.play)

    def footprint(self, play: Ints) -> Footprint:
        nodes, counts, layout = self._nodes, self.counts, self._nodes.layout
        chance = counts.times / counts.visits[self._choice]
        total = Footprint(np.zeros(nodes.slots), np.zeros(len(counts.visits)))
        at = np.bincount(self._start.states, self._start.probability, nodes.space.states)
        for step in range(nodes.horizon or 0):
            node = np.arange(*nodes.first_node[step : step + 2])
            node = node[nodes.action_counts[node] > 0]
            total.slots[layout.first_slot[node] + play[node]] = there = at[nodes.state[node]]
            made = np.bincount(layout.first_choice[node] + play[node], there, len(counts.visits))
            total.choices[:] += made
            at = np.bincount(counts.next_state, chance * made[self._choice], nodes.space.states)
        return total

    def within_reach(self) -> Flags:
        """The choices that play could make within the horizon, by outcomes that have been seen."""
        from scipy.sparse import csgraph, csr_array

        space = self._nodes.space
        state = groups(space.first_choice)
        moves = state[self._choice].astype(np.int32), self.counts.next_state
        graph = csr_array((np.ones(len(self._choice)), moves), (space.states, space.states))
        steps = csgraph.dijkstra(graph, indices=self._start.states, unweighted=True, min_only=True)
        return steps[state] < self.prior.horizon

    def _estimated(self, policy: Policy | None, caution: float) -> End:
        end = estimated_end(self._evidence, sides_of(self._sign)[0], policy, caution)
        return End(self._sign * end.value, self._sign * end.nodes, end.play)


@entry
def _find_spread(layout: Layout, cells: Counts, onward: Floats, spread: Floats) -> None:
    for step in range(acting_layers(layout)):
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            for slot in range(layout.first_slot[node], layout.first_slot[node + 1]):
                choice = layout.first_choice[node] + slot - layout.first_slot[node]
                mean = square = 0.0
                for outcome in entries(cells, choice):
                    after = node_at(layout, step + 1, cells.next_state[outcome])
                    mass = cells.times[outcome] / cells.visits[choice]
                    gain = cells.reward[outcome] + onward[after] - onward[node]
                    mean, square = mean + mass * gain, square + mass * gain * gain
                    if cells.grid.density:
                        square += mass * (cells.most[outcome] - cells.least[outcome]) ** 2 / 12
                spread[slot] = math.sqrt(max(0.0, square - mean * mean))
