"""The table of rules for StableHLO's ops, and the emitter that they are written with.

A rule gets and gives tensors whose integers are signless; the op's own types tell it which are
unsigned. A tuple stands for the tensors in it, and a token for none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.build.regions import scalarise, wrapped
from tilewright.build.tensors import cast, empty
from tilewright.build.values import Val
from tilewright.dialects.shard.manual import MANUAL
from tilewright.dialects.stablehlo.control import TOKEN
from tilewright.dialects.stablehlo.rules import is_quantized, types_agree
from tilewright.errors import UnsupportedError
from tilewright.ir import Block, Builder, Operation, Trait, Value
from tilewright.ir.types import I1, IntegerType, TensorType, TupleType, Type, element_of
from tilewright.passes.stablehlo.devices import Devices
from tilewright.passes.stablehlo.quantized_types import quantization

Rule = Callable[..., Value | Sequence[Value]]
"""Takes a `Lowering`, the op, and the tensors of its operands."""

Scalars = Callable[..., list[Val]]
"""Emits a region on elements, wherever it is called."""

RULES: dict[str, Rule] = {}
ON_QUANTIZED = "any op on quantized tensors"

_CAST = "builtin.unrealized_conversion_cast"


def lowers(names: str) -> Callable[[Rule], Rule]:
    """A name without a dialect is stablehlo's."""

    def add(rule: Rule) -> Rule:
        RULES.update({name if "." in name else f"stablehlo.{name}": rule for name in names.split()})
        return rule

    return add


def unsupported(op: Operation, message: str) -> Exception:
    return op.error(message, UnsupportedError)


def is_unsigned(element: Type) -> bool:
    return element == I1 or getattr(element, "sign", "") == "u"


def signless(element: Type) -> Type:
    """A quantized number is held as its integer."""
    element = quantization(element).storage if is_quantized(element) else element
    return IntegerType(element.width) if isinstance(element, IntegerType) else element


def tensors_in(types: Iterable[Type]) -> list[TensorType]:
    """The types of the tensors that stand for values of these."""
    found = []
    for type in types:
        if isinstance(type, TupleType):
            found += tensors_in(type.members)
        elif isinstance(type, TensorType):
            found.append(TensorType(type.shape, signless(type.element)))
        elif type != TOKEN:
            raise UnsupportedError(f"StableHLO has no values of type {type}")
    return found


def result_types(op: Operation) -> list[TensorType]:
    return tensors_in(result.type for result in op.results)


def result_element(op: Operation) -> Type:
    return signless(op.results[0].shaped.element)


