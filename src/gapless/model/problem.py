"""A problem: an MDP or a two-player turn-based zero-sum game, with an objective."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gapless._base.arrays import Flags, Floats, Range, constant
from gapless._base.errors import GaplessError, ProblemError, SettingError
from gapless._base.options import option, problem_option
from gapless._base.settings import checked_range
from gapless.model.features import Interpolation
from gapless.model.final_values import FinalValues
from gapless.model.graph import (
    always_ends,
    discounted_extremes,
    episodic_extremes,
    longest_path,
    reachable_nodes,
    total_extremes,
)
from gapless.model.models import (
    Continuum,
    Finite,
    Harness,
    Listed,
    LowRank,
    Model,
    Outline,
    Sampled,
    Simulator,
    Tabular,
    Unlisted,
)
from gapless.model.nodes import Nodes
from gapless.model.objective import (
    Average,
    BoundedTotal,
    Discounted,
    Horizon,
    Learnable,
    Objective,
    Total,
    Unposed,
    objective_of,
    suggested,
)
from gapless.model.prior import FROM_PATHS, BaseModels, PriorKnowledge, Support, ValueRange
from gapless.model.space import Names, Space, Start
from gapless.model.table import Rows, Table, build_table, has_noisy_rewards, table_rows


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """An MDP or a two-player turn-based zero-sum game, with the objective to be maximised.

    Make one with `gapless.load` or `gapless.from_arrays`, and pass it to `solve`, `learn`,
    `evaluate` or `certify`. In a game the players are called max and min, and rewards are max's.
    """

    name: str
    model: Model
    objective: Objective | Unposed = field(default_factory=Unposed)
    reward_range: Range | None = None  # as declared
    value_range: Range | None = None  # as declared, for the return from any step
    noisy_rewards: bool = True  # as declared; a table speaks for itself
    features: Floats | Interpolation | None = None  # [choices, d] where states are listed
    linear: bool = False  # declared: rewards and transitions are linear in the features
    base_models: BaseModels | None = None  # known, if the transitions are a mixture of them
    options: Mapping[str, Any] = field(default_factory=dict)  # as loaded, for saved results
    notes: tuple[str, ...] = ()  # what a loader decided, for the output
    hidden: bool = False  # what a simulator shows is not its whole state
    pauses: bool = False  # declared: an episode cut short before the horizon could have gone on
    same_draws: bool = False  # declared: a simulator may draw the same numbers for every seed
    remembers: bool = False  # a probe has shown that its episodes depend on earlier ones
    keeps_limit: bool = (
        False  # a simulator is played up to its own time limit, which may come early
    )
    is_played_itself: bool = False  # the user's simulator cannot be copied
    file: str | None = None  # that it was loaded from, and which no result may replace
    barred_starts: Flags | None = None  # from these states, the table misstates its property
    final: FinalValues | None = None  # `posed` makes them part of the table
    deterministic: bool = False  # declared: each move has one next state

    def __post_init__(self) -> None:
        for name in ("reward_range", "value_range"):
            object.__setattr__(self, name, checked_range(name, getattr(self, name)))
        self._check_declared_rewards()
        self._check_declared_moves()

    def __repr__(self) -> str:
        return f"<Problem {self.name}: {self.describe()}>"

    @staticmethod
    def from_rows(
        name: str,
        rows: Rows,
        start: Any,
        horizon: int | None = None,
        discount: float | None = None,
        **fields: Any,
    ) -> "Problem":
        """The problem of a table. `start` is a state's name, or maps names to probabilities."""
        space, table = build_table(rows)
        if rows.step is not None and horizon is None:
            horizon = int(rows.step.max()) + 1
        model = Tabular(space, table, find_start(space, start))
        return Problem(name, model, suggested(horizon, discount), **fields)

    # The parts of the model and of the objective. One that this problem lacks is None.

    @property
    def space(self) -> Space | None:
        return self.model.space if isinstance(self.model, Listed) else None

    @property
    def start(self) -> Start | None:
        return self.model.start if isinstance(self.model, Listed) else None

    @property
    def table(self) -> Table | None:
        return self.model.table if isinstance(self.model, Tabular) else None

    @property
    def simulator(self) -> Callable[[], Simulator] | None:
        model = self.model
        return model.simulator if isinstance(model, Tabular | Sampled | Unlisted) else None

    @property
    def horizon(self) -> int | None:
        return self.objective.steps if isinstance(self.objective, Horizon) else None

    @property
    def discount(self) -> float | None:
        """The discount: 1 for total reward, and None for an undiscounted horizon."""
        match self.objective:
            case Discounted() | Total():
                return self.objective.discount
            case Horizon(discount=discount) if discount < 1:
                return discount
        return None

    @property
    def average(self) -> bool:
        return isinstance(self.objective, Average)

    @property
    def has_finite_model(self) -> bool:
        return isinstance(self.model, Finite)

    @property
    def is_game(self) -> bool:
        if isinstance(self.model, Unlisted):
            return self.model.game
        return isinstance(self.model, Listed) and self.model.space.is_game

    def unseen_part(self) -> str:
        """Why a problem that is `hidden` gets no certificate on V*."""
        return (
            f"The observations of {self.name} may hide part of its state, so V* has no "
            "certificate. Only a given policy can be certified, by `evaluate`. If they hide "
            f"nothing, give {problem_option('hidden', False)}."
        )

    def posed(
        self,
        horizon: int | None = None,
        discount: float | None = None,
        start: Any = None,
        *,
        average: bool = False,
    ) -> "Problem":
        """A copy with this horizon, discount or start. What is not given stays as it is."""
        if isinstance(self.model, Harness) and (average or (horizon, discount) != (None, None)):
            raise SettingError(
                f"{self.name} ends its own episodes and adds up its own rewards. Leave out the "
                "horizon and the discount."
            )
        objective, notes = self._chosen(horizon, discount, average)
        model, features = self.model, self.features
        if self.final is not None:
            model = replace(self.final.known, start=self.finite().start)
        if start is not None:
            if not isinstance(model, Tabular):
                raise SettingError(f"{self.name} chooses its own start state. Leave out the start.")
            model = replace(model, start=find_start(model.space, start))
            if self.barred_starts is not None and self.barred_starts[model.start.states].any():
                raise SettingError(
                    f"{self.name} was read for another start, and its property would be wrong "
                    "from this one. Give the start when the file is loaded."
                )
        _check_staged(_own_steps(model), objective)
        if self.final is not None and isinstance(model, Tabular):
            model, objective, features = self.final.posed(model.start, objective)
        match model, objective:
            case _, Average() if not isinstance(model, Tabular):
                raise SettingError(
                    f"The long-run average ({option('average', True)}) needs a transition table, "
                    f"and {self.name} is {model.kind}. Give a horizon or a discount instead "
                    f"({option('discount', 0.99)})."
                )
            case LowRank() | Continuum(), Discounted() | Total() | Unposed():
                raise SettingError(f"{self.name} is too large for a table, so it needs a horizon.")
            case Tabular() as known, Unposed() if always_ends(known.table, known.start.states):
                objective = Total()
            case _, Unposed():
                raise ProblemError(
                    f"{self.name} has no horizon, and its episodes need not end. Give a horizon "
                    f"({option('horizon', 100)}) or a discount ({option('discount', 0.99)}, or 1 "
                    "for total reward), or solve for the long-run average "
                    f"({option('average', True)})."
                )
        return replace(self, model=model, objective=objective, notes=notes, features=features)

    def _chosen(
        self, horizon: int | None, discount: float | None, average: bool
    ) -> tuple[Objective | Unposed, tuple[str, ...]]:
        """The objective, and the notes. A horizon alone keeps the problem's own discount."""
        asked, own = objective_of(horizon, discount, average), self.objective
        if isinstance(asked, Unposed):
            chosen = objective_of(own.horizon, own.discount) if isinstance(own, Unposed) else own
            return chosen, self.notes
        kept = own.discount if isinstance(own, Unposed) else self.discount
        if horizon is None or discount is not None or kept in (None, 1):
            return asked, self.notes
        note = f"The problem's own discount still holds. To drop it, add {option('discount', 1)}."
        return objective_of(horizon, kept), tuple(dict.fromkeys((*self.notes, note)))

    def with_final_values(self, values: Floats, *, has_limit: bool = False) -> "Problem":
        """This problem with a value for each state name, to be paid once it is `posed`."""
        if not values.any():
            return self
        features = self.features if isinstance(self.features, np.ndarray) else None
        return replace(self, final=FinalValues(self.finite(), values, features, has_limit))

    def with_steps(self) -> "Problem":
        """A copy with the longest path as its horizon, if it has a total reward and no cycles."""
        match self.model, self.objective:
            case Tabular(table=table, start=start), Total():
                if (moves := longest_path(table, start.states)) is not None:
                    notes = *self.notes, f"The horizon is the longest path, {moves} moves."
                    return replace(self, objective=Horizon(max(1, moves)), notes=notes)
        return self

    def for_learning(self, known_support: bool = False) -> "Problem":
        """This problem with an objective that can be learned.

        That is a horizon or a discount below 1. With `known_support`, it may be a total reward.
        """
        posed = self.with_steps()
        if known_support and self.table is not None and isinstance(posed.objective, Total):
            return replace(posed, objective=BoundedTotal())
        if not isinstance(posed.objective, Learnable):
            raise self._endless()
        return posed

    def finite(self) -> Tabular:
        """The known table, for work that cannot be done without one."""
        if not isinstance(self.model, Tabular):
            raise self.unsupported()
        return self.model

    def unsupported(self) -> ProblemError:
        """The error to raise when an exact method cannot take this model or objective."""
        if isinstance(self.model, Harness):
            return ProblemError(
                f"{self.name} is a harness, which shows no states or moves. Only `evaluate` and "
                "`select` can take it."
            )
        if isinstance(self.model, Tabular):
            return ProblemError(f"{self.name} has {self.objective}, which this cannot take.")
        return ProblemError(
            f"{self.name} has no transition table, so nothing exact can be computed for it: it is "
            f"{self.model.kind}. Use `learn`, which needs only samples."
            + "".join(f" {note}" for note in self.notes)
        )

    @cached_property
    def nodes(self) -> Nodes:
        match self.model, self.objective:
            case LowRank() as model, Horizon(steps):
                return model.nodes(steps)
            case Tabular(space, table, start), Horizon(steps):
                return reachable_nodes(space, table, start.states, steps)
            case Tabular(space) | Sampled(space) | Outline(space), _:
                return Nodes.every(space, self.horizon)
        raise ProblemError(f"The states of {self.name} cannot be listed.")

    @cached_property
    def prior(self) -> PriorKnowledge:
        """All that a learner or a certificate is told."""
        model, objective = self.model, self.objective
        if isinstance(model, Harness):
            raise self.unsupported()
        if not isinstance(objective, Learnable):
            raise self._endless()
        rewards, noisy = self.reward_range, self.noisy_rewards
        if isinstance(model, Tabular):
            rewards = rewards or (float(model.table.reward.min()), float(model.table.reward.max()))
            noisy = has_noisy_rewards(model.table)
        values, source = (None, "") if rewards is None else self._value_range(objective, rewards)
        states = self.nodes if isinstance(model, Listed) else model.box
        prior = PriorKnowledge(
            objective, states, self.start, rewards, values, source, noisy, self.features
        )
        prior = replace(prior, depends_on_step=_own_steps(model) is not None)
        noise = self._reward_noise(rewards) if self.linear else None
        return replace(prior, linear_noise=noise, deterministic=self.deterministic)

    def support(self) -> Support:
        """Which outcomes each move can have, for a user who asks to rely on that."""
        match self.model:
            case Tabular():
                return self.model.support
            case Sampled(support=Support() as declared):
                return declared.paying(self.prior.ranges("Known support")[0])
        raise SettingError(
            f"{self.name} does not say which outcomes its moves can have. "
            f"{option('known_support', True)} needs a table, or rules with support(state, action)."
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the problem. A simulator is known only by its name and options."""
        digest = hashlib.sha256()
        parts: list[Any] = [self.horizon, self.discount, self.reward_range, self.value_range]
        parts += ["average"] * self.average
        options = dict(self.options)
        if isinstance(self.model, Unlisted):  # a run that reached its cap may go on under another
            options.pop("max_states", None)
        parts += [*(self.start or ()), *(self.table or (self.name, sorted(options.items())))]
        if self.space is not None:
            parts += [self.space.action, self.space.state_names, self.space.action_names]
        if isinstance(self.features, np.ndarray):
            parts.append(self.features)
        for part in parts:
            is_array = isinstance(part, np.ndarray)
            digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
        return digest.hexdigest()

    def describe(self) -> str:
        if isinstance(self.model, Harness):
            return self.model.kind
        size = "" if self.space is None else f", {len(self.space.state_names):,} states"
        return f"{'game' if self.is_game else 'MDP'}{size}, {self.objective}"

    def _endless(self) -> GaplessError:
        if self.average and self.final is not None:
            return ProblemError(
                "No sample can show that play stays safe for ever. Bound the steps, as in G<=100, "
                "or ask for the chance of failing, with F."
            )
        if self.average:
            return Average.refusal("Learning, a rollout or a certificate")
        return ProblemError(
            f"Episodes of {self.name} have no longest length, which learning and rollouts need. "
            f"Give a horizon ({option('horizon', 100)}) or a discount below 1 "
            f"({option('discount', 0.99)}). With a table, `evaluate` without rollouts is exact, "
            f"and `learn` with {option('known_support', True)} bounds the chance of reaching a "
            "goal: samples alone cannot tell a cycle that has no way out from one whose way out "
            "is rare."
        )

    def _reward_noise(self, rewards: Range | None) -> float | None:
        match self.model:
            case LowRank() | Continuum():
                return 0.0
            case Tabular(table=table):
                ends = np.maximum, np.minimum
                most, least = (end.reduceat(table.reward, table.first_outcome[:-1]) for end in ends)
                return float(np.max(most - least))
        return None if rewards is None else rewards[1] - rewards[0]

    def _value_range(self, objective: Learnable, rewards: Range) -> tuple[ValueRange, str]:
        if isinstance(objective, BoundedTotal):
            return self._path_range(objective), FROM_PATHS
        implied = ValueRange.of_rewards(rewards, objective)
        if self.value_range is not None:
            bottom = np.maximum(implied.bottom, min(0.0, self.value_range[0]))
            top = np.minimum(implied.top, max(0.0, self.value_range[1]))
            if isinstance(self.model, Tabular):
                _check_declared_values(ValueRange(bottom, top), self._path_range(objective))
            return ValueRange(bottom, top), "declared"
        if self.reward_range is not None:
            return implied, "from the declared reward range"
        return self._path_range(objective), FROM_PATHS

    def _path_range(self, objective: Learnable) -> ValueRange:
        known = self.finite()
        match objective:
            case Horizon(steps, discount):
                return ValueRange(*episodic_extremes(known.table, self.nodes, steps, discount))
            case Discounted(discount):
                bottom, top = discounted_extremes(known.table, known.start.states, discount)
            case BoundedTotal():
                bottom, top = total_extremes(known.table, known.start.states)
                if not np.isfinite(top - bottom):
                    raise ProblemError(
                        f"{self.name} pays rewards on a cycle, so no range holds every return, "
                        f"and a certificate needs one. Give a horizon ({option('horizon', 100)}) "
                        f"or a discount below 1 ({option('discount', 0.99)})."
                    )
        return ValueRange(np.array([bottom]), np.array([top]))

    def _check_declared_rewards(self) -> None:
        if self.space is None or self.table is None or self.reward_range is None:
            return
        low, high = self.reward_range
        outside = (self.table.reward < low) | (self.table.reward > high)
        if outside.any():
            row = int(outside.argmax())
            raise ProblemError(
                f"{table_rows(self.space, self.table).describe(row)}: the reward "
                f"{self.table.reward[row]:g} is outside the declared reward_range "
                f"[{low:g}, {high:g}]. Widen the range, or correct the reward."
            )

    def _check_declared_moves(self) -> None:
        if self.space is None or self.table is None or not self.deterministic:
            return
        second = self.table.next_state[1:] != self.table.next_state[:-1]
        second[self.table.first_outcome[1:-1] - 1] = False
        if second.any():
            raise ProblemError(
                f"{table_rows(self.space, self.table).describe(int(second.argmax()))}: this move "
                f"has several next states, though {self.name} is declared deterministic. Correct "
                f"it, or give {problem_option('deterministic', False)}."
            )


def require_problem(given: Any) -> Problem:
    if not isinstance(given, Problem):
        raise SettingError(f"Expected a problem, from gapless.load(…). Got {given!r:.80}.")
    return given


def find_start(space: Space, start: Any) -> Start:
    names = space.state_names
    if not isinstance(start, Mapping) or (
        isinstance(names, Names) and names.position(start) is not None
    ):
        return Start.at(space.find_state(0, start))
    try:
        weights = np.array(list(start.values()), np.float64)
    except (TypeError, ValueError) as error:
        raise ProblemError(f"The start probabilities must be numbers: {error}.") from error
    if not (np.all(weights >= 0) and abs(weights.sum() - 1) <= 1e-6):
        raise ProblemError(
            "The start probabilities must be at least 0 and sum to 1, "
            f"but they sum to {weights.sum():g} and the least is {weights.min(initial=1):g}."
        )
    named = [name for name, weight in zip(start, weights, strict=True) if weight > 0]
    states, position = np.unique([space.find_state(0, name) for name in named], return_inverse=True)
    chances = np.bincount(position, weights[weights > 0]) / math.fsum(weights)
    return Start(constant(states.astype(np.int32)), constant(chances))


def _own_steps(model: Model) -> int | None:
    """For how many steps the dynamics are given, if they depend on the step."""
    if isinstance(model, Listed) and model.space.stage is not None:
        return int(model.space.stage[-1]) // len(model.space.state_names)
    return model.steps if isinstance(model, Continuum) else None


def _check_staged(steps: int | None, objective: Objective | Unposed) -> None:
    if steps is None:
        return
    too_long = isinstance(objective, Horizon) and objective.steps > steps
    if too_long or isinstance(objective, Discounted | Average):
        raise ProblemError(
            f"The dynamics depend on the step, and are given for {steps} steps. "
            f"Use a horizon of at most {steps}, which a discount may go with."
        )


def _check_declared_values(declared: ValueRange, actual: ValueRange) -> None:
    slack = 1e-9 * float(np.max(actual.top - actual.bottom))
    if np.any(actual.top > declared.top + slack) or np.any(actual.bottom < declared.bottom - slack):
        raise ProblemError(
            f"The table has returns from {actual.bottom.min():g} to {actual.top.max():g}, outside "
            "the declared value_range. Widen it, or leave it out."
        )
