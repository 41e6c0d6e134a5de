"""Running studies: what they return and write, and what survives a failure."""

import json
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gapless
from gapless.experiments.studies import running
from tests.released.figures import contents

STUDY = {
    "seed": 5,
    "seeds": 3,
    "episodes": 300,
    "problems": [{"name": "gap-game", "options": {"gap": [0.1, 0.3]}}],
    "algorithms": [{"name": "nash-q", "settings": {"bonus": [1, 0.2]}}],
}
AGENTS = '''
import os, signal
from pathlib import Path
import numpy as np

class Forgetful:
    """It cannot be saved. Files in the working folder make a run raise, or kill the process."""

    def __init__(self, task):
        self.task, self.episodes = task, np.zeros(1, int)

    def act(self, step, state):
        return self.task.actions(step, state)[int(self.episodes[0] % 3 == 0)]

    def observe(self, *move):
        pass

    def end_episode(self):
        name = f"{type(self).__name__}-{self.task.seed}"
        self.episodes += 1
        with open("played", "a") as file:
            print(name, file=file)
        if self.episodes[0] == 30 and Path(f"raise-{name}").exists():
            raise ValueError("no more <b>")
        if self.episodes[0] == 30 and Path(f"kill-{name}").exists():
            Path(f"kill-{name}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)

class Saving(Forgetful):
    def save(self):
        return {"episodes": self.episodes}

    def restore(self, arrays):
        self.episodes = arrays["episodes"]
'''
FILE = """
seeds = 2
episodes = 40
problems = ["table.csv"]
algorithms = ["py:agents:Forgetful", "py:agents:Saving"]
"""
TABLE = "state,action,next_state,probability,reward\ns,a,t,1,0\ns,b,t,1/2,1\ns,b,t,1/2,0\n"


@pytest.fixture
def study():
    """A study in another folder, beside its table and its module."""
    Path("lab").mkdir()
    for name, text in {"agents.py": AGENTS, "table.csv": TABLE, "s.toml": FILE}.items():
        Path("lab", name).write_text(text)
    return "lab/s.toml"


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("gapless.reporting.study_report.problem_charts", lambda *_: [])


def played(name):
    return Path("played").read_text().split().count(name)


def test_a_study_is_the_runs_of_learn_whatever_the_workers():
    results, alone = gapless.compare(STUDY, workers=3), gapless.compare(STUDY, workers=1)
    assert results.runs.drop("seconds").equals(alone.runs.drop("seconds"))
    assert results.curves.equals(alone.curves)
    run = gapless.learn(
        gapless.load("gap-game", gap=0.3), "nash-q", episodes=300, seed=7, bonus=0.2
    )
    row = results.runs.row(by_predicate=pl.col("regret") == run.regret, named=True)
    assert (row["option_gap"], row["setting_bonus"], row["seed"]) == (0.3, 0.2, 7)
    assert row["certificate_lower"] == run.certificate.lower
    curve = results.curves.filter(problem=row["problem"], algorithm=row["algorithm"], seed=7)
    assert curve.drop("problem", "algorithm", "seed").equals(run.curve)
    assert list(Path().iterdir()) == []


def test_the_table_holds_means_and_intervals_over_seeds():
    results = gapless.compare(STUDY)
    for row in results.table.iter_rows(named=True):
        regrets = results.runs.filter(problem=row["problem"], algorithm=row["algorithm"])["regret"]
        assert row["regret"] == pytest.approx(regrets.mean())
        # Of three seeds, one resample in 27 is the least alone, which is more than 2.5%.
        # The stretch is Student's 4.303 over 1.96, times √(3/2).
        ends = regrets.mean() + 2.6887 * (regrets.sort().gather([0, 2]) - regrets.mean())
        assert [row["regret_low"], row["regret_high"]] == pytest.approx(
            ends.clip(0).to_list(), 1e-3
        )


def test_finished_runs_do_not_pile_up(monkeypatch):
    runs, alive, keep = [], [], running._keep

    def counting(job, run):
        runs.append(weakref.ref(run))
        alive.append(sum(each() is not None for each in runs))
        return keep(job, run)

    monkeypatch.setattr(running, "_keep", counting)
    gapless.compare(STUDY, workers=1)
    assert len(alive) == 12
    assert alive[-1] <= alive[0] + 1


