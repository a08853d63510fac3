"""What the generators of nearly valid programs share."""

import random
from dataclasses import dataclass, field

from tilewright import dialects
from tilewright.errors import Error
from tilewright.ir import verify
from tilewright.text import print_ir


@dataclass
class Slipping:
    """A program being written. `faults` is the chance of a mistake at each place that can have one.

    `marks` name what it holds on which our verifier may disagree with MLIR's.
    """

    rng: random.Random
    faults: float
    marks: set = field(default_factory=set)
    text: str = ""

    def slips(self, mark=None):
        """Whether to make a mistake here."""
        if happens := self.rng.random() < self.faults:
            self.marks |= {mark} - {None}
        return happens


def ours(text, *passes, generic=False):
    """As `mlir_opt_each` gives it: nothing for a program that is refused."""
    try:
        module = dialects.parse(text)
    except Error:
        return ""
    for run in passes:
        run(module)
    verify(module)
    return print_ir(module, generic)
