"""JAX's `Lowered` and `Exported`, which hold StableHLO. This does not import JAX itself."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tilewright import dialects
from tilewright.dialects import func
from tilewright.errors import Place, UnsupportedError
from tilewright.importers.imported import Imported
from tilewright.ir import Builder, Operation, Value, symbols
from tilewright.ir.attributes import DenseElements, DictAttr
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import (
    F32,
    F64,
    FLOAT_TYPES,
    I1,
    ComplexType,
    FunctionType,
    IntegerType,
    TensorType,
    Type,
)

_ELEMENTS: dict[str, Type] = {
    "bool": I1,
    "complex64": ComplexType(F32),
    "complex128": ComplexType(F64),
    **{type.numpy_name: type for type in FLOAT_TYPES.values()},
    **{f"{u}int{n}": IntegerType(n, u) for u in ("", "u") for n in (2, 4, 8, 16, 32, 64)},
}


def import_lowered(lowered: Any) -> Imported:
    """`jit` drops the arguments that are unused, and may turn closed-over arrays into arguments."""
    module, inner = _read(lowered.as_text(debug_info=True), "<Lowered>"), lowered._lowering
    facts, arrays = inner.compile_args, getattr(inner, "const_args", ())
    if facts.get("mut"):
        raise UnsupportedError("the function changes a jax.Ref; return the new array instead")
    given, kept = facts["all_args_info"].in_avals[len(arrays) :], sorted(facts["kept_var_idx"])
    constants = [arrays[n] for n in kept if n < len(arrays)]
    return _taking(module, given, [n - len(arrays) for n in kept[len(constants) :]], constants)


def import_exported(exported: Any) -> Imported:
    """One that serves several platforms is first told which. It runs its code for the CPU."""
    module, platforms = _read(exported.mlir_module(), "<Exported>"), list(exported.platforms)
    chosen = np.array(platforms.index("cpu") if "cpu" in platforms else 0)
    constants = [chosen] if len(platforms) > 1 else []
    return _taking(module, exported.in_avals, exported.module_kept_var_idx, constants)


def _read(text: str, name: str) -> Operation:
    """Nobody sees the text, so each op's place is its line of Python."""
    module = dialects.parse(text, name)
    for op in module.walk():
        op.location.place = op.location.origin
        for region in op.regions:
            for value in (value for block in region.blocks for value in block.arguments):
                value.location.place = value.location.origin
    functions = func.functions(module)
    for own, function in functions.items():
        if own != "main":
            function.attributes["sym_visibility"] = "private"
    _place_at_calls(functions.pop("main"), None, functions)
    return module


def _place_at_calls(function: Operation, call: Place | None, rest: dict[str, Operation]) -> None:
    """The ops of JAX's own functions have no line, so they take that of the first call."""
    for op in function.walk():
        op.location.place = op.location.place or call
        for reference in symbols.references_of(op):
            if reference.name in rest:
                _place_at_calls(rest.pop(reference.name), op.location.place, rest)


def _type_of(aval: Any) -> TensorType:
    """A random key is passed as its data, and a tangent of integers as booleans."""
    shape = tuple(size if isinstance(size, int) else None for size in aval.shape)
    if generator := getattr(aval.dtype, "_impl", None):
        return TensorType(shape + tuple(generator.key_shape), _ELEMENTS["uint32"])
    return TensorType(shape, _ELEMENTS.get(aval.dtype.name, I1))


def _taking(
    module: Operation, given: Sequence[Any], kept: Collection[int], constants: Sequence[Any]
) -> Imported:
    """Makes @main take all that is `given`. It has `constants`, and then those that are `kept`."""
    main = func.functions(module)["main"]
    body, count = main.body, len(constants)
    if len(body.arguments) != count + len(kept):
        raise UnsupportedError("the function has effects, such as printing, that only JAX can run")
    b = Builder(body, body.first, main.location)
    for argument, array in zip(body.arguments, constants):
        type = argument.shaped
        value = DenseElements(type, np.array(array, dtype_of(type.element)))
        argument.replace_uses(b.value("stablehlo.constant", [], type, value=value))
    own = main.attributes.get("arg_attrs") or [DictAttr()] * len(body.arguments)
    used = dict(zip(kept, zip(body.arguments[count:], own[count:])))
    body.arguments, dictionaries = [], []
    for number, aval in enumerate(given):
        argument, attributes = used.get(number) or (Value(_type_of(aval), body, 0), DictAttr())
        argument.index, name = number, argument.location.layer
        body.arguments.append(argument)
        named = {func.NAME: name} if name else {}
        dictionaries.append(DictAttr.of(dict(attributes.entries) | named))
    types = tuple(value.type for value in body.arguments)
    main.attributes["function_type"] = FunctionType(types, func.function_type(main).results)
    main.attributes["arg_attrs"] = tuple(dictionaries)
    return Imported(module, {})
