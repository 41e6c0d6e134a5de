"""Confidence sets for the outcomes of a move, and the largest mean within such a set.

After n draws with frequencies p̂, a set is {p : KL(p̂ ‖ p) ≤ radius}. There are two radii. Each
holds for all n at once with probability 1 − δ, by Ville's inequality.

The *uniform* set holds the true distribution, and so bounds the mean of every function of the
outcome (compare Jonsson and others 2020, Proposition 1). Let q be the likelihood of the draws under
a Dirichlet mixture. Its ratio to the true likelihood is a non-negative supermartingale, which gives

    radius = (log(1/δ) + Σ n_j·log p̂_j − log q) / n.

The *one-dimensional* set bounds the mean of one fixed function from one side, however many outcomes
there are (Orabona and Jun 2024). The best bet in hindsight against the true mean has the log-wealth
n·KL(p̂ ‖ p), for the nearest p with that mean. A universal portfolio trails it by log(2·√(n + 1)):

    radius = (log(1/δ) + log(2·√(n + 1))) / n.

Beside a uniform set, a noisy reward's mean m has an interval of its own. With the reward scaled to
X in [0, 1], one portfolio of X/m and (1 − X)/(1 − m), with a Beta(½, ½) prior, bets on both sides
of m. Its wealth is at least what a coin with the same total would give, as the logarithm is
concave. It is also at least the best bet's over 2·√(n + 1), which gives the one-dimensional radius
around the rewards seen. Both bound one martingale, so the tighter is taken at no cost in δ.

A move that is known to have one next state needs neither: its set is the one point that was seen.

Upper and lower bounds share their code through *sides*. Side 0 holds upper bounds U on max's
payoff. Side 1 holds upper bounds on min's payoff, which are the lower bounds negated, −L.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless._base.archives import scratch
from gapless._base.arrays import Flags, Floats, totals
from gapless._base.compiled import entry, kernel
from gapless.certificates.certificate import USER
from gapless.certificates.counts import REWARD_CELLS, Counts, entries
from gapless.model.nodes import Layout, node_at
from gapless.model.policy import Policy
from gapless.model.prior import PriorKnowledge, Support
from gapless.model.space import MAX, Space

_MOST_NEWTON_STEPS = 40
_LONGEST_LOG_STEP = 4.0
_LEAST_OFFSET = 1e-14  # relative to the spread of the values


@kernel
def outcome_penalty(times: float, visits: float, outcomes: float) -> float:
    """One outcome's term of Σ n_j·log p̂_j − log q. The total also includes lgamma(n + 1)."""
    if times <= 0:
        return 0.0
    prior = 1.0 / outcomes
    return times * math.log(times / visits) - math.lgamma(times + prior) + math.lgamma(prior)


@kernel
def uniform_radius(penalty: float, visits: float, log_inverse_delta: float) -> float:
    return (log_inverse_delta + penalty + math.lgamma(visits + 1.0)) / visits


@kernel
def one_dimensional_radius(visits: float, log_inverse_delta: float) -> float:
    return (log_inverse_delta + math.log(2.0 * math.sqrt(visits + 1.0))) / visits


@kernel
def largest_mean(
    weight: Floats, value: Floats, size: int, unseen: float, radius: float, tolerance: float
) -> float:
    """An upper bound on the mean of `value[:size]` over the set around `weight[:size]`.

    Mass may also move to an outcome worth `unseen`, which is -inf if there is none. The largest
    mean is the least of ν − exp(Σ p̂_j·log(ν − v_j) − radius) over ν ≥ every value. Each such ν
    gives a valid bound, and the search stops within about `tolerance` times the bonus.
    """
    best, worst, mean = value[0], value[0], 0.0
    for j in range(size):
        best, worst = max(best, value[j]), min(worst, value[j])
        mean += weight[j] * value[j]
    if radius == 0:
        return mean
    if best == worst:
        return best - max(0.0, unseen - best) * math.expm1(-radius)

    # The search is over offset = ν − best, by Newton's method on its logarithm.
    spread = best - worst
    least = max(unseen - best, _LEAST_OFFSET * spread)
    guess = _first_guess(weight, value, size, mean, spread, radius) - (best - mean)
    offset = max(least, guess if guess > 0 else 0.01 * spread)
    bound = max(best, unseen)
    for _ in range(_MOST_NEWTON_STEPS):
        log_mean, first, second = _moments(weight, value, size, best, offset)
        growth = math.expm1(log_mean - radius)
        bound = min(bound, best - offset * growth)
        descent = (1.0 + growth) * first - 1.0  # how fast the bound falls as the offset grows
        curvature = max(second / first - first, 1e-300)
        if (descent <= 0 and offset <= least) or (
            offset * descent * descent <= tolerance * curvature * (bound - mean)
        ):
            break
        step = (log_mean + math.log(first) - radius) / curvature
        offset = max(
            least, offset * math.exp(max(-_LONGEST_LOG_STEP, min(_LONGEST_LOG_STEP, step)))
        )
    return bound


