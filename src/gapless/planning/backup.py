"""The Bellman backup that every solver shares, backward induction, and Gauss–Seidel sweeps.

The sweeps take one strongly connected component at a time, starting with those nearest the end.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints, totals
from gapless._base.compiled import kernel, light_entry, unsigned
from gapless._base.limits import cores
from gapless.model.graph import components, terminal_states
from gapless.model.nodes import Nodes
from gapless.model.objective import Horizon
from gapless.model.policy import OPEN, Policy
from gapless.model.space import MAX, MIN
from gapless.model.table import Table

EPSILON = float(np.finfo(np.float64).eps)
_OUTCOMES_WORTH_A_THREAD = 100_000
_MOST_SWEEPS, _SWEEPS_TO_HALVE = 300, 32
_SETTLED = 1e-13
_TIGHT = 1e-9  # an error within this share of a value is not worth more work
_REWARDS_SAMPLED = 100_000


class Values(NamedTuple):
    """What a solver returns."""

    values: Floats  # [nodes]
    play: Ints  # int64 [nodes], the given policy with its open nodes filled in
    error: float | None  # bounds the error at the start; None where there is no bound


def back_up(
    table: Table,
    states: Ints,
    discount: float,
    later: Floats,
    values: Floats,
    play: Ints,
    weight: Floats | None = None,
) -> None:
    """Set `values[i]` for `states[i]` from the `later` value of every state.

    A state follows `play[i]`. Where that is OPEN, its owner's best action is written there.
    `weight` holds a probability for each action of each of `states`, in order.
    """
    if weight is not None:
        _back_up(table, states, discount, later, values, play, weight)
        return

    def part(span: slice) -> None:
        _back_up(table, states[span], discount, later, values[span], play[span], np.empty(0))

    outcomes = len(states) * len(table.next_state) // len(table.owner)
    _share_among_cores(part, len(states), outcomes // _OUTCOMES_WORTH_A_THREAD)


def action_values(table: Table, states: Ints, discount: float, later: Floats) -> Floats:
    """Q for each action of each of `states`, in order."""
    values = np.empty((table.first_choice[states + 1] - table.first_choice[states]).sum())
    _action_values(table, states, discount, later, values)
    return values


class Rounding(NamedTuple):
    """Bounds the floating-point error of one backup, the rounding of the table included."""

    terms: int
    largest_reward: float

    @staticmethod
    def of(table: Table) -> "Rounding":
        terms = np.diff(table.first_outcome).max() + np.diff(table.first_choice).max() + 2
        return Rounding(int(terms), max(table.reward.max(), -table.reward.min()))

    def of_backup(self, largest_value: float) -> float:
        return EPSILON * self.terms * (self.largest_reward + largest_value)


def stakes(table: Table) -> Floats:
    """The mean size of each choice's reward, to which the rounding of its mean is proportional."""
    return totals(table.first_outcome, table.probability * np.abs(table.reward))


