"""Learning and certifying a simulator whose states are listed only as they are met.

The states met so far form a `Space` with two extra states: one in which episodes end, and one that
stands for all the states not yet met. The second has no data, so an upper bound gives it the
greatest possible value and a lower bound the least. Each state's share of δ goes by the order in
which it was met (see `certificates.discovered`).

New states join the end of the list, so earlier counts keep their meaning. Now and then the learner
is rebuilt on the longer list. Until then it plays at random in a state that is new to it, and the
episodes that met such a state are held back. They are counted before any certificate is taken.
"""

import ast
import json
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from gapless._base.arrays import Arrays, offsets
from gapless._base.errors import ProblemError, SimulatorError, TooLargeError
from gapless._base.options import problem_option
from gapless._base.streams import Purpose, episode_seed, generator
from gapless._base.user_code import Watchdog
from gapless.certificates.evidence import Evidence
from gapless.learners.base import UNCHANGED, Seen
from gapless.model.models import Discovery
from gapless.model.nodes import Nodes
from gapless.model.policy import OPEN, Policy
from gapless.model.prior import PriorKnowledge
from gapless.model.space import MAX, MIN, Space, Start, plain_name
from gapless.runs.loops import Loop, count_play, count_use
from gapless.simulation.rollouts import GuardedSimulator, Move, Name, rollout

END, UNMET, FIRST_MET = range(3)
# Listing anew costs about as much as one step of play for so many slots, or for so many choices.
_SLOTS_PER_STEP, _CHOICES_PER_STEP = 400, 16

_Step = tuple[int, float, int]  # the rank of an action, its reward and the next state
_Path = tuple[int, list[_Step]]  # an episode, from its first state


class CapReached(TooLargeError):
    """The run stands between two episodes, and could go on under a larger cap."""


class Met:
    """The states that have been met, in that order, by the text of their names."""

    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self._names = ["(the end)", "(not met)"]
        self._owners = [MAX, MIN if discovery.game else MAX]
        self._actions: list[list[int]] = [[], [0]]  # positions in `_action_names`, ascending
        self._action_names = ["(any)"]  # as `_written`
        self._index()

    def __len__(self) -> int:
        return len(self._names)

    def _index(self) -> None:
        self._numbers = {name: at for at, name in enumerate(self._names) if at >= FIRST_MET}
        self._positions = {name: at for at, name in enumerate(self._action_names) if at}
        self._choices = sum(map(len, self._actions[FIRST_MET:]))

    def meet(self, name: str, owner: int, legal: Sequence[Hashable]) -> tuple[int, list[Hashable]]:
        """A state's number, and its actions by rank."""
        by_position = {self._position(action): action for action in legal}
        positions, number = sorted(by_position), self._numbers.setdefault(name, len(self))
        if number == len(self):
            self._names.append(name)
            self._owners.append(owner)
            self._actions.append(positions)
            self._choices += len(positions)
        if (self._owners[number], self._actions[number]) != (owner, positions):
            raise ProblemError(
                f"gave the state {name:.200} other legal actions, or another player, than before. "
                "Make whatever decides them, such as the action mask, a part of the state."
            )
        if len(positions) < len(legal):
            raise ProblemError(f"has two actions of one name in {name:.200}. Tell them apart.")
        return number, [by_position[position] for position in positions]

    def _position(self, action: Hashable) -> int:
        name = _written(action)
        if name not in self._positions:
            self._positions[name] = len(self._action_names)
            self._action_names.append(name)
        return self._positions[name]

    def excess(self) -> str | None:
        """What has passed the cap, in words."""
        cap = self._discovery.cap
        if len(self) - FIRST_MET > cap.states:
            return f"{cap.states:,} states"
        return f"{cap.choices:,} pairs of state and action" if self._choices > cap.choices else None

    def known(self, prior: PriorKnowledge, count: int) -> PriorKnowledge:
        """`prior`, with the first `count` states listed."""
        actions, cap = self._actions[:count], self._discovery.cap
        space = Space(
            np.array(self._owners[:count], np.int8),
            offsets(np.array([len(each) for each in actions])),
            np.array([position for each in actions for position in each], np.int32),
            self._names[:count],
            [_read(name) for name in self._action_names],
            end=END,
            cap=cap,
        )
        start = Start.at(FIRST_MET) if cap.one_start and count > FIRST_MET else None
        return replace(prior, states=Nodes.every(space, prior.horizon), start=start)

    def saved(self) -> list[object]:
        return [self._names, self._owners, self._actions, self._action_names]

    def restore(self, saved: list[list[Name]]) -> None:
        self._names, self._owners, self._actions, self._action_names = saved
        self._index()


