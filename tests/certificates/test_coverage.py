"""Each construction where it is nearly tight: one coin, low confidence and many looks.

Every test also makes the mistake that it guards against, and sees that miss too often. So it can
fail. A δ of 1 is the same as leaving the δ term out.
"""

import functools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import xlogy

import gapless
from gapless.certificates import linear, tabular
from gapless.certificates.budget import Budget
from gapless.certificates.counts import MEANS_ONLY, RewardGrid
from gapless.certificates.discovered import log_inverse_shares, repeats_radius
from gapless.certificates.evidence import Evidence, Moves
from gapless.certificates.means import Bets, Tally, add_return, best_bet, lower_bound, rejects
from gapless.certificates.replay import replayed_returns
from gapless.certificates.sets import means_needed
from gapless.certificates.tabular import (
    LOWER,
    UPPER,
    cautious_ends,
    certificate_from_counts,
    optimal_end,
)
from gapless.evaluation.checked_log import CheckedLog
from gapless.evaluation.log_optimum import _earned, _held_out
from gapless.logs.doubts import Standing
from gapless.model.features import ListedStates
from gapless.model.policy import Policy
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN, Space
from gapless.model.table import Rows
from tests.logs import logged


def ever_misses(chance, looks, misses):
    """Exactly, by recursion over the heads. If so many heads miss, more of them must too."""
    alive, least = np.ones(1), 0
    for tosses in range(1, looks + 1):
        alive = np.convolve(alive, [1 - chance, chance])
        while least <= tosses and not misses(tosses, least):
            least += 1
        alive[least:] = 0.0
    return 1 - alive.sum()


def coins(chance, arms=1, noisy=False, pays=(0.0, 1.0), owner=None):
    """One move. With `noisy`, both of an arm's rewards come with the same next state."""
    action, head = np.divmod(np.arange(2 * arms), 2)
    outcomes = 1 + head * (not noisy), np.where(head, chance, 1 - chance), np.array(pays)[head]
    return Problem.from_rows(
        "coins", Rows(0 * head, action, *outcomes, range(4), range(arms), owner), 0, 1
    )


def tossed(problem, tosses, heads):
    """The evidence of so many tosses of the first arm."""
    evidence, table = Evidence(problem.prior, "The coin"), problem.table
    times = np.array([tosses - heads, heads])
    evidence.set_outcomes(np.zeros(2, int), table.next_state[:2], times, table.reward[:2])
    return evidence


@pytest.mark.parametrize(("delta", "rate"), [(0.3, 0.266), (1.0, 0.91)])
def test_betting_on_a_fair_coin(delta, rate):
    size = best_bet(0.25, 0.05)
    bets = Bets(size * np.array([0.5, 1, 2]), np.full(3, 0.9), np.full(3, 1 / 3))

    def misses(tosses, heads):
        return rejects(np.arange(2.0), np.array([tosses - heads, heads]), 0.5, 0.0, delta, bets)

    assert ever_misses(0.5, 2000, misses) == pytest.approx(rate, abs=0.01)


@pytest.mark.parametrize("bets", [Bets.ladder(), Bets.around(0.2)], ids=["ladder", "pilot"])
def test_the_bets_that_are_used_miss_a_fair_coin_nearly_as_often_as_they_may(bets):
    tosses = np.random.default_rng(0).integers(2, size=(600, 400)).astype(float)
    rates = [np.mean([lower_bound(x, (0, 1), d, bets) > 0.5 for x in tosses]) for d in (0.3, 1)]
    assert 0.1 < rates[0] <= 0.3 < 0.6 < rates[1]


def test_a_tally_is_never_tighter_than_its_returns():
    returns, tally = np.random.default_rng(0).beta(5, 2, 500), Tally.empty((0.0, 1.0))
    for value in returns:
        add_return(tally, value)
    found = tally.lower_bound(0.05, Bets.ladder())
    assert rejects(returns, np.ones(500), found, 0.0, 0.05, Bets.ladder())
    assert not rejects(returns, np.ones(500), found + 1e-5, 0.0, 0.05, Bets.ladder())


def upper_end_misses(problem, chance, delta):
    def misses(tosses, tails):
        return optimal_end(tossed(problem, tosses, tosses - tails), UPPER, delta).value < chance

    return ever_misses(1 - chance, 100, misses)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize(("delta", "rate"), [(0.1, 0.026), (1.0, 0.403)])
