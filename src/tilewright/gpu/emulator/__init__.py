"""A GPU in software: it executes PTX, and reports what hardware would let pass in silence."""

from tilewright.gpu.emulator.faults import KernelFault, Kind
from tilewright.gpu.emulator.machine import Emulator
from tilewright.gpu.emulator.reports import Cost, Costs, Report

__all__ = ["Cost", "Costs", "Emulator", "KernelFault", "Kind", "Report"]
