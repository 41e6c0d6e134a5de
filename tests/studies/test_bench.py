"""What a paper needs of a study: fair ranks, tuning, sweeps, paired differences and tables."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gapless
from gapless._base import limits
from gapless.experiments.studies import running
from gapless.experiments.studies.intervals import mean_interval
from gapless.experiments.studies.spec import SearchRange
from gapless.experiments.studies.trials import trials
from gapless.reporting import latex, study_report
from gapless.reporting.page import Picture
from gapless.reporting.study import difference_table, slope_table, unlike
from gapless.reporting.study_charts import sweep_charts


class Sometimes:
    """Plays the first arm in one episode of `every`, so its regret is known."""

    discounted = False

    def __init__(self, task, every=1, fails_at=0):
        self.task, self.every, self.episodes = task, every, 0
        self.fails = fails_at == every

    def act(self, step, state):
        return self.task.actions(step, state)[self.episodes % self.every != 0]

    def observe(self, *move):
        if self.fails:
            raise ValueError("diverged")

    def end_episode(self):
        self.episodes += 1


def arms(gap):
    return {"name": "bandit", "options": {"means": [0.5, 0.5 + gap]}}


def entry(label, **more):
    return {"name": Sometimes, "label": label, **more}


def compare(*algorithms, out=None, resume=False, **heading):
    written = {"problems": ["bandit"], "episodes": 24, "seeds": 2, "regret": "exact", **heading}
    return gapless.compare({**written, "algorithms": list(algorithms)}, out, resume=resume)


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(study_report, "save_chart", lambda chart, *_: Picture(chart.title, "", b""))


def test_rows_are_ranked_by_the_learners_own_policy_and_not_the_certificates():
    results = compare("random", entry("late", settings={"every": 7}), episodes=400)
    table = results.table
    assert table["policy_value"].to_list() == pytest.approx([0.45, 0.45])
    assert table["greedy_value"].to_list() == pytest.approx([0.35, 0.45])
    assert table["rank"].to_list() == [2, 1]


def test_differences_are_paired_by_seed():
    results = compare("random", "nash-q", baseline="nash-q", seeds=6, episodes=200)
    regret = results.runs.pivot("algorithm", index="seed", values="regret")
    change = (regret["random"] - regret["nash-q"]).to_numpy()
    row = results.differences.filter(figure="regret").row(0, named=True)
    assert (row["algorithm"], row["baseline"], row["seeds"]) == ("random", "nash-q", 6)
    assert row["difference"] == pytest.approx(change.mean())
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(
        mean_interval(change)[1:]
    )


@pytest.mark.parametrize(
    ("over", "heading", "settings", "slope"),
    [
        ("every", {}, {"every": [1, 2, 4, 8]}, -1),
        ("episodes", {"episodes": [8, 16, 64]}, {"every": 2}, 1),
    ],
)
def test_a_sweep_finds_a_known_power(over, heading, settings, slope):
    found = compare(entry("mine", settings=settings), sweep=over, **heading).slopes
    assert found.select("algorithm", "figure", "logarithmic").rows() == [("mine", "regret", True)]
    assert found.select("slope", "slope_low", "slope_high").row(0) == pytest.approx([slope] * 3)


def test_a_sweep_through_zero_is_fitted_on_linear_axes():
    problem = {"name": "gap-mdp", "options": {"seed": [0, 1, 2]}}
    results = compare("random", problems=[problem], sweep="seed")
    slope = np.polyfit([0, 1, 2], results.table["regret"], 1)[0]
    assert results.slopes.select("logarithmic", "slope").row(0) == (False, pytest.approx(slope))


def test_trials_fill_the_budget_evenly_and_do_not_repeat():
    assert trials({"a": SearchRange(low=0.1, high=10)}, 3) == [{"a": 0.1}, {"a": 1}, {"a": 10}]
    assert trials({"a": SearchRange(low=0, high=2)}, 8) == [{"a": 0}, {"a": 1}, {"a": 2}]
    mixed = trials({"a": SearchRange(low=1.0, high=128), "b": [True, False]}, 8)
    assert sorted(trial["a"] for trial in mixed) == [1, 2, 4, 8, 16, 32, 64, 128]
    assert sum(trial["b"] for trial in mixed) == 4
    vast = trials({name: list(range(100)) for name in "abcdefghijkl"}, 5)
    assert len({tuple(trial.values()) for trial in vast}) == 5


def test_tuning_takes_the_best_trial_that_ran_to_other_seeds_and_resumes(undrawn, monkeypatch):
    tuned = entry("mine", tune={"every": [1, 2, 4, 8]}, settings={"fails_at": 8})
    study = {"tuning": {"seeds": 1, "problems": [arms(0.1), arms(0.3)]}, "out": "out"}
    results = compare(tuned, entry("plain"), **study)
    assert results.tuned["mine"].settings == {"every": 4}
    assert results.tuned["mine"].failed == 1
    assert set(results.tuning.runs["seed"]) == {1_000_000}
    assert results.runs.filter(algorithm="mine")["regret"].to_list() == pytest.approx([1.2, 1.2])
    assert json.loads(Path("out/summary.json").read_text())["unlike"] == {
        "bandit": ["Not like for like: 4 tuning trials (mine); no tuning trials (plain)."]
    }

    Path("out/checkpoints/cell-0-seed-1.done.npz").unlink()
    played, run_jobs = [], running.run_jobs
    monkeypatch.setattr(running, "run_jobs", lambda *a: (played.append(len(a[0])), run_jobs(*a)))
    again = compare(tuned, entry("plain"), **study, resume=True)
    assert played == [2, 1]  # the trials that failed, and the run that was lost
    assert again.runs.drop("seconds").equals(results.runs.drop("seconds"))


@pytest.mark.parametrize(
    ("heading", "pooled"),
    [
        ({}, [False, False]),
        ({"pool_steps": True}, [True, True]),
        ({"pool_steps": "own"}, [True, False]),
    ],
)
def test_steps_are_pooled_alike_unless_asked_otherwise(heading, pooled):
    class Pooled(Sometimes):
        def __init__(self, task, pool_steps=True):
            super().__init__(task)

    class Apart(Sometimes):
        def __init__(self, task, pool_steps=False):
            super().__init__(task)

    results = compare({"name": Pooled}, {"name": Apart}, problems=["gap-mdp"], seeds=1, **heading)
    assert results.runs["setting_pool_steps"].to_list() == pooled
    flagged = ["Not like for like: steps pooled (Pooled); steps apart (Apart)."]
    assert unlike(results, list(results.outcomes)) == (flagged if len(set(pooled)) > 1 else [])


TUNED = entry("mine", tune={"every": [1, 2]})


@pytest.mark.parametrize(
    ("algorithm", "heading", "words"),
    [
        (entry("mine", settings={"every": [1, 2]}), {"sweep": "evry"}, "'evry'.*are: every"),
        (entry("mine"), {"baseline": "min"}, "Did you mean 'mine'"),
        (entry("mine"), {"tuning": {"budget": 3}}, "nothing to tune"),
        (entry("mine", tune={"evry": [1, 2]}), {}, "Did you mean 'every'"),
        (entry("mine", tune={"every": 3}), {}, "tune.every: Give a list"),
        (entry("mine", tune={"every": {"low": 3, "high": 1}}), {}, "`low` must be below"),
        ({**TUNED, "settings": {"every": 1}}, {}, "Either set it or tune it"),
        (TUNED, {"tuning": {"seed": 1}}, "Seed 1 of bandit would serve both"),
        (TUNED, {"tuning": {"seed": 0, "problems": [{"name": "bandit", "label": "b"}]}}, "both"),
        ({**TUNED, "only": ["bandit"]}, {"tuning": {"problems": ["gap-mdp"]}}, "to be tuned on"),
    ],
)
def test_a_mistake_is_named_before_any_work(algorithm, heading, words):
    with pytest.raises(gapless.GaplessError, match=words):
        compare(algorithm, out="out", **heading)
    assert not Path("out").exists()


def test_a_study_too_large_for_memory_or_disk_is_refused_before_any_work(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "free_memory", lambda: 10**8)
        with pytest.raises(gapless.GaplessError, match=r"40,000 runs would need .* GB of memory"):
            compare(entry("mine"), out="out", seeds=40_000)
    usage = shutil.disk_usage(".")._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(gapless.GaplessError, match=r"40,000 runs would need .* GB in out"):
        compare(entry("mine"), out="out", seeds=40_000)
    assert not Path("out").exists()


def test_names_stay_text_in_exported_tables(undrawn):
    compare(
        entry("=1+1"), entry(r"\input{x}", settings={"every": [1, 2]}), sweep="every", out="out"
    )
    table = pl.read_csv("out/tables/table.csv")
    assert table["algorithm"][0] == "'=1+1"
    assert table["regret"].to_list() == pytest.approx([4.8, 4.8, 2.4])
    for name in ("01-bandit", "01-bandit-differences", "slopes"):
        assert r"\textbackslash{}input\{x\}" in Path(f"out/tables/{name}.tex").read_text()


def test_latex_spells_out_what_it_would_obey():
    rows = [["a", "b"], ["[1] 5% & $x_2$\n#--", "-1 [-2, 1e-05]"]]
    assert latex.tabular(rows).splitlines()[4:6] == [
        r"{[}1{]} 5\% \& \$x\_2\$ \#-{}- & $-$1 \\",
        r" & \scriptsize[$-$2, 1e-05] \\",
    ]


def test_differences_and_slopes_say_when_they_rest_on_fewer_seeds():
    results = compare("random", "nash-q", episodes=[10, 20], sweep="episodes", seeds=3)
    outcomes = {cell: dict(runs) for cell, runs in results.outcomes.items()}
    outcomes[list(outcomes)[-1]][0] = "diverged"
    results = replace(results, outcomes=outcomes)
    assert [row[3] for row in slope_table(results)] == ["seeds", "3 of 3", "2 of 3"]
    seeds = sorted(row[1] for row in difference_table(results, list(outcomes)))
    assert seeds == ["2 of 3", "3 of 3", "3 of 3", "seeds"]


def test_an_algorithm_has_one_colour_in_every_chart():
    problems = ["bandit", {"name": "gap-mdp", "options": {"gap": [0.1, 0.2]}}]
    first = {"name": "random", "only": ["bandit"]}
    results = compare(first, "nash-q", problems=problems, sweep="gap")
    [line] = sweep_charts(results)[0].panels[0].lines
    assert line.colour == 1
    assert line.label.startswith("nash-q, log-log slope")


def test_a_mean_of_zero_shows_no_rounding():
    assert mean_interval(np.array([0.1, 0.2, -0.3])).estimate == 0
