"""The steps that the proofs rest on: the gap identity, optimism, and equilibrium."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from gapless.experiments.claims.findings import (
    Control,
    Exhibit,
    Finding,
    Guide,
    Limits,
    Samples,
    Score,
)
from gapless.experiments.claims.lab import NO_BONUS, Claim, Lab, curves, widened, without_bonus
from gapless.experiments.claims.problems import LINEAR_GAP
from gapless.experiments.studies.cells import Cell
from gapless.experiments.studies.intervals import Interval, ratio, share
from gapless.learners.base import Learner
from gapless.planning.evaluation import evaluate_policy
from gapless.planning.solution import complete

_MDP, _GAME = "random-mdp", "random-game"
IDENTITY_STUDY = {
    "problems": [_MDP, _GAME],
    "algorithms": ["nash-q"],
    "regret": "exact",
    "episodes": 20_000,
    "seeds": 40,
}
EQUAL = Limits(0.98, 1.02)

_LONG_GAME = {"name": "gap-game", "episodes": 1_000_000}  # enough for the paper's bracket to narrow
OPTIMISM_STUDY = {
    "problems": [
        _LONG_GAME,
        {"name": LINEAR_GAP, "label": "linear MDP"},
    ],
    "algorithms": [
        {"name": "nash-q", "only": ["gap-game"]},
        {"name": "lsvi-ucb++", "only": ["linear MDP"]},
    ],
    "regret": "exact",
    "episodes": 10_000,
    "seeds": 40,
}
# Under its paper's constants, the bracket of lsvi-ucb++ stays the whole range, and tests nothing.
PAPER_STUDY = {
    **OPTIMISM_STUDY,
    "problems": [_LONG_GAME],
    "algorithms": ["nash-q"],
    "preset": "paper",
}
EQUILIBRIUM_STUDY = {
    "problems": [{"name": LINEAR_GAP, "label": "linear game", "options": {"players": 2}}],
    "algorithms": ["nash-lsvi"],
    "regret": "exact",
    "episodes": 10_000,
    "seeds": 40,
}
RARE = Limits(most=0.1)
_WIDENING = 4
_NARROW_RADII = (
    "The lemmas need the theorems' radii, and the practical ones are far smaller. The row with "
    f"{_WIDENING}× the bonus runs the same preset with only that changed."
)
_WIDEST_BRACKET = 0.5  # as a share of the range of values
_STILL_WIDE = "At the end, [L, U] still covers {:.0%} of the range of values, on average."
_LOOSE_PREMISE = 2  # minimum gaps, which leaves room for a mistake
_ROUNDING = 1e-9


def score_identity(mdp: tuple[Samples, Samples], game: tuple[Samples, Samples]) -> Score:
    """Each pair is the regret and the gap sum. The game is the control for equality."""
    in_mdp, in_game = (ratio(gaps.values[:, -1], lost.values[:, -1]) for lost, gaps in (mdp, game))
    figure, control = "gap sum / regret", Control("a game", in_game)
    findings = [
        Finding(f"{mdp[0].label} on {_MDP}", figure, in_mdp, EQUAL, control=control),
    ]
    exhibits = []
    for problem, (regret, gap_sum) in {_MDP: mdp, _GAME: game}.items():
        samples = [regret._replace(label="regret"), gap_sum._replace(label="gap sum")]
        exhibits.append(Exhibit(problem, "episodes", "loss", samples, log_y=False))
    return Score(findings, exhibits)


def score_optimism(
    name: str, presets: Mapping[str, Samples], wider: Samples, greedy: Samples
) -> Score:
    """Each value is a pair: the share of moves whose Q* is outside [L, U], and its mean width.

    `wider` is `practical` with a larger bonus, and `greedy` with none.
    """

    def failed(one: Samples) -> Interval:
        return share([*map(any, one.values[..., 0])])

    control = Control(NO_BONUS, failed(greedy))

    def finding(subject: str, one: Samples, preset: str, cause: str | None) -> Finding:
        width = one.values[:, -1, 1].mean()
        vacuous = _STILL_WIDE.format(width) if width > _WIDEST_BRACKET else None
        figure = "share of runs that fail"
        return Finding(subject, figure, failed(one), RARE, preset, cause, control, vacuous)

    findings = [
        finding(name, one, preset, _NARROW_RADII if preset == "practical" else None)
        for preset, one in presets.items()
    ]
    findings.append(finding(f"{name}, {_WIDENING}× the bonus", wider, "practical", None))
    labelled = {**presets, f"practical, {_WIDENING}× the bonus": wider, NO_BONUS: greedy}
    samples = [Samples(label, one.x, one.values[..., 0]) for label, one in labelled.items()]
    y_label = "share of Q* outside [L, U]"
    return Score(findings, [Exhibit(name, "episodes", y_label, samples, log_y=False)])


def score_equilibrium(worst_regret: Samples, exploitability: Samples, min_gap: float) -> Score:
    def refutations(most_regret: float) -> list[bool]:
        runs = zip(worst_regret.values < most_regret, exploitability.values, strict=True)
        return [any(exploitable[premise] > 0) for premise, exploitable in runs if any(premise)]

    refuted, loosely = refutations(min_gap / 2), refutations(_LOOSE_PREMISE * min_gap)
    subject = f"{worst_regret.label}, {len(refuted)} runs that meet the premise"
    control = Control(f"regret below {_LOOSE_PREMISE} gaps", share(loosely))
    finding = Finding(subject, "share with a counterexample", share(refuted), RARE, control=control)
    samples = [
        worst_regret._replace(label="largest regret at any state"),
        exploitability._replace(label="exploitability"),
    ]
    guide = Guide("half the minimum gap", worst_regret.x[[0, -1]], np.full(2, min_gap / 2))
    return Score([finding], [Exhibit("", "episodes", "value", samples, [guide], log_y=False)])


def _outside_and_width(cell: Cell, learner: Learner) -> tuple[float, float]:
    """The width is that of the part of [L, U] within the step's range, as a share of it."""
    nodes, optimal = cell.truth.problem.nodes, cell.truth.solution.gaps["q"].to_numpy()
    acting = np.flatnonzero(nodes.action_counts).tolist()
    lower, upper = np.hstack([np.array(learner.q_bounds(nodes.step[n], n)) for n in acting])
    outside = (optimal < lower - _ROUNDING) | (optimal > upper + _ROUNDING)
    steps = np.repeat(nodes.step, nodes.action_counts)
    bottom, top = (end[steps] for end in learner.value_range()[0])
    width = (upper.clip(bottom, top) - lower.clip(bottom, top)) / (top - bottom)
    return float(outside.mean()), float(width.mean())


