"""What a rank holds at each point of a program, for each choice of each unit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.dialects import global_values
from tilewright.dialects.structured import structured
from tilewright.ir import Operation, Value
from tilewright.ir.dtypes import Array
from tilewright.sharding.estimates import SOURCES, VIEWS, Estimates, is_kept, root_of
from tilewright.sharding.graph import uses_of
from tilewright.sharding.plan import SHAPE_ONLY
from tilewright.sharding.search.cheapest import Row
from tilewright.sharding.search.units import Kind, Unit


@dataclass(frozen=True)
class Stay:
    """One output of a unit, from one op to another. Weights and globals stay for good.

    Or one input, as the unit takes it, which may be a gathered copy.
    """

    unit: Unit
    position: int
    first: int
    last: int
    is_for_good: bool = False
    is_taken: bool = False

    @property
    def value(self) -> Value:
        return (
            self.unit.uses[self.position].value
            if self.is_taken
            else self.unit.values[self.position]
        )


def stays_of(units: Sequence[Unit], estimates: Estimates) -> list[Stay]:
    """An annotated weight counts as it is stored and as it is taken, since that may be a copy."""
    times = {op: n for n, op in enumerate(estimates.ops)}
    held = {value for unit in units if unit.kind is Kind.HOLDER for value in unit.values}
    stays = []
    for unit in units:
        for output, value in enumerate(unit.values):
            is_made = value.op is not None and root_of(value) is value and not is_kept(value)
            if unit.kind is Kind.HOLDER:
                may_grow = is_made or value in estimates.weights
                if value.op and may_grow and value not in estimates.open_weights:
                    stays.append(Stay(unit, output, times[value.op], _last_use(value, times)))
            elif _is_stored(value, estimates):
                if not (value.made_by(*global_values.LOADS) and output):
                    stays.append(Stay(unit, output, 0, len(times), True))
            elif value.op is None and value.block and value.block.op not in times:  # an argument
                first, last = next(iter(value.block)), value.block.terminator
                stays.append(Stay(unit, output, times[first], times[last]))
            elif value.op and is_made and value not in estimates.weights:
                end = times[value.op] if value in held else _last_use(value, times)
                stays.append(Stay(unit, output, times[value.op], end))
        for edge in (edge for edge in unit.edges if edge.taker is unit and unit.uses):
            op = unit.uses[edge.input].op
            if op in times and _counts_as_taken(op, edge.value, estimates):
                stays.append(Stay(unit, edge.input, times[op], times[op], is_taken=True))
    return stays


def _counts_as_taken(op: Operation, value: Value, estimates: Estimates) -> bool:
    """Arguments and state are read where they lie, and so is what an op updates in place."""
    if value in estimates.weights:
        return value not in estimates.open_weights
    view = structured(op)
    is_updated = view is not None and value in view.outputs and value not in view.inputs
    return not is_updated and not is_kept(value)


def _is_stored(value: Value, estimates: Estimates) -> bool:
    """Of a constant that is only ever sliced, it is the slices that are kept."""
    if value.made_by(*SOURCES):
        return not is_only_sliced(value, estimates)
    cut = value.made_by("tensor.extract_slice")
    return (
        is_only_sliced(cut["source"], estimates)
        if cut
        else bool(value.made_by(*global_values.LOADS))
    )


def is_only_sliced(value: Value, estimates: Estimates) -> bool:
    return bool(value.made_by(*SOURCES)) and all(
        user.name == "tensor.extract_slice" and user.result in estimates.weights
        for user in value.users
    )


def _last_use(value: Value, times: Mapping[Operation, int]) -> int:
    """At its last op it counts as that op takes it, or as the result that takes its memory over."""
    assert value.op is not None
    last, pending = times[value.op], [value]
    while pending:
        for op, _ in uses_of(pending.pop()):
            holder = op
            while holder.block is not value.block and holder.parent is not None:
                holder = holder.parent
            if op.name not in SHAPE_ONLY:
                inside = (times[each] for each in holder.walk() if each in times)
                last = max(last, max(inside, default=0) - (holder is op))
            if op.name in VIEWS:
                pending += op.results
    return last


class Timeline:
    def __init__(self, stays: Sequence[Stay], variables: Sequence[int], sizes: Sequence[Array]):
        """Each stay has a variable of the problem, and its bytes for each choice of that."""
        self._stays = list(zip(stays, variables, sizes))

    def peak(self, choices: Sequence[int]) -> tuple[float, Row]:
        """The most that a rank holds, and what each choice adds at that point."""
        changes = np.zeros(max((stay.last for stay, _, _ in self._stays), default=0) + 2)
        for stay, variable, sizes in self._stays:
            changes[stay.first] += sizes[choices[variable]]
            changes[stay.last + 1] -= sizes[choices[variable]]
        held, row = changes.cumsum(), defaultdict[int, Array](lambda: np.zeros(1))
        time = int(held.argmax())
        for stay, variable, sizes in self._stays:
            if stay.first <= time <= stay.last:
                row[variable] = row[variable] + sizes
        return float(held[time]), dict(row)
