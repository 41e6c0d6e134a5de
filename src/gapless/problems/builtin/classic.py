"""Standard test problems: a bandit, RiverSwim, Deep Sea and tic-tac-toe."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from gapless._base.arrays import Flags, Ints
from gapless._base.limits import require_table
from gapless._base.settings import Settings
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN
from gapless.model.table import Rows

LEFT, RIGHT = 0, 1


class BanditOptions(Settings):
    means: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        [0.25, 0.45], min_length=1, description="each arm's chance of paying 1"
    )

    @field_validator("means", mode="before")
    @classmethod
    def _split(cls, given: object) -> object:
        return given.strip("[]() ").split(",") if isinstance(given, str) else given


class RiverSwimOptions(Settings):
    states: int = Field(6, ge=2)


class DeepSeaOptions(Settings):
    size: int = Field(10, ge=1, description="the depth, which is also the horizon")
    seed: int = Field(0, ge=0, description="decides which action goes right in each state")


class TicTacToeOptions(Settings):
    rows: int = Field(3, ge=1, le=16)
    columns: int = Field(3, ge=1, le=16)
    line: int = Field(3, ge=1, description="how many marks in a line win")


def bandit(options: BanditOptions) -> Problem:
    """One pull of an arm, which pays 0 or 1."""
    arms, paying = len(options.means), np.array(options.means)
    arm, paid = np.divmod(np.arange(2 * arms), 2)
    outcomes = 1 + paid, np.column_stack([1 - paying, paying]).ravel(), paid.astype(np.float64)
    rows = Rows(np.zeros_like(arm), arm, *outcomes, ["start", "lost", "won"], range(arms))
    return Problem.from_rows("bandit", rows, "start", horizon=1, reward_range=(0, 1))


def riverswim(options: RiverSwimOptions) -> Problem:
    """Swim against the current to a large reward, or drift to a small one."""
    states, last = options.states, options.states - 1
    require_table(states, 4 * states)
    # Each state has four rows: left, then right going back, staying and going forward.
    state = np.repeat(np.arange(states), 4)
    action = np.tile([LEFT, RIGHT, RIGHT, RIGHT], states)
    next_state = (state + np.tile([-1, -1, 0, 1], states)).clip(0, last)
    probability = np.tile([1.0, 0.05, 0.6, 0.35], states)
    probability[1:4], probability[-3:] = (0.0, 0.4, 0.6), (0.4, 0.6, 0.0)
    reward = 0.005 * ((state == 0) & (action == LEFT)) + ((state == last) & (action == RIGHT))
    rows = Rows(state, action, next_state, probability, reward, range(states), range(2))
    return Problem.from_rows("riverswim", rows, 0, horizon=max(20, math.ceil(10 * states / 3)))


def deep_sea(options: DeepSeaOptions) -> Problem:
    """Only going right at every depth finds the treasure, and each step right has a cost.

    The cell at (depth, column) is state depth·(depth + 1)/2 + column, and the last state ends
    the episode. The optimal value is 0.99.
    """
    size = options.size
    cells = size * (size + 1) // 2
    require_table(cells + 1, 2 * cells)
    depth, column = (np.repeat(index, 2) for index in np.tril_indices(size))
    state, action = np.divmod(np.arange(2 * cells), 2)
    goes_right = action == np.random.default_rng(options.seed).integers(2, size=cells)[state]
    below = (depth + 1) * (depth + 2) // 2 + np.where(goes_right, column + 1, column - 1).clip(0)
    reward = np.where(goes_right, (column == size - 1) - 0.01 / size, 0.0)
    outcomes = below.clip(max=cells), np.ones(2 * cells), reward
    rows = Rows(state, action, *outcomes, range(cells + 1), range(2))
    return Problem.from_rows("deep-sea", rows, 0, horizon=size)


def tic_tac_toe(options: TicTacToeOptions) -> Problem:
    """Noughts and crosses. X is max and moves first, and a win pays 1 or -1.

    A state is a board, such as "x.o/.x./...", and an action numbers a cell, row by row.
    """
    cells = options.rows * options.columns
    boards = [math.comb(cells, marks) * math.comb(marks, marks // 2) for marks in range(cells + 1)]
    moves = sum(count * (cells - marks) for marks, count in enumerate(boards))
    require_table(sum(boards), moves, "Use a smaller board.")
    before, cell, after, reward = map(np.concatenate, zip(*_moves(options), strict=True))
    board = np.r_[0, np.unique(after)]
    rows = Rows(
        np.searchsorted(board, before),
        cell,
        np.searchsorted(board, after),
        np.ones(len(cell)),
        reward.astype(np.float64),
        _pictures(board, options),
        range(cells),
        np.where(np.bitwise_count(board) % 2 == 0, MAX, MIN),
    )
    return Problem.from_rows(
        "tic-tac-toe", rows, rows.state_names[0], horizon=cells, deterministic=True
    )


def _moves(options: TicTacToeOptions) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
    """Each turn's moves: board, cell, next board, reward. A board is X's bits, then O's."""
    cells, lines = options.rows * options.columns, _lines(options)
    boards = np.zeros(1, np.int64)
    for turn in range(cells):
        player, shift = (MAX, 0) if turn % 2 == 0 else (MIN, cells)
        source, cell = np.nonzero(~_bits(boards | boards >> cells, cells))
        after = boards[source] | 1 << (cell + shift)
        won = np.zeros(len(after), np.bool_)
        for line in lines:
            won |= (after >> shift) & line == line
        yield boards[source], cell, after, player * won
        boards = np.unique(after[~won])


def _lines(options: TicTacToeOptions) -> list[int]:
    """The bits of each winning line."""
    reach = options.line - 1
    return [
        sum(1 << (row + i * down) * options.columns + column + i * right for i in range(reach + 1))
        for row, column in np.ndindex(options.rows, options.columns)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + reach * down < options.rows and 0 <= column + reach * right < options.columns
    ]


def _bits(numbers: Ints, count: int) -> Flags:
    return np.stack([numbers >> bit & 1 == 1 for bit in range(count)], axis=1)


def _pictures(boards: Ints, options: TicTacToeOptions) -> list[str]:
    cells = options.rows * options.columns
    marks = np.full((len(boards), cells), b".")
    marks[_bits(boards, cells)], marks[_bits(boards >> cells, cells)] = b"x", b"o"
    marks = np.insert(marks, np.arange(options.columns, cells, options.columns), b"/", axis=1)
    return [picture.tobytes().decode() for picture in marks]
