"""One function of a module at the stages of its way to a CPU."""

from contextlib import contextmanager

from tilewright.backends.cpu.generator import CpuGenerator
from tilewright.compiler import pipeline
from tilewright.compiler.passes import Watcher, watching
from tilewright.llvm import machine
from tilewright.text import print_ir


def lower(module, function, chip):
    return pipeline.lower(module, function, CpuGenerator(chip))


def to_llvm(module, function, chip):
    return pipeline.to_llvm(module, function, CpuGenerator(chip))


def assembly(module, function, chip):
    return machine.assembly(to_llvm(module, function, chip)[0], chip.machine)


@contextmanager
def printed_after(wanted):
    """Gives a list, which gets the IR after that pass. A function's own comes before its steps'."""
    texts = []

    class Printer(Watcher):
        def after(self, name, position, count, module):
            if name == wanted:
                texts.append(print_ir(module))

    with watching(Printer()):
        yield texts
