"""Chooses, for the whole function, which images get their channels last.

    conv(x: [c, h, w]) -> y: [o, h, w]      ->      conv(x: [c, h, w]) -> y: [h, w, o]
    pool(y) -> z: [o, h, w]                         pool(y) -> [h, w, o];  z = transpose

A structured op reads and writes any order of axes through its maps, so a transposition is needed
only where a tensor meets an argument, a result, or an op that has no maps.
"""

from __future__ import annotations

from tilewright.build.contractions import slides
from tilewright.dialects.structured import structured
from tilewright.ir import Operation
from tilewright.passes.layouts.choosing import Costs, chosen
from tilewright.passes.layouts.images import channels_last, shorten_reshapes
from tilewright.passes.layouts.turning import turn
from tilewright.passes.weights.fixed import Fixed

__all__ = ["Costs", "choose_layouts"]


def choose_layouts(module: Operation, costs: Costs | None) -> None:
    """A backend that has no `costs` keeps the program's own layouts."""
    if costs is None or not any(slides(view) for view in map(structured, module.walk()) if view):
        return
    shorten_reshapes(module)
    orders = channels_last(module)
    weights = {value for value, origin in Fixed(module).origins.items() if origin}
    if turned := chosen(module, orders, weights, costs):
        turn(module, {value: orders[value] for value in turned}, weights, costs)
