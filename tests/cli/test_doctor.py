import json
import os
import subprocess
import sys

import llvmlite.binding
from support.commands import tilewright

# Hides packages, and the wheels with NVIDIA's tools, as if they had never been installed.
BARE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from tilewright.gpu.binary import tools
tools._cuda_roots = tools._rocm_roots = lambda toolkit: []
from tilewright.cli.main import main
main(["doctor", "--json"])
"""
EXTRAS = "mpi4py cuda torch onnx"


def by_name(text):
    return {finding["name"]: finding for finding in json.loads(text)["findings"]}


def without(packages):
    command, environment = [sys.executable, "-c", BARE, packages], {**os.environ, "PATH": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    return done.returncode, by_name(done.stdout)


def test_it_finds_the_cpu_and_counts_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    (tmp_path / "other").write_bytes(bytes(3 << 20))
    result = tilewright("doctor", "--json")
    found = by_name(result.stdout)
    assert result.exit_code == 0 and found["cpu target"]["status"] == "ok"
    assert found["cpu"]["detail"].startswith(llvmlite.binding.get_host_cpu_name())
    count = len(os.listdir(tmp_path))
    assert found["cache"]["detail"].startswith(f"{tmp_path}: {count} entries, 3.0 of at most")


def test_a_bare_install_is_told_how_to_get_each_piece():
    status, found = without(EXTRAS)
    fixes = {name: each["fix"] for name, each in found.items() if each["status"] == "missing"}
    assert status == 0 and "install lld" in fixes.pop("lld")
    assert {name: fix.split('"')[1] for name, fix in fixes.items()} == {
        "mpi": ".[mpi]",
        "torch": ".[torch]",
        "onnx": ".[onnx]",
        **dict.fromkeys(["cuda-bindings", "gpu", "ptxas", "libdevice", "nvfatbin"], ".[cuda]"),
    }


def test_without_llvm_it_reports_the_rest_and_fails():
    status, found = without(f"{EXTRAS} llvmlite")
    assert status == 1 and found["llvm"]["status"] == "missing"
    assert found["cpu target"]["status"] == "broken" and found["python"]["status"] == "ok"


def test_a_broken_tool_and_an_unusable_cache_are_named(tmp_path, monkeypatch):
    (tool := tmp_path / "ld.lld-99").write_text("#!/bin/sh\necho no libLLVM >&2\nexit 127\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tool / "cache"))
    result = tilewright("doctor")
    broken = [line.split(None, 2)[1:] for line in result.stdout.split("\n") if line[:6] == "broken"]
    assert result.exit_code == 0
    assert "cannot be written" in dict(broken)["cache"] and "no libLLVM" in dict(broken)["lld"]
    assert "fix: set TILEWRIGHT_CACHE_DIR" in result.stdout
