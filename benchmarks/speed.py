"""gapless beside its peers, on the same problems in the same run.

Our time is that of the whole call to `learn` or `solve`, once compiled: set-up, certificates and
the evaluation of the returned policy included. A peer's is that of its training or solving call.
Ratios drift with the machine, so all is run three times, and their ranges are printed at the end.
"""

import sys
from collections import defaultdict
from dataclasses import replace

import bare_loop
import numpy as np
from common import ask_peer, best_time, dense, show

import gapless
from gapless._base.arrays import groups

PEER_EPISODES = 5_000  # a peer's episodes each cost the same, so fewer are run and scaled up
RUNS = 3
ratios = defaultdict(list)


def learning_time(problem, algorithm, episodes, regret="gaps"):
    return best_time(lambda: gapless.learn(problem, algorithm, episodes=episodes, regret=regret))


def against(work, ours, theirs, target):
    ratios[work].append(theirs / ours)
    show(
        work,
        f"{ours:.4g} s against {theirs:.4g} s",
        f"{theirs / ours:,.1f}× as fast",
        f"target {target:,}×",
    )


def nash_q():
    problem, episodes = gapless.load("riverswim"), 10**6
    model = dense(problem)
    cumulative = model["transitions"].cumsum(axis=-1)
    cumulative[..., -1] = np.inf
    ours, run = learning_time(problem, "nash-q", episodes)
    exact, _ = learning_time(problem, "nash-q", episodes, "exact")
    bonus = run.settings["bonus"] * problem.prior.value_range.top[0] / problem.horizon
    arrays = cumulative, model["rewards"], problem.space.owner, model["gaps"]
    bare, _ = best_time(lambda: bare_loop.nash_q(*arrays, problem.horizon, episodes, bonus))
    speed = f"{run.steps / ours / 1e6:.0f} against {run.steps / bare / 1e6:.0f} M steps/s"
    show(
        "nash-q, RiverSwim / a bare Numba loop",
        speed,
        f"{ours / bare:.2f}× its time",
        "target ≤ 1.3×",
    )
    ratios["nash-q's time over a bare loop's"].append(ours / bare)
    ratios["Exact regret's time over the gap sum's"].append(exact / ours)
    times = f"{exact:.3g} s against {ours:.3g} s"
    show("Exact regret / the gap sum only", times, f"{exact / ours:.2f}× its time", "target ≤ 5×")


def frozen_lake():
    for horizon in (20, 100):
        problem, episodes = gapless.load("gym:FrozenLake-v1", horizon), 10**5
        peer = ask_peer("rlberry", "ucbvi", dense(problem), episodes=PEER_EPISODES)
        for algorithm in ("ucbvi", "kl-vi"):
            ours, run = learning_time(problem, algorithm, episodes)
            work = f"{algorithm}, FrozenLake, horizon {horizon} / rlberry's UCBVI"
            # Per step, since the peer plays on in an absorbing state where our episode ends.
            against(work, ours, peer["seconds"] * run.steps / (PEER_EPISODES * horizon), 200)


def lsvi_ucb():
    problem = gapless.load("riverswim")
    peer = ask_peer("rlberry", "lsvi_ucb", dense(problem), episodes=400)
    ours, _ = learning_time(problem, "lsvi-ucb", 400)
    against("lsvi-ucb, RiverSwim, 400 episodes / rlberry's", ours, peer["seconds"], 1000)


def tic_tac_toe():
    peer = ask_peer("openspiel", "self_play", episodes=4 * PEER_EPISODES)
    for algorithm in ("nash-q", "q-learning"):
        game = gapless.load("tic-tac-toe", deterministic=False)  # as the peer is not told
        ours, run = learning_time(game, algorithm, 10**6)
        work = f"{algorithm}, tic-tac-toe / OpenSpiel's Q-learner"
        against(work, ours, peer["seconds"] * run.steps / peer["steps"], 500)


def planning():
    problem = gapless.load("random-mdp", 50, states=100_000, actions=4, successors=5)
    table = problem.table
    arrays = {
        **{"first": table.first_outcome, "next_state": table.next_state},
        **{"probability": table.probability, "reward": table.mean_reward},
        **{"state": groups(table.first_choice), "action": problem.space.action},
    }
    for work, posed, task, given in [
        ("Backward induction", problem, "finite", {"horizon": 50}),
        (
            "Discount 0.99",
            problem.posed(discount=0.99),
            "discounted",
            {"discount": 0.99, "tolerance": 1e-8},
        ),
    ]:
        peer = ask_peer("quantecon", task, arrays, **given)
        # A fresh copy, so that finding the reachable states is timed too.
        ours, solution = best_time(
            lambda posed=posed: gapless.solve(replace(posed), tolerance=1e-8)
        )
        assert abs(solution.value - peer["value"]) < 2e-8
        against(f"{work}, 100,000 states / QuantEcon", ours, peer["seconds"], 1.5)


if __name__ == "__main__":
    for benchmark in (nash_q, frozen_lake, lsvi_ucb, tic_tac_toe, planning) * RUNS:
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
    for work, found in ratios.items():
        show(work, f"{min(found):,.2f} to {max(found):,.2f}")
