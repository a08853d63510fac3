"""Calling a compiled program on PyTorch's own memory."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from tilewright import files
from tilewright.backends.function import executable_of
from tilewright.compiler.module_source import ModuleSource
from tilewright.compiler.program import Program
from tilewright.compiler.source import Source, TextSource
from tilewright.errors import ArgumentError, Error
from tilewright.importers.pytorch.graphs import Tensor, is_static
from tilewright.importers.pytorch.numbers import element
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.runtime.executable import KernelTime, Profile
from tilewright.text import print_ir
from tilewright.torch_backend.layouts import Layout
from tilewright.torch_backend.settings import Settings

_times: ContextVar[list[KernelTime] | None] = ContextVar("times", default=None)


@contextmanager
def profile() -> Iterator[list[KernelTime]]:
    """For tests and benchmarks: the kernels of every program that runs inside the block."""
    times: list[KernelTime] = []
    token = _times.set(times)
    try:
        yield times
    finally:
        _times.reset(token)


@dataclass(frozen=True)
class Operand:
    """How one argument becomes an array. Dynamo's guards vouch for its type and its strides."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None = None  # None for a number
    axes: tuple[tuple[int, int], ...] = ()  # sizes that vary: the array's axis and the tensor's
    is_on_gpu: bool = False

    @staticmethod
    def of(dtype: Any, layout: Layout, is_on_gpu: bool) -> Operand:
        shape = tuple(int(size) if is_static(size) else 0 for size in layout.shape)
        order = enumerate(layout.order or ())
        axes = tuple((ours, theirs) for ours, theirs in order if not is_static(layout.shape[ours]))
        return Operand(dtype_of(element(dtype)), shape, axes, is_on_gpu)

    @staticmethod
    def of_number(kind: type) -> Operand:
        return Operand(np.dtype({int: np.int64, float: np.float64, bool: np.bool_}[kind]))

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and not self.axes

    def sizes(self, tensor: Tensor) -> tuple[int, ...]:
        shape = list(self.shape or ())
        for ours, theirs in self.axes:
            shape[ours] = tensor.shape[theirs]
        return tuple(shape)

    def array(self, argument: Any) -> Array:
        """Over the memory of a tensor on the CPU, which it does not keep alive."""
        if self.shape is None:
            return np.array(argument, self.dtype)
        if 0 in (shape := self.sizes(argument)):
            return np.empty(shape, self.dtype)
        described = {
            "version": 3,
            "data": (address_of(argument), False),
            "typestr": f"V{self.dtype.itemsize}",
            "shape": shape,
        }
        return np.asarray(SimpleNamespace(__array_interface__=described)).view(self.dtype)


def address_of(tensor: Tensor) -> int:
    if not (address := int(tensor.data_ptr())) and tensor.numel():
        raise ArgumentError("a tensor of the compiled graph has no memory")
    return address


@dataclass(frozen=True)
class Result:
    dtype: Any  # a torch.dtype, or None for a number
    is_on_gpu: bool


class CompiledGraph:
    def __init__(
        self,
        module: Operation,
        operands: Sequence[Operand],
        results: Sequence[Result],
        settings: Settings,
        weights: Mapping[str, Array],
    ):
        self._source = _source(module, settings)
        program = Program(self._source, settings.options, weights)
        if settings.save_mlir and weights:
            program.save(self._source.file)
        self._executable = executable_of(program["main"])
        self._operands, self._results, self._settings = operands, results, settings
        self._fixed = [i for i, operand in enumerate(operands) if operand.is_fixed]
        self._varying = [i for i, operand in enumerate(operands) if not operand.is_fixed]
        # Weights stay where they are, so the last call's arrays serve again. They hold no data.
        self._last: tuple[list[Any], list[Any]] = [None] * len(self._fixed), [None] * len(operands)

    def run(self, *arguments: Any) -> list[Any]:
        addresses = [arguments[i].data_ptr() for i in self._fixed]
        known, arrays = self._last
        if addresses != known or self._varying:
            arrays = arrays.copy()  # another thread may be using it
            moved = [i for i, now, then in zip(self._fixed, addresses, known) if now != then]
            for i in moved + self._varying:
                arrays[i] = self._array(self._operands[i], arguments[i])
            self._last = addresses, arrays
        try:
            return self._call(arrays, _times.get())
        except Error as error:
            raise self._source.quoted(error) from None

    def _array(self, operand: Operand, argument: Any) -> Any:
        return operand.array(argument)

    def _call(self, arrays: Sequence[Any], times: Profile) -> list[Any]:
        found = self._executable.run(arrays, None, times)
        return [from_host(array, result.dtype) for array, result in zip(found, self._results)]


def from_host(array: Array, dtype: Any) -> Tensor:
    if dtype is None:
        return array.item()
    if array.dtype.isbuiltin != 1:  # one of ml_dtypes, which PyTorch does not know
        array = array.view(f"i{array.itemsize}")
    tensor = torch.from_numpy(array)
    return tensor if tensor.dtype is dtype else tensor.view(dtype)


def _source(module: Operation, settings: Settings) -> Source:
    if settings.save_mlir is None:
        return ModuleSource(module, "<torch.compile>")
    text = print_ir(module, debug_info=True)
    path = settings.save_mlir / f"graph-{hashlib.sha256(text.encode()).hexdigest()[:12]}.mlir"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {path.parent}: {error.strerror}") from None
    files.write_text(path, text)
    return TextSource(text, str(path))
