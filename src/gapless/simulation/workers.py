"""The scheduler of Python episodes, which plays them in this process or spreads them over workers.

A worker is a process of loky or an actor of Ray, with its own copy of the simulator. One that dies
is replaced and its episodes are played again. That changes nothing, since an episode depends on
its seed and task alone.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Protocol

import cloudpickle

from gapless._base.errors import GaplessError, SimulatorError
from gapless._base.user_code import Watchdog, blaming
from gapless.model.models import Harness
from gapless.model.objective import Learnable
from gapless.model.problem import Problem
from gapless.simulation.cluster import Surroundings
from gapless.simulation.rollouts import Episode, GuardedSimulator, Name, rollout
from gapless.simulation.seeding import Seeding

if TYPE_CHECKING:  # every worker would otherwise import SciPy for it
    from gapless.simulation.resources import Resources

_ATTEMPTS = 3
_START_UP_SECONDS = 120
MOST_DEFAULT_WORKERS = 64
SECONDS_WORTH_WORKERS = 3.0  # of play, since starting them takes about one


class Stage:
    """What one process plays on. Each part is made when a task first asks for it."""

    def __init__(self, problem: Problem, watchdog: Watchdog) -> None:
        self.problem, self.watchdog = problem, watchdog
        self._copies: list[GuardedSimulator] = []
        self.is_closed = False

    @cached_property
    def simulator(self) -> GuardedSimulator:
        return GuardedSimulator(self.problem, self.watchdog)

    def simulators(self, count: int) -> list[GuardedSimulator]:
        """So many copies, for episodes that are played side by side."""
        while len(self._copies) < count - 1:
            self._copies.append(GuardedSimulator(self.problem, self.watchdog, is_first=False))
        return [self.simulator, *self._copies[: count - 1]]

    @cached_property
    def seeding(self) -> Seeding:
        if isinstance(model := self.problem.model, Harness):
            return Seeding(self.problem, f"The harness {self.problem.name}", model.run)
        return self.simulator.seeding

    def play(self, task: "Task", items: list[Any], results: list[Any]) -> None:
        """Add each result to `results` at once, so that it is kept if a later item fails."""

        def work() -> None:
            for item in takewhile(lambda _: not self.is_closed, items):
                results.append(task(self, item))

        self.watchdog.run(work)


Task = Callable[[Stage, Any], Any]  # plays the episodes of one item, such as a seed


def played_by(
    policy: Callable[[int, Name], Name], objective: Learnable, stage: Stage, seed: int
) -> Episode[Name, Name]:
    """The task of an agent. It lives here so that a worker need not import the learners."""
    return rollout(stage.simulator, policy, objective, seed)


class _Seat:
    """The worker's side. What it is sent comes pickled, to be opened once the path is set."""

    def __init__(self) -> None:
        self._task: Task
        self._surroundings = ExitStack()

    def serve(self, setup: Any, task: bytes | None, items: list[Any]) -> list[Any]:
        """The results, followed by the error that ended the work, if one did."""
        results: list[Any] = []
        try:
            if setup is not None:
                self._set_up(*setup)
            if task is not None:
                self._task = blaming("Loading the policy", cloudpickle.loads, task)
            if items:
                self._stage.play(self._task, items, results)
        except GaplessError as error:
            return [*results, error]
        return results

    def _set_up(self, surroundings: Surroundings, problem: bytes, timeout: float) -> None:
        self._surroundings.enter_context(surroundings.entered())
        loaded = blaming("Loading the simulator", cloudpickle.loads, problem)
        self._stage = Stage(loaded, Watchdog(timeout))
        _ = self._stage.seeding  # so that a simulator that cannot be made here fails at once


class Worker(Protocol):
    def serve(self, *arguments: Any) -> Future[Any]: ...

    def stop(self) -> None: ...


class ProcessWorker:
    def __init__(self) -> None:
        from loky import ProcessPoolExecutor

        self._process = ProcessPoolExecutor(1, initializer=_follow_parent, initargs=(os.getpid(),))

    def serve(self, *arguments: Any) -> Future[Any]:
        return self._process.submit(_serve_in_process, *arguments)

    def stop(self) -> None:
        self._process.shutdown(kill_workers=True)


