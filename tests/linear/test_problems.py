"""The built-in linear problems are what they claim, in every form in which they are held."""

import numpy as np
import pytest

import gapless
from gapless._base.arrays import groups
from gapless._base.compiled import entry
from gapless._base.streams import stream
from gapless.model.policy import OPEN, Policy
from gapless.model.table import table_rows
from gapless.planning.linearity import misfit
from gapless.problems.builtin import linear
from gapless.runs import plan
from gapless.runs.audits import Certifier
from gapless.runs.truth import GroundTruth
from gapless.runs.worlds import ContinuumWorld, LowRankWorld, begin, move

DRAWS = 200_000


def dense(problem):
    rows, space = table_rows(problem.space, problem.table), problem.space
    chances = np.zeros((space.states, len(space.action_names), space.states))
    np.add.at(chances, (rows.state, rows.action, rows.next_state), rows.probability)
    return chances


@pytest.fixture
def factored(monkeypatch):
    monkeypatch.setattr(linear, "LARGEST_TABLE", 0)
    return gapless.load("linear-game", 4, states=12, actions=3, d=4, seed=5)


@entry
def random_play(world, actions, horizon, source, returns, gaps):
    for episode in range(len(returns)):
        place = begin(world, 0, source)
        for step in range(horizon):
            reward, place, gap = move(world, 0, step, place, actions[episode, step], source)
            returns[episode] += reward
            gaps[episode] += gap


def sampled(world, actions, horizon):
    returns, gaps = np.zeros((2, DRAWS))
    moves = np.random.default_rng(0).integers(actions, size=(DRAWS, horizon))
    random_play(world, moves, horizon, stream(0), returns, gaps)
    return returns, gaps


def near(draws):
    return pytest.approx(draws.mean(), abs=4 * draws.std() / np.sqrt(len(draws)))


@pytest.mark.parametrize("options", [{}, {"states": 3, "d": 5}, {"d": 1}])
def test_rewards_and_transitions_lie_in_the_span_of_the_features(options):
    problem = gapless.load("linear-mdp", **options)
    chances = dense(problem).reshape(len(problem.features), -1)
    targets = np.column_stack([problem.table.mean_reward, chances])
    fit = problem.features @ np.linalg.lstsq(problem.features, targets)[0]
    assert fit == pytest.approx(targets, abs=1e-12)
    assert np.linalg.norm(problem.features, axis=1).max() <= 1 + 1e-12


def test_the_mixture_mdp_mixes_its_base_models():
    problem = gapless.load("linear-mixture-mdp", d=3)
    known, chances = problem.base_models, dense(problem)
    models = np.zeros((100, 20, 3))
    choice = np.repeat(np.arange(100), np.diff(known.first_term))
    np.add.at(models, (choice, known.next_state, known.model), known.mass)
    theta = np.linalg.lstsq(models.reshape(-1, 3), chances.ravel())[0]
    assert (models @ theta).ravel() == pytest.approx(chances.ravel(), abs=1e-12)


def test_the_factored_form_has_the_answers_of_its_table(factored):
    table = linear.as_table(factored)
    assert factored.table is None
    mine, theirs = gapless.solve(factored), gapless.solve(table)
    assert mine.value == pytest.approx(theirs.value, abs=mine.error + theirs.error)
    assert (mine.states, mine.min_gap) == (12, pytest.approx(theirs.min_gap))
    assert mine.slot_gaps == pytest.approx(theirs.slot_gaps, abs=1e-12)
    first, second = (gapless.evaluate(p, Policy.uniform(p.nodes)) for p in (factored, table))
    assert first.value == pytest.approx(second.value)
    assert first.exploitability == pytest.approx(second.exploitability)
    assert first.losses["loss"].to_list() == pytest.approx(second.losses["loss"].to_list())


class Cycler:
    """A Python agent whose policy changes with every episode."""

    def __init__(self, task):
        self.episodes = 0

    def act(self, step, state):
        return (state + step * self.episodes) % 3

    def observe(self, step, state, action, reward, next_state):
        pass

    def end_episode(self):
        self.episodes += 1


@pytest.mark.parametrize("opponent", [None, "random", "best-response", lambda step, state: 1])
@pytest.mark.parametrize("algorithm", ["nash-q", "lsvi-independent", Cycler])
def test_the_factored_form_measures_the_regret_of_its_table(
    factored, algorithm, opponent, monkeypatch
):
    def measured(problem):
        run = gapless.learn(problem, algorithm, episodes=40, opponent=opponent, regret="exact")
        return run.regret, run.gap_sum, run.policy_value, run.exploitability

    same_draws = LowRankWorld.of(factored.model, factored.nodes.layout, np.zeros(0))
    monkeypatch.setattr(GroundTruth, "_world", same_draws)
    monkeypatch.setattr(plan, "FromCounts", Certifier)
    expected = measured(linear.as_table(factored))
    assert expected[0] > 0.1
    assert measured(factored) == pytest.approx(expected, abs=1e-9)


def test_a_factored_opponent_must_cover_its_states(factored):
    half = Policy(factored.nodes, np.where(factored.nodes.state == 3, OPEN, 0))
    with pytest.raises(gapless.GaplessError, match="no action for state 3"):
        gapless.learn(factored, "nash-q", opponent=half)


