"""All of gapless's random numbers: which stream serves which purpose, and draws in compiled code.

One seed decides a whole run or evaluation. Each use of chance derives its own stream from that
seed and a `Purpose`, so no two uses share their draws, even in different commands. A replay of a
log, for instance, must not reuse the draws that made the log.

Compiled code uses SplitMix64 (Steele, Lea and Flood 2014). Its state is one word in an array, so
it is saved with the rest of a run, and a draw is inlined.
"""

import math
from enum import IntEnum, unique

import numpy as np
from numpy.typing import NDArray

from gapless._base.compiled import kernel

Stream = NDArray[np.uint64]


@unique
class Purpose(IntEnum):
    """The registry of random streams. A new use of chance takes a new number here."""

    LEARNING_EPISODE = 0  # the seed of a simulator's episode in `learn`
    EVALUATION_EPISODE = 1  # the same in `evaluate`, which must not see the episodes of `learn`
    LEARNER = 2  # a learner's own draws, such as posterior samples
    EXPLORATION = 3  # random moves of a learner or an opponent, in Python
    POLICY = 4  # the actions of a random policy that is being evaluated
    REPLAY = 5  # the same, in the replay of a log
    ORDER = 6  # in which the policies of a round are played, and which episodes are replayed
    PILOT = 7  # random play that guesses a reward range, or checks a simulator
    DRAW = 8  # single moves from any state
    SHUFFLE = 20  # the order in which a sorted log is tested


def stream(seed: int, purpose: Purpose | None = None) -> Stream:
    """A stream for compiled code. The one with no purpose draws the moves of a known model."""
    key = () if purpose is None else (int(purpose),)
    return np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64).view(np.uint64)


def generator(seed: int, purpose: Purpose, *numbers: int) -> np.random.Generator:
    """A generator for Python code. `numbers` tell apart its uses, such as episodes."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(purpose), *numbers)))


def episode_seed(seed: int, purpose: Purpose, episode: int) -> int:
    """An episode's chance depends on its number alone, and so not on which worker plays it."""
    return int(np.random.SeedSequence(seed, spawn_key=(int(purpose), episode)).generate_state(1)[0])


@kernel
def uniform(source: Stream) -> float:
    """A draw from [0, 1), with 53 random bits."""
    source[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = source[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@kernel
def below(source: Stream, count: int) -> int:
    return int(uniform(source) * count)


@kernel
def normal(source: Stream) -> float:
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(source)))
    return radius * math.cos(2.0 * math.pi * uniform(source))


@kernel
def gamma(source: Stream, shape: float) -> float:
    """A Gamma(shape, 1) draw for shape ≥ 1, by Marsaglia and Tsang's (2000) rejection method."""
    centre = shape - 1.0 / 3.0
    while True:
        noise = normal(source)
        cube = (1.0 + noise / math.sqrt(9.0 * centre)) ** 3
        if cube > 0.0:
            log_acceptance = 0.5 * noise * noise + centre * (1.0 - cube + math.log(cube))
            if math.log(1.0 - uniform(source)) < log_acceptance:
                return centre * cube
