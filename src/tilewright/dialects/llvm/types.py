"""LLVM's types. Each is an OpaqueType whose text is in its one spelling, with its parts beside."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.ir.slots import CONSTRAINTS, Constraint
from tilewright.ir.spelling import quoted
from tilewright.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    ComplexType,
    FloatType,
    FunctionType,
    IntegerType,
    OpaqueType,
    Type,
    VectorType,
    bit_width,
)
from tilewright.text.attribute_parser import READERS, AttributeParser

_LENGTH = re.compile(r"\s*([0-9]{1,18})\s*x")
FLOAT_NAMES: dict[Type, str] = {F16: "half", BF16: "bfloat", F32: "float", F64: "double"}
VOID = OpaqueType("llvm.void")


def _inner(type: Type) -> str:
    return str(type).removeprefix("!llvm.")


@dataclass(frozen=True, slots=True)
class Pointer(OpaqueType):
    space: int = 0


@dataclass(frozen=True, slots=True)
class Array(OpaqueType):
    length: int
    element: Type


@dataclass(frozen=True, slots=True)
class Struct(OpaqueType):
    members: tuple[Type, ...]
    packed: bool = False


@dataclass(frozen=True, slots=True)
class Function(OpaqueType):
    signature: FunctionType
    varies: bool = False


def pointer(space: int = 0) -> Pointer:
    return Pointer(f"llvm.ptr<{space}>" if space else "llvm.ptr", space)


def array(length: int, element: Type) -> Array:
    return Array(f"llvm.array<{length} x {_inner(element)}>", length, element)


def struct(members: Sequence[Type], packed: bool = False, name: str | None = None) -> Struct:
    head = ("" if name is None else f"{quoted(name)}, ") + ("packed " if packed else "")
    text = f"llvm.struct<{head}({', '.join(map(_inner, members))})>"
    return Struct(text, tuple(members), packed)


def function(signature: FunctionType, varies: bool = False) -> Function:
    inputs = ", ".join([*map(_inner, signature.inputs), *["..."] * varies])
    result = _inner(signature.results[0] if signature.results else VOID)
    return Function(f"llvm.func<{result} ({inputs})>", signature, varies)


def is_value(type: Type) -> bool:
    """Whether LLVM has values of this type."""
    if isinstance(type, VectorType):
        return type.rank == 1 and not type.scalable and is_value(type.element)
    if isinstance(type, IntegerType):
        return not type.sign and type.width > 0
    return type in FLOAT_NAMES or isinstance(type, Pointer | Array | Struct)


def spelled(type: Type) -> str:
    """The text of a value's type in LLVM's own language."""
    match type:
        case Pointer(space=space):
            return f"ptr addrspace({space})" if space else "ptr"
        case Array(length=length, element=element):
            return f"[{length} x {spelled(element)}]"
        case Struct(members=members, packed=packed):
            return ("<{{{}}}>" if packed else "{{{}}}").format(", ".join(map(spelled, members)))
        case ComplexType(part):
            return spelled(struct([part, part]))
        case VectorType():
            return f"<{type.lanes} x {spelled(type.element)}>"
    return FLOAT_NAMES.get(type) or f"i{bit_width(type)}"


def member(type: Type, position: int) -> Type | None:
    """The type at `position` of an aggregate, if it has one there."""
    if isinstance(type, Struct) and 0 <= position < len(type.members):
        return type.members[position]
    return type.element if isinstance(type, Array) and 0 <= position < type.length else None


def _read_inner(p: AttributeParser, or_void: bool = False) -> Type:
    """Inside one of these types, the others go without their prefix."""
    start = p.start
    p.enter()
    type = _KINDS[p.advance()](p) if p.token in _KINDS else p.type()
    p.depth -= 1
    if not is_value(type) and not (or_void and type == VOID):
        raise p.error(f"expected an LLVM compatible type, but found '{type}'", start)
    return type


def _read_pointer(p: AttributeParser) -> Type:
    if not p.text.startswith("<", p.previous_end):
        return pointer()
    p.expect("<")
    start, space = p.start, p.integer()
    if not 0 <= space < 2**24:
        raise p.error("invalid address space", start)
    p.expect(">")
    return pointer(space)


def _read_array(p: AttributeParser) -> Type:
    match = _LENGTH.match(p.text, p.end)
    if p.token != "<" or not match:
        raise p.expected("'<length x type>'")
    p.seek(match.end())
    element = _read_inner(p)
    p.expect(">")
    return array(int(match[1]), element)


def _read_struct(p: AttributeParser) -> Type:
    p.expect("<")
    name = p.string() if p.kind == "string" else None
    if name is not None:
        p.expect(",")
    packed, members = p.accept("packed"), p.enclosed("()", lambda: _read_inner(p))
    p.expect(">")
    return struct(members, packed, name)


def _read_function(p: AttributeParser) -> Type:
    def parameter() -> Type:
        if not p.text.startswith("...", p.start):
            return _read_inner(p)
        p.seek(p.start + 3)
        if p.token != ")":
            raise p.expected("')'")
        return VOID

    p.expect("<")
    result, inputs = _read_inner(p, or_void=True), p.enclosed("()", parameter)
    p.expect(">")
    fixed = tuple(type for type in inputs if type != VOID)
    return function(FunctionType(fixed, () if result == VOID else (result,)), VOID in inputs)


_KINDS: dict[str, Callable[[AttributeParser], Type]] = {
    "ptr": _read_pointer,
    "array": _read_array,
    "struct": _read_struct,
    "func": _read_function,
    "void": lambda p: VOID,
}
READERS.update({f"!llvm.{kind}": read for kind, read in _KINDS.items()})


def _of(description: str, kind: type[Type]) -> Constraint:
    def accepts(type: Type) -> bool:
        element = type.element if isinstance(type, VectorType) else type
        return is_value(type) and isinstance(element, kind)

    return Constraint(f"{description} or LLVM dialect-compatible vector of them", accepts)


CONSTRAINTS.update(
    llvm=Constraint("LLVM dialect-compatible type", is_value),
    ptr=Constraint("LLVM pointer type", lambda type: isinstance(type, Pointer)),
    ptrs=_of("LLVM pointer type", Pointer),
    llvm_ints=_of("signless integer", IntegerType),
    llvm_floats=_of("floating point LLVM type", FloatType),
)
