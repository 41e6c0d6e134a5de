"""The occupancy bound: an upper bound on V* in which the errors of different moves cancel.

The bound in `tabular` pays for a confidence set at every step. This one makes a single bet over all
moves, and pays L = log(1/δ) once. It needs a simulator that can be set to any state.

Before any draw that is bet on, the states are split into *groups*, and each slot (h, x), which is a
step and a choice, gets a *price* b > 0 or is *left out*. Before each draw of x, a *test function*
f(r, s′) is chosen for each of its slots and each group, with a number ν above all that f can be.
With β = b/L, the draw adds its inflated sample Y to `paid`, and f to the function F:

    Y = ν − β − β·log((ν − f(r, s′)) / β).

Each group g then has its own backward induction. A slot that was left out is worth its bound from
`tabular`, and any other is worth

    paid + b·[x is in g] + the largest mean of r + γ·U[h + 1] − F over x's uniform set.

The bound is the largest U(start) of any group. It holds at all times at once.

*Proof.* Fix the optimal policy that the bounds of `tabular` speak of. Let d(h, x) be its discounted
chance of playing a slot before it has played one that was left out. Let B be the largest Σ d·b of
any group, and g* that group. These are unknown, but were fixed before the draws, so a bet may use
them. With y = (ν − E f)/β, the mean of exp((E f − Y)/β) is y·exp(1 − y) ≤ 1. For one choice, the
weights d·b/B add up over the steps to at most 1. So by Hölder's inequality, each draw's factor
exp((L/B)·Σ_h d·(E f − Y)) has a mean of at most 1. By Ville's inequality, with the test functions
of g*, Σ d·(E F − paid) ≤ B at all times, except with probability δ. Where the uniform sets and the
bounds of `tabular` hold too, the induction of g*, weighted by d, telescopes to
U(start) ≥ V* + B − Σ d·(E F − paid) ≥ V*.

U is no bound at any node but the start, so it must never be clipped.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints
from gapless._base.compiled import entry, kernel
from gapless.certificates.certificate import USER
from gapless.certificates.counts import Counts, entries
from gapless.certificates.sets import largest_mean, share_of_most
from gapless.model.nodes import Layout, acting_layers, node_at
from gapless.model.prior import PriorKnowledge

EDGE = 0.2  # of β, between ν and the best outcome, whose logarithm must stay finite
_TOLERANCE = 1e-2  # of a set's bonus; a rough solution only loosens the bound


class Test(NamedTuple):
    """One round's test functions. All of it must be fixed before the round's first draw.

    The round's draws of a choice test equal parts of what it adds to F.
    """

    share: float  # of the reward in F, after the round
    onward: Floats  # [nodes, groups], what it adds to the function of the next state
    draws: Ints  # int64 [choices], at least 1 for each choice that has a price
    earlier: Counts  # by which ν is placed


class Bet(NamedTuple):
    """Figures are in the payoff of the one player who chooses. F is share·r + γ·tested(s′)."""

    layout: Layout
    sign: float  # of that payoff, against max's
    best_reward: float
    discount: float
    log_inverse_delta: float
    group: Ints  # int64 [nodes]
    price: Floats  # [slots], 0 where a slot is left out
    paid: Floats  # [slots, groups]
    tested: Floats  # [nodes, groups]
    share: Floats  # [1]

    @staticmethod
    def of(prior: PriorKnowledge, player: int, groups: int, delta: float) -> "Bet":
        """A bet with no prices yet. They must not change once a draw has been paid for."""
        nodes = prior.finite_nodes(USER)
        acting = ~nodes.space.terminal
        groups = min(groups, int(acting.sum()))
        return Bet(
            nodes.layout,
            float(player),
            max(player * reward for reward in prior.ranges(USER)[0]),
            prior.discount,
            -math.log(delta),
            (np.cumsum(acting) % groups)[nodes.state],
            np.zeros(nodes.slots),
            np.zeros((nodes.slots, groups)),
            np.zeros((len(nodes), groups)),
            np.zeros(1),
        )

    def pay(self, test: Test, fresh: Counts) -> None:
        """Take in a round. `fresh` holds just the first `test.draws` draws of each choice."""
        assert np.array_equal(fresh.visits, test.draws)
        assert test.share >= self.share[0]
        reward_share, scratch = test.share - self.share[0], np.zeros((3, test.onward.shape[1]))
        _pay(self, reward_share, self.discount * test.onward, test.earlier, fresh, scratch)
        self.tested[:] += test.onward
        self.share[0] = test.share

    def dilute(self, factor: float) -> None:
        """Make room for more draws, at lower prices.

        This costs no δ. It is the same bet, in which later test functions are divided by `factor`,
        with both sides of its inequality multiplied by `factor`.
        """
        for part in self.price, self.paid, self.tested, self.share:
            part *= factor

    def values(self, counts: Counts, radius: Floats, left_out: Floats) -> Floats:
        """U, for each node and group, once the whole reward has been tested.

        `radius` is that of each choice's uniform set on the next states in `counts`. `left_out`
        has a bound on the optimal value of each slot.
        """
        assert self.share[0] == 1
        if not all(np.isfinite(part).all() for part in (self.price, self.paid, self.tested)):
            return np.full_like(self.tested, np.inf)  # a maximum would pass over a NaN
        values = np.zeros_like(self.tested)
        scratch = np.zeros((2, max(1, int(counts.size.max()))))
        _induct(self, counts, radius, left_out, values, scratch)
        return values


@kernel
def inflated(value: float, ceiling: float, scale: float) -> float:
    """Y, for f = `value`, ν = `ceiling` and β = `scale`. It is convex in f, and never below it."""
    return ceiling - scale - scale * math.log((ceiling - value) / scale)


@kernel
def ceiling_for(mean: float, best: float, scale: float) -> float:
    """The ν that inflates least, if `mean` is right. `best` covers unseen outcomes too."""
    return max(mean + scale, best + EDGE * scale + 1e-12 * abs(best))


@entry
def _pay(
    bet: Bet, reward_share: float, onward: Floats, earlier: Counts, fresh: Counts, scratch: Floats
) -> None:
    """Each of k draws tests f/k. That is the mean of their Y for f itself, with β times k."""
    layout, groups = bet.layout, onward.shape[1]
    best, ceiling, paid = scratch[0], scratch[1], scratch[2]
    for step in range(acting_layers(layout)):
        best[:] = -np.inf
        for node in range(layout.first_node[step + 1], layout.first_node[step + 2]):
            for g in range(groups):
                best[g] = max(best[g], reward_share * bet.best_reward + onward[node, g])
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            for slot in range(layout.first_slot[node], layout.first_slot[node + 1]):
                if bet.price[slot] == 0:
                    continue
                choice = layout.first_choice[node] + slot - layout.first_slot[node]
                draws = fresh.visits[choice]
                assert draws > 0
                scale = draws * bet.price[slot] / bet.log_inverse_delta
                ceiling[:], paid[:] = 0.0, 0.0
                for outcome in entries(earlier, choice):
                    after = node_at(layout, step + 1, earlier.next_state[outcome])
                    reward = reward_share * bet.sign * earlier.reward[outcome]
                    mass = earlier.times[outcome] / earlier.visits[choice]
                    for g in range(groups):
                        ceiling[g] += mass * (reward + onward[after, g])
                for g in range(groups):
                    ceiling[g] = ceiling_for(ceiling[g], best[g], scale)
                for outcome in entries(fresh, choice):
                    after = node_at(layout, step + 1, fresh.next_state[outcome])
                    for end in range(2):
                        reward, mass = _end_of_cell(fresh, outcome, end)
                        for g in range(groups if mass > 0 else 0):
                            value = reward_share * bet.sign * reward + onward[after, g]
                            paid[g] += mass * inflated(value, ceiling[g], scale)
                for g in range(groups):
                    bet.paid[slot, g] += paid[g] / draws


@kernel
def _end_of_cell(counts: Counts, outcome: int, end: int) -> tuple[float, float]:
    """A cell's least or most reward, and its part of the draws. Spreading them only raises Y."""
    times = float(counts.times[outcome])
    if not counts.grid.density:
        return counts.reward[outcome], times * end
    at_most = times * share_of_most(counts, outcome)
    return (counts.most[outcome], at_most) if end else (counts.least[outcome], times - at_most)


