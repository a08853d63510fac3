"""What a call asks of the driver: nothing by way of Python, no wait, and no lasting memory."""

import subprocess
import sys

import numpy as np
import pytest
from support import outside
from support.gpu import fake_driver

import tilewright
from tilewright.errors import RunError
from tilewright.gpu.device import DeviceArray
from tilewright.gpu.driver import open_device

TEXT = """
!m = tensor<?x?xf32>
func.func @power(%x: !m, %n: index) -> !m {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %size = tensor.dim %x, %c0 : !m
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %x) -> !m {
    %zeros = tensor.splat %zero[%size, %size] : !m
    %next = linalg.matmul ins(%so_far, %x : !m, !m) outs(%zeros : !m) -> !m
    scf.yield %next : !m
  }
  return %r : !m
}
func.func @scratch(%n: index, %i: index) -> i8 {
  %one = arith.constant 1 : i8
  %m = memref.alloc(%n) : memref<?xi8>
  memref.store %one, %m[%i] : memref<?xi8>
  %x = memref.load %m[%i] : memref<?xi8>
  return %x : i8
}
func.func @launch(%blocks: index, %threads: index, %shared: i32, %times: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %times step %c1 {
    gpu.launch blocks(%a, %b, %c) in (%d = %c1, %e = %blocks, %f = %c1)
        threads(%g, %h, %j) in (%k = %threads, %l = %c1, %m = %c1)
        dynamic_shared_memory_size %shared {
      gpu.printf ""
      gpu.terminator
    }
  }
  return
}
"""
X = np.array([[1, 1], [0, 1]], np.float32)


@pytest.fixture(
    scope="module", params=["cuda-emulator", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def program(request):
    return tilewright.compile(TEXT, target=request.param)


on_the_driver = pytest.mark.parametrize(
    "program", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


@on_the_driver
def test_the_python_and_the_memory_of_a_call_do_not_grow_with_its_launches(program, fake):
    power, x, costs = program["power"], DeviceArray.from_numpy(open_device(), X), []
    for steps in (4, 4, 40):
        ours, before, waits = [], fake.calls.copy(), fake.waits

        def note(frame, event, _, ours=ours):
            if event == "call" and "tilewright/backends" in frame.f_code.co_filename:
                ours.append(frame.f_code.co_name)

        sys.setprofile(note)
        try:
            result = power(x, steps)
        finally:
            sys.setprofile(None)
        asked = fake.calls - before
        assert asked["cuLaunchKernel"] >= steps and fake.waits == waits
        costs.append((ours, asked["cuMemAllocAsync"] <= 4))
        assert result.numpy().tolist() == [[1, steps + 1], [0, 1]]
    assert costs[1] == costs[2] == (costs[1][0], True)


@on_the_driver
def test_a_call_leaves_no_buffer_however_it_ends(program, fake):
    scratch, device = program["scratch"], open_device()
    assert scratch(10, 3) == 1
    device.synchronize()
    before = set(fake.allocations)
    assert scratch(10, 3) == 1
    with pytest.raises(RunError, match="index 10 is out of bounds"):
        scratch(10, 10)
    device.synchronize()
    assert set(fake.allocations) <= before and not any(fake.contexts.values())


@on_the_driver
@pytest.mark.parametrize("is_shared", [False, True])
def test_the_next_call_gives_dropped_arrays_back_to_the_driver(program, fake, is_shared):
    power, device = program["power"], open_device()
    x, arrays = (
        DeviceArray.from_numpy(device, X),
        [DeviceArray.empty(device, [1 << 18], np.int8) for _ in range(100)],
    )
    addresses = {(array.shared() if is_shared else array).address for array in arrays}
    del arrays
    assert power(x, 1).numpy().tolist() == [[1, 2], [0, 1]]
    assert not addresses & set(fake.allocations)


@on_the_driver
def test_a_call_that_is_short_of_memory_gets_that_of_dropped_arrays(program, fake):
    scratch, most = program["scratch"], fake_driver.MEMORY * 5 // 8
    DeviceArray.empty(open_device(), [most], np.int8)
    assert scratch(most, 0) == 1


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((-1, 1, 0), r"cannot launch \[1, -1, 1\] blocks"),
        ((70000, 1, 0), r"a grid of \(1, 70000, 1\)"),
        ((1, 2000, 0), r"a block of \(2000, 1, 1\)"),
        ((1, 1, 1 << 20), "1048576 of dynamic shared memory"),
    ],
)
def test_a_launch_that_cannot_be_made_says_why_and_where(program, sizes, message):
    with pytest.raises(RunError, match=rf":26:\d+: .*{message}"):
        program["launch"](*sizes, 1)
    program["launch"](0, 1, 0, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux library")
def test_ctrl_c_stops_endless_launches_and_the_benchmark_runs():
    outside.module("cuda.bindings")
    outside.tool("gcc")
    script = f"""
import gpu_launches, os, signal, sys, threading, tilewright
sys.argv[1:] = ["--rehearse"]
gpu_launches.main()
launch = tilewright.compile({TEXT!r}, target="cuda")["launch"]
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
try: launch(1, 1, 0, 2**62)
except KeyboardInterrupt: print("stopped")
"""
    folder = outside.ROOT / "benchmarks"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=folder, timeout=300
    )
    assert "50 launches, 0 waits, 0 context waits" in done.stdout, done.stderr
    assert done.stdout.endswith("stopped\n")
