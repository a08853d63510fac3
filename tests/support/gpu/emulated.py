"""Compiling a function for the emulator, and seeing what its kernels did."""

import copy
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

from support.outside import ROOT, missing
from support.rankings import preferring

import tilewright
from tilewright.backends.cuda import backend as cuda
from tilewright.backends.cuda import chips
from tilewright.backends.cuda.generator import CudaGenerator
from tilewright.backends.function import profile
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.compiler.pipeline import passes_for
from tilewright.dialects import parse
from tilewright.gpu.binary.tools import find_ptxas
from tilewright.gpu.device import DeviceArray
from tilewright.gpu.driver import open_device
from tilewright.gpu.emulator import KernelFault
from tilewright.kernels.planning import PLAN

CHIPS = ["sm_80", "sm_90a"]
WORKLOADS = ROOT / "benchmarks/workloads"


@contextmanager
def small_chips():
    """With four multiprocessors, so that large tiles are chosen at sizes that emulate quickly."""
    facts = {n: replace(chip, multiprocessors=4) for n, chip in chips._PRODUCTS.items()}
    with mock.patch.dict(chips._PRODUCTS, facts):
        yield


@cache
def gpu_runs(chip):
    try:
        return bool(cuda.chip_for(open_device(), chip))
    except tilewright.Error:
        return False


class Emulated:
    """Every kernel is also given to ptxas. Where a GPU runs the chip's code, results are its."""

    def __init__(self, source, name="f", chip="sm_80", **options):
        text = source.read_text() if isinstance(source, Path) else source
        text += f"\n// {chips.chip_named(chip)}"  # which keeps small chips apart in the cache
        self.function = tilewright.compile(text, target="cuda-emulator", chip=chip, **options)[name]
        self.device, self.reports = cuda.emulator(chip), []
        launcher = self.function._executable
        images = getattr(launcher, "_launcher", launcher)._interface.images  # if it takes turns
        self.assembler_log = "".join(assembled(image, chip) for image in images)
        self.on_gpu = None
        if gpu_runs(chip):
            self.on_gpu = tilewright.compile(text, target="cuda", chip=chip, **options)[name]

    def __call__(self, *arguments):
        self.device.reports.clear()
        try:
            if self.on_gpu is None or any(isinstance(x, DeviceArray) for x in arguments):
                return self.function(*arguments)
            try:
                self.function(*copy.deepcopy(arguments))
            except KernelFault:
                raise
            except tilewright.Error:  # the program's own, which the GPU must give too
                pass
            return self.on_gpu(*arguments)
        finally:
            self.reports = list(self.device.reports)

    def launched(self, kind):
        """The reports of the last call's kernels of this kind."""
        return [report for report in self.reports if report.kernel.startswith(f"{kind}_")]

    def op_plans(self, *arguments):
        return [kernel.plan for kernel in profile(self.function, arguments)]

    def assert_no_spills(self):
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", self.assembler_log)) == {"0"}
        assert "serialized" not in self.assembler_log  # as ptxas says when it gives up on wgmma
        assert "setmaxnreg" not in self.assembler_log  # and when it ignores that


def following_plan(is_wanted, source, name="f", chip="sm_80"):
    """Each kernel follows the cheapest plan that is wanted, proven or not, if it has any."""
    text = source.read_text() if isinstance(source, Path) else source
    with preferring(is_wanted) as comment:
        return Emulated(comment + text, name, chip)


def offered_plans(text, chip):
    """Those of the kernel that has the most, in their order of rank."""
    store_globals_in_memrefs(module := parse(text))
    for name, run in passes_for(CudaGenerator(chip, assembles=False)):
        run(module)
        if name == "plan-kernels":
            break
    rankings = (op.attributes[PLAN].ranking for op in module.walk() if PLAN in op.attributes)
    return max(rankings, key=len)


def assembled(ptx, chip):
    tool = next(iter(find_ptxas()), None) or missing("ptxas is not installed")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_bytes(ptx)
        command = [tool, "-v", "-arch", chip, "kernels.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if "'gpu-name'" in done.stderr:
        missing(f"{tool} does not know {chip}")
    assert done.returncode == 0, done.stderr
    return done.stderr