def test_the_one_dimensional_upper_end_of_a_coin(delta, rate, noisy):
    found = upper_end_misses(coins(0.65, noisy=noisy), 0.65, delta)
    assert found == pytest.approx(rate, abs=0.002)


def test_an_outcomes_mean_reward_would_not_do(monkeypatch):
    assert upper_end_misses(coins(0.8, noisy=True), 0.8, 0.1) <= 0.1
    monkeypatch.setattr(RewardGrid, "of", lambda prior: MEANS_ONLY)
    assert upper_end_misses(coins(0.8, noisy=True), 0.8, 0.1) > 0.3


def test_the_lower_end_pays_for_every_action_of_max(monkeypatch):
    problem, arms = coins(0.5, arms=30), 30

    def some_arm_misses():
        def misses(tosses, heads):
            return optimal_end(tossed(problem, tosses, heads), LOWER, 0.3).value > 0.5

        return 1 - (1 - ever_misses(0.5, 100, misses)) ** arms

    assert some_arm_misses() <= 0.3
    monkeypatch.setattr(tabular, "means_needed", lambda prior, *_: means_needed(prior, UPPER))
    assert some_arm_misses() > 0.8


@pytest.mark.parametrize(("delta", "rate"), [(0.1, 0.026), (1.0, 0.403)])
def test_a_problem_of_min_alone_has_the_mirror_image(delta, rate):
    """Its lower end misses just as the upper end of max's coin does. The second arm never wins."""
    problem = coins(0.65, arms=2, pays=(0.0, -1.0), owner=np.full(4, MIN))
    evidence, choice = Evidence(problem.prior, "The coin"), np.array([0, 0, 1])

    def misses(tosses, tails):
        times = np.array([tails, tosses - tails, 10**6])
        evidence.set_outcomes(choice, np.array([1, 2, 1]), times, np.array([0.0, -1.0, 0.0]))
        return tabular.counted_ends(evidence, 1e-9, delta)[0].value > -0.65

    assert ever_misses(0.35, 100, misses) == pytest.approx(rate, abs=0.002)


def test_a_noisy_reward_is_bounded_by_its_spread():
    """It is 0 or 1 within [0, 100], so both values fall in one cell."""
    problem = replace(coins(0.1, noisy=True), reward_range=(0, 100))

    def rate(evidence_of):
        def misses(tosses, heads):
            return cautious_ends(evidence_of(tosses, heads), (LOWER,), 0.6)[0].value > 0.1

        return ever_misses(0.1, 150, misses)

    def by_their_mean(tosses, heads):
        evidence = Evidence(problem.prior, "The coin")
        evidence.set_outcomes(*np.array([[0], [1], [tosses]]), np.array([heads / tosses]))
        return evidence

    assert 0.03 < rate(functools.partial(tossed, problem)) <= 0.3 < 0.6 < rate(by_their_mean)
    narrow = replace(coins(0.5, noisy=True, pays=(49.0, 51.0)), reward_range=(0, 100))
    assert 49.5 < cautious_ends(tossed(narrow, 2000, 1000), (LOWER,), 0.025)[0].value < 50


def test_rewards_that_were_stored_by_their_mean_are_taken_as_coins():
    problem, names = coins(0.5, noisy=True), "choice,next_state,times,reward"
    stored = Evidence(problem.prior, "The coin")
    rows = np.rec.fromrecords([(0, 1, 100, 0.5)], names=names)
    stored.restore({**stored.saved(), "ledger.rows": rows})
    found, true = (certificate_from_counts(e, 0.95) for e in (stored, tossed(problem, 100, 50)))
    assert found.lower == pytest.approx(true.lower, abs=1e-3)
    assert true.upper <= found.upper < 0.75


def test_a_random_start_is_not_settled_with_the_moves(monkeypatch):
    rows = Rows(*np.array([[0, 1], [0, 0], [2, 2]]), np.ones(2), np.arange(2.0), range(3), range(1))
    problem = Problem.from_rows("starts", rows, {0: 0.5, 1: 0.5}, 1, deterministic=True)
    evidence = Evidence(replace(problem.prior, start=None), "The table")
    evidence.set_outcomes(np.arange(2), np.full(2, 2), np.ones(2, int), np.arange(2.0))

    def misses(tosses, heads):
        state = np.repeat([0, 1], [tosses - heads, heads])
        evidence.set_starts(Moves(0 * state, state, state, 1.0 * state, state))
        return cautious_ends(evidence, (LOWER,), 0.05)[0].value > 0.5

    assert ever_misses(0.5, 100, misses) <= 0.05
    monkeypatch.setattr(tabular, "possible_states", lambda space: 1)
    assert ever_misses(0.5, 100, misses) > 0.1


