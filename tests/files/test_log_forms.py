"""A log as people save it gives the clean one's certificate, or a message that settles it."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars import col

import gapless
from gapless import GaplessError, GaplessWarning
from gapless._base.arrays import distinct
from gapless.certificates.tabular import certificate_from_counts
from gapless.evaluation.checked_log import CheckedLog
from gapless.logs.reading import Reading
from gapless.logs.rows import COLUMNS
from gapless.problems.outline import outline
from gapless.sheets.cells import match_names
from gapless.sheets.formats import read_sheet, write_frame
from tests.cases import log_meanings
from tests.files.test_logs import FLAGS, model, play

pytestmark = pytest.mark.filterwarnings("error::gapless.GaplessWarning")

CASES = Path(__file__).parents[1] / "cases"
LOG = play(*model(1), 150)
POLICY = pl.DataFrame({"state": [0, 1, 2], "action": [1, 0, 1]})
LAST = col("step") == col("step").max().over("episode")
CUT = LAST & ~col("terminated")
HOUR = pl.duration(hours=col("episode") * 30 + col("step") * 7)
WHEN = pl.lit(datetime(2024, 1, 1)) + HOUR


def bounds(log, **options):
    """Those of the optimum, of a replayed policy and of the logged behaviour."""
    options = FLAGS | {"horizon": 4} | options
    best = gapless.certify(log, **options)
    given = gapless.certify(log, policy=POLICY, baseline="logged", **options)
    return [end for each in (best, given, given.baseline) for end in (each.lower, each.upper)]


def read(log, states=3, horizon=4, discount=None, start=None, **reading):
    problem = gapless.load(outline(states, 2, None, start), horizon, discount=discount)
    return CheckedLog.read(log, problem, ((0, 1), None), None, False, Reading(**reading))


@pytest.fixture(scope="module")
def clean():
    return pytest.approx(bounds(LOG), abs=1e-12)


def shuffled(log):
    return log.sample(fraction=1, shuffle=True, seed=0)


def timed(when):
    return shuffled(LOG.with_columns(time=when).drop("step"))


def with_final_rows(log):
    final = log.filter(LAST).select("episode", col("step") + 1, state="next_state")
    return pl.concat([log.drop("next_state"), final], how="diagonal").sort("episode", "step")


def padded(**fill):
    grid = LOG.select(col("episode").unique()).join(pl.DataFrame({"step": range(4)}), how="cross")
    rows = grid.join(LOG, ["episode", "step"], "left").sort("episode", "step")
    valid = [col("action").is_not_null().alias("valid")] * fill.pop("valid", False)
    return rows.with_columns(*valid, *(col(name).fill_null(fill[name]) for name in fill))


ZEROS = {"state": 0, "action": 0, "reward": 0, "next_state": 0}
SHORT = {"state": "s", "action": "a", "reward": "r", "next_state": "s'"}
PLURAL = {"state": "observations", "next_state": "next_observations", "terminated": "terminals"}
FORMS = {
    "short names": LOG.rename(SHORT),
    "plural names": LOG.with_columns(timeouts=CUT).rename(PLURAL),
    "shuffled": shuffled(LOG),
    "steps from 1": LOG.with_columns(col("step") + 1),
    "floats": LOG.cast(pl.Float64),
    "categories": LOG.with_columns(col("state", "action").cast(pl.String).cast(pl.Categorical)),
    "no steps": LOG.drop("step"),
    "no episodes": LOG.drop("episode"),
    "only flags": LOG.with_columns(truncated=CUT).drop("episode", "step"),
    "done and truncated": LOG.with_columns(done=LAST, truncated=CUT).drop("terminated"),
    "done and terminated": LOG.with_columns(done=LAST).drop("episode", "step"),
    "timestamps": timed(WHEN),
    "time zones": timed(WHEN.dt.strftime("%Y-%m-%dT%H:%M:%S+02:00")),
    "day first": timed(WHEN.dt.strftime("%d/%m/%Y %H:%M")),
    "month first": timed(WHEN.dt.strftime("%-m/%-d/%y %I:%M %p")),
    "seconds since the start": timed(col("step") * 0.25),
    "times and names": timed(WHEN).with_columns(
        episode=pl.format("e{}", col("episode") * 37 % 150)
    ),
    "final observations": with_final_rows(LOG),
    "padded with zeros": padded(**ZEROS, terminated=True),
    "padded with false": padded(**ZEROS, terminated=False),
    "padded with nothing": padded(),
    "padded and masked": padded(state=-1, action=-1, valid=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_logs_moves(form, tmp_path):
    expected = read(LOG)
    for suffix in ("", ".csv", ".parquet", ".jsonl"):
        if suffix:
            write_frame(FORMS[form], tmp_path / f"log{suffix}")
        found = read(tmp_path / f"log{suffix}" if suffix else FORMS[form])
        assert all(map(np.array_equal, found.moves, expected.moves)), suffix
        assert np.array_equal(found.time.argsort(), expected.time.argsort()), suffix


@pytest.mark.parametrize("form", ["timestamps", "final observations", "padded with zeros"])
def test_form_gives_the_clean_certificate(form, clean):
    assert bounds(FORMS[form]) == clean


def test_pandas_frame_with_an_index_and_gaps(clean):
    pandas = pytest.importorskip("pandas")
    log = with_final_rows(LOG).with_columns(col("state").cast(pl.String), time=WHEN).drop("step")
    assert bounds(pandas.DataFrame(log.to_dict(as_series=False)).set_index("episode")) == clean


def test_title_with_a_comma():
    found = read(LOG.rename({"reward": "Pay, net"}), columns="reward=Pay, net,state=state")
    assert all(map(np.array_equal, found.moves, read(LOG).moves))


def test_own_names_and_costs(clean):
    log = LOG.with_columns(-col("reward"), weight=70).rename({"state": "level", "reward": "usd"})
    assert bounds(log, columns={"state": "level", "cost": "usd", "ignore": "weight"}) == clean
    with pytest.raises(GaplessError, match=r"the cost is .* reward_range=\(-5, 0\)"):
        bounds(LOG, columns="cost=reward")


@pytest.mark.parametrize("states", ["2+a,b", [(0, "a"), (0, "b"), (1, "a"), (1, "b")]])
def test_state_of_several_columns(states, tmp_path):
    log = with_final_rows(LOG).with_columns(
        x=col("state") // 2, y=(col("state") % 2).replace_strict({0: "a", 1: "b"})
    )
    log.drop("state").write_csv(tmp_path / "log.csv")
    found = read(tmp_path / "log.csv", states, columns="state=x+y")
    assert all(map(np.array_equal, found.moves, read(LOG, 4).moves))


def test_parts_find_a_state_that_is_a_dict_by_their_keys():
    log = pl.DataFrame({"y": [0, 1], "x": [1, 1], "action": 0, "reward": 0})
    sheet = read_sheet(log, replace(COLUMNS, chosen={"state": ("y", "x")}))
    known = [{"x": x, "y": y} for x in range(2) for y in range(2)]
    assert match_names(sheet, "state", known).tolist() == [2, 3]
    assert match_names(sheet, "state", [(0, 0), (0, 1), (1, 1)]).tolist() == [1, 2]


@pytest.mark.parametrize("title", ["discount", "duration_days", "Weight", "is_terminal", "mask"])
def test_column_that_may_matter_is_not_ignored(title):
    with pytest.raises(GaplessError, match=f"columns='NAME={title}'.*'ignore={title}'"):
        read(LOG.with_columns(pl.lit(1).alias(title)))


@pytest.mark.parametrize("title", ["done", "truncated", "discount", "duration", "weight"])
def test_nor_is_it_in_a_policy(title, examples):
    policy = pl.DataFrame({"state": ["good"], "action": ["run"], title: [1]})
    with pytest.raises(GaplessError, match=f"'{title}' could change .* delete it"):
        gapless.evaluate(gapless.load(examples / "machine.csv", 1), policy)


@pytest.mark.parametrize("title", ["Week of", "created_at", "visitDate"])
def test_newest_first_is_not_read_backwards(title):
    log = with_final_rows(LOG).with_columns(WHEN.alias(title)).drop("step").reverse()
    with pytest.raises(GaplessError, match=f"order of the moves.* columns='time={title}'"):
        read(log)
    assert all(map(np.array_equal, read(log, columns={"time": title}).moves, read(LOG).moves))


def test_rows_sorted_by_outcome_do_not_decide_the_order(clean):
    assert bounds(LOG.sort(col("reward").sum().over("episode"), "episode", "step")) == clean


def test_one_clock_orders_parallel_episodes():
    log = LOG.filter(col("episode") < 9).with_columns(time=col("step") * 10 + 9 - col("episode"))
    found = read(shuffled(log))
    assert found.moves.reward[found.time.argsort()].tolist() == log.sort("time")["reward"].to_list()


def test_without_next_states_the_last_step_is_set_aside_whatever_its_outcome(clean):
    found, last = read(LOG.drop("next_state")), LOG["step"].to_numpy() == 3
    assert LOG.filter(last)["terminated"].any()
    assert np.array_equal(found.aside, last)
    assert found.evidence.counts().visits.sum() == np.count_nonzero(~last)
    earlier, later = found.split(found.episodes // 2)
    assert (earlier.counts().visits + later.evidence.counts().visits).sum() == (~last).sum()
    assert bounds(LOG.drop("next_state"))[4:] == pytest.approx(clean.expected[4:])


def test_done_at_the_horizon_is_settled_by_the_terminal_states():
    declared = {"states": 4, "terminal": [3]}
    done = LOG.with_columns(done=LAST).drop("terminated")
    assert bounds(done, **declared) == bounds(LOG, **declared)
    assert bounds(LOG.drop("terminated"), **declared) == bounds(LOG, **declared)
    with pytest.warns(GaplessWarning, match="endings='time-limit'"):
        assert np.array_equal(read(done).aside, LOG["step"] == 3)


RESET_ROWS = LOG.filter(LAST).select(
    col("episode") + 1, step=-1, state="next_state", action=0, reward=0.0, next_state=0
)
RESET_ROWS = RESET_ROWS.with_columns(terminated=False).cast(LOG.schema)[:-1]
IN_TURN = LOG.filter(~col("terminated").any().over("episode")).drop("episode", "terminated")


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.drop("terminated"), {"states": 4}, "endings='real'.*endings='time-limit'"),
        (LOG.drop("next_state").filter(col("step") <= col("episode") % 4), {}, "seem too likely"),
        (padded(**ZEROS | {"reward": 1}, terminated=True), {}, "add padded=True"),
        (timed(col("step") // 2).drop("next_state"), {}, "is not after that of the move before"),
        (
            timed(pl.format("0{}/0{}/2024", col("step") + 1, 9 - col("step"))),
            {},
            "day or the month",
        ),
        (timed(pl.lit("soon")), {}, "the time is 'soon'"),
        (LOG.with_row_index("n").drop("step"), {"columns": "step=n"}, "columns='time=COLUMN'"),
        (LOG, {"columns": "state=stat"}, "Did you mean 'state'"),
        (LOG, {"columns": "sate=state"}, "Unknown column of a log 'sate'"),
        (LOG, {"columns": "reward=step+state"}, "Give the reward one column"),
        (LOG.with_columns(cost=0), {}, "both rewards and costs"),
        (IN_TURN.drop("step"), {}, "start='STATE'"),
        (IN_TURN.drop("step", "next_state"), {"horizon": None, "discount": 0.5}, "one_run=True"),
        (
            pl.concat([LOG, RESET_ROWS]).sort("episode", "step").drop("step"),
            {"states": 4, "horizon": 5},
            "vector environment's reset",
        ),
    ],
)
def test_log_that_cannot_tell_is_refused_with_what_settles_it(log, options, message):
    with pytest.raises(GaplessError, match=message):
        read(log, **options)


def test_flags_settle_it(clean):
    assert bounds(padded(**ZEROS | {"reward": 1}, terminated=True), padded=True) == clean
    unflagged = read(LOG.drop("terminated"), 4, endings="real")
    assert np.array_equal(
        unflagged.moves.next_state == 4, LOG.select(LAST & (col("step") < 3))[:, 0]
    )


def test_unmarked_padding_is_refuted():
    log = padded(**ZEROS).with_columns(col("state", "action", "reward") * (col("step") < 2))
    log = log.drop("next_state", "terminated").with_columns(reward=col("reward").floor())
    with pytest.raises(GaplessError, match="valid=COLUMN"):
        gapless.certify(log, horizon=4, autoreset_rows=False, **FLAGS)


def meant(case, **options):
    log, facts = getattr(log_meanings, case)()
    return gapless.certify(log, actions=1, reward_range=(0, 1), **facts | options)


@pytest.mark.parametrize(
    ("case", "value", "warning", "settled"),
    [
        ("time_limit_as_ending", 10, "every ending falls on the last", {"endings": "time-limit"}),
        ("reset_state_on_truncated_row", 9, "reset_states=True", {"reset_states": True}),
        (
            "one_run_in_chunks",
            1,
            "starts where the last one stopped",
            {"one_run": True, "start": 0},
        ),
    ],
)
def test_doubt_gives_the_safe_reading_and_a_warning(case, value, warning, settled):
    with pytest.warns(GaplessWarning, match=warning):
        doubted = meant(case)
    for found in (doubted, meant(case, **settled)):
        assert found.lower <= value <= found.upper + 1e-9
    # One run visits its start once, and so says little of it.
    assert found.episodes == 1 or found.width < 0.4


def test_user_may_overrule_the_doubt():
    assert meant("time_limit_as_ending", endings="real", assume="markov").upper < 4
    assert meant("reset_state_on_truncated_row", reset_states=False, assume="markov").upper < 7
    assert meant("one_run_in_chunks", one_run=False).lower > 1.9


@pytest.mark.parametrize(
    ("case", "value", "assumed"),
    [("padded", 0.75, "are only padding"), ("final_observation_row", 2, "next row")],
)
def test_rows_that_are_no_moves(case, value, assumed):
    found = meant(case, assume="independent")
    assert found.lower <= value <= found.upper < found.lower + 0.1
    assert any(assumed in line for line in found.assumptions)


SMALL = {"states": 3, "actions": 1, "reward_range": (0, 1), "discount": 0.5}


@pytest.mark.parametrize(
    ("name", "start", "value", "counts"),
    [("bare", 0, 1, (0, 4)), ("done", None, 0.5, (1, 2)), ("float_flags", None, 0.5, (1, 2))],
)
def test_small_logs(name, start, value, counts):
    found = gapless.certify(CASES / f"log_{name}.csv", start=start, **SMALL)
    assert found.lower <= value <= found.upper
    assert (found.episodes, found.steps) == counts


def test_single_moves_give_the_bounds_of_their_episodes_counts():
    loose, declared = shuffled(LOG).drop("episode", "step"), FLAGS | {"horizon": 4, "start": 0}
    found, whole = (gapless.certify(log, **declared) for log in (loose, LOG))
    counted = certificate_from_counts(whole.evidence, 0.95)
    assert (found.lower, found.upper) == pytest.approx((counted.lower, counted.upper))
    with pytest.raises(GaplessError, match="only single moves"):
        gapless.certify(loose, baseline="logged", **declared)


def test_states_from_1_are_unknown():
    with pytest.raises(GaplessError, match=r"unknown state '3'.* 0, 1, 2\.$"):
        gapless.certify(CASES / "log_states_from_1.csv", **SMALL)


def test_spreadsheet_with_its_own_columns():
    names = "episode=asset_id,state=wear,action=work_order,reward=profit_usd"
    log, like = CASES / "log_own_columns.csv", CASES / "maintenance.csv"
    found = gapless.certify(log, like, horizon=24, columns=names, baseline="logged")
    assert (found.episodes, found.steps) == (2, 48)
    assert found.baseline.estimate == pl.read_csv(log)["profit_usd"].sum() / 2


def test_bandit_log():
    log, declared = pl.read_csv(CASES / "log_bandit.csv"), {"actions": 2, "reward_range": (0, 1)}
    names = {"action": "item", "reward": "click"}
    found = gapless.certify(
        pl.concat([log] * 500), horizon=1, columns=names, assume="independent", **declared
    )
    assert (found.episodes, found.policy(0, 0)) == (2000, 0)
    assert 0.95 < found.lower <= 1 <= found.upper


def test_json_lines_name_their_line(save):
    row = json.dumps({"s": "NaN", "a": 0, "r": 1, "sp": float("nan"), "done": True})
    assert read(save(f"{row}\n\n{row}\n", "a.jsonl"), ["NaN"]).episodes == 2
    with pytest.raises(GaplessError, match="line 3: this is not a row of JSON"):
        read(save(f"{row}\n\n{row[:-3]}\n", "a.jsonl"))
    with pytest.raises(GaplessError, match=r"line 2: .*it holds -Infinity"):
        read(save(f'{row}\n{{"r": -Infinity}}\n', "a.jsonl"))


@pytest.mark.parametrize("spread", [1, 10**9])
def test_distinct_is_numpys_unique(spread):
    keys = np.random.default_rng(0).integers(-40, 40, 200) * spread
    assert all(map(np.array_equal, distinct(keys), np.unique(keys, True, True)[1:]))


@pytest.mark.filterwarnings("ignore:.*set to None", "ignore:.*env_spec")
@pytest.mark.parametrize("parts", [False, True])
def test_dataset_written_by_minari(parts, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from gymnasium.spaces import Dict, Discrete
    from minari.data_collector import EpisodeBuffer

    def buffer(rows):
        seen = np.r_[rows["state"], rows["next_state"][-1]]
        return EpisodeBuffer(
            observations={"x": seen // 2, "y": seen % 2} if parts else seen,
            actions=rows["action"].to_numpy(),
            rewards=rows["reward"].to_list(),
            terminations=rows["terminated"].to_list(),
            truncations=(rows["step"] == 3).to_list(),
        )

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    log = LOG.filter(col("episode") < 25)
    dataset = minari.create_dataset_from_buffers(
        "own/log-v0",
        list(map(buffer, log.partition_by("episode"))),
        observation_space=Dict(x=Discrete(2), y=Discrete(2)) if parts else Discrete(4),
        action_space=Discrete(2),
    )
    for source in (dataset, "minari:own/log-v0", tmp_path / "own" / "log-v0"):
        found = read(source, "2+2" if parts else 4)
        assert all(map(np.array_equal, found.moves, read(log, 4).moves))
    with pytest.raises(GaplessError, match="There is no dataset"):
        read("minari:own/log-v1")
