"""The solver for large tables, on small ones against brute force, and `solve`'s tolerance."""

import math

import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse

import gapless
from gapless.model.graph import components, search_order
from gapless.planning import intervals, total
from gapless.planning.intervals import solve_by_intervals
from tests.planning import naive
from tests.planning.naive import ALMOST_ONE
from tests.planning.test_total import REWARDS, deterministic, walk

START = np.array([0])


def by_intervals(game, tolerance=0.0):
    table = naive.as_problem(game, discount=1).table
    found = solve_by_intervals(table, START, tolerance)
    return found or total.solve_without_idling(table, START, tolerance)


def check_against_brute_force(game, tolerance):
    """Says whether the tolerance was met."""
    found = by_intervals(game, tolerance)
    if found is None:
        return False
    for player in (1, -1):
        strategy = {state: found.play[state] for state in naive.strategies(game, player)[0]}
        secured = naive.secured(game, player, strategy, ALMOST_ONE)
        # V* lies between what the two secure.
        for state in naive.reachable(game):
            exact, value = naive.limit(secured[state]), found.values[state]
            assert value == exact or abs(value - exact) <= found.error
    return found.error <= max(tolerance, 1e-11)


@pytest.mark.parametrize("tolerance", [0.0, 0.5])
@pytest.mark.parametrize("players", [1, 2])
@pytest.mark.parametrize("kind", REWARDS)
def test_values_and_strategies_are_within_the_error(kind, players, tolerance):
    games = [naive.random_game(seed, 4, REWARDS[kind], players) for seed in range(12)]
    assert sum(check_against_brute_force(game, tolerance) for game in games) >= 3
    assert all(check_against_brute_force(naive.with_exits(game), tolerance) for game in games[:3])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_free_cycle_is_left_by_its_best_way_out_or_not_at_all(sign):
    def ring(*prizes):
        moves = [[((state + 1) % 3, 0), (3, sign * prize)] for state, prize in enumerate(prizes)]
        return deterministic([sign] * 4, *moves, [])

    left, kept = by_intervals(ring(1, 2, 5)), by_intervals(ring(-1, -2, -5))
    assert (left.values[0], left.play[:3].tolist()) == (5 * sign, [0, 0, 1])
    assert (kept.values[0], kept.play[:3].tolist()) == (0, [0, 0, 0])


def test_nothing_is_claimed_where_both_players_may_circle_for_nothing():
    assert by_intervals(deterministic([1, -1, 1], [(2, -1), (1, 0)], [(2, 1), (0, 0)], [])) is None


def test_a_state_out_of_reach_does_not_get_the_middle_of_a_wide_interval(monkeypatch):
    """Neither player would leave a cycle whose rewards cancel out, so its value is undefined."""
    monkeypatch.setattr(total, "_OUTCOMES_WORTH_A_TOLERANCE", 0)
    moves = [
        [[(1, 4, 0)], [(0.5, 2, 0), (0.5, 4, 0)]],
        [[(1, 4, 2)], [(1, 3, -1)]],
        [[(1, 0, 0)]],
        [[(1, 1, 1)], [(1, 2, -2)], [(1 / 3, 1, 0), (2 / 3, 2, 0)]],
        [],
    ]
    problem = naive.as_problem(naive.Game([1, -1, 1, 1, 1], moves), discount=1)
    values = gapless.solve(problem, tolerance=0.01).node_values
    assert values == pytest.approx([0, np.nan, 0, np.nan, 0], nan_ok=True)


def test_nothing_is_claimed_of_a_cycle_that_gains_for_ever():
    assert by_intervals(deterministic([1, 1, 1], [(2, 9), (1, 1e-9)], [(0, 0)], [])) is None


def test_the_search_finds_scipys_components_sinks_first():
    for seed in range(10):
        table = gapless.load(
            "random-mdp", states=200, actions=1, successors=1 + seed % 2, seed=seed
        ).table
        order, theirs = search_order(table), components(table)
        ours = np.repeat(np.arange(len(order.first) - 1), np.diff(order.first))[order.place]
        assert len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))
        sources = np.repeat(ours, np.diff(table.first_outcome[table.first_choice]))
        assert np.all(ours[table.next_state] <= sources)


