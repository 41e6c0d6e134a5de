"""The linear algorithms as they run on a simulator with no list of states.

They keep the papers' regression, bonus and choice of move. They depart from the compiled planner
in five ways. Steps always share their data. A long horizon gives way to a discount, so that a
plan is a few sweeps and not one for each step. Some moves are random, since greedy play would
repeat one episode until the next plan. And in an MDP, exploration is scaled by the rewards seen,
and the actions' weights are drawn towards each other.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from gapless._base.archives import shaped
from gapless._base.arrays import Arrays, Floats
from gapless._base.errors import SettingError, StorageError
from gapless._base.streams import Purpose, generator
from gapless.learners.base import GLOBAL, UNCHANGED, Bracket, Learner, Preset
from gapless.learners.linear.feature_maps import (
    DEFAULT_TILINGS,
    FeatureSettings,
    corners,
    default_grid,
    feature_kind,
    require_block,
)
from gapless.learners.linear.fitted.coders import Bumps, Coder, Tiles, Waves
from gapless.learners.linear.fitted.experience import Experience
from gapless.learners.linear.fitted.fits import Domain, Fit, FittedMixture, FittedPolicy
from gapless.learners.linear.fitted.payoffs import Payoffs
from gapless.learners.linear.fitted.reading import Point, Reader
from gapless.learners.linear.fitted.sweeps import Recipe, first_fit, next_fit
from gapless.learners.linear.independent import IndependentSettings, LsviIndependent
from gapless.learners.linear.learner import MIXTURE_BYTES, NO_GUARANTEE, LsviSettings
from gapless.learners.linear.lsvi_phe import LsviPhe, LsviPheSettings
from gapless.learners.linear.lsvi_ucb_pp import LsviUcbPlusPlus, WeightedSettings
from gapless.learners.linear.nash_lsvi import LsviUcb, NashLsvi
from gapless.learners.linear.rlsvi import Rlsvi, RlsviSettings
from gapless.model.features import Box
from gapless.model.prior import PriorKnowledge
from gapless.model.space import MAX, MIN
from gapless.model.turns import Turn

_LONGEST_PASS = 50  # steps; a longer horizon is planned under a discount
_LONGEST_VIEW = 100  # steps, the most that the default discount looks ahead
_MOST_GRID_AXES = 4  # past this, a grid of the default size has only its corners
_WAVES = 128
_EXPLORING = 0.1  # the default beta, as a share of the spread of a target
_ACTION_RIDGE = 20.0  # in moves, since features have length 1; from 10 to 30 did about as well
_ENDED = Point(np.zeros(0, np.float32), (), MAX, over=True)
_FITTED_ONLY = (
    *("plan_discount", "sweeps", "random_moves", "random_episodes"),
    *("adaptive", "action_ridge", "waves"),
)
_COMPILED_ONLY = (
    *("replan_growth", "redraw_growth", "beta_bar", "beta_tilde"),
    *("variance_slack", "monotone", "known_rewards"),
)


def default_features(
    given: FeatureSettings, prior: PriorKnowledge, seed: int, used: dict[str, Any]
) -> tuple[Reader, Coder | None]:
    """The features that the settings choose. What was chosen is noted in `used`."""
    box, glimpse = prior.box, prior.glimpse
    kind = feature_kind(given, prior.features, listed=False)
    function = given.features if kind == "function" else None
    reader = Reader(function, box is not None, glimpse.categories if glimpse else ())
    if box is None:
        assert glimpse is not None
        axes = reader.read(glimpse.turns[0]).numbers.shape[-1]
        box = Box((), np.full(axes, -np.inf), np.full(axes, np.inf))
    else:
        somewhere = np.zeros(len(box.low)).clip(*corners(given, box))
        axes = reader.read(Turn(somewhere, box.actions)).numbers.shape[-1]
    has_grid = any(each is not None for each in (given.grid, given.low, given.high))
    if given.features is None and axes > _MOST_GRID_AXES and not has_grid:
        kind = "fourier"
    used["features"] = kind
    if kind == "function":
        require_block(axes)
        return reader, None
    if kind == "fourier":
        used["waves"] = waves = given.waves or _WAVES
        return reader, Waves.drawn(axes, waves, generator(seed, Purpose.LEARNER))
    ends = np.array(corners(given, box))
    used["grid"] = grid = given.grid or default_grid(axes)
    if kind == "rbf":
        return reader, Bumps.between(ends, grid)
    used["tilings"] = tilings = given.tilings or DEFAULT_TILINGS
    return reader, Tiles.between(ends, grid, tilings)


class FittedLearner(Learner):
    """Dou's Algorithm 3, from which the others differ by their `Recipe`."""

    settings_type: ClassVar[type[LsviSettings]] = LsviSettings
    discounted = generalises = takes_turns = switches_rarely = pooling = True
    after_switch: Literal["keep", "discard"] = "keep"
    follows_greedy: ClassVar[bool] = True
    keeps_lower: ClassVar[bool] = True
    memory: Experience

    def build(self) -> Experience:
        prior, box = self.prior, self.prior.box
        self._is_game = prior.glimpse is not None and prior.glimpse.is_game
        self.settings["planner"] = "fitted"
        reader, coder = default_features(self._given, prior, self.plan.seed, self.settings)
        self.notes.append(NO_GUARANTEE)
        self._domain = Domain(reader, box and box.actions, prior.horizon)
        self._horizon = prior.horizon
        self._adapts = self._setting("adaptive", not self._is_game)
        if self._adapts and self._is_game:
            raise SettingError("adaptive is for problems with one player. Leave it out.")
        self._recipe = self.recipe(*self._objective())
        if coder is not None:
            action_ridge = self._setting("action_ridge", 0.0 if self._is_game else _ACTION_RIDGE)
            self._recipe = self._recipe._replace(action_ridge=action_ridge)
        elif self._given.action_ridge is not None:
            raise SettingError(
                "action_ridge has no effect with a feature function, where all actions already "
                "share their weights. Leave it out."
            )
        self._patience = self._setting("replan_patience", 0.1)
        self._beta_growth = self._setting("beta_growth", 0.0)
        self._random_moves = self._setting("random_moves", 0.2 if self._is_game else 0.0)
        self._random_episodes = self._setting("random_episodes", 0 if self._is_game else 5)
        self._payoffs = Payoffs(*prior.ranges(self.name)[0], self._recipe.discount)
        players = (MAX, MIN) if self._is_game else (MAX,)
        experience = Experience(players, reader.length or 0, by_action=coder is not None)
        fit, self._variances = first_fit(self._recipe, coder, experience, self._radius(0, 0))
        self._fits, self._episodes = [fit], [0]  # the plans that are kept, and what each has played
        self._note_plan(0, 0)
        self._first: Point | None = None
        return experience

    def recipe(self, limits: Floats, discount: float, sweeps: int | None) -> Recipe:
        (low, high), _ = self.prior.ranges(self.name)
        self._unit, value_span = self.value_range()[1], float(np.ptp(limits[0])) or 1.0
        reward_span = min(value_span, max(0.0, high) - min(0.0, low)) or 1.0
        self._noise = math.sqrt(value_span * reward_span) / self._unit
        view = len(limits) if sweeps is None else 1 / (1 - discount)
        spread = math.sqrt(view) if self._adapts else self._noise
        self._beta = self._setting("beta", _EXPLORING * spread)
        # Under a discount of the plan's own, L would steer nothing in an MDP, and estimate nothing.
        self._estimates = discount == self.prior.discount
        sides = 2 if self.keeps_lower and (self._is_game or self._estimates) else 1
        ridge = self._setting("ridge", 0.01)
        return Recipe(limits, discount, sweeps, sides, self.follows_greedy, ridge)

    def see(self, step: int, state: Any, terminated: bool = False) -> Point:
        if self._domain.actions is not None:
            state = Turn(state, self._domain.actions)
        if terminated or not state.actions:
            return _ENDED
        point = self._domain.reader.read(state)
        point.over = step == self._horizon
        return point

    def actions(self, seen: Point) -> Sequence[Hashable]:
        return () if seen.over else seen.actions

    def warm_up(self, seen: Point) -> None:
        """It has nothing to compile."""

    def act(self, step: int, seen: Point, rng: np.random.Generator) -> int:
        if self._random_share and rng.random() < self._random_share:
            return int(rng.integers(len(seen.actions)))
        return self._fits[-1].greedy(step, seen)

    def observe(self, step: int, seen: Point, action: int, reward: float, next_seen: Point) -> int:
        self.memory.add(seen, action, reward, next_seen)
        self._payoffs.add(reward)
        return UNCHANGED

    def end_episode(self) -> int:
        self._episodes[-1] += 1
        self._payoffs.end_episode()
        moves, episodes = len(self.memory), sum(self._episodes)
        # Episodes count too, or a plan that fails at once would last the longest.
        growth = max(moves / max(1, self._planned), episodes / max(1, self._planned_episodes))
        if moves == self._planned or (self._planned and growth < 1 + self._patience):
            return UNCHANGED
        recipe = self._recipe.hoping(self._payoffs.ceiling()) if self._adapts else self._recipe
        rng = generator(self.plan.seed, Purpose.LEARNER, moves)
        known = self._fits[-1], self._variances, self.memory
        fit, self._variances = next_fit(recipe, *known, self._radius(moves, episodes), rng)
        if self.settings.get("mixture"):
            self._fits, self._episodes = [*self._fits, fit], [*self._episodes, 0]
        else:
            self._fits = [fit]
        self._note_plan(moves, episodes)
        return GLOBAL

    def q_bounds(self, step: int, seen: Point) -> tuple[Floats | None, Floats]:
        fit, limits = self._fits[-1], self._recipe.limits
        values = np.array([fit.values(step, seen, side) for side in range(fit.sides)], np.float64)
        layer = min(step, len(limits) - 1)
        values = (values + fit.centres[layer, :, None]).clip(*limits[layer])
        return values[1] if fit.sides > 1 else None, values[0]

    def value_bracket(self, seen: None) -> Bracket:
        """At the first state that it has seen."""
        if not self._estimates or self._recipe.draws or not self._planned:
            return None, None
        first = self._first = self._first or self.memory.first_point()
        lower, upper = self.q_bounds(0, first)
        if self.follows_greedy:
            best = self._fits[-1].greedy(0, first)
            return None if lower is None else float(lower[best]), float(upper[best])
        pick = np.max if first.player == MAX else np.min
        return None if lower is None else float(pick(lower)), float(pick(upper))

    def policy(self) -> FittedPolicy:
        """In a game it has no bonus, which would seek out the very states that it knows least."""
        fit = self._fits[-1]
        return FittedPolicy(fit.without_bonus() if self._is_game else fit, self._domain)

    def behaviour(self) -> FittedPolicy:
        return FittedPolicy(self._fits[-1], self._domain, self._random_share)

    def mixture(self) -> FittedMixture | None:
        if not self.settings.get("mixture"):
            return None
        return FittedMixture(self._fits, list(self._episodes), self._domain)

    def saved(self) -> Arrays:
        arrays = self.memory.arrays("learner.experience")
        for number, fit in enumerate(self._fits):
            arrays |= fit.arrays(f"learner.fit{number}")
        arrays |= {f"learner.variances{side:+}": each for side, each in self._variances.items()}
        counts = np.array([self._planned, self._planned_episodes, *self._episodes])
        return arrays | self._payoffs.arrays("learner.payoffs") | {"learner.counts": counts}

    def restore(self, saved: Arrays) -> None:
        length, now = saved["learner.experience.numbers"].shape[1], self._domain.reader.length
        if length != now:
            raise StorageError(
                f"The features have {now} numbers, and had {length} when this was saved. Nothing "
                "was changed. Put them back, or choose another folder."
            )
        self.memory.restore("learner.experience", saved)
        self._payoffs.restore("learner.payoffs", saved)
        moves, episodes, *self._episodes = saved["learner.counts"].tolist()
        self._note_plan(moves, episodes)
        kept = range(len(self._episodes))
        self._fits = [Fit.restored(f"learner.fit{number}", saved, length) for number in kept]
        for side, blank in self._variances.items():
            key = f"learner.variances{side:+}"
            self._variances[side] = shaped(saved[key], np.float32, None, blank.shape[1])

    def _note_plan(self, moves: int, episodes: int) -> None:
        """The share of random moves changes only with the plan, as any policy does."""
        self._planned, self._planned_episodes = moves, episodes
        early = min(1.0, self._random_episodes / (episodes + 1)) ** 2
        self._random_share = max(self._random_moves, early)

    def _radius(self, moves: int, episodes: int) -> float:
        unit = self._payoffs.typical(moves) if self._adapts else self._unit
        return unit * self._beta * math.sqrt(1 + self._beta_growth * math.log1p(episodes))

    def _setting(self, name: str, default: Any) -> Any:
        return self.setting(name, paper=default, practical=default)

    def _objective(self) -> tuple[Floats, float, int | None]:
        """The value range of each layer, the discount, and the sweeps of a plan."""
        prior, horizon = self.prior, self.prior.horizon
        (low, high), values = prior.ranges(self.name)
        view = min(_LONGEST_VIEW, horizon or _LONGEST_VIEW)
        discount = self._setting("plan_discount", 1.0 if view <= _LONGEST_PASS else 1 - 1 / view)
        if horizon and discount == 1:
            if self._given.sweeps is not None:
                raise SettingError(
                    "sweeps has no effect on a plan that sweeps once for each step. Leave it out, "
                    "or set plan_discount below 1."
                )
            return np.column_stack(values)[:-1], prior.discount, None
        discount = min(discount, prior.discount)
        bottom = max(values.bottom.min(), min(0.0, low) / (1 - discount))
        top = min(values.top.max(), max(0.0, high) / (1 - discount))
        return np.array([[bottom, top]]), discount, self._setting("sweeps", 25)


