import io
import json
import sys

import polars as pl
import pytest

import gapless
from gapless.cli import main
from gapless.reporting.numbers import bracket

RUN_KEYS = {
    *("seed", "episodes", "steps", "seconds", "regret", "gap_sum", "switches", "rounds"),
    *("estimate", "certificate", "policy_value", "exploitability"),
}


def test_solve_prints_and_saves_the_published_value(command, tmp_path):
    result = command.json("solve", "riverswim", "--out", tmp_path)
    assert result["value"] == pytest.approx(3.397264, abs=1e-6)
    assert result["states"] == 6
    assert 0 < result["error"] < 1e-9 < result["min_gap"]
    saved = gapless.evaluate(gapless.load("riverswim"), tmp_path / "policy.csv")
    assert saved.value == pytest.approx(result["value"])
    assert "already holds results" in command.refusal("solve", "riverswim", "--out", tmp_path)


def test_learn_saves_what_it_prints(command, tmp_path):
    result = command.json("learn", "riverswim", "--episodes", 2000, "--seed", 4, "--out", tmp_path)
    (run,) = result["runs"]
    assert run.keys() >= RUN_KEYS
    assert run["regret"] == gapless.learn(gapless.load("riverswim"), episodes=2000, seed=4).regret
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["runs"] == [run]
    assert summary.keys() >= {"format", "version", "settings"}
    assert len(summary["problem"]["hash"]) == 64
    assert pl.read_parquet(tmp_path / "curve.parquet")["regret"][-1] == run["regret"]
    saved = gapless.evaluate(gapless.load("riverswim"), tmp_path / "policy.csv")
    assert saved.value == pytest.approx(run["policy_value"])
    assert "<html" in (tmp_path / "report.html").read_text()


def test_seeds_are_consecutive_and_do_not_depend_on_the_workers(command):
    arguments = "learn", "random-game", "--episodes", 500, "--seed", 7
    runs = command.figures(*arguments, "--seeds", 3, "--workers", 3)
    assert [run["seed"] for run in runs] == [7, 8, 9]
    assert runs == command.figures(*arguments, "--seeds", 3, "--workers", 1)
    assert runs[:1] == command.figures(*arguments)


def test_gap_sum_only_gives_null_regret(command):
    result = command.json("learn", "riverswim", "--episodes", 10, "--regret", "gaps")
    assert (result["regret_method"], result["runs"][0]["regret"]) == ("gaps", None)


def test_a_missed_target_is_said_apart_from_the_assumptions(command):
    output = command.text("learn", "riverswim", "--episodes", 10, "--until-width", 0.01)
    assumptions, notes = output.split("\n\n")[-2:]
    assert assumptions.startswith("The certificate assumes:\n- ")
    assert notes.startswith("Notes:\n- ")
    assert "short of 0.01" in notes


def test_list_names_every_problem_and_algorithm(command):
    result = command.json("list")
    assert {"riverswim", "pig", "linear-mdp"} <= {entry["name"] for entry in result["problems"]}
    assert {"kl-vi", "lsvi-ucb++"} <= {entry["name"] for entry in result["algorithms"]}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("solve riverswin", "Did you mean 'riverswim'?"),
        ("solve gym:CliffWalking-v1", "no horizon"),
        ("solve riverswim --horizon 5 --average", "no horizon or discount"),
        ("solve riverswim --horizon 0", "at least 1"),
        ("solve riverswim --discount nan", "discount must be"),
        ("solve riverswim --horizon 1000000000", "Too large"),
        ("solve riverswim --start 9", "Unknown state '9'"),
        ("solve riverswim --option stats=3", "Did you mean 'states'?"),
        ("solve riverswim --option states", "KEY=VALUE"),
        ("solve riverswim --option horizon=3", "--horizon"),
        ("solve riverswim --option reward_range=0,0.5", "outside the declared reward_range"),
        ("solve random-mdp --option states=1000000000000", "Too large"),
        ("learn riverswim --algorithm nashq", "Did you mean 'nash-q'?"),
        ("learn riverswim --algorithm nash-q --set bonsu=1", "Did you mean 'bonus'?"),
        ("learn riverswim --algorithm nash-q --set bonus=-1", "bonus = -1"),
        ("learn riverswim --algorithm nash-q --set bonus=NaN", "finite"),
        ("learn riverswim --algorithm nash-q --discount 0.9", "needs a horizon"),
        ("learn riverswim --algorithm nash-q-discounted", "needs a discount"),
        ("learn riverswim --preset papers", "'practical' or 'paper'"),
        ("learn riverswim --episodes 0", "episodes = 0"),
        ("learn riverswim --episodes 5 --steps 5", "not both"),
        ("learn riverswim --discount 0.9 --episodes 5", "--steps"),
        ("learn riverswim --discount 1", "no longest length"),
        ("evaluate riverswim random --discount 1 --episodes 9", "without rollouts is exact"),
        ("learn riverswim --confidence 95", "confidence = 95"),
        ("learn riverswim --seeds 0", "number of seeds"),
        ("learn riverswim --workers 0", "workers must be"),
        ("learn riverswim --resume", "--out"),
        ("learn riverswim --opponent random", "one player"),
        ("learn random-game --opponent randum", "Did you mean 'random'?"),
    ],
)
def test_bad_input_gets_one_clear_message(line, words, command):
    assert words in command.refusal(*line.split())


def test_a_printed_bracket_holds_the_true_one():
    assert bracket(0.12345699, 0.76543201) == "[0.123456, 0.765433]"
    assert bracket(-0.12345601, -0.0) == "[-0.123457, 0]"


def test_output_survives_an_encoding_that_lacks_its_signs(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    with pytest.raises(SystemExit, match="0"):
        main(["solve", "riverswim"])
    assert b"3.397" in output.buffer.getvalue()
