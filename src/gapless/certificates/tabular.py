"""Bounds on values from counts, by robust dynamic programming (Iyengar 2005).

Each backup takes the best or the worst case over a confidence set for the move's outcomes (see
`sets`). The *uniform* sets hold for every value function, so they can bound a policy that was
chosen from the same counts. The *one-dimensional* sets are far smaller, but hold only for V*, or
for a policy fixed beforehand. An *end* is the lower or the upper bound that results.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints
from gapless._base.compiled import entry, kernel
from gapless.certificates.budget import Budget
from gapless.certificates.certificate import (
    USER,
    Certificate,
    assumptions,
    declared,
    outward,
)
from gapless.certificates.counts import MEANS_ONLY, Counts, RewardGrid
from gapless.certificates.discovered import (
    fit_to_repeats,
    is_discovered,
    log_inverse_shares,
    repeats_radius,
)
from gapless.certificates.evidence import Evidence
from gapless.certificates.sets import (
    Sets,
    bound_rewards,
    fit_set,
    is_one_each,
    largest_mean,
    means_needed,
    outcome_penalty,
    payoff_sign,
    possible_states,
    robust_value,
    smaller_radius,
)
from gapless.certificates.total import total_bound
from gapless.model.nodes import Layout, Nodes, acting_layers, action_count
from gapless.model.objective import BoundedTotal, Discounted, Horizon
from gapless.model.policy import MIXED, OPEN, Policy
from gapless.model.prior import PriorKnowledge
from gapless.model.space import MAX, MIN, Space

UPPER, LOWER = 0, 1  # the sides
_ROUGH_TOLERANCE = 1e-3  # of a move's bonus; a rough solution only loosens the bound
_DISCOUNTED_TOLERANCE = 1e-7  # relative to the value range; stopping sooner only loosens it
_MOST_DISCOUNTED_BACKUPS = 200_000_000
_USUAL_TOTAL_SWEEPS = 100  # for a certificate's cost alone
CAUTION = 0.5  # over a move's count: a radius of about one standard error


class End(NamedTuple):
    """A lower or an upper bound on max's payoff, at the start and at every node."""

    value: float  # at the start
    nodes: Floats
    play: Ints  # the moves that secure it: max's for a lower end, and min's for an upper one


def sides_of(player: int) -> tuple[int, int]:
    """The side that is worse for `player`, and the side that is better."""
    return (LOWER, UPPER) if player == MAX else (UPPER, LOWER)


def certificate_from_counts(
    evidence: Evidence, confidence: float, policy: Policy | None = None
) -> Certificate:
    """Bound V* from the counts alone, with a policy that meets the bound.

    That is `policy` if one is given, and otherwise the cautious one.
    """
    budget = Budget.of(confidence)
    uniform = budget if len(choosers(evidence.prior)) == 2 else budget.each_of(2)
    ends = counted_ends(evidence, uniform.delta, uniform.delta, policy)
    return certificate_of(evidence.prior, confidence, *ends)


def counted_ends(
    evidence: Evidence, uniform_delta: float, far_delta: float, policy: Policy | None = None
) -> list[End]:
    """The lower and the upper end. An end that speaks of a strategy needs the uniform sets.

    Where only one player chooses, the far end speaks of V* alone. It is one-dimensional, and only
    then is `far_delta` spent.
    """
    players = choosers(evidence.prior)
    if len(players) == 2:
        return cautious_ends(evidence, (LOWER, UPPER), uniform_delta, policy)
    near, far = sides_of(players[0])
    (secured,) = cautious_ends(evidence, (near,), uniform_delta, policy)
    return [secured, optimal_end(evidence, far, far_delta, uniform_delta)][:: players[0]]


def choosers(prior: PriorKnowledge) -> tuple[int, ...]:
    """The players who have a strategy to be certified."""
    space = prior.finite_nodes(USER).space
    player = None if space.is_game and prior.earlier_sets else sole_chooser(space)
    return (MAX, MIN) if player is None else (player,)


def certificate_of(prior: PriorKnowledge, confidence: float, lower: End, upper: End) -> Certificate:
    ends = outward(prior, lower.value, upper.value)
    policy = joined(prior.finite_nodes(USER), lower.play, upper.play)
    assumed = *assumptions(prior), *_about_cap(prior)
    return Certificate(*ends, confidence, policy, assumed, lower.nodes, upper.nodes)


