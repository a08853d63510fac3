"""A real GPU as a Device. It works in the primary context, which other libraries share."""

from __future__ import annotations

import ctypes
import threading
import weakref
from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, count
from typing import Any

from tilewright.gpu import device, entry_points, tensor_maps
from tilewright.gpu.device import DEFAULT_STREAM, LEGACY_STREAM, Allocator, DeviceError, Parameter
from tilewright.gpu.driver_calls import Driver, DriverError
from tilewright.gpu.driver_loans import Loans
from tilewright.gpu.driver_memory import Pool
from tilewright.gpu.driver_streams import Event, Streams
from tilewright.gpu.tensor_maps import TensorMap
from tilewright.ir.dtypes import Array

_DLPACK_CUDA = 2
_LOG_BYTES = 8192
_IDLE_SHARE = 64  # of the device's memory may wait to be reused, and as much to be given back
_PARAMETER_INFO_SINCE = 12040
_LARGEST_SPARE = 8 << 20  # beside the kernels on a larger buffer, asking the driver costs nothing
_MAP_TYPES = {width: type for type, width in tensor_maps.WIDTHS.items()}
_opening = threading.Lock()


def open_device(ordinal: int = 0) -> Gpu:
    """Raises DeviceError where the `cuda` extra, the driver or the GPU is missing."""
    with _opening:
        return _opened(ordinal)


def device_count() -> int:
    """Of the GPUs that this process can see."""
    return int(Driver()("cuDeviceGetCount"))


@cache
def _opened(ordinal: int) -> Gpu:
    return Gpu(Driver(), ordinal)


def _handle(stream: int) -> int:
    """Unlike 0, the legacy stream's number means the same however the bindings are set up."""
    return int(stream) or LEGACY_STREAM


@dataclass(eq=False)
class Kernel:
    module: Module
    name: str
    handle: Any
    parameter_sizes: list[int] | None  # an old driver cannot tell
    static_shared: int


class Module:
    def __init__(self, gpu: Gpu, handle: Any):
        self.gpu = gpu
        self.handle = handle
        # Its kernels may still be running, so it is unloaded after a later wait.
        weakref.finalize(self, gpu.abandoned.append, handle).atexit = False

    def kernel(self, name: str) -> Kernel:
        gpu = self.gpu
        try:
            handle = gpu.call("cuModuleGetFunction", self.handle, name.encode())
        except DriverError as error:
            if error.code == "CUDA_ERROR_NOT_FOUND":
                raise DeviceError(f"there is no kernel {name} in the module") from None
            raise
        attributes = gpu.api.CUfunction_attribute
        static = gpu.call(
            "cuFuncGetAttribute", attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle
        )
        # A kernel must ask before it has more than 48 KiB. A launch takes only what it names.
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        gpu.call("cuFuncSetAttribute", handle, limit, gpu.shared_bytes - static)
        return Kernel(self, name, handle, self._parameter_sizes(handle), static)

    def _parameter_sizes(self, handle: Any) -> list[int] | None:
        if self.gpu.driver_version < _PARAMETER_INFO_SINCE:
            return None
        sizes = []
        for index in count():
            try:
                sizes.append(self.gpu.call("cuFuncGetParamInfo", handle, index)[1])
            except DriverError as error:
                if error.code != "CUDA_ERROR_INVALID_VALUE":  # which marks the end
                    raise
                break
        return sizes


