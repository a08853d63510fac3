"""What the host needs of a GPU. The CUDA driver and the PTX emulator both provide it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from tilewright.errors import RunError
from tilewright.gpu.entry_points import EntryPoints
from tilewright.ir.dtypes import Array
from tilewright.runtime import dlpack

# A kernel's parameter is its bytes, or a NumPy scalar of its width. An address is an np.uint64.
Parameter = bytes | np.generic
Size = tuple[int, int, int]
DEFAULT_STREAM = 0
_REMEMBERED = 1024  # shapes and launches, since a program's calls repeat them
_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
DLPACK_CPU = 1
LEGACY_STREAM, NO_WAIT = 1, -1
_FOREIGN_CODES = {name: code for (code, _), name in dlpack.FOREIGN.items()}


class DeviceError(RunError):
    """There is no device, or it refused a request, or a kernel faulted on it."""


class Kernel(Protocol):
    """An entry point of a loaded object."""

    @property
    def name(self) -> str: ...


class Module(Protocol):
    """A loaded object. It stays loaded while it or one of its kernels is referred to."""

    def kernel(self, name: str) -> Kernel: ...


class Allocation:
    """Device memory that is freed when nothing refers to it, which may be before its work ends.

    Later work on its own stream may then have it at once, unless it has been shared.
    """

    is_replayed = False  # whether a CUDA graph uses it, on whichever stream that is run

    def __init__(self, address: int, release: Callable[[int], None], retire: Callable[[int], None]):
        """`retire` is for memory that has been shared."""
        self.address, self._release, self._retire = address, release, retire

    def share(self) -> None:
        """From now on, work on any stream may use it."""
        self._release = self._retire

    def __del__(self, is_ending: Callable[[], bool] = sys.is_finalizing) -> None:
        """When Python ends, the modules that would release it may be gone."""
        if not is_ending():
            self._release(self.address)


class Allocator(Protocol):
    """Memory for the work on one stream."""

    @property
    def graph(self) -> list[object] | None:
        """While the stream is being captured: what is kept for as long as the graph lives."""

    def allocate(self, size: int) -> Allocation:
        """It is aligned to 256 bytes, and its content is undefined."""


class Device(Protocol):
    """One GPU. Addresses and streams are integers, and every failure is a DeviceError.

    Work on one stream happens in order. `read`, `write` and `synchronize` wait for it.
    """

    @property
    def chip(self) -> str:
        """Such as "sm_90". It also runs code for "sm_90a"."""

    @property
    def multiprocessors(self) -> int: ...

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that one block can have, static and dynamic together."""

    @property
    def dlpack_device(self) -> tuple[int, int]:
        """DLPack's type and number for this device's memory."""

    @property
    def entry_points(self) -> EntryPoints: ...

    def handle(self, kernel: Kernel, widths: Sequence[int]) -> int:
        """For those to launch it by, with parameters of so many bytes. It must be kept alive."""

    def refusal(self, entry_point: str, status: int) -> DeviceError:
        """What it means that one of them gave this status."""

    def allocator(self, stream: int) -> Allocator: ...

    def write(self, address: int, source: Array, stream: int = DEFAULT_STREAM) -> None:
        """Copy a contiguous array to the device. `source` may change as soon as this returns."""

    def read(self, target: Array, address: int, stream: int = DEFAULT_STREAM) -> None:
        """Fill a contiguous array from the device."""

    def copy(self, target: int, source: int, size: int, stream: int = DEFAULT_STREAM) -> None: ...

    def fill(self, address: int, pattern: bytes, count: int, stream: int = DEFAULT_STREAM) -> None:
        """Write `count` copies of a pattern of 1, 2, 4 or 8 bytes."""

    def load(self, image: bytes | str) -> Module:
        """Load PTX, a cubin or a fatbin."""

    def launch(
        self,
        kernel: Kernel,
        grid: Sequence[int],
        block: Sequence[int],
        shared: int,
        parameters: Sequence[Parameter],
        stream: int = DEFAULT_STREAM,
    ) -> None:
        """Queue a kernel with `shared` bytes of dynamic shared memory. Sizes are x, y, z."""

    def check_launch(
        self, kernel: Kernel, grid: Sequence[int], block: Sequence[int], shared: int
    ) -> object:
        """Raises what `launch` would for these sizes."""

    def tensor_map(self, description: bytes) -> bytes:
        """The parameter that stands for a `tensor_maps.TensorMap`."""

    def create_stream(self) -> int: ...

    def destroy_stream(self, stream: int) -> None: ...

    def mark(self, stream: int, is_timed: bool = False) -> Any:
        """Stands for the end of what is on the stream now."""

    def wait(self, stream: int, mark: Any) -> None:
        """Make what is queued on the stream from now on wait for that."""

    def seconds_between(self, start: Any, end: Any) -> float:
        """Of two timed marks, by the device's clock. It waits for them."""

    def order(self, later: int, earlier: int) -> None:
        """Make what is queued on `later` from now on wait for what is on `earlier` now."""

    def is_capturing(self, stream: int) -> bool:
        """Whether what is queued there goes into a CUDA graph, and is not run."""

    def hold(self, arrays: object, size: int, stream: int) -> None:
        """Keep borrowed arrays of `size` bytes until what is on `stream` now has finished."""

    def synchronize(self, stream: int | None = None) -> None:
        """Wait for one stream, or for all."""


