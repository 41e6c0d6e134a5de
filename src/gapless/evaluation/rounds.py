"""Playing rounds of episodes into a table of trials, here or in workers, with checkpoints.

In a round, the policies play from the same seed, so that much of their luck cancels. Their order is
drawn anew each time, so nothing that carries over between episodes can favour one of them.

If one of the `replays` differs, copies of the simulator might repeat each other. So what they
played is dropped, and play goes on in one process, one episode at a time.
"""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gapless._base.archives import Format
from gapless._base.errors import GaplessError, SettingError, SimulatorError, StorageError, warn
from gapless._base.limits import require_memory
from gapless._base.options import option
from gapless._base.source_code import code_digest
from gapless._base.storage import write_bytes
from gapless._base.user_code import Watchdog, imported
from gapless.certificates.certificate import declared, enforced, tested
from gapless.evaluation.draws import order_of, seed_of
from gapless.evaluation.harnessed import Harnessed
from gapless.evaluation.metrics import Metric, Wanted
from gapless.evaluation.replays import Replays
from gapless.evaluation.samples import Scales, resolved
from gapless.evaluation.seats import Seating
from gapless.evaluation.simulated import simulated
from gapless.evaluation.sources import Source
from gapless.evaluation.trials import RETURN, Outcome, Trials
from gapless.model.models import Harness, Sampled, Unlisted
from gapless.model.networks import is_stable_baselines
from gapless.model.problem import Problem
from gapless.simulation.cluster import processors, ray_session
from gapless.simulation.resources import Resources
from gapless.simulation.rollouts import played_as_seen_by
from gapless.simulation.seeding import refuse_fixed_seed
from gapless.simulation.workers import SECONDS_WORTH_WORKERS, Scheduler, Stage

