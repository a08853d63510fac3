"""One function of a module at the stages of its way to a CPU."""

from tilewright.backends.cpu.generator import CpuGenerator
from tilewright.compiler import pipeline
from tilewright.llvm import machine


def lower(module, function, chip):
    return pipeline.lower(module, function, CpuGenerator(chip))


def to_llvm(module, function, chip):
    return pipeline.to_llvm(module, function, CpuGenerator(chip))


def assembly(module, function, chip):
    return machine.assembly(to_llvm(module, function, chip)[0], chip.machine)
