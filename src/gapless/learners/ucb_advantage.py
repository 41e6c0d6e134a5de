"""UCB-Advantage (Zhang, Zhou and Ji 2020, Algorithm 1): Q-learning with a reference value.

The visits to (h, s, a) fall into stages, each 1 + 1/H times as long as the last. When one ends,
with n visits in all and ň in that stage, U is the lesser of two estimates:

    standard    the stage's mean of r + V′,  plus  hoeffding·R·√(ι/ň)
    advantage   the mean of r + Vref′ over all n, and the stage's mean of V′ − Vref′,  plus
                bernstein·(√(ι·reference variance/n) + √(ι·advantage variance/ň))
                + R·(correction·(ι/n + ι/ň) + variance_correction·((ι/n)^¾ + (ι/ň)^¾))

Vref is V as it stood at a state's N₀-th visit. It never changes again, so no sample of it goes
stale. Regret is Õ(√(N²·S·A·T)) on an MDP (Theorem 1).

The two estimates and their leading terms are checked against the paper's prose, and against code
for its federated form, FedQ-Advantage. The terms in R are not checked.

Samples from before the reference is set stay in its mean, and bias it upward. Up to 10⁶ episodes
that costs more regret than the reference saves, so `practical` sets it late.

Departures. The paper knows the reward, and here it joins the targets. On a game, min keeps the
same tables for the negated rewards, and plays by those. `practical` lets ι grow with the episodes,
and drops the running minimum of U, which would undo that. Its first stage is one visit, each stage
is at least one longer than the last, and `correction` is divided by the steps that are left.

The paper writes H for both R and `effective_horizon`, Q for U, e_i for a stage's length, N₀ for
`reference_visits`, c₁ and c₂ for `bernstein`, c₃ for both corrections, and υ̌, μ̌, σ̌, μ^ref and σ^ref
for the five sums of `_SUMS`. `_learn` is its equations 4 to 6, and `_optimistic` 7 to 9.
"""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat

from gapless._base.arrays import Floats, Ints, Records, Struct, constant
from gapless._base.compiled import kernel, signed, unsigned
from gapless._base.limits import require_memory
from gapless._base.settings import Settings
from gapless.certificates.sets import payoff_sign
from gapless.learners.base import (
    GLOBAL,
    LOCAL,
    UNCHANGED,
    Bracket,
    Learner,
    act,
    end_episode,
    observe,
)
from gapless.model.nodes import SMALLER, Layout, acting_layers, action_count
from gapless.model.space import MAX

_MOST_VISITS = 2**60
_SUMS = np.dtype(
    [
        ("visits", np.int64),
        ("stage_visits", np.int64),
        ("stage_length", np.int64),
        ("target", np.float64),  # Σ r + V′, over the stage
        ("advantage", np.float64),  # Σ V′ − Vref′, over the stage
        ("advantage_squares", np.float64),
        ("reference", np.float64),  # Σ r + Vref′, over all visits
        ("reference_squares", np.float64),
    ]
)


class UcbAdvantageSettings(Settings):
    hoeffding: NonNegativeFloat | None = None
    bernstein: NonNegativeFloat | None = None
    correction: NonNegativeFloat | None = None
    correction_decay: float | None = Field(
        None, ge=0, le=2, description="divides it by the steps left, to this power"
    )
    variance_correction: NonNegativeFloat | None = None
    log_term: NonNegativeFloat | None = Field(None, description="ι, before any growth")
    bonus_growth: NonNegativeFloat | None = Field(None, description="ι gains this × log(episodes)")
    first_stage: int | None = Field(None, ge=1, le=10**9, description="its length, in visits")
    effective_horizon: int | None = Field(None, ge=1, le=10**9)
    reference_visits: int | None = Field(None, ge=1, le=_MOST_VISITS)
    monotone: bool | None = Field(None, description="U never rises")


