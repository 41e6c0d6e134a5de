"""Playing a run on a Ray cluster, as a chain of short tasks.

Each task plays for a few seconds and returns the run's state. So checkpoints are written by the
process that owns the folder, nodes need no shared disk, and Ray can repeat a task whose worker
died.
"""

import functools
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cloudpickle
import ray

from gapless._base.errors import GaplessError, SimulatorError, warn
from gapless._base.user_code import blaming
from gapless.runs.run import Progress, Run
from gapless.runs.runner import Job
from gapless.runs.truth import GroundTruth
from gapless.simulation.cluster import Surroundings
from gapless.simulation.resources import Resources

_LONGEST_TASK_SECONDS = 5.0
_RETRIES = 10


class TaskResult(NamedTuple):
    state: bytes | None
    progress: Progress
    run: Run | None
    warnings: list[str]


def run_on_ray(
    job: Job, resources: Resources, stopping: Callable[[], bool], report: Callable[[Progress], None]
) -> Run | None:
    # Ray would hand over arrays as read-only views, so everything travels as plain bytes.
    problem = ray.put(blaming("Sending the problem to Ray", cloudpickle.dumps, job.truth.problem))
    orders = cloudpickle.dumps((job.request, job.checkpoint, replace(resources, ray=None)))
    state = job.stored()
    while not stopping():
        try:
            result = cloudpickle.loads(
                ray.get(_task.remote(Surroundings(), problem, orders, state))
            )
        except ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            raise SimulatorError(f"Ray could not finish the run: {reason}") from error
        if isinstance(result, GaplessError):
            raise result
        state = result.state
        job.store(state)
        report(result.progress)
        for message in result.warnings:
            warn(message)
        if result.run is not None:
            return result.run
    return None


def _play_task(
    surroundings: Surroundings, problem: bytes, orders: bytes, state: bytes | None
) -> bytes:
    with surroundings.entered():
        request, checkpoint, resources = cloudpickle.loads(orders)
        try:
            job = Job(_truth(problem), request, checkpoint)
            return cloudpickle.dumps(_play_for_a_while(job, resources, state))
        except GaplessError as error:
            return cloudpickle.dumps(error)


def _play_for_a_while(job: Job, resources: Resources, state: bytes | None) -> TaskResult:
    with warnings.catch_warnings(record=True) as caught, job.runner(resources, state) as runner:
        end = time.monotonic() + min(_LONGEST_TASK_SECONDS, resources.checkpoint_seconds)
        can_pause = runner.saved() is not None
        while not runner.finished:
            runner.advance()
            if can_pause and time.monotonic() > end:
                break
        state, run = job.state(runner), runner.result() if runner.finished else None
        return TaskResult(
            state, runner.progress(), run, [str(warning.message) for warning in caught]
        )


@functools.lru_cache(maxsize=1)
def _truth(problem: bytes) -> GroundTruth:
    return GroundTruth(cloudpickle.loads(problem))


_task = ray.remote(max_retries=_RETRIES)(_play_task)
