"""Looking for each piece that Tilewright can use. No piece's failure stops the search."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tilewright.errors import install_advice

_PATIENCE = 60  # seconds for another program to answer
_CUDA, _MPI, _TORCH = map(install_advice, ("cuda", "mpi", "torch"))
_LLD = "brew install lld" if sys.platform == "darwin" else "apt install lld"
_SUM = """
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


@dataclass(frozen=True)
class Finding:
    name: str
    status: str  # "ok", "missing" or "broken"
    detail: str
    needed_for: str
    fix: str | None
    is_required: bool


class _Missing(Exception):
    pass


def _package(module: str, distribution: str) -> str:
    """Its version, without the time that an import takes."""
    try:
        if importlib.util.find_spec(module) is not None:
            return f"{distribution} {metadata.version(distribution)}"
    except (ImportError, ValueError):
        pass
    raise _Missing(f"{distribution} is not installed")


def _output(command: Sequence[str | Path]) -> str:
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_PATIENCE,
    )
    if done.returncode:
        last = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}: {last}")
    return done.stdout


def _tool(paths: Sequence[Path], name: str) -> str:
    if not paths:
        raise _Missing(f"{name} was not found")
    version = re.search(r"\d+\.\d+(\.\d+)?", _output([paths[0], "--version"]))
    return f"{version[0] if version else 'unknown version'} at {paths[0]}"


def _python() -> str:
    system = f"{platform.system()} {platform.machine()}"
    packages = ", ".join(_package(name, name) for name in ("numpy", "filelock", "webencodings"))
    return f"{platform.python_version()} on {system}, {packages}"


def _llvm() -> str:
    package = _package("llvmlite", "llvmlite")
    import llvmlite.binding

    return f"{'.'.join(map(str, llvmlite.binding.llvm_version_info))} from {package}"


def _cpu() -> str:
    from tilewright.backends.cpu.chips import runnable_chip
    from tilewright.ir.types import F32

    chip = runnable_chip(None)
    features = " ".join(dict.fromkeys([*chip.isa.features, *chip.extras])) or "no optional features"
    return f"{chip.name}: {chip.isa.name}, a {chip.isa.tile(F32)}; {features}"


def _threads() -> str:
    from tilewright.runtime.resources import usable_cores

    return f"{usable_cores()} by default, of {os.cpu_count() or 'unknown'} logical cores"


def _compiling() -> str:
    import numpy as np

    from tilewright.compiler.program import compile

    found = compile(_SUM)["f"](np.arange(4, dtype=np.float32)).tolist()
    if found != [0, 2, 4, 6]:
        raise RuntimeError(f"a small program gave {found}, and not [0, 2, 4, 6]")
    return "a small program compiles, and gives the right result"


def _cache() -> str:
    from tilewright.compiler.cache import folder, limit

    path = folder().absolute()
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise RuntimeError(f"{path} cannot be written")
    sizes = [_size(file) for file in path.iterdir()] if existing == path else []
    count = f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}"
    return f"{path}: {count}, {sum(sizes) / 2**20:,.1f} of at most {limit() / 2**20:,.0f} MiB"


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:  # another process has just replaced it
        return 0


def _mpi() -> str:
    """In another process, since a broken MPI can end the one that loads it."""
    from tilewright.errors import UnsupportedError
    from tilewright.runtime.mpi.launcher import mpiexec

    package = _package("mpi4py", "mpi4py")
    try:
        (program, *_), _ = mpiexec(1)
    except UnsupportedError:
        raise _Missing(f"{package} is installed, but mpiexec was not found") from None
    script = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI\n"
    script += "name, version = MPI.get_vendor(); print(name, '.'.join(map(str, version)))"
    return f"{_output([sys.executable, '-c', script]).strip()} with {package}; {program}"


def _gpu() -> str:
    from tilewright.gpu.device import DeviceError
    from tilewright.gpu.driver import open_device

    try:
        gpu = open_device()
    except DeviceError as error:
        raise _Missing(re.split("[;:] ", error.message)[0]) from None
    driver = f"CUDA {gpu.driver_version // 1000}.{gpu.driver_version % 1000 // 10}"
    return f"{gpu.name} ({gpu.chip}, {gpu.multiprocessors} multiprocessors), a driver for {driver}"


def _ptxas() -> str:
    from tilewright.gpu.binary import tools

    return _tool(tools.find_ptxas(), "NVIDIA's assembler")


def _libdevice() -> str:
    from tilewright.errors import UnsupportedError
    from tilewright.gpu.binary import tools

    try:
        return str(tools.libdevice())
    except UnsupportedError:
        raise _Missing("NVIDIA's library of math functions was not found") from None


def _nvfatbin() -> str:
    from tilewright.gpu.binary import tools

    if not (paths := tools.find_nvfatbin()):
        raise _Missing("NVIDIA's library for fatbins was not found")
    return str(paths[0])


def _lld() -> str:
    from tilewright.gpu.binary import tools

    return _tool(tools.find_lld(), "LLVM's linker")


_REINSTALL = "run `pip install --force-reinstall .` in Tilewright's source folder"
_DRIVER = f"{_CUDA}, and install NVIDIA's driver; or use --target cuda-emulator"
_CACHE = "set TILEWRIGHT_CACHE_DIR to a writable folder, and TILEWRIGHT_CACHE_SIZE to a size"
_EVERYTHING = "compiling anything"

# The name, how to look, what needs it, and how to get it.
_PIECES: tuple[tuple[str, Callable[[], str], str, str | None], ...] = (
    ("python", _python, _EVERYTHING, _REINSTALL),
    ("llvm", _llvm, _EVERYTHING, _REINSTALL),
    ("cpu", _cpu, _EVERYTHING, None),
    ("threads", _threads, _EVERYTHING, None),
    ("cpu target", _compiling, _EVERYTHING, _REINSTALL),
    ("cache", _cache, "reusing compiled code", _CACHE),
    ("mpi", _mpi, "--ranks", _MPI),
    ("cuda-bindings", lambda: _package("cuda.bindings", "cuda-bindings"), "--target cuda", _CUDA),
    ("gpu", _gpu, "--target cuda", _DRIVER),
    ("ptxas", _ptxas, "cubins and fatbins", _CUDA),
    ("libdevice", _libdevice, "some math functions on a GPU", _CUDA),
    ("nvfatbin", _nvfatbin, "fatbins", _CUDA),
    ("lld", _lld, "AMD code objects", _LLD),
    ("torch", lambda: _package("torch", "torch"), "torch.compile, and .pt2 files", _TORCH),
    ("onnx", lambda: _package("onnx", "onnx"), ".onnx files", install_advice("onnx")),
)


def findings() -> Iterator[Finding]:
    for name, look, needed_for, fix in _PIECES:
        try:
            status, detail = "ok", look()
        except _Missing as error:
            status, detail = "missing", str(error)
        except Exception as error:  # a damaged installation can raise anything
            status, detail = "broken", str(error).partition("\n")[0] or type(error).__name__
        advice = None if status == "ok" else fix
        yield Finding(name, status, detail, needed_for, advice, needed_for == _EVERYTHING)