class FittedPlusPlus(FittedLearner):
    """Zhang's Algorithm 1, with each move weighted by the variance that the last plan found."""

    settings_type = WeightedSettings
    follows_greedy = False

    def recipe(self, limits: Floats, discount: float, sweeps: int | None) -> Recipe:
        recipe = super().recipe(limits, discount, sweeps)
        self.after_switch = "keep" if self._setting("keep_episodes", False) else "discard"
        floor = self._setting("variance_floor", 0.2 * self._noise**2)
        self._setting("mixture", self._mixture_fits())
        return recipe._replace(variance_floor=floor * self._unit**2)

    def _mixture_fits(self) -> bool:
        """Only on a Box is the number of actions, and so a plan's size, known beforehand."""
        used, (reader, actions, _) = self.settings, self._domain
        if actions is None:
            return False
        length = reader.length or 0
        size = used.get("waves") or used.get("tilings", 1) * used.get("grid", 0) ** length or length
        patience, plans = self._setting("replan_patience", 0.1), float(self.plan.episodes)
        if patience:
            plans = min(plans, 1 + math.log(self.plan.steps * plans) / math.log1p(patience))
        rows = 1 if reader.function else len(actions) + 1
        return bool(4 * rows * size * (size + 2 * _LONGEST_PASS) * plans <= MIXTURE_BYTES)


