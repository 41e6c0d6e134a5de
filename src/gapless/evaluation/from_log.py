"""Bounds from a log alone: on the optimal value, on a given policy, or on a safe improvement.

The states are listed. The search for an improvement follows Thomas, Theocharous and Ghavamzadeh
(2015): it chooses a policy on one part of the log, and bounds it on the other.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from gapless._base.arrays import Floats, Range
from gapless._base.errors import ProblemError, SettingError
from gapless._base.options import option
from gapless.certificates.advice import advice, blame
from gapless.certificates.budget import Budget
from gapless.certificates.certificate import (
    About,
    Bounds,
    Certificate,
    declared,
    enforced,
    outward,
    return_range,
    tested,
)
from gapless.certificates.evidence import Evidence
from gapless.certificates.refutation import AFRESH, INDEPENDENT, basis
from gapless.certificates.replay import replayed_returns
from gapless.certificates.sets import payoff_sign
from gapless.certificates.tabular import (
    LOWER,
    UPPER,
    End,
    cautious_ends,
    estimated_end,
    fixed_end,
    optimal_end,
)
from gapless.certificates.weighting import Contrast, Play
from gapless.evaluation.by_weighting import (
    ABOUT_LENGTH,
    ABOUT_PROPENSITIES,
    ABOUT_THE_POLICY,
    CHOOSING_SHARE,
    LOGGED,
    Asked,
    Weighted,
    episodes_to_decide,
    intersected,
    is_logged,
    with_estimate,
)
from gapless.evaluation.checked_log import CheckedLog
from gapless.evaluation.log_optimum import bound_optimum, candidate
from gapless.evaluation.result import Evaluation, difference_of, is_decided, player_of
from gapless.model.policy import OPEN, Policy
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN
from gapless.planning.evaluation import check_covers
from gapless.policies.given import RANDOM, match_by_name, policy_title, resolve_policy
from gapless.policies.tabulation import tabulate

_TIMES_MORE = sorted({round(1.4**power) for power in range(2, 35)})  # lengths of a longer log
_DIRECT_SHARE = 0.1  # of δ, for a weighted difference
_LOGGED_SHARE = (
    0.55  # of the rest, for a baseline that is the behaviour, which has one construction
)
_STEADY_SHARE = 0.8  # of the behaviour's, for the bound that needs its returns not to drift
_LOOSE_DELTA = 0.25
_IN_ORDER = declared("If the behaviour adapted, the log's order is the order of play.")
_AS_DECLARED = "The log's episodes start in each state with the problem's own chances."
_ABOUT_GAMES = enforced(
    "Values are max's. A policy for one player meets a best response, and one for both is taken "
    "as it is played, as is the logged behaviour."
)
_ABOUT_LOGGED = {
    True: tested("What the logged behaviour earns does not drift as the log goes on."),
    False: enforced("The logged behaviour may have changed, so its value is the log's average."),
}


@dataclass(frozen=True, kw_only=True)
class LogCertificate(Certificate):
    """The result of `certify` with no policy and no baseline: a `Certificate` of V*.

    `optimum` holds V* alone, within the same confidence. It is narrower where the logged behaviour
    is proved to earn more than `policy` is. `advice` lists the moves of which more data would
    narrow the bounds most.
    """

    optimum: Bounds = field(repr=False)
    log: str = ""  # its name
    episodes: int
    steps: int
    advice: pl.DataFrame = field(repr=False, compare=False)  # where more data would help most
    problem: Problem = field(repr=False, compare=False)
    evidence: Evidence | None = field(default=None, repr=False, compare=False)


def certify_optimum(log: CheckedLog, confidence: float, seed: int) -> LogCertificate:
    if log.standing.not_markov:
        weighted = f"A given {option('policy')} can still be judged, by the propensities. "
        raise log.not_markov(weighted * (log.propensity is not None))
    found, optimum, uses_order = bound_optimum(log, confidence, seed)
    ends = cast(Floats, found.node_lower), cast(Floats, found.node_upper)
    assumed = *log.assumptions(), *_about_starts(log), *[_IN_ORDER] * uses_order
    return LogCertificate(
        **vars(replace(found, assumptions=assumed)),
        optimum=Bounds(*optimum, "optimal value"),
        episodes=log.episodes,
        steps=len(log.time),
        advice=advice(log.evidence, blame(log.evidence, *ends, 1 - confidence)),
        problem=log.problem,
        evidence=log.evidence,
    )


def _about_starts(log: CheckedLog) -> list[str]:
    if not log.episodes:
        return []
    if log.standing.out_of_order is None:
        return [basis(log.reading.assume, INDEPENDENT)(AFRESH)]
    return [
        enforced(f"The log's order is not relied on, since {log.standing.out_of_order}."),
        declared("The log as a whole is a fair sample of the episodes that matter."),
    ]


class _Judged(NamedTuple):
    policy: Policy | None  # None for the logged behaviour
    bounds: Bounds
    blame: Floats  # [choices], each one's part of the width
    unseen: float  # the part of the width that comes of moves that the log never made


def certify_policy(log: CheckedLog, asked: Asked) -> Evaluation:
    """Bound `policy`, and compare it with `baseline`. With no policy, search for a better one."""
    policy, baseline, confidence, seed, timeout = asked
    _check_can_judge(log)
    standing = log.standing
    can_weigh = not (log.problem.is_game or standing.other_starts)
    if standing.saw_more and can_weigh and (policy is not None or not standing.out_of_order):
        reason = "the propensity of one action varies within one state"
        log = replace(log, standing=replace(standing, not_markov=reason))
    counts_hold, searches = log.standing.not_markov is None, policy is None
    direct, own_end, other_end = _shares(log, baseline, Budget.of(confidence))

    def resolved(given: object, role: str) -> Policy | None:
        return None if is_logged(given) else _fixed(log.problem, given, role, timeout)

    def judged(fixed: Policy | None, each_end: Budget, about: About) -> _Judged:
        if fixed is None:
            return _of_behaviour(part, each_end, about)
        return _of_policy(part, fixed, each_end, seed, about)

    part, in_use = log, None if baseline is None else resolved(baseline, "The baseline")
    if not searches:
        own = judged(resolved(policy, "The policy"), own_end, "policy value")
    else:
        player = player_of(log.problem, in_use or Policy.uniform(log.problem.nodes))
        own, later = _safe_improvement(log, player, own_end, seed)
        part = log if counts_hold else later  # weighting speaks only of the episodes that it saw
    other = None if baseline is None else judged(in_use, other_end, "baseline value")
    difference, more = other and difference_of(own.bounds, other.bounds), None
    if other and difference and direct and not (searches and counts_hold):
        difference = _narrowed(part, own, other, difference, direct)
    if other and difference and not is_decided(difference):
        more = episodes_to_decide(difference, log.episodes)
        more = _more_episodes(log, own, other, own_end.each_of(2).delta) if counts_hold else more
    parts = [own] if other is None else [own, other]
    blamed = np.sum([each.blame for each in parts], axis=0)
    return Evaluation(
        **vars(own.bounds),
        method="log",
        confidence=confidence,
        baseline=other and other.bounds,
        difference=difference or None,
        episodes=log.episodes,
        steps=len(log.time),
        more_episodes=more,
        player=player_of(log.problem, own.policy),
        policy=own.policy,
        evidence=log.evidence if counts_hold else None,
        baseline_policy=other and other.policy,
        problem=log.problem,
        assumptions=(*log.assumptions(), *_about_judging(log, parts, searches)),
        advice=advice(log.evidence, blamed) if counts_hold else None,
    )


def _check_can_judge(log: CheckedLog) -> None:
    if log.episodes == 0:
        if log.standing.not_markov:
            raise log.not_markov()
        raise SettingError(
            "A policy is judged on whole episodes, and this log has only single moves. Name the "
            f"episodes with {option('columns', 'episode=COLUMN')}, or leave out "
            f"{option('policy')} and {option('baseline')}."
        )


def _shares(
    log: CheckedLog, baseline: object, budget: Budget
) -> tuple[Budget | None, Budget, Budget]:
    """For each end of a weighted difference, of the policy's value and of the baseline's."""
    direct, each_end = None, budget.each_of(2)
    if baseline is None:
        return None, each_end, each_end
    if log.propensity is not None:
        direct, each_end = each_end.split(_DIRECT_SHARE, 1 - _DIRECT_SHARE)
    share = _LOGGED_SHARE if is_logged(baseline) else 0.5
    own, other = each_end.split(1 - share, share)
    return direct, own, other


def _about_judging(log: CheckedLog, parts: list[_Judged], searches: bool) -> list[str]:
    standing, about = log.standing, _about_starts(log)
    if log.may_start_otherwise and not standing.other_starts:
        about.append(basis(log.reading.assume, INDEPENDENT)(_AS_DECLARED))
    if standing.not_markov:
        about.append(
            enforced(
                f"Only the propensities are used, and no counts, since {standing.not_markov}. "
                "Values are averages over the log's episodes."
            )
        )
    elif standing.other_starts:
        about.append(enforced(f"Only the log's counts are used, since {standing.other_starts}."))
    elif standing.out_of_order is None:
        about.append(_IN_ORDER)
    about += [ABOUT_THE_POLICY, *[ABOUT_LENGTH] * searches, *[_ABOUT_GAMES] * log.problem.is_game]
    if any(part.policy is None for part in parts):
        about.append(_ABOUT_LOGGED[_is_steady(log)])
    return about + [ABOUT_PROPENSITIES] * (log.propensity is not None)


def _fixed(problem: Problem, given: object, role: str, timeout: float) -> Policy:
    resolved = resolve_policy(problem, given, (RANDOM, LOGGED))
    policy = match_by_name(problem, tabulate(problem, resolved, role, timeout))
    players = [player for player in (MAX, MIN) if policy.only(player).defined.any()]
    for player in players or [MAX]:
        check_covers(problem, policy, player, policy_title(given, role))
        policy = policy.completed(player)
    return policy


def _weighted(log: CheckedLog) -> Weighted:
    return Weighted.of(log.moves.step, log.returns(), return_range(log.prior), log.propensity)


def _is_steady(log: CheckedLog) -> bool:
    """Whether nothing speaks against the logged returns being draws from one distribution."""
    standing = log.standing
    return not (
        standing.out_of_order or standing.not_markov or _weighted(log).drifts(Contrast(None))
    )


def _play(log: CheckedLog, policy: Policy | None) -> Play | None:
    from scipy import sparse

    if policy is None:
        return None
    nodes, moves, weight = policy.nodes, log.moves, policy.slot_weights()
    node = nodes.at(moves.step * log.prior.objective.stride, moves.state)
    chance = weight[nodes.first_slot[node] + moves.choice - nodes.layout.first_choice[node]]
    if log.prior.horizon != 1:
        return Play(chance, chance)
    table = sparse.csr_array(
        (weight, nodes.space.action[nodes.slot_choices()], nodes.first_slot), copy=True
    )
    table.eliminate_zeros()
    return Play(chance, chance, table[node])


def _has_episodes(policy: Policy | None) -> bool:
    """Where a player is left to respond, there is no such thing as an episode of the policy."""
    return policy is None or not np.any((policy.play == OPEN) & (policy.nodes.action_counts > 0))


def _of_behaviour(log: CheckedLog, each_end: Budget, about: About) -> _Judged:
    if log.standing.other_starts:
        raise ProblemError(
            f"{log.source}: {log.standing.other_starts}, so its returns do not show what the "
            "logged behaviour is worth there. Give that behaviour as a policy, or declare the "
            f"{option('states')} in place of {option('like')}, to use the log's own starts."
        )
    weighted, logged = _weighted(log), Contrast(None)
    steady, average = each_end.split(_STEADY_SHARE, 1 - _STEADY_SHARE)
    ends = weighted.ends(logged, average.delta)
    if _is_steady(log):
        # The best first part of the returns, but never far inside what all of them show.
        returns, loose = log.returns(), weighted.ends(logged, _LOOSE_DELTA)
        lower = min(returns.lower(log.prior, steady.delta), loose[0])
        upper = max(returns.upper(log.prior, steady.delta), loose[1])
        ends = max(lower, ends[0]), min(upper, ends[1])
    ends = outward(log.prior, *_of_all_starts(log, ends))
    estimate = log.chance_of_a_move * (weighted.estimate(logged) or 0.0)
    cut_short = np.ptp(weighted.limits) * (weighted.episodes.high - weighted.episodes.low)
    nowhere = np.zeros(log.problem.nodes.space.choices)
    return _Judged(None, with_estimate(ends, about, estimate), nowhere, float(cut_short.mean()))


def _of_all_starts(log: CheckedLog, ends: Range) -> Range:
    logged = log.chance_of_a_move
    return logged * ends[0], logged * ends[1]


def _of_policy(
    log: CheckedLog, policy: Policy, each_end: Budget, seed: int, about: About
) -> _Judged:
    """The policy must not depend on `log`. Each construction takes an equal share of each end.

    One that the log refutes is left out, and its share is not spent.
    """
    prior, standing, has_episodes = log.prior, log.standing, _has_episodes(policy)
    delta = each_end.each_of(1 + has_episodes * (1 + (log.propensity is not None))).delta
    has_episodes &= standing.other_starts is None
    contrast = Contrast(_play(log, policy)) if has_episodes and log.propensity else None
    weighted, replayed = contrast and _weighted(log), None
    if standing.not_markov and contrast is None:
        raise log.not_markov()
    if has_episodes and not (standing.not_markov or standing.out_of_order):
        replayed = replayed_returns(prior, log.moves, log.time, log.aside, policy, seed)

    @cache
    def counted(scale: float) -> tuple[End, ...]:
        return tuple(
            fixed_end(log.evidence, side, scale * delta, policy) for side in (LOWER, UPPER)
        )

    def ends_at(scale: float) -> list[Range]:
        share, by_returns = scale * delta, []
        if replayed:
            by_returns.append((replayed.lower(prior, share), replayed.upper(prior, share)))
        if weighted and contrast:
            by_returns.append(weighted.ends(contrast, share))
        ends = [_of_all_starts(log, each) for each in by_returns]
        if not standing.not_markov:
            ends.append((counted(scale)[0].value, counted(scale)[1].value))
        return [outward(prior, *each) for each in ends]

    ends, estimate = intersected(ends_at, about), None
    if weighted and contrast and (estimate := weighted.estimate(contrast)) is not None:
        estimate *= log.chance_of_a_move
    if standing.not_markov:
        nowhere = np.zeros(policy.nodes.space.choices)
        return _Judged(policy, with_estimate(ends, about, estimate), nowhere, 0.0)
    parts = blame(log.evidence, counted(1.0)[0].nodes, counted(1.0)[1].nodes, delta, policy)
    return _judged(log.evidence, policy, ends, parts, about, estimate)


def _judged(
    evidence: Evidence,
    policy: Policy,
    ends: Range,
    parts: Floats,
    about: About,
    weighted_mean: float | None = None,
) -> _Judged:
    """The estimate is that of the counts, unless the moves that they lack leave it wide open."""
    least, most = (estimated_end(evidence, side, policy).value for side in (LOWER, UPPER))
    estimate = (least + most) / 2
    if weighted_mean is not None and most - least > (ends[1] - ends[0]) / 4:
        estimate = weighted_mean
    return _Judged(policy, with_estimate(ends, about, estimate), parts, most - least)


def _narrowed(
    log: CheckedLog, own: _Judged, other: _Judged, difference: Bounds, each_end: Budget
) -> Bounds:
    """The difference, with what weighting the two policies on the same episodes adds."""
    if log.standing.other_starts or not (_has_episodes(own.policy) and _has_episodes(other.policy)):
        return difference
    contrast = Contrast(_play(log, own.policy), _play(log, other.policy), compares=True)
    lower, upper = _of_all_starts(log, _weighted(log).ends(contrast, each_end.delta))
    ends = max(lower, difference.lower), min(upper, difference.upper)
    return (
        with_estimate(ends, difference.about, difference.estimate)
        if ends[0] <= ends[1]
        else difference
    )


def _safe_improvement(
    log: CheckedLog, player: int, each_end: Budget, seed: int
) -> tuple[_Judged, CheckedLog]:
    """The better of two candidates for `player`, and the later part of the log.

    One is chosen on the first part and bounded on the later one. The other is the cautious policy
    of the uniform sets, which needs no split.
    """
    nodes, evidence, share = log.problem.nodes, log.evidence, each_end.each_of(2)
    earlier, later = log.split(int(CHOOSING_SHARE * log.episodes))
    first, (worst, best) = None, (LOWER, UPPER)[::player]
    # The later part of a sorted log is no fair sample, so only the second candidate is left.
    if log.standing.out_of_order is None:
        chosen = candidate(earlier, player).only(player)
        first = _of_policy(later, chosen, share, seed, "policy value")
    if log.standing.not_markov:
        if first is None:
            raise log.not_markov()
        return first, later
    (secured,) = cautious_ends(evidence, (worst,), share.delta)
    if first and player * secured.value <= min(
        player * first.bounds.lower, player * first.bounds.upper
    ):
        return first, later
    cautious = Policy(nodes, secured.play).only(player)
    # No policy does better than V*.
    lower, upper = (secured, optimal_end(evidence, best, share.delta))[::player]
    parts = blame(evidence, lower.nodes, upper.nodes, share.delta, cautious)
    ends = outward(log.prior, *sorted((lower.value, upper.value)))
    return _judged(evidence, cautious, ends, parts, "policy value"), later


def _more_episodes(log: CheckedLog, own: _Judged, other: _Judged, delta: float) -> int | None:
    """How many would decide, if the estimates are right. None if no number would."""
    difference = difference_of(own.bounds, other.bounds)
    ahead, behind = (own, other) if (difference.estimate or 0.0) > 0 else (other, own)

    def decides(times: int) -> bool:
        least = _end_after_more(log, ahead, LOWER, delta, times)
        return least > _end_after_more(log, behind, UPPER, delta, times)

    if not decides(_TIMES_MORE[-1]):
        return None
    return log.episodes * (_TIMES_MORE[bisect_left(_TIMES_MORE, True, key=decides)] - 1)


def _end_after_more(log: CheckedLog, one: _Judged, side: int, delta: float, times: int) -> float:
    """A width falls at least like 1/√n, except for what comes of moves that are never made."""
    sign, estimate = payoff_sign(side), one.bounds.estimate or 0.0
    limit = estimate + sign * one.unseen / 2
    ends = [limit + ((one.bounds.upper, one.bounds.lower)[side] - limit) / math.sqrt(times)]
    if one.policy is not None:
        ends.append(fixed_end(log.evidence.repeated(times), side, delta, one.policy).value)
    return sign * min(sign * end for end in ends)
