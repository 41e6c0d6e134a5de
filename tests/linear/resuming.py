"""A run that is saved, and opened again, after every stretch."""

from gapless.runs.checkpoints import CHECKPOINT
from gapless.runs.runner import Runner
from gapless.runs.truth import GroundTruth
from gapless.simulation.resources import Resources


def resumed_at_every_stretch(problem, request, folder):
    truth, saved = GroundTruth(problem), None
    while True:
        with Runner(truth, request, Resources()) as runner:
            if saved is not None:
                with CHECKPOINT.opened(folder, saved) as (_, arrays):
                    runner.restore(arrays)
            runner.advance()
            saved, result = CHECKPOINT.encode({}, runner.saved()), runner.result()
            if runner.finished:
                return result
