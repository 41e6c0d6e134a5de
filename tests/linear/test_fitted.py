"""The linear learners on simulators with no list of states."""

from enum import Enum

import gymnasium
import numpy as np
import polars as pl
import pytest
from gymnasium import spaces

import gapless
from gapless.learners.linear.fitted.coders import Bumps, Tiles, Waves
from gapless.learners.linear.fitted.reading import flattened
from gapless.learners.linear.fitted.sweeps import Recipe, _Regression
from gapless.model.features import RadialBasis, TileCoding
from gapless.plugin import Turn
from gapless.runs.request import Request
from gapless.runs.runner import Job
from gapless.runs.truth import GroundTruth
from gapless.simulation.resources import Resources
from tests.linear.resuming import resumed_at_every_stretch
from tests.linear.test_features import code
from tests.linear.test_runs import SLIDER, SPOTS


class Nim:
    """Take one or two stones, and win with the last. The mover wins unless 3 divides the pile."""

    start, horizon, reward_range, value_range = (7, 1), 7, (-1, 1), (-1, 1)

    def player(self, state):
        return state[1]

    def actions(self, state):
        return ["one", "two"][: state[0]]

    def sample(self, state, action, rng):
        left = state[0] - (1 if action == "one" else 2)
        return (left, -state[1]), state[1] * (left == 0)


def remainder(state, action):
    return np.eye(3)[(state[0] - (1 if action == "one" else 2)) % 3]


def remainders(state, actions):
    return [remainder(state, action) for action in actions]


