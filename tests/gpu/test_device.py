"""What every Device does, and DLPack both ways."""

import ctypes
import gc
import threading
import weakref
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support import outside
from support.gpu import ptx

from tilewright.gpu.device import DeviceArray, DeviceError
from tilewright.gpu.device_dlpack import borrow, on_device
from tilewright.gpu.tensor_maps import TensorMap
from tilewright.runtime.dlpack import to_numpy

A = np.arange(24, dtype=np.float32).reshape(4, 6)
INCREMENT = "ld.global.f32 %r1, [%in]; add.f32 %r1, %r1, 1.0; st.global.f32 [%out], %r1;"


@pytest.fixture(params=ptx.DEVICES)
def device(request):
    return ptx.open_device(request.param)


class Foreign:
    """Another library's array, which speaks only DLPack, perhaps in its first version."""

    def __init__(self, array, old=False):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = (
            (lambda stream: array.__dlpack__(stream=stream)) if old else array.__dlpack__
        )


def incremented(device, x, stream):
    y = DeviceArray.empty(device, x.shape, x.dtype, stream)
    kernel = device.load(ptx.text_of(INCREMENT)).kernel("k")
    device.launch(kernel, [1], [A.size], 0, [np.uint64(x.address), np.uint64(y.address)], stream)
    return y


def test_arrays_go_there_and_back(device):
    for array in (A, A.T, A[:0], A.astype(">i2"), np.array(True), A.astype(ml_dtypes.bfloat16)):
        assert DeviceArray.from_numpy(device, array).numpy().tolist() == array.tolist()
    whole = DeviceArray.from_numpy(device, A)
    turned = replace(whole, address=whole.address + 20, shape=(3, 4), strides=(-2, 6))
    assert turned.numpy().tolist() == A[:, ::-2].T.tolist()
    device.copy(whole.address, whole.address + 48, 24)
    assert whole.numpy().tolist() == A[[2, 1, 2, 3]].tolist()


@pytest.mark.parametrize("pattern", [b"a", b"ab", b"abcd", b"abcdabcd", b"abcdefgh"])
def test_a_fill_writes_its_pattern_and_no_more(device, pattern):
    array = DeviceArray.from_numpy(device, np.zeros(48, np.uint8))
    device.fill(array.address + 8, pattern, 3)
    assert array.numpy().tobytes() == (bytes(8) + 3 * pattern).ljust(48, b"\0")


def test_a_kernel_can_have_all_the_shared_memory(device):
    last = device.shared_bytes - 128
    body = f"st.shared.u32 [%mine+{last}], %t; ld.volatile.shared.u32 %r1, [%mine+{last}];"
    body += "st.global.u32 [%out], %r1;"
    assert ptx.run(device, body, shared=device.shared_bytes).tolist() == list(range(32))
    with pytest.raises(DeviceError, match=f"has {device.shared_bytes}"):
        ptx.run(device, body, shared=device.shared_bytes + 1)


def test_bad_launches_are_refused_and_harm_nothing(device):
    module, two = device.load(ptx.text_of("")), [np.uint64(0)] * 2
    for message, arguments in {
        r"a grid of \(0,\)": ([0], [1], 0, two),
        r"a grid of \(1, 70000\)": ([1, 70000], [1], 0, two),
        "2048 threads in a block": ([1], [64, 32], 0, two),
        r"parameters of \[8, 8\] bytes, but got \[8, 4\]": ([1], [1], 0, [two[0], np.int32(0)]),
        "no fixed width": ([1], [1], 0, [0, 0]),
    }.items():
        with pytest.raises(DeviceError, match=message):
            device.launch(module.kernel("k"), *arguments)
    with pytest.raises(DeviceError, match="no kernel other"):
        module.kernel("other")
    assert incremented(device, DeviceArray.from_numpy(device, A), 0).numpy()[0, 0] == 1


