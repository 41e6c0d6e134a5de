"""Problems of different kinds, in two halves. `kl-vi` is calibrated on the first half alone."""

import sys
from pathlib import Path

import gapless

sys.path.append(str(Path(__file__).parents[1]))
from tests.cases import inventory

CASES = Path(inventory.__file__).parent
EPISODES = 10_000


def calibration():
    return {
        "bandit, 5 arms": gapless.load("bandit", means=[0.9, 0.8, 0.7, 0.6, 0.5]),
        "riverswim": gapless.load("riverswim"),
        "deep-sea 10": gapless.load("deep-sea", size=10),
        "FrozenLake": gapless.load("gym:FrozenLake-v1", horizon=20),
        "random-mdp, 10 states": gapless.load("random-mdp", seed=100),
        "maintenance": gapless.load(CASES / "maintenance.csv", horizon=24),
        "gap-game": gapless.load("gap-game", seed=100),
        "random-game": gapless.load("random-game", seed=100),
    }


def held_out():
    return {
        "bandit, 13 arms": gapless.load("bandit", means=[0.2] * 12 + [0.35]),
        "gap-mdp": gapless.load("gap-mdp", states=8, actions=3, gap=0.05, seed=7),
        "riverswim 10": gapless.load("riverswim", states=10),
        "deep-sea 16": gapless.load("deep-sea", size=16, seed=7),
        "FrozenLake8x8": gapless.load("gym:FrozenLake8x8-v1", horizon=60),
        "CliffWalking": gapless.load("gym:CliffWalking-v1", horizon=25),
        "random-mdp, 50 states": gapless.load("random-mdp", states=50, actions=4, seed=7),
        "inventory": gapless.load(inventory.Exact()),
        "tic-tac-toe": gapless.load("tic-tac-toe", deterministic=False),  # only kl-vi could use it
        "pig": gapless.load("pig", target=10, horizon=30),
    }
