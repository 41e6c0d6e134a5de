"""Reports show the policy, its ties, and what each difference from a baseline is worth."""

import html
import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gapless
from gapless.model.policy import Policy
from gapless.policies.files import read_policy
from gapless.policies.tabulation import tabulate
from gapless.reporting.page import Boards, Grid, render
from gapless.reporting.policy import report as policy_report
from gapless.reporting.policy import shown
from gapless.reporting.policy.report import DIFFERENCES, differences, sections_for
from gapless.reporting.policy.shown import by_model

CASES = Path(__file__).parents[1] / "cases"
INVENTORY = runpy.run_path(str(CASES / "inventory.py"))
HEADER = "state,action,next_state,probability,reward\n"


@pytest.fixture
def table(tmp_path):
    def load(rows, header=HEADER, **objective):
        (tmp_path / "table.csv").write_text(header + rows, encoding="utf-8")
        return gapless.load(tmp_path / "table.csv", **objective)

    return load


def blocks(sections, kind):
    return [block for one in sections for block in one.blocks if isinstance(block, kind)]


def optimal(problem, baseline=None):
    return sections_for(problem, gapless.solve(problem).policy, baseline)


def boards(sections):
    (picture,) = blocks(sections, Boards)
    return picture.boards


def drawn(board, mark=lambda tile: tile.text):
    marks = {(tile.row, tile.column): mark(tile) for tile in board.tiles}
    rows, columns = range(len(board.rows)), range(len(board.columns))
    return ["".join(marks.get((row, column), " ") for column in columns) for row in rows]


def words(path):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", path.read_text("utf-8"))).split())


def worths(problem, policy, baseline):
    return differences(by_model(problem, policy, baseline), 10**6)[0]


def test_frozen_lake_is_a_map_with_its_known_policy_and_its_one_tie():
    (board,) = boards(optimal(gapless.load("gym:FrozenLake-v1", discount=0.99)))
    assert [row.replace("H→H", "H←H") for row in drawn(board)] == ["←↑↑↑", "←H←H", "↑↓←H", "H→↓G"]
    assert [(tile.row, tile.column) for tile in board.tiles if tile.dotted] == [(1, 2)]


def test_only_the_path_along_the_cliff_is_reached():
    (board,) = boards(optimal(gapless.load("gym:CliffWalking-v1", discount=0.9)))
    reached = drawn(board, lambda tile: " " if tile.faded else tile.text)
    assert reached == [" " * 12, " " * 12, "→" * 11 + "↓", "↑" + " " * 10 + "G"]


class Corridor:
    """A path that goes right twice and then up, however its coordinates are written."""

    discount = 0.9

    def __init__(self, name, actions):
        self.name, self.names = name, actions
        self.start, self.path = name(0, 0), [name(*at) for at in [(0, 0), (1, 0), (2, 0), (2, 1)]]

    def actions(self, state):
        return [] if state == self.path[-1] else self.names

    def outcomes(self, state, action):
        at = self.path.index(state)
        forward = action == self.names[0 if at == 2 else 3]
        yield 1.0, self.path[at + forward], -1.0


@pytest.mark.parametrize(
    ("name", "actions"),
    [
        (lambda x, y: (x, y), ["up", "down", "left", "right"]),
        (lambda x, y: (1 - y, x), ["up", "down", "left", "right"]),
        (lambda x, y: (y, -x), ["go_north", "go_south", "go_west", "go_east"]),
        (lambda x, y: (1 - y, x), [(-1, 0), (1, 0), (0, -1), (0, 1)]),
        (lambda x, y: f"Cell(x={x}, y={y})", ["U", "D", "L", "R"]),
        (lambda x, y: str({"x": x, "y": y}), ["N", "S", "W", "E"]),
    ],
)
def test_arrows_point_the_way_that_the_moves_go(name, actions):
    (board,) = boards(optimal(gapless.load(Corridor(name, actions))))
    assert drawn(board, lambda tile: tile.text or "G") == ["  G", "→→↑"]


def test_numbered_states_make_a_strip_in_which_steps_that_agree_are_joined():
    problem = gapless.load(CASES / "maintenance.csv", 24)
    policy, (board,) = gapless.solve(problem).policy, boards(optimal(problem))
    assert board.columns == [f"w{wear}" for wear in range(10)]
    assert board.rows == ["0–17", *map(str, range(18, 24))]
    for tile in board.tiles:
        assert tile.text == policy(17 + tile.row, f"w{tile.column}")


def test_numbers_in_names_are_ordered_by_size(table):
    rows = (
        "".join(f"level-{n},go,level-{n + 1},1,1\n" for n in range(8, 11)) + "level-11,go,out,1,0\n"
    )
    (board,) = boards(optimal(table(rows, discount=0.5)))
    assert board.columns == ["level-8", "level-9", "level-10", "level-11", "out"]