def test_the_command_writes_data_figures_and_a_report(command):
    Path("s.toml").write_text(
        'seeds = 2\nepisodes = 50\nproblems = [{name = "gap-game", label = "../<b>"}]\n'
        'algorithms = [{name = "nash-q", label = "$x_1"}]'
    )
    out = command.text("compare", "s.toml")
    folder = Path("s-results")
    runs = pl.read_parquet(folder / "runs.parquet")
    row = next(line for line in out.splitlines() if line.startswith("$x_1  "))
    assert f"  {runs['regret'].mean():.4g} [" in row
    assert sorted(path.name for path in (folder / "figures").iterdir()) == [
        f"01-b-{chart}.{kind}"
        for chart in ("bracket", "regret", "switches", "time")
        for kind in ("pdf", "png")
    ]
    page = (folder / "report.html").read_text()
    assert "<h2>../&lt;b&gt;</h2>" in page
    assert page.count("<img") == 4
    for name in ("runs.parquet", "curves.parquet"):
        about = json.loads(pl.read_parquet_metadata(folder / name)["gapless"])
        assert (about["format"], about["version"]) == (1, gapless.__version__)
        assert about["problems"][0]["hash"] == gapless.load("gap-game").fingerprint
        assert about["cells"][0]["settings"] == {"bonus": runs["setting_bonus"][0]}


def test_a_failed_run_loses_no_others_and_is_all_that_resume_repeats(command, study, no_pictures):
    Path("raise-Forgetful-1").touch()
    status, out, err = command.run("compare", study, "--json")
    summary = json.loads(out)
    assert status == 1
    assert "py:agents:Forgetful on table.csv, seed 1:" in err
    assert "ValueError: no more <b> (agents.py, line" in summary["failures"][0]["error"]
    assert [(row["seeds"], row["failed"]) for row in summary["table"]] == [(1, 1), (2, 0)]
    assert "no more &lt;b&gt;" in Path("s-results/report.html").read_text()
    assert pl.read_parquet("s-results/runs.parquet")["regret"].null_count() == 1

    Path("raise-Forgetful-1").unlink()
    assert command.json("compare", study, "--resume")["failures"] == []
    assert [played(name) for name in ("Forgetful-0", "Forgetful-1", "Saving-1")] == [40, 70, 40]


def test_a_study_in_which_every_run_fails_still_reports(study):
    for name in ("Forgetful-0", "Forgetful-1", "Saving-0", "Saving-1"):
        Path(f"raise-{name}").touch()
    with pytest.warns(gapless.GaplessWarning, match="seeds 0, 1"):
        results = gapless.compare(study, "out")
    assert (len(results.failures), len(results.curves)) == (4, 0)
    assert "0 of 4 finished" in Path("out/report.html").read_text()


def test_a_killed_study_resumes_to_the_same_results(study, no_pictures):
    whole = gapless.compare(study)
    Path("played").unlink()
    Path("kill-Saving-1").touch()
    arguments = "compare", study, "--workers", "1", "--checkpoint-every", "0.001"
    killed = subprocess.run([sys.executable, "-m", "gapless", *arguments], capture_output=True)
    assert killed.returncode == -9

    resumed = gapless.compare(study, "s-results", resume=True)
    assert resumed.runs.drop("seconds").equals(whole.runs.drop("seconds"))
    assert resumed.curves.equals(whole.curves)
    assert [played(name) for name in ("Forgetful-0", "Saving-0")] == [40, 40]
    assert played("Saving-1") < 70  # it went on from a checkpoint
    assert all(path.stem.endswith(".done") for path in Path("s-results").glob("*/*.npz"))