class Doors(gymnasium.Env):
    """The door that is shown pays 1. The one after it is locked."""

    observation_space = spaces.Dict(door=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown(), {}

    def step(self, action):
        assert action != (self.door + 1) % 3
        paid = float(action == self.door)
        return self.shown(), paid, False, False, {}

    def shown(self):
        self.door = int(self.np_random.integers(3))
        return {"door": self.door, "action_mask": np.int8(np.arange(3) != (self.door + 1) % 3)}


class Regressor:
    """Regresses the next reward on the task's features."""

    def __init__(self, task):
        self.task, self.gram, self.sums = task, None, 0.0

    def act(self, step, state):
        actions = self.task.actions(step, state)
        if self.gram is None:
            return dict.fromkeys(actions, 1 / len(actions))
        rows = self.task.features(step, state)
        solved = np.linalg.solve(self.gram, rows.T)
        return actions[np.argmax(self.sums @ solved + 0.3 * np.sqrt((rows.T * solved).sum(0)))]

    def observe(self, step, state, action, reward, next_state):
        row = self.task.features(step, state)[self.task.actions(step, state).index(action)]
        self.gram = np.outer(row, row) + (
            0.1 * np.eye(len(row)) if self.gram is None else self.gram
        )
        self.sums = self.sums + reward * row


NIM, DOORS = gapless.load(Nim()), gapless.load(Doors(), 3, reward_range=(0, 1))


def winning_moves(policy):
    piles = [(pile, side) for pile, side in ((7, 1), (5, -1), (4, 1), (2, -1))]
    return [policy(1, state, ["one", "two"], state[1]) for state in piles]


@pytest.mark.parametrize("point", [(0, -5), (0.3, 0.1), (0.77, 2), (9, 9)])
def test_both_planners_have_the_same_grids(point):
    corners, single = np.array([[0.0, -1], [1, 3]]), np.float32(point)
    bumps, tiles = Bumps.between(corners, 5), Tiles.between(corners, 5, 3)
    for coder, basis in ((bumps, RadialBasis(*corners, 5)), (tiles, TileCoding(*corners, 5, 3))):
        assert np.sort(coder(single)) == pytest.approx(np.sort(code(basis, *point)), abs=1e-4)
        assert coder(single[None])[0] == pytest.approx(coder(single), abs=1e-5)


def test_scales_are_learned_where_a_box_has_none():
    points = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    stretched = points * np.float32([1e4, 1e-4]) + np.float32([5e4, 0])
    everywhere = np.array([[-np.inf] * 2, [np.inf] * 2])
    for coder in (Bumps.between(everywhere, 4), Waves.drawn(2, 16, np.random.default_rng(0))):
        codes = coder.rescaled(points)(points)
        assert coder.rescaled(stretched)(stretched) == pytest.approx(codes, abs=1e-3)
        assert np.linalg.norm(codes, axis=1) == pytest.approx(1)
        assert codes.std(axis=0).max() > 0.1


def test_limits_that_are_far_too_wide_count_as_none():
    points = np.random.default_rng(0).random((50, 2), np.float32)
    loose = Bumps.between(np.array([[-1e6, -2], [1e6, 2]]), 4).rescaled(points)
    assert 1 / loose.scale == pytest.approx([np.ptp(points[:, 0]), 4])


def test_any_observation_becomes_a_vector():
    seen = {"b": (np.eye(2), True), "a": 7, "action_mask": [1, 0]}
    assert flattened(seen).tolist() == [7, 1, 0, 0, 1, 1]
    assert flattened(Enum("Mode", "IDLE BUSY").BUSY).tolist() == [0, 1]
    near, far = (
        abs(flattened("xo.xo.") - flattened(other)).sum() for other in ("xo.xox", "o.xo.x")
    )
    assert 0 < near < far
    with pytest.raises(gapless.GaplessError, match="feature function"):
        flattened((1, object()))


@pytest.mark.parametrize("plan_discount", [1, 0.5])
def test_a_plan_is_the_ridge_regression_with_its_bonus(plan_discount):
    def features(state, action):
        return np.array([0.5, 0.5 * state[0], 0.5 * (action - 5)])

    def rows(state):
        return np.array([features(state, action) for action in (5, 6)])

    settings = {"beta": 0.3, "ridge": 0.5, "plan_discount": plan_discount, "adaptive": False}
    agent, rng = (
        gapless.agent("lsvi-ucb", SLIDER, features=features, **settings),
        np.random.default_rng(0),
    )
    moves = [
        (rng.random(1), 5 + n % 2, rng.random() / 2, rng.random(1), n % 3 == 0) for n in range(30)
    ]
    for move in moves:
        agent.observe(3, *move)
    agent.end_episode()
    played = np.array([features(state, action) for state, action, *_ in moves])
    inverse = np.linalg.inv(played.T @ played + 0.5 * np.eye(3))

    def upper(weights, state, top):
        widths = np.sqrt((rows(state) @ inverse * rows(state)).sum(axis=1))
        return (rows(state) @ weights + 0.3 * widths).clip(0, top)

    weights, top = np.zeros(3), 0
    for next_top in [1, 2, 3, 4] if plan_discount == 1 else [2] * 40:
        later = [0 if ended else upper(weights, after, top).max() for *_, after, ended in moves]
        targets = np.array([move[2] for move in moves]) + plan_discount * np.array(later)
        weights, top = inverse @ played.T @ targets, next_top
    assert agent.q_bounds(0, [0.4])[1] == pytest.approx(upper(weights, [0.4], top), abs=1e-4)


@pytest.mark.parametrize("action_ridge", [0, 3, 1e6])
def test_the_weights_of_the_actions_are_drawn_towards_their_mean(action_ridge):
    settings = {"beta": 0, "ridge": 0.5, "plan_discount": 1, "adaptive": False, "grid": 3}
    agent = gapless.agent(
        "lsvi-ucb", SLIDER, action_ridge=action_ridge, replan_patience=0, **settings
    )
    rng, last, rows, rewards = np.random.default_rng(0), SLIDER.horizon - 1, [], []
    for _ in range(12):
        state, rank, reward = rng.random(1), rng.integers(2), rng.random()
        agent.observe(0, state, 5 + rank, reward, state, terminated=True)
        agent.end_episode()
        fit = agent._learner.policy().fit
        rows.append(np.kron(np.eye(2)[rank], fit.coder(np.float32(state))))
        rewards.append(reward)
    rows, from_mean = np.array(rows), np.kron(np.eye(2) - 0.5, np.eye(3))
    penalty = 0.5 * np.eye(6) + action_ridge * from_mean
    weights = np.linalg.solve(rows.T @ rows + penalty, rows.T @ rewards)
    assert fit.tables[1].weights[last, 0, :2].ravel() == pytest.approx(weights, abs=1e-4)


def test_a_large_regression_keeps_its_precision():
    points = np.random.default_rng(0).normal(0.5, 0.1, (20_000, 4)).astype(np.float32)
    codes = Bumps.between(np.array([[0.0] * 4, [1.0] * 4]), 3)(points)
    targets, double = 100 - points[:, 0], codes.astype(float)
    exact = np.linalg.solve(double.T @ double + 0.01 * np.eye(81), targets @ double)
    recipe = Recipe(np.zeros((1, 2)), 1, None, 1, True, ridge=0.01)
    found = _Regression(codes.copy(), np.ones(len(codes), np.float32), recipe)(targets)
    assert abs(double @ (found - exact)).mean() < 0.003


def test_a_noisy_move_weighs_less_in_lsvi_ucb_plus_plus():
    settings = {"variance_floor": 0.05, "adaptive": False}

    def bracket(rewards):
        agent = gapless.agent("lsvi-ucb++", SLIDER, features=lambda *_: [1.0], **settings)
        for reward in rewards:
            agent.observe(0, [0.5], 5, reward, [0.5], terminated=True)
            agent.end_episode()
        lower, upper = agent.q_bounds(0, [0.5])
        return (upper - lower)[0]

    assert bracket([0.0, 1.0] * 20) / bracket([0.5] * 40) == pytest.approx(6**0.5, rel=0.1)


class Wages(gymnasium.Env):
    """Every move pays well, and the last action pays best."""

    observation_space, action_space = spaces.Box(0, 1, (1,), float), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), 0.8 + 0.1 * action, False, False, {}


