"""The kernels of a function that have a choice of plans, each at the sizes that it runs on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from tilewright.backends.base import Backend
from tilewright.backends.generator import Generator
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.build.emitter import Emitter
from tilewright.compiler import pipeline
from tilewright.compiler.passes import run_passes
from tilewright.dialects.groups import PADDED
from tilewright.dialects.structured import is_array
from tilewright.dialects.tilewright import SourceOp, refusal, source_ops
from tilewright.errors import RunError
from tilewright.ir import Block, Operation, Value
from tilewright.ir.dtypes import Array
from tilewright.ir.types import FloatType, IndexType, IntegerType, MemRefType, Shape
from tilewright.kernels.findings import Shapes
from tilewright.kernels.fixed_sizes import dynamic_arrays, static_copy
from tilewright.kernels.groups import Group, likeness, parameters
from tilewright.kernels.identities import identity
from tilewright.kernels.planning import groups_of
from tilewright.kernels.plans import Ranked
from tilewright.kernels.units import stands_alone
from tilewright.passes.bufferize.buffers import entry_function
from tilewright.passes.extract import extract_function
from tilewright.report.explain.sizes import Sizes, argument_sizes

PLANNING = "plan-kernels"


@dataclass
class Subject:
    """All the kernels that are alike and run on the same sizes."""

    identity: str
    shapes: Shapes
    group: Operation  # the first of them
    sizes: Sizes
    default: Ranked
    others: Sequence[Ranked]  # the cheapest first, whether or not they are proven
    obstacle: str | None = None  # why it cannot run by itself
    uses: list[tuple[SourceOp, ...]] = field(default_factory=list)

    def shape(self, value: Value) -> Shape:
        return _shape(value, self.sizes)

    @property
    def weight(self) -> float:
        """Its share of a call, as the cost model sees that."""
        return len(self.uses) * min(each.cost.cycles for each in (self.default, *self.others))


def unplanned(module: Operation, name: str, backend: Backend) -> Operation:
    """A copy of one function, just before its kernels get their plans."""
    store_globals_in_memrefs(module)
    module, passes = extract_function(module, name), pipeline.passes_for(backend.generator())
    run_passes(module, list(takewhile(lambda each: each[0] != PLANNING, passes)))
    return module


def identities(module: Operation) -> set[str]:
    return {identity(likeness(op)) for op in groups_of(module)}


def subjects_of(module: Operation, arguments: Sequence[Array], backend: Backend) -> list[Subject]:
    """The weightiest first. Kernels that these arguments do not reach are left out."""
    function = entry_function(module)
    sizes = Sizes(argument_sizes(function, arguments), backend.threads)
    _check_guards(function.body, sizes)
    found: dict[Hashable, Subject] = {}
    generator = backend.generator()
    for op in list(groups_of(module)):
        if sizes.reaches(op.block) is False:
            continue
        shapes = tuple(_shape(array, sizes) for array in dynamic_arrays(op))
        if (key := (likeness(op), shapes)) not in found:
            found[key] = _subject(op, identity(key[0]), shapes, sizes, generator)
        found[key].uses.append(tuple(source_ops(*(view.op for view in Group.of(op).views))))
    return sorted((x for x in found.values() if x.others), key=lambda each: -each.weight)


def _check_guards(block: Block, sizes: Sizes) -> None:
    """Raises what a call would, as far as sizes decide that. A trial has no guards of its own."""
    for op in block:
        if op.name == "scf.if" and (holds := sizes.number(op["condition"])) is not None:
            for taken in op.regions[0 if holds else 1].blocks:
                _check_guards(taken, sizes)
        elif op.name == "tilewright.require" and sizes.number(op["condition"]) == 0:
            message = refusal(op, map(sizes.number, op.group("values")))
            raise RunError(message, op.location.place, op.location.notes)


def _shape(array: Value, sizes: Sizes) -> Shape:
    if not (padded := array.made_by(PADDED)):
        return sizes.shape(array)
    dynamic = map(sizes.number, padded.group("sizes"))
    return tuple(next(dynamic) if size is None else size for size in array.shaped.shape)


def _subject(
    op: Operation, name: str, shapes: Sequence[Shape], sizes: Sizes, generator: Generator
) -> Subject:
    default, *others = generator.ranked(Group.of(op))
    known = tuple(tuple(size or 0 for size in shape) for shape in shapes)
    obstacle = _obstacle(op, shapes, sizes)
    if shapes and not obstacle:
        copy = static_copy(Emitter(Block(), None, op.location), op, known)
        others = list(generator.ranked(Group.of(copy)))
        if len(others) == 1 and not Group.of(op).is_contraction:
            others = []
    others.sort(key=lambda each: each.cost.cycles)
    return Subject(name, known, op, sizes, default, others, obstacle)


def _obstacle(op: Operation, shapes: Sequence[Shape], sizes: Sizes) -> str | None:
    """Trials run on made-up data, so no address may depend on any."""
    given, inner = parameters(op), [x for each in op.body for x in each.descendants()]
    shapes = [*shapes, *(sizes.shape(value) for value in given)]
    if not stands_alone(op) or any(map(is_array, (v for x in inner for v in x.operands))):
        return "its body reads arrays or calls the rest of the program"
    if any(None in shape for shape in shapes):
        return "its sizes depend on data or on a loop"
    if any(0 in shape for shape in shapes):
        return "it has no work at these sizes"
    for type in (value.type for value in given):
        is_strided = isinstance(type, MemRefType) and type.strided is not None
        if not is_strided and not isinstance(type, IndexType | IntegerType | FloatType):
            return f"it takes a {type}"
    return None
