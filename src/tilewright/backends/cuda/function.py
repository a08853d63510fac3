"""A function of the cuda targets, which also takes arrays that are on the device, and a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.backends.cuda.host.launcher import DeviceExecutable
from tilewright.backends.cuda.host.plain_calls import PlainCalls
from tilewright.backends.cuda.host.streams import Borrower, stream_handle
from tilewright.backends.function import Function
from tilewright.errors import ArgumentError, Error
from tilewright.gpu.device import DeviceArray, overlap
from tilewright.gpu.device_dlpack import on_device
from tilewright.ir.dtypes import Array
from tilewright.ir.types import TensorType
from tilewright.runtime.arguments import Parameter, lent_memrefs
from tilewright.runtime.executable import Profile


def _stand_in(array: DeviceArray) -> Array:
    """A host array of the same shape and elements that takes no memory, for the usual checks."""
    element = bytearray(array.dtype.itemsize)
    return np.ndarray(array.shape, array.dtype, element, 0, [0] * len(array.shape))


@dataclass(frozen=True)
class _DeviceCall:
    """What stands for `out` in a call with arrays on the device."""

    given: list[Any]  # for each result, an array or None
    borrower: Borrower


class CudaFunction(Function):
    _executable: DeviceExecutable
    _OPTIONS = ("out", "local", "stream")

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        is_plain = type(self) is CudaFunction and PlainCalls.suit(self._inputs)
        plain = PlainCalls(self._executable, self._inputs, self._results) if is_plain else None
        self._if_plain = plain and plain.call

    def __call__(
        self,
        /,
        *arguments: Any,
        out: Any = None,
        local: bool = False,
        stream: Any = None,
        **named: Any,
    ) -> Any:
        """With any array on the device the results stay there, and are queued on `stream`.

        That defaults to the current stream of the library that the arrays come from.
        """
        if named or len(arguments) != len(self._inputs):
            arguments = self._in_order(arguments, named)
        if self._if_plain:
            try:
                results = self._if_plain(arguments, out, stream)
            except Error as error:
                raise self._quote(error) from None
            if results is not None:
                return results[0] if len(results) == 1 else tuple(results) or None
        given = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        handle = None if stream is None else stream_handle(stream)
        if not (lent := list(filter(on_device, (*arguments, *given)))):
            return super().__call__(*arguments, out=out, local=local)
        borrower = Borrower(self._executable.device, lent, handle)
        call = _DeviceCall(given or [None] * len(self._results), borrower)
        results = (self._local or self if local else self)._run(arguments, call, None)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _run(self, arguments: Sequence[Any], out: Any, times: Profile) -> list[Any]:
        if not isinstance(out, _DeviceCall):
            return super()._run(arguments, out, times)
        try:
            with out.borrower as borrower:
                arrays = [self._argument(p, x, borrower) for p, x in zip(self._inputs, arguments)]
                if not self._has_memrefs:
                    return self._run_into(arrays, out, times)
                self._separate(arrays)
                with self._lending(arguments, arrays):
                    return self._run_into(arrays, out, times)
        except Error as error:
            raise self._quote(error) from None

    def _run_into(self, arrays: list[Any], out: Any, times: Profile) -> list[Any]:
        if not isinstance(out, _DeviceCall):
            return super()._run_into(arrays, out, times)
        given, borrower = out.given, out.borrower
        if len(given) != len(self._results):
            message = f"@{self.name} has {len(self._results)} results, but got {len(given)}"
            raise ArgumentError(message, self._definition.location.place)
        buffers = [self._out(p, value, borrower) for p, value in zip(self._results, given)]
        offered = [
            buffer
            if isinstance(buffer, DeviceArray)
            and not any(overlap(buffer, other) for other in (*arrays, *buffers[:i]))
            else None
            for i, buffer in enumerate(buffers)
        ]
        results = self._executable.queue(arrays, offered, borrower.stream, times)
        self._deliver(buffers, results)
        return [result if value is None else value for value, result in zip(given, results)]

    def _separate(self, arrays: list[Any]) -> None:
        """A tensor must not see a memref's stores."""
        memrefs = [array for p, array in zip(self._inputs, arrays) if p.is_memref]
        for i, parameter in enumerate(self._inputs):
            if not parameter.is_memref and any(overlap(arrays[i], each) for each in memrefs):
                arrays[i] = self._executable.copy(arrays[i])

    @contextmanager
    def _lending(self, arguments: Sequence[Any], arrays: list[Any]) -> Iterator[None]:
        on_host = [i for i, array in enumerate(arrays) if isinstance(array, np.ndarray)]
        lent = [arrays[i] for i in on_host]
        with lent_memrefs(
            [self._inputs[i] for i in on_host], [arguments[i] for i in on_host], lent
        ):
            for i, array in zip(on_host, lent):
                arrays[i] = array
            yield

    def _borrowed(
        self, parameter: Parameter, value: Any, borrower: Borrower, writes: bool
    ) -> DeviceArray:
        try:
            array = borrower.borrow(value, writes)
        except (Error, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise parameter.error(f"cannot be read through DLPack: {error}") from None
        if array.address % array.dtype.itemsize:
            raise parameter.error("is not aligned to the size of its elements")
        return array

    def _argument(self, parameter: Parameter, value: Any, borrower: Borrower) -> Any:
        if not on_device(value):
            return parameter.adapt(value)
        value = parameter.detached(value)
        array = self._borrowed(parameter, value, borrower, writes=parameter.is_memref)
        if not parameter.is_memref and not isinstance(parameter.type, TensorType):
            return parameter.adapt(array.numpy())
        parameter.require_shape(array.shape)
        if array.dtype != parameter.dtype:
            replace(parameter, shape=()).adapt(np.zeros((), array.dtype))
        if not parameter.is_memref:
            return array if array.contiguous else self._executable.copy(array)
        parameter.require_layout(_stand_in(array))
        if not array.contiguous or not array.writable:
            raise parameter.error("is a memref, so on the device must be row-major and writable")
        return array

    def _out(
        self, parameter: Parameter, value: Any, borrower: Borrower
    ) -> Array | DeviceArray | None:
        if not on_device(value):
            return None if value is None else parameter.destination(value)
        array = self._borrowed(parameter, value, borrower, writes=True)
        parameter.destination(_stand_in(array))
        if not array.contiguous or not array.writable:
            raise parameter.error("must be given a row-major, writable device array as its `out`")
        return array

    def _deliver(
        self, buffers: Sequence[Array | DeviceArray | None], results: Sequence[DeviceArray]
    ) -> None:
        for parameter, buffer, result in zip(self._results, buffers, results):
            if buffer is not None and buffer.shape != result.shape:
                raise parameter.error(
                    f"has shape {list(result.shape)}, but its `out` has {list(buffer.shape)}"
                )
        for buffer, result in zip(buffers, results):
            if isinstance(buffer, np.ndarray):
                buffer[...] = result.numpy()
            elif buffer is not None and buffer is not result:
                result.device.copy(buffer.address, result.address, result.nbytes, result.stream)
