"""Backward induction on a linear MDP or game in factored form.

Q[h] = φᵀ(θ + γ·μ·V[h+1]), so d numbers carry all that a step needs from the next. On finite states
a step costs O(choices·d). On [0, 1], each action's Q* is a straight line between two knots, V* is
the upper envelope of those lines, and each μ_j is uniform, so μ_j·V* is a sum of trapezoids.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gapless._base.archives import shaped, write_policy_archive
from gapless._base.arrays import Arrays, Floats, weighted_sum
from gapless._base.compiled import entry, kernel
from gapless._base.errors import ProblemError
from gapless._base.limits import require_memory
from gapless.model.features import between_knots
from gapless.model.models import Continuum, LowRank
from gapless.model.nodes import Nodes
from gapless.model.policy import MIXED, OPEN, Policy
from gapless.planning.backup import EPSILON, Values


def solve_low_rank(model: LowRank, nodes: Nodes, discount: float, given: Policy | None) -> Values:
    """The values of following `given`, with the best play wherever it leaves a node open."""
    horizon = nodes.horizon or 0
    play = np.full(len(nodes), OPEN, np.int64) if given is None else given.play.copy()
    values = np.zeros(len(nodes))
    for step in reversed(range(horizon)):
        layer, later = nodes.layer(step), discount * values[nodes.layer(step + 1)]
        q = layer_action_values(model, nodes, step, later)
        best = (nodes.space.owner[nodes.state[layer], None] * q).argmax(axis=1)
        play[layer] = np.where(play[layer] == OPEN, best, play[layer])
        values[layer] = q[np.arange(len(q)), play[layer].clip(min=0)]
        if given is not None and given.weight is not None:
            slots = slice(nodes.first_slot[layer.start], nodes.first_slot[layer.stop])
            mixed = weighted_sum(q, given.weight[slots].reshape(q.shape))
            values[layer] = np.where(play[layer] == MIXED, mixed, values[layer])
    terms = sum(model.emission.shape) + len(nodes.space.action_names) + 2
    largest = np.abs(model.reward_weights).max() + np.abs(values).max()
    return Values(values, play, float(horizon * terms * EPSILON * largest))


def layer_action_values(model: LowRank, nodes: Nodes, step: int, later: Floats) -> Floats:
    """Q as [states at this step, actions], from the discounted values of the next step."""
    weights = model.reward_weights + weighted_sum(model.emission, later)
    q = weighted_sum(model.features, weights).reshape(nodes.space.states, -1)
    return q[nodes.state[nodes.layer(step)]]


def low_rank_visits(model: LowRank, policy: Policy) -> Floats:
    """The chance of each node under a policy that is defined everywhere."""
    nodes = policy.nodes
    node, choice, probability = policy.rows()
    first_row, visits = np.searchsorted(node, nodes.first_node), np.zeros(len(nodes))
    visits[nodes.layer(0)] = model.start.probability
    for step in range(nodes.horizon or 0):
        rows = slice(first_row[step], first_row[step + 1])
        leaving = visits[node[rows]] * probability[rows]
        causes = weighted_sum(model.features[choice[rows]].T, leaving)
        visits[nodes.layer(step + 1)] = weighted_sum(model.emission.T, causes)
    return visits


@dataclass(frozen=True, eq=False)
class KnotPolicy:
    """The greedy policy of a piecewise linear Q on [0, 1]. Call it as `policy(step, state)`."""

    KIND: ClassVar[str] = "knots"
    q: Floats = field(repr=False)  # [steps, knots, actions]

    def __call__(self, step: int, state: Any) -> int:
        return int(self.action_values(step, state).argmax())

    def action_values(self, step: int, state: Any) -> Floats:
        spot = np.ravel(state)
        inside = spot.shape == (1,) and spot.dtype.kind in "iuf" and 0 <= spot[0] <= 1
        if not inside or step not in range(len(self.q)):
            raise ProblemError(
                f"Expected a step from 0 to {len(self.q) - 1} and a state in [0, 1]. "
                f"Got {step!r} and {state!r}."
            )
        knot, part = between_knots(self.q.shape[1], float(spot[0]))
        return (1 - part) * self.q[int(step), knot] + part * self.q[int(step), knot + 1]

    def save(self, path: str | os.PathLike[str]) -> None:
        write_policy_archive(Path(path), self.KIND, {}, {"q": self.q})

    @staticmethod
    def restored(arrays: Arrays) -> "KnotPolicy":
        return KnotPolicy(shaped(arrays["q"], np.float64, None, None, None))


@dataclass(frozen=True, eq=False)
class ContinuumSolution:
    value: float  # V* at the start
    error: float  # bounds the rounding
    min_gap: float | None  # the infimum of the positive gaps, which is 0 where two Q* cross
    policy: KnotPolicy
    states: None = None  # they cannot be counted
    gap_tolerance: float = 0.0

    def value_at(self, step: int, state: Any) -> float:
        return float(self.policy.action_values(step, state).max())


def solve_continuum(model: Continuum, horizon: int, discount: float) -> ContinuumSolution:
    knots = model.features.knots
    require_memory(24 * horizon * knots[..., 0].size, "the Q tables", "Use a shorter horizon.")
    q, cell_means = np.zeros((horizon, *knots.shape[:2])), np.zeros(len(knots) - 1)
    for step in reversed(range(horizon)):
        emission, reward_weights = model.at(step)
        weights = reward_weights + discount * weighted_sum(emission, cell_means)
        q[step] = weighted_sum(knots, weights)
        _envelope_means(q[step], cell_means)
    policy = KnotPolicy(q)
    at_start = policy.action_values(0, model.start)
    error = horizon * 8 * sum(knots.shape) * EPSILON * float(np.abs(q).max())
    return ContinuumSolution(float(at_start.max()), error, _least_gap(at_start, q[1:]), policy)


def _least_gap(at_start: Floats, later: Floats) -> float | None:
    best = later.argmax(axis=-1)
    if np.any(best != best[:, :1]):
        return 0.0
    gaps = np.r_[at_start.max() - at_start, np.ravel(later.max(axis=-1, keepdims=True) - later)]
    return float(gaps[gaps > 0].min()) if gaps.any() else None


@entry
def _envelope_means(q: Floats, means: Floats) -> None:
    for cell in range(len(means)):
        means[cell] = _envelope_mean(q[cell], q[cell + 1])


@kernel
def _envelope_mean(left: Floats, right: Floats) -> float:
    """∫₀¹ max_a (left_a + t·(right_a − left_a)) dt. Each line gives way to a steeper one."""
    best, begin, area = int(left.argmax()), 0.0, 0.0
    while begin < 1:
        slope, end, successor = right[best] - left[best], 1.0, best
        for action in range(len(left)):
            steeper_by = right[action] - left[action] - slope
            if steeper_by > 0 and (left[best] - left[action]) / steeper_by < end:
                end, successor = (left[best] - left[action]) / steeper_by, action
        end = max(begin, end)
        area += (end - begin) * (left[best] + slope * (begin + end) / 2)
        best, begin = successor, end
    return area