@kernel
def _first_guess(
    weight: Floats, value: Floats, size: int, mean: float, spread: float, radius: float
) -> float:
    """ν − mean, from the expansion of the optimum for a small radius."""
    variance, skew, unit = 1e-300, 0.0, 1.0 / spread
    for j in range(size):
        deviation = (value[j] - mean) * unit
        variance += weight[j] * deviation * deviation
        skew += weight[j] * deviation * deviation * deviation
    return spread * (math.sqrt(variance / (2.0 * radius)) + 2.0 * skew / (3.0 * variance))


@kernel
def _moments(
    weight: Floats, value: Floats, size: int, best: float, offset: float
) -> tuple[float, float, float]:
    """The means of log z, 1/z and 1/z², for z = (ν − v)/offset."""
    log_mean = first = second = 0.0
    for j in range(size):
        excess = (best - value[j]) / offset
        inverse = 1.0 / (1.0 + excess)
        if excess > 0:
            log_mean += weight[j] * math.log1p(excess)
        first += weight[j] * inverse
        second += weight[j] * inverse * inverse
    return log_mean, first, second


@scratch("scratch")
class Sets(NamedTuple):
    radius: Floats  # [choices]
    best_reward: Floats  # [2, choices], each side's bound on the mean reward, if it is noisy
    ceiling: Floats  # [2, layers], the top of each side's value range
    scratch: Floats  # [2, most outcomes], weights and values
    support: Support  # empty unless it is known
    lowest_reward: float
    highest_reward: float
    noisy: bool  # the mean reward has an interval of its own, and a set bounds only what follows
    outcomes: int  # S, the most next states that one move can have
    discount: float
    log_inverse_delta: float  # of each uniform set's share of δ; inf where there are none
    log_inverse_single: float  # the same for each one-dimensional set
    tolerance: float

    @staticmethod
    def uniform(prior: PriorKnowledge, delta: float, tolerance: float) -> "Sets":
        """Sets that hold for every value function at once. They use counts with MEANS_ONLY."""
        space = prior.finite_nodes(USER).space
        rewards, values = prior.ranges(USER)
        choices = int(uncertain_choices(prior).sum()) if space.cap is None else space.cap.choices
        shares = choices * (2 if prior.noisy_rewards else 1)
        # The cap on discovered states is no assumption, so one more can always be unseen.
        outcomes = possible_states(space) + (space.cap is not None and not prior.earlier_sets)
        return Sets(
            np.zeros(space.choices),
            np.zeros((2, space.choices if prior.noisy_rewards else 0)),
            np.array([values.top, -values.bottom]),
            np.zeros((2, max(2, len(space.state_names)))),
            prior.support or Support.unknown(),
            *rewards,
            prior.noisy_rewards,
            1 if prior.deterministic else outcomes,
            prior.discount,
            math.log(max(1, shares + (prior.start is None)) / delta) if delta else math.inf,
            math.inf,
            tolerance,
        )

    @staticmethod
    def one_dimensional(
        prior: PriorKnowledge, means: int, delta: float, uniform_delta: float, tolerance: float
    ) -> "Sets":
        """Sets for one fixed value function, with `delta` shared among so many `means`.

        If rewards are fixed, and `uniform_delta` pays for uniform sets, the smaller set is used.
        """
        sets = Sets.uniform(prior, 0.0 if prior.noisy_rewards else uniform_delta, tolerance)
        atoms = sets.scratch.shape[1] * (2 * REWARD_CELLS if prior.noisy_rewards else 1)
        return sets._replace(
            scratch=np.zeros((2, max(2, atoms))),
            noisy=False,
            log_inverse_single=math.log(max(1, means + (prior.start is None)) / delta),
        )

    def for_choices(self, count: int) -> "Sets":
        """Resize for `count` choices. δ is not shared anew, so use the result only to explore."""
        rewards = np.zeros((2, count if self.best_reward.size else 0))
        return self._replace(radius=np.zeros(count), best_reward=rewards)


def possible_states(space: Space) -> int:
    """Where states are discovered, an episode's end is one more."""
    return len(space.state_names) if space.cap is None else space.cap.states + 1


