import compileall
import gc
import itertools
import os
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import settings
from support.sweeps import sampled

# The references' idle threads would spin on cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# XLA takes longer to optimise a small reference than to run it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

VERIFIED_EVERY = sampled(5, 1)  # passes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Even where Python writes no bytecode by itself, the processes that tests start find it."""
    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks' modules are millions of lasting objects, which no collection should scan."""
    gc.set_threshold(50_000)
    found = yield
    gc.freeze()
    return found


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and verify the IR between passes."""
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own  # of all workers
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(folder / "kernels"))
        patch.setenv("TILEWRIGHT_VERIFY_EACH", "1")
        patch.setenv("TILEWRIGHT_TRACEBACK", "1")  # so that no crash can pass for a refusal
        yield


@pytest.fixture(autouse=True)
def verify_some_passes(request):
    """Most passes leave most ops alone, so a fault outlasts several. Tests differ in the phase."""
    from tilewright.compiler import passes  # not before the threads' settings above
    from tilewright.ir import verify

    numbers = itertools.count(zlib.crc32(request.node.nodeid.encode()))

    def verify_sometimes(module):
        if next(numbers) % VERIFIED_EVERY == 0:
            verify(module)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "verify", verify_sometimes)
        yield


@pytest.fixture
def fake():
    """The stand-in for the CUDA driver."""
    from support.gpu import fake_driver, libraries

    yield fake_driver.installed or pytest.skip("needs the stand-in for the driver")
    libraries.settle()


@pytest.fixture
def library(fake, monkeypatch):
    """Puts a model of an array library, on that stand-in, in the place of the named one."""
    from support.gpu.libraries import Library

    from tilewright.gpu.driver import open_device

    def install(name):
        made = Library(open_device(), name)
        monkeypatch.setitem(sys.modules, name, made.module)
        return made

    return install


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from tilewright.gpu.device import DeviceError
        from tilewright.gpu.driver import open_device

        try:
            open_device()
        except DeviceError as error:
            pytest.skip(f"no GPU: {error}")
