"""Running totals along the lanes, so that all else in a scan's body is done on vectors."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.build import bodies
from tilewright.build.values import Val, Var
from tilewright.dialects.structured import Structured
from tilewright.ir import Trait, Value
from tilewright.kernels.outputs import kept_in_register

_ROUNDING = ("arith.addf", "arith.mulf")


@dataclass(frozen=True)
class Scan:
    """The body sets one output to `name(output, term)`, and writes the others at every trip."""

    output: int
    name: str
    term: Value

    @property
    def is_exact(self) -> bool:
        """Whether it gives the same bits in any order."""
        return self.name not in _ROUNDING

    def advance(self, total: Var, terms: Val) -> Val:
        """Takes in the terms, and gives what the total was before each."""
        e, lanes = total.e, terms.lanes or 1
        if not self.is_exact:
            before = []
            for lane in range(lanes):
                before.append(total.frozen())
                total.set(e.apply(self.name, total, e.lane(terms, lane)))
            return e.vector(before)
        for step in (2**n for n in range(lanes.bit_length() - 1)):
            # The upper half of each run of lanes takes in the last total of the lower half.
            lower = e.shuffle(terms, terms, [(n & -2 * step) + step - 1 for n in range(lanes)])
            joined = e.apply(self.name, lower, terms)
            terms = e.shuffle(terms, joined, [n + lanes if n & step else n for n in range(lanes)])
        start = e.splat(total.frozen(), lanes)
        total.set(e.apply(self.name, total, e.lane(terms, lanes - 1)))
        after = e.apply(self.name, start, terms)
        return e.shuffle(start, after, [0, *range(lanes, 2 * lanes - 1)])


def scan_of(view: Structured) -> Scan | None:
    held = [n for n in range(len(view.outputs)) if kept_in_register(view, n)]
    others = [map for n, map in enumerate(view.output_maps) if n not in held]
    if len(held) != 1 or not others or not all(map.is_permutation for map in others):
        return None
    total = view.body.arguments[len(view.inputs) + held[0]]
    step = view.body.terminator.operands[held[0]].op
    if step is None or total not in step.operands or not step.has(Trait.COMMUTATIVE):
        return None
    update = bodies.Update(step, step.operands[1 if step.operands[0] is total else 0])
    if not update.can_reorder or not bodies.is_plain(view.body):
        return None
    if total in bodies.dependencies(update.term, view.body)[1]:
        return None
    if update.term.made_by("arith.mulf"):  # it could be fused into one copy of the sum alone
        return None
    return Scan(held[0], step.name, update.term)
