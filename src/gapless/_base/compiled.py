"""The three decorators through which gapless uses Numba.

`kernel`   a function for compiled code to call. Called from Python, it is plain Python.
`generic`  a kernel whose body is chosen by the class of its first argument, a NamedTuple.
`entry`    a function for Python to call: compiled, cached on disk, and free of the GIL.

A `light_entry` is an entry that spares small problems the wait for Numba.

All three compile without Numba's runtime. Nothing inside them can allocate, and in return a
NamedTuple of arrays is passed around with no reference counting. Indices are not checked.

An array in which a negative entry is a code, not an index, must be int64. LLVM 22 can widen a
narrower one on the strength of one branch's `>= 0`, and then get another branch's `== -1` wrong.
"""

import dis
import functools
import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType, UnionType
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_type_hints

import numpy as np

from gapless._base.errors import SettingError

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Numba takes half a second to import, so it hears of these only when it is first needed.
_unregistered: list[Any] = []
_registration = threading.Lock()

# What to do when a compilation begins. A command tells its user.
compile_listeners: list[Callable[[], None]] = []


def kernel(function: Function) -> Function:
    """Let compiled code call this function. Called from Python, it runs as plain Python."""
    _unregistered.append(function)
    return function


# In compiled code an unsigned index spares the test for a negative one. Both casts are typed as
# what they stand for, a whole number.
unsigned: Callable[[int], int] = np.uintp  # type: ignore[assignment]
signed: Callable[[int], int] = np.intp  # type: ignore[assignment]


class generic(Generic[Arguments, Result]):
    """`functools.singledispatch` for compiled code. The decorated body is the default."""

    def __init__(self, default: Callable[Arguments, Result]) -> None:
        functools.update_wrapper(self, default)
        self._default = default
        self._bodies: dict[type, Callable[..., Any]] = {}
        _unregistered.append(self)

    def register(self, record: type) -> Callable[[Function], Function]:
        """Use the decorated function when the first argument is a `record`."""

        def add(body: Function) -> Function:
            self._bodies[record] = body
            return body

        return add

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self.body(type(args[0]))(*args, **kwargs)

    def body(self, record: type) -> Callable[..., Any]:
        return self._bodies.get(record, self._default)


class entry(Generic[Arguments, Result]):
    """Compiles a function once for each combination of record classes that it is called with.

    Each combination is cached under a hash of all the code and constants that it can reach.
    Records from outside gapless are not cached at all, since their code cannot be followed.
    """

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        functools.update_wrapper(self, function)
        self._function: Any = function
        self._compiled: dict[tuple[type, ...], Any] = {}

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self._dispatcher(args)(*args, **kwargs)

    def compile(self, *args: Any) -> None:
        """Be ready for arguments like these."""
        self._dispatcher(args).compile(tuple(map(_compiler().numba.typeof, args)))

    def _dispatcher(self, args: tuple[Any, ...]) -> Any:
        classes = tuple(map(type, args))
        compiled = self._compiled.get(classes)
        if compiled is None:
            compiled = self._compiled.setdefault(classes, self._new_dispatcher(classes))
        return compiled

    def _new_dispatcher(self, classes: tuple[type, ...]) -> Any:
        source, records, compiler = self._function, _records(classes), _compiler()
        ours = all(map(_is_ours, (source, *records)))
        reached = [compiler.OPTIONS, records, *_reachable(source, records, set())] if ours else []
        copy = FunctionType(source.__code__, source.__globals__, argdefs=source.__defaults__)
        stamp = hashlib.sha256(repr(reached).encode()).hexdigest()[:16]
        copy.__qualname__ = f"{source.__qualname__}_{stamp}"
        dispatcher = compiler.entry_dispatcher(copy)

        from gapless._base.compile_cache import CompileCache

        dispatcher._cache = CompileCache(copy.__qualname__ if ours else None, compile_listeners)
        return dispatcher


class light_entry(entry[Arguments, Result]):
    """An entry that runs as plain Python on a small record, for less time than Numba takes to load.

    The record is its first argument, and must limit its work. Both ways must give the same bits,
    so it may not use `sum`, which adds in another order, or let a whole number overflow.
    """

    MOST_NUMBERS = 1_000
    seconds_left = 0.1  # for all of them together

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        record: Any = args[0]
        if light_entry.seconds_left <= 0 or sum(map(np.size, record)) > self.MOST_NUMBERS:
            return super().__call__(*args, **kwargs)
        began = time.thread_time()
        with np.errstate(all="ignore"):
            result = self._function(*args, **kwargs)
        light_entry.seconds_left -= time.thread_time() - began
        return result


def _compiler() -> Any:
    """The module `compiler`, once it has been told of every kernel defined so far."""
    import numba

    from gapless._base import compiler

    if numba.config.DISABLE_JIT:
        raise SettingError("gapless cannot run without its compiled code. Unset NUMBA_DISABLE_JIT.")
    light_entry.seconds_left = 0.0
    with _registration:
        while _unregistered:
            function = _unregistered.pop()
            body_for = function.body if isinstance(function, generic) else lambda _, f=function: f
            compiler.register_kernel(function, body_for)
    return compiler


def _records(classes: Iterable[object]) -> list[type]:
    """The NamedTuples among `classes`, and all that their fields are declared to hold."""
    found = []
    for kind in classes:
        if isinstance(kind, UnionType):
            found += _records(get_args(kind))
        elif isinstance(kind, type) and hasattr(kind, "_fields"):
            found += [kind, *_records(get_type_hints(kind).values() if _is_ours(kind) else ())]
    return found


def _is_ours(defined: type | FunctionType) -> bool:
    return defined.__module__.startswith("gapless.")


def _reachable(value: object, records: list[type], seen: set[int]) -> Iterator[object]:
    """All that Numba would compile into `value`, whichever way it was imported."""
    if isinstance(value, generic):
        for record in records:
            yield from _reachable(value.body(record), records, seen)
    elif not isinstance(value, FunctionType):
        yield value, getattr(value, "_fields", None)
    elif id(value) not in seen and _is_ours(value):
        seen.add(id(value))
        code = value.__code__
        yield value.__module__, value.__qualname__  # cached code finds its globals by these
        constants = [None if each is value.__doc__ else each for each in code.co_consts]
        yield code.co_code, constants, code.co_names, value.__defaults__
        for named in _globals_used(value):
            yield from _reachable(named, records, seen)


@functools.cache
def _globals_used(function: FunctionType) -> list[object]:
    """Such as `kernel` and `module.kernel`. Other libraries' modules are left out."""
    used: list[object] = []
    named: object = None
    for instruction in dis.get_instructions(function):
        if instruction.opname == "LOAD_GLOBAL":
            named = function.__globals__.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(named, ModuleType):
            named = getattr(named, instruction.argval) if "gapless" in named.__name__ else None
        else:
            named = None
        used += [] if named is None or isinstance(named, ModuleType) else [named]
    return used