@pytest.mark.parametrize("outcomes", [2, 40])
def test_the_set_around_repeats_holds_the_true_chances(outcomes):
    runs, looks = 200, 60
    draws = np.random.default_rng(0).integers(outcomes, size=(runs, looks))
    times = np.eye(outcomes, dtype=int)[draws].cumsum(axis=1).reshape(-1, outcomes)
    group, outcome = np.nonzero(times)

    def rate(centre, radius):
        chances = centre / centre.sum(axis=1, keepdims=True).clip(min=1)
        distance = xlogy(chances, chances * outcomes).sum(axis=1)
        return (distance > radius).reshape(runs, looks).any(axis=1).mean()

    def around_repeats(delta):
        radius = repeats_radius(group, times[group, outcome], np.full(len(times), -np.log(delta)))
        return rate((times - 1).clip(min=0), radius)

    assert around_repeats(0.3) <= 0.3
    if outcomes == 2:
        assert around_repeats(1.5) > 0.6
    else:  # a first outcome, weighted by 1/2 for being the first that was met
        assert rate(times, np.tile(np.r_[np.log(2 / 0.3), np.full(looks - 1, np.inf)], runs)) == 1


def test_discovered_states_share_delta_however_many_are_met():
    count = 5000
    arrays = np.ones(count, np.int8), np.r_[0, 0, np.arange(1, 2 * count - 2, 2)]
    space = Space(*arrays, np.zeros(2 * count - 3, np.int32), range(count), range(2))
    of_start, of_choices = log_inverse_shares(space, 0.3, space.action_counts)
    assert 0.25 < np.exp(-of_start) + np.exp(-of_choices[1:]).sum() <= 0.3  # 0 is never made


def one_move_each(action, head):
    """A log of `coins`."""
    nothing = np.zeros(len(action), np.int64)
    return Moves(nothing, nothing, action, head.astype(float), 1 + head)


@functools.cache
def adaptive_logs():
    """The behaviour drops the first arm for a while whenever that has just lost."""
    rng, logs = np.random.default_rng(0), []
    for _ in range(300):
        head, action, resting = rng.integers(2, size=300), [], 0
        for won in head:
            action.append(int(resting > 0))
            resting = resting - 1 if resting else 2 * (not won)
        logs.append(one_move_each(np.array(action), head))
    return logs


def replay_misses(moves, delta, time=None):
    problem = two_coins()
    first_arm = Policy(problem.nodes, np.zeros(len(problem.nodes), np.int64))
    time = np.arange(len(moves.step)) if time is None else time
    returns = replayed_returns(problem.prior, moves, time, time < 0, first_arm, 0)
    return returns.lower(problem.prior, delta) > 0.5


@functools.cache
def two_coins():
    return coins(0.5, arms=2)


def test_replay_under_a_behaviour_that_adapts():
    rates = [np.mean([replay_misses(log, d) for log in adaptive_logs()]) for d in (0.3, 1)]
    assert 0.05 < rates[0] <= 0.3 < 0.5 < rates[1]


def checked_log(problem, moves):
    evidence, time = Evidence(problem.prior, "The log"), np.arange(len(moves.step))
    evidence.add_log(moves, time < 0, str)
    return CheckedLog(problem, evidence, None, "", moves, time, time < 0, None, (), Standing())


def test_the_logged_returns_of_a_behaviour_that_adapts_bound_the_optimum():
    logs = [checked_log(two_coins(), moves.take(slice(30))) for moves in adaptive_logs()[:150]]
    rates = [np.mean([_earned(log, MAX, Budget(d), 0)[0] > 0.5 for log in logs]) for d in (0.5, 3)]
    assert 0 < rates[0] <= 0.5
    assert rates[1] > rates[0] + 0.2


