"""Values, operations, blocks and regions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tilewright.errors import Error, VerifyError
from tilewright.ir.attributes import Attribute
from tilewright.ir.definition import REGISTRY, SEGMENTS, OpDef, Trait
from tilewright.ir.location import UNKNOWN, Location
from tilewright.ir.slots import group_sizes
from tilewright.ir.types import MemRefType, ShapedType, Type

_HARMLESS = Trait.PURE | Trait.READS | Trait.ALLOCATES


class Value:
    """The result of an op, or the argument of a block."""

    __slots__ = ("index", "location", "owner", "type", "users")

    def __init__(
        self, type: Type, owner: Operation | Block | None, index: int, location: Location = UNKNOWN
    ):
        self.type = type
        self.owner = owner
        self.index = index
        self.location = location
        self.users: dict[Operation, int] = {}  # each with its number of uses

    @property
    def op(self) -> Operation | None:
        """The op that gives this value, or None for a block's argument."""
        return self.owner if isinstance(self.owner, Operation) else None

    @property
    def block(self) -> Block | None:
        return self.owner.block if isinstance(self.owner, Operation) else self.owner

    @property
    def shaped(self) -> ShapedType:
        """The type of a value known to be a ranked tensor, a memref or a vector."""
        assert isinstance(self.type, ShapedType), self.type
        return self.type

    def made_by(self, *names: str) -> Operation | None:
        op = self.op
        return op if op is not None and op.name in names else None

    def replace_uses(self, new: Value) -> None:
        for user in list(self.users):
            user.set_operands([new if old is self else old for old in user.operands])

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'} #{self.index}: {self.type}>"


class Operation:
    """One op of any kind; `definition` is None for an unregistered one.

    `op["lhs"]`, `op.group("indices")` and `op.optional("mask")` give operands by declared name.
    """

    __slots__ = (
        "attributes",
        "block",
        "definition",
        "location",
        "name",
        "next",
        "operands",
        "previous",
        "properties",
        "regions",
        "results",
        "successors",
    )

    def __init__(
        self,
        name: str,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Iterable[Region] = (),
        successors: Iterable[Block] = (),
        location: Location = UNKNOWN,
    ):
        self.name = name
        self.definition: OpDef | None = REGISTRY.get(name)
        self.attributes: dict[str, Any] = dict(self.definition.defaults) if self.definition else {}
        if attributes:
            self.attributes.update(attributes)
        self.properties: Attribute = None  # the `<...>` of an unregistered op
        self.location = location
        self.operands: tuple[Value, ...] = ()
        self.set_operands(operands)
        self.results = tuple([Value(t, self, i, location) for i, t in enumerate(result_types)])
        self.regions = tuple(regions)
        for region in self.regions:
            region.op = self
        self.successors = tuple(successors)
        self.block: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None

    def set_operands(self, operands: Iterable[Value]) -> None:
        new = tuple(operands)
        for value in self.operands:
            value.users.pop(self, None)
        self.operands = new
        for value in new:
            value.users[self] = value.users.get(self, 0) + 1

    def operand_groups(self) -> list[tuple[Value, ...]]:
        """The operands of each declared slot."""
        assert self.definition
        if self.definition.segmented:
            sizes = self.attributes[SEGMENTS].values
        else:
            sizes = group_sizes(self.definition.operands, len(self.operands))
        return split(self.operands, sizes)

    def group(self, name: str) -> tuple[Value, ...]:
        assert self.definition
        position = self.definition.operand_index[name]
        if position < self.definition.fixed_operands:
            return self.operands[position : position + 1]
        return self.operand_groups()[position]

    def optional(self, name: str) -> Value | None:
        return next(iter(self.group(name)), None)

    def __getitem__(self, name: str) -> Value:
        return self.group(name)[0]

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def body(self) -> Block:
        """The first block of the first region."""
        return self.regions[0].blocks[0]

    @property
    def parent(self) -> Operation | None:
        return self.block.op if self.block else None

    def ancestors(self) -> Iterator[Operation]:
        op = self.parent
        while op is not None:
            yield op
            op = op.parent

    def has(self, traits: Trait) -> bool:
        """Whether the op has any of these traits."""
        return self.definition is not None and bool(self.definition.traits._value_ & traits._value_)

    @property
    def is_pure(self) -> bool:
        """Whether the op neither reads nor changes any state."""
        return self._only_has(Trait.PURE)

    @property
    def is_dead(self) -> bool:
        """Whether the program means the same without this op."""
        for result in self.results:
            if result.users:
                return False
        return not self.has(Trait.TERMINATOR) and not self.may_write

    @property
    def may_write(self) -> bool:
        """Whether the op may change memory or anything else that later ops can see."""
        return not self._only_has(_HARMLESS)

    @property
    def may_be_isolated(self) -> bool:
        """Whether values from outside must be kept out of the op's regions."""
        return self.definition is None or self.has(Trait.ISOLATED)

    def _only_has(self, effects: Trait) -> bool:
        if self.has(Trait.PURE_ON_TENSORS):
            if any(isinstance(value.type, MemRefType) for value in self.operands):
                return False
        elif not self.has(Trait.RECURSIVE):
            return self.has(effects)
        return all(op._only_has(effects) for op in self.children())

    def children(self) -> Iterator[Operation]:
        for region in self.regions:
            for block in region.blocks:
                yield from block

    def walk(self) -> Iterator[Operation]:
        """This op and all within it, outermost first. The op at hand may be erased or replaced."""
        stack = [self]
        while stack:
            op = stack.pop()
            if op.block is None and op is not self:
                continue
            yield op
            if op.regions and (op.block is not None or op is self):
                stack.extend(reversed(list(op.children())))

    def captures(self) -> list[Value]:
        """The values from outside that the op's regions use, in order of first use."""
        inside = list(self.walk())[1:]
        blocks = {op.block for op in inside}
        return list(dict.fromkeys(v for op in inside for v in op.operands if v.block not in blocks))

    def inserted_since(self, previous: Operation | None) -> list[Operation]:
        """The ops put in front of this one since `previous` was the op before it."""
        assert self.block is not None
        found = []
        op = self.block.first if previous is None else previous.next
        while op is not None and op is not self:
            found.append(op)
            op = op.next
        return found

    def detach(self) -> None:
        if self.block is not None:
            self.block.remove(self)

    def erase(self) -> None:
        """Take the op out of the program. Its results must have no users outside it."""
        for op in list(self.walk()):
            op.set_operands(())
            op.detach()

    def replace_with(self, values: Sequence[Value]) -> None:
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def clone(self, mapping: dict[Any, Any]) -> Operation:
        """A detached copy. `mapping` renames operands, and learns the new values and blocks."""
        copy = Operation(
            self.name,
            [mapping.get(value, value) for value in self.operands],
            [result.type for result in self.results],
            self.attributes,
            [region.clone(mapping) for region in self.regions],
            [mapping.get(block, block) for block in self.successors],
            self.location,
        )
        copy.properties = self.properties
        mapping.update(zip(self.results, copy.results))
        return copy

    def error(self, message: str, kind: type[Error] = VerifyError) -> Error:
        """An error at this op, to raise."""
        return kind(f"'{self.name}' op {message}", self.location.place, self.location.notes)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location.place}>"


