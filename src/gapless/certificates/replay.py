"""Replays a given policy on a log that another policy made.

Replay uses the log as a simulator, like the queues of Mandel, Liu, Brunskill and Popović (2016).
Virtual episode i starts where and when logged episode i did. At each step it draws the policy's
action, and takes the first unused logged move with that state and action that is later than its
own last move. A move is thus handed out before its outcome is looked at, so the virtual episodes
are independent episodes of the policy, whatever behaviour made the log.

An episode that is cut short, or finds no move, is never dropped. It is completed with the worst
that could follow for a lower bound, and with the best for an upper one.
"""

from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, offsets
from gapless._base.compiled import entry, kernel
from gapless._base.streams import Purpose, Stream, stream
from gapless.certificates.certificate import USER, return_range
from gapless.certificates.evidence import Moves
from gapless.certificates.means import lower_bound, upper_bound
from gapless.model.nodes import Layout, action_count, node_at
from gapless.model.policy import Policy, drawn_rank
from gapless.model.prior import PriorKnowledge


class Returns(NamedTuple):
    """A low and a high return for each episode. They differ where it was cut short."""

    low: Floats  # their mean is at most the value, and none is below the bottom of the range
    high: Floats

    @property
    def mean(self) -> float:
        return float(np.mean(self.low + self.high) / 2)

    def lower(self, prior: PriorKnowledge, delta: float) -> float:
        return lower_bound(self.low, return_range(prior), delta)

    def upper(self, prior: PriorKnowledge, delta: float) -> float:
        return upper_bound(self.high, return_range(prior), delta)


def filled(prior: PriorKnowledge, paid: Floats, moves: Ints, over: Flags) -> Returns:
    """Complete the episodes that were `paid` so much in so many `moves`, and are not `over`."""
    values, (bottom, top) = prior.ranges(USER)[1], return_range(prior)
    step, worth = moves * prior.objective.stride, np.where(over, 0.0, prior.discount**moves)
    low, high = (paid + worth * end[step] for end in values)
    return Returns(low.clip(bottom, top), high.clip(bottom, top))


def logged_returns(prior: PriorKnowledge, step: Ints, reward: Floats, ended: Flags) -> Returns:
    first = np.flatnonzero(step == 0)
    last = np.r_[first[1:], len(step)] - 1
    paid = np.add.reduceat(reward if prior.discount == 1 else reward * prior.discount**step, first)
    return filled(prior, paid, last - first + 1, ended[last])


class _Queues(NamedTuple):
    """The logged moves of each choice, in the order of time."""

    first: Ints  # int64 [choices + 1]
    time: Ints  # int64 [moves]
    reward: Floats
    next_state: Ints  # int64
    unused: Ints  # int64 [moves + 1], a position from which to look on for an unused move


def replayed_returns(
    prior: PriorKnowledge,
    moves: Moves,
    time: Ints,
    aside: Flags,
    policy: Policy,
    seed: int,
    first_states: Ints | None = None,
) -> Returns:
    """Replay `policy` on a log. `time` orders the moves, and must not depend on their outcomes.

    `first_states` has one for each episode, in place of those in which the log's began.
    """
    offered = np.where(aside, -1, time)  # before every start, so that no episode takes the move
    nodes, order = policy.nodes, np.lexsort((offered, moves.choice))
    queues = _Queues(
        offsets(np.bincount(moves.choice, minlength=nodes.space.choices)),
        offered[order].astype(np.int64),
        moves.reward[order],
        moves.next_state[order].astype(np.int64),
        np.arange(len(order) + 1),
    )
    starts = np.flatnonzero(moves.step == 0)
    states = moves.state[starts] if first_states is None else first_states
    node, began = nodes.at(np.array(0), states).astype(np.int64), time[starts]
    paid, made = np.zeros(len(starts)), np.zeros(len(starts), np.int64)
    limits = prior.discount, prior.objective.longest_episode
    chances = nodes.layout, policy.slot_weights(), stream(seed, Purpose.REPLAY)
    _replay(queues, *chances, *limits, began.astype(np.int64), node, paid, made)
    over = nodes.action_counts[node] == 0
    return filled(prior, paid, made, over)


@entry
def _replay(
    queues: _Queues,
    layout: Layout,
    weight: Floats,
    source: Stream,
    discount: float,
    longest: int,
    began: Ints,
    nodes: Ints,
    paid: Floats,
    made: Ints,
) -> None:
    """Earlier episodes choose first. Each one's node, from its start, is left where it stops."""
    for episode in range(len(began)):
        node, earliest, worth = nodes[episode], began[episode], 1.0
        while made[episode] < longest and action_count(layout, node) > 0:
            rank = drawn_rank(layout, weight, node, source)
            move = _take(queues, layout.first_choice[node] + rank, earliest)
            if move < 0:
                break
            made[episode] += 1
            paid[episode] += worth * queues.reward[move]
            node = node_at(layout, made[episode] * layout.stride, queues.next_state[move])
            earliest, worth = queues.time[move] + 1, worth * discount
        nodes[episode] = node


@kernel
def _take(queues: _Queues, choice: int, earliest: int) -> int:
    """Use up a choice's first unused move from that time on, or return -1."""
    position, end = queues.first[choice], queues.first[choice + 1]
    beyond = end
    while position < beyond:
        middle = (position + beyond) // 2
        if queues.time[middle] < earliest:
            position = middle + 1
        else:
            beyond = middle
    while queues.unused[position] != position:  # halving the path keeps later searches short
        queues.unused[position] = queues.unused[queues.unused[position]]
        position = queues.unused[position]
    if position >= end:
        return -1
    queues.unused[position] = position + 1
    return position
