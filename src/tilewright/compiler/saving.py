"""Saving a program as MLIR and safetensors.

Two files cannot be replaced at once. So both get the same stamp, which is a hash of the MLIR, and
the weights are replaced first: weights whose stamp is not that of the MLIR beside them are refused.
Where the stamp is the same, the old MLIR is the new one.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import numpy as np

from tilewright import files
from tilewright.compiler.module_source import printed
from tilewright.compiler.source import weights_beside
from tilewright.compiler.weights import Weights
from tilewright.dialects import global_access, global_values, parameters
from tilewright.dialects.parameters import STAMP, NamedParameter
from tilewright.errors import ArgumentError, Error
from tilewright.importers.table import IMPORTERS
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, Attribute, DenseElements, array_of, element_attribute
from tilewright.ir.dtypes import Array, byte_pieces
from tilewright.ir.types import ShapedType, TensorType, Type, element_of
from tilewright.runtime.parameters import weight_files
from tilewright.text.blobs import restored

if TYPE_CHECKING:
    from tilewright.compiler.quantising.summary import Conversion

_UNSTAMPED = "?" * 32
_SCOPE = "model"


def require_place(path: str | os.PathLike[str]) -> None:
    """Raises where a program could not be saved so, before any long work is done."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a program is saved to a path, not to a {type(path).__name__}")
    name, suffixes = files.argument_text(path), (".safetensors", *(x.suffix for x in IMPORTERS))
    if name.lower().endswith(suffixes):
        raise ArgumentError(f"cannot save MLIR as {name}; end the name with .mlir")
    if not os.path.basename(name) or (os.path.exists(path) and not os.path.isfile(path)):
        raise ArgumentError(f"cannot write {name}: it must be a file, such as model.mlir")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise ArgumentError(f"cannot write {name}: its folder does not exist")


def save(
    module: Operation,
    weights: Weights,
    state: Mapping[str, Array],
    path: str | os.PathLike[str],
    format: str | None = None,
) -> Conversion | None:
    """It changes `module`, which is as its source gave it. `state` is from `Globals.saved`.

    With a `format`, the large matrices are converted to that.
    """
    require_place(path)
    arrays, beside = _arrays_of(module, weights, state), weights_beside(path)
    module.attributes.pop(STAMP, None)
    conversion = None
    if format is not None:
        from tilewright.compiler import quantising  # it loads the passes

        if os.path.realpath(beside) in weights.files:
            raise ArgumentError(
                f"saving {files.argument_text(path)} in {format} would replace the weights that it "
                "is converted from; choose another name"
            )
        _require_replaceable(beside, {}, has_program=False)
        conversion = quantising.convert(module, arrays, format, weights.snapshot.rest)
    if arrays:
        _require_replaceable(beside, arrays, has_program=os.path.exists(path))
        module.attributes[STAMP] = _UNSTAMPED
    text, blobs = printed(module)
    stamp = hashlib.sha256(text.encode("utf-8", "surrogateescape")).hexdigest()[: len(_UNSTAMPED)]
    text = text.replace(f'{STAMP} = "{_UNSTAMPED}"', f'{STAMP} = "{stamp}"', 1)
    with files.atomic_writer(path) as stream:
        stream.writelines(x.encode("utf-8", "surrogateescape") for x in restored(text, blobs))
        stream.flush()
        os.fsync(stream.fileno())  # so that only the two renamings are left to fail
        if arrays:
            weight_files.write(beside, arrays, {STAMP: stamp})
    return conversion


def save_text(module: Operation, path: str | os.PathLike[str]) -> None:
    """Only the MLIR. It goes on naming its weights, and keeps their stamp."""
    with files.atomic_writer(path) as stream:
        stream.writelines(x.encode("utf-8", "surrogateescape") for x in restored(*printed(module)))


