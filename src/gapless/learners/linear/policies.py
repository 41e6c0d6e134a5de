"""What a linear learner returns: a policy over features, and a mixture of past policies."""

import hashlib
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gapless._base.archives import Header, shaped, write_policy_archive
from gapless._base.arrays import Floats, constant
from gapless._base.errors import FeatureError, ProblemError, StorageError
from gapless.learners.base import tabulate
from gapless.learners.linear.feature_maps import FeatureFunction, check_lengths, function_rows
from gapless.learners.linear.q_function import Cache, Plans, QFunction, Rule, place_of, read_state
from gapless.model.features import (
    Basis,
    Interpolation,
    ListedStates,
    Precomputed,
    RadialBasis,
    Sight,
    States,
    TileCoding,
    UnlistedStates,
    code_shape,
)
from gapless.model.nodes import Nodes
from gapless.model.policy import Policy
from gapless.model.turns import TurnPolicy

_NO_VALUES = np.zeros((0, 2))
_BASES = {kind.__name__: kind for kind in (RadialBasis, TileCoding, Interpolation, Precomputed)}


@dataclass(eq=False)
class Observer:
    """Checks a state that cannot be listed, and applies the user's feature function if any."""

    basis: Basis
    actions: Sequence[Hashable]
    function: FeatureFunction | None = None
    warned: bool = False

    def see(self, state: ArrayLike, terminal: bool = False, over: bool = False) -> Sight:
        if terminal:
            return Sight(np.zeros(0), True, True)
        return Sight(self._point(state), False, over)

    def _point(self, state: ArrayLike) -> Floats:
        try:
            point = np.array(state, np.float64).ravel()
        except (TypeError, ValueError):
            point = np.array([np.nan])
        if not np.isfinite(point).all():
            raise ProblemError(f"A state must be a vector of finite numbers. Got {state!r}.")
        if isinstance(self.basis, Precomputed):
            return self._code(point)
        axes = 1 if isinstance(self.basis, Interpolation) else len(self.basis.low)
        if len(point) != axes:
            raise ProblemError(f"A state must have {axes} coordinates. Got {state!r}.")
        return point

    def _code(self, point: Floats) -> Floats:
        assert self.function is not None
        rows, size = function_rows(self.function, point, self.actions), code_shape(self.basis)[1]
        if rows.shape[1] != size:
            raise FeatureError(
                f"The feature function returned {rows.shape[1]} numbers, and {size} before. "
                "Return one vector, always of the same length."
            )
        self.warned |= check_lengths(rows, quiet=self.warned)
        return rows.ravel()


@dataclass(frozen=True, eq=False, repr=False)
class FeaturePolicy:
    """A greedy policy on states that cannot be listed. Call it as `policy(step, state)`."""

    q: QFunction
    observer: Observer

    def __repr__(self) -> str:
        blocks, size = self.q.states.shape
        return f"<FeaturePolicy: {blocks * size:,} features, horizon {len(self.q.rule.radius)}>"

    def __call__(self, step: int, state: ArrayLike) -> Hashable:
        horizon = len(self.q.rule.radius)
        if not isinstance(step, int | np.integer) or not 0 <= step < horizon:
            raise ProblemError(f"The policy acts at steps 0 to {horizon - 1}, not at {step!r}.")
        rank = read_state(self.q, int(step), self.observer.see(state), _NO_VALUES)[2]
        return self.observer.actions[rank]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, with no pickle. `gapless.load_policy` reads it."""
        _write(Path(path), "policy", self.q, self.observer.actions)


Greedy = Policy | FeaturePolicy | TurnPolicy


class Mixture:
    """The policies that were played, each weighted by its episodes (Zhang, Corollary 4.2).

    Follow it by calling `draw` once for each episode. On a table, `gapless.evaluate` takes it.
    """

    @property
    def policies(self) -> list[Greedy]:
        """The distinct policies, in order of first use."""
        return self._distinct[0]

    @property
    def weights(self) -> Floats:
        return self._distinct[1]

    def draw(self, rng: np.random.Generator | int | None = None) -> Greedy:
        """The policy for one episode."""
        return self.policies[np.random.default_rng(rng).choice(len(self.weights), p=self.weights)]

    def parts(self) -> Iterator[tuple[Greedy, float]]:
        """Each plan's policy and weight, one at a time, so that large ones need not all be held."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the mixture, with no pickle. `gapless.load_policy` reads it."""
        raise NotImplementedError

    @cached_property
    def _distinct(self) -> tuple[list[Greedy], Floats]:
        merged: dict[Hashable, tuple[Greedy, float]] = {}
        for policy, weight in self.parts():
            key = policy.play.tobytes() if isinstance(policy, Policy) else policy
            first, so_far = merged.get(key, (policy, 0.0))
            merged[key] = first, so_far + weight
        policies, weights = zip(*merged.values(), strict=True)
        return list(policies), np.array(weights)


@dataclass(frozen=True, eq=False, repr=False)
class PlanMixture(Mixture):
    q: QFunction  # with every plan
    domain: Nodes | Observer

    def __repr__(self) -> str:
        return f"<Mixture of the policies of {self.q.plans.episodes.sum():,} episodes>"

    def parts(self) -> Iterator[tuple[Greedy, float]]:
        episodes, q = self.q.plans.episodes, detached(self.q, self.q.plans)
        for plan in np.flatnonzero(episodes).tolist():
            at_plan = q._replace(plans=q.plans._replace(latest=np.array([plan])))
            yield greedy_policy(at_plan, self.domain), float(episodes[plan] / episodes.sum())

    def save(self, path: str | os.PathLike[str]) -> None:
        domain = self.domain if isinstance(self.domain, Nodes) else self.domain.actions
        _write(Path(path), "mixture", self.q, domain)