def uncertain_choices(prior: PriorKnowledge) -> Flags:
    """The choices that need a share of δ: all but those known to have a single outcome."""
    support, space = prior.support, prior.finite_nodes(USER).space
    if support is None or prior.deterministic:
        return np.full(space.choices, prior.noisy_rewards or not prior.deterministic)
    varies = (support.least < support.most)[support.first[:-1]] & prior.noisy_rewards
    return (np.diff(support.first) > 1) | varies


def means_needed(prior: PriorKnowledge, side: int, given: Policy | None = None) -> int:
    """Count the means that share δ in one side's bound on a fixed value function.

    Where the side's own player chooses, one optimal action counts. Where the other player does,
    every action counts. Where a policy is `given`, every action that it may play counts.
    """
    nodes = prior.finite_nodes(USER)
    if (cap := nodes.space.cap) is not None:
        each_step = cap.states if is_one_each(prior, side, given) else cap.choices
        return (prior.horizon or 1) * each_step
    needed = uncertain_choices(prior)[nodes.slot_choices()].astype(np.float64)
    chooses = nodes.layout.owner == payoff_sign(side)
    if given is not None:
        needed *= (given.slot_weights() > 0) | ~given.defined[nodes.slot_nodes()]
        chooses &= ~given.defined
    counts = totals(nodes.first_slot, needed)
    return int(np.where(chooses, counts.clip(max=1), counts).sum())


def is_one_each(prior: PriorKnowledge, side: int, given: Policy | None) -> bool:
    """Whether one optimal action counts in every state, met or not."""
    return given is None and payoff_sign(side) == MAX and not prior.finite_nodes(USER).space.is_game


@kernel
def payoff_sign(side: int) -> int:
    """+1 on max's side and -1 on min's, which is also how owners are marked."""
    return 1 - 2 * side


@kernel
def fit_set(sets: Sets, counts: Counts, choice: int) -> None:
    """Compute the radius of a visited choice from its counts."""
    visits, penalty = float(counts.visits[choice]), 0.0
    if sets.log_inverse_delta < np.inf:
        possible = float(_next_states(sets, choice))
        for outcome in entries(counts, choice):
            penalty += outcome_penalty(float(counts.times[outcome]), visits, possible)
    sets.radius[choice] = smaller_radius(sets, penalty, visits)
    if sets.noisy:
        _bound_as_a_coin(sets, counts, choice, sets.log_inverse_delta)


@entry
def bound_rewards(
    sets: Sets, counts: Counts, log_inverse_delta: Floats, weight: Floats, value: Floats
) -> None:
    """Bound each mean reward by its spread, from counts on a `RewardGrid`, and as a coin.

    `log_inverse_delta` is by choice. `weight` and `value` have room for two atoms to an outcome.
    """
    for choice in range(len(counts.visits)):
        visits = float(counts.visits[choice])
        if visits == 0:
            continue
        _bound_as_a_coin(sets, counts, choice, log_inverse_delta[choice])
        radius = one_dimensional_radius(visits, log_inverse_delta[choice])
        for side in range(2):
            sign, size = payoff_sign(side), 0
            for outcome in entries(counts, choice):
                mass, upper = counts.times[outcome] / visits, share_of_most(counts, outcome)
                weight[size], value[size] = mass * upper, sign * counts.most[outcome]
                weight[size + 1], value[size + 1] = mass * (1 - upper), sign * counts.least[outcome]
                size += 2
            unseen = max(sign * sets.lowest_reward, sign * sets.highest_reward)
            best = largest_mean(weight, value, size, unseen, radius, sets.tolerance)
            sets.best_reward[side, choice] = min(best, sets.best_reward[side, choice])


@kernel
def share_of_most(counts: Counts, outcome: int) -> float:
    """Share a cell's rewards between the least and the most seen, keeping their mean."""
    least, most = counts.least[outcome], counts.most[outcome]
    share = (counts.reward[outcome] - least) / (most - least) if least < most else 1.0
    return min(1.0, max(0.0, share))


@kernel
def _bound_as_a_coin(sets: Sets, counts: Counts, choice: int, log_inverse_delta: float) -> None:
    visits = float(counts.visits[choice])
    heads = visits * _reward_share(sets, counts, choice)
    penalty = outcome_penalty(heads, visits, 2.0) + outcome_penalty(visits - heads, visits, 2.0)
    _bound_reward(sets, counts, choice, uniform_radius(penalty, visits, log_inverse_delta))


@kernel
def smaller_radius(sets: Sets, penalty: float, visits: float) -> float:
    uniform = uniform_radius(penalty, visits, sets.log_inverse_delta)
    return min(uniform, one_dimensional_radius(visits, sets.log_inverse_single))


