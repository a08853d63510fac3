"""The vector ops that multiply and reduce, and `vector.mask`, which limits one to some lanes."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects import common
from tilewright.dialects.common import types_of
from tilewright.dialects.vector import KIND, verify_kind
from tilewright.dialects.vector.transfers import transfer_mask_shape
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DialectAttr
from tilewright.ir.types import (
    I1,
    Shape,
    Type,
    VectorType,
    element_of,
    shape_of,
)
from tilewright.ir.verifier import verify_alone
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_KIND = {"kind": KIND.maybe(DialectAttr("vector.kind", "add"))}
_ITERATOR = fields.enumeration("vector.iterator_type", ("parallel", "reduction"))
_TRAITS = ("indexing_maps", "iterator_types", "kind")


def loop_sizes(op: Operation) -> tuple[int, ...]:
    """The size of each loop of a contraction."""
    sizes = {
        loop: size or 0
        for map, value in zip(op.attributes["indexing_maps"], op.operands)
        for loop, size in zip(map.positions, shape_of(value.type))
    }
    return tuple(sizes.get(loop, 0) for loop in range(len(op.attributes["iterator_types"])))


def _require_shape(op: Operation, type: Type, shape: Sequence[int | None], element: Type) -> None:
    """A shape of rank 0 may be a scalar's."""
    is_value = isinstance(type, VectorType) or type == element
    if not is_value or (shape_of(type), element_of(type)) != (tuple(shape), element):
        expected = VectorType(tuple(shape), element) if shape else element
        raise op.error(f"expected type '{expected}', but got '{type}'")


def _parse_traits(p: Parser, state: OpState) -> None:
    start, traits = p.start, p.attribute()
    if not hasattr(traits, "entries"):
        raise p.error("expected a dictionary with the maps and the iterator types", start)
    state.attributes.update(traits.entries)
    if isinstance(kinds := state.attributes.get("iterator_types"), tuple):
        state.attributes["iterator_types"] = tuple(
            DialectAttr("vector.iterator_type", kind) if kind in ("parallel", "reduction") else kind
            for kind in kinds
        )


def _print_traits(p: Printer, op: Operation) -> str:
    traits = {name: op.attributes[name] for name in _TRAITS}
    traits["iterator_types"] = tuple(kind.body for kind in traits["iterator_types"])
    return f" {p.entries(traits.items())}"


def _verify_contract(op: Operation) -> None:
    maps, kinds = op.attributes["indexing_maps"], op.attributes["iterator_types"]
    if len(maps) != 3 or any(m.positions is None or m.num_dims != len(kinds) for m in maps):
        raise op.error("expected three projected permutations of its loops as indexing maps")
    sizes, result = loop_sizes(op), element_of(op.result.type)
    if 0 in sizes or maps[0].dims | maps[1].dims != set(range(len(kinds))):
        raise op.error("expected all dimensions to be either a LHS or a RHS dimension")
    for map, value in zip(maps, op.operands):
        _require_shape(op, value.type, [sizes[n] for n in map.positions], element_of(value.type))
    if maps[2].dims != {loop for loop, kind in enumerate(kinds) if kind.body == "parallel"}:
        raise op.error("expected the result to have just the parallel dimensions")
    if not hasattr(result, "width"):
        raise op.error(f"cannot accumulate in '{result}'")
    verify_kind(op)


define(
    "vector.contract",
    "custom(traits) $lhs `,` $rhs `,` $acc attr-dict `:` type($lhs) `,` type($rhs) "
    "`into` type($result)",
    operands="lhs:vector rhs:vector acc=result",
    results="result",
    attributes={
        "indexing_maps": fields.MAPS,
        "iterator_types": fields.array_of(_ITERATOR, "array of iterator types"),
        **_KIND,
    },
    traits=Trait.PURE,
    custom={"traits": Syntax(_parse_traits, _print_traits, _TRAITS)},
    verify=_verify_contract,
)


def _product_type(lhs: Type, rhs: Type) -> VectorType:
    scalable = tuple(axis for axis, type in enumerate((lhs, rhs)) if getattr(type, "scalable", ()))
    return VectorType(shape_of(lhs) + shape_of(rhs), element_of(lhs), scalable)


def _parse_product_types(p: Parser, state: OpState) -> None:
    state.attributes.update(p.dictionary() if p.token == "{" else {})
    p.expect(":")
    lhs = p.type()
    p.expect(",")
    rhs = p.type()
    result = _product_type(lhs, rhs)
    state.types.update(lhs=[lhs], rhs=[rhs], result=[result])


def _print_product_types(p: Printer, op: Operation) -> str:
    attributes = f" {p.entries(op.attributes.items())}" if op.group("acc") else ""
    return f"{attributes} : {p.types_of(op.operands[:2])}"


