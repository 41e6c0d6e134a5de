"""Confidence sets where states are listed as they are met. They need no limit on their number.

**Shares of δ.** The start takes the first share of a series that adds up to δ, and each state takes
the next when it is met. Which state is the i-th depends on the data, but is settled before any move
is made there. So given all that came before, its sets fail with no more than the i-th share.

**The uniform set.** Outcomes cannot be given prior weights in the order of meeting, since any of
the unmet states could be the next. Instead, bet as in the Chinese restaurant process. At a move's
t-th draw, stake n_j/t on each outcome j that this move has had n_j times, and 1/t on all the others
together. Paid at the true odds, the wealth is a non-negative supermartingale. A new outcome returns
at least its stake. So with m_j = n_j − 1 *repeats*, the wealth after n draws is at least

    Π m_j! / (n!·Π p_j^m_j).

Write m for Σ m_j, and p̂ for m_j/m. By Ville's inequality, at all n at once, KL(p̂ ‖ p) is at most

    radius = (log(1/δ) + Σ m_j·log p̂_j − Σ log m_j! + log n!) / m.

The set is centred on the repeats alone, so an outcome that was seen once counts as never seen.
"""

import math

import numpy as np

from gapless._base.arrays import Floats, Ints, groups
from gapless.certificates.budget import Budget
from gapless.certificates.certificate import USER
from gapless.certificates.counts import Counts, outcome_rows
from gapless.certificates.sets import Sets
from gapless.model.prior import PriorKnowledge
from gapless.model.space import Space


def is_discovered(prior: PriorKnowledge) -> bool:
    return prior.finite_nodes(USER).space.cap is not None and not prior.earlier_sets


def log_inverse_shares(space: Space, delta: float, sets_each: Ints) -> tuple[float, Floats]:
    """log(1/share) for the start, and for each choice, given each state's number of sets.

    A state's position is its turn. The first two stand for the end and for all unmet states, and
    no move is made in them, so the start can have the first turn.
    """
    state = groups(space.first_choice)
    shares = Budget(delta).in_long_turn(np.r_[1, state])
    return -math.log(shares[0]), np.log(sets_each[state] / shares[1:])


def repeats_radius(group: Ints, times: Ints, log_inverse_delta: Floats) -> Floats:
    """The radius of each group of outcomes, where the outcomes were seen so many `times`."""
    from scipy.special import gammaln, xlogy

    def total(values: Floats | Ints) -> Floats:
        return np.bincount(group, values, len(log_inverse_delta)).astype(np.float64)

    again = times - 1
    repeats = total(again).clip(min=1)
    fit = total(xlogy(again, again / repeats[group]) - gammaln(times))
    return (log_inverse_delta + fit + gammaln(total(times) + 1)) / repeats


def fit_to_repeats(space: Space, sets: Sets, counts: Counts, log_inverse_delta: Floats) -> Counts:
    """Set the uniform radii, and return the counts that they are centred on."""
    choice = np.repeat(np.arange(space.choices), counts.size)
    sets.radius[:] = repeats_radius(choice, counts.times, log_inverse_delta)
    rows = outcome_rows(choice, counts.next_state, counts.times - 1, counts.reward)
    return Counts.gather(space, rows)
