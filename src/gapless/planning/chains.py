"""Evaluates stationary policies, by solving the linear system of the Markov chain that they make.

One strongly connected component is solved at a time. States are eliminated without any subtraction
(Grassmann, Taksar and Heyman 1985). That keeps full accuracy even where leaving a component takes
10¹⁰⁰ steps, which defeats value iteration and ordinary Gaussian elimination. A component too large
for this goes to a sparse solver.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, items, offsets, totals
from gapless._base.compiled import kernel, light_entry
from gapless.model.graph import terminal_states, transition_matrix
from gapless.model.policy import Policy
from gapless.model.table import Table
from gapless.planning.backup import Order, sweep_order
from gapless.planning.systems import NARROW_BAND, LinearSystem, SingularError

_REFINEMENTS = 3  # one solution may be good to five digits only, so its residual is solved again
ELIMINATED_GROUP = 1_000  # states in a component that is always solved by elimination
_MOST_OPERATIONS = 3e9
_MOST_ENTRIES = 3e7
_ACCURATE, _USABLE = 1e-11, 1e-6  # the last refinement, as a share of the values
_LARGEST_SUM = 1e300  # leaves room to add two


def restrict(table: Table, policy: Policy | None) -> Table:
    """`table`, with the choices of each state that `policy` covers mixed into one."""
    if policy is None:
        return table
    open_states = np.flatnonzero(~policy.defined)
    free = items(table.first_choice, open_states)
    node, played, probability = policy.rows()
    order = np.argsort(np.r_[free, played], kind="stable")
    choice = np.r_[free, played][order]
    share = np.r_[np.ones(len(free)), probability][order]
    opens_choice = np.r_[np.ones(len(free), np.bool_), np.diff(node, prepend=-1) != 0][order]

    first_part = np.r_[np.flatnonzero(opens_choice), len(choice)]
    sizes = np.diff(table.first_outcome)[choice]
    outcome = items(table.first_outcome, choice)
    return Table(
        table.owner,
        offsets(np.where(policy.defined, 1, np.diff(table.first_choice))),
        offsets(sizes)[first_part],
        totals(first_part, share * table.mean_reward[choice]),
        table.next_state[outcome],
        table.probability[outcome] * np.repeat(share, sizes),
        table.reward[outcome],
    )


def chain_values(table: Table, play: Ints, discount: float, moving: Flags, guess: Floats) -> Floats:
    """Solve V = r + γ·P·V for the actions `play`, with V = 0 outside the `moving` states.

    The caller checks the residual: no bound rests on this solution being accurate.
    """
    from scipy import sparse

    states = np.flatnonzero(moving)
    choice = table.first_choice[states] + play[states]
    matrix = sparse.eye_array(len(states)) - discount * transition_matrix(table)[choice][:, states]
    values = guess * moving
    system = LinearSystem(matrix)
    for _ in range(_REFINEMENTS):
        values[states] += system.solve(table.mean_reward[choice] - matrix @ values[states])
    return values


class _Work(NamedTuple):
    """Room for the equations of one group of states."""

    position: Ints  # [all states], a state's place in the group, or -1
    band: Floats  # flat; row i holds the chances of going from i to i − width, …, i + width
    leaving: Floats  # [group], the chance of leaving the group
    gathered: Floats  # [group]


class Chain:
    """A table with at most one choice in each state. What one sum needs is kept for the next."""

    def __init__(self, table: Table) -> None:
        self._table, self._order = table, sweep_order(table)
        self._work = _work(len(table.owner), ELIMINATED_GROUP, ELIMINATED_GROUP)
        self._large: dict[int, _LargeGroup] = {}

    def gather(self, amount: Floats, values: Floats | None = None) -> Floats:
        """The expected sum of `amount` until a terminal state, plus its entry in `values`."""
        values = np.zeros(len(amount)) if values is None else values.copy()
        paying = self._table._replace(mean_reward=amount[~terminal_states(self._table)])
        (states, first), group = self._order, 0
        while (group := _small_groups(paying, self._order, group, self._work, values)) < len(
            first
        ) - 1:
            if group not in self._large:
                self._large[group] = _LargeGroup(paying, states[first[group] : first[group + 1]])
            self._large[group].solve(paying, values)
            group += 1
        if not np.abs(values).max() < _LARGEST_SUM:
            raise SingularError
        return values


def _work(states: int, size: int, width: int) -> _Work:
    band = np.empty(size * (2 * width + 1))
    return _Work(np.full(states, -1, np.int64), band, np.empty(size), np.empty(size))


class _LargeGroup:
    """A sparse solver takes it unless its band is narrow. Elimination steps in if that fails."""

    def __init__(self, chain: Table, states: Ints) -> None:
        from scipy import sparse
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        choice, count = chain.first_choice[states], len(states)
        outcome = items(chain.first_outcome, choice)
        row = np.repeat(np.arange(count), np.diff(chain.first_outcome)[choice])
        moves = chain.next_state[outcome] != states[row]
        self._states, self._row = states, row[moves]
        self._target, self._chance = (
            chain.next_state[outcome[moves]],
            chain.probability[outcome[moves]],
        )
        column = np.searchsorted(states, self._target).clip(max=count - 1)
        inside = states[column] == self._target
        cells = self._row[inside], column[inside]
        self._within: Any = sparse.csr_array((self._chance[inside], cells), (count, count))
        order = reverse_cuthill_mckee(self._within)
        place = np.argsort(order)
        self._banded = Order(states[order], np.array([0, count]))
        self._width = int(np.abs(place[cells[0]] - place[cells[1]]).max())
        self._has_room = count * self._width <= min(_MOST_ENTRIES, _MOST_OPERATIONS / self._width)
        self._eliminates = self._has_room and self._width <= NARROW_BAND

    def solve(self, chain: Table, values: Floats) -> None:
        if not self._eliminates:
            try:
                return self._refine(chain, values)
            except SingularError:
                if not self._has_room:
                    raise
                self._eliminates = True
        work = _work(len(values), len(self._states), self._width)
        _small_groups(chain, self._banded, 0, work, values)

    @cached_property
    def _system(self) -> LinearSystem:
        from scipy import sparse

        moving = sparse.diags_array(np.bincount(self._row, self._chance))
        is_thin = self._width**2 <= 4 * len(self._states)  # no thicker than a square
        return LinearSystem(moving - self._within, direct=is_thin)

    def _refine(self, chain: Table, values: Floats) -> None:
        """Residuals are sums of differences, so that a row that sums to 1 − 10⁻¹⁶ does not leak."""
        states, row = self._states, self._row
        paid = chain.mean_reward[chain.first_choice[states]]
        values[states] = 0.0
        for _ in range(_REFINEMENTS):
            drift = np.bincount(row, self._chance * (values[self._target] - values[states][row]))
            correction = self._system.solve(paid + drift)
            values[states] += correction
        # Where elimination can step in, nothing short of its accuracy will do.
        accuracy = _ACCURATE if self._has_room else _USABLE
        if not np.abs(correction).max() <= accuracy * np.abs(values[states]).max():
            raise SingularError


@light_entry
def _small_groups(chain: Table, order: Order, begin: int, work: _Work, values: Floats) -> int:
    """Solve the groups from `begin` on. Returns the first that `work` has no room for."""
    for group in range(begin, len(order.first) - 1):
        states = order.states[order.first[group] : order.first[group + 1]]
        if len(states) > len(work.leaving):
            return group
        for place, state in enumerate(states):
            work.position[state] = place
        width = _bandwidth(chain, states, work)
        _write_equations(chain, states, width, work, values)
        _eliminate(len(states), width, work)
        _substitute_back(states, width, work, values)
        for state in states:
            work.position[state] = -1
    return len(order.first) - 1


@kernel
def _bandwidth(chain: Table, states: Ints, work: _Work) -> int:
    width = 0
    for row, state in enumerate(states):
        choice = chain.first_choice[state]
        for target in chain.next_state[
            chain.first_outcome[choice] : chain.first_outcome[choice + 1]
        ]:
            if work.position[target] >= 0:
                width = max(width, abs(work.position[target] - row))
    return width


@kernel
def _origin(row: int, width: int) -> int:
    """`band[_origin(row, width) + column]` is the chance of going from `row` to `column`."""
    return 2 * width * row + width


@kernel
def _write_equations(chain: Table, states: Ints, width: int, work: _Work, values: Floats) -> None:
    for at in range(len(states) * (2 * width + 1)):
        work.band[at] = 0.0
    for row, state in enumerate(states):
        choice = chain.first_choice[state]
        work.leaving[row], work.gathered[row] = 0.0, chain.mean_reward[choice]
        for outcome in range(chain.first_outcome[choice], chain.first_outcome[choice + 1]):
            target, chance = chain.next_state[outcome], chain.probability[outcome]
            if work.position[target] >= 0:
                work.band[_origin(row, width) + work.position[target]] += chance
            else:
                work.leaving[row] += chance
                work.gathered[row] += chance * values[target]


@kernel
def _later(row: int, width: int, pivot: int, stop: int) -> slice:
    """Where the band holds the chances of going from `row` to the states after `pivot`."""
    return slice(_origin(row, width) + pivot + 1, _origin(row, width) + stop)


@kernel
def _eliminate(size: int, width: int, work: _Work) -> None:
    """Route every move into each state on to where that state leads, apart from itself."""
    for pivot in range(size):
        stop = min(size, pivot + width + 1)
        onward = work.band[_later(pivot, width, pivot, stop)]
        moving = 0.0
        for chance in onward:
            moving += chance
        moving += work.leaving[pivot]  # 1 − the chance of a loop, without the minus
        work.leaving[pivot] /= moving
        work.gathered[pivot] /= moving
        for column in range(len(onward)):
            onward[column] /= moving
        for row in range(pivot + 1, stop):
            chance = work.band[_origin(row, width) + pivot]
            if chance != 0.0:
                work.leaving[row] += chance * work.leaving[pivot]
                work.gathered[row] += chance * work.gathered[pivot]
                routed = work.band[_later(row, width, pivot, stop)]
                for column in range(len(onward)):
                    routed[column] += chance * onward[column]


@kernel
def _substitute_back(states: Ints, width: int, work: _Work, values: Floats) -> None:
    for row in range(len(states) - 1, -1, -1):
        onward = work.band[_later(row, width, row, min(len(states), row + width + 1))]
        total = work.gathered[row]
        for column in range(len(onward)):
            total += onward[column] * work.gathered[row + 1 + column]
        work.gathered[row] = values[states[row]] = total
