"""The ops of iree_linalg_ext that move elements to or from computed positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.dialects import common
from tilewright.dialects.linalg_ext.operands import (
    INS_OUTS,
    RESULTS,
    Label,
    Labelled,
    axis_labels,
    define_with_outs,
    ins_of,
    outs_of,
    require_counts,
    require_one_element,
)
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import I1, I8, INDEX, IndexType, IntegerType, ShapedType
from tilewright.text import fields
from tilewright.text.parser import RENAMED

SCATTERS = ("iree_linalg_ext.scatter", "tm_tensor.scatter")
GATHER = "iree_linalg_ext.gather"
MAP_LOAD, MAP_STORE = "iree_linalg_ext.map_load", "iree_linalg_ext.map_store"

UNIQUE = "`unique_indices` `(` $unique_indices `)`"
SCATTER_ATTRIBUTES = {
    "dimension_map": fields.INTEGERS.maybe(),  # the oldest files have none
    "unique_indices": fields.BOOL.maybe(IntegerAttr(1, I1)),
}


@dataclass(frozen=True)
class Indexed:
    """A gather or a scatter: for each point of a batch, one window of a table.

    `slices` has the batch's axes and then the window's, which are the table's last. A window
    starts at the batch's indices on the axes of `dimension_map`, and at 0 on the others.
    """

    table: Value  # the source of a gather, or the destination of a scatter
    slices: Value
    indices: Value
    mask: Value | None
    dimension_map: tuple[int, ...]

    @staticmethod
    def of(op: Operation) -> Indexed:
        (first, indices, *mask), (output,) = ins_of(op), outs_of(op)
        table, slices = (first, output) if op.name == GATHER else (output, first)
        if given := op.attributes.get("dimension_map"):
            axes = tuple(given.values)
        else:
            axes = tuple(range(min(indices.shaped.shape[-1] or 0, table.shaped.rank)))
        return Indexed(table, slices, indices, next(iter(mask), None), axes)

    @property
    def batch_rank(self) -> int:
        """With one index for each window, the indices may lack the last axis that lists them."""
        indices, slices, depth = self.indices.shaped, self.slices.shaped, len(self.dimension_map)
        whole_windows = slices.rank - (self.table.shaped.rank - depth)
        if depth == 1 and whole_windows == indices.rank:
            is_list = indices.shape[-1] == 1 and slices.shape[indices.rank - 1] != 1
            if not is_list or self.mask is not None:
                return indices.rank
        return indices.rank - 1

    @property
    def lists_indices(self) -> bool:
        return self.indices.shaped.rank > self.batch_rank

    @property
    def is_unsigned(self) -> bool:
        return getattr(self.indices.shaped.element, "sign", "") == "u"

    @property
    def window_rank(self) -> int:
        return self.slices.shaped.rank - self.batch_rank

    def position(self, starts: Sequence[Any], inside: Sequence[Any]) -> list[Any]:
        """In the table, from one window's indices and a position inside that window."""
        position = [*[0] * (self.table.shaped.rank - len(inside)), *inside]
        for axis, start in zip(self.dimension_map, starts):
            position[axis] = start + position[axis]
        return position


def check_indexed(op: Operation) -> None:
    require_counts(op, [2, 3], [1])
    if not ins_of(op)[1].shaped.rank:
        raise op.error("expects indices of rank 1 or more")
    found = Indexed.of(op)
    axes, table = found.dimension_map, found.table.shaped
    if not isinstance(found.indices.shaped.element, IntegerType | IndexType):
        raise op.error(f"expects the indices to hold integers, but got {found.indices.type}")
    require_one_element(op, found.table, found.slices)
    if not axes or len(set(axes) & set(range(table.rank))) != len(axes):
        raise op.error(f"expects a dimension_map of distinct dimensions below {table.rank}")
    if not table.rank - len(axes) <= found.window_rank <= table.rank:
        raise op.error(
            f"cannot take {found.slices.type} as slices of {table} at {found.indices.type}"
        )
    window = found.slices.shaped.shape[found.batch_rank :]
    for size, limit in zip(window[::-1], table.shape[::-1]):
        if size is not None and limit is not None and size > limit:
            raise op.error(f"has slices of size {size} along a dimension of size {limit}")
    if found.mask is not None and found.mask.shaped.element not in (I1, I8):
        raise op.error(f"expects a mask of i1 or i8, but got {found.mask.type}")
    if op.regions:
        common.require_yield(common.require_body(op, [table.element] * 2), [table.element])


def indexed_labels(op: Operation) -> list[Labelled]:
    found = Indexed.of(op)
    batch = axis_labels("b", found.batch_rank)
    depth: list[Label] = [len(found.dimension_map)] if found.lists_indices else []
    role = "the output" if op.name == GATHER else "the updates"
    return [
        Labelled(role, found.slices, [*batch, *[None] * found.window_rank]),
        Labelled("the indices", found.indices, batch + depth),
        Labelled("the mask", found.mask, batch),
    ]


define_with_outs(
    "iree_linalg_ext.scatter",
    f"attr-dict (`dimension_map` `=` $dimension_map^)? {UNIQUE} {INS_OUTS} $region {RESULTS}",
    ins="updates:shaped indices:shaped mask?:shaped",
    outs="original:shaped",
    attributes=SCATTER_ATTRIBUTES,
    check=check_indexed,
    labels=indexed_labels,
)
define_with_outs(
    GATHER,
    f"attr-dict `dimension_map` `=` $dimension_map {INS_OUTS} {RESULTS}",
    ins="source:shaped indices:shaped mask?:shaped",
    outs="output:shaped",
    attributes={"dimension_map": fields.INTEGERS},
    check=check_indexed,
    labels=indexed_labels,
)


def _check_mapped(op: Operation) -> None:
    """The region turns a position in one operand into a position in the other, and one more value.

    That is the padding of a load, or whether a store takes place.
    """
    if not isinstance(op["input"].type, ShapedType):
        raise op.error(f"expects a tensor, a memref or a vector, but got {op['input'].type}")
    require_one_element(op, *op.operands)
    input, output = (value.shaped for value in op.operands)
    walked, other, last = (
        (output, input, input.element) if op.name == MAP_LOAD else (input, output, I1)
    )
    body = common.require_body(op, [INDEX] * walked.rank)
    common.require_yield(body, [*[INDEX] * other.rank, last])


for _name in (MAP_LOAD, MAP_STORE):
    define_with_outs(
        _name,
        f"attr-dict $input `into` $output $region `:` type($input) `into` type($output) {RESULTS}",
        ins="input",
        outs="output:shaped",
        mixes_memrefs=True,
        check=_check_mapped,
        labels=lambda op: [],
    )

RENAMED.update({"iree_linalg_ext.map_gather": MAP_LOAD, "iree_linalg_ext.map_scatter": MAP_STORE})