@kernel
def assume_set(sets: Sets, counts: Counts, choice: int, radius: float) -> None:
    """Set the radius of a visited choice directly. This serves exploration, and proves nothing."""
    sets.radius[choice] = radius
    if sets.noisy:
        _bound_reward(sets, counts, choice, radius)


@kernel
def robust_value(
    sets: Sets,
    counts: Counts,
    layout: Layout,
    values: Floats,
    side: int,
    step: int,
    choice: int,
    best_later: float,
) -> float:
    """The most that `choice` can be worth to `side`, given that side's `values` of the nodes.

    `best_later` is the most that any next state is worth, or inf to rely on the range alone.
    """
    best_reward = sets.highest_reward if side == 0 else -sets.lowest_reward
    ceiling = min(sets.ceiling[side, step], best_reward + sets.discount * best_later)
    visits, later = counts.visits[choice], step + layout.stride
    if len(sets.support.first):
        best_outcome, best_later = _best_possible(sets, layout, values, side, later, choice)
        ceiling = min(ceiling, best_outcome)
    if visits == 0:
        return ceiling
    if sets.outcomes == 1:  # so only the reward can still be other than it was
        only = node_at(layout, later, counts.next_state[counts.first[choice]])
        ceiling = min(ceiling, best_reward + sets.discount * values[only])
    unseen = sets.discount * min(best_later, sets.ceiling[side, later]) if sets.noisy else ceiling
    reward_weight = 0.0 if sets.noisy else float(payoff_sign(side))
    weight, value = sets.scratch[0], sets.scratch[1]
    size, share = 0, 1.0 / visits
    for outcome in entries(counts, choice):
        onward = values[np.uint32(node_at(layout, later, counts.next_state[outcome]))]
        mass, reward = counts.times[outcome] * share, counts.reward[outcome]
        if counts.grid.density and counts.least[outcome] < counts.most[outcome]:
            # Both did occur, so neither passes `unseen`, and more spread only loosens the bound.
            least, most = counts.least[outcome], counts.most[outcome]
            weight[size] = mass * share_of_most(counts, outcome)
            value[size] = min(unseen, reward_weight * most + sets.discount * onward)
            mass, reward, size = mass - weight[size], least, size + 1
        weight[size] = mass
        value[size] = min(unseen, reward_weight * reward + sets.discount * onward)
        size += 1
    if size == _next_states(sets, choice) and not counts.grid.density:
        unseen = -np.inf
    bound = largest_mean(weight, value, size, unseen, sets.radius[choice], sets.tolerance)
    return min(ceiling, bound + sets.best_reward[side, choice]) if sets.noisy else bound


@kernel
def _next_states(sets: Sets, choice: int) -> int:
    first = sets.support.first
    return min(sets.outcomes, first[choice + 1] - first[choice]) if len(first) else sets.outcomes


@kernel
def _best_possible(
    sets: Sets, layout: Layout, values: Floats, side: int, later: int, choice: int
) -> tuple[float, float]:
    """Within a choice's known support: the best outcome, and the best next state."""
    support, best_outcome, best_later = sets.support, -np.inf, -np.inf
    for outcome in range(support.first[choice], support.first[choice + 1]):
        onward = values[node_at(layout, later, support.next_state[outcome])]
        reward = support.most[outcome] if side == 0 else -support.least[outcome]
        best_outcome = max(best_outcome, reward + sets.discount * onward)
        best_later = max(best_later, onward)
    return best_outcome, best_later


@kernel
def _reward_share(sets: Sets, counts: Counts, choice: int) -> float:
    """Where the mean reward seen lies in the reward range, from 0 to 1."""
    total = 0.0
    for outcome in entries(counts, choice):
        total += counts.times[outcome] * (counts.reward[outcome] - sets.lowest_reward)
    width = sets.highest_reward - sets.lowest_reward
    return min(1.0, max(0.0, total / (counts.visits[choice] * width))) if width > 0 else 0.0


@kernel
def _bound_reward(sets: Sets, counts: Counts, choice: int, radius: float) -> None:
    share = _reward_share(sets, counts, choice)
    weight, value = sets.scratch[0], sets.scratch[1]
    for side in range(2):
        low, high = payoff_sign(side) * sets.lowest_reward, payoff_sign(side) * sets.highest_reward
        weight[0], value[0] = (share, high) if share > 0 else (1.0, low)
        weight[1], value[1] = 1.0 - share, low
        size = 2 if 0 < share < 1 else 1
        best = largest_mean(weight, value, size, max(low, high), radius, sets.tolerance)
        sets.best_reward[side, choice] = best
