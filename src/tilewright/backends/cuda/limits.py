"""A GPU's limits: two loops of nothing but arithmetic, and a copy within its memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilewright.backends.limits import Limits, Timer, best_time
from tilewright.errors import RunError
from tilewright.gpu.device import DEFAULT_STREAM, Device, DeviceArray, DeviceError, Parameter

_THREADS, _BLOCKS_PER_MULTIPROCESSOR = 256, 8
_SUMS = 16  # of each thread, which advance side by side
_LONG_ENOUGH = 0.005  # seconds, for the launch itself not to count
_MOST_STEPS = 1 << 16  # few enough for f32 to count them exactly
_FEWEST_BYTES, _MOST_BYTES = 1 << 20, 512 << 20
_MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
_FMA_STEP = [f"fma.rn.f32 %s{n}, %one, %one, %s{n};" for n in range(_SUMS)]
_MMA_STEP = [
    f"{_MMA} {sums}, {{%ones, %ones, %ones, %ones}}, {{%ones, %ones}}, {sums};"
    for sums in (f"{{%s{n}, %s{n + 1}, %s{n + 2}, %s{n + 3}}}" for n in range(0, _SUMS, 4))
]
_MMA_DEPTH = 16
_UNROLLED = 8


def _program(chip: str, step: list[str]) -> str:
    """The sums start from memory and the factors are arguments, so that nothing can be folded."""

    def each(line: str) -> str:
        return "\n".join(line.format(n=n, at=4 * n) for n in range(_SUMS))

    steps = "\n".join(step * _UNROLLED)
    return f"""
        .version 7.0
        .target {chip}
        .address_size 64
        .visible .entry probe(.param .u64 sums, .param .u32 steps, .param .f32 a, .param .b32 b) {{
          .reg .f32 %s<{_SUMS}>, %one;
          .reg .b32 %ones, %left, %thread, %block;
          .reg .b64 %at, %start;
          .reg .pred %more;
          ld.param.u64 %start, [sums];
          ld.param.u32 %left, [steps];
          ld.param.f32 %one, [a];
          ld.param.b32 %ones, [b];
          mov.u32 %thread, %tid.x;
          mov.u32 %block, %ctaid.x;
          mad.lo.u32 %thread, %block, {_THREADS}, %thread;
          mad.wide.u32 %at, %thread, {4 * _SUMS}, %start;
          {each("ld.global.f32 %s{n}, [%at+{at}];")}
        again:
          {steps}
          sub.u32 %left, %left, {_UNROLLED};
          setp.ne.u32 %more, %left, 0;
          @%more bra again;
          {each("st.global.f32 [%at+{at}], %s{n};")}
          ret;
        }}"""


def _rate(call: Callable[[int], object], sizes: list[int], timer: Timer) -> float:
    """Size for each second, at the first size that takes long enough."""
    for size in sizes:
        if (seconds := timer(lambda: call(size))) >= _LONG_ENOUGH:  # noqa: B023
            break
    return size / seconds


def _doubling(least: int, most: int) -> list[int]:
    return [least << n for n in range((most // least).bit_length())]


def _gflops(device: Device, chip: str, step: list[str], depth: int, timer: Timer) -> float:
    """Each step adds `depth` products to each sum. The launch grows first wide and then long."""
    kernel = device.load(_program(chip, step)).kernel("probe")
    most = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
    factors: list[Parameter] = [np.float32(1), np.ones(2, np.float16).tobytes()]

    def launch(sums: DeviceArray, blocks: int, steps: int) -> None:
        parameters: list[Parameter] = [np.uint64(sums.address), np.uint32(steps), *factors]
        device.launch(kernel, (blocks, 1, 1), (_THREADS, 1, 1), 0, parameters)
        device.synchronize()

    def zeros(blocks: int) -> DeviceArray:
        return DeviceArray.from_numpy(device, np.zeros((blocks, _THREADS, _SUMS), np.float32))

    launch(trial := zeros(1), 1, _UNROLLED)
    if (trial.numpy() != _UNROLLED * depth).any():
        raise RunError("a probe of the GPU's limits gave a wrong result")
    sums = zeros(most)

    def call(size: int) -> None:
        launch(sums, min(size, most), max(size // most, 1) * _UNROLLED)

    sizes = [*_doubling(1, most - 1), *_doubling(most, most * _MOST_STEPS // _UNROLLED)]
    return 2e-9 * _THREADS * _SUMS * _UNROLLED * depth * _rate(call, sizes, timer)


def _bandwidth(device: Device, size: int, timer: Timer) -> float:
    """It counts the bytes that a copy reads and those that it writes. A full GPU copies less."""
    try:
        memory = device.allocator(DEFAULT_STREAM).allocate(2 * size)
    except DeviceError:
        if size <= _FEWEST_BYTES:
            raise
        return _bandwidth(device, size // 2, timer)

    def copy() -> None:
        device.copy(memory.address + size, memory.address, size)
        device.synchronize()

    return 2e-9 * size / timer(copy)


def gpu_limits(device: Device, timer: Timer = best_time, most_bytes: int = _MOST_BYTES) -> Limits:
    has_mma = int(device.chip.removeprefix("sm_").rstrip("af")) >= 80
    return Limits(
        _gflops(device, "sm_50", _FMA_STEP, 1, timer),
        _bandwidth(device, most_bytes, timer),
        _gflops(device, "sm_80", _MMA_STEP, _MMA_DEPTH, timer) if has_mma else None,
    )
