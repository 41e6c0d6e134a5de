"""Solves MDPs and games for the long-run reward per move, or *gain* g.

The *bias* h says how much more one state earns than another in total, on top of the gain. For any h
at all, the gain of a policy is its long-run average of r + Σ p·h(s′) − h(s), since the h terms
cancel along a path. The error bounds rest on this alone, so h need not be accurate.

Relative value iteration comes first, damped so that periodic chains converge too. If a backup
changes every h by between m and M, then the gain lies between m and M, and so does what each greedy
strategy secures (Odoni 1969). That closes quickly if the gain is the same in all states.

Otherwise `laurent` finds both strategies, and each is checked against any reply. Play settles in an
end component, whose gain is bounded as above. Choosing the component is a total-reward problem with
those bounds as final rewards, which `total` bounds.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups, totals
from gapless.model.graph import (
    can_reach,
    end_components,
    keep_states,
    reachable_states,
    terminal_states,
    transition_matrix,
)
from gapless.model.policy import OPEN
from gapless.model.space import MAX, MIN
from gapless.model.table import Table
from gapless.planning.backup import EPSILON, Rounding, Values, back_up, is_loose
from gapless.planning.laurent import improved_strategies, staying, towards
from gapless.planning.systems import SingularError
from gapless.planning.total import replies_of, tight_ceilings, with_stops

_DAMPING = 0.75  # the share of a backup's change that is taken
_SWEEPS_TO_HALVE = 64  # or value iteration is given up
_NEAR_THE_BEST = 0.1  # of the spread of the gains
_LEVEL = 1e-13  # gains that agree to this share are one
_BIAS_ERRORS = 4 * _SWEEPS_TO_HALVE  # the bias is taken to be good to so many errors of the gain


class Gains(NamedTuple):
    gain: Floats  # [states]
    bias: Floats  # [states], an estimate
    play: Ints  # int64 [states]
    error: float  # of the gain, and of what each strategy secures

    def values(self) -> Values:
        return Values(self.gain, self.play, self.error)

    def tie(self, reached: Flags) -> float:
        """The largest difference in bias that still counts as a tie."""
        size = np.abs(self.bias[reached]).max() + np.abs(self.gain[reached]).max()
        return float(max(_BIAS_ERRORS * self.error, 10 * _LEVEL * self._within_proof(size)))

    def _within_proof(self, size: float) -> float:
        """A size far above what the error allows for belongs to states that good play avoids."""
        return min(size, _BIAS_ERRORS * self.error / EPSILON)

    def shortfalls(self, table: Table, reached: Flags) -> tuple[Floats, Floats]:
        """How much each choice lowers the gain, and the bias. Ties are set to exactly 0."""
        state, matrix = groups(table.first_choice), transition_matrix(table)
        in_gain = self.gain[state] - matrix @ self.gain
        in_bias = (self.gain + self.bias)[state] - table.mean_reward - matrix @ self.bias
        level = max(4 * self.error, _LEVEL * self._within_proof(np.abs(self.gain[reached]).max()))
        own = _LEVEL * np.abs(self.gain[state]), 10 * _LEVEL * np.abs(self.bias[state])
        in_gain[np.abs(in_gain) <= np.maximum(level, own[0])] = 0.0
        in_bias[np.abs(in_bias) <= np.maximum(self.tie(reached), own[1])] = 0.0
        return in_gain, in_bias


def solve_average(table: Table, start: Ints, tolerance: float = 0.0) -> Gains:
    """The optimal gains. The error bound covers the states that `start` can reach."""
    reached = reachable_states(table, start)
    found = _solve(table, reached, tolerance)
    if reached.all():
        return found
    try:
        others = _solve(table, reachable_states(table, np.flatnonzero(~reached)), tolerance)
    except SingularError:
        unknown = np.full(len(reached), np.nan)
        others = Gains(unknown, unknown, np.zeros(len(reached), np.int64), np.inf)
    gain, bias, play = (np.where(reached, found[at], others[at]) for at in range(3))
    return Gains(gain, bias, play, found.error)


def _solve(table: Table, kept: Flags, tolerance: float) -> Gains:
    """For the `kept` states, which no move leaves."""
    table, states = keep_states(table, kept), np.flatnonzero(kept).astype(np.int32)
    if len(table.mean_reward) == 0:
        return Gains(np.zeros(len(kept)), np.zeros(len(kept)), np.zeros(len(kept), np.int64), 0.0)
    swept, settled = _iterate(table, states, tolerance)
    if settled and not is_loose(table, swept.gain[states], swept.error, tolerance):
        return swept
    found = [swept] if settled else []
    firsts = (
        partial(_heading_for_the_best, table, states, swept),
        swept.play.copy,
        partial(staying, table),
    )
    for first in firsts:
        with suppress(SingularError):
            found.append(_by_strategies(table, states, first()))
            if not is_loose(table, found[-1].gain[states], found[-1].error, tolerance):
                break
    if not found:
        raise SingularError
    return min(found, key=lambda gains: gains.error)


def _by_strategies(table: Table, states: Ints, first: Ints) -> Gains:
    # Later terms than the gain and the bias only keep two players from going round in circles.
    alone = len(np.unique(table.owner[np.diff(table.first_choice) > 1])) < 2
    series, play = (
        improved_strategies(table, first, 2) if alone else improved_strategies(table, first)
    )
    gain, bias = series.term(0), series.term(1)
    upper, lower = (
        side * gain_ceilings(replies_of(table, play, side), states, side * gain, side * bias)
        for side in (MAX, MIN)
    )
    error = np.maximum(np.abs(upper - gain[states]), np.abs(gain[states] - lower)).max()
    return Gains(gain, bias, play, float(error))


def _iterate(table: Table, states: Ints, tolerance: float) -> tuple[Gains, bool]:
    gain, bias = np.zeros((2, len(table.owner)))
    play, updated = np.zeros(len(states), np.int64), np.empty(len(states))
    rounding, moving = Rounding.of(table), ~terminal_states(table)[states]
    sweeps, earlier_width = 0, np.inf
    while True:
        play.fill(OPEN)
        back_up(table, states, 1.0, bias, updated, play)
        change = (updated - bias[states]) * moving
        low, high, floor = change.min(), change.max(), 2 * rounding.of_backup(np.abs(bias).max())
        if settled := high - low <= max(tolerance - 2 * floor, floor):
            break
        if (sweeps := sweeps + 1) % _SWEEPS_TO_HALVE == 0:
            if high - low > earlier_width / 2:
                break
            earlier_width = high - low
        bias[states] += _DAMPING * (change - change[0])
    gain[states] = 0.0 if low - floor <= 0 <= high + floor else (low + high) / 2
    ranks = np.zeros(len(gain), np.int64)
    ranks[states] = play.clip(min=0)
    # The whole width is claimed, not half, so that it covers the strategies too.
    return Gains(gain, bias, ranks, float(high - low + 2 * floor)), bool(settled)


def _heading_for_the_best(table: Table, states: Ints, swept: Gains) -> Ints:
    """Each player heads for where the gain looks best, since news of that may not have spread.

    Strategy iteration would spread it by one state a round, through ever longer delays.
    """
    play, change = swept.play.copy(), np.zeros(len(states))
    back_up(table, states, 1.0, swept.bias, change, play[states])
    change = (change - swept.bias[states]) * ~terminal_states(table)[states]
    for side in (MAX, MIN):
        best = np.zeros(len(play), np.bool_)
        best[states] = side * change >= (side * change).max() - _NEAR_THE_BEST * np.ptp(change)
        heading = (table.owner == side) & ~best & can_reach(table, best)
        play[heading] = towards(table, best)[heading]
    return play


def gain_ceilings(table: Table, states: Ints, gain: Floats, bias: Floats) -> Floats:
    """Bounds on the gain that max could earn from `states`, if it owned them all.

    No move leads out of `states`. The estimates decide only how tight the bounds are.
    """
    inside, component = end_components(table, np.ones(len(table.mean_reward), np.bool_))
    limit = np.minimum(*(_limits(table, inside, component, h) for h in (bias, np.zeros(len(bias)))))
    limit[states[terminal_states(table)[states]]] = 0.0
    settling = limit > -np.inf
    least, most = limit[settling].min(), limit[settling].max()
    if np.ptp(gain[states]) <= _LEVEL * np.abs(gain).max():
        return np.full(len(states), most)
    # No prize may be below 0, which is what play that never takes one would get.
    unpaid = table._replace(mean_reward=0 * table.mean_reward, reward=0 * table.reward)
    choosing = with_stops(unpaid, settling, limit - least)
    estimate = np.zeros(len(gain) + 1)
    estimate[states] = gain[states] - least
    above_least = tight_ceilings(choosing, states, estimate)[states]
    return np.minimum(most, least + above_least + 4 * EPSILON * max(most, -least))


def _limits(table: Table, inside: Flags, component: Ints, bias: Floats) -> Floats:
    """For each state, the greatest r + Σ p·h(s′) − h(s) in its end component, or −∞ in none."""
    state, counts = groups(table.first_choice), np.diff(table.first_outcome)
    rise = bias[table.next_state] - np.repeat(bias[state], counts)
    excess = table.mean_reward + totals(table.first_outcome, table.probability * rise)
    size = totals(table.first_outcome, table.probability * (np.abs(table.reward) + np.abs(rise)))
    limit = np.full(len(bias), -np.inf)
    np.maximum.at(limit, component[state[inside]], (excess + EPSILON * (counts + 4) * size)[inside])
    return limit[component]
