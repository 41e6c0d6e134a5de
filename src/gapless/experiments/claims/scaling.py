"""How lsvi-ucb++ scales: regret with d and N (Zhang, Table 1), and the episodes and rounds
that it needs to find a good policy.
"""

from collections.abc import Mapping
from functools import partial

from gapless.experiments.claims.findings import (
    Control,
    Exhibit,
    Finding,
    Guide,
    Limits,
    Samples,
    Score,
)
from gapless.experiments.claims.lab import (
    NO_BONUS,
    Claim,
    Lab,
    curves,
    finals,
    sweep,
    widened,
    without_bonus,
)
from gapless.experiments.claims.problems import HIDDEN_GAP, LINEAR_GAP
from gapless.experiments.studies.cells import Cell

BOUNDS = {
    "d": {"lsvi-ucb": 3, "ucrl-vtr": 2, "lsvi-ucb++": 2},
    "horizon": {"lsvi-ucb": 5, "ucrl-vtr": 5, "lsvi-ucb++": 4},
}
SIZES = {"d": [4, 8, 16, 32], "horizon": [3, 5, 9, 17]}
SMALLER = Limits(most=0)
_ONLY_UPPER_BOUNDS = (
    "Table 1 orders upper bounds, and all three learners are far below theirs. It also leaves out "
    "Theorem 4.1's term d⁶H⁷, which at these sizes is over 1,000 times its d²H⁴/gap."
)
_OURS = "lsvi-ucb++"
_FACTORS = (0.5, 1, 2, 4)  # times the practical beta
_HELD_OUT = 1_000  # the seed for tuning
MIXTURE_STUDY = {
    "problems": [{"name": HIDDEN_GAP, "label": "linear MDP"}],
    "algorithms": ["lsvi-ucb++"],
    "regret": "exact",
    "episodes": 100_000,
    "seeds": 20,
}
NEARER_ONE_THAN_TWO = Limits(most=-0.67)  # as K ∝ 1/ε^1.5 gives
AGENTS = [1, 2, 4, 8, 16, 64, 256, 1024, 4096, 16384]
ROUNDS_STUDY = {
    "regret": "exact",
    "problems": [{"name": LINEAR_GAP, "label": "linear MDP", "agents": AGENTS}],
    "algorithms": ["lsvi-ucb++"],
    "episodes": 100_000,
    "seeds": 10,
}
NEAR_MINUS_ONE = Limits(-1.1, -0.9)
_FEW_AGENTS = 64
_CONTROL_AGENTS = [1, 4]  # few, since it plays M episodes for each one that it uses
RESTLESS_STUDY = {
    **ROUNDS_STUDY,
    "problems": [{"name": LINEAR_GAP, "label": "linear MDP", "agents": _CONTROL_AGENTS}],
    "algorithms": [{"name": _OURS, "settings": {"replan_growth": 0}}],
    "seeds": 3,
}


def score_scaling(axis: str, regrets: Mapping[str, Samples]) -> Score:
    """lsvi-ucb++ against those whose bound it improves on.

    The bounds themselves are not scored, since even random play is within them here.
    """
    bounds = BOUNDS[axis]
    improved = [
        Finding(
            f"{_OURS} less {name}",
            f"exponent of {axis}",
            regrets[_OURS].exponent_difference(regret),
            SMALLER,
            if_not_seen=_ONLY_UPPER_BOUNDS,
        )
        for name, regret in regrets.items()
        if bounds[name] > bounds[_OURS]
    ]
    return Score(improved, [Exhibit("", axis, "regret", list(regrets.values()))])


def scaling_study(axis: str, seed: int, seeds: int) -> dict[str, object]:
    """`seed` decides the problem too, so that tuning sees neither it nor its runs."""
    sizes = {"d": 8, "horizon": 5, axis: SIZES[axis]}
    options = {"gap": 0.4, "states": 16, "d": sizes["d"], "seed": seed}
    problem = {"name": LINEAR_GAP, "label": "MDP", "horizon": sizes["horizon"], "options": options}
    return {
        "problems": [problem],
        "algorithms": list(BOUNDS[axis]),
        "regret": "exact",
        "episodes": 5_000,
        "seed": seed,
        "seeds": seeds,
    }


