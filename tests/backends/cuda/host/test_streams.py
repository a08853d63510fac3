"""Calls among other libraries' streams: nothing stale is read, and no memory is reused too soon."""

import gc
import threading
from dataclasses import replace

import numpy as np
import pytest
from support.gpu import fake_driver
from support.gpu.libraries import Stream, settle

import tilewright
from tilewright.errors import RunError
from tilewright.gpu.device import DeviceArray
from tilewright.gpu.driver import open_device

pytestmark = pytest.mark.gpu

TEXT = """
func.func @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %r = arith.addf %a, %b : tensor<?xf32>
  return %r : tensor<?xf32>
}
func.func @double(%a: memref<?xf32>) {
  linalg.add ins(%a, %a : memref<?xf32>, memref<?xf32>) outs(%a : memref<?xf32>)
  return
}
func.func @copy_then_check(%a: tensor<4xf32>, %to: memref<4xf32>, %is_well: i1) {
  bufferization.materialize_in_destination %a in writable %to : (tensor<4xf32>, memref<4xf32>) -> ()
  cf.assert %is_well, "unwell"
  return
}
"""
LIBRARIES = ["torch", "cupy", "unknown"]


@pytest.fixture(scope="module")
def program():
    return tilewright.compile(TEXT, target="cuda")


def ours(value):
    return DeviceArray.from_numpy(open_device(), np.full(4, value, np.float32))


@pytest.mark.parametrize("name", [*LIBRARIES, "jax"])
def test_what_a_call_writes_is_seen_on_the_current_stream(program, library, name):
    lib = library(name)
    with lib.stream():
        x, out = lib.full(1), lib.full(0)
        program["add"](x, x, out=out)
        assert out.tolist() == [2] * 4
        program["double"](out)
        assert out.tolist() == [4] * 4
        program["add"](out, x, out=out)  # through a buffer of ours, and a copy
        assert out.tolist() == [5] * 4


@pytest.mark.parametrize("name", LIBRARIES)
def test_an_input_may_be_overwritten_as_soon_as_the_call_returns(program, library, name):
    lib = library(name)
    with lib.stream():
        x = lib.full(1)
        result = program["add"](x, x)
        assert x.fill(50).tolist() == [50] * 4
        assert lib.from_dlpack(result).tolist() == [2] * 4


@pytest.mark.parametrize("name", [*LIBRARIES, "jax"])
@pytest.mark.parametrize("is_strided", [False, True])
def test_a_temporary_is_kept_until_it_has_been_read_and_no_longer(
    program, library, name, is_strided
):
    lib, b = library(name), ours(10)
    with lib.stream():
        x = lib.full(1)
        x.array = replace(x.array, strides=(0,)) if is_strided else x.array
        result = program["add"](x, b)
        del x
    with lib.stream():
        assert lib.full(50).tolist() == [50] * 4
    assert result.numpy().tolist() == [11] * 4
    settle()
    assert not lib.lent  # with no further call


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
def test_the_host_does_not_wait_for_a_library_that_is_known(program, library, fake, name):
    lib, add = library(name), program["add"]
    with lib.stream():
        x, before = lib.full(1), fake.waits
        result = add(x, x)
        assert fake.waits == before
        assert result.stream == (0 if name == "jax" else lib.current.ptr)


def test_the_streams_of_all_lenders_wait_for_a_call_on_another(program, library):
    torch, cupy, named = library("torch"), library("cupy"), Stream(open_device())
    for stream in (None, named):
        with torch.stream(), cupy.stream():
            x, out = torch.full(1), cupy.full(0)
            program["add"](x, x, out=out, stream=stream)
            assert x.fill(50).tolist() == [50] * 4 and out.tolist() == [2] * 4
            program["add"](x, x, out=out, stream=stream)
            assert out.tolist() == [100] * 4


def test_our_own_arrays_follow_a_call_on_another_stream(program, fake):
    x, out, stream = ours(1), ours(0), Stream(open_device())
    program["add"](x, x, out=out, stream=stream)
    assert out.numpy().tolist() == [2] * 4
    result = program["add"](x, x, stream=stream)
    program["double"](x)
    assert (x.numpy().tolist(), result.numpy().tolist()) == ([2] * 4, [2] * 4)


def test_a_view_of_our_array_and_the_array_keep_step(program, library):
    torch, x = library("torch"), ours(1)
    with torch.stream():
        view = torch.from_dlpack(x).fill(3)
        program["double"](x)
        assert view.tolist() == [6] * 4


def test_a_result_outlives_the_stream_that_it_was_queued_on(program, library):
    cupy = library("cupy")
    with cupy.stream():
        result = program["add"](cupy.full(1), cupy.full(2))
    settle()
    assert cupy.from_dlpack(result).tolist() == [3] * 4


