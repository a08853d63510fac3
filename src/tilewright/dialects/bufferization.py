"""The bufferization dialect: the ways between tensors and memrefs."""

from __future__ import annotations

from tilewright.dialects import common
from tilewright.dialects.common import signature
from tilewright.ir import Operation, Trait
from tilewright.ir.types import I1, MemRefType, ShapedType, TensorType, Type, UnrankedType
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import RENAMED, OpState, Parser

_PROMISES = "(`restrict` $restrict^)? (`writable` $writable^)?"
_PROMISED = {"restrict": fields.UNIT, "writable": fields.UNIT}
TAKES_BUFFER = "tilewright.takes_buffer"
"""On a `to_tensor` of an allocation in its own block that nothing uses afterwards."""
BORROWS_BUFFER = "tilewright.borrows_buffer"
"""On a `to_tensor` of an argument that nothing stores to afterwards."""

RENAMED["bufferization.to_memref"] = "bufferization.to_buffer"


def lent_buffer(op: Operation) -> Operation | None:
    """The `to_tensor` whose memref a `materialize_in_destination` on tensors must also fill."""
    maker = op["dest"].made_by("bufferization.to_tensor")
    return maker if maker and "writable" in maker.attributes else None


def _tensor_like(type: Type) -> Type:
    if isinstance(type, UnrankedType):
        return UnrankedType("tensor", type.element)
    return TensorType(type.shape, type.element) if isinstance(type, ShapedType) else type


def _conversion(source: str) -> Syntax:
    """`from to to`. Before LLVM 20 only the memref's type was written."""

    def parse(p: Parser, state: OpState) -> None:
        types = [p.type()]
        if p.accept("to"):
            types.append(p.type())
        else:
            types.insert(source == "buffer", _tensor_like(types[0]))
        state.types.update({source: types[:1], "result": types[1:]})

    return Syntax(parse, lambda p, op: f" {p.type(op[source].type)} to {p.type(op.result.type)}")


def _verify_conversion(op: Operation) -> None:
    if _tensor_like(op.operands[0].type) != _tensor_like(op.result.type):
        raise op.error("expects the tensor and the memref to have one shape and element type")


def _verify_allocation(op: Operation) -> None:
    if (copy := op.optional("copy")) is None:
        common.require_dynamic_sizes(op, op.result.type, op.group("dynamicSizes"))
    elif op.group("dynamicSizes"):
        raise op.error(f"takes its sizes from the '{copy.type}' that it copies, and no others")


def _verify_materialize(op: Operation) -> None:
    dest = op["dest"].type
    common.require_cast_compatible(op, op["source"].type, dest)
    common.require_types(op, "results", op.results, [dest] * isinstance(dest, TensorType))
    if isinstance(dest, MemRefType) != ("writable" in op.attributes):
        raise op.error("'writable' must be specified if and only if the destination is a memref")


def _infer_conditions(p: Parser, state: OpState) -> None:
    state.types["updated"] = [I1] * len(state.uses.get("retained", ()))


def _verify_dealloc(op: Operation) -> None:
    memrefs, conditions, retained = op.operand_groups()
    if len(memrefs) != len(conditions) or len(retained) != len(op.results):
        raise op.error("expects a condition for each memref, and a result for each retained one")


define(
    "bufferization.to_tensor",
    f"$buffer {_PROMISES} attr-dict `:` custom(types)",
    operands="buffer:anymemref",
    results="result:anytensor",
    attributes=_PROMISED,
    traits=Trait.READS,
    custom={"types": _conversion("buffer")},
    verify=_verify_conversion,
)
define(
    "bufferization.to_buffer",
    "$tensor (`read_only` $read_only^)? attr-dict `:` custom(types)",
    operands="tensor:anytensor",
    results="result:anymemref",
    attributes={"read_only": fields.UNIT},
    traits=Trait.ALLOCATES,
    custom={"types": _conversion("tensor")},
    verify=_verify_conversion,
)
define(
    "bufferization.alloc_tensor",
    "`(` $dynamicSizes `)` (` ` `copy` `` `(` $copy^ `)`)? "
    "(` ` `size_hint` `` `=` `` $size_hint^)? attr-dict `:` type($result)",
    operands="dynamicSizes*:index copy?=result size_hint?:index",
    results="result:tensor",
    attributes={"memory_space": fields.ANY.maybe()},
    traits=Trait.PURE,
    verify=_verify_allocation,
)
define(
    "bufferization.materialize_in_destination",
    f"$source `in` {_PROMISES} $dest attr-dict `:` custom(types)",
    operands="source:tensor dest:shaped",
    results="result?:tensor",
    attributes=_PROMISED,
    custom={"types": signature("source", "dest")},
    verify=_verify_materialize,
)
define(
    "bufferization.clone",
    "$input attr-dict `:` type($input) `to` type($output)",
    operands="input:anymemref",
    results="output:anymemref",
    traits=Trait.ALLOCATES,
    verify=lambda op: common.require_cast_compatible(op, op["input"].type, op.result.type),
)
define(
    "bufferization.dealloc_tensor",
    "$tensor attr-dict `:` type($tensor)",
    operands="tensor:anytensor",
)
define(
    "bufferization.dealloc",
    "(` ` `` `(` $memrefs^ `:` type($memrefs) `)` `if` ` ` `(` $conditions `)`)? "
    "(`retain` ` ` `(` $retained^ `:` type($retained) `)`)? attr-dict custom(results)",
    operands="memrefs*:anymemref conditions*:i1 retained*:anymemref",
    results="updated*:i1",
    custom={"results": Syntax(_infer_conditions, lambda p, op: "")},
    verify=_verify_dealloc,
)
