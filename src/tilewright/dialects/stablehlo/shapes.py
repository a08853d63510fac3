"""StableHLO's ops that move elements: broadcasts, reshapes, slices and padding."""

from __future__ import annotations

from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.attributes import INTEGERS, integer, integers
from tilewright.dialects.stablehlo.rules import (
    agree,
    expect,
    expect_indices,
    expect_result,
    per_axis,
    require,
    require_axes,
)
from tilewright.dialects.stablehlo.syntax import SAME, declare, signature
from tilewright.ir import Operation
from tilewright.ir.attributes import DenseArray
from tilewright.ir.types import I32
from tilewright.text.fields import I64
from tilewright.text.format import Syntax
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

RANGES = ("start_indices", "limit_indices", "strides")
PADDINGS = ("edge_padding_low", "edge_padding_high", "interior_padding")


def _require_result_sizes(op: Operation) -> None:
    """A dynamic op's last operand gives them, and any other op's type does."""
    if "dynamic" in op.name:
        expect_indices(op, op.operands[-1:], op.result.shaped.rank)
    else:
        require(op, op.result.shaped.count is not None, "needs a result with a static shape")


def _verify_broadcast_in_dim(op: Operation) -> None:
    source, result = op.operands[0].shaped, op.result.shaped
    axes = per_axis(op, "broadcast_dimensions", source.rank)
    require_axes(op, "the dims", axes, result.rank)
    _require_result_sizes(op)
    expect_result(op, None)
    for size, axis in zip(source.shape, axes):
        wanted = result.shape[axis]
        require(op, size == 1 or agree(size, wanted), f"cannot broadcast size {size} to {wanted}")


def _verify_broadcast(op: Operation) -> None:
    expect_result(op, integers(op, "broadcast_sizes") + op.operands[0].shaped.shape)


_DIMS = {"broadcast_dimensions": INTEGERS}
_HINTS = {f"known_{kind}_dimensions": INTEGERS.maybe() for kind in ("expanding", "nonexpanding")}
declare("broadcast_in_dim", 1, _verify_broadcast_in_dim, _DIMS, words="dims")
declare("dynamic_broadcast_in_dim", 2, _verify_broadcast_in_dim, _DIMS | _HINTS, words="dims")
declare("broadcast", 1, _verify_broadcast, {"broadcast_sizes": INTEGERS}, words="sizes")


def _verify_reshape(op: Operation) -> None:
    have, want = op.operands[0].shaped.count, op.result.shaped.count
    _require_result_sizes(op)
    expect_result(op, None)
    require(op, agree(have, want), f"cannot reshape {have} elements to {want}")


declare("reshape", 1, _verify_reshape)
declare("dynamic_reshape", 2, _verify_reshape)


def _verify_iota(op: Operation) -> None:
    _require_result_sizes(op)
    rules.require_kind(op, op.result, rules.ALL)
    require_axes(op, "the dim", [integer(op, "iota_dimension")], op.result.shaped.rank)


declare("iota", 0, _verify_iota, {"iota_dimension": I64}, words="dim", types=signature(SAME))
declare("dynamic_iota", 1, _verify_iota, {"iota_dimension": I64}, words="dim")


def _verify_transpose(op: Operation) -> None:
    shape = op.operands[0].shaped.shape
    order = per_axis(op, "permutation", len(shape))
    require_axes(op, "the dims", order, len(shape))
    expect_result(op, [shape[axis] for axis in order])


def _verify_reverse(op: Operation) -> None:
    require_axes(op, "the dims", integers(op, "dimensions"), op.result.shaped.rank)
    expect_result(op, op.operands[0].shaped.shape)


declare("transpose", 1, _verify_transpose, {"permutation": INTEGERS}, words="dims")
_REVERSED = {"dimensions": INTEGERS}
declare("reverse", 1, _verify_reverse, _REVERSED, words="dims", types=signature(SAME))


def _axis(op: Operation) -> int:
    require_axes(op, "the dim", [integer(op, "dimension")], op.operands[0].shaped.rank)
    return integer(op, "dimension")


def _verify_concatenate(op: Operation) -> None:
    require(op, op.operands, "needs an operand")
    axis, first = _axis(op), op.operands[0].shaped
    shape = list(first.shape)
    shape[axis] = None
    for value in op.operands:
        expect(op, value, shape, first.element)
    lengths = [value.shaped.shape[axis] for value in op.operands]
    shape[axis] = None if None in lengths else sum(filter(None, lengths))
    expect_result(op, shape)