def greedy_policy(q: QFunction, domain: Nodes | Observer) -> Greedy:
    """The policy of the latest plan, which later learning leaves as it is."""
    if isinstance(domain, Nodes):
        play = np.zeros(len(domain), np.int64)
        tabulate(q, domain.layout, play)
        return Policy(domain, play)
    plans, latest = q.plans, q.plans.latest.copy()
    if q.rule.monotone:  # every plan is needed, and none is ever overwritten
        needed = plans.part(0, latest[0])._replace(latest=latest)
    else:
        place = place_of(plans, latest[0])
        needed = plans.part(place, place).changed(np.copy)._replace(latest=latest, keeps_all=False)
    return FeaturePolicy(detached(q, needed), domain)


def detached(q: QFunction, plans: Plans) -> QFunction:
    """A function with these plans, and with none of the states or values that `q` has stored."""
    states = q.states
    if isinstance(states, UnlistedStates):
        states = UnlistedStates.of(states.basis, states.actions)
    return QFunction(states, q.rule, plans, Cache.empty(states, len(q.cache.cells)))


def _write(path: Path, kind: str, q: QFunction, domain: Nodes | Sequence[Hashable]) -> None:
    """`domain` is a table's nodes, or else the names of the actions."""
    fields = {**q.rule._asdict(), **q.plans._asdict()}
    if isinstance(q.states, ListedStates):
        assert isinstance(domain, Nodes)
        fields |= {"block": q.states.block, "vectors": q.states.vectors, "nodes": _hash(domain)}
    else:
        assert not isinstance(domain, Nodes)
        basis = q.states.basis
        fields |= {**basis._asdict(), "basis": type(basis).__name__, "action_names": list(domain)}
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    write_policy_archive(
        path, kind, {name: fields[name] for name in fields.keys() - arrays}, arrays
    )


def listed_states(path: Path, parts: Header, nodes: Nodes) -> ListedStates:
    if parts["nodes"] != _hash(nodes):
        raise StorageError(
            f"{path} was saved for a problem with other states, actions or horizon. "
            "Load it with the problem that it was learned on."
        )
    block = shaped(parts["block"], np.int32, nodes.space.choices)
    _require(block.min() >= 0)
    return ListedStates.of(nodes, block, shaped(parts["vectors"], np.float64, len(block), None))


def unlisted_states(parts: Header) -> tuple[UnlistedStates, list[Hashable]]:
    """With the names of the actions."""
    actions = [action_named(action) for action in parts["action_names"]]
    basis = _basis(parts, len(actions))
    return UnlistedStates.of(basis, len(actions)), actions


def q_function(parts: Header, states: States, nodes: Nodes | None) -> QFunction:
    (blocks, size), steps = states.shape, len(parts["radius"])
    weights = shaped(parts["weights"], np.float64, None, steps, blocks, None, size)
    _require(weights.shape[3] > 0 and weights.shape[3] % 2 == 0)
    factors = shaped(parts["factors"], np.float64, len(weights), None, blocks, size, size)
    plans = Plans(
        weights,
        factors,
        shaped(parts["episodes"], np.int64, len(weights)),
        shaped(parts["latest"], np.int64, 1),
        bool(parts["keeps_all"]),
    )
    known = states.capacity[1] if len(parts["rewards"]) and nodes is not None else 0
    rule = Rule(
        radius=constant(shaped(parts["radius"], np.float64, steps, 2)),
        limits=constant(shaped(parts["limits"], np.float64, steps, 2)),
        rewards=constant(shaped(parts["rewards"], np.float64, known)),
        monotone=bool(parts["monotone"]),
        follows_greedy=bool(parts["follows_greedy"]),
        literal=bool(parts["literal"]),
    )
    _require(factors.size > 0 and 0 <= plans.latest[0] * plans.keeps_all < len(weights))
    _require(nodes is None or nodes.horizon == steps)
    return QFunction(states, rule, plans, Cache.empty(states, Cache.layers(nodes)))


def _basis(parts: Header, actions: int) -> Basis:
    kind = _BASES[parts["basis"]]
    if kind is Interpolation:
        _require(len(parts["knots"]) >= 2)
        return Interpolation(constant(shaped(parts["knots"], np.float64, None, actions, None)))
    if kind is Precomputed:
        return Precomputed(actions, int(parts["size"]))
    corners = [shaped(parts[name], np.float64, len(parts["low"])) for name in ("low", "high")]
    counts = [int(parts[name]) for name in kind._fields[2:]]
    _require(min(counts) >= 1)
    return kind._make([*corners, *counts])


def _hash(nodes: Nodes) -> str:
    space, digest = nodes.space, hashlib.sha256()
    for array in (nodes.first_node, nodes.state, space.owner, space.first_choice, space.action):
        digest.update(np.asarray(array, np.int64).tobytes())
    return digest.hexdigest()


def action_named(action: Hashable) -> Hashable:
    return tuple(map(action_named, action)) if isinstance(action, list) else action


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the parts do not fit together")
