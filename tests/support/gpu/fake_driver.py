"""A stand-in for libcuda, backed by the emulator, under the real cuda-bindings.

It keeps the rules of the driver's manual that our code could break: a context must be current,
large shared memory must be asked for, and queued work happens only when something waits for it.
Every stream is non-blocking, as PyTorch's are: a wait for one runs another's work only as far as
an event says. Memory is freed in its stream's order, and faults if it is used later. A stream that
is being captured gives its work to a graph, and a wait meanwhile spoils the capture.
A process can load just one libcuda, so this is for a child process:
`pytest -p support.gpu.fake_driver`.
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
from contextlib import contextmanager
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
INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT, INVALID_PTX = 1, 2, 3, 201, 218
INVALID_HANDLE, NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS, UNKNOWN = 400, 500, 600, 700, 999
UNCAPTURABLE, ISOLATION = 900, 905
CONTEXT, LEGACY, MEMORY = 0xC0, 1, 1 << 28
NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuGet", "cuCtxPush", "cuCtxGet")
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


class Graph:
    """It runs its work in the order in which that was captured."""

    def __init__(self, driver):
        self.driver, self.work, self.destructors, self.is_spoilt = driver, [], [], False
        self.number, self.blocks = next(driver.handles), set()
        driver.objects[self.number] = self

    def replay(self, stream=LEGACY):
        assert not self.is_spoilt
        self.driver.queues[stream or LEGACY] += self.work

    def destroy(self):
        self.driver.cuCtxSynchronize()
        del self.driver.objects[self.number]
        for destructor, pointer in self.destructors:
            ctypes.CFUNCTYPE(None, c_uint64)(destructor)(pointer)


class FakeDriver:
    """Its methods are the C functions. A parameter marked c_int or c_uint has 32 bits."""

    def __init__(self, chip):
        self.device = Emulator(chip)
        self.calls = Counter()
        self.contexts = defaultdict(list)
        self.queues = {LEGACY: deque(), 2: deque()}
        self.objects, self.handles = {}, count(0x1000, 16)
        self.allocations = {}
        self.captures = {}  # the graph of each stream
        self.modes = defaultdict(int)  # of capture, by thread
        self.leaving = set()  # allocations whose release is queued
        self.identities = {}  # of streams
        self.is_prompt = False  # whether work is done at once, for a library that never waits
        self.callbacks = []
        self.process = None  # that has called cuInit; its forks are refused
        self.lock = threading.RLock()  # the real driver may be called from any threads at once

    def lookup(self, name):
        name = name.decode()
        if (method := getattr(self, name, None)) is None:
            return None

        def call(*arguments):
            self.calls[name] += 1
            if self.process not in (None, os.getpid()):
                return NOT_INITIALIZED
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
        graph = self.captures.get(stream)
        (graph.work if graph else self.queues[stream or LEGACY]).append(work)
        if self.is_prompt and not graph:
            self.advance(stream, len(self.queues[stream or LEGACY]))

    @property
    def waits(self):
        return sum(count for name, count in self.calls.items() if name.endswith("Synchronize"))

    def advance(self, stream, steps):
        with self.lock:
            for _ in range(steps):
                if queue := self.queues[stream or LEGACY]:
                    queue.popleft()()

    def replace_stream(self, stream):
        """As if it had been destroyed, and the next one had got its handle."""
        self.cuStreamDestroy(stream)
        self.objects[stream], self.queues[stream] = None, deque()
        self.identities[stream] = next(self.handles)

    @contextmanager
    def capture(self, stream):
        self.captures[stream] = graph = Graph(self)
        try:
            yield graph
        finally:
            self.captures = {s: each for s, each in self.captures.items() if each is not graph}

    def forbid_in_capture(self, stream=None, unless_relaxed=True):
        """As in the global mode, which is PyTorch's."""
        is_allowed = unless_relaxed and self.modes[threading.get_ident()] == 2
        if stream in self.captures or (self.captures and not is_allowed):
            for graph in self.captures.values():
                graph.is_spoilt = True
            raise Refused(UNCAPTURABLE)

    def cuInit(self, flags: c_uint):
        self.process = os.getpid()

    def cuGetProcAddress(self, name, function, version: c_int, flags, status):
        put(function, c_uint64, self.lookup(ctypes.string_at(name)))
        if status:  # it is optional, and the runtime in PyTorch's CUDA builds gives none
            put(status, c_int, 0)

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
        self.forbid_in_capture(unless_relaxed=False)
        for stream in reversed(self.queues):
            self.cuStreamSynchronize(stream)

    def cuCtxRecordEvent(self, context, event):
        self.forbid_in_capture(unless_relaxed=False)
        parts = [Event(queue) for queue in self.queues.values()]
        self.objects[event] = Event(deque(part.reach for part in parts))

    def cuDeviceGetDefaultMemPool(self, pool, device: c_int):
        put(pool, c_uint64, CONTEXT + 1)

    def cuMemPoolSetAttribute(self, pool, attribute: c_int, value):
        if (pool, attribute) != (CONTEXT + 1, 4):
            raise Refused(INVALID_VALUE)

    def obtain(self, pointer, size):
        if size == 0 or size + sum(self.allocations.values()) > MEMORY:
            raise Refused(OUT_OF_MEMORY if size else INVALID_VALUE)
        self.allocations[address := self.device.allocate(size)] = size
        put(pointer, c_uint64, address)
        return address

    def cuMemAlloc(self, pointer, size):
        self.forbid_in_capture()
        self.obtain(pointer, size)

    def cuMemAllocAsync(self, pointer, size, stream):
        if stream not in self.captures:
            self.forbid_in_capture()
        address = self.obtain(pointer, size)
        if stream in self.captures:
            self.captures[stream].blocks.add(address)
        self.later(stream, lambda: self.device.heap.view(address, size).fill(0xFF))

    def cuMemFreeAsync(self, address, stream):
        def free():
            self.device.free(address)
            self.leaving.remove(address)
            del self.allocations[address]

        if address in self.leaving or address not in self.allocations:
            raise Refused(INVALID_VALUE)
        if stream in self.captures:  # the graph has it again in each run
            if address not in self.captures[stream].blocks:
                raise Refused(INVALID_VALUE)
            del self.allocations[address]
            return
        self.forbid_in_capture()
        self.leaving.add(address)
        self.later(stream, free)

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
        if shared > function.limit or extra or max(gy, gz) > 65535 or bx * by * bz > 1024:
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
        self.queues[handle := self.new(stream, None)] = deque()
        self.identities[handle] = next(self.handles)

    def cuStreamGetId(self, stream, identity):
        if stream in self.captures:
            self.forbid_in_capture(stream)
        put(identity, c_uint64, self.identities[stream])

    def cuStreamDestroy(self, stream):
        """Its work goes on."""
        self.queues[next(self.handles)] = self.queues.pop(stream)
        del self.objects[stream], self.identities[stream]

    def cuStreamSynchronize(self, stream):
        self.forbid_in_capture(stream)
        queue = self.queues[stream or LEGACY]
        while queue:
            queue.popleft()()

    def cuStreamIsCapturing(self, stream, status):
        put(status, c_int, stream in self.captures)

    def cuStreamGetCaptureInfo(self, stream, status, number, graph):
        put(status, c_int, 1)
        put(number, c_uint64, self.captures[stream].number)
        put(graph, c_uint64, self.captures[stream].number)

    def cuUserObjectCreate(self, made, pointer, destructor, count: c_uint, flags: c_uint):
        if (count, flags) != (1, 1):
            raise Refused(INVALID_VALUE)
        self.new(made, (destructor, pointer))

    def cuGraphRetainUserObject(self, graph, token, count: c_uint, flags: c_uint):
        if (count, flags) != (1, 1):
            raise Refused(INVALID_VALUE)
        self.objects[graph].destructors.append(self.objects.pop(token))

    def cuThreadExchangeStreamCaptureMode(self, mode):
        thread, new = threading.get_ident(), c_int.from_address(mode).value
        put(mode, c_int, self.modes[thread])
        self.modes[thread] = new

    def cuEventCreate(self, event, flags: c_uint):
        self.new(event, None)

    def cuEventRecord(self, event, stream):
        self.objects[event] = self.captures.get(stream) or Event(self.queues[stream or LEGACY])

    def cuEventQuery(self, event):
        self.forbid_in_capture()
        if self.objects[event].time is None:
            raise Refused(NOT_READY)

    def cuStreamWaitEvent(self, stream, event, flags: c_uint):
        if isinstance(found := self.objects[event], Graph):
            self.captures[stream] = found
        elif stream in self.captures:
            self.captures[stream].is_spoilt = True
            raise Refused(ISOLATION)
        else:
            self.later(stream, found.reach)

    def cuEventSynchronize(self, event):
        self.forbid_in_capture()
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
