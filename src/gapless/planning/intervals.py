"""Solves a large table for total reward, by value iteration on a lower and an upper bound.

Strongly connected components are taken from the end back. Each state has an interval [l, u]. Each
backup adds a small *bonus* to u, and takes it off l. A state on no cycle is backed up once, or
gets its successor's interval if all it can do is to pass on unpaid. A component is swept until no
end moves by more than a part of the bonus. Then, with min playing greedily on u, every other move
that is left satisfies

    u(s) > r + Σ p·u(s′)

in exact arithmetic. Summing along play, max earns at most u if play ends, and −∞ if it may not. In
the same way, max secures l by playing greedily on l. The width is about twice the bonus for each
move that play is expected to make, so the bonus is cut until the width is within the tolerance.

The bonus has a relative part too, which covers rounding. With no tolerance it is all that counts,
so a value of 10⁻³⁰ gets as many digits as any other. As in optimistic value iteration (Hartmanns
and Kaminski 2020), a bound is first guessed and then proved by checking such inequalities.

The proof rests on the last sweep alone, so `lookahead` is free to guess between sweeps.
But no such u exists where play can circle for nothing, or gain for ever. That shows as a lack of
progress, and is left to `total`.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints, Records, Struct
from gapless._base.compiled import entry, kernel, unsigned
from gapless._base.limits import require_memory
from gapless.model.graph import SearchOrder, outcome_span, reachable_states, search_order
from gapless.model.space import MAX
from gapless.model.table import Table
from gapless.planning.backup import EPSILON, Values, repeated_value
from gapless.planning.lookahead import (
    LARGEST_VALUE,
    Lookahead,
    Moves,
    add_exact_guess,
    add_rough_guess,
    pose,
    posed_system,
)
from gapless.planning.systems import SingularError

TIGHT = 1e-8  # an error within this share of the largest value is not worth more work
_LEAST_BONUS = 1e-250  # keeps the inequalities strict where every value is 0, and covers underflow
_LARGEST_FLOAT = float(np.finfo(np.float64).max)
_SETTLED = 4 * EPSILON  # a relative move that the bonus covers
_FIRST_BONUS = 2.0**-8  # of a component's share of the tolerance
_PLAIN_SWEEPS, _SWEEPS_BETWEEN = 4, 2  # before the first look ahead, and between two
_FIRST_REVIEW, _MOST_SWEEPS = 64, 1_000
_BACKUPS_BETWEEN_INTERRUPTS = 5_000_000
_MOST_MISSES, _UNKNOWNS_WORTH_PYTHON = 2, 400  # of rough guesses, before exact ones take over
_SIDE_WORTH_A_MISS = 12  # to factorise a square costs a rough guess for each so many of its side
_FINEST_AIM, _ROUGHEST_AIM = 1e-4, 0.03  # the share of its residual that a guess may leave
_GOING_ON, _PROVED, _STUCK, _WANTS_GUESS = range(4)
_PROGRESS = np.dtype(
    [
        ("group", np.int64),
        ("target", np.float64),  # the width that the groups so far may have added up to
        # The rest are of the group under way.
        ("sweeps", np.int64),
        ("unknowns", np.int64),
        ("misses", np.int64),
        ("patience", np.int64),  # the misses it allows; more once it guesses by plain sweeps
        ("bonus", np.float64),
        ("guessed_drift", np.float64),  # when it last looked ahead
        ("least_drift", np.float64),
        ("reviewed_drift", np.float64),
    ]
)


class _Group(NamedTuple):
    """The component under way, copied in the order of its sweeps so that they stay in the cache."""

    first_choice: Ints  # uint32 [its states + 1]
    fixed: Floats  # [its choices, 2], bounds the reward plus what the ways out are worth
    rounding: Floats  # [its choices], the relative part of the bonus
    moves: Moves

    @staticmethod
    def room(states: int, choices: int, moves: int) -> "_Group":
        first_choice, first_move = (np.zeros(size + 1, np.uint32) for size in (states, choices))
        within = Moves(first_move, np.empty(moves, np.uint32), np.empty(moves))
        return _Group(first_choice, np.empty((choices, 2)), np.empty(choices), within)


class _Found(NamedTuple):
    """By state."""

    values: Floats
    play: Ints  # int64
    width: Floats


class _Work(NamedTuple):
    """A state's *place* is its position in the order."""

    order: SearchOrder
    ends: Floats  # [2 · places], l and u by turns
    play: Ints  # int64 [states of the group]
    owner: Ints  # int8 [states of the group]
    group: _Group
    ahead: Lookahead
    progress: Records  # [1] of _PROGRESS

    @staticmethod
    def of(table: Table, order: SearchOrder, largest: int) -> "_Work":
        """With room for any component. The pages that the largest does not reach stay untouched."""
        count, choices, moves = len(order.states), len(table.mean_reward), len(table.reward)
        size = 40 * count + 230 * largest + 28 * choices + 36 * moves
        require_memory(size, "solving the table", "Use a smaller problem.")
        by_place = np.zeros(2 * count), np.zeros(largest, np.int64), np.empty(largest, np.int8)
        room = _Group.room(largest, choices, moves), Lookahead.room(2 * largest, 2 * moves)
        return _Work(order, *by_place, *room, np.zeros(1, _PROGRESS))


