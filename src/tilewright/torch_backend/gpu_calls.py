"""Calling a compiled program on a GPU's tensors, as one of PyTorch's own ops.

It runs on PyTorch's current stream, and its results are in PyTorch's memory. So nothing needs to be
kept alive or waited for, and a CUDA graph can capture it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tilewright.backends.cuda.host.launcher import DeviceExecutable
from tilewright.gpu.device import DeviceArray, row_major
from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.numbers import element
from tilewright.ir.dtypes import dtype_of
from tilewright.runtime.executable import Profile
from tilewright.torch_backend.calls import CompiledGraph, Operand, address_of, from_host


class GpuGraph(CompiledGraph):
    _executable: DeviceExecutable

    def _array(self, operand: Operand, argument: Any) -> Any:
        if not operand.is_on_gpu:
            return operand.array(argument)
        return self._over(address_of(argument), operand.sizes(argument), operand.dtype)

    def _over(self, address: int, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        return DeviceArray(self._executable.device, address, shape, dtype, row_major(shape), None)

    def _call(self, arrays: Sequence[Any], times: Profile) -> list[Any]:
        executable, gpu = self._executable, self._settings.gpu
        tensors: list[Tensor | None] = [None] * len(self._results)
        offered: list[DeviceArray | None] = [None] * len(self._results)
        for number, shape in executable.result_shapes(arrays).items():
            if (result := self._results[number]).is_on_gpu:
                tensors[number] = tensor = torch.empty(shape, dtype=result.dtype, device=gpu)
                dtype = dtype_of(element(result.dtype))
                offered[number] = self._over(tensor.data_ptr(), shape, dtype)
        stream = torch._C._cuda_getCurrentRawStream(gpu.index)
        for number, array in enumerate(executable.queue(arrays, offered, stream, times)):
            if not (result := self._results[number]).is_on_gpu:
                tensors[number] = from_host(array.numpy(), result.dtype)
            elif tensors[number] is None:  # only the program knew its shape
                tensors[number] = tensor = torch.empty(array.shape, dtype=result.dtype, device=gpu)
                array.device.copy(tensor.data_ptr(), array.address, array.nbytes, stream)
        return tensors
