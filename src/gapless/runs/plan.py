"""Deciding how a run is put together, or refusing a request whose options do not fit together.

A `Plan` names the learner, the kind of loop, the opponent, the certifier, the stopping rule and the
shares of δ. It is made before anything is built, and `build` then carries it out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from gapless._base.errors import ProblemError, SettingError
from gapless._base.options import option, problem_option
from gapless._base.settings import checked
from gapless._base.user_code import PREFIX, import_named
from gapless.certificates.budget import AuditShares, Budget
from gapless.certificates.certificate import USER
from gapless.certificates.tabular import sole_chooser
from gapless.learners.base import DEFAULT, Learner, find_learner
from gapless.learners.linear.feature_maps import feature_kind
from gapless.learners.linear.fitted.learners import FITTED, uses_fitted
from gapless.learners.linear.learner import FeatureLearner
from gapless.learners.total_kl_vi import TotalKlVi
from gapless.learners.uniform import Uniform
from gapless.model.models import Continuum, LowRank, Outline, Sampled, Tabular, Unlisted
from gapless.model.naming import name_of
from gapless.model.objective import BoundedTotal
from gapless.model.problem import Problem
from gapless.runs.audits import Certifier, FromCounts, LowerEndAlone, MdpAudit, TurnAudit
from gapless.runs.game_audit import GameAudit
from gapless.runs.linear_passes import LinearPasses
from gapless.runs.loops import Loop
from gapless.runs.opponents import Opponent, find_opponent, unlisted_opponent
from gapless.runs.plugins import PythonLearner, adapted
from gapless.runs.request import Request, Stopping
from gapless.runs.truth import GroundTruth
from gapless.runs.turn_players import AgentPlayer, UniformPlayer
from gapless.simulation.resources import Resources

_DISCOVERERS = "kl-vi", "random"
_AUDITED_PART = 5  # one episode in so many, where only the lower end can be had


@dataclass(frozen=True)
class Plan:
    name: str  # of the algorithm
    learner: type[Learner]
    settings: Any  # the learner's, checked
    stopping: Stopping
    audit: int | None  # the episodes at the end that are played for the certificate alone
    discovers: bool  # states are listed as they are met
    opponent: Opponent | None = None
    compiled: bool = False  # the whole loop is, and not only the learner
    certifier: Callable[[Loop], Certifier] = Certifier  # the base class certifies nothing
    shares: AuditShares | None = None  # where the learner explores on the certificate's own sets
    notes: tuple[str, ...] = ()


def plan_run(truth: GroundTruth, request: Request, resources: Resources) -> Plan:
    """The plan for a request, or a refusal that names what cannot be combined."""
    problem, given = truth.problem, request.opponent
    plan = plan_learner(problem, request, resources, may_discover=True)
    if given is None and problem.is_game and not plan.learner.self_play:
        given = "optimal" if problem.has_finite_model else "random"
        note = f"{plan.name} plays max only. Its opponent is {given}, by default."
        plan = replace(plan, notes=(note,))
    if given is not None:
        plan = replace(plan, opponent=find_opponent(problem, given, lambda: truth.solution.policy))
    if isinstance(problem.model, Tabular | LowRank | Continuum):
        is_asked = plan.opponent is not None and plan.opponent.function is not None
        logs_points = isinstance(problem.model, Continuum) and resources.log is not None
        in_python = is_asked or logs_points or plan.learner.takes_turns
        plan = replace(plan, compiled=plan.learner.compiled and not in_python)
    _check_players(plan, problem, request, resources)
    if request.regret == "duality":
        plan = _with_duality(plan, problem)
    return _certified(plan, problem, request)


def _with_duality(plan: Plan, problem: Problem) -> Plan:
    if not problem.has_finite_model or problem.horizon is None or plan.opponent is not None:
        raise SettingError(
            "The duality regret needs a known model with listed states, a horizon, and a learner "
            f"that plays both sides. Leave out {option('regret', 'duality')}."
        )
    note = "Regret is the duality regret: what best responses would have gained, over all episodes."
    return replace(plan, notes=(*plan.notes, note))


def _certified(plan: Plan, problem: Problem, request: Request) -> Plan:
    """The plan with its certifier, if it can have one."""
    if problem.hidden and request.until_width is not None:
        raise SettingError(problem.unseen_part())
    if problem.remembers and request.audit is not None:
        note = (
            "There is no audit, as the episodes are not independent. Bound the policy's value with "
            "`evaluate`, which does not need that."
        )
        return replace(plan, notes=(*plan.notes, note))
    if problem.is_game and plan.learner.takes_turns:
        return _against_an_opponent(plan, problem, request)
    if request.audit is not None and request.opponent is not None:
        raise SettingError("An audit plays best responses of its own, so it takes no opponent.")
    if request.audit is not None or request.until_width is not None:
        problem.prior.ranges(USER)  # which refuses if none is declared, and says how to
        if problem.hidden:
            return _by_rollouts(plan, "the observations may hide part of the state")
        if plan.discovers:
            return replace(plan, certifier=FromCounts)
        return _audited(plan, problem, request)
    if problem.hidden and not plan.learner.takes_turns:
        return replace(plan, notes=(*plan.notes, problem.unseen_part()))
    counted = plan.discovers or isinstance(problem.model, Tabular | Sampled)
    return replace(plan, certifier=FromCounts) if counted and problem.prior.reward_range else plan


def _against_an_opponent(plan: Plan, problem: Problem, request: Request) -> Plan:
    """With no list of states no best response can be bounded, so an audit names its opponent."""
    if request.until_width is not None:
        raise SettingError(
            f"The value of {problem.name} cannot be certified, as its states cannot be listed. To "
            f"bound the policy's value against an opponent, give {option('audit')}."
        )
    if request.audit is None:
        return plan
    problem.prior.ranges(USER)
    opponent = plan.opponent or unlisted_opponent(problem, "random")
    note = (
        f"The audit bounds the policy's value as max against {opponent.name}, and not the game's "
        "value. The upper end is the top of the value range. `evaluate` plays both seats, against "
        "any opponent."
    )
    certifier = partial(TurnAudit, episodes=request.audit, opponent=opponent)
    return replace(plan, certifier=certifier, notes=(*plan.notes, note))


def plan_learner(
    problem: Problem, request: Request, resources: Resources, may_discover: bool = False
) -> Plan:
    """The part of a plan that an agent in the user's own loop needs too."""
    kind, name, model = learner_type(request.algorithm), name_of(request.algorithm), problem.model
    discovers = may_discover and isinstance(model, Unlisted) and model.discovery is not None
    needs_no_list = kind is Uniform and _first_extra(request, resources, audit=request.audit)
    discovers &= request.algorithm in _DISCOVERERS and not needs_no_list
    explores, settings = request.until_width is not None, cast(Any, request.settings)
    if kind.compiled and not isinstance(problem.objective, BoundedTotal):
        settings = checked(kind.settings_type, _imported(settings), f"{name} setting")
    if not discovers and not isinstance(problem.objective, BoundedTotal):
        kind = _for_model(kind, problem, request, settings)
    if isinstance(problem.objective, BoundedTotal):
        _check_total(problem, request, resources)
        is_mdp = sole_chooser(problem.nodes.space) is not None
        kind, explores = TotalKlVi, is_mdp and (explores or request.audit is not None)
        settings = kind.settings_type()
    elif discovers:
        _check_discovery(problem, request, resources)
        explores = False
    else:
        _check_fit(kind, name, problem, request)
    shares = AuditShares.of(Budget.of(request.confidence)) if explores else None
    stopping = request.stopping(problem.prior.objective)
    return Plan(name, kind, settings, stopping, request.audit, discovers, shares=shares)


