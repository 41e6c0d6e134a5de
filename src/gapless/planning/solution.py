"""`solve`: the optimal value, an optimal policy and the gaps of a problem with a table."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, groups
from gapless._base.errors import ProblemError, SettingError, warn
from gapless._base.limits import require_memory
from gapless._base.options import option
from gapless.model.graph import reachable_states
from gapless.model.models import Continuum, LowRank, Tabular
from gapless.model.nodes import SMALLER, Nodes
from gapless.model.objective import Average, Discounted, Horizon, Total
from gapless.model.policy import Policy, named
from gapless.model.problem import Problem, require_problem
from gapless.model.space import Start
from gapless.model.table import Table
from gapless.planning import discounted, total
from gapless.planning.average import solve_average
from gapless.planning.backup import EPSILON, Values, action_values, solve_episodic, typical_reward
from gapless.planning.chains import restrict
from gapless.planning.factored import layer_action_values, solve_continuum, solve_low_rank
from gapless.planning.gains import Gains
from gapless.planning.scales import in_proportion

if TYPE_CHECKING:
    import polars as pl

_RELATIVE_GAP_TOLERANCE = 1e-12
_FAR_FROM_THE_START = 1e3  # a value that is so many times the start's sets no scale for the others
# An error above all of these shares, of the value and of a typical reward, and above the last
# number, leaves the value unknown.
_USELESS = 1e-3, 1e-4, 1e-8


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`: the optimal `value`, a bound on its `error`, and an optimal `policy`.

    The *gap* of a move is |V* − Q*|, which is what its player loses by making it once. `gaps()`
    lists them, `min_gap` is the least above 0, and `value_at(step, state)` is V* of any state.
    """

    value: float  # V* at the start; a total reward may be ±inf
    error: float  # bounds |value − V*|
    policy: Policy
    problem: Problem
    node_values: Floats = field(repr=False)

    @property
    def states(self) -> int:
        return len(self.problem.nodes.space.state_names)

    def value_at(self, step: int, state: Any) -> float:
        """V* of a state at a step. Without a horizon, the step is 0."""
        return float(self.node_values[self.problem.nodes.find(step, state)])

    @cached_property
    def gap_tolerance(self) -> float:
        """Gaps up to this size cannot be told from ties, and count as 0."""
        values = self.node_values[slice(None) if self.problem.horizon else self._reachable]
        return tie_tolerance(self.problem, self.value, values, self.error)

    @cached_property
    def min_gap(self) -> float | None:
        """The least positive gap that can be reached, or None if no move is a mistake."""
        least = [gaps[gaps > 0].min() for _, gaps in self._layers() if gaps.any()]
        return float(min(least)) if least else None

    @cached_property
    def slot_gaps(self) -> Floats:
        require_memory(16 * self.problem.nodes.slots, "the table of gaps", SMALLER)
        return np.concatenate([gaps for _, gaps in self._layers()])

    @cached_property
    def gaps(self) -> "pl.DataFrame":
        """Q* and the gap |V* − Q*| of every move that can be reached."""
        import polars as pl

        nodes, space = self.problem.nodes, self.problem.nodes.space
        require_memory(80 * nodes.slots, "the table of gaps", SMALLER)
        node = nodes.slot_nodes()
        frame = pl.DataFrame(
            {
                "step": nodes.step[node],
                "state": named(space.state_names, space.name_positions(nodes.state[node])),
                "action": named(space.action_names, space.action[nodes.slot_choices()]),
                "q": np.concatenate([values for values, _ in self._layers()]),
                "gap": self.slot_gaps,
            }
        )
        return frame if nodes.horizon is not None else frame.filter(self._reachable[node])

    @cached_property
    def _reachable(self) -> Flags:
        known = self.problem.finite()
        return reachable_states(known.table, known.start.states)

    def _layers(self) -> Iterator[tuple[Floats, Floats]]:
        """Q* and the gaps of the slots of each layer in turn."""
        nodes = self.problem.nodes
        for step, q in enumerate(_layer_values(self.problem, nodes, self.node_values)):
            counts = nodes.action_counts[nodes.layer(step)]
            with np.errstate(invalid="ignore"):  # two infinite values tie
                here = np.repeat(self.node_values[nodes.layer(step)], counts)
                gaps = np.abs(here - q)
            real = ~is_tie(gaps, here, self.gap_tolerance)
            if not nodes.horizon:
                real &= np.repeat(self._reachable, counts)
            yield q, np.where(real, gaps, 0.0)


