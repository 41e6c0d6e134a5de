"""Finds optimal strategies for undiscounted problems, by strategy iteration.

With ρ = (1 − γ)/γ, the discounted value is (1 + ρ)·(gain/ρ + bias + ρ·y₂ + ρ²·y₃ + …), the Laurent
series of Miller and Veinott (1969). Term 0, the gain, is the reward per step in the long run. Where
it is 0, term 1, the bias, is the total reward.

Value iteration alone can stop at a wrong fixed point, and a policy that is greedy on the right
values can loop for ever. So it only suggests a start. Strategy iteration then compares actions term
by term (Veinott 1969): by gain, then by bias, then by the later terms, which tell progress from
delay. Min improves until it has a best response, and then max improves once.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups, totals
from gapless.model.graph import (
    can_reach,
    components,
    end_components,
    keep_choices,
    keep_states,
    leaves,
    moves_to,
    terminal_states,
    transition_matrix,
)
from gapless.model.space import MAX, MIN
from gapless.model.table import Table
from gapless.planning.backup import settle, sweep_order
from gapless.planning.chains import Chain
from gapless.planning.systems import LinearSystem, SingularError

_BALANCED = 1e-12  # gains and losses that agree to this share are taken to cancel
_STEPS_TO_FIND_ANCHORS = 100
_LONG_TOUR = 1e3  # moves for each recurrent state; the busiest state's tour has at most 1
_WARM_UP_ROUNDS = 30
_LEAST_IMPROVEMENT = 1e-14  # relative, as is the next
_TIE = 1e-13
# Max needs three terms to get the bias right, and min must answer optimally in all those three.
_TERMS = {MIN: 4, MAX: 3}


def played_choices(table: Table, play: Ints) -> Flags:
    state = groups(table.first_choice)
    return np.arange(len(state)) == (table.first_choice[:-1] + play)[state]


class _Tours(NamedTuple):
    anchors: Flags  # one state in each recurrent class
    lengths: Floats  # [anchors], the moves that play expects to make until it is back


def _estimates_of_visits(closed: Table, states: Ints) -> Iterator[Floats]:
    """To the recurrent `states` of a chain, up to a factor. The quickest comes first."""
    from scipy import sparse

    mass = even = np.ones(len(states))
    if len(closed.reward) == len(states):  # on mere cycles, all states are as busy
        yield even
        return
    backward = transition_matrix(closed)[:, states].T
    for _ in range(_STEPS_TO_FIND_ANCHORS):
        mass = (mass + backward @ mass) / 2
    yield mass
    # Along a corridor, a few steps only pile the mass up where play slows down on its way.
    ending = 1 / (_STEPS_TO_FIND_ANCHORS * len(states))
    yield LinearSystem((1 + ending) * sparse.eye_array(len(states)) - backward).solve(even)


class LaurentSeries:
    """The terms of the series for `play`, each computed when it is first needed."""

    def __init__(self, table: Table, play: Ints) -> None:
        self._chain = keep_choices(table, played_choices(table, play))
        self._moving = ~terminal_states(table)
        self._reward = self._by_state(self._chain.mean_reward)
        self._class = components(self._chain)
        open_classes = self._class[self._moving][leaves(self._chain, self._class)]
        self._recurrent = self._moving & ~np.isin(self._class, open_classes)
        self._terms: list[Floats] = []
        self._parts: dict[bytes, Chain] = {}

    def term(self, index: int) -> Floats:
        while len(self._terms) <= index:
            self._terms.append(self._next_term())
        return self._terms[index]

    def classes(self) -> tuple[Ints, Flags]:
        """Each state's strongly connected component, and one often-visited state per closed one."""
        return self._class, self._anchors

    def gain_size(self) -> Floats:
        """The gains plus the losses per step, which sets the scale of the rounding error."""
        return self._gains_and_losses[0] + self._gains_and_losses[1]

    def total(self) -> Floats:
        """The total reward: ±inf where the gain is not 0, and NaN where it has no limit."""
        paying = self._recurrent & (self._reward != 0)
        if not paying.any():
            return self.term(1)
        gain = self.term(0)
        rises, falls, swings = (
            can_reach(self._chain, paying & (np.sign(self._class_gain) == sign))
            for sign in (1, -1, 0)
        )
        # The graph decides where it can, since a very unlikely gain underflows to 0.
        sign = np.where(np.abs(gain) > _BALANCED * self.gain_size(), np.sign(gain), np.nan)
        sign = np.where(rises != falls, np.where(rises, 1.0, -1.0), sign)
        return np.where(rises | falls | swings, sign * np.inf, self.term(1))

    def _next_term(self) -> Floats:
        if not self._terms:
            return self._gains_and_losses[0] - self._gains_and_losses[1]
        source = (self._reward if len(self._terms) == 1 else 0.0) - self._terms[-1]
        gathered = self._until_anchor(source)
        return gathered - self._eventual(self._class_mean(gathered))

    @cached_property
    def _gains_and_losses(self) -> tuple[Floats, Floats]:
        gain = self._class_gain
        return self._eventual(gain.clip(min=0)), self._eventual((-gain).clip(min=0))

    @cached_property
    def _class_gain(self) -> Floats:
        gain, paid = self._class_mean(self._reward), self._reward[self._recurrent]
        if paid.min(initial=0.0) == 0 or paid.max(initial=0.0) == 0:
            return gain
        size = self._class_mean(np.abs(self._reward))
        return np.where(np.abs(gain) > _BALANCED * size, gain, 0.0)

    def _class_mean(self, amount: Floats) -> Floats:
        """For each recurrent state, the long-run mean of `amount` in its class. Elsewhere 0."""
        if not amount[self._recurrent].any():
            return np.zeros(len(amount))
        by_class = np.zeros(len(amount))
        anchors, lengths = self._tours
        by_class[self._class[anchors]] = self._per_tour(amount, anchors) / lengths
        return by_class[self._class]

    def _per_tour(self, amount: Floats, anchors: Flags) -> Floats:
        """The expected sum of `amount` on the way from each anchor back to itself."""
        gathered = self._part(~anchors).gather(amount * self._recurrent)
        return (amount + self._by_state(transition_matrix(self._chain) @ gathered))[anchors]

    def _eventual(self, class_value: Floats) -> Floats:
        """The expected value of the class in which play settles, counting 0 if it ends."""
        if not class_value.any():
            return class_value
        settled = class_value[self._recurrent]
        if self._moving.all() and settled.min() == settled.max():
            return np.full(len(class_value), settled[0])
        transient = ~self._recurrent & can_reach(self._chain, class_value != 0)
        return self._part(transient).gather(np.zeros(len(class_value)), class_value)

    def _until_anchor(self, amount: Floats) -> Floats:
        # Classes in which there is nothing to gather need no anchor of their own.
        stops = self._anchors if amount[self._recurrent].any() else self._recurrent
        return self._part(~stops).gather(amount)

    def _part(self, moving: Flags) -> Chain:
        """The chain, stopped outside the `moving` states."""
        if (key := moving.tobytes()) not in self._parts:
            self._parts[key] = Chain(keep_states(self._chain, moving))
        return self._parts[key]

    @property
    def _anchors(self) -> Flags:
        return self._tours.anchors

    @cached_property
    def _tours(self) -> _Tours:
        """From a busy state in each recurrent class, as tours to a rare one are too long."""
        states, count, found = np.flatnonzero(self._recurrent), len(self._class), []
        for visits in _estimates_of_visits(keep_states(self._chain, self._recurrent), states):
            ranked, anchors = states[np.argsort(-visits, kind="stable")], np.zeros(count, np.bool_)
            anchors[ranked[np.unique(self._class[ranked], return_index=True)[1]]] = True
            with suppress(SingularError):
                found.append(_Tours(anchors, self._per_tour(np.ones(count), anchors)))
                if found[-1].lengths.max(initial=0.0) <= _LONG_TOUR * len(states):
                    break
        if not found:
            raise SingularError
        return min(found, key=lambda tours: tours.lengths.max(initial=0.0))

    def _by_state(self, by_choice: Floats) -> Floats:
        return totals(self._chain.first_choice, by_choice)


