"""Finding an elementwise op that the contraction before it can apply as it writes its result.

That saves storing and loading the f32 sums of a product that is rounded, biased or activated.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.affine import AffineMap
from tilewright.codegen import bodies
from tilewright.codegen.buffers import top_level
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import Structured, is_array, structured
from tilewright.ir import Operation, Trait, Value
from tilewright.transforms.emitter import Emitter, Val

_HARMLESS = ("memref.alloc", "memref.dealloc", "memref.get_global", "tilewright.require")
_NO_ACCESS = ("memref.dim", "memref.dealloc")


@dataclass(frozen=True)
class Consumer:
    """`view` reads the one output of `producer`, which nothing needs afterwards."""

    view: Structured
    producer: Structured
    between: Sequence[Operation]

    @property
    def sums(self) -> Value:
        return self.producer.outputs[0]

    @property
    def sources(self) -> list[int]:
        """Its other inputs that are arrays."""
        inputs = enumerate(self.view.inputs)
        return [n for n, value in inputs if is_array(value) and value is not self.sums]

    @property
    def joint(self) -> Structured:
        """The producer with more inputs: the sources and then the output, over its own loops."""
        view, producer = self.view, self.producer
        own = view.maps[view.inputs.index(self.sums)].positions or ()
        loops = dict(zip(own, producer.maps[-1].positions or ()))
        added = [*self.sources, len(view.inputs)]
        maps = [
            AffineMap.of_dims(producer.num_loops, (loops[d] for d in view.maps[n].positions or ()))
            for n in added
        ]
        return replace(
            producer,
            inputs=(*producer.inputs, *(view.operands[n] for n in added)),
            maps=(*producer.maps[:-1], *maps, producer.maps[-1]),
        )

    def compute(self, e: Emitter, total: Val, read: Sequence[Val]) -> list[Val]:
        given = dict(zip(self.sources, read))
        arguments = [
            total if value is self.sums else given[n] if n in given else e.val(value)
            for n, value in enumerate(self.view.inputs)
        ]
        return bodies.evaluate(e, self.view.body, [*arguments, None])

    def absorb_producer(self) -> None:
        """The producer now runs in this op's place, so its inputs are freed later."""
        for op in self.between:
            if op.name == "memref.dealloc":
                op.detach()
                Emitter.after(self.view.op).insert(op)
        self.producer.op.erase()


def as_consumer(view: Structured) -> Consumer | None:
    between, op = [], view.op.previous
    while op is not None and (op.name in _HARMLESS or op.has(Trait.PURE)):
        between.append(op)
        op = op.previous
    producer = op and structured(op)
    if not producer or len(producer.outputs) != 1 or not _is_elementwise(view):
        return None
    sums, output = producer.outputs[0], view.outputs[0]
    maps = {map for value, map in zip(view.operands, view.maps) if value is sums}
    if sums not in view.inputs or len(maps) > 1 or len(maps.pop().results) != view.num_loops:
        return None
    if sums in producer.inputs or output in producer.inputs:
        return None
    if not all(_has_no_views(buffer, view.op) for buffer in (sums, output)):
        return None
    later = _ops_after(view.op)
    is_needed = any(
        user.name not in _NO_ACCESS and top_level(user, view.op) in later for user in sums.users
    )
    return None if is_needed and output is not sums else Consumer(view, producer, between)


def _is_elementwise(view: Structured) -> bool:
    body = view.body.without_terminator()
    return (
        len(view.outputs) == 1
        and not is_attention(view.op)
        and bodies.overwrites(view, 0)
        and bodies.is_lanewise(view.body)
        and all(op.has(Trait.ELEMENTWISE | Trait.CONSTANT) for op in body)
        and all(map.positions is not None for map in view.maps)
    )


def _has_no_views(buffer: Value, op: Operation) -> bool:
    """Whether it is allocated in the block of `op`, and known by no other name until then."""
    alloc = buffer.made_by("memref.alloc")
    if alloc is None or alloc.block is not op.block:
        return False
    later = _ops_after(op)
    return all(
        user.name in _NO_ACCESS or structured(user) or top_level(user, op) in later
        for user in buffer.users
    )


def _ops_after(op: Operation) -> set[Operation]:
    found, cursor = set(), op.next
    while cursor is not None:
        found.add(cursor)
        cursor = cursor.next
    return found
