"""The structured view: loops, one access map for each operand, and a scalar body.

Everything after the parser works from this view, and never from the name of a linalg op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewright.affine import AffineMap, Dim, Linear
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import MemRefType, Shape, TensorType, Type, element_of, shape_of

PARALLEL, REDUCTION = "parallel", "reduction"


def is_array(value: Value) -> bool:
    """Whether an operand is walked by its map. Any other is passed to the body whole."""
    return isinstance(value.type, TensorType | MemRefType)


@dataclass(frozen=True)
class Axis:
    """One axis of one operand."""

    operand: int
    position: int


@dataclass(frozen=True)
class SameSize:
    """Two axes that one loop walks. `message` takes their two sizes."""

    first: Axis
    second: Axis
    message: str


@dataclass(frozen=True)
class Reach:
    """An axis that a sum of loops walks. `message` takes an index outside it, and its size."""

    axis: Axis
    index: Linear | None  # None where the map divides, so that only the accesses themselves tell
    message: str


@dataclass(frozen=True)
class Structured:
    """`body` takes one element of each operand. Attention's is its score region instead."""

    op: Operation
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    maps: tuple[AffineMap, ...]  # inputs first
    iterators: tuple[str, ...]
    body: Block
    operand_names: tuple[str, ...] = ()  # for messages
    loop_names: tuple[str, ...] = ()

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.inputs + self.outputs

    @property
    def output_maps(self) -> tuple[AffineMap, ...]:
        return self.maps[len(self.inputs) :]

    @property
    def num_loops(self) -> int:
        return len(self.iterators)

    @cached_property
    def shapes(self) -> list[Shape]:
        return [shape_of(value.type) if is_array(value) else () for value in self.operands]

    @property
    def elements(self) -> list[Type]:
        return [element_of(v.type) if is_array(v) else v.type for v in self.operands]

    def operand_name(self, operand: int) -> str:
        if self.operand_names:
            return self.operand_names[operand]
        output = operand - len(self.inputs)
        return f"input {operand}" if output < 0 else f"output {output}"

    @cached_property
    def loop_axes(self) -> list[list[Axis]]:
        """For each loop, the axes that it walks by itself, any of which gives its bound."""
        axes: list[list[Axis]] = [[] for _ in self.iterators]
        for operand, map in enumerate(self.maps):
            for position, index in enumerate(map.results):
                if isinstance(index, Dim):
                    axes[index.position].append(Axis(operand, position))
        return axes

    def bounds(self, shapes: Sequence[Shape] | None = None) -> Shape:
        """The trip counts that the operands' types, or the given shapes, fix."""
        shapes = self.shapes if shapes is None else shapes
        sizes = ((shapes[a.operand][a.position] for a in axes) for axes in self.loop_axes)
        return tuple(next((size for size in each if size is not None), None) for each in sizes)

    def size_rules(self) -> Iterator[SameSize | Reach]:
        """What the operands' sizes must satisfy. Verifier, interpreter and compiled code agree."""
        for loop, axes in enumerate(self.loop_axes):
            what = self.loop_names[loop] if self.loop_names else "size"
            fixed = [a for a in axes if self.shapes[a.operand][a.position] is not None]
            anchor = (fixed or axes)[0]
            for axis in axes:
                if axis != anchor:
                    first, second = sorted((anchor, axis), key=lambda a: a.operand)
                    one, other = self.operand_name(first.operand), self.operand_name(second.operand)
                    message = f"{one} has {what} {{}} but {other} has {{}} (dimension d{loop})"
                    yield SameSize(first, second, message)
        for operand, map in enumerate(self.maps):
            for position, index in enumerate(map.results):
                if not isinstance(index, Dim):
                    message = (
                        f"index {index} reaches {{}} in dimension {position} of "
                        f"{self.operand_name(operand)}, which has size {{}}"
                    )
                    yield Reach(Axis(operand, position), index.linear(self.num_loops), message)

    def size_fault(self, shapes: Sequence[Shape]) -> str | None:
        """What is wrong with operands of these shapes, as far as their known sizes show."""
        bounds = self.bounds(shapes)
        for rule in self.size_rules():
            if isinstance(rule, SameSize):
                sizes = [shapes[a.operand][a.position] for a in (rule.first, rule.second)]
                if None not in sizes and sizes[0] != sizes[1]:
                    return rule.message.format(*sizes)
            elif rule.index is not None and all(bounds):
                size = shapes[rule.axis.operand][rule.axis.position]
                steps = [c * ((n or 1) - 1) for c, n in zip(rule.index.coefficients, bounds)]
                for extreme in (min, max):
                    index = rule.index.offset + sum(extreme(step, 0) for step in steps)
                    if size is not None and not 0 <= index < size:
                        return rule.message.format(index, size)
            elif all(bounds):  # with no closed form, look at the first and the last iteration
                size = shapes[rule.axis.operand][rule.axis.position]
                expr = self.maps[rule.axis.operand].results[rule.axis.position]
                for corner in ([0] * len(bounds), [(n or 1) - 1 for n in bounds]):
                    if size is not None and not 0 <= (index := expr.evaluate(corner)) < size:
                        return rule.message.format(index, size)
        return None


VIEWS: dict[str, Callable[[Operation], Structured]] = {}
"""How each op that has a structured view gives it."""


def structured(op: Operation) -> Structured | None:
    return VIEWS[op.name](op) if op.name in VIEWS else None


def verify_view(view: Structured) -> None:
    """What holds for every structured op: the maps fit the operands, and fix every loop."""
    op = view.op
    if len(view.maps) != len(view.operands):
        raise op.error(
            f"expected the number of indexing_map ({len(view.maps)}) to be equal to "
            f"the number of input/output operands ({len(view.operands)})"
        )
    for number, map in enumerate(view.maps):
        if map.num_symbols:
            raise op.error(f"unexpected symbols in indexing_map #{number}")
        if map.may_fault:
            raise op.error(f"indexing_map #{number} divides by a number that is not positive")
        if map.num_dims != view.num_loops:
            raise op.error(
                f"expected indexing_map #{number} to have {view.num_loops} dim(s) "
                "to match the number of loops"
            )
        if len(map.results) != (rank := len(view.shapes[number])):
            raise op.error(
                f"expected operand rank ({rank}) to match the result rank of "
                f"indexing_map #{number} ({len(map.results)})"
            )
    for loop, axes in enumerate(view.loop_axes):
        if not axes:
            raise op.error(f"invalid indexing maps are non-invertible: nothing bounds loop d{loop}")
    if fault := view.size_fault(view.shapes):
        raise op.error(fault)
    tensors = [value.type for value in view.outputs if isinstance(value.type, TensorType)]
    if [result.type for result in op.results] != tensors:
        raise op.error("expected one result for each tensor output, of the same type")
    kinds = {type(value.type) for value in view.operands} & {TensorType, MemRefType}
    if len(kinds) > 1:
        raise op.error("expected to have pure tensor or buffer semantics")
