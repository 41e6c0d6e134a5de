"""`gapless evaluate`, `gapless certify` and `gapless convert`."""

import json
import shutil
from pathlib import Path

import pytest

from gapless.cli import main


@pytest.fixture
def run(examples, tmp_path, monkeypatch, capsys):
    """Run a command beside the example tables. Returns its status, output and complaints."""
    for file in examples.glob("machine*.csv"):
        shutil.copy(file, tmp_path)
    monkeypatch.chdir(tmp_path)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return command


def result(run, line):
    status, output, complaints = run(f"{line} --json")
    assert status == 0, complaints
    return json.loads(output)


def test_evaluate_lists_the_costliest_state_first(run):
    found = result(run, "evaluate machine.csv machine-policy.csv --horizon 2")
    worn = 0.75 * 7 * 2 / 3 + 0.25 * 2
    assert found["value"] == pytest.approx(10 + 0.8 * 10 + 0.2 * worn)
    assert found["exploitability"] == pytest.approx(0.2 * (7 * 2 / 3 - worn))
    assert [(row["state"], row["better"]) for row in found["losses"]] == [("worn", "run")]


def test_names_reach_the_terminal_as_text(run, save):
    name = "[red]\x1b[2Ja"
    save(f"state,action,next_state,probability,reward\n{name},x,t,1,0\n{name},y,t,1,1\n")
    save(f"state,action\n{name},x\n", "policy.csv")
    _, output, _ = run("evaluate table.csv policy.csv")
    assert "[red]\\x1b[2Ja  x" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("problem", "length"),
    [
        ("machine.csv", "--horizon 6"),
        ("machine.csv", "--discount 0.8"),
        ("gym:Taxi-v4", "--horizon 20"),
    ],
)
def test_log_of_a_run_gives_the_runs_certificate(run, problem, length):
    learned = result(run, f"learn {problem} {length} --algorithm random --steps 4000 --log log.csv")
    found = result(run, f"certify log.csv --like {problem} {length} --out saved")
    own = learned["runs"][0]["certificate"]
    assert found["upper"] == pytest.approx(own["upper"], rel=1e-5)
    # The lower end of a log shares its δ with two more bounds.
    assert own["lower"] - 0.05 * (own["upper"] - own["lower"]) < found["lower"]
    assert found["lower"] <= found["optimum"]["lower"] <= learned["optimal_value"]
    assert result(run, f"evaluate {problem} saved/policy.csv {length}")["value"] >= found["lower"]


def test_certify_from_flags_states_its_assumptions(run, save):
    rows = "".join(f"{episode},0,a,go,1,b,true\n" for episode in range(50))
    save(f"episode,step,state,action,reward,next_state,terminated\n{rows}", "log.csv")
    flags = "--states a,b --actions go,wait --reward-range 0,2 --horizon 1 --out saved"
    status, output, _ = run(f"certify log.csv {flags}")
    assert status == 0
    assert "Rewards may be noisy, and lie in [0, 2]" in output
    assert "The start distribution is estimated" in output
    assert ["a", "wait", "0", "100.0%"] in map(str.split, output.splitlines())
    assert "a,go" in Path("saved/policy.csv").read_text()
    report = Path("saved/report.html").read_text(encoding="utf-8")
    assert all(part in report for part in ("The optimal value is in", "The policy", ">go<"))
    assert run(f"certify log.csv {flags}")[0] == 2


def test_convert_keeps_the_value_and_any_file_that_exists(run):
    assert run("convert machine.csv saved.xlsx --discount 0.9")[0] == 0
    status, _, complaints = run("convert riverswim saved.xlsx")
    assert (status, "--overwrite" in complaints) == (2, True)
    expected = result(run, "solve machine.csv --discount 0.9")["value"]
    assert result(run, "solve saved.xlsx")["value"] == pytest.approx(expected)


def test_convert_says_what_a_table_cannot_hold(run):
    _, _, complaints = run("convert machine.csv saved.csv --horizon 3 --option reward_range=-20,20")
    assert "cannot hold the declared reward_range" in complaints


def test_certify_shows_how_to_name_a_logs_own_columns(run, save):
    save("pump,ts,wear,job,usd\na,2024-01-02,worn,run,7\na,2024-01-01,good,run,10\n", "log.csv")
    command = "certify log.csv --like machine.csv --horizon 2"
    status, _, complaints = run(command)
    complaints = " ".join(complaints.split())
    assert status == 2
    assert "--columns state=COLUMN,action=COLUMN,reward=COLUMN" in complaints
    assert "one of: pump, ts, wear, job, usd" in complaints
    found = result(run, f"{command} --columns state=wear,action=job --columns reward=usd,ep=pump")
    assert (found["episodes"], found["steps"]) == (1, 2)


@pytest.mark.parametrize(
    "text",
    [
        "pump,wear,job,usd\na,s,run,7\n",
        ",pump,wear,job,usd\n0,a,worn,run,7\n",
        "Pumps in 2024;;;\n\npump;wear;job;usd\nb;good;run;1\nr;worn;a;-0,5\n",
    ],
)
def test_a_row_of_data_is_not_offered_as_the_header(run, save, text):
    save(text, "log.csv")
    complaints = run("certify log.csv --like machine.csv --horizon 2")[2]
    assert "one of: pump, wear, job, usd." in " ".join(complaints.split())
