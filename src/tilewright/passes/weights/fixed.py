"""Which values are the same in every call, and which of those are worth keeping."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from tilewright.build.contractions import reuses_factors
from tilewright.build.emitter import Emitter
from tilewright.dialects.parameters import CONSTANT, NamedParameter
from tilewright.dialects.structured import structured
from tilewright.ir import Builder, Operation, Trait, Value
from tilewright.ir.attributes import can_be_dense
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import FloatType, TensorType
from tilewright.passes.fuse.common import LINALG
from tilewright.passes.weights.steps import computed, weight_of

_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")
_SLICES = {"tensor.extract_slice": 1, "tensor.insert_slice": 2}  # operands, if all else is static
_SMALL_BYTES = 1 << 14
_TABLE_BYTES = 1 << 20  # of a table that is slow to compute, such as the sines of all positions


class Origin(IntEnum):
    """The most that a fixed value depends on."""

    NOTHING = 0  # as a fill or a causal mask, which kernels make for less than reading it costs
    CONSTANTS = 1
    PARAMETERS = 2


class Fixed:
    def __init__(self, module: Operation):
        self.ops: dict[Operation, int] = {}  # each comes after those that it needs
        self.origins: dict[Value, Origin] = {}
        self._spent: dict[Any, int] = {}  # bytes that are kept in place of each weight
        for op in module.walk():
            self.add(op)

    @property
    def has_weights(self) -> bool:
        return any(self.origins.values())

    def add(self, op: Operation) -> None:
        """Notes the op, if it is fixed."""
        if not all(value in self.origins for value in op.operands) or not _can_move(op):
            return
        if all(value in self.origins for value in op.captures()):
            origins = [self.origins[value] for value in (*op.operands, *op.captures())]
            if weight_of(op.results[0]) is not None:
                origins = [Origin.PARAMETERS if op.name == CONSTANT else Origin.CONSTANTS]
            self.ops[op] = len(self.ops)
            self.origins.update(dict.fromkeys(op.results, max(origins, default=Origin.NOTHING)))

    def hoist(
        self, value: Value, is_factor: bool = False, at_any_size: bool = False
    ) -> Value | None:
        """Replaces the value by a weight of its own, unless that would cost memory or time."""
        if not isinstance(value.type, TensorType) or not value.op or weight_of(value) is not None:
            return None
        if not self.origins.get(value):
            return None
        ops, weights = self._needed_for(value)
        if all(op.name in _RESHAPES for op in ops) and weights[0].made_by(CONSTANT):
            new = weight_of(weights[0]).retyped(value.type)
        elif not is_factor and all(op.name in (*_RESHAPES, "tensor.extract_slice") for op in ops):
            return None  # a view costs nothing, but a factor may be packed
        elif at_any_size or self._affords(value, ops, weights):

            def body(e: Emitter, *arguments: Value) -> Value:
                copies = dict(zip(weights, arguments))
                for op in ops:
                    e.insert(op.clone(copies))
                return copies[value]

            new = computed(list(map(weight_of, weights)), body)
        else:
            return None
        twin = Builder.before(value.op).op(CONSTANT, [], [value.type], {"value": new})
        self.add(twin)
        self.origins[twin.result] = self.origins[value]
        value.replace_uses(twin.result)
        return twin.result

    def _needed_for(self, value: Value) -> tuple[list[Operation], list[Value]]:
        """The ops that give it, in order, and the weights that they read."""
        found, pending = {value: None}, [value]
        while pending:
            op = pending.pop().op
            assert op is not None
            pending += (more := [v for v in (*op.operands, *op.captures()) if v not in found])
            found.update(dict.fromkeys(more))
        ops = {v.op for v in found if v.op and weight_of(v) is None}
        weights = [v for v in found if weight_of(v) is not None]
        return sorted(ops, key=self.ops.__getitem__), weights

    def _affords(self, value: Value, ops: list[Operation], weights: list[Value]) -> bool:
        """All that is kept in place of some weights may take as many bytes as they do."""
        size = _bytes(value)
        if size <= _TABLE_BYTES and any(map(_is_slow, ops)):
            return True
        if size > max(map(_bytes, weights)) and not any(op.name in _SLICES for op in ops):
            return False  # a broadcast or a widening
        if size <= min(_SMALL_BYTES, sum(map(_bytes, weights))):
            return True
        left = {_name(v): _bytes(v) - self._spent.get(_name(v), 0) for v in weights}
        if size > sum(left.values()):
            return False
        for name in sorted(left, key=left.__getitem__, reverse=True):
            self._spent[name] = self._spent.get(name, 0) + (taken := min(size, left[name]))
            size -= taken
        return True


def _name(weight: Value) -> Any:
    """The same for all shapes of one parameter."""
    found = weight_of(weight)
    return found.body if isinstance(found, NamedParameter) else found


def _bytes(tensor: Value) -> int:
    return (tensor.shaped.count or 0) * byte_size(tensor.shaped.element)


def _is_slow(op: Operation) -> bool:
    view = structured(op)
    return view is not None and (
        reuses_factors(view) or any(inner.name.startswith("math.") for inner in view.body)
    )


def _can_move(op: Operation) -> bool:
    """Whether it could run at any time. An op that a guard protects must stay below that."""
    if not op.results or not all(map(_is_static, op.results)):
        return False
    if op.name in _SLICES:
        return len(op.operands) == _SLICES[op.name]
    if op.name == "tensor.extract":
        return len(op.operands) == 1
    if op.name == "arith.constant":
        return not isinstance(op.result.type, TensorType) or weight_of(op.result) is not None
    if op.has(Trait.ELEMENTWISE):
        return isinstance(op.results[0].type, FloatType)
    return op.name in (CONSTANT, "tensor.empty", *_RESHAPES) or (op.name in LINALG and op.is_pure)


def _is_static(value: Value) -> bool:
    return not isinstance(value.type, TensorType) or can_be_dense(value.type)
