"""Keeps an error bound in proportion to the rewards that good play can meet.

A solver's bound grows with the largest number in the table, such as a penalty of 10²⁰ that bars a
move. So where it is loose, the rewards beyond ±M are cut to ±M, and the table is solved again. Say
that against any reply, max's strategy meets no reward that was raised, and min's none that was
lowered. Then each secures in the true table all that it does in the cut one, and the bound holds.

Where good play does meet a huge reward, but rarely, `intervals` gives each state its own scale.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gapless._base.arrays import Flags, Ints, groups
from gapless.model.graph import can_reach
from gapless.model.space import MAX, MIN
from gapless.model.table import Table
from gapless.planning.backup import Values, is_loose, stakes, typical_reward
from gapless.planning.gains import Gains
from gapless.planning.systems import SingularError
from gapless.planning.total import replies_of

_GROWTH, _MOST_CUTS = 32.0, 10  # of M, from one try to the next

Found = TypeVar("Found", Values, Gains)


def in_proportion(
    solver: Callable[[Table], Found],
    table: Table,
    start: Ints,
    tolerance: float,
    by_intervals: Callable[[], Found | None] = lambda: None,
) -> Found:
    """What `solver` finds, with as small an error at `start` as can be had."""

    def is_tight(found: Values | Gains) -> bool:
        return not is_loose(table, found[0][start], found.error, tolerance)

    best = solver(table)
    if is_tight(best) or not np.isfinite(best[0][start]).all():
        return best
    if np.abs(table.reward).max(initial=0.0) <= _GROWTH**2 * typical_reward(table):
        return best
    for cut, raised, lowered in _cuts(table):
        try:
            found = solver(cut)
        except SingularError:
            continue
        unsure = _meets(cut, found.play, MIN, raised) | _meets(cut, found.play, MAX, lowered)
        if not unsure[start].any() and _is_tighter(found, best):
            if isinstance(best, Gains):  # a bias is fixed only up to a constant
                shift = found.bias[start[0]] - best.bias[start[0]]
                best = best._replace(bias=best.bias + shift)
            arrays: list[Any] = [
                np.where(unsure, *pair) for pair in zip(best[:-1], found[:-1], strict=True)
            ]
            best = type(best)(*arrays, found.error)  # type: ignore[call-arg]
            break
    slower = None if is_tight(best) else by_intervals()
    return slower if slower is not None and _is_tighter(slower, best) else best


def _is_tighter(one: Values | Gains, other: Values | Gains) -> bool:
    return one.error is not None and (other.error is None or one.error < other.error)


def _cuts(table: Table) -> Iterator[tuple[Table, Flags, Flags]]:
    """The table for each M in turn, with the choices that were raised and lowered."""
    stake, mean, limit = stakes(table), table.mean_reward, typical_reward(table)
    for _ in range(_MOST_CUTS):
        limit *= _GROWTH
        # Where an action's own gains and losses nearly cancel, its mean may be mere rounding.
        beyond = (np.abs(mean) > 2 * limit) & (np.abs(mean) > 1e-9 * stake)
        paid = np.where(beyond, np.sign(mean) * limit, mean)
        # The solvers read the outcomes' rewards only to size the rounding.
        sizes = np.repeat(np.where(beyond, limit, stake), np.diff(table.first_outcome))
        yield (
            table._replace(mean_reward=paid, reward=sizes),
            beyond & (mean < 0),
            beyond & (mean > 0),
        )
        if not beyond.any():
            return


def _meets(table: Table, play: Ints, free: int, choices: Flags) -> Flags:
    """The states from which some reply of the `free` player to `play` leads to those `choices`."""
    if not choices.any():
        return np.zeros(len(play), np.bool_)
    replies = replies_of(table._replace(mean_reward=choices.astype(np.float64)), play, free)
    made = groups(replies.first_choice)[replies.mean_reward != 0]
    return can_reach(replies, np.bincount(made, minlength=len(play)) > 0)
