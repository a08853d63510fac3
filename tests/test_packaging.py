"""What the wheel and the source archive hold, and that the wheel is enough to run."""

import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from support import outside
from support.outside import ROOT


def build(kind, folder, monkeypatch):
    monkeypatch.chdir(ROOT)
    return folder / getattr(outside.module("hatchling.build"), f"build_{kind}")(str(folder))


def package_files():
    paths = (path for path in (ROOT / "src/tilewright").rglob("*") if path.is_file())
    return {str(path.relative_to(ROOT / "src")) for path in paths if path.suffix != ".pyc"}


def test_the_wheel_holds_the_whole_package_and_needs_no_compiler(tmp_path, monkeypatch):
    with zipfile.ZipFile(build("wheel", tmp_path, monkeypatch)) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == package_files()
        wheel.extractall(tmp_path / "site")
    script = f"""
import tilewright
assert tilewright.__file__.startswith({str(tmp_path)!r})
tilewright.visualize_layouts(tilewright.layout.mma("a"), output="page.html")
add = "func.func @f(%x: f32) -> f32 {{ %y = arith.addf %x, %x : f32 return %y : f32 }}"
print(tilewright.compile(add)["f"](2))"""
    environment = {**os.environ, "PATH": "", "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert output == b"4.0\n"
    assert "<html" in (tmp_path / "page.html").read_text("utf-8")


def test_the_source_archive_holds_nothing_stray(tmp_path, monkeypatch):
    with tarfile.open(build("sdist", tmp_path, monkeypatch)) as archive:
        paths = [Path(*Path(name).parts[1:]) for name in archive.getnames()]
    assert {path.parts[0] for path in paths} == {
        *("src", "tests", "docs", "examples", "benchmarks", "tools"),
        *(".gitignore", "LICENSE", "Makefile", "PKG-INFO", "README.md", "pyproject.toml"),
        "CHANGELOG.md",
    }
    assert {str(p.relative_to("src")) for p in paths if p.parts[0] == "src"} == package_files()
    assert [p for p in paths if p.suffix in (".pyc", ".o", ".so", ".npy", ".npz", ".log")] == []


def test_every_library_that_the_package_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {re.match(r"\w+", each)[0] for each in project["dependencies"]}
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    imported = set(re.findall(r"^ *(?:import|from(?= [\w.]+ import )) (\w+)", sources, re.M))
    extras = {"cuda", "mpi4py", "nvidia", "onnx", "torch"}
    extras |= {"sympy", "google"}  # which PyTorch and onnx bring
    assert imported - sys.stdlib_module_names - extras == {"tilewright", *declared}


@pytest.mark.parametrize("extra", ["dev", "large-tests", "mpi", "cuda"])
def test_what_ci_installs_cannot_float_to_another_pytorch(extra):
    """Any other than the pinned one may be a CUDA build of several gigabytes."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"][extra]]
    torches = [each for each in wanted if each.startswith("torch") and "torch-mlir" not in each]
    assert [each for each in torches if not each.startswith("torch==")] == []