def _for_model(
    kind: type[Learner], problem: Problem, request: Request, settings: Any
) -> type[Learner]:
    """The form of an algorithm that runs on this problem."""
    model = problem.model
    has_list_or_box = problem.prior.states is not None
    takes_turns = isinstance(model, Unlisted)
    if kind in FITTED:
        compiled = not takes_turns or (has_list_or_box and problem.horizon is not None)
        # A certificate through the features is built on the compiled planner's records.
        fitted = takes_turns and not (problem.linear and compiled)
        is_fitted = uses_fitted(settings, request.preset, fitted=fitted, compiled=compiled)
        return FITTED[kind] if is_fitted else kind
    takes_turns |= isinstance(model, Continuum)
    if takes_turns and issubclass(kind, PythonLearner):
        return adapted(kind.agent_class, AgentPlayer)
    return UniformPlayer if takes_turns and kind is Uniform else kind


def learner_type(algorithm: Any) -> type[Learner]:
    """The class for a name, for py:module:Class, or for a user's own class."""
    if isinstance(algorithm, str):
        if not algorithm.startswith(PREFIX):
            return find_learner(algorithm)
        algorithm = import_named(algorithm)
    if not isinstance(algorithm, type):
        raise SettingError(f"An algorithm must be a name or a class. Got {algorithm!r}.")
    return algorithm if issubclass(algorithm, Learner) else adapted(algorithm)


