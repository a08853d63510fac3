"""Array libraries for the stand-in driver, which treat streams and memory as the real ones do.

Work goes to a current stream. `__dlpack__` makes the consumer's stream wait for that one. A block
that nothing refers to is given to the next array at once, with no wait.
"""

import threading
import weakref
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from tilewright.gpu.device import DeviceArray
from tilewright.gpu.driver import open_device


def settle():
    """Lets all work finish, and all loans end."""
    open_device().synchronize()
    for thread in threading.enumerate():
        if thread.name == "tilewright-loans":
            thread.join(30)


class Stream:
    """As CuPy's, it is destroyed when nothing refers to it."""

    def __init__(self, device):
        self.ptr = device.create_stream()
        weakref.finalize(self, device.destroy_stream, self.ptr).atexit = False


class Block:
    def __init__(self, spare, memory):
        weakref.finalize(self, spare.append, memory)


class Array:
    is_cuda = False  # so that PyTorch's stand-in, too, is taken by DLPack

    def __init__(self, library, array):
        self.library, self.array = library, array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream, max_version):
        assert type(stream) is int
        current = replace(self.array, stream=self.library.current.ptr)
        return current.__dlpack__(stream=stream, max_version=max_version)

    def fill(self, value):
        pattern, array = np.float32(value).tobytes(), self.array
        array.device.fill(array.address, pattern, array.shape[0], self.library.current.ptr)
        return self

    def tolist(self):
        return replace(self.array, stream=self.library.current.ptr).numpy().tolist()


class Library:
    """Its arrays are four f32. `module` is what stands in `sys.modules` under `name`.

    `lent` has the blocks that are in use.
    """

    def __init__(self, device, name):
        self.device, self.spare, self.lent = device, [], weakref.WeakSet()
        self.current, self.Array = SimpleNamespace(ptr=0), type("Array", (Array,), {})
        self.pooled = [] if name == "torch" else None  # PyTorch never destroys a stream
        torch = SimpleNamespace(is_initialized=lambda: True, empty_cache=self.spare.clear)
        raw = SimpleNamespace(_cuda_getCurrentRawStream=lambda _: self.current.ptr)
        cupy = SimpleNamespace(get_current_stream=lambda _: self.current)
        self.module = {
            "torch": SimpleNamespace(Tensor=self.Array, cuda=torch, _C=raw),
            "cupy": SimpleNamespace(ndarray=self.Array, cuda=cupy),
        }.get(name, SimpleNamespace(Array=self.Array))

    @contextmanager
    def stream(self, stream=None):
        outer, self.current = self.current, stream or Stream(self.device)
        if self.pooled is not None:
            self.pooled.append(self.current)
        try:
            yield
        finally:
            self.current = outer

    def new_memory(self):
        memory = DeviceArray.empty(self.device, [4], "f4", self.current.ptr).shared()
        self.device.synchronize(self.current.ptr)
        return memory

    def full(self, value):
        memory = self.spare.pop() if self.spare else self.new_memory()
        self.lent.add(block := Block(self.spare, memory))
        return self.Array(self, replace(memory, owner=block)).fill(value)

    def from_dlpack(self, ours):
        capsule = ours.__dlpack__(stream=self.current.ptr or 1)
        return self.Array(self, replace(ours, owner=capsule))
