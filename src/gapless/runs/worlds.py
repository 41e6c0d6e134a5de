"""Worlds: the compiled environments that sample moves from a known model.

There is one for tables, one for low-rank models and one for continuous states. A learner is never
handed a world. A loop knows a (step, state) pair only by its number, the *node*. `seat` numbers the
concurrent agents, for a world that must keep each one's states until the learner has seen them.
"""

from typing import Any, NamedTuple

import numpy as np

from gapless._base.archives import scratch
from gapless._base.arrays import Flags, Floats, Ints, constant, offsets, weighted_sum
from gapless._base.compiled import entry, generic, kernel, signed, unsigned
from gapless._base.streams import Stream, uniform
from gapless.model.features import Interpolation, Sight, between_knots, encode
from gapless.model.models import Continuum, LowRank
from gapless.model.nodes import Layout, action_count, node_at
from gapless.model.problem import Problem


@generic
def begin(world: "World", seat: int, source: Stream) -> int:
    """Draw the first node of an episode."""
    raise NotImplementedError


@generic
def move(
    world: "World", seat: int, step: int, node: int, action: int, source: Stream
) -> tuple[float, int, float]:
    """Draw the reward and the next node. The third result is the gap of the move."""
    raise NotImplementedError


@generic
def options(world: "World", node: int) -> int:
    """The number of actions, which is 0 where the episode is over."""
    raise NotImplementedError


@generic
def see(world: "World", node: int) -> Any:
    """What the learner is shown of a node."""
    return node


class Dice(NamedTuple):
    """Walker's alias tables, which draw from any of many distributions in constant time."""

    first: Ints  # int64 [groups + 1]
    keep: Floats  # [items], the chance that a uniformly picked item stands
    alias: Ints  # int32 [items], the item that replaces it otherwise

    @staticmethod
    def of(first: Ints, probability: Floats) -> "Dice":
        keep = probability * np.repeat(np.diff(first), np.diff(first))
        alias = np.arange(len(keep), dtype=np.int32)
        _pair_up(first := constant(first), keep, alias)
        return Dice(first, constant(keep), constant(alias))


@scratch("trace", "traced")
class TableWorld(NamedTuple):
    layout: Layout
    start_dice: Dice
    start_node: Ints  # int32 [start states]
    dice: Dice
    next_state: Ints  # int32 [outcomes]
    reward: Floats  # [outcomes]
    gap: Floats  # [slots]
    times: Ints  # int64 [outcomes], how often each has happened
    trace: Ints  # int64 [moves, 2], next nodes and outcomes for a log; empty if there is none
    traced: Ints  # int64 [1], how much of `trace` is filled

    @staticmethod
    def of(problem: Problem) -> "TableWorld":
        """The parts that runs can share. Each run plays in a `fresh` copy."""
        table, start = problem.finite().table, problem.finite().start
        return TableWorld(
            problem.nodes.layout,
            Dice.of(np.array([0, len(start.states)]), start.probability),
            constant(problem.nodes.at(np.array(0), start.states).astype(np.int32)),
            Dice.of(table.first_outcome, table.probability),
            constant(table.next_state),
            constant(table.reward),
            np.zeros(0),
            np.zeros(0, np.int64),
            np.zeros((0, 2), np.int64),
            np.zeros(1, np.int64),
        )

    def fresh(self, gaps: Floats) -> "TableWorld":
        times = np.zeros(len(self.reward), np.int64)
        return self._replace(gap=constant(gaps), times=times, traced=self.traced.copy())

    def take_trace(self) -> tuple[Ints, Floats, Ints, Flags]:
        """The traced moves: their choices, rewards, next states, and which ended an episode."""
        next_node, outcome = self.trace[: self.traced[0]].T
        self.traced[0] = 0
        choice = np.searchsorted(self.dice.first, outcome, side="right") - 1
        last = self.layout.first_slot[next_node] == self.layout.first_slot[next_node + 1]
        return choice, self.reward[outcome], self.next_state[outcome], last

    def outcomes(self) -> tuple[Ints, Ints, Ints, Floats]:
        """The choice, next state, count and reward of each outcome that has happened."""
        seen = np.flatnonzero(self.times)
        choice = np.searchsorted(self.dice.first, seen, side="right") - 1
        return choice, self.next_state[seen], self.times[seen], self.reward[seen]


@kernel
def roll(dice: Dice, group: int, source: Stream) -> int:
    first = dice.first[unsigned(group)]
    size = dice.first[unsigned(group + 1)] - first
    if size == 1:
        return first
    spot = uniform(source) * size
    item = first + int(spot)
    alias = dice.alias[unsigned(item)]
    return item if spot - int(spot) < dice.keep[unsigned(item)] else alias


@begin.register(TableWorld)
def _begin(world: TableWorld, seat: int, source: Stream) -> int:
    return signed(world.start_node[roll(world.start_dice, 0, source)])


@move.register(TableWorld)
def _move(
    world: TableWorld, seat: int, step: int, node: int, action: int, source: Stream
) -> tuple[float, int, float]:
    layout, at = world.layout, unsigned(node)
    outcome = unsigned(roll(world.dice, layout.first_choice[at] + action, source))
    world.times[outcome] += 1
    next_node = node_at(layout, step + layout.stride, world.next_state[outcome])
    if len(world.trace):
        world.trace[world.traced[0], 0], world.trace[world.traced[0], 1] = next_node, outcome
        world.traced[0] += 1
    gap = world.gap[unsigned(layout.first_slot[at] + action)]
    return world.reward[outcome], signed(next_node), gap


