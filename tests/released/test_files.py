"""The folders, studies, agents, policies and problems that the releases saved still open."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import gapless
from gapless.reporting.manifest import Manifest
from tests.released import cases
from tests.released.figures import FORMATS, HEAD_START, STORED, assert_same, contents, recorded

FIRST, FOLDERS = STORED / "format-1", STORED / "format-2" / "folders"
each_release = pytest.mark.parametrize("release", FORMATS)
pytestmark = pytest.mark.usefixtures("blank_figures")


@each_release
def test_resuming_a_finished_folder_changes_no_figure(release, command, tmp_path):
    folder = shutil.copytree(STORED / release / "results", tmp_path / "results")
    before = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    assert "already holds results" in command.refusal(*cases.LEARN, "--out", folder)
    printed = command.json(*cases.LEARN, "--out", folder, "--resume")
    assert_same(cases.folder_figures(printed), recorded(release)["results"])
    after = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    assert_same(after["runs"], before["runs"])


@each_release
def test_a_finished_study_keeps_its_figures(release, tmp_path):
    study = shutil.copytree(STORED / release / "study", tmp_path / "study")
    results = gapless.compare(study / "study.toml", study / "finished", resume=True, workers=1)
    seconds = results.runs["seconds"].to_list()
    study = copy.deepcopy(recorded(release)["study"])
    # The releases' intervals held the mean of two seeds half the time. Today's are stretched.
    table, stretch = study["learning"]["table"], stats.t.ppf(0.975, 1) / stats.norm.ppf(0.975)
    for end in ("regret_low", "regret_high"):
        shift = 2**0.5 * stretch * np.subtract(table[end], table["regret"])
        table[end] = (table["regret"] + shift).clip(min=0).tolist()
    assert_same({**cases.study_figures(results), "seconds": seconds}, study)


@each_release
def test_an_unfinished_study_keeps_its_finished_runs_and_goes_on(release, tmp_path):
    study = shutil.copytree(STORED / release / "study", tmp_path / "study")
    runs = gapless.compare(study / "study.toml", study / "half", resume=True, workers=1).runs
    whole = recorded(release)["study"]["learning"]["runs"]["regret"]
    assert_same(runs.filter(seed=0)["regret"].to_list(), whole[::2])
    assert runs["episodes"].to_list() == [40] * 6
    assert (runs["seconds"] > HEAD_START).sum() == 1
    optimum = gapless.solve(cases.PROBLEMS["river"]()).value
    assert runs["certificate_lower"].max() <= optimum <= runs["certificate_upper"].min()
    report = (study / "half" / "report.html").read_text(encoding="utf-8")
    assert "An earlier release of gapless began" in report


@pytest.mark.parametrize(
    "folder",
    [*FOLDERS.iterdir(), *STORED.glob("*/results"), *STORED.glob("*/study/finished")],
    ids=lambda folder: folder.relative_to(STORED).as_posix(),
)
def test_a_released_folder_is_recognised_by_its_contents(folder, tmp_path):
    results = set(contents(shutil.copytree(folder, tmp_path, dirs_exist_ok=True))) - {"log.csv"}
    mine = ["notes.csv", "tables/01-notation.tex", "figures/plot.png", "checkpoints/epoch9.npz"]
    for name in mine:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    manifest = Manifest(tmp_path)
    assert {name for name in contents(tmp_path) if manifest.lists(tmp_path / name)} == results


@pytest.mark.parametrize("name", ["learn", "solve", "evaluate", "certify", "judge"])
def test_a_released_folder_is_replaced_only_on_request(name, command, tmp_path, monkeypatch):
    shutil.copytree(FOLDERS, tmp_path, dirs_exist_ok=True)
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    arguments, before = (*cases.COMMANDS[name], "--out", name), contents(tmp_path / name)
    assert "already holds results" in command.refusal(*arguments)
    assert contents(tmp_path / name) == before
    command.text(*arguments, "--overwrite")
    assert contents(tmp_path / name).keys() == before.keys()


@each_release
@pytest.mark.parametrize("name", cases.AGENTS)
def test_an_agent_opens_whole_and_learns_on(release, name, tmp_path):
    file, problem = STORED / release / "agents" / f"{name}.npz", cases.AGENTS[name][0]
    agent = gapless.load_agent(file, cases.PROBLEMS[problem]())
    agent.save(tmp_path / "again.npz")
    with np.load(file) as saved, np.load(tmp_path / "again.npz") as opened:
        learned = [key for key in saved if key.startswith("learner") and key in opened]
        assert learned
        for key in learned:
            for field in saved[key].dtype.names or [...]:
                np.testing.assert_array_equal(opened[key][field], saved[key][field], key)
    cases.play(agent, problem, range(30, 40))
    if problem == "simulator":
        found, table = agent.certificate(), gapless.load("gym:FrozenLake-v1", 8, **cases.LAKE)
        assert found.lower <= gapless.solve(table).value <= found.upper


@pytest.mark.parametrize("name", cases.POLICIES)
def test_a_policy_opens(name):
    wanted = recorded("format-1")["policies"][name]
    assert_same(cases.policy_figures(FIRST / "policies" / name), wanted)


@pytest.mark.parametrize("name", cases.PROBLEM_FILES)
def test_a_problem_opens(name):
    wanted = recorded("format-1")["problems"][name]
    assert_same(cases.problem_figures(FIRST / "problems" / name), wanted)


def test_the_earliest_files_open():
    agent = gapless.load_agent(FIRST / "agent.npz", gapless.load("riverswim", horizon=1))
    # It went left from state 0 once, with no bonus.
    assert [side[0] for side in agent.q_bounds(0, 0)] == pytest.approx([0.005, 0.005])
    problem = gapless.load(FIRST / "riverswim.npz")
    assert gapless.evaluate(problem, FIRST / "policy.csv").value == pytest.approx(3.397264)
    problem = gapless.load("riverswim", horizon=8)
    mixture = gapless.load_policy(FIRST / "mixture.npz", problem)
    assert gapless.evaluate(problem, mixture).value == pytest.approx(0.10523551576)
