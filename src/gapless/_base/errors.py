"""Everything that gapless raises or warns of. A message names the cause and the remedy."""

import difflib
import warnings
from collections.abc import Iterable
from typing import Any

_LONGEST_LIST = 20

# What to catch around a user's code. Its `sys.exit()` must not pass for the end of our own work.
USER_FAULTS = Exception, SystemExit


class GaplessError(Exception):
    """The base of every error that bad input can cause.

    If it ends `evaluate` or `select`, `returns` is a frame of the episodes that were played.
    """

    returns: Any = None


class ProblemError(GaplessError, ValueError):
    """A problem, policy or log is malformed, or cannot answer what was asked of it."""


class FeatureError(ProblemError):
    """A state has no usable features. That is no fault of the simulator that reached it."""


class SettingError(GaplessError, ValueError):
    """A name, option or setting is unknown or out of range."""


class TooLargeError(GaplessError):
    """The work would pass a size limit, or would not fit in memory."""


class SimulatorError(GaplessError):
    """A user's simulator, opponent or agent raised, hung or returned nonsense."""


class StorageError(GaplessError):
    """A file or folder cannot be read or written safely."""


class GaplessWarning(UserWarning):
    """The work goes on, but the user should know of something."""


def warn(message: str) -> None:
    warnings.warn(message, GaplessWarning, stacklevel=2)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """A message for a name that is not among the `known`, with the nearest one as a hint."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices[:10_000], n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    if not choices:
        return f"Unknown {kind} {name!r}. There are none to choose from."
    listed = ", ".join(choices[:_LONGEST_LIST]) + (", …" if len(choices) > _LONGEST_LIST else "")
    return f"Unknown {kind} {name!r}.{hint} Choose from: {listed}."