@entry
def _pair_up(first: Ints, keep: Floats, alias: Ints) -> None:
    """Top up each item that has less than an even share from one that has more."""
    for group in range(len(first) - 1):
        end = first[group + 1]
        donor = first[group]
        for scanned in range(first[group], end):
            short = scanned
            # A donor that falls short behind the scan would be missed, so it is served at once.
            while short <= scanned and keep[short] < 1 and alias[short] == short:
                while donor < end and keep[donor] < 1:
                    donor += 1
                if donor == end:
                    break
                alias[short] = donor
                keep[donor] -= 1 - keep[short]
                short = donor


class Emitter(NamedTuple):
    """Draws a next state from μ_j, the j-th of a low-rank model's d distributions."""

    dice: Dice
    outcome: Ints  # a state or a cell, for each item of the dice

    @staticmethod
    def of(emission: Floats) -> "Emitter":
        cause, outcome = np.nonzero(emission)
        first = offsets(np.bincount(cause, minlength=len(emission)))
        return Emitter(Dice.of(first, emission[cause, outcome]), constant(outcome.copy()))


class LowRankWorld(NamedTuple):
    """A model with P(s' | s, a) = φ(s, a)·μ(s'), whose first node is the start."""

    layout: Layout
    features: Floats  # [choices, d]
    emitter: Emitter
    reward: Floats  # [choices]
    gap: Floats  # [slots]

    @staticmethod
    def of(model: LowRank, layout: Layout, gaps: Floats) -> "LowRankWorld":
        features, rewards = constant(model.features), constant(model.mean_rewards())
        return LowRankWorld(layout, features, Emitter.of(model.emission), rewards, constant(gaps))

    def fresh(self, gaps: Floats) -> "LowRankWorld":
        return self._replace(gap=constant(gaps))


@scratch("points", "code")
class ContinuumWorld(NamedTuple):
    """A model on [0, 1]. A node stands for a seat and a step, whose state is kept in `points`."""

    features: Interpolation
    emitter: Emitter
    reward: Floats  # [stages, knots, actions]
    q: Floats  # [steps, knots, actions], Q*, discounted to the start
    start: float
    points: Floats  # [seats · (steps + 1), 1]
    code: Floats  # [actions, d], room for the features of one state

    @staticmethod
    def of(model: Continuum, q: Floats, seats: int) -> "ContinuumWorld":
        knots = model.features.knots
        return ContinuumWorld(
            Interpolation(constant(knots)),
            Emitter.of(np.concatenate(model.emission)),
            constant(np.array([weighted_sum(knots, each) for each in model.reward_weights])),
            constant(q),
            model.start,
            np.zeros((seats * (len(q) + 1), 1)),
            np.zeros(knots.shape[1:]),
        )


World = TableWorld | LowRankWorld | ContinuumWorld


@kernel
def _emit(emitter: Emitter, features: Floats, stage: int, source: Stream) -> int:
    left, cause = uniform(source) - features[0], 0
    while left >= 0 and cause + 1 < len(features):
        cause += 1
        left -= features[cause]
    return emitter.outcome[roll(emitter.dice, stage * len(features) + cause, source)]


@options.register(TableWorld)
@options.register(LowRankWorld)
def _options_at_node(world: TableWorld | LowRankWorld, node: int) -> int:
    return action_count(world.layout, node)


@begin.register(LowRankWorld)
def _begin_at_node(world: LowRankWorld, seat: int, source: Stream) -> int:
    return signed(0)


@move.register(LowRankWorld)
def _move_from_node(
    world: LowRankWorld, seat: int, step: int, node: int, action: int, source: Stream
) -> tuple[float, int, float]:
    layout = world.layout
    choice = layout.first_choice[node] + action
    after = node_at(layout, step + 1, _emit(world.emitter, world.features[choice], 0, source))
    return world.reward[choice], signed(after), world.gap[layout.first_slot[node] + action]


@begin.register(ContinuumWorld)
def _begin_at_point(world: ContinuumWorld, seat: int, source: Stream) -> int:
    node = seat * (len(world.q) + 1)
    world.points[node, 0] = world.start
    return node


@options.register(ContinuumWorld)
def _options_at_point(world: ContinuumWorld, node: int) -> int:
    return len(world.code) if node % (len(world.q) + 1) < len(world.q) else 0


@see.register(ContinuumWorld)
def _see_point(world: ContinuumWorld, node: int) -> Sight:
    return Sight(world.points[node], False, options(world, node) == 0)


@move.register(ContinuumWorld)
def _move_from_point(
    world: ContinuumWorld, seat: int, step: int, node: int, action: int, source: Stream
) -> tuple[float, int, float]:
    stage, knots = min(step, len(world.reward) - 1), world.reward.shape[1]
    knot, part = between_knots(knots, world.points[node, 0])
    encode(world.features, world.points[node], world.code)
    cell = _emit(world.emitter, world.code[action], stage, source)
    world.points[node + 1, 0] = (cell + uniform(source)) / (knots - 1)
    best = -np.inf
    for other in range(len(world.code)):
        best = max(best, _between(world.q[step], knot, part, other))
    gap = best - _between(world.q[step], knot, part, action)
    return _between(world.reward[stage], knot, part, action), node + 1, gap


@kernel
def _between(at_knots: Floats, knot: int, part: float, action: int) -> float:
    return (1 - part) * at_knots[knot, action] + part * at_knots[knot + 1, action]