def test_a_result_is_not_reused_while_another_stream_reads_it(program, library):
    torch, device = library("torch"), open_device()
    with torch.stream():
        view, copy = torch.from_dlpack(program["add"](ours(1), ours(2))), torch.full(0)
        device.copy(copy.array.address, view.array.address, 16, torch.current.ptr)
        del view
        device.allocator(0).allocate(fake_driver.MEMORY // 8)  # so that blocks are recycled
        later = [ours(50) for _ in range(8)]
        assert copy.tolist() == [3] * 4 and later[0].numpy().tolist() == [50] * 4


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("interrupted", [None, "_call", "order", "hold"])
def test_a_call_that_fails_leaves_its_work_safe_and_keeps_nothing(
    program, library, monkeypatch, name, interrupted
):
    lib, device, function = library(name), open_device(), program["copy_then_check"]
    named, launcher = None if name == "unknown" else Stream(device), function._executable
    call = launcher._call

    def interrupt(*arguments):
        del vars(device)[interrupted]
        raise KeyboardInterrupt

    def call_then_arm(frame):
        failed = call(frame)
        if interrupted == "_call":
            raise KeyboardInterrupt
        if interrupted:
            vars(device)[interrupted] = interrupt
        return failed

    gc.disable()
    try:
        with lib.stream():
            out = lib.full(0)
            monkeypatch.setattr(launcher, "_call", call_then_arm)
            with pytest.raises((RunError, KeyboardInterrupt)):
                function(lib.full(1), out, False, stream=named)
            vars(device).pop(interrupted, None)
            with lib.stream():
                assert lib.full(50).tolist() == [50] * 4
            assert out.tolist() == [1] * 4
        del out
        settle()
        assert not lib.lent
    finally:
        gc.enable()


def test_a_host_that_runs_ahead_holds_only_so_much(program, library, monkeypatch):
    torch = library("torch")
    monkeypatch.setattr(open_device()._loans, "_allowance", 100)
    with torch.stream():
        total = torch.full(0)
        for _ in range(12):
            program["add"](total, torch.full(1), out=total)
            assert len(torch.lent) <= 6  # of which some may be on their way back
        assert total.tolist() == [12] * 4


def test_calls_release_what_is_finished_once_the_main_thread_has_ended(
    program, library, monkeypatch
):
    torch = library("torch")
    monkeypatch.setattr(threading, "main_thread", threading.Thread)  # one that is not alive
    for _ in range(10):
        assert program["add"](torch.full(1), torch.full(1)).numpy().tolist() == [2] * 4
    assert len(torch.lent) == 2  # those of the last call
    open_device()._loans._drop_finished()


class TestWithPytorch:
    """A sleep on a stream keeps its work queued, so that a missing wait shows."""

    SIZE, CYCLES = 1 << 20, 10**8

    @pytest.fixture
    def torch(self, program):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        x = torch.ones(4, device="cuda")
        program["add"](x, x), program["double"](x)  # loading a kernel may wait for the device
        return torch

    def full(self, torch, value):
        return torch.full([self.SIZE], float(value), device="cuda")

    @pytest.mark.parametrize("is_named", [False, True])
    def test_writes_are_seen_on_the_current_stream(self, program, torch, is_named):
        named = torch.cuda.Stream() if is_named else None
        with torch.cuda.stream(torch.cuda.Stream()):
            x, out = self.full(torch, 1), self.full(torch, 0)
            with torch.cuda.stream(named or torch.cuda.default_stream()):
                torch.cuda._sleep(self.CYCLES)
            program["add"](x, x, out=out, stream=named)
            program["double"](out, stream=named)
            x.fill_(50)
            assert bool((out == 4).all())

    def test_a_temporary_from_another_stream_is_kept_and_then_released(self, program, torch):
        settle()
        before, x = torch.cuda.memory_allocated(), self.full(torch, 1)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(self.CYCLES)
            result = program["add"](x, x)
        del x
        self.full(torch, 50)
        assert (result.numpy() == 2).all()
        settle()
        assert torch.cuda.memory_allocated() == before

    def test_a_result_is_read_on_another_stream_after_it_is_dropped(self, program, torch):
        x = self.full(torch, 1)
        with torch.cuda.stream(reader := torch.cuda.Stream()):
            reader.wait_stream(torch.cuda.default_stream())
            view = torch.from_dlpack(program["add"](x, x))
            torch.cuda._sleep(self.CYCLES)
            copy = view.clone()
        del view
        for _ in range(8):
            program["add"](x * 25, x * 25)
        reader.synchronize()
        assert bool((copy == 2).all())
