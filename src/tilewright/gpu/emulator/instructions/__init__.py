"""The instructions, a file for each family. Importing one enters it in the table."""

from tilewright.gpu.emulator.instructions import (  # noqa: F401
    atomics,
    barriers,
    bits,
    bulk_copies,
    comparisons,
    conversions,
    copies,
    floats,
    integers,
    mbarriers,
    mma,
    moves,
    warps,
)
from tilewright.gpu.emulator.instructions.system import SYSTEM_CALLS
from tilewright.gpu.emulator.instructions.wgmma import protect_registers

__all__ = ["SYSTEM_CALLS", "protect_registers"]
