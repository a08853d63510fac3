"""A GPU's tensors as the CPU's: the IR has no devices, and lowerings assume that one."""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    FakeTensor,
    in_kernel_invocation_manager,
    unset_fake_temporarily,
)
from torch.utils._python_dispatch import _disable_current_modes

_CPU = torch.device("cpu")


class Twins:
    def __init__(self, mode: Any):
        """`mode` is that of the fake tensors."""
        self._mode = mode
        self._made: dict[int, tuple[Any, Any]] = {}  # each with its original, and so that one's id

    def __call__(self, x: Any) -> Any:
        """Of a device, a tensor, or a list of them. A tensor's twin is always the same one."""
        if isinstance(x, list | tuple):
            twins = list(map(self, x))
            return x if all(a is b for a, b in zip(x, twins)) else twins
        if isinstance(x, torch.device):
            return _CPU if x.type == "cuda" else x
        if isinstance(x, FakeTensor):
            is_on_gpu = x.fake_device.type == "cuda"
        else:
            is_on_gpu = isinstance(x, torch.Tensor) and x.is_cuda
        if not is_on_gpu:
            return x
        if id(x) not in self._made:
            self._made[id(x)] = x, self._twin(x)
        return self._made[id(x)][1]

    def _twin(self, x: Any) -> Any:
        with unset_fake_temporarily(), _disable_current_modes():
            if not isinstance(x, FakeTensor):
                return x.cpu()
            with in_kernel_invocation_manager(x.fake_mode):
                same_view = x.detach()
            return FakeTensor(self._mode, same_view, _CPU)
