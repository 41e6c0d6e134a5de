"""One episode, played in Python.

`rollout` plays one, and `side_by_side` many, for a network that acts on them together. Runs, their
workers, `evaluate`, the pilot that guesses a reward range and `check_agent` differ in the
`Environment` and the policy that they hand it.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from gapless._base.arrays import Floats, as_number, weighted_sum
from gapless._base.copies import Copies, Original
from gapless._base.errors import FeatureError, ProblemError, SettingError, SimulatorError
from gapless._base.options import option, problem_option
from gapless._base.reach import reachable
from gapless._base.user_code import Watchdog
from gapless.model.features import between_knots
from gapless.model.models import (
    ActionBox,
    Continuum,
    Finite,
    LowRank,
    Sampled,
    Simulator,
    Tabular,
    Unlisted,
)
from gapless.model.objective import Learnable
from gapless.model.problem import Problem
from gapless.model.space import MAX
from gapless.simulation.seeding import Seeding

Name = Any  # a state or an action as the user's code knows it
State = TypeVar("State")
Action = TypeVar("Action")


class Move(NamedTuple, Generic[State, Action]):
    step: int  # always 0 under a discount
    state: State
    action: Action
    reward: float
    next_state: State
    terminated: bool
    truncated: bool = False


class Episode(NamedTuple, Generic[State, Action]):
    first_state: State
    moves: list[Move[State, Action]]


class Environment(Protocol[State, Action]):
    def reset(self, seed: int) -> State: ...

    def is_over(self, step: int, state: State) -> bool: ...

    def step(self, step: int, state: State, action: Action) -> Move[State, Action]: ...


def rollout(
    environment: Environment[State, Action],
    policy: Callable[[int, State], Action],
    objective: Learnable,
    seed: int,
    *,
    most_moves: int | None = None,
    watch: Callable[[Move[State, Action]], object] | None = None,
) -> Episode[State, Action]:
    """Play until the episode ends, or is as long as it may be. `watch` sees each move at once."""
    state = environment.reset(seed)
    episode = Episode(state, list[Move[State, Action]]())
    longest = objective.longest_episode
    for number in range(longest if most_moves is None else min(longest, most_moves)):
        step = number * objective.stride
        if environment.is_over(step, state):
            break
        move = environment.step(step, state, policy(step, state))
        episode.moves.append(move)
        if watch is not None:
            watch(move)
        if move.terminated or move.truncated:
            break
        state = move.next_state
    return episode


def side_by_side(
    environments: Sequence[Environment[State, Action]],
    policy: Callable[[int, dict[int, State]], Sequence[Action]],
    objective: Learnable,
    seeds: Sequence[int],
    most_moves: int,
) -> list[Episode[State, Action]]:
    """Like `rollout` for each environment, but `policy` acts at once in all that go on."""
    states = {at: environments[at].reset(seed) for at, seed in enumerate(seeds)}
    episodes = [Episode(state, list[Move[State, Action]]()) for state in states.values()]
    for number in range(min(objective.longest_episode, most_moves)):
        step = number * objective.stride
        going = {at: s for at, s in states.items() if not environments[at].is_over(step, s)}
        if not going:
            break
        states = {}
        for (at, state), action in zip(going.items(), policy(step, going), strict=True):
            episodes[at].moves.append(move := environments[at].step(step, state, action))
            if not (move.terminated or move.truncated):
                states[at] = move.next_state
    return episodes


def alike(first: object, second: object) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(alike, first, second))
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return alike(list(first.items()), list(second.items()))
    if type(first).__eq__ is object.__eq__ and type(first) is type(second):
        return True  # objects that cannot be compared; the rewards that follow them are
    return bool(np.array_equal(cast(ArrayLike, first), cast(ArrayLike, second)))


class GuardedSimulator:
    """A user's simulator, with every call timed and checked. Use it within `watchdog.run`."""

    def __init__(self, problem: Problem, watchdog: Watchdog, is_first: bool = True) -> None:
        self._problem, self.name = problem, f"The simulator {problem.name}"
        self._space, self._watchdog, self.call = problem.space, watchdog, watchdog.call
        self._culprit, make = self.name, _simulator_maker(problem)
        self.stride = problem.prior.objective.stride
        self._simulator: Any = watchdog.run(lambda: watchdog.call(self.name, make))
        self._actions: dict[tuple[int, Hashable], list[Hashable]] = {}
        is_users = isinstance(problem.model, Sampled | Unlisted)
        self.seeding = Seeding(problem, self.name, self._simulator if is_users else None, is_first)
        with self.borrowed():  # a first reset may make a generator, or a map that copies must share
            watchdog.run(lambda: self.reset(0))

    def borrowed(self) -> AbstractContextManager[None]:
        """The block in which `learn` may play it, beside the other runs of this process."""
        return self.seeding.borrowed(in_turn=not self._watchdog.is_current)

    def player(self, step: int = 0, state: Name = None) -> int:
        """Whose turn it is in the current `state`."""
        if self._space is not None:
            return int(self._space.owner[self._space.find_state(step, state)])
        return self.call(self._culprit, getattr(self._simulator, "player", lambda: MAX))

    def check_name(self) -> None:
        """Refuse to count a state whose name another state has too."""
        self.call(self._culprit, getattr(self._simulator, "check_name", lambda: None))

    @property
    def info(self) -> Mapping[str, Any]:
        """What a Gymnasium environment said of its last move."""
        return getattr(self._simulator, "info", {})

    def check_cut(self, move: Move[Name, Name]) -> None:
        """Counts speak of play up to the horizon, which a limit of the simulator's own forbids."""
        problem, made = self._problem, move.step + 1
        if not move.truncated or move.terminated or problem.pauses or problem.hidden:
            return
        if made < (problem.horizon or 0) and problem.reward_range is not None:
            raise SimulatorError(
                f"{self.name} cut an episode short after {made} moves, though the horizon is "
                f"{problem.horizon}. If that is its time limit, give {option('horizon', made)}. "
                f"If play could have gone on, give {problem_option('pauses', True)}."
            )

    def reset(self, seed: int) -> Name:
        self._culprit = f"{self.name}, reset with seed {seed},"
        start = partial(self._watchdog.call, self._culprit, self._reset, seed)
        return self._checked(self.seeding.begin(seed, start))

    def set_state(self, number: int) -> None:
        """Put rules that `can_be_set` in one of their listed states."""
        self._simulator.set_state(number)

    def is_over(self, step: int, state: Name) -> bool:
        actions = self.actions(step, state)
        return actions is not None and not actions

    def actions(self, step: int, state: Name) -> Sequence[Hashable] | ActionBox | None:
        """Those that are legal in the current `state`, or None if any may be tried."""
        if self._space is None:
            return self._legal
        key = step if self._space.stage is not None else 0, state
        if key not in self._actions:
            try:
                self._actions[key] = self._space.actions(self._space.find_state(step, state))
            except ProblemError as error:
                raise impossible_state(self.name, error) from error
        return self._actions[key]

    def any_action(self, step: int, state: Name, rng: np.random.Generator) -> Name:
        """A legal action, drawn uniformly."""
        legal = self.actions(step, state)
        if isinstance(legal, Sequence):
            return legal[int(rng.integers(len(legal)))]
        if legal is None or not np.isfinite(legal.high - legal.low).all():
            raise SettingError("The actions have no limits to draw within. Give a function.")
        draw: Any = (
            rng.uniform if legal.low.dtype.kind == "f" else partial(rng.integers, endpoint=True)
        )
        return np.asarray(draw(legal.low, legal.high), legal.low.dtype)

    def observation(self, step: int, state: Name) -> object:
        """The current `state` as a user's function expects it."""
        if self._space is None:
            return self._simulator.observation()
        return self._space.own_state(step, state)

    def step(self, step: int, state: Name, action: Name) -> Move[Name, Name]:
        after, reward, terminated, cut = self._watchdog.call(self._culprit, self._step, action)
        if not math.isfinite(reward):
            raise SimulatorError(f"{self._culprit} returned the reward {reward}, not a number.")
        return Move(step, state, action, reward, self._checked(after), terminated, cut)

    def _reset(self, seed: int) -> Name:
        state = self._simulator.reset(seed)
        self._legal = self._simulator.legal_actions() if self._space is None else None
        return state

    def _step(self, action: Name) -> tuple[Name, float, bool, bool]:
        state, reward, terminated, truncated = self._simulator.step(action)
        if self._space is None:
            self._legal = self._simulator.legal_actions()
        return state, as_number(reward), bool(terminated), bool(truncated)

    def _checked(self, state: Name) -> Name:
        if not isinstance(state, np.ndarray):
            return state
        if state.dtype.kind == "f" and np.count_nonzero(np.isfinite(state)) < state.size:
            raise SimulatorError(f"{self._culprit} returned a state with NaN or infinity: {state}.")
        return state.copy()  # the simulator may go on to change it in place