class UcbAdvantageMemory(NamedTuple):
    layout: Layout
    sums: Records  # _SUMS [sides, slots]; there is one side on an MDP, and min's is the second
    ended: Records  # _SUMS [sides, slots], as they stood when the last stage ended
    q: Floats  # [sides, slots]
    value: Floats  # [sides, nodes]
    reference: Floats  # [sides, nodes]
    node_visits: Ints  # int64 [nodes]
    play: Ints  # int64 [nodes]
    episodes: Ints  # int64 [1]
    log_term: Floats  # [1], ι
    ceiling: Floats  # [2, layers], the top of each side's value range
    discount: float
    hoeffding: float
    bernstein: float
    correction: Floats  # [steps]
    variance_correction: float
    bonus_growth: float
    effective_horizon: int
    reference_visits: int
    monotone: bool


class UcbAdvantage(Learner):
    """Q-learning with a reference value and its advantage (Zhang, Zhou and Ji 2020)."""

    settings_type = UcbAdvantageSettings
    pooling = False
    switches_rarely = True

    def build(self) -> UcbAdvantageMemory:
        nodes, horizon, (values, _) = self.nodes, self.prior.horizon or 0, self.value_range()
        sides = 2 if nodes.space.is_game else 1
        require_memory(160 * sides * nodes.slots, "the Q tables", SMALLER)
        log_term = self.setting(
            "log_term", paper=math.log(2 / (1 - self.plan.confidence)), practical=0.25
        )
        pairs = len(nodes.space.state_names) * int(nodes.space.action_counts.max())
        accurate = min(_MOST_VISITS, max(1, math.ceil(pairs * horizon**6 * log_term)))
        correction = self.setting("correction", paper=1.0, practical=0.3)
        decay = self.setting("correction_decay", paper=0.0, practical=1.0)
        sums = np.zeros((sides, nodes.slots), _SUMS)
        sums["stage_length"] = self.setting("first_stage", paper=horizon, practical=1)
        ceiling = np.array([values.top, -values.bottom])
        value = np.ascontiguousarray(ceiling[:sides, nodes.step] * (nodes.action_counts > 0))
        return UcbAdvantageMemory(
            nodes.layout,
            sums,
            sums.copy(),
            np.repeat(value, nodes.action_counts, axis=1),
            value,
            value.copy(),
            np.zeros(len(nodes), np.int64),
            np.zeros(len(nodes), np.int64),
            np.zeros(1, np.int64),
            np.array([float(log_term)]),
            constant(ceiling),
            self.prior.discount,
            float(self.setting("hoeffding", paper=2.0, practical=1.0)),
            float(self.setting("bernstein", paper=1.0, practical=0.5)),
            constant(correction / np.arange(horizon, 0.0, -1) ** decay),
            float(self.setting("variance_correction", paper=1.0, practical=0.0)),
            float(self.setting("bonus_growth", paper=0.0, practical=0.25)),
            self.setting("effective_horizon", paper=horizon, practical=horizon),
            self.setting("reference_visits", paper=accurate, practical=5000 * horizon),
            self.setting("monotone", paper=True, practical=False),
        )

    def q_bounds(self, step: int, seen: int) -> tuple[Floats | None, Floats]:
        slots = slice(self.nodes.first_slot[seen], self.nodes.first_slot[seen + 1])
        q = self.memory.q[:, slots]
        return 0.0 - q[1] if len(q) == 2 else None, q[0].copy()

    def value_bracket(self, seen: int) -> Bracket:
        upper, *negated_lower = self.memory.value[:, seen].tolist()
        return 0.0 - negated_lower[0] if negated_lower else None, upper


@act.register(UcbAdvantageMemory)
def _act(memory: UcbAdvantageMemory, step: int, state: int) -> int:
    return memory.play[unsigned(state)]


@observe.register(UcbAdvantageMemory)
def _observe(
    memory: UcbAdvantageMemory, step: int, state: int, action: int, reward: float, next_state: int
) -> int:
    node, ended = unsigned(state), False
    slot = unsigned(memory.layout.first_slot[node] + action)
    for side in range(len(memory.q)):
        ended = _learn(memory, side, step, slot, payoff_sign(side) * reward, unsigned(next_state))
    change = LOCAL * _choose_greedy(memory, state) if ended else UNCHANGED
    memory.node_visits[node] += 1
    if memory.node_visits[node] == memory.reference_visits:
        for side in range(len(memory.q)):
            memory.reference[side, node] = memory.value[side, node]
    return change


