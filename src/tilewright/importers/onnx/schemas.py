"""What the onnx package knows of an op: its defaults, which nodes are valid, and its function."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper, shape_inference

from tilewright.errors import UnsupportedError
from tilewright.importers.onnx.tensors import Tensor, type_of

_OLDEST_OPSET = 7
# The schemas give these only in prose. A key is an attribute, of one op or of all.
_CHOICES = {
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "direction": "forward reverse bidirectional",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "padding_mode": "zeros border reflection",
    "reduction": "none add mul max min mean sum",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "BitShift.direction": "LEFT RIGHT",
    "DepthToSpace.mode": "DCR CRD",
    "GridSample.mode": "nearest linear cubic bilinear bicubic",
    "Pad.mode": "constant reflect edge wrap",
    "Resize.coordinate_transformation_mode": """half_pixel half_pixel_symmetric pytorch_half_pixel
        align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize""",
    "Resize.mode": "nearest linear cubic",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "RoiAlign.mode": "avg max",
    "SpaceToDepth.mode": "DCR CRD",
    "TensorScatter.mode": "linear circular",
    "Upsample.mode": "nearest linear bilinear",
}


@cache
def schema_of(name: str, opset: int, domain: str) -> Any:
    if name == "LayerNormalization":  # ONNX Runtime's optimiser wrote it before ONNX had it
        opset = max(opset, 17)
    return defs.get_schema(name, opset, domain) if defs.has(name, opset, domain) else None


def check(schema: Any, node: Any, inputs: Sequence[Any]) -> dict[str, Any]:
    """The library checks the node against its schema and its inputs. Gives those inputs' types."""
    if not schema.domain and schema.since_version < _OLDEST_OPSET:
        later = schema_of(schema.name, _OLDEST_OPSET, "")
        if later.since_version != schema.since_version:
            raise UnsupportedError(
                f"its form before operator set {_OLDEST_OPSET} is not supported; "
                "onnx.version_converter can upgrade the model"
            )
    _check_choices(node)
    tensors = {name: x for name, x in zip(node.input, inputs) if isinstance(x, Tensor)}
    types = {
        name: helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(x.dtype), type_of(x.shape, x.dtype).shape
        )
        for name, x in tensors.items()
    }
    has_graph = any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute)
    is_lax = schema.name == "STFT"  # PyTorch leaves out the signal's last axis
    if not has_graph and not is_lax and all(name in tensors for name in node.input if name):
        try:
            shape_inference.infer_node_outputs(schema, node, types)
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise UnsupportedError(re.sub(r"^\[\w+\] *", "", str(error))) from None
    return types


def function_body(schema: Any, opset: int, node: Any, types: Mapping[str, Any]) -> Any:
    """The function that the library defines the op by, in the version nearest to the model's."""

    def nearest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if versions := schema.function_opset_versions:
        text = schema.get_function_with_opset_version(nearest(versions))
    elif versions := schema.context_dependent_function_opset_versions:
        given = [types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
        text = schema.get_context_dependent_function_with_opset_version(
            nearest(versions), node.SerializeToString(), given
        )
    else:
        return None
    return onnx.FunctionProto.FromString(text) if text else None


def defaults_of(schema: Any) -> list[Any]:
    return [a.default_value for a in schema.attributes.values() if a.default_value.name]


def _check_choices(node: Any) -> None:
    for attribute in node.attribute:
        choices = _CHOICES.get(f"{node.op_type}.{attribute.name}") or _CHOICES.get(attribute.name)
        if choices and (given := attribute.s.decode(errors="replace")) not in choices.split():
            listed = ", ".join(choices.split())
            raise UnsupportedError(f"its {attribute.name} is '{given}', and not one of {listed}")