EPISODES = Format("checkpoint of episodes", "Move it away to start again.")
OnProgress = Callable[[int, int], object]  # told the episodes played, and the most that will be
_SECONDS_AT_A_TIME = 1.0
_ONE_AT_A_TIME = (
    "Episodes that were played together came out differently when they were played again, so they "
    "may share their luck. They were therefore played one at a time."
)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came. `result` holds the bounds from the episodes so far, if there are any."""

    def __init__(self, result: object) -> None:
        super().__init__()
        self.result = result


@dataclass(frozen=True)
class Setting:
    """How the episodes of `evaluate` or `select` are played."""

    problem: Problem
    seed: int
    wanted: Wanted
    seating: Seating
    resources: Resources
    progress: OnProgress | None = None
    checkpoint: Path | None = None  # resumed from if it exists
    binary: bool = False  # declared: each return is 0 or 1

    @contextmanager
    def rounds(
        self, policies: Mapping[str, object], titles: Sequence[str], compared: bool = False
    ) -> Iterator["Rounds"]:
        """`policies` go by their names in the table, and `titles` are what a message calls them."""
        problem = self.problem
        problem = problem if isinstance(problem.model, Harness) else problem.for_learning()
        given = map(imported, [*policies.values(), self.seating.opponent])
        # A trained network holds the environment that it was trained on, and never reads it.
        users = [each for each in given if not is_stable_baselines(each)]
        problem = played_as_seen_by(problem, [users, self.wanted.functions])
        with ExitStack() as stack:
            stack.enter_context(ray_session(self.resources.ray))
            watchdog = Watchdog(self.resources.timeout)
            scheduler = Scheduler(problem, self.resources, watchdog)
            stack.callback(watchdog.close)
            stack.callback(scheduler.stop_workers)
            stack.callback(setattr, scheduler.stage, "is_closed", True)
            titled = dict(zip(titles, policies.values(), strict=True))
            source = self._source(scheduler.stage, titled, compared)
            binary = self.binary or (isinstance(problem.model, Harness) and problem.model.binary)
            rounds = Rounds(
                replace(self, problem=problem, binary=binary), scheduler, source, list(policies)
            )
            try:
                yield rounds
            except GaplessError as error:
                error.returns = rounds.trials.to_frame() if rounds.trials.episodes else None
                raise
            finally:
                rounds.save()

    def _source(self, stage: Stage, policies: Mapping[str, object], compared: bool) -> Source:
        if not isinstance(self.problem.model, Harness):
            return simulated(stage, policies, self.wanted, self.seating, compared)
        if self.seating != Seating():
            raise SettingError(f"A harness seats its own players. Leave out {option('opponent')}.")
        return Harnessed.of(self.problem, policies, self.wanted)


class Rounds:
    """Plays a `source` into `trials`."""

    def __init__(
        self, setting: Setting, scheduler: Scheduler, source: Source, names: list[str]
    ) -> None:
        self.problem, self._setting, self._scheduler = setting.problem, setting, scheduler
        self.source, self.trials = source, Trials(names[: len(names) - (source.level is not None)])
        self.replays = Replays(source, self.trials, scheduler, setting.seed)
        self.restarts, self._repeats, self._notes = 0, True, list[str]()
        self._copied_since: int | None = None  # the first round that was played on several copies
        self._seconds, self._played, self._may_spread = 0.0, 0, not self.problem.is_played_itself
        self._due = time.monotonic() + setting.resources.checkpoint_seconds
        scheduler.set_task(source)
        if setting.checkpoint is not None and setting.checkpoint.exists():
            self._resume(setting.checkpoint)

    @property
    def workers(self) -> int:
        return self._scheduler.workers

    def scales(self, **fields: Any) -> Scales:
        given = self._setting.wanted.ranges | ({RETURN: (0.0, 1.0)} if self._setting.binary else {})
        ranges = self.source.ranges | given
        if RETURN in ranges and self.trials.columns:  # it may be called a cost
            ranges[self.trials.objective] = ranges.pop(RETURN)
        return Scales(ranges, origin="" if RETURN in given else self.source.origin, **fields)

    def metrics(self) -> list[Metric]:
        usual = [Metric(name, name) for name in self.source.usual_metrics(self.trials)]
        return self._setting.wanted.metrics or usual

    def play(self, policies: Sequence[int], until: int, most: int, open_ended: bool) -> None:
        """Play until there are so many rounds. To fill a batch it may play more, up to `most`."""
        require_memory(200 * until * len(policies), "the episodes", "Use fewer episodes.")
        while (first := len(self.trials)) < until:
            self._spread_if_it_pays(0 if open_ended else (until - first) * len(policies))
            batch, due = self.source.batch, self.replays.next_due()
            pace = self._played / self._seconds / len(policies) if self._seconds else 0
            count = min(until - first, max(int(pace * _SECONDS_AT_A_TIME), self.workers * batch, 1))
            end = min(most, due, first + math.ceil(count / batch) * batch)
            with self._scheduler.stage.seeding.borrowed():
                self._play(policies, first, end)
                self._check(first)
                if self._repeats and not self.replays.agree(policies, first, end == due):
                    self._go_on_alone()
            if self._setting.progress is not None:
                self._setting.progress(len(self.trials), most)
            if time.monotonic() > self._due:
                self.save()

    def _play(self, policies: Sequence[int], first: int, end: int) -> None:
        seed, batch, began = self._setting.seed, self.source.batch, time.perf_counter()
        blocks = [range(at, min(end, at + batch)) for at in range(first, end, batch)]
        order = [
            (policy, block) for block in blocks for policy in order_of(seed, block[0], policies)
        ]
        results: list[list[Outcome]] = []
        try:
            self._scheduler.play(
                [(p, [seed_of(seed, n) for n in block]) for p, block in order], results
            )
        finally:  # every round that was finished is kept
            played = [(*job, outcomes) for job, outcomes in zip(order, results, strict=False)]
            self.trials.add_rounds(played, len(policies))
        self._seconds += time.perf_counter() - began
        self._played += (end - first) * len(policies)

    def _check(self, since: int) -> None:
        """A false declaration or a misspelt metric shows now, and not after a long wait."""
        self.scales().check(self.trials, self._setting.binary, since)
        for metric in self.metrics():
            resolved(metric, self.trials, self.source.player)

    def _go_on_alone(self) -> None:
        """After a replay that differed."""
        was_batched = self.source.batch > 1
        if was_batched or self._copied_since is not None:
            self.trials.cut(0 if was_batched else self._copied_since or 0)
            self.restarts += 1
        self._scheduler.stop_workers()
        self.source.batch, self._copied_since = 1, None
        self._repeats = was_batched  # one at a time, they may yet repeat
        if was_batched:
            self._notes.append(_ONE_AT_A_TIME)
        elif not isinstance(self.problem.model, Harness):
            warn(self._about_memory())

    def _spread_if_it_pays(self, ahead: int) -> None:
        """`ahead` is how many episodes are sure to come."""
        resources = self._setting.resources
        if not (self._may_spread and self._repeats and self.replays.count):
            return
        seconds = self._seconds * (1 + ahead / self._played) if self._played else 0.0
        # A worker takes far longer to start if it must load a network's library.
        is_slow = seconds > SECONDS_WORTH_WORKERS * (10 if self.source.batch > 1 else 1)
        if resources.workers is None and resources.ray is None and not is_slow:
            return
        self._may_spread, workers = False, resources.workers or processors(resources.ray)
        try:
            if workers > 1 or resources.ray is not None:
                self._scheduler.spread(workers)
                self._copied_since = len(self.trials)
        except SimulatorError as error:
            self._notes.append(f"It ran in one process, since workers could not start. {error}")

    @functools.cached_property
    def _played_code(self) -> object:
        model = self.problem.model
        if isinstance(model, Sampled | Unlisted):
            return model.simulator()
        return model.run if isinstance(model, Harness) else None

    @functools.cached_property
    def _code(self) -> str:
        return code_digest([self._played_code, self.source.users])

    def refuse_if_stuck(self) -> None:
        if self._is_constant(self.trials):
            refuse_fixed_seed(self.problem, self._played_code)

    def _is_constant(self, trials: Trials) -> bool:
        results = (
            trials.values(policy, trials.objective) for policy in range(len(trials.policies))
        )
        return len(trials) > 1 and not any(map(np.ptp, results))

    def save(self) -> None:
        self._due = time.monotonic() + self._setting.resources.checkpoint_seconds
        if self._setting.checkpoint is not None and self.trials.episodes:
            header = {"code": self._code, "repeats": self._repeats, "replays": self.replays.count}
            header |= {"batch": self.source.batch}
            write_bytes(self._setting.checkpoint, EPISODES.encode(header, self.trials.saved()))

    def _resume(self, path: Path) -> None:
        with EPISODES.opened(path) as (header, arrays):
            self.trials.restore(arrays)
            self._repeats, self.source.batch = header["repeats"], header["batch"]
            self.replays.count, is_same = header["replays"], header["code"] == self._code
        with self._scheduler.stage.seeding.borrowed():
            if not is_same or (self._repeats and not self.replays.agree_with_saved()):
                raise StorageError(
                    f"{self.problem.name} or a policy has changed since {path} was saved, and its "
                    "episodes say nothing of the new one. Nothing was changed. Restore the code, "
                    "or start afresh."
                )
        self._check(0)  # the episode that broke a declaration was saved too

    def assumptions(self) -> list[str]:
        seeding = "Each episode's seed sets every random generator within reach."
        if len(self.trials.policies) > 1:
            seeding += " The policies meet the same seeds, in an order that is drawn each time."
        independence = enforced(
            "The bounds on means are on the average over the episodes played, which needs no "
            "independence."
        )
        if self._repeats:
            independence = tested(
                "Episodes are independent: some were played again later, and came out "
                "the same. A bound on a mean holds for the episodes played in any case."
            )
        tuning = declared("The seed is fresh: no policy was chosen or tuned on its episodes.")
        return [enforced(seeding), independence, tuning, *self.source.assumptions]

    def notes(self, trials: Trials) -> list[str]:
        notes = [*self._notes, *[self._about_memory()] * (not self._repeats)]
        if self._is_constant(trials) and self._played_code is not None:
            notes.append(
                "Every seed gave the same result. If there should be chance, check how it is "
                "seeded."
            )
        return notes + self.source.notes(self.problem, trials)

    def _about_memory(self) -> str:
        return (
            f"One seed gave two different episodes, so {self.problem.name} or a policy ignores its "
            "seed or remembers earlier episodes. The answer is therefore about the episodes that "
            "were played, and these were played one at a time, in one process."
        )