def _about_cap(prior: PriorKnowledge) -> list[str]:
    cap = prior.finite_nodes(USER).space.cap
    if cap is not None and cap.one_start:
        return [declared("Every episode starts in the same state.")]
    if cap is not None and prior.earlier_sets:
        return [declared(f"There are at most {cap.states:,} states (max_states), met or not.")]
    return []


def joined(nodes: Nodes, of_max: Ints, of_min: Ints) -> Policy:
    return Policy(nodes, np.where(nodes.layout.owner == MAX, of_max, of_min))


def cautious_ends(
    evidence: Evidence, sides: tuple[int, ...], delta: float, policy: Policy | None = None
) -> list[End]:
    """Bound what each player can guarantee, by the uniform sets. The sides share one `delta`."""
    sets, counts = uniform_sets(evidence, delta)
    nodes, ends = evidence.prior.finite_nodes(USER), []
    kept_to: Policy | None
    for side in sides:
        if policy is None and isinstance(evidence.prior.objective, BoundedTotal):
            # There a sweep only suggests moves, so a second one bounds what they secure.
            suggested = Policy(nodes, _end(evidence, sets, counts, side, None).play)
            kept_to = suggested.only(-payoff_sign(side))
        else:
            kept_to = None if policy is None else policy.only(-payoff_sign(side))
        ends.append(_end(evidence, sets, counts, side, kept_to))
    return ends


def uniform_sets(evidence: Evidence, delta: float) -> tuple[Sets, Counts]:
    """The uniform sets, fitted to the evidence, and the counts that they are centred on."""
    prior, counts = evidence.prior, evidence.counts()
    sets, space = Sets.uniform(prior, delta, _ROUGH_TOLERANCE), prior.finite_nodes(USER).space
    fit_sets(sets, counts)
    shares = np.full(space.choices, sets.log_inverse_delta)
    if is_discovered(prior):
        of_start, shares = log_inverse_shares(space, delta, space.action_counts * (1 + sets.noisy))
        sets = sets._replace(log_inverse_delta=of_start)
        counts = counts if prior.deterministic else fit_to_repeats(space, sets, counts, shares)
    if (grid := RewardGrid.of(prior)).density and not prior.earlier_sets:
        by_cell = evidence.counts(grid)
        bound_rewards(sets, by_cell, shares, *np.zeros((2, 2 * by_cell.size.max(initial=0))))
    return sets, counts


def optimal_end(evidence: Evidence, side: int, delta: float, uniform_delta: float = 0.0) -> End:
    """Bound V*. This does not bound the value of the returned `play`, which the counts chose."""
    return fixed_end(evidence, side, delta, None, uniform_delta)


def optimal_slots(
    evidence: Evidence, side: int, delta: float, uniform_delta: float
) -> tuple[End, Floats]:
    """`optimal_end` within a horizon, and what it makes of each slot, in the side's own payoff.

    That bounds Q* at the slots of the one optimal policy for which the sets hold.
    """
    sets, counts = _single_sets(evidence, side, delta, None, uniform_delta)
    end, nodes = _end(evidence, sets, counts, side, None), evidence.prior.finite_nodes(USER)
    slots = np.zeros(nodes.slots)
    _bound_slots(sets, counts, nodes.layout, payoff_sign(side) * end.nodes, side, slots)
    return end, slots


def fixed_end(
    evidence: Evidence, side: int, delta: float, policy: Policy | None, uniform_delta: float = 0.0
) -> End:
    """Bound the value of a policy that was fixed before the evidence was gathered.

    Wherever the policy gives no action, the player there plays a best response.
    """
    sets, counts = _single_sets(evidence, side, delta, policy, uniform_delta)
    return _end(evidence, sets, counts, side, policy)


def _single_sets(
    evidence: Evidence, side: int, delta: float, policy: Policy | None, uniform_delta: float
) -> tuple[Sets, Counts]:
    prior, counts = evidence.prior, evidence.counts(RewardGrid.of(evidence.prior))
    if counts.lack_cells:  # a mean cannot stand for its rewards in a one-dimensional set
        sets, counts = uniform_sets(evidence, delta)
    elif is_discovered(prior):
        sets = _in_order_of_meeting(prior, counts, delta, is_one_each(prior, side, policy))
    else:
        means = means_needed(prior, side, policy)
        sets = Sets.one_dimensional(prior, means, delta, uniform_delta, _ROUGH_TOLERANCE)
        fit_sets(sets, counts)
    return sets, counts


