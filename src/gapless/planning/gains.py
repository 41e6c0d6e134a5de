"""The *gain* g, which is the long-run reward per move, and the two ways in which it is bounded.

The *bias* h says how much more one state earns than another in total, on top of the gain. For any h
at all, the gain of a policy is its long-run average of r + Σ p·h(s′) − h(s), since the h terms
cancel along a path. The error bounds rest on this alone, so h need not be accurate.

If a backup changes every h by between m and M, then the gain lies between m and M, and so does what
each greedy strategy secures (Odoni 1969). Relative value iteration, damped so that periodic chains
converge too, closes those bounds where the gain is the same in all states.

Otherwise each strategy is checked against any reply. Play settles in an end component, whose gain
is bounded as above. Choosing the component is a total-reward problem with those bounds as final
rewards, which `total` bounds.
"""

from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups, totals
from gapless._base.compiled import entry, light_entry
from gapless.model.graph import end_components, keep_choices, terminal_states, transition_matrix
from gapless.model.policy import OPEN
from gapless.model.space import MAX, MIN
from gapless.model.table import Table
from gapless.planning.backup import EPSILON, Order, Rounding, Values, action_value, back_up
from gapless.planning.laurent import optimal_strategies
from gapless.planning.total import is_large, replies_of, solve_by_sweeps, tight_ceilings, with_stops

SAME_GAIN = 1e-10  # a guess takes gains that agree to this share for one
_LEVEL = 1e-13  # and a result those that agree to this
_DAMPING = 0.75  # the share of a backup's change that is taken
_SWEEPS_TO_HALVE = 64  # or value iteration is given up
_OUTCOMES_OF_A_QUICK_SWEEP = 20_000  # which takes less time than Python would add to it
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


def iterate(
    table: Table, bias: Floats, tolerance: float, parts: Order | None = None
) -> tuple[Gains, bool]:
    """Relative value iteration from `bias`, and whether its bounds closed.

    If no move leaves any of the `parts`, each may have a gain of its own.
    """
    states = np.arange(len(bias), dtype=np.int32)
    if parts is None or len(parts.first) == 2:
        parts = Order(states, np.array([0, len(states)]))
    part, several = np.zeros(1, np.int32), len(parts.first) > 2
    if several:
        part = np.empty(len(bias), np.int32)
        part[parts.states] = groups(parts.first)
    anchor = parts.states[parts.first[part]]
    play, change = np.zeros(len(bias), np.int64), np.empty(len(bias))
    rounding, moving = Rounding.of(table), ~terminal_states(table)
    is_tiny = sum(map(np.size, table)) <= light_entry.MOST_NUMBERS  # not worth compiling for
    at_once = not is_tiny and (several or len(table.reward) < _OUTCOMES_OF_A_QUICK_SWEEP)
    sweeps, earlier_width = 0, np.inf
    while True:
        play.fill(OPEN)
        back_up(table, states, 1.0, bias, change, play)
        change = (change - bias) * moving
        by_part = change[parts.states] if several else change
        low, high = (end.reduceat(by_part, parts.first[:-1]) for end in (np.minimum, np.maximum))
        width, floor = (high - low).max(), 2 * rounding.of_backup(np.abs(bias).max())
        if settled := width <= (aim := max(tolerance - 2 * floor, floor)):
            break
        if (sweeps := sweeps + (_SWEEPS_TO_HALVE if at_once else 1)) % _SWEEPS_TO_HALVE == 0:
            if not width <= earlier_width / 2:
                break
            earlier_width = width
        bias = bias + _DAMPING * (change - change[anchor])
        if at_once:
            _iterate_parts(table, parts, bias, change, float(aim) / 2)
    gain = np.where((low - floor <= 0) & (high + floor >= 0), 0.0, (low + high) / 2)
    # The whole width is claimed, not half, so that it covers the strategies too.
    found = Gains(np.full(len(bias), gain[part]), bias, play.clip(min=0), float(width + 2 * floor))
    return found, bool(settled)


