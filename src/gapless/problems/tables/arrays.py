"""A problem from arrays, in the forms that pymdptoolbox, R's MDPtoolbox and QuantEcon take.

The shapes show the order of the axes, unless there are as many actions as states. Then `layout`
must, unless all the orders that make sense give the same problem.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, Range, groups
from gapless._base.errors import ProblemError, SettingError, unknown
from gapless._base.limits import MAX_OUTCOMES, require_at_most, require_table
from gapless._base.options import problem_option
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN, Space
from gapless.model.table import LARGEST_REWARD, Rows, build_table

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import coo_array, sparray

# Where the state, action and next-state axes stand.
_LAYOUTS = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}
_AXES = "The axes of {} are ambiguous, as there are as many actions as states."
_MAX_DENSE_ENTRIES = 20 * MAX_OUTCOMES


def from_arrays(
    transitions: ArrayLike | sparray | Sequence[ArrayLike | sparray],
    rewards: ArrayLike | sparray | Sequence[ArrayLike | sparray],
    horizon: int | None = None,
    *,
    discount: float | None = None,
    average: bool = False,
    owner: ArrayLike | None = None,
    start: ArrayLike | Mapping[Hashable, float] = 0,
    final_value: ArrayLike | None = None,
    features: ArrayLike | None = None,
    reward_range: Range | None = None,
    value_range: Range | None = None,
    layout: str | None = None,
    pairs: tuple[ArrayLike, ArrayLike] | None = None,
    name: str = "arrays",
) -> Problem:
    """Check arrays and build a problem from them. States and actions are numbered from 0.

    Args:
        transitions: `[s, a, s']`, or `[step, s, a, s']`, or a list with an `[s, s']` matrix for
            each action, or one matrix with a row for each state and action. A matrix may be sparse.
        rewards: `[s]`, `[s, a]`, `[step, s, a]`, shaped like `transitions`, a list with a vector or
            a matrix for each action, or a number for each row of the one matrix. -inf bars an
            action, and a state with no action is terminal.
        horizon: the moves in an episode. Give this, `discount`, or both.
        discount: above 0 and at most 1, where 1 means total reward.
        average: ask for the long-run reward for each move, in place of those two.
        owner: `[s]`, +1 where max moves and -1 where min does.
        start: a state, or a probability for each state.
        final_value: `[s]`, paid in the state where an episode stops: at the horizon, or earlier
            in a terminal state. QuantEcon calls it `v_term`.
        features: `[s, a, d]`, for the linear algorithms.
        reward_range: the least and greatest reward that a learner should allow for.
        value_range: the same for the return from any step. Without either range, both come
            from the table.
        layout: the order of the axes, or of the one matrix's rows, where the shapes do not show it:
            "sas" (states first), "ass" (actions first) or "ssa" (actions last).
        pairs: the states and the actions of the rows of one matrix, where some are left out.
            QuantEcon calls them `s_indices` and `a_indices`.
        name: what reports call the problem.
    """
    parts = {"owner": owner, "start": start, "final_value": final_value, "features": features}
    ranges = {"reward_range": reward_range, "value_range": value_range}
    problem = unposed_problem(name, transitions, rewards, layout, pairs, **parts, **ranges)
    return problem.posed(horizon, discount, average=average)


def unposed_problem(
    name: str,
    transitions: object,
    rewards: object,
    layout: str | None = None,
    pairs: object = None,
    *,
    owner: object = None,
    start: object = 0,
    final_value: object = None,
    features: object = None,
    **ranges: Any,
) -> Problem:
    """The problem of `from_arrays`, before it is given an objective."""
    if layout not in (None, *_LAYOUTS):
        raise SettingError(unknown("layout", layout, _LAYOUTS))
    rows = _only_reading(_unboxed(transitions), _unboxed(rewards), layout, pairs)
    states = len(rows.state_names)
    rows = replace(rows, owner=_owners(owner, states))
    problem = Problem.from_rows(name, rows, _start(start, states), **ranges)
    if features is not None:
        problem = replace(problem, features=choice_features(problem.finite().space, features))
    return problem.with_final_values(_final_values(final_value, states))


class _Ambiguous(ProblemError):
    """The shapes fit more than one layout."""


def _only_reading(transitions: Any, rewards: Any, layout: str | None, pairs: object) -> Rows:
    """The rows under `layout`, or else under the only layout that gives a valid problem."""
    try:
        return _rows(transitions, rewards, layout, pairs)
    except _Ambiguous as doubt:
        readings, faults = [], []
        if isinstance(rewards, list | tuple) and all(
            isinstance(row, list | tuple) for row in rewards
        ):
            rewards = _numbers("rewards", rewards)
        for each in _LAYOUTS:
            try:
                rows = _rows(transitions, rewards, each, pairs)
                with warnings.catch_warnings(action="ignore"):
                    space, table = build_table(rows)
            except ProblemError as fault:
                faults.append(fault)
                continue
            except SettingError:  # under this layout, the rewards have two readings of their own
                raise _which_layout(doubt) from None
            readings.append((rows, (space.action, *table)))
        if not readings:
            raise faults[0] from None
        if all(all(map(np.array_equal, readings[0][1], arrays)) for _, arrays in readings[1:]):
            return readings[0][0]
        raise _which_layout(doubt) from None


def _which_layout(doubt: _Ambiguous) -> ProblemError:
    return ProblemError(
        f"{doubt} Say which with {problem_option('layout', 'sas')} (states first), "
        f"{problem_option('layout', 'ass')} (actions first) or, as in R, 'ssa' (actions last)."
    )


def choice_features(space: Space, features: object) -> Floats:
    """Features given as `[s, a, d]`, as one row for each choice."""
    array = _numbers("features", features)
    expected = len(space.state_names), len(space.action_names)
    if array.ndim != 3 or array.shape[:2] != expected or array.shape[2] == 0:
        raise ProblemError(
            f"features has shape {array.shape}. Expected ({expected[0]}, {expected[1]}, d)."
        )
    rows = array[space.name_positions(groups(space.first_choice)), space.action]
    if not np.isfinite(rows).all():
        raise ProblemError("features holds NaN or infinity. Give finite numbers.")
    return rows.astype(np.float64, copy=False)


def _rows(transitions: Any, rewards: Any, layout: str | None, pairs: object) -> Rows:
    if not (_is_sparse_list(transitions) or _is_sparse(transitions)):
        transitions = _numbers("transitions", transitions)
    if getattr(transitions, "ndim", None) == 2:
        return _sparse_rows(*_by_action(transitions, rewards, layout, pairs), layout)
    if pairs is not None:
        raise SettingError("pairs names the rows of one matrix of transitions. Leave it out.")
    if _is_sparse_list(transitions):
        return _sparse_rows(_matrices("transitions", transitions), rewards, layout)
    layout = _layout(transitions.shape, layout)
    chances = _oriented(transitions, layout)
    if _is_sparse_list(rewards) and chances.ndim == 3:
        return _sparse_rows(_matrices("transitions", chances.swapaxes(0, 1)), rewards, layout)
    return _dense_rows(chances, _dense_rewards(rewards, chances.shape, layout))


def _layout(shape: tuple[int, ...], stated: str | None) -> str:
    """The order of the axes of dense transitions, whose two state axes are equally long."""
    fitting = [
        layout
        for layout, (state, _, next_state) in _LAYOUTS.items()
        if len(shape) in (3, 4) and shape[state - 3] == shape[next_state - 3]
        if stated in (None, layout) and 0 not in shape
    ]
    if not fitting:
        raise ProblemError(
            f"transitions has shape {shape}, which does not fit the layout {stated or 'sas'!r}. "
            'Use layout="sas" for [state, action, next state], "ass" for actions first, or "ssa" '
            "for actions last."
        )
    if len(fitting) > 1 and shape[-1] > 1:
        raise _Ambiguous(_AXES.format("transitions"))
    return fitting[0]


def _by_action(
    matrix: Any, rewards: Any, layout: str | None, pairs: object
) -> tuple[list[sparray], object]:
    """One matrix with a row for each state and action, and its rewards, as a list by action."""
    from scipy import sparse

    count, states = matrix.shape
    require_table(states, count)
    state, action = _every_pair(count, states, layout) if pairs is None else _pairs(pairs, matrix)
    actions = int(action.max()) + 1
    require_table(states, states * actions)

    def split(whole: sparray) -> list[sparray]:
        chosen = (np.flatnonzero(action == each) for each in range(actions))
        return [
            sparse.csr_array((np.ones(len(rows)), (state[rows], rows)), (states, count)) @ whole
            for rows in chosen
        ]

    matrices = split(*_matrices("transitions", [matrix]))
    is_sparse = _is_sparse(rewards) or _is_sparse_list(rewards)
    shape = getattr(rewards if is_sparse else _numbers("rewards", rewards), "shape", None)
    if shape in ((count,), (count, 1)):
        paid = np.full((states, actions), -np.inf)
        paid[state, action] = np.ravel(_dense(rewards))
        return matrices, paid
    if pairs is not None:
        raise ProblemError(f"With pairs, rewards must hold one number for each of {count} rows.")
    if shape == matrix.shape:
        return matrices, split(*_matrices("rewards", [rewards]))
    return matrices, rewards


def _every_pair(count: int, states: int, layout: str | None) -> tuple[Ints, Ints]:
    if count == 0 or states == 0 or count % states or layout == "ssa":
        raise ProblemError(
            f"transitions has shape {count, states}. One matrix needs a column for each state, "
            "and a row for each state and action. If some are left out, give "
            "pairs=(states, actions) for its rows."
        )
    if layout is None and 1 < states < count:
        raise _Ambiguous(
            "The order of the rows of transitions is ambiguous: they may go state by state, or "
            "action by action."
        )
    row = np.arange(count)
    return np.divmod(row, states)[::-1] if layout == "ass" else np.divmod(row, count // states)


def _pairs(pairs: object, matrix: sparray) -> tuple[Ints, Ints]:
    (count, states), given = matrix.shape, _numbers("pairs", pairs)
    if not (
        given.shape == (2, count)
        and given.dtype.kind in "iu"
        and np.all(given >= 0)
        and np.all(given[0] < states)
        and 0 < count == np.unique(given, axis=1).shape[1]
    ):
        raise ProblemError(
            f"pairs must hold the states (0 to {states - 1}) and the actions (from 0) of the "
            f"{count} rows of transitions, as two lists of whole numbers, with no pair twice."
        )
    return given[0].astype(np.int64), given[1].astype(np.int64)


def _dense_rows(chances: Floats, payments: Floats) -> Rows:
    available = np.broadcast_to(payments.max(axis=-1) != -np.inf, chances.shape[:-1])
    require_table(chances.shape[-1], int(np.count_nonzero(chances)))
    listed = (chances != 0) & available[..., None]
    # An action with no outcome still needs a row, so that its sum is refused.
    listed[..., 0] |= available & ~listed.any(axis=-1)
    where = np.nonzero(listed)
    *step, state, action, next_state = where
    _check_no_nan(payments)
    return Rows(
        state,
        action,
        next_state,
        chances[where].astype(np.float64),
        np.broadcast_to(payments, chances.shape)[where].astype(np.float64),
        range(chances.shape[-1]),
        range(chances.shape[-2]),
        step=step[0] if step else None,
    )


def _dense_rewards(given: Any, shape: tuple[int, ...], layout: str | None) -> Floats:
    """The rewards, with axes that broadcast to `shape`. No `layout` means a list of matrices."""
    rewards, (states, actions) = _numbers("rewards", _dense(given)), shape[-3:-1]
    if rewards.shape == (states,):
        return rewards[:, None, None]
    if rewards.shape == (actions, states) and (states != actions or _lists_actions(given, layout)):
        return rewards.T[..., None]
    if rewards.shape in ((states, actions), shape[:-1]):
        return rewards[..., None]
    if rewards.ndim == len(shape):
        orders = [layout] if layout else _LAYOUTS
        fitting = [order for order in orders if _oriented(rewards, order).shape == shape]
        if fitting:
            by_action = len(fitting) > 1 and _lists_actions(given, layout)
            return _oriented(rewards, "ass" if by_action else fitting[0])
    raise ProblemError(
        f"rewards has shape {rewards.shape}. Expected {shape[:-1]}, one for each state and "
        f"action, or ({states},), one for each state, or the shape of transitions."
    )


def _lists_actions(rewards: Any, layout: str | None) -> bool:
    """Whether rewards with equally long axes have the actions first, as a list of arrays does."""
    if layout not in (None, "ass"):
        return False
    is_list = isinstance(rewards, list | tuple)
    if is_list and not any(isinstance(item, list | tuple) for item in rewards):
        return True
    array = np.asarray(_dense(rewards))
    if array.ndim == 3:
        raise _Ambiguous(_AXES.format("rewards"))
    if is_list and not np.array_equal(array, array.T):
        raise SettingError(
            f"{_AXES.format('rewards')} Give one NumPy array for [state, action], or a list with "
            "a NumPy array for each action."
        )
    return False


def _sparse_rows(matrices: Sequence[sparray], rewards: Any, layout: str | None) -> Rows:
    from scipy import sparse

    states, actions = matrices[0].shape[0], len(matrices)
    require_table(states, sum(matrix.nnz for matrix in matrices) + states * actions)
    _check_square("transitions", matrices, states, actions)
    if _is_sparse_list(rewards):
        rewards = _matrices("rewards", rewards)
        _check_square("rewards", rewards, states, actions)
        available = np.stack([_available(sparse.coo_array(paid)) for paid in rewards], axis=1)
    else:
        shape = states, actions, states
        dense = _dense_rewards(rewards, shape, layout)
        _check_no_nan(dense)
        available = np.broadcast_to(dense.max(axis=-1) != -np.inf, shape[:-1])
        rewards = np.broadcast_to(dense, shape).swapaxes(0, 1)
    columns = []
    for action, matrix in enumerate(matrices):
        state, next_state, probability = _entries(sparse.coo_array(matrix), available[:, action])
        if len(state) == 0:
            continue
        paid = rewards[action]
        reward = (sparse.csr_array(paid) if sparse.issparse(paid) else paid)[state, next_state]
        columns.append((state, np.full(len(state), action), next_state, probability, reward))
    if not columns:
        raise ProblemError("The problem has no transitions. Give some state an action.")
    state, action_column, next_state, probability, reward = (
        np.concatenate(parts) for parts in zip(*columns, strict=True)
    )
    numbers = probability.astype(np.float64), reward.astype(np.float64)
    return Rows(state, action_column, next_state, *numbers, range(states), range(actions))


def _available(rewards: coo_array) -> Flags:
    """The rows of a sparse matrix, except those that store -inf and nothing else."""
    barred, stored = (
        np.bincount(rows, minlength=rewards.shape[0])
        for rows in (rewards.row[rewards.data == -np.inf], rewards.row)
    )
    return (barred == 0) | (barred < stored)


def _entries(matrix: coo_array, available: Flags) -> tuple[Ints, Ints, Floats]:
    """The entries in available rows, with a zero for each such row that is empty."""
    kept = available[matrix.row]
    empty = np.flatnonzero(available & (np.bincount(matrix.row, minlength=len(available)) == 0))
    return (
        np.r_[matrix.row[kept], empty],
        np.r_[matrix.col[kept], empty],
        np.r_[matrix.data[kept], np.zeros(len(empty))],
    )


def _check_square(name: str, matrices: Sequence[sparray], states: int, actions: int) -> None:
    if len(matrices) != actions or any(matrix.shape != (states, states) for matrix in matrices):
        raise ProblemError(
            f"{name} must hold {actions} matrices of shape ({states}, {states}), one for each "
            f"action. Got the shapes {[matrix.shape for matrix in matrices]}."
        )


def _check_no_nan(rewards: Floats) -> None:
    if np.isnan(rewards).any():
        *_, state, action, _ = np.argwhere(np.isnan(rewards))[0]
        raise ProblemError(f"State {state}, action {action}: the reward is NaN. Give a number.")


def _is_sparse(value: object) -> bool:
    return hasattr(value, "tocoo")


def _is_sparse_list(value: object) -> bool:
    return isinstance(value, list | tuple) and any(map(_is_sparse, value))


def _unboxed(value: object) -> object:
    """pymdptoolbox also holds one item for each action in an array of objects."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        return list(value)
    return value