def solve_by_intervals(
    table: Table, start: Ints, tolerance: float, *, everywhere: bool = True
) -> Values | None:
    """The total reward, or None if the sweeps made too little progress.

    The error is the widest interval at `start`, so it covers both strategies too. With
    `everywhere`, it covers all that `start` can reach, and other vague values become NaN.
    """
    order, count = search_order(table), len(table.owner)
    sizes = order.first[1:] - order.first[:-1]
    work, cyclic = _Work.of(table, order, int(sizes.max())), int(np.count_nonzero(sizes > 1))
    found = _Found(np.zeros(count), np.zeros(count, np.int64), np.zeros(count))
    # Widths add up along a path. Half of the tolerance is left for rounding.
    share = min(tolerance, LARGEST_VALUE) / 2 / max(1, cyclic)
    if not _run(table, work, found, share):
        return None
    error = (found.width if everywhere else found.width[start]).max()
    if everywhere and error > tolerance and error > found.width[start].max():
        error = found.width.max(where=reachable_states(table, start), initial=0.0)
        allowed = max(error, tolerance, TIGHT * largest_finite(found.values))
        found.values[found.width > allowed] = np.nan
    return Values(found.values, found.play, float(error))


def largest_finite(values: Floats) -> float:
    return float(np.abs(values).max(where=np.isfinite(values), initial=0.0))


def _run(table: Table, work: _Work, found: _Found, share: float) -> bool:
    factorised, progress = -1, work.progress[0]
    while (status := _advance(table, work, found, share)) not in (_PROVED, _STUCK):
        if status == _WANTS_GUESS:
            group = int(progress["group"])
            ends = work.ends[2 * work.order.first[group] : 2 * work.order.first[group + 1]]
            unknowns = int(progress["unknowns"])
            system = posed_system(work.ahead, unknowns, direct=factorised == group)
            try:
                worth = math.isqrt(unknowns) // _SIDE_WORTH_A_MISS
                if progress["misses"] < worth and not system.is_cheap:
                    progress["patience"] = worth
                    continue
                add_exact_guess(work.ahead, system, unknowns, ends)
                factorised = group if system.direct else factorised
            except SingularError:
                return False
    return status == _PROVED


@entry
def _advance(table: Table, work: _Work, found: _Found, share: float) -> int:
    progress, backups = work.progress[0], 0
    while progress.group < len(work.order.first) - 1:
        if backups > _BACKUPS_BETWEEN_INTERRUPTS:
            return _GOING_ON
        begin, end = work.order.first[progress.group], work.order.first[progress.group + 1]
        cyclic = end - begin > 1
        if not cyclic and _needs_no_backup(table, work, found, begin):
            progress.group += 1
            continue
        if progress.sweeps == 0:
            _load(table, work, begin, end)
            progress.misses, progress.patience = 0, _MOST_MISSES
            progress.bonus = max(_LEAST_BONUS, cyclic * _FIRST_BONUS * share)
            progress.target, progress.guessed_drift = progress.target + cyclic * share, np.inf
        ends = work.ends[2 * begin : 2 * end]
        drift, width = _sweep(work, begin, end, progress.bonus)
        status = _review(progress, ends, drift, width, share) if cyclic else _PROVED
        if status == _STUCK or math.isnan(drift):
            return _STUCK
        backups += end - begin
        if status == _PROVED:
            _record(table, work, found, begin, end)
            progress.group, progress.sweeps = progress.group + 1, 0
        elif progress.sweeps >= _PLAIN_SWEEPS and progress.sweeps % _SWEEPS_BETWEEN == 0:
            progress.unknowns = pose(work.ahead, work.group.moves, len(ends))
            if progress.misses >= progress.patience and progress.unknowns >= _UNKNOWNS_WORTH_PYTHON:
                return _WANTS_GUESS
            aim, plain = _aim(progress, drift), progress.patience > _MOST_MISSES
            if not add_rough_guess(work.ahead, progress.unknowns, ends, aim, plain):
                progress.misses += 1
            elif not plain:
                progress.misses = 0
    return _PROVED


