"""Speeds up value iteration by guessing its limit. No bound rests on the guess.

Suppose that every state kept the action of the last sweep. The change d that is still to come would
then solve the linear system d = residual + P·d. A move with one outcome only copies another
unknown, and most moves in a model checker's table are such, so they are substituted away. The rest
is solved roughly by BiCGSTAB (van der Vorst 1992), with Gauss–Seidel sweeps for its products. That
fails where play drifts one way, as to the goal on a grid, but plain sweeps do well there. Where
both are too slow, as along a corridor, `add_exact_guess` solves the same system from Python.
"""

from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints
from gapless._base.compiled import kernel, unsigned
from gapless.planning.systems import LinearSystem, SingularError

LARGEST_VALUE = 1e250  # so that no overflow is taken for an infinite value
_MOST_ITERATIONS, _SWEEPS_IN_A_PRODUCT = 24, 4
_FAR = 0.5  # the share of the residual that plain sweeps may leave, and still be worth going on
_LEAK, _LEAST_LEAK = 1e-7, 1e-13  # keep the system regular where play goes on for ever
_AGES, _ROUNDING = 1e11, 1e-8  # a number of moves, and a residual as a share of the values
_UNSEEN, _ON_PATH = 2**32 - 1, 2**32 - 2


class Moves(NamedTuple):
    """For each choice, the transitions that stay in its strongly connected component."""

    first: Ints  # uint32 [choices + 1]
    row: Ints  # uint32 [moves]: the next state's first row. Each state has two, for its two ends.
    chance: Floats  # [moves]


class Lookahead(NamedTuple):
    chosen: Ints  # uint32 [rows], the choice that gave each row its value in the last sweep
    moved: Floats  # [rows], how far that sweep moved it
    # Each row's d is its `offset`, plus `factor` times the unknown that is its `source`.
    source: Ints  # uint32 [rows]
    factor: Floats  # [rows]
    offset: Floats  # [rows]
    path: Ints  # uint32 [rows], rows that wait for the one that they copy
    kept: Ints  # uint32 [unknowns], the row of each
    system: Moves  # by unknown
    residual: Floats  # [unknowns]
    vectors: Floats  # [7, unknowns]: the solution, and room for the iteration

    @staticmethod
    def room(rows: int, moves: int) -> "Lookahead":
        chosen, source, path, kept = np.empty((4, rows), np.uint32)
        moved, factor, offset, residual = np.empty((4, rows))
        system = Moves(np.zeros(rows + 1, np.uint32), np.empty(moves, np.uint32), np.empty(moves))
        vectors = np.zeros((7, rows))
        return Lookahead(
            chosen, moved, source, factor, offset, path, kept, system, residual, vectors
        )


@kernel
def pose(ahead: Lookahead, moves: Moves, rows: int) -> int:
    """Write the system. Returns how many unknowns it has."""
    unknowns = 0
    for row in range(unsigned(rows)):
        choice = ahead.chosen[row]
        count = moves.first[choice + unsigned(1)] - moves.first[choice]
        ahead.source[row] = unknowns if count > 1 else _UNSEEN if count == 1 else 0
        ahead.factor[row], ahead.offset[row], ahead.kept[unsigned(unknowns)] = count > 1, 0.0, row
        unknowns += count > 1
    for row in range(rows):
        if ahead.source[unsigned(row)] == _UNSEEN:
            unknowns = _follow_copies(ahead, moves, row, unknowns)
    _write_system(ahead, moves, unknowns)
    return unknowns


@kernel
def add_rough_guess(
    ahead: Lookahead, unknowns: int, values: Floats, aim: float, plain: bool
) -> bool:
    """Returns whether BiCGSTAB cut the residual to the share `aim`, or `plain` sweeps got far."""
    left = _sweep_plainly(ahead, unknowns, aim) if plain else _iterate(ahead, unknowns, aim)
    for row in range(unsigned(len(values) if plain or left < 1 else 0)):
        change = ahead.offset[row] + ahead.factor[row] * ahead.vectors[0, ahead.source[row]]
        if abs(values[row] + change) < LARGEST_VALUE:
            values[row] += change
    return not left > (_FAR if plain else aim)


def posed_system(ahead: Lookahead, unknowns: int, direct: bool) -> LinearSystem:
    from scipy import sparse

    first = ahead.system.first[: unknowns + 1]
    entries = ahead.system.chance[: first[-1]], ahead.system.row[: first[-1]], first
    moves = sparse.csr_array(entries, (unknowns, unknowns))
    return LinearSystem((1 + _LEAST_LEAK) * sparse.eye_array(unknowns) - moves, direct=direct)


def add_exact_guess(ahead: Lookahead, system: LinearSystem, unknowns: int, values: Floats) -> None:
    residual = ahead.residual[:unknowns]
    change, largest = system.solve(residual), np.abs(residual).max()
    if largest < min(np.abs(change).max() / _AGES, _ROUNDING * np.abs(values).max()):
        raise SingularError  # ties let play wander until rounding alone decides the width
    rows = slice(len(values))
    guess = values + (ahead.offset[rows] + ahead.factor[rows] * change[ahead.source[rows]])
    np.copyto(values, guess, where=np.abs(guess) < LARGEST_VALUE)


