"""The forms in which a problem's dynamics can be held.

`Tabular`    every outcome, with its probability
`LowRank`    a linear MDP or game on listed states, by its factors
`Continuum`  a linear MDP on [0, 1], by its factors
`Sampled`    a simulator whose states are listed
`Unlisted`   a simulator whose states are not, though they may be discovered as they are met
`Harness`    the user's own function, which plays a whole episode
`Outline`    states and actions, and nothing that could be played

In the two linear forms, a move draws a *cause* j with probability φ_j(s, a), and then a next state
from that cause's own distribution μ_j. So P(s′ | s, a) = φ(s, a)ᵀμ(s′), and the reward is φᵀθ.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field

from gapless._base.arrays import Floats, Range, groups, offsets, weighted_sum
from gapless._base.limits import MAX_STATES
from gapless._base.settings import Settings
from gapless.model.features import Box, Interpolation
from gapless.model.nodes import Nodes, require_layers
from gapless.model.prior import Support
from gapless.model.space import Cap, Space, Start
from gapless.model.table import Table

DEFAULT_CAP = 100_000  # states, where they are discovered


class Simulator(Protocol):
    """A problem that is played in Python. States and actions go by the user's names."""

    def reset(self, seed: int) -> Any:
        """Begin an episode whose chance depends on `seed` alone, and return its first state."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Return the next state, the reward, and whether the episode ended or was cut short."""


@dataclass(frozen=True, eq=False)
class ActionBox:
    """Continuous actions: the arrays from `low` to `high`."""

    low: Floats
    high: Floats


class UnlistedSimulator(Simulator, Protocol):
    """With no list of states, it must say for itself what can be done where it stands."""

    def legal_actions(self) -> Sequence[Hashable] | ActionBox | None:
        """The legal actions now, or None if any may be tried."""

    def observation(self) -> object:
        """The state as a user's own policy expects it."""

    def player(self) -> int:
        """Whose turn it is: MAX or MIN."""


@dataclass(frozen=True)
class Discovery:
    """States that come up again, so that they can be listed as they are met."""

    cap: Cap
    game: bool


class Determinism(Settings):
    """What a user can declare of any table or simulator."""

    # Each move has one outcome. True also promises one start, where none is given.
    deterministic: bool | Literal["moves"] = False


class SimulatorOptions(Determinism):
    """What a user can declare of any simulator."""

    fixed_rewards: bool | None = None  # (state, action, next state) fixes the reward
    hidden: bool | None = None  # the observation leaves out a part of the state
    pauses: bool = False  # play that is cut short before the horizon could have gone on
    same_draws: bool = False  # random numbers that no seed changes are a part of the problem
    max_states: int | None = Field(None, gt=0, le=MAX_STATES)

    def discovery(self, actions: int, game: bool = False) -> Discovery:
        states = self.max_states or DEFAULT_CAP
        return Discovery(Cap(states, states * actions, self.deterministic is True), game)

    def declarations(self) -> dict[str, Any]:
        """As fields of a `Problem`."""
        fixed = bool(self.deterministic) if self.fixed_rewards is None else self.fixed_rewards
        return {
            "noisy_rewards": not fixed,
            "deterministic": bool(self.deterministic),
            "hidden": bool(self.hidden),
            "pauses": self.pauses,
            "same_draws": self.same_draws or (self.deterministic is True and fixed),
        }


@dataclass(frozen=True, eq=False)
class Tabular:
    space: Space
    table: Table
    start: Start
    simulator: Callable[[], Simulator] | None = None  # the one that the table was read from
    kind: ClassVar[str] = "a table"

    @cached_property
    def support(self) -> Support:
        table = self.table
        choice = groups(table.first_outcome)
        return Support.of(self.space, choice, table.next_state, table.reward, table.reward)


@dataclass(frozen=True, eq=False)
class LowRank:
    """Each state has every action, and any state can follow any move."""

    space: Space
    start: Start
    features: Floats  # [choices, d], φ
    emission: Floats  # [d, states], μ
    reward_weights: Floats  # [d], θ
    kind: ClassVar[str] = "a linear model too large for a table"

    def mean_rewards(self) -> Floats:
        return weighted_sum(self.features, self.reward_weights)

    def nodes(self, horizon: int) -> Nodes:
        states, first = self.space.states, self.start.states
        require_layers(horizon * states, horizon * self.space.choices)
        later = np.tile(np.arange(states, dtype=np.int32), horizon)
        sizes = np.r_[len(first), np.full(horizon, states)]
        return Nodes(self.space, horizon, offsets(sizes), np.concatenate([first, later]))


@dataclass(frozen=True, eq=False)
class Continuum:
    """Each μ_j is uniform between neighbouring knots. All steps share a *stage*, or none do."""

    features: Interpolation
    emission: Floats  # [stages, d, knots − 1], the chance of each cell between two knots
    reward_weights: Floats  # [stages, d]
    start: float
    steps: int | None = None  # how many there are, if each has its own stage
    kind: ClassVar[str] = "a linear model with continuous states"

    def at(self, step: int) -> tuple[Floats, Floats]:
        """μ and θ."""
        stage = step if self.steps else 0
        return self.emission[stage], self.reward_weights[stage]

    @property
    def box(self) -> Box:
        return Box(range(self.features.knots.shape[1]), np.zeros(1), np.ones(1))


@dataclass(frozen=True, eq=False)
class Sampled:
    space: Space
    start: Start | None  # None where it is not declared
    simulator: Callable[[], Simulator]
    support: Support | None = None  # its rewards are unlimited
    can_be_set: bool = False  # to any state, by its simulator's `set_state(number)`
    kind: ClassVar[str] = "a simulator"


@dataclass(frozen=True, eq=False)
class Unlisted:
    box: Box | None  # None unless states are vectors and actions can be listed
    simulator: Callable[[], UnlistedSimulator]
    discovery: Discovery | None = None
    game: bool = False  # it says whose turn it is
    draws_seat: bool = False  # max is one player, drawn for each episode, and min is all the others
    categories: Sequence[int] = ()  # of an observation's numbers, as in `Glimpse`
    kind: ClassVar[str] = "a simulator whose states cannot be listed"


@dataclass(frozen=True, eq=False)
class Harness:
    run: Callable[..., Any]  # of a policy and a seed, or with a `batch`, a list of seeds
    batch: int | None = None  # the most seeds in one call
    binary: bool = False  # declared: each return is 0 or 1
    ranges: Mapping[str, Range] = field(default_factory=dict)  # declared, for each metric
    kind: ClassVar[str] = "a harness"


@dataclass(frozen=True, eq=False)
class Outline:
    """Any action may lead anywhere."""

    space: Space
    start: Start | None
    kind: ClassVar[str] = "only a list of states and actions"


Model = Tabular | LowRank | Continuum | Sampled | Unlisted | Harness | Outline
Finite = Tabular | LowRank  # any policy can be evaluated exactly
Listed = Finite | Sampled | Outline