@kernel
def _needs_no_backup(table: Table, work: _Work, found: _Found, place: int) -> bool:
    """Settles a state on no cycle if it is terminal, or if all it can do is to pass on unpaid."""
    state = unsigned(work.order.states[unsigned(place)])
    first, last = outcome_span(table, state)
    if last - first != 1:
        return last == first
    target = np.uint32(table.next_state[unsigned(first)])
    if target == state or table.reward[unsigned(first)] != 0:
        return False
    if table.mean_reward[unsigned(table.first_choice[state])] != 0:
        return False
    row = unsigned(2 * place)
    work.ends[row], work.ends[row + unsigned(1)] = _interval(
        work.ends, 2 * work.order.place[target]
    )
    found.values[state], found.width[state] = found.values[target], found.width[target]
    return True


@kernel
def _record(table: Table, work: _Work, found: _Found, begin: int, end: int) -> None:
    """Any number in the interval will do. Off cycles, a plain backup keeps round values round."""
    for place in range(unsigned(begin), unsigned(end)):
        state, play = unsigned(work.order.states[place]), work.play[place - unsigned(begin)]
        lower, upper = _interval(work.ends, 2 * place)
        if end - begin == 1:
            value = repeated_value(table, state, table.first_choice[state] + play, found.values)
        else:
            value = 0.0 if lower <= 0 <= upper else (lower + upper) / 2
        found.values[state], found.play[state] = min(upper, max(lower, value)), play
        found.width[state] = upper - lower if lower < upper else 0.0  # an infinite value is exact


@kernel
def _load(table: Table, work: _Work, begin: int, end: int) -> None:
    """The sweeps start from the way out whose value is nearest to 0, which spares counting up."""
    group, choices, nearest = work.group, 0, np.inf
    for place in range(unsigned(begin), unsigned(end)):
        state = unsigned(work.order.states[place])
        for choice in range(table.first_choice[state], table.first_choice[unsigned(state + 1)]):
            way_out = _load_choice(table, work, begin, place, choice, unsigned(choices))
            nearest = way_out if abs(way_out) < abs(nearest) else nearest
            choices += 1
        at = place - unsigned(begin)
        group.first_choice[at + unsigned(1)] = choices
        work.play[at], work.owner[at] = 0, table.owner[state]
    for row in range(unsigned(2 * begin), unsigned(2 * end)):
        work.ends[row] = nearest if abs(nearest) < np.inf else 0.0


@kernel
def _load_choice(table: Table, work: _Work, begin: int, here: int, choice: int, at: int) -> float:
    """As if it were made until it leads to another state. Returns its way out nearest to 0."""
    group, moves = work.group, unsigned(work.group.moves.first[at])
    first, last = table.first_outcome[unsigned(choice)], table.first_outcome[unsigned(choice + 1)]
    lower = upper = table.mean_reward[unsigned(choice)]
    size, leaving, loops, nearest = 0.0, 0.0, False, np.inf
    # Three parts are for the table's rounding and a backup's, and one is for _SETTLED.
    group.rounding[at] = 4 * EPSILON * (last - first + 3)
    for outcome in range(unsigned(first), unsigned(last)):
        place, chance = (
            work.order.place[np.uint32(table.next_state[outcome])],
            table.probability[outcome],
        )
        size += chance * abs(table.reward[outcome])
        if place == here:
            loops = True
            continue
        leaving += chance
        if place >= begin:
            group.moves.row[moves], group.moves.chance[moves] = 2 * (place - begin), chance
            moves += unsigned(1)
        else:
            low, high = _interval(work.ends, 2 * place)
            lower, upper = lower + chance * low, upper + chance * high
            size += chance * _size(low, high)
            nearest = low if abs(low) < abs(nearest) else nearest
    if leaving == 0.0:  # a bet that is fair up to rounding pays nothing
        lower = upper = 0.0 if abs(upper) <= EPSILON * size else upper * np.inf
    elif not math.isinf(upper):
        if loops:
            lower, upper, size = lower / leaving, upper / leaving, size / leaving
        slack = group.rounding[at] * size if size < LARGEST_VALUE else np.nan
        lower, upper = lower - slack, upper + slack
    for move in range(group.moves.first[at], moves if loops else unsigned(0)):
        group.moves.chance[move] /= leaving
    group.fixed[at, 0], group.fixed[at, 1] = lower, upper
    group.moves.first[at + unsigned(1)] = moves
    return nearest


@kernel
def _interval(ends: Floats, row: int) -> tuple[float, float]:
    return ends[unsigned(row)], ends[unsigned(row + 1)]


@kernel
def _size(lower: float, upper: float) -> float:
    return max(abs(lower), abs(upper))


