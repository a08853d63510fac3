"""Bulk copies from global to shared memory: a run of bytes, or a box of a tensor map."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilewright.gpu import tensor_maps
from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import Op, Refusal, Step, instruction, nothing
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.instructions import mbarriers
from tilewright.gpu.emulator.instructions.copies import start_copy
from tilewright.gpu.emulator.instructions.moves import drop_cache_hints
from tilewright.gpu.emulator.scalars import S32, U32, WARP, opaque
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.gpu.tensor_maps import TensorMap
from tilewright.ir.dtypes import Array

_CHUNK = 16
_BOX_ALIGNMENT = 128

Fetch = Callable[[Wave, int, int, int], tuple[Array, Array]]
"""Takes a thread, its target and its source, and gives where the chunks go and what they hold."""


def _copying(op: Op, source: s.Operand, barrier: s.Operand, fetch: Fetch) -> Step:
    target, origin = op.address(op.operands[0]), op.address(source)
    places = mbarriers.places_of(op, barrier, "shared")

    def start(wave: Wave, barrier: mbarriers.Barrier, thread: int, to: int, at: int) -> None:
        addresses, values = fetch(wave, thread, to, at)
        copy = start_copy(wave, addresses, values, np.full(len(values), thread), op.line)

        def finish() -> None:
            copy.land(wave, wave.geometry.block_of >= 0)
            wave.order.proxy_fences[thread // WARP] = wave.launch.history.now  # wgmma's own proxy
            barrier.owed_bytes -= values.nbytes
            barrier.arrive(wave, thread, 0)

        barrier.late.append((finish, 0))
        wave.changes += 1

    def step(wave: Wave, lanes: Lanes) -> None:
        to, at = lanes.spread(target(wave, lanes)), lanes.spread(origin(wave, lanes))
        for barrier, threads in mbarriers.each(wave, lanes, places(wave, lanes)):
            for t in threads.tolist():
                start(wave, barrier, t, int(to[t]), int(at[t]))

    return step


def _to_shared(op: Op, operands: int) -> None:
    op.since(90)
    op.choice("shared::cta", "shared::cluster")
    op.choice("global")
    op.choice("mbarrier::complete_tx::bytes")
    drop_cache_hints(op)
    op.expect(operands)


def _load(wave: Wave, op: Op, space: str, addresses: Array, size: int, thread: int) -> Array:
    values = np.empty(len(addresses), opaque(size))
    threads = np.full(len(addresses), thread)
    for touch in wave.touches(space, addresses, size, threads) if len(addresses) else ():
        values[touch.which] = touch.load(size, wave.order, op.line)
    return values


@instruction("cp.async.bulk")
def _bytes(op: Op) -> Step:
    _to_shared(op, 4)
    sizes = op.source(op.operands[2], U32)

    def fetch(wave: Wave, thread: int, to: int, origin: int) -> tuple[Array, Array]:
        if (size := int(sizes(wave)[thread])) % _CHUNK or not size:
            raise Fault(Kind.INVALID, thread, f"copies {size} bytes, not a multiple of {_CHUNK}")
        steps = np.arange(0, size, _CHUNK)
        return to + steps, _load(wave, op, "global", origin + steps, _CHUNK, thread)

    return _copying(op, op.operands[1], op.operands[3], fetch)


@instruction("cp.async.bulk.tensor")
def _box(op: Op) -> Step:
    rank = int(op.choice("1d", "2d", "3d", "4d", "5d")[0])
    op.flag("tile")
    _to_shared(op, 3)
    if not isinstance(source := op.operands[1], s.Box):
        raise Refusal("needs a tensor map and coordinates in brackets")
    coordinates = op.sources(source.coordinates, S32, rank)

    def fetch(wave: Wave, thread: int, to: int, at: int) -> tuple[Array, Array]:
        if at % tensor_maps.ALIGNMENT or to % _BOX_ALIGNMENT:
            deed = f"needs a tensor map aligned to {tensor_maps.ALIGNMENT} bytes"
            raise Fault(Kind.MISALIGNED, thread, f"{deed}, and a target to {_BOX_ALIGNMENT}")
        parts = at + np.arange(0, tensor_maps.BYTES, _CHUNK)
        map = TensorMap.read(_load(wave, op, "generic", parts, _CHUNK, thread).tobytes())
        if len(map.sizes) != rank or not map.is_valid:
            raise Fault(Kind.INVALID, thread, f"names no tensor map of {rank} dimensions")
        corner = [int(read(wave)[thread]) for read in coordinates]
        if corner[0] * map.width % _CHUNK:
            raise Fault(Kind.MISALIGNED, thread, f"starts a box inside a chunk of {_CHUNK} bytes")
        if map.swizzle not in (0, map.box[0] * map.width):
            raise Fault(Kind.INVALID, thread, "has a box narrower than its swizzle: not emulated")
        values = _elements(wave, op, map, corner, thread).view(opaque(_CHUNK))
        places = to + np.arange(len(values)) * _CHUNK
        return places ^ (places >> 7) % max(map.swizzle // _CHUNK, 1) * _CHUNK, values

    return _copying(op, s.Address(source.map), op.operands[2], fetch)


def _elements(wave: Wave, op: Op, map: TensorMap, corner: list[int], thread: int) -> Array:
    addresses, exist = np.array([map.address]), np.array([True])
    for first, count, size, stride in zip(corner, map.box, map.sizes, (map.width, *map.strides)):
        indices = first + np.arange(count)[:, None]
        addresses = (addresses + indices * stride).ravel()
        exist = (exist & (indices >= 0) & (indices < size)).ravel()
    values = np.zeros(len(addresses), opaque(map.width))
    values[exist] = _load(wave, op, "global", addresses[exist], map.width, thread)
    return values


@instruction("fence.mbarrier_init")
def _fence_after_init(op: Op) -> Step:
    op.since(90)
    op.choice("release")
    op.choice("cluster")
    op.expect(0)
    return nothing
