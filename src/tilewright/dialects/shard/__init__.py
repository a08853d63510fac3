"""The shard dialect: grids, annotations, and questions about the grid. It was once `mesh`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright.errors import Error, UnsupportedError
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import DYNAMIC, Attribute, DenseArray, DialectAttr, SymbolRef
from tilewright.ir.slots import CONSTRAINTS, Constraint
from tilewright.ir.types import I16, I64, OpaqueType, Shape, Type
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import RENAMED, OpState, Parser

SHARDING = OpaqueType("shard.sharding")
ANNOTATIONS = ("shard.shard", "shard.sharding", "shard.get_sharding")

CONSTRAINTS["sharding"] = Constraint("sharding definition", lambda t: t == SHARDING, SHARDING)
CONSTRAINTS["i64"] = Constraint("64-bit signless integer", lambda t: t == I64, I64)

_DIMENSIONS = re.compile(r"(?:[0-9]{1,18}|\?)(?:\s*x\s*(?:[0-9]{1,18}|\?))*")
_AXIS_LIST = r"\[(?:-?(?:0|[1-9][0-9]{0,4})(?:,-?(?:0|[1-9][0-9]{0,4}))*)?\]"
_AXIS_LISTS = re.compile(rf"axisarray\[(?:{_AXIS_LIST}(?:,{_AXIS_LIST})*)?\]")


def grid_of(op: Operation) -> Operation:
    """The `shard.grid` that an op names."""
    grid = symbols.lookup(op, op.attributes["grid"])
    if grid is None or grid.name != "shard.grid":
        raise op.error(f'refers to the undefined grid symbol "{op.attributes["grid"].name}"')
    return grid


def grid_shape(grid: Operation) -> Shape:
    return tuple(None if size == DYNAMIC else size for size in grid.attributes["shape"].values)


def group_size(op: Operation, axes: Sequence[int]) -> int | None:
    """How many ranks lie along these axes of the op's grid."""
    sizes = [grid_shape(grid_of(op))[axis] for axis in axes]
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def queried_axes(op: Operation) -> Sequence[int]:
    """The axes that a `grid_shape` or a `process_multi_index` asks about."""
    return op.attributes["axes"].values or range(len(grid_shape(grid_of(op))))


def split_axes(op: Operation) -> list[tuple[int, ...]]:
    """For the leading dimensions of a tensor, the grid axes that each is split over."""
    lists = json.loads(op.attributes["split_axes"].body.removeprefix("axisarray"))
    return list(map(tuple, lists))


def split_axes_attribute(lists: Sequence[Sequence[int]]) -> DialectAttr:
    return DialectAttr("shard", f"axisarray{[list(axes) for axes in lists]}")


def axes_attribute(axes: Sequence[int]) -> DenseArray:
    return DenseArray(tuple(axes), I16)


def needs_ranks(op: Operation) -> Error:
    advice = "run the program with --ranks N, or pass `comm` to compile"
    return op.error(f"has no meaning on one device; {advice}", UnsupportedError)


def require_axes(op: Operation, axes: Sequence[int]) -> None:
    rank = len(grid_shape(grid_of(op)))
    for axis in axes:
        if not 0 <= axis < rank:
            raise op.error(f"grid axis {axis} is out of bounds: the grid has rank {rank}")
        if list(axes).count(axis) > 1:
            raise op.error(f"grid axis {axis} is duplicated")


def require_dynamic(op: Operation, slot: str, attribute: str) -> None:
    given = op.attributes[attribute].values if attribute in op.attributes else ()
    if given.count(DYNAMIC) != len(op.group(slot)):
        raise op.error(f"expected {given.count(DYNAMIC)} dynamic values for '{attribute}'")


def require_halos(op: Operation, slot: str) -> None:
    """The axes and the halos of a `sharding` or an `update_halo`."""
    lists, halos = split_axes(op), op.attributes["static_halo_sizes"].values
    require_axes(op, [axis for axes in lists for axis in axes])
    require_dynamic(op, slot, "static_halo_sizes")
    if halos and len(halos) != 2 * sum(map(bool, lists)):
        raise op.error("halo sizes must be specified for all split axes, two for each")
    if any(DYNAMIC < size < 0 for size in halos):
        raise op.error("halo sizes must not be negative")