@pytest.mark.parametrize("features", ["rbf", lambda state, action: np.eye(3)[action]])
@pytest.mark.parametrize("horizon", [30, 60])
def test_an_untried_action_is_tried_where_values_are_far_above_zero(features, horizon):
    problem = gapless.load(Wages(), horizon, reward_range=(0, 1))
    run = gapless.learn(problem, "lsvi-ucb", episodes=15, features=features, random_episodes=0)
    assert run.policy(0, [0]) == 2


def test_a_reward_that_is_allowed_but_never_paid_does_not_drown_the_others():
    problem = gapless.load(Wages(), 60, reward_range=(0, 100))
    run = gapless.learn(problem, "lsvi-ucb++", episodes=60)
    assert run.recent_return > 59


@pytest.mark.parametrize("features", ["tiles", "fourier"])
def test_other_features_learn_and_survive_a_file(features, tmp_path):
    gapless.learn(SLIDER, "lsvi-ucb", episodes=100, features=features).policy.save(
        tmp_path / "p.npz"
    )
    policy = gapless.load_policy(tmp_path / "p.npz")
    assert [policy(1, spot) for spot in SPOTS] == [5, 5, 5, 6, 6, 6]


@pytest.mark.parametrize("algorithm", ["nash-lsvi", "lsvi-ucb++", "rlsvi", "lsvi-phe"])
def test_rules_with_no_list_are_learned_for_both_players(algorithm):
    run = gapless.learn(NIM, algorithm, episodes=100)
    assert winning_moves(run.policy) == ["one", "two", "one", "two"]


def test_a_feature_function_may_take_all_actions_at_once():
    one, batch = (
        gapless.learn(NIM, "nash-lsvi", episodes=60, features=f) for f in (remainder, remainders)
    )
    assert one.curve.equals(batch.curve)
    assert winning_moves(batch.policy) == ["one", "two", "one", "two"]
    assert batch.estimate.lower > 0.5
    with pytest.raises(gapless.GaplessError, match="a row for each"):
        gapless.learn(NIM, "nash-lsvi", episodes=2, features=lambda state, actions: [1.0, 0.0])


def test_lsvi_independent_learns_what_its_opponent_really_does():
    def meek(step, state):
        return "one"

    class Lost(Nim):
        start = 6, 1

    game = gapless.load(Lost())
    observed, minimax = (
        gapless.learn(
            game, "lsvi-independent", opponent=meek, episodes=150, opponent_model=model, beta=0.1
        )
        for model in ("observed", "minimax")
    )
    assert observed.estimate.upper > 0.8
    assert minimax.estimate.upper < observed.estimate.upper


