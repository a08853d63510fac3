"""`vector.transfer_read` and `vector.transfer_write`: a window of an array, as a vector."""

from __future__ import annotations

from tilewright.affine import AffineMap, Const, Dim
from tilewright.dialects import common
from tilewright.dialects.vector import accessed
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import I1, Shape, TensorType, Type, VectorType, element_of, shape_of
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_ATTRIBUTES = {
    "permutation_map": fields.MAP,
    "in_bounds": fields.array_of(fields.BOOL, "1-bit boolean array attribute"),
}


def walked_axes(op: Operation) -> list[int | None]:
    """For each axis of the vector, the axis of the array that it walks; None for a broadcast."""
    results = op.attributes["permutation_map"].results
    return [index.position if isinstance(index, Dim) else None for index in results]


def _mask_type(map: AffineMap, vector: Type) -> VectorType:
    shape, scalable = shape_of(vector), getattr(vector, "scalable", ())
    indices = enumerate(map.results[: len(shape)])
    order = [n for _, n in sorted((i.position, n) for n, i in indices if isinstance(i, Dim))]
    sizes = tuple(shape[n] for n in order) or (1,)
    return VectorType(sizes, I1, tuple(at for at, n in enumerate(order) if n in scalable))


def transfer_mask_shape(op: Operation) -> Shape:
    """A mask has the axes that the vector walks, in the array's order."""
    return _mask_type(op.attributes["permutation_map"], accessed(op).type).shape


def _minor_identity(base: Type, vector: Type) -> AffineMap:
    rank, shape = len(shape_of(base)), shape_of(vector)
    if rank == 0 and shape == (1,):
        return AffineMap(0, (Const(0),))
    return AffineMap.of_dims(rank, range(max(rank - len(shape), 0), rank))


def _parse_types(p: Parser, state: OpState) -> None:
    is_read, attributes = state.definition.name == "vector.transfer_read", state.attributes
    attributes.update(p.dictionary() if p.token == "{" else {})
    p.expect(":")
    first = p.type()
    p.expect(",")
    base, vector = (first, p.type())[:: 1 if is_read else -1]
    map = attributes.setdefault("permutation_map", _minor_identity(base, vector))
    if not isinstance(map, AffineMap):
        raise p.error("expected an affine map as the permutation_map", state.start)
    attributes.setdefault("in_bounds", (IntegerAttr(0, I1),) * len(map.results))
    state.types["base"] = [base]
    if state.uses.get("mask"):
        state.types["mask"] = [_mask_type(map, vector)]
    if is_read:
        state.types["result"] = [vector]
    else:
        state.types.update(value=[vector], result=[base] * isinstance(base, TensorType))


def _print_types(p: Printer, op: Operation) -> str:
    base, vector, implied = op["base"], accessed(op), []
    rank, count = base.shaped.rank, vector.shaped.rank
    if walked_axes(op) == list(range(rank - count, rank)):
        implied.append("permutation_map")
    if not any(flag.value for flag in op.attributes["in_bounds"]):
        implied.append("in_bounds")
    pair = (base, vector) if op.name == "vector.transfer_read" else (vector, base)
    return f"{p.attribute_dict(op, implied)} : {p.types_of(pair)}"


def _verify(op: Operation) -> None:
    base, vector, map = op["base"].shaped, accessed(op).shaped, op.attributes["permutation_map"]
    common.require_indices(op, "base")
    if element_of(vector) != base.element:
        raise op.error("base and vector element types should match")
    if (map.num_dims, map.num_symbols, len(map.results)) != (base.rank, 0, vector.rank):
        raise op.error("requires a permutation_map from the base's dimensions to the vector's")
    axes = [axis for axis in walked_axes(op) if axis is not None]
    if len(set(axes)) + map.results.count(Const(0)) != vector.rank:
        raise op.error("requires a projected permutation_map, of distinct dimensions or zeros")
    if len(op.attributes["in_bounds"]) != vector.rank:
        raise op.error("expects the in_bounds attr of same rank as permutation_map results")
    if masks := op.group("mask"):
        common.require_types(op, "a mask", masks, [_mask_type(map, vector)])
    if op.name == "vector.transfer_write":
        common.require_types(op, "results", op.results, [base] * isinstance(base, TensorType))
        if len(axes) != vector.rank and base.rank:
            raise op.error("should not have broadcast dimensions")


define(
    "vector.transfer_read",
    "$base `[` $indices `]` `,` $padding (`,` $mask^)? custom(types)",
    operands="base:shaped indices*:index padding=element(base) mask?:vector",
    results="result:vector",
    attributes=_ATTRIBUTES,
    traits=Trait.READS,
    custom={"types": Syntax(_parse_types, _print_types)},
    verify=_verify,
)
define(
    "vector.transfer_write",
    "$value `,` $base `[` $indices `]` (`,` $mask^)? custom(types)",
    operands="value:vector base:shaped indices*:index mask?:vector",
    results="result?:tensor",
    attributes=_ATTRIBUTES,
    traits=Trait.PURE_ON_TENSORS,
    custom={"types": Syntax(_parse_types, _print_types)},
    verify=_verify,
)