def _in_order_of_meeting(
    prior: PriorKnowledge, counts: Counts, delta: float, one_each: bool
) -> Sets:
    """One-dimensional sets, in which each discovered state divides its share among its means."""
    space = prior.finite_nodes(USER).space
    actions = space.action_counts.clip(max=1) if one_each else space.action_counts
    of_start, shares = log_inverse_shares(space, delta, (prior.horizon or 1) * actions)
    sets = Sets.one_dimensional(prior, 1, 1.0, 0.0, _ROUGH_TOLERANCE)
    sets = sets._replace(log_inverse_single=0.0)
    fit_sets(sets, counts)
    sets.radius[:] += shares / counts.visits.clip(min=1)
    return sets._replace(log_inverse_single=of_start)


def estimated_end(
    evidence: Evidence, side: int, policy: Policy | None = None, caution: float = 0.0
) -> End:
    """Estimate a value from the observed frequencies, with no guarantee.

    A move never tried counts as the side's best. Each move has the radius `caution` / its count.
    """
    counts = evidence.counts(RewardGrid.of(evidence.prior) if caution else MEANS_ONLY)
    sets = Sets.one_dimensional(evidence.prior, 1, 1.0, 0.0, _ROUGH_TOLERANCE)
    sets.radius[:] = caution / counts.visits.clip(min=1)
    return _end(evidence, sets, counts, side, policy, proves=False)


def well_tried_policy(evidence: Evidence) -> Policy:
    """The best policy by the observed frequencies, preferring moves that were tried often."""
    sides = LOWER, UPPER
    plays = (estimated_end(evidence, side, caution=CAUTION).play for side in sides)
    return joined(evidence.prior.finite_nodes(USER), *plays)


def hopeful_policy(
    evidence: Evidence, confidence: float, deltas: tuple[float, float] | None
) -> Policy:
    """The optimistic policy, in which each player follows their own end of the certificate.

    `deltas` are an audit's shares for the one-dimensional and the uniform sets.
    """
    prior, budget = evidence.prior, Budget.of(confidence)
    nodes = prior.finite_nodes(USER)
    if deltas is None and sole_chooser(nodes.space) is None:
        sets, counts = uniform_sets(evidence, budget.delta)
        return joined(
            nodes, *(_end(evidence, sets, counts, side, None).play for side in (UPPER, LOWER))
        )
    side = UPPER if sole_chooser(nodes.space) == MAX else LOWER
    return Policy(
        nodes, optimal_end(evidence, side, *(deltas or [budget.each_of(2).delta] * 2)).play
    )


def sole_chooser(space: Space) -> int | None:
    """The one player who has any choice, or None in a game in which both have."""
    if not space.is_game:
        return MAX
    if space.cap is not None:  # the other may choose in a state that was not met
        return None
    owners = space.owner[space.action_counts > 1]
    return next((player for player in (MAX, MIN) if np.all(owners == player)), None)


def cost_of(prior: PriorKnowledge) -> int:
    """About how many backups one certificate takes."""
    return 2 * prior.finite_nodes(USER).slots * _sweeps(prior)