@kernel
def _sweep(work: _Work, begin: int, end: int, bonus: float) -> tuple[float, float]:
    """Returns the drift, which is the greatest move that the bonus does not cover, and the width.

    The drift is NaN where play can reach both endless gains and endless losses.
    """
    ends, moved, drift, width = work.ends[2 * begin : 2 * end], work.ahead.moved, 0.0, 0.0
    for state in range(end - begin):
        lower, upper = _best_interval(work, ends, unsigned(state))
        if math.isnan(upper):
            return np.nan, width
        lower, upper, before = lower - bonus, upper + bonus, _interval(ends, 2 * state)
        # An end that was infinite stays so. Its move and its width are NaN, and fail these tests.
        move = _size(lower - before[0], upper - before[1])
        drift = move if move > max(drift, bonus / 2 + _SETTLED * _size(*before)) else drift
        width = upper - lower if upper - lower > width else width
        # To look ahead from mere rounding would stir up more of it.
        counts = _SETTLED * _size(*before) < move < np.inf
        for row, value in ((unsigned(2 * state), lower), (unsigned(2 * state + 1), upper)):
            ends[row], moved[row] = value, value - ends[row] if counts else 0.0
    return drift, width


@kernel
def _best_interval(work: _Work, ends: Floats, state: int) -> tuple[float, float]:
    """The owner plays what secures most. It keeps its move on a tie, lest it go in circles."""
    group, is_max, chosen = work.group, work.owner[state] == MAX, work.ahead.chosen
    first, last = group.first_choice[state], group.first_choice[state + unsigned(1)]
    played = boldest = kept = unsigned(first + work.play[state])
    secured, hoped, total = -np.inf, -np.inf, 0.0
    for choice in range(first, last):
        lower, upper = _choice_interval(group, ends, choice)
        worst, best = (lower, upper) if is_max else (-upper, -lower)
        better = (worst > secured) | ((worst == secured) & (choice == kept))
        played, boldest = choice if better else played, choice if best > hoped else boldest
        secured, hoped, total = max(secured, worst), max(hoped, best), total + abs(best)
    work.play[state] = played - first
    chosen[unsigned(2 * state)] = played if is_max else boldest
    chosen[unsigned(2 * state + 1)] = boldest if is_max else played
    if math.isnan(total):
        return np.nan, np.nan
    return (secured, hoped) if is_max else (-hoped, -secured)


@kernel
def _choice_interval(group: _Group, ends: Floats, choice: int) -> tuple[float, float]:
    moves, at = group.moves, unsigned(choice)
    lower, upper, size = group.fixed[at, 0], group.fixed[at, 1], 0.0
    for move in range(moves.first[at], moves.first[at + unsigned(1)]):
        chance, (low, high) = moves.chance[move], _interval(ends, moves.row[move])
        lower, upper = lower + chance * low, upper + chance * high
        size += chance * _size(low, high)
    slack = group.rounding[at] * min(size, _LARGEST_FLOAT)
    return lower - slack, upper + slack


@kernel
def _review(progress: Struct, ends: Floats, drift: float, width: float, share: float) -> int:
    """After a sweep of a group with a cycle: stop, give up, or go on, perhaps with less bonus."""
    if drift == 0:
        if width <= progress.target or progress.bonus == _LEAST_BONUS:
            return _PROVED
        cut = progress.bonus * share / width / 2
        progress.bonus = cut if cut > max(_LEAST_BONUS, EPSILON * _largest(ends)) else _LEAST_BONUS
        progress.sweeps, progress.least_drift = 1, np.inf
        return _GOING_ON
    sweeps = progress.sweeps = progress.sweeps + 1
    progress.least_drift = drift if sweeps == 1 else min(drift, progress.least_drift)
    if sweeps & (sweeps - 1) == 0:
        if sweeps > _MOST_SWEEPS or (sweeps >= _FIRST_REVIEW and not _is_promising(progress, ends)):
            return _STUCK
        progress.reviewed_drift = progress.least_drift
    return _GOING_ON


@kernel
def _aim(progress: Struct, drift: float) -> float:
    """How far the next guess should cut the residual. While actions change, a rough one will do."""
    fall, progress.guessed_drift = drift / progress.guessed_drift, drift
    return min(_ROUGHEST_AIM, max(_FINEST_AIM, fall / 10, progress.bonus / drift / 16))


@kernel
def _is_promising(progress: Struct, ends: Floats) -> bool:
    """Whether the rate of the latter half of the sweeps would do, over the most that are allowed.

    It must halve the drift, and either settle the largest value or gain half of all the digits.
    """
    needed = (progress.bonus / 2 + _SETTLED * _largest(ends)) / progress.least_drift
    fall = (progress.least_drift / progress.reviewed_drift) ** (2 * _MOST_SWEEPS / progress.sweeps)
    return fall < min(0.5, max(needed, math.sqrt(EPSILON)))


@kernel
def _largest(ends: Floats) -> float:
    largest = 0.0
    for value in ends:
        largest = abs(value) if largest < abs(value) < np.inf else largest
    return largest
