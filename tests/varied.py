"""Small random MDPs and games of the kinds that strain a certificate, and a check of one run."""

from dataclasses import replace

import numpy as np

import gapless
from gapless.certificates.tabular import LOWER, UPPER, cautious_ends, certificate_of
from gapless.model.policy import Policy
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN
from gapless.model.table import Rows, table_rows
from gapless.planning.solution import complete, start_value

KINDS = ("plain", "rare", "noisy", "negative", "ending")


def varied_problem(seed, *, discounted=False):
    rng = np.random.default_rng(seed)
    kind, states, actions = KINDS[seed % len(KINDS)], rng.integers(2, 7), rng.integers(1, 4)
    rows = []
    for state in range(states):
        for action in range(actions):
            reach = states + (kind == "ending")  # the last state has no rows
            successors = rng.choice(reach, min(3, reach), replace=False)
            for after, chance in zip(
                successors, rng.dirichlet(np.ones(len(successors))), strict=True
            ):
                for share, reward in _rewards(kind, rng):
                    rows.append((state, action, after, chance * share, reward))
    owner = rng.choice([MAX, MIN], states + 1) if rng.random() < 0.5 else None
    columns = map(np.array, zip(*rows, strict=True))
    table = Rows(*columns, range(states + 1), range(actions), owner)
    problem = Problem.from_rows(kind, table, {0: 0.7, 1: 0.3})
    return problem.posed(discount=0.8) if discounted else problem.posed(int(rng.integers(1, 7)))


def _rewards(kind, rng):
    if kind == "rare":
        return [(0.995, 0.1 * rng.random()), (0.005, rng.choice([-100.0, 100.0]))]
    if kind == "noisy":
        chance = rng.uniform(0.1, 0.9)
        return [(chance, 1.0), (1 - chance, -0.5 * rng.random())]
    return [(1.0, rng.random() - 3 * (kind == "negative") - 0.5 * (kind == "ending"))]


def is_wrong(problem, run):
    """Whether a certificate missed V* at any point of the run, or overstates its policy."""
    lowest, highest = run.curve["certificate_upper"].min(), run.curve["certificate_lower"].max()
    holds_optimum = highest - 1e-9 <= run.optimal_value <= lowest + 1e-9
    return not (holds_optimum and is_met(problem, run.certificate))


def is_met(problem, proved):
    """Whether each player's part of a certificate's policy is as good as its end says."""
    secured, conceded = (
        start_value(problem, complete(problem, proved.policy.only(player)).values)
        for player in (MAX, MIN)
    )
    return proved.lower - 1e-9 <= secured and conceded <= proved.upper + 1e-9