def test_the_factored_world_draws_from_its_model(factored):
    gaps = gapless.solve(factored).slot_gaps
    returns, _ = sampled(LowRankWorld.of(factored.model, factored.nodes.layout, gaps), 3, 4)
    assert gapless.evaluate(factored, Policy.uniform(factored.nodes)).value == near(returns)


@pytest.mark.parametrize("steps", [None, 3])
def test_the_continuous_optimum_matches_fine_quadrature(steps):
    problem = gapless.load("continuous-linear-mdp", 3, d=3, seed=2, steps=steps)
    model, points = problem.model, (np.arange(120_000) + 0.5) / 120_000
    knots, weights = model.features.knots, model.reward_weights[-1]
    grid = np.linspace(0, 1, len(knots))
    for stage in (1, 0) if steps else (0, 0):
        values = np.max([np.interp(points, grid, q) for q in (knots @ weights).T], axis=0)
        later = model.emission[stage] @ values.reshape(12, -1).mean(axis=1)
        weights = model.reward_weights[stage] + later
    solution = gapless.solve(problem)
    assert solution.value == pytest.approx((knots[6] @ weights).max(), abs=1e-9)
    assert (solution.states, solution.min_gap) == (None, 0.0)


@pytest.mark.parametrize("steps", [None, 3])
def test_in_the_continuous_world_return_plus_gaps_averages_the_optimum(steps):
    problem = gapless.load("continuous-linear-mdp", 3, d=3, seed=2, steps=steps)
    solution = gapless.solve(problem)
    returns, gaps = sampled(ContinuumWorld.of(problem.model, solution.policy.q, 1), 5, 3)
    assert gaps.mean() > 0.1
    assert solution.value == near(returns + gaps)


def test_continuous_dynamics_that_depend_on_the_step_are_played_and_never_pooled():
    problem = gapless.load("continuous-linear-mdp", d=3, seed=2, steps=3)
    solution = gapless.solve(problem)
    played = gapless.evaluate(problem, solution.policy, episodes=300, workers=1)
    assert played.estimate == pytest.approx(solution.value, abs=0.03)
    assert not problem.linear
    assert gapless.agent("lsvi-ucb", problem).settings["pool_steps"] is False
    with pytest.raises(gapless.GaplessError, match="horizon of at most 3"):
        gapless.load("continuous-linear-mdp", 4, steps=3)


def test_a_mixture_that_depends_on_the_step_has_weights_of_its_own_at_each():
    problem = gapless.load("linear-mixture-mdp", states=6, d=4, steps=3)
    table, models, space = problem.table, problem.base_models, problem.space
    chances, bases = (
        np.zeros((space.choices, space.states)),
        np.zeros((space.choices, space.states, 4)),
    )
    chances[groups(table.first_outcome), table.next_state] = table.probability
    np.add.at(bases, (groups(models.first_term), models.next_state, models.model), models.mass)
    weights = []
    for step in range(3):
        given, found = bases[models.block == step].reshape(-1, 4), chances[models.block == step]
        weights.append(np.linalg.lstsq(given, found.ravel())[0])
        assert given @ weights[-1] == pytest.approx(found.ravel(), abs=1e-12)
    assert not np.allclose(*weights[:2])


def test_the_continuous_optimal_policy_is_saved(command, tmp_path):
    command.json("solve", "continuous-linear-mdp", "--out", tmp_path)
    solved = gapless.solve(gapless.load("continuous-linear-mdp")).policy
    loaded, points = gapless.load_policy(tmp_path / "policy.npz"), np.linspace(0, 1, 50)
    assert [loaded(2, x) for x in points] == [solved(2, x) for x in points]


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: gapless.load("linear-mdp", states=10**9), "limit is"),
        (lambda: gapless.load("linear-mdp", states=10**7, d=4096), "GB of memory"),
        (lambda: gapless.load("linear-mdp", states=1000, discount=0.9), "needs a horizon"),
        (lambda: gapless.learn(gapless.load("continuous-linear-mdp"), "nash-q"), "can be listed"),
        (
            lambda: gapless.learn(
                gapless.load("continuous-linear-mdp"), "lsvi-ucb", regret="exact"
            ),
            "are continuous",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(attempt, words):
    with pytest.raises(gapless.GaplessError, match=words):
        attempt()


def test_the_lock_needs_exploration():
    lock = gapless.load("linear-lock", states=15, seed=3)
    greedy, default = (
        gapless.learn(lock, "lsvi-ucb++", episodes=2_000, regret="exact", **settings)
        for settings in ({"beta": 0}, {})
    )
    assert "The table is linear in the features, up to rounding." in default.notes
    assert greedy.regret > 2_000 * 0.3 * greedy.optimal_value > 5 * default.regret
    with pytest.raises(gapless.GaplessError, match="needs 5 states"):
        gapless.load("linear-lock", states=4)


@pytest.mark.parametrize("name", ["linear-mdp", "linear-game", "linear-lock"])
def test_dynamics_that_depend_on_the_step_are_linear_at_each_step(name):
    problem = gapless.load(name, states=6, d=4, steps=3)
    space, table = problem.finite().space, problem.finite().table
    assert (problem.horizon, problem.is_game) == (3, name == "linear-game")
    assert misfit(problem, np.zeros(space.choices, int), problem.features).is_rounding
    assert not np.allclose(*table.mean_reward.reshape(3, -1)[:2])
