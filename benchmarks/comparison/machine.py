"""The machine's limits, measured by two small programs that run on each core at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

import tilewright
from comparison.worker import Settings, Unfit, time_slice

# Lanes and independent sums. One of them fills the FMA pipes of AVX-512, AVX2 or NEON.
_REGISTER_SHAPES = ((16, 24), (8, 12), (4, 24))
_FMA_STEPS = 2_000_000  # about 10 ms, and few enough for f32 to count them exactly
_READ_BYTES = 512 << 20  # well beyond any cache that the cores share


@dataclass(frozen=True)
class Limits:
    gflops: float  # f32, a multiply-add being two operations
    read_gb_per_second: float


def _program(lanes: int, count: int, step: Callable[[int], str]) -> str:
    """A loop that updates `count` vectors of `%sums`. `step(n)` makes `%new{n}` from `%sum{n}`."""
    vector, memref = f"vector<{lanes}xf32>", f"memref<?x{count}x{lanes}xf32>"

    def each(piece: Callable[[int], str], separator: str = "\n") -> str:
        return separator.join(map(piece, range(count)))

    types = each(lambda n: "!v", ", ")
    return f"""
        !v = {vector}
        !m = {memref}
        func.func @probe(%sums: !m, %data: !m, %steps: index) {{
          {each(lambda n: f"%c{n} = arith.constant {n} : index")}
          %factor = vector.load %data[%c0, %c0, %c0] : !m, !v
          {each(lambda n: f"%first{n} = vector.load %sums[%c0, %c{n}, %c0] : !m, !v")}
          %last:{count} = scf.for %i = %c0 to %steps step %c1
              iter_args({each(lambda n: f"%sum{n} = %first{n}", ", ")}) -> ({types}) {{
            {each(step)}
            scf.yield {each(lambda n: f"%new{n}", ", ")} : {types}
          }}
          {each(lambda n: f"vector.store %last#{n}, %sums[%c0, %c{n}, %c0] : !m, !v")}
          return
        }}"""


def _multiply_add(n: int) -> str:
    return f"%new{n} = vector.fma %factor, %factor, %sum{n} : !v"


def _read(n: int) -> str:
    return f"""%row{n} = vector.load %data[%i, %c{n}, %c0] : !m, !v
            %new{n} = arith.addf %sum{n}, %row{n} : !v"""


class Machine:
    """The requests that the measuring process serves."""

    def __init__(self, settings: Settings):
        self.settings = settings
        self.pool = ThreadPoolExecutor(settings.threads)
        probes = [self._probe(shape, _multiply_add, 1, _FMA_STEPS) for shape in _REGISTER_SHAPES]
        self.fma, self.fmas = max(probes, key=lambda probe: probe[1] / time_slice(probe[0]))
        rows = _READ_BYTES // (settings.threads * 4 * 16 * 4)
        self.read, self.floats = self._probe((16, 4), _read, rows, rows)

    def limits(self) -> Limits:
        gflops = 2e-9 * self.fmas / time_slice(self.fma)
        return Limits(gflops, 4e-9 * self.floats / time_slice(self.read))

    def _probe(
        self, shape: tuple[int, int], step: Callable[[int], str], rows: int, steps: int
    ) -> tuple[Callable[[], Sequence[np.ndarray]], int]:
        """A call that runs the loop on every core, and how many lanes that updates in all."""
        lanes, count = shape
        text = _program(lanes, count, step)
        probe = tilewright.compile(text, chip=self.settings.chip, threads=1)["probe"]
        data = [np.ones((rows, count, lanes), np.float32) for _ in range(self.settings.threads)]

        def on_one_core(ones: np.ndarray) -> np.ndarray:
            sums = np.zeros((1, count, lanes), np.float32)
            probe(sums, ones, steps)
            return sums

        def call() -> Sequence[np.ndarray]:
            return list(self.pool.map(on_one_core, data))

        if any((sums != steps).any() for sums in call()):
            raise Unfit("the probe gave a wrong result")
        return call, len(data) * steps * count * lanes
