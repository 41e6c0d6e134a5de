"""The opponent of a run on a game: who plays min, if the learner does not play both sides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gapless._base.errors import SettingError
from gapless._base.options import option
from gapless.evaluation.players import Player
from gapless.model.models import Unlisted
from gapless.model.naming import name_of
from gapless.model.policy import Policy
from gapless.model.problem import Problem
from gapless.model.space import MIN
from gapless.planning.evaluation import check_covers
from gapless.policies.given import match_by_name, resolve_policy

NAMES = ("random", "optimal", "best-response")


@dataclass(frozen=True)
class Opponent:
    """A fixed `policy`, a `function` to ask at each move, or with neither, a best response."""

    name: str
    policy: Policy | None = None
    function: Callable[[int, Any], Any] | None = None
    player: Player | None = None  # in place of either, where states cannot be listed


def find_opponent(problem: Problem, given: Any, optimal: Callable[[], Policy]) -> Opponent:
    if not problem.is_game:
        raise SettingError(f"{problem.name} has one player, so it takes no opponent.")
    if problem.horizon is None and not isinstance(problem.model, Unlisted):
        raise SettingError(f"Play against an opponent needs a horizon ({option('horizon', 100)}).")
    name = name_of(given)
    if isinstance(problem.model, Unlisted):
        return unlisted_opponent(problem, given)
    if name == "best-response":
        if not problem.has_finite_model:
            raise problem.unsupported()
        return Opponent(name)
    policy = optimal() if name == "optimal" else resolve_policy(problem, given, NAMES, "opponent")
    if not isinstance(policy, Policy):
        if not callable(policy):
            raise SettingError("An opponent must be one policy on listed states, or a function.")
        return Opponent(name, function=policy)
    policy = match_by_name(problem, policy)
    if problem.has_finite_model:
        check_covers(problem, policy, MIN)
    return Opponent(name, policy.only(MIN).completed(MIN))


def unlisted_opponent(problem: Problem, given: Any) -> Opponent:
    if (name := name_of(given)) in ("optimal", "best-response"):
        raise problem.unsupported()
    return Opponent(name, player=Player.of(problem, given, f"The opponent {name}"))
