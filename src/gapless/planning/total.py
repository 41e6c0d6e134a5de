"""Solves MDPs and games for total reward, where they may have cycles.

The value is the limit of the discounted value as γ → 1. It is infinite where best play gains or
loses at a steady rate for ever, and undefined where it goes on with rewards that cancel out. A
large table goes to `intervals` first, which is much faster where it succeeds. Otherwise `laurent`
finds both players' strategies, and this module bounds what any reply can earn against each.

To bound the total reward of an MDP, each end component (see `model.graph`) that pays nothing is
merged into one state, which may also stop with 0. Suppose that u is 0 at terminal states, and that
u(s) ≥ δ + r + Σ p·u(s′) for every choice, with some δ > 0. Summing along play shows that a policy
earns at most u, less δ for each move that it expects: at most u if it ends, and −∞ if it may not.

Such a u comes from solving the MDP with a small bonus on each move. The inequalities are then
checked with an allowance for rounding, and the bound rests on that check alone. Where ties let play
wander for very long, the bonuses add up to too much. Merging a whole *plateau* of equal values
cures that, and is sound because it only gives max more choice.

No such u exists where the rewards of a cycle cancel out. But for any g ≥ 0 that is 0 at terminal
states, play earns at most g at its start, plus its sum of r + Σ p·g(s′) − g(s). The right g makes
those terms 0 on such cycles, which can then be merged like any that pay nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups, offsets, totals
from gapless.model.graph import (
    any_outcome,
    can_reach,
    can_surely_end,
    components,
    end_components,
    first_states,
    keep_choices,
    keep_states,
    leaves,
    longest_path,
    reachable_states,
    regroup,
    terminal_states,
    transition_matrix,
)
from gapless.model.space import MAX, MIN
from gapless.model.table import Table
from gapless.planning.backup import EPSILON, Rounding, Values, settle, stakes, sweep_order
from gapless.planning.chains import ELIMINATED_GROUP, Chain
from gapless.planning.intervals import TIGHT, largest_finite, solve_by_intervals
from gapless.planning.laurent import (
    improved_strategies,
    optimal_strategies,
    played_choices,
    staying,
    towards,
)
from gapless.planning.systems import SingularError

_OUTCOMES_OF_A_LARGE_TABLE = 20_000  # a smaller one is solved in less time than more code loads
_OUTCOMES_WORTH_A_TOLERANCE = 1_000  # strategy iteration cannot stop early, but intervals can
_PLATEAUS = 1e-13, 1e-10, 1e-7, 1e-4  # shares of the largest value
_BONUS = 4  # in units of rounding: one to find u, one to check it, one for δ, one to spare


def solve_total(table: Table, start: Ints, tolerance: float = 0.0) -> Values:
    """The total reward of each state: ±inf where it is infinite, and NaN where it is undefined.

    The error bound holds at the `start` states, for V* and for what each strategy secures.
    """
    swept = solve_by_sweeps(table, start, tolerance) if is_large(table, tolerance) else None
    if swept is None:
        return _solve_by_strategies(table, start)
    values, play, error = swept
    if (vague := np.isnan(values)).any():  # only out of reach
        others = _solve_from(_without_rounded_zeros(table), np.flatnonzero(vague))
        values[vague], play[vague] = (each[vague] for each in others)
    if error is not None and (error <= tolerance or error <= TIGHT * largest_finite(values)):
        return swept
    # Ties may let play wander for ages, which only the merging of plateaus cures.
    with suppress(SingularError):
        solved = _solve_by_strategies(table, start)
        if solved.error is not None and solved.error < (error or np.inf):
            return solved
    return swept


def is_large(table: Table, tolerance: float) -> bool:
    least = _OUTCOMES_WORTH_A_TOLERANCE if tolerance else _OUTCOMES_OF_A_LARGE_TABLE
    return len(table.reward) >= least


def solve_by_sweeps(
    table: Table, start: Ints, tolerance: float, *, everywhere: bool = True, idles: bool = False
) -> Values | None:
    """By intervals, with or without merging. `idles` says that merging is likely to be needed."""
    first, second = [solve_by_intervals, solve_without_idling][:: -1 if idles else 1]
    found = first(table, start, tolerance, everywhere=everywhere)
    return found or second(table, start, tolerance, everywhere=everywhere)


def solve_state_by_state(table: Table, start: Ints, tolerance: float) -> Values | None:
    """Each value's error is in proportion to the rewards that its state can meet."""
    return solve_by_sweeps(table, start, tolerance, everywhere=False)


