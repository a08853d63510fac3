"""The special registers."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.gpu.emulator.scalars import WARP
from tilewright.gpu.emulator.threads import coordinates
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

Special = Callable[[Wave], Array | int]


def _lane(wave: Wave) -> Array:
    return wave.geometry.thread_of % WARP


def _along(axis: int) -> dict[str, Special]:
    def block(wave: Wave) -> Array | int:
        return coordinates(wave.geometry.first + wave.geometry.block_of, wave.geometry.grid)[axis]

    return {
        "tid": lambda wave: coordinates(wave.geometry.thread_of, wave.geometry.block)[axis],
        "ntid": lambda wave: wave.geometry.block[axis],
        "ctaid": block,
        "nctaid": lambda wave: wave.geometry.grid[axis],
        # A launch without clusters has one block in each.
        "clusterid": block,
        "nclusterid": lambda wave: wave.geometry.grid[axis],
        "cluster_ctaid": lambda wave: 0,
        "cluster_nctaid": lambda wave: 1,
    }


SPECIAL: dict[str, Special] = {
    **{f"%{name}.{x}": f for axis, x in enumerate("xyz") for name, f in _along(axis).items()},
    "%laneid": _lane,
    "%warpid": lambda wave: wave.geometry.thread_of // WARP,
    "%lanemask_eq": lambda wave: 1 << _lane(wave),
    "%lanemask_lt": lambda wave: (1 << _lane(wave)) - 1,
    "%lanemask_le": lambda wave: (2 << _lane(wave)) - 1,
    "%lanemask_gt": lambda wave: -2 << _lane(wave),
    "%lanemask_ge": lambda wave: -1 << _lane(wave),
    "%cluster_ctarank": lambda wave: 0,
    "%cluster_nctarank": lambda wave: 1,
    "%dynamic_smem_size": lambda wave: wave.launch.dynamic_shared,
    "WARP_SZ": lambda wave: WARP,
}
CLOCKS = ("%clock", "%clock64", "%globaltimer")  # they count instructions
