"""Control tasks on a Box, for `unlisted.py`. The held-out ones played no part in calibration."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import DiscretizeAction, TimeLimit


class Control(gymnasium.Env):
    """A subclass gives `start`, and `move`, which returns the next state, reward and ending."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(*np.array(self.LIMITS, float), None, float)
        self.action_space = gymnasium.spaces.Discrete(self.ACTIONS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array(self.start(self.np_random), float)
        return self.state, {}

    def step(self, action):
        state, reward, ended = self.move(*self.state, action, self.np_random)
        self.state = np.clip(state, *self.LIMITS)
        return self.state, float(reward), bool(ended), False, {}


class Puddles(Control):
    """Walk to the top right corner of a square. A move costs 1, and up to 5 in the puddle."""

    LIMITS, ACTIONS = ([0, 0], [1, 1]), 4
    MOVES = 0.05 * np.array([(-1, 0), (0, -1), (1, 0), (0, 1)])

    def start(self, rng):
        return rng.uniform(0, 0.2, 2)

    def move(self, x, y, action, rng):
        place = ((x, y) + self.MOVES[action] + rng.normal(0, 0.01, 2)).clip(0, 1)
        depth = max(0.0, 1 - np.hypot(*(place - 0.5)) / 0.3)
        return place, -1 - 4 * depth, place.min() > 0.9


class DoubleIntegrator(Control):
    """Bring a mass to rest at 0. A step costs its squared distance, and a push costs 0.01."""

    LIMITS, ACTIONS = ([-1, -1], [1, 1]), 3

    def start(self, rng):
        return rng.choice([-1, 1]) * rng.uniform(0.5, 0.9), 0

    def move(self, place, speed, action, rng):
        push = action - 1
        return (place + 0.05 * speed, speed + 0.05 * push), -(place**2) - 0.01 * push**2, False


class SwingUp(Control):
    """A pole hangs from a cart. A step pays by the pole's height, and the track's ends stop it."""

    LIMITS, ACTIONS = ([-3, -6, -math.pi, -12], [3, 6, math.pi, 12]), 3

    def start(self, rng):
        return 0, 0, rng.normal(0, 0.05), 0

    def move(self, place, speed, angle, spin, action, rng):
        push = 10.0 * (action - 1)
        spin -= 0.04 * 1.5 * (9.8 * math.sin(angle) + push * math.cos(angle))
        speed += 0.04 * push
        place, angle = place + 0.04 * speed, math.remainder(angle + 0.04 * spin, math.tau)
        return (place, speed, angle, spin), (1 - math.cos(angle)) / 2, abs(place) >= 3


class Inventory(Control):
    """Order 0, 5, 10 or 15 units, which come a day later. Demand drifts, and is lost if unmet."""

    LIMITS, ACTIONS = ([0, 2], [30, 10]), 4

    def start(self, rng):
        return 0, rng.uniform(2, 10)

    def move(self, stock, demand, action, rng):
        sold = min(stock, rng.gamma(4, demand / 4))
        profit = 3 * sold - 0.2 * (stock - sold) - 5 * action - 4 * (action > 0)
        return (stock - sold + 5 * action, demand + rng.normal(0, 0.5)), profit, False


class Ferry(Control):
    """Steer across a current. Only the landing pays: up to 10 at the quay, and −2 far from it."""

    LIMITS, ACTIONS = ([0, 0, -1.5], [1, 1, 1.5]), 3

    def start(self, rng):
        return 0, rng.uniform(0.3, 0.7), 0

    def move(self, across, along, heading, action, rng):
        heading += 0.2 * (action - 1)
        current = 0.12 * across * (1 - across) + rng.normal(0, 0.005)
        across += 0.04 * math.cos(heading)
        along += 0.04 * math.sin(heading) + current
        landed = across >= 1
        return (across, along, heading), landed * max(-2, 10 - 60 * abs(along - 0.4)), landed


class Beam(Control):
    """Tilt a beam to keep a ball at its middle. A step pays up to 1, until the ball falls off."""

    LIMITS, ACTIONS = ([-1, -2, -0.3], [1, 2, 0.3]), 3

    def start(self, rng):
        return rng.uniform(-0.6, 0.6), 0, 0

    def move(self, place, speed, tilt, action, rng):
        speed += 0.05 * 7 * math.sin(tilt) + rng.normal(0, 0.01)
        place += 0.05 * speed
        return (place, speed, tilt + 0.03 * (action - 1)), max(0, 1 - abs(place)), abs(place) >= 1


class Heating(Control):
    """Heat a room through a slow radiator. A step costs fuel, and the distance from 20 degrees."""

    LIMITS, ACTIONS = ([5, 5, -10], [30, 70, 15]), 3

    def start(self, rng):
        return rng.uniform(12, 20), 20, rng.uniform(-5, 10)

    def move(self, room, radiator, outside, action, rng):
        flow = 0.2 * (radiator - room)
        warmer = room + 0.2 * flow - 0.05 * (room - outside)
        after = warmer, radiator - flow + 4 * action, outside + rng.normal(0, 0.4)
        return after, -abs(room - 20) - 0.3 * action, False


class Storage(Control):
    """Buy, hold or sell a unit of power. The price wanders about 5, and the store holds 8."""

    LIMITS, ACTIONS = ([0, 0], [8, 10]), 3

    def start(self, rng):
        return 0, rng.uniform(3, 7)

    def move(self, stored, price, action, rng):
        bought = min(max(action - 1, -stored), 8 - stored)
        after = stored + bought, price + 0.2 * (5 - price) + rng.normal(0, 1)
        return after, -bought * price - 0.1 * abs(bought), False


class Drone(Control):
    """Hover in a plane on two rotors. A step pays up to 1 near the middle, and a wall ends it."""

    LIMITS, ACTIONS = ([-2, -2, -1.5, -4, -4, -6], [2, 2, 1.5, 4, 4, 6]), 4

    def start(self, rng):
        return *rng.uniform(-1, 1, 2), 0, 0, 0, 0

    def move(self, x, y, roll, drift, climb, spin, action, rng):
        left, right = (3.5 + 3 * each for each in divmod(action, 2))
        spin += 0.05 * (2 * (left - right) - spin) + rng.normal(0, 0.02)
        drift += 0.05 * (left + right) * math.sin(roll)
        climb += 0.05 * ((left + right) * math.cos(roll) - 9.8)
        x, y, roll = x + 0.05 * drift, y + 0.05 * climb, roll + 0.05 * spin
        crashed = max(abs(x), abs(y)) >= 2 or abs(roll) >= 1.5
        return (x, y, roll, drift, climb, spin), max(0, 1 - math.hypot(x, y) / 3), crashed


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    rewards: tuple[float, float]
    limits: tuple[list[float], list[float]] | None = None  # for the peer, where a Box has none
    needs: str = "gymnasium"  # the module without which it is left out


def _limited(control, steps):
    return lambda: TimeLimit(control(), steps)


def _three_forces(name, **options):
    return lambda: DiscretizeAction(gymnasium.make(name, **options), 3)


CALIBRATED = {
    "MountainCar": Task(partial(gymnasium.make, "MountainCar-v0"), (-1, 0)),
    "CartPole": Task(
        partial(gymnasium.make, "CartPole-v1"),
        (0, 1),
        ([-2.4, -3, -0.21, -3.5], [2.4, 3, 0.21, 3.5]),
    ),
    "Acrobot": Task(partial(gymnasium.make, "Acrobot-v1"), (-1, 0)),
    "Pendulum": Task(_three_forces("Pendulum-v1"), (-17, 0)),
    "Puddles": Task(_limited(Puddles, 100), (-5, 0)),
    "Car, forces": Task(
        _three_forces("MountainCarContinuous-v0", max_episode_steps=300), (-0.1, 100)
    ),
    "Integrator": Task(_limited(DoubleIntegrator, 100), (-1.01, 0)),
    "Swing-up": Task(_limited(SwingUp, 200), (0, 1)),
    "Inventory": Task(_limited(Inventory, 100), (-25, 90)),
    "Ferry": Task(_limited(Ferry, 100), (-2, 10)),
    "LunarLander": Task(
        partial(gymnasium.make, "LunarLander-v3", max_episode_steps=300), (-400, 400), needs="Box2D"
    ),
}
HELD_OUT = {
    "Beam": Task(_limited(Beam, 200), (0, 1)),
    "Heating": Task(_limited(Heating, 100), (-16, 0)),
    "Storage": Task(_limited(Storage, 100), (-10.1, 10)),
    "Drone": Task(_limited(Drone, 200), (0, 1)),
    "Double pole": Task(
        _three_forces("InvertedDoublePendulum-v5", max_episode_steps=200),
        (-10, 10),
        ([-1, -1, -1, 0, 0, -10, -10, -10, -1], [1, 1, 1, 1, 1, 10, 10, 10, 1]),
        needs="mujoco",
    ),
}
