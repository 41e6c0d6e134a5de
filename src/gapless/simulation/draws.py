"""Draws of single moves from any state: from a table, or from rules that can be set to one.

A draw's chance depends on its number in the run alone, and so not on which process makes it.
"""

import math
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gapless._base.arrays import Arrays, Floats, Ints
from gapless._base.errors import SimulatorError
from gapless._base.options import option
from gapless._base.streams import Purpose, episode_seed, generator
from gapless._base.user_code import Watchdog
from gapless.model.problem import Problem
from gapless.model.space import Space
from gapless.model.table import Table
from gapless.simulation.cluster import processors
from gapless.simulation.rollouts import GuardedSimulator
from gapless.simulation.workers import SECONDS_WORTH_WORKERS, Scheduler, Stage

if TYPE_CHECKING:
    from gapless.simulation.resources import Resources

Outcomes = tuple[Ints, Floats]  # next states and rewards
Block = tuple[int, list[int]]  # a seed, and the choices to draw with it

_BLOCK = 16  # draws that share a seed, since seeding costs as much as several
_SECONDS_AT_A_TIME = 0.5
_PROBES = 32
_PROBE_GROWTH = 4
_WITNESS = np.dtype(
    [*((name, np.int64) for name in ("seed", "choice", "next_state")), ("reward", np.float64)]
)


class TableDraws:
    is_replayed = False

    def __init__(self, table: Table, seed: int) -> None:
        self._table, self._seed = table, seed
        # Each choice's chances are added up alone, so that small ones are not lost to rounding.
        self._cumulative, sizes = table.probability.copy(), np.diff(table.first_outcome)
        choices = np.arange(len(sizes))
        for rank in range(1, sizes.max()):
            choices = choices[sizes[choices] > rank]
            at = table.first_outcome[choices] + rank
            self._cumulative[at] += self._cumulative[at - 1]

    def some_of(self, choices: Ints, first: int) -> Outcomes:
        """Draw all the `choices`, of which the first is the run's draw number `first`."""
        table, luck = self._table, generator(self._seed, Purpose.DRAW, first).random(len(choices))
        low, high = table.first_outcome[choices], table.first_outcome[choices + 1] - 1
        while np.any(is_open := low < high):
            middle = (low + high) // 2
            is_past = is_open & (self._cumulative[middle] <= luck)
            low, high = np.where(is_past, middle + 1, low), np.where(is_past, high, middle)
        return table.next_state[low], table.reward[low]

    def check(self) -> None:
        pass

    def saved(self) -> Arrays:
        return {}

    def restore(self, saved: Arrays) -> None:
        pass

    def close(self) -> None:
        pass