class Gpu:
    def __init__(self, driver: Driver, ordinal: int):
        if not 0 <= ordinal < (present := driver("cuDeviceGetCount")):
            raise DeviceError(f"there is no GPU {ordinal}; the driver has {present}")
        self.driver, self.api = driver, driver.api
        handle = driver("cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            key = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(driver("cuDeviceGetAttribute", key, handle))

        self.name: str = driver("cuDeviceGetName", 256, handle).split(b"\0")[0].decode().strip()
        self.driver_version: int = driver("cuDriverGetVersion")
        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.chip = f"sm_{major}{minor}"
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        limits = "MAX_SHARED_MEMORY_PER_BLOCK", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"
        self.shared_bytes = max(map(attribute, limits))
        self.dlpack_device = _DLPACK_CUDA, ordinal
        self.abandoned: deque[Any] = deque()
        self._context = driver("cuDevicePrimaryCtxRetain", handle)  # kept until the process ends
        allowance = driver("cuDeviceTotalMem", handle) // _IDLE_SHARE
        self._streams = streams = Streams(driver, int(self._context), self.call)
        self._pool = Pool(self.call, self.api, streams.fence, allowance)
        self._loans = Loans(self.call, self.api, streams.mark, allowance)
        self._unloading = threading.Lock()
        self.refusal = driver.refusal
        self._keep_freed_memory(handle)
        self._reclaim = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(self._make_room)
        functions = {name: driver.address(name) for name in entry_points.OF_THE_DRIVER}
        functions["reclaim"] = ctypes.cast(self._reclaim, ctypes.c_void_p).value or 0
        self.entry_points = entry_points.EntryPoints(
            functions, int(self._context), _LARGEST_SPARE, are_python=False
        )

    def _keep_freed_memory(self, handle: Any) -> None:
        """By default the driver's pool unmaps it at every wait, and maps it anew for the next call.

        It still takes that memory back when another library of this process is short of it.
        """
        threshold = self.api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        pool = self.call("cuDeviceGetDefaultMemPool", handle)
        self.call("cuMemPoolSetAttribute", pool, threshold, self.api.cuuint64_t(2**64 - 1))

    def _make_room(self, stream: int) -> None:
        with suppress(DriverError):  # the allocation that follows is refused too, and says why
            self._pool.reclaim(stream)

    def call(self, name: str, *arguments: object) -> Any:
        """Call the driver in our context, on any thread, and leave that thread's as it was."""
        self.driver("cuCtxPushCurrent", self._context)
        try:
            return self.driver(name, *arguments)
        finally:
            self.driver("cuCtxPopCurrent")

    def allocator(self, stream: int) -> Allocator:
        if stream <= LEGACY_STREAM:
            self._pool.tidy(LEGACY_STREAM)
            return self._pool.legacy
        if self._streams.is_capturing(stream := int(stream)):
            return self._pool.of_capture(stream)
        found = self._pool.of_stream(stream, self._streams.identity(stream))
        self._pool.tidy(stream)
        return found

    def write(self, address: int, source: Array, stream: int = DEFAULT_STREAM) -> None:
        if size := len(data := device.bytes_of(source)):
            self._streams.ask("cuMemcpyHtoDAsync", address, data.ctypes.data, size, _handle(stream))
            self.synchronize(stream)  # the source may be pinned, and then is read only later

    def read(self, target: Array, address: int, stream: int = DEFAULT_STREAM) -> None:
        if size := len(data := device.bytes_of(target, writing=True)):
            self._streams.ask("cuMemcpyDtoHAsync", data.ctypes.data, address, size, _handle(stream))
        self.synchronize(stream)

    def copy(self, target: int, source: int, size: int, stream: int = DEFAULT_STREAM) -> None:
        if size:
            self._streams.ask("cuMemcpyDtoDAsync", target, source, size, _handle(stream))

    def fill(self, address: int, pattern: bytes, count: int, stream: int = DEFAULT_STREAM) -> None:
        device.check_pattern(address, pattern)
        if not count:
            return
        if pattern[:4] == pattern[4:]:
            pattern, count = pattern[:4], 2 * count
        if len(pattern) < 8:
            name, value = f"cuMemsetD{8 * len(pattern)}Async", int.from_bytes(pattern, "little")
            self.call(name, address, value, count, _handle(stream))
            return
        for at in (0, 4):  # each half is a column, one word wide, of rows of 8 bytes
            value = int.from_bytes(pattern[at : at + 4], "little")
            self.call("cuMemsetD2D32Async", address + at, 8, value, 1, count, _handle(stream))

    def load(self, image: bytes | str) -> Module:
        if self.abandoned:
            self.synchronize()
        data = (image.encode() if isinstance(image, str) else image) + b"\0"
        log, option = bytearray(_LOG_BYTES), self.api.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            return Module(self, self.call("cuModuleLoadDataEx", data, 2, options, [log, len(log)]))
        except DriverError as error:
            said = log.split(b"\0")[0].decode(errors="replace").strip()
            raise DriverError(f"{error}\n{said}".strip()) from None

    def launch(
        self,
        kernel: device.Kernel,
        grid: Sequence[int],
        block: Sequence[int],
        shared: int,
        parameters: Sequence[Parameter],
        stream: int = DEFAULT_STREAM,
    ) -> None:
        kernel = self._own(kernel)
        grid, block = self.check_launch(kernel, grid, block, shared)
        values = device.parameter_bytes(kernel.name, parameters, kernel.parameter_sizes)
        packed = array("B", b"".join(values))
        pointers = array("Q", accumulate(map(len, values), initial=packed.buffer_info()[0]))
        self.call(
            "cuLaunchKernel",
            kernel.handle,
            *grid,
            *block,
            shared,
            _handle(stream),
            pointers.buffer_info()[0] if values else 0,
            0,
        )

    def _own(self, kernel: device.Kernel) -> Kernel:
        if not isinstance(kernel, Kernel) or kernel.module.gpu is not self:
            raise DeviceError(f"{kernel.name} was loaded on another device")
        return kernel

    def check_launch(
        self, kernel: device.Kernel, grid: Sequence[int], block: Sequence[int], shared: int
    ) -> tuple[device.Size, device.Size]:
        static = self._own(kernel).static_shared
        if not 0 <= shared <= self.shared_bytes - static:
            raise DeviceError(
                f"{kernel.name} asks for {static} bytes of static and {shared} of "
                f"dynamic shared memory, but {self.chip} has {self.shared_bytes}"
            )
        return device.launch_sizes(kernel.name, grid, block)

    def handle(self, kernel: device.Kernel, widths: Sequence[int]) -> int:
        kernel = self._own(kernel)
        device.check_widths(kernel.name, widths, kernel.parameter_sizes)
        return int(kernel.handle)

    def tensor_map(self, description: bytes) -> bytes:
        api, map = self.api, TensorMap.read(description)
        made = self.call(
            "cuTensorMapEncodeTiled",
            api.CUtensorMapDataType(_MAP_TYPES[map.width]),
            len(map.sizes),
            map.address,
            [api.cuuint64_t(size) for size in map.sizes],
            [api.cuuint64_t(stride) for stride in map.strides or (0,)],
            [api.cuuint32_t(size) for size in map.box],
            [api.cuuint32_t(1) for _ in map.box],
            api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            api.CUtensorMapSwizzle(tensor_maps.SWIZZLES.index(map.swizzle)),
            api.CUtensorMapL2promotion(tensor_maps.L2_PROMOTION),
            api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return ctypes.string_at(made.getPtr(), tensor_maps.BYTES)

    def create_stream(self) -> int:
        return int(self.call("cuStreamCreate", self.api.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def destroy_stream(self, stream: int) -> None:
        self.call("cuStreamDestroy", stream)

    def mark(self, stream: int, is_timed: bool = False) -> Event:
        return self._streams.mark(_handle(stream), is_timed)

    def wait(self, stream: int, mark: Event) -> None:
        self._streams.wait(_handle(stream), mark)

    def seconds_between(self, start: Event, end: Event) -> float:
        self.call("cuEventSynchronize", end.handle)
        return float(self.call("cuEventElapsedTime", start.handle, end.handle)) / 1000

    def order(self, later: int, earlier: int) -> None:
        if _handle(later) != _handle(earlier):
            self.wait(later, self.mark(earlier))

    def is_capturing(self, stream: int) -> bool:
        return stream > LEGACY_STREAM and self._streams.is_capturing(stream)

    def hold(self, arrays: object, size: int, stream: int) -> None:
        self._loans.hold(arrays, size, _handle(stream))

    def synchronize(self, stream: int | None = None) -> None:
        if stream is not None:
            self._streams.ask("cuStreamSynchronize", _handle(stream))
            return
        with self._unloading:
            finished = len(self.abandoned)
            self.call("cuCtxSynchronize")
            for _ in range(finished):
                self.call("cuModuleUnload", self.abandoned.popleft())
