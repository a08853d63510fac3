"""The ops by which ranks communicate: those of the shard dialect, and two of our own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.dialects import common, shard
from tilewright.dialects.shard import sizes
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DYNAMIC, Attribute, DialectAttr
from tilewright.ir.types import INDEX, FloatType, TensorType, Type, shapes_agree
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

EXCHANGE, COMMUNICATE = "tilewright.exchange", "tilewright.communicate"

COMBINERS = {
    "sum": ("addf", "addi"),
    "max": ("maximumf", "maxsi"),
    "min": ("minimumf", "minsi"),
    "product": ("mulf", "muli"),
    "average": ("addf", "addi"),
    "bitwise_and": (None, "andi"),
    "bitwise_or": (None, "ori"),
    "bitwise_xor": (None, "xori"),
    "generic": (None, None),
}
"""For each kind of reduction, the arith op that it stands for on floats and on integers."""


def reduction_attribute(kind: str) -> DialectAttr:
    return DialectAttr("shard", f"partial {kind}")


def reduction_kind(op: Operation) -> str:
    return str(op.attributes["reduction"].body.split()[1])


def combiner_of(kind: str, element: Type) -> str | None:
    return COMBINERS[kind][not isinstance(element, FloatType)]


def grid_axes(op: Operation) -> tuple[int, ...]:
    return tuple(op.attributes["grid_axes"].values)


def _parse_reduction(p: Parser) -> Attribute:
    bracketed = p.accept("<")  # as up to LLVM 18
    if p.token not in COMBINERS:
        raise p.expected(f"one of {', '.join(COMBINERS)}")
    kind = p.advance()
    if bracketed:
        p.expect(">")
    return reduction_attribute(kind)


def _parse_axes(p: Parser, state: OpState) -> None:
    if p.accept("grid_axes") or p.accept("mesh_axes"):
        p.expect("=")
        state.attributes["grid_axes"] = shard.AXES.parse(p)


def _print_axes(p: Printer, op: Operation) -> str:
    return f" grid_axes = {list(grid_axes(op))}" if grid_axes(op) else ""


def _parse_signature(p: Parser, state: OpState) -> None:
    start, type = p.start, p.function_type()
    if not type.inputs or any(index != INDEX for index in type.inputs[1:]):
        raise p.error("expected the type of a tensor, and `index` for each dynamic index", start)
    state.types["input"], state.types["result"] = [type.inputs[0]], list(type.results)


_REDUCTION = fields.TextField(
    "kind of reduction",
    lambda value: value in map(reduction_attribute, COMBINERS),
    parse=_parse_reduction,
    print=lambda _, value: value.body.removeprefix("partial"),  # mlir-opt prints that space too
).maybe(reduction_attribute("sum"))
_AXIS = fields.number(INDEX)
_GROUP = {"grid": shard.GRID, "grid_axes": shard.AXES}
_SYNTAX = {
    "axes": Syntax(_parse_axes, _print_axes, ("grid_axes",)),
    "signature": Syntax(
        _parse_signature, lambda p, op: " " + p.functional_type(op.operands, op.results)
    ),
}


def _verify_same_shape(op: Operation) -> None:
    """An all_reduce and a shift may know more or fewer sizes of their result. The others not."""
    source, result = op["input"].shaped, op.result.shaped
    is_loose = op.name in ("shard.all_reduce", "shard.shift")
    if source.shape != result.shape and not (is_loose and shapes_agree(source.shape, result.shape)):
        raise op.error("requires the same shape for its operand and its result")
    if source.rank == 0 and op.name in ("shard.send", "shard.recv", "shard.shift"):
        raise op.error(f"needs a tensor of rank 1 or more, but got '{source}'")


def _verify_sizes(op: Operation) -> None:
    """The result is the input, with one dimension divided among the group and one joined."""
    source, result = op["input"].shaped, op.result.shaped
    for name in filter(None, (sizes.DIVIDED.get(op.name), sizes.JOINED.get(op.name))):
        if not 0 <= (dim := op.attributes[name].value) < source.rank:
            raise op.error(f"{name} {dim} is out of bounds [0, {source.rank})")
    count = shard.group_size(op, grid_axes(op))
    for dim, (inferred, size) in enumerate(zip(sizes.inferred_shape(op, count), result.shape)):
        if size in (None, inferred) or (inferred is None and _may_state(op, dim, count)):
            continue
        message = f"dimension size mismatch for result axis {dim}: "
        message += f"expected {'dynamic' if inferred is None else inferred}, but got {size}"
        if inferred is None and count and (whole := source.shape[dim]) is not None:
            message += f"; {whole} is not divisible by the group's size, {count}"
        if inferred is None:
            message += "; write ? there, and add a tensor.cast"
        raise op.error(message)


def _may_state(op: Operation, dim: int, count: int | None) -> bool:
    """Whether partitioned text may give a size here that MLIR cannot infer; see `standardise`."""
    source, result = op["input"].shaped.shape, op.result.shaped.shape
    divided, joined = sizes.dimension(op, sizes.DIVIDED), sizes.dimension(op, sizes.JOINED)
    if "root" in op.attributes or not grid_axes(op) or divided == joined:
        return False
    if divided is not None and joined is not None:
        inferred = sizes.inferred_shape(op, count)
        if any(result[d] is None and inferred[d] is not None for d in (divided, joined)):
            return False
    if dim != divided:
        return True
    return not source[dim] and (count is not None or result[dim] == 0)


def refuse_uneven(op: Operation) -> None:
    """As MLIR does. Version 0.1 printed such ops, so a file that it may have printed is spared."""
    if op.name in sizes.DIVIDED and sizes.is_uneven(
        op, count := shard.group_size(op, grid_axes(op))
    ):
        size = op["input"].shaped.shape[op.attributes[sizes.DIVIDED[op.name]].value]
        message = f"divides a size of {size}, which is not divisible by the group's size, {count}"
        raise op.error(f"{message}; for uneven shards, make that size ? with a tensor.cast first")


def standardise(op: Operation) -> None:
    """Moves to casts the sizes that we accept on a collective and MLIR does not.

    Those are a static size that does not divide, and a result's size that cannot be inferred,
    which version 0.1 printed for a gather of uneven shards or over an open grid.
    """
    if op.name in sizes.DIVIDED or op.name in sizes.JOINED:
        count = shard.group_size(op, grid_axes(op))
        sizes.hide_uneven_size(op, count)
        sizes.hide_unproven_sizes(op, count)


def _verify_peer(op: Operation, name: str) -> None:
    shard.require_dynamic(op, f"{name}_dynamic", name)
    if name not in op.attributes:
        return
    indices, axes = op.attributes[name].values, grid_axes(op)
    if len(indices) != len(axes):
        raise op.error(f'in-group device "{name}" has {len(indices)} indices, not {len(axes)}')
    for position, (index, axis) in enumerate(zip(indices, axes)):
        size = shard.group_size(op, [axis])
        if index != DYNAMIC and (index < 0 or (size is not None and index >= size)):
            raise op.error(f'out of bounds coordinate {position} for in-group device "{name}"')


def _verify_shift(op: Operation) -> None:
    if (axis := op.attributes["shift_axis"].value) not in grid_axes(op):
        raise op.error(f"invalid shift axis {axis}: it must be one of the grouping grid axes")


def _collective(
    name: str,
    *,
    reduces: bool = False,
    peer: str | None = None,
    more: tuple[str, dict[str, fields.TextField]] = ("", {}),
    check: Callable[[Operation], None] = lambda op: None,
    **options: Any,
) -> None:
    """`peer` names the attribute for one rank of the group."""
    divided, joined = sizes.DIVIDED.get(f"shard.{name}"), sizes.JOINED.get(f"shard.{name}")

    def verify(op: Operation) -> None:
        shard.require_axes(op, grid_axes(op))
        source, result = op["input"].shaped, op.result.shaped
        if source.rank != result.rank or type(source) is not type(result):
            raise op.error("requires an operand and a result of one kind and rank")
        if divided or joined:
            _verify_sizes(op)
        else:
            _verify_same_shape(op)
        if not reduces and source.element != result.element:
            raise op.error("requires the same element type for all operands and results")
        if peer:
            _verify_peer(op, peer)
        check(op)

    kind = "shaped" if name == "all_reduce" else "tensor"
    text, attributes, operands = "$input `on` $grid custom(axes) ", dict(_GROUP), f"input:{kind}"
    if reduces:
        text += "(`reduction` `=` $reduction^)? "
        attributes["reduction"] = _REDUCTION
    for axis in filter(None, (divided, joined)):
        text += f"`{axis}` `=` ${axis} "
        attributes[axis] = _AXIS
    if peer:
        clause, is_optional = f"`{peer}` `=` mixed(${peer}_dynamic, ${peer})", peer == "source"
        text += f"({clause}^)? " if is_optional else f"{clause} "
        attributes[peer] = fields.INTEGERS.maybe() if is_optional else fields.INTEGERS
        operands += f" {peer}_dynamic*:index"
    types = "custom(signature)" if peer else "type($input) `->` type($result)"
    shard.define_shard(
        name,
        f"{text}{more[0]} attr-dict `:` {types}",
        operands=operands,
        results=f"result:{kind}",
        attributes=attributes | more[1],
        custom=_SYNTAX,
        verify=verify,
        **options,
    )


_collective("all_gather")
_collective("all_reduce", reduces=True, traits=Trait.PURE_ON_TENSORS)
_collective("all_slice")
_collective("all_to_all")
_collective("reduce_scatter", reduces=True)
_collective("broadcast", peer="root")
_collective("gather", peer="root")
_collective("scatter", peer="root")
_collective("reduce", reduces=True, peer="root")
_collective("send", peer="destination", traits=Trait.NONE)
_collective("recv", peer="source", traits=Trait.NONE)
_collective(
    "shift",
    more=(
        "`shift_axis` `=` $shift_axis `offset` `=` $offset (`rotate` $rotate^)?",
        {"shift_axis": _AXIS, "offset": fields.I64, "rotate": fields.UNIT},
    ),
    check=_verify_shift,
)


def _verify_halo(op: Operation) -> None:
    shard.require_halos(op, "halo_sizes")
    if len(shard.split_axes(op)) > op.result.shaped.rank:
        raise op.error(f"splits more dimensions than '{op.result.type}' has")


shard.define_shard(
    "update_halo",
    "$destination `on` $grid `split_axes` `=` $split_axes "
    "(`halo_sizes` `=` mixed($halo_sizes, $static_halo_sizes)^)? attr-dict `:` type($result)",
    operands="destination=result halo_sizes*:i64",
    results="result:shaped",
    attributes={
        "grid": shard.GRID,
        "split_axes": shard.SPLIT_AXES,
        "static_halo_sizes": shard.SIZES,
    },
    traits=Trait.PURE_ON_TENSORS,
    named=None,
    verify=_verify_halo,
)


def _verify_exchange(op: Operation) -> None:
    shard.require_axes(op, grid_axes(op))
    source, dest = op["input"].shaped, op["dest"].shaped
    if (source.rank, source.element) != (dest.rank, dest.element):
        raise op.error("requires an input and a destination of one rank and element type")
    common.require_mixed(op, "held", source.rank)
    common.require_mixed(op, "wanted", source.rank)


# On each rank of a group, `input` and `dest` are boxes of one large tensor, which start at `held`
# and at `wanted`. The result is `dest` with every element that a rank of the group holds.
define(
    EXCHANGE,
    "$input `` mixed($held, $static_held) `into` $dest `` mixed($wanted, $static_wanted) "
    "`on` $grid custom(axes) attr-dict `:` type($input) `into` type($dest)",
    operands="input:tensor dest:tensor held*:index wanted*:index",
    results="result=dest",
    attributes={**_GROUP, "static_held": fields.INTEGERS, "static_wanted": fields.INTEGERS},
    traits=Trait.PURE,
    named="exchanged",
    custom=_SYNTAX,
    verify=_verify_exchange,
)


def _verify_communicate(op: Operation) -> None:
    tensors = [op["dest"].type] if isinstance(op["dest"].type, TensorType) else []
    common.require_types(op, "results", op.results, tensors)


# What compiled code is left with: the routine `kind` of runtime/mpi/routines.py, which updates
# `dest` among the ranks along `axes` of a grid of that `shape`.
define(
    COMMUNICATE,
    "$kind $dest `:` type($dest) (`from` $input^ `:` type($input))? `(` $numbers `)` attr-dict "
    "(`->` type($result)^)?",
    operands="dest:shaped input?:shaped numbers*:index",
    results="result*:tensor",
    attributes={"kind": fields.STRING, "shape": fields.INTEGERS, "axes": fields.INTEGERS},
    verify=_verify_communicate,
)
