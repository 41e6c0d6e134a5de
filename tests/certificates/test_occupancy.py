"""The occupancy bound against a literal twin, and the mistakes that would break its proof."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from gapless.certificates.counts import Counts, RewardGrid, outcome_rows
from gapless.certificates.occupancy import EDGE, Bet
from gapless.certificates.occupancy import Test as Round
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN
from gapless.model.table import Rows
from gapless.simulation.draws import TableDraws
from tests.varied import varied_problem

DELTA = 0.3
STAKE = -math.log(DELTA)


def coins(states=1, horizon=1, chance=0.5):
    """Each state tosses its own coin for a reward of 1, and stays where it is."""
    state = np.arange(states).repeat(2)
    outcomes = np.tile([chance, 1 - chance], states), np.tile([1.0, 0.0], states)
    rows = Rows(state, 0 * state, state, *outcomes, range(states), ["toss"])
    return Problem.from_rows("coins", rows, dict.fromkeys(range(states), 1 / states), horizon)


def tossed(problem, heads, tosses):
    state = np.arange(problem.space.states).repeat(2)
    times = np.column_stack([heads, tosses - heads]).ravel()
    rows = outcome_rows(state, state, times, np.tile([1.0, 0.0], problem.space.states))
    return Counts.gather(problem.space, rows, RewardGrid.of(problem.prior))


def bet_on(problem, price, groups=1):
    bet = Bet.of(problem.prior, MAX, groups, DELTA)
    bet.price[:] = price
    return bet


def pay(bet, problem, heads, tosses):
    """The coins never move, so only their rewards are tested."""
    heads, tosses = (np.broadcast_to(each, problem.space.states) for each in (heads, tosses))
    guess = tossed(problem, tosses * 0 + 1, tosses * 0 + 2)
    bet.pay(Round(1.0, np.zeros_like(bet.tested), tosses, guess), tossed(problem, heads, tosses))
    return guess


def values(bet, counts, left_out=math.inf):
    return bet.values(counts, np.zeros(len(counts.visits)), np.full(len(bet.price), left_out))


class TestOneCoin:
    """Ten tosses of a fair coin are worth 5. Each run looks whenever its draws have doubled."""

    PRICE, TOSSES = 0.05, 4 * 2 ** np.r_[0, np.arange(9)]

    @pytest.fixture(scope="class")
    @classmethod
    def looks(cls):
        problem, rng, found = coins(horizon=10), np.random.default_rng(0), []
        for _ in range(150):
            bet, heads = bet_on(problem, cls.PRICE * 64 / 4), rng.binomial(cls.TOSSES, 0.5)
            for look, tosses in enumerate(cls.TOSSES):
                bet.dilute(0.5 if look else 1.0)
                counts = pay(bet, problem, heads[look], tosses)
                raw = 10 * heads[: look + 1].sum() / cls.TOSSES[: look + 1].sum()
                found.append((values(bet, counts)[0, 0], bet.price.sum(), raw))
        return np.reshape(found, (150, -1, 3)).transpose(2, 0, 1)

    @staticmethod
    def misses(bounds):
        return (bounds < 5).any(axis=1).mean()

    def test_the_bound_misses_less_often_than_delta_and_not_far_less(self, looks):
        assert DELTA / 4 < self.misses(looks[0]) <= DELTA

    def test_no_price_is_caught(self, looks):
        bound, price, _ = looks
        assert self.misses(bound - price) > 2 * DELTA

    def test_a_pair_that_is_met_ten_times_and_charged_once_is_caught(self, looks):
        bound, price, _ = looks
        assert self.misses(bound - 0.9 * price) > 2 * DELTA

    def test_raw_samples_are_caught(self, looks):
        _, price, raw = looks
        assert self.misses(raw + price) > 1.5 * DELTA


def test_clipping_at_a_node_is_caught_even_where_the_clip_is_a_true_bound():
    problem, rng, whole, clipped = coins(states=64), np.random.default_rng(0), [], []
    for _ in range(40):
        bet = bet_on(problem, 0.5, groups=64)
        at_start = values(bet, pay(bet, problem, rng.binomial(20, 0.5, 64), 20), 0.51)[:64]
        whole.append(at_start.mean(axis=0).max())
        clipped.append(at_start.clip(max=0.51).mean(axis=0).max())
    assert np.mean(np.less(whole, 0.5)) <= DELTA
    assert np.mean(np.less(clipped, 0.5)) > 0.9


def test_prices_that_are_chosen_from_the_same_draws_are_caught():
    """The cheat gives a low price to each coin that was unlucky, and leaves the others out."""
    problem, rng, honest, cheat = coins(states=64), np.random.default_rng(0), [], []
    for _ in range(40):
        heads = rng.binomial(20, 0.5, 64)
        for found, price in (honest, np.arange(64) % 2 * 0.5), (cheat, (heads < 10) * 0.5):
            bet = bet_on(problem, price, groups=64)
            found.append(values(bet, pay(bet, problem, heads, 20), 0.5)[:64].mean(axis=0).max())
    assert np.mean(np.less(honest, 0.5)) <= DELTA
    assert np.mean(np.less(cheat, 0.5)) > 0.9


def test_a_priced_pair_cannot_go_without_draws():
    problem = coins(states=2)
    with pytest.raises(AssertionError):
        pay(bet_on(problem, 0.1), problem, np.array([1, 0]), np.array([2, 0]))


def test_a_move_is_in_one_group_at_every_step():
    """Otherwise its weights in Hölder's inequality could add up to more than 1."""
    problem = coins(states=5, horizon=4)
    group = bet_on(problem, 0.1, groups=3).group.reshape(5, 5)
    assert np.ptp(group, axis=0).max() == 0
    assert set(group[0]) == {0, 1, 2}