def solve_without_idling(
    table: Table, start: Ints, tolerance: float, *, everywhere: bool = True
) -> Values | None:
    """Solve by intervals, after merging each unpaid end component in which one player chooses.

    The first state of such a component takes all its ways out, and its inner moves become a loop.
    """
    table = _without_rounded_zeros(table)
    idle, component = end_components(table, table.mean_reward == 0)
    state, chooses = groups(table.first_choice), np.diff(table.first_choice) > 1
    by_max, by_min = (
        np.isin(component, component[chooses & (table.owner == player)]) for player in (MAX, MIN)
    )
    idle &= ~(by_max & by_min)[state]
    merged = np.bincount(state[idle], minlength=len(component)) > 0
    home = np.where(merged, first_states(component), np.arange(len(merged), dtype=np.int32))
    if np.array_equal(home, np.arange(len(home))):
        return None
    holder, owner = np.where(idle, state, home[state]), np.where(merged & by_min, MIN, MAX)
    owner = np.where(merged, owner, table.owner).astype(np.int8)
    renamed = table._replace(owner=owner, next_state=home[table.next_state])
    smaller = regroup(renamed, np.arange(len(state)), holder)
    found = solve_by_intervals(smaller, start, tolerance, everywhere=everywhere)
    if found is None:
        return None
    deciding = ~terminal_states(table) & (home == np.arange(len(home)))
    chosen = np.argsort(holder, kind="stable")[(smaller.first_choice[:-1] + found.play)[deciding]]
    return found._replace(values=found.values[home], play=_routed(table, idle, chosen))


def _routed(table: Table, idle: Flags, chosen: Ints) -> Ints:
    """Play that makes the `chosen` choices, and elsewhere heads for them by `idle` ones."""
    state = groups(table.first_choice)
    roaming = idle & ~np.isin(state, state[chosen])
    if roaming.any():
        free = keep_choices(table, roaming)
        arrived = terminal_states(free)
        nearer = (free.first_choice[:-1] + towards(free, arrived))[~arrived]
        chosen = np.r_[chosen, np.flatnonzero(roaming)[nearer]]
    play = np.zeros(len(table.owner), np.int64)
    play[state[chosen]] = chosen - table.first_choice[state[chosen]]
    return play


def _solve_by_strategies(table: Table, start: Ints) -> Values:
    """States that `start` cannot reach are solved apart."""
    table = _without_rounded_zeros(table)
    reached = reachable_states(table, start)
    inside = keep_states(table, reached)
    values, play, moves = _solve(inside, start)
    if moves is None:
        error = _proved_error(inside, start, values, play)
        if error is None:
            with suppress(SingularError):
                series, other = improved_strategies(inside, staying(inside))
                if (error := _proved_error(inside, start, series.total(), other)) is not None:
                    values, play = series.total(), other
    else:
        error = moves and 2 * moves * Rounding.of(inside).of_backup(np.abs(values).max())
    if inside is not table:
        other_values, other_play = _solve_from(table, np.flatnonzero(~reached))
        values, play = np.where(reached, values, other_values), np.where(reached, play, other_play)
    return Values(values, play, None if error is None else float(error))


def _solve(table: Table, start: Ints) -> tuple[Floats, Ints, int | None]:
    """The values, the strategies, and the longest path if there is no cycle."""
    moves = longest_path(table, start)
    if moves is None:
        return *optimal_strategies(table), None
    values, play = np.zeros(len(table.owner)), np.zeros(len(table.owner), np.int64)
    settle(table, sweep_order(table), values, play, 0.0, both_ways=True)
    return values, play, moves


def _solve_from(table: Table, states: Ints) -> tuple[Floats, Ints]:
    try:
        return _solve(keep_states(table, reachable_states(table, states)), states)[:2]
    except SingularError:
        return np.full(len(table.owner), np.nan), np.zeros(len(table.owner), np.int32)


def _proved_error(table: Table, start: Ints, values: Floats, play: Ints) -> float | None:
    """V* lies between what max's strategy secures and what min's strategy concedes."""
    with np.errstate(invalid="ignore"):
        above, below = (
            np.where(limit == values, 0.0, np.abs(limit - values))
            for limit in (
                _best_reply_limit(table, start, values, play, player) for player in (MAX, MIN)
            )
        )
    error = np.maximum(above, below)
    proved = np.isfinite(error)
    return float(error[proved].max()) if proved[start].all() else None


def _best_reply_limit(table: Table, start: Ints, values: Floats, play: Ints, player: int) -> Floats:
    """A bound on how well `player` can do against the other player's part of `play`."""
    replies, estimate = replies_of(table, play, player), player * values
    best, scale = tight_ceilings(replies, start, estimate), largest_finite(estimate)
    for other in (
        _chain_ceilings,
        partial(_ceilings_despite_cycles, start=start, estimate=estimate),
    ):
        if not np.all(best[start] <= estimate[start] + TIGHT * scale):
            with suppress(SingularError):
                best = np.minimum(best, other(replies))
    return player * best


