"""Calls that are captured in a CUDA graph, whose runs give what the calls would."""

import gc
import weakref

import numpy as np
import pytest
from support.gpu.libraries import Stream

import tilewright
from tilewright.errors import RunError
from tilewright.gpu.device import DeviceArray, DeviceError
from tilewright.gpu.driver import open_device

pytestmark = pytest.mark.gpu

TEXT = """
!m = tensor<4x4xf32>
memref.global "private" @total : memref<4xf32> = dense<0.0>

func.func @powers(%x: !m) -> !m {
  %zeros = arith.constant dense<0.0> : !m
  %w = arith.constant dense<[[1., 2., 0., 0.], [0., 1., 0., 0.], [0., 0., 3., 0.], [1., 0., 0., 1.]]> : !m
  %a = linalg.matmul ins(%x, %w : !m, !m) outs(%zeros : !m) -> !m
  %b = linalg.matmul ins(%a, %x : !m, !m) outs(%zeros : !m) -> !m
  %c = linalg.matmul ins(%b, %x : !m, !m) outs(%zeros : !m) -> !m
  return %c : !m
}
func.func @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %r = arith.addf %a, %b : tensor<?xf32>
  return %r : tensor<?xf32>
}
func.func @accumulate(%x: memref<4xf32>, %first: f32) {
  %c0 = arith.constant 0 : index
  %total = memref.get_global @total : memref<4xf32>
  linalg.add ins(%total, %x : memref<4xf32>, memref<4xf32>) outs(%total : memref<4xf32>)
  memref.copy %total, %x : memref<4xf32> to memref<4xf32>
  memref.store %first, %x[%c0] : memref<4xf32>
  return
}
func.func @quotients(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %r = arith.divsi %a, %b : tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func @prefix(%a: tensor<4xf32>, %n: tensor<i64>) -> tensor<?xf32> {
  %word = tensor.extract %n[] : tensor<i64>
  %size = arith.index_cast %word : i64 to index
  %r = tensor.extract_slice %a[0] [%size] [1] : tensor<4xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}
func.func @head(%a: tensor<4xf32>, %size: index) -> tensor<?xf32> {
  %twice = arith.addf %a, %a : tensor<4xf32>
  %r = tensor.extract_slice %twice[0] [%size] [1] : tensor<4xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}
func.func @checked(%a: tensor<4xf32>) {
  check.expect_eq(%a, %a) : tensor<4xf32>
  return
}
"""  # noqa: E501
W = np.array([[1, 2, 0, 0], [0, 1, 0, 0], [0, 0, 3, 0], [1, 0, 0, 1]], np.float32)
X = np.arange(16, dtype=np.float32).reshape(4, 4) % 3


@pytest.fixture
def program():
    return tilewright.compile(TEXT, target="cuda")


@pytest.fixture
def stream():
    return Stream(open_device())


def ours(values, dtype=np.float32):
    return DeviceArray.from_numpy(open_device(), np.asarray(values, dtype))


def test_each_run_computes_anew_and_the_graph_keeps_all_that_it_needs(fake, stream):
    powers, x, device = tilewright.compile(TEXT, target="cuda")["powers"], ours(X), open_device()
    launcher = weakref.ref(powers._executable)
    with fake.capture(stream.ptr) as graph:
        result = powers(powers(x, stream=stream), stream=stream)
    del powers
    gc.collect()
    for values in (X, X.T):
        device._pool.reclaim(1)
        junk = [ours(np.full((4, 4), np.nan)) for _ in range(4)]
        x.assign(values)
        graph.replay()
        once = values @ W @ values @ values
        assert result.numpy().tolist() == (once @ W @ once @ once).tolist()
        assert all(np.isnan(each.numpy()).all() for each in junk)
    graph.destroy()
    device._pool.reclaim(1)
    gc.collect()
    assert launcher() is None


def test_arrays_that_a_graph_only_copies_are_kept_and_waited_for(program, fake, stream):
    head, x, out = program["head"], ours([1, 2, 3, 4]), ours([0] * 4)
    with fake.capture(stream.ptr) as graph:
        head(x, 4, out=out, stream=stream)
        result = head(x, 3, stream=stream)
    del out
    open_device()._pool.reclaim(1)
    later = ours([9] * 4)
    graph.replay()
    assert (result.numpy().tolist(), later.numpy().tolist()) == ([2, 4, 6], [9] * 4)


def test_a_library_takes_an_earlier_result_while_it_captures(program, library, fake):
    add, torch = program["add"], library("torch")
    earlier = add(ours([1] * 4), ours([2] * 4))
    open_device().synchronize()
    with torch.stream():
        out = torch.full(0)
        with fake.capture(torch.current.ptr) as graph:
            add(view := torch.from_dlpack(earlier), view, out=out)
        del earlier, view
        open_device()._pool.reclaim(1)
        graph.replay(torch.current.ptr)
        assert out.tolist() == [6] * 4


def test_state_advances_with_each_run_and_not_with_the_capture(program, fake, stream):
    accumulate, x = program["accumulate"], ours([1, 1, 1, 1])
    accumulate(x, 1.0)
    open_device().synchronize()
    with fake.capture(stream.ptr) as graph:
        accumulate(x, 7.0, stream=stream)
    for expected in ([7, 2, 2, 2], [7, 4, 4, 4]):
        graph.replay()
        assert x.numpy().tolist() == expected
    accumulate(x, 0.0)
    assert x.numpy().tolist() == [0, 8, 8, 8]


@pytest.mark.parametrize("is_named", [False, True])
def test_a_call_joins_the_capture_of_a_library_s_stream(program, library, fake, stream, is_named):
    add, torch = program["add"], library("torch")
    with torch.stream():
        x, out = torch.full(1), torch.full(0)
        with fake.capture(torch.current.ptr) as graph:
            add(add(x, x), x, out=out, stream=stream if is_named else None)
        assert out.tolist() == [0] * 4
        x.fill(5)
        graph.replay(torch.current.ptr)
        assert out.tolist() == [15] * 4


def test_a_kernel_s_fault_in_a_run_is_not_silent(program, fake, stream):
    quotients, a, b = program["quotients"], ours([8] * 4, np.int32), ours([2] * 4, np.int32)
    with fake.capture(stream.ptr) as graph:
        result = quotients(a, b, stream=stream)
    graph.replay()
    assert result.numpy().tolist() == [4] * 4
    b.assign(np.array([2, 0, 2, 2], np.int32))
    graph.replay()
    with pytest.raises(DeviceError, match="ILLEGAL_ADDRESS"):
        result.numpy()


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("prefix", lambda: [ours(2, np.int64)], r":\d+:\d+: .*needs this value from the device"),
        ("checked", list, r":\d+:\d+: .*this runs on the host"),
        ("add", lambda: [np.ones(4, np.float32)], "argument 1 is on the host"),
    ],
)
def test_what_needs_the_host_is_refused(program, fake, stream, name, more, message):
    function, arguments = program[name], [ours([1] * 4), *more()]
    with fake.capture(stream.ptr) as graph, pytest.raises(RunError, match=message):
        function(*arguments, stream=stream)
    assert not graph.is_spoilt


def test_pytorch_captures_and_replays(program):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    powers, x, graph = program["powers"], torch.tensor(X, device="cuda"), torch.cuda.CUDAGraph()
    powers(x)
    with torch.cuda.graph(graph):
        result = torch.from_dlpack(powers(x + 1)) * 2
    for values in (X, X.T.copy()):
        x.copy_(torch.tensor(values))
        graph.replay()
        assert result.tolist() == (2 * (values + 1) @ W @ (values + 1) @ (values + 1)).tolist()
