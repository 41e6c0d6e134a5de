"""The long-run average, against every pair of strategies and against a linear programme."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from scipy import optimize, sparse

import gapless
from gapless.model.graph import transition_matrix
from gapless.model.policy import Policy
from gapless.planning import average, total
from gapless.planning.deterministic import suggested_play
from gapless.planning.differences import analyse
from gapless.planning.gains import gain_ceilings
from gapless.planning.laurent import towards
from tests.planning import naive
from tests.planning.naive import ALMOST_ONE, Game
from tests.planning.test_total import deterministic


def gains(values):
    return [naive.limit((1 - ALMOST_ONE) * value) for value in values]


def random_game(seed, players):
    """By turns with a terminal state, without one, and with two traps that pay differently."""
    game = naive.random_game(seed, 4, players=players)
    if seed % 3:
        game.moves[4] = [[(Fraction(1), 0 if seed % 3 == 1 else 4, -1)]]
    if seed % 3 == 2:
        game.moves[3] = [[(Fraction(1), 3, 1)]]
    return game


def solve(game):
    return gapless.solve(naive.as_problem(game, average=True))


def islands(seed, states=300, parts=5):
    """Moves from the first part lead anywhere. The other parts are closed, and pay differently."""
    rng, size = np.random.default_rng(seed), states // parts
    source = np.repeat(np.arange(states), 2)

    def moves():
        within = source // size * size + rng.integers(size, size=len(source))
        target = np.where(source < size, rng.integers(states, size=len(source)), within)
        chances = rng.dirichlet([2, 2], states).ravel()
        return sparse.csr_array((chances, (source, target)), (states, states))

    rewards = rng.normal(size=(states, 3)) - np.arange(states)[:, None] // size
    return gapless.from_arrays([moves() for _ in range(3)], rewards, average=True)


def by_linear_programme(table):
    """The least g with g ≥ P·g and g + h ≥ r + P·h (Puterman 1994, section 9.3)."""
    count = len(table.owner)
    own = sparse.eye_array(count, format="csr")[
        np.repeat(range(count), np.diff(table.first_choice))
    ]
    drift = transition_matrix(table) - own
    left = sparse.block_array([[drift, None], [-own, drift]])
    right = np.r_[np.zeros(len(table.mean_reward)), -table.mean_reward]
    return optimize.linprog(np.repeat([1, 0], count), left, right, bounds=(None, None)).x[:count]


def check_against_brute_force(game):
    solution = solve(game)
    exact = gains(naive.optimal_values(game, ALMOST_ONE))
    assert solution.node_values == pytest.approx(exact, abs=1e-11)
    assert solution.error < 1e-11
    for player in (1, -1):
        strategy = naive.strategy_of(game, solution.policy, player)
        secured = gains(naive.secured(game, player, strategy, ALMOST_ONE))
        assert secured == pytest.approx(exact, abs=1e-11)
        for state in naive.reachable(game):
            assert abs(solution.node_values[state] - secured[state]) <= solution.error
    return len({exact[state] for state in naive.reachable(game)})


@pytest.mark.parametrize("players", [1, 2])
def test_values_strategies_and_bounds_match_brute_force(players):
    distinct = [check_against_brute_force(random_game(seed, players)) for seed in range(24)]
    assert 6 <= distinct.count(1) <= 18


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(total, "_OUTCOMES_OF_A_LARGE_TABLE", 0)
    monkeypatch.setattr(total, "_OUTCOMES_WORTH_A_TOLERANCE", 0)
    monkeypatch.setattr(average, "_OUTCOMES_WORTH_A_SUGGESTION", 0)


@pytest.mark.parametrize("players", [1, 2])
def test_the_methods_for_large_tables_match_brute_force(as_if_large, players):
    for seed in range(24, 36):
        check_against_brute_force(random_game(seed, players))


def test_a_game_without_chance_matches_brute_force(as_if_large):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        moves = np.stack([rng.integers(5, size=(5, 2)), rng.integers(9, size=(5, 2))], axis=-1)
        check_against_brute_force(deterministic([1, -1, 1, -1, 1], *moves.tolist()))


def test_a_corridor_without_chance_is_turned_round_in_a_few_rounds(monkeypatch):
    """Each state must head for the two neighbours between which it pays most to go to and fro."""
    here, rewards = np.arange(2_000), np.random.default_rng(0).random((2_000, 2))
    rewards[-1, 0] = rewards[0, 1] = 0.0
    moves = [sparse.eye_array(2_000, format="csr")[(here + by).clip(0, 1_999)] for by in (1, -1)]
    monkeypatch.setattr("gapless.planning.deterministic._MOST_ROUNDS", 30)
    play = suggested_play(gapless.from_arrays(moves, rewards, average=True).table, 0 * here)
    assert np.array_equal(play, here > np.argmax(rewards[:-1, 0] + rewards[1:, 1]))


def stages(seed, owner, count=60):
    """Rooms of three states. One action keeps to the room, and the other may lead to later ones."""
    rng, here = np.random.default_rng(seed), np.arange(3 * count)
    within = here // 3 * 3 + rng.integers(3, size=(2, 2, len(here)))
    within[1, 0] = (here + rng.integers(1, 9, size=len(here))).clip(max=here[-1])
    cells = [(np.tile(here, 2), targets.ravel()) for targets in within]
    moves = [sparse.csr_array((np.full(2 * len(here), 0.5), at), (len(here),) * 2) for at in cells]
    rewards = owner * (rng.integers(2, size=(len(here), 2)) - (seed % 2) * here[:, None] / 100)
    return gapless.from_arrays(moves, rewards, owner=np.full(len(here), owner), average=True)


@pytest.mark.parametrize("tolerance", [0.0, 1e-3])
@pytest.mark.parametrize(("seed", "owner"), [(0, 1), (1, 1), (2, -1), (3, -1)])
def test_an_mdp_is_solved_by_its_end_components(as_if_large, monkeypatch, seed, owner, tolerance):
    problem = stages(seed, owner)
    table, reached = problem.table, np.ones(problem.space.states, bool)
    exact = owner * by_linear_programme(table._replace(mean_reward=owner * table.mean_reward))
    with monkeypatch.context() as patch:
        patch.delattr(average, "_warmed_up")
        found = average.solve_average(table, np.flatnonzero(reached), tolerance)
    assert np.abs(found.gain - exact).max() <= found.error + 1e-9 < max(2 * tolerance, 1e-8)
    earned = gapless.evaluate(problem, Policy(problem.nodes, found.play))
    assert abs(earned.value - found.gain[0]) <= found.error + earned.error
    in_gain, in_bias = found.shortfalls(table, reached)
    assert tolerance or np.all(owner * in_bias[in_gain == 0] >= 0)


def test_sweeps_leave_strategy_iteration_nothing_to_do_on_a_slippery_square(as_if_large):
    cells = np.pad(np.arange(400).reshape(20, 20), 1, mode="edge")
    ways = np.reshape(
        [cells[2:, 1:-1], cells[1:-1, 2:], cells[:-2, 1:-1], cells[1:-1, :-2]], (4, -1)
    )
    steps = np.eye(400)[ways]
    moves = [0.8 * steps[way] + 0.1 * (steps[way - 1] + steps[way - 3]) for way in range(4)]
    rewards = np.repeat(np.arange(400) == 399, 4).reshape(400, 4) * 1.0
    table = gapless.from_arrays(moves, rewards, average=True).table
    play = average._warmed_up(table, towards(table, np.arange(400) == 399))
    found = average._by_strategies(table, play, 0.0)
    assert found.gain == pytest.approx(by_linear_programme(table), abs=1e-7)
    in_bias = found.shortfalls(table, np.ones(400, bool))[1]
    assert not in_bias[table.first_choice[:-1] + play].any()


def test_a_ceiling_holds_even_when_the_estimates_are_nonsense():
    for seed in range(12):
        game = random_game(seed, players=1)
        gain, bias = np.random.default_rng(seed).normal(size=(2, 5))
        table = naive.as_problem(game, average=True).table
        bound = gain_ceilings(table, gain, bias)
        assert np.all(bound >= gains(naive.optimal_values(game, ALMOST_ONE))), seed
        assert np.all(bound <= max(0, table.mean_reward.max()) + 1e-12), seed


@pytest.mark.parametrize("seed", range(2))
def test_larger_mdps_match_a_linear_programme(seed):
    mixing = gapless.load("random-mdp", states=200, seed=seed, average=True)
    for problem in (islands(seed), mixing):
        solution = gapless.solve(problem)
        assert solution.node_values == pytest.approx(by_linear_programme(problem.table), abs=1e-7)
        assert solution.error < 1e-11


@pytest.mark.parametrize("period", [2, 3, 200])
def test_a_periodic_chain(period):
    moves = [[((state + 1) % period, state)] for state in range(period)]
    solution = solve(deterministic([1] * period, *moves))
    assert abs(solution.value - (period - 1) / 2) <= solution.error < 1e-10


def test_a_class_is_chosen_for_its_gain_whatever_the_way_there_costs():
    solution = solve(deterministic([1] * 3, [(1, 1e6), (2, -1e6)], [(1, 1)], [(2, 1.001)]))
    assert (solution.value, solution.policy(0, 0)) == (1.001, 1)
    assert solution.value_at(0, 1) == 1
    assert solution.gaps["gap"].to_list() == [np.inf, 0, 0, 0]


def test_a_cycle_that_costs_next_to_nothing_is_not_taken_for_a_free_one():
    large, small = 2**20, 2**-20
    moves = [
        [[(0.5, 3, -3), (0.5, 2, -3)]],
        [[(1, 0, large)], [(1, 2, large)]],
        [[(1, 2, 0)], [(1, 3, -3)]],
        [[(1, 4, small)], [(0.5, 0, large), (0.5, 4, large)]],
        [[(1, 1, large)], [(0.5, 3, 0), (0.5, 4, 0)]],
    ]
    solution = solve(Game([-1] * 5, moves))
    assert abs(solution.value) <= solution.error < 1e-7


def test_the_error_covers_the_mean_over_many_starts():
    count = 7_001
    loops, start = [sparse.eye_array(count, format="csr")], np.full(count, 1 / count)
    solution = gapless.solve(gapless.from_arrays(loops, np.ones(count), start=start, average=True))
    assert abs(solution.value - 1) <= solution.error < 1e-13


def test_play_that_ends_earns_nothing():
    assert solve(deterministic([1, 1], [(0, -1), (1, -50)], [])).value == 0
    assert gapless.solve(gapless.load("tic-tac-toe", average=True)).value == 0


def test_a_long_river_is_swum():
    """At the far end, play that always swims right has the same gain however long the river."""
    short, long = (gapless.load("riverswim", states=n, average=True) for n in (40, 2000))
    solution = gapless.solve(long)
    assert abs(solution.value - gapless.solve(short).value) <= 1e-12 + solution.error < 1e-11


def test_a_queue_that_is_served_faster_when_long_keeps_its_digits():
    """Play piles up where the service slows down, though it all but never comes back there."""
    count, here = 2_000, np.arange(2_000)
    service = np.where(here < 1_000, 0.35, 0.6) * (here > 0)
    arrival = 0.3 * (here < count - 1)
    diagonals = [service[1:], 1 - service - arrival, arrival[:-1]]
    moves = sparse.diags_array(diagonals, offsets=[-1, 0, 1], format="csr")
    solution = gapless.solve(gapless.from_arrays([moves], here * 1.0, average=True))
    assert abs(solution.value - 0.3 / (0.35 - 0.3)) <= solution.error < 1e-7


def test_states_out_of_reach_do_not_spoil_the_answer():
    solution = solve(deterministic([1] * 3, [(0, 1e-3), (1, 0)], [(0, 0)], [(2, 1e30)]))
    assert abs(solution.value - 1e-3) <= solution.error < 1e-15
    assert solution.value_at(0, 2) == pytest.approx(1e30)


def test_a_gap_is_what_one_mistake_costs_in_all():
    problem = gapless.load("gap-game", gap=0.02, average=True)
    assert gapless.solve(problem).min_gap == pytest.approx(0.02)


@pytest.mark.parametrize("players", [1, 2])
def test_a_given_policy_and_its_losses(players):
    for seed in range(6):
        game = random_game(seed, players)
        problem = naive.as_problem(game, average=True)
        policy = Policy(problem.nodes, np.zeros(5, np.int64))
        secured, conceded = (
            gains(naive.secured(game, side, naive.strategy_of(game, policy, side), ALMOST_ONE))[0]
            for side in (1, -1)
        )
        first = {state: 0 for state, moves in enumerate(game.moves) if moves}
        value = gains(naive.discounted_values(game, first, ALMOST_ONE))[0]
        found = gapless.evaluate(problem, policy)
        assert abs(found.value - value) <= found.error < 1e-11, seed
        assert found.exploitability == pytest.approx(conceded - secured, abs=1e-11), seed
        if players == 1:
            assert found.losses["loss"].sum() == pytest.approx(found.exploitability), seed


def test_the_differences_from_a_random_baseline_add_up():
    for problem in (islands(0, 40), gapless.load("random-game", average=True)):
        solution, baseline = gapless.solve(problem), Policy.uniform(problem.nodes)
        worth = analyse(problem, solution.policy, baseline).worth
        difference = solution.value - gapless.evaluate(problem, baseline).value
        assert abs(difference) > 0.01
        assert worth.amount.sum() == pytest.approx(difference)


def test_the_commands(command, tmp_path):
    asked = "riverswim", "--average"
    found = command.json("solve", *asked, "--baseline", "random", "--out", tmp_path)
    assert found["problem"]["average"] is True
    assert "share of all moves" in (tmp_path / "report.html").read_text(encoding="utf-8")
    played = command.json("evaluate", *asked, tmp_path / "policy.csv")
    assert (played["value"], played["exploitability"]) == (pytest.approx(found["value"]), 0)
    assert command.json("evaluate", *asked, "random")["value"] == found["baseline_value"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["learn", "riverswim"],
        ["certify", "log.csv", "--like", "riverswim"],
        ["convert", "riverswim", "river.csv"],
        ["evaluate", "riverswim", "random", "--episodes", 10],
        ["solve", "gym:Blackjack-v1"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_the_rest_refuse_it_by_name(command, arguments):
    message = command.refusal(*arguments, "--average")
    assert "--average" in message
    assert "--discount 0.99" in message


def test_the_library_refuses_it_by_name():
    problem = gapless.load("riverswim", average=True)
    study = {
        "problems": [{"name": "riverswim", "average": True}],
        "algorithms": [{"name": "kl-vi"}],
    }
    for call in (
        gapless.learn,
        partial(gapless.agent, "kl-vi"),
        partial(gapless.certify, "log.csv"),
    ):
        with pytest.raises(gapless.GaplessError, match=r"long-run average.*discount"):
            call(problem)
    with pytest.raises(gapless.GaplessError, match=r"long-run average.*discount"):
        gapless.compare(study)
    with pytest.raises(gapless.GaplessError, match="no horizon or discount"):
        gapless.load("riverswim", discount=0.9, average=True)
