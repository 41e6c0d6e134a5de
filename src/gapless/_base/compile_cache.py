"""The disk cache of compiled code, which takes the place of Numba's own.

Numba's cache notices edits to one file only, fails on a damaged file, and keeps an index that two
processes can corrupt. Here each compiled function is one file, named by a hash of all that went
into it and checked when it is read. A file that is damaged or cannot be written costs only the
time to compile again. A wheel brings some such files with it, which `hatch_build.py` makes.
"""

import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from gapless._base.errors import warn

_CHECKSUM_BYTES = 32
_PRECOMPILED = Path(__file__).parents[1] / "_precompiled"


class CompileCache(NullCache):  # type: ignore[misc]
    """The cache of one function, whose `name` holds a hash of all the code that it can reach.

    With no name, nothing is kept. The `listeners` are called whenever it must be compiled.
    """

    def __init__(self, name: str | None, listeners: list[Callable[[], None]]) -> None:
        self._name, self._listeners = name, listeners

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = self._load(signature, context) if self._name else None
        for listener in self._listeners if found is None else ():
            listener()
        return found

    def _load(self, signature: Any, context: Any) -> Any:
        context.refresh()
        system, *processor = context.codegen().magic_tuple()
        for_this_one = self._file(signature, (system, *processor))
        for_any = self._file(signature, (system, "generic", ""))
        for path in *(folder / for_this_one for folder in _folders()), _PRECOMPILED / for_any:
            with suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # Dynamic globals are addresses that hold in this process alone.
        if not self._name or result.library.has_dynamic_globals:
            return
        payload, name = dumps(result._reduce()), self._file(signature, result.codegen.magic_tuple())
        for folder in _folders():
            partial = folder / f"{name}.{uuid.uuid4().hex}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(hashlib.sha256(payload).digest() + payload)
                partial.replace(folder / name)
                return
            except OSError:
                with suppress(OSError):
                    partial.unlink()
        _warn_of_no_cache()

    def _file(self, signature: Any, target: tuple[str, ...]) -> str:
        """`target` is the system, the processor and its features."""
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        key = repr([signature, target, versions, numba.config.BOUNDSCHECK])
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.compiled"


def _folders() -> list[Path]:
    """Where compiled code is looked for. It is saved in the first that can be written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen) / "gapless"]
    return [Path(__file__).parents[1] / "__pycache__", Path(user_cache_dir("gapless", False))]


@functools.cache
def _warn_of_no_cache() -> None:
    warn(
        "Compiled code cannot be saved, so every process will compile it anew. "
        "To keep it, set NUMBA_CACHE_DIR to a folder that can be written."
    )