def test_pairs_of_numbers_make_a_heat_map():
    problem, base_stock = gapless.load(INVENTORY["Exact"]()), INVENTORY["base_stock"]
    (board,) = boards(sections_for(problem, base_stock))
    orders = {(int(board.columns[t.column]), int(board.rows[t.row])): t.text for t in board.tiles}
    assert orders == {state: str(base_stock(0, state)) for state in np.ndindex(16, 7)}
    found = worths(problem, gapless.solve(problem).policy, tabulate(problem, base_stock, "", 60))
    assert sum(one.worth for one in found) == pytest.approx(124.9979059 - 121.8098232)


def test_continuous_states_are_drawn_at_even_points():
    problem = gapless.load("continuous-linear-mdp", 3)
    policy, (board,) = gapless.solve(problem).policy, boards(optimal(problem))
    expected = ["".join(str(policy(step, x / 50)) for x in range(51)) for step in range(3)]
    assert drawn(board) == expected


def test_other_states_make_a_table_that_marks_ties_and_what_is_never_reached(table):
    rows = "a,stay,a,1,1\na,rest,a,1,1\na,cash,b,1,1.5\na,fall,c,1,-9\nb,sit,b,1,0\nc,sit,c,1,0\n"
    assert blocks(optimal(table(rows, horizon=5)), Grid)[0].rows == [
        ["state", "steps", "action", "as good", "note"],
        ["a", "0–3", "rest", "stay", ""],
        ["a", "4", "cash", "", ""],
        ["b", "1–4", "sit", "", "never reached by this policy"],
        ["c", "1–4", "sit", "", "never reached by this policy"],
    ]


def test_dynamics_that_change_with_the_step_keep_their_steps(table):
    rows = "0,a,x,a,1,1\n0,a,y,a,1,0\n1,a,x,a,1,0\n1,a,y,a,1,1\n"
    for objective in {}, {"discount": 1}:
        (grid,) = blocks(optimal(table(rows, f"step,{HEADER}", **objective)), Grid)
        assert grid.rows[1:] == [["a", "0", "x"], ["a", "1", "y"]]


@pytest.mark.parametrize("name", ["random-mdp", "random-game", "linear-mdp"])
def test_worths_add_up_to_the_difference_in_value(name):
    for objective in [{"horizon": 4}, {"discount": 0.8}]:
        problem = gapless.load(name, states=6, **objective)
        policy, baseline = gapless.solve(problem).policy, Policy.uniform(problem.nodes)
        for pair in (policy, baseline), (baseline, policy), (policy.only(1), baseline.only(1)):
            total = sum(one.worth for one in worths(problem, *pair))
            own, other = (gapless.evaluate(problem, each).value for each in pair)
            assert total == pytest.approx(own - other)


def test_each_worth_is_the_gain_times_the_baselines_visits(table):
    rows = "a,go,b,0.25,0\na,go,end,0.75,0\nb,low,end,1,1\nb,high,end,1,9\nb,wait,b,1,0\n"
    problem = table(rows, discount=1)
    for action, visits, worth in ("low", 0.25, 2), ("wait", np.inf, 2.25):
        baseline = read_policy(problem, pl.DataFrame({"state": ["b"], "action": [action]}))
        (found,) = worths(problem, gapless.solve(problem).policy, baseline)
        assert found == ("b", None, None, "high", action, visits, pytest.approx(worth))


def test_solve_compares_with_a_baseline_and_writes_a_report(command, tmp_path):
    asked = "solve", CASES / "maintenance.csv", "--horizon", 24
    asked += "--baseline", CASES / "maintenance_current.csv"
    result = command.json(*asked, "--top", 99, "--out", tmp_path)
    gain = pytest.approx(2027.6898258 - 1637.3064373)
    assert result["gain"] == gain
    assert sum(one["worth"] for one in result["differences"]) == gain
    assert re.search(r"exact, by the table.* All \+390.4", words(tmp_path / "report.html"))
    assert re.search(r"w3 +3–20 +service", command.text(*asked))
    assert "Use `evaluate`" in command.refusal(
        "solve", "continuous-linear-mdp", "--baseline", "random"
    )


def test_a_problem_that_is_over_at_once_has_nothing_to_compare(table):
    problem = table("a,go,b,1,0\n", horizon=2, start="b")
    assert worths(problem, gapless.solve(problem).policy, Policy.uniform(problem.nodes)) == []


