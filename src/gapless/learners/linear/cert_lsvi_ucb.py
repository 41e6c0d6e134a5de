"""Cert-LSVI-UCB (Zhang, Fan, He and Gu 2024), for MDPs that are within ζ of linear.

Each step keeps one regression of r + V[h+1] on φ for each *phase* l = 1, 2, …, which is to be
accurate to e = 2^−l, and a sample joins at most one. A state goes through the phases, dropping
the actions that are 4e behind and narrowing an interval [lo, hi] for its value, until

    the phases run out                      play the last greedy action, and store the sample;
    some action has gamma_l·width ≥ e       play the most uncertain one, and store the sample;
    this phase contradicts the interval     play the last greedy action, and discard the sample.

V is hi. If the minimum gap exceeds about √d·N²·ζ, regret is Õ(d³·N⁵/gap) however many episodes
are played. This follows the chapter of Weitong Zhang's thesis, whose constants may differ from the
paper's.

Departures. The greedy action before the first phase is the lowest, as on any tie. A rounded Σ⁻¹
need not be positive, so a squared width is clamped at 0.

The source writes H for N, γ_l for gamma_l, λ for ridge, κ_l for the grid of `_rounded`, and L_k
for the number of phases. `_replan` is its Cert-LSVI-UCB, and `_certify` its Cert-LinUCB.

A dropped action is not tried again in later phases, so with too small a `gamma` a mistake can last
for good. Lower `ridge` together with `gamma`.
"""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from gapless._base.archives import scratch
from gapless._base.arrays import Floats, Ints, Records, Struct, add_multiple, constant, dot
from gapless._base.compiled import kernel, signed, unsigned
from gapless._base.limits import require_memory
from gapless.learners.base import GLOBAL, UNCHANGED, Bracket, act, end_episode, observe
from gapless.learners.linear.feature_maps import FeatureSettings
from gapless.learners.linear.learner import FeatureLearner, Radius, noise_scale
from gapless.learners.linear.lsvi import (
    NONE,
    History,
    Schedule,
    count_sample,
    entry_for,
    plan_is_due,
)
from gapless.learners.linear.q_function import Cache
from gapless.model.features import TERMINAL, ListedStates, choices, feature, keep, look_at
from gapless.model.nodes import SMALLER
from gapless.model.ridge import FEWER_FEATURES, add_sample, fresh_factors, project, solve

_PHASES = 16  # the last would open after 4^14·d episodes. In arrays, phases count from 0
_DISCARD = -1
_CLOCK = np.dtype([("episodes", np.int64), ("plans", np.int64), ("phases", np.int64)])
_CELL = np.dtype(
    [
        ("stamp", np.int64),  # the plan and the step that the rest holds for; 0 before any
        ("low", np.float64),
        ("high", np.float64),
        ("play", np.int64),
        ("phase", np.int64),  # the one that a sample from this state joins, or _DISCARD
    ]
)


class CertSettings(FeatureSettings):
    gamma: Radius | None = Field(None, description="the radius of the first phase")
    ridge: float | None = Field(None, ge=1e-12, le=1e12)
    accuracy: float | None = Field(None, ge=1e-12, le=1e12, description="e is this × 2^−l")
    rounding: float | None = Field(None, ge=0, le=1, description="the grid is this × 16^−l/d")
    replan_growth: Radius | None = Field(None, description="1 waits for det Σ to double")
    pool_steps: bool | None = Field(None, description="fit every step on the data of all steps")


@scratch("cells", "widths", "width_stamps", "values", "targets", "spare")
class CertMemory(NamedTuple):
    states: ListedStates
    history: History  # its pools are the regressions: pool·_PHASES + phase
    schedule: Schedule
    factors: Floats  # [regressions, blocks, size, size], of every sample so far
    reward_sums: Floats  # [regressions, blocks, size], Σ φ·r
    inverses: Floats  # [regressions, blocks, size, size], Σ⁻¹ at the last plan, rounded
    weights: Floats  # [steps, phases, blocks, size], rounded
    clock: Records  # _CLOCK [1]
    cells: Records  # _CELL [layers, states]
    widths: Floats  # [phases, choices]
    width_stamps: Ints  # int64 [phases, states]
    values: Floats  # [most actions], Q of each action, or −∞ once it is dropped
    targets: Floats  # [blocks, size]
    spare: Floats  # [2, size]
    limits: Floats  # [steps, 2], the value range
    radius: Floats  # [phases], gamma_l
    accuracy: Floats  # [phases], e
    grid: Floats  # [phases], κ_l, or 0 for no rounding
    samples_per_feature: float  # that an episode adds to a pool
    discount: float
    unit: float  # the reward that the formulas would call 1