def split(values: Sequence[Value], sizes: Iterable[int]) -> list[tuple[Value, ...]]:
    groups, start = [], 0
    for size in sizes:
        groups.append(tuple(values[start : start + size]))
        start += size
    return groups


class Block:
    """Arguments, and a linked list of ops."""

    __slots__ = ("arguments", "first", "last", "region")

    def __init__(self, argument_types: Iterable[Type] = ()):
        self.arguments = [Value(type, self, i) for i, type in enumerate(argument_types)]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.region: Region | None = None

    def add_argument(self, type: Type, location: Location = UNKNOWN) -> Value:
        self.arguments.append(Value(type, self, len(self.arguments), location))
        return self.arguments[-1]

    @property
    def op(self) -> Operation | None:
        return self.region.op if self.region else None

    @property
    def terminator(self) -> Operation:
        assert self.last is not None
        return self.last

    def __iter__(self) -> Iterator[Operation]:
        """The ops in order. The op at hand may be removed."""
        op = self.first
        while op is not None:
            following = op.next
            yield op
            op = following

    def without_terminator(self) -> list[Operation]:
        return list(self)[:-1]

    def insert(self, op: Operation, before: Operation | None = None) -> Operation:
        """Move `op` in front of `before`, or to the end."""
        op.detach()
        op.block, op.next = self, before
        op.previous = before.previous if before is not None else self.last
        if op.previous is not None:
            op.previous.next = op
        else:
            self.first = op
        if before is not None:
            before.previous = op
        else:
            self.last = op
        return op

    def remove(self, op: Operation) -> None:
        if op.previous is not None:
            op.previous.next = op.next
        else:
            self.first = op.next
        if op.next is not None:
            op.next.previous = op.previous
        else:
            self.last = op.previous
        op.block = op.previous = op.next = None


class Region:
    __slots__ = ("blocks", "op")

    def __init__(self, *blocks: Block):
        self.blocks: list[Block] = []
        self.op: Operation | None = None
        for block in blocks:
            self.append(block)

    def append(self, block: Block) -> Block:
        block.region = self
        self.blocks.append(block)
        return block

    def clone(self, mapping: dict[Any, Any]) -> Region:
        copy = Region()
        for block in self.blocks:
            mapping[block] = twin = copy.append(Block())
            for argument in block.arguments:
                mapping[argument] = twin.add_argument(argument.type, argument.location)
        for block in self.blocks:
            for op in block:
                mapping[block].insert(op.clone(mapping))
        if len(self.blocks) > 1:  # a block may use values of blocks that are written after it
            for op in (inner for block in copy.blocks for top in block for inner in top.walk()):
                op.set_operands([mapping.get(value, value) for value in op.operands])
        return copy
