import subprocess
import sys

import numpy as np
import pytest

import tilewright
from tilewright.compiler import cache, pipeline

TEXT = """func.func @f(%x: tensor<3xf32>, %i: index) -> (tensor<3xf32>, f32) {
  %c = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %r = arith.addf %x, %c : tensor<3xf32>
  %e = tensor.extract %r[%i] : tensor<3xf32>
  check.expect_eq(%r, %c) : tensor<3xf32>
  return %r, %e : tensor<3xf32>, f32
}"""
ZEROS = np.zeros(3, np.float32)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """The functions that go through the pipeline, with an empty cache in `tmp_path`."""
    tilewright.compile(TEXT)["f"]  # loads the runtime, whose own entry is not under test
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    seen, real = [], pipeline.to_llvm
    monkeypatch.setattr(pipeline, "to_llvm", lambda *given: seen.append(given[1]) or real(*given))
    return seen


def works(**options):
    return tilewright.compile(TEXT, **options)["f"](ZEROS, 2)[0].tolist() == [1, 2, 3]


def test_a_hit_keeps_constants_checks_and_messages(compilations):
    assert works() and works(threads=3)
    function = tilewright.compile(TEXT)["f"]
    with pytest.raises(tilewright.Error, match=":4:8: error: index 3 is out of bounds"):
        function(ZEROS, 3)
    with pytest.raises(tilewright.Error, match=r":5:3: error: .* got 2.0, expected 1.0"):
        function(ZEROS + 1, 0)
    assert compilations == ["f"]


def test_the_key_covers_source_chip_and_compiler(compilations, monkeypatch):
    assert works()
    assert tilewright.compile(TEXT.replace("3.0", "4.0"))["f"](ZEROS, 2)[1] == 4
    monkeypatch.setattr(cache, "_compiler_version", lambda: "another")
    assert works() and len(compilations) == 3
    if "x86" in tilewright.cpu.chips.runnable_chip(None).triple:
        assert works(chip="x86-64") and len(compilations) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:900] + bytes(64) + data[964:],
    ],
)
def test_a_damaged_entry_is_rebuilt(compilations, tmp_path, damage):
    assert works()
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert works() and works()
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_written_is_only_slower(compilations, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert works() and works()
    assert len(compilations) == 2


def test_processes_may_fill_the_cache_at_once(compilations, tmp_path):
    script = f"import tilewright; tilewright.compile({TEXT!r})['f']"
    children = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert works() and not compilations
    assert len(list(tmp_path.iterdir())) == 2  # the function and the runtime, and no drafts


def test_a_hit_loads_neither_the_passes_nor_ml_dtypes(compilations):
    assert works()
    slow = "{'ml_dtypes', 'tilewright.compiler.pipeline'}"
    script = f"import sys, tilewright; tilewright.compile({TEXT!r})['f']"
    script += f"; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