class CertLsviUcb(FeatureLearner):
    """Constant regret on nearly linear MDPs, by phases (Zhang, Fan, He and Gu 2024)."""

    settings_type = CertSettings
    plays_games = False

    def build(self) -> CertMemory:
        nodes, states, horizon = self.nodes, self.states, self.horizon
        assert isinstance(states, ListedStates)
        (blocks, size), (count, pairs), pools = states.shape, states.capacity, self.pools()
        (values, unit), phase = self.value_range(), np.arange(1.0, _PHASES + 1)
        ridge = self.setting("ridge", paper=16.0, practical=0.01 / horizon)
        accuracy = self.setting("accuracy", paper=1.0, practical=noise_scale(self) / 2)
        rounding = self.setting("rounding", paper=0.01, practical=0.0)
        growth = self.setting("replan_growth", paper=0.0, practical=1.0)
        self.switches_rarely, layers = growth > 0, Cache.layers(nodes)
        numbers = _PHASES * blocks * size * (2 * pools * size + horizon)
        require_memory(8 * numbers, "the regressions", FEWER_FEATURES)
        require_memory(40 * layers * count + 8 * _PHASES * (count + pairs), "the values", SMALLER)
        factors = fresh_factors((pools * _PHASES, blocks), size, ridge)
        return CertMemory(
            states,
            History.empty(len(factors), 1, size),
            Schedule.fresh(len(factors), growth, 0.0, 0.0),
            factors,
            np.zeros(factors.shape[:3]),
            np.zeros(factors.shape),
            np.zeros((horizon, _PHASES, blocks, size)),
            np.zeros(1, _CLOCK),
            np.zeros((layers, count), _CELL),
            np.zeros((_PHASES, pairs)),
            np.zeros((_PHASES, count), np.int64),
            np.zeros(nodes.space.action_counts.max()),
            np.zeros((blocks, size)),
            np.zeros((2, size)),
            constant(np.column_stack(values)[:-1] / unit),
            constant(self._radii(phase)),
            constant(accuracy * 2**-phase),
            constant(rounding * 16**-phase / self.dimension),
            horizon / pools / self.dimension,
            self.prior.discount,
            unit,
        )

    def _radii(self, phase: Floats) -> Floats:
        """Both presets let them grow with the phase as the source does."""
        shape = paper_gamma(phase, self.dimension, self.horizon, 1 - self.plan.confidence)
        practical = 0.3 * noise_scale(self) / self.horizon**0.25
        first = self.setting("gamma", paper=float(shape[0]), practical=practical)
        return first * shape / shape[0]

    def reserve(self, steps: int) -> None:
        history, (regressions, blocks) = self.memory.history, self.memory.factors.shape[:2]
        most = regressions * blocks * self.nodes.space.states
        room = history.with_room(min(int(history.used[0]) + steps, most))
        self.memory = self.memory._replace(history=room)

    def value_bracket(self, seen: int) -> Bracket:
        if not self.actions(seen):
            return 0.0, 0.0
        memory, step = self.memory, int(self.nodes.step[seen])
        self.act(step, seen, np.random.default_rng(0))  # which brings its cell up to date
        cell = memory.cells[min(step, len(memory.cells) - 1), self.nodes.state[seen]]
        return float(cell["low"] * memory.unit), float(cell["high"] * memory.unit)


def paper_gamma(phase: Floats, dimension: int, horizon: int, delta: float) -> Floats:
    """5·(l + 20 + ⌈log(l·d)⌉)·d·N·√log(16·l·d·N/δ)."""
    log_term = np.log(16 * phase * dimension * horizon / delta)
    bits = phase + 20 + np.ceil(np.log(phase * dimension))
    return 5 * bits * dimension * horizon * np.sqrt(log_term)


@act.register(CertMemory)
def _act(memory: CertMemory, step: int, state: int) -> int:
    return _appraise(memory, step, look_at(memory.states, state))["play"]


@observe.register(CertMemory)
def _observe(
    memory: CertMemory, step: int, state: int, action: int, reward: float, next_state: int
) -> int:
    here, after = look_at(memory.states, state), keep(memory.states, next_state)
    phase = _appraise(memory, step, here)["phase"]
    if phase == _DISCARD:
        return UNCHANGED
    regression = _regression(memory, step, phase)
    block, vector = feature(memory.states, here, action)
    at, spare = (unsigned(regression), unsigned(block)), memory.spare
    project(memory.factors[at], vector, spare[0])
    count_sample(memory.schedule, regression, add_sample(memory.factors[at], spare[0], 1, spare[1]))
    add_multiple(memory.reward_sums[at], reward / memory.unit, vector)
    if after != TERMINAL and regression // _PHASES + 1 < len(memory.limits):
        number = entry_for(memory.history, regression, block, after, NONE)
        add_multiple(memory.history.sums[unsigned(number), 0], 1.0, vector)
    return UNCHANGED


@end_episode.register(CertMemory)
def _end_episode(memory: CertMemory) -> int:
    """Episode k has ⌈log₄(k/d)⌉ phases. Where steps are pooled, k counts them all."""
    clock = memory.clock[0]
    clock["episodes"] += 1
    phases, samples = clock["phases"], (clock["episodes"] + 1) * memory.samples_per_feature
    while phases + 1 < _PHASES and (1 << 2 * phases) < samples * (1 - 1e-14):
        phases += 1
    if not plan_is_due(memory.schedule) and phases == clock["phases"]:
        return UNCHANGED
    clock["plans"], clock["phases"] = clock["plans"] + 1, phases
    _replan(memory)
    return GLOBAL


