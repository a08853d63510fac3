"""Compiles a kernel by itself, with any one of its plans, as a function that repeats it.

It takes the bytes of each array, the scalars, and a count. The passes are the program's own from
planning on, so a trial runs just the code that the program would.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from tilewright.backends.base import Backend
from tilewright.build.emitter import Emitter
from tilewright.build.modules import module_of
from tilewright.compiler import pipeline
from tilewright.compiler.passes import run_passes
from tilewright.compiler.units import Units
from tilewright.dialects.encodings import encoding_of
from tilewright.dialects.structured import is_array
from tilewright.ir import Block, Builder, Operation, Value
from tilewright.ir.dtypes import dtype_name
from tilewright.ir.types import I8, INDEX, ComplexType, FloatType, MemRefType, Shape, element_of
from tilewright.kernels.findings import Finding
from tilewright.kernels.groups import Group, parameters
from tilewright.kernels.identities import fingerprint
from tilewright.kernels.planning import KERNEL
from tilewright.kernels.plans import Plan
from tilewright.llvm.interface import Compiled
from tilewright.passes.bufferize.buffers import entry_function, pass_destinations
from tilewright.report.tuning.operands import Buffer, Operands
from tilewright.report.tuning.subjects import PLANNING, Subject
from tilewright.text.format import unmixed

NAME = "trial"


@dataclass(frozen=True)
class Trial:
    name: str  # of its code, among those of one kernel
    words: str
    code: Compiled


@dataclass(frozen=True)
class _View:
    """Where an array lies in its buffer. Open strides are taken to leave no gaps."""

    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(type: MemRefType, shape: Shape) -> _View:
        assert type.strided is not None
        sizes, strides = [size or 0 for size in shape], list(type.strided.strides)
        for axis in reversed([axis for axis, stride in enumerate(strides) if stride is None]):
            strides[axis] = max((n * abs(s or 0) for n, s in zip(sizes, strides)), default=1) or 1
        steps = tuple(stride or 0 for stride in strides)
        below = -sum(min((size - 1) * step, 0) for size, step in zip(sizes, steps))
        offset = below if type.strided.offset is None else type.strided.offset
        return _View(offset, tuple(sizes), steps)

    @property
    def span(self) -> int:
        reach = (max((size - 1) * step, 0) for size, step in zip(self.sizes, self.strides))
        return self.offset + sum(reach) + 1


def _parameters(subject: Subject) -> tuple[dict[Value, _View], list[Value]]:
    """Its arrays and its scalars."""
    given = parameters(subject.group)
    views = {
        value: _View.of(value.type, subject.sizes.shape(value))
        for value in given
        if isinstance(value.type, MemRefType)
    }
    return views, [value for value in given if not is_array(value)]


def operands_of(subject: Subject) -> Operands:
    group, (views, scalars) = Group.of(subject.group), _parameters(subject)
    written = {value for view in group.views for value in view.outputs}
    results = {v for view in group.views[0 if group.keeps_sums else 1 :] for v in view.outputs}
    results -= set(group.scratch)
    buffers = []
    for value, view in views.items():
        encoding, dtype = encoding_of(value.type), dtype_name(value.shaped.element)
        shape = view.sizes if encoding else (view.span,)
        buffers.append(Buffer(dtype, shape, encoding, value in written, value in results))
    numbers = [(str(v.type), dtype_name(v.type), subject.sizes.number(v)) for v in scalars]
    depth = _depth(group, subject)
    return Operands(tuple(buffers), tuple(numbers), depth, _tolerance(group, depth))


def _depth(group: Group, subject: Subject) -> int:
    depths = []
    for member in group.members:
        view = member.view
        bounds = view.bounds([subject.shape(value) for value in view.operands])
        summed = (n or 1 for n, kind in zip(bounds, view.iterators) if kind == "reduction")
        depths.append(math.prod(summed))
    return max(depths)


def _tolerance(group: Group, depth: int) -> float:
    """A few roundings to the narrowest float that it makes, and those of a sum in any order."""
    types = [element_of(v.type) for view in group.views for v in view.outputs]
    types += (v.type for view in group.views for op in view.body for v in op.results)
    if group.is_attention:  # which may round its probabilities to the inputs' type
        types += group.first.view.elements
    parts = (each.element if isinstance(each, ComplexType) else each for each in types)
    bits = min((each.fraction_bits for each in parts if isinstance(each, FloatType)), default=52)
    return 4 * 2.0**-bits + 16 * math.sqrt(depth) * 2.0 ** -max(bits, 23)  # sums are at least f32


def trial_module(subject: Subject) -> Operation:
    (views, scalars), group = _parameters(subject), subject.group
    e, mapping = Emitter(Block(), None, group.location), dict[Any, Any]()
    for value, view in views.items():
        mapping[value] = _viewed(e, e.block.add_argument(MemRefType((None,), I8)), value, view)
    mapping |= {value: e.block.add_argument(value.type) for value in scalars}
    for value in group.captures():
        if value.op is not None and value not in mapping:
            e.insert(value.op.clone(mapping))
    with e.loop(0, e.val(e.block.add_argument(INDEX))):
        e.insert(group.clone(mapping))
    pass_destinations(module := module_of(NAME, e.block, []))
    return module


def _viewed(e: Emitter, data: Value, array: Value, view: _View) -> Value:
    type = array.type
    assert isinstance(type, MemRefType) and type.strided is not None

    def mixed(numbers: Sequence[int], static: Shape) -> tuple[Any, Any]:
        return unmixed([e.constant(n) if known is None else n for n, known in zip(numbers, static)])

    offsets, static_offsets = mixed([view.offset], (type.strided.offset,))
    sizes, static_sizes = mixed(view.sizes, type.shape)
    strides, static_strides = mixed(view.strides, type.strided.strides)
    flat = MemRefType((None,), type.element, None, type.memory_space)
    return e.value(
        "memref.reinterpret_cast",
        [e.value("tilewright.retype", [data], flat), offsets, sizes, strides],
        type,
        static_offsets=static_offsets,
        static_sizes=static_sizes,
        static_strides=static_strides,
    )


def compiled(module: Operation, subject: Subject, plan: Plan | None, backend: Backend) -> Trial:
    """With no `plan` it follows the default. `module` is from `trial_module`, and is used up."""
    winners = [Finding(subject.shapes, fingerprint(plan), 0, 0, 0)] if plan else []
    generator = backend.generator()
    with Units(generator) as units:
        own = units if generator.links_kernels else None
        passes = pipeline.passes_for(generator, own, lambda _: winners)
        planning, *rest = dropwhile(lambda each: each[0] != PLANNING, passes)
        run_passes(module, [planning, ("one-timer", _one_timer), *rest], is_watched=False)
        code = units.linked_with(module)
    return Trial(fingerprint(plan) if plan else "", str(plan or subject.default.plan), code)


def _one_timer(module: Operation) -> None:
    """Around all the repeats, so that the launches of a GPU follow each other with no wait."""
    for kernel in [op for op in module.walk() if op.name == KERNEL]:
        for op in list(kernel.body):
            Builder.before(kernel).insert(op)
        kernel.erase()
    loop = entry_function(module).body.terminator.previous
    assert loop is not None
    e = Emitter.before(loop)
    with e.region(KERNEL, 0, name=NAME):
        e.insert(loop)
