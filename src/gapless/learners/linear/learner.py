"""The Python side that the least-squares learners share.

The papers take rewards in [0, 1]. Others are measured in units of (width of the value range)/N, and
never shifted, as that changes the best policy wherever an episode can end early. The `practical`
radii are far below the theorems', and without `beta_growth` a run can give up on the best move.
"""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from gapless._base.archives import changing_arrays
from gapless._base.arrays import Arrays, Floats, Ints, constant
from gapless._base.limits import require_memory
from gapless._base.settings import Settings
from gapless.learners.base import Bracket, Learner, Memory, Seen
from gapless.learners.linear.feature_maps import (
    FeatureSettings,
    box_basis,
    feature_kind,
    listed_features,
    longest_length,
)
from gapless.learners.linear.lsvi import History, Lsvi, Schedule
from gapless.learners.linear.policies import Greedy, Observer, PlanMixture, detached, greedy_policy
from gapless.learners.linear.q_function import (
    LOWER,
    UPPER,
    Cache,
    Plans,
    QFunction,
    Rule,
    place_of,
    read_state,
)
from gapless.model.features import ListedStates, Precomputed, States, UnlistedStates
from gapless.model.nodes import Nodes
from gapless.model.ridge import FEWER_FEATURES, fresh_factors

# Each plan goes through the whole history, which on unlisted states never stops growing. On listed
# states there is no such wait: where each plan uncovers one new path, it would stall exploration.
# But in a large block some det Σ doubles in nearly every episode, and a plan there is dear.
_PATIENCE = 0.1
_LARGE_BLOCK = 256
NO_GUARANTEE = (
    "No guarantee applies: the problem need not be linear in these features, so the estimates "
    "are not bounds."
)
MIXTURE_BYTES = 1e9  # past this, in the worst case, the mixture is kept only on request


Radius = Annotated[float, Field(ge=0, le=1e30)]


class RegressionSettings(Settings):
    beta: Radius | None = Field(None, description="the bonus is beta times the width")
    beta_growth: Radius | None = Field(None, description="beta² grows by this × log(episodes + 1)")
    ridge: float | None = Field(None, ge=1e-12, le=1e12)
    replan_growth: Radius | None = Field(None, description="1 waits for det Σ to double")
    replan_patience: Radius | None = Field(None, description="the share of more data to wait for")


class LsviSettings(FeatureSettings, RegressionSettings):
    pool_steps: bool | None = Field(None, description="fit every step on the data of all steps")
    planner: Literal["fitted", "compiled"] | None = None
    plan_discount: float | None = Field(None, gt=0, le=1, description="1 plans for each step")
    sweeps: int | None = Field(None, ge=1, le=10**6, description="of a plan under a discount")
    random_moves: float | None = Field(None, ge=0, le=1, description="their share, in learning")
    random_episodes: int | None = Field(None, ge=0, description="after these, random moves fade")
    adaptive: bool | None = Field(None, description="scale exploration by the rewards seen")
    action_ridge: float | None = Field(
        None, ge=0, le=1e6, description="draws the actions' weights towards their mean"
    )


class FeatureLearner(Learner):
    """A learner that sees states through the features that its settings choose."""

    generalises = True

    @property
    def horizon(self) -> int:
        return self.prior.horizon or 0

    @property
    def is_game(self) -> bool:
        return self.prior.nodes is not None and self.prior.nodes.space.is_game

    @cached_property
    def states(self) -> States:
        """The features, before any state has been stored."""
        if self.prior.nodes is None:
            return UnlistedStates.of(self._observer.basis, len(self._observer.actions))
        given, own = self._given.features, self.prior.features
        features = listed_features(self._feature_kind, given, own, self.nodes.space)
        return ListedStates.of(self.nodes, *features)

    @property
    def dimension(self) -> int:
        blocks, size = self.states.shape
        return blocks * size

    def table_features(self) -> tuple[Ints, Floats] | None:
        if isinstance(self.states, ListedStates) and self._feature_kind != "one-hot":
            return self.states.block, self.states.vectors
        return None

    def pools(self, obstacle: str | None = None) -> int:
        """How many Σ there are. An `obstacle` is a reason why steps cannot share one."""
        return 1 if self.pools_steps(paper=False, obstacle=obstacle) else self.horizon

    @cached_property
    def _feature_kind(self) -> str:
        kind = feature_kind(self._given, self.prior.features, self.prior.nodes is not None)
        self.settings["features"] = kind
        return kind

    @cached_property
    def _observer(self) -> Observer:
        box, kind = self.prior.box, self._feature_kind
        assert box is not None
        basis = box_basis(kind, self._given, self.prior.features, box)
        for name in ("grid", "tilings"):
            if hasattr(basis, name):
                self.settings[name] = getattr(basis, name)
        if kind != "own":
            self.notes.append(NO_GUARANTEE)
        return Observer(basis, box.actions, self._given.features if kind == "function" else None)