@kernel
def _replan(memory: CertMemory) -> None:
    phases, pools = memory.clock[0]["phases"], len(memory.factors) // _PHASES
    for pool in range(pools):
        for phase in range(phases):
            _invert(memory, pool * _PHASES + phase, memory.grid[phase])
    for step in range(len(memory.limits) - 1, -1, -1):
        for phase in range(phases):
            _fit(memory, step, phase)


@kernel
def _invert(memory: CertMemory, regression: int, grid: float) -> None:
    basis = memory.spare[0]
    for block in range(memory.factors.shape[1]):
        for row in range(len(basis)):
            for axis in range(len(basis)):
                basis[axis] = axis == row
            inverse = memory.inverses[regression, block, row]
            _solve_rounded(memory.factors[regression, block], basis, grid, inverse)


@kernel
def _fit(memory: CertMemory, step: int, phase: int) -> None:
    """Regress r + V[h+1] on the samples of one phase."""
    regression, history, targets = _regression(memory, step, phase), memory.history, memory.targets
    for block in range(len(targets)):
        for axis in range(targets.shape[1]):
            targets[block, axis] = memory.reward_sums[regression, block, axis]
    number = history.newest[regression] if step + 1 < len(memory.limits) else NONE
    while number != NONE:
        held = history.entries[unsigned(number)]
        onward = memory.discount * _appraise(memory, step + 1, held["state"])["high"]
        add_multiple(targets[unsigned(held["block"])], onward, history.sums[unsigned(number), 0])
        number = held["earlier"]
    for block in range(len(targets)):
        factor, weights = memory.factors[regression, block], memory.weights[step, phase, block]
        _solve_rounded(factor, targets[block], memory.grid[phase], weights)


@kernel
def _solve_rounded(factor: Floats, x: Floats, grid: float, solution: Floats) -> None:
    solve(factor, x, solution)
    for axis in range(len(solution) if grid > 0 else 0):
        solution[axis] = grid * np.rint(solution[axis] / grid)


@kernel
def _regression(memory: CertMemory, step: int, phase: int) -> int:
    return min(step * _PHASES, len(memory.factors) - _PHASES) + phase


@kernel
def _appraise(memory: CertMemory, step: int, state: int) -> Struct:
    """The state's cell under the latest plan, worked out when it is first asked for."""
    cell = memory.cells[unsigned(min(step, len(memory.cells) - 1)), unsigned(state)]
    stamp = 1 + memory.clock[0]["plans"] * len(memory.limits) + step
    if cell["stamp"] != stamp:
        cell["stamp"], cell["phase"] = stamp, _certify(memory, step, state, cell)
    return cell


@kernel
def _certify(memory: CertMemory, step: int, state: int, cell: Struct) -> int:
    """Set the cell's interval and action, and return the phase that its samples join."""
    (first, count), q = choices(memory.states, state), memory.values
    cell["low"], cell["high"], cell["play"] = memory.limits[step, 0], memory.limits[step, 1], 0
    for action in range(count):
        q[action] = 0.0
    for phase in range(memory.clock[0]["phases"]):
        _measure_widths(memory, step, phase, state)
        widths, accuracy = memory.widths[phase], memory.accuracy[phase]
        greedy = uncertain = signed(NONE)
        for action in range(count):
            if q[action] > -np.inf:
                block, vector = feature(memory.states, state, action)
                q[action] = dot(memory.weights[step, phase, block], vector)
                if greedy == NONE or q[action] > q[greedy]:
                    greedy = action
                if uncertain == NONE or widths[first + action] > widths[first + uncertain]:
                    uncertain = action
        if memory.radius[phase] * widths[first + uncertain] >= accuracy:
            cell["play"] = uncertain
            return phase
        best = q[greedy]
        low, high = max(best - 3 * accuracy, cell["low"]), min(best + 3 * accuracy, cell["high"])
        if low > high:
            return _DISCARD
        cell["low"], cell["high"], cell["play"] = low, high, greedy
        for action in range(count):
            q[action] = q[action] if q[action] >= best - 4 * accuracy else -np.inf
    return memory.clock[0]["phases"]


@kernel
def _measure_widths(memory: CertMemory, step: int, phase: int, state: int) -> None:
    """Steps in one pool share their widths."""
    regression, widths = _regression(memory, step, phase), memory.widths[phase]
    stamp = 1 + memory.clock[0]["plans"] * len(memory.factors) + regression
    if memory.width_stamps[phase, state] != stamp:
        memory.width_stamps[phase, state] = stamp
        first, count = choices(memory.states, state)
        for action in range(count):
            block, vector = feature(memory.states, state, action)
            inverse, squared = memory.inverses[regression, block], 0.0
            for row in range(len(vector)):
                squared += vector[row] * dot(inverse[row], vector)
            widths[first + action] = math.sqrt(max(0.0, squared))