def test_any_thread_may_use_the_device(device):
    x, results = DeviceArray.from_numpy(device, A), []
    thread = threading.Thread(target=lambda: results.append(incremented(device, x, 0).numpy()))
    thread.start()
    thread.join()
    assert results[0].tolist() == (A + 1).tolist()


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign, lambda x: Foreign(x, old=True)])
def test_a_borrower_waits_for_the_lender_s_stream(device, wrap):
    x, (first, second) = DeviceArray.from_numpy(device, A), (device.create_stream() for _ in "12")
    lent = incremented(device, x, first)
    borrowed = borrow(device, wrap(lent), second)
    assert on_device(lent) and borrowed.address == lent.address
    last = borrow(device, wrap(incremented(device, borrowed, second)))
    assert last.numpy().tolist() == (A + 2).tolist()
    device.destroy_stream(first)
    device.destroy_stream(second)


def test_a_borrowed_array_keeps_its_memory_alive_and_no_longer(device):
    lent = DeviceArray.from_numpy(device, A)
    memory, borrowed = weakref.ref(lent.owner), borrow(device, Foreign(lent))
    del lent
    assert memory() is not None
    del borrowed
    assert memory() is None


def test_an_export_can_be_a_copy_here_or_on_the_host(device):
    x = DeviceArray.from_numpy(device, A)
    assert np.from_dlpack(x, device="cpu").tolist() == A.tolist()
    copying = Foreign(x)
    copying.__dlpack__ = lambda **options: x.__dlpack__(copy=True, **options)
    copy = borrow(device, copying)
    assert copy.address != x.address and copy.numpy().tolist() == A.tolist()
    with pytest.raises(BufferError, match="not on"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="not on"):
        borrow(device, A)
    with pytest.raises(ValueError, match="default stream is 1"):
        x.__dlpack__(stream=0)


class HostMemory:
    """Enough of a Device for NumPy and PyTorch to check our half of DLPack with no GPU."""

    dlpack_device = 1, 0

    def order(self, later, earlier):
        pass

    def is_capturing(self, stream):
        return False

    def read(self, target, address, stream):
        ctypes.memmove(target.ctypes.data, address, target.nbytes)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "complex128"])
def test_pytorch_lends_and_borrows_with_no_copy(dtype):
    torch = outside.module("torch")
    tensor = torch.from_numpy(A).to(getattr(torch, dtype))[1:, ::2].T
    borrowed = borrow(HostMemory(), tensor)
    assert (borrowed.address, borrowed.dtype.name) == (tensor.data_ptr(), dtype)
    assert borrowed.numpy().tolist() == to_numpy(tensor).tolist()
    back = torch.from_dlpack(borrowed)
    assert (back.data_ptr(), back.stride()) == (tensor.data_ptr(), tensor.stride())
    assert back.dtype == tensor.dtype and torch.equal(back, tensor)


def test_numpy_lends_and_borrows_and_read_only_stays_so():
    array = A.copy()[::-1, 1:]
    array.flags.writeable = False
    back, alive = np.from_dlpack(borrow(HostMemory(), array)), weakref.ref(array)
    assert np.shares_memory(back, array) and not back.flags.writeable
    del array
    assert alive() is not None and back.tolist() == A[::-1, 1:].tolist()
    del back
    gc.collect(0)
    assert alive() is None


@pytest.mark.gpu
def test_pytorch_shares_the_gpu_s_arrays_and_streams():
    torch, device = pytest.importorskip("torch"), ptx.open_device("gpu")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # so that a missing wait shows
        tensor = torch.ones(A.shape, device="cuda") * 3
        stream = device.create_stream()
        result = incremented(device, borrow(device, tensor, stream), stream)
        back = torch.from_dlpack(result)
        assert back.data_ptr() == result.address and bool((back == 4).all())


def test_a_tensor_map_has_128_bytes_and_needs_aligned_rows(device):
    array = DeviceArray.empty(device, (5, 72), np.float16)
    map = TensorMap(array.address, 2, 128, (72, 5), (144,), (64, 8))
    if int(device.chip[3:]) < 90:
        pytest.skip(f"an {device.chip} has no tensor maps")
    assert TensorMap.read(map.description) == map and len(device.tensor_map(map.description)) == 128
    for wrong in ({"strides": (136,)}, {"address": array.address + 8}, {"box": (72, 8)}):
        with pytest.raises(DeviceError):
            device.tensor_map(replace(map, **wrong).description)
