"""Converting a model's large matrices to a narrow type, as it is saved.

Each load of such a matrix becomes loads of its narrow parts, and one op that dequantises them. So
the saved program is ordinary MLIR, and says all that there is to know about the format.
"""

from __future__ import annotations

from collections.abc import Callable

from tilewright.build.bodies import is_elementwise
from tilewright.build.emitter import Emitter
from tilewright.build.tensors import cast
from tilewright.compiler.quantising import formats
from tilewright.compiler.quantising.encoding import Axes
from tilewright.compiler.quantising.roles import Role, roles_of
from tilewright.compiler.quantising.summary import Conversion, Outcome
from tilewright.compiler.quantising.tensors import LargeTensor, large_tensors
from tilewright.dialects import parameters
from tilewright.dialects.structured import structured
from tilewright.ir import Builder, Operation, Value, symbols
from tilewright.ir.attributes import SymbolRef
from tilewright.ir.dtypes import Array
from tilewright.ir.types import TensorType


def convert(
    module: Operation, arrays: dict[str, Array], weights: str, rest: Callable[[], None]
) -> Conversion:
    """Changes the module, and `arrays`, which has its parameters by key.

    `rest` frees the memory of the arrays that have been read.
    """
    formats.require_known(weights)
    tensors = large_tensors(module, arrays)
    inline = sum(x.array.nbytes for x in tensors if x.key is None)
    before = inline + sum(array.nbytes for array in arrays.values())
    roles = roles_of(module, [x for x in tensors if not x.obstacle])
    taken, outcomes = {*arrays, *symbols.symbol_table(module)}, []
    for tensor in tensors:
        role = roles.get(tensor) or Role(obstacle=tensor.obstacle)
        outcomes.append(_converted(module, tensor, role, weights, arrays, taken))
        rest()
    after = before - sum(x.bytes_before - x.bytes_after for x in outcomes)
    return Conversion(weights, before, after, tuple(outcomes))


def _converted(
    module: Operation,
    tensor: LargeTensor,
    role: Role,
    weights: str,
    arrays: dict[str, Array],
    taken: set[str],
) -> Outcome:
    array = tensor.array
    try:
        if role.obstacle:
            raise formats.Unsuited(role.obstacle)
        found = formats.encoded(weights, array, role)
    except formats.Unsuited as reason:
        return Outcome(tensor.name, None, array.nbytes, array.nbytes, note=str(reason))
    format, parts, meter = found.format, found.parts, found.meter
    for definition in tensor.definitions:
        taken.discard(definition.attributes["sym_name"])
    if tensor.key is not None:
        taken.discard(tensor.key)
        del arrays[tensor.key]
    stem = tensor.name
    while any(stem + suffix in taken for suffix in parts):
        stem += "_"
    types = {}
    for (suffix, part), element in zip(parts.items(), format.elements, strict=True):
        key = stem + suffix
        arrays[key], types[key] = part, TensorType(part.shape, element)
        _define(module, tensor, key, types[key])
    taken.update(types)
    for load in tensor.loads:
        _dequantise(load, tensor.type, types, format, role.depth)
    for definition in tensor.definitions:
        definition.erase()
    size = sum(part.nbytes for part in parts.values())
    return Outcome(
        tensor.name, format.name, array.nbytes, size, meter.error, meter.norm, found.note
    )


def _define(module: Operation, tensor: LargeTensor, key: str, type: TensorType) -> None:
    """A global that is named as its parameter is."""
    attributes = {"sym_name": key, "sym_visibility": "private", "type": type}
    value = parameters.named(tensor.scope, key, type)
    old = (*tensor.definitions, *tensor.loads)[0]
    holder = next(op for op in (old, *old.ancestors()) if op.parent is module)
    b = Builder(module.body, holder, old.location)
    b.op("util.global", attributes={**attributes, "initial_value": value})


def _dequantise(
    load: Operation,
    type: TensorType,
    parts: dict[str, TensorType],
    format: formats.Format,
    depth: Axes,
) -> None:
    e, last = Emitter.before(load), _widening(load.result) or load
    loaded = [
        e.op("util.global.load", [], [part], {"global": SymbolRef(key)}).result
        for key, part in parts.items()
    ]
    value = format.dequantise(e, loaded, type.with_element(last.result.shaped.element), depth)
    operands = [operand.op for operand in last.operands if operand.op]
    last.replace_with([cast(e, value, last.result.type)])
    for op in operands:
        if op.is_dead:
            op.erase()


def _widening(value: Value) -> Operation | None:
    """The value's only user, if that just widens it, as in a model that was converted to bf16.

    Dequantising straight to the wider type saves a second rounding.
    """
    view = structured(next(iter(value.users))) if len(value.users) == 1 else None
    if not view or view.inputs != (value,) or not is_elementwise(view):
        return None
    widened = view.body.terminator.operands[0].made_by("arith.extf")
    is_plain = widened and widened.operands[0] is view.body.arguments[0]
    return view.op if is_plain and view.maps[0] == view.maps[1] else None