def test_a_held_out_policy_is_not_bounded_on_the_episodes_that_chose_it(monkeypatch):
    problem, rng = coins(0.5, arms=200), np.random.default_rng(0)
    draws = ((rng.integers(200, size=3000), rng.integers(2, size=3000)) for _ in range(20))
    logs = [checked_log(problem, one_move_each(*each)) for each in draws]

    def rate():
        return np.mean([_held_out(log, 512, MAX, Budget(0.4), 0).value > 0.5 for log in logs])

    assert rate() <= 0.3
    monkeypatch.setattr(CheckedLog, "split", lambda log, _: (log.evidence, log))
    assert rate() > 0.5


@pytest.mark.parametrize("player", [MAX, MIN])
def test_an_experts_log_bounds_the_optimum_and_a_policy_of_its_own(player):
    """Each move can lead to any of 40 states, which is too many for the uniform sets."""
    rng = np.random.default_rng(0)
    arrays = rng.dirichlet(np.ones(40), (40, 2)), player * rng.random((40, 2))
    problem = gapless.from_arrays(*arrays, 3, owner=np.full(40, player))
    best = gapless.solve(problem)
    found = gapless.certify(logged(problem, best.policy, 2000, 0), problem)
    near = "lower" if player == MAX else "upper"
    by_counts = certificate_from_counts(found.evidence, 0.95)
    ends = [player * getattr(each, near) for each in (by_counts, found, found.optimum)]
    assert ends[0] + 0.1 < ends[1] < ends[2] < player * best.value
    assert ends[1] < player * gapless.evaluate(problem, found.policy).value


@pytest.mark.parametrize("player", [MAX, MIN])
@pytest.mark.parametrize(("favoured", "assume"), [(0.56, ()), (0.8, "independent")])
def test_a_log_that_favours_a_good_start_does_not_raise_the_optimum(player, favoured, assume):
    """The good start pays 1 and the other 0. In 1,500 episodes, 56% is too near to be refuted."""
    state, action = np.divmod(np.arange(4), 2)
    pays = player * 1.0 * state * action
    rows = Rows(
        state, action, 2 + 0 * state, np.ones(4), pays, range(3), range(2), np.full(3, player)
    )
    problem, near = Problem.from_rows("starts", rows, {0: 0.5, 1: 0.5}, 1), []
    began = np.random.default_rng(0).permutation(np.arange(1500) < 1500 * favoured).astype(int)
    log = pl.DataFrame(
        {"state": began, "action": 1, "reward": 1.0 * player * began, "next_state": 2}
    )
    for seed in range(3):
        found = gapless.certify(log, problem, seed=seed, assume=assume, noisy_rewards=True)
        near += [min(player * each.lower, player * each.upper) for each in (found, found.optimum)]
    assert 0.45 < min(near) <= max(near) <= 0.5


def test_the_logged_returns_are_taken_from_starts_that_are_drawn_as_declared():
    state = np.arange(2)
    rows = Rows(state, 0 * state, 2 + 0 * state, np.ones(2), 1.0 - state, range(3), range(1))
    problem = Problem.from_rows("starts", rows, {0: 0.25, 1: 0.75}, 1)
    state = np.arange(1000) % 2
    log = checked_log(problem, Moves(0 * state, state, state, 1.0 - state, 2 + 0 * state))
    ends = np.array([_earned(log, MAX, Budget(6.0), seed)[0] for seed in range(40)])
    assert np.median(ends) > 0.15
    assert np.mean(ends > 0.25) <= 0.3


def test_a_log_is_not_shuffled_anew_at_each_check():
    rng = np.random.default_rng(1)
    logs = [one_move_each(np.zeros(200, int), rng.integers(2, size=200)) for _ in range(60)]

    def rate(order):
        checks = range(10, 201, 10)
        return np.mean(
            [any(replay_misses(log.take(order(n)), 0.3) for n in checks) for log in logs]
        )

    assert rate(np.arange) <= 0.3 < 0.6 < rate(rng.permutation)
    log = pl.DataFrame(logs[0]._asdict()).rename({"choice": "action"}).with_row_index("episode")
    log = log.with_columns(terminated=True)
    found = {gapless.certify(log, two_coins(), policy=lambda *_: 0, seed=s).lower for s in range(3)}
    assert len(found) == 1


