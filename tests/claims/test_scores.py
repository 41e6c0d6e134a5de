"""Each score, on made-up measurements whose verdict is known."""

import numpy as np
import pytest

from gapless.experiments.claims import departures, lemmas, misspecification, regret, scaling
from gapless.experiments.claims.findings import Control, Finding, Limits, Samples
from gapless.experiments.studies.intervals import Interval
from gapless.reporting.claims import causes

K = np.geomspace(1e3, 1e5, 41)
GAPS = np.array(regret.GAPS)


def noisy(x, y, seeds=20, spread=0.05, salt=0):
    """Each seed's curve has a scale of its own."""
    scales = np.random.default_rng(salt).lognormal(0, spread, (seeds, 1))
    return Samples("made up", np.asarray(x, float), scales * y)


LINE = noisy(K, K)  # the regret of a control that learns nothing


def verdicts(score):
    return [finding.verdict for finding in score.findings]


@pytest.mark.parametrize(
    ("control", "by_construction", "verdict"),
    [
        ((2, 1.5, 3), None, "seen"),
        ((-2, -3, -1), None, "seen"),
        ((2, 0.9, 3), None, "not tested"),
        ((0.5, 0.4, 0.6), None, "not tested"),
        ((np.nan,) * 3, None, "not tested"),
        (None, None, "not tested"),
        ((2, 1.5, 3), "It is arithmetic.", "not tested"),
    ],
)
def test_a_finding_is_seen_only_if_its_control_fails(control, by_construction, verdict):
    doubts = {
        "control": control and Control("c", Interval(*control)),
        "by_construction": by_construction,
    }
    within = Finding("a", "b", Interval(0.5, 0.4, 0.6), Limits(0, 1), **doubts)
    assert (within.verdict, within.cause is None) == (verdict, verdict == "seen")
    assert Finding("a", "b", Interval(2, 1.5, 3), Limits(0, 1), **doubts).verdict == "not seen"


@pytest.mark.parametrize(
    ("curve", "power", "verdict"),
    [
        (5 * np.log(K), 0, "seen"),
        (7 + 0 * K, -1, "seen"),
        (7 + 1e-16 * K, -1, "seen"),  # rounding is not growth
        (50 - 400 / np.sqrt(K), -0.5, "seen"),
        (np.sqrt(K), 0.5, "not seen"),
        (1e4 + np.sqrt(K), 0.5, "not seen"),  # nearly flat on logarithmic axes
        (K ** (1 / 3), 0.33, "not seen"),
        (0.01 * K, 1, "not seen"),
    ],
)
def test_only_logarithmic_or_slower_regret_is_seen(curve, power, verdict):
    (finding,) = regret.score_growth(noisy(K, curve), LINE).findings
    assert (finding.measured.estimate, finding.verdict) == (power, verdict)


def test_one_stuck_seed_spoils_logarithmic_regret():
    samples = noisy(K, 5 * np.log(K))
    samples.values[0] = 0.1 * K
    assert verdicts(regret.score_growth(samples, LINE)) == ["not seen"]


def test_only_regret_like_one_over_the_gap_is_seen():
    regrets = {str(p): noisy(GAPS, GAPS**p) for p in (-1.0, -2.0, 0.0, 1.0)}
    score = regret.score_gaps(regrets, {"-1.0": regrets["1.0"]})
    assert [one.measured.estimate for one in score.findings] == pytest.approx([-1, -2, 0, 1])
    assert verdicts(score) == ["seen", "not seen", "not seen", "not seen"]


@pytest.mark.parametrize(
    ("powers", "expected"),
    [
        ((2.5, 1.5, 1.5), ["not tested"]),
        ((1.0, 2.5, 1.5), ["not seen"]),
    ],
)
def test_scaling_is_held_to_the_order_of_the_bounds(powers, expected):
    d = np.array(scaling.SIZES["d"])
    regrets = {name: noisy(d, d**p) for name, p in zip(scaling.BOUNDS["d"], powers, strict=True)}
    score = scaling.score_scaling("d", regrets)
    assert verdicts(score) == expected
    assert score.findings[-1].measured.estimate == pytest.approx(powers[2] - powers[0])


def test_a_cause_is_not_given_for_what_is_seen():
    for power, count in [(-1.0, 0), (-0.3, 1)]:
        found, greedy = ({"nash-q-discounted": noisy(GAPS, GAPS**p)} for p in (power, 1))
        score = regret.score_gaps(found, greedy)
        assert len(causes(score)) == count