def optimal_strategies(table: Table) -> tuple[Floats, Ints]:
    """The total reward from each state, and an action for each state that attains it."""
    direct = towards(table, terminal_states(table))
    try:
        series, play = improved_strategies(table, _warmed_up(table, direct.copy()))
        return series.total(), play
    except SingularError:
        # Value iteration mistakes a very long delay for an escape, which direct play never does.
        series, play = improved_strategies(table, direct)
        return series.total(), play


def improved_strategies(
    table: Table, play: Ints, terms: int = _TERMS[MIN]
) -> tuple[LaurentSeries, Ints]:
    """Strategy iteration from `play`, comparing the first `terms` terms of the series."""
    threshold, tried = _LEAST_IMPROVEMENT, set[int]()
    while True:
        # Only rounding can bring a pair of strategies back, so ask more of an improvement.
        if (key := hash(play.tobytes())) in tried:
            tried, threshold = set(), 10 * threshold
        tried.add(key)
        series = LaurentSeries(table, play)
        improvement = _Comparison(table, play, series, threshold).first_improvement(terms)
        if improvement is None:
            return series, play
        play = _switched(table, play, improvement)


def staying(table: Table) -> Ints:
    """Play that is best within each end component, if no move may leave it.

    Beside the huge sum that a very rare exit lets play gather, a small steady gain is lost in the
    rounding. Strategy iteration cannot find it then, but keeps it if it starts from here.
    """
    inside = end_components(table, np.ones(len(table.mean_reward), np.bool_))[0]
    play = np.zeros(len(table.owner), np.int64)
    if inside.any():
        closed = keep_choices(table, inside)
        made = played_choices(closed, improved_strategies(closed, play)[1])
        chosen = np.flatnonzero(inside)[made]
        state = groups(table.first_choice)[chosen]
        play[state] = chosen - table.first_choice[state]
    return play


