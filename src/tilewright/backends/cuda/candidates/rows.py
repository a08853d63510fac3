"""The candidates for ops on the same rows: one kernel with a team for each row, or one each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.backends.cuda.candidates import demands, loops
from tilewright.backends.cuda.candidates.demands import assumed
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels import held_rows, ptx
from tilewright.backends.cuda.kernels.elements import Elements
from tilewright.backends.cuda.kernels.launch import runs_on_device
from tilewright.backends.cuda.kernels.rows import extents
from tilewright.backends.cuda.plans.loops import (
    THREADS,
    Extents,
    Holding,
    LoopsPlan,
    ReductionPlan,
    RowsPlan,
)
from tilewright.build.values import Condition, Index, either, every, known
from tilewright.ir import Value
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.groups import Group, Member
from tilewright.kernels.outputs import can_reorder, independent_loops
from tilewright.kernels.plans import ALWAYS, NEVER, Candidate, Rule
from tilewright.kernels.regrouping import Changes
from tilewright.schedule.throughput import Step

_TERMS = 8  # of a row, for each thread of its team
_HELD = (16, 8, 32)  # the same, where they stay in registers; the first wins a tie
_MOST_WORDS = 96  # of rows, in one thread's registers
_MOST_LANES, _LARGEST_TEAM = 8, 1024
_CAPACITIES = (512, 2048, 8192)  # of the teams that hold rows of a dynamic length
_USUAL_TEAM = 128  # where the length is known only at run time
_TEAMS_AT_ONCE = 16  # of that size, in one multiprocessor
_LONGEST_ROW = 1 << 15  # beyond which a few rows are better split among many blocks


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    """For the first ops that a team can take. Those after them are planned as another group."""
    members = _for_a_team(group.members)
    count, rest = len(members), loops.apart(group.members[len(members) :], chip)
    ops = [Elements.sketch(member.view, member.rows) for member in members]
    alone = [loops.best_alone(member.view, chip) for member in members]
    x, together = extents(ops), NEVER
    if count > 1:
        team, is_static = _team(x.length, chip), isinstance(x.rows * x.length, int)
        together = ALWAYS if is_static else _pays(team, chip).settled(x)
    if together is not NEVER:
        plans = tuple(each.plan for each in alone if isinstance(each.plan, LoopsPlan))
        threads = team if team > chip.warp else THREADS
        plan = RowsPlan(team, threads, together, plans, members[0].rows)
        plan = replace(plan, changes=Changes(cuts=(count,) if rest else ()))
        scratch = [] if rest else group.scratch
        held = (tuple(_holdings(ops, scratch, share, chip)) for share in _HELD)
        for holdings in dict.fromkeys((*filter(None, held), ())):
            plan = replace(plan, holdings=holdings)
            step = _held_step(ops, scratch, x, chip) if holdings else _step(plan, ops, x, chip)
            yield Candidate(plan, [demands.launch(chip), step, *rest])
    if together in (ALWAYS, NEVER):
        cuts = tuple(range(1, min(count + 1, len(group.members))))
        steps = [*alone[0].steps, *loops.apart(members[1:], chip), *rest]
        yield Candidate(replace(alone[0].plan, changes=Changes(cuts=cuts)), steps)


def _for_a_team(members: Sequence[Member]) -> Sequence[Member]:
    """As many of the first as can share a kernel, if that saves a pass. Otherwise the first."""
    taken: list[Member] = []
    for member in members:
        operands = sum(len(each.op.operands) for each in (*taken, member))
        if not _suits_a_team(member) or operands > demands.MOST_OPERANDS:
            break
        taken.append(member)
    saves_a_pass = any(map(_reduces, taken)) and sum(map(_walks_the_row, taken)) > 1
    return taken if saves_a_pass else members[:1]


def _walks_the_row(member: Member) -> bool:
    return any(n != 1 for d, n in enumerate(member.view.bounds()) if d not in member.rows)


def _reduces(member: Member) -> bool:
    view = member.view
    return any(n != 1 for d, n in enumerate(view.bounds()) if d not in independent_loops(view))


def _suits_a_team(member: Member) -> bool:
    """Whether it is elementwise, or has one result for each row, which the threads can share."""
    view = member.view
    has_one = all(view.bounds()[d] == 1 for d in independent_loops(view) - set(member.rows))
    is_shared = not _reduces(member) or (can_reorder(view) and has_one)
    return is_shared and all(map(runs_on_device, view.body))


def _team(length: Index, chip: Chip) -> int:
    if not isinstance(length, int):
        return _USUAL_TEAM
    wanted = max(min(length, chip.warp), length // _TERMS, 1)
    # Fewer long rows at a time are likelier to stay in L2 from one op to the next.
    return min(1 << (wanted - 1).bit_length(), _LARGEST_TEAM if length > _LONGEST_ROW else THREADS)


def _holdings(
    ops: Sequence[Elements], scratch: Sequence[Value], share: int, chip: Chip
) -> Iterator[Holding]:
    """One for a static length that the registers hold, and a few sizes for a dynamic one.

    A thread gets `share` elements of the row, if a team can be large enough.
    """
    if not held_rows.can_hold(ops):
        return
    sizes, moved = held_rows.lengths(ops), list(held_rows.in_memory(ops, scratch))
    widest = max((byte_size(op.view.elements[n]) for op, n in moved), default=1)
    is_dense = all(known(op.arrays[n].strides[held_rows.along(op)], 1) for op, n in moved)
    static, words = [size for size in sizes if isinstance(size, int)], held_rows.most_words(ops)
    lanes = math.gcd(min(ptx.CHUNK_BYTES // widest, _MOST_LANES) if is_dense else 1, *static)
    for longest in [max(static)] if len(static) == len(sizes) else _CAPACITIES:
        wanted = max(min(longest // lanes, chip.warp), math.ceil(longest / share), 1)
        team = min(1 << (wanted - 1).bit_length(), _LARGEST_TEAM)
        if math.ceil(longest / team) * words <= min(_MOST_WORDS, chip.registers // team // 2):
            yield Holding(team, team if team > chip.warp else THREADS // 2, lanes, longest)


def _pays(team: int, chip: Chip) -> Rule[Extents]:
    """Not for a few long rows, nor for many that leave most of each team idle."""
    few, many = chip.multiprocessors, chip.multiprocessors * _TEAMS_AT_ONCE
    shortest = math.ceil(team / 4)

    def holds(x: Extents) -> Condition:
        return every(
            either(x.rows >= few, x.length <= _LONGEST_ROW),
            either(x.rows <= many, x.length >= shortest),
        )

    long = f"fewer than {few} rows of over {_LONGEST_ROW} elements"
    return Rule(f"neither {long} nor over {many} of fewer than {shortest}", holds)


def _step(plan: RowsPlan, ops: Sequence[Elements], x: Extents, chip: Chip) -> Step:
    """Each array passes between memory and the cache once."""
    trips = 0
    for op, own in zip(ops, plan.members):
        length = math.prod(assumed(loop.size) for loop in (*op.outer.loops, *op.inner))
        at_once = own.at_once if isinstance(own, ReductionPlan) else plan.at_once
        trips += math.ceil(length / plan.team / at_once)
    size = demands.bytes_of(value for op in ops for value in op.view.operands)
    passed = sum(demands.bytes_of(op.view.operands) for op in ops)
    return _streaming(size, passed, plan.team, trips, x, chip)


def _held_step(ops: Sequence[Elements], scratch: Sequence[Value], x: Extents, chip: Chip) -> Step:
    """A thread waits once for all its loads, and no scratch array is in memory."""
    size = demands.bytes_of(op.view.operands[n] for op, n in held_rows.in_memory(ops, scratch))
    return _streaming(size, size, math.ceil(assumed(x.length) / _HELD[0]), 1, x, chip)


def _streaming(size: int, passed: int, team: int, trips: int, x: Extents, chip: Chip) -> Step:
    """A row is one multiprocessor's, whose cache takes in a third of what it can hand on."""
    rows = max(assumed(x.rows), 1)
    step = demands.streaming("rows", chip, size, rows * team, trips)
    cached = 3 * passed / min(rows, chip.multiprocessors)
    return Step(step.name, {**step.demands, "shared bytes": cached})