def _regret_and_exploitability(cell: Cell, learner: Learner) -> tuple[float, float]:
    problem, policy = cell.truth.problem, learner.policy()
    regrets = np.abs(complete(problem, policy).values - cell.truth.solution.node_values)
    return float(regrets.max()), evaluate_policy(problem, policy).exploitability


def _test_identity(lab: Lab) -> Score:
    results = lab.run(IDENTITY_STUDY)
    mdp, game = (
        (curves(results, cell, "regret", decades=4), curves(results, cell, "gap_sum", decades=4))
        for cell in results.outcomes
    )
    return score_identity(mdp, game)


def _test_optimism(lab: Lab) -> Score:
    presets: dict[str, dict[str, Samples]] = {}
    for study in (PAPER_STUDY, OPTIMISM_STUDY):
        for cell, samples in lab.probe(study, _outside_and_width).items():
            presets.setdefault(cell.algorithm.name, {})[cell.request.preset] = samples
    wider = lab.probe(OPTIMISM_STUDY, _outside_and_width, partial(widened, factor=_WIDENING))
    greedy = lab.probe(OPTIMISM_STUDY, _outside_and_width, without_bonus)
    rows = zip(presets.items(), wider.values(), greedy.values(), strict=True)
    return Score.joined([score_optimism(name, own, *others) for (name, own), *others in rows])


def _test_equilibrium(lab: Lab) -> Score:
    ((cell, both),) = lab.probe(EQUILIBRIUM_STUDY, _regret_and_exploitability).items()
    regret, exploitability = (both._replace(values=both.values[..., part]) for part in range(2))
    return score_equilibrium(regret, exploitability, cell.truth.solution.min_gap or 0.0)


GAP_IDENTITY = Claim(
    "The expected gap sum equals the regret in an MDP",
    "Dou, Lemma 1",
    "The gaps of the moves played are added up, and divided by the exact regret of the same runs. "
    "The control is a game, where the players' mistakes cancel in the regret alone.",
    _test_identity,
)
OPTIMISM = Claim(
    "With high probability, L ≤ Q* ≤ U everywhere and always",
    "Dou, Lemma 2; Zhang, Lemma C.1",
    "A run fails if any move's Q* is outside [L, U] at any of about 30 log-spaced episodes. The "
    "lemmas speak of the paper preset only. The practical rows show why its U and L are estimates. "
    "A bracket that still covers over half of the range of values tests nothing.",
    _test_optimism,
)
EQUILIBRIUM = Claim(
    "Regret below half the minimum gap at every state implies an equilibrium",
    "Dou, Proposition 1",
    "The learner's policy is evaluated exactly at about 30 log-spaced episodes. A counterexample "
    "is a policy that meets the premise and can still be exploited.",
    _test_equilibrium,
)