def _warmed_up(table: Table, play: Ints) -> Ints:
    """Good strategies, found cheaply. Nothing rests on how good they are."""
    order, from_zero = sweep_order(table), play.copy()
    if settle(table, order, np.zeros(len(play)), from_zero, 0.0, both_ways=True):
        return from_zero
    # From 0, news travels too slowly. Start from the values of `play` instead.
    for _ in range(_WARM_UP_ROUNDS):
        before, values = play.copy(), LaurentSeries(table, play).total()
        if not np.isfinite(values).all():
            break
        if settle(table, order, values, play, 0.0, both_ways=True) or np.array_equal(play, before):
            break
    return play


def towards(table: Table, targets: Flags) -> Ints:
    """Play that is likeliest to come a move nearer to one of `targets`."""
    distance = moves_to(table, targets)
    here = np.repeat(distance, np.diff(table.first_outcome[table.first_choice]))
    nearer = table.probability * (distance[table.next_state] < here)
    progress = np.add.reduceat(nearer, table.first_outcome[:-1])
    return _switched(table, np.zeros(len(distance), np.int32), progress)


def _switched(table: Table, play: Ints, merit: Floats) -> Ints:
    """`play`, with the choice of greatest merit in each state where one has any."""
    choices = np.flatnonzero(merit > 0)
    states = groups(table.first_choice)[choices]
    greatest = np.zeros(len(play))
    np.maximum.at(greatest, states, merit[choices])
    best = merit[choices] == greatest[states]
    states, first = np.unique(states[best], return_index=True)
    play = play.copy()
    play[states] = choices[best][first] - table.first_choice[states]
    return play


class _Comparison:
    """Every choice against the one that is played in its state."""

    def __init__(self, table: Table, play: Ints, series: LaurentSeries, threshold: float) -> None:
        self._table, self._series, self._threshold = table, series, threshold
        self._state = groups(table.first_choice)
        self._owner = table.owner[self._state]
        self._current = (table.first_choice[:-1] + play)[self._state]
        self._played = played_choices(table, play)

    def first_improvement(self, terms: int) -> Floats | None:
        """The merit of each switch to make next, or None if both strategies are optimal."""
        by_max = None
        for index, merit in enumerate(islice(self._merits(), terms)):
            if merit[self._owner == MIN].any():
                return merit * (self._owner == MIN)
            if by_max is None and index < _TERMS[MAX] and merit.any():
                by_max = merit
                if self._played[self._owner == MIN].all():
                    break
        return by_max

    def _merits(self) -> Iterator[Floats]:
        """For each term, what choices gain in it that tie in all the terms before."""
        tied = np.ones(len(self._state), np.bool_)
        for index in range(_TERMS[MIN]):
            if index == 2:
                if not (self._gains_by_stalling(tied, MAX) or self._gains_by_stalling(tied, MIN)):
                    return
                # Elsewhere delay changes no total, and the longest delay can be astronomical.
                tied = end_components(self._table, tied)[0] | self._played
            advantage, size = self._advantage(index)
            better = tied & (advantage > self._threshold * size)
            yield np.where(better, advantage, 0.0)
            tied &= ~better & (advantage >= -_TIE * size)

    def _advantage(self, index: int) -> tuple[Floats, Floats]:
        """How much better each choice is for its owner in one term, and the scale of rounding."""
        matrix, term = transition_matrix(self._table), self._series.term(index)
        reward = self._table.mean_reward * (index == 1)
        merit = self._owner * (reward + matrix @ term)
        scale = matrix @ self._series.gain_size() if index == 0 else np.abs(term).max()
        size = np.abs(reward) + scale
        return merit - merit[self._current], size + size[self._current]

    def _gains_by_stalling(self, tied: Flags, player: int) -> bool:
        """Whether `player` can keep play going among ties, and so put off a loss for ever."""
        bias = self._series.term(1)
        losing = player * bias[self._state] < -_TIE * np.abs(bias).max()
        options = tied & (self._owner == player) & ~self._played
        if not (losing.any() and options.any()):
            return False
        inside, component = end_components(self._table, options | self._played)
        component = component[self._state]
        return bool(np.isin(component[inside & options], component[inside & losing]).any())
