"""The forms that ops had in operator sets 7 to 12, as their newer ones.

The library's version converter cannot stand in for this. It changes where Resize and Upsample
read their pixels, and gives invalid nodes for Pad.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import FLOAT
from tilewright.importers.onnx.ops.resizing import BY_SCALE
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor

# By op: the operator set in which these attributes became its later inputs.
_BECAME_INPUTS = {
    "Clip": (11, "min max"),
    "Pad": (11, "pads value"),
    "Slice": (10, "starts ends axes"),
    "Split": (13, "split"),
    "Squeeze": (13, "axes"),
    "Unsqueeze": (13, "axes"),
}


def _with_inputs(name: str, moved: Sequence[str], n: Node, x: Tensor, **attributes: Any) -> Any:
    inputs = [attributes.pop(each, None) for each in moved]
    return n.op(name, x, *inputs, **attributes)


for _name, (_opset, _moved) in _BECAME_INPUTS.items():
    lowers(_name, before=_opset)(partial(_with_inputs, _name, _moved.split()))
lowers("TopK", before=10)(lambda n, x, k, axis: n.op("TopK", x, [k], axis=axis))
lowers("Dropout", before=12)(lambda n, x, ratio: n.op("Dropout", x, None, None))


def _on_rows(name: str, n: Node, x: Tensor, axis: int) -> Any:
    """All axes from `axis` on were one row."""
    if x.axis(axis) == x.rank - 1:
        return n.op(name, x)
    return n.reshape(n.op(name, n.op("Flatten", x, axis=axis)), x.shape)


for _name in ("Softmax", "LogSoftmax", "Hardmax"):
    lowers(_name, before=13)(partial(_on_rows, _name))


@lowers("Resize", before=11)
@lowers("Upsample")
def _upsample(
    n: Node, x: Tensor, given: Tensor | None = None, *, mode: str, scales: Sequence[float] = ()
) -> Any:
    """The specification leaves open where it reads, so this follows ONNX Runtime."""
    return n.op(
        "Resize",
        x,
        None,
        given or Tensor.listing(n.scope, scales, FLOAT),
        None,
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode=BY_SCALE,
    )


@lowers("BatchNormalization", before=9)
def _batch_norm(n: Node, *inputs: Tensor, spatial: int, **attributes: Any) -> Any:
    if not spatial and inputs[1].rank > 1:
        raise UnsupportedError("statistics for each pixel are not supported")
    return n.op("BatchNormalization", *inputs, **attributes)


@lowers("Scan", before=9)
def _scan(*_: Any, **__: Any) -> None:
    raise UnsupportedError("it needs operator set 9 or later")
