"""Small problems of operations research, which played no part in tuning `--generative`."""

import numpy as np
from scipy.stats import binom, poisson


def _capped_poisson(mean, most):
    chances = poisson.pmf(np.arange(most + 1), mean)
    return list(enumerate([*chances[:-1], 1 - chances[:-1].sum()]))


class Queue:
    """Admit or turn away each customer, and serve slowly or at a cost."""

    start, horizon = 0, 40

    def actions(self, waiting):
        return [(admits, fast) for admits in (0, 1) for fast in (0, 1)]

    def outcomes(self, waiting, action):
        admits, fast = action
        for comes, chance in (1, 0.6), (0, 0.4):
            for leaves, odds in (1, 0.35 + 0.35 * fast), (0, 0.65 - 0.35 * fast):
                joins = comes * admits * (waiting < 12)
                after = max(0, waiting + joins - leaves)
                yield chance * odds, after, 5 * joins - 0.4 * after - 1.2 * fast


class Forest:
    """Let a stand grow, at the risk of a fire, or cut it."""

    start, horizon = 0, 30

    def actions(self, age):
        return "wait", "cut"

    def outcomes(self, age, action):
        if action == "cut":
            return [(1.0, 0, age**1.5 / 3)]
        return [(0.1, 0, 0.0), (0.9, min(9, age + 1), 1.0 * (age == 9))]


class Gambler:
    """Double 10 coins within 20 unfavourable bets."""

    start, horizon = 10, 20

    def actions(self, coins):
        return range(1, min(coins, 20 - coins, 4) + 1)

    def outcomes(self, coins, stake):
        return [(0.45, coins + stake, 1.0 * (coins + stake == 20)), (0.55, coins - stake, 0.0)]


class Dice:
    """Roll on or stop. A total past 21 earns nothing."""

    start, horizon = 0, 12

    def actions(self, total):
        return () if total == "over" else ("roll", "stop")

    def outcomes(self, total, action):
        if action == "stop":
            return [(1.0, "over", total)]
        return [(1 / 6, total + face if total + face <= 21 else "over", 0) for face in range(1, 7)]


class Seats:
    """Price 10 seats over 30 days."""

    start, horizon = 10, 30

    def actions(self, seats):
        return (2, 3, 4, 5, 6) if seats else ()

    def outcomes(self, seats, price):
        sells = 1.6 * np.exp(-0.4 * price)
        return [(sells, seats - 1, price), (1 - sells, seats, 0)]


class Offers:
    """Sell at today's offer, or pay to wait for the next, which is near it."""

    start, horizon = 5, 15

    def actions(self, offer):
        return () if offer == "sold" else ("sell", "wait")

    def outcomes(self, offer, action):
        if action == "sell":
            return [(1.0, "sold", offer)]
        return [(0.2, int(np.clip(offer + move, 1, 12)), -0.05) for move in range(-2, 3)]


class Epidemic:
    """Choose how hard to hold back an infection among 15 people."""

    start, horizon = 3, 20

    def actions(self, ill):
        return range(3) if ill else ()

    def outcomes(self, ill, effort):
        catches = 1 - (1 - 0.06 / (1 + effort)) ** ill
        for new in range(16 - ill):
            for cured in range(ill + 1):
                chance = binom.pmf(new, 15 - ill, catches) * binom.pmf(cured, ill, 0.4)
                yield chance, ill + new - cured, -ill - 2.0 * effort


class Rentals:
    """Move cars between two depots, of 5 places each."""

    start, horizon = (3, 3), 14

    def actions(self, cars):
        return [moved for moved in range(-2, 3) if -cars[1] <= moved <= cars[0]]

    def outcomes(self, cars, moved):
        first, second = self._day(cars[0] - moved, 1.5, 1.5), self._day(cars[1] + moved, 2, 1)
        for chance, left, let in first:
            for odds, other_left, other_let in second:
                yield chance * odds, (left, other_left), 10 * (let + other_let) - 2 * abs(moved)

    @staticmethod
    def _day(cars, asked, returned):
        return [
            (chance * odds, min(5, max(0, min(5, cars) - wanted) + back), min(5, cars, wanted))
            for wanted, chance in _capped_poisson(asked, 4)
            for back, odds in _capped_poisson(returned, 3)
        ]


class Battery:
    """Charge when power is cheap, and sell when it is dear."""

    start, horizon = (0, 2), 24

    def actions(self, state):
        return [bought for bought in (-1, 0, 1) if 0 <= state[0] + bought <= 4]

    def outcomes(self, state, bought):
        charge, price = state
        for move, chance in (-2, 0.1), (-1, 0.25), (0, 0.3), (1, 0.25), (2, 0.1):
            after = charge + bought, int(np.clip(price + move, 0, 5))
            yield chance, after, -bought * (price + 1) * (1 if bought > 0 else 0.9)


class Windy:
    """Cross a grid of 7 by 5 in a gusty wind."""

    start, horizon = (0, 2), 25

    def actions(self, place):
        return () if place == (6, 2) else [(1, 0), (-1, 0), (0, 1), (0, -1)]

    def outcomes(self, place, move):
        for gust, chance in [(0, 0.5), (1, 0.4), (2, 0.1)] if 2 <= place[0] <= 4 else [(0, 1.0)]:
            x, y = place[0] + move[0], place[1] + move[1] + gust
            yield chance, (int(np.clip(x, 0, 6)), int(np.clip(y, 0, 4))), -1


class Fishery:
    """A simulator with no table, whose catch sells at a noisy price."""

    start, horizon, states, reward_range = 6, 10, range(13), (0, 6)

    def actions(self, stock):
        return range(min(stock, 4) + 1)

    def sample(self, stock, catch, rng):
        left = stock - catch
        return min(12, left + int(rng.binomial(left, 0.45))), catch * rng.uniform(0.5, 1.5)