def _verify_get_size(op: Operation) -> None:
    _axis(op)
    expect(op, op.result, (), I32)


def _verify_set_size(op: Operation) -> None:
    shape = list(op.operands[0].shaped.shape)
    shape[_axis(op)] = None
    expect_indices(op, op.operands[1:])
    expect_result(op, shape)


declare("concatenate", None, _verify_concatenate, {"dimension": I64}, words="dim")
declare("get_dimension_size", 1, _verify_get_size, {"dimension": I64}, words="dim")
declare("set_dimension_size", 2, _verify_set_size, {"dimension": I64}, words="dim")


def _parse_ranges(p: Parser, state: OpState) -> None:
    def one() -> tuple[int, int, int]:
        start = p.size()
        p.expect(":")
        return start, p.size(), p.size() if p.accept(":") else 1

    ranges = p.enclosed("[]", one)
    for n, name in enumerate(RANGES):
        state.attributes[name] = DenseArray(tuple(each[n] for each in ranges))


def _print_ranges(p: Printer, op: Operation) -> str:
    ranges = zip(*(integers(op, name) for name in RANGES))
    return f" [{', '.join(f'{a}:{b}' if c == 1 else f'{a}:{b}:{c}' for a, b, c in ranges)}]"


def _verify_slice(op: Operation) -> None:
    shape, sizes = op.operands[0].shaped.shape, []
    ranges = (per_axis(op, name, len(shape), least) for name, least in zip(RANGES, (0, 0, 1)))
    for size, start, limit, step in zip(shape, *ranges):
        is_inside = start <= limit and (size is None or limit <= size)
        require(op, is_inside, f"cannot take {start}:{limit} of an axis of size {size}")
        sizes.append(-((start - limit) // step))
    expect_result(op, sizes)


def _require_inside(op: Operation, sizes: tuple[int | None, ...]) -> None:
    for size, limit in zip(sizes, op.operands[0].shaped.shape):
        fits = size is None or limit is None or size <= limit
        require(op, fits, f"has a slice of size {size} along an axis of size {limit}")


def _require_starts(op: Operation, first: int) -> int:
    """One for each axis, from operand `first` on. Gives the rank."""
    rank = op.operands[0].shaped.rank if op.operands else 0
    require(op, len(op.operands) == first + rank, f"expects {first + rank} operands")
    expect_indices(op, op.operands[first:])
    return rank


def _verify_dynamic_slice(op: Operation) -> None:
    sizes = per_axis(op, "slice_sizes", _require_starts(op, 1), least=0)
    _require_inside(op, sizes)
    expect_result(op, sizes)


def _verify_update(op: Operation) -> None:
    rank = _require_starts(op, 2)
    whole, part = op.operands[:2]
    expect(op, part, [None] * rank, whole.shaped.element)
    _require_inside(op, part.shaped.shape)
    expect_result(op, whole.shaped.shape)


def _verify_with_vectors(op: Operation) -> None:
    """The last three operands have a number for each axis."""
    source = op.operands[0].shaped
    for filler in op.operands[1:-3]:
        expect(op, filler, (), source.element)
    expect_indices(op, op.operands[-3:], source.rank)
    expect_result(op, [None] * source.rank)


_SLICE = Syntax(_parse_ranges, _print_ranges, RANGES)
declare("slice", 1, _verify_slice, dict.fromkeys(RANGES, INTEGERS), parts=[_SLICE])
declare("dynamic_slice", None, _verify_dynamic_slice, {"slice_sizes": INTEGERS}, words="sizes")
declare("dynamic_update_slice", None, _verify_update)
declare("real_dynamic_slice", 4, _verify_with_vectors)


def _verify_pad(op: Operation) -> None:
    source = op.operands[0].shaped
    expect(op, op.operands[1], (), source.element)
    amounts = (per_axis(op, name, source.rank, n) for name, n in zip(PADDINGS, (None, None, 0)))
    sizes = [
        None if size is None else size + low + high + max(size - 1, 0) * inner
        for size, low, high, inner in zip(source.shape, *amounts)
    ]
    expect_result(op, sizes)


declare("pad", 2, _verify_pad, dict.fromkeys(PADDINGS, INTEGERS), words="low high interior")
declare("dynamic_pad", 5, _verify_with_vectors)
