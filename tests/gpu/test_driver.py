"""The CUDA driver with no GPU: its absence, and the GPU's tests on a stand-in for it."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import outside
from support.gpu import fake_driver
from support.sharding.ranks import needs_mpi

from tilewright.gpu.device import DeviceArray, DeviceError
from tilewright.gpu.device_dlpack import borrow
from tilewright.gpu.driver import open_device
from tilewright.gpu.driver_calls import Driver

HERE = Path(__file__).parent


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(DeviceError, match=r'pip install "\.\[cuda\]"'):
        Driver()


def test_without_a_driver_or_a_gpu_the_error_points_to_the_emulator():
    outside.module("cuda.bindings")
    script = (
        "from tilewright.gpu.driver import DeviceError, open_device\n"
        "try: open_device()\n"
        "except DeviceError as error: print(error)"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=hidden
    )
    assert re.search("no NVIDIA driver was found|CUDA_ERROR_NO_DEVICE", done.stdout), done.stderr
    assert 'target="cuda-emulator" needs no GPU' in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux library")
def test_the_gpu_s_tests_pass_on_a_stand_in_for_the_driver():
    outside.module("cuda.bindings")
    outside.tool("gcc")
    needs_mpi()
    files = [HERE / "test_device.py", __file__, outside.ROOT / "tests/backends/cuda/host"]
    files += [outside.ROOT / "tests/torch_backend/test_torch_gpu.py"] if find_spec("torch") else []
    options = ["-q", "-m", "gpu", "-k", "not pytorch", "-p", "support.gpu.fake_driver"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *options, *files]
    done = subprocess.run(command, capture_output=True, text=True, cwd=outside.ROOT)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@pytest.mark.gpu
class TestOnTheStandIn:
    """What a real driver cannot be made to show."""

    def test_a_refusal_has_the_call_the_code_and_the_compiler_s_log(self, fake):
        with pytest.raises(DeviceError, match=r"(?s)cuModuleLoadDataEx .*INVALID_PTX.*nonsense"):
            open_device().load(".target sm_80\n.entry k() { nonsense; }")
        with pytest.raises(DeviceError, match="there is no GPU 1; the driver has 1"):
            open_device(1)
        assert not any(fake.contexts.values())

    def test_a_kernel_s_fault_comes_with_the_next_wait(self, fake):
        device = open_device()
        text = ".target sm_80\n.entry k() { st.global.u32 [0], 1; }"
        device.launch(device.load(text).kernel("k"), [1], [1], 0, [])
        with pytest.raises(DeviceError, match=r"ILLEGAL_ADDRESS.*cuda-emulator"):
            device.synchronize()

    @pytest.mark.parametrize("is_shared", [False, True])
    def test_freed_memory_is_reused_but_only_after_its_work(self, fake, is_shared):
        """Each array is filled with its number and copied, by another stream if it is shared."""
        device, random = open_device(), np.random.default_rng(0)
        streams, copies, waits = [device.create_stream() for _ in range(3)], [], fake.waits
        for number in range(200):
            home, away = map(streams.__getitem__, random.integers(0, 3, 2))
            array = DeviceArray.empty(device, [2 ** int(random.integers(14, 17))], np.int32, home)
            device.fill(array.address, np.int32(number).tobytes(), 1, home)
            array = borrow(device, array, away) if is_shared else array
            copies.append(DeviceArray.empty(device, [1], np.int32, array.stream))
            device.copy(copies[-1].address, array.address, 4, array.stream)
            fake.advance(random.choice(streams), random.integers(0, 8))
        assert fake.waits == waits
        assert [copy.numpy().item() for copy in copies] == list(range(200))
        device.synchronize()
        assert sum(fake.allocations.values()) < 3 * fake_driver.MEMORY // 64

    def test_a_stream_with_the_handle_of_a_busy_one_gets_none_of_its_memory_early(self, fake):
        device, zero = open_device(), np.zeros(1, np.int32)
        stream, copy = device.create_stream(), DeviceArray.from_numpy(device, zero).shared()
        first = DeviceArray.from_numpy(device, zero + 1, stream)
        device.copy(copy.address, first.address, 4, stream)
        del first
        fake.replace_stream(stream)
        DeviceArray.from_numpy(device, zero + 2, stream)
        device.synchronize()
        assert copy.numpy() == 1

    def test_kept_memory_is_given_up_before_running_out(self, fake):
        allocate = open_device().allocator(0).allocate
        allocate(fake_driver.MEMORY * 5 // 8)
        allocate(fake_driver.MEMORY * 4 // 8)
        with pytest.raises(DeviceError, match="OUT_OF_MEMORY"):
            allocate(2 * fake_driver.MEMORY)
