"""Running many jobs at once, on threads or on Ray.

A job that fails does not stop the others. Ctrl-C makes each job save its checkpoint and stop.
"""

import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gapless._base.errors import SettingError, StorageError
from gapless._base.options import option
from gapless.model.models import Sampled, Unlisted
from gapless.runs.checkpoints import CHECKPOINTS
from gapless.runs.request import Request
from gapless.runs.run import Progress, Run
from gapless.runs.runner import Job
from gapless.runs.truth import GroundTruth
from gapless.simulation.cluster import processors, ray_session
from gapless.simulation.resources import Resources

MOST_SEEDS = 100_000
_POLL_SECONDS = 0.2


Finished = Callable[[int, Run | Exception], None]
Report = Callable[[int, Progress], None]
# Given the number of runs still to do, it yields what to tell their progress to.
Watcher = Callable[[int], AbstractContextManager[Report | None]]


def unwatched(runs: int) -> AbstractContextManager[None]:
    return nullcontext()


@dataclass(frozen=True)
class Batch:
    """The runs of one request on one problem, with consecutive seeds."""

    truth: GroundTruth
    request: Request
    resources: Resources
    seeds: int = 1
    folder: Path | None = None

    def jobs(self) -> list[Job]:
        if not 1 <= self.seeds <= MOST_SEEDS:
            raise SettingError(f"The number of seeds must be from 1 to {MOST_SEEDS:,}.")
        return [
            Job(
                self.truth,
                self.request.model_copy(update={"seed": seed}),
                self.folder and self.folder / CHECKPOINTS / f"seed-{seed}.npz",
            )
            for seed in range(self.request.seed, self.request.seed + self.seeds)
        ]

    def identity(self) -> dict[str, object]:
        """All that must be the same to resume. A request that cannot be run is refused here."""
        first, log = self.jobs()[0], self.resources.log
        first.check(self.resources)
        return {**first.identity(), "seeds": self.seeds, "log": log and str(log)}

    def run(self, report: Report | None = None) -> list[Run]:
        """Every seed's run. If one fails, its error is raised once the others have finished."""
        outcomes: dict[int, Run | Exception] = {}
        run_jobs(self.jobs(), self.resources, outcomes.__setitem__, report)
        runs = []
        for _, outcome in sorted(outcomes.items()):
            if isinstance(outcome, Exception):
                raise outcome
            runs.append(outcome)
        return runs

    def check_log(self, outputs: Sequence[str]) -> None:
        """Refuse a log that could not be written. `outputs` are the names of the results."""
        log = self.resources.log
        if log is None:
            return
        if self.seeds > 1 or self.resources.ray is not None:
            raise SettingError(
                f"A log holds one local run. Leave out {option('seeds')} and {option('ray')}."
            )
        if log.suffix.lower() != ".csv":
            raise SettingError(f"A log is written as CSV. Give {log} a name that ends in .csv.")
        in_folder = self.folder is not None and log.parent.resolve() == self.folder.resolve()
        if log.is_dir() or not (in_folder or os.access(log.parent, os.W_OK)):
            raise StorageError(f"Cannot write the log {log}. Name a file in a folder that exists.")
        if in_folder and log.name in outputs:
            raise StorageError(f"{log} is where a result goes. Give the log another name.")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM came, and every run under way has written its checkpoint."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def run_jobs(
    jobs: Sequence[Job], resources: Resources, finished: Finished, report: Report | None = None
) -> None:
    """Run `jobs`, and pass each one's index and outcome to `finished`, in the calling thread."""
    report = report or (lambda index, progress: None)
    stop = threading.Event()
    with ray_session(resources.ray), _stopping_on_signals(stop):
        pool = ThreadPoolExecutor(_threads(jobs, resources))
        try:
            pending = {
                pool.submit(_run, job, resources, stop, partial(report, index)): index
                for index, job in enumerate(jobs)
            }
            for done in _as_completed(pending):
                index, error = pending.pop(done), done.exception()
                if error is not None and not isinstance(error, Exception):
                    raise error
                if (outcome := error or done.result()) is not None:
                    finished(index, outcome)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _as_completed(futures: Collection[Future[Run | None]]) -> Iterator[Future[Run | None]]:
    """Until the caller has emptied `futures`. A wait with no timeout can be deaf to signals."""
    while futures:
        with suppress(TimeoutError):
            yield from as_completed(futures, _POLL_SECONDS)


def _run(
    job: Job, resources: Resources, stop: threading.Event, report: Callable[[Progress], None]
) -> Run | None:
    if stop.is_set():
        return None
    if resources.ray is None or _has_workers(job):
        return job.run(resources, stop.is_set, report)
    from gapless.runs.remote import run_on_ray

    return run_on_ray(job, resources, stop.is_set, report)


def _has_workers(job: Job) -> bool:
    """Whether the run stays here, and sends its simulator's agents or draws to workers."""
    request = job.request
    return (request.agents > 1 or request.generative) and isinstance(
        job.truth.problem.model, Sampled | Unlisted
    )


def _threads(jobs: Sequence[Job], resources: Resources) -> int:
    if any(map(_has_workers, jobs)):
        return 1  # the workers are the agents of one run at a time
    return resources.workers or processors(resources.ray)


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into `stop`, then `Interrupted`. A second one is not caught."""
    # Polars takes over Ctrl-C when it is first imported, so that must not happen after this.
    import polars  # noqa: F401

    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        stop.set()
        signal.signal(number, before[number])

    watched = (signal.SIGINT, signal.SIGTERM)
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {int(number): signal.signal(number, handle) for number in watched if in_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received[0])
