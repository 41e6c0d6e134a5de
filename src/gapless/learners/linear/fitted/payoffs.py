"""The scales of exploration, taken from what has been paid and not from what might be.

A declared range says little of a typical reward or value: one rare reward of 100 allows values of
10,000. A bonus on that scale drowns the rewards, and a clip that loose lets the sweeps diverge.
"""

from dataclasses import dataclass, field

import numpy as np

from gapless._base.arrays import Arrays

_HEADROOM = 2.0  # the ceiling, in best returns


@dataclass
class Payoffs:
    lowest: float  # the declared range of a reward
    highest: float
    discount: float
    _size: float = 0.0  # the sum of |reward|
    _best: float = 0.0  # the best return from any step of an episode
    _episode: list[float] = field(default_factory=list)  # its rewards so far

    def add(self, reward: float) -> None:
        self._episode.append(reward)

    def end_episode(self) -> None:
        rest = 0.0
        for reward in reversed(self._episode):
            rest = reward + self.discount * rest
            self._best = max(self._best, rest)
        self._size += sum(map(abs, self._episode))
        self._episode = []

    def typical(self, moves: int) -> float:
        """The mean size of a reward, as if one more move had paid the largest."""
        return (self._size + (max(-self.lowest, self.highest) or 1.0)) / (moves + 1)

    def ceiling(self) -> float:
        """The most that any state is hoped to be worth."""
        return max(self.highest, _HEADROOM * self._best)

    def arrays(self, name: str) -> Arrays:
        return {name: np.array([self._size, self._best, *self._episode])}

    def restore(self, name: str, saved: Arrays) -> None:
        self._size, self._best, *self._episode = saved[name].tolist()