def _sweeps(prior: PriorKnowledge) -> int:
    match prior.objective:
        case Horizon():
            return 1
        case BoundedTotal():
            return _USUAL_TOTAL_SWEEPS
        case Discounted(discount):
            enough = math.ceil(math.log(_DISCOUNTED_TOLERANCE) / math.log(discount))
            return min(enough, max(100, _MOST_DISCOUNTED_BACKUPS // prior.finite_nodes(USER).slots))


class _Sweep(NamedTuple):
    layout: Layout
    side: int
    given: Ints  # int64 [nodes], as in `Policy`
    weight: Floats  # [slots], read at MIXED nodes
    values: Floats  # [nodes]
    play: Ints  # int64 [nodes]


def _end(
    evidence: Evidence,
    sets: Sets,
    counts: Counts,
    side: int,
    given: Policy | None,
    *,
    proves: bool = True,
) -> End:
    if isinstance(evidence.prior.objective, BoundedTotal):
        values, play = total_bound(evidence.prior, sets, counts, side, given)
    else:
        values, play = _swept(evidence.prior, sets, counts, side, given)
    at_start = _at_start(evidence, sets, values, proves)
    return End(payoff_sign(side) * at_start, payoff_sign(side) * values, play)


def _swept(
    prior: PriorKnowledge,
    sets: Sets,
    counts: Counts,
    side: int,
    given: Policy | None,
) -> tuple[Floats, Ints]:
    nodes = prior.finite_nodes(USER)
    values = np.where(nodes.action_counts > 0, sets.ceiling[side][nodes.step], 0.0)
    ranks = np.full(len(nodes), OPEN, np.int64) if given is None else given.play
    weight = np.zeros(0) if given is None or given.weight is None else given.weight
    sweep = _Sweep(nodes.layout, side, ranks, weight, values, ranks.clip(min=0))
    settled = _DISCOUNTED_TOLERANCE * float(sets.ceiling.sum(axis=0).max()) * (1 - sets.discount)
    _sweep_until(sets, counts, sweep, _sweeps(prior), settled)
    return values, sweep.play


def _at_start(evidence: Evidence, sets: Sets, values: Floats, proves: bool) -> float:
    prior, nodes = evidence.prior, evidence.prior.finite_nodes(USER)
    if prior.start is not None:
        return prior.start.mean(values[nodes.at(np.array(0), prior.start.states)])
    starts, best = evidence.starts(), float(values[nodes.layer(0)].max())
    seen = np.flatnonzero(starts)
    by_repeats = is_discovered(prior) and sets.log_inverse_delta < math.inf
    times = starts[seen] - by_repeats
    if not times.any():
        return best
    visits, possible = float(times.sum()), possible_states(nodes.space)
    if by_repeats:
        radius = repeats_radius(0 * seen, starts[seen], np.array([sets.log_inverse_delta]))[0]
    else:
        penalty = sum(outcome_penalty(each, visits, possible) for each in times.tolist())
        radius = smaller_radius(sets, penalty, visits) if proves else 0.0
    seen_values = values[nodes.at(np.array(0), seen)]
    return largest_mean(times / visits, seen_values, len(seen), best, radius, sets.tolerance)


@entry
def fit_sets(sets: Sets, counts: Counts) -> None:
    for choice in range(len(counts.visits)):
        if counts.visits[choice] > 0:
            fit_set(sets, counts, choice)


@entry
def _sweep_until(sets: Sets, counts: Counts, sweep: _Sweep, sweeps: int, settled: float) -> None:
    """Lower the values, from the last step to the first, until they fall no more.

    A value never rises, and a move changes only along with it. So under discounting every
    sweep leaves a valid bound, and a policy that meets it.
    """
    layout, values = sweep.layout, sweep.values
    for _ in range(sweeps):
        largest_fall = 0.0
        for step in range(acting_layers(layout) - 1, -1, -1):
            later = step + layout.stride
            best_later = -np.inf  # no next state, seen or not, is worth more than this
            for node in range(layout.first_node[later], layout.first_node[later + 1]):
                best_later = max(best_later, values[node])
            for node in range(layout.first_node[step], layout.first_node[step + 1]):
                value, chosen = _back_up(sets, counts, sweep, step, node, best_later)
                if action_count(layout, node) > 0 and value <= values[node]:
                    largest_fall = max(largest_fall, values[node] - value)
                    values[node], sweep.play[node] = value, chosen
        if largest_fall <= settled:
            break


@entry
def _bound_slots(
    sets: Sets, counts: Counts, layout: Layout, values: Floats, side: int, slots: Floats
) -> None:
    for step in range(acting_layers(layout)):
        best = -np.inf
        for node in range(layout.first_node[step + 1], layout.first_node[step + 2]):
            best = max(best, values[node])
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            for rank in range(action_count(layout, node)):
                slot, choice = layout.first_slot[node] + rank, layout.first_choice[node] + rank
                slots[slot] = robust_value(sets, counts, layout, values, side, step, choice, best)


@kernel
def _back_up(
    sets: Sets, counts: Counts, sweep: _Sweep, step: int, node: int, best_later: float
) -> tuple[float, int]:
    """A node's bound, and the move that gives it: on a tie, the one tried most."""
    layout, given = sweep.layout, sweep.given[node]
    sign = 1.0 if layout.owner[node] == payoff_sign(sweep.side) else -1.0
    mixed, best, chosen, most_visits = 0.0, -np.inf, 0, -1
    for rank in range(action_count(layout, node)):
        share = sweep.weight[layout.first_slot[node] + rank] if given == MIXED else 1.0
        if share == 0 or (given >= 0 and given != rank):
            continue
        choice = layout.first_choice[node] + rank
        q = robust_value(sets, counts, layout, sweep.values, sweep.side, step, choice, best_later)
        mixed += share * q
        if sign * q > best or (sign * q == best and counts.visits[choice] > most_visits):
            best, chosen, most_visits = sign * q, rank, counts.visits[choice]
    return mixed if given == MIXED else sign * best, chosen
