"""A stand-in for libcuda, backed by the emulator, under the real cuda-bindings.

It keeps the rules of the driver's manual that our code could break: a context must be current,
large shared memory must be asked for, and queued work happens only when something waits for it.
Every stream is non-blocking, as PyTorch's are: a wait for one runs another's work only as far as
an event says.
A process can load just one libcuda, so this is for a child process: `pytest -p gpu.fake_driver`.
"""

import ctypes
import inspect
import os
import subprocess
import tempfile
import threading
import time
import traceback
from collections import Counter, defaultdict, deque
from ctypes import c_int, c_uint, c_uint64
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from tilewright.errors import Error
from tilewright.gpu.emulator import Emulator, KernelFault
from tilewright.gpu.tensor_maps import SWIZZLES, TensorMap

SHIM = """
void *(*lookup)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
  *found = lookup(name);
  return 0;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_PTX = 1, 2, 201, 218
INVALID_HANDLE, NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS, UNKNOWN = 400, 500, 600, 700, 999
CONTEXT, LEGACY, MEMORY = 0xC0, 1, 1 << 28
NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuGetError", "cuCtxPush", "cuCtxGet")
TEXT = ctypes.create_string_buffer(b"said the fake driver")
installed = None


class Refused(Exception):
    pass


def put(pointer, type, value):
    type.from_address(pointer).value = value


def host(pointer, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer))


@dataclass
class Function:
    kernel: object
    static: int
    limit: int

    @property
    def sizes(self):
        return [parameter.size for parameter in self.kernel.function.parameters]


class Event:
    """One recording of an event: a place in a stream's queue."""

    def __init__(self, queue):
        self.queue, self.time = queue, None
        queue.append(self.happen)

    def happen(self):
        self.time = time.perf_counter()

    def reach(self):
        while self.time is None:
            self.queue.popleft()()
        return self.time


