"""How often a 95% certificate is ever wrong, over 9,500 varied runs, logs and rollouts.

Some constructions are also tried at a confidence of 10%, where a wrong bound would miss often.
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

from common import show

import gapless
from gapless.model.space import MIN

sys.path.append(str(Path(__file__).parents[1]))
from tests.varied import (
    discovery_is_wrong,
    generative_is_wrong,
    is_wrong,
    log_is_wrong,
    logged_optimum_is_wrong,
    remade_run_is_wrong,
    rollouts_are_wrong,
    two_coins,
    varied_problem,
    varied_run,
)


def run_is_wrong(seed):
    return is_wrong(*varied_run(seed, ("kl-vi", "random", "q-learning")))


def some_problem(seed):
    return varied_problem(seed, discounted=seed % 7 == 0)


def linear_run_is_wrong(seed):
    name = "linear-game" if seed % 4 == 0 else "linear-mdp"
    problem = gapless.load(name, 1 + seed % 5, states=12, d=2 + seed % 3, seed=seed)
    run = gapless.learn(problem, "lsvi-ucb", until_width=0.3, episodes=3_000, seed=seed)
    return is_wrong(problem, run)


warnings.simplefilter("ignore", gapless.GaplessWarning)
with tempfile.TemporaryDirectory() as folder:
    for kind, count, is_missed in [
        ("Runs", 6_000, run_is_wrong),
        ("Generative runs", 1_000, lambda seed: generative_is_wrong(varied_problem(seed), seed)),
        ("Linear runs", 500, linear_run_is_wrong),
        ("Logs of learners", 500, lambda seed: log_is_wrong(seed, Path(folder))),
        ("Paired rollouts", 1_500, rollouts_are_wrong),
    ]:
        wrong = sum(map(is_missed, range(1_000, 1_000 + count)))
        show(kind, f"{wrong} of {count:,} ever wrong")
    for kind, is_missed in [
        ("Deterministic moves", partial(remade_run_is_wrong, deterministic=True)),
        ("Only min chooses", partial(remade_run_is_wrong, owner=MIN)),
        ("Generative runs", generative_is_wrong),
        ("Discovered states", discovery_is_wrong),
        ("The optimum from a log", partial(logged_optimum_is_wrong, folder=Path(folder))),
    ]:
        for name, make in ("varied", some_problem), ("coins", two_coins):
            wrong = sum(is_missed(make(seed), seed, 0.1) for seed in range(1_000, 1_300))
            show(f"{kind}, {name}, at 10%", f"{wrong} of 300 ever wrong")
