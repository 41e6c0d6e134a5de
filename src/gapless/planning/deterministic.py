"""Suggests strategies for the long-run average where no move is left to chance.

Such games take hundreds of rounds of strategy iteration. But under fixed strategies each state has
one successor, so a round needs no linear algebra. The rounds are played here, at a discount very
near to 1. No bound rests on the result.
"""

from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints
from gapless._base.compiled import entry, kernel, unsigned
from gapless.model.space import MIN
from gapless.model.table import Table

_DISCOUNT = 1 - 1e-7
_MOST_ROUNDS = 10_000  # in case rounding makes the strategies cycle
_LEAST_IMPROVEMENT = 1e-13  # relative
_UNSEEN, _ON_PATH, _VALUED = range(3)


class _Paths(NamedTuple):
    """By state, under the strategies so far."""

    play: Ints  # int64
    successor: Ints  # uint32
    reward: Floats
    values: Floats
    stage: Ints  # int8
    path: Ints  # uint32, the states that wait for the value of their successor


def suggested_play(table: Table, play: Ints) -> Ints:
    count = len(play)
    paths = _Paths(
        play.astype(np.int64),
        np.arange(count, dtype=np.uint32),  # a terminal state stays where it is, unpaid
        np.zeros(count),
        np.zeros(count),
        np.zeros(count, np.int8),
        np.zeros(count, np.uint32),
    )
    moving = np.diff(table.first_choice) > 0
    choice = (table.first_choice[:-1] + play)[moving]
    paths.successor[moving], paths.reward[moving] = (
        table.next_state[choice],
        table.mean_reward[choice],
    )
    for round_ in range(_MOST_ROUNDS):
        if not _improve(table, paths, _DISCOUNT, round_ % 2 == 1):
            break
    return paths.play


@entry
def _improve(table: Table, paths: _Paths, discount: float, backward: bool) -> bool:
    """One round. Min improves if it can, and otherwise max does. Returns whether either could."""
    _evaluate(paths, discount)
    by_min = _sweep(table, paths, discount, backward, False)
    return by_min or _sweep(table, paths, discount, backward, True)


@kernel
def _sweep(table: Table, paths: _Paths, discount: float, backward: bool, max_too: bool) -> bool:
    """Values are backed up in place, so that one round can turn a whole corridor round."""
    count, values, switched = len(paths.play), paths.values, False
    for position in range(count):
        state = unsigned(count - 1 - position if backward else position)
        values[state] = paths.reward[state] + discount * values[paths.successor[state]]
        first, sign = table.first_choice[state], table.owner[state]
        last = table.first_choice[state + unsigned(1)] if max_too or sign == MIN else first
        best = sign * values[state] + _LEAST_IMPROVEMENT * abs(values[state])
        for choice in range(unsigned(first), unsigned(last)):
            reward, successor = table.mean_reward[choice], np.uint32(table.next_state[choice])
            merit = sign * (reward + discount * values[successor])
            if merit > best:
                best, values[state], switched = merit, sign * merit, True
                paths.play[state] = np.int64(choice) - first
                paths.successor[state], paths.reward[state] = successor, reward
    return switched


@kernel
def _evaluate(paths: _Paths, discount: float) -> None:
    """Follow each path until it meets a value or itself, and then go back along it."""
    successor, reward, values, stage = paths.successor, paths.reward, paths.values, paths.stage
    for state in range(len(stage)):
        stage[state] = _UNSEEN
    for first in range(len(stage)):
        here, depth = np.uint32(first), 0
        while stage[here] == _UNSEEN:
            stage[here], paths.path[unsigned(depth)] = _ON_PATH, here
            here, depth = successor[here], depth + 1
        if stage[here] == _ON_PATH:
            total, weight, length, at = reward[here], discount, 1.0, successor[here]
            while at != here:
                total, length = total + weight * reward[at], length + weight
                weight, at = weight * discount, successor[at]
            values[here] = total / length / (1 - discount)
        for step in range(depth - 1, -1, -1):
            at = paths.path[unsigned(step)]
            values[at], stage[at] = reward[at] + discount * values[successor[at]], _VALUED
