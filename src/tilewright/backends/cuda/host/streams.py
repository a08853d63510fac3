"""Fitting a call into the streams of the libraries whose arrays it uses.

DLPack makes our stream wait for a producer's, but says nothing of the way back: the producer may
read, overwrite or reuse an array while our work on it is still queued. So a call runs on the
producer's current stream, any other stream that is involved waits for it, and where a producer's
stream cannot be known the host waits.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from typing import Any

from tilewright.errors import ArgumentError
from tilewright.gpu import device_dlpack
from tilewright.gpu.device import DEFAULT_STREAM, Device, DeviceArray, DeviceError

_PER_THREAD_STREAM = 2


class _Handle(int):
    """A stream's number, which keeps the stream alive: CuPy destroys one that nothing refers to."""

    owner: object


def stream_handle(stream: Any) -> int:
    """From a handle, or from the stream of PyTorch, CuPy or cuda.core."""
    if type(stream) is int and 0 <= stream < 2**64 and stream != _PER_THREAD_STREAM:
        return stream
    number = stream
    if protocol := getattr(stream, "__cuda_stream__", None):
        number = (protocol() if callable(protocol) else protocol)[1]
    number = getattr(number, "cuda_stream", getattr(number, "ptr", number))
    if type(number).__name__ == "CUstream":
        number = int(number)
    if not isinstance(number, Integral) or not 0 <= int(number) < 2**64:
        raise ArgumentError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    # That number means another stream in each thread. The legacy stream keeps step with them all.
    if int(number) == _PER_THREAD_STREAM:
        return DEFAULT_STREAM
    handle = _Handle(int(number))
    handle.owner = stream
    return handle


def _of_pytorch(torch: Any, ordinal: int) -> int | None:
    """As Triton asks, since a `torch.cuda.Stream` takes longer to make than a whole call."""
    return torch._C._cuda_getCurrentRawStream(ordinal) if torch.cuda.is_initialized() else None


def _of_cupy(cupy: Any, ordinal: int) -> int:
    return stream_handle(cupy.cuda.get_current_stream(ordinal))


# The libraries that have a current stream: the class of their arrays, and how to ask for it.
_LIBRARIES: dict[str, tuple[str, Callable[[Any, int], int | None]]] = {
    "torch": ("Tensor", _of_pytorch),
    "cupy": ("ndarray", _of_cupy),
}


def _library_of(value: Any) -> str | None:
    kind: type = type(value)
    return _library_with(kind)


@lru_cache(64)
def _library_with(kind: type) -> str | None:
    """Without importing any: one that nothing has imported has no arrays."""
    classes = {"jax": "Array"} | {library: name for library, (name, _) in _LIBRARIES.items()}
    for library, name in classes.items():
        if issubclass(kind, getattr(sys.modules.get(library), name, ())):
            return library
    return None


def _streams_in_use(device: Device, values: Sequence[Any]) -> list[int]:
    """Those on which the arrays may be used next, the likeliest first."""
    libraries = [name for name in map(_library_of, values) if name in _LIBRARIES]
    ours = [v.stream for v in values if isinstance(v, DeviceArray) and v.device is device]
    if ours:  # any library may have a view of these
        libraries += [library for library in _LIBRARIES if sys.modules.get(library)]
    kind, ordinal = device.dlpack_device
    if kind != device_dlpack.CUDA:
        libraries = []
    current = (_LIBRARIES[name][1](sys.modules[name], ordinal) for name in dict.fromkeys(libraries))
    return list(dict.fromkeys([*(s for s in current if s is not None), *ours]))


def common_stream(ordinal: int, named: int | None) -> int | None:
    """The one that the caller has named and all libraries are on. None if there is none to agree.

    Raises LookupError if they differ.
    """
    for name, (_, ask) in _LIBRARIES.items():
        if (library := sys.modules.get(name)) and (current := ask(library, ordinal)) is not None:
            if named is None:
                named = current
            elif named != current:
                raise LookupError
    return named


class Borrower:
    """The context of one call. However it ends, what was queued is safe from the lenders."""

    def __init__(self, device: Device, values: Sequence[Any], stream: int | None):
        """`values` are the call's device arrays. `stream` is the one that the caller named."""
        streams = _streams_in_use(device, values)
        self.stream = next(iter(streams), DEFAULT_STREAM) if stream is None else stream
        self._device, self._is_named = device, stream is not None
        self._others = [each for each in streams if each != self.stream]
        self._borrowed: list[DeviceArray] = []
        self._must_wait = self._is_captured = False

    def __enter__(self) -> Borrower:
        # To wait for a stream that is being captured joins the capture. A captured stream can wait
        # for no other, and need not: whoever runs the graph orders its runs.
        captured = list(filter(self._device.is_capturing, self._others))
        if captured or self._device.is_capturing(self.stream):
            self._others, self._is_captured = captured, True
        for other in self._others:
            self._device.order(self.stream, other)
        return self

    def borrow(self, value: Any, writes: bool) -> DeviceArray:
        is_ours, library = isinstance(value, DeviceArray), _library_of(value)
        is_known = library in _LIBRARIES
        is_ordered = is_ours or is_known or self._is_captured
        array = device_dlpack.borrow(self._device, value, self.stream, is_ordered)
        if self._is_captured:
            array.give_to(self._device.allocator(self.stream).graph)
        elif not is_ours:  # ours are reused only after the work on them
            self._borrowed.append(array)
            is_constant = not writes and library == "jax"
            self._must_wait |= not (self._is_named or is_constant or is_known)
        return array

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._hand_back()
        except DeviceError:
            wait_if_possible(self._device, self.stream)
            if error is None:
                raise
        except BaseException:
            wait_if_possible(self._device, self.stream)
            raise
        finally:
            self._borrowed = []

    def _hand_back(self) -> None:
        if self._must_wait:
            self._device.synchronize(self.stream)
            return
        for other in self._others:
            self._device.order(other, self.stream)
        if self._borrowed:
            size = sum(array.nbytes for array in self._borrowed)
            self._device.hold(self._borrowed, size, self.stream)


def wait_if_possible(device: Device, stream: int) -> None:
    """After a failure, when borrowed arrays can be kept safe in no other way."""
    with suppress(DeviceError):
        if not device.is_capturing(stream):
            device.synchronize(stream)