class SimulatorDraws:
    """Calls the rules' `sample`, in workers once that has shown itself to be slow.

    Nothing here is an episode, so no history could show that the rules remember something. So a
    few draws are made again now and then, with the same seeds and in another order. Some are fixed
    *probes*. The others are *witnesses*, which the run itself drew, since a memory may show only
    where one move is made many times in a row. What is made again is no part of the evidence.
    """

    def __init__(self, problem: Problem, seed: int, resources: "Resources", trusted: bool) -> None:
        """Rules that are `trusted` to have no memory are not refused for seeming to have one."""
        self._problem, self._resources, self._trusted = problem, resources, trusted
        self._seed = episode_seed(seed, Purpose.DRAW, 0) << 31
        self._watchdog = Watchdog(resources.timeout)
        self._scheduler = Scheduler(problem, resources, self._watchdog)
        self._scheduler.set_task(_drawn)
        choices = generator(0, Purpose.PILOT).integers(problem.nodes.space.choices, size=_PROBES)
        self._probes = [(number, [choice]) for number, choice in enumerate(choices.tolist())]
        self._expected: list[Any] = []
        self._witnesses: list[tuple[int, int, int, float]] = []  # each a _WITNESS, yet to be heard
        self._seconds, self._made, self._probed_at = 0.0, 0, 0
        self._may_spread = not problem.is_played_itself
        self.is_replayed = True  # its seeds decide its outcomes, so a memory would show

    def some_of(self, choices: Ints, first: int) -> Outcomes:
        """Draw a first part of the `choices`. The first is the run's draw number `first`."""
        if first >= _PROBE_GROWTH * self._probed_at:
            self.check()
            self._probed_at = max(first, _PROBES**2)
        self._spread_if_it_pays()
        pace = self._made / self._seconds if self._seconds else 0.0
        blocks = max(1, self._scheduler.workers, int(pace * _SECONDS_AT_A_TIME / _BLOCK))
        wanted, began = choices[: blocks * _BLOCK].tolist(), time.perf_counter()
        starts = range(0, len(wanted), _BLOCK)
        made = self._played([(self._seed + first + at, wanted[at : at + _BLOCK]) for at in starts])
        self._seconds += time.perf_counter() - began
        self._made += len(wanted)
        self._witnesses += [
            (self._seed + first + at, wanted[at], block[0][0], block[0][1])
            for at, block in zip(starts, made, strict=True)
            if self.is_replayed
            and _witnesses_by(first + at + len(block)) > _witnesses_by(first + at)
        ]
        after, rewards = zip(*(outcome for block in made for outcome in block), strict=True)
        return np.array(after), np.array(rewards)

    def check(self) -> None:
        """Refuse rules whose outcomes depend on what was drawn before."""
        heard = self._witnesses[::-1]
        again = [(seed, [choice]) for seed, choice, *_ in heard]
        expected = [[(after, reward)] for *_, after, reward in heard]
        if self._expected:
            again, expected = self._probes + again, self._expected + expected
        elif self.is_replayed:
            self._first_check()
        if self.is_replayed and self._played(again) != expected:
            self._refuse()
        self._witnesses = []

    def saved(self) -> Arrays:
        witnesses = np.array(self._witnesses, _WITNESS)
        return {"witnesses": witnesses, "is_replayed": np.array(self.is_replayed)}

    def restore(self, saved: Arrays) -> None:
        self._witnesses, self.is_replayed = saved["witnesses"].tolist(), bool(saved["is_replayed"])
        self._may_spread &= self.is_replayed

    def close(self) -> None:
        self._scheduler.stop_workers()
        self._watchdog.close()

    def _first_check(self) -> None:
        probes = self._probes
        self._played(probes[:1])  # which may make a generator
        self._expected = self._played(probes)
        if self._played(probes[::-1])[::-1] == self._expected:
            return
        # If a fresh copy repeats it all, this is a memory, and not chance that no seed sets.
        fresh, again = Stage(self._problem, self._watchdog), list[Any]()
        with fresh.seeding.borrowed():
            fresh.play(_drawn, [probes[0], *probes], again)
        if again[1:] == self._expected:
            self._refuse()
        self.is_replayed = self._may_spread = False  # copies might repeat each other

    def _refuse(self) -> None:
        if not self._trusted:
            raise SimulatorError(
                f"{self._problem.name}.sample gave two outcomes for one state, action and seed, so "
                "it remembers earlier draws, or has chance that no seed sets. Make what it "
                "remembers a part of the state, and draw from the `rng` that it is given. If you "
                f"are sure that neither can matter, give {option('assume', 'markov')}."
            )
        self.is_replayed = self._may_spread = False
        self._scheduler.stop_workers()

    def _played(self, blocks: list[Block]) -> list[Any]:
        with self._scheduler.stage.simulator.borrowed():
            return self._scheduler.play(blocks)

    def _spread_if_it_pays(self) -> None:
        resources = self._resources
        is_asked = resources.workers is not None or resources.ray is not None
        if self._may_spread and (is_asked or self._seconds > SECONDS_WORTH_WORKERS):
            self._may_spread, workers = False, resources.workers or processors(resources.ray)
            if workers > 1 or resources.ray is not None:
                with suppress(SimulatorError):  # it goes on here, with the same outcomes
                    self._scheduler.spread(workers)


def _witnesses_by(draws: int) -> int:
    """As many as there are probes, between one check and the next."""
    return int(_PROBES * math.log(1 + _PROBE_GROWTH * draws / _PROBES**2, _PROBE_GROWTH))


def _drawn(stage: Stage, block: Block) -> list[tuple[int, float]]:
    (seed, choices), simulator = block, stage.simulator
    simulator.reset(seed)
    return [_outcome(simulator, cast(Space, stage.problem.space), choice) for choice in choices]


def _outcome(simulator: GuardedSimulator, space: Space, choice: int) -> tuple[int, float]:
    simulator.set_state(int(space.first_choice.searchsorted(choice, "right")) - 1)
    move = simulator.step(0, None, space.action_names[space.action[choice]])
    return space.find_state(0, move.next_state), move.reward
