"""What goes into and comes out of a function of the cuda targets, on the emulator and on a GPU."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import commands, outside

import tilewright
from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.backends.cuda import backend as cuda
from tilewright.backends.function import profile
from tilewright.errors import ArgumentError, CheckError, RunError
from tilewright.gpu.device import DeviceArray

TEXT = """
memref.global "private" @total : memref<i64> = dense<40>

func.func @add(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %r = arith.addf %a, %b : tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}
func.func @pieces(%a: tensor<?x?xf32>, %i: index) -> (f32, tensor<?xf32>, tensor<?x?xf32>) {
  %x = tensor.extract %a[%i, %i] : tensor<?x?xf32>
  %column = tensor.extract_slice %a[0, %i] [%i, 1] [1, 1] : tensor<?x?xf32> to tensor<?xf32>
  return %x, %column, %a : f32, tensor<?xf32>, tensor<?x?xf32>
}
func.func @store_then_load(%a: memref<?xi32>, %b: memref<?xi32>, %t: tensor<?xi32>) -> (i32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %seven = arith.constant 7 : i32
  memref.store %seven, %a[%c1] : memref<?xi32>
  %x = memref.load %b[%c0] : memref<?xi32>
  %y = tensor.extract %t[%c1] : tensor<?xi32>
  return %x, %y : i32, i32
}
func.func @count(%step: i64) -> i64 {
  %total = memref.get_global @total : memref<i64>
  %before = memref.load %total[] : memref<i64>
  %after = arith.addi %before, %step : i64
  memref.store %after, %total[] : memref<i64>
  return %after : i64
}
func.func @checked(%a: tensor<2xi32>, %n: i32) {
  %twice = arith.addi %a, %a : tensor<2xi32>
  check.expect_eq_const(%twice, dense<[2, 4]> : tensor<2xi32>) : tensor<2xi32>
  check.expect_true(%n) : i32
  return
}
func.func @scratch(%n: index) -> i8 {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i8
  %m = memref.alloc(%n) : memref<?xi8>
  memref.store %one, %m[%c0] : memref<?xi8>
  %x = memref.load %m[%c0] : memref<?xi8>
  return %x : i8
}
"""
A = np.arange(15, dtype=np.float32).reshape(3, 5)


@pytest.fixture(
    scope="module", params=["cuda-emulator", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def program(request):
    return tilewright.compile(TEXT, target=request.param)


@pytest.fixture
def device(program):
    return program["add"]._executable.device


@pytest.fixture
def put(device):
    return lambda array: DeviceArray.from_numpy(device, np.asarray(array))


class Foreign:
    """Another library's array, which speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_host_arrays_give_host_arrays(program):
    out = np.zeros_like(A)
    assert program["add"](A, A[::-1], out=out) is out
    assert out.tolist() == (A + A[::-1]).tolist()
    assert program["add"](A[:0], A[:0]).shape == (0, 5)
    x, column, same = program["pieces"](A, 2)
    assert (x, column.tolist(), same.tolist()) == (12, [2, 7], A.tolist())


def test_device_arrays_stay_there_and_are_not_copied(program, put, device, monkeypatch):
    a, out = put(A), put(np.zeros_like(A))
    with monkeypatch.context() as patch:
        for name in ("read", "write", "copy"):
            patch.setattr(type(device), name, None)
        result = program["add"](Foreign(a), a)
        assert program["add"](result, a, out=out) is out
    assert out.numpy().tolist() == (3 * A).tolist()


def test_host_and_device_arrays_mix(program, put):
    a, host = put(A), np.zeros_like(A)
    assert program["add"](a, A).numpy().tolist() == (2 * A).tolist()
    assert program["add"](a, a, out=host).tolist() == (2 * A).tolist()
    x, column, same = program["pieces"](a, put(np.int64(2)))
    assert (x.numpy(), column.numpy().tolist()) == (12, [2, 7])
    assert same.address != a.address and same.numpy().tolist() == A.tolist()
    program["add"](a, A, out=a)
    assert a.numpy().tolist() == (2 * A).tolist()


