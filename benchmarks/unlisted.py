"""The linear learners where states have no list: Box tasks, a large d, and Connect Four.

    python benchmarks/unlisted.py [calibrated|held-out|others|growth|wide|connect-four ...]

The defaults were calibrated on `control_tasks.CALIBRATED` alone, with seeds 100 to 105. Times are
CPU seconds, so set OPENBLAS_NUM_THREADS=1.
"""

import importlib.util
import resource
import sys
import time
from pathlib import Path

import numpy as np
from control_tasks import CALIBRATED, HELD_OUT
from peers.fitted_q import fitted_q

import gapless

sys.path.append(str(Path(__file__).parents[1] / "examples"))


def timed(function, *arguments, **keywords):
    began = time.process_time()
    return function(*arguments, **keywords), time.process_time() - began


def beside_the_peer(name, task, seeds):
    if not importlib.util.find_spec(task.needs):
        return print(f"  {name} is left out, as {task.needs} is not installed")
    problem, rows = gapless.load(task.make(), reward_range=task.rewards), []
    gapless.learn(problem, "lsvi-ucb++", episodes=1)
    for seed in range(seeds):
        run, ours = timed(gapless.learn, problem, "lsvi-ucb++", episodes=100, seed=seed)
        returns, theirs = timed(fitted_q, task.make(), task.rewards, 100, seed, task.limits)
        rows.append((run.recent_return, ours, np.mean(returns[-30:]), theirs))
    for who, (paid, took) in zip(
        ("lsvi-ucb++", "peer"), np.split(np.array(rows).T, 2), strict=True
    ):
        figures = f"{np.median(paid):.1f} ({paid.min():.1f} to {paid.max():.1f})"
        print(f"  {name:<13}{who:<12}{figures:<32}{took.mean():.2f} s", flush=True)


def calibrated():
    print("Mean return of the last 30 of 100 episodes: the median over seeds, and the mean time")
    for name, task in CALIBRATED.items():
        beside_the_peer(name, task, 10 if name in ("MountainCar", "CartPole") else 3)


def held_out():
    print("The same, on tasks that played no part in calibration")
    for name, task in HELD_OUT.items():
        beside_the_peer(name, task, 5)


def others():
    print("The median return of the other learners, over 3 seeds")
    for name in ("MountainCar", "CartPole", "Car, forces"):
        problem = gapless.load(CALIBRATED[name].make(), reward_range=CALIBRATED[name].rewards)
        for algorithm in ("lsvi-ucb", "lsvi-phe", "rlsvi"):
            runs = [gapless.learn(problem, algorithm, episodes=100, seed=seed) for seed in range(3)]
            paid = np.median([run.recent_return for run in runs])
            print(f"  {name:<13}{algorithm:<12}{paid:.0f}", flush=True)


def growth():
    problem = gapless.load("gym:MountainCar-v0", reward_range=(-1, 0))
    _, short, long = (
        timed(gapless.learn, problem, "lsvi-ucb++", episodes=n)[1] for n in (1, 100, 1000)
    )
    print(f"MountainCar: 100 episodes in {short:.1f} s, and 1,000 in {long / short:.1f} times that")


def wide():
    gapless.learn(gapless.load("linear-mdp"), "lsvi-ucb++", episodes=1, regret="gaps")
    problem = gapless.load("linear-mdp", d=1024)
    run, took = timed(gapless.learn, problem, "lsvi-ucb++", episodes=1000, regret="gaps")
    print(f"linear-mdp, d = 1,024: 1,000 episodes in {took:.0f} s, gap sum {run.gap_sum:.0f}")


class TreeSearch:
    """OpenSpiel's MCTS, with one random rollout at each leaf."""

    def __init__(self, simulations):
        self.simulations = simulations

    def __call__(self, step, position):
        import pyspiel

        seed, game = np.random.randint(2**31), position.get_game()  # noqa: NPY002
        leaves = pyspiel.RandomRolloutEvaluator(1, seed)
        bot = pyspiel.MCTSBot(game, leaves, 2, self.simulations, 100, True, seed, False)
        return bot.step(position.state)


def connect_four():
    from connect_four import features

    game = gapless.load("openspiel:connect_four")
    opponents = {"random": ("random", 400), "MCTS, 100 simulations": (TreeSearch(100), 50)}
    for name, settings in (("own", {"features": features, "episodes": 2000}), ("default", {})):
        run, took = timed(gapless.learn, game, "nash-lsvi", **settings)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{name} features: {run.episodes:,} games in {took:.0f} s, peak {peak:.2f} GB")
        for rival, (opponent, games) in opponents.items():
            for side, sign in (("max", 1), ("min", -1)):
                found = gapless.evaluate(
                    game, run.policy, opponent=opponent, side=side, episodes=games
                )
                low, high = sorted((sign * found.lower, sign * found.upper))
                figures = f"{sign * found.estimate:+.3f} [{low:+.3f}, {high:+.3f}]"
                print(f"  as {side} against {rival}: wins less losses {figures}", flush=True)


if __name__ == "__main__":
    parts = calibrated, held_out, others, growth, wide, connect_four
    named = {part.__name__.replace("_", "-"): part for part in parts}
    for name in sys.argv[1:] or named:
        named[name]()