def test_an_audit_of_a_game_bounds_the_value_against_its_opponent():
    def best(step, state):
        return "two" if state[0] % 3 == 2 else "one"

    class Lost(Nim):
        start = 6, 1

    won = gapless.learn(NIM, "nash-lsvi", episodes=200, audit=100, features=remainder).certificate
    assert 0.85 < won.lower < 1
    assert won.about == "policy value"
    assert "random plays min" in won.assumptions[-1]
    lost = gapless.learn(gapless.load(Lost()), "nash-lsvi", episodes=60, audit=30, opponent=best)
    assert lost.certificate.lower == -1


def test_masks_are_kept_and_a_saved_policy_is_evaluated(tmp_path):
    run = gapless.learn(DOORS, "lsvi-ucb++", episodes=80, audit=40)
    assert 2.5 < run.certificate.lower < 3
    run.policy.save(tmp_path / "policy.npz")
    assert gapless.evaluate(DOORS, tmp_path / "policy.npz", episodes=20).estimate == 3
    assert run.policy(0, {"door": 1, "action_mask": [1, 1, 0]}) == 1


def test_a_saved_policy_is_given_its_features_again_on_the_command_line(command, tmp_path):
    path = tmp_path / "policy.npz"
    gapless.learn(NIM, "nash-lsvi", episodes=60, features=remainder).policy.save(path)
    asked = "evaluate", f"py:{__name__}:Nim", path, "--opponent", "random", "--side", "max"
    asked += "--episodes", 20, "--workers", 1
    assert "--features py:module:function" in command.refusal(*asked)
    assert command.json(*asked, "--features", f"py:{__name__}:remainder")["estimate"] == 1
    with pytest.raises(gapless.GaplessError, match=r"is for a policy in a \.npz file"):
        gapless.evaluate(NIM, "random", features=remainder)


def test_an_agent_takes_turns_in_a_loop_of_ones_own(tmp_path):
    agent, rules = gapless.agent("nash-lsvi", NIM), Nim()

    def turn(state):
        return Turn(state, rules.actions(state), state[1])

    for _ in range(100):
        state, step = rules.start, 0
        while state[0]:
            action = agent.act(step, turn(state))
            after, reward = rules.sample(state, action, None)
            agent.observe(step, turn(state), action, reward, turn(after))
            state, step = after, step + 1
        agent.end_episode()
    agent.save(tmp_path / "agent.npz")
    again = gapless.load_agent(tmp_path / "agent.npz", NIM)
    assert winning_moves(again.policy) == ["one", "two", "one", "two"]
    with pytest.raises(gapless.GaplessError, match=r"plugin\.Turn"):
        agent.act(0, rules.start)
    assert gapless.agent("lsvi-ucb", DOORS).act(0, {"door": 0, "action_mask": [0, 0, 1]}) == 2


def test_a_discounted_problem_is_learned():
    problem = gapless.load(Doors(), discount=0.5, reward_range=(0, 1))
    run = gapless.learn(problem, "lsvi-ucb", steps=800, audit=25)
    assert 1.5 < run.certificate.lower < 2


@pytest.mark.parametrize(
    ("module", "source", "options"),
    [
        ("pyspiel", "openspiel:nim(pile_sizes=1;2;4,is_misere=False)", {"table": False}),
        ("pettingzoo", "pettingzoo:tictactoe-v3", {}),
    ],
)
def test_a_game_of_another_library_is_learned(module, source, options):
    pytest.importorskip(module)
    game = gapless.load(source, **options)
    run = gapless.learn(game, "nash-lsvi", episodes=120)
    assert gapless.evaluate(game, run.policy, opponent="random", episodes=60).estimate > 0.2


@pytest.mark.parametrize(
    ("problem", "named"),
    [(NIM, {"algorithm": "lsvi-phe", "audit": 3}), (DOORS, {"algorithm": "lsvi-ucb++"})],
)
def test_a_run_resumed_at_every_stretch_ends_the_same(problem, named, tmp_path):
    resumed = resumed_at_every_stretch(problem, Request(episodes=8, **named), tmp_path)
    assert resumed.curve.equals(gapless.learn(problem, episodes=8, **named).curve)


