"""Reductions, running totals, orderings and normalisations."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright.build import gathers, normalising, orderings
from tilewright.build.elementwise import aligned
from tilewright.build.reductions import PRODUCT, SUM, Combiner, extreme, position_of, reduce, scan
from tilewright.build.shapes import replaced
from tilewright.build.values import Val, either, equal
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.broadcasting import fitted
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import BOOL, FLOAT, INT64, is_unsigned
from tilewright.importers.onnx.ops.control import repeat
from tilewright.importers.onnx.ops.indexing import where_true
from tilewright.importers.onnx.ops.shapes import piece
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor


def _reduced(x: Tensor, axes: Sequence[int], keeps: int) -> list[Size]:
    return [1 if n in axes else size for n, size in enumerate(x.shape) if keeps or n not in axes]


def _total(n: Node, x: Tensor, axes: Sequence[int], name: str) -> Tensor:
    """`name` is the op that combines two elements. The result has no `axes`."""
    if x.listed is not None and x.rank == len(axes) == 1 and x.count != 0 and x.dtype != BOOL:
        terms = [Tensor.listing(n.scope, each, x.dtype) for each in x.elements()]
        return functools.reduce(partial(n.op, name), terms)
    element = numbers.element(x.dtype)
    combiner = {"Add": SUM, "Mul": PRODUCT}.get(name) or extreme(
        element, name == "Max", is_unsigned(x.dtype)
    )
    return n.result(reduce(n.e, x.value, axes, combiner), _reduced(x, axes, 0), x.dtype)


def _mean(n: Node, x: Tensor, axes: Sequence[int]) -> Any:
    count = Tensor.listing(n.scope, math.prod(x.shape[axis] for axis in axes), INT64)
    return n.op("Div", _total(n, x, axes, "Add"), n.cast(count, x.dtype))


def _squares(n: Node, x: Tensor, axes: Sequence[int]) -> Tensor:
    return _total(n, n.op("Mul", x, x), axes, "Add")


def _log_sum_exp(n: Node, x: Tensor, axes: Sequence[int]) -> Any:
    real = x if numbers.is_float(x.dtype) else n.cast(x, numbers.DOUBLE)
    peak = _total(n, real, axes, "Max")
    peak = n.op("Where", n.op("IsInf", peak), 0, peak)
    powers = n.op("Exp", n.op("Sub", real, n.reshape(peak, _reduced(x, axes, 1))))
    return n.op("Add", n.op("Log", _total(n, powers, axes, "Add")), peak)


_REDUCTIONS: dict[str, Any] = {
    "Sum": partial(_total, name="Add"),
    "Prod": partial(_total, name="Mul"),
    "Max": partial(_total, name="Max"),
    "Min": partial(_total, name="Min"),
    "Mean": _mean,
    "SumSquare": _squares,
    "L1": lambda n, x, axes: _total(n, n.op("Abs", x), axes, "Add"),
    "L2": lambda n, x, axes: n.op("Sqrt", _squares(n, x, axes)),
    "LogSum": lambda n, x, axes: n.op("Log", _total(n, x, axes, "Add")),
    "LogSumExp": _log_sum_exp,
}


def _reduce(
    how: Any,
    n: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    """The axes are an attribute in older operator sets."""
    named = sorted({x.axis(axis) for axis in (given.fixed("its axes") if given else axes)})
    named = named or ([] if noop_with_empty_axes else list(range(x.rank)))
    found = how(n, n.widened(x), named)
    return n.rounded(n.reshape(found, _reduced(x, named, keepdims)), x.dtype)


for _name, _how in _REDUCTIONS.items():
    lowers(f"Reduce{_name}")(partial(_reduce, _how))
lowers("GlobalAveragePool")(lambda n, x: _reduce(_mean, n, x, axes=range(2, x.rank)))
lowers("GlobalMaxPool")(lambda n, x: _reduce(_REDUCTIONS["Max"], n, x, axes=range(2, x.rank)))


@lowers("GlobalLpPool")
def _global_norm(n: Node, x: Tensor, p: int = 2) -> Any:
    powers = n.op("Pow", n.op("Abs", n.cast(x, numbers.working(x.dtype))), p)
    return n.cast(n.op("Pow", n.op("ReduceSum", powers, axes=range(2, x.rank)), 1 / p), x.dtype)


def _position(
    name: str, n: Node, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Any:
    axis = x.axis(axis)
    length, others = n.sizes([x.shape[axis], math.prod(replaced(x.shape, axis))])
    n.e.require(either(length > 0, equal(others, 0)), "an empty axis has no extreme element")
    rows = n.like(x, gathers.flip(n.e, x.value, [axis])) if select_last_index else x
    places = position_of(n.e, rows.value, _total(n, rows, [axis], name).value, axis)
    found = n.result(places, _reduced(x, [axis], keepdims), INT64)
    return n.op("Sub", x.shape[axis] - 1, found) if select_last_index else found


lowers("ArgMax")(partial(_position, "Max"))
lowers("ArgMin")(partial(_position, "Min"))


@lowers("Hardmax")
def _hardmax(n: Node, x: Tensor, axis: int = -1) -> Any:
    axis = x.axis(axis)
    own = n.tabulate(x.shape, INT64, lambda *at: at[axis])
    places = position_of(n.e, x.value, _total(n, x, [axis], "Max").value, axis)
    return n.cast(n.op("Equal", own, n.result(places, _reduced(x, [axis], 1), INT64)), x.dtype)


def _running(
    combiner: Combiner, n: Node, x: Tensor, given: Tensor, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    e, axis = n.e, x.axis(*given.fixed("its axis"))
    rows = n.like(x, gathers.flip(e, x.value, [axis])) if reverse else x
    if exclusive:
        amounts = replaced([0] * (2 * x.rank), axis, 1)
        rows = piece(n, n.op("Pad", rows, amounts, combiner.neutral), axis, 0, x.shape[axis])
    totals = scan(e, rows.value, axis, combiner.combine)
    return n.like(x, gathers.flip(e, totals, [axis]) if reverse else totals)


lowers("CumSum")(partial(_running, SUM))
lowers("CumProd")(partial(_running, PRODUCT))


# Orderings


@lowers("TopK")
def _top_k(
    n: Node, x: Tensor, k: Tensor, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    axis, count = x.axis(axis), n.scope.as_size(k.only())
    wanted, size = n.sizes([count, x.shape[axis]])
    n.e.require(wanted <= size, "k is {}, but the axis has only {} elements", wanted, size)
    values, places = orderings.top_k(
        n.e, x.value, axis, wanted, bool(largest), is_unsigned(x.dtype)
    )
    shape = replaced(x.shape, axis, count)
    return n.result(values, shape, x.dtype), n.result(places, shape, INT64)


def sorting_order(n: Node, x: Tensor, descending: bool = False) -> Tensor:
    """Of a vector. Equal elements keep their order."""
    return n.result(
        orderings.sort(n.e, x.value, 0, descending, is_unsigned(x.dtype))[1], x.shape, INT64
    )


@lowers("Unique")
def _unique(n: Node, x: Tensor, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """Stable sorts by each column, from the last, leave the slices in dictionary order."""
    x, axis = (n.reshape(x, [x.count]), 0) if axis is None else (x, x.axis(axis))
    front = n.op("Transpose", x, perm=[axis, *replaced(range(x.rank), axis)])
    rows, count = n.op("Flatten", front), x.shape[axis]
    own = n.tabulate([count], INT64, Val.frozen)

    def sort_by(step: Tensor, order: Tensor) -> list[Tensor]:
        column = n.op("Gather", rows, n.op("Sub", -1, step), axis=1)
        return [n.op("Gather", order, sorting_order(n, n.op("Gather", column, order)))]

    (order,) = repeat(n, rows.shape[1], [own], sort_by)
    ordered = n.op("Gather", rows, order)
    agrees = n.op("Equal", ordered, n.op("Gather", ordered, n.op("Sub", own, 1)))
    differs = n.op("Not", n.op("ReduceMin", agrees, axes=[1], keepdims=0))
    is_first = n.op("Or", differs, n.op("Equal", own, 0))
    starts = where_true(n, is_first)
    ends = piece(n, n.op("Concat", starts, [count], axis=0), 0, 1, starts.shape[0])
    runs = n.op("Sub", n.op("CumSum", n.cast(is_first, INT64), [0]), 1)
    firsts, counts = n.op("Gather", order, starts), n.op("Sub", ends, starts)
    if not sorted:
        turn = sorting_order(n, firsts)
        firsts, counts = n.op("Gather", firsts, turn), n.op("Gather", counts, turn)
        runs = n.op("Gather", sorting_order(n, turn), runs)
    return (
        n.op("Gather", x, firsts, axis=axis),
        firsts,
        n.op("ScatterElements", own, order, runs),
        counts,
    )


# Normalisations


def _softmax(log: bool, n: Node, x: Tensor, axis: int = -1) -> Tensor:
    wide = n.widened(x)
    found = normalising.softmax(n.e, wide.value, [x.axis(axis)], numbers.element(wide.dtype), log)
    return n.rounded(n.like(wide, found), x.dtype, is_softmax=not log)


lowers("Softmax")(partial(_softmax, False))
lowers("LogSoftmax")(partial(_softmax, True))


def _normalised(
    n: Node, x: Tensor, first: int, affine: Sequence[Tensor | None], epsilon: float
) -> tuple[Any, ...]:
    """Along the axes from `first` on. The mean and the scale come too, if they are asked for."""
    weight, bias = (
        aligned(fitted(p, x.shape).value, n.sizes(x.shape)) if p else None for p in affine
    )
    axes, small = (
        range(first, x.rank),
        n.e.const(epsilon, numbers.element(numbers.working(x.dtype))),
    )
    y, *rest = normalising.normalise(n.e, x.value, axes, small, weight, bias)
    return n.like(x, y), *(partial(n.result, each, _reduced(x, axes, 1), FLOAT) for each in rest)


@lowers("LayerNormalization")
def _layer_norm(
    n: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Any:
    if stash_type != 1 and len(n.outputs) > 1:
        return NotImplemented
    return _normalised(n, x, x.axis(axis), (scale, bias), epsilon)


def _by_channel(n: Node, x: Tensor, *vectors: Tensor) -> list[Tensor]:
    return [n.reshape(each, [*each.shape, *[1] * (x.rank - 2)]) for each in vectors]


@lowers("InstanceNormalization")
def _instance_norm(n: Node, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Any:
    return _normalised(n, x, 2, _by_channel(n, x, scale, bias), epsilon)[0]


@lowers("BatchNormalization")
def _batch_norm(
    n: Node, x: Tensor, *vectors: Tensor, epsilon: float, momentum: float, training_mode: int = 0
) -> tuple[Tensor, ...]:
    working, axes = numbers.working(x.dtype), [0, *range(2, x.rank)]
    scale, bias, mean, variance = (n.cast(each, working) for each in vectors)
    wide, running = n.cast(x, working), []
    if training_mode:
        own_mean = _mean(n, wide, axes)
        centred = n.op("Sub", wide, *_by_channel(n, x, own_mean))
        own = own_mean, _mean(n, n.op("Mul", centred, centred), axes)
        for old, new, given in zip((mean, variance), own, vectors[2:]):
            mixed = n.op("Add", n.op("Mul", old, momentum), n.op("Mul", new, 1 - momentum))
            running.append(n.cast(mixed, given.dtype))
        mean, variance = own
    factor = n.op("Div", scale, n.op("Sqrt", n.op("Add", variance, epsilon)))
    factor, shift = _by_channel(n, x, factor, n.op("Sub", bias, n.op("Mul", mean, factor)))
    return n.cast(n.op("Add", n.op("Mul", wide, factor), shift), x.dtype), *running


@lowers("LpNormalization")
def _unit_length(n: Node, x: Tensor, axis: int = -1, p: int = 2) -> Any:
    wide = n.cast(x, numbers.working(x.dtype))
    length = n.op(f"ReduceL{p}", wide, axes=[axis])
    return n.cast(n.op("Where", n.op("Equal", length, 0), 0, n.op("Div", wide, length)), x.dtype)