def _dense(rewards: Any) -> Any:
    if not _is_sparse(rewards):
        return rewards
    remedy = "Give a list with one sparse matrix for each action."
    require_at_most(math.prod(rewards.shape), MAX_OUTCOMES, "entries in rewards", remedy)
    return rewards.toarray()


def _matrices(name: str, items: Iterable[Any]) -> list[sparray]:
    from scipy import sparse

    given = [item if _is_sparse(item) else _numbers(name, item) for item in items]
    if any(item.ndim != 2 or item.dtype.kind not in "biuf" for item in given):
        raise ProblemError(f"{name} must hold one matrix of real numbers for each action.")
    return [item if _is_sparse(item) else sparse.coo_array(item, dtype=float) for item in given]


def _oriented(array: Floats, layout: str) -> Floats:
    leading = array.ndim - 3
    return array.transpose(*range(leading), *(leading + axis for axis in _LAYOUTS[layout]))


def _numbers(name: str, value: object) -> Floats:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ProblemError(f"{name} is ragged. Make all its rows equally long.") from error
    if array.dtype.kind not in "biuf":
        raise ProblemError(
            f"{name} must be an array of real numbers, but it holds {array.dtype.name} values. "
            "Sparse transitions go in a list, with one matrix for each action."
        )
    require_at_most(array.size, _MAX_DENSE_ENTRIES, f"entries in {name}", "Use sparse matrices.")
    return array


def _owners(owner: object, states: int) -> Ints | None:
    if owner is None:
        return None
    array = _numbers("owner", owner)
    if array.shape != (states,) or not np.isin(array, (MAX, MIN)).all():
        raise ProblemError(f"owner must hold +1 (max) or -1 (min) for each of {states} states.")
    return array.astype(np.int8)


def _start(start: object, states: int) -> object:
    if isinstance(start, Mapping | str):
        return start
    array = _numbers("start", start)
    if array.ndim == 0:
        return array.item()
    if array.shape != (states,):
        raise ProblemError(f"start must be a state, or a probability for each of {states} states.")
    return {int(state): array[state] for state in np.flatnonzero(array)}


def _final_values(given: object, states: int) -> Floats:
    array = np.zeros(states) if given is None else _numbers("final_value", given)
    if array.shape not in ((states,), (states, 1)) or not np.all(np.abs(array) <= LARGEST_REWARD):
        raise ProblemError(f"final_value must hold a finite number for each of {states} states.")
    return array.ravel().astype(np.float64)
