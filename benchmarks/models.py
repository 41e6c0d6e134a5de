"""Public models from their own files: their values, and statistical model checking.

    python benchmarks/models.py FOLDER [values] [checking] [coverage]

FOLDER holds the models that benchmarks/README.md names, and values.csv, whose columns are file,
constants, property and value. With no folder, only `coverage` runs, which needs none.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from common import show

import gapless

sys.path.append(str(Path(__file__).parents[1]))
from tests.certificates.cycles import random_game

RELATIVE_ERROR = 1e-8
SEEDS = range(100, 120)  # none of which played a part in calibration
WIDTH = 0.1
CHECKED = [  # file, constants, property, horizon
    ("csma.2-2.prism", "", "Pmin=? [F min_backoff_after_success<K]", 100),
    ("consensus.2.prism", "K=2", 'Pmax=? [F "finished"&!"agree"]', 300),
    ("cdrive.3.jani", "", "goal", 50),
]


def cases(folder):
    with (folder / "values.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def loaded(folder, case):
    return gapless.load(
        folder / case["file"], constants=case["constants"], property=case["property"]
    )


def values(folder):
    show("Model", "States", "Relative error", "The policy's")
    errors = []
    for case in cases(folder):
        problem = loaded(folder, case)
        solution = gapless.solve(problem)
        worth = gapless.evaluate(problem, solution.policy)
        found = solution.value, worth.value, worth.value + (worth.exploitability or 0)
        errors.append([abs(each / float(case["value"]) - 1) for each in found])
        figures = f"{problem.space.states:,}", f"{errors[-1][0]:.1e}", f"{max(errors[-1][1:]):.1e}"
        show(f"{case['file']} {case['constants']}"[:52], *figures)
    show(f"The worst of {len(errors)}", f"{np.max(errors):.1e}")
    if not np.max(errors) <= RELATIVE_ERROR:
        sys.exit(f"A value is off by more than {RELATIVE_ERROR}.")


def checking(folder):
    show(f"Episodes to a width of {WIDTH}", "Median", "Range", "Wrong")
    for file, constants, formula, steps in CHECKED:
        for horizon in steps, None:
            problem = gapless.load(folder / file, horizon, constants=constants, property=formula)
            runs = [
                gapless.learn(problem, until_width=WIDTH, known_support=True, seed=seed)
                for seed in SEEDS
            ]
            episodes, wrong = [run.episodes for run in runs], sum(map(is_wrong, runs))
            figures = f"{np.median(episodes):,.0f}", f"{min(episodes):,} to {max(episodes):,}"
            show(f"{file}, horizon {horizon}", *figures, f"{wrong} of {len(runs)}")


def is_wrong(run):
    """Whether its last certificate misses V*, or overstates its policy."""
    found = run.certificate
    inside = (found.lower <= each <= found.upper for each in (run.optimal_value, run.policy_value))
    return not all(inside) or (run.exploitability or 0) > found.width


def coverage(_):
    """On random problems with free cycles, at a confidence so low that a fault would show."""
    for name, owners in ("Max chooses", [1]), ("Min chooses", [-1]), ("Both choose", [1, -1]):
        runs = [
            gapless.learn(
                random_game(np.random.default_rng(seed), owners=owners),
                until_width=0.4,
                known_support=True,
                confidence=0.7,
                episodes=100_000,
                seed=seed,
            )
            for seed in range(1000, 1100)
        ]
        short = sum(run.certificate.width > 0.4 for run in runs)
        wrong = f"{sum(map(is_wrong, runs))} of {len(runs)} wrong"
        show(f"{name}, at 70% confidence", wrong, f"{short} short of the width")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (values, checking, coverage)}
    if len(sys.argv) == 1:
        coverage(None)
    else:
        for name in sys.argv[2:] or parts:
            parts[name](Path(sys.argv[1]))
