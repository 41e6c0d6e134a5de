"""Bounds on V* from a log: by its counts, by a held-out policy, and by its own returns.

Any policy's value bounds V* on its player's side. The uniform sets can bound one that the whole log
chose, but they are wide. Two other bounds are often far tighter.

**A held-out policy** is chosen on the first episodes, and so is fixed before the later ones, which
bound it by the one-dimensional sets and by replay. The split is at one of a list of lengths that is
fixed beforehand, each with a share of δ. So the bound holds however long the log was let grow.

**The logged returns.** Where only max chooses, the rewards so far plus the optimal value of the
rest is a supermartingale, however the moves were chosen. So is the wealth of a bet on the returns
against the mean V* (see `certificates.means`). Only the final wealth is used, which does not depend
on the order. The behaviour is no policy that could be returned, so this bounds V* alone.

**The starts.** Where several are declared, the log may favour some by too little for a test to
show it. So its own are not used, and others are drawn by the declared chances. Replay begins in
those. For the logged returns, a fixed number are drawn, and each takes the first unused episode
that began there, or else the least return. An episode is thus taken before it is played, and the
wealth, with each return at the optimal value of its start, begins with a mean of 1. That number is
one of the same list of lengths, each with a share of δ.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np

from gapless._base.arrays import Floats, Ints, Range
from gapless._base.streams import Purpose, generator
from gapless.certificates.budget import Budget, LogShares
from gapless.certificates.certificate import USER, Certificate, outward, return_range
from gapless.certificates.evidence import Evidence
from gapless.certificates.means import Bets, Tally
from gapless.certificates.replay import replayed_returns
from gapless.certificates.tabular import (
    End,
    certificate_from_counts,
    certificate_of,
    choosers,
    counted_ends,
    estimated_end,
    fixed_end,
    sides_of,
)
from gapless.evaluation.checked_log import CheckedLog
from gapless.model.policy import Policy
from gapless.model.space import MAX, Start

_CAUTION = 3.0  # over a move's count: the radius that keeps a candidate to well-tried moves
_SPLITS = [2**power for power in range(4, 24)]  # episodes


class Optimum(NamedTuple):
    certificate: Certificate
    ends: Range  # on V* alone
    uses_order: bool


def bound_optimum(log: CheckedLog, confidence: float, seed: int) -> Optimum:
    if not log.episodes:
        found = certificate_from_counts(log.evidence, confidence)
        return Optimum(found, (found.lower, found.upper), False)
    players, split = choosers(log.prior), _split(log)
    shares = LogShares.of(Budget.of(confidence), len(players))
    ends = counted_ends(log.evidence, shares.uniform.delta, shares.far.delta)
    for player in players if split else ():
        own = 0 if player == MAX else 1
        held = _held_out(log, split, player, shares.held_out.each_of(len(_SPLITS)), seed)
        # Valid ends cross now and then, and either may be the wrong one. Leaving one out is safe.
        if player * ends[own].value < player * held.value <= player * ends[1 - own].value:
            ends[own] = held._replace(nodes=ends[own].nodes)
    found = certificate_of(log.prior, confidence, *ends)
    lower, upper = found.lower, found.upper
    if len(players) == 1 and not log.standing.saw_more and (split or not log.may_start_otherwise):
        earned = _earned(log, players[0], shares.logged, seed)
        if lower < earned[0] <= upper or lower <= earned[1] < upper:
            lower, upper = max(lower, earned[0]), min(upper, earned[1])
    return Optimum(found, (lower, upper), split > 0)


def candidate(evidence: Evidence, player: int) -> Policy:
    """The policy that looks best for `player`, among moves that were tried often."""
    play = estimated_end(evidence, sides_of(player)[0], caution=_CAUTION).play
    return Policy(evidence.prior.finite_nodes(USER), play)


def _split(log: CheckedLog) -> int:
    """How many episodes choose the policy. 0 if the later ones might be no fair sample."""
    rise = np.diff(log.returns().low)
    is_sorted = rise.any() and (rise.min() >= 0 or rise.max() <= 0)
    if is_sorted or log.standing.out_of_order or log.prior.is_settled_by_one_try:
        return 0
    return max((size for size in _SPLITS if 2 * size <= log.episodes), default=0)


def _held_out(log: CheckedLog, split: int, player: int, budget: Budget, seed: int) -> End:
    (earlier, later), prior = log.split(split), log.prior
    chosen, can_replay = candidate(earlier, player), len(choosers(prior)) == 1
    delta = budget.each_of(1 + can_replay).delta
    end = fixed_end(later.evidence, sides_of(player)[0], delta, chosen.only(player))
    if not can_replay:
        return end
    starts = _drawn_starts(log, later.episodes, seed) if log.may_start_otherwise else None
    returns = replayed_returns(prior, later.moves, later.time, later.aside, chosen, seed, starts)
    replayed = (returns.lower if player == MAX else returns.upper)(prior, delta)
    best = max(player * end.value, player * log.chance_of_a_move * replayed)
    return end._replace(value=player * best)


def _earned(log: CheckedLog, player: int, budget: Budget, seed: int) -> Range:
    """What the logged returns prove of V*, which is nothing at the player's far end."""
    returns, (bottom, top) = log.returns(), return_range(log.prior)
    own, limits = (
        (returns.low, (bottom, top)) if player == MAX else (-returns.high, (-top, -bottom))
    )
    samples: Iterable[Floats] = [own]
    if log.may_start_otherwise:
        samples = _from_drawn_starts(log, own, limits[0], seed)
        budget = budget.each_of(len(_SPLITS))
    bounds = (Tally.of(each, limits).lower_bound(budget.delta, Bets.ladder()) for each in samples)
    least = log.chance_of_a_move * max(bounds)
    return outward(log.prior, *((least, np.inf) if player == MAX else (-np.inf, -least)))


def _drawn_starts(log: CheckedLog, count: int, seed: int) -> Ints:
    """Declared starts in which a move is made. A larger count only adds to them."""
    start = cast(Start, log.prior.start)
    chance = start.probability * ~log.prior.finite_nodes(USER).space.terminal[start.states]
    return generator(seed, Purpose.REPLAY).choice(start.states, count, p=chance / chance.sum())


def _from_drawn_starts(
    log: CheckedLog, returns: Floats, least: float, seed: int
) -> Iterator[Floats]:
    """For each length, a return for each drawn start: the log's first from there, then `least`."""
    began = log.moves.state[log.moves.step == 0]
    order = np.argsort(began, kind="stable")
    began, returns = began[order], returns[order]
    turn = np.arange(len(began)) - began.searchsorted(began)
    sizes = [size for size in _SPLITS if size <= log.episodes]
    starts = _drawn_starts(log, sizes[-1], seed)
    for size in sizes:
        taken = returns[turn < np.bincount(starts[:size], minlength=began[-1] + 1)[began]]
        yield np.r_[taken, np.full(size - len(taken), least)]
