"""What the lanes of a warp do together: meeting, shuffling and voting."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import Gate, Op, Reader, Step, Writer, instruction
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.scalars import PRED, S32, U32, WARP
from tilewright.gpu.emulator.threads import Lanes, ballot
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_LANE = np.arange(WARP, dtype=np.uint32)
_REDUCTIONS: dict[str, Any] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def together(threads: int) -> Gate:
    """The gate at which each warp or warpgroup waits for all its threads that have not exited."""

    def gate(wave: Wave, lanes: Lanes) -> Lanes:
        if lanes.count == wave.live.count:
            return lanes
        if wave.geometry.width % threads:
            return lanes  # `whole` reports it
        late = (wave.live.mask & ~lanes.mask).reshape(-1, threads).any(axis=1)
        return lanes.where(~late.repeat(threads))

    return gate


def whole(wave: Wave, lanes: Lanes, threads: int = WARP) -> int:
    """How many warps or warpgroups run an instruction that needs every one of their threads."""
    if wave.geometry.width % threads:
        raise Fault(
            Kind.DIVERGENCE, lanes.threads[0], f"needs a multiple of {threads} in its block"
        )
    if not lanes.full:
        present = lanes.mask.reshape(-1, threads)
        if (broken := lanes.where((~present.all(axis=1)).repeat(threads))).count:
            deed = f"needs all {threads} threads of its group, but some are absent"
            raise Fault(Kind.DIVERGENCE, broken.threads[0], deed)
    return lanes.count // threads


def aligned(op: Op, threads: int = WARP) -> None:
    op.choice("sync")
    op.choice("aligned")
    op.before = together(threads)


def members(op: Op) -> Reader:
    """Make an instruction wait for the lanes that its last operand names. Gives the live ones."""
    read = op.source(op.operands[-1], U32)

    def gate(wave: Wave, lanes: Lanes) -> Lanes:
        named = read(wave)
        outside = (named.reshape(-1, WARP) >> _LANE & 1 == 0).ravel() & lanes.mask
        if outside.any():
            raise Fault(Kind.DIVERGENCE, int(outside.argmax()), "is not in its own member mask")
        if lanes.count == wave.live.count:
            return lanes
        return lanes.where(named & (wave.live.ballots & ~lanes.ballots).repeat(WARP) == 0)

    op.before = gate
    return lambda wave: read(wave) & wave.live.ballots.repeat(WARP)


def _with_predicate(op: Op) -> tuple[Writer, Writer]:
    first = op.operands[0]
    value, truth = op.vector(first if isinstance(first, tuple) else (first, s.Name("_")), 2)
    return op.target(value, U32), op.target(truth, PRED)


@instruction("bar.warp.sync")
def _sync(op: Op) -> Step:
    op.expect(1)
    members(op)
    return lambda wave, lanes: wave.order.sync_warps(lanes.warps)


@instruction("activemask")
def _activemask(op: Op) -> Step:
    op.expect(1)
    write = op.target(op.operands[0], op.type("b32"))
    return lambda wave, lanes: write(wave, lanes, lanes.ballots.repeat(WARP))


@instruction("shfl.sync")
def _shuffle(op: Op) -> Step:
    op.expect(5)
    mode, type, present = op.choice("up", "down", "bfly", "idx"), op.type("b32"), members(op)
    write, write_valid = _with_predicate(op)
    value = op.source(op.operands[1], type)
    amount, bounds = (op.source(operand, S32) for operand in op.operands[2:4])

    def step(wave: Wave, lanes: Lanes) -> None:
        me, b, c = np.arange(wave.geometry.size, dtype=np.int32), amount(wave) & 31, bounds(wave)
        lane, segment = me & 31, c >> 8 & 31
        limit = lane & segment | c & 31 & ~segment
        if mode == "idx":
            source = lane & segment | b & ~segment
        else:
            source = lane ^ b if mode == "bfly" else lane + b if mode == "down" else lane - b
        valid = source >= limit if mode == "up" else source <= limit
        source = np.where(valid, source, lane)
        takes_part = present(wave) >> source.view(np.uint32) & 1
        # From a lane that takes no part the value is undefined: all ones, which is a NaN.
        write(wave, lanes, value(wave).take(me - lane + source) | takes_part - 1)
        write_valid(wave, lanes, valid)

    return step


@instruction("vote.sync")
def _vote(op: Op) -> Step:
    op.expect(3)
    mode, present = op.choice("all", "any", "uni", "ballot"), members(op)
    write = op.target(op.operands[0], op.type("b32" if mode == "ballot" else "pred"))
    read = op.source(op.operands[1], PRED)

    def step(wave: Wave, lanes: Lanes) -> None:
        voters = present(wave)
        ayes = ballot(read(wave)).repeat(WARP) & voters
        every, some = ayes == voters, ayes != 0
        write(wave, lanes, {"all": every, "any": some, "uni": every | ~some, "ballot": ayes}[mode])

    return step


def _peers(values: Array) -> Array:
    """For each thread, the values of its whole warp."""
    return values.reshape(-1, WARP).repeat(WARP, axis=0)


@instruction("match")
def _match(op: Op) -> Step:
    op.expect(3)
    op.choice("sync")
    mode, present = op.choice("any", "all"), members(op)
    (write, write_all), read = _with_predicate(op), op.source(op.operands[1], op.type("b32 b64"))

    def step(wave: Wave, lanes: Lanes) -> None:
        values, named = read(wave), present(wave)
        equal = ballot((_peers(values) == values[:, None]).ravel()) & named
        write(wave, lanes, equal if mode == "any" else np.where(equal == named, equal, 0))
        write_all(wave, lanes, equal == named)

    return step


@instruction("redux.sync")
def _redux(op: Op) -> Step:
    op.expect(3)
    op.since(80)
    name, type, present = op.choice(*_REDUCTIONS), op.type("s32 u32 b32"), members(op)
    write, read = op.target(op.operands[0], type), op.source(op.operands[1], type)
    limits = np.iinfo(type.dtype)
    neutral = {"min": limits.max, "max": limits.min, "and": limits.max}.get(name, 0)

    def step(wave: Wave, lanes: Lanes) -> None:
        rows = np.where(present(wave)[:, None] >> _LANE & 1, _peers(read(wave)), neutral)
        write(wave, lanes, _REDUCTIONS[name].reduce(rows, axis=1, dtype=type.dtype))

    return step


@instruction("elect.sync")
def _elect(op: Op) -> Step:
    op.expect(2)
    op.since(90)
    present, (write, write_chosen) = members(op), _with_predicate(op)

    def step(wave: Wave, lanes: Lanes) -> None:
        named = present(wave)
        leader = np.bitwise_count(~named & named - 1).astype(np.uint32)
        write(wave, lanes, leader)
        write_chosen(wave, lanes, leader == wave.geometry.thread_of % WARP)

    return step
