"""Finding a module's large weights, whether they are parameters or inline constants."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tilewright.dialects import global_access, global_values
from tilewright.dialects.parameters import CONSTANT, NamedParameter
from tilewright.dialects.structured import structured
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import Attribute, DenseElements, DenseResource, array_of
from tilewright.ir.dtypes import Array
from tilewright.ir.types import FloatType, TensorType

_LARGE = 4096  # elements
_CONSTANTS = (CONSTANT, "flow.tensor.dynamic_constant", "arith.constant", "stablehlo.constant")


@dataclass(eq=False)
class LargeTensor:
    name: str
    key: str | None  # None if it is an inline constant
    scope: str
    type: TensorType
    array: Array
    definitions: list[Operation] = field(default_factory=list)  # the globals that hold it
    loads: list[Operation] = field(default_factory=list)  # the ops that give it to a function
    obstacle: str = ""  # why it cannot be converted, however it is used


def large_tensors(module: Operation, arrays: Mapping[str, Array]) -> list[LargeTensor]:
    """Those with at least two axes, in the module's order. `arrays` has its parameters."""
    found: dict[object, LargeTensor] = {}
    loads, changing = _loads(module), set(global_access.variables(module))
    references = Counter(reference.name for reference in symbols.references(module))
    for op in module.walk():
        value = op.attributes.get("initial_value", op.attributes.get("value"))
        identity = value.key if isinstance(value, NamedParameter) else value
        if not (new := _tensor(op, value, arrays, len(found))):
            continue
        tensor = found.setdefault(identity, new)
        own, is_plain = [op], op.name in _CONSTANTS
        if op.name in global_values.GLOBALS:
            tensor.definitions.append(op)
            own = loads[op]
            is_plain = op.parent is module and len(own) == references[op.attributes["sym_name"]]
        tensor.loads += own
        if op in changing or "is_mutable" in op.attributes:
            tensor.obstacle = "the program may change it"
        elif isinstance(value, NamedParameter) and value.offset is not None:
            tensor.obstacle = "parameters are parts of it"
        elif not isinstance(element := tensor.type.element, FloatType) or element.width < 16:
            tensor.obstacle = f"its elements are {element}"
        elif not is_plain or not all(_can_dequantise(load, module) for load in own):
            tensor.obstacle = "it is not loaded as a plain tensor"
    return list(found.values())


def _tensor(
    op: Operation, value: Attribute, arrays: Mapping[str, Array], number: int
) -> LargeTensor | None:
    if isinstance(value, NamedParameter):
        array = arrays[value.key]
        is_large = array.size >= _LARGE and (array.ndim > 1 or value.offset is not None)
        type = TensorType(array.shape, value.tensor.element)
        return LargeTensor(value.key, value.key, value.scope, type, array) if is_large else None
    is_spelled = isinstance(value, DenseElements) and not value.is_splat
    if not (is_spelled or (isinstance(value, DenseResource) and value.resource.data is not None)):
        return None
    if not isinstance(value.type, TensorType) or value.type.rank < 2:
        return None
    if (array := array_of(value)).size < _LARGE:
        return None
    name = op.attributes.get("sym_name", f"constant{number}").encode("utf-8", "replace").decode()
    return LargeTensor(name, None, "model", TensorType(array.shape, value.type.element), array)


def _loads(module: Operation) -> dict[Operation, list[Operation]]:
    """Of each global."""
    found = defaultdict(list)
    with symbols.frozen_symbols():
        for op in module.walk():
            if op.name in global_values.LOADS:
                found[global_values.global_of(op)].append(op)
    return found


def _can_dequantise(load: Operation, module: Operation) -> bool:
    """Whether a load of one of the module's globals, and a generic, could take its place."""
    holders = [op for op in load.ancestors() if op is not module]
    return not any(op.has(Trait.SYMBOL_TABLE) or structured(op) for op in holders)
