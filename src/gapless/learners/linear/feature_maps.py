"""Choosing a feature map from the settings, and checking it."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from gapless._base.arrays import Floats, Ints, groups
from gapless._base.errors import (
    USER_FAULTS,
    FeatureError,
    GaplessError,
    SettingError,
    SimulatorError,
    unknown,
    warn,
)
from gapless._base.limits import require_at_most, require_memory
from gapless._base.options import option
from gapless._base.settings import Settings
from gapless.model.features import (
    Basis,
    Box,
    Interpolation,
    Precomputed,
    RadialBasis,
    TileCoding,
    code_shape,
)
from gapless.model.space import Space

FeatureFunction = Callable[[Any, Hashable], ArrayLike]
NAMES = ("own", "one-hot", "rbf", "tiles", "fourier")
MAX_BLOCK = 4096  # a step costs the square of this
_LONGEST_FEATURE = 1e50  # so that its square, over any ridge, stays finite
_DEFAULT_CELLS, _FINEST_DEFAULT_GRID, DEFAULT_TILINGS = 100, 8, 4
_NO_LIMIT = 1e30  # environments write the largest float32 where they mean infinity


class FeatureSettings(Settings):
    features: Any = Field(
        None, description="own, one-hot, rbf, tiles, fourier, a .npy or py:module:f"
    )
    grid: int | None = Field(None, ge=2, le=MAX_BLOCK, description="bumps or tiles on each axis")
    tilings: int | None = Field(None, ge=1, le=MAX_BLOCK)
    waves: int | None = Field(None, ge=1, le=MAX_BLOCK, description="how many Fourier features")
    low: object = Field(None, description="the corner of the grid, in place of the Box's own")
    high: object = None


def feature_kind(settings: FeatureSettings, own: object, listed: bool) -> str:
    """One of NAMES, "array" or "function"."""
    given = settings.features
    if given is None:
        kind = "own" if own is not None else "one-hot" if listed else "rbf"
        kind = "fourier" if kind == "rbf" and settings.waves else kind
    elif callable(given):
        kind = "function"
    elif not isinstance(given, str) or given.endswith(".npy"):
        kind = "array"
    elif (kind := given) not in NAMES:
        others = " Or give an array, a .npy file, a function or py:module:function."
        raise SettingError(unknown("feature map", given, NAMES) + others)
    if kind == "own" and own is None:
        raise SettingError("This problem has no features of its own. Leave out features=own.")
    if listed and kind in ("rbf", "tiles", "fourier"):
        raise SettingError(f"features={kind} needs Box observations. Use one-hot, or your own.")
    if not listed and kind in ("one-hot", "array"):
        raise SettingError(f"{kind} features need listed states. Use rbf, tiles or a function.")
    of_grids = "grid", "low", "high"
    used = {"tiles": (*of_grids, "tilings"), "rbf": of_grids, "fourier": ("waves",)}.get(kind, ())
    for name in (*of_grids, "tilings", "waves"):
        if name not in used and getattr(settings, name) is not None:
            raise SettingError(f"{name} has no effect on {kind} features. Leave it out.")
    return kind


def listed_features(kind: str, given: Any, own: Any, space: Space) -> tuple[Ints, Floats]:
    """The block of each choice's φ, and its part in that block."""
    if kind == "one-hot":
        return _one_hot_positions(space), np.ones((space.choices, 1))
    if kind == "function":
        rows = _tabulated(given, space)
    else:
        rows = own if kind == "own" else _by_choice(given, space)
    check_lengths(rows)
    block, vectors = in_blocks(rows)
    require_block(vectors.shape[1])
    return block, vectors


def box_basis(kind: str, settings: FeatureSettings, own: object, box: Box) -> Basis:
    basis: Basis
    if kind == "own":
        assert isinstance(own, Interpolation)
        return own
    low, high = corners(settings, box)
    if kind == "function":
        somewhere = np.zeros(len(low)).clip(low, high)
        basis = Precomputed(*function_rows(settings.features, somewhere, box.actions).shape)
    else:
        grid = settings.grid or default_grid(len(low))
        tiles = TileCoding(low, high, grid, settings.tilings or DEFAULT_TILINGS)
        basis = tiles if kind == "tiles" else RadialBasis(low, high, grid)
    require_block(min(code_shape(basis)[1], 10**18))
    return basis


def default_grid(axes: int) -> int:
    return max(2, min(_FINEST_DEFAULT_GRID, int(_DEFAULT_CELLS ** (1 / axes) + 1e-9)))


