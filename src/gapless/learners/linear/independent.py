"""Least-squares value iteration for max alone, against an opponent (Dou, Algorithm 4).

The regression and the symbols are those of `nash_lsvi`, and only U, Dou's Q̄, is used (lines 4 to
6). Where min owns the next state, the target is U of the move that the opponent was `observed` to
make there (line 10), or the least U (`minimax`).

Dou's Theorem 4 cannot hold for every sequence of opponents. It is claimed here only for
`observed` against a fixed Markov opponent, which leaves max an MDP to solve.

Departures. The paper defines V at min's states for the current episode only, which is why there are
two models. Where an episode is cut short before the opponent moves, `observed` takes the least U.
"""

from typing import Literal, NamedTuple

import numpy as np

from gapless._base.arrays import Records
from gapless._base.compiled import kernel
from gapless.learners.base import GLOBAL, UNCHANGED, Seen, act, end_episode, observe
from gapless.learners.linear.learner import LsviLearner, LsviSettings
from gapless.learners.linear.lsvi import (
    NONE,
    Lsvi,
    add_arrival,
    add_features,
    close_episode,
    successor,
)
from gapless.learners.linear.nash_lsvi import greedy_action, unweighted_lsvi
from gapless.learners.linear.q_function import pool_of
from gapless.model.features import TERMINAL, feature, look_at, owner
from gapless.model.space import MIN

_WAITING = np.dtype([(name, np.int64) for name in ("step", "state", "action", "next_state")])


class IndependentSettings(LsviSettings):
    opponent_model: Literal["observed", "minimax"] | None = None


class IndependentMemory(NamedTuple):
    lsvi: Lsvi
    waiting: Records  # _WAITING [1], a transition that awaits min's reply, unless its step is NONE
    observes: bool


class LsviIndependent(LsviLearner):
    """Least-squares value iteration for max alone, against an opponent (Dou, Algorithm 4)."""

    settings_type = IndependentSettings
    self_play = False
    keeps_lower = False

    def build(self) -> IndependentMemory:
        model = self.setting("opponent_model", paper="observed", practical="observed")
        observes = model == "observed" and self.is_game
        pools = self.pools(
            "an observed opponent may play differently at each" if observes else None
        )
        lsvi = unweighted_lsvi(self, pools, follows_greedy=False)
        return IndependentMemory(lsvi, np.full(1, NONE, _WAITING), observes)


act.register(IndependentMemory)(greedy_action)


@observe.register(IndependentMemory)
def _observe(
    memory: IndependentMemory, step: int, state: Seen, action: int, reward: float, next_state: Seen
) -> int:
    lsvi, states, waiting = memory.lsvi, memory.lsvi.q.states, memory.waiting[0]
    pool, here = pool_of(lsvi.q.plans, step), look_at(states, state)
    replies = waiting["step"] + 1 == step and waiting["next_state"] == here
    _release(memory, action if replies else NONE)
    block, vector = feature(states, here, action)
    add_features(lsvi, pool, block, vector, reward / lsvi.unit)
    after = successor(lsvi, pool, next_state)
    if memory.observes and after != TERMINAL and owner(states, after) == MIN:
        waiting["step"], waiting["state"] = step, here
        waiting["action"], waiting["next_state"] = action, after
    else:
        add_arrival(lsvi, pool, block, vector, after, NONE)
    return UNCHANGED


@end_episode.register(IndependentMemory)
def _end_episode(memory: IndependentMemory) -> int:
    _release(memory, NONE)  # an episode that is cut short shows no reply, so the worst is assumed
    return GLOBAL if close_episode(memory.lsvi) else UNCHANGED


@kernel
def _release(memory: IndependentMemory, reply: int) -> None:
    lsvi, waiting = memory.lsvi, memory.waiting[0]
    if waiting["step"] != NONE:
        block, vector = feature(lsvi.q.states, waiting["state"], waiting["action"])
        add_arrival(lsvi, waiting["step"], block, vector, waiting["next_state"], reply)
        waiting["step"] = NONE