@entry
def _induct(
    bet: Bet, counts: Counts, radius: Floats, left_out: Floats, values: Floats, scratch: Floats
) -> None:
    layout, weight, untested = bet.layout, scratch[0], scratch[1]
    for step in range(acting_layers(layout) - 1, -1, -1):
        for g in range(values.shape[1]):
            unseen = -np.inf
            for node in range(layout.first_node[step + 1], layout.first_node[step + 2]):
                unseen = max(unseen, values[node, g] - bet.tested[node, g])
            for node in range(layout.first_node[step], layout.first_node[step + 1]):
                first, best = layout.first_slot[node], -np.inf
                for slot in range(first, layout.first_slot[node + 1]):
                    owed = bet.paid[slot, g] + bet.price[slot] * (bet.group[node] == g)
                    if bet.price[slot] == 0:
                        best = max(best, left_out[slot])
                    elif owed + bet.discount * unseen > best:
                        choice, size = layout.first_choice[node] + slot - first, 0
                        for outcome in entries(counts, choice):
                            after = node_at(layout, step + 1, counts.next_state[outcome])
                            weight[size] = counts.times[outcome] / counts.visits[choice]
                            untested[size] = values[after, g] - bet.tested[after, g]
                            size += 1
                        rest = largest_mean(
                            weight, untested, size, unseen, radius[choice], _TOLERANCE
                        )
                        best = max(best, owed + bet.discount * rest)
                    values[node, g] = best
