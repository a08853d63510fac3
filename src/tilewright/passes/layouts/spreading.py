"""Lets an op's lanes run across groups of channels that are each too short to fill a vector.

A group norm has one mean for each group `g` of channels `c`. With one for each channel, the two
loops adjoin in every operand, and so become one:

    y[p, g, c] = x[p, g, c] - m[g]      ->      m'[g, c] = m[g];   y = x[p, g, c] - m'[g, c]
    s[g] += x[p, g, c]                  ->      s'[g, c] += x[p, g, c];   s[g] += s'[g, c]
"""

from __future__ import annotations

from tilewright.affine import AffineMap, Dim
from tilewright.build import bodies
from tilewright.build.contractions import takes_an_epilogue
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, fill, generic, inline
from tilewright.build.tensors import empty, sizes_of
from tilewright.dialects.structured import PARALLEL, Structured
from tilewright.ir import Value
from tilewright.ir.types import F32, F64

_SHORT = 32  # channels of a group; more fill the lanes well enough alone


def spread(view: Structured, image: AffineMap) -> None:
    """`image` is the map of an operand whose last axes may be such groups."""
    loops, bounds = (image.positions or ())[-2:], view.bounds()
    if len(image.results) < 3 or len(loops) < 2 or (bounds[loops[1]] or _SHORT) >= _SHORT:
        return
    if len(view.outputs) > 1 or takes_an_epilogue(view) or bodies.uses_indices(view.body):
        return
    group, channel = map(Dim, loops)
    pixels, size = image.dims.difference(loops), bounds[loops[1]] or 0

    def lacks_channels(map: AffineMap) -> bool:
        is_small = map.positions is not None and not pixels <= map.dims
        return is_small and map.results[-1:] == (group,) and channel not in map.results

    def wider(map: AffineMap) -> AffineMap:
        return AffineMap(map.num_dims, (*map.results, channel))

    e, output, update = Emitter.before(view.op), view.outputs[0], bodies.update_of(view, 0)
    is_split = lacks_channels(view.maps[-1])
    is_sum = update and update.op.name == "arith.addf" and view.elements[-1] in (F32, F64)
    if not any(map(lacks_channels, view.maps)) or (is_split and not is_sum):
        return
    inputs = [
        (_repeated(e, value, size), wider(map)) if lacks_channels(map) else (value, map)
        for value, map in zip(view.inputs, view.maps)
    ]
    pair, iterators = (output, view.maps[-1]), list(view.iterators)
    if is_split:
        blank = empty(e, view.elements[-1], [*sizes_of(e, output), size])
        pair = fill(e, e.constant(-0.0, view.elements[-1]), blank), wider(view.maps[-1])
        iterators[loops[1]] = PARALLEL
    (result,) = generic(e, inputs, [pair], iterators, lambda *x: inline(e, view.body, x), [view.op])
    if is_split:
        result = compute(e, [result], output, lambda x, total: total + x, _maps(result))
    view.op.replace_with([result])


def _maps(wide: Value) -> list[AffineMap]:
    """Of the tensor, and of one without its last axis."""
    rank = wide.shaped.rank
    return [AffineMap.identity(rank), AffineMap.of_dims(rank, range(rank - 1))]


def _repeated(e: Emitter, tensor: Value, count: int) -> Value:
    output = empty(e, tensor.shaped.element, [*sizes_of(e, tensor), count])
    return compute(e, [tensor], output, lambda x, _: x, _maps(output)[::-1])
