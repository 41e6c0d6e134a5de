"""Has compiled code pass one of gapless's NamedTuples as a single pointer.

Numba would pass all the fields of all its arrays, which for a learner is hundreds of numbers at
every call. Writing those out, and optimising them away, takes longer than the rest of compiling.

This holds for the records that come from Python, which outlive the call. A kernel can read their
fields by name, or unpack them. A record that a kernel builds is an ordinary NamedTuple.
"""

import hashlib
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.types import Array, IntegerLiteral
from numba.core.types.containers import NamedTuple
from numba.core.typing.typeof import Purpose
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox


class RecordPointer(NamedTuple):  # type: ignore[misc]
    def __init__(self, fields: Any, record: type) -> None:
        super().__init__(fields, record)
        self.name: str = f"&{self.name}"

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """Its part in a function's symbol, which would otherwise spell out every field."""
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:16]
        return f"{self.instance_class.__name__}_{digest}", ()


_typeof_tuple = typeof_impl.dispatch(tuple)


@typeof_impl.register(tuple)
def _typeof(value: Any, context: Any) -> Any:
    found, ours = _typeof_tuple(value, context), type(value).__module__.startswith("gapless.")
    if ours and isinstance(found, NamedTuple) and context.purpose == Purpose.argument:
        return RecordPointer(found.types, type(value))
    return found


@register_model(RecordPointer)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    """Points to a struct that holds the fields, and the fields of the records among them."""

    def __init__(self, manager: Any, record: RecordPointer) -> None:
        def held(field: Any) -> Any:
            value = manager[field].get_value_type()
            return value.pointee if isinstance(field, RecordPointer) else value

        struct = ir.LiteralStructType([held(field) for field in record])
        self._bytes = cpu_target.target_context.get_abi_sizeof(struct)
        super().__init__(manager, record, struct.as_pointer())

    def from_argument(self, builder: Any, pointer: Any) -> Any:
        # Nothing writes to the struct. Told so, LLVM reads a field once, ahead of a loop.
        pointer.add_attribute("noalias")
        pointer.attributes.dereferenceable, pointer.attributes.align = self._bytes, 8
        return pointer


@lower_getattr_generic(RecordPointer)
def _by_name(context: Any, builder: Any, record: RecordPointer, pointer: Any, name: str) -> Any:
    return _field(builder, record, pointer, record.fields.index(name))


@lower_builtin("static_getitem", RecordPointer, IntegerLiteral)
def _by_position(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    record, (pointer, index) = signature.args[0], arguments
    return _field(builder, record, pointer, range(len(record))[index])


def _field(builder: Any, record: RecordPointer, pointer: Any, index: int) -> Any:
    place = cgutils.gep_inbounds(builder, pointer, 0, index)
    return place if isinstance(record[index], RecordPointer) else builder.load(place)


@unbox(RecordPointer)
def _from_python(record: RecordPointer, source: Any, call: Any) -> Any:
    pointer = cgutils.alloca_once(call.builder, call.context.get_value_type(record).pointee)
    return NativeValue(pointer, is_error=_fill(pointer, record, source, call))


def _fill(pointer: Any, record: RecordPointer, source: Any, call: Any) -> Any:
    """Copy the tuple `source`, whose types Numba has checked. Returns whether that failed."""
    builder, python, failed = call.builder, call.pyapi, cgutils.false_bit
    for index, field in enumerate(record):
        item = python.tuple_getitem(source, index)
        place = cgutils.gep_inbounds(builder, pointer, 0, index)
        if isinstance(field, RecordPointer):
            fault = _fill(place, field, item, call)
        elif isinstance(field, Array):
            status = python.numba_array_adaptor(item, builder.bitcast(place, python.voidptr))
            fault = cgutils.is_not_null(builder, status)
        else:
            native = call.unbox(field, item)
            assert native.cleanup is None, "A record holds only arrays, numbers and records."
            builder.store(native.value, place)
            fault = native.is_error
        failed = builder.or_(failed, fault)
    return failed