def _require_replaceable(path: str, arrays: Mapping[str, Array], has_program: bool) -> None:
    """A model's own folder often has a model.safetensors, which may be the only copy."""
    if not os.path.exists(path):
        return
    is_safe = has_program
    with suppress(Error), closing(weight_files.WeightFile(path)) as old:
        is_safe = STAMP in old.metadata or (has_program and old.entries.keys() <= arrays.keys())
    if not is_safe:
        raise ArgumentError(
            f"saving would replace {files.argument_text(path)}, which Tilewright did not write; "
            "choose another name, or remove that file"
        )


def _arrays_of(module: Operation, weights: Weights, state: Mapping[str, Array]) -> dict[str, Array]:
    """By key. The module is made to name them, and to start from `state`."""
    changed, own = _changed(module, weights, state), symbols.symbol_table(module)
    if any(flag.all() for name, flag in state.items() if name not in own):
        for op in [op for op in module.children() if op.name == global_values.INITIALIZER]:
            op.erase()  # it has run, and would overwrite what has been stored since
    arrays: dict[str, Array] = {}
    keys: dict[tuple[str, str], str] = {}
    for op, old in list(parameters.uses(module)):
        if op in changed:
            continue
        name, whole = (old.scope, old.key), weights.snapshot.arrays[old.scope, old.key]
        if weight_files.can_hold(whole.dtype):
            keys[name] = keys.get(name) or _added(arrays, old.key, whole)
            new: Attribute = old if keys[name] == old.key else old.renamed(keys[name])
        else:
            new = _spelled(weights.parameter(old), old.type)
        op.attributes.update({key: new for key, value in op.attributes.items() if value is old})
    for op, array in changed.items():
        _start_from(op, array, arrays)
    return arrays


def _changed(
    module: Operation, weights: Weights, values: Mapping[str, Array]
) -> dict[Operation, Array]:
    """The globals that no longer hold what they started as."""
    found = {}
    for op in global_access.variables(module):
        if (array := values.get(op.attributes["sym_name"])) is None:
            continue
        start: Attribute = op.attributes.get(_value_key(op))
        if isinstance(start, NamedParameter):
            first = weights.parameter(start)
        elif start is UNIT or (
            op.name != "memref.global" and global_values.initial_value(op) is None
        ):
            first = np.broadcast_to(np.zeros((), array.dtype), array.shape)
        else:
            first = array_of(start)
        if first.shape != array.shape or _digest(first) != _digest(array):
            found[op] = array
    return found


def _digest(array: Array) -> bytes:
    digest = hashlib.sha256()
    for piece in byte_pieces(array):
        digest.update(piece)
    return digest.digest()


def _value_key(definition: Operation) -> str:
    return "value" if definition.name == "ml_program.global" else "initial_value"


def _start_from(definition: Operation, array: Array, arrays: dict[str, Array]) -> None:
    type, old = definition.attributes["type"], definition.attributes.get(_value_key(definition))
    if isinstance(type, ShapedType):
        is_static = isinstance(type, TensorType) and type.static_shape is not None
        type = type if is_static else TensorType(array.shape, element_of(type))
    if definition.name == "memref.global" or not weight_files.can_hold(array.dtype):
        value = _spelled(array, type)
    elif isinstance(old, NamedParameter):
        value = parameters.named(old.scope, _added(arrays, old.key, array), type, name=old.name)
    else:
        value = parameters.named(
            _SCOPE, _added(arrays, definition.attributes["sym_name"], array), type
        )
    definition.attributes[_value_key(definition)] = value


def _spelled(array: Array, type: Type) -> Attribute:
    """A constant in the MLIR itself, where there can be no parameter."""
    if isinstance(type, TensorType):
        return DenseElements(type, array)
    return element_attribute(array, type)


def _added(arrays: dict[str, Array], wanted: str, array: Array) -> str:
    """Its key. One file has no scopes, and holds only keys that are Unicode."""
    key = wanted.encode("utf-8", "replace").decode() or "_"
    while key in arrays or key == "__metadata__":
        key += "_"
    arrays[key] = array
    return key