@pytest.mark.parametrize(
    ("near", "far", "expected"),
    [
        (7 + 0 * K, K, ["seen", "seen"]),
        (7 + 0 * K, 7 + 0 * K, ["not tested", "not seen"]),
        (np.log(K), np.sqrt(K), ["not seen", "not seen"]),
        (K, K, ["not seen", "not tested"]),
    ],
)
def test_constant_regret_is_told_from_logarithmic_and_linear_from_a_root(near, far, expected):
    losses = {0.01: noisy(K, near), 0.05: LINE, 0.2: noisy(K, far)}
    assert verdicts(misspecification.score_misspecification(losses)) == expected


def test_the_mixture_tells_one_over_epsilon_from_its_square_and_from_never():
    scores = [scaling.score_mixture(noisy(K, y), LINE) for y in (np.log(K), np.sqrt(K), K / 50)]
    assert [verdicts(score) for score in scores] == [["seen"], ["not seen"], ["not seen"]]
    assert scores[1].findings[0].measured.estimate == pytest.approx(-0.5)


def test_rounds_must_fall_like_one_over_m():
    m = np.array(scaling.AGENTS)
    switches = noisy(m, np.full(len(m), 100))
    fast, slow = noisy(m, 100 + 1e5 / m), noisy(m, 100 + 1e5 / np.sqrt(m))
    assert verdicts(scaling.score_rounds(fast, switches, slow)) == ["seen"]
    assert verdicts(scaling.score_rounds(slow, switches, slow)) == ["not seen"]


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ((1, 1.1), ["seen"]),
        ((1, 1), ["not tested"]),
        ((1.1, 0.9), ["not seen"]),
    ],
)
def test_the_gap_identity(factors, expected):
    lost = noisy(K, K, spread=0.01)
    pairs = [(lost, noisy(K, factor * K, spread=0.01, salt=1)) for factor in factors]
    assert verdicts(lemmas.score_identity(*pairs)) == expected


def test_optimism_needs_many_runs_and_a_narrow_bracket_and_one_lapse_fails_a_run():
    clean, lapsing, wide = np.zeros((3, 40, len(K), 2))
    lapsing[:8, 3, 0], wide[..., 1] = 0.01, 1
    shares = {"wide": wide, "paper": clean[:10], "practical": lapsing}
    by_preset = {name: Samples("", K, values) for name, values in shares.items()}
    score = lemmas.score_optimism("a", by_preset, Samples("", K, clean), Samples("", K, clean + 1))
    assert verdicts(score) == ["not tested", "not seen", "not seen", "seen"]
    # A failure under the lemma's own radii would have no excuse.
    assert [one.cause is not None for one in score.findings] == [True, False, True, False]
    assert "still covers 100% of the range" in causes(score)[0]
    assert causes(score)[1].startswith("Not seen (a): the theorem does not predict it. ")
    assert score.findings[0].measured.high == pytest.approx(1 - 0.025 ** (1 / 40))
    assert score.findings[2].measured.estimate == 0.2


def test_an_equilibrium_is_not_seen_against_counterexamples_or_without_its_premise():
    def verdict(worst_regret, exploitability):
        samples = (noisy([1, 2], np.array(y), seeds=40) for y in (worst_regret, exploitability))
        return verdicts(lemmas.score_equilibrium(*samples, min_gap=0.2))

    assert verdict([0.3, 0], [1, 0]) == ["seen"]
    assert verdict([1, 0], [1, 0]) == ["not tested"]
    assert verdict([1, 0], [1, 1]) == verdict([1, 1], [0, 0]) == ["not seen"]


def test_the_departures_are_judged_on_late_regret():
    stuck, learned = noisy(K, K / 2, spread=0.01), noisy(K, np.minimum(K, 2e4))

    def constants(paper, practical):
        presets = {"paper": paper, "practical": practical}
        return verdicts(departures.score_constants("a", "episodes", presets, stuck))

    assert (constants(stuck, learned), constants(learned, stuck)) == (
        ["seen"] * 2,
        ["not seen"] * 2,
    )
    doors = departures.score_doors([stuck, learned], learned)
    assert verdicts(doors) == ["seen", "not seen", "seen"]


def test_a_verdict_needs_the_whole_interval():
    assert not Limits(most=1).holds(Interval(0.5, 0.1, 1.1))
    assert not Limits().holds(noisy(GAPS, GAPS, seeds=1).exponent())
