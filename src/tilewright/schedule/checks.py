"""Checks that a search can demand. Each takes `(template, schedule)`; bind the rest by name.

A search calls a check on the innermost loops of a schedule as it places them, with the template
cut to as many loops. So a check must hold for each inner part of a schedule that it accepts.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from math import ceil, inf
from numbers import Real

from tilewright.errors import ArgumentError
from tilewright.schedule.access import Rows
from tilewright.schedule.footprint import fills, footprint
from tilewright.schedule.nest import Loop, Nest, integer
from tilewright.schedule.patterns import Schedule, Template, require_pair
from tilewright.schedule.tiles import box_size

Check = Callable[[Template, Schedule], object]

_BANK_BYTES = 8


def _outer_count(template: Template, schedule: Schedule) -> int:
    return max(0, schedule.num_dims - template.num_dims)


def _index(index: int, count: int, what: str) -> int:
    if not -count <= integer(index, f"the {what}") < count:
        raise ArgumentError(f"there is no {what} {index}: there are only {count}")
    return index % count


def is_stationary(template: Template, schedule: Schedule, operand: int) -> bool:
    """Whether each element of an operand is touched in one unbroken run of outer steps.

    The answer is exact for known bounds. Run-time bounds must pass at small and large sizes.
    """
    require_pair(template, schedule)
    rows = schedule._accesses[_index(operand, len(schedule), "operand")].rows
    depth = _outer_count(template, schedule)
    moving = [loop.origin for loop in schedule.loops[:depth] if loop.bound != 1]
    if not moving:
        return True
    if all(row.count(0) >= len(row) - 1 for row in rows):  # no two tiles overlap
        indexes = [any(row[o] for row in rows) for o in moving if o is not None]
        return indexes == sorted(indexes, reverse=True)
    return all(
        fills(rows, nest, depth) == footprint(rows, nest)
        for nest in _trial_nests(schedule._nest, rows, depth)
    )


def _trial_nests(nest: Nest, rows: Rows, depth: int) -> Iterator[Nest]:
    """The nest, with run-time bounds long enough for any two overlapping tiles to meet."""
    if None not in nest.extents:
        yield nest
        return
    placed = [(loop.origin, loop) for loop in nest.loops if loop.origin is not None]
    far = 3 + max(
        sum(abs(row[origin]) * loop.step * (loop.bound or 1) for origin, loop in placed)
        for row in rows
    )
    for inside in (1, 2, far):
        loops = [
            Loop(loop.origin, loop.step, loop.bound or (3 * far if i < depth else inside))
            for i, loop in enumerate(nest.loops)
        ]
        extents = (
            extent or max((p.step * (p.bound or 1) for p in loops if p.origin == origin), default=1)
            for origin, extent in enumerate(nest.extents)
        )
        yield Nest(tuple(loops), tuple(extents))


def is_pure_output_stationary(template: Template, schedule: Schedule) -> bool:
    """Whether no partial result ever goes back to memory."""
    return is_stationary(template, schedule, -1)


def is_input_stationary(template: Template, schedule: Schedule, operand: int = 0) -> bool:
    """Whether each element of the input, the first operand, is loaded only once."""
    return is_stationary(template, schedule, operand)


def is_weight_stationary(template: Template, schedule: Schedule, operand: int = 1) -> bool:
    """Whether each element of the weights, the second operand, is loaded only once."""
    return is_stationary(template, schedule, operand)


def is_output_channel_stationary(template: Template, schedule: Schedule, channel_dim: int) -> bool:
    """Whether the outermost loop walks output axis `channel_dim`, or no outer loop does."""
    require_pair(template, schedule)
    rows = schedule[-1].pattern.rows
    outer = rows[_index(channel_dim, len(rows), "output axis")][: _outer_count(template, schedule)]
    return not any(outer) or outer[0] != 0


def is_memory_flexible_enough(
    template: Template, schedule: Schedule, element_sizes: Sequence[float]
) -> bool:
    """Whether each operand has a unit-stride axis that outer loops move in whole 8-byte banks."""
    require_pair(template, schedule)
    _check_sizes(schedule, element_sizes)
    depth = _outer_count(template, schedule)
    return depth == 0 or all(
        any(
            1 in row[depth:] and all(c % ceil(_BANK_BYTES / size) == 0 for c in row[:depth])
            for row in operand.pattern.rows
        )
        for operand, size in zip(schedule, element_sizes)
    )


def is_contiguous(
    template: Template, schedule: Schedule, operand: int = -1, loop: int | None = None
) -> bool:
    """Whether template loop `loop` walks the operand's last axis, alone, with coefficient 1.

    `loop` counts in the whole template; None means any of its loops. A template loop that the
    schedule leaves idle touches one element, which is contiguous.
    """
    require_pair(template, schedule)
    rows = schedule._accesses[_index(operand, len(schedule), "operand")].rows
    lanes = len(template.extents)
    wanted = range(lanes) if loop is None else [_index(loop, lanes, "template loop")]
    placed = {t.origin: s for t, s in zip(reversed(template.loops), reversed(schedule.loops))}
    if not rows or any(lane not in placed for lane in wanted):
        return True
    unit = [0] * (len(rows) - 1) + [1]
    busy = [(s.origin, s.step) for lane in wanted if (s := placed[lane]).origin is not None]
    return not busy or any([row[origin] * step for row in rows] == unit for origin, step in busy)


def fits_in_memory(
    template: Template,
    schedule: Schedule,
    element_sizes: Sequence[float],
    capacity: int,
    outer_loops: int | None = 0,
) -> bool:
    """Whether the operands' tiles take at most `capacity` bytes together.

    A tile is the box around what the template's loops and the `outer_loops` loops around them
    touch; None means all loops. A tile with a run-time bound does not fit. An element size of 0
    leaves an operand out.
    """
    require_pair(template, schedule)
    _check_sizes(schedule, element_sizes, allow_zero=True)
    if not isinstance(capacity, Real):
        raise ArgumentError(f"capacity must be a number of bytes, not {capacity!r}")
    nest = schedule._nest
    if outer_loops is not None:
        nest = nest.inner(template.num_dims + integer(outer_loops, "outer_loops"))
    tile = [1] * len(nest.extents)
    endless = []
    limits = chain(reversed(template.bounds), repeat(None))
    for loop, limit in zip(reversed(nest.loops), limits):
        # A search asks before it tiles the newest loop, so the template's bound counts too.
        trips = min(filter(None, (loop.bound, limit)), default=None)
        if loop.origin is not None and trips is None:
            endless.append(loop.origin)
        elif loop.origin is not None and trips is not None:
            tile[loop.origin] += loop.step * (trips - 1)
    tile = [min(size, extent or size) for size, extent in zip(tile, nest.extents)]
    held = [(access, size) for access, size in zip(schedule._accesses, element_sizes) if size]
    if any(access.uses(origin) for origin in endless for access, _ in held):
        return False
    return sum(ceil(box_size(access.rows, tile) * size) for access, size in held) <= capacity


def _check_sizes(schedule: Schedule, sizes: Sequence[float], allow_zero: bool = False) -> None:
    given = [s for s in sizes if isinstance(s, Real)] if isinstance(sizes, Collection) else []
    fitting = [size for size in given if 0 < float(size) < inf or (allow_zero and not size)]
    if not fitting or not len(fitting) == len(sizes) == len(schedule):
        raise ArgumentError(
            f"element_sizes needs a size in bytes for each of {len(schedule)} operands, not {sizes}"
        )


def unbound(check: Check) -> Callable[..., object]:
    """The function behind any `functools.partial`."""
    while isinstance(check, partial):
        check = check.func
    return check


def check_name(check: Check) -> str:
    name = getattr(check, "__name__", None) or getattr(unbound(check), "__name__", None)
    return name or type(check).__name__


def is_hereditary(check: Check) -> bool:
    """Whether a check that holds still holds with any outer loops taken away.

    Then a loop that fails it at one depth fails it at each depth further out.
    """
    return unbound(check) in (
        is_pure_output_stationary,
        is_input_stationary,
        is_weight_stationary,
        is_memory_flexible_enough,
    )


def stationary_operand(check: Check, count: int) -> int | None:
    """Which of `count` operands a check keeps stationary, if it is one of ours that does."""
    usual = {is_pure_output_stationary: -1, is_input_stationary: 0, is_weight_stationary: 1}
    operand = next((index for known, index in usual.items() if known is unbound(check)), None)
    if operand is not None and isinstance(check, partial):
        operand = check.keywords.get("operand", operand)
    return operand % count if operand is not None and -count <= operand < count else None
