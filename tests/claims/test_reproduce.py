"""The claims' problems are what they say, and the command runs every claim."""

import json

import numpy as np
import polars as pl
import pytest

import gapless
from gapless._base.arrays import groups
from gapless.experiments.claims import CLAIMS, scaling
from gapless.experiments.claims.lab import Lab
from gapless.experiments.claims.problems import hidden_gap, linear_gap


@pytest.mark.parametrize("players", [1, 2])
def test_linear_gap_has_one_gap_and_is_linear_in_both_senses(players):
    problem = linear_gap(gap=0.1, d=6, states=12, players=players, seed=3)
    gaps, table, models = gapless.solve(problem).gaps["gap"], problem.table, problem.base_models
    assert set(gaps.round(9)) == {0, 0.1}

    chances, bases = np.zeros((48, 12)), np.zeros((48, 12, 6))
    chances[groups(table.first_outcome), table.next_state] = table.probability
    bases[groups(models.first_term), models.next_state, models.model] = models.mass
    targets = np.column_stack([chances, table.mean_reward])
    weights = np.linalg.lstsq(problem.features, targets)[0]
    assert problem.features @ weights == pytest.approx(targets, abs=1e-12)
    assert np.linalg.norm(problem.features, axis=1) == pytest.approx(1)
    assert bases @ [0.9, 0, 0.1, 0, 0, 0] == pytest.approx(chances)


@pytest.mark.parametrize("players", [1, 2])
def test_hidden_gap_has_one_gap_and_is_linear(players):
    problem = hidden_gap(gap=0.1, players=players, seed=3)
    assert set(gapless.solve(problem).gaps["gap"].round(9)) == {0, 0.1}
    table, chances = problem.table, np.zeros((32, 8))
    chances[groups(table.first_outcome), table.next_state] = table.probability
    targets = np.column_stack([chances, table.mean_reward])
    weights = np.linalg.lstsq(problem.features, targets)[0]
    assert problem.features @ weights == pytest.approx(targets, abs=1e-12)


def test_a_probe_sees_the_run_that_learn_plays():
    study = {"problems": ["gap-game"], "algorithms": ["nash-q"], "episodes": 500, "seeds": 2}
    (samples,) = Lab().probe(study, lambda cell, learner: learner.value_bracket(0)).values()
    run = gapless.learn(gapless.load("gap-game"), "nash-q", episodes=500, seed=1)
    assert (samples.x[-1], tuple(samples.values[1, -1])) == (500, run.estimate)


def test_a_quick_run_gives_every_claim_its_findings_and_its_figure(command, tmp_path, monkeypatch):
    # Two tunings and three sizes run all of scaling's code, in under half the time.
    monkeypatch.setattr(scaling, "_FACTORS", (1, 2))
    monkeypatch.setattr(
        scaling, "SIZES", {axis: all_sizes[:3] for axis, all_sizes in scaling.SIZES.items()}
    )
    printed = command.json("reproduce", "--quick", "--out", tmp_path)
    claims = {claim["name"]: claim["findings"] for claim in printed["claims"]}
    assert list(claims) == list(CLAIMS)
    assert all(claims.values())
    verdicts = {one["verdict"] for some in claims.values() for one in some}
    assert verdicts >= {"seen", "not seen"}
    # With no bonus, the three linear learners have linear regret, and no learner is unchanged.
    growth = [(one["estimate"], one["control"]["estimate"]) for one in claims["log-regret"]]
    assert all(own != greedy for own, greedy in growth)
    assert [greedy for _, greedy in growth[2:]] == pytest.approx([1, 1, 1], abs=0.05)
    # At any size, the paper's constants keep Q* bracketed.
    assert [one["estimate"] for one in claims["optimism"] if one["preset"] == "paper"] == [0]
    # Three seeds can never show that failures are rare.
    causes = [one["cause"] and one["cause"]["kind"] for one in claims["optimism"]]
    assert causes == [None, *["the theorem does not predict it", None] * 2]

    assert json.loads((tmp_path / "summary.json").read_text())["claims"] == printed["claims"]
    assert {path.stem for path in (tmp_path / "figures").glob("*.pdf")} == set(CLAIMS)
    assert set(pl.read_parquet(tmp_path / "measurements.parquet")["claim"]) == set(CLAIMS)
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == len(CLAIMS)
    assert "too small for its verdicts" in page
    assert "The lemmas need the theorems" in page


def test_one_claim_prints_a_table_and_keeps_earlier_results(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = command.text("reproduce", "gap-identity", "--quick")
    assert printed.count("gap sum / regret") == 1
    assert "Saved in gap-identity-quick-results" in printed
    assert "already holds results" in command.refusal("reproduce", "gap-identity", "--quick")
    assert "Did you mean 'log-regret'?" in command.refusal("reproduce", "logregret")
