"""What an algorithm of your own imports. docs/guides/own-algorithm.md shows both kinds.

A plain Python class needs nothing from here, and is handed a `Task`. For the compiled loop,
subclass `Learner`, and register `act` and `observe` on the NamedTuple that its `build` returns.
"""

from gapless._base.compiled import kernel
from gapless._base.settings import Settings
from gapless.learners.base import (
    GLOBAL,
    LOCAL,
    UNCHANGED,
    Learner,
    act,
    end_episode,
    exploration,
    observe,
)
from gapless.model.turns import Turn
from gapless.runs.plugins import Task

__all__ = [
    "GLOBAL",
    "LOCAL",
    "UNCHANGED",
    "Learner",
    "Settings",
    "Task",
    "Turn",
    "act",
    "end_episode",
    "exploration",
    "kernel",
    "observe",
]
