"""The true model and its exact solution, which measure a run and are hidden from its learner.

`GroundTruth` gives each run a *world*, which samples its moves, and a *meter*, which computes its
exact regret.
"""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np

from gapless._base.arrays import Arrays, Floats
from gapless._base.errors import SettingError, StorageError
from gapless._base.options import option
from gapless.learners.base import Learner
from gapless.model.models import Continuum, Finite, LowRank, Outline, Sampled, Tabular, Unlisted
from gapless.model.objective import BoundedTotal, Discounted, Horizon
from gapless.model.policy import Policy
from gapless.model.problem import Problem, require_problem
from gapless.model.space import MAX
from gapless.planning.evaluation import evaluate_policy
from gapless.planning.factored import KnotPolicy
from gapless.planning.solution import Solution, complete, proved_value, solve, start_value
from gapless.runs.meters import (
    DiscountedMeter,
    DualityMeter,
    Meter,
    NoMeter,
    OpponentMeter,
    SelfPlayMeter,
)
from gapless.runs.opponents import Opponent
from gapless.runs.request import Request
from gapless.runs.worlds import ContinuumWorld, LowRankWorld, TableWorld, World
from gapless.simulation.probe import probed
from gapless.simulation.resources import Resources

# `--regret auto` measures exactly if that costs little in all, or little for each step played.
_AFFORDABLE_WORK = 1e9  # multiplications
_AFFORDABLE_WORK_PER_STEP = 300
_PYTHON_CALL_WORK = 50
_RARE_SWITCHES = 10_000


@dataclass
class Instruments:
    """A run's world and meter. A run on a simulator has neither."""

    world: World | None = None
    meter: Meter = field(default_factory=NoMeter)
    exact: bool = False  # whether the meter measures regret
    gaps: bool = False  # whether the world's gaps mean anything in this run