class RayWorker:
    def __init__(self) -> None:
        import ray

        # A slow simulator mostly waits, so an actor reserves no core.
        self._actor: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Seat).remote()

    def serve(self, *arguments: Any) -> Future[Any]:
        return self._actor.serve.remote(*arguments).future()

    def stop(self) -> None:
        import ray

        ray.kill(self._actor)


class Scheduler:
    """Carries out a `Task` for each of a list of items. It starts with no workers."""

    def __init__(self, problem: Problem, resources: "Resources", watchdog: Watchdog) -> None:
        self._problem, self._resources, self.stage = problem, resources, Stage(problem, watchdog)
        self._kind: type[Worker] = ProcessWorker if resources.ray is None else RayWorker
        self._workers: list[Worker] = []
        self._lacks_setup, self._lacks_task = set[int](), set[int]()
        self._task: Task
        self._sent_task: bytes | None = None

    @property
    def workers(self) -> int:
        return len(self._workers)

    def set_task(self, task: Task) -> None:
        self._task = task
        if self._workers:
            self._sent_task = blaming("Sending the policy to a worker", cloudpickle.dumps, task)
            self._lacks_task = set(range(self.workers))

    def spread(self, workers: int) -> None:
        """Start so many workers. If they cannot start, it raises, and play stays here."""
        culprit = f"Sending the simulator {self._problem.name} to a worker"
        problem = blaming(culprit, cloudpickle.dumps, self._problem)
        self._setup = Surroundings(), problem, self._resources.timeout
        self._workers = [self._kind() for _ in range(workers)]
        self._lacks_setup = set(range(workers))
        try:
            if hasattr(self, "_task"):
                self.set_task(self._task)
            self.play([])  # which starts them
        except BaseException:
            self.stop_workers()
            raise

    def play(self, items: list[Any], results: list[Any] | None = None) -> list[Any]:
        """The task's result for each item, in order. Those before an error stay in `results`."""
        results = [] if results is None else results
        if not (size := self.workers):
            self.stage.play(self._task, items, results)
            return results
        shares = [items[len(items) * i // size : len(items) * (i + 1) // size] for i in range(size)]
        pending = [self._send(index, share) for index, share in enumerate(shares)]
        for index in range(size):
            results += self._receive(index, pending[index], shares[index])
            if results and isinstance(results[-1], GaplessError):
                raise results.pop()
        return results

    def stop_workers(self) -> None:
        while self._workers:
            self._workers.pop().stop()

    def _send(self, index: int, items: list[Any]) -> Future[Any]:
        setup = self._setup if index in self._lacks_setup else None
        task = self._sent_task if index in self._lacks_task else None
        self._lacks_setup.discard(index)
        self._lacks_task.discard(index)
        try:
            return self._workers[index].serve(setup, task, items)
        except Exception as death:  # it died while idle
            failed: Future[Any] = Future()
            failed.set_exception(death)
            return failed

    def _receive(self, index: int, reply: Future[Any], items: list[Any]) -> list[Any]:
        moves, name = getattr(self._problem.objective, "longest_episode", 0) + 1, self._problem.name
        seconds = _START_UP_SECONDS + self._resources.timeout * moves * len(items)
        for attempt in range(_ATTEMPTS):
            if attempt > 0:
                reply = self._replace(index, items)
            try:
                # The worker times each call itself, unless a call hangs while holding the GIL.
                death = reply.exception(min(threading.TIMEOUT_MAX, seconds))
            except TimeoutError:
                raise SimulatorError(f"The simulator {name} hangs in a worker.") from None
            if death is None:
                return reply.result()
        raise SimulatorError(
            f"A worker running the simulator {name} died {_ATTEMPTS} times in a row "
            f"({type(death).__name__}). Run it in one process to see why."
        ) from death

    def _replace(self, index: int, items: list[Any]) -> Future[Any]:
        self._workers[index].stop()
        self._workers[index] = self._kind()
        self._lacks_setup.add(index)
        self._lacks_task.add(index)
        return self._send(index, items)


_SEAT_OF_THIS_PROCESS = _Seat()


def _serve_in_process(*arguments: Any) -> Any:
    return _SEAT_OF_THIS_PROCESS.serve(*arguments)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, which must finish its round, and do not outlive it."""
    import psutil

    def watch() -> None:
        while psutil.pid_exists(parent) and (os.name == "nt" or os.getppid() == parent):
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