def test_a_large_table_without_cycles_keeps_a_round_value():
    solution = gapless.solve(walk(30_000, [1.0], np.full((30_000, 1), 0.25)))
    assert solution.value == 29_999 / 4
    assert 0 < solution.error < 1e-5


@pytest.mark.parametrize(("states", "tolerance"), [(300, 1e-3), (6_000, 0.0)])
def test_a_long_corridor_needs_no_strategy_iteration(states, tolerance):
    """A fair walk that is reflected at 0 takes n·(n + 1) steps to reach n."""
    problem = walk(states, [0.2, 0.5], -np.ones((states, 2)))
    found = solve_by_intervals(problem.table, START, tolerance)
    here = np.arange(states)
    assert np.abs(found.values + states * (states - 1) - here * (here + 1)).max() <= found.error
    assert found.error < 1e-6 * states**2


def test_play_that_drifts_across_a_square_needs_no_factors(monkeypatch):
    """BiCGSTAB fails on it, and to factorise takes several times as long as to sweep."""
    side, count = 100, 100**2
    cells = np.pad(np.arange(count).reshape(side, side), 1, mode="edge")
    around = cells[2:, 1:-1], cells[1:-1, 2:], cells[:-2, 1:-1], cells[1:-1, :-2]
    steps = [sparse.eye_array(count, format="csr")[way.ravel()] for way in around]
    moves = [0.8 * steps[way] + 0.1 * (steps[way - 1] + steps[way - 3]) for way in range(4)]
    rewards = -np.random.default_rng(1).random((count, 4))
    rewards[-1] = -np.inf
    monkeypatch.delattr(intervals, "add_exact_guess")
    found = solve_by_intervals(gapless.from_arrays(moves, rewards, discount=1).table, START, 0.0)
    best = np.max(rewards.T + [move @ found.values for move in moves], axis=0)
    assert np.abs(best - found.values)[:-1].max() <= found.error < 1e-9


def test_a_large_lake_agrees_with_strategy_iteration(monkeypatch):
    problem = gapless.load("gym:FrozenLake-v1", discount=1, desc=generate_random_map(24, 0.85, 3))
    slow = gapless.solve(problem)
    monkeypatch.delattr(total, "_solve_by_strategies")
    fast = gapless.solve(problem, tolerance=1e-6)
    assert slow.error < fast.error <= 1e-6
    assert abs(fast.value - slow.value) <= fast.error


def test_a_large_table_on_which_intervals_give_up_is_still_solved(monkeypatch):
    monkeypatch.setattr(total, "_OUTCOMES_OF_A_LARGE_TABLE", 0)
    with pytest.warns(gapless.GaplessWarning, match="infinite"):
        solution = gapless.solve(gapless.load("random-mdp", discount=1))
    assert solution.value == math.inf


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("random-game", {"states": 50, "horizon": 30}),
        ("random-game", {"states": 50, "horizon": 30, "discount": 0.9}),
        ("random-game", {"states": 100, "discount": 0.99}),
        ("random-game", {"states": 50, "average": True}),
        ("pig", {"target": 20}),
    ],
)
def test_a_tolerance_holds_for_the_value_and_the_policy(name, keywords):
    problem = gapless.load(name, **keywords)
    exact, rough = gapless.solve(problem), gapless.solve(problem, tolerance=1e-3)
    assert exact.error < 1e-10
    assert (rough.error > 1e-10) == (problem.horizon is None)
    assert abs(rough.value - exact.value) <= rough.error <= 1e-3
    played = gapless.evaluate(problem, rough.policy)
    assert abs(played.value - rough.value) <= rough.error + played.error
    assert played.exploitability <= 2 * rough.error


def test_a_tolerance_that_is_not_met_draws_a_warning():
    with pytest.warns(gapless.GaplessWarning, match=r"1e-30 is not met: only \S+ could be proved"):
        gapless.solve(gapless.load("riverswim"), tolerance=1e-30)


def test_a_loose_tolerance_does_not_claim_that_no_move_is_a_mistake(command):
    asked = "solve", "random-mdp", "--discount", 0.99, "--tolerance", 500
    assert 1 < command.json(*asked)["error"] <= 500
    assert "none above" in command.text(*asked)
