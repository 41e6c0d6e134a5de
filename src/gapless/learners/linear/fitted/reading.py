"""Turning whatever a simulator shows into numbers: its observation, or a user's features of it."""

import dataclasses
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless._base.errors import FeatureError, ProblemError
from gapless.learners.linear.feature_maps import FeatureFunction, check_lengths, function_rows
from gapless.model.turns import MASK_KEYS, Turn

Singles = NDArray[np.float32]  # halves the memory that each pass goes through
_LARGEST = 1e15  # so that a square stays finite in single precision
_TEXT_AXES = 32
_OWN_FEATURES = "Give a feature function, as features=…."


@dataclass(slots=True, eq=False)
class Point:
    """A state as a fitted learner sees it."""

    numbers: Singles  # [axes], or from a feature function, [actions, size]
    actions: Sequence[Hashable]  # none if it is terminal
    player: int
    over: bool = False  # terminal, or at the horizon
    kept_as: int | None = None  # its number in the learner's experience


@dataclass(eq=False)
class Reader:
    function: FeatureFunction | None = None
    is_box: bool = False  # a state is a flat vector, however it is given
    categories: Sequence[int] = ()
    length: int | None = None  # of a row; the first state sets it
    warned: bool = False

    def read(self, turn: Turn) -> Point:
        seen = _vector(turn.observation) if self.is_box else turn.observation
        if self.function is not None:
            numbers = function_rows(self.function, seen, turn.actions)
            self.warned |= check_lengths(numbers, quiet=self.warned, most=_LARGEST)
        else:
            numbers = seen if self.is_box else _spread_out(flattened(seen), self.categories)
            if not np.vdot(numbers, numbers) <= _LARGEST**2:
                raise _not_numbers(turn.observation)
        if numbers.shape[-1] != self.length:
            self._take_length(numbers.shape[-1], turn)
        return Point(numbers.astype(np.float32), turn.actions, turn.player)

    def _take_length(self, length: int, turn: Turn) -> None:
        if self.length is None and length:
            self.length = length
        elif self.function is not None:
            raise FeatureError(
                f"The feature function returned {length} numbers, and {self.length} before. "
                "Return one vector, always of the same length."
            )
        elif self.is_box:
            raise ProblemError(
                f"A state must have {self.length} coordinates. Got {turn.observation!r:.200}."
            )
        else:
            others = "" if self.length is None else f", and others have {self.length}"
            raise FeatureError(
                f"The default features need states of one size. {turn.observation!r:.200} comes "
                f"to {length} numbers{others}. {_OWN_FEATURES}"
            )


def flattened(observation: object) -> NDArray[np.float64]:
    """All the numbers in an observation. A dict goes by its sorted keys, without its mask."""
    parts = list(_parts(observation))
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def _parts(seen: Any) -> Iterator[NDArray[np.float64]]:
    if hasattr(seen, "observation_tensor"):
        yield _tensor(seen)
    elif isinstance(seen, str):
        yield sum(map(_letter, enumerate(seen)), np.zeros(_TEXT_AXES))
    elif isinstance(seen, Real | np.bool_):
        yield np.array([seen], np.float64)
    elif isinstance(seen, Enum):
        yield np.array([member is seen for member in type(seen)], np.float64)
    elif isinstance(seen, np.ndarray) and seen.dtype.kind in "biuf":
        yield seen.astype(np.float64).ravel()
    elif isinstance(seen, Mapping):
        for key in sorted(seen.keys() - set(MASK_KEYS), key=str):
            yield from _parts(seen[key])
    elif isinstance(seen, list | tuple | np.ndarray):
        for part in seen:
            yield from _parts(part)
    elif dataclasses.is_dataclass(seen):
        yield from _parts([getattr(seen, field.name) for field in dataclasses.fields(seen)])
    else:
        raise FeatureError(
            "The default features need states that are made of numbers and text, and one holds "
            f"{seen!r:.80}. {_OWN_FEATURES}"
        )


def _tensor(state: Any) -> NDArray[np.float64]:
    """What OpenSpiel shows the player to move."""
    kind = state.get_game().get_type()
    if kind.provides_observation_tensor:
        return np.array(state.observation_tensor())
    if kind.provides_information_state_tensor:
        return np.array(state.information_state_tensor())
    raise FeatureError(f"OpenSpiel gives no tensor for {kind.short_name}. {_OWN_FEATURES}")


@lru_cache(2**14)
def _letter(placed: tuple[int, str]) -> NDArray[np.float64]:
    """Signs that a character and its place decide, so that similar texts get similar sums."""
    source = np.random.default_rng(zlib.crc32(ascii(placed).encode()))
    return source.integers(2, size=_TEXT_AXES) * 2.0 - 1


def _spread_out(numbers: NDArray[np.float64], categories: Sequence[int]) -> NDArray[np.float64]:
    """A number that names one of n categories becomes n numbers, of which one is 1."""
    if len(categories) != len(numbers) or not np.isfinite(numbers).all():
        return numbers
    counts = np.array(categories)
    widths, named = counts.clip(min=1), counts > 0
    spread = np.zeros(widths.sum())
    place = np.where(named, numbers % widths, 0).astype(int)
    spread[widths.cumsum() - widths + place] = np.where(named, 1, numbers)
    return spread


def _vector(state: Any) -> NDArray[np.float64]:
    try:
        if state is not None:
            return np.asarray(state, np.float64).ravel()
    except (TypeError, ValueError):
        pass
    raise _not_numbers(state)


def _not_numbers(state: object) -> ProblemError:
    return ProblemError(
        f"A state must be made of finite numbers, below {_LARGEST:g} in size. Got {state!r:.200}."
    )
