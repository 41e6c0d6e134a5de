"""Importing a user's code by a name like `py:module:Class`, and reporting its errors and hangs."""

import contextlib
import importlib
import inspect
import math
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar

from gapless._base.errors import USER_FAULTS, SettingError, SimulatorError, unknown
from gapless._base.options import option

PREFIX = "py:"
_POLL_SECONDS = 0.1


def import_named(name: str) -> Any:
    """The object that `py:module:name` stands for. The working folder is searched too."""
    module_name, _, attribute = name.removeprefix(PREFIX).partition(":")
    if not module_name or not attribute:
        raise SettingError(f"Cannot read {name!r}. Write py:module:name, as in py:my_game:Game.")
    search_folder(Path.cwd())
    try:
        module = importlib.import_module(module_name)
    except USER_FAULTS as error:
        raise SettingError(
            f"Cannot import {module_name!r} for {name}: {type(error).__name__}: {error}. "
            "The module must import cleanly, from the working folder or the Python path."
        ) from error
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise SettingError(unknown(f"name in {module_name}:", attribute, public))
    return getattr(module, attribute)


def imported(given: Any) -> Any:
    """What a `py:` name stands for. Anything else stays as it is."""
    return import_named(given) if isinstance(given, str) and given.startswith(PREFIX) else given


def import_extra(module: str, extra: str) -> Any:
    """A module that one of gapless's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SettingError(
            f"This needs the {extra} extra ({error}). In a clone: pip install '.[{extra}]'"
        ) from error


def require_two_arguments(function: Callable[..., Any], title: str, which: str) -> None:
    try:
        inspect.signature(function).bind(0, 0)
    except ValueError:  # it has no signature to read
        return
    except TypeError:
        raise SettingError(f"{title} must take two arguments: {which}.") from None


def describe_failure(error: BaseException) -> str:
    """An exception in one line, with the last place outside gapless that it passed through."""
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(package)]
    theirs = [frame for frame in outside if frame.filename != contextlib.__file__]
    place = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {str(error).rstrip('.')}{place}"


def search_folder(folder: Path) -> None:
    """Let `py:` names be found in `folder`, after every installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


Result = TypeVar("Result")


def blaming(culprit: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a user's function. If it raises, the error names the `culprit` and the line."""
    try:
        return function(*arguments)
    except SimulatorError:
        raise
    except USER_FAULTS as error:
        raise SimulatorError(f"{culprit} raised {describe_failure(error)}.") from error


class Watchdog:
    """Does its work in one thread of its own, which can be abandoned if a call in it hangs."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._waiting_for: tuple[str, float] | None = None
        self._work: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        """Whether the caller is already within `run`."""
        return threading.current_thread() is self._thread

    def run(self, work: Callable[[], Result]) -> Result:
        if self.is_current:
            return work()
        result: Future[Result] = Future()
        self._work.put((work, result))
        while not wait([result], _POLL_SECONDS).done:
            culprit, since = self._waiting_for or ("", math.inf)
            if time.monotonic() - since > self._timeout:
                raise SimulatorError(
                    f"{culprit} gave no answer in {self._timeout:g} s, and seems to hang. If it "
                    f"is only slow, raise {option('timeout')}."
                )
        return result.result()

    def call(self, culprit: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """From within `run`: call a user's function, against the clock."""
        self._waiting_for = culprit, time.monotonic()
        try:
            return blaming(culprit, function, *arguments)
        finally:
            self._waiting_for = None

    def close(self) -> None:
        self._work.put(None)

    def _serve(self) -> None:
        for work, result in iter(self._work.get, None):
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)
