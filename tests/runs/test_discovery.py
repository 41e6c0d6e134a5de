"""States that are discovered as they are met: masks, rules with no list, and other libraries."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import gapless
from gapless.problems.gym.opening import open_gym
from gapless.runs.request import Request
from gapless.runs.runner import Job
from gapless.runs.truth import GroundTruth
from gapless.simulation.resources import Resources
from tests.runs.simulators import figures

UNIT = {"reward_range": (0, 1), "value_range": (0, 1)}
MASK = np.array([1, 0], np.int8)


class Shop(gymnasium.Env):
    """Action 1 would pay more, and is masked. V* = 0.5."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, where):
        self.where = where
        if where == "method":
            self.action_masks = lambda: MASK == 1
        if where == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))

    def show(self):
        seen = {"action_mask": MASK} if self.where == "observation" else 0
        return seen, {"action_mask": MASK} if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        return self.show()

    def step(self, action):
        seen, info = self.show()
        return seen, (0.5, 1.0)[action], True, False, info


@pytest.mark.parametrize("where", ["info", "method", "observation"])
def test_a_mask_is_honoured(where):
    problem = gapless.load(Shop(where), 2, **UNIT)
    run = gapless.learn(problem, episodes=300)
    assert 0.25 < run.certificate.lower <= 0.5 <= run.certificate.upper < 0.6
    assert run.policy(0, Shop(where).reset()[0]) == 0
    for policy in ("random", run.policy):
        assert gapless.evaluate(problem, policy, episodes=20).estimate == 0.5
    with pytest.raises(gapless.GaplessError, match="not among its actions"):
        gapless.evaluate(problem, lambda step, state: 1, episodes=20)
    free = gapless.load(Shop(where), 2, masks=False, **UNIT)
    assert gapless.evaluate(free, lambda step, state: 1, episodes=20).estimate == 1


class Fickle(Shop):
    def step(self, action):
        return 0, 0.0, False, False, {"action_mask": MASK[::-1]}


@pytest.mark.parametrize(
    ("env", "words"),
    [(Fickle("info"), "other legal actions"), (Fickle("nowhere"), "none at the start.*masks=True")],
)
def test_a_mask_that_cannot_be_followed_is_refused(env, words):
    with pytest.raises(gapless.GaplessError, match=words):
        gapless.learn(gapless.load(env, 2, **UNIT), episodes=5)


class Walk:
    """Each step ahead succeeds with a chance of 0.8, and the third pays 1."""

    start, reward_range, value_range = (0,), (0, 1), (0, 1)

    def actions(self, state):
        return [] if state == (3,) else ["wait", "ahead"] if state[0] else ["ahead"]

    def sample(self, state, action, rng):
        after = state[0] + (action == "ahead" and rng.random() < 0.8)
        return (after,), float(after == 3)


@pytest.mark.parametrize(
    ("objective", "length", "value"),
    [
        ({"horizon": 4}, {"episodes": 1500}, 0.8**3 * 1.6),
        ({"discount": 0.8}, {"steps": 6000}, (0.8 / 0.84) ** 3 * 0.8**2),
    ],
)
def test_rules_without_states_are_certified(objective, length, value):
    run = gapless.learn(gapless.load(Walk(), fixed_rewards=True, **objective), **length)
    assert value - 0.25 < run.certificate.lower <= value <= run.certificate.upper < value + 0.25
    assert set(run.policy.to_frame()["state"]) == {"(0,)", "(1,)", "(2,)"}
    assert run.policy(1, (1,)) == "ahead"
    with pytest.raises(gapless.GaplessError, match=r"\(7,\) was never met"):
        run.policy(0, (7,))


class Lottery:
    """One ticket in 50 leads to a state where 1 is won, or with `sign` -1, lost."""

    start, horizon = "ticket", 2

    def __init__(self, sign):
        self.sign, self.reward_range = sign, sorted((0, sign))
        self.value_range = self.reward_range

    def actions(self, state):
        return [] if state == "over" else ["go"]

    def sample(self, state, action, rng):
        if state == "ticket":
            return "prize" if rng.random() < 0.02 else "over", 0
        return "over", self.sign


@pytest.mark.parametrize("sign", [1, -1])
def test_a_state_that_was_never_met_still_counts(sign):
    """Seen from the states met, the second step is worth 0, and the first is nearly sure."""
    problem = gapless.load(Lottery(sign), fixed_rewards=True)
    run = gapless.learn(problem, "random", episodes=3)
    assert "prize" not in run.policy.nodes.space.state_names
    assert run.certificate.lower <= 0.02 * sign <= run.certificate.upper
    nodes = run.policy.nodes
    later = (run.certificate.node_upper if sign > 0 else run.certificate.node_lower)[nodes.layer(1)]
    assert sign in later


def test_the_certificate_does_not_depend_on_the_cap():
    def ends(**options):
        found = gapless.learn(
            gapless.load(Walk(), 4, **options), "random", episodes=300
        ).certificate
        return found.lower, found.upper

    assert ends(max_states=3) == ends()


def test_a_cap_that_the_met_states_fill_does_not_rule_out_one_more():
    class Leaving:
        start, horizon, reward_range = "in", 30, (-1, 1)

        def actions(self, state):
            return [0] * (state == "in")

        def sample(self, state, action, rng):
            return "in" if rng.random() < 0.5 else "out", 0.0

    filled, roomy = (
        gapless.learn(gapless.load(Leaving(), max_states=cap, fixed_rewards=True), episodes=100)
        for cap in (1, 100)
    )
    assert filled.certificate == roomy.certificate