@entry
def _iterate_parts(table: Table, parts: Order, bias: Floats, change: Floats, aim: float) -> None:
    for part in range(len(parts.first) - 1):
        states = parts.states[parts.first[part] : parts.first[part + 1]]
        for _ in range(_SWEEPS_TO_HALVE - 1):
            low, high = np.inf, -np.inf
            for state in states:
                first, last = table.first_choice[state], table.first_choice[state + 1]
                sign, best = float(table.owner[state]), -np.inf
                for choice in range(first, last):
                    best = max(best, sign * action_value(table, choice, 1.0, bias))
                change[state] = sign * best - bias[state] if first < last else 0.0
                low, high = min(low, change[state]), max(high, change[state])
            if high - low <= aim:
                break
            for state in states:
                bias[state] += _DAMPING * (change[state] - change[states[0]])


def proved(table: Table, gain: Floats, bias: Floats, play: Ints, tolerance: float) -> Gains:
    """The true gain lies between what max's strategy secures and what min's strategy concedes."""
    upper, lower = (
        side * gain_ceilings(replies_of(table, play, side), side * gain, side * bias, tolerance / 2)
        for side in (MAX, MIN)
    )
    return Gains(gain, bias, play, farthest(gain, lower, upper))


def farthest(gain: Floats, lower: Floats, upper: Floats) -> float:
    return float(np.maximum(np.abs(upper - gain), np.abs(gain - lower)).max())


def gain_ceilings(
    table: Table,
    gain: Floats | None,
    bias: Floats,
    tolerance: float = 0.0,
    ends: tuple[Flags, Ints] | None = None,
) -> Floats:
    """Bounds on the gain that max could earn, if it owned every state.

    The estimates decide only how tight the bounds are. `ends` has the end components, if known.
    """
    inside, component = ends or end_components(table, np.ones(len(table.mean_reward), np.bool_))
    closed = keep_choices(table, inside)
    limit = np.fmin(*(_limits(closed, component, h) for h in (bias, np.zeros(len(bias)))))
    limit[terminal_states(table)] = 0.0
    settling, states = limit > -np.inf, np.arange(len(limit))
    least, most = limit[settling].min(), limit[settling].max()
    if least == most or (gain is not None and np.ptp(gain) <= _LEVEL * np.abs(gain).max()):
        return np.full(len(limit), most)
    # No prize may be below 0, which is what play that never takes one would get.
    unpaid = table._replace(mean_reward=0 * table.mean_reward, reward=0 * table.reward)
    choosing, found = with_stops(unpaid, settling, limit - least), None
    if is_large(table, tolerance):
        idles = bool(np.bincount(component).max() > 1)
        found = solve_by_sweeps(choosing, states, tolerance, idles=idles)
    error = np.inf if found is None or found.error is None else found.error
    if found is not None and error <= max(tolerance, SAME_GAIN * (most - least)):
        above_least = found.values + error
    else:
        estimate = optimal_strategies(choosing)[0] if gain is None else np.r_[gain - least, 0.0]
        above_least = tight_ceilings(choosing, states, estimate)
    return np.minimum(most, least + above_least[:-1] + 4 * EPSILON * max(most, -least))


def _limits(table: Table, component: Ints, bias: Floats) -> Floats:
    """For each state, the greatest r + Σ p·h(s′) − h(s) in its end component, or −∞ in none."""
    state, counts = groups(table.first_choice), np.diff(table.first_outcome)
    rise = bias[table.next_state] - np.repeat(bias[state], counts)
    excess = table.mean_reward + totals(table.first_outcome, table.probability * rise)
    size = totals(table.first_outcome, table.probability * (np.abs(table.reward) + np.abs(rise)))
    limit = np.full(len(bias), -np.inf)
    np.maximum.at(limit, component[state], excess + EPSILON * (counts + 4) * size)
    return limit[component]