def test_a_time_limit_is_not_an_ending():
    """Every move pays 1, so the value is 10. The log stops each episode after two."""
    rows = [(episode, step, 0, 0, 1.0, 0) for episode in range(500) for step in range(2)]
    names = "episode", "step", "state", "action", "reward", "next_state"
    log = pl.DataFrame(rows, names, orient="row")
    flags = {"states": 1, "actions": 1, "reward_range": (0, 1), "discount": 0.9, "policy": "random"}
    honest = gapless.certify(log.with_columns(terminated=False), **flags, baseline="logged")
    assert 7 < honest.lower <= 10 <= honest.upper
    assert honest.baseline.lower <= 10 <= honest.baseline.upper
    marked = log.with_columns(terminated=pl.col("step") == 1)
    assert gapless.certify(marked, **flags, endings="real", assume="markov").upper < 5
    with pytest.warns(gapless.GaplessWarning, match="looks like a time limit"):
        assert gapless.certify(marked, **flags).upper >= 10


@pytest.mark.parametrize(("delta", "least", "most"), [(0.01, 1e-5, 1e-3), (1.0, 0.03, 0.07)])
def test_the_linear_upper_end_of_a_fair_reward(delta, least, most):
    problem = replace(coins(0.5, noisy=True, pays=(-1.0, 1.0)), linear=True)
    states = ListedStates.of(problem.nodes, np.zeros(1, int), np.ones((1, 1)))
    regression = linear.Regression.of(states, problem.prior, 1)

    def misses(tosses, tails):
        linear.begin_pass(regression, problem.prior, 1.0)
        gram = regression.ridge[0] + tosses
        regression.factors[:], regression.targets[:] = 1 / gram, tosses - 2 * tails
        regression.log_growth[0] = np.log(gram / regression.ridge[0])
        return linear.end_batch(regression, problem.prior, 0, delta, 1.0)[0][0, 0] < 0

    assert least < ever_misses(0.5, 2000, misses) < most


def test_the_episodes_that_chose_a_policy_do_not_audit_it(tmp_path):
    problem, wrong = coins(0.5, arms=300), []
    for seed in range(8):
        log = tmp_path / f"{seed}.csv"
        run = gapless.learn(problem, "random", episodes=2000, audit=20, seed=seed, log=log)
        moves = pl.read_csv(log)
        fresh = moves.tail(20)
        assert (run.audited, set(fresh["action"])) == (20, {run.policy(0, 0)})
        assert run.certificate.lower < 0.5
        chosen = moves.filter(pl.col("action") == run.policy(0, 0))["reward"].to_numpy()
        wrong.append(lower_bound(chosen, (0, 1), 0.05) > 0.5)
    assert np.mean(wrong) > 0.5


def test_a_policy_is_not_evaluated_on_the_episodes_that_taught_it():
    class Guess:
        """A coin decides the start and the reward, so every policy is worth 0.5."""

        horizon, reward_range, states = 1, (0, 1), range(200)
        start = dict.fromkeys(states, 1 / 200)

        def actions(self, state):
            return [0, 1]

        def sample(self, state, action, rng):
            return 0, float(action == rng.integers(2))

    problem = gapless.load(Guess())
    found = gapless.evaluate(problem, gapless.learn(problem, episodes=600).policy, episodes=600)
    assert found.lower <= 0.5 <= found.upper


def test_replay_does_not_draw_from_the_stream_that_made_the_log(tmp_path):
    transitions = np.zeros((3, 2, 3))
    transitions[0, :, 1:] = 0.5
    rewards = np.full((3, 2, 3), -np.inf)
    rewards[0] = [[0, 1, 0], [0, 0, 0]]
    problem = gapless.from_arrays(transitions, rewards, 1)
    gapless.learn(problem, episodes=2000, log=tmp_path / "log.csv")
    found = gapless.certify(tmp_path / "log.csv", problem, policy="random")
    assert found.lower <= 0.25 <= found.upper


def test_episodes_that_start_at_their_end_count_though_no_log_shows_them():
    problem = two_coins().posed(start={0: 0.5, 1: 0.5})
    log = pl.DataFrame(adaptive_logs()[0]._asdict()).rename({"choice": "action"})
    log = log.with_row_index("episode").with_columns(terminated=True)
    found = gapless.certify(log, problem, policy="random", baseline="logged")
    assert max(found.lower, found.baseline.lower) <= 0.25 <= min(found.upper, found.baseline.upper)