def _is_axis_lists(value: Attribute) -> bool:
    is_ours = isinstance(value, DialectAttr) and value.name == "shard"
    return is_ours and bool(_AXIS_LISTS.fullmatch("".join((value.body or "").split())))


GRID = replace(
    fields.SYMBOL,
    description="flat symbol reference",
    accepts=lambda value: isinstance(value, SymbolRef) and not value.nested,
)
AXES = fields.integers(I16).maybe(axes_attribute(()))
SIZES = fields.INTEGERS.maybe(DenseArray(()))
SPLIT_AXES = fields.TextField(
    "array of arrays of grid axes",
    _is_axis_lists,
    parse=lambda p: split_axes_attribute(p.enclosed("[]", lambda: p.enclosed("[]", p.size))),
    print=lambda _, value: value.body.removeprefix("axisarray"),
)


def define_shard(name: str, format: str, older: str | None = None, **more: Any) -> None:
    RENAMED[f"mesh.{older or name}"] = f"shard.{name}"
    define(f"shard.{name}", format, **{"traits": Trait.PURE, "named": name, **more})


def _parse_shape(p: Parser, state: OpState) -> None:
    match = _DIMENSIONS.match(p.text, p.start)
    if match is None:
        raise p.expected("the sizes of the grid, such as 2x4 or ?")
    sizes = (DYNAMIC if "?" in size else int(size) for size in match[0].split("x"))
    state.attributes["shape"] = DenseArray(tuple(sizes))
    p.seek(match.end())


def _verify_grid(op: Operation) -> None:
    shape = grid_shape(op)
    if not shape:
        raise op.error("rank of grid is expected to be a positive integer")
    if any(size is not None and size < 0 for size in shape):
        raise op.error("dimension size of a grid is expected to be non-negative or dynamic")


def shape_text(shape: Shape) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)


define_shard(
    "grid",
    "$sym_name `(` `shape` `=` custom(shape) `)` attr-dict",
    older="mesh",
    attributes={"sym_name": fields.SYMBOL_NAME, "shape": fields.INTEGERS},
    traits=Trait.NONE,
    custom={
        "shape": Syntax(_parse_shape, lambda p, op: " " + shape_text(grid_shape(op)), ("shape",))
    },
    verify=_verify_grid,
)


def _verify_query(op: Operation) -> None:
    require_axes(op, axes := queried_axes(op))
    if len(op.results) != len(axes):
        raise op.error(f"has {len(op.results)} results, but {len(axes)} are expected")


def _verify_neighbors(op: Operation) -> None:
    require_axes(op, op.attributes["split_axes"].values)
    if len(op.operands) != (rank := len(grid_shape(grid_of(op)))):
        raise op.error(f"needs {rank} indices for the device, but got {len(op.operands)}")
    if len(op.results) != 2:
        raise op.error(f"expected 2 results, but found {len(op.results)}")


for _name, _older, _on, _result in (
    ("grid_shape", "mesh_shape", "", "grid_shape"),
    ("process_multi_index", None, "`on`", "proc_linear_idx"),
):
    define_shard(
        _name,
        f"{_on} $grid (`axes` `=` $axes^)? attr-dict `:` type($result)",
        older=_older,
        results="result*:index",
        attributes={"grid": GRID, "axes": AXES},
        named=_result,
        verify=_verify_query,
    )
define_shard(
    "process_linear_index",
    "`on` $grid attr-dict `:` type($result)",
    results="result:index",
    attributes={"grid": GRID},
    named="proc_linear_idx",
    verify=grid_of,
)
define_shard(
    "neighbors_linear_indices",
    "`on` $grid `[` $device `]` `split_axes` `=` $split_axes attr-dict `:` type($results)",
    operands="device*:index",
    results="results*:index",
    attributes={"grid": GRID, "split_axes": fields.integers(I16)},
    named=None,
    result_names=lambda _: {"down_linear_idx": 1, "up_linear_idx": 1},
    verify=_verify_neighbors,
)


