"""The loops in which a learner acts and observes: their base class, and the compiled ones.

Each compiled loop is written once, and Numba compiles it for each mix of learner, world and meter.
It plays until `totals` reaches a number of episodes or steps. All its state is in its arguments,
so a run's results do not depend on how it is cut into calls.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless._base.archives import changing_arrays, like, restored
from gapless._base.arrays import Arrays, Floats, Ints, Records, Struct
from gapless._base.compiled import entry, kernel, unsigned
from gapless._base.errors import StorageError
from gapless._base.limits import require_memory
from gapless._base.streams import Stream, below, stream, uniform
from gapless.certificates.evidence import Evidence
from gapless.learners.base import (
    UNCHANGED,
    Learner,
    Memory,
    Seen,
    act,
    end_episode,
    exploration,
    is_spent,
    observe,
)
from gapless.logs.writer import LogWriter
from gapless.model.models import Continuum
from gapless.model.naming import name_of
from gapless.model.objective import BoundedTotal, Discounted, Horizon
from gapless.model.policy import Policy
from gapless.model.prior import PriorKnowledge
from gapless.model.problem import Problem
from gapless.runs.meters import Meter, notice, regret_at, rival_action, start_meter
from gapless.runs.opponents import Opponent
from gapless.runs.request import Request, Stopping
from gapless.runs.truth import Instruments
from gapless.runs.worlds import TableWorld, World, begin, move, options, see

RECENT_EPISODES = 30
_MOST_STARTS_FOR_ESTIMATE = 500
TOTALS = np.dtype(
    [
        ("episodes", np.int64),  # those that the learner used
        ("played", np.int64),  # the discarded ones too
        ("steps", np.int64),
        ("rounds", np.int64),
        ("switches", np.int64),
        ("regret", np.float64),
        ("gap_sum", np.float64),
        ("reward", np.float64),
        ("recent_returns", np.float64, RECENT_EPISODES),
        ("place", np.int64),  # under discounting, 1 + where play stands, or 0 between episodes
        ("moves", np.int64),  # under discounting, those of this episode so far
        ("audited", np.int64),  # the episodes that a certifier's own player has played
    ]
)


class Trails(NamedTuple):
    """The latest episode of each agent."""

    node: Ints  # int64 [agents, horizon + 1]
    action: Ints  # int64 [agents, horizon]
    reward: Floats  # [agents, horizon]
    length: Ints  # int64 [agents]
    discount: float  # of their returns

    @staticmethod
    def blank(agents: int, horizon: int, discount: float) -> "Trails":
        return Trails(
            np.zeros((agents, horizon + 1), np.int64),
            np.zeros((agents, horizon), np.int64),
            np.zeros((agents, horizon)),
            np.zeros(agents, np.int64),
            discount,
        )


@dataclass
class Loop(ABC):
    """Plays one run and keeps its totals. The learner sees only the moves that are sampled."""

    problem: Problem
    prior: PriorKnowledge  # what a certificate may rely on
    request: Request
    stopping: Stopping
    learner: Learner
    opponent: Opponent | None
    instruments: Instruments
    log: LogWriter | None

    def __post_init__(self) -> None:
        prior, self.player = self.prior, self.learner
        self.objective = prior.objective
        self.totals, self.source = np.zeros(1, TOTALS), stream(self.request.seed)
        source = f"The simulator {self.problem.name}"
        self._evidence = Evidence(prior, source, self.learner.prior.reward_range)

    @abstractmethod
    def warm_up(self) -> None:
        """Compile and start whatever is needed, so that none of it is timed as learning."""

    @abstractmethod
    def close(self) -> None:
        """Release threads and processes."""

    def hand_to(self, player: Learner, changed: bool = False) -> None:
        """Let `player` play from the next episode on. `changed` says that its policy is new."""
        if player is not self.player or changed:
            self.finish_episode()
            if player is self.learner and player is not self.player:
                player.absorb(self.evidence())
            self.player = player
            self._show_new_player()

    def end_batch(self) -> None:
        """Let a learner that plans in batches see the one that it has just played."""
        if self.learner.plans_in_batches and self.player is self.learner:
            self.learner.absorb(self.evidence())

    def finish_episode(self) -> None:
        """Compiled play under a discount can stand in the middle of one."""
        total = self.totals[0]
        if total["place"]:
            end = int(total["steps"]) + self.objective.longest_episode
            self.play(int(total["episodes"]) + 1, min(end, self.stopping.steps))

    def play(self, episodes: int, steps: int) -> None:
        """Play on until the totals reach either number, to the end of an episode or round."""
        total = self.totals[0]
        before = total["episodes"].item()
        self._advance(episodes, steps)
        total["audited"] += (total["episodes"] - before) * (self.player is not self.learner)

    @abstractmethod
    def _advance(self, episodes: int, steps: int) -> None: ...

    @abstractmethod
    def _show_new_player(self) -> None:
        """Tell whatever follows the policy that all of it may have changed."""

    def evidence(self) -> Evidence:
        """All that has happened so far."""
        if isinstance(world := self.instruments.world, TableWorld):
            self._evidence.set_outcomes(*world.outcomes())
        return self._evidence

    def starts(self) -> list[tuple[Seen, float]]:
        """Start states as the learner sees them, with weights, over which it estimates V*."""
        if isinstance(self.problem.model, Continuum):
            return [(self.learner.see(0, self.problem.model.start), 1.0)]
        start = self.problem.start
        assert start is not None
        some = slice(None, None, -(-len(start.states) // _MOST_STARTS_FOR_ESTIMATE))
        nodes = self.problem.nodes.at(np.array(0), start.states[some])
        return list(zip(nodes.tolist(), start.probability[some].tolist(), strict=True))

    def shown(self, policy: Policy) -> Policy:
        """A policy as a user is given it."""
        return policy

    def saved(self) -> Arrays:
        held = self.instruments
        return {
            "totals": self.totals,
            "source": self.source,
            "inputs": self._inputs,
            "measured": np.array([held.exact, held.gaps]),
            **changing_arrays(held.world, "world"),
            **changing_arrays(held.meter, "meter"),
            **self._evidence.saved(),
            **({} if self.log is None else {"journal": self.log.saved()}),
        }

    def restore(self, saved: Arrays) -> None:
        held = self.instruments
        # An opponent that was seen to play at random need not give the same answers again.
        strayed = held.gaps and "measured" in saved and not saved["measured"][1]
        if saved["inputs"] != self._inputs and not strayed:
            raise StorageError(
                "The opponent or the features are not those of the checkpoint, though they have "
                "the same name. Nothing was changed. Put them back, or choose another folder."
            )
        if "measured" in saved:
            held.exact, held.gaps = saved["measured"].tolist()
        self.totals[...], self.source[...] = like(self.totals, saved["totals"]), saved["source"]
        held.world = restored(held.world, "world", saved)
        held.meter = restored(held.meter, "meter", saved)
        self._evidence.restore(saved)
        if self.log is not None:
            self.log.restore(saved["journal"])

    @cached_property
    def _inputs(self) -> NDArray[np.str_]:
        """A hash of what the request knows by name only, and a file or function may change."""
        policy = None if self.opponent is None else self.opponent.policy
        return np.array(str(name_of([*(self.learner.table_features() or ()), policy])))


class CompiledLoop(Loop):
    """A compiled learner in a known model."""

    def warm_up(self) -> None:
        agents, horizon = self.request.agents, self.problem.horizon or 1
        require_memory(24 * agents * horizon, "a round of episodes", "Use fewer agents.")
        self._trails = Trails.blank(agents, horizon, self.objective.discount)
        self._show_new_player()

    def _show_new_player(self) -> None:
        self.player.reserve(1)  # which compiles what making room needs
        start_meter(self.instruments.meter, self.player.memory)
        self._call(self.instruments.world, 0, 0)  # which compiles its loop

    def _advance(self, episodes: int, steps: int) -> None:
        total, world = self.totals[0], self.instruments.world
        moves = steps - int(total["steps"]) + self.request.agents * (self.problem.horizon or 0)
        self.player.reserve(moves)
        if self.log is None or not isinstance(world, TableWorld):
            return self._call(world, episodes, steps)
        tracing, under_way = world._replace(trace=np.zeros((moves, 2), np.int64)), total["moves"]
        self._call(tracing, episodes, steps)
        choice, reward, next_state, last = tracing.take_trace()
        number = np.arange(1, len(last) + 1)
        ended_at = np.maximum.accumulate(np.r_[-under_way, np.where(last, number, -under_way)])
        restarts = (number - ended_at[:-1]) % self.objective.longest_episode == 0
        self.log.add(choice, reward, next_state, last | restarts)

    def close(self) -> None:
        pass

    def _call(self, world: World | None, episodes: int, steps: int) -> None:
        assert world is not None
        parts = self.player.memory, world, self.instruments.meter, self.source, self.totals
        match self.objective:
            case Discounted() | BoundedTotal():
                play_steps(*parts, self._trails, episodes, steps, self.objective.longest_episode)
            case Horizon() if self.request.agents == 1:
                play_episodes(*parts, self._trails, episodes, steps)
            case Horizon():
                budget, discards = self.stopping.episodes, self.player.after_switch == "discard"
                play_rounds(*parts, self._trails, episodes, steps, budget, discards)


@entry
def play_episodes(
    memory: Memory,
    world: World,
    meter: Meter,
    source: Stream,
    totals: Records,
    trails: Trails,
    episodes: int,
    steps: int,
) -> None:
    total, trail = totals[0], trails.node[0]
    while total.episodes < episodes and total.steps < steps:
        node = begin(world, 0, source)
        total.regret += regret_at(meter, node)
        step, change, gaps, payoff, worth = 0, UNCHANGED, 0.0, 0.0, 1.0
        while options(world, node) > 0:
            action = _choose(memory, world, meter, step, node, source)
            reward, after, gap = move(world, 0, step, node, action, source)
            change |= observe(memory, step, see(world, node), action, reward, see(world, after))
            trail[unsigned(step)] = node
            step, node, gaps, payoff = step + 1, after, gaps + gap, payoff + worth * reward
            worth *= trails.discount
        change |= end_episode(memory)
        notice(meter, memory, change, trail[:step])
        count_play(total, step, gaps, payoff)
        count_use(total, change)
        total.rounds += 1


@entry
def play_rounds(
    memory: Memory,
    world: World,
    meter: Meter,
    source: Stream,
    totals: Records,
    trails: Trails,
    episodes: int,
    steps: int,
    budget: int,
    discards: bool,
) -> None:
    """Concurrent agents: all play one episode under the same policy, and the learner sees each.

    This is Zhang's Algorithm 2. A round never has more agents than the `budget` has episodes left.
    """
    total = totals[0]
    while total.episodes < episodes and total.steps < steps:
        agents = min(len(trails.length), budget - total.episodes)
        for seat in range(agents):
            _play_seat(memory, world, meter, source, total, trails, seat)
        for seat in range(agents):
            change = _feed(memory, world, trails, seat)
            notice(meter, memory, change, trails.node[seat, : trails.length[seat]])
            count_use(total, change)
            if discards and change != UNCHANGED:
                break
        total.rounds += 1


@entry
def play_steps(
    memory: Memory,
    world: World,
    meter: Meter,
    source: Stream,
    totals: Records,
    trails: Trails,
    episodes: int,
    steps: int,
    longest_episode: int,
) -> None:
    """Play with no horizon, where the policy can change and regret is charged at each step."""
    total, trail = totals[0], trails.node[0, :1]
    while total.episodes < episodes and total.steps < steps:
        node = total.place - 1 if total.place else begin(world, 0, source)
        after, change = node, UNCHANGED
        if options(world, node) > 0:
            total.regret += regret_at(meter, node)
            action = _choose(memory, world, meter, 0, node, source)
            reward, after, gap = move(world, 0, 0, node, action, source)
            change = observe(memory, 0, see(world, node), action, reward, see(world, after))
            total.steps += 1
            total.moves += 1
            total.gap_sum += gap
            total.reward += reward
        total.place = after + 1
        is_over = options(world, after) == 0 or is_spent(memory, see(world, after))
        if is_over or total.moves >= longest_episode:
            change |= end_episode(memory)
            total.episodes += 1
            total.played += 1
            total.place = total.moves = 0
        trail[0] = node
        notice(meter, memory, change, trail)
        total.switches += change != UNCHANGED


@kernel
def count_play(total: Struct, steps: int, gaps: float, payoff: float) -> None:
    """Add an episode that was played, whether or not the learner goes on to use it."""
    total["steps"] += steps
    total["gap_sum"] += gaps
    total["reward"] += payoff
    total["recent_returns"][total["played"] % RECENT_EPISODES] = payoff
    total["played"] += 1


@kernel
def count_use(total: Struct, change: int) -> None:
    total["episodes"] += 1
    total["switches"] += change != UNCHANGED


@kernel
def _choose(
    memory: Memory, world: World, meter: Meter, step: int, node: int, source: Stream
) -> int:
    action = rival_action(meter, node, source)
    if action >= 0:
        return action
    chance = exploration(memory)
    if chance > 0 and uniform(source) < chance:
        return below(source, options(world, node))
    return act(memory, step, see(world, node))


@kernel
def _play_seat(
    memory: Memory,
    world: World,
    meter: Meter,
    source: Stream,
    total: Struct,
    trails: Trails,
    seat: int,
) -> None:
    node = begin(world, seat, source)
    total.regret += regret_at(meter, node)
    step, gaps, payoff, worth = 0, 0.0, 0.0, 1.0
    while options(world, node) > 0:
        action = _choose(memory, world, meter, step, node, source)
        reward, after, gap = move(world, seat, step, node, action, source)
        trails.node[seat, step], trails.action[seat, step] = node, action
        trails.reward[seat, step] = reward
        step, node, gaps, payoff = step + 1, after, gaps + gap, payoff + worth * reward
        worth *= trails.discount
    trails.node[seat, step], trails.length[seat] = node, step
    count_play(total, step, gaps, payoff)


@kernel
def _feed(memory: Memory, world: World, trails: Trails, seat: int) -> int:
    change = UNCHANGED
    for step in range(trails.length[seat]):
        state, after = (
            see(world, trails.node[seat, step]),
            see(world, trails.node[seat, step + 1]),
        )
        action, reward = trails.action[seat, step], trails.reward[seat, step]
        change |= observe(memory, step, state, action, reward, after)
    return change | end_episode(memory)
