"""Steps to a certified width, by episodes and by draws from any state, on the same seeds.

The held-out problems, and their one width of 5% of V*, were fixed before any was run.
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import operations
from common import show

import gapless

sys.path.append(str(Path(__file__).parents[1]))
from tests.cases import inventory

SEEDS = range(100, 105)
RULES = "Queue Forest Gambler Dice Seats Offers Epidemic Rentals Battery Windy Fishery"
HELD_OUT = {
    **{name: (partial(gapless.load, getattr(operations, name)()), "5%") for name in RULES.split()},
    "gap-mdp": (partial(gapless.load, "gap-mdp", states=12, actions=3, gap=0.05), "5%"),
    "linear-mdp": (partial(gapless.load, "linear-mdp", states=30), "5%"),
}
TUNED_ON = {
    "FrozenLake": (partial(gapless.load, "gym:FrozenLake-v1"), 0.1),
    "riverswim": (partial(gapless.load, "riverswim"), 0.1),
    "random-mdp": (partial(gapless.load, "random-mdp", states=200, actions=4, successors=30), 0.2),
    "inventory": (partial(gapless.load, inventory.Exact()), 2.4),
    "icu-sepsis": (partial(gapless.load, "icu-sepsis", 50, admissible=True), 0.1),
    "FrozenLake8x8": (partial(gapless.load, "gym:FrozenLake8x8-v1", 100), 0.1),
    "riverswim-10": (partial(gapless.load, "riverswim", states=10), 0.2),
    "random-mdp-60": (
        partial(gapless.load, "random-mdp", states=60, actions=6, successors=8),
        0.15,
    ),
    "maintenance": (
        partial(gapless.load, Path(inventory.__file__).with_name("maintenance.csv"), 24),
        40,
    ),
    "cliff": (partial(gapless.load, "gym:CliffWalkingSlippery-v1", 40), 4),
}


def compare(name, load, width):
    """Returns the ratio of the median steps."""
    problem = load()
    played = [gapless.learn(problem, until_width=width, seed=seed).steps for seed in SEEDS]
    began = time.process_time()
    runs = [gapless.learn(problem, until_width=width, seed=seed, generative=True) for seed in SEEDS]
    seconds, drawn = (time.process_time() - began) / len(runs), [run.steps for run in runs]
    closed = sum(not any("cap" in note for note in run.notes) for run in runs)
    ratio = statistics.median(played) / statistics.median(drawn)
    show(
        f"{name} to {width}: {closed} of {len(runs)} closed, {seconds:.1f} s",
        f"{statistics.median(played):,}",
        f"{statistics.median(drawn):,} ({min(drawn):,} to {max(drawn):,})",
        f"{ratio:.2f} times fewer",
    )
    return ratio


if __name__ == "__main__":
    for title, problems in ("Held out", HELD_OUT), ("Tuned on", TUNED_ON):
        names = [name for name in problems if name in sys.argv[1:] or not sys.argv[1:]]
        if ratios := [compare(name, *problems[name]) for name in names]:
            show(f"{title}: the geometric mean", f"{statistics.geometric_mean(ratios):.2f}")