def impossible_state(simulator: str, error: ProblemError) -> SimulatorError:
    if isinstance(error, FeatureError):
        return SimulatorError(str(error))
    return SimulatorError(f"{simulator} returned a state it cannot have. {error}")


def _simulator_maker(problem: Problem) -> Callable[[], Simulator]:
    match problem.model:
        case Sampled(simulator=make) | Unlisted(simulator=make):
            return make
        case Tabular() | LowRank() as model:
            return partial(_ListedSimulator, model)
        case Continuum() as model:
            return partial(_ContinuumSimulator, model)
    raise ProblemError(f"{problem.name} is {problem.model.kind}, so it cannot be played.")


def _drawn(chances: Floats, rng: np.random.Generator) -> int:
    """By the inverse of the distribution, so that two policies on one seed share their luck."""
    return min(len(chances) - 1, int(chances.cumsum().searchsorted(rng.random(), side="right")))


class _ListedSimulator:
    """A known model by the user's names, for rollouts of a policy that is Python code."""

    def __init__(self, model: Finite) -> None:
        self._model, self._space = model, model.space

    def reset(self, seed: int) -> Name:
        self._rng, start = np.random.default_rng(seed), self._model.start
        self._state = int(start.states[_drawn(start.probability, self._rng)])
        return self._space.state_name(self._state)

    def step(self, action: Name) -> tuple[Name, float, bool, bool]:
        model, space, rng = self._model, self._space, self._rng
        choice = space.first_choice[self._state] + space.find_action(self._state, action)
        if isinstance(model, Tabular):
            first, end = model.table.first_outcome[choice : choice + 2]
            outcome = first + _drawn(model.table.probability[first:end], rng)
            self._state, reward = int(model.table.next_state[outcome]), model.table.reward[outcome]
        else:
            cause = _drawn(model.features[choice], rng)
            self._state = min(
                space.states - 1, int(self._emitted[cause].searchsorted(rng.random()))
            )
            reward = weighted_sum(model.features[choice], model.reward_weights)
        return space.state_name(self._state), reward, space.terminal[self._state], False

    @cached_property
    def _emitted(self) -> Floats:
        return cast(LowRank, self._model).emission.cumsum(axis=1)