@pytest.mark.parametrize("view", [A.T, A[::-1, 1::2], np.broadcast_to(A[1], (2, 5))])
def test_a_strided_device_array_is_gathered_on_the_device(program, put, device, view, monkeypatch):
    whole, strides = put(A), tuple(stride // 4 for stride in view.strides)
    address = whole.address + view.ctypes.data - A.ctypes.data
    array = replace(whole, address=address, shape=view.shape, strides=strides)
    with monkeypatch.context() as patch:
        patch.setattr(type(device), "read", None)
        result = program["add"](array, array)
    assert result.numpy().tolist() == (2 * view).tolist()


def test_work_is_queued_on_the_stream_that_is_given(program, put, device):
    a, stream = put(A), device.create_stream()
    for given in (stream, SimpleNamespace(cuda_stream=stream), SimpleNamespace(ptr=stream)):
        result = program["add"](a, a, stream=given)
        assert result.stream == stream and result.numpy().tolist() == (2 * A).tolist()
    with pytest.raises(ArgumentError, match="stream must be"):
        program["add"](a, a, stream="fast")


def test_memrefs_alias_as_they_do_for_the_caller_and_tensors_do_not(program, put):
    host = np.arange(4, dtype=np.int32)
    assert program["store_then_load"](host[:3], host[1:], host) == (7, 1)
    assert host.tolist() == [0, 7, 2, 3]
    whole = put(np.arange(4, dtype=np.int32))
    rest = replace(whole, address=whole.address + 4, shape=(3,))
    assert [r.numpy() for r in program["store_then_load"](whole, rest, whole)] == [7, 1]
    assert whole.numpy().tolist() == [0, 7, 2, 3]


@pytest.mark.parametrize(
    ("first", "out", "message"),
    [
        (A[0], None, r"argument 0 .* but got shape \[5\]"),
        (A.astype(np.float64), None, "argument 0 .* but got elements of float64"),
        (A, A.astype(np.int32), "its `out` has int32"),
        (A, A[:2], r"has shape \[3, 5\], but its `out` has \[2, 5\]"),
    ],
)
def test_device_arrays_that_do_not_fit_are_refused(program, put, first, out, message):
    with pytest.raises(ArgumentError, match=message):
        program["add"](put(first), put(A), out=None if out is None else put(out))


def test_faults_checks_and_globals_are_as_on_the_cpu(program):
    assert [program["count"](1), program["count"](2)] == [41, 43]
    with pytest.raises(RunError, match=r":9:.*index 4 is out of bounds"):
        program["pieces"](A, 4)
    with pytest.raises(RunError, match="out of memory"):
        program["scratch"](2**57)
    program["checked"](np.array([1, 2], np.int32), 1)
    with pytest.raises(CheckError) as caught:
        program["checked"](np.array([1, 3], np.int32), 0)
    assert len(caught.value.failures) == 2


def test_kernels_are_profiled(program):
    (kernel,) = profile(program["add"], [A, A])
    assert (kernel.launches, kernel.work, kernel.place.line) == (1, A.size, 5)


def test_the_command_line_takes_the_target_and_the_chip(tmp_path):
    (path := tmp_path / "add.mlir").write_text(TEXT)
    arguments = ["--function=add", "--input=1x2xf32=1 2", "--input=1x2xf32=3 4"]
    result = commands.tilewright("run", path, *arguments, "--target=cuda-emulator", "--chip=sm_90a")
    assert result.exit_code == 0 and "1x2xf32=[4 6]" in result.stdout


@pytest.mark.parametrize("target", ["cuda", "cuda-emulator"])
def test_bad_options_are_clear_errors(target):
    with pytest.raises(ArgumentError, match="unknown NVIDIA chip 'sm_81'; the chips are sm_30"):
        tilewright.compile(TEXT, target=target, chip="sm_81")
    with pytest.raises(ArgumentError, match="needs a process for each rank"):
        backend_for(Options(target, ranks=2))


@pytest.mark.parametrize(
    ("found", "wanted", "chosen"),
    [
        ("sm_90", None, "sm_90a"),
        ("sm_86", None, "sm_86"),
        ("sm_130", None, "sm_121"),
        ("sm_90", "sm_80", "sm_80"),
        ("sm_80", "sm_90", None),
        ("sm_100", "sm_90a", None),
    ],
)
def test_the_chip_follows_the_device(found, wanted, chosen):
    if chosen:
        assert cuda.chip_for(SimpleNamespace(chip=found), wanted) == chosen
    else:
        with pytest.raises(ArgumentError, match="cannot run on this GPU"):
            cuda.chip_for(SimpleNamespace(chip=found), wanted)


def test_with_no_usable_driver_the_error_says_so(monkeypatch):
    outside.module("cuda.bindings")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = (
        "import tilewright\n"
        "try: tilewright.compile('module {}', target='cuda')\n"
        "except tilewright.Error as error: print(error)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "driver" in done.stdout or "GPU" in done.stdout
