"""Running out of memory for a constant names its line, at whichever stage that happens."""

import numpy as np
import pytest
from support.targets import TARGETS

import tilewright
from tilewright.backends import global_arrays
from tilewright.backends.cpu.export import data, export
from tilewright.compiler import cache
from tilewright.compiler.pipeline import lower
from tilewright.compiler.program import weights_of
from tilewright.compiler.reading import read
from tilewright.passes.canonicalize import tensor
from tilewright.text import blobs, dense

SIZE = 2**52  # more than can be addressed
T, M = f"tensor<{SIZE}xf32>", f"memref<{SIZE}xf32>"
HEAD = "func.func @f(%i: index) -> f32 {"
PICK = f"%y = tensor.extract %c[%i] : {T}\n return %y : f32 }}"
LOAD = f"%c = memref.get_global @g : {M}\n %y = memref.load %c[%i] : {M}\n return %y : f32 }}"
STORE = f"func.func @set(%t: {T}) {{ util.global.store %t, @g : {T}\n return }}"
SPLAT = f"""{HEAD}
    %s = arith.constant dense<1.0> : {T}
    %zero = arith.constant 0.0 : f32
    %j = arith.muli %i, %i : index
    %c = tensor.insert %zero into %s[%j] : {T}
    {PICK}"""
HUGE = {  # each has its value on line 2
    "global": f"\nmemref.global @g : {M} = dense<1.0>\n{HEAD} {LOAD}",
    "constant global": f"\nmemref.global constant @g : {M} = dense<1.0>\n{HEAD} {LOAD}",
    "uninitialized": f"\nmemref.global @g : {M} = uninitialized\n{HEAD} {LOAD}",
}
VARIABLE = f"""
    util.global mutable @g = dense<1.0> : {T}
    {STORE} {HEAD} %c = util.global.load @g : {T} {PICK}"""
WEIGHTS = """func.func @f(%x: tensor<4x64xf32>, %y: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %small = arith.constant dense<2.0> : tensor<4x64xf32>
  %w = arith.constant dense<"0x%s"> : tensor<64x64xf32>
  %z = arith.addf %y, %small : tensor<4x64xf32>
  %r = linalg.matmul ins(%x, %w : tensor<4x64xf32>, tensor<64x64xf32>)
      outs(%z : tensor<4x64xf32>) -> tensor<4x64xf32>
  return %r : tensor<4x64xf32>
}""".replace("0x%s", "0x" + np.arange(4096, dtype=np.float32).tobytes().hex())


def exported(text):
    with (source := read(text)).quoting():
        weights = weights_of(source, module := source.parse(), None)
        return export(module, source.file, [], "p", None, lower, weights)


def line_of_error(action, match="memory|cannot allocate"):
    with pytest.raises(tilewright.Error, match=match) as caught:
        action()
    assert str(caught.value).endswith("^")
    return caught.value.place.line


def no_memory(*_, **__):
    raise MemoryError


@pytest.mark.parametrize("name", HUGE)
@pytest.mark.parametrize("target", TARGETS)
def test_a_global_that_no_machine_could_hold(target, name):
    for _ in ("compiled", "cached"):
        assert line_of_error(lambda: tilewright.compile(HUGE[name], target)["f"](1)) == 2


@pytest.mark.parametrize("target", TARGETS)
def test_a_splat_that_no_machine_could_hold(target):
    line = 5 if target == "interpreter" else 2  # there it takes no memory until it is copied
    assert line_of_error(lambda: tilewright.compile(SPLAT, target)["f"](1)) == line


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
def test_a_variable_that_no_machine_could_hold(target):
    assert line_of_error(lambda: tilewright.compile(VARIABLE, target)["f"]) == 2


@pytest.mark.parametrize("text", [*HUGE.values(), VARIABLE], ids=[*HUGE, "variable"])
def test_one_that_no_object_could_hold(text):
    assert line_of_error(lambda: exported(text), "can hold") == 2


def test_one_that_the_system_would_promise_and_not_give(monkeypatch):
    monkeypatch.setattr(global_arrays, "_memory", lambda: 4000)
    for text in HUGE.values():
        small = text.replace(str(SIZE), "5000")
        assert line_of_error(lambda small=small: tilewright.compile(small)["f"]) == 2
    assert line_of_error(lambda: tilewright.compile(WEIGHTS)["f"]) == 3


def test_one_that_the_device_has_no_room_for(monkeypatch):
    program = tilewright.compile(WEIGHTS, "cuda-emulator")
    monkeypatch.setattr("tilewright.gpu.emulator.memory.Region", no_memory)
    assert line_of_error(lambda: program["f"]) == 3


@pytest.mark.parametrize(
    ("target", "place"),
    [
        ("interpreter", (dense, "_from_bytes")),
        ("cpu", ("tilewright.dialects.encodings.Panels.encoded",)),
        ("cpu", (cache, "store")),
        ("cpu", (global_arrays.np, "require")),
        ("cuda-emulator", ("tilewright.gpu.device.DeviceArray.from_numpy",)),
    ],
    ids=["parsing", "packing", "storing", "loading", "uploading"],
)
def test_weights_at_each_stage(target, place, monkeypatch, tmp_path):
    tilewright.compile("func.func @f() { return }")["f"]
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(*place, no_memory)
    lines = (2, 3) if place[-1] == "require" else (3,)  # each constant is loaded by itself
    assert line_of_error(lambda: tilewright.compile(WEIGHTS, target)["f"]) in lines


def test_weights_in_an_object(monkeypatch):
    monkeypatch.setattr(data.Data, "filled", no_memory)
    assert line_of_error(lambda: exported(WEIGHTS)) == 3


def test_folding(monkeypatch):
    monkeypatch.setattr(tensor, "can_be_dense", no_memory)
    text = """func.func @f() -> tensor<2xi32> {
      %c = arith.constant dense<[[1, 2]]> : tensor<1x2xi32>
      %r = tensor.collapse_shape %c [[0, 1]] : tensor<1x2xi32> into tensor<2xi32>
      return %r : tensor<2xi32>
    }"""
    assert line_of_error(lambda: tilewright.compile(text)["f"]) == 3


@pytest.mark.parametrize("piece", [1000, 10**6])
def test_a_literal_that_cannot_be_decoded_knows_its_place(piece, monkeypatch):
    monkeypatch.setattr(blobs, "_decode", no_memory)
    with pytest.raises(blobs.LiteralTooLargeError) as caught:
        blobs.shortened(WEIGHTS[at : at + piece] for at in range(0, len(WEIGHTS), piece))
    assert (caught.value.line, caught.value.column) == (3, WEIGHTS.split("\n")[2].index('"') + 1)
