"""Which buffer holds each tensor of a block, and for how long.

Each buffer is either *owned* by the block being converted, which frees it after its last use, or
borrowed from outside and never written. An op works in place on a buffer that the block owns and
will not read again; otherwise it gets a fresh one. A value that leaves a block, as a result or a
loop-carried value, takes with it the ownership of a whole row-major buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.build.values import Index
from tilewright.dialects import groups
from tilewright.dialects.encodings import encoding_of
from tilewright.dialects.parameters import STARTS_AS, Deferred
from tilewright.ir import Block, Builder, Operation, Region, Trait, Value, symbols
from tilewright.ir.attributes import UNIT, SymbolRef, retyped
from tilewright.ir.types import MemRefType, TensorType, Type


def buffer_type(type: Type) -> Any:
    if not isinstance(type, TensorType):
        return type
    return MemRefType(type.shape, type.element, None, encoding_of(type))


class Constants:
    """Tensor constants become globals, one for each distinct value."""

    def __init__(self, module: Operation):
        self.module = module
        self.taken = set(symbols.symbol_table(module))
        self.names: dict[Any, str] = {}

    def load(self, e: Emitter, value: Any) -> Value:
        type = buffer_type(value.type)
        if value not in self.names:
            name = f"constant{len(self.names)}"
            while name in self.taken:
                name += "_"
            self.names[value] = name
            attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
            attributes |= {"constant": UNIT, "tilewright.literal": UNIT}
            if isinstance(value, Deferred):
                attributes[STARTS_AS] = value.retyped(value.tensor)
            elif value.type.encoding is None:
                attributes["initial_value"] = value
            else:
                attributes["initial_value"] = retyped(value, TensorType(type.shape, type.element))
            Builder(self.module.body, location=e.location).op("memref.global", (), (), attributes)
        return e.value("memref.get_global", [], type, name=SymbolRef(self.names[value]))


@dataclass(eq=False)
class Storage:
    """One allocation, and the tensors that have lived in it or in views of it."""

    buffer: Value
    tensors: list[Value] = field(default_factory=list)


@dataclass(frozen=True)
class Home:
    storage: Storage
    sizes: Sequence[Value | int]
    is_whole: bool  # the tensor is all of the storage, in row-major order


class Scope:
    """Converts one block. `values` and `homes` are shared with the blocks around it."""

    def __init__(
        self,
        values: dict[Any, Any],
        homes: dict[Value, Home],
        constants: Constants,
        convert_op: Conversion,
    ):
        self.convert_op = convert_op
        self.values = values
        self.homes = homes
        self.constants = constants
        self.e = Emitter(Block())
        self.owned: dict[Storage, int] = {}  # each with the position of its last use
        self.last_use: dict[Value, int] = {}
        self.position = -1
        self.members: list[Operation] = []  # of the group that is being converted, so far
        self.unfinished: list[tuple[Value, bool]] = []  # what they use, and if they keep in step

    def convert(
        self,
        block: Block,
        owns_arguments: bool,
        location: Operation,
        inherited: Iterable[Storage] = (),
    ) -> Block:
        self.e.location = location.location
        ops = [each for op in block for each in (op.body if op.name == groups.GROUP else [op])]
        for position, op in enumerate(ops):
            for inner in op.walk():
                if inner.name != "tensor.dim":
                    self.last_use.update(dict.fromkeys(inner.operands, position))
        for storage in inherited:
            self.owned[storage] = max(self.last_use.get(t, -1) for t in storage.tensors)
        for old in block.arguments:
            new = self.e.block.add_argument(buffer_type(old.type), old.location)
            self.adopt(old, new, owns_arguments)
        for self.position, op in enumerate(ops):
            if not self.members:
                self.release(self.position - 1)
            self.e.location = op.location
            if op.block is block and op.has(Trait.TERMINATOR):
                operands = self.handed_over(op, op.operands)
                self.release(self.position)
                self.copy_of(op, operands)
            else:
                self.convert_op(self, op)
        return self.e.block

    def nested(self, op: Operation, region: Region, inherited: Iterable[Storage] = ()) -> Region:
        scopes = (
            (Scope(self.values, self.homes, self.constants, self.convert_op), b)
            for b in region.blocks
        )
        return Region(*(scope.convert(block, True, op, inherited) for scope, block in scopes))

    def copy_of(self, op: Operation, operands: Sequence[Value], **changes: Any) -> Operation:
        """`op` on other operands, with memrefs for its tensor results unless told otherwise."""
        types = changes.get("types", [buffer_type(result.type) for result in op.results])
        regions = changes.get("regions") or [self.nested(op, region) for region in op.regions]
        name = changes.get("name", op.name)
        return self.e.insert(
            Operation(name, operands, types, op.attributes, regions, (), op.location)
        )

    def __getitem__(self, old: Value) -> Value:
        new: Value = self.values[old]
        return new

    def sizes(self, tensor: Value) -> list[Index]:
        return [self.e.val(s) if isinstance(s, Value) else s for s in self.homes[tensor].sizes]

    def adopt(self, old: Value, new: Value, owned: bool = True) -> None:
        """`new` stands for `old`, and if it is a buffer, it is all of a storage of its own."""
        self.values[old] = new
        if isinstance(old.type, TensorType):
            storage = Storage(new)
            if owned:
                self.owned[storage] = -1
            self.place(old, new, storage, is_whole=True)

    def place(self, tensor: Value, buffer: Value, storage: Storage, is_whole: bool) -> None:
        self.settle(tensor, buffer, Home(storage, self.e.mixed(self.e.sizes(buffer)), is_whole))

    def alias(self, tensor: Value, original: Value) -> None:
        self.settle(tensor, self[original], self.homes[original])

    def settle(self, tensor: Value, buffer: Value, home: Home) -> None:
        self.values[tensor], self.homes[tensor], storage = buffer, home, home.storage
        storage.tensors.append(tensor)
        if storage in self.owned:
            self.owned[storage] = max(self.owned[storage], self.last_use.get(tensor, -1))

    def release(self, position: int) -> None:
        for storage in [s for s, last_use in self.owned.items() if last_use <= position]:
            self.e.op("memref.dealloc", [storage.buffer])
            del self.owned[storage]

    def is_spare(self, tensor: Value, others: Iterable[Value]) -> bool:
        """Whether the current op may overwrite `tensor`, though it also reads `others`."""
        storage = self.homes[tensor].storage
        if self.owned.get(storage, self.position + 1) > self.position:
            return False
        return not any(v in self.homes and self.homes[v].storage is storage for v in others)

    def duplicate(self, tensor: Value, keep_contents: bool = True) -> Value:
        buffer = self.e.allocate(buffer_type(tensor.type), self.sizes(tensor)).value
        if keep_contents and not tensor.made_by("tensor.empty"):
            self.e.op("memref.copy", [self[tensor], buffer])
        return buffer

    def writable(self, tensor: Value, result: Value, others: Iterable[Value], keep: bool) -> Value:
        """A buffer for `result`, which starts as `tensor` if `keep` is set."""
        if self.is_spare(tensor, others):
            self.alias(result, tensor)
        else:
            self.adopt(result, self.duplicate(tensor, keep))
        return self[result]

    def handed_over(self, op: Operation, values: Sequence[Value]) -> list[Value]:
        """What to pass out of this block for `values`, so that the receiver owns each tensor."""
        passed, captured = [], op.captures()
        for value in values:
            if not isinstance(value.type, TensorType):
                passed.append(self[value])
            elif self.homes[value].is_whole and self.is_spare(value, captured):
                del self.owned[self.homes[value].storage]
                passed.append(self[value])
            else:
                passed.append(self.duplicate(value))
        return passed

    def row_major(self, tensor: Value) -> tuple[Value, Storage, bool]:
        """A buffer with the tensor's value and no layout; its storage; and if it is all of that."""
        home = self.homes[tensor]
        if self[tensor].type == buffer_type(tensor.type):
            return self[tensor], home.storage, home.is_whole
        storage = Storage(self.duplicate(tensor))
        self.owned[storage] = self.position
        return storage.buffer, storage, True


Conversion = Callable[[Scope, Operation], object]
