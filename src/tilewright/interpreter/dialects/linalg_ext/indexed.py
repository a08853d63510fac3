"""Gathers and scatters, by index arrays or by a region."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilewright.dialects.linalg_ext import indexed
from tilewright.interpreter import numbers
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.grids import all_at_points, at_points
from tilewright.interpreter.operands import positions, require_inside, updates_outs
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array

Places = tuple[Array, ...]
"""A list of positions, as one flat array for each axis."""


def _places(op: Operation, ins: list[Array], slices: Array, table: Array) -> tuple[Array, Places]:
    """Which elements of the slices take part, and where in the table each belongs."""
    found, grid = indexed.Indexed.of(op), positions(slices.shape)
    batch, inside = tuple(grid[: found.batch_rank]), grid[found.batch_rank :]
    read = numbers.unsigned if found.is_unsigned else numbers.signed
    indices = read(ins[1], found.indices.type).astype(np.int64)
    lists = indices if found.lists_indices else indices[..., None]
    position = found.position([column[batch] for column in np.moveaxis(lists, -1, 0)], inside)
    active = np.broadcast_to((ins[2][batch] & 1) != 0 if ins[2:] else True, slices.shape)
    places = tuple(np.broadcast_to(index, slices.shape)[active] for index in position)
    require_inside(op, places, table.shape)
    return active, places


def _in_turn(
    table: Array, places: Places, updates: Array, combine: Callable[[Array, Array], Array]
) -> None:
    """Apply updates as if one by one. Each round takes the next one for every element."""
    if not len(updates):
        return
    flat = np.ravel_multi_index(places, table.shape) if places else np.zeros(len(updates), int)
    grouped = np.argsort(flat, kind="stable")
    earlier = np.arange(len(flat)) - np.searchsorted(flat[grouped], flat[grouped])
    by_round = grouped[np.argsort(earlier, kind="stable")]
    elements = table.reshape(-1)
    for chosen in np.split(by_round, np.cumsum(np.bincount(earlier))[:-1]):
        elements[flat[chosen]] = combine(updates[chosen], elements[flat[chosen]])


@updates_outs(indexed.GATHER)
def _gather(frame: Frame, op: Operation, ins: list[Array], outs: list[Array]) -> None:
    active, places = _places(op, ins, outs[0], ins[0])
    outs[0][active] = ins[0][places]


@updates_outs(*indexed.SCATTERS)
def _scatter(frame: Frame, op: Operation, ins: list[Array], outs: list[Array]) -> None:
    active, places = _places(op, ins, ins[0], outs[0])
    _in_turn(outs[0], places, ins[0][active], lambda *pair: at_points(frame, op.body, pair))


@updates_outs(indexed.MAP_LOAD)
def _map_load(frame: Frame, op: Operation, ins: list[Array], outs: list[Array]) -> None:
    *position, padding = all_at_points(frame, op.body, positions(outs[0].shape))
    inside = np.ones(outs[0].shape, bool)
    for index, size in zip(position, ins[0].shape):
        inside &= (index >= 0) & (index < size)
    outs[0][...] = padding
    outs[0][inside] = ins[0][tuple(index[inside] for index in position)]


@updates_outs(indexed.MAP_STORE)
def _map_store(frame: Frame, op: Operation, ins: list[Array], outs: list[Array]) -> None:
    *position, active = all_at_points(frame, op.body, positions(ins[0].shape))
    places = tuple(index[active] for index in position)
    require_inside(op, places, outs[0].shape)
    _in_turn(outs[0], places, ins[0][active], lambda new, _: new)