@kernel
def _learn(
    memory: UcbAdvantageMemory, side: int, step: int, slot: int, reward: float, later: int
) -> bool:
    """Add a visit to one side's sums, and say whether that ended a stage."""
    sums = memory.sums[side, slot]
    reference = reward + memory.discount * memory.reference[side, later]
    advantage = memory.discount * (memory.value[side, later] - memory.reference[side, later])
    sums["visits"] += 1
    sums["stage_visits"] += 1
    sums["target"] += reference + advantage
    sums["advantage"] += advantage
    sums["advantage_squares"] += advantage * advantage
    sums["reference"] += reference
    sums["reference_squares"] += reference * reference
    if sums["stage_visits"] < sums["stage_length"]:
        return False
    memory.ended[side, slot] = sums
    memory.q[side, slot] = _optimistic(memory, side, step, slot)
    _begin_stage(sums, memory.effective_horizon)
    return True


@end_episode.register(UcbAdvantageMemory)
def _end_episode(memory: UcbAdvantageMemory) -> int:
    """Whenever the episodes have doubled, raise ι, and so U, even of moves long given up."""
    layout, changed = memory.layout, False
    memory.episodes[0] += 1
    if memory.bonus_growth == 0 or memory.episodes[0] & (memory.episodes[0] - 1):
        return UNCHANGED
    memory.log_term[0] += memory.bonus_growth * math.log(2)
    for step in range(acting_layers(layout)):
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            for slot in range(layout.first_slot[node], layout.first_slot[node + 1]):
                for side in range(len(memory.q) if memory.ended[0, slot]["visits"] else 0):
                    memory.q[side, slot] = _optimistic(memory, side, step, unsigned(slot))
            if action_count(layout, node) > 0:
                changed |= _choose_greedy(memory, signed(node))
    return GLOBAL * changed


@kernel
def _optimistic(memory: UcbAdvantageMemory, side: int, step: int, slot: int) -> float:
    """One side's U, from the last stage that has ended."""
    sums, width = memory.ended[side, slot], memory.ceiling[0, step] + memory.ceiling[1, step]
    visits, recent = sums["visits"], sums["stage_visits"]
    overall, lately = memory.log_term[0] / visits, memory.log_term[0] / recent
    standard = sums["target"] / recent + memory.hoeffding * width * math.sqrt(lately)
    deviations = math.sqrt(
        overall * _variance(sums["reference"], sums["reference_squares"], visits)
    ) + math.sqrt(lately * _variance(sums["advantage"], sums["advantage_squares"], recent))
    lower_order = memory.correction[step] * (overall + lately)
    lower_order += memory.variance_correction * (overall**0.75 + lately**0.75)
    bonus = memory.bernstein * deviations + width * lower_order
    decomposed = sums["reference"] / visits + sums["advantage"] / recent + bonus
    most = memory.q[side, slot] if memory.monotone else memory.ceiling[side, step]
    return min(standard, decomposed, most)


@kernel
def _variance(total: float, squares: float, count: int) -> float:
    return max(0.0, squares / count - (total / count) ** 2)


@kernel
def _begin_stage(sums: Struct, effective_horizon: int) -> None:
    sums["stage_length"] += max(1, sums["stage_length"] // effective_horizon)
    sums["stage_visits"] = 0
    sums["target"] = sums["advantage"] = sums["advantage_squares"] = 0.0


@kernel
def _choose_greedy(memory: UcbAdvantageMemory, node: int) -> bool:
    """Set each side's V, and the owner's best action, the lowest on a tie. Say if that is new."""
    layout, before = memory.layout, memory.play[node]
    first, owner = layout.first_slot[node], 0 if layout.owner[node] == MAX else 1
    for side in range(len(memory.q)):
        q, sign, best = memory.q[side], 1.0 if side == owner else -1.0, 0
        for rank in range(1, action_count(layout, node)):
            best = rank if sign * q[first + rank] > sign * q[first + best] else best
        memory.value[side, node] = q[first + best]
        memory.play[node] = best if side == owner else memory.play[node]
    return memory.play[node] != before