def varied_run(seed, algorithms=("kl-vi", "random"), confidence=0.95, log=None):
    """Half the runs stop once their certificate is narrow, and some others end in an audit."""
    problem = varied_problem(seed, discounted=seed % 7 == 0)
    length = int(10 ** (1 + seed % 11 * 0.3))
    asked = {"episodes" if problem.horizon else "steps": length, "known_support": seed % 3 == 0}
    if seed % 2:
        asked["until_width"] = 0.2 * float(np.ptp(problem.prior.value_range))
    elif seed % 4 == 0 and problem.horizon:
        asked["audit"] = length // 2
    algorithm = algorithms[seed // 10 % len(algorithms)]
    run = gapless.learn(problem, algorithm, seed=seed, confidence=confidence, log=log, **asked)
    return problem, run


class AsRules:
    """A table's moves as a simulator that lists no states, so that they are discovered."""

    def __init__(self, problem):
        self._space, self._table = problem.space, problem.table
        self.start = starts_of(problem)
        self.horizon, self.discount = problem.horizon, problem.discount
        self.reward_range = problem.prior.reward_range
        if problem.is_game:
            self.player = problem.space.owner.tolist().__getitem__

    def actions(self, state):
        return range(self._space.action_counts[state])

    def sample(self, state, action, rng):
        table, choice = self._table, self._space.first_choice[state] + action
        first, end = table.first_outcome[choice : choice + 2]
        drawn = first + table.probability[first : end - 1].cumsum().searchsorted(rng.random())
        return int(table.next_state[drawn]), table.reward[drawn]


def two_coins(seed):
    """One pull of a fair coin, where bounds are nearly tight. Every other has a noisy reward."""
    action, head = np.divmod(np.arange(4), 2)
    after = 1 + head * (seed % 2)
    rows = Rows(0 * head, action, after, np.full(4, 0.5), 1.0 * head, range(3), range(2))
    return Problem.from_rows("coins", rows, 0, 1, reward_range=(0, 1 if seed % 4 else 20))


def remade(problem, *, deterministic=False, owner=None):
    """With one `owner` of all states, or with one next state for each move. Rewards may vary."""
    rows = table_rows(problem.space, problem.table)
    if deterministic:
        first = problem.table.first_outcome
        rows = replace(rows, next_state=np.repeat(rows.next_state[first[:-1]], np.diff(first)))
    if owner is not None:
        rows = replace(rows, owner=np.full(problem.space.states, owner))
    posed = starts_of(problem), problem.horizon, problem.discount
    declared = {"deterministic": deterministic, "reward_range": problem.reward_range}
    return Problem.from_rows("remade", rows, *posed, **declared)


def starts_of(problem):
    return dict(zip(problem.start.states.tolist(), problem.start.probability, strict=True))


def some_length(problem, seed):
    return {"episodes" if problem.horizon else "steps": int(10 ** (1 + seed % 11 * 0.2))}


def remade_run_is_wrong(problem, seed, confidence, **changes):
    problem = remade(problem, **changes)
    run = gapless.learn(problem, seed=seed, confidence=confidence, **some_length(problem, seed))
    return is_wrong(problem, run)


def generative_is_wrong(problem, seed, confidence=0.95):
    """With one player in every state, and a width that takes a bet. Some runs meet their cap."""
    problem = remade(problem, owner=MIN if seed % 3 == 0 else MAX)
    problem = problem.posed(problem.horizon or 5, 0.8 if seed % 7 == 0 else None)
    width = float(np.ptp(problem.prior.value_range)) / 25 or 1.0
    asked = {"steps": None if seed % 5 else 1_500, "known_support": seed % 4 == 1, "seed": seed}
    run = gapless.learn(problem, until_width=width, generative=True, confidence=confidence, **asked)
    return is_wrong(problem, run)


def discovery_is_wrong(problem, seed, confidence):
    problem = remade(problem, deterministic=seed % 4 == 0)
    # All of a simulator's endings count as one next state.
    known = {"fixed_rewards": not (problem.prior.noisy_rewards or problem.space.terminal.sum() > 1)}
    rules = gapless.load(AsRules(problem), deterministic=problem.deterministic, **known)
    run = gapless.learn(rules, seed=seed, confidence=confidence, **some_length(problem, seed))
    lower, upper = run.curve["certificate_lower"].max(), run.curve["certificate_upper"].min()
    return not lower - 1e-9 <= gapless.solve(problem).value <= upper + 1e-9


def logged_optimum_is_wrong(problem, seed, confidence, folder):
    log = folder / f"{seed}.csv"
    run = gapless.learn(problem, seed=seed, log=log, **some_length(problem, seed))
    found = gapless.certify(log, problem, confidence=confidence, one_run=False)
    log.unlink()
    holds_optimum = found.optimum.lower - 1e-9 <= run.optimal_value <= found.optimum.upper + 1e-9
    return not (holds_optimum and is_met(problem, found))


def some_policy(problem, seed):
    """A random one, which is deterministic for every other seed."""
    weight = np.random.default_rng(seed).random(problem.nodes.slots)
    policy = Policy.from_weights(problem.nodes, weight)
    if seed % 2:
        return policy
    ranks = np.random.default_rng(seed).integers(problem.nodes.action_counts.clip(min=1))
    return Policy(problem.nodes, ranks)


def misses(problem, found, policy, baseline, **seating):
    """Whether any of the three intervals of a comparison misses its truth."""
    own, other = (gapless.evaluate(problem, each, **seating).value for each in (policy, baseline))
    pairs = (found, own), (found.baseline, other), (found.difference, own - other)
    return not all(bounds.lower - 1e-9 <= truth <= bounds.upper + 1e-9 for bounds, truth in pairs)


def log_is_wrong(seed, folder, confidence=0.95):
    """A given policy or a safe improvement, on the log of a learner, which adapts as it goes."""
    log = folder / f"{seed}.csv"
    problem, _ = varied_run(seed, log=log)
    baseline = some_policy(problem, seed + 1)
    policy = None if seed % 3 == 1 else some_policy(problem, seed)
    given = {"policy": policy, "baseline": baseline, "known_support": seed % 4 == 1, "seed": seed}
    found = gapless.certify(log, problem, confidence=confidence, one_run=False, **given)
    log.unlink()
    return misses(problem, found, found.policy, baseline)


def rollouts_are_wrong(seed, confidence=0.95):
    problem = varied_problem(seed, discounted=seed % 7 == 0)
    policy, baseline = some_policy(problem, seed), some_policy(problem, seed + 1)
    episodes = int(10 ** (1 + seed % 6 * 0.3))
    asked = {"episodes": episodes, "seed": seed, "until_decided": seed % 3 == 0, "workers": 1}
    seating = {"opponent": "random"} if problem.is_game else {}
    found = gapless.evaluate(problem, policy, baseline, confidence=confidence, **asked, **seating)
    return misses(problem, found, policy, baseline, **seating)


def uniform_certificate(evidence, confidence, policy=None):
    """Both ends by the uniform sets alone."""
    ends = cautious_ends(evidence, (LOWER, UPPER), 1 - confidence, policy)
    return certificate_of(evidence.prior, confidence, *ends)