class Nim:
    start, horizon, reward_range = (5, 1), 5, (-1, 1)

    def actions(self, state):
        return [take for take in (1, 2, 3) if take <= state[0]]

    def player(self, state):
        return state[1]

    def sample(self, state, take, rng):
        return (state[0] - take, -state[1]), state[1] * (take == state[0])


def test_a_game_without_chance_is_certified_exactly():
    run = gapless.learn(gapless.load(Nim(), deterministic=True), until_width=1e-9, episodes=200)
    assert (run.certificate.lower, run.certificate.upper) == pytest.approx((1, 1))
    assert run.policy(0, (5, 1)) == 1
    with pytest.raises(gapless.GaplessError, match="one move two outcomes"):
        gapless.learn(gapless.load(Walk(), 4, deterministic=True), episodes=200)


class Endless:
    start, reward_range = 0, (0, 1)

    def actions(self, state):
        return ["left", "right"]

    def sample(self, state, action, rng):
        return 3 * state + int(rng.integers(1, 4)), float(action == "right")


@pytest.mark.parametrize(
    ("objective", "length"),
    [({"horizon": 6}, {"episodes": 40}), ({"discount": 0.2}, {"steps": 99})],
)
def test_resuming_is_exact_while_states_are_still_being_met(objective, length):
    job = Job(GroundTruth(gapless.load(Endless(), **objective)), Request(**length))
    state, finished = None, False
    while not finished:
        with job.runner(Resources(), state) as runner:
            runner.advance()
            state, finished = job.state(runner), runner.finished
            resumed = runner.result() if finished else None
    assert figures(resumed) == figures(gapless.learn(job.truth.problem, **length))


def test_endless_states_stop_at_the_cap_and_can_go_on_under_a_larger_one(tmp_path):
    def learn(cap):
        problem = gapless.load(Endless(), 6, max_states=cap)
        return gapless.learn(problem, episodes=60, checkpoints=tmp_path)

    with pytest.raises(gapless.GaplessError, match=r"over 50 states.*saved in .*seed-0\.npz"):
        learn(50)
    assert (tmp_path / "checkpoints" / "seed-0.npz").exists()
    run = learn(2000)
    assert run.episodes == 60
    assert run.certificate.lower <= 6 == run.certificate.upper
    with pytest.raises(gapless.GaplessError, match="over 50 states"):
        learn(50)


class OwnCoin(gymnasium.Env):
    """It ignores its seed, so copies of it would repeat each other. V* = 0.5."""

    observation_space = action_space = spaces.Discrete(1)

    def __init__(self, rng):
        self.rng = rng

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(self.rng.random() < 0.5), True, False, {}


@pytest.mark.filterwarnings("error::gapless.GaplessWarning")
@pytest.mark.parametrize(
    ("rng", "agents"),
    [(np.random.default_rng(0), 2), (np.random.RandomState(0), 1), (random.Random(0), 1)],
)
def test_a_generator_that_reset_leaves_alone_is_seeded_for_each_episode(rng, agents):
    problem = gapless.load(OwnCoin(rng), 1, reward_range=(0, 1))
    paid = [
        gapless.learn(problem, episodes=100, seed=seed, agents=count).curve["reward"][-1]
        for seed, count in [(0, 1), (0, agents), (1, 1)]
    ]
    assert paid[0] == paid[1] != paid[2]


def test_tic_tac_toe_of_pettingzoo():
    """X has two corners and O the centre and an edge, so X must block, and then draws."""
    pettingzoo = pytest.importorskip("pettingzoo")

    class Opened(pettingzoo.utils.BaseWrapper):
        def reset(self, seed=None, options=None):
            super().reset(seed, options)
            for cell in (0, 4, 8, 1):
                self.step(cell)

    env = Opened(pettingzoo.make("aec", "classic/tictactoe_v3"))
    problem = gapless.load(env, 5, reward_range=(-1, 1), deterministic=True, hidden=False)
    run = gapless.learn(problem, until_width=1e-9, episodes=500)
    assert (run.certificate.lower, run.certificate.upper) == pytest.approx((0, 0), abs=1e-9)
    env.reset()
    assert run.policy(0, {"observation": env.last()[0], "player": env.agent_selection}) == 7
    assert gapless.load(env, 5).hidden, "a wrapper may hide anything"
    whole = open_gym("pettingzoo:tictactoe_v3", None, {})
    assert (whole.horizon, whole.is_game, whole.hidden) == (9, True, False)


def test_minigrid_is_learned_and_only_its_policy_is_certified():
    pytest.importorskip("minigrid")
    problem = gapless.load("gym:MiniGrid-Empty-5x5-v0")
    run = gapless.learn(problem, episodes=60)
    assert run.certificate is None
    assert "Only a given policy can be certified" in run.notes[0]
    found = gapless.evaluate(problem, run.policy, episodes=50, workers=1)
    assert 0.8 < found.lower <= found.estimate <= 0.955 + 1e-12  # five moves are the fewest
    with pytest.raises(gapless.GaplessError, match="Only a given policy"):
        gapless.learn(problem, until_width=0.1)
