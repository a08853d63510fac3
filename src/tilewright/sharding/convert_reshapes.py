"""Each rank's share of a reshape. Elements move only where the blocks of its two sides differ."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.strided import Strided
from tilewright.build.values import Index, dot, product
from tilewright.dialects import views
from tilewright.dialects.shard.layout import Sharding
from tilewright.ir import Operation
from tilewright.sharding.convert_tensors import result_box
from tilewright.sharding.converter import Converter, converts
from tilewright.sharding.graph import Use
from tilewright.sharding.local import Span
from tilewright.sharding.reshard import exchange
from tilewright.text.format import mixed


def _merged_windows(c: Converter, op: Operation, sizes: Sequence[Index]) -> list[Span]:
    """The ranges of a reshape's merged dimensions that this rank's steps of its loops cover."""
    e, windows = c.e, []
    spans = list(map(e.owned, sizes, c.splits(op)))
    for group in views.reassociation(op):
        start = dot((spans[d].start for d in group), Strided.row_major([sizes[d] for d in group]))
        windows.append(e.span(start, product(spans[d].length for d in group)))
    return windows


def _astray(c: Converter, op: Operation, merged: Sharding) -> list[int]:
    """The merged dimensions whose blocks are not those of their loops."""
    rule, groups = c.nodes[op].rule, views.reassociation(op)
    exact = (rule.joined(group, c.splits(op), c.plan.grid) for group in groups)
    return [dim for dim, (a, b) in enumerate(zip(exact, merged.dims)) if a != b]


@converts("tensor.expand_shape")
def _expand(c: Converter, op: Operation) -> None:
    c.guard(op)
    groups, sizes = views.reassociation(op), list(map(c.e.index, mixed(op, "output_shape")))
    every = _merged_windows(c, op, sizes)
    windows = {dim: every[dim] for dim in _astray(c, op, c.plan.sharding_for(Use(op, 0)))}
    lengths = [span.length for span in result_box(c, op, sizes)]
    c.define(op.result, c.e.expand(c.window(Use(op, 0), windows), groups, lengths), sizes)


@converts("tensor.collapse_shape")
def _collapse(c: Converter, op: Operation) -> None:
    e, source, groups = c.e, c.operand(Use(op, 0)), views.reassociation(op)
    local = source.value.shaped
    shape = [local.with_shape([local.shape[d] for d in group]).count for group in groups]
    value = c.copy(op, [source.value], [local.with_shape(shape)]).result
    sizes = [product(source.sizes[d] for d in group) for group in groups]
    windows, sharding = _merged_windows(c, op, source.sizes), c.plan.sharding(op.result)
    if astray := _astray(c, op, sharding):
        axes = [axis for dim in astray for axis in sharding.dims[dim].axes]
        box = e.box(sizes, sharding)
        dest = e.empty(local.element, [span.length for span in box])
        value = exchange(e, value, windows, dest, box, axes, sizes)
    c.define(op.result, value, sizes)
