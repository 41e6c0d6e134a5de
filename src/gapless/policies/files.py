"""Reads and writes policy files.

The columns are `state` and `action`, with `step` if it matters and `probability` if it is random.
"""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gapless._base.archives import POLICY
from gapless._base.arrays import Floats, Ints, distinct, items, offsets
from gapless._base.errors import ProblemError, SettingError, unknown, warn
from gapless._base.options import option
from gapless._base.user_code import imported
from gapless.learners.linear.feature_maps import FeatureFunction, needs_its_function
from gapless.learners.linear.fitted.fits import MIXTURE_KIND, POLICY_KIND, read_fitted
from gapless.learners.linear.policies import (
    FeaturePolicy,
    Observer,
    PlanMixture,
    listed_states,
    q_function,
    unlisted_states,
)
from gapless.model.features import Precomputed
from gapless.model.nodes import Nodes
from gapless.model.policy import Policy, drawn_action
from gapless.model.problem import Problem
from gapless.model.space import Space
from gapless.model.table import WARNED_SUM_ERROR, sum_remedy, wrong_sums
from gapless.planning.factored import KnotPolicy
from gapless.policies.scored import ScoredPolicy
from gapless.sheets.cells import (
    find_choices,
    find_names,
    number_names,
    read_numbers,
    read_whole_numbers,
)
from gapless.sheets.extras import without_extras
from gapless.sheets.formats import read_sheet, write_frame
from gapless.sheets.literals import NameIndex, as_written, spelt
from gapless.sheets.sheet import Columns, Sheet, first

COLUMNS = Columns(
    "policy",
    required=("state", "action"),
    optional=("step", "probability"),
    aliases={"idstate": "state", "idaction": "action", "prob": "probability"},
)
# Figures that are often saved beside a policy. They describe it, and leave its moves as they are.
_REPORTS = [
    "value",
    "v",
    "q",
    "gap",
    "advantage",
    "visit",
    "loss",
    "reward",
    "cost",
    "return",
    "score",
    "player",
    "owner",
]


@dataclass(frozen=True, eq=False, repr=False)
class NamedPolicy:
    """A policy file that was read without its problem. Call it as `policy(step, state)`."""

    source: str
    states: list[str]
    actions: list[Hashable]
    first_row: Ints  # [states + 1]; a state's rows are in order of step
    step: Ints | None  # [rows]; None where the policy is the same at every step
    action: Ints  # [rows]
    probability: Floats  # [rows]

    def __repr__(self) -> str:
        return f"<Policy from {self.source}: {len(self.states):,} states>"

    @staticmethod
    def read(source: object) -> "NamedPolicy":
        sheet = _read_sheet(source)
        step = read_whole_numbers(sheet, "step") if "step" in sheet else None
        (states, (state,)), (actions, (action,)) = (
            number_names(sheet, c) for c in COLUMNS.required
        )
        probability = _probabilities(sheet, step, state)
        order = np.lexsort((action, state) if step is None else (action, step, state))
        order = order[probability[order] > 0]
        first_row = offsets(np.bincount(state[order], minlength=len(states)))
        rows = None if step is None else step[order], action[order], probability[order]
        return NamedPolicy(sheet.source, states, as_written(actions), first_row, *rows)

    def __call__(
        self, step: int, state: object, rng: np.random.Generator | None = None
    ) -> Hashable:
        """The action to take. Where the policy is random, it is drawn with `rng`."""
        return drawn_action(self.probabilities(step, state), rng)

    def probabilities(self, step: int, state: object) -> dict[Hashable, float]:
        """The actions that may be taken, with their probabilities."""
        rows, chances = self._rows(step, state), dict[Hashable, float]()
        shares = self.probability[rows] / self.probability[rows].sum()
        for action, share in zip(self.action[rows].tolist(), shares.tolist(), strict=True):
            chances[self.actions[action]] = chances.get(self.actions[action], 0.0) + share
        return chances

    def to_frame(self) -> pl.DataFrame:
        """The rows of the file."""
        state = np.repeat(np.arange(len(self.states)), np.diff(self.first_row))
        columns = {
            **({} if self.step is None else {"step": self.step}),
            "state": pl.Series(self.states).gather(state),
            "action": pl.Series(list(map(spelt, self.actions))).gather(self.action),
        }
        return pl.DataFrame({**columns, "probability": self.probability})

    def _rows(self, step: int, state: object) -> slice:
        position = self._index.position(state)
        if position is None:
            known = unknown("state", spelt(state)[:200], self.states[:10_000])
            raise ProblemError(f"{self.source}: {known[0].lower()}{known[1:]}")
        begin, end = self.first_row[position : position + 2]
        if self.step is None:
            return slice(begin, end)
        steps = self.step[begin:end]
        if not isinstance(step, Real) or step not in steps:
            raise ProblemError(
                f"{self.source} has no row for state {self.states[position]!r} at step {step!r}. "
                f"Steps count from 0, and those of its rows run from {steps[0]} to {steps[-1]}."
            )
        return slice(begin + steps.searchsorted(step), begin + steps.searchsorted(step, "right"))

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(self.states)


def write_policy(policy: Policy, path: str | os.PathLike[str]) -> None:
    """Write CSV, or TSV or xlsx if the suffix says so. A file that is there is replaced."""
    write_frame(policy.to_frame(), Path(path))


