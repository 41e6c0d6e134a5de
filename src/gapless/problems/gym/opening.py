"""Gymnasium environments: by their table where they have a true one, and otherwise by `step`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from gapless._base.arrays import offsets
from gapless._base.copies import Original, copies_of
from gapless._base.errors import (
    USER_FAULTS,
    GaplessError,
    ProblemError,
    SettingError,
    SimulatorError,
    warn,
)
from gapless._base.generators import Generators
from gapless._base.limits import require_table
from gapless._base.options import problem_option
from gapless._base.settings import checked
from gapless._base.user_code import import_extra, search_folder
from gapless.model.features import Box
from gapless.model.models import Sampled, SimulatorOptions, Unlisted
from gapless.model.objective import suggested
from gapless.model.problem import Problem
from gapless.model.space import MAX, Space
from gapless.problems.gym import pettingzoo
from gapless.problems.gym.simulator import (
    OLD_INTERFACE,
    Env,
    Reading,
    Simulators,
    altering,
    hides_state,
    is_taxi,
    layers,
    may_react_to_time_limit,
    reacts_to_time_limit,
    time_limits,
)
from gapless.problems.gym.spaces import categories, is_countable, is_listable, members, size
from gapless.problems.gym.table import Disagreement, checked_table, own_time_limit

PREFIX = "gym:"
_MOST_TRIPS = 8  # in a mission of BabyAI: two sequences of two objects to be fetched and put down
_MOST_LISTED = 1_000_000  # states; those of a larger space are discovered as they are met


class GymOptions(SimulatorOptions):
    """The options that gapless keeps. All others go to `gymnasium.make`."""

    table: bool | None = None  # false ignores a published table, and true trusts it under wrappers
    masks: bool | None = None  # by default they are honoured if the first state has one


def open_gym(source: Any, start: Any, options: Mapping[str, Any]) -> Problem:
    """The problem for `gym:ID` or for an environment, which is copied if it can be."""
    if pettingzoo.claims(source):
        return pettingzoo.open_pettingzoo(source, options)
    passed_on = {key: value for key, value in options.items() if key not in GymOptions.model_fields}
    made = isinstance(source, str)
    kept = {key: value for key, value in options.items() if key not in passed_on or not made}
    own = checked(GymOptions, kept, "option for an environment")
    env = _make(source.removeprefix(PREFIX), passed_on) if made else source
    name = source if made else _name(env)
    _check_interface(name, env)
    keeps_limit = may_react_to_time_limit(env) and not own.table
    factory = Simulators(_environments(env, made), Reading(name, own.masks, keeps_limit))
    if type(env.unwrapped).reset is gymnasium.Env.reset and not _has_table(env):
        # It only describes its spaces, for an agent or a log, so there is nothing to try out.
        played = _played(env, factory, own)
        return Problem(name, played, suggested(_time_limit(env)), **own.declarations())
    _check_frozen(name, env)
    with _blamed(name), Generators(env).borrowed():
        if own.masks is None and _is_masked(factory):
            factory = replace(factory, reading=factory.reading._replace(masks=True))
        problem = _problem(env, factory, own, start)
        problem = _as_minigrid(problem, factory, own) if _is_minigrid(env) else problem
    keeps_limit, is_original = (
        keeps_limit or _is_minigrid(env),
        isinstance(factory.environments, Original),
    )
    return replace(problem, keeps_limit=keeps_limit, is_played_itself=is_original)


def _problem(env: Env, factory: Simulators, own: GymOptions, start: Any) -> Problem:
    (name, masked, keeps_limit), limit, notes = factory.reading, _time_limit(env), list[str]()
    if masked is None and is_taxi(env):
        notes.append(
            "Taxi's action_mask is only a hint. To keep to it, give "
            f"{problem_option('masks', True)}."
        )
    if keeps_limit:
        notes.append(f"A wrapper of {name} may act on the time limit, so that limit is kept.")
    is_timed = keeps_limit and reacts_to_time_limit(factory)
    if own.hidden is None and (is_timed or hides_state(env)):
        own = own.model_copy(update={"hidden": True})
    if own.table is not False and _has_table(env):
        limit = own_time_limit(factory(), limit)
        try:
            known = checked_table(name, factory(), start, limit, trusted=bool(own.table))
            model = replace(known, simulator=factory)
            problem = Problem(name, model, suggested(limit), notes=tuple(notes))
            return replace(problem, deterministic=bool(own.deterministic))
        except Disagreement as reason:
            notes.append(f"The table of {name} is not used, so no figure will be exact: {reason}.")
            warn(notes[-1])
    played = _played(env, factory, own)
    return Problem(name, played, suggested(limit), notes=tuple(notes), **own.declarations())


def _played(env: Env, factory: Simulators, own: GymOptions) -> Sampled | Unlisted:
    seen, moves, masked = env.observation_space, env.action_space, factory.reading.masks
    if not is_listable(moves):
        return Unlisted(None, factory)
    asked = own.max_states is not None or own.deterministic is True
    if is_listable(seen) and size(seen) <= _MOST_LISTED and not (masked or asked):
        return Sampled(_space(env), None, factory)
    discovery = own.discovery(size(moves)) if asked or is_countable(seen) else None
    box, counts = None if masked else _box(env), categories(seen)  # in a Box, every action is legal
    return Unlisted(box, factory, discovery, categories=counts if any(counts) else ())


def _make(env_id: str, options: Mapping[str, Any]) -> Env:
    if ":" in env_id:  # "module:ID" imports the module that registers the environment
        search_folder(Path.cwd())
    elif env_id.startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid")
    try:
        return gymnasium.make(env_id, **options)
    except USER_FAULTS as error:
        reason = str(error).partition(" was raised from the environment creator")[0].rstrip(".")
        raise SettingError(
            f"Gymnasium cannot make {env_id!r}: {type(error).__name__}: {reason}. "
            "Check the id and its options."
        ) from error


def _name(env: Any) -> str:
    if isinstance(env, gymnasium.Env):
        spec = env.unwrapped.spec
        return type(env.unwrapped).__name__ if spec is None else PREFIX + spec.id
    if hasattr(env, "step") and hasattr(env, "reset") and not hasattr(env, "num_envs"):
        if isinstance(env, type):
            raise SettingError(f"Got the class {env.__name__}. Pass an instance: {env.__name__}().")
        name = type(getattr(env, "unwrapped", env)).__name__
        raise SettingError(f"{name} is no gymnasium.Env, and perhaps {OLD_INTERFACE}")
    raise SettingError(
        f"Cannot load a problem from a {type(env).__name__}. Give a name, a file, "
        "a single gymnasium.Env or a rules object, or use from_arrays."
    )


def _check_interface(name: str, env: Env) -> None:
    for layer in (*layers(env), env.unwrapped):
        taken = inspect.signature(layer.reset).parameters
        if "seed" not in taken and all(p.kind is not p.VAR_KEYWORD for p in taken.values()):
            raise ProblemError(f"{name} takes no seed in reset, so it {OLD_INTERFACE}")
    actions, observations = (getattr(env, f"{of}_space", None) for of in ("action", "observation"))
    if actions is None or not (is_listable(actions) or isinstance(actions, spaces.Box)):
        raise ProblemError(
            f"{name} has {type(actions).__name__} actions. Use Discrete ones, a Tuple or a Dict of "
            "them, or a Box, from gymnasium.spaces."
        )
    if not isinstance(observations, gymnasium.Space):
        raise ProblemError(
            f"{name} has {type(observations).__name__} observations. Give it an observation_space "
            "from gymnasium.spaces."
        )


def _check_frozen(name: str, env: Env) -> None:
    for layer in layers(env):
        if vars(layer).get("_update_running_mean", vars(layer).get("update_running_mean")):
            raise ProblemError(
                f"The {type(layer).__name__} wrapper of {name} still updates its statistics, so "
                "the problem would change while it is played. Set its update_running_mean to "
                "False, with the statistics that the policy was trained on, or remove it."
            )


def _environments(env: Env, made: bool) -> Callable[[], Env]:
    """Copies come first, since making an environment anew may draw a new model."""
    copies = copies_of(env)
    can_remake = isinstance(copies, Original) and made and env.spec is not None
    return partial(gymnasium.make, env.spec) if can_remake else copies  # type: ignore[arg-type]


@contextmanager
def _blamed(name: str) -> Iterator[None]:
    try:
        yield
    except GaplessError:
        raise
    except USER_FAULTS as error:
        raise SimulatorError(
            f"The simulator {name} raised {type(error).__name__}: {error}. Check it with "
            "gymnasium.utils.env_checker.check_env."
        ) from error


def _is_masked(factory: Simulators) -> bool:
    name = factory.reading.name
    simulator = replace(factory, reading=Reading(name, False))()
    simulator.reset(0)
    if not simulator.masks():
        return False
    if any(isinstance(layer, gymnasium.ActionWrapper) for layer in layers(simulator.env)):
        raise ProblemError(
            f"{name} has an action mask, and a wrapper that changes its actions. Give "
            f"{problem_option('masks', True)} if the mask speaks of the wrapper's actions, or "
            f"{problem_option('masks', False)} to ignore it."
        )
    return True


def _has_table(env: Env) -> bool:
    both = env.observation_space, env.action_space
    return hasattr(env.unwrapped, "P") and all(isinstance(each, spaces.Discrete) for each in both)


def _is_minigrid(env: Env) -> bool:
    return any(kind.__module__ == "minigrid.minigrid_env" for kind in type(env.unwrapped).__mro__)


def _as_minigrid(problem: Problem, factory: Simulators, own: GymOptions) -> Problem:
    """Even its full view leaves out what the agent carries, and the time, which sets the reward."""
    simulator = factory()
    simulator.reset(0)
    grid: Any = simulator.env.unwrapped
    limit = grid.max_steps
    if not getattr(grid, "fixed_max_steps", True):  # BabyAI sets it by each episode's mission
        limit = _MOST_TRIPS * grid.room_size**2 * grid.num_rows * grid.num_cols
    limit = min(limit, problem.horizon or limit)
    problem = replace(problem, objective=suggested(limit), hidden=own.hidden is not False)
    pays_as_published = type(grid).__module__.startswith("minigrid.") and all(
        isinstance(layer, gymnasium.ObservationWrapper) for layer in altering(simulator.env, "step")
    )
    if not pays_as_published:
        return problem
    # Only the last move of an episode pays.
    return replace(problem, reward_range=grid.reward_range, value_range=grid.reward_range)


def _space(env: Env) -> Space:
    """Every action in every state, and one more state in which every episode ends."""
    states, actions = members(env.observation_space), members(env.action_space)
    count = len(states)
    require_table(count, count * len(actions))
    return Space(
        np.full(count + 1, MAX, np.int8),
        offsets(np.r_[np.full(count, len(actions)), 0]),
        np.tile(np.arange(len(actions), dtype=np.int32), count),
        range(states.start, states.stop + 1) if isinstance(states, range) else [*states, "end"],
        actions,
        end=count,
    )


def _box(env: Env) -> Box | None:
    space = env.observation_space
    if not (isinstance(space, spaces.Box) and is_listable(env.action_space)):
        return None
    low, high = (np.array(corner, np.float64).ravel() for corner in (space.low, space.high))
    return Box(list(members(env.action_space)), low, high)


def _time_limit(env: Env) -> int | None:
    registered = getattr(env.unwrapped.spec, "max_episode_steps", None)
    return min((wrapper._max_episode_steps for wrapper in time_limits(env)), default=registered)
