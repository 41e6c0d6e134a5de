"""The states of a finite problem, who owns them, and what can be done in each.

Inside gapless a state is a row number, and a *choice* numbers a (state, action) pair. Where the
dynamics depend on the step, each (step, name) pair is a row of its own, so that nothing past
this module has to tell the two kinds of problem apart.
"""

import operator
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, constant, freeze
from gapless._base.errors import ProblemError, unknown

if TYPE_CHECKING:
    import polars as pl

MAX, MIN = 1, -1


class Fields(dict[str, Hashable]):
    """A hashable dict, which can name a state. `of` sorts the keys, to give it one spelling."""

    @staticmethod
    def of(items: Iterable[tuple[str, Hashable]]) -> "Fields":
        return Fields(sorted(items, key=lambda item: str(item[0])))

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


class Names(Sequence[Hashable]):
    """A sequence of names that are made on demand, and not stored one by one."""

    @abstractmethod
    def texts(self, positions: Ints) -> "pl.Series": ...

    @abstractmethod
    def position(self, name: Any) -> int | None: ...


def plain_name(value: Any) -> Hashable:
    """An observation as a name. Arrays become flat tuples, of whole numbers if they can."""
    if isinstance(value, int | str | Fields):
        return value
    if isinstance(value, np.ndarray):
        is_whole = value.dtype.kind == "f" and np.all(abs(value) < 2**53) and not np.any(value % 1)
        value = value.astype(np.int64) if is_whole or value.dtype.kind == "b" else value
        return tuple(value.ravel().tolist()) if value.ndim else value.item()
    if isinstance(value, Mapping):
        return Fields.of((key, plain_name(part)) for key, part in value.items())
    if type(value) in (tuple, list):
        return tuple(map(plain_name, value))
    return value.item() if isinstance(value, np.generic) else value


class Cap(NamedTuple):
    """Declared limits on states that are found during play."""

    states: int
    choices: int
    one_start: bool  # every episode begins in the same state


class Start(NamedTuple):
    states: Ints  # int32, ascending
    probability: Floats

    @staticmethod
    def at(state: int) -> "Start":
        return Start(constant(np.array([state], np.int32)), constant(np.ones(1)))

    @staticmethod
    def seen(times: Ints) -> "Start":
        """The empirical distribution, from how many episodes each state began."""
        return Start(np.flatnonzero(times), times[times > 0] / max(1, times.sum()))

    def mean(self, values: Floats) -> float:
        """The expectation of `values`, which has one entry for each of `states`."""
        return float(np.sum(self.probability * values))


@dataclass(frozen=True, eq=False)
class Space:
    owner: Ints  # int8 [states], MAX or MIN
    first_choice: Ints  # int64 [states + 1]; a terminal state has no choices
    action: Ints  # int32 [choices], positions in `action_names`, ascending within a state
    state_names: Sequence[Hashable]
    action_names: Sequence[Hashable]
    stage: Ints | None = None  # int64 [states], ascending: step · len(state_names) + name
    end: int | None = None  # where an episode goes if it ends in a state that is not terminal
    own_states: Sequence[Hashable] | None = None  # of Python rules, which the names stand for
    cap: Cap | None = None  # where these are only the states met so far

    def __post_init__(self) -> None:
        freeze(self)

    @property
    def states(self) -> int:
        return len(self.owner)

    @property
    def choices(self) -> int:
        return len(self.action)

    @cached_property
    def action_counts(self) -> Ints:
        return constant(np.diff(self.first_choice))

    @cached_property
    def terminal(self) -> Flags:
        return constant(self.action_counts == 0)

    @cached_property
    def is_game(self) -> bool:
        return bool(np.any((self.owner == MIN) & ~self.terminal))

    def matches(self, other: "Space") -> bool:
        """Whether both number the same states and actions in the same way."""
        parts = "first_choice", "action", "state_names", "action_names"
        return all(_are_same(getattr(self, name), getattr(other, name)) for name in parts)

    def name_positions(self, states: Ints) -> Ints:
        """Where the names of `states` stand in `state_names`."""
        return states if self.stage is None else self.stage[states] % len(self.state_names)

    def rows(self, steps: Ints, positions: Ints) -> Ints:
        """The states with these name positions at these steps, or -1 where there is none."""
        if self.stage is None:
            return positions
        keys = np.asarray(steps, np.int64) * len(self.state_names) + positions
        found = np.searchsorted(self.stage, keys).clip(max=self.states - 1)
        return np.where(self.stage[found] == keys, found, -1)

    def state_name(self, state: int) -> Hashable:
        position = state if self.stage is None else self.stage[state] % len(self.state_names)
        return self.state_names[position]

    def own_state(self, step: int, name: Hashable) -> Hashable:
        """A state as the problem's own code knows it."""
        return name if self.own_states is None else self.own_states[self.find_state(step, name)]

    def actions(self, state: int) -> list[Hashable]:
        """The names of the actions available in `state`, in the order of its choices."""
        positions = self.action[self.first_choice[state] : self.first_choice[state + 1]]
        return [self.action_names[position] for position in positions.tolist()]

    def find_state(self, step: int, name: Any) -> int:
        """The state that a user calls `name` at `step`. A name also matches its own text."""
        position = self._state_finder.position(name)
        if position is None and self.own_states is not None:
            position = self._own_finder.position(name)
        if position is None and self.cap is not None:
            raise ProblemError(
                f"The state {plain_name(name)!s:.200} was never met in learning. A certificate "
                "holds whichever legal action is taken there."
            )
        if position is None:
            raise ProblemError(unknown("state", name, map(str, self.state_names[:10_000])))
        if self.stage is None:
            return position
        state = int(self.rows(np.array(step), np.array(position)))
        if state < 0:
            raise ProblemError(f"State {name!r} does not occur at step {step}.")
        return state

    def find_action(self, state: int, name: Any) -> int:
        """The rank, among the actions of `state`, of the one that a user calls `name`."""
        available = self.action[self.first_choice[state] : self.first_choice[state + 1]].tolist()
        position = self._action_finder.position(name)
        if position not in available:
            listed = ", ".join(map(str, self.actions(state)[:20])) or "none, as it is terminal"
            raise ProblemError(
                f"Action {name!r} is not available in state {self.state_name(state)!r}. "
                f"Its actions are: {listed}."
            )
        return available.index(position)

    @cached_property
    def _state_finder(self) -> "_Finder":
        return _Finder(self.state_names)

    @cached_property
    def _own_finder(self) -> "_Finder":
        return _Finder(self.own_states or ())

    @cached_property
    def _action_finder(self) -> "_Finder":
        return _Finder(self.action_names)


def _are_same(one: Any, other: Any) -> bool:
    if isinstance(one, Names) or isinstance(other, Names):
        return one == other or list(map(str, one)) == list(map(str, other))
    return np.array_equal(one, other)


class _Finder:
    def __init__(self, names: Sequence[Hashable]) -> None:
        self._names = names

    def position(self, name: Any) -> int | None:
        if isinstance(self._names, Names):
            return self._names.position(name)
        if isinstance(self._names, range) and isinstance(name, int | np.integer):
            number = operator.index(name)
            return self._names.index(number) if number in self._names else None
        found = self._by_text.get(str(name))
        return self._by_text.get(str(plain_name(name))) if found is None else found

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {str(name): position for position, name in enumerate(self._names)}
