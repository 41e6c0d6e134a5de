"""Evaluates stationary policies, by solving the linear system of the Markov chain that they make.

One strongly connected component is solved at a time. States are eliminated without any subtraction
(Grassmann, Taksar and Heyman 1985). That keeps full accuracy even where leaving a component takes
10¹⁰⁰ steps, which defeats value iteration and ordinary Gaussian elimination. A component too large
for this goes to a sparse solver.
"""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, items, offsets, totals
from gapless._base.compiled import kernel, light_entry
from gapless._base.errors import ProblemError
from gapless.model.graph import terminal_states, transition_matrix
from gapless.model.policy import Policy
from gapless.model.table import Table
from gapless.planning.backup import Order, sweep_order

if TYPE_CHECKING:
    from scipy import sparse
    from scipy.sparse.linalg import SuperLU

_STATES_FOR_DIRECT_SOLVE = 2_000
_KRYLOV_ITERATIONS = 300
REFINEMENTS = 3  # one solution may be good to five digits only, so its residual is solved again
ELIMINATED_GROUP = 1_000  # states in a component that is always solved by elimination
_MOST_OPERATIONS = 3e9
_MOST_ENTRIES = 3e7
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
    for _ in range(REFINEMENTS):
        values[states] += system.solve(table.mean_reward[choice] - matrix @ values[states])
    return values


class SingularError(ProblemError):
    """Play lasts so long that floating point cannot tell it from play that never ends."""

    def __init__(
        self,
        message: str = "Play can last so long that its value cannot be computed in floating "
        "point. Give a horizon, or a lower discount.",
    ) -> None:
        super().__init__(message)


class LinearSystem:
    """Solves matrix·x = b, for the sparse matrix of a chain and any number of b.

    Well-mixed chains fill a factorisation in but suit Krylov methods, and long thin ones do the
    opposite. So a large system tries the one, and falls back on the other.
    """

    def __init__(self, matrix: "sparse.sparray") -> None:
        self._matrix = matrix
        self._iterative = matrix.shape[0] > _STATES_FOR_DIRECT_SOLVE

    def solve(self, target: Floats) -> Floats:
        if not target.any():
            return target
        if self._iterative and (found := self._iterate(target)) is not None:
            return found
        self._iterative = False
        return self._factors.solve(target)

    def _iterate(self, target: Floats) -> Floats | None:
        from scipy.sparse.linalg import bicgstab

        scale = np.abs(target).max()  # the method's tests for breakdown are absolute
        with np.errstate(all="ignore"):
            found, _ = bicgstab(self._matrix, target / scale, rtol=1e-8, maxiter=_KRYLOV_ITERATIONS)
            residual = np.abs(self._matrix @ found - target / scale).max()
        return scale * found if residual <= 1e-5 else None

    @cached_property
    def _factors(self) -> "SuperLU":
        from scipy.sparse.linalg import splu

        try:
            return splu(self._matrix.tocsc())
        except RuntimeError as error:
            raise SingularError from error


class _Work(NamedTuple):
    """Room for the equations of one group of states."""

    position: Ints  # [all states], a state's place in the group, or -1
    band: Floats  # flat; row i holds the chances of going from i to i − width, …, i + width
    leaving: Floats  # [group], the chance of leaving the group
    gathered: Floats  # [group]


def gather(chain: Table, amount: Floats, values: Floats) -> Floats:
    """Set `values` to the expected sum of `amount` until a terminal state, plus the value there."""
    chain = chain._replace(mean_reward=amount[~terminal_states(chain)])
    order, group = sweep_order(chain), 0
    work = _work(len(values), ELIMINATED_GROUP, ELIMINATED_GROUP)
    while (group := _small_groups(chain, order, group, work, values)) < len(order.first) - 1:
        _large_group(chain, order.states[order.first[group] : order.first[group + 1]], values)
        group += 1
    if not np.abs(values).max() < _LARGEST_SUM:
        raise SingularError
    return values


def _work(states: int, size: int, width: int) -> _Work:
    band = np.empty(size * (2 * width + 1))
    return _Work(np.full(states, -1, np.int64), band, np.empty(size), np.empty(size))


def _large_group(chain: Table, states: Ints, values: Floats) -> None:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    within = _moves_within(chain, states)
    order = reverse_cuthill_mckee(within)
    width = int(np.abs(np.subtract(*np.argsort(order)[np.array(within.tocoo().coords)])).max())
    if len(states) * width**2 <= _MOST_OPERATIONS and len(states) * width <= _MOST_ENTRIES:
        states = states[order]
        whole = Order(states, np.array([0, len(states)]))
        _small_groups(chain, whole, 0, _work(len(values), len(states), width), values)
    else:
        _solve_sparse(chain, states, within, values)


def _outcomes(chain: Table, states: Ints) -> tuple[Ints, Ints, Floats]:
    """For each move to another state: its source's place in `states`, its target and chance."""
    choice = chain.first_choice[states]
    outcome = items(chain.first_outcome, choice)
    row = np.repeat(np.arange(len(states)), np.diff(chain.first_outcome)[choice])
    moves = chain.next_state[outcome] != states[row]
    return row[moves], chain.next_state[outcome[moves]], chain.probability[outcome[moves]]


def _moves_within(chain: Table, states: Ints) -> "sparse.csr_array":
    from scipy import sparse

    row, target, chance = _outcomes(chain, states)
    column = np.searchsorted(states, target).clip(max=len(states) - 1)
    inside = states[column] == target
    return sparse.csr_array((chance[inside], (row[inside], column[inside])), (len(states),) * 2)


def _solve_sparse(chain: Table, states: Ints, within: "sparse.csr_array", values: Floats) -> None:
    """Residuals are sums of differences, so that a row that sums to 1 − 10⁻¹⁶ does not leak."""
    from scipy import sparse

    row, target, chance = _outcomes(chain, states)
    system = LinearSystem(sparse.diags_array(np.bincount(row, chance)) - within)
    for _ in range(REFINEMENTS):
        drift = np.bincount(row, chance * (values[target] - values[states][row]))
        correction = system.solve(chain.mean_reward[chain.first_choice[states]] + drift)
        values[states] += correction
    if not np.abs(correction).max() <= 1e-6 * np.abs(values[states]).max():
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
