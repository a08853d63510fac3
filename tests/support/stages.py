"""One function of a module at the stages of its way to a CPU."""

from tilewright.backends.cpu.generator import CpuGenerator
from tilewright.compiler import pipeline
from tilewright.compiler.passes import run_passes
from tilewright.llvm import machine
from tilewright.passes.extract import extract_function


def lower(module, function, chip):
    return pipeline.lower(module, function, CpuGenerator(chip))


def buffers(module, function, chip):
    """The allocations of the lowered function, before any share an arena."""
    module, passes = extract_function(module, function), pipeline.passes_for(CpuGenerator(chip))
    run_passes(module, [each for each in passes if each[0] != "plan-arenas"])
    return [op for op in module.walk() if op.name == "memref.alloc"]


def to_llvm(module, function, chip):
    return pipeline.to_llvm(module, function, CpuGenerator(chip))


def assembly(module, function, chip):
    return machine.assembly(to_llvm(module, function, chip)[0], chip.machine)
