"""What a learner or a certificate may know before it sees any data. It holds no probabilities."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gapless._base.arrays import Floats, Ints, Range, constant, groups, offsets
from gapless._base.errors import ProblemError, SettingError
from gapless._base.limits import require_memory
from gapless._base.options import problem_option
from gapless.model.features import Box, Interpolation
from gapless.model.nodes import Nodes
from gapless.model.objective import BoundedTotal, Horizon, Learnable
from gapless.model.space import Space, Start
from gapless.model.turns import Glimpse

FROM_PATHS = "from the table's best and worst paths"


class ValueRange(NamedTuple):
    """For each step, a range that holds 0 and every possible return from there on."""

    bottom: Floats  # [horizon + 1], or [1] under discounting
    top: Floats

    @staticmethod
    def of_rewards(rewards: Range, objective: Learnable) -> "ValueRange":
        assert not isinstance(objective, BoundedTotal)  # whose moves have no limit
        moves_left = objective.moves_left()
        return ValueRange(min(0.0, rewards[0]) * moves_left, max(0.0, rewards[1]) * moves_left)


class Support(NamedTuple):
    """Which outcomes each choice can have. It says nothing of their chances."""

    first: Ints  # int64 [choices + 1]
    next_state: Ints  # int32 [outcomes], ascending within a choice
    least: Floats  # [outcomes], of the rewards that go with that next state
    most: Floats
    move: Ints  # int64 [outcomes], ascending: choice · states + next state
    states: int

    @staticmethod
    def of(space: Space, choice: Ints, next_state: Ints, least: Floats, most: Floats) -> "Support":
        """The support of rows in any order, of which several may have the same next state."""
        move, outcome = np.unique(choice * np.int64(space.states) + next_state, return_inverse=True)
        lowest, highest = np.full((2, len(move)), [[np.inf], [-np.inf]])
        np.minimum.at(lowest, outcome, least)
        np.maximum.at(highest, outcome, most)
        first = np.searchsorted(move, np.arange(space.choices + 1) * space.states)
        arrays = first, (move % space.states).astype(np.int32), lowest, highest, move
        return Support._make([*map(constant, arrays), space.states])

    @staticmethod
    def unknown() -> "Support":
        """An empty support, which stands for None in compiled code."""
        kinds = np.int64, np.int32, np.float64, np.float64, np.int64
        return Support._make([*(constant(np.zeros(0, kind)) for kind in kinds), 0])

    def paying(self, rewards: Range) -> "Support":
        """The same next states, each with any reward in a range."""
        least, most = (constant(np.full(len(self.move), end)) for end in rewards)
        return self._replace(least=least, most=most)

    def find(self, choice: Ints | int, next_state: Ints | int) -> Ints:
        """Each move's outcome, or -1 where the support has none."""
        move = choice * np.int64(self.states) + next_state
        outcome = np.minimum(self.move.searchsorted(move), len(self.move) - 1)
        return np.where(self.move[outcome] == move, outcome, -1)


@dataclass(frozen=True, eq=False)
class PriorKnowledge:
    objective: Learnable
    states: Nodes | Box | None  # None where no learner could tell states or actions apart
    start: Start | None  # None where the start distribution is not declared
    reward_range: Range | None
    value_range: ValueRange | None
    value_range_source: str  # in words, for the output
    noisy_rewards: bool  # False only if (state, action, next state) fixes the reward
    features: Floats | Interpolation | None  # the problem's own
    support: Support | None = None  # only where the user has asked to rely on it
    # Where the problem is declared linear: how widely one state and action's reward can vary.
    linear_noise: float | None = None
    glimpse: Glimpse | None = None  # for a learner that takes turns
    depends_on_step: bool = False  # the dynamics do
    deterministic: bool = False  # declared: each move has one next state, though none is named
    # A run that an earlier release finished keeps its policy, which that release's sets chose.
    earlier_sets: bool = False

    @property
    def is_settled_by_one_try(self) -> bool:
        """Whether nothing is left to estimate once each move has been made."""
        return self.deterministic and not self.noisy_rewards and self.start is not None

    @property
    def horizon(self) -> int | None:
        return self.objective.steps if isinstance(self.objective, Horizon) else None

    @property
    def discount(self) -> float:
        """1 for a plain horizon."""
        return self.objective.discount

    @property
    def nodes(self) -> Nodes | None:
        return self.states if isinstance(self.states, Nodes) else None

    @property
    def box(self) -> Box | None:
        return self.states if isinstance(self.states, Box) else None

    def finite_nodes(self, user: str) -> Nodes:
        if self.nodes is None:
            raise ProblemError(
                f"{user} needs a problem whose states can be listed. "
                "Use a linear algorithm, such as lsvi-ucb."
            )
        return self.nodes

    def ranges(self, user: str) -> tuple[Range, ValueRange]:
        if self.reward_range is None or self.value_range is None:
            raise ProblemError(
                f"{user} needs to know how large a reward can be. Declare it, as in "
                f"{problem_option('reward_range', (0, 1))}."
            )
        return self.reward_range, self.value_range


class BaseModels(NamedTuple):
    """The known models P_j of a linear mixture MDP, whose transitions are Σ θ_j·P_j.

    θ is split into blocks of `size`, and each choice depends on one block.
    """

    block: Ints  # int32 [choices]
    first_term: Ints  # int64 [choices + 1]
    model: Ints  # int32 [terms], j within the block
    next_state: Ints  # int32 [terms]
    mass: Floats  # [terms], P_j(next state | choice)
    size: int

    def read_only(self) -> "BaseModels":
        block, first_term, model, next_state, mass = map(constant, self[:-1])
        return BaseModels(block, first_term, model, next_state, mass, self.size)

    @staticmethod
    def from_array(space: Space, models: Any) -> "BaseModels":
        """The models in an array of the shape `[j, s, a, s']`."""
        states = len(space.state_names)
        expected = states, len(space.action_names), states
        if space.stage is not None:
            raise SettingError("base_models cannot be given for a table that depends on the step.")
        if not (
            isinstance(models, np.ndarray)
            and models.dtype.kind in "biuf"
            and models.shape[1:] == expected
            and models.size
            and np.isfinite(models).all()
        ):
            raise SettingError(
                "base_models must be an array of finite numbers, with the shape "
                f"(d, {states}, {expected[1]}, {states}): model, state, action, next state."
            )
        by_choice = models[:, groups(space.first_choice), space.action].swapaxes(0, 1)
        choice, model, next_state = np.nonzero(by_choice)
        return BaseModels(
            np.zeros(space.choices, np.int32),
            offsets(np.bincount(choice, minlength=space.choices)),
            model.astype(np.int32),
            next_state.astype(np.int32),
            by_choice[choice, model, next_state].astype(np.float64),
            len(models),
        )

    @staticmethod
    def tabular(space: Space) -> "BaseModels":
        """One model for each (state, action, next state), of which any table is a mixture."""
        remedy = "Give base_models, or use kl-vi."
        require_memory(8 * space.choices * space.states**2, "one model for each outcome", remedy)
        next_state = np.tile(np.arange(space.states, dtype=np.int32), space.choices)
        return BaseModels(
            np.arange(space.choices, dtype=np.int32),
            np.arange(space.choices + 1) * space.states,
            next_state,
            next_state,
            np.ones(len(next_state)),
            space.states,
        )