@dataclass(frozen=True, eq=False)
class AverageSolution(Solution):
    """Values are gains. Q* and the gaps are of the bias, or infinite where a move loses gain."""

    gains: Gains = field(repr=False)

    @cached_property
    def gap_tolerance(self) -> float:
        return self.gains.tie(self._reachable)

    def _layers(self) -> Iterator[tuple[Floats, Floats]]:
        table = self.problem.finite().table
        in_gain, in_bias = self.gains.shortfalls(table, self._reachable)
        state = groups(table.first_choice)
        shortfall = np.where(in_gain == 0, in_bias, np.copysign(np.inf, in_gain))
        gaps = np.where(self._reachable[state], np.abs(shortfall), 0.0)
        yield self.gains.bias[state] - shortfall, gaps


def solve(problem: Problem, *, tolerance: float = 0.0) -> Solution:
    """Find the optimal value and policy of an MDP or a game whose model is known.

    Args:
        problem: from `load` or `from_arrays`.
        tolerance: stop once the value, and what the policy earns, are proved to be this near to V*.
            By default the work goes on until only rounding is left.

    Returns:
        A `Solution`. There is a warning if the tolerance is not met, or the value is infinite.
        A value with no useful bound on its error is refused.
    """
    require_problem(problem)
    if isinstance(tolerance, bool) or not (
        isinstance(tolerance, numbers.Real) and float(tolerance) >= 0
    ):
        raise SettingError(f"The tolerance must be a number, at least 0. Got {tolerance!r}.")
    solution = _solution(problem, float(tolerance))
    if math.isinf(solution.value):
        warn(
            f"The total reward of {problem.name} is infinite: under best play an episode may never "
            f"end, and keeps {'gaining' if solution.value > 0 else 'losing'}. "
            "For a finite value, give a horizon or a discount below 1."
        )
    elif 0 < tolerance < solution.error:
        least = f"only {solution.error:.1e} could be proved for {problem.name}"
        warn(f"The tolerance {tolerance:g} is not met: {least}.")
    return solution


def _solution(problem: Problem, tolerance: float) -> Solution:
    match problem.model, problem.objective:
        case Continuum() as model, Horizon(steps, discount):
            # It has the same figures, and none of the tables.
            return cast(Solution, solve_continuum(model, steps, discount))
        case Tabular(table=table, start=start), Average():
            gains = _gains(table, start.states, tolerance)
            value, error = proved_value(problem, gains.values(), tolerance)
            policy = Policy(problem.nodes, gains.play)
            return AverageSolution(value, error, policy, problem, gains.gain, gains)
    found = complete(problem, None, tolerance)
    value, error = proved_value(problem, found, tolerance)
    return Solution(value, error, Policy(problem.nodes, found.play), problem, found.values)


def proved_value(problem: Problem, found: Values, tolerance: float = 0.0) -> tuple[float, float]:
    """The value at the start, and its error. One that has no useful bound is refused."""
    value, error = start_value(problem, found.values), found.error
    if error is not None and math.isfinite(value):
        error += _rounding_of_the_mean(problem, found.values)
    if error is not None and error <= max(tolerance, _USELESS[0] * abs(value), _USELESS[2]):
        return value, error
    if error is not None and error <= _USELESS[1] * _typical_reward(problem):
        return value, error
    known = "" if error is None or math.isinf(error) else f" beyond {value:.6g} ± {error:.2g}"
    remedy = "Give a horizon, or a lower discount"
    if problem.horizon is not None:
        remedy = "Use rewards that are less far apart in size"
    if error is not None and known:
        enough = option("tolerance", float(f"{1.1 * error:.1e}"))
        remedy += f", or let `solve` accept that error with {enough}"
    raise ProblemError(
        f"Nothing can be proved of the value of {problem.name}{known}, as rounding in double "
        "precision could decide it. That happens where play can last very long, and where large "
        f"gains and losses cancel out. {remedy}."
    )


def _typical_reward(problem: Problem) -> float:
    return 1.0 if problem.table is None else typical_reward(problem.table)


def tie_tolerance(problem: Problem, value: float, values: Floats, error: float | None) -> float:
    """The largest difference that rounding explains, among `values` of the start's size."""
    scale = float(np.abs(values[np.isfinite(values)]).max(initial=0.0))
    if scale > _FAR_FROM_THE_START * abs(value):
        scale = min(scale, _FAR_FROM_THE_START * max(abs(value), _typical_reward(problem)))
    return max(4 * (error or 0.0), _RELATIVE_GAP_TOLERANCE * scale)


