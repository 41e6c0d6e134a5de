"""The one reader of a policy, in whichever form a user gives it, for every command.

A file, a data frame, an array and a dict all become a `Policy`, by way of the rows of a policy
file. A function stays one, and an object with `predict` becomes one.
"""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapless._base.errors import ProblemError, SettingError, unknown
from gapless._base.options import option
from gapless._base.user_code import imported, require_two_arguments
from gapless.learners.linear.feature_maps import FeatureFunction
from gapless.learners.linear.policies import Mixture
from gapless.model.models import Listed
from gapless.model.networks import Predictor
from gapless.model.policy import Policy
from gapless.model.problem import Problem
from gapless.model.space import plain_name
from gapless.policies.files import NamedPolicy, load_policy, read_policy
from gapless.policies.functions import Function
from gapless.problems.loading import names_file

RANDOM = "random"
Resolved = Policy | Mixture | Function | None  # None is uniform play on states that are not listed


class _FileWithFeatures(str):
    """A policy's path, with the feature function that the file cannot hold."""

    features: FeatureFunction


def with_features(features: object, *policies: object) -> list[Any]:
    """The same policies, of which those in .npz files will be read with these features."""
    if features is None:
        return list(policies)
    if not callable(function := imported(features)):
        raise SettingError(f"{option('features')} takes a function, or py:module:function.")
    found = list(policies)
    for place, given in enumerate(policies):
        if isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".npz"):
            found[place] = file = _FileWithFeatures(os.fspath(given))
            file.features = function
    if not any(isinstance(each, _FileWithFeatures) for each in found):
        raise SettingError(f"{option('features')} is for a policy in a .npz file. Leave it out.")
    return found


def resolve_policy(
    problem: Problem, given: Any, names: Sequence[str] = (RANDOM,), noun: str = "policy"
) -> Resolved:
    """The policy that `given` stands for. `names` are the words that the caller would take."""
    listed = isinstance(problem.model, Listed)
    given = imported(given)
    if isinstance(given, str) and given == RANDOM:
        return Policy.uniform(problem.nodes) if listed else None
    if isinstance(given, str | os.PathLike):
        if os.fspath(given).lower().endswith((".npz", ".json")):
            return load_policy(given, problem, features=getattr(given, "features", None))
        if not names_file(os.fspath(given)) and not Path(given).exists():
            remedy = " Or give a policy file, or py:module:function."
            raise SettingError(unknown(noun, given, names) + remedy)
    if isinstance(given, type):
        raise SettingError(f"Got the class {given.__name__}. Pass an instance: {given.__name__}().")
    if isinstance(given, NamedPolicy):  # whose own call would draw its action
        return read_policy(problem, given.to_frame()) if listed else given.probabilities
    if callable(getattr(given, "predict", None)):
        return Predictor(given)
    if inspect.isfunction(given) and len(inspect.signature(given).parameters) == 1:
        require_two_arguments(given, f"The {noun} {given.__name__}", "(step, state)")
    if isinstance(given, Policy | Mixture) or callable(given):
        return given
    if isinstance(given, Mapping) and not {"state", "action"} <= given.keys():
        given = _rows_of_dict(given)
    elif isinstance(given, list | tuple) or hasattr(given, "__array__"):
        given = given if hasattr(given, "collect_schema") else _rows_of_array(problem, given)
    return read_policy(problem, given) if listed else NamedPolicy.read(given).probabilities


def policy_title(given: object, role: str) -> str:
    """What a message calls a policy: its file or its py: name, or else its `role`."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) and given != RANDOM else role


def match_by_name(problem: Problem, policy: Policy) -> Policy:
    """The same policy on a problem that may number its states in another way."""
    policy.check()
    if policy.nodes.space.matches(problem.nodes.space):
        return policy.on(problem.nodes)
    return read_policy(problem, policy.to_frame())


def _rows_of_dict(policy: Mapping[Any, Any]) -> pl.DataFrame:
    """From {state: action}, where an action may itself be {action: probability}."""
    rows = [
        (str(plain_name(state)), str(plain_name(action)), str(chance))
        for state, reply in policy.items()
        for action, chance in (reply.items() if isinstance(reply, Mapping) else [(reply, 1)])
    ]
    schema = dict.fromkeys(("state", "action", "probability"), pl.String)
    return pl.DataFrame(rows, schema, orient="row")


def _rows_of_array(problem: Problem, given: Any) -> Any:
    """From an array whose index is the state's number. Its shape must allow just one reading."""
    if hasattr(given, "columns"):  # a data frame of pandas
        return given
    if hasattr(given, "keys"):  # and one of its columns, with the states as its index
        return _rows_of_dict(dict(given))
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ProblemError(f"The policy is a list, but not an array: {error}") from error
    states = len(array) if array.ndim else 0
    if problem.space is not None:
        states = sum(str(name).isdigit() for name in problem.space.state_names)
    steps, sizes = problem.horizon, array.shape
    readings: dict[tuple[str, ...], bool] = {
        ("state",): sizes == (states,) or (sizes == (states, 1) and steps != 1),
        ("step", "state"): sizes == (steps, states),
        ("state", "step"): sizes == (states, steps),
    }
    if array.dtype.kind == "f" and np.any(array % 1):
        readings.clear()
    if array.ndim > 1 and sizes[-1] > 1 and _are_probabilities(array):
        readings["state", "action"] = sizes[:-1] == (states,)
        readings["step", "state", "action"] = sizes[:-1] == (steps, states)
    fitting = [axes for axes, fits in readings.items() if fits]
    if len(fitting) != 1:
        raise ProblemError(
            f"The policy is an array of shape {sizes}, which has {len(fitting)} readings for "
            f"{problem.name}, with its {states:,} numbered states. Give an action for each state, "
            "or for each step and state, or probabilities along one more axis. For Q values, "
            "give their argmax. A dict or a function can name the states."
        )
    columns = dict(zip(fitting[0], np.indices(sizes).reshape(array.ndim, -1), strict=False))
    if "action" in columns:
        return pl.DataFrame({**columns, "probability": array.ravel()}).filter(array.ravel() > 0)
    actions = array.astype(np.int64) if array.dtype.kind in "bf" else array.astype(str)
    return pl.DataFrame({**columns, "action": actions.ravel()})


def _are_probabilities(array: NDArray[Any]) -> bool:
    is_numeric = array.dtype.kind in "biuf"
    return bool(is_numeric and np.all(array >= 0) and np.allclose(array.sum(axis=-1), 1))