def _parse_sharding_type(p: Parser, state: OpState) -> None:
    type: Type = SHARDING if p.accept("!mesh.sharding") else p.type()
    state.types["result"] = [type]


def _skip_partial(p: Parser, state: OpState) -> None:
    """Up to LLVM 20, `partial = sum[1]` let a reduction wait. Finishing it at once is as right."""
    if p.accept("partial"):
        p.expect("=")
        p.name()
        p.enclosed("[]", p.size)


def _offset_counts(sharding: Operation) -> list[int]:
    return [(group_size(sharding, axes) or 0) + 1 for axes in split_axes(sharding) if axes]


def are_ascending(sharding: Operation, offsets: Sequence[float]) -> bool:
    """Whether the static offsets of each split dimension never fall, from 0 on."""
    for count in _offset_counts(sharding):
        known, offsets = [0, *(n for n in offsets[:count] if n != DYNAMIC)], offsets[count:]
        if known != sorted(known):
            return False
    return True


def _verify_sharding(op: Operation) -> None:
    require_halos(op, "dynamic_halo_sizes")
    require_dynamic(op, "dynamic_sharded_dims_offsets", "static_sharded_dims_offsets")
    offsets = op.attributes["static_sharded_dims_offsets"].values
    if not offsets:
        return
    if op.attributes["static_halo_sizes"].values:
        raise op.error("halo sizes and shard offsets are mutually exclusive")
    if None in grid_shape(grid_of(op)):
        raise op.error("sharded dims offsets are not allowed for device grids with dynamic shape")
    if len(offsets) != (count := sum(_offset_counts(op))):
        raise op.error(f"sharded dims offsets has wrong size: {len(offsets)}, not {count}")
    if not are_ascending(op, offsets):
        raise op.error("sharded dims offsets must be non-decreasing, and not negative")


def _verify_shard_shape(op: Operation) -> None:
    require_dynamic(op, "dims_dynamic", "dims")
    require_dynamic(op, "device_dynamic", "device")
    if len(op.results) != (rank := len(op.attributes["dims"].values)):
        raise op.error(f"has {len(op.results)} results, but {rank} are expected")


_TYPE = Syntax(_parse_sharding_type, lambda p, op: f" {SHARDING}")
define_shard(
    "sharding",
    "$grid `split_axes` `=` $split_axes custom(partial) "
    "(`halo_sizes` `=` mixed($dynamic_halo_sizes, $static_halo_sizes)^)? "
    "(`sharded_dims_offsets` `=` "
    "mixed($dynamic_sharded_dims_offsets, $static_sharded_dims_offsets)^)? "
    "attr-dict `:` custom(type)",
    operands="dynamic_sharded_dims_offsets*:i64 dynamic_halo_sizes*:i64",
    results="result:sharding",
    attributes={
        "grid": GRID,
        "split_axes": SPLIT_AXES,
        "static_sharded_dims_offsets": SIZES,
        "static_halo_sizes": SIZES,
    },
    custom={"partial": Syntax(_skip_partial, lambda p, op: ""), "type": _TYPE},
    verify=_verify_sharding,
)
define_shard(
    "get_sharding",
    "$source attr-dict `:` type($source) `->` custom(type)",
    operands="source:tensor",
    results="result:sharding",
    named=None,
    custom={"type": _TYPE},
)
define_shard(
    "shard_shape",
    "`dims` `=` mixed($dims_dynamic, $dims) `sharding` `=` $sharding "
    "`device` `=` mixed($device_dynamic, $device) attr-dict `:` type($result)",
    operands="dims_dynamic*:index sharding:sharding device_dynamic*:index",
    results="result*:index",
    attributes={"dims": fields.INTEGERS, "device": fields.INTEGERS},
    verify=_verify_shard_shape,
)
define_shard(
    "shard",
    "$src `to` $sharding (`annotate_for_users` $annotate_for_users^)? attr-dict `:` type($result)",
    operands="src=result sharding:sharding",
    results="result:tensor",
    attributes={"annotate_for_users": fields.UNIT},
    named="sharding_annotated",
)
