"""Sparse counts of how often each choice (a state and an action) had each outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless._base.arrays import Floats, Ints, Records, distinct, offsets
from gapless._base.compiled import kernel, unsigned
from gapless.model.prior import PriorKnowledge
from gapless.model.space import Space

# `reward` is the mean of those seen, which lay from `least` to `most`.
OUTCOME = np.dtype(
    [
        *((name, np.int64) for name in ("choice", "next_state", "times")),
        *((name, np.float64) for name in ("reward", "least", "most")),
    ]
)
REWARD_CELLS = 16


class RewardGrid(NamedTuple):
    """Splits the reward range into equal cells, so that noisy rewards can be counted."""

    low: float = 0.0
    density: float = 0.0  # cells for each unit of reward; 0 keeps only each next state's mean

    @staticmethod
    def of(prior: PriorKnowledge) -> "RewardGrid":
        low, high = prior.reward_range or (0.0, 0.0)
        varies = prior.noisy_rewards and high > low
        return RewardGrid(low, (REWARD_CELLS - 1) / (high - low)) if varies else RewardGrid()


MEANS_ONLY = RewardGrid()


@kernel
def cell_of(grid: RewardGrid, reward: float) -> int:
    return int((reward - grid.low) * grid.density + 0.5)


class Counts(NamedTuple):
    """The outcomes seen for each choice. An outcome is a next state and a reward cell.

    Those of choice `c` are the `size[c]` entries that begin at position `first[c]`.
    """

    visits: Ints  # int64 [choices]
    first: Ints  # int64 [choices]
    size: Ints  # int32 [choices]
    next_state: Ints  # int32 [entries]
    times: Ints  # int64 [entries]
    reward: Floats  # [entries], the mean of those seen
    used: Ints  # int64 [1], how many entries are taken
    least: Floats  # [entries], of the rewards seen; empty with MEANS_ONLY
    most: Floats
    grid: RewardGrid

    @staticmethod
    def empty(choices: int, grid: RewardGrid = MEANS_ONLY) -> "Counts":
        return Counts._of(choices, np.zeros(0, OUTCOME), grid)

    @staticmethod
    def gather(space: Space, rows: Records, grid: RewardGrid = MEANS_ONLY) -> "Counts":
        """Count `rows` of the type OUTCOME, which may come in any order."""
        return Counts._of(space.choices, merged_rows(rows, space.states, grid), grid)

    @staticmethod
    def _of(choices: int, merged: Records, grid: RewardGrid) -> "Counts":
        size = np.bincount(merged["choice"], minlength=choices)
        spread = slice(None if grid.density else 0)
        return Counts(
            np.bincount(merged["choice"], merged["times"], choices).astype(np.int64),
            offsets(size)[:-1],
            size.astype(np.int32),
            merged["next_state"].astype(np.int32),
            merged["times"].copy(),
            merged["reward"].copy(),
            np.array([len(merged)]),
            merged["least"][spread].copy(),
            merged["most"][spread].copy(),
            grid,
        )

    @property
    def lack_cells(self) -> bool:
        """Whether some rewards are known only by their mean, as the first release stored them."""
        return bool(np.any((self.most - self.least) * self.grid.density > 2))

    def with_room(self, transitions: int, states: int) -> "Counts":
        """Make room to `record` more transitions. The counts must be `empty` or `growable`."""
        # A choice's entries move whenever their number doubles, which wastes at most 3 in 4.
        possible = len(self.size) * states * (REWARD_CELLS if self.grid.density else 1)
        needed = 4 * min(int(self.size.sum()) + transitions, possible)
        if needed <= len(self.times):
            return self
        extra = 0, max(needed - len(self.times), len(self.times) // 4)
        return self._changed(lambda column: np.pad(column, extra))

    def growable(self) -> "Counts":
        """Spread out the result of `gather`, leaving the gaps that `record` needs."""
        room = np.where(self.size > 0, 2 ** np.ceil(np.log2(self.size.clip(min=1))), 0)
        first = offsets(room.astype(np.int64))
        moved = np.repeat(first[:-1] - self.first, self.size) + np.arange(len(self.times))

        def spread_out(column: Floats | Ints) -> Floats | Ints:
            longer = np.zeros_like(column, shape=first[-1])
            longer[moved] = column
            return longer

        return self._changed(spread_out)._replace(first=first[:-1], used=first[-1:].copy())

    def _changed(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "Counts":
        names = ("next_state", "times", "reward", *(("least", "most") if self.grid.density else ()))
        return self._replace(**{name: change(getattr(self, name)) for name in names})  # type: ignore[arg-type]


def outcome_rows(choice: Ints, next_state: Ints, times: Ints, reward: Floats) -> Records:
    """Build rows of the type OUTCOME, for rewards that do not vary within a row."""
    columns = [choice, next_state, times, reward, reward, reward]
    return np.asarray(np.rec.fromarrays(columns, OUTCOME))


def row_keys(rows: Records, states: int, grid: RewardGrid) -> Ints:
    key = (rows["choice"] * states + rows["next_state"]) * REWARD_CELLS
    if grid.density:
        key += ((rows["least"] - grid.low) * grid.density + 0.5).astype(np.int64)
    return key


def merged_rows(rows: Records, states: int, grid: RewardGrid) -> Records:
    """Merge the rows that share a choice, a next state and a reward cell, and sort them."""
    rows = rows if rows["times"].all() else rows.compress(rows["times"] > 0)
    keys = row_keys(rows, states, grid)
    if np.all(keys[1:] > keys[:-1]):  # as a table's totals come, at every point of a curve
        return rows.copy()
    example, entry = distinct(keys)
    del keys
    merged, times = rows.take(example), rows["times"]
    merged["times"] = np.bincount(entry, times, len(merged))
    # Averaging the differences keeps a reward that never varies exact.
    shifts = times * (rows["reward"] - merged["reward"][entry])
    merged["reward"] += np.bincount(entry, shifts, len(merged)) / merged["times"]
    np.minimum.at(merged["least"], entry, rows["least"])
    np.maximum.at(merged["most"], entry, rows["most"])
    return merged


@kernel
def record(counts: Counts, choice: int, next_state: int, reward: float) -> None:
    first, size = counts.first[choice], counts.size[choice]
    at = -1
    if counts.grid.density:
        cell = cell_of(counts.grid, reward)
        for candidate in range(first, first + size):
            same = counts.next_state[candidate] == next_state
            at = candidate if same and cell_of(counts.grid, counts.least[candidate]) == cell else at
    else:
        for candidate in range(first, first + size):  # no early exit, which would mispredict
            at = candidate if counts.next_state[unsigned(candidate)] == next_state else at
    if at < 0:
        at = _new_entry(counts, choice, next_state, reward)
    counts.visits[choice] += 1
    counts.times[at] += 1
    if reward != counts.reward[at]:
        counts.reward[at] += (reward - counts.reward[at]) / counts.times[at]
        if counts.grid.density:
            counts.least[at] = min(reward, counts.least[at])
            counts.most[at] = max(reward, counts.most[at])


@kernel
def entries(counts: Counts, choice: int) -> range:
    first = counts.first[choice]
    return range(unsigned(first), unsigned(first + counts.size[choice]))


@kernel
def _new_entry(counts: Counts, choice: int, next_state: int, reward: float) -> int:
    size, old = counts.size[choice], counts.first[choice]
    if size & (size - 1) == 0:
        new = counts.used[0]
        for offset in range(size):
            counts.next_state[new + offset] = counts.next_state[old + offset]
            counts.times[new + offset] = counts.times[old + offset]
            counts.reward[new + offset] = counts.reward[old + offset]
        for offset in range(size if counts.grid.density else 0):
            counts.least[new + offset] = counts.least[old + offset]
            counts.most[new + offset] = counts.most[old + offset]
        counts.first[choice] = new
        counts.used[0] += max(1, 2 * size)
    at = counts.first[choice] + size
    counts.size[choice] += 1
    counts.next_state[at], counts.reward[at] = next_state, reward
    if counts.grid.density:
        counts.least[at] = counts.most[at] = reward
    return at
