"""Where play goes, as far as the counts show."""

from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups
from gapless.certificates.certificate import USER
from gapless.certificates.counts import Counts
from gapless.model.prior import PriorKnowledge


class Footprint(NamedTuple):
    """One episode of a policy, on average."""

    slots: Floats  # the chance of playing each
    choices: Floats  # how often each is made


def footprint(prior: PriorKnowledge, counts: Counts, play: Ints) -> Footprint:
    nodes, start, choice = prior.finite_nodes(USER), prior.start, _choice_of_each(counts)
    assert start is not None
    chance, layout = counts.times / counts.visits[choice], nodes.layout
    total = Footprint(np.zeros(nodes.slots), np.zeros(len(counts.visits)))
    at = np.bincount(start.states, start.probability, nodes.space.states)
    for step in range(nodes.horizon or 0):
        node = np.arange(*nodes.first_node[step : step + 2])
        node = node[nodes.action_counts[node] > 0]
        total.slots[layout.first_slot[node] + play[node]] = there = at[nodes.state[node]]
        made = np.bincount(layout.first_choice[node] + play[node], there, len(counts.visits))
        total.choices[:] += made
        at = np.bincount(counts.next_state, chance * made[choice], nodes.space.states)
    return total


def within_reach(prior: PriorKnowledge, counts: Counts) -> Flags:
    """The choices that play could make within the horizon, by outcomes that have been seen."""
    from scipy.sparse import csgraph, csr_array

    space, start = prior.finite_nodes(USER).space, prior.start
    assert start is not None
    state = groups(space.first_choice)
    moves = state[_choice_of_each(counts)].astype(np.int32), counts.next_state
    graph = csr_array((np.ones(len(counts.times)), moves), (space.states, space.states))
    steps = csgraph.dijkstra(graph, indices=start.states, unweighted=True, min_only=True)
    return steps[state] < prior.horizon


def _choice_of_each(counts: Counts) -> Ints:
    return np.repeat(np.arange(len(counts.size)), counts.size)