class Lowering(Emitter):
    """Knows the tensors that stand for each value of the ops that it has lowered."""

    def __init__(self, block: Block, devices: Devices | None = None):
        super().__init__(block)
        self.devices = devices  # None unless the program is lowered for ranks
        self.lowered: dict[Value, Sequence[Value]] = {}
        self.copies: dict[Value, Value] = {}  # of other dialects' results in StableHLO's regions
        self.templates: list[Block] = []  # which `scalars` copies from

    def tensors(self, values: Iterable[Value]) -> list[Value]:
        return [tensor for value in values for tensor in self._tensors(value)]

    def _tensors(self, value: Value) -> Sequence[Value]:
        if value in self.lowered:
            return self.lowered[value]
        types = tensors_in([value.type])
        if types and not isinstance(value.type, TensorType):
            raise UnsupportedError("a tuple can only come from StableHLO's ops; pass its members")
        return [self._retyped(self.copies.get(value, value), type) for type in types]

    def _retyped(self, tensor: Value, type: Type) -> Value:
        assert isinstance(type, TensorType)
        if is_quantized(type.element) or is_quantized(tensor.shaped.element):
            raise UnsupportedError("a quantized tensor cannot enter or leave StableHLO's ops")
        if tensor.shaped.element != type.element:
            name = "tilewright.reinterpret" if self.devices else _CAST  # which ranks can split
            tensor = self.value(name, [tensor], tensor.shaped.with_element(type.element))
        return cast(self, tensor, type)

    def declared(self, value: Value) -> Value:
        """What stands for a value, with the value's own type, for an op of another dialect."""
        if value not in self.lowered:
            return self.copies.get(value, value)
        if value.type == TOKEN:
            return self.value("ub.poison", [], TOKEN)
        if not isinstance(value.type, TensorType):
            raise UnsupportedError("a tuple cannot leave StableHLO's ops; pass its members")
        return self._retyped(self.lowered[value][0], value.type)

    def fitted(self, op: Operation, tensors: Sequence[Value], types: Sequence[Type]) -> list[Value]:
        """With just these types, which may know more or fewer of their sizes."""
        for tensor, type in zip(tensors, types, strict=True):
            if not types_agree(tensor.type, type):
                raise op.error(f"gives a '{tensor.type}' where it declares a '{type}'")
        return [cast(self, tensor, type) for tensor, type in zip(tensors, types)]

    def _bind(self, values: Sequence[Value], tensors: Sequence[Value], op: Operation) -> None:
        rest = iter(self.fitted(op, tensors, tensors_in(value.type for value in values)))
        for value in values:
            self.lowered[value] = [next(rest) for _ in tensors_in([value.type])]

    def lower(self, op: Operation) -> None:
        self.location = op.location
        try:
            self._bind(op.results, self._apply(op), op)
        except UnsupportedError as error:
            raise (
                error if error.place else unsupported(op, f"cannot run: {error.message}")
            ) from None

    def _apply(self, op: Operation) -> Sequence[Value]:
        types = result_types(op)
        if op.has(Trait.PURE) and all(type.count == 0 for type in types):
            return [empty(self, type.element, type.static_shape or ()) for type in types]
        has_quantized = any(is_quantized(element_of(v.type)) for v in (*op.operands, *op.results))
        found = RULES[ON_QUANTIZED if has_quantized else op.name](
            self, op, *self.tensors(op.operands)
        )
        return [found] if isinstance(found, Value) else found

    def call(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Emits a region on tensors, and gives those that it returns."""
        location = self.location
        assert block.op is not None
        self._bind(block.arguments, arguments, block.op)
        for op in block.without_terminator():
            if op.name in RULES:
                self.lower(op)
                continue
            mapping: dict[Any, Any] = {v: self.declared(v) for v in (*op.operands, *op.captures())}
            lower_inside(copy := self.insert(op.clone(mapping)), self.devices)
            self.copies.update(zip(op.results, copy.results))
        self.location = location
        return self.tensors(block.terminator.operands)

    def scalars(self, block: Block) -> Scalars:
        """For a region on tensors of rank 0. What does not depend on them is emitted here, once."""
        template = Block(signless(value.shaped.element) for value in block.arguments)
        outside = Builder(self.block, self.anchor, self.location)
        with self.inside(Block()) as scratch:
            results = self.call(block, [wrapped(self, value) for value in template.arguments])
        with self.inside(template):
            self.op("linalg.yield", scalarise(self, outside, scratch, results, template.arguments))
        self.location = outside.location
        self.templates += [scratch, template]
        return lambda *x: [self.val(value) for value in self.inline(template, self.values(x))]


def _outermost(holder: Operation) -> Iterator[Operation]:
    for op in holder.children():
        yield from [op] if op.name in RULES else _outermost(op)


def _says_how_it_arrives(op: Operation) -> bool:
    """The annotation of an argument or of a manual result matters even if nothing uses it."""
    return op.name == "shard.shard" and (not op["src"].op or bool(op["src"].made_by(MANUAL)))


def lower_inside(holder: Operation, devices: Devices | None = None) -> None:
    """Replaces the ops that have rules, wherever they are in an op that has none."""
    e, ops = Lowering(Block(), devices), list(_outermost(holder))
    for op in ops:
        assert op.block is not None
        e.block, e.anchor = op.block, op
        e.lower(op)
    for block in e.templates:
        for op in block:
            op.erase()
    for op in reversed(ops):
        assert op.block is not None
        e.block, e.anchor, e.location = op.block, op, op.location
        for result in op.results:
            if result.users:
                try:
                    result.replace_uses(e.declared(result))
                except UnsupportedError as error:
                    raise unsupported(op, f"cannot run: {error.message}") from None
        op.erase()
    for op in reversed(holder.descendants() if ops else []):
        if op.is_dead and not _says_how_it_arrives(op):
            op.erase()