class FakeDriver:
    """Its methods are the C functions. A parameter marked c_int or c_uint has 32 bits."""

    def __init__(self, chip):
        self.device = Emulator(chip)
        self.calls = Counter()
        self.contexts = defaultdict(list)
        self.queues = {LEGACY: deque(), 2: deque()}
        self.objects, self.handles = {}, count(0x1000, 16)
        self.allocations = {}
        self.capturing = set()  # of streams
        self.callbacks = []
        self.lock = threading.RLock()  # the real driver may be called from any threads at once

    def lookup(self, name):
        name = name.decode()
        if (method := getattr(self, name, None)) is None:
            return None

        def call(*arguments):
            self.calls[name] += 1
            if not name.startswith(NEED_NO_CONTEXT) and not self.contexts[threading.get_ident()]:
                return INVALID_CONTEXT
            try:
                with self.lock:
                    method(*arguments)
            except Refused as refusal:
                return refusal.args[0]
            except KernelFault:
                traceback.print_exc()
                return ILLEGAL_ADDRESS
            except (Error, KeyError) as error:
                traceback.print_exc()
                return INVALID_HANDLE if isinstance(error, KeyError) else INVALID_VALUE
            except Exception:
                traceback.print_exc()
                return UNKNOWN
            return 0

        marks = [p.annotation for p in inspect.signature(method).parameters.values()]
        types = [mark if mark in (c_int, c_uint) else c_uint64 for mark in marks]
        self.callbacks.append(ctypes.CFUNCTYPE(c_int, *types)(call))
        return ctypes.cast(self.callbacks[-1], ctypes.c_void_p).value

    def new(self, pointer, value):
        self.objects[handle := next(self.handles)] = value
        put(pointer, c_uint64, handle)
        return handle

    def later(self, stream, work):
        self.queues[stream or LEGACY].append(work)

    def cuInit(self, flags: c_uint):
        pass

    def cuDriverGetVersion(self, version):
        put(version, c_int, 12090)

    def cuGetErrorString(self, error: c_int, text):
        put(text, c_uint64, ctypes.addressof(TEXT))

    def cuDeviceGetCount(self, number):
        put(number, c_int, 1)

    def cuDeviceGet(self, device, ordinal: c_int):
        put(device, c_int, ordinal)

    def cuDeviceGetName(self, name, length: c_int, device: c_int):
        ctypes.memmove(name, b"Fake GPU\0", 9)

    def cuDeviceTotalMem(self, size, device: c_int):
        put(size, c_uint64, MEMORY)

    def cuDeviceGetAttribute(self, value, attribute: c_int, device: c_int):
        major, minor = divmod(int(self.device.chip[3:]), 10)
        known = {8: 48 << 10, 16: 4, 75: major, 76: minor, 97: self.device.shared_bytes}
        put(value, c_int, known[attribute])

    def cuDevicePrimaryCtxRetain(self, context, device: c_int):
        put(context, c_uint64, CONTEXT)

    def cuCtxPushCurrent(self, context):
        if context != CONTEXT:
            raise Refused(INVALID_CONTEXT)
        self.contexts[threading.get_ident()].append(context)

    def cuCtxPopCurrent(self, context):
        put(context, c_uint64, self.contexts[threading.get_ident()].pop())

    def cuCtxGetCurrent(self, context):
        put(context, c_uint64, [0, *self.contexts[threading.get_ident()]][-1])

    def cuCtxSynchronize(self):
        for stream in reversed(self.queues):
            self.cuStreamSynchronize(stream)

    def cuMemAlloc(self, pointer, size):
        if size == 0 or size + sum(self.allocations.values()) > MEMORY:
            raise Refused(OUT_OF_MEMORY if size else INVALID_VALUE)
        self.allocations[address := self.device.allocate(size)] = size
        put(pointer, c_uint64, address)

    def cuMemFree(self, address):
        self.device.free(address)
        del self.allocations[address]

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.later(stream, lambda: self.device.write(target, host(source, size)))

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.later(stream, lambda: self.device.read(host(target, size), source))

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.later(stream, lambda: self.device.copy(target, source, size))

    def memset(self, width, address, value, number, stream):
        pattern = (value % 256**width).to_bytes(width, "little")
        self.later(stream, lambda: self.device.fill(address, pattern, number))

    def cuMemsetD8Async(self, address, value: c_uint, number, stream):
        self.memset(1, address, value, number, stream)

    def cuMemsetD16Async(self, address, value: c_uint, number, stream):
        self.memset(2, address, value, number, stream)

    def cuMemsetD32Async(self, address, value: c_uint, number, stream):
        self.memset(4, address, value, number, stream)

    def cuMemsetD2D32Async(self, address, pitch, value: c_uint, width, height, stream):
        for row in range(height):
            self.memset(4, address + row * pitch, value, width, stream)

    def cuModuleLoadDataEx(self, module, image, number: c_uint, options, values):
        settings = dict(
            zip(host(options, 4 * number).view("i4"), host(values, 8 * number).view("u8"))
        )
        data = ctypes.string_at(image)
        if data.startswith(b"\x50\xed\x55\xba"):  # a fatbin, whose header gives its size
            data = ctypes.string_at(image, 16 + c_uint64.from_address(image + 8).value)
        try:
            self.new(module, self.device.load(data))
        except Error as error:
            log = str(error).encode()[: int(settings[6]) - 1] + b"\0"
            ctypes.memmove(int(settings[5]), log, len(log))
            raise Refused(INVALID_PTX) from None

    def cuModuleUnload(self, module):
        if any(self.queues.values()):
            raise Refused(INVALID_VALUE)
        del self.objects[module]

    def cuModuleGetFunction(self, function, module, name):
        try:
            kernel = self.objects[module].kernel(ctypes.string_at(name).decode())
        except Error:
            raise Refused(NOT_FOUND) from None
        static = kernel.shared_layout(0).declared
        self.new(function, Function(kernel, static, (48 << 10) - static))

    def cuFuncGetAttribute(self, value, attribute: c_int, function):
        function = self.objects[function]
        put(value, c_int, {1: function.static, 8: function.limit}[attribute])

    def cuFuncSetAttribute(self, function, attribute: c_int, value: c_int):
        function = self.objects[function]
        if attribute != 8 or value + function.static > self.device.shared_bytes:
            raise Refused(INVALID_VALUE)
        function.limit = value

    def cuFuncGetParamInfo(self, function, index, offset, size):
        sizes = self.objects[function].sizes
        if index >= len(sizes):
            raise Refused(INVALID_VALUE)
        put(size, c_uint64, sizes[index])

    def cuLaunchKernel(
        self, function, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream, parameters, extra,
    ):  # fmt: skip
        function = self.objects[function]
        if shared > function.limit or extra:
            raise Refused(INVALID_VALUE)
        pointers = [c_uint64.from_address(parameters + 8 * i) for i in range(len(function.sizes))]
        values = [ctypes.string_at(p.value, size) for p, size in zip(pointers, function.sizes)]
        arguments = function.kernel, (gx, gy, gz), (bx, by, bz), shared, values
        self.later(stream, lambda: self.device.launch(*arguments))

    def cuTensorMapEncodeTiled(
        self, map, type: c_int, rank: c_uint, address, sizes, strides, box, steps,
        interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int,
    ):  # fmt: skip
        def numbers(pointer, count, width):
            return tuple(host(pointer, count * width).view(f"u{width}").tolist())

        if interleave or fill or numbers(steps, rank, 4) != (1,) * rank:
            raise Refused(INVALID_VALUE)
        arrays = numbers(sizes, rank, 8), numbers(strides, rank - 1, 8), numbers(box, rank, 4)
        described = TensorMap(address, {0: 1, 1: 2, 2: 4, 4: 8}[type], SWIZZLES[swizzle], *arrays)
        ctypes.memmove(map, self.device.tensor_map(described.description), 128)

    def cuStreamCreate(self, stream, flags: c_uint):
        self.queues[self.new(stream, None)] = deque()

    def cuStreamDestroy(self, stream):
        self.cuStreamSynchronize(stream)
        del self.objects[stream], self.queues[stream]

    def cuStreamSynchronize(self, stream):
        queue = self.queues[stream or LEGACY]
        while queue:
            queue.popleft()()

    def cuStreamIsCapturing(self, stream, status):
        put(status, c_int, stream in self.capturing)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        put(mode, c_int, 0)

    def cuEventCreate(self, event, flags: c_uint):
        self.new(event, None)

    def cuEventDestroy(self, event):
        del self.objects[event]

    def cuEventRecord(self, event, stream):
        self.objects[event] = Event(self.queues[stream or LEGACY])

    def cuEventQuery(self, event):
        if self.objects[event].time is None:
            raise Refused(NOT_READY)

    def cuStreamWaitEvent(self, stream, event, flags: c_uint):
        self.later(stream, self.objects[event].reach)

    def cuEventSynchronize(self, event):
        self.objects[event].reach()

    def cuEventElapsedTime(self, milliseconds, start, end):
        seconds = self.objects[end].reach() - self.objects[start].reach()
        put(milliseconds, ctypes.c_float, 1000 * seconds)


def install(chip):
    """Load the stand-in under libcuda's name, before the bindings look for it."""
    global installed
    installed = FakeDriver(chip)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "libcuda.so.1"
        command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
        subprocess.run(command, input=SHIM, text=True, check=True)
        shim = ctypes.CDLL(str(library), os.RTLD_GLOBAL | os.RTLD_NODELETE)
    lookup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(installed.lookup)
    installed.callbacks.append(lookup)
    ctypes.c_void_p.in_dll(shim, "lookup").value = ctypes.cast(lookup, ctypes.c_void_p).value
    return installed


def pytest_configure():
    install("sm_90")