def _audited(plan: Plan, problem: Problem, request: Request) -> Plan:
    """The plan of a run that was asked for an audit, or for a width."""
    counted = isinstance(problem.model, Tabular | Sampled)
    if counted and plan.opponent is not None:
        if plan.audit is not None:
            raise SettingError(f"{plan.name} plays against an opponent, so it has no audit.")
        return replace(plan, certifier=FromCounts)
    linear = (plan.learner.generalises or not counted) and _is_declared_linear(plan, problem)
    if linear and plan.audit is None and plan.opponent is None:
        return replace(plan, certifier=LinearPasses)
    if counted and sole_chooser(problem.nodes.space) is not None:
        return replace(plan, certifier=MdpAudit)
    if counted:
        is_total = isinstance(problem.objective, BoundedTotal)
        return replace(plan, certifier=FromCounts if is_total else GameAudit)
    if problem.is_game:
        raise SettingError(
            f"{problem.name} is a game too large for a table, so it is certified only through its "
            f"own features, with {option('until_width')} and no opponent."
        )
    if plan.audit is None:  # no width can be reached, so the run takes its usual length
        objective = problem.prior.objective
        stopping = request.model_copy(update={"until_width": None}).stopping(objective)
        episodes = stopping.limit // (objective.longest_episode if request.steps else 1)
        plan = replace(plan, stopping=stopping, audit=max(1, episodes // _AUDITED_PART))
    reason = "the problem is not declared linear in these features, which only approximate it"
    needs_width = f"the upper end of a linear problem needs {option('until_width')}"
    return _by_rollouts(plan, needs_width if linear else reason)


def _by_rollouts(plan: Plan, reason: str) -> Plan:
    note = (
        f"Only the lower end is certified, by rollouts of the returned policy: {reason}. "
        "The upper end is the top of the value range."
    )
    kind: Any = TurnAudit if plan.learner.takes_turns else LowerEndAlone
    certifier = partial(kind, episodes=cast(int, plan.audit))
    return replace(plan, certifier=certifier, notes=(*plan.notes, note))


def _is_declared_linear(plan: Plan, problem: Problem) -> bool:
    """Whether the problem is declared linear in the very features that the run would use."""
    prior = problem.prior
    if prior.linear_noise is None or not prior.horizon or (problem.is_game and not prior.start):
        return False
    if plan.learner.takes_turns:
        return False
    if not issubclass(plan.learner, FeatureLearner):
        return isinstance(prior.features, np.ndarray)
    kind = feature_kind(plan.settings, prior.features, prior.nodes is not None)
    return prior.features is None or kind == "own"


def _imported(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings`, with each py:module:name replaced by what it names."""
    return {
        name: import_named(value) if isinstance(value, str) and value.startswith(PREFIX) else value
        for name, value in settings.items()
    }


def _first_extra(request: Request, resources: Resources, **others: object) -> str | None:
    """The first option that was given, of those that only a run on listed states can take."""
    given = {"agents": request.agents > 1, "opponent": request.opponent is not None}
    given |= {"log": resources.log is not None, **{name: bool(x) for name, x in others.items()}}
    return next((option(name) for name, is_given in given.items() if is_given), None)


def _check_discovery(problem: Problem, request: Request, resources: Resources) -> None:
    if extra := _first_extra(request, resources, audit=request.audit):
        raise SettingError(
            f"The states of {problem.name} are discovered as they are met, and {extra} needs them "
            "listed beforehand. Leave it out. `evaluate` bounds the learned policy by rollouts."
        )


def _check_total(problem: Problem, request: Request, resources: Resources) -> None:
    if extra := _first_extra(
        request,
        resources,
        algorithm=request.algorithm != DEFAULT,
        settings=request.settings,
        steps=request.steps,
        regret=request.regret == "exact",
        audit=request.audit and sole_chooser(problem.nodes.space) is None,
    ):
        raise SettingError(
            f"{problem.name} has a total reward with cycles, and this run on it cannot take "
            f"{extra}. Leave it out, or give a horizon ({option('horizon', 100)}) or a discount "
            f"({option('discount', 0.99)})."
        )


def _without_a_list(name: str, problem: Problem) -> ProblemError:
    if isinstance(problem.model, Unlisted) and problem.model.discovery:
        return ProblemError(
            f"The states of {problem.name} and their legal actions are discovered as they are met, "
            "which only `learn` can do, with kl-vi, random, a linear algorithm such as nash-lsvi, "
            "or a plain class. Use one of those."
        )
    return ProblemError(
        f"{name} needs actions that can be listed, and states that can be counted or are vectors "
        f"with no action mask, which {problem.name} lacks. `learn` with lsvi-ucb++ takes any "
        "states. For Gymnasium, use a Discrete action space, as "
        "gymnasium.wrappers.DiscretizeAction gives, and if the same observations do come up "
        f"again, give {problem_option('max_states', 'N')}. For rules, give `actions`. A given "
        "policy can be evaluated on it as it is."
    )


def _check_fit(kind: type[Learner], name: str, problem: Problem, request: Request) -> None:
    if problem.prior.states is None and not kind.takes_turns:
        raise _without_a_list(name, problem)
    if problem.horizon is None and not kind.discounted:
        raise SettingError(
            f"{name} needs a horizon. Give one ({option('horizon', 100)}), or use kl-vi or "
            "nash-q-discounted."
        )
    if problem.horizon is not None and not kind.episodic:
        raise SettingError(
            f"{name} needs a discount. Give one ({option('discount', 0.99)}), or use nash-q."
        )
    if problem.is_game and not kind.plays_games:
        raise ProblemError(f"{name} is for MDPs, and {problem.name} is a game. Use nash-lsvi.")
    endless = problem.table is not None and not problem.nodes.space.terminal.any()
    if request.episodes and problem.horizon is None and endless:
        raise SettingError(
            f"{problem.name} has no terminal state, so with a discount only a restart ends an "
            f"episode. Give a number of steps ({option('steps')}) in place of episodes."
        )
    if request.agents > 1 and kind.after_switch is None:
        raise SettingError(f"{name} runs one agent only. For several, use kl-vi or lsvi-ucb++.")
    if request.agents > 1 and problem.horizon is None:
        raise SettingError("Concurrent agents play whole episodes, so they need a horizon.")


def _check_players(plan: Plan, problem: Problem, request: Request, resources: Resources) -> None:
    """Refuse what the loop that would play this run cannot do."""
    model = problem.model
    if resources.log is not None and not isinstance(
        model, Tabular | Sampled | Unlisted | Continuum
    ):
        raise SettingError(
            f"A log needs a table, a simulator or continuous states, and {problem.name} "
            f"is {model.kind}."
        )
    if plan.compiled:
        return
    if isinstance(model, Outline):
        raise SettingError(f"{problem.name} is {model.kind}. Python cannot play it.")
    is_asked = plan.opponent is not None and plan.opponent.function is not None
    if request.agents > 1 and problem.has_finite_model and is_asked:
        raise SettingError("Concurrent agents cannot play against a Python opponent.")
    audits_turns = plan.learner.takes_turns and plan.audit is not None
    has_opponent = plan.opponent is not None or (problem.is_game and audits_turns)
    if request.agents > 1 and not problem.has_finite_model and has_opponent:
        raise SettingError("Concurrent agents on a simulator cannot play against an opponent.")