class _ContinuumSimulator:
    def __init__(self, model: Continuum) -> None:
        self._model = model

    def reset(self, seed: int) -> float:
        self._rng, self._state = np.random.default_rng(seed), self._model.start
        self._step = 0
        return self._state

    def step(self, action: int) -> tuple[float, float, bool, bool]:
        model, rng = self._model, self._rng
        (emission, reward_weights), self._step = model.at(self._step), self._step + 1
        knot, part = between_knots(len(model.features.knots), self._state)
        left, right = model.features.knots[knot : knot + 2, action]
        features = (1 - part) * left + part * right
        cells = emission[_drawn(features, rng)]
        self._state = (_drawn(cells, rng) + rng.random()) / len(cells)
        return self._state, float(weighted_sum(features, reward_weights)), False, False

    def legal_actions(self) -> Sequence[Hashable]:
        return self._model.box.actions

    def observation(self) -> float:
        return self._state


def played_as_seen_by(problem: Problem, users: object) -> Problem:
    """The problem on the user's own environment, if `users` can look into that.

    A policy or a metric that reads the environment's attributes must see the one that is played.
    """
    model = problem.model
    if not isinstance(model, Sampled | Unlisted):
        return problem
    maker: Any = model.simulator
    if not isinstance(copies := getattr(maker, "environments", None), Copies):
        return problem
    inner = getattr(copies.original, "unwrapped", None)
    if inner is None or not any(item is inner for item, _ in reachable(users)):
        return problem
    original = Original(copies.original, "a policy or a metric looks into it")
    model = replace(model, simulator=replace(maker, environments=original))
    return replace(problem, model=model, is_played_itself=True)