def is_tie(gaps: Floats, values: Floats, tolerance: float) -> Flags:
    """Which `gaps` from these `values` are mere rounding. Two infinite values tie too."""
    own = _RELATIVE_GAP_TOLERANCE * np.abs(np.where(np.isfinite(values), values, 0.0))
    return ~(np.abs(gaps) > np.maximum(tolerance, own))


def _gains(table: Table, start: Ints, tolerance: float) -> Gains:
    solver = partial(solve_average, start=start, tolerance=tolerance)
    return in_proportion(solver, table, start, tolerance)


def _discounted(table: Table, start: Ints, discount: float, tolerance: float) -> Values:
    solver = partial(discounted.solve_discounted, discount=discount, tolerance=tolerance)
    slower = partial(discounted.solve_state_by_state, table, discount, start, tolerance)
    return in_proportion(solver, table, start, tolerance, slower)


def _total(table: Table, start: Ints, tolerance: float) -> Values:
    solver = partial(total.solve_total, start=start, tolerance=tolerance)
    slower = partial(total.solve_state_by_state, table, start, tolerance)
    found = in_proportion(solver, table, start, tolerance, slower)
    if found.error is None and np.isinf(found.values[start]).all():
        # Play can reach both endless gains and endless losses. Their average says which prevail.
        gains = _gains(table, start, 0.0)
        if np.all(np.sign(found.values[start]) * gains.gain[start] > gains.error):
            return Values(found.values, gains.play, 0.0)
    return found


def complete(problem: Problem, given: Policy | None, tolerance: float = 0.0) -> Values:
    """The values of following `given`, with the best action wherever it gives none."""
    match problem.model, problem.objective:
        case LowRank() as model, Horizon(discount=discount):
            return solve_low_rank(model, problem.nodes, discount, given)
        case Tabular(table=table), Horizon() as objective:
            return solve_episodic(table, problem.nodes, objective, given)
        case Tabular(table=table, start=start), Discounted(discount):
            result = _discounted(restrict(table, given), start.states, discount, tolerance)
        case Tabular(table=table, start=start), Total():
            result = _total(restrict(table, given), start.states, tolerance)
        case Tabular(table=table, start=start), Average():
            result = _gains(restrict(table, given), start.states, tolerance).values()
        case _:
            raise problem.unsupported()
    if given is None:
        return result
    return result._replace(play=np.where(given.defined, given.play, result.play))


def slot_values(problem: Problem, nodes: Nodes, values: Floats) -> Floats:
    """Q for each slot, from the `values` of the nodes."""
    return np.concatenate(list(_layer_values(problem, nodes, values)))


def _layer_values(problem: Problem, nodes: Nodes, values: Floats) -> Iterator[Floats]:
    later, discount = np.zeros(nodes.space.states), problem.discount or 1.0
    for step in range(nodes.horizon or 1):
        following, states = nodes.layer(step + bool(nodes.horizon)), nodes.state[nodes.layer(step)]
        if isinstance(problem.model, LowRank):
            yield layer_action_values(
                problem.model, nodes, step, discount * values[following]
            ).ravel()
        else:
            later[nodes.state[following]] = values[following]
            yield action_values(problem.finite().table, states, discount, later)


def _at_the_start(problem: Problem, node_values: Floats) -> tuple[Start, Floats]:
    start = problem.start or problem.finite().start
    return start, node_values[start.states if problem.horizon is None else problem.nodes.layer(0)]


def _rounding_of_the_mean(problem: Problem, node_values: Floats) -> float:
    """That of the start's chances, and of a sum that NumPy takes by halves, down to short runs."""
    start, values = _at_the_start(problem, node_values)
    terms = min(len(values), 16 + math.log2(len(values))) + 2
    return EPSILON * terms * start.mean(np.abs(values)) if len(values) > 1 else 0.0


def start_value(problem: Problem, node_values: Floats) -> float:
    start, values = _at_the_start(problem, node_values)
    with np.errstate(invalid="ignore"):
        value = start.mean(values)
    if math.isnan(value):
        raise ProblemError(
            f"The total reward of {problem.name} is undefined: play can go on for ever, with gains "
            "and losses whose sum has no limit. Give a horizon, or a discount below 1."
        )
    return value