def _written(action: Hashable) -> str:
    plain = plain_name(action)
    return repr(plain if type(plain) in (int, float, bool, tuple) else str(plain))


def _read(text: str) -> Hashable:
    """A checkpoint holds no objects, so an action that is no literal goes by its text."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


class _Numbered:
    """A simulator whose states are their numbers in `Met`, and whose actions are ranks."""

    def __init__(self, simulator: GuardedSimulator, met: Met) -> None:
        self._simulator, self._met = simulator, met
        self._cache: dict[str, tuple[tuple[int, list[Hashable]], int, list[Hashable]]] = {}
        self.actions: list[Hashable] = []  # where it stands

    def reset(self, seed: int) -> int:
        return self._number(self._simulator.reset(seed))

    def is_over(self, step: int, state: int) -> bool:
        return not self.actions

    def step(self, step: int, state: int, action: int) -> Move[int, int]:
        move = self._simulator.step(step, state, self.actions[action])
        after = END if move.terminated else self._number(move.next_state)
        return move._replace(action=action, next_state=after)

    def _number(self, state: Name) -> int:
        name = str(plain_name(state))
        self._simulator.check_name()
        now = self._simulator.player(), list(cast(list[Name], self._simulator.actions(0, state)))
        if name not in self._cache or self._cache[name][0] != now:
            try:
                self._cache[name] = now, *self._met.meet(name, *now)
            except ProblemError as error:
                raise SimulatorError(f"{self._simulator.name} {error}") from None
        _, number, self.actions = self._cache[name]
        return number


@dataclass
class DiscoveryLoop(Loop):
    """`prior` and the learner come with an empty list, and are replaced as it grows."""

    discovery: Discovery
    watchdog: Watchdog

    def __post_init__(self) -> None:
        super().__post_init__()
        self._met, self._waiting = Met(self.discovery), list[_Path]()
        self._listed, self._listed_at = FIRST_MET, 0  # how many states, and at which step

    def warm_up(self) -> None:
        simulator = GuardedSimulator(self.problem, self.watchdog)
        self._simulator, self._environment = simulator, _Numbered(simulator, self._met)
        self.learner.warm_up(UNMET)

    def close(self) -> None:
        self.watchdog.close()

    def evidence(self) -> Evidence:
        if self._waiting:
            self._list_anew()
        return self._evidence

    def starts(self) -> list[tuple[Seen, float]]:
        times = self.evidence().starts()
        return [(state, times[state]) for state in np.flatnonzero(times).tolist()]

    def shown(self, policy: Policy) -> Policy:
        """It says nothing of the states that were not met."""
        return Policy(policy.nodes, np.where(policy.nodes.state == UNMET, OPEN, policy.play))

    def saved(self) -> Arrays:
        parts = self._met.saved(), self._waiting, self._listed, self._listed_at
        text = json.dumps(parts)
        return {**super().saved(), "met": np.frombuffer(text.encode(), np.uint8)}

    def restore(self, saved: Arrays) -> None:
        met, self._waiting, listed, self._listed_at, *_ = json.loads(saved["met"].tobytes())
        self._met.restore(met)
        self._check_cap()
        self._build_on(listed)
        super().restore(saved)

    def _show_new_player(self) -> None:
        pass

    def _advance(self, episodes: int, steps: int) -> None:
        def play() -> None:
            total = self.totals[0]
            while not self._met.excess():
                if self._waiting and total["steps"] >= self._listed_at + self._listing_cost:
                    self._list_anew()
                if total["episodes"] >= episodes or total["steps"] >= steps:
                    break
                self._play_episode()

        with self._simulator.borrowed():
            self.watchdog.run(play)
        self._check_cap()

    def _check_cap(self) -> None:
        if excess := self._met.excess():
            raise CapReached(
                f"Too large: {self.problem.name} has shown over {excess}, which is the cap that "
                "max_states sets. If its states do come to an end, raise that "
                f"({problem_option('max_states', 'N')}). If not, drop or round the part that is "
                "always new, such as a clock or a counter."
            )

    @property
    def _listing_cost(self) -> int:
        nodes = self.learner.nodes
        return nodes.slots // _SLOTS_PER_STEP + nodes.space.choices // _CHOICES_PER_STEP

    def _node(self, step: int, state: int) -> int:
        return step * self._listed + (state if state < self._listed else UNMET)

    def _play_episode(self) -> None:
        learner, total, environment = self.learner, self.totals[0], self._environment
        left = min(self.objective.longest_episode, self.stopping.steps - int(total["steps"]))
        left = self.problem.horizon or left  # with a horizon, the last episode is finished
        learner.reserve(left)
        rng, change = (
            generator(self.request.seed, Purpose.EXPLORATION, int(total["played"])),
            UNCHANGED,
        )

        def choose(step: int, state: int) -> int:
            if state >= self._listed:
                return int(rng.integers(len(environment.actions)))
            return learner.act(step, self._node(step, state), rng)

        def watch(move: Move[int, int]) -> None:
            nonlocal change
            self._simulator.check_cut(move)
            if move.state < self._listed:
                after = self._node(move.step + self.objective.stride, move.next_state)
                node, reward = self._node(move.step, move.state), min(high, max(low, move.reward))
                change |= learner.observe(move.step, node, move.action, reward, after)

        low, high = self.prior.reward_range or (-np.inf, np.inf)
        seed = episode_seed(self.request.seed, Purpose.LEARNING_EPISODE, int(total["played"]))
        first, moves = rollout(
            environment, choose, self.objective, seed, most_moves=left, watch=watch
        )
        count_use(total, change | learner.end_episode())
        payoff = sum(move.reward * self.objective.discount**move.step for move in moves)
        count_play(total, len(moves), 0.0, payoff)
        total["rounds"] += 1
        self._take_in((first, [(move.action, move.reward, move.next_state) for move in moves]))

    def _take_in(self, path: _Path) -> None:
        if self.discovery.cap.one_start and path[0] != FIRST_MET:
            raise SimulatorError(
                f"{self._simulator.name} started in two states, though it was taken to have no "
                f"chance. If only its start is random, give "
                f"{problem_option('deterministic', 'moves')}."
            )
        if max([path[0], *(after for *_, after in path[1])]) < self._listed:
            self._count(path)
        else:
            self._waiting.append(path)

    def _count(self, path: _Path) -> None:
        (node, steps), stride = path, self.objective.stride
        self._evidence.begin(node)
        for number, (rank, reward, state) in enumerate(steps):
            after = self._node((number + 1) * stride, state)
            self._evidence.add(number * stride, node, rank, reward, after)
            node = after

    def _list_anew(self) -> None:
        earlier, evidence = self.learner, self._evidence
        self._build_on(len(self._met))
        self._evidence.restore(evidence.saved())
        for path in self._waiting:
            self._count(path)
        self._waiting, self._listed_at = [], int(self.totals[0]["steps"])
        self.learner.succeed(earlier, self._evidence)

    def _build_on(self, count: int) -> None:
        known = self._met.known(self.learner.prior, count)
        self.learner = self.player = self.learner.rebuilt(known)
        self.prior = replace(self.prior, states=known.states, start=known.start)
        source = f"The simulator {self.problem.name}"
        self._evidence, self._listed = Evidence(self.prior, source, known.reward_range), count
