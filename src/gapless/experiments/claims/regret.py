"""Regret grows like log K / gap, for each of five algorithms in the setting of its theorem."""

from collections.abc import Mapping

from gapless.experiments.claims.findings import (
    Control,
    Exhibit,
    Finding,
    Guide,
    Limits,
    Samples,
    Score,
)
from gapless.experiments.claims.lab import NO_BONUS, Claim, Lab, curves, sweep, without_bonus
from gapless.experiments.claims.problems import HIDDEN_GAP

GAPS = [0.05, 0.1, 0.2, 0.4]
NEARER_LOG_THAN_ROOT = Limits(most=0.25)
NEAR_MINUS_ONE = Limits(-1.5, -0.5)
NARROWER_GAPS = [gap / 2 for gap in GAPS]
_DISCOUNTED = "nash-q-discounted"
_NARROWER = f"{_DISCOUNTED}, half the gaps"
_CAUSES = {
    "nash-q": (
        "Theorem 1 needs its own bonus. With the far smaller practical one, the seeds differ "
        "widely at the narrowest gaps, so the interval is wide."
    ),
    _DISCOUNTED: (
        "Theorem 2 is an upper bound, which slower growth obeys. At the two widest gaps regret is "
        "mostly a cost of starting, which does not fall with the gap."
    ),
    _NARROWER: (
        "Theorem 2 needs its own bonus. With the far smaller practical one, a few seeds give up on "
        "the best move at the narrowest gap, and decide the mean."
    ),
}
_DECADES = 2
_SOURCE = "Dou, Theorems 1 to 4; Zhang, Theorem 4.1"

ALGORITHMS = [
    {"name": "nash-q", "only": ["game"]},
    {"name": "nash-q-discounted", "only": ["discounted game"]},
    {"name": "nash-lsvi", "only": ["linear game"]},
    {"name": "lsvi-independent", "only": ["linear game, random min"]},
    {"name": "lsvi-ucb++", "only": ["linear MDP"]},
]
NARROWER_STUDY = {
    "problems": [{"name": "gap-game", "discount": 0.8, "options": {"gap": NARROWER_GAPS}}],
    "algorithms": [_DISCOUNTED],
    "regret": "exact",
    "steps": 8_000_000,
    "seeds": 40,
}


def theorem_study(gap: float | list[float], seeds: int) -> dict[str, object]:
    """Each algorithm on the kind of problem that its theorem is about."""
    game = {"name": "gap-game", "options": {"gap": gap}}
    linear_game = {"name": HIDDEN_GAP, "options": {"gap": gap, "players": 2}}
    problems = [
        {**game, "label": "game", "episodes": 1_000_000},
        {**game, "label": "discounted game", "discount": 0.8, "steps": 2_000_000},
        {**linear_game, "label": "linear game"},
        {**linear_game, "label": "linear game, random min", "opponent": "random"},
        {"name": HIDDEN_GAP, "label": "linear MDP", "options": {"gap": gap}},
    ]
    shared = {"seeds": seeds, "episodes": 200_000, "regret": "exact"}
    return {**shared, "problems": problems, "algorithms": ALGORITHMS}


def score_growth(regret: Samples, greedy: Samples, x_label: str = "episodes") -> Score:
    """`greedy` is the regret of the same algorithm with no bonus."""
    control = Control(NO_BONUS, greedy.growth())
    finding = Finding(
        regret.label, "growth exponent", regret.growth(), NEARER_LOG_THAN_ROOT, control=control
    )
    guides = [
        Guide("best a + b·log K", regret.x, regret.best_fit(0)),
        Guide("best a + b·√K", regret.x, regret.best_fit(0.5)),
    ]
    measured = regret._replace(label="measured")
    return Score([finding], [Exhibit(regret.label, x_label, "regret", [measured], guides, False)])


def score_gaps(regrets: Mapping[str, Samples], greedy: Mapping[str, Samples]) -> Score:
    findings = [
        Finding(
            name,
            "exponent of the gap",
            regret.exponent(),
            NEAR_MINUS_ONE,
            if_not_seen=_CAUSES.get(name),
            control=Control(NO_BONUS, greedy[name].exponent()) if name in greedy else None,
        )
        for name, regret in regrets.items()
    ]
    first = next(iter(regrets.values()))
    guide = Guide("1/gap", first.x, first.values[:, -1].mean() * first.x[-1] / first.x)
    return Score(findings, [Exhibit("", "minimum gap", "regret", list(regrets.values()), [guide])])


def _test_growth(lab: Lab) -> Score:
    study = theorem_study(0.2, seeds=80)
    results, controls = lab.run(study), lab.run(study, without_bonus)
    scores = []
    for cell, control in zip(results.outcomes, controls.outcomes, strict=True):
        greedy = curves(controls, control, "regret", _DECADES)
        scores.append(score_growth(curves(results, cell, "regret", _DECADES), greedy, cell.unit))
    return Score.joined(scores)


def _test_gaps(lab: Lab) -> Score:
    # Every gap gets the same K. With K growing like 1/gap², even random play would score −1.
    regrets = sweep(lab.run(theorem_study(GAPS, seeds=10)), GAPS, "regret")
    narrower = sweep(lab.run(NARROWER_STUDY), NARROWER_GAPS, "regret")[_DISCOUNTED]
    ends = [GAPS[0], GAPS[-1]]
    greedy = sweep(lab.run(theorem_study(ends, seeds=10), without_bonus), ends, "regret")
    return score_gaps({**regrets, _NARROWER: narrower._replace(label=_NARROWER)}, greedy)


LOG_REGRET = Claim(
    "Regret grows no faster than log K, and not like √K",
    _SOURCE,
    "Mean exact regret over the last two decades of the run is fitted by a + b·(K^p − 1)/p. The "
    "figure is p: 0 for log K, 1/2 for √K, 1 for a line, and negative where regret levels off.",
    _test_growth,
)
INVERSE_GAP = Claim(
    "Regret grows like 1/gap",
    _SOURCE,
    "The minimum gap is swept at a fixed number of episodes, and final regret is fitted by "
    "c·gap^p. The figure is p: −1 as claimed, 0 for a gap-free rate, and +1 for no learning.",
    _test_gaps,
)
