"""The functions of mlir-runner's libraries, which a program may declare and call."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tilewright.dialects import func
from tilewright.ir import Operation
from tilewright.ir import types as t
from tilewright.text import fields
from tilewright.text.format import define

CALL = "tilewright.library_call"

_I64 = t.IntegerType(64)
_ELEMENTS: dict[str, t.Type] = {
    **{f"I{width}": t.IntegerType(width) for width in (8, 16, 32, 64)},
    **{name.upper(): t.FLOAT_TYPES[name] for name in ("f16", "bf16", "f32", "f64")},
    "Ind": t.INDEX,
    "C32": t.ComplexType(t.F32),
    "C64": t.ComplexType(t.F64),
}
_ON_ARRAYS = re.compile(
    rf"(printMemrefShape|printMemref(?:([0-4])d)?|verifyMemRef)({'|'.join(_ELEMENTS)})"
)
_ON_SCALARS = {
    **dict.fromkeys(("printI64", "printU64"), t.FunctionType((_I64,), ())),
    **{f"print{n}": t.FunctionType((_ELEMENTS[n],), ()) for n in ("F16", "BF16", "F32", "F64")},
    **{f"print{mark}": t.FunctionType((), ()) for mark in ("Open", "Close", "Comma", "Newline")},
    "printFlops": t.FunctionType((t.F64,), ()),
    "rtclock": t.FunctionType((), (t.F64,)),
    "nanoTime": t.FunctionType((), (_I64,)),
}


@dataclass(frozen=True)
class LibraryFunction:
    name: str
    family: str  # the name without its rank and its element
    type: t.FunctionType

    @staticmethod
    def named(symbol: str) -> LibraryFunction | None:
        name = symbol.removeprefix("_mlir_ciface_")
        if name in _ON_SCALARS:
            return LibraryFunction(name, name, _ON_SCALARS[name])
        if (match := _ON_ARRAYS.fullmatch(name)) is None:
            return None
        family, rank, element = match[1], match[2], _ELEMENTS[match[3]]
        if rank:
            ranked = t.MemRefType((None,) * int(rank), element)
            return LibraryFunction(name, "printMemref", t.FunctionType((ranked,), ()))
        array = t.UnrankedType("memref", element)
        if family == "verifyMemRef":
            return LibraryFunction(name, family, t.FunctionType((array, array), (_I64,)))
        return LibraryFunction(name, family, t.FunctionType((array,), ()))


def library_function(call: Operation) -> LibraryFunction | None:
    """What a call means, if its callee has one of these names and no body."""
    function = LibraryFunction.named(call.attributes["callee"].name)
    if function is None or not func.is_declaration(callee := func.callee(call)):
        return None
    declared, wanted = func.function_type(callee), function.type
    if declared.results != wanted.results or not _all_fit(declared.inputs, wanted.inputs):
        message = f"declares @{function.name} as {declared}, but mlir-runner's is {wanted}"
        raise callee.error(message)
    return function


def _all_fit(declared: tuple[t.Type, ...], wanted: tuple[t.Type, ...]) -> bool:
    return list(map(_as_c_sees, declared)) == list(map(_as_c_sees, wanted))


def _as_c_sees(type: t.Type) -> tuple[object, object]:
    """A tensor is passed as a memref, and an integer as its bytes."""
    element = t.element_of(type)
    is_integer = isinstance(element, t.IntegerType | t.IndexType)
    kind = max(t.bit_width(element), 8) if is_integer else element
    if isinstance(type, t.TensorType | t.MemRefType):
        return type.rank, kind
    return (None, kind) if type is element else (type.__class__, kind)


# Such a call in compiled code. Each memref is followed by its address, offset and strides.
define(
    CALL,
    "$function `(` $operands `)` attr-dict `:` functional-type($operands, $results)",
    operands="operands*",
    results="results*",
    attributes={"function": fields.STRING},
)