def _chain_ceilings(table: Table) -> Floats:
    """Bounds for a Markov chain that hold however long play lasts, or +inf for any other table.

    Each value is a ratio of sums of products of m chances, in a component of m states. So changing
    each chance by a share ε changes it by 2·m·ε at most, as a share of its gains plus its losses.
    Eliminating a state does no worse than that, as it never subtracts (O'Cinneide 1993).
    """
    resting = ~can_reach(table, totals(table.first_choice, stakes(table)) > 0)
    chain = keep_states(table, ~resting)
    largest = int(np.bincount(components(chain)).max())
    is_chain = np.diff(chain.first_choice).max() == 1 and largest <= ELIMINATED_GROUP
    if not (is_chain and can_reach(chain, resting).all()):
        return np.full(len(resting), np.inf)
    value, size, moves = _expected_sums(chain)
    terms = largest + int(np.diff(chain.first_outcome).max()) + 3
    share = 4 * EPSILON * np.count_nonzero(~resting) * (largest + 2) * terms
    # Over more moves than that, the chances that underflow could add up.
    return (
        value + share * size if share < 0.1 and moves.max() < 1e200 else np.full(len(value), np.inf)
    )


def _expected_sums(table: Table) -> list[Floats]:
    """Of a chain's rewards, of their sizes, and of its moves."""
    chain, amounts = (
        Chain(table),
        (table.mean_reward, stakes(table), np.ones(len(table.mean_reward))),
    )
    return [chain.gather(totals(table.first_choice, amount)) for amount in amounts]


def _ceilings_despite_cycles(table: Table, start: Ints, estimate: Floats) -> Floats:
    """Bounds where the rewards of a cycle cancel out. If they do up to rounding, they do."""
    state, finite = groups(table.first_choice), np.where(np.isfinite(estimate), estimate, 0.0)
    tied = np.abs(_excess(table, finite)[0]) <= _PLATEAUS[1] * np.abs(finite).max()
    circling, component = end_components(table, tied)
    if not table.mean_reward[circling].any():
        return np.full(len(estimate), np.inf)
    # g is what play gathers on its way to the first state of its component.
    cycles, first = keep_choices(table, circling), first_states(component) == np.arange(len(finite))
    homing = keep_states(
        keep_choices(cycles, played_choices(cycles, towards(cycles, first))), ~first
    )
    g, size, moves = _expected_sums(homing)
    least = np.zeros(len(g))
    np.minimum.at(least, component, g)
    g, size = g - least[component], size - least[component]
    matrix, terms = transition_matrix(table), np.diff(table.first_outcome) + 3
    shaped = table.mean_reward + matrix @ g - g[state]
    rounding = EPSILON * terms * (stakes(table) + matrix @ size + size[state])
    cancelling = circling & (np.abs(shaped) <= rounding)
    # So far can g be from the one under which those terms are exactly 0.
    drift = 4 * rounding[circling].max() * moves.max()
    touched = (matrix @ size + size[state] > 0) | np.isin(state, state[circling])
    shaped = np.where(cancelling, 0.0, shaped + touched * (rounding + 2 * drift))
    return tight_ceilings(table._replace(mean_reward=shaped), start, estimate - g) + g + 2 * drift


def replies_of(table: Table, play: Ints, player: int) -> Table:
    """The MDP that `player` faces when the other follows `play`, with rewards in its own favour."""
    free = table.owner[groups(table.first_choice)] == player
    replies = keep_choices(table, free | played_choices(table, play))
    return replies._replace(mean_reward=player * replies.mean_reward)


def tight_ceilings(table: Table, start: Ints, estimate: Floats) -> Floats:
    """Upper bounds on the values. Plateaus are merged until they are near the estimate."""
    best = np.full(len(estimate), np.inf)
    scale = largest_finite(estimate)
    for flat in (None, *(share * scale for share in _PLATEAUS)):
        best = np.minimum(best, ceilings(table, estimate, flat))
        if np.all(best[start] <= estimate[start] + TIGHT * scale):
            break
    return best


def _without_rounded_zeros(table: Table) -> Table:
    """Make a fair bet worth exactly 0. Otherwise rounding would make it infinite on a cycle."""
    fair = np.abs(table.mean_reward) <= EPSILON * stakes(table)
    return table._replace(mean_reward=np.where(fair, 0.0, table.mean_reward))


