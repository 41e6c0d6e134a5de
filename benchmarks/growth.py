"""How the time of `solve` grows with the states, on families that are hard for value iteration.

    python benchmarks/growth.py [STATES ...]

Times are CPU seconds, the best of three once compiled.
"""

import sys
import time

import numpy as np
from common import show
from scipy import sparse

import gapless

SIZES = 2_500, 25_000, 250_000


def action(targets, chances):
    """Each state goes to its column of `targets`, with one chance for each row."""
    count = targets.shape[1]
    cells = np.tile(np.arange(count), len(chances)), targets.ravel()
    return sparse.csr_array((np.repeat(chances, count), cells), (count, count))


def game_without_chance(states):
    """A random mean-payoff game: two moves in each state, and a coin for who owns it."""
    rng = np.random.default_rng(0)
    actions = [action(rng.integers(states, size=(1, states)), [1.0]) for _ in range(2)]
    rewards, owner = rng.random((states, 2)), rng.choice([1, -1], states)
    return gapless.from_arrays(actions, rewards, owner=owner, average=True)


def casino(states, winning=0.49):
    """The chance of reaching the top by unfair bets of 1, 2 or 3, before going broke."""
    money, top, stakes = np.arange(states), states - 1, np.arange(1, 4)
    results = [np.array([money + stake, money - stake]).clip(0, top) for stake in stakes]
    rewards = np.where(money[:, None] + stakes >= top, winning, 0.0)
    rewards[0] = rewards[top] = -np.inf
    actions = [action(targets, [winning, 1 - winning]) for targets in results]
    return gapless.from_arrays(actions, rewards, start=states - 20, discount=1)


def slippery_square(states):
    """One corner pays 1 and all other cells cost 1. A move veers to each side one time in ten."""
    side = int(states**0.5)
    cells = np.pad(np.arange(side * side).reshape(side, side), 1, mode="edge")
    around = cells[2:, 1:-1], cells[1:-1, 2:], cells[:-2, 1:-1], cells[1:-1, :-2]
    neighbours = np.reshape(around, (4, -1))
    actions = [action(neighbours[[way, way - 1, way - 3]], [0.8, 0.1, 0.1]) for way in range(4)]
    rewards = np.full((side * side, 4), -1.0)
    rewards[-1] = 1.0
    return gapless.from_arrays(actions, rewards, average=True)


def seconds(problem):
    began = time.process_time()
    gapless.solve(problem)
    return time.process_time() - began


def main(sizes):
    show("States", *(f"{size:,}" for size in sizes))
    for family in game_without_chance, casino, slippery_square:
        times = [min(map(seconds, [family(size)] * 3)) for size in sizes]
        growths = ["", *(f" (×{ratio:.1f})" for ratio in np.divide(times[1:], times[:-1]))]
        show(family.__name__, *(f"{t:.3f} s{more}" for t, more in zip(times, growths, strict=True)))


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)
