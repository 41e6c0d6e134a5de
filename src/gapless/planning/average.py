"""Solves MDPs and games for the long-run reward per move. `gains` has the terms and the proofs.

Several methods are tried in turn, until one of them proves an error that is small enough.

1. A large table is taken apart. The parts in which play can settle are solved by themselves, and
   the bias of the other states is then a total reward, which is found from the end back.
2. Relative value iteration on the whole table.
3. Strategy iteration, by `laurent`, from each of several first strategies.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups, offsets
from gapless.model.graph import (
    can_reach,
    closed_states,
    end_components,
    keep_choices,
    reachable_states,
    search_order,
    subtable,
    terminal_states,
    transition_matrix,
)
from gapless.model.space import MAX, MIN
from gapless.model.table import Table
from gapless.planning.backup import Order, action_values, back_up, is_loose, settle, sweep_order
from gapless.planning.deterministic import suggested_play
from gapless.planning.gains import SAME_GAIN, Gains, farthest, gain_ceilings, iterate, proved
from gapless.planning.laurent import LaurentSeries, improved_strategies, staying, towards
from gapless.planning.systems import SingularError
from gapless.planning.total import is_large, replies_of, solve_by_sweeps

_NEAR_THE_BEST = 0.1  # of the spread of the gains
_WARM_UP_ROUNDS = 4
_OUTCOMES_WORTH_A_SUGGESTION = 1_000
_ENDLESS = 1e90  # `settle` gives more than this to a loop that pays for ever
_SHARE_OF_A_PART = 1 / 64  # of the tolerance, since a sweep adds up the gain's error over its moves


def solve_average(table: Table, start: Ints, tolerance: float = 0.0) -> Gains:
    """The optimal gains. The error bound covers the states that `start` can reach."""
    reached = reachable_states(table, start)
    found = _solve_within(table, reached, tolerance)
    if reached.all():
        return found
    rest = reachable_states(table, np.flatnonzero(~reached))
    hint = found.play if 2 * reached.sum() > len(rest) else None
    try:
        others = _solve_within(table, rest, tolerance, hint)
    except SingularError:
        unknown = np.full(len(reached), np.nan)
        others = Gains(unknown, unknown, np.zeros(len(reached), np.int64), np.inf)
    gain, bias, play = (np.where(reached, found[at], others[at]) for at in range(3))
    return Gains(gain, bias, play, found.error)


def _solve_within(
    table: Table, kept: Flags, tolerance: float, hint: Ints | None = None, *, apart: bool = False
) -> Gains:
    """For the `kept` states, which no move leaves. `hint` is optimal in most of them.

    With `apart`, they are taken apart however few they are.
    """
    if kept.all():
        return _solve(table, tolerance, hint, apart)
    states = np.flatnonzero(kept)
    found = _solve(
        subtable(table, states), tolerance, None if hint is None else hint[states], apart
    )
    (gain, bias), play = np.zeros((2, len(kept))), np.zeros(len(kept), np.int64)
    gain[states], bias[states], play[states] = found[:3]
    return Gains(gain, bias, play, found.error)


def _solve(table: Table, tolerance: float, hint: Ints | None, apart: bool) -> Gains:
    count, found = len(table.owner), []
    if len(table.mean_reward) == 0:
        return Gains(np.zeros(count), np.zeros(count), np.zeros(count, np.int64), 0.0)
    for gains in _attempts(table, tolerance, hint, apart):
        if not is_loose(table, gains.gain, gains.error, tolerance):
            return gains
        found.append(gains)
    if not found:
        raise SingularError
    return min(found, key=lambda gains: gains.error)


def _attempts(table: Table, tolerance: float, hint: Ints | None, apart: bool) -> Iterator[Gains]:
    """Answers with proved errors, the quickest first."""
    large, parts = is_large(table, tolerance), None
    no_chance = len(table.reward) == len(table.mean_reward) >= _OUTCOMES_WORTH_A_SUGGESTION
    if no_chance and hint is not None:
        with suppress(SingularError):
            yield _by_strategies(table, suggested_play(table, hint), tolerance)
    if apart or (large and not (no_chance and len(_choosers(table)) == 2)):
        order = search_order(table)
        closed = closed_states(table, order)
        parts = Order(order.states, order.first.astype(np.int64))
        if not closed.all():
            with suppress(SingularError):
                core = _solve_within(table, closed, _SHARE_OF_A_PART * tolerance, apart=True)
                yield from _with_one_gain(table, closed, parts, core, tolerance)
                yield from _by_end_components(table, tolerance)
            parts = None
    swept, settled = iterate(table, np.zeros(len(table.owner)), tolerance, parts)
    if settled:
        yield swept
    heading = partial(_heading_for_the_best, table, swept)
    firsts: list[Callable[[], Ints]] = [heading, swept.play.copy, partial(staying, table)]
    if no_chance or large:
        firsts.insert(0, lambda: (suggested_play if no_chance else _warmed_up)(table, heading()))
    for first in firsts:
        with suppress(SingularError):
            yield _by_strategies(table, first(), tolerance)


def _choosers(table: Table) -> list[int]:
    owners = table.owner[np.diff(table.first_choice) > 1]
    return [side for side in (MAX, MIN) if np.any(owners == side)]


def _with_one_gain(
    table: Table, closed: Flags, order: Order, core: Gains, tolerance: float
) -> Iterator[Gains]:
    """The commonest case: the `closed` states have one gain, which no player can improve on."""
    if np.ptp(core.gain[closed]) > core.error:
        return
    gain = np.full(len(closed), core.gain[closed][0])
    bias, paying = core.bias.copy(), _net_of(table, table.mean_reward, gain, core.error)
    # Each component lies all within the closed states, or all outside them.
    sizes = np.diff(order.first)[~closed[order.states[order.first[:-1]]]]
    way = Order(order.states[~closed[order.states]], offsets(sizes))
    if not settle(paying, way, bias, core.play.copy(), tolerance / 2, both_ways=False):
        every = np.ones(len(table.mean_reward), np.bool_)
        if not (slower := _on_the_way(table, every, closed, core._replace(gain=gain), tolerance)):
            return
        bias = slower.bias
    if not np.abs(bias).max() < _ENDLESS:
        return
    found, settled = iterate(table, bias, tolerance)
    if settled and found.error <= tolerance:
        yield found
    elif settled:
        # Odoni's bounds round like the largest bias, and these like the biases that recur.
        finer = proved(table, gain, found.bias, found.play, tolerance)
        yield finer if finer.error < found.error else found


def _by_end_components(table: Table, tolerance: float) -> Iterator[Gains]:
    """For an MDP. Play stays in each end component that earns as much as leaving it could."""
    side, *others = _choosers(table) or [MAX]
    if others:
        return
    table = table._replace(
        owner=np.full_like(table.owner, MAX), mean_reward=side * table.mean_reward
    )
    inside, component = ends = end_components(table, np.ones(len(table.mean_reward), np.bool_))
    closed, share = keep_choices(table, inside), tolerance / 8
    settling = ~terminal_states(closed) | terminal_states(table)
    core = _solve_within(closed, settling, share, apart=True)
    upper = gain_ceilings(table, None, core.bias, share, ends)
    tie = 4 * core.error + 2 * share + SAME_GAIN * np.abs(upper).max()
    resting = ~np.isin(component, component[~settling | (core.gain < upper - tie)])
    conserving = inside | (
        transition_matrix(table) @ upper >= upper[groups(table.first_choice)] - tie
    )
    gain = np.where(resting, core.gain, upper)
    core = core._replace(gain=gain, play=_ranks_before(table, inside, core.play))
    if not (way := _on_the_way(table, conserving, resting, core, tolerance)):
        return
    if np.any(conserving & ~inside & resting[groups(table.first_choice)]):
        # Leaving earns the same gain as staying, and may have the greater bias.
        paying = keep_choices(_net_of(table, table.mean_reward, gain, core.error), conserving)
        ranks = offsets(conserving.astype(np.int64))
        play = ranks[table.first_choice[:-1] + way.play] - ranks[table.first_choice[:-1]]
        slack = 4 * share + 16 * core.error
        if not settle(paying, sweep_order(paying), way.bias, play, slack, both_ways=True):
            return
        way = way._replace(play=_ranks_before(table, conserving, play))
    lower = -gain_ceilings(replies_of(table, way.play, MIN), -gain, -way.bias, share)
    yield Gains(side * gain + 0.0, side * way.bias, way.play, farthest(gain, lower, upper))


def _net_of(table: Table, paid: Floats, gain: Floats, error: float) -> Table:
    """Paying `paid` less the gain. What is within `error` of 0 is 0, lest a loop pay for ever."""
    net = paid - np.repeat(gain, np.diff(table.first_choice))
    return table._replace(mean_reward=np.where(np.abs(net) <= error, 0.0, net))


def _on_the_way(
    table: Table, allowed: Flags, resting: Flags, known: Gains, tolerance: float
) -> Gains | None:
    """`known`, with a guess at the bias and the play of the states that are not `resting`."""
    kept, final = allowed & ~resting[groups(table.first_choice)], known.bias * resting
    if not kept.any():
        return known
    paid = action_values(table, np.arange(len(final), dtype=np.int32), 1.0, final)
    way = keep_choices(_net_of(table, paid, known.gain, known.error), kept)
    found = solve_by_sweeps(way, np.flatnonzero(~resting), tolerance / 4, everywhere=False)
    if found is None or not np.isfinite(found.values).all():
        return None
    play = np.where(resting, known.play, _ranks_before(table, kept, found.play))
    return known._replace(bias=np.where(resting, final, found.values), play=play)


def _ranks_before(table: Table, kept: Flags, play: Ints) -> Ints:
    """The ranks in `table` of the `play` that was found among its `kept` choices."""
    first = offsets(kept.astype(np.int64))[table.first_choice]
    ranks, moving = np.zeros(len(play), np.int64), first[1:] > first[:-1]
    chosen = np.flatnonzero(kept)[(first[:-1] + play)[moving]]
    ranks[moving] = chosen - table.first_choice[:-1][moving]
    return ranks


def _by_strategies(table: Table, first: Ints, tolerance: float) -> Gains:
    # Later terms than the gain and the bias only keep two players from going round in circles.
    alone = len(_choosers(table)) < 2
    series, play = (
        improved_strategies(table, first, 2) if alone else improved_strategies(table, first)
    )
    return proved(table, series.term(0), series.term(1), play, tolerance)


def _warmed_up(table: Table, play: Ints) -> Ints:
    """Sweeps carry an improvement across the table, as strategy iteration does in many rounds."""
    play = play.astype(np.int64)
    for _ in range(_WARM_UP_ROUNDS):
        series = LaurentSeries(table, play)
        gain, anchors = series.term(0), series.classes()[1]
        if np.ptp(gain) > SAME_GAIN * np.abs(gain).max():
            break
        bias = series.term(1) - (series.term(1)[anchors].mean() if anchors.any() else 0.0)
        # Play mostly heads for the anchors, so the states nearest to them in bias go first.
        states = np.argsort(np.abs(bias), kind="stable")
        swept = np.flatnonzero((~anchors & ~terminal_states(table))[states]).astype(np.int32)
        paying = subtable(_net_of(table, table.mean_reward, gain, 0.0), states)
        values, better = bias[states], play[states]
        settled = settle(
            paying, Order(swept, np.array([0, len(swept)])), values, better, 0.0, both_ways=False
        )
        if not np.abs(values).max() <= 2 * np.abs(bias).max():
            break  # play gains more away from the anchors
        play[states] = better
        if settled:
            break
    return play


def _heading_for_the_best(table: Table, swept: Gains) -> Ints:
    """Each player heads for where the gain looks best, since news of that may not have spread.

    Strategy iteration would spread it by one state a round, through ever longer delays.
    """
    play, change = swept.play.copy(), np.zeros(len(swept.play))
    back_up(table, np.arange(len(play), dtype=np.int32), 1.0, swept.bias, change, play.copy())
    change = (change - swept.bias) * ~terminal_states(table)
    for side in (MAX, MIN):
        best = side * change >= (side * change).max() - _NEAR_THE_BEST * np.ptp(change)
        heading = (table.owner == side) & ~best & can_reach(table, best)
        play[heading] = towards(table, best)[heading]
    return play
