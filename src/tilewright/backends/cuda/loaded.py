"""A module on a GPU: its globals and its kernels there, and the host's code that launches them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, cast
from weakref import WeakValueDictionary

import numpy as np

from tilewright.backends.base import CompileModule, Compiler, Options
from tilewright.backends.cuda.function import CudaFunction
from tilewright.backends.cuda.host.launcher import DeviceExecutable, DeviceLauncher
from tilewright.backends.cuda.host.runtime import host_runtime
from tilewright.backends.cuda.ranks import OnWholeArrays
from tilewright.backends.cuda.turns import DeviceTurns
from tilewright.backends.function import executable_of
from tilewright.backends.global_arrays import GlobalArrays, uploading
from tilewright.backends.loaded import LoadedModule
from tilewright.dialects import func, global_access
from tilewright.errors import ArgumentError
from tilewright.gpu.device import Device, DeviceArray, Module
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.executable import Executable
from tilewright.runtime.turns import Turns

if TYPE_CHECKING:
    from tilewright.backends.ranks import SplitFunction


class _DeviceGlobals(GlobalArrays[DeviceArray]):
    def saved(self) -> dict[str, Array]:
        for op in global_access.kept_by_kernels(self._compiler.module()):
            message = (
                "keeps values in a GPU's code, so the program cannot be saved, pickled or copied"
            )
            raise op.error(message, ArgumentError)
        return super().saved()


class DeviceModule(LoadedModule):
    function_class = CudaFunction

    def __init__(
        self,
        device: Device,
        options: Options,
        module: Operation,
        compiler: Compiler,
        comm: Communicator | None,
    ):
        """`options` compile a program for this device alone."""
        self.device, self.comm, self._options = device, comm, options
        self._module, self._compiler = module, compiler
        self._globals = _DeviceGlobals(module, compiler, partial(_resident, device), _fetched)
        self._constants = WeakValueDictionary[int, DeviceArray]()
        self._modules: dict[bytes, Module] = {}
        self._turns: DeviceTurns | None = None

    @property
    def globals(self) -> GlobalArrays[DeviceArray]:
        return self._globals

    def executable(self, name: str) -> DeviceLauncher:
        compiled = self._compiler.code(name)
        type = func.function_type(func.functions(self._module)[name])
        with uploading(compiled.interface):
            return DeviceLauncher(self, host_runtime(self._compiler.cached), compiled, type)

    def guarded(self, definition: Operation, executable: Executable, turns: Turns) -> Executable:
        self._turns = self._turns or DeviceTurns(turns, self.device)
        return self._turns.guarded(definition, cast(DeviceExecutable, executable))

    def on_ranks(self, split: SplitFunction) -> tuple[Executable, Executable]:
        local = self.executable(split.name)
        return OnWholeArrays(split, local), local

    def global_array(self, name: str) -> DeviceArray:
        """The memory of a `memref.global`, which all the program's functions share."""
        return self.globals.named(name)

    def constant(self, array: Array) -> DeviceArray:
        """Functions share the copy of a weight. Each keeps the array too, and so its id."""
        if (found := self._constants.get(id(array))) is None:
            found = self._constants[id(array)] = _resident(self.device, array)
        return found

    def loaded(self, image: bytes) -> Module:
        if image not in self._modules:
            self._modules[image] = self.device.load(image)
        return self._modules[image]

    def copy(self, array: DeviceArray) -> DeviceArray:
        copy = DeviceArray.empty(self.device, array.shape, array.dtype, array.stream)
        if array.contiguous:
            self.device.copy(copy.address, array.address, array.nbytes, array.stream)
            return copy
        word = min(array.dtype.itemsize, 8)  # a wider element is one more axis
        words = array.dtype.itemsize // word
        shape, strides = (*array.shape, words), (*(words * s for s in array.strides), 1)
        reach = [(size - 1) * stride for size, stride in zip(shape, strides)]
        below = -sum(each for each in reach if each < 0)
        span = replace(
            array, address=array.address - below * word, shape=(1 + sum(map(abs, reach)),)
        )
        numbers = [np.array(number, np.int64) for number in (below, *strides)]
        gather = _gather(self._compiler.compile, self._options, len(shape), word)
        whole = replace(copy, shape=shape)
        gather.queue([span, whole, *numbers], [whole], array.stream)
        return copy


def _resident(device: Device, array: Array) -> DeviceArray:
    return DeviceArray.from_numpy(device, array).shared()


def _fetched(array: DeviceArray) -> Array:
    array.device.synchronize()  # a store may be queued on any stream
    return array.numpy()


@cache
def _gather(compile: CompileModule, options: Options, rank: int, word: int) -> DeviceLauncher:
    from tilewright.backends.cuda.gather import gather_module

    launcher = executable_of(compile(gather_module(rank, word), options)["gather"])
    assert isinstance(launcher, DeviceLauncher)
    return launcher
