"""The coverage of a study's 95% intervals over a family's problem seeds."""

import sys
from pathlib import Path

import gapless

sys.path.append(str(Path(__file__).parents[1]))

from tests.studies.family_coverage import coverage

FAMILIES = [
    ("linear-mdp", "d", {"states": 12, "d": [4, 8, 16]}, ["lsvi-ucb++", "lsvi-ucb"]),
    ("random-mdp", "states", {"states": [5, 10, 20]}, ["nash-q", "random"]),
]


def trends(name, sweep, options, algorithms):
    problem = {"name": name, "family": True, "horizon": 5, "options": options}
    study = {"problems": [problem], "algorithms": algorithms, "sweep": sweep}
    return gapless.compare({**study, "episodes": 200, "seeds": 150, "regret": "exact"}).trends


if __name__ == "__main__":
    for family in FAMILIES:
        lines = trends(*family)
        for seeds in (3, 5, 10, 30):
            held = coverage(lines, seeds, 400)
            shares = ", ".join(f"{figure} {share:.1%}" for figure, share in held.items())
            print(f"{family[0]}, {seeds} seeds: {shares}", flush=True)