@pytest.mark.parametrize(
    ("fault", "words"),
    [([np.nan], "^The features hold NaN"), ([0.1, 0.1], "^The feature function returned 2")],
)
def test_features_that_go_wrong_leave_the_checkpoint(fault, words, tmp_path):
    reply = [[1.0]]

    def features(state, action):
        return reply[0]

    request = Request(algorithm="lsvi-ucb", settings={"features": features}, episodes=9)
    job = Job(GroundTruth(SLIDER), request, tmp_path / "seed-0.npz")
    assert job.run(Resources(), lambda: True, lambda progress: None) is None
    before = job.stored()
    with pytest.raises(gapless.GaplessError, match=words):
        job.run(Resources(), lambda: False, lambda progress: reply.insert(0, fault))
    assert job.stored() == before


def test_features_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr("gapless._base.limits.free_memory", lambda: 10**8)
    with pytest.raises(gapless.GaplessError, match=r"Too large: a plan .* fewer features"):
        gapless.learn(SLIDER, "lsvi-ucb", waves=4096)


def test_a_setting_with_no_effect_says_so():
    with pytest.raises(gapless.GaplessError, match="paper preset has no effect"):
        gapless.learn(NIM, "nash-lsvi", preset="paper")
    with pytest.raises(gapless.GaplessError, match="action_ridge has no effect"):
        gapless.learn(NIM, "nash-lsvi", features=remainder, action_ridge=1)
    agent = gapless.agent("lsvi-ucb++", gapless.load("riverswim"), beta_tilde=2)
    assert "beta_tilde has no effect while variance_slack is 0." in agent._learner.notes


@pytest.mark.parametrize("problem", [SLIDER, DOORS], ids=["box", "masked"])
def test_a_plain_class_gets_features_and_an_audit(problem):
    settings = {"grid": 3} if problem is SLIDER else {"waves": 8}
    ours = gapless.learn(problem, Regressor, episodes=70, audit=30, **settings)
    chance = gapless.learn(problem, "random", episodes=70, audit=30)
    assert ours.certificate.lower > chance.recent_return > chance.certificate.lower


def test_a_plain_class_has_a_gap_sum_on_the_continuous_problem(tmp_path):
    problem = gapless.load("continuous-linear-mdp", 1, d=4)
    ours = gapless.learn(problem, Regressor, episodes=100, agents=4, log=tmp_path / "log.csv")
    assert 0 < ours.gap_sum < gapless.learn(problem, "random", episodes=100).gap_sum / 2
    assert pl.read_csv(tmp_path / "log.csv")["state"].to_list() == ["(0.5,)"] * 100


def test_a_plain_class_takes_agents_on_a_table():
    problem = gapless.load("linear-mdp", 2, states=6, d=3)
    run = gapless.learn(problem, Regressor, episodes=40, agents=8, regret="exact")
    assert (run.rounds, run.discarded) == (5, 0)
    assert 0 < run.regret < 40


def test_agents_on_a_game_may_keep_every_episode(monkeypatch):
    monkeypatch.setattr("gapless.simulation.workers.Scheduler.spread", lambda *_: None)
    named = {"episodes": 40, "agents": 4, "features": remainder}
    assert gapless.learn(NIM, "lsvi-ucb++", **named).discarded > 0
    kept = gapless.learn(NIM, "lsvi-ucb++", keep_episodes=True, **named)
    assert (kept.rounds, kept.discarded) == (10, 0)
    assert winning_moves(kept.policy) == ["one", "two", "one", "two"]


def test_a_log_holds_continuous_states(tmp_path):
    run = gapless.learn(SLIDER, "lsvi-ucb", episodes=20, log=tmp_path / "log.csv")
    log = pl.read_csv(tmp_path / "log.csv")
    assert (len(log), log["episode"].n_unique()) == (run.steps, 20)
    spot = log["state"].str.strip_chars("(,)").cast(float)
    assert log["reward"].to_list() == (log["action"] - 5 == (spot > 0.5)).cast(float).to_list()
    assert log["terminated"].to_list() == (log["reward"] == 0).to_list()