def test_a_simulator_shows_differences_but_no_worth():
    sections = sections_for(gapless.load(INVENTORY["Simulated"](), 2), lambda *_: 1, lambda *_: 2)
    (differing,) = (one for one in sections if one.title == DIFFERENCES and one.blocks)
    assert differing.blocks[0].rows[:2] == [
        ["state", "steps", "policy", "baseline"],
        ["(0, 0)", "0–1", "1", "2"],
    ]
    assert "takes a table or a log" in differing.blocks[1]


def test_a_log_gives_estimates_that_owe_nothing_to_the_table(table, tmp_path):
    rows = "".join(f"{s},{a},end,0.5,{r}\n" for s in "abc" for a in "xy" for r in (0, 1))
    problem = table(rows, horizon=1, start={"a": 0.5, "b": 0.25, "c": 0.25})
    moves = [("a", "x", 1), ("a", "y", 1), *[("a", "y", 0)] * 3, ("b", "x", 1)]
    log = pl.DataFrame(moves, ["state", "action", "reward"], orient="row").with_row_index("episode")
    log = log.with_columns(step=0, next_state=pl.lit("end"), terminated=True)
    certify = partial(gapless.certify, log, problem, out=tmp_path, overwrite=True)
    found = certify(policy=lambda *_: "x", baseline=lambda *_: "y")
    page = words(tmp_path / "report.html")
    assert "estimated worth a 0 x y 0.5 +0.375 b 0 x y 0.25 not known" in page
    assert "c 0 x not in the log" in page
    assert "exact" not in page

    certify(policy=found.policy, baseline="logged")
    assert "a 0 x y (80%), x (20%) 0.5 +0.3 " in words(tmp_path / "report.html")
    certify()
    assert re.search(
        "The optimal value is in .* b 0 x c 0 x not in", words(tmp_path / "report.html")
    )


def test_learn_and_evaluate_show_the_policy(command, tmp_path):
    command.text("learn", "riverswim", "--episodes", 20, "--seeds", 2, "--out", tmp_path / "a")
    assert re.search("The policy, from seed 0 .*State 0: [←→]", words(tmp_path / "a/report.html"))
    policies = CASES / "maintenance_candidate.csv", "--baseline", CASES / "maintenance_current.csv"
    command.text(
        "evaluate", CASES / "maintenance.csv", *policies, "--horizon", 24, "--out", tmp_path
    )
    assert "All +369.1" in words(tmp_path / "report.html")  # 2006.4353132 − 1637.3064373


@pytest.mark.parametrize("declared", [(), ("--range", "return=-50,50", "--range", "service=0,1")])
def test_the_picture_of_intervals_says_if_they_are_clipped(command, tmp_path, declared):
    shop = "py:examples.shop:harness", "py:examples.shop:current"
    command.text("evaluate", *shop, "--episodes", 20, "--out", tmp_path, *declared)
    assert ("true values after any clipping" in words(tmp_path / "report.html")) == (not declared)


def test_a_function_that_cannot_be_tabulated_says_why(monkeypatch):
    problem, rng = gapless.load("riverswim"), np.random.default_rng(0)
    (section,) = sections_for(problem, lambda *_: int(rng.integers(2)))
    assert "not shown. The policy draws random numbers" in section.blocks[0]
    monkeypatch.setattr(policy_report, "_MOST_NODES_ASKED", 10)
    assert "takes too long" in sections_for(problem, "random", lambda *_: 0)[-1].blocks[0]


def test_names_stay_text_and_are_of_bounded_length(table):
    name, long = "<script>{{ x }}", "x" * 10_000
    rows = "".join(
        f"{name}{n},{action},{name}{1 - n},1,0\n" for n in (0, 1) for action in (name, long)
    )
    sections = optimal(table(rows, discount=0.5), "random")
    page = render("", sections)
    assert len(boards(sections)) == 1
    assert "<script" not in page
    assert "&lt;script&gt;{{ x }}0" in page
    assert "x" * 100 not in page


def test_a_large_problem_gives_a_small_page_that_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(shown, "_MOST_NODES", 20_000)
    monkeypatch.setattr(policy_report, "_MOST_ROWS", 50)
    monkeypatch.setattr(shown, "_MOST_SLOTS_ANALYSED", 20_000)
    page = render("", optimal(gapless.load("riverswim", 300, states=150), "random"))
    assert len(page) < 600_000
    for omission in "too large", "first 20,000 pairs", "one state in 2", "These are 50 of":
        assert omission in page


def test_state_numbers_that_are_mere_codes_get_a_table_and_no_strip():
    sections = optimal(gapless.load("random-mdp", discount=0.5, states=400))
    assert (len(blocks(sections, Boards)), len(blocks(sections, Grid))) == (0, 1)