def test_earlier_results_are_safe(study, no_pictures):
    gapless.compare(study, "out")
    Path("out/figures").mkdir()
    Path("out/figures/01-my-own.pdf").touch()
    before = contents(Path("out"))
    with pytest.raises(gapless.GaplessError, match="already holds results"):
        gapless.compare(study, "out")
    Path(study).write_text(FILE.replace("40", "41"))
    with pytest.raises(gapless.GaplessError, match="episodes = 40, not 41"):
        gapless.compare(study, "out", resume=True)
    Path(study).write_text(FILE)
    Path("lab/table.csv").write_text(TABLE.replace("1,0\n", "1,0.1\n"))
    with pytest.raises(gapless.GaplessError, match="another problem"):
        gapless.compare(study, "out", resume=True)
    assert contents(Path("out")) == before

    assert gapless.compare(study, "out", overwrite=True).runs["regret"][0] == pytest.approx(10.4)
    assert Path("out/figures/01-my-own.pdf").exists()


def test_a_damaged_record_is_named_and_left(study, no_pictures):
    gapless.compare(study, "out")
    record = Path("out/checkpoints/cell-1-seed-0.done.npz")
    record.write_bytes(damaged := record.read_bytes()[:-30])
    with pytest.raises(gapless.GaplessError, match=r"cell-1-seed-0\.done\.npz is damaged"):
        gapless.compare(study, "out", resume=True)
    assert record.read_bytes() == damaged


def test_new_labels_need_no_new_runs(monkeypatch, no_pictures):
    gapless.compare(STUDY, "out")
    monkeypatch.setattr(running, "run_jobs", None)
    renamed = {**STUDY, "algorithms": [{**STUDY["algorithms"][0], "label": "Ours"}]}
    assert gapless.compare(renamed, "out", resume=True).table["algorithm"][0] == "Ours bonus=1"


def test_a_dict_may_hold_objects_and_settings_of_any_type(no_pictures):
    class Anything:
        def __init__(self, task, taste=None):
            pass

        def act(self, step, state):
            return 0

        def observe(self, *move):
            pass

    tastes = [1, "sweet", {"salt": 2}, float("inf")]
    study = {"problems": [gapless.load("gap-mdp")], "seeds": 1, "episodes": 2}
    study["algorithms"] = [{"name": Anything, "settings": {"taste": tastes}}]
    runs = gapless.compare(study, "out").runs
    assert runs["setting_taste"].to_list() == ["1", "sweet", '{"salt": 2}', "Infinity"]
    assert runs["regret"].to_list() == [runs["regret"][0]] * 4
    assert gapless.compare(study, "out", resume=True).runs.equals(runs)


def test_features_are_found_beside_the_study_and_a_change_to_them_is_noticed(no_pictures):
    Path("elsewhere").mkdir()
    Path("elsewhere/s.toml").write_text(
        'seeds = 1\nepisodes = 5\n[[problems]]\nname = "riverswim"\n'
        '[[algorithms]]\nname = "lsvi-ucb"\nsettings = { features = "f.npy" }\n'
    )
    np.save("elsewhere/f.npy", np.full((6, 2, 3), 0.5))
    first = gapless.compare("elsewhere/s.toml", "out")
    assert gapless.compare("elsewhere/s.toml", "out", resume=True).runs.equals(first.runs)
    np.save("elsewhere/f.npy", np.full((6, 2, 3), 0.25))
    with pytest.raises(gapless.GaplessError, match=r"features.*Nothing was changed"):
        gapless.compare("elsewhere/s.toml", "out", resume=True)


def test_resuming_with_more_seeds_runs_only_the_new_ones(no_pictures, tmp_path, monkeypatch):
    study = {"problems": ["riverswim"], "algorithms": ["kl-vi"], "episodes": 20}
    gapless.compare({**study, "seeds": 2}, tmp_path)
    whole = gapless.compare({**study, "seeds": 5})
    played, keep = [], running._keep
    monkeypatch.setattr(
        running, "_keep", lambda job, run: played.append(job.request.seed) or keep(job, run)
    )
    resumed = gapless.compare({**study, "seeds": 5}, tmp_path, resume=True)
    assert sorted(played) == [2, 3, 4]
    assert resumed.runs.drop("seconds").equals(whole.runs.drop("seconds"))
    with pytest.raises(gapless.GaplessError, match="seeds = 5, not 3"):
        gapless.compare({**study, "seeds": 3}, tmp_path, resume=True)
