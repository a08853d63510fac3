"""What a plan can move out of its group, once that is on buffers. Each becomes another kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from tilewright.affine import AffineMap
from tilewright.build import generics, paddings
from tilewright.build.emitter import Emitter
from tilewright.dialects import groups
from tilewright.ir import Block, Builder, Operation, Value
from tilewright.ir.attributes import DenseArray
from tilewright.ir.types import MemRefType
from tilewright.kernels.groups import Group


@dataclass(frozen=True)
class Changes:
    copied: tuple[int, ...] = ()  # padded operands that get a buffer
    turned: tuple[int, ...] = ()  # the loops of a buffer of sums, which is copied to the result
    rows: tuple[tuple[int, ...], ...] = ()  # that a contraction and its epilogue then share
    splits: bool = False  # whether all but the first member leave
    cuts: tuple[int, ...] = ()  # or else the members that each start another group

    @property
    def words(self) -> list[str]:
        """For a plan's text."""
        named = {"padding by a copy": self.copied, "result transposed afterwards": self.turned}
        return [words for words, is_so in named.items() if is_so]

    def apply(self, group: Operation) -> None:
        for operand in self.copied:
            _copy_padding(group, operand)
        if self.splits or self.turned:
            _cut(group, range(1, len(Group.of(group).members)))
        elif self.cuts:
            _cut(group, self.cuts)
        if self.turned:
            _turn_result(group, self.turned)
        for member, rows in zip(Group.of(group).members if self.rows else (), self.rows):
            member.op.attributes[groups.ROWS] = DenseArray(rows)


def enclose(b: Builder, ops: Sequence[Operation]) -> Operation:
    """A new group of these ops on buffers."""
    body, b.location = Block(), ops[-1].location
    group = b.op(groups.GROUP, bodies=[body])
    for op in ops:
        body.insert(op)
    Builder(body, None, b.location).op("tilewright.yield")
    return group


def _copy_padding(group: Operation, operand: int) -> None:
    """Gives a padded factor a buffer, which is filled before the kernel runs."""
    padded = Group.of(group).first.view.inputs[operand].op
    assert padded is not None
    whole = paddings.stored(Emitter.before(group), padded)
    padded.replace_with([whole])
    Builder.after(group).op("memref.dealloc", [whole])


def _turn_result(group: Operation, loops: Sequence[int]) -> None:
    """Lets a contraction sum into a dense buffer with these loops as its axes, and copies that."""
    first, e = Group.of(group).first, Emitter.before(group)
    view, result = first.view, first.view.outputs[0]
    axes = [(view.maps[-1].positions or ()).index(loop) for loop in loops]
    sizes, shape = e.sizes(result), tuple(result.shaped.shape[axis] for axis in axes)
    sums = e.allocate(
        MemRefType(shape, result.shaped.element), [sizes[axis] for axis in axes]
    ).value
    turned, plain = AffineMap.of_dims(len(axes), axes), AffineMap.identity(len(axes))
    if first.initial[0] is None:
        generics.compute(e, [result], sums, lambda x, _: x, [plain, turned])
    for start in [op for op in group.body if op.name == groups.START]:
        start.set_operands([start["value"], sums])

    e = Emitter.before(view.op)

    def body(*arguments: Value) -> list[Value]:
        return generics.inline(e, view.body, arguments)

    inputs, output = list(zip(view.inputs, view.maps)), AffineMap.of_dims(view.num_loops, loops)
    generics.generic(e, inputs, [(sums, output)], view.iterators, body, [view.op])
    view.op.erase()
    e = Emitter.after(group)
    generics.compute(e, [sums], result, lambda x, _: x, [turned, plain])
    e.op("memref.dealloc", [sums])


def _cut(group: Operation, starts: Sequence[int]) -> None:
    """From each of these members on, the ops become another group, with their fills."""
    b, ops = Builder.after(group), group.body.without_terminator()
    members = [member.op for member in Group.of(group).members]
    ends = [position for position, op in enumerate(ops, 1) if op in members]
    for member in members:
        member.attributes.pop(groups.SCRATCH, None)
    for start, stop in pairwise((0, *starts, len(members))):
        if stop - start == 1:
            members[start].attributes.pop(groups.ROWS, None)
        if start:
            enclose(b, ops[ends[start - 1] : ends[stop - 1]])