class GroundTruth:
    """A problem posed for learning. Runs with different seeds share one, so it is solved once."""

    def __init__(
        self,
        problem: Problem,
        known_support: bool = False,
        resources: Resources | None = None,
        agents: int = 1,
    ) -> None:
        posed = require_problem(problem).for_learning(known_support)
        self.problem, self.simulator_digest = probed(posed, resources or Resources(), agents > 1)
        self.lock = threading.Lock()  # held while a run is built

    def check_unchanged(self, saved: Arrays) -> None:
        """Refuse to resume from a checkpoint of another simulator."""
        then, now = str(saved.get("simulator", "")), self.simulator_digest
        if then and now and then != now:
            raise StorageError(
                f"The simulator {self.problem.name} has changed since this run was saved, and its "
                "old episodes say nothing of the new one. Nothing was changed. Restore its code, "
                "or start afresh in another folder."
            )

    @cached_property
    def solution(self) -> Solution:
        return solve(self.problem)

    @property
    def optimal_value(self) -> float | None:
        return self.solution.value if isinstance(self.problem.model, Finite | Continuum) else None

    def instruments(
        self, learner: Learner, request: Request, opponent: Opponent | None
    ) -> Instruments:
        match self.problem.model:
            case _ if request.regret == "duality":
                return Instruments(
                    self._world.fresh(self._gaps), DualityMeter.of(self.problem), True, True
                )
            case Tabular() if isinstance(self.problem.objective, BoundedTotal):
                # Play that is trapped loses without a gap, so gaps would not add up to the regret.
                return Instruments(self._world.fresh(np.zeros(self.problem.nodes.slots)))
            case Tabular() | LowRank():
                return self._on_nodes(learner, request, opponent)
            case Continuum() as model:
                return self._on_continuum(model, learner, request)
            case Sampled() | Unlisted() | Outline() if request.regret == "exact":
                raise SettingError(f"Exact regret needs a table, and {self.problem.name} has none.")
            case _:
                return Instruments()

    def judge(self, policy: Policy, opponent: Opponent | None) -> tuple[float | None, float | None]:
        """A returned policy's exact value and exploitability, where they can be known."""
        if not self.problem.has_finite_model:
            return None, None
        alone = evaluate_policy(self.problem, policy)
        if opponent is None or opponent.policy is None:
            return alone.value, alone.exploitability
        weight = policy.slot_weights() + opponent.policy.slot_weights()
        both = complete(self.problem, Policy.from_weights(self.problem.nodes, weight))
        return start_value(self.problem, both.values), alone.exploitability

    def _on_nodes(
        self, learner: Learner, request: Request, opponent: Opponent | None
    ) -> Instruments:
        problem, exact = self.problem, self._measures_exactly(learner, request)
        if opponent is None:
            kind = SelfPlayMeter if isinstance(problem.objective, Horizon) else DiscountedMeter
            meter: Meter = kind.of(problem, self.solution.node_values) if exact else NoMeter()
            return Instruments(self._world.fresh(self._gaps), meter, exact, gaps=True)
        meter = OpponentMeter.of(problem, opponent.policy, exact)
        if opponent.policy is None:
            world = self._world.fresh(self._gaps)
            return Instruments(world, meter, request.regret != "gaps", gaps=False)
        world = self._world.fresh(self._induced_gaps(opponent.policy))
        return Instruments(world, meter, exact, gaps=True)

    def _on_continuum(self, model: Continuum, learner: Learner, request: Request) -> Instruments:
        if request.regret == "exact":
            raise SettingError(
                f"Exact regret needs states that can be listed, and those of {self.problem.name} "
                f"are continuous. Use the gap sum ({option('regret', 'gaps')})."
            )
        if learner.settings.get("features") == "function":
            raise SettingError(
                f"{self.problem.name} is played in compiled code, which cannot call a feature "
                "function. Use its own features, rbf or tiles."
            )
        optimal = cast(KnotPolicy, self.solution.policy)
        worth = self.problem.prior.discount ** np.arange(len(optimal.q))[:, None, None]
        return Instruments(ContinuumWorld.of(model, worth * optimal.q, request.agents), gaps=True)

    @cached_property
    def _gaps(self) -> Floats:
        return self._seen_from_start(self.solution.slot_gaps)

    def _seen_from_start(self, gaps: Floats) -> Floats:
        """Within a horizon, gaps add up to the regret once each is discounted by its step."""
        nodes, discount = self.problem.nodes, self.problem.discount
        if nodes.horizon is None or discount is None:
            return gaps
        return gaps * np.repeat(discount**nodes.step, nodes.action_counts)

    @cached_property
    def _world(self) -> TableWorld | LowRankWorld:
        """The parts that runs can share."""
        model = self.problem.model
        if isinstance(model, LowRank):
            return LowRankWorld.of(model, self.problem.nodes.layout, np.zeros(0))
        return TableWorld.of(self.problem)

    def _induced_gaps(self, opponent: Policy) -> Floats:
        """The gaps of max's moves in the MDP that a fixed opponent leaves it to solve."""
        nodes = self.problem.nodes
        found = complete(self.problem, opponent)
        proved = proved_value(self.problem, found)
        reply = Solution(*proved, Policy(nodes, found.play), self.problem, found.values)
        of_max = (nodes.layout.owner == MAX)[nodes.slot_nodes()]
        return self._seen_from_start(reply.slot_gaps * of_max)

    def _measures_exactly(self, learner: Learner, request: Request) -> bool:
        horizon = self.problem.horizon
        if horizon is None and not learner.compiled:
            if request.regret == "exact":
                raise SettingError("Exact regret for a Python agent needs a horizon.")
            return False
        if request.regret != "auto":
            return request.regret == "exact"
        changes = learner.plan.episodes if horizon else learner.plan.steps
        if learner.switches_rarely:
            changes = min(changes, _RARE_SWITCHES)
        work = self._work_per_change(learner)
        cheap_step = work <= _AFFORDABLE_WORK_PER_STEP * (horizon or 1)
        return cheap_step or work * changes <= _AFFORDABLE_WORK

    def _work_per_change(self, learner: Learner) -> float:
        """The multiplications that exact regret costs when the learner's policy changes."""
        nodes = self.problem.nodes
        match self.problem.model, self.problem.objective:
            case _ if not learner.compiled:
                return _PYTHON_CALL_WORK * len(nodes)
            case LowRank() as model, _:
                # The larger part is to ask a linear learner for its move at every node.
                return nodes.slots * len(model.reward_weights) ** 2
            case Tabular(), Discounted():
                return len(nodes) ** 2
            case Tabular(table=table), Horizon(steps):
                # Going back from a change, the nodes that it touches multiply at each move.
                spread = len(table.reward) / len(table.mean_reward)
                steps_back = np.arange(steps + 1.0)[::-1]
                reach = np.exp(np.minimum(steps_back * np.log(spread), np.log(len(nodes))))
                touched = np.minimum(reach, np.diff(nodes.first_node)).sum()
                return float((len(nodes) if learner.generalises else touched) * spread)
        raise self.problem.unsupported()