def launch_sizes(name: str, grid: Sequence[int], block: Sequence[int]) -> tuple[Size, Size]:
    """Both as x, y, z, checked against the limits that all chips share."""
    return _checked_sizes(name, tuple(grid), tuple(block))


@lru_cache(_REMEMBERED)
def _checked_sizes(name: str, grid: tuple[int, ...], block: tuple[int, ...]) -> tuple[Size, Size]:
    sizes = []
    for what, given, most in (("grid", grid, _LARGEST_GRID), ("block", block, _LARGEST_BLOCK)):
        x, y, z, *_ = (*map(int, given), 1, 1, 1)
        if len(given) > 3 or not all(0 < size <= limit for size, limit in zip((x, y, z), most)):
            raise DeviceError(f"{name} has a {what} of {tuple(given)}; sizes go from 1 to {most}")
        sizes.append((x, y, z))
    if prod(block) > _MOST_THREADS:
        raise DeviceError(
            f"{name} has {prod(block)} threads in a block; the most is {_MOST_THREADS}"
        )
    return sizes[0], sizes[1]


def parameter_bytes(
    name: str, parameters: Sequence[Parameter], sizes: Sequence[int] | None
) -> list[bytes]:
    """Each parameter's bytes, checked against the sizes that the kernel declares, if known."""
    values = [
        p if type(p) is bytes else _scalar_bytes(name, n, p) for n, p in enumerate(parameters)
    ]
    check_widths(name, list(map(len, values)), sizes)
    return values


def check_widths(name: str, given: Sequence[int], sizes: Sequence[int] | None) -> None:
    if sizes is not None and list(given) != list(sizes):
        raise DeviceError(f"{name} takes parameters of {list(sizes)} bytes, but got {list(given)}")


def _scalar_bytes(name: str, index: int, value: Parameter) -> bytes:
    if not isinstance(value, np.generic):
        kind = type(value).__name__
        raise DeviceError(f"parameter {index} of {name} is a {kind}, which has no fixed width")
    return np.asarray(value).tobytes()


def bytes_of(array: Array, writing: bool = False) -> Array:
    """The memory of a host array that takes part in a copy."""
    if not array.flags.c_contiguous or (writing and not array.flags.writeable):
        raise DeviceError("a copy needs a contiguous host array, and a writable one to fill")
    return array.reshape(-1).view(np.uint8)


def check_pattern(address: int, pattern: bytes) -> None:
    if len(pattern) not in (1, 2, 4, 8) or address % len(pattern):
        raise DeviceError("a fill needs a pattern of 1, 2, 4 or 8 bytes, and an address so aligned")


def host_bytes(address: int, size: int) -> Array:
    layout = {"version": 3, "data": (address, False), "typestr": "u1", "shape": (size,)}
    return np.asarray(SimpleNamespace(__array_interface__=layout))


