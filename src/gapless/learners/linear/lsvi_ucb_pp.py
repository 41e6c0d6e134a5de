"""LSVI-UCB++ (Zhang, Algorithm 1): variance-weighted value iteration that rarely switches.

    Here      N    ridge    U, L    VU, VL    w       width       m      m̌      m₂
    Zhang     H    λ        Q, Q̌    V, V̌      σ̄⁻²     ‖φ‖_Σ⁻¹     ŵᵀφ    w̌ᵀφ    w̃ᵀφ

This module follows the paper's order. It shares the regression with Dou's algorithms:

    Lines                        Here            The arithmetic
    0–2      λ, radii, Σ = λI    build           learner.assemble
    3–4, 18  the loops                           the caller
    5–7      ŵ and w̌             _end_episode    lsvi.close_episode: fit_step
    8, 11–17 has det Σ doubled?  _end_episode    lsvi.plan_is_due
    9–10     Q and Q̌             on demand       q_function: _by_plan, _catch_up, action_values
    15       V and V̌             on demand       q_function._settle
    19       the action          greedy_action   q_function.greedy
    20–21    σ² and σ̄²           _observe        _variance, adjusted_variance
    22       Σ                   _observe        lsvi.add_projected
    23       the next state      _observe        _add_targets

Lines 6 and 7 are solved for the plan only at a switch, and lines 9, 10 and 15 for a state only
when it is asked about. Unless rewards are known, as in the paper, r joins each target.

A transition has the weight 1/σ̄². With E and D the paper's allowances for the error of the
regression and of VU, σ̄² = max(variance + slack·(E + D) + floor, floor, slack·2d³N²·width). At the
paper's `variance_slack` of 1, the last term leaves a transition almost no weight. `monotone` keeps
the least U over all switches, which with small radii would lock errors in.

Departures. Rewards can be known only where there is a table, so elsewhere `paper` learns them. When
steps are pooled, each transition is weighted by the variance of the first step's target. Games have
no theorem: VU and VL are minima at min's states, min plays argmin L, and L has the radius `beta`.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from gapless._base.arrays import Floats, add_multiple, copy_into, dot
from gapless._base.compiled import kernel, unsigned
from gapless._base.errors import SettingError
from gapless.learners.base import GLOBAL, UNCHANGED, Preset, Seen, act, end_episode, observe
from gapless.learners.linear.learner import (
    LsviSettings,
    MixtureLearner,
    Radius,
    noise_scale,
    replan_schedule,
)
from gapless.learners.linear.lsvi import (
    NONE,
    Lsvi,
    add_projected,
    close_episode,
    entry_for,
    successor,
)
from gapless.learners.linear.nash_lsvi import greedy_action
from gapless.learners.linear.q_function import LOWER, UPPER, appraise, pool_of
from gapless.model.features import TERMINAL, feature, look_at
from gapless.model.ridge import finish_solve, project

_FEATURES, _PAID = 0, 1  # the history's columns: Σ w·φ and Σ w·φ·r


class WeightedSettings(LsviSettings):
    beta_bar: Radius | None = Field(None, description="the radius of L")
    beta_tilde: Radius | None = Field(None, description="the radius of the squared targets")
    variance_slack: Radius | None = Field(None, description="how much E and D count")
    variance_floor: float | None = Field(None, ge=1e-12, le=1e12)
    monotone: bool | None = Field(None, description="U only falls, and L only rises")
    known_rewards: bool | None = None
    mixture: bool | None = Field(None, description="keep every policy, for Corollary 4.2")
    keep_episodes: bool | None = Field(None, description="those of a round that follow a switch")


class Weighting(NamedTuple):
    horizon: float  # N
    dimension: float  # d
    beta_bar: float
    beta_tilde: float
    slack: float  # multiplies E, D and the floor that grows with the width; 1 in the paper
    floor: float  # N in the paper


class WeightedMemory(NamedTuple):
    lsvi: Lsvi
    weighting: Weighting
    reward_squares: Floats  # [pools, blocks, size], Σ w·φ·r²
    squares: Floats  # [pools, blocks, size], Σ w·φ·(r + VU)², for the pool's first step


class LsviUcbPlusPlus(MixtureLearner):
    """Variance-weighted least-squares value iteration that rarely switches (Zhang, Algorithm 1)."""

    settings_type = WeightedSettings
    after_switch: Literal["keep", "discard"] = "discard"
    history_columns = 2

    @classmethod
    def grants(cls, preset: Preset, settings: WeightedSettings) -> Sequence[str]:
        known = preset == "paper" if settings.known_rewards is None else settings.known_rewards
        return ("rewards",) if known else ()

    def build(self) -> WeightedMemory:
        """Lines 0 to 2."""
        horizon, dimension = self.horizon, self.dimension
        ridge = self.setting("ridge", paper=1 / horizon**2, practical=0.01 / horizon)
        radii = paper_radii(dimension, horizon, self.plan.steps, ridge)
        beta = self.setting("beta", paper=radii[0], practical=1.5)
        floor = 0.1 * noise_scale(self) ** 2
        weighting = Weighting(
            horizon=float(horizon),
            dimension=float(dimension),
            beta_bar=float(self.setting("beta_bar", paper=radii[1], practical=beta)),
            beta_tilde=float(self.setting("beta_tilde", paper=radii[2], practical=horizon * beta)),
            slack=float(self.setting("variance_slack", paper=1.0, practical=0.0)),
            floor=float(self.setting("variance_floor", paper=horizon, practical=floor)),
        )
        self._note_idle_radii(weighting)
        if self.setting("keep_episodes", paper=False, practical=False):
            self.after_switch = "keep"
        radius = np.array([beta, beta if self.is_game else weighting.beta_bar])
        rule = self.rule(
            radius,
            follows_greedy=False,
            rewards=self._known_rewards(),
            monotone=self.setting("monotone", paper=True, practical=False),
        )
        schedule = replan_schedule(self, self.pools(), paper_growth=1.0)  # line 8
        self.switches_rarely = True
        lsvi = self.assemble(rule, ridge, schedule, self.keeps_plans(rule, schedule))
        squares = np.zeros((2, *lsvi.reward_sums.shape))
        return WeightedMemory(lsvi, weighting, squares[0], squares[1])

    def _note_idle_radii(self, weighting: Weighting) -> None:
        for name in ("beta_tilde", "beta_bar") if self.is_game else ("beta_tilde",):
            if weighting.slack == 0 and getattr(self._given, name) is not None:
                self.notes.append(f"{name} has no effect while variance_slack is 0.")

    def _known_rewards(self) -> Floats | None:
        """The r of lines 9 and 10."""
        rewards = self.plan.granted.get("rewards")
        self.settings["known_rewards"] = rewards is not None
        if rewards is not None:
            return rewards / self.value_range()[1]
        if self._given.known_rewards:
            raise SettingError("This problem has no table of rewards. Leave out known_rewards.")
        if "rewards" in self.plan.granted:
            self.notes.append("There is no table of rewards to be known, so they are learned.")
        return None


def paper_radii(dimension: int, horizon: int, steps: int, ridge: float) -> tuple[float, ...]:
    """β, β̄ and β̃ of Theorem 4.1, with δ = 1/(18T) and each Θ taken as 1."""
    inside = dimension * steps * 18 * steps / ridge
    bias, log_term = horizon * math.sqrt(dimension * ridge), abs(math.log(inside))
    beta_bar = bias + dimension**1.5 * horizon * log_term
    return bias + math.sqrt(dimension) * math.log1p(inside), beta_bar, horizon * beta_bar


@end_episode.register(WeightedMemory)
def _end_episode(memory: WeightedMemory) -> int:
    """Lines 5 to 17, for the next episode."""
    if not close_episode(memory.lsvi):
        return UNCHANGED
    _sum_squares(memory)
    return GLOBAL


@kernel
def _sum_squares(memory: WeightedMemory) -> None:
    """The sum of w̃ under a new VU: Σ w·φ·(r + VU)², as r² + 2·r·VU + VU²."""
    history = memory.lsvi.history
    copy_into(memory.squares, memory.reward_squares)
    for number in range(history.used[0]):
        held = history.entries[number]
        cell = appraise(memory.lsvi.q, held["pool"] + 1, held["state"])
        value = memory.lsvi.discount * cell["upper"]
        squares = memory.squares[held["pool"], held["block"]]
        add_multiple(squares, 2 * value, history.sums[number, _PAID])
        add_multiple(squares, value * value, history.sums[number, _FEATURES])


act.register(WeightedMemory)(greedy_action)  # line 19


@observe.register(WeightedMemory)
def _observe(
    memory: WeightedMemory, step: int, state: Seen, action: int, reward: float, next_state: Seen
) -> int:
    """Lines 20 to 23."""
    lsvi, q = memory.lsvi, memory.lsvi.q
    pool = pool_of(q.plans, step)
    block, vector = feature(q.states, look_at(q.states, state), action)
    paid = 0.0 if len(q.rule.rewards) else reward / lsvi.unit
    weight = 1.0 / _variance(memory, pool, block, vector)  # 20 and 21
    add_projected(lsvi, pool, block, vector, paid, weight)  # 22
    _add_targets(memory, pool, block, vector, weight, paid, successor(lsvi, pool, next_state))  # 23
    return UNCHANGED


@kernel
def _variance(memory: WeightedMemory, pool: int, block: int, vector: Floats) -> float:
    """σ̄² at these features. It leaves their projection in `scratch`, for line 22."""
    at = unsigned(pool), unsigned(block)
    projection, solved = memory.lsvi.scratch[0], memory.lsvi.scratch[1]
    factor, targets = memory.lsvi.factors[at], memory.lsvi.targets[at]
    width = math.sqrt(project(factor, vector, projection))
    finish_solve(factor, projection, solved)
    upper, lower = dot(solved, targets[UPPER]), dot(solved, targets[LOWER])
    return adjusted_variance(memory.weighting, upper, lower, dot(solved, memory.squares[at]), width)


@kernel
def adjusted_variance(
    weighting: Weighting, upper: float, lower: float, square: float, width: float
) -> float:
    """Line 20, σ² = variance + E + D + N (Equation 3), and line 21, σ̄². From m, m̌ and m₂."""
    errors = regression_error(weighting, width) + value_error(weighting, upper - lower, width)
    variance = estimated_variance(weighting, upper, square) + weighting.slack * errors
    of_width = weighting.slack * 2 * weighting.dimension**3 * weighting.horizon**2 * width
    return max(variance + weighting.floor, weighting.floor, of_width)


@kernel
def estimated_variance(weighting: Weighting, mean: float, square: float) -> float:
    """The variance of the target under VU, from m and m₂."""
    most = weighting.horizon**2
    return min(max(square, 0.0), most) - min(mean * mean, most)


@kernel
def regression_error(weighting: Weighting, width: float) -> float:
    """E, which allows for the error of that estimate."""
    most = weighting.horizon**2
    of_mean = 2 * weighting.horizon * weighting.beta_bar * width
    return min(weighting.beta_tilde * width, most) + min(of_mean, most)


@kernel
def value_error(weighting: Weighting, bracket: float, width: float) -> float:
    """D, which allows for the distance from VU to V*. `bracket` is m − m̌."""
    scale = weighting.dimension**3 * weighting.horizon**2
    return scale * min(4 * (bracket + 2 * weighting.beta_bar * width), weighting.horizon)


@kernel
def _add_targets(
    memory: WeightedMemory,
    pool: int,
    block: int,
    vector: Floats,
    weight: float,
    paid: float,
    after: int,
) -> None:
    """Line 23: the next state joins the sums of ŵ, w̌ and w̃, which line 20 needs at every step."""
    lsvi, upper, lower = memory.lsvi, paid, paid
    if after != TERMINAL:
        cell = appraise(lsvi.q, pool + 1, after)
        upper, lower = paid + lsvi.discount * cell["upper"], paid + lsvi.discount * cell["lower"]
        sums = lsvi.history.sums[unsigned(entry_for(lsvi.history, pool, block, after, NONE))]
        for axis in range(len(vector)):
            sums[_FEATURES, axis] += weight * vector[axis]
            sums[_PAID, axis] += weight * paid * vector[axis]
    at = unsigned(pool), unsigned(block)
    targets, squares = lsvi.targets[at], memory.squares[at]
    reward_squares = memory.reward_squares[at]
    for axis in range(len(vector)):
        weighted = weight * vector[axis]
        targets[UPPER, axis] += weighted * upper
        targets[LOWER, axis] += weighted * lower
        squares[axis] += weighted * upper * upper
        reward_squares[axis] += weighted * paid * paid