def ceilings(table: Table, estimate: Floats, flat: float | None = None) -> Floats:
    """Bounds on what max could earn if it owned every state; +inf where none is proved.

    Neighbours whose estimates differ by at most `flat` are merged too.
    """
    hopeless = can_reach(table, ~(estimate < np.inf))
    merged, home = _merged(keep_states(table, ~hopeless), estimate, flat)
    guess = np.zeros(len(merged.owner))
    guess[home] = np.where(np.isfinite(estimate) & ~hopeless, estimate, 0.0)

    doomed = ~can_surely_end(merged)
    safe = ~any_outcome(merged, doomed[merged.next_state]) & ~doomed[groups(merged.first_choice)]
    bound, unproved = _potential(keep_choices(merged, safe), guess * ~doomed)
    if doomed.any():
        # Play that may not end is worth −∞, once every way of going on is shown to lose.
        going_on = with_stops(keep_states(merged, doomed), doomed)
        unproved |= _potential(going_on, np.zeros(len(guess) + 1))[1][:-1]
    bound = np.where(can_reach(merged, unproved), np.inf, np.where(doomed, -np.inf, bound))
    return np.where(hopeless, np.inf, bound[home])


def _merged(table: Table, estimate: Floats, flat: float | None) -> tuple[Table, Ints]:
    """The MDP without end components that pay nothing, and where each state went."""
    idle, component = end_components(table, table.mean_reward == 0)
    if flat is not None:
        component = components(keep_choices(table, idle | _level(table, estimate, flat)), "weak")
    home, state = first_states(component), groups(table.first_choice)
    can_rest = np.bincount(home[state[idle]], minlength=len(home)) > 0
    renamed = table._replace(next_state=home[table.next_state])
    kept = np.flatnonzero((table.mean_reward != 0) | leaves(table, home))
    return with_stops(regroup(renamed, kept, home[state[kept]]), can_rest), home


def _level(table: Table, estimate: Floats, flat: float) -> Flags:
    """The choices that pay nothing, do not end play, and keep the estimate within `flat`."""
    here = estimate[groups(table.first_choice)[groups(table.first_outcome)]]
    with np.errstate(invalid="ignore"):
        steep = ~(np.abs(estimate[table.next_state] - here) <= flat)
    return (table.mean_reward == 0) & ~any_outcome(
        table, steep | terminal_states(table)[table.next_state]
    )


def with_stops(table: Table, states: Flags, prizes: Floats | None = None) -> Table:
    """`table` with one more terminal state, to which `states` may move for their prize or 0."""
    end, paid = len(states), 0.0 if prizes is None else prizes[states]
    choices = table.first_choice[1:][states]  # each stop comes after its state's other choices
    outcomes = table.first_outcome[choices]
    first_choice = table.first_choice + offsets(states.astype(np.int64))
    return Table(
        np.full(end + 1, MAX, np.int8),
        np.append(first_choice, first_choice[-1]),
        offsets(np.insert(np.diff(table.first_outcome), choices, 1)),
        np.insert(table.mean_reward, choices, paid),
        np.insert(table.next_state, outcomes, end),
        np.insert(table.probability, outcomes, 1.0),
        np.insert(table.reward, outcomes, paid),
    )


def _potential(table: Table, guess: Floats) -> tuple[Floats, Flags]:
    """A u near `guess`, and the states at which its inequalities could not be confirmed."""
    guess = np.where(terminal_states(table), 0.0, guess)
    found, unproved = _corrected(table, guess, _swept)
    # Rounding scales with u, so a guess that was far off needs a second correction.
    for _ in range(2):
        if unproved.any():
            found, unproved = _corrected(table, guess, _solved)
            guess = found
    return found, unproved


def _corrected(
    table: Table, guess: Floats, solve: Callable[[Table, Floats], Floats]
) -> tuple[Floats, Flags]:
    """Solving for the small difference from `guess` keeps the solver's own error negligible."""
    excess, rounding = _excess(table, guess)
    correction = solve(table._replace(mean_reward=excess + _BONUS * rounding), rounding)
    found = guess + np.where(np.isfinite(correction), correction, 0.0)
    excess, rounding = _excess(table, found)
    return found, totals(table.first_choice, np.where(excess + rounding < 0, 0.0, 1.0)) > 0


def _swept(table: Table, rounding: Floats) -> Floats:
    values, play = np.zeros(len(table.owner)), np.zeros(len(table.owner), np.int64)
    settle(
        table,
        sweep_order(table),
        values,
        play,
        float(rounding.min(initial=np.inf)) / 4,
        both_ways=True,
    )
    return values


def _solved(table: Table, rounding: Floats) -> Floats:
    try:
        return optimal_strategies(table)[0]
    except SingularError:
        return np.zeros(len(table.owner))


def _excess(table: Table, values: Floats) -> tuple[Floats, Floats]:
    """r + Σ p·u(s′) − u(s) for each choice, and a bound on its rounding error."""
    excess = table.mean_reward + transition_matrix(table) @ values
    excess -= values[groups(table.first_choice)]
    paid = stakes(table)
    # The last part keeps the allowance, and so the bonus, above 0 where every value is 0.
    scale = np.abs(values).max() + EPSILON * (paid.max(initial=0.0) or 1.0)
    return excess, EPSILON * (np.diff(table.first_outcome) + 3) * (paid + scale)