def typical_reward(table: Table) -> float:
    """The lower quartile of the sizes that rewards have, which a few huge ones do not move."""
    sizes = np.abs(table.reward[table.reward != 0])
    sizes = np.unique(sizes[:: 1 + len(sizes) // _REWARDS_SAMPLED])
    return float(sizes[(len(sizes) - 1) // 4]) if len(sizes) else 0.0


def is_loose(table: Table, values: Floats, error: float | None, tolerance: float = 0.0) -> bool:
    """Whether `error` is more than rounding on the scale of these `values` should leave."""
    if error is None:
        return True
    if error <= tolerance or error <= _TIGHT * np.abs(values).min():
        return False
    return not error <= _TIGHT * typical_reward(table)


def _share_among_cores(work: Callable[[slice], None], size: int, most_threads: int) -> None:
    threads = min(cores(), most_threads) if most_threads > 1 else 1
    spans = [slice(size * i // threads, size * (i + 1) // threads) for i in range(threads)]
    if threads == 1:
        return work(spans[0])
    others = _pool(os.getpid()).map(work, spans[1:])
    work(spans[0])
    list(others)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(cores() - 1)


@kernel
def action_value(table: Table, choice: int, discount: float, later: Floats) -> float:
    # Unsigned indices spare the test for negative ones, which doubles the speed here.
    at = unsigned(choice)
    total = 0.0
    for outcome in range(unsigned(table.first_outcome[at]), unsigned(table.first_outcome[at + 1])):
        total += table.probability[outcome] * later[np.uint32(table.next_state[outcome])]
    return table.mean_reward[at] + discount * total


@light_entry
def _back_up(
    table: Table,
    states: Ints,
    discount: float,
    later: Floats,
    values: Floats,
    play: Ints,
    weight: Floats,
) -> None:
    slot = 0
    for position, state in enumerate(states):
        first = table.first_choice[state]
        count = table.first_choice[state + 1] - first
        value = 0.0
        if count == 0:
            pass
        elif play[position] == OPEN:
            sign, best, best_rank = float(table.owner[state]), -np.inf, 0
            for rank in range(count):
                merit = sign * action_value(table, first + rank, discount, later)
                best_rank = rank if merit > best else best_rank
                best = max(best, merit)
            value, play[position] = sign * best + 0.0, best_rank
        elif play[position] >= 0:
            value = action_value(table, first + play[position], discount, later)
        else:
            for rank in range(count):
                value += weight[slot + rank] * action_value(table, first + rank, discount, later)
        values[position] = value
        slot += count


@light_entry
def _action_values(
    table: Table, states: Ints, discount: float, later: Floats, values: Floats
) -> None:
    slot = 0
    for state in states:
        for choice in range(table.first_choice[state], table.first_choice[state + 1]):
            values[slot] = action_value(table, choice, discount, later)
            slot += 1


def solve_episodic(table: Table, nodes: Nodes, objective: Horizon, given: Policy | None) -> Values:
    asked = np.full(len(nodes), OPEN, np.int64) if given is None else given.play
    play, weight = asked.copy(), None if given is None else given.weight
    values, moves = _induction(table, nodes, objective, play, weight)
    rounding, first = Rounding.of(table), nodes.layer(0)
    error = float(moves * rounding.of_backup(max(values.max(), -values.min())))
    if is_loose(table, values[first], error):
        # Each side replies freely to the other's play, with every rounding in its favour.
        ends = []
        for side in (MAX, MIN):
            lean = side * 2 * EPSILON * rounding.terms
            leaning = table._replace(mean_reward=table.mean_reward + lean * stakes(table))
            replying = np.where(table.owner[nodes.state] == side, asked, play)
            ends.append(_induction(leaning, nodes, objective, replying, weight, lean)[0][first])
        error = min(error, float(np.max(ends[0] - ends[1])))
    return Values(values, play, error)


def _induction(
    table: Table,
    nodes: Nodes,
    objective: Horizon,
    play: Ints,
    weight: Floats | None,
    lean: float = 0.0,
) -> tuple[Floats, int]:
    """The values, each raised by the share `lean` before it is used, and the number of backups."""
    values, later = np.zeros(len(nodes)), np.zeros(len(table.owner))
    moves = min(objective.steps, int(np.count_nonzero(np.diff(nodes.first_node))))
    for step in reversed(range(moves)):
        layer, mix = nodes.layer(step), None
        if weight is not None:
            mix = weight[nodes.first_slot[layer.start] : nodes.first_slot[layer.stop]]
        states, found = nodes.state[layer], values[layer]
        back_up(table, states, objective.discount, later, found, play[layer], mix)
        where = slice(None) if len(states) == len(later) else states
        later[where] = found + lean * np.abs(found) if lean else found
    return values, moves


class Order(NamedTuple):
    """The states that move, grouped so that each group depends on earlier ones only."""

    states: Ints  # int32
    first: Ints  # int64 [groups + 1]


def sweep_order(table: Table) -> Order:
    component, moving = components(table), np.flatnonzero(~terminal_states(table)).astype(np.int32)
    states = moving[np.argsort(component[moving], kind="stable")]
    opens = np.flatnonzero(np.diff(component[states], prepend=-1))
    return Order(states, np.r_[opens, len(states)])


@light_entry
def settle(
    table: Table, order: Order, values: Floats, play: Ints, slack: float, both_ways: bool
) -> bool:
    """Value iteration in place. Returns whether the changes fell to `slack`, or to rounding.

    Going `both_ways` carries news along a corridor, whichever way it is numbered. The changes must
    then keep falling, whereas one way they may stay level until the news is through.
    """
    settled = True
    for group in range(len(order.first) - 1):
        states = order.states[order.first[group] : order.first[group + 1]]
        settled &= _settle_group(table, states, values, play, slack, both_ways)
    return settled


@kernel
def _settle_group(
    table: Table, states: Ints, values: Floats, play: Ints, slack: float, both_ways: bool
) -> bool:
    earlier = np.inf
    for count in range(_MOST_SWEEPS):
        change = largest = 0.0
        backward = both_ways and count % 2 == 0
        for position in range(len(states)):
            state = states[len(states) - 1 - position if backward else position]
            value = _update(table, state, values, play)
            change, largest = max(change, abs(value - values[state])), max(largest, abs(value))
            values[state] = value
        if len(states) == 1 or change <= slack + _SETTLED * largest:
            return True
        if both_ways and count % _SWEEPS_TO_HALVE == 1:
            if change > earlier / 2:
                break
            earlier = change
    return False


@kernel
def _update(table: Table, state: int, values: Floats, play: Ints) -> float:
    """The state's best value. Its action is kept on a tie, as the rival may be a mere delay."""
    first, sign = table.first_choice[state], float(table.owner[state])
    best, best_rank, current = -np.inf, 0, 0.0
    for rank in range(table.first_choice[state + 1] - first):
        merit = sign * repeated_value(table, state, first + rank, values)
        current = merit if rank == play[state] else current
        best_rank = rank if merit > best else best_rank
        best = max(best, merit)
    if best - current > 4 * EPSILON * abs(best):
        play[state] = best_rank
    return sign * best + 0.0


@kernel
def repeated_value(table: Table, state: int, choice: int, values: Floats) -> float:
    """The value of repeating `choice` until it leads to another state."""
    at = unsigned(choice)
    total, leaving, loops = table.mean_reward[at], 0.0, False
    for outcome in range(unsigned(table.first_outcome[at]), unsigned(table.first_outcome[at + 1])):
        successor = np.uint32(table.next_state[outcome])
        if successor == state:
            loops = True
        else:
            leaving += table.probability[outcome]
            total += table.probability[outcome] * values[successor]
    if leaving == 0.0:
        return total * 1e100  # stands for infinity, and keeps sums of both signs from being NaN
    return total / leaving if loops else total
