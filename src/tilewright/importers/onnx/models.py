"""An ONNX model as a module whose weights are parameters."""

from __future__ import annotations

from typing import Any

import onnx

from tilewright.build.values import equal
from tilewright.errors import UnsupportedError
from tilewright.importers.imported import Imported
from tilewright.importers.main import Main
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.files import Model
from tilewright.importers.onnx.graphs import Walker, free_inputs, opsets_of
from tilewright.importers.onnx.sizes import Scope, Size
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir import Value
from tilewright.ir.types import TensorType

_NO_NAMES = ("", "?", "*", "-1", "none")  # which exporters write for any size that is dynamic


def import_model(given: Any) -> Imported:
    model = given if isinstance(given, Model) else Model(given, "the model")
    if not model.proto.graph.output or not model.proto.opset_import:
        raise model.damaged("it is cut off, or empty, or no ONNX model")
    if (opset := opsets_of(model.proto).get("", 0)) > onnx.defs.onnx_opset_version():
        raise model.damaged(
            f"its operator set {opset} is newer than the onnx package; upgrade that"
        )
    graph = model.proto.graph
    main, named = Main(), dict[str, Size]()
    walker = Walker(model, main)
    inputs = [_argument(main, walker.scope, each, named) for each in free_inputs(graph)]
    names = [each.name for each in graph.output]
    results = [_result(main, *pair) for pair in zip(names, walker.run(graph, inputs, {}))]
    return Imported(main.finish(results, names), walker.parameters)


def _argument(main: Main, scope: Scope, given: Any, named: dict[str, Size]) -> Tensor:
    """Sizes that have one name are one size."""
    type = given.type.tensor_type
    if not type.HasField("shape"):
        reason = "has no known rank" if given.type.HasField("tensor_type") else "is no tensor"
        raise UnsupportedError(f"the input '{given.name}' {reason}")
    try:
        dtype = numbers.dtype_of_code(type.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"the input '{given.name}': {error.message}") from None
    static = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None
        for d in type.shape.dim
    )
    value = main.argument(TensorType(static, numbers.element(dtype)), given.name)
    shape = []
    for axis, (size, dim) in enumerate(zip(main.e.sizes(value), type.shape.dim)):
        own, is_named = scope.unknown(size), dim.dim_param.lower() not in _NO_NAMES
        if is_named and named.setdefault(dim.dim_param, own) != own:
            own = named[dim.dim_param]
            label = f"{given.name} has size", f"in dimension {axis}, but {dim.dim_param} is"
            message = "{} {{}} {} {{}}".format(*(text.replace("{", "(") for text in label))
            main.e.require(equal(size, scope.index(own)), message, size, scope.index(own))
        shape.append(own)
    return Tensor.of(scope, value, shape, dtype)


def _result(main: Main, name: str, found: Any) -> Value:
    if not isinstance(found, Tensor):
        raise UnsupportedError(f"the output '{name}' is no tensor")
    is_unsigned = found.dtype != numbers.BOOL and numbers.is_unsigned(found.dtype)
    return main.unsigned(found.value) if is_unsigned else found.value