class FittedIndependent(FittedLearner):
    """Dou's Algorithm 4."""

    settings_type = IndependentSettings
    self_play = follows_greedy = keeps_lower = False

    def recipe(self, limits: Floats, discount: float, sweeps: int | None) -> Recipe:
        observes = self._setting("opponent_model", "observed") == "observed"
        return super().recipe(limits, discount, sweeps)._replace(observes_min=observes)


class FittedRlsvi(FittedLearner):
    """One draw of the noise serves all the sweeps of a plan."""

    settings_type = RlsviSettings
    keeps_lower = False

    def recipe(self, limits: Floats, discount: float, sweeps: int | None) -> Recipe:
        return super().recipe(limits, discount, sweeps)._replace(draws=1)


class FittedPhe(FittedLearner):
    settings_type = LsviPheSettings

    def recipe(self, limits: Floats, discount: float, sweeps: int | None) -> Recipe:
        recipe = super().recipe(limits, discount, sweeps)
        return recipe._replace(draws=self._setting("draws", 4))


FITTED: dict[type[Learner], type[FittedLearner]] = {
    NashLsvi: FittedLearner,
    LsviUcb: FittedLearner,
    LsviUcbPlusPlus: FittedPlusPlus,
    LsviIndependent: FittedIndependent,
    Rlsvi: FittedRlsvi,
    LsviPhe: FittedPhe,
}