def _tuned_factors(lab: Lab, axis: str) -> dict[tuple[str, str], float]:
    """The same search for every algorithm at every size."""
    regrets: dict[tuple[str, str], dict[float, float]] = {}
    for factor in _FACTORS:
        results = lab.run(scaling_study(axis, _HELD_OUT, 10), partial(widened, factor=factor))
        for cell in results.outcomes:
            regrets.setdefault(_labels(cell), {})[factor] = finals(results, cell, "regret").mean()
    return {labels: min(tried, key=tried.__getitem__) for labels, tried in regrets.items()}


def _labels(cell: Cell) -> tuple[str, str]:
    return cell.problem.label, cell.algorithm.label


def _test_axis(lab: Lab, axis: str) -> Score:
    factors = _tuned_factors(lab, axis)
    results = lab.run(
        scaling_study(axis, 0, 100), lambda cell: widened(cell, factors[_labels(cell)])
    )
    return score_scaling(axis, sweep(results, SIZES[axis], "regret"))


SCALING = Claim(
    "lsvi-ucb++, with the bound d²H⁴, scales better than lsvi-ucb (d³H⁵) and ucrl-vtr (d²H⁵)",
    "Zhang, Table 1",
    "At a fixed gap, d and the horizon are swept in turn, and final regret is fitted by c·size^p. "
    "At each size, each algorithm's beta is the best of four, on another problem and other seeds. "
    "The table compares upper bounds. Each row asks if their order shows in practice.",
    lambda lab: Score.joined([_test_axis(lab, axis) for axis in SIZES]),
)


def score_mixture(regret: Samples, greedy: Samples) -> Score:
    """The mixture draws one of the K policies played, so it falls short of V* by regret/K."""
    ours, control = (one._replace(values=one.values / one.x) for one in (regret, greedy))
    finding = Finding(
        regret.label,
        "exponent of K",
        ours.exponent(),
        NEARER_ONE_THAN_TWO,
        control=Control(NO_BONUS, control.exponent()),
    )
    relative, first = ours.x / ours.x[0], ours.values[:, 0].mean()
    guides = [Guide("1/K", ours.x, first / relative), Guide("1/√K", ours.x, first / relative**0.5)]
    samples = [ours, control._replace(label=NO_BONUS)]
    return Score([finding], [Exhibit("", "episodes, K", "shortfall, ε", samples, guides)])


def score_rounds(rounds: Samples, switches: Samples, restless: Samples) -> Score:
    """`restless` has the rounds of a learner that switches after every episode."""
    control = Control("a switch every episode", restless.exponent())
    few = rounds.x <= _FEW_AGENTS
    speed_up = Samples(rounds.label, rounds.x[few], rounds.values[:, few]).exponent()
    subject = f"up to {_FEW_AGENTS} agents"
    findings = [Finding(subject, "exponent of M", speed_up, NEAR_MINUS_ONE, control=control)]
    guide = Guide("1/M", rounds.x[:-2], rounds.values[:, 0].mean() / rounds.x[:-2])
    samples = [switches._replace(label="switches"), rounds._replace(label="rounds")]
    return Score(findings, [Exhibit("", "agents, M", "count", samples, [guide])])


def _test_mixture(lab: Lab) -> Score:
    both = lab.run(MIXTURE_STUDY), lab.run(MIXTURE_STUDY, without_bonus)
    return score_mixture(
        *(curves(one, next(iter(one.outcomes)), "regret", decades=2) for one in both)
    )


def _test_rounds(lab: Lab) -> Score:
    results = lab.run(ROUNDS_STUDY)
    rounds, switches = (sweep(results, AGENTS, figure) for figure in ("rounds", "switches"))
    (restless,) = sweep(lab.run(RESTLESS_STUDY), _CONTROL_AGENTS, "rounds").values()
    return score_rounds(rounds[_OURS], switches[_OURS], restless)


MIXTURE = Claim(
    "The mixture policy needs about 1/ε episodes, not 1/ε²",
    "Zhang, Corollary 4.2",
    "The mixture of the first K policies falls short of V* by exactly regret/K. Over the last two "
    "decades, that is fitted by c·K^p. The figure is p: −1 as claimed, and −1/2 for 1/ε².",
    _test_mixture,
)
ROUNDS = Claim(
    "Rounds fall like 1/M, down to the floor set by the switches",
    "Zhang, Theorem 4.3",
    "M agents supply lsvi-ucb++ with a fixed number of episodes. Those that it uses are "
    "distributed as one agent's are, so every M reaches the same accuracy. Rounds are fitted by "
    "c·M^p for few agents. The floor is only drawn, since each switch ends a round by design.",
    _test_rounds,
)
