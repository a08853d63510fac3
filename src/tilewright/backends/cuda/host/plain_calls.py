"""The usual call, in few steps: row-major arrays of ours or of PyTorch's, all on one stream.

A launch takes the driver only a few microseconds, and the general way several times that. All that
is unusual or wrong is left to the general way, which can say why.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from tilewright.backends.cuda.host.launcher import DeviceExecutable
from tilewright.backends.cuda.host.streams import common_stream, stream_handle, wait_if_possible
from tilewright.backends.cuda.host.uploads import on_host
from tilewright.gpu.device import DeviceArray, overlap, row_major
from tilewright.gpu.device_dlpack import CUDA
from tilewright.ir.types import MemRefType, TensorType, shapes_agree
from tilewright.runtime.arguments import Parameter

_REMEMBERED = 256  # shapes of one argument
_NUMBERS = (int, float, bool)
_Shape = tuple[int, ...]


class _Wanted:
    """One argument or result, and the strides of each shape that has fitted it."""

    def __init__(self, parameter: Parameter):
        self.dtype, self._shape, self.adapt = parameter.dtype, parameter.shape, parameter.adapt
        self.is_scalar = not isinstance(parameter.type, TensorType | MemRefType)
        # A complex tensor may be a lazy conjugate, and PyTorch's 4-bit types are not ours.
        is_ordinary = self.dtype.kind in "biuf" or self.dtype.name == "bfloat16"
        self.name_in_torch = self.dtype.name if is_ordinary else ""
        self.strides: dict[_Shape, _Shape] = {}

    def learn(self, shape: _Shape) -> _Shape | None:
        if self.is_scalar or not shapes_agree(self._shape, shape):
            return None
        if len(self.strides) >= _REMEMBERED:
            self.strides.clear()
        self.strides[shape] = strides = row_major(shape)
        return strides


class PlainCalls:
    def __init__(
        self,
        executable: DeviceExecutable,
        inputs: Sequence[Parameter],
        results: Sequence[Parameter],
    ):
        self._device, self._queue = executable.device, executable.queue
        self._result_shapes = executable.result_shapes
        self._inputs, self._results = list(map(_Wanted, inputs)), list(map(_Wanted, results))
        self._memrefs = [n for n, each in enumerate(inputs) if each.is_memref]
        self._tensors = [n for n, each in enumerate(inputs) if isinstance(each.type, TensorType)]
        self._first = min(self._memrefs + self._tensors)
        kind, self._ordinal = self._device.dlpack_device
        self._has_libraries = kind == CUDA

    @staticmethod
    def suit(inputs: Sequence[Parameter]) -> bool:
        """A memref with a layout has further rules."""
        has_arrays = any(isinstance(each.type, TensorType | MemRefType) for each in inputs)
        return has_arrays and not any(getattr(each.type, "layout", None) for each in inputs)

    def call(self, arguments: Sequence[Any], out: Any, stream: Any) -> Sequence[Any] | None:
        """The results, or None if this is not such a call."""
        if stream is not None:
            stream = stream_handle(stream)
        if self._has_libraries:
            try:
                stream = common_stream(self._ordinal, stream)
            except LookupError:
                return None
        if stream is None:
            if type(first := arguments[self._first]) is not DeviceArray:
                return None
            stream = first.stream
        lent: list[DeviceArray] = []
        if (arrays := self._arrays(arguments, self._inputs, stream, lent)) is None:
            return None
        if self._memrefs and not self._are_apart(arrays):
            return None
        if out is None and not lent:
            return self._queue(arrays, (), stream)
        offered: list[DeviceArray] = []
        if out is not None:
            out = out if isinstance(out, tuple | list) else (out,)
            if any(each.is_scalar for each in self._results):
                return None
            offered = self._arrays(out, self._results, stream, lent) or []
            if not offered or not self._are_free(offered, arrays, len(out)):
                return None
        try:
            try:
                results = self._queue(arrays, offered, stream)
            finally:
                if lent:
                    self._hold(lent, stream)
        except KeyboardInterrupt:
            wait_if_possible(self._device, stream)
            raise
        return results if out is None else out

    def _arrays(
        self, values: Sequence[Any], wanted: list[_Wanted], stream: int, lent: list[DeviceArray]
    ) -> list[DeviceArray] | None:
        arrays, device = [], self._device
        for array, each in zip(values, wanted):
            if type(array) in _NUMBERS and each.is_scalar:
                array = on_host(device, each.adapt(array))
            elif type(array) is not DeviceArray:
                if (array := self._of_tensor(array, each, stream)) is None:
                    return None
                lent.append(array)
            elif (
                array.device is not device
                or array.stream != stream
                or array.dtype != each.dtype
                or array.strides != (each.strides.get(array.shape) or each.learn(array.shape))
                or array.address % each.dtype.itemsize
            ):
                return None
            arrays.append(array)
        return arrays

    def _of_tensor(self, value: Any, wanted: _Wanted, stream: int) -> DeviceArray | None:
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor or not self._has_libraries:
            return None
        if (
            not value.is_cuda
            or value.get_device() != self._ordinal
            or value.dtype is not getattr(torch, wanted.name_in_torch, None)
            or value.requires_grad
            or value.is_neg()
        ):
            return None
        try:
            address, shape, is_dense = value.data_ptr(), tuple(value.shape), value.is_contiguous()
        except RuntimeError:  # it is sparse or nested, or has no memory
            return None
        strides = wanted.strides.get(shape) or wanted.learn(shape)
        if strides is None or not is_dense or not address or address % wanted.dtype.itemsize:
            return None
        return DeviceArray(self._device, address, shape, wanted.dtype, strides, value, stream)

    def _are_apart(self, arrays: list[DeviceArray]) -> bool:
        """Whether the memrefs can be written, and no tensor would see that."""
        for memref in self._memrefs:
            if not arrays[memref].writable:
                return False
            for tensor in self._tensors:
                if overlap(arrays[memref], arrays[tensor]):
                    return False
        return True

    def _are_free(self, offered: list[DeviceArray], arrays: list[DeviceArray], given: int) -> bool:
        """Whether kernels can write all the results there."""
        shapes = self._result_shapes(arrays)
        if not given == len(shapes) == len(self._results):
            return False
        busy = arrays.copy()
        for number, array in enumerate(offered):
            if array.shape != shapes[number] or not array.writable:
                return False
            for other in busy:
                if overlap(array, other):
                    return False
            busy.append(array)
        return True

    def _hold(self, lent: list[DeviceArray], stream: int) -> None:
        if not self._device.is_capturing(stream):
            size = 0
            for array in lent:
                size += array.nbytes
            self._device.hold(lent, size, stream)
