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
from tilewright.sharding.estimates import SOURCES, VIEWS, Estimates, root_of
from tilewright.sharding.graph import uses_of
from tilewright.sharding.plan import SHAPE_ONLY
from tilewright.sharding.search.cheapest import Row
from tilewright.sharding.search.units import Kind, Unit


@dataclass(frozen=True)
class Stay:
    """One output of a unit, from one op to another. Weights and globals stay for good."""

    unit: Unit
    output: int
    first: int
    last: int
    is_for_good: bool


def stays_of(units: Sequence[Unit], estimates: Estimates) -> list[Stay]:
    times = {op: n for n, op in enumerate(estimates.ops)}
    stays = []
    for unit in (unit for unit in units if unit.kind is not Kind.HOLDER):
        for output, value in enumerate(unit.values):
            if _is_stored(value, estimates):
                if not (value.made_by(*global_values.LOADS) and output):
                    stays.append(Stay(unit, output, 0, len(times), True))
            elif value.op is None and value.block and value.block.op not in times:  # an argument
                first, last = next(iter(value.block)), value.block.terminator
                stays.append(Stay(unit, output, times[first], times[last], False))
            elif value.op and root_of(value) is value and value not in estimates.weights:
                stays.append(Stay(unit, output, times[value.op], _last_use(value, times), False))
    return stays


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
    """An op that updates it in place takes its memory over."""
    assert value.op is not None
    last, pending = times[value.op], [value]
    while pending:
        for op, position in uses_of(pending.pop()):
            view, holder = structured(op), op
            while holder.block is not value.block and holder.parent is not None:
                holder = holder.parent
            if op.name not in SHAPE_ONLY:
                takes_over = holder is op and view is not None and position >= len(view.inputs)
                inside = (times[each] for each in holder.walk() if each in times)
                last = max(last, max(inside, default=0) - takes_over)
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
