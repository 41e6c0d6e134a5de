"""Solves discounted MDPs and games.

Value iteration comes first, sped up at the start by sweeps that only follow the greedy policy
(modified policy iteration). If a backup changes every value by between m and M, then V* lies
between γm/(1−γ) and γM/(1−γ) above the new values (MacQueen 1966). If those bounds close slowly,
strategy iteration supplies better values. The error reported always comes from those bounds.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gapless._base.arrays import Floats, Ints, groups
from gapless.model.policy import OPEN
from gapless.model.space import MAX
from gapless.model.table import Table
from gapless.planning.backup import Rounding, Values, back_up
from gapless.planning.intervals import solve_by_intervals
from gapless.planning.laurent import optimal_strategies

_SWEEPS_BEFORE_STRATEGY_ITERATION = 500
# Following a policy can make a game's values cycle, so it is done in the first rounds only.
_ROUNDS_THAT_FOLLOW, _SWEEPS_THAT_FOLLOW = 12, 8
_MOST_DENSE_CELLS = 10_000  # choices × states


def solve_discounted(table: Table, discount: float, tolerance: float) -> Values:
    """Values within `tolerance` of V*, or as near as rounding allows."""
    result, settled = _iterate(table, discount, np.zeros(len(table.owner)), tolerance)
    if settled:
        return result
    improved = optimal_strategies(_with_ending(table, discount))[0][:-1]
    return _iterate(table, discount, improved, tolerance)[0]


def _iterate(
    table: Table, discount: float, values: Floats, tolerance: float
) -> tuple[Values, bool]:
    states = np.arange(len(values), dtype=np.int32)
    play, updated = np.empty(len(values), np.int64), np.empty(len(values))
    rounding, follow = Rounding.of(table), _follower(table, discount)
    for sweep in range(_SWEEPS_BEFORE_STRATEGY_ITERATION):
        if 1 < sweep <= _ROUNDS_THAT_FOLLOW:
            values = follow(play, values)
        play.fill(OPEN)
        back_up(table, states, discount, values, updated, play)
        change = updated - values
        values, updated = updated, values
        low, high = (discount / (1 - discount) * end for end in (change.min(), change.max()))
        largest = max(values.max(), -values.min()) + max(high, -low)
        floor = rounding.of_backup(largest) / (1 - discount)
        # The whole width is claimed, not half, so that it covers the greedy policy's value too.
        settled = high - low <= max(tolerance - 2 * floor, floor)
        if settled:
            break
    moving = np.diff(table.first_choice) > 0
    centred = values + (low + high) / 2
    centred[~moving | (np.abs(centred) <= (high - low) / 2 + floor)] = 0.0
    return Values(centred, play, float(high - low + 2 * floor)), bool(settled)


def _follower(table: Table, discount: float) -> Callable[[Ints, Floats], Floats]:
    """A function that takes values through sweeps which keep to the given actions.

    On a small table it solves for their limit, which is quicker than importing SciPy.
    """
    # An empty last row stands in for the choice that a terminal state does not have.
    first = np.append(table.first_outcome, table.first_outcome[-1]).astype(np.int32)
    shape = len(first) - 1, len(table.owner)
    if is_small := len(table.mean_reward) * len(table.owner) <= _MOST_DENSE_CELLS:
        transitions = np.zeros(shape)
        np.add.at(transitions, (groups(first), table.next_state), table.probability)
    else:
        from scipy import sparse

        transitions = sparse.csr_array((table.probability, table.next_state, first), shape)
    rewards, moving = np.append(table.mean_reward, 0.0), np.diff(table.first_choice) > 0

    def follow(play: Ints, values: Floats) -> Floats:
        choice = np.where(moving, table.first_choice[:-1] + play, len(table.mean_reward))
        chain, reward = transitions[choice], rewards[choice]
        if is_small:
            with suppress(np.linalg.LinAlgError):
                values = np.linalg.solve(np.eye(len(values)) - discount * chain, reward)
            return values
        for _ in range(_SWEEPS_THAT_FOLLOW):
            values = reward + discount * (chain @ values)
        return values

    return follow


def solve_state_by_state(
    table: Table, discount: float, start: Ints, tolerance: float
) -> Values | None:
    """Slower, but each value's error is in proportion to the rewards that its state can meet."""
    found = solve_by_intervals(_with_ending(table, discount), start, tolerance, everywhere=False)
    return found and Values(found.values[:-1], found.play[:-1], found.error)


def _with_ending(table: Table, discount: float) -> Table:
    """A game whose total reward is V*: each move is the last with chance 1 − γ."""
    end, after_each_choice = len(table.owner), table.first_outcome[1:]
    return Table(
        np.append(table.owner, np.int8(MAX)),
        np.append(table.first_choice, table.first_choice[-1]),
        table.first_outcome + np.arange(len(table.first_outcome)),
        table.mean_reward,
        np.insert(table.next_state, after_each_choice, end),
        np.insert(discount * table.probability, after_each_choice, 1 - discount),
        np.insert(table.reward, after_each_choice, table.mean_reward),
    )
