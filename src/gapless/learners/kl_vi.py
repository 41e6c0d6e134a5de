"""Optimistic value iteration over KL confidence sets: gapless's own learner, and its default.

At the full radius (the `paper` preset, and any run with a target width) it explores on the sets of
the run's certificate, so that it plays whatever holds that up. Otherwise its U and L are estimates,
and a choice made n times has the far smaller radius

    exploration·log(1 + doubt·episodes/(choices·n))/n.

On a bandit that is the rule of KL-UCB++ (Ménard and Garivier 2017) without its second-order term: a
choice is explored only while it has less than its share of the data. `doubt` is 1 once a choice has
led to two states. Until then it is the share of all choices that have, so that little is spent on
luck in a world that shows none. Under `practical`, an unseen next state is also taken to be no
better than the best known one. `planner` does the counting and the planning.
"""

import math
from typing import NamedTuple

from pydantic import PositiveFloat

from gapless.certificates.counts import MEANS_ONLY, RewardGrid
from gapless.certificates.sets import Sets, assume_set, fit_set, means_needed, robust_value
from gapless.learners.planner import (
    Planner,
    PlannerSettings,
    PlanningLearner,
    fair_share,
    optimistic_value,
    plans_on_counts,
    prepare,
)

_SOLVER_TOLERANCE = 1e-2  # of the bonus; a rough solution errs on the optimistic side


class KlViSettings(PlannerSettings):
    full_radius: bool | None = None
    exploration: PositiveFloat | None = None


@plans_on_counts
class KlViMemory(NamedTuple):
    planner: Planner
    sets: Sets
    full_radius: bool
    exploration: float


class KlVi(PlanningLearner):
    """Optimistic value iteration over KL confidence sets (the default)."""

    settings_type = KlViSettings

    def build(self) -> KlViMemory:
        full_radius = self.setting("full_radius", paper=True, practical=self.plan.certifying)
        deltas = self.plan.deltas if full_radius else None
        planner = self.planner(
            self.setting("replan_growth", paper=0.2, practical=0.2 if full_radius else 0.1),
            self.setting("planning_budget", paper=1.0, practical=1.0),
            only_tighten=full_radius and deltas is None,
            grid=MEANS_ONLY if deltas is None else RewardGrid.of(self.prior),
        )
        if deltas is None:
            sets = Sets.uniform(self.prior, 1 - self.plan.confidence, _SOLVER_TOLERANCE)
        else:
            means = max(means_needed(self.prior, side) for side in range(planner.sides))
            sets = Sets.one_dimensional(self.prior, means, *deltas, _SOLVER_TOLERANCE)
        sets = sets.for_choices(len(planner.due_at))
        exploration = float(self.setting("exploration", paper=0.35, practical=1.0))
        return KlViMemory(planner, sets, full_radius, exploration)


@prepare.register(KlViMemory)
def _prepare(memory: KlViMemory, choice: int) -> None:
    planner, counts = memory.planner, memory.planner.counts
    visits, varies = counts.visits[choice], counts.size[choice] > 1
    if visits == 0:
        return
    if memory.full_radius:
        fit_set(memory.sets, counts, choice)
        return
    clock = planner.clock[0]
    doubt = 1.0 if varies or memory.sets.noisy else (clock.varied + 1) / (clock.repeated + 1)
    due = doubt * fair_share(planner, memory.sets.discount)
    radius = memory.exploration * math.log(1 + due / visits) / visits
    assume_set(memory.sets, counts, choice, radius)


@optimistic_value.register(KlViMemory)
def _optimistic_value(memory: KlViMemory, side: int, step: int, choice: int) -> float:
    planner = memory.planner
    values = planner.value[side]
    later = step + planner.layout.stride
    best_later = planner.best[side, later]
    return robust_value(
        memory.sets, planner.counts, planner.layout, values, side, step, choice, best_later
    )
