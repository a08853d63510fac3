"""Making ops at a chosen point of a block."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from tilewright.ir.attributes import Attribute, constant, i32_array
from tilewright.ir.core import Block, Operation, Region, Value
from tilewright.ir.definition import REGISTRY, SEGMENTS
from tilewright.ir.location import UNKNOWN, Location
from tilewright.ir.types import INDEX, ComplexType, Type

Operands = Sequence[Value | Sequence[Value]]


class Builder:
    """Inserts ops in front of `anchor`, or at the end of `block`. All get `location`."""

    def __init__(self, block: Block, anchor: Operation | None = None, location: Location = UNKNOWN):
        self.block = block
        self.anchor = anchor
        self.location = location

    @classmethod
    def before(cls, op: Operation) -> Self:
        assert op.block is not None
        return cls(op.block, op, op.location)

    @classmethod
    def after(cls, op: Operation) -> Self:
        assert op.block is not None
        return cls(op.block, op.next, op.location)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Build at the end of `block` for a while."""
        saved = self.block, self.anchor
        self.block, self.anchor = block, None
        try:
            yield block
        finally:
            self.block, self.anchor = saved

    def insert(self, op: Operation) -> Operation:
        return self.block.insert(op, self.anchor)

    def op(
        self,
        name: str,
        operands: Operands = (),
        result_types: Sequence[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        bodies: Sequence[Block | Region] = (),
    ) -> Operation:
        """A variadic slot takes a list. An op with several needs one entry for every slot."""
        flat: list[Value] = []
        for group in operands:
            if isinstance(group, Value):
                flat.append(group)
            else:
                flat += group
        if REGISTRY[name].segmented:
            sizes = [1 if isinstance(group, Value) else len(group) for group in operands]
            attributes = {**(attributes or {}), SEGMENTS: i32_array(sizes)}
        regions = [b if isinstance(b, Region) else Region(b) for b in bodies] if bodies else ()
        op = Operation(name, flat, result_types, attributes, regions, (), self.location)
        return self.insert(op)

    def value(self, name: str, operands: Operands, type: Type, /, **attributes: Attribute) -> Value:
        """The result of an op that has one."""
        return self.op(name, operands, (type,), attributes).results[0]

    def constant(self, value: float, type: Type = INDEX) -> Value:
        if isinstance(type, ComplexType):
            parts = (constant(value, type.element), constant(0, type.element))
            return self.value("complex.constant", [], type, value=parts)
        return self.value("arith.constant", [], type, value=constant(value, type))

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Copy the ops of `block` here, and give what its terminator yields."""
        mapping: dict[Any, Any] = dict(zip(block.arguments, arguments, strict=True))
        for op in block.without_terminator():
            self.insert(op.clone(mapping))
        return [mapping.get(value, value) for value in block.terminator.operands]