def _verify_outer_product(op: Operation) -> None:
    lhs, rhs = op["lhs"].shaped, op["rhs"].type
    if lhs.rank != 1:
        raise op.error("expected 1-d vector for operand #1")
    _require_shape(op, rhs, shape_of(rhs)[:1], lhs.element)
    common.require_types(op, "a result", op.results, [_product_type(lhs, rhs)])
    verify_kind(op)


def _verify_multi_reduction(op: Operation) -> None:
    source, axes = op["source"].shaped, op.attributes["reduction_dims"].values
    if len(set(axes)) != len(axes) or not set(axes) <= set(range(source.rank)):
        raise op.error(f"cannot reduce dimensions {list(axes)} of '{source}'")
    kept = [size for axis, size in enumerate(source.shape) if axis not in axes]
    _require_shape(op, op.result.type, kept, source.element)
    verify_kind(op)


def _verify_scan(op: Operation) -> None:
    source, axis = op["source"].shaped, op.attributes["reduction_dim"].value
    if not 0 <= axis < source.rank:
        raise op.error(f"reduction dimension {axis} has to be less than {source.rank}")
    kept = source.shape[:axis] + source.shape[axis + 1 :]
    _require_shape(op, op["initial_value"].type, kept, source.element)
    verify_kind(op)


define(
    "vector.outerproduct",
    "$lhs `,` $rhs (`,` $acc^)? custom(types)",
    operands="lhs:vector rhs acc?=result",
    results="result:vector",
    attributes=_KIND,
    traits=Trait.PURE,
    custom={"types": Syntax(_parse_product_types, _print_product_types)},
    verify=_verify_outer_product,
)
define(
    "vector.multi_reduction",
    "$kind `,` $source `,` $acc attr-dict $reduction_dims `:` type($source) `to` type($dest)",
    operands="source:vector acc=dest",
    results="dest",
    attributes={"kind": KIND, "reduction_dims": fields.INTEGERS},
    traits=Trait.PURE,
    verify=_verify_multi_reduction,
)
define(
    "vector.scan",
    "$kind `,` $source `,` $initial_value attr-dict `:` type($source) `,` type($initial_value)",
    operands="source:vector initial_value:vector",
    results="dest=source accumulated_value=initial_value",
    attributes={"kind": KIND, "reduction_dim": fields.I64, "inclusive": fields.BOOL},
    traits=Trait.PURE,
    result_names=lambda _: {"dest": 1, "accumulated_value": 1},
    verify=_verify_scan,
)


def masked_op(op: Operation) -> Operation | None:
    """The op inside a `vector.mask`, unless it is empty."""
    return op.body.terminator.previous


def mask_shape(op: Operation) -> Shape | None:
    """The shape of the mask that an op may be put under, if it can be masked."""
    if op.name == "vector.contract":
        return loop_sizes(op)
    if op.name in ("vector.reduction", "vector.multi_reduction"):
        return op.operands[0].shaped.shape
    if op.name in ("vector.transfer_read", "vector.transfer_write"):
        return transfer_mask_shape(op)
    if op.name in ("vector.outerproduct", "vector.gather") or op.has(Trait.ELEMENTWISE):
        return shape_of(op.results[0].type)
    return None


def _parse_masked(p: Parser, state: OpState) -> None:
    region = state.regions["body"] = p.region("vector.mask")
    last = region.blocks[-1].last if region.blocks else None
    common.end_with(region, "vector.yield", state)
    if last is not None and last is not (end := region.blocks[-1].terminator):
        end.set_operands(last.results)


def _print_masked(p: Printer, op: Operation) -> str:
    inner = masked_op(op) or op.body.terminator
    assert inner.definition
    return f" {{ {inner.name}{inner.definition.syntax.print(p, inner)} }}"


def _verify_mask(op: Operation) -> None:
    body, mask = common.require_body(op, []), op["mask"].shaped
    common.require_yield(body, types_of(op.results))
    if mask.element != I1:
        raise op.error(f"expects a vector of i1 as its mask, but got '{mask}'")
    if passthru := op.optional("passthru"):
        common.require_types(op, "results", op.results, [passthru.type])
        if shape_of(passthru.type) != mask.shape:
            raise op.error("expects its passthru to have the shape of its mask")
    if (inner := masked_op(op)) is None:
        return
    if inner.previous is not None or body.terminator.operands != inner.results:
        raise op.error("expects only one operation to mask, whose results it gives")
    if inner.definition:
        verify_alone(inner)
    if (shape := mask_shape(inner)) is None:
        raise op.error(f"cannot mask '{inner.name}'")
    if shape != mask.shape:
        raise op.error(f"expects a '{VectorType(shape, I1)}' mask for the maskable operation")


define(
    "vector.mask",
    "$mask (`,` $passthru^)? custom(body) attr-dict `:` type($mask) (`->` type($results)^)?",
    operands="mask:vector passthru?=results",
    results="results*",
    regions="body",
    traits=Trait.RECURSIVE,
    terminator="vector.yield",
    custom={"body": Syntax(_parse_masked, _print_masked)},
    verify=_verify_mask,
)
common.define_yield("vector.yield", "vector.mask")
