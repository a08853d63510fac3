"""The `options` of `torch.compile`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.symbolic_convert import tls

from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.errors import ArgumentError
from tilewright.runtime.resources import usable_cores

_NAMES = ("target", "threads", "chip", "specialize", "freeze", "save_mlir")
_TARGETS = ("cpu", "cuda", "cuda-emulator")


@dataclass(frozen=True)
class Settings:
    options: Options
    specialize: bool  # a program for each set of sizes, even where one could serve them all
    freeze: bool
    save_mlir: Path | None
    falls_back: bool  # whether an op that we lack runs in eager PyTorch
    gpu: Any  # the torch.device of the graph's tensors that are not on the CPU, or None

    @staticmethod
    def of(given: Mapping[str, Any], gpu: Any) -> Settings:
        for name in given:
            if name not in _NAMES:
                raise ArgumentError(f"unknown option {name!r}; choose from {', '.join(_NAMES)}")
        target, threads, chip, specialize, freeze, folder = map(given.get, _NAMES)
        for name in ("specialize", "freeze"):
            if not isinstance(given.get(name), bool | None):
                raise ArgumentError(f"{name} must be True or False, not {given[name]!r}")
        if not isinstance(folder, str | os.PathLike | None):
            raise ArgumentError(f"save_mlir must be the path of a folder, not {folder!r}")
        if threads is None:  # PyTorch's own default knows nothing of a container's quota
            threads = min(torch.get_num_threads(), usable_cores())
        if target is None:
            target = "cpu" if gpu is None else "cuda"
        if target not in (allowed := _TARGETS if gpu is None else ("cuda",)):
            place = "the CPU" if gpu is None else f"'{gpu}'"
            raise ArgumentError(
                f"the target for tensors on {place} must be {' or '.join(allowed)}, not {target!r}"
            )
        options = Options(target, chip, threads)
        if gpu is not None:
            from tilewright.backends.cuda.backend import OnDevice
            from tilewright.gpu.driver import open_device

            options = OnDevice(target, chip, threads, device=open_device(gpu.index))
        backend_for(options)  # which checks the chip now, and not at the first call
        path = None if folder is None else Path(folder)
        return Settings(options, bool(specialize), bool(freeze), path, not _wants_one_graph(), gpu)

    @property
    def has_device(self) -> bool:
        """Whether kernels run on a GPU, or on the emulator."""
        return self.options.target != "cpu"

    def is_on_gpu(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x.device == self.gpu


def _wants_one_graph() -> bool:
    """Dynamo tells no backend of `fullgraph=True`, but its translator is still at work."""
    translator = getattr(tls, "current_tx", None)
    return translator is None or bool(translator.one_graph or translator.error_on_graph_break)