def test_mins_best_reward_is_the_least():
    prior = replace(coins(), reward_range=(-3, 1)).prior
    assert [Bet.of(prior, player, 1, DELTA).best_reward for player in (MAX, MIN)] == [1, 3]


def test_a_figure_that_is_not_a_number_bounds_nothing():
    problem = coins()
    bet = bet_on(problem, 0.1)
    counts = pay(bet, problem, 5, 10)
    bet.paid[:] = np.nan
    assert values(bet, counts)[0, 0] == np.inf


def test_dividing_by_the_visits_that_were_made_is_caught():
    """An episode tosses until its first tails. Its first toss is fair, and its mean is not."""
    problem, rng = coins(), np.random.default_rng(0)
    fixed, made = bet_on(problem, 2.0), bet_on(problem, 2.0)
    for episode, tosses in enumerate(rng.geometric(0.5, 300)):
        for bet, counted in (fixed, 1), (made, tosses):
            bet.dilute(episode / (episode + 1) or 1.0)
            counts = pay(bet, problem, min(tosses - 1, counted), counted)
    assert values(made, counts)[0, 0] < 0.4
    assert values(fixed, counts)[0, 0] > 0.5


def test_a_ceiling_from_the_seen_outcomes_alone_is_caught():
    """Thirty tosses show no heads more often than not."""
    problem = coins(chance=0.02)
    sound, careless = bet_on(problem, 0.005), bet_on(problem, 0.005)._replace(best_reward=0.0)
    for bet in sound, careless:
        none = tossed(problem, np.array([0]), np.array([30]))
        bet.pay(Round(1.0, np.zeros_like(bet.tested), none.visits, none), none)
    assert DELTA < 0.98**30
    assert values(careless, none)[0, 0] < 0.02 < values(sound, none)[0, 0]