@kernel
def _read(ahead: Lookahead, moves: Moves, row: int, move: int) -> tuple[int, float]:
    """The row that `move` reads, and its offset. If it was swept later, that includes its move."""
    read = unsigned(moves.row[move] + row % 2)
    return read, ahead.offset[read] + (ahead.moved[read] if read > unsigned(row) else 0.0)


@kernel
def _follow_copies(ahead: Lookahead, moves: Moves, row: int, unknowns: int) -> int:
    """Give `row` its source, and each row on the way there. A cycle of copies gets a new one."""
    depth = 0
    while ahead.source[unsigned(row)] == _UNSEEN:
        ahead.source[unsigned(row)], ahead.path[unsigned(depth)] = _ON_PATH, row
        row, depth = moves.row[moves.first[ahead.chosen[unsigned(row)]]] + row % 2, depth + 1
    if ahead.source[unsigned(row)] == _ON_PATH:
        ahead.source[row], ahead.factor[row], ahead.kept[unknowns] = unknowns, 1.0, row
        unknowns += 1
    for at in range(depth - 1, -1, -1):
        copy = ahead.path[unsigned(at)]
        if ahead.source[copy] == _ON_PATH:
            move = moves.first[ahead.chosen[copy]]
            (read, offset), chance = _read(ahead, moves, copy, move), moves.chance[move]
            ahead.source[copy], ahead.factor[copy] = ahead.source[read], chance * ahead.factor[read]
            ahead.offset[copy] = chance * offset
    return unknowns


@kernel
def _write_system(ahead: Lookahead, moves: Moves, unknowns: int) -> None:
    system, size = ahead.system, unsigned(0)
    for at in range(unsigned(unknowns)):
        row, residual = ahead.kept[at], 0.0
        choice = ahead.chosen[row]
        for move in range(moves.first[choice], moves.first[choice + unsigned(1)]):
            (read, offset), chance = _read(ahead, moves, row, move), moves.chance[move]
            residual += chance * offset
            system.row[size], system.chance[size] = ahead.source[read], chance * ahead.factor[read]
            size += unsigned(1)
        system.first[at + unsigned(1)], ahead.residual[at] = size, residual


@kernel
def _iterate(ahead: Lookahead, unknowns: int, aim: float) -> float:
    """Solves x − G·x = b, where the sweeps take x to G·x + b. Returns the share of b left."""
    system, vectors, size = ahead.system, ahead.vectors, unsigned(unknowns)
    x, r, p, v, t = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    b, swept, scale, rho = vectors[5], vectors[6], 0.0, 0.0
    x[0] = 0.0
    for at in range(size):
        x[at] = b[at] = 0.0
        scale = max(scale, abs(ahead.residual[at]))
    if not 0 < scale < LARGEST_VALUE:
        return 0.0
    _sweeps(system, ahead.residual, 1 / scale, b, size)
    for at in range(size):
        r[at] = p[at] = swept[at] = b[at]
        rho += b[at] * b[at]
    first = left = rho
    for _ in range(_MOST_ITERATIONS):
        alpha = rho / _product(ahead, p, v, b, size)[0]
        for at in range(size):
            r[at] = swept[at] = r[at] - alpha * v[at]
        along, square = _product(ahead, r, t, r, size)
        omega, earlier, rho, left = along / (square + 1e-300), rho, 0.0, 0.0
        for at in range(size):
            x[at] += scale * (alpha * p[at] + omega * r[at])
            r[at] -= omega * t[at]
            rho, left = rho + b[at] * r[at], left + r[at] * r[at]
        if not left > aim * aim * first:
            break
        beta = rho / earlier * alpha / omega
        for at in range(size):
            p[at] = swept[at] = r[at] + beta * (p[at] - omega * v[at])
    return np.sqrt(left / first)


@kernel
def _sweep_plainly(ahead: Lookahead, unknowns: int, aim: float) -> float:
    """Returns the change that the last few sweeps made, as a share of that of the first."""
    x, before, size = ahead.vectors[0], ahead.vectors[1], unsigned(unknowns)
    first = change = 0.0
    for at in range(size):
        x[at] = before[at] = 0.0
    for stretch in range(_MOST_ITERATIONS):
        _sweeps(ahead.system, ahead.residual, 1.0, x, size)
        change = 0.0
        for at in range(size):
            change, before[at] = change + abs(x[at] - before[at]), x[at]
        first = first if stretch else change
        if not change > aim * first:
            break
    return change / first


@kernel
def _sweeps(system: Moves, paid: Floats, weight: float, x: Floats, size: int) -> None:
    for _ in range(_SWEEPS_IN_A_PRODUCT):
        for at in range(size):
            total = weight * paid[at]
            for move in range(system.first[at], system.first[at + unsigned(1)]):
                total += system.chance[move] * x[system.row[move]]
            x[at] = total


@kernel
def _product(
    ahead: Lookahead, x: Floats, y: Floats, other: Floats, size: int
) -> tuple[float, float]:
    """Sets y to x − G·x, from a copy of x in the last vector. Returns y·other and y·y."""
    swept, along, square = ahead.vectors[6], 0.0, 0.0
    _sweeps(ahead.system, ahead.residual, 0.0, swept, size)
    for at in range(size):
        y[at] = x[at] - (1 - _LEAK) * swept[at]
        along, square = along + y[at] * other[at], square + y[at] * y[at]
    return along, square
