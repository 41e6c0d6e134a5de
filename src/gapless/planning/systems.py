"""Solves the sparse linear system of a large Markov chain, in about the time of the better method.

Well-mixed chains suit Krylov methods but fill a factorisation in, and long thin ones do the
opposite. Either method can take thousands of times as long as the other. The cost of factorising
can be counted beforehand, so the iteration goes on until it has cost a fair part of that.

No bound rests on these solutions being accurate. SciPy is imported only once a system is solved.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints
from gapless._base.compiled import entry, unsigned
from gapless._base.errors import ProblemError
from gapless._base.limits import free_memory

NARROW_BAND = 32  # in which plain elimination is as fast as any
_SMALL = 500  # unknowns that are quick to factorise, however they fill in
_FIRST_ITERATIONS, _MOST_ITERATIONS = 16, 100_000
_AIMED_RESIDUAL, _ACCEPTED_RESIDUAL = 1e-8, 1e-6
# Costs are in operations of a factorisation.
_COST_OF_A_PRODUCT = 60  # for each entry of the matrix, in one iteration
_COST_OF_FILL, _BYTES_OF_FILL = 100, 40  # for each entry of the lower factor
# A chain's matrix is diagonally dominant, so it needs no pivoting, which would add to the fill.
_NO_PIVOTING = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}


class SingularError(ProblemError):
    """Play lasts so long that floating point cannot tell it from play that never ends."""

    def __init__(
        self,
        message: str = "Play can last so long that its value cannot be computed in floating "
        "point. Give a horizon, or a lower discount.",
    ) -> None:
        super().__init__(message)


class _Rows(NamedTuple):
    first: Ints  # int32 [unknowns + 1]
    column: Ints  # int32 [entries]
    value: Floats  # [entries]

    @staticmethod
    def of(matrix: Any) -> "_Rows":
        return _Rows(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data)


class _Band(NamedTuple):
    """The factors of a matrix that is narrow once it is put in order, as that of a corridor is."""

    order: Ints
    width: int
    factors: Floats
    pivots: Ints

    @staticmethod
    def of(matrix: Any) -> "_Band | None":
        from scipy.linalg import lapack
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        order, cells = reverse_cuthill_mckee(matrix), matrix.tocoo()
        place = np.empty(len(order), np.int64)
        place[order] = np.arange(len(order))
        row, column = place[cells.row], place[cells.col]
        if (width := int(np.abs(row - column).max())) > NARROW_BAND:
            return None
        band = np.zeros((len(order), 3 * width + 1))
        np.add.at(band, (row, 2 * width + column - row), cells.data)
        factors, pivots, zero_at = lapack.dgbtrf(band.T, width, width, overwrite_ab=True)
        if zero_at:
            raise SingularError
        return _Band(order, width, factors, pivots)

    def solve(self, target: Floats) -> Floats:
        from scipy.linalg import lapack

        order, width, factors, pivots = self
        solution = np.empty(len(target))
        solution[order] = lapack.dgbtrs(factors, width, width, target[order], pivots, trans=1)[0]
        return solution


class LinearSystem:
    """Solves matrix·x = b for any number of b.

    Where a caller knows that matrices like this one are best factorised, it says `direct`.
    """

    def __init__(self, matrix: Any, *, direct: bool = False) -> None:
        self._matrix, self._spent = matrix.tocsr(), 0.0
        self.direct = direct or matrix.shape[0] <= _SMALL

    def solve(self, target: Floats) -> Floats:
        if not target.any():
            return target
        if self._band is not None:
            return self._band.solve(target)
        if not self.direct and (found := self._iterate(target)) is not None:
            return found
        self.direct = True
        order, solution = self._elimination_order, np.empty(len(target))
        solution[order] = self._factors.solve(target[order])
        return solution

    @property
    def is_cheap(self) -> bool:
        """Whether it is so small or so narrow that a solution costs no more than some sweeps."""
        return self._matrix.shape[0] <= _SMALL or self._band is not None

    @cached_property
    def _band(self) -> "_Band | None":
        return None if self._matrix.shape[0] <= _SMALL else _Band.of(self._matrix)

    def _iterate(self, target: Floats) -> Floats | None:
        """BiCGSTAB in ever longer stretches. Returns None once factorising is the better bet."""
        from scipy.sparse.linalg import bicgstab

        scale = np.abs(target).max()  # the method's tests for breakdown are absolute
        matrix, aim, iterations = self._matrix, target / scale, _FIRST_ITERATIONS
        # It breaks down if its first residual is sparse, as when all play starts in one state.
        best, least = _ACCEPTED_RESIDUAL * np.random.default_rng(0).random(len(aim)), np.inf
        while iterations <= _MOST_ITERATIONS:
            with np.errstate(all="ignore"):
                found, _ = bicgstab(
                    matrix, aim, best, rtol=_AIMED_RESIDUAL, maxiter=iterations, M=self._smoother
                )
                residual = np.abs(matrix @ found - aim).max()
            if residual <= _ACCEPTED_RESIDUAL:
                return scale * found
            if residual < least:
                best, least = found, residual
            self._spent += _COST_OF_A_PRODUCT * iterations * matrix.nnz
            iterations *= 2
            if 4 * self._spent > self._cost_of_factors:
                return None
        if self._cost_of_factors == np.inf:
            raise SingularError
        return None

    @cached_property
    def _smoother(self) -> Any:
        """A Gauss–Seidel sweep there and back, which alone solves any part that has no cycle."""
        from scipy.sparse import csgraph, linalg

        component = csgraph.connected_components(self._matrix, connection="strong")[1]
        rows, order = _Rows.of(self._matrix), np.argsort(component, kind="stable")
        there_and_back, diagonal = np.r_[order, order[::-1]], self._matrix.diagonal()

        def smoothed(target: Floats) -> Floats:
            solution = np.zeros(len(target))
            _relax(rows, 1 / diagonal, there_and_back, target, solution)
            return solution

        return linalg.LinearOperator(self._matrix.shape, smoothed, dtype=np.float64)

    @cached_property
    def _elimination_order(self) -> Ints:
        """SciPy gives SuperLU's order only with factors, so it is asked for nearly empty ones."""
        from scipy import sparse
        from scipy.sparse.linalg import spilu

        count = self._matrix.shape[0]
        if count <= _SMALL:
            return np.arange(count)
        links = abs(self._matrix) + abs(self._matrix.T)
        regular = (links + sparse.diags_array(1 + links.sum(axis=0))).tocsc()
        factors = spilu(regular, drop_tol=1, fill_factor=1, panel_size=1, relax=1, **_NO_PIVOTING)
        return np.argsort(factors.perm_c)

    @cached_property
    def _ordered(self) -> Any:
        return self._matrix[self._elimination_order][:, self._elimination_order]

    @cached_property
    def _cost_of_factors(self) -> float:
        """Infinite if they would not fit in memory."""
        pattern, count = abs(self._ordered) + abs(self._ordered.T), self._matrix.shape[0]
        heights, (parent, seen) = np.zeros(count), np.full((2, count), -1)
        room = free_memory() / _BYTES_OF_FILL
        if not _count_fill(_Rows.of(pattern.tocsr()), parent, seen, heights, room):
            return np.inf
        return float(np.sum(heights * (heights + _COST_OF_FILL)))

    @cached_property
    def _factors(self) -> Any:
        from scipy.sparse.linalg import splu

        try:
            return splu(self._ordered.tocsc(), "NATURAL", panel_size=4, **_NO_PIVOTING)
        except RuntimeError as error:
            raise SingularError from error


@entry
def _relax(rows: _Rows, share: Floats, order: Ints, target: Floats, solution: Floats) -> None:
    for row in order:
        residual = target[row]
        for at in range(unsigned(rows.first[row]), unsigned(rows.first[row + 1])):
            residual -= rows.value[at] * solution[np.uint32(rows.column[at])]
        solution[row] += share[row] * residual


@entry
def _count_fill(rows: _Rows, parent: Ints, seen: Ints, heights: Floats, room: float) -> bool:
    """Count the entries in each column of a symmetric matrix's factor, if there is `room` for all.

    A row of the factor holds each column on the way up the elimination tree from the row's entries.
    """
    for row in range(len(parent)):
        seen[row] = row
        for at in range(rows.first[row], rows.first[row + 1]):
            column = np.int64(rows.column[at])
            while column < row and seen[column] != row:
                seen[column], heights[column], room = row, heights[column] + 1, room - 1
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
        if room < 0:
            return False
    return True