class LsviLearner(FeatureLearner):
    """A learner whose memory has a field `lsvi`."""

    keeps_lower: ClassVar[bool] = True
    history_columns: ClassVar[int] = 1

    def rule(
        self,
        radius: Floats,
        *,
        follows_greedy: bool,
        monotone: bool = False,
        rewards: Floats | None = None,
    ) -> Rule:
        """`radius` holds that of U and that of L, at the step with most at stake."""
        values, unit = self.value_range()
        return Rule(
            radius=constant(radius * step_shares(self)),
            limits=constant(np.column_stack(values)[:-1] / unit),
            rewards=constant(np.zeros(0) if rewards is None else rewards),
            monotone=monotone,
            follows_greedy=follows_greedy,
            literal=self.plan.preset == "paper",
        )

    def assemble(
        self, rule: Rule, ridge: float, schedule: Schedule, keeps_all: bool, draws: int = 1
    ) -> Lsvi:
        (blocks, size), pools = self.states.shape, len(schedule.ratios)
        factors = fresh_factors((pools, blocks), size, ridge)
        require_memory(48 * self.horizon * blocks * draws * size, "the weights", FEWER_FEATURES)
        weights = np.zeros((1, self.horizon, blocks, 2 * draws, size))
        counts = np.zeros((2, 1), np.int64)
        plans = Plans(weights, factors[None].copy(), counts[0], counts[1], keeps_all)
        cache = Cache.empty(self.states, Cache.layers(self.prior.nodes))
        return Lsvi(
            QFunction(self.states, rule, plans, cache),
            History.empty(pools, self.history_columns, size),
            schedule,
            factors,
            np.zeros((pools, blocks, size)),
            np.zeros((pools, blocks, 2, size)),
            np.zeros((2, size)),
            constant(self._sweeps(rule.monotone and not keeps_all)),
            self.value_range()[1],
            self.prior.discount,
        )

    def reserve(self, steps: int) -> None:
        lsvi = self.memory.lsvi
        states = lsvi.q.states.with_room(steps)
        q = lsvi.q._replace(states=states, cache=lsvi.q.cache.covering(states))
        # The spare entry is for a transition that waits for the opponent's reply.
        entries = min(int(lsvi.history.used[0]) + steps + 1, self.most_entries)
        lsvi = lsvi._replace(q=q, history=lsvi.history.with_room(entries))
        self.memory = self.memory._replace(lsvi=lsvi)

    @cached_property
    def most_entries(self) -> int:
        """How many kinds of transition the history can ever hold."""
        if self.prior.nodes is None:
            return 2**62
        pools, blocks = self.memory.lsvi.factors.shape[:2]
        return (self.nodes.space.states + self.nodes.space.choices) * pools * blocks

    def see(self, step: int, state: Any, terminated: bool = False) -> Seen:
        if self.prior.nodes is not None:
            return super().see(step, state, terminated)
        return self._observer.see(state, bool(terminated), step == self.horizon)

    def actions(self, seen: Seen) -> Sequence[Hashable]:
        if self.prior.nodes is not None:
            return super().actions(seen)
        return () if seen.over else self._observer.actions

    def q_bounds(self, step: int, seen: Seen) -> tuple[Floats | None, Floats]:
        values = np.zeros((len(self.actions(seen)), 2))
        read_state(self.memory.lsvi.q, step, seen, values)
        values *= self.memory.lsvi.unit
        return values[:, LOWER] if self.keeps_lower else None, values[:, UPPER]

    def value_bracket(self, seen: Seen) -> Bracket:
        lsvi, upper, lower = self.memory.lsvi, 0.0, 0.0
        if self.actions(seen):
            upper, lower, _ = read_state(lsvi.q, 0, seen, np.zeros((0, 2)))
        return lower * lsvi.unit if self.keeps_lower else None, upper * lsvi.unit

    def policy(self) -> Greedy:
        return greedy_policy(self.memory.lsvi.q, self.domain)

    @property
    def domain(self) -> Nodes | Observer:
        """What a policy needs in order to take states by the user's names."""
        return self._observer if self.prior.nodes is None else self.nodes

    def _sweeps(self, needed: bool) -> Ints:
        if not needed:
            return np.zeros((self.horizon, 2), np.int64)
        space = self.nodes.space
        if space.stage is None:
            return np.tile([0, space.states], (self.horizon, 1))
        first = np.searchsorted(space.stage, np.arange(self.horizon + 1) * len(space.state_names))
        return np.column_stack([first[:-1], first[1:]])