def uses_fitted(settings: LsviSettings, preset: Preset, *, fitted: bool, compiled: bool) -> bool:
    """Which planner the settings call for, of those that the problem allows."""

    def given(names: Sequence[str]) -> list[str]:
        return [name for name in names if getattr(settings, name, None) is not None]

    is_fourier = isinstance(settings.features, str) and settings.features == "fourier"
    for_fitted = given(_FITTED_ONLY) + ["features=fourier"] * is_fourier
    for_compiled = ["the paper preset"] * (preset == "paper") + given(_COMPILED_ONLY)
    for_compiled += ["pool_steps=false"] * (settings.pool_steps is False)
    if settings.planner is not None:
        wanted = for_fitted if settings.planner == "fitted" else for_compiled
        wanted.append(f"planner={settings.planner}")
    if for_fitted and not fitted:
        raise SettingError(
            f"{for_fitted[0]} has no effect here: it is for simulators whose states cannot be "
            "listed. Leave it out."
        )
    if for_compiled and not compiled:
        raise SettingError(
            f"{for_compiled[0].removeprefix('the ')} has no effect here: it needs a horizon, and "
            "states that are listed or lie in a Box with no mask. Leave it out."
        )
    if for_fitted and for_compiled:
        raise SettingError(
            f"{for_fitted[0]} belongs to the fitted planner, and {for_compiled[0]} to the "
            "compiled one. Leave out one of the two."
        )
    return fitted and not for_compiled