def read_policy(problem: Problem, source: Any) -> Policy:
    """The policy in a file or a data frame. It is undefined at the states that have no row."""
    sheet = _read_sheet(source)
    step = read_whole_numbers(sheet, "step") if "step" in sheet else None
    nodes = problem.nodes if step is None else _timed_nodes(problem, sheet, step)
    name = find_names(sheet, "state", nodes.space.state_names)
    action = find_names(sheet, "action", nodes.space.action_names)
    probability = _probabilities(sheet, step, name)
    row, state = _states(nodes.space, step, name)
    # A policy saved from an array has rows for terminal states, and for actions never taken.
    played = (probability[row] > 0) & ~nodes.space.terminal[state]
    row, state = row[played], state[played]
    choice = find_choices(sheet.take(row), nodes.space, state, action[row])
    return Policy.from_rows(nodes, None if step is None else step[row], choice, probability[row])


def _read_sheet(source: object) -> Sheet:
    known = ", ".join(COLUMNS.required + COLUMNS.optional)
    remedy = f"The columns of a policy are: {known}. If it does not matter, delete it."
    return without_extras(read_sheet(source, COLUMNS), lambda _: remedy, reports=_REPORTS)


def _timed_nodes(problem: Problem, sheet: Sheet, step: Ints) -> Nodes:
    problem = problem.with_steps()
    if problem.horizon is None:
        remedy = (
            f"Give the problem a horizon ({option('horizon', step.max() + 1)}), or drop the column."
        )
        sheet.refuse_cells(step > 0, "step", f"The problem has no steps. {remedy}")
    elif step.max() >= problem.horizon:
        warn(
            f"{sheet.locate(first(step >= problem.horizon))}: the rows past step "
            f"{problem.horizon - 1} are not used, as the horizon is {problem.horizon}."
        )
    return problem.nodes


def _probabilities(sheet: Sheet, step: Ints | None, state: Ints) -> Floats:
    probability = np.ones(len(sheet))
    if "probability" in sheet:
        (probability,) = read_numbers(sheet, "probability")
        sheet.refuse_cells(probability < 0, "probability", "Give a number from 0 to 1.")
    decision = state if step is None else distinct(distinct(step)[1] * (state.max() + 1) + state)[1]
    _check_sums(sheet, decision, probability)
    return probability


def _check_sums(sheet: Sheet, decision: Ints, probability: Floats) -> None:
    sums = np.bincount(decision, probability).astype(np.float64)
    refused, sums = wrong_sums(decision, probability, sums)[decision], sums[decision]
    faulty = refused if refused.any() else np.abs(sums - 1) > WARNED_SUM_ERROR + 1e-12
    if not faulty.any():
        return
    row = first(faulty)
    state = f"state {sheet.quote('state', row)}"
    if "probability" not in sheet:
        remedy = "Keep one, or tell them apart with a step or a probability column."
        sheet.refuse(row, f"{state} has {sums[row]:.0f} rows. {remedy}")
    fault = f"the probabilities of {state} sum to {sums[row]:.9g}"
    if refused.any():
        sheet.refuse(row, f"{fault}. {sum_remedy(sums[row], may_end=False)}")
    warn(f"{sheet.locate(row)}: {fault}. Such sums were rescaled to 1.")


def _states(space: Space, step: Ints | None, name: Ints) -> tuple[Ints, Ints]:
    """Each row with each state that it speaks of. Dynamics that depend on the step make several."""
    if space.stage is None:
        return np.arange(len(name)), name
    if step is not None:
        state = space.rows(step.clip(max=space.stage[-1] // len(space.state_names) + 1), name)
        return np.flatnonzero(state >= 0), state[state >= 0]
    names = space.name_positions(np.arange(space.states))
    counts = np.bincount(names, minlength=len(space.state_names))
    by_name = np.argsort(names, kind="stable")
    return np.repeat(np.arange(len(name)), counts[name]), by_name[items(offsets(counts), name)]


def load_policy(
    path: str | os.PathLike[str],
    problem: Problem | None = None,
    *,
    features: FeatureFunction | str | None = None,
) -> Any:
    """Read a policy that `solve` or `learn` saved, or a mixture of policies.

    Call a policy as `policy(step, state)`. An action that is written as a number or a tuple comes
    back as one. A random policy draws from the NumPy generator `rng=`, if you give one.

    Args:
        path: a `policy.csv`, a `policy.json`, a `policy.npz` or a `mixture.npz`.
        problem: the one that it was made for, to check it against. Only a mixture over listed
            states needs it.
        features: the feature function that it was learned with, if any. A file holds no code.
    """
    path, function = Path(path), imported(features)
    if path.suffix.lower() == ".json":
        return ScoredPolicy.read(path)
    if path.suffix != ".npz":
        if problem is None:
            return NamedPolicy.read(path)
        return read_policy(_given(path, problem), path)
    with POLICY.opened(path) as (header, arrays):
        parts = header | arrays
        if problem is not None and problem.space is not None and "nodes" not in header:
            raise SettingError(f"{path} is for states in a box, and {problem.name} lists its own.")
        if header["kind"] == KnotPolicy.KIND:
            return KnotPolicy.restored(arrays)
        if header["kind"] in (POLICY_KIND, MIXTURE_KIND):
            return read_fitted(path, header, arrays, function)
        if "nodes" in header:
            nodes = _given(path, problem).for_learning().nodes
            listed = listed_states(path, parts, nodes)
            return PlanMixture(q_function(parts, listed, nodes), nodes)
        states, actions = unlisted_states(parts)
        if isinstance(states.basis, Precomputed) and not callable(function):
            raise needs_its_function(path)
        kind = {"policy": FeaturePolicy, "mixture": PlanMixture}[header["kind"]]
        return kind(q_function(parts, states, None), Observer(states.basis, actions, function))


def _given(path: Path, problem: Problem | None) -> Problem:
    if not isinstance(problem, Problem):
        raise SettingError(f"{path} names the states of a problem. Pass that problem too.")
    return problem
