"""Reads an ONNX file, and the files beside it that hold its large tensors."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from tilewright import files
from tilewright.errors import ArgumentError
from tilewright.importers.onnx import numbers
from tilewright.ir.dtypes import Array
from tilewright.ir.types import bit_width


@dataclass(frozen=True)
class Model:
    proto: Any
    name: str  # for messages
    path: Path | None = None

    def array(self, tensor: Any) -> Array:
        dtype, shape = numbers.dtype_of_code(tensor.data_type), tuple(tensor.dims)
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return np.asarray(numpy_helper.to_array(tensor), dtype)
            bits = 8 if dtype == numbers.BOOL else bit_width(numbers.element(dtype))
            data = self._external(tensor, (math.prod(shape) * bits + 7) // 8)
            if bits >= 8:
                return data.view(dtype).reshape(shape)
            packed = onnx.TensorProto(
                data_type=tensor.data_type, dims=shape, raw_data=data.tobytes()
            )
            return np.asarray(numpy_helper.to_array(packed), dtype)
        except ArgumentError:
            raise
        except (ValueError, TypeError) as error:
            raise self.damaged(
                f"the tensor '{tensor.name}' does not fit its shape: {error}"
            ) from None

    def damaged(self, reason: str) -> ArgumentError:
        return ArgumentError(f"cannot read {self.name}: {reason}")

    def _external(self, tensor: Any, length: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
        about = f"the tensor '{tensor.name}' is stored in {location!r}"
        if self.path is None:
            raise self.damaged(f"{about}; give the model's path, so that this can be found")
        # A download cache links both the model and its data into one other folder.
        path = Path(os.path.realpath(self.path.parent / location))
        is_inside = (
            path.is_relative_to(self.path.parent.resolve())
            or path.parent == self.path.resolve().parent
        )
        if not is_inside or Path(location).is_absolute() or ".." in Path(location).parts:
            raise self.damaged(f"{about}, which is outside the model's folder")
        if not path.is_file():
            raise self.damaged(f"{about}, which is missing; it belongs beside the model")
        if offset < 0 or offset + length > path.stat().st_size:
            raise self.damaged(f"{about}, which is too short; was its download cut off?")
        with files.reader(path) as stream:
            return np.fromfile(stream, np.uint8, length, offset=offset)


def load(stream: IO[bytes], file: str) -> Model:
    data, name = stream.read(), getattr(stream, "name", None)
    path = (
        Path(os.fsdecode(name)) if isinstance(name, str | bytes) and os.path.isfile(name) else None
    )
    model = Model(onnx.ModelProto(), file, path)
    if data.startswith(b"version https://git-lfs"):
        raise model.damaged("it is only a pointer of Git LFS; fetch the file with `git lfs pull`")
    try:
        model.proto.ParseFromString(data)
    except DecodeError:
        raise model.damaged("it is cut off, or damaged, or no ONNX model") from None
    if not all(isinstance(name, str) for name in _names(model.proto.graph)):
        raise model.damaged("it is damaged: a name in it is not UTF-8")
    return model


def _names(graph: Any) -> Iterator[str | bytes]:
    """Protobuf gives bytes for a string that it cannot decode."""
    for each in (*graph.input, *graph.output, *graph.initializer):
        yield each.name
    yield from (dim.dim_param for each in graph.input for dim in each.type.tensor_type.shape.dim)
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        for attribute in node.attribute:
            yield attribute.name
            yield from _names(attribute.g) if attribute.HasField("g") else ()
