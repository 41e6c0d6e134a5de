"""Whole runs: that they learn, resume exactly, agree across loops, and save what they return."""

import math
import pickle

import gymnasium
import numpy as np
import polars as pl
import pytest

import gapless
from gapless.runs.request import Request
from tests.linear.resuming import resumed_at_every_stretch

MDP = gapless.load("linear-mdp", 5, states=15, d=4, seed=7)
GAME = gapless.load("linear-game", 5, states=15, d=4, seed=7)
LOOSE = {"preset": "paper", "beta": 1.5, "beta_bar": 1.5, "variance_slack": 0}


class Slider(gymnasium.Env):
    """Pays 1 for naming the half of [0, 1] that the point is in. A wrong name ends the episode."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.random(1)
        return self.point, {}

    def step(self, action):
        right = action == 5 + (self.point[0] > 0.5)
        self.point = self.np_random.random(1)
        return self.point, float(right), not right, False, {}


SLIDER = gapless.load(Slider(), 4, reward_range=(0, 1))
SPOTS = [[x] for x in (0.0, 0.1, 0.3, 0.7, 0.9, 1.0)]


def learn(problem, algorithm="lsvi-ucb++", **named):
    return gapless.learn(problem, algorithm, regret="exact" if problem.table else "auto", **named)


@pytest.mark.parametrize("problem", [MDP, GAME], ids=["mdp", "game"])
@pytest.mark.parametrize("settings", [{}, {"pool_steps": False}, LOOSE])
def test_lsvi_ucb_plus_plus_switches_rarely_and_closes_in(problem, settings):
    short, long = (learn(problem, episodes=count, **settings) for count in (3_000, 30_000))
    assert long.regret < math.sqrt(10) * short.regret
    assert long.switches < 4 * 5 * math.log(30_000)
    assert long.estimate.lower < long.optimal_value < long.estimate.upper
    assert np.ptp(long.estimate) < 0.5 * np.ptp(short.estimate)
    assert "The table is linear in the features, up to rounding." in long.notes


def test_lsvi_independent_exploits_a_weak_opponent():
    run = learn(GAME, "lsvi-independent", opponent="random", episodes=30_000)
    earlier = run.curve.filter(pl.col("episodes") <= 3_000)["regret"][-1]
    assert run.regret < math.sqrt(10) * earlier
    assert run.policy_value > run.optimal_value + 0.1


def test_ucrl_vtr_gains_from_knowing_the_base_models():
    problem = gapless.load("linear-mixture-mdp", 5, states=10, d=3, seed=7)
    short, long = (learn(problem, "ucrl-vtr", episodes=count) for count in (1_000, 10_000))
    assert long.regret < math.sqrt(10) * short.regret
    assert long.exploitability < 0.01


def test_a_table_that_depends_on_the_step_is_learned_step_by_step():
    rng = np.random.default_rng(0)
    problem = gapless.from_arrays(rng.dirichlet(np.ones(3), (4, 3, 2)), rng.random((4, 3, 2)))
    for settings in ({}, {**LOOSE, "mixture": False}):
        run = learn(problem, episodes=20_000, **settings)
        assert not run.settings["pool_steps"]
        assert run.exploitability < 0.02
    with pytest.raises(gapless.GaplessError, match="cannot be pooled"):
        learn(problem, pool_steps=True)


@pytest.mark.parametrize("settings", [{}, LOOSE])
def test_the_mixture_loses_the_mean_regret_and_survives_a_file(settings, tmp_path):
    run = learn(MDP, episodes=500, **settings)
    run.mixture.save(tmp_path / "mixture.npz")
    for mixture in (run.mixture, gapless.load_policy(tmp_path / "mixture.npz", MDP)):
        value = gapless.evaluate(MDP, mixture).value
        assert value == pytest.approx(run.optimal_value - run.regret / 500, abs=1e-12)
        values = [gapless.evaluate(MDP, policy).value for policy in mixture.policies]
        assert mixture.weights @ values == pytest.approx(value)
        assert len({policy.play.tobytes() for policy in mixture.policies}) == len(values) > 3
    assert gapless.evaluate(MDP, tmp_path / "mixture.npz").value == value
    with pytest.raises(gapless.GaplessError, match="other states"):
        gapless.load_policy(tmp_path / "mixture.npz", GAME)


def test_the_python_loop_learns_what_the_compiled_one_did(tmp_path):
    run = learn(MDP, episodes=300, log=tmp_path / "log.csv")
    agent = gapless.agent("lsvi-ucb++", MDP, episodes=300)
    for _, step, *move, _ in pl.read_csv(tmp_path / "log.csv").iter_rows():
        assert agent.act(step, move[0]) == move[1]
        agent.observe(step, *move)
        if step == 4:
            agent.end_episode()
    assert tuple(table.max() for table in agent.q_bounds(0, 0)) == run.estimate


@pytest.mark.parametrize(
    ("problem", "settings"), [(MDP, {}), (MDP, LOOSE), (SLIDER, {}), (SLIDER, LOOSE)]
)
def test_a_run_resumed_at_every_stretch_ends_the_same(problem, settings, tmp_path):
    own = {name: value for name, value in settings.items() if name != "preset"}
    request = Request(
        algorithm="lsvi-ucb++",
        preset=settings.get("preset", "practical"),
        settings=own,
        episodes=40,
        regret="exact" if problem.table else "auto",
    )
    resumed = resumed_at_every_stretch(problem, request, tmp_path)
    straight = learn(problem, episodes=40, **settings)
    assert resumed.curve.equals(straight.curve)
    assert resumed.mixture.weights.tolist() == straight.mixture.weights.tolist()


@pytest.mark.parametrize("settings", [{}, LOOSE])
def test_a_policy_over_features_is_learned_saved_and_sent(settings, tmp_path):
    run = learn(SLIDER, episodes=400, grid=4, **settings)
    assert any("No guarantee applies" in note for note in run.notes)
    run.policy.save(tmp_path / "policy.npz")
    run.mixture.save(tmp_path / "mixture.npz")
    last = gapless.load_policy(tmp_path / "mixture.npz").policies[-1]
    copies = gapless.load_policy(tmp_path / "policy.npz"), pickle.loads(pickle.dumps(run.policy))
    for policy in (run.policy, *copies, last):
        assert [policy(1, spot) for spot in SPOTS] == [5, 5, 5, 6, 6, 6]


def test_a_policy_stays_as_it_was_while_its_agent_learns_on():
    agent = gapless.agent("lsvi-ucb++", SLIDER, mixture=False)
    before = agent.policy
    for _ in range(20):
        agent.observe(0, [0.9], 5, 0.0, [0.1], terminated=True)
        agent.end_episode()
    assert (before(0, [0.9]), agent.policy(0, [0.9])) == (5, 6)


def test_a_feature_function_must_be_given_again_on_loading(tmp_path):
    def features(state, action):
        return [0.6, 0.8 * (state[0] - 0.5) * (action - 5.5)]

    gapless.agent("lsvi-ucb", SLIDER, features=features).policy.save(tmp_path / "policy.npz")
    with pytest.raises(gapless.GaplessError, match="features="):
        gapless.load_policy(tmp_path / "policy.npz")
    policy = gapless.load_policy(tmp_path / "policy.npz", features=features)
    assert policy(0, [0.5]) == 5
    with pytest.raises(gapless.GaplessError, match="returned 1 numbers, and 2 before"):
        gapless.load_policy(tmp_path / "policy.npz", features=lambda *_: [1.0])(0, [0.5])


@pytest.mark.parametrize("damage", ["cut", "shape", "other"])
@pytest.mark.parametrize(
    ("planner", "name"), [("compiled", "weights"), ("fitted", "fit0.weights+1")]
)
def test_a_damaged_policy_file_is_refused(damage, planner, name, tmp_path):
    path = tmp_path / "policy.npz"
    gapless.agent("lsvi-ucb", SLIDER, planner=planner).policy.save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:300])
    elif damage == "shape":
        np.savez(path, **{**arrays, name: arrays[name][..., :-1]})
    else:
        np.savez(path, weights=arrays[name])
    with pytest.raises(gapless.GaplessError, match="damaged"):
        gapless.load_policy(path)


def test_the_continuous_problem_is_learned():
    problem = gapless.load("continuous-linear-mdp", 4, d=4, seed=7)
    run = learn(problem, "lsvi-ucb", episodes=10_000)
    earlier = run.curve.filter(pl.col("episodes") <= 1_000)["gap_sum"][-1]
    assert run.gap_sum < math.sqrt(10) * earlier
    assert run.estimate.lower < run.optimal_value < run.estimate.upper < run.optimal_value + 0.1
