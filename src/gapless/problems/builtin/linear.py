"""Seeded problems that really are linear, with rewards in [0, 1].

A move draws one of d hidden *causes*, with the probabilities φ(s, a), and each cause leads to a
region of states of its own. The states of a region favour the same causes, so regions differ in
value, and it pays to plan ahead however many states there are.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from gapless._base.arrays import Floats, Ints, constant
from gapless._base.limits import (
    MAX_HORIZON,
    MAX_STATES,
    require_at_most,
    require_memory,
    require_table,
)
from gapless._base.settings import Settings
from gapless.model.features import Interpolation
from gapless.model.models import Continuum, LowRank, Tabular
from gapless.model.objective import Horizon
from gapless.model.prior import BaseModels
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN, Space, Start
from gapless.model.table import Rows, build_table
from gapless.problems.tables.arrays import from_arrays

HORIZON = 10
LARGEST_TABLE = 2_000_000  # outcomes; a larger problem stays in factored form
_CONCENTRATION = 1.5  # of a Dirichlet draw, in all: a few causes take most of the mass
_REGIONAL_SHARE = 0.5  # of a state's features; the rest is its own
_CELLS_PER_REGION = 4
_SUCCESSORS = 2  # of a move, in each base model of a mixture
_SLIP = 0.1  # the chance that the key fails
_MOST_FOR_A_DECOY = 0.2
_SMALLER = "Use fewer states, actions or dimensions."


class _Family(Settings):
    seed: int = Field(0, ge=0)
    steps: int | None = Field(None, ge=1, le=MAX_HORIZON, description="each has its own dynamics")


class ContinuousOptions(_Family):
    actions: int = Field(5, ge=1, le=10_000)
    d: int = Field(8, ge=1, le=4096, description="the number of features")


class LinearOptions(ContinuousOptions):
    states: int = Field(50, ge=1)


class LockOptions(LinearOptions):
    actions: int = Field(5, ge=2, le=10_000)
    d: int = Field(8, ge=3, le=4096, description="the number of features; half are the lock's")

    @model_validator(mode="after")
    def _has_a_state_for_each_room(self) -> Self:
        if self.states <= self.d // 2:
            raise ValueError(f"With d = {self.d}, the lock needs {self.d // 2 + 1} states or more")
        return self


class MixtureOptions(_Family):
    states: int = Field(20, ge=1)
    actions: int = Field(5, ge=1)
    d: int = Field(8, ge=1, le=4096, description="the number of base models")


def linear_mdp(options: LinearOptions) -> Problem:
    """Transitions and rewards that are linear in d features. It scales to millions of states."""
    return _linear("linear-mdp", options, players=1)


def linear_game(options: LinearOptions) -> Problem:
    """The same as linear-mdp, but min owns the odd states."""
    return _linear("linear-game", options, players=2)


def linear_lock(options: LockOptions) -> Problem:
    """A linear MDP that pays well only after d/2 right moves in a row, so it needs exploring."""
    states, actions, d, doors = options.states, options.actions, options.d, options.d // 2
    _require_features(states, actions, d)
    rng, room = np.random.default_rng(options.seed), _regions(states, doors + 1)
    # Cause j < doors opens the door out of room j. Cause `doors` pays 1, in the last room. The rest
    # are decoys, which pay a little and lead back to the first room.
    features = np.zeros((states, actions, d))
    features[..., doors + 1 :] = rng.dirichlet(np.ones(d - doors - 1), (states, actions))
    key = rng.integers(1, actions, size=states)  # never the action that wins a tie
    features[np.arange(states), key] *= _SLIP
    features[np.arange(states), key, room] = 1 - _SLIP
    reached = np.r_[1 : doors + 1, doors, np.zeros(d - doors - 1)]

    def dynamics() -> tuple[Floats, Floats]:
        weights = (room == reached[:, None]) * rng.uniform(0.5, 1.5, states)
        decoys = rng.uniform(0.25, 1, d - doors - 1) * _MOST_FOR_A_DECOY
        return weights / weights.sum(axis=1, keepdims=True), np.r_[np.zeros(doors), 1, decoys]

    problem = _factored("linear-lock", features, 1, options.steps, dynamics)
    return problem if options.steps else replace(problem, objective=Horizon(max(HORIZON, d + 2)))


def continuous_linear_mdp(options: ContinuousOptions) -> Problem:
    """A linear MDP whose states are all the points of [0, 1], and whose V* is known."""
    rng, cells = np.random.default_rng(options.seed), _CELLS_PER_REGION * options.d
    knots = Interpolation(constant(_features(rng, cells + 1, options.actions, options.d)))
    steps, d = options.steps, options.d
    require_memory(48 * (steps or 1) * d * cells, "the dynamics", "Use fewer steps or dimensions.")
    emissions, reward_weights = _stages(partial(_dynamics, rng, cells, d, steps), steps or 1)
    model, horizon = Continuum(knots, emissions, reward_weights, 0.5, steps), steps or HORIZON
    # The certificate through the features needs dynamics that are alike at every step.
    return Problem(
        "continuous-linear-mdp",
        model,
        Horizon(horizon),
        (0.0, 1.0),
        features=knots,
        linear=not steps,
    )


def linear_mixture_mdp(options: MixtureOptions) -> Problem:
    """Transitions that are an unknown mixture of d known sparse models, for ucrl-vtr."""
    states, actions, d, stages = options.states, options.actions, options.d, options.steps or 1
    choices, terms = states * actions, d * _SUCCESSORS
    require_table(stages * states, stages * choices * terms, _SMALLER)
    rng = np.random.default_rng(options.seed)
    next_state = rng.integers(states, size=choices * terms, dtype=np.int32)
    mass = rng.dirichlet(np.ones(_SUCCESSORS), choices * d).ravel()
    model = np.tile(np.arange(d, dtype=np.int32).repeat(_SUCCESSORS), choices)

    def dynamics() -> tuple[Floats, Floats]:
        # A state's worth outweighs an action's, so the best move depends on where it leads.
        theta, worth = rng.dirichlet(np.ones(d)), rng.random((states, 1))
        return theta, 0.9 * worth + 0.1 * rng.random((states, actions))

    theta, rewards = _stages(dynamics, stages)
    step, term = np.divmod(np.arange(stages * choices * terms), choices * terms)
    state, action = np.divmod(term // terms, actions)
    next_state, mass, model = next_state[term], mass[term], model[term]
    outcomes = next_state, theta[step, model] * mass, rewards[step, state, action]
    rows = Rows(state, action, *outcomes, range(states), range(actions))
    rows = replace(rows, step=step if options.steps else None)
    horizon = options.steps or HORIZON
    problem = Problem.from_rows("linear-mixture-mdp", rows, 0, horizon, reward_range=(0, 1))
    reached = problem.finite().space.rows(step + 1, next_state).astype(np.int32)
    block, first_term = step[::terms].astype(np.int32), np.arange(stages * choices + 1) * terms
    return replace(problem, base_models=BaseModels(block, first_term, model, reached, mass, d))


def _linear(name: str, options: LinearOptions, players: int) -> Problem:
    states, d = options.states, options.d
    rng = np.random.default_rng(options.seed)
    features = _features(rng, states, options.actions, d)
    dynamics = partial(_dynamics, rng, states, d, options.steps)
    return _factored(name, features, players, options.steps, dynamics)


def _dynamics(
    rng: np.random.Generator, states: int, d: int, steps: int | None
) -> tuple[Floats, Floats]:
    """μ and θ. Where each step has its own, its causes lead to other regions too."""
    emission, reward_weights = _emission(rng, states, d), rng.random(d)
    return rng.permutation(emission) if steps else emission, reward_weights


def _stages(dynamics: Callable[[], tuple[Floats, Floats]], count: int) -> tuple[Floats, Floats]:
    transitions, rewards = zip(*(dynamics() for _ in range(count)), strict=True)
    return np.array(transitions), np.array(rewards)


def _factored(
    name: str,
    by_state: Floats,
    players: int,
    steps: int | None,
    dynamics: Callable[[], tuple[Floats, Floats]],
) -> Problem:
    """`dynamics` draws μ and θ: once, or else for each of so many `steps`."""
    states, actions, d = by_state.shape
    features = by_state.reshape(-1, d)
    owner = np.where(np.arange(states) % players == 0, MAX, MIN).astype(np.int8)
    if steps is not None:
        require_table(steps * states, steps * states * actions * states, _SMALLER)
        emissions, reward_weights = _stages(dynamics, steps)
        chances = np.einsum("sad,hdt->hsat", by_state, emissions)
        rewards = np.einsum("sad,hd->hsa", by_state, reward_weights).clip(0, 1)
        return from_arrays(
            chances, rewards, owner=owner, features=by_state, reward_range=(0, 1), name=name
        )
    moves = np.arange(states + 1) * actions, np.tile(np.arange(actions, dtype=np.int32), states)
    space = Space(owner, *moves, range(states), range(actions))
    model = LowRank(space, Start.at(0), features, *dynamics())
    factored = Problem(
        name,
        model,
        Horizon(HORIZON),
        (0.0, 1.0),
        noisy_rewards=False,
        features=features,
        linear=True,
    )
    return factored if states * actions * states > LARGEST_TABLE else as_table(factored)


def as_table(problem: Problem) -> Problem:
    """A finite problem in factored form, multiplied out."""
    model = problem.model
    assert isinstance(model, LowRank)
    space = model.space
    chances = np.zeros((space.choices, space.states))
    for cause, emitted in enumerate(model.emission):
        region = np.flatnonzero(emitted)
        chances[:, region] += model.features[:, cause, None] * emitted[region]
    choice, next_state = np.nonzero(chances)
    state, action = np.divmod(choice, len(space.action_names))
    rewards = model.mean_rewards()
    outcomes = next_state, chances[choice, next_state], rewards[choice]
    rows = Rows(state, action, *outcomes, space.state_names, space.action_names, space.owner)
    return replace(problem, model=Tabular(*build_table(rows), model.start))


def _features(rng: np.random.Generator, states: int, actions: int, d: int) -> Floats:
    """[states, actions, d]."""
    _require_features(states, actions, d)
    spread = np.full(d, max(0.1, _CONCENTRATION / d))
    regional = _REGIONAL_SHARE * rng.dirichlet(spread, (d, actions))
    features = rng.dirichlet(spread, (states, actions))
    features *= 1 - _REGIONAL_SHARE
    features += regional[_regions(states, d)]
    return features


def _require_features(states: int, actions: int, d: int) -> None:
    require_at_most(states, MAX_STATES, "states", _SMALLER)
    require_memory(32 * max(states, d) * (actions + 1) * d, "the features", _SMALLER)


def _emission(rng: np.random.Generator, states: int, d: int) -> Floats:
    """[d, states]. With fewer states than causes, some causes share a state."""
    own = _regions(states, d) == np.arange(d)[:, None] % min(states, d)
    weights = own * rng.uniform(0.5, 1.5, states)
    return weights / weights.sum(axis=1, keepdims=True)


def _regions(states: int, d: int) -> Ints:
    return np.arange(states) * min(states, d) // states
