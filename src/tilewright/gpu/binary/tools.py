"""Finding and running the vendors' tools: ptxas, libdevice, nvFatbin, lld and ROCm's libraries.

A toolkit that the user names is searched first, then the `cuda` extra, then the system.
"""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from tilewright.errors import UnsupportedError, install_advice

_EXTRA = f"{install_advice('cuda')}, or name a CUDA toolkit with `toolkit=`"
_SYSTEM_CUDA = Path("/usr/local/cuda")  # NVIDIA's installers leave it off the PATH
_ROCM = "name a ROCm installation with `toolkit=` or ROCM_PATH"


class MissingToolError(UnsupportedError):
    """A tool is not installed, or is too old for the chip."""


def _roots(toolkit: str, variables: Sequence[str], usual: Iterable[Path]) -> list[Path]:
    named = [Path(os.environ[name]) for name in variables if os.environ.get(name)]
    return [*([Path(toolkit)] if toolkit else []), *usual, *named]


def _cuda_roots(toolkit: str) -> list[Path]:
    wheels = [Path(entry, "nvidia") for entry in sys.path]
    # CUDA 12's come first, since CUDA 13 has dropped the chips before sm_75.
    usual = [wheel / name for name in ("cuda_nvcc", "nvfatbin", "cu13") for wheel in wheels]
    roots = _roots(toolkit, ("CUDA_ROOT", "CUDA_HOME", "CUDA_PATH"), usual)
    on_path = shutil.which("ptxas")
    roots += [Path(on_path).resolve().parent.parent] if on_path else []
    return [*roots, _SYSTEM_CUDA]


def _rocm_roots(toolkit: str) -> list[Path]:
    return [*_roots(toolkit, ("ROCM_PATH", "ROCM_ROOT", "ROCM_HOME"), []), Path("/opt/rocm")]


def _found(roots: Iterable[Path], *patterns: str) -> list[Path]:
    paths = (path for root in roots for each in patterns for path in sorted(root.glob(each)))
    return list(dict.fromkeys(paths))


def _one(paths: Sequence[Path], what: str, advice: str) -> Path:
    if not paths:
        raise MissingToolError(f"cannot find {what}; {advice}")
    return paths[0]


def find_ptxas(toolkit: str = "") -> list[Path]:
    return _found(_cuda_roots(toolkit), "bin/ptxas", "bin/ptxas.exe")


def libdevice(toolkit: str = "") -> Path:
    paths = _found(_cuda_roots(toolkit), "nvvm/libdevice/libdevice.10.bc")
    return _one(paths, "libdevice, NVIDIA's library of math functions", _EXTRA)


def find_lld(toolkit: str = "") -> list[Path]:
    """Distributions put the version in its name. The newest is first."""
    folders = [Path(folder) for folder in os.get_exec_path()]
    numbered = [path for path in _found(folders, "ld.lld-*") if path.name[7:].isdigit()]
    numbered.sort(key=lambda path: -int(path.name[7:]))
    in_rocm = _found(_rocm_roots(toolkit), "llvm/bin/ld.lld")
    return [*in_rocm, *numbered, *_found(folders, "ld.lld", "ld.lld.exe")]


def rocm_library(name: str, toolkit: str = "") -> Path:
    paths = _found(_rocm_roots(toolkit), f"amdgcn/bitcode/{name}.bc")
    return _one(paths, f"{name}.bc, one of ROCm's device libraries", _ROCM)


def _run(tool: Path, arguments: Sequence[str], name: str, data: bytes) -> bytes:
    """What a tool makes of one file. It sees only relative names, which may get into its output."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        command = [str(tool.absolute()), *arguments, name, "-o", "output"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            if done.returncode == 0:
                return min(Path(folder).glob("output*")).read_bytes()  # lld may add a suffix
            log = (done.stderr + done.stdout).decode(errors="replace").strip()
        except (OSError, ValueError) as error:
            log = str(error)
    raise UnsupportedError(f"`{tool.name}` invocation failed:\n{log}")


def assemble_ptx(ptx: bytes, chip: str, options: Sequence[str], toolkit: str = "") -> bytes:
    """A cubin, from the first ptxas that knows the chip.

    PTX that declares a later version than ptxas reads is offered as its latest. It then refuses
    only the instructions that it really lacks.
    """
    candidates, arguments = find_ptxas(toolkit), ["-arch", chip, *options]
    refusal = MissingToolError(f"cannot find ptxas, NVIDIA's assembler; {_EXTRA}")
    for tool in candidates:
        try:
            return _run(tool, arguments, "module.ptx", ptx)
        except UnsupportedError as error:
            if latest := re.search(r"current version is '(\d+\.\d+)'", error.message):
                ptx = re.sub(rb"(?m)^\.version \S+", f".version {latest[1]}".encode(), ptx)
                return _run(tool, arguments, "module.ptx", ptx)
            if "gpu-name" not in error.message:
                raise
            refusal = MissingToolError(f"no ptxas here knows {chip}; found {_listed(candidates)}")
    raise refusal


def _listed(paths: Iterable[Path]) -> str:
    return ", ".join(map(str, paths))


def find_nvfatbin(toolkit: str = "") -> list[Path]:
    return _found(_cuda_roots(toolkit), "lib*/libnvfatbin.so*", "bin/**/nvfatbin*.dll")


def make_fatbin(cubin: bytes, ptx: bytes, chip: str, toolkit: str = "") -> bytes:
    """The cubin, and the PTX from which a driver makes code for later chips."""
    path = _one(find_nvfatbin(toolkit), "nvFatbin, NVIDIA's library that makes fatbins", _EXTRA)
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise MissingToolError(f"cannot load nvFatbin: {error}") from None
    library.nvFatbinGetErrorString.restype = ctypes.c_char_p

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, f"nvFatbin{name}")(*arguments):
            reason = (library.nvFatbinGetErrorString(status) or b"unknown error").decode()
            raise UnsupportedError(f"nvFatbin{name} failed for {chip}: {reason}")

    handle, size, arch = ctypes.c_void_p(), ctypes.c_size_t(), chip.removeprefix("sm_").encode()
    options = (ctypes.c_char_p * 1)(b"-compress=false")  # so that the emulator can read the PTX
    call("Create", ctypes.byref(handle), options, ctypes.c_size_t(len(options)))
    try:
        call("AddCubin", handle, cubin, ctypes.c_size_t(len(cubin)), arch, b"module")
        call("AddPTX", handle, ptx, ctypes.c_size_t(len(ptx) + 1), arch, b"module", b"")
        call("Size", handle, ctypes.byref(size))
        call("Get", handle, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw
    finally:
        library.nvFatbinDestroy(ctypes.byref(handle))


def link_amd(data: bytes, options: Sequence[str] = (), toolkit: str = "") -> bytes:
    """A code object, from a relocatable one or from bitcode."""
    advice = f"install LLVM's linker (the package `lld`), or {_ROCM}"
    tool = _one(find_lld(toolkit), "ld.lld, which links AMD code objects", advice)
    return _run(tool, ["-shared", "--no-undefined", *options], "module.o", data)