def in_blocks(rows: Floats) -> tuple[Ints, Floats]:
    """Split the columns into the smallest equal blocks such that no row touches two of them."""
    used, dimension = rows != 0, rows.shape[1]
    first = used.argmax(axis=1)
    last = np.where(used.any(axis=1), dimension - 1 - used[:, ::-1].argmax(axis=1), 0)
    sizes = (size for size in range(1, dimension + 1) if dimension % size == 0)
    size = next(size for size in sizes if np.array_equal(first // size, last // size))
    if size == dimension:
        return first // size, rows
    return first // size, rows.reshape(len(rows), -1, size)[np.arange(len(rows)), first // size]


def function_rows(function: FeatureFunction, state: object, actions: Sequence[Hashable]) -> Floats:
    """A user's φ(state, action), as one row for each action."""
    try:
        if _takes_all_actions(function):
            batch = np.array(cast(Any, function)(state, list(actions)), np.float64)
        else:
            return _stacked([np.array(function(state, action), np.float64) for action in actions])
    except GaplessError:
        raise
    except USER_FAULTS as error:
        raise SimulatorError(
            f"The feature function raised {type(error).__name__} in state {state!r:.200}: {error}. "
            "It must take a state and an action, and return a vector of numbers."
        ) from error
    if batch.ndim != 2 or len(batch) != len(actions) or not batch.size:
        raise FeatureError(
            f"The feature function returned an array of shape {batch.shape} for {len(actions)} "
            "actions. As its second parameter is called `actions`, it must return a row for each."
        )
    return batch


def needs_its_function(path: Path) -> SettingError:
    return SettingError(
        f"{path} was learned with a feature function, which a file cannot hold. Give it again, as "
        f"{option('features', 'py:module:function')} in evaluate or select, or to load_policy."
    )


def _takes_all_actions(function: FeatureFunction) -> bool:
    code = getattr(function, "__code__", None)
    if code is not None and not inspect.ismethod(function):  # `signature` is slow
        return code.co_varnames[1:2] == ("actions",) and code.co_argcount > 1
    with suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters)[1:2] == ["actions"]
    return False


def check_lengths(rows: Floats, quiet: bool = False, most: float = _LONGEST_FEATURE) -> bool:
    """Refuse features that are not numbers, and warn if ‖φ‖ > 1. Returns whether it is."""
    if not max(rows.max(), -rows.min()) <= most:
        raise FeatureError(
            "The features hold NaN, infinity or huge numbers. Scale them to ‖φ‖ ≤ 1."
        )
    longest = longest_length(rows)
    too_long = longest > 1 + 1e-6
    if too_long and not quiet:
        warn(
            f"A feature vector has length {longest:.3g}, and the algorithms' constants assume "
            "‖φ‖ ≤ 1. Divide the features by their greatest length."
        )
    return too_long


def longest_length(rows: Floats) -> float:
    return float(np.sqrt((rows * rows).sum(axis=1).max()))


def require_block(size: int) -> None:
    remedy = "Use a smaller grid, or a feature function that returns fewer."
    require_at_most(size, MAX_BLOCK, "features in one block", remedy)


def _one_hot_positions(space: Space) -> Ints:
    """Where the dynamics depend on the step, a pair of names has one position at all steps."""
    if space.stage is None:
        return np.arange(space.choices)
    names = space.name_positions(groups(space.first_choice))
    return np.unique(names * len(space.action_names) + space.action, return_inverse=True)[1]


def feature_array(given: object) -> Floats:
    """An array, or the one in a .npy file."""
    try:
        return np.asarray(np.load(given) if isinstance(given, str | Path) else given, np.float64)
    except (OSError, EOFError, TypeError, ValueError) as error:
        raise SettingError(f"Cannot read the features as an array of numbers: {error}.") from error


def _by_choice(given: object, space: Space) -> Floats:
    array, expected = feature_array(given), (len(space.state_names), len(space.action_names))
    if array.ndim != 3 or array.shape[:2] != expected or array.shape[2] == 0:
        raise SettingError(
            f"features has shape {array.shape}. Expected ({expected[0]}, {expected[1]}, d)."
        )
    return array[space.name_positions(groups(space.first_choice)), space.action]


def _tabulated(function: FeatureFunction, space: Space) -> Floats:
    vectors: list[Floats] = []
    for state in np.flatnonzero(~space.terminal).tolist():
        rows = function_rows(function, space.state_name(state), space.actions(state))
        if not vectors:
            require_memory(24 * space.choices * rows.shape[1], "the features", "Use fewer.")
        vectors.extend(rows)
    return _stacked(vectors)


def _stacked(vectors: list[Floats]) -> Floats:
    shapes = sorted({vector.shape for vector in vectors})
    if len(shapes) > 1 or len(shapes[0]) != 1 or shapes[0] == (0,):
        raise FeatureError(
            f"The feature function returned arrays of shape {' and '.join(map(str, shapes[:3]))}. "
            "Return one vector, always of the same length."
        )
    return np.array(vectors)


def corners(settings: FeatureSettings, box: Box) -> tuple[Floats, Floats]:
    low, high = _corner("low", settings.low, box.low), _corner("high", settings.high, box.high)
    if not np.all(low <= high) or np.any(low == np.inf) or np.any(high == -np.inf):
        raise SettingError(f"low must lie below high on every axis. Got {low} and {high}.")
    return low, high


def _corner(name: str, given: object, declared: Floats) -> Floats:
    numbers = given.strip("[]() ").split(",") if isinstance(given, str) else given
    try:
        corner = np.broadcast_to(
            np.array(declared if given is None else numbers, np.float64), declared.shape
        )
    except (TypeError, ValueError):
        raise SettingError(
            f"{name} must be {len(declared)} numbers with commas between them. Got {given!r}."
        ) from None
    return np.where(np.abs(corner) >= _NO_LIMIT, np.copysign(np.inf, corner), corner)