@lru_cache(_REMEMBERED)
def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)  # and never changed, but a frozen one takes as long to make as a whole call
class DeviceArray:
    """An array in a device's memory. Other libraries take it by DLPack, with no copy."""

    device: Device = field(repr=False)
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]  # in elements
    owner: object = field(repr=False)  # keeps the memory alive
    stream: int = DEFAULT_STREAM  # where the work that writes it is queued
    writable: bool = True

    @classmethod
    def empty(
        cls, device: Device, shape: Sequence[int], dtype: Any, stream: int = DEFAULT_STREAM
    ) -> DeviceArray:
        shape, dtype = tuple(shape), np.dtype(dtype)
        memory = device.allocator(stream).allocate(prod(shape) * dtype.itemsize)
        return cls(device, memory.address, shape, dtype, row_major(shape), memory, stream)

    @classmethod
    def from_numpy(cls, device: Device, array: Array, stream: int = DEFAULT_STREAM) -> DeviceArray:
        """A contiguous copy on the device."""
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        result = cls.empty(device, array.shape, array.dtype, stream)
        device.write(result.address, array, stream)
        return result

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def contiguous(self) -> bool:
        if self.strides == (dense := row_major(self.shape)):
            return True
        steps = zip(self.shape, self.strides, dense)
        return 0 in self.shape or all(size == 1 or has == wants for size, has, wants in steps)

    def shared(self) -> DeviceArray:
        """Itself, after which streams other than its own may use it."""
        if isinstance(self.owner, Allocation):
            self.owner.share()
        return self

    def give_to(self, graph: list[object] | None) -> None:
        """A CUDA graph uses it from now on, and keeps it if it is ours."""
        if graph is not None and isinstance(memory := self.shared().owner, Allocation):
            memory.is_replayed = True
            graph.append(memory)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    def __dlpack__(self, **options: Any) -> object:
        return _export(self, **options)

    def numpy(self) -> Array:
        """A contiguous copy on the host, once the work on this array's stream has finished."""
        if self.device.is_capturing(self.stream):
            raise DeviceError(
                "an array cannot be copied to the host while a CUDA graph is captured"
            )
        if getattr(self.owner, "is_replayed", False):
            self.device.synchronize()
        if self.contiguous:
            result = np.empty(self.shape, self.dtype)
            self.device.read(result, self.address, self.stream)
            return result
        return self._span()[2].copy()

    def assign(self, values: Array) -> None:
        """Copy a host array of the same shape and type here, in order on this array's stream."""
        if self.contiguous:
            self.device.write(self.address, np.asarray(values, order="C"), self.stream)
            return
        address, span, elements = self._span()
        elements[...] = values
        self.device.write(address, span, self.stream)

    def _span(self) -> tuple[int, Array, Array]:
        """The lowest address, a copy of the bytes from there to the highest, and a view of that."""
        width = self.dtype.itemsize
        reach = [(size - 1) * stride * width for size, stride in zip(self.shape, self.strides)]
        low = sum(r for r in reach if r < 0)
        span = np.empty(sum(map(abs, reach)) + width, np.uint8)
        self.device.read(span, self.address + low, self.stream)
        strides = [stride * width for stride in self.strides]
        elements = np.ndarray(self.shape, self.dtype, span.data, -low, strides)
        return self.address + low, span, elements


def overlap(a: object, b: object) -> bool:
    """Of row-major arrays, which may be on the host."""
    if not isinstance(a, DeviceArray) or not isinstance(b, DeviceArray):
        return False
    first, second = (a, b) if a.address <= b.address else (b, a)
    return second.address < first.address + first.nbytes and second.nbytes > 0


class _Carrier(np.ndarray[Any, Any]):
    """A host array of the right shape over one element. It keeps a device array alive."""

    carried: DeviceArray


def _export(
    array: DeviceArray,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """NumPy makes the capsule, so that its deleter is safe at any time. We set its address.

    The consumer names the stream on which it will use the array, and that waits for the array's.
    In DLPack the default stream is 1 or None, -1 asks for no wait, and 0 is barred.
    """
    device, foreign = array.device, _FOREIGN_CODES.get(array.dtype.name)
    plain = np.dtype(f"u{array.dtype.itemsize}") if foreign else array.dtype
    wanted = device.dlpack_device if dl_device is None else (int(dl_device[0]), dl_device[1])
    moves = wanted != device.dlpack_device
    if moves and (wanted[0] != DLPACK_CPU or copy is False):
        raise BufferError(f"it is on DLPack device {device.dlpack_device}, not on {wanted}")
    if stream is not None and (stream == 0 or stream < NO_WAIT):
        raise ValueError(f"{stream} is not a stream in DLPack; the default stream is 1")
    if moves:
        carrier: Any = array.numpy().view(plain)
    else:
        array = _copied(array) if copy else array
        carrier = _Carrier(array.shape, plain, bytearray(plain.itemsize), 0, [0] * len(array.shape))
        carrier.carried, carrier.flags.writeable = array.shared(), array.writable
        if stream != NO_WAIT:
            _hand_over(array, stream or LEGACY_STREAM)
    capsule = carrier.__dlpack__(**({"max_version": max_version} if max_version else {}))
    tensor = dlpack.tensor_in(capsule)
    assert tensor is not None
    tensor.code = foreign or tensor.code
    if moves or copy:
        dlpack.mark_copied(capsule)
    if not moves:
        tensor.data, tensor.device[:] = array.address, wanted
        for axis, stride in enumerate(array.strides if tensor.strides else ()):
            tensor.strides[axis] = stride
    return capsule


def _hand_over(array: DeviceArray, stream: int) -> None:
    """A stream that is being captured can wait only for another such, and need not."""
    device = array.device
    if is_captured := device.is_capturing(stream):
        array.give_to(device.allocator(stream).graph)
    if is_captured == device.is_capturing(array.stream):
        device.order(stream, array.stream)


def _copied(array: DeviceArray) -> DeviceArray:
    if not array.contiguous:
        return DeviceArray.from_numpy(array.device, array.numpy(), array.stream)
    array.give_to(array.device.allocator(array.stream).graph)
    result = DeviceArray.empty(array.device, array.shape, array.dtype, array.stream)
    array.device.copy(result.address, array.address, array.nbytes, array.stream)
    return result
