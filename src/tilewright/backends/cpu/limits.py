"""A CPU's limits, measured by two small programs that run on each core at once."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tilewright.backends.base import CompileModule, Options
from tilewright.backends.limits import Limits, Timer, best_time
from tilewright.build.emitter import Emitter
from tilewright.build.modules import module_of
from tilewright.build.values import Index, Val
from tilewright.errors import RunError
from tilewright.ir import Block, Operation
from tilewright.ir.dtypes import Array
from tilewright.ir.types import F32, INDEX, MemRefType, VectorType

# Lanes and independent sums. One of them fills the FMA pipes of AVX-512, AVX2 or NEON.
_REGISTER_SHAPES = ((16, 24), (8, 12), (4, 24))
_FMA_STEPS = 2_000_000  # about 10 ms, and few enough for f32 to count them exactly
READ_BYTES = 512 << 20  # well beyond any cache that the cores share


Step = Callable[[Val, Val, Callable[[], Val]], Val]
"""Gives the next value of a sum from its last, a vector of ones, and a way to read from memory."""


def _program(lanes: int, count: int, step: Step) -> Operation:
    """A loop that updates `count` vectors of sums.

    Each sum reads a stream of its own, since one stream cannot keep memory busy.
    """
    vector, memref = VectorType((lanes,), F32), MemRefType((count, None, lanes), F32)
    e = Emitter(body := Block([memref, memref, INDEX]))
    totals, data, steps = map(e.val, body.arguments)

    def load(array: Val, stream: int, row: Index) -> Val:
        return e.make("vector.load", [array, e.values([stream, row, 0])], vector)

    ones, sums = load(data, 0, 0), [e.var(load(totals, n, 0)) for n in range(count)]
    with e.loop(0, steps, carry=sums) as row:
        for n, total in enumerate(sums):
            total.set(step(total, ones, partial(load, data, n, row)))
    for n, total in enumerate(sums):
        e.op("vector.store", e.values([total, totals, n, 0, 0]))
    return module_of("probe", body, [])


def _multiply_add(total: Val, ones: Val, read: Callable[[], Val]) -> Val:
    return total.e.fma(ones, ones, total)


def _read(total: Val, ones: Val, read: Callable[[], Val]) -> Val:
    return total + read()


class Probes:
    def __init__(
        self,
        compile: CompileModule,
        chip: str | None,
        threads: int,
        timer: Timer = best_time,
        read_bytes: int = READ_BYTES,
    ):
        self._compile, self._options = compile, Options(chip=chip, threads=1)
        self._threads, self._timer = threads, timer
        self._pool = ThreadPoolExecutor(threads)
        probes = [self._probe(shape, _multiply_add, 1, _FMA_STEPS) for shape in _REGISTER_SHAPES]
        self._fma, self._fmas = max(probes, key=lambda probe: probe[1] / timer(probe[0]))
        rows = read_bytes // (threads * 4 * 16 * 4)
        self._read, self._floats = self._probe((16, 4), _read, rows, rows)

    def limits(self) -> Limits:
        gflops = 2e-9 * self._fmas / self._timer(self._fma)
        return Limits(gflops, 4e-9 * self._floats / self._timer(self._read))

    def _probe(
        self, shape: tuple[int, int], step: Step, rows: int, steps: int
    ) -> tuple[Callable[[], list[Array]], int]:
        """A call that runs the loop on every core, and how many lanes that updates in all."""
        lanes, count = shape
        probe = self._compile(_program(lanes, count, step), self._options)["probe"]
        data = [np.ones((count, rows, lanes), np.float32) for _ in range(self._threads)]

        def on_one_core(ones: Array) -> Array:
            sums = np.zeros((count, 1, lanes), np.float32)
            probe(sums, ones, steps)
            return sums

        def call() -> list[Array]:
            return list(self._pool.map(on_one_core, data))

        if any((sums != steps).any() for sums in call()):
            raise RunError("a probe of this machine's limits gave a wrong result")
        return call, len(data) * steps * count * lanes
