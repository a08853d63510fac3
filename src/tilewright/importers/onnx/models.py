"""An ONNX model as a module whose weights are parameters."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import onnx
from onnx import helper, version_converter

from tilewright.build.values import equal
from tilewright.errors import UnsupportedError
from tilewright.importers.imported import Imported
from tilewright.importers.main import Main
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.files import Model
from tilewright.importers.onnx.graphs import Walker, free_inputs, opsets_of
from tilewright.importers.onnx.sizes import Scope, Size
from tilewright.importers.onnx.tensors import MOST_LISTED, Tensor
from tilewright.ir import Value
from tilewright.ir.types import TensorType

OLDEST_OPSET = 13


def import_model(given: Any) -> Imported:
    model = given if isinstance(given, Model) else Model(given, "the model")
    if not model.proto.graph.output or not model.proto.opset_import:
        raise model.damaged("it is cut off, or empty, or no ONNX model")
    if (opset := opsets_of(model.proto).get("", OLDEST_OPSET)) > onnx.defs.onnx_opset_version():
        raise model.damaged(
            f"its operator set {opset} is newer than the onnx package; upgrade that"
        )
    graph = model.proto.graph if opset >= OLDEST_OPSET else (model := _upgraded(model)).proto.graph
    main, named = Main(), dict[str, Size]()
    walker = Walker(model, main)
    inputs = [_argument(main, walker.scope, each, named) for each in free_inputs(graph)]
    names = [each.name for each in graph.output]
    results = [_result(main, *pair) for pair in zip(names, walker.run(graph, inputs, {}))]
    return Imported(main.finish(results, names), walker.parameters)


def _upgraded(model: Model) -> Model:
    """The converter copies all that it is given, so the weights stand in as inputs meanwhile."""
    old, graph = model.proto, model.proto.graph
    if opsets_of(old)[""] < 9 and any(node.op_type == "Scan" for node in graph.node):
        raise UnsupportedError(
            "Scan needs operator set 9 or later"
        )  # the converter drops its batch
    listed = {each.name for each in graph.input}
    is_weight = {
        each.name: each.ByteSize() > 16 * MOST_LISTED or bool(each.external_data)
        for each in graph.initializer
    }
    weights = [each for each in graph.initializer if is_weight[each.name]]
    inputs = [
        helper.make_tensor_value_info(w.name, w.data_type, w.dims)
        for w in graph.initializer
        if w.name not in listed
    ]
    small = [each for each in graph.initializer if not is_weight[each.name]]
    bare = helper.make_graph(graph.node, graph.name, [*graph.input, *inputs], graph.output, small)
    stand_in = helper.make_model(bare, opset_imports=old.opset_import, functions=old.functions)
    try:
        new = version_converter.convert_version(stand_in, OLDEST_OPSET)
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        reason = str(error).rpartition("failed: ")[2]
        message = f"{model.name} cannot be converted to operator set {OLDEST_OPSET}: {reason}"
        raise UnsupportedError(message) from None
    new.graph.initializer.extend(weights)
    return replace(model, proto=new)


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
        own = scope.unknown(size)
        if any(map(str.isalnum, dim.dim_param)) and named.setdefault(dim.dim_param, own) != own:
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