class Twin:
    """The bound as it is stated: one draw, one step and one group at a time."""

    def __init__(self, problem, bet):
        self.nodes, self.bet, self.price = problem.nodes, bet, bet.price.copy()
        self.paid, self.tested = defaultdict(float), defaultdict(float)
        self.slots = list(zip(self.nodes.slot_nodes(), self.nodes.slot_choices(), strict=True))

    def later(self, node, state):
        return self.nodes.find_state(self.nodes.step[node] + 1, state)

    def pay(self, share, onward, earlier, draws):
        bet = self.bet
        for slot, (node, choice) in enumerate(self.slots):
            mine, before = (each[each["choice"] == choice] for each in (draws, earlier))
            for g in range(onward.shape[1] * (self.price[slot] > 0)):

                def f(reward, after, g=g, mine=mine):
                    return (share * reward + bet.discount * onward[after, g]) / len(mine)

                def seen(rows, node=node):
                    return [f(r, self.later(node, s)) for s, r in rows[["next_state", "reward"]]]

                beta = self.price[slot] / STAKE
                layer = range(len(self.nodes))[self.nodes.layer(self.nodes.step[node] + 1)]
                best = max(f(bet.best_reward, after) for after in layer)
                nu = max(np.mean(seen(before)) + beta, best + EDGE * beta)
                self.paid[slot, g] += sum(
                    nu - beta - beta * math.log((nu - y) / beta) for y in seen(mine)
                )
        for (node, g), value in np.ndenumerate(onward):
            self.tested[node, g] += value

    def values(self, rows, left_out):
        """Where each set is the one point that was seen."""
        values = np.zeros_like(self.bet.tested)
        values[self.nodes.action_counts > 0] = -np.inf
        for slot, (node, choice) in reversed(list(enumerate(self.slots))):
            after = [self.later(node, s) for s in rows[rows["choice"] == choice]["next_state"]]
            for g in range(values.shape[1]):
                rest = np.mean([values[each, g] - self.tested[each, g] for each in after])
                worth = self.paid[slot, g] + self.price[slot] * (self.bet.group[node] == g)
                worth = worth + self.bet.discount * rest if self.price[slot] else left_out[slot]
                values[node, g] = max(values[node, g], worth)
        return values


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 9])
def test_the_bound_is_its_literal_twin(seed):
    known = varied_problem(seed)
    top = known.prior.value_range.top.max()
    if seed == 2:  # so that a move's two rewards fall in one cell
        known = replace(known, reward_range=(-30, 34))
    problem, rng = known.posed(known.horizon, 0.9), np.random.default_rng(seed)
    bet, space, grid = (
        Bet.of(problem.prior, MAX, 3, DELTA),
        problem.space,
        RewardGrid.of(problem.prior),
    )
    bet.price[:] = rng.uniform(0.5, 3, len(bet.price)) * (rng.random(len(bet.price)) < 0.8)
    twin, table = Twin(problem, bet), TableDraws(problem.table, seed)

    def drawn(first):
        choices = np.arange(space.choices).repeat(rng.integers(1, 5, space.choices))
        after, rewards = table.some_of(choices, first)
        return outcome_rows(choices, after, np.ones_like(choices), rewards)

    rows, tested = drawn(0), 0.0
    for share in 0.25, 0.5, 1.0:
        fresh, onward = drawn(len(rows)), rng.normal(size=bet.tested.shape)
        counts = Counts.gather(space, fresh, grid)
        bet.pay(Round(share, onward, counts.visits, Counts.gather(space, rows)), counts)
        twin.pay(share - tested, onward, rows, fresh)
        rows, tested = np.concatenate([rows, fresh]), share
    left_out = rng.normal(size=len(bet.price))
    found = bet.values(Counts.gather(space, rows), np.zeros(space.choices), left_out)
    assert found == pytest.approx(twin.values(rows, left_out), abs=1e-9)
    assert found.max() > top  # so that clipping would show


def test_what_is_left_untested_may_go_to_an_unseen_state():
    problem = coins(states=2, horizon=2)
    bet = bet_on(problem, 0.1)
    counts = pay(bet, problem, np.array([0, 50]), 50)
    near, far = (bet.values(counts, np.full(2, radius), bet.price) for radius in (0.0, 0.1))
    assert far[0, 0] - near[0, 0] == pytest.approx(-math.expm1(-0.1) * (near[3, 0] - near[2, 0]))