class MixtureLearner(LsviLearner):
    """A learner that can store every plan, to return the mixture of its past policies.

    It has the settings `mixture` and `variance_floor`, whose inverse limits a sample's weight.
    """

    def reserve(self, steps: int) -> None:
        super().reserve(steps)
        lsvi = self.memory.lsvi
        if lsvi.q.plans.keeps_all:
            made = int(lsvi.q.plans.latest[0])
            spent = made * math.log1p(lsvi.schedule.growth)
            left = self._most_log_growth(lsvi.schedule.samples_so_far + steps) - spent
            plans = made + 1 + lsvi.schedule.most_plans(steps, max(0.0, left))
            self.memory = self._with_plans(lsvi.q.plans.with_room(plans))

    def mixture(self) -> PlanMixture | None:
        if not self.settings["mixture"]:
            return None
        plans = self._plans_made()
        frozen = plans._replace(episodes=plans.episodes.copy(), latest=plans.latest.copy())
        return PlanMixture(detached(self.memory.lsvi.q, frozen), self.domain)

    def saved(self) -> Arrays:
        return changing_arrays(self._with_plans(self._plans_made()), "learner")

    def _plans_made(self) -> Plans:
        plans = self.memory.lsvi.q.plans
        return plans.part(0, place_of(plans, plans.latest[0]))

    def _with_plans(self, plans: Plans) -> Memory:
        lsvi = self.memory.lsvi
        return self.memory._replace(lsvi=lsvi._replace(q=lsvi.q._replace(plans=plans)))

    def keeps_plans(self, rule: Rule, schedule: Schedule) -> bool:
        # With no table to hold a running minimum, it is taken over the stored plans.
        return self._keeps_mixture(schedule) or (rule.monotone and self.prior.nodes is None)

    def _keeps_mixture(self, schedule: Schedule) -> bool:
        plans = schedule.most_plans(self.plan.steps, self._most_log_growth(self.plan.steps))
        numbers = self.dimension * (2 * self.horizon + len(schedule.ratios) * self.states.shape[1])
        fits = 8 * numbers * plans <= MIXTURE_BYTES
        if not fits and self._given.mixture is None:
            self.notes.append(
                "The mixture of past policies is not kept, since it might pass "
                f"{MIXTURE_BYTES / 1e9:g} GB. To keep it, set mixture=true."
            )
        return self.setting("mixture", paper=fits, practical=fits)

    def _most_log_growth(self, steps: int) -> float:
        """Limits Σ log(det Σ / det ridge·I), by the mean of all the eigenvalues."""
        eigenvalues = self.dimension * (1 if self.settings["pool_steps"] else self.horizon)
        trace = steps * self._longest_feature**2 / self.settings["variance_floor"]
        return eigenvalues * math.log1p(trace / (eigenvalues * self.settings["ridge"]))

    @cached_property
    def _longest_feature(self) -> float:
        if isinstance(self.states, ListedStates):
            return longest_length(self.states.vectors)
        return math.inf if isinstance(self.states.basis, Precomputed) else 1.0


def replan_schedule(
    learner: Learner, pools: int, paper_growth: float = 0.0, beta_growth: float = 0.25
) -> Schedule:
    """Read the settings that decide when to plan again, and set `switches_rarely` by them."""
    is_dear = isinstance(learner, LsviLearner) and learner.states.shape[1] > _LARGE_BLOCK
    patience = _PATIENCE if learner.prior.nodes is None or is_dear else 0.0
    schedule = Schedule.fresh(
        pools,
        learner.setting("replan_growth", paper=paper_growth, practical=1.0),
        learner.setting("replan_patience", paper=0.0, practical=patience),
        learner.setting("beta_growth", paper=0.0, practical=beta_growth),
    )
    learner.switches_rarely = schedule.growth > 0 or schedule.patience > 0
    return schedule


def noise_scale(learner: Learner) -> float:
    """A guess at the spread of a target: the geometric mean of the value and the reward range.

    In the papers' units it is √N where every step may pay, and N where one reward decides all.
    """
    (low, high), _ = learner.prior.ranges(learner.name)
    reward_span = (max(0.0, high) - min(0.0, low)) / learner.value_range()[1]
    horizon = learner.prior.horizon or 1
    return math.sqrt(horizon * min(horizon, max(1.0, reward_span)))


def step_shares(learner: Learner) -> Floats:
    """[steps, 1]: each step's share of the bonus. The paper's value range makes them all 1."""
    values, unit = learner.value_range()
    return ((values.top - values.bottom)[:-1, None] / (unit * (len(values.top) - 1))) ** 0.5
