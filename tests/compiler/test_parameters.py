"""Weights that a program names, and that are bound when it is compiled."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import commands
from support.targets import TARGETS
from support.weights import linear, normal, saved, with_weights

import tilewright
from tilewright import dialects
from tilewright.backends.base import Options
from tilewright.compiler import cache, pipeline, weights
from tilewright.compiler.program import Program
from tilewright.compiler.reading import read
from tilewright.errors import ParseError
from tilewright.ir.dtypes import byte_size, dtype_of
from tilewright.ir.types import FLOAT_TYPES, IntegerType
from tilewright.text import print_ir

each_target = pytest.mark.parametrize("target", TARGETS)

FORMS = """
util.global private @a = #stream.parameter.named<"model"::"a"> : tensor<4xf32>
util.global private @b : tensor<4xf32> = #flow.parameter.named<"b", {note = "x"}> : tensor<4xf32>
util.global private @s = #flow.parameter.named<"s"> : f32
ml_program.global private mutable @sum(#stream.parameter.named<"model"::"a"> : tensor<4xf32>)
  : tensor<4xf32>
func.func @main() -> (tensor<4xf32>, tensor<?xf32>, f32, tensor<4xf32>) {
  %a = util.global.load @a : tensor<4xf32>
  %b = util.global.load @b : tensor<4xf32>
  %s = util.global.load @s : f32
  %c = flow.tensor.constant #flow.parameter.named<"model"::"c"> : tensor<4xf32>
  %d = flow.tensor.dynamic_constant #flow.parameter.named<"b"> : tensor<4xf32> -> tensor<?xf32>
  %ab = arith.mulf %a, %b : tensor<4xf32>
  %old = ml_program.global_load @sum : tensor<4xf32>
  %new = arith.addf %old, %c : tensor<4xf32>
  ml_program.global_store @sum = %new : tensor<4xf32>
  return %ab, %d, %s, %new : tensor<4xf32>, tensor<?xf32>, f32, tensor<4xf32>
}"""


@each_target
def test_every_form_of_parameter_gets_its_value(target):
    a, b, c = np.arange(12, dtype=np.float32).reshape(3, 4)
    given = {"a": a, "b": b, "c": c, "s": np.float32(7)}
    main = tilewright.compile(FORMS, target, parameters=given)["main"]
    for calls in (1, 2):
        for found, expected in zip(main(), (a * b, b, 7, a + calls * c), strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("generic", [False, True])
def test_parameters_print_as_they_are_read(generic):
    text = print_ir(dialects.parse(FORMS), generic=generic)
    assert '#flow.parameter.named<"b", {note = "x"}> : tensor<4xf32>' in text
    assert print_ir(dialects.parse(text), generic=generic) == text


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ('<"w"> : tensor<?xf32>', "with a static shape"),
        ('<"w"> : memref<4xf32>', "a number or a tensor"),
        ('<"w", {offset = -4}> : f32', "offset must be a number of bytes"),
        ("<w> : f32", "expected"),
    ],
)
def test_a_malformed_parameter_is_refused(attribute, message):
    with pytest.raises(ParseError, match=f":1:.*{message}"):
        dialects.parse(f"util.global @w = #flow.parameter.named{attribute}")


@each_target
def test_an_offset_takes_a_part_of_an_array(target):
    text = """func.func @main() -> tensor<2xf32> {
      %w = flow.tensor.constant #flow.parameter.named<"w", {offset = 8}> : tensor<2xf32>
      return %w : tensor<2xf32>
    }"""
    whole = np.arange(5, dtype=np.float32)
    assert list(tilewright.compile(text, target, parameters={"w": whole})["main"]()) == [2, 3]
    with pytest.raises(tilewright.Error, match=r":2:.*has no tensor<2xf32> at byte 8"):
        tilewright.compile(text, target, parameters={"w": whole[:3]})


@each_target
@pytest.mark.parametrize("twin", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_weights_and_the_state(target, twin, tmp_path):
    a, b, c = np.arange(12, dtype=np.float32).reshape(3, 4)
    path = saved(tmp_path / "w.safetensors", a=a, b=b, c=c, s=np.array(7, np.float32))
    program = tilewright.compile(FORMS, target, parameters=path)
    program["main"]()
    path.unlink()
    for each in (twin(program), program):
        product, _, _, total = each["main"]()
        np.testing.assert_array_equal([product, total], [a * b, a + 2 * c])


def test_ranks_split_a_parameter_as_they_would_a_constant():
    w = normal(4, 3)
    text = """shard.grid @g(shape = 2)
    func.func @main(%x: tensor<4x3xf32>) -> tensor<4x3xf32> {
      LOAD
      %rows = shard.sharding @g split_axes = [[0]] : !shard.sharding
      %split = shard.shard %w to %rows : tensor<4x3xf32>
      %y = arith.addf %x, %split : tensor<4x3xf32>
      return %y : tensor<4x3xf32>
    }"""
    source = read(with_weights(text, {"w": w}))
    main = Program(source, Options("interpreter", ranks=2), {"w": w})["main"]
    np.testing.assert_array_equal(main(w), 2 * w)


# These weights are large enough to be mapped from the cache.
W, X = normal(520, 512), normal(24, 512, seed=1)
LINEAR = with_weights(linear(24, 512, 520), {"w": W})


def assert_multiplies_by(program, w):
    np.testing.assert_allclose(program["main"](X), X @ w.T.astype(np.float64), atol=1e-3)


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A saved model, and a cache of its own."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    saved(tmp_path / "model.safetensors", w=W)
    (path := tmp_path / "model.mlir").write_text(LINEAR)
    return path


def large_entries():
    return [path for path in cache.folder().iterdir() if path.stat().st_size > W.nbytes]


@pytest.mark.parametrize("limit", ["4G", "0"])
def test_rewriting_or_truncating_the_file_does_not_reach_a_program(model, monkeypatch, limit):
    monkeypatch.setenv("TILEWRIGHT_CACHE_SIZE", limit)
    program = tilewright.compile(model)
    model.with_suffix(".safetensors").write_bytes(b"")
    assert_multiplies_by(program, W)


@pytest.mark.parametrize("rows", [3, 520])
def test_changing_an_array_does_not_reach_a_program(rows):
    w = np.asfortranarray(W[:rows])
    text = with_weights(linear(24, 512, rows), {"w": w})
    program = tilewright.compile(text, parameters={"w": w})
    w[...] = 0
    assert_multiplies_by(program, W[:rows])


def test_one_changed_element_is_seen_whatever_the_dates_and_reuses_the_code(model, monkeypatch):
    first, file = tilewright.compile(model), model.with_suffix(".safetensors")
    assert_multiplies_by(first, W)
    before, changed = file.stat(), W.copy()
    changed[100, 100] = 50
    np.memmap(file, np.float32, "r+", before.st_size - W.nbytes, W.shape)[100, 100] = 50
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    monkeypatch.setattr(pipeline, "compile_function", None)
    assert_multiplies_by(tilewright.compile(model), changed)
    assert_multiplies_by(first, W)


def test_a_warm_start_derives_nothing(model, monkeypatch):
    tilewright.compile(model)["main"]
    monkeypatch.setattr(weights.Weights, "_parts", None)
    assert_multiplies_by(tilewright.compile(model), W)


FLAT = '%w = flow.tensor.constant #flow.parameter.named<"b", {offset = 0}> : tensor<1x4xf32>'
LONG = "// " + "long " * 5000 + "\n"


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
def test_a_long_text_is_parsed_only_when_something_is_not_in_the_cache(target, monkeypatch):
    text = LONG + FORMS + linear(2, 4, 1, "later").replace("LOAD", FLAT)
    a, b, c = np.arange(12, dtype=np.float32).reshape(3, 4)
    given = {"a": a, "b": b, "c": c, "s": np.float32(7)}
    tilewright.compile(text, target, parameters=given)["main"]()
    with monkeypatch.context() as patch:
        patch.setattr(dialects, "parse", None)
        program = tilewright.compile(text, target, parameters=given)
        np.testing.assert_array_equal(program["main"]()[3], a + c)
        with pytest.raises(tilewright.Error, match=r':5:1: .*"s" is not in'):
            tilewright.compile(text, target, parameters={"a": a, "b": b, "c": c})
        with pytest.raises(tilewright.Error, match=r":8:1: .*takes 0 arguments"):
            program["main"](a)
    np.testing.assert_array_equal(program["later"](np.stack([a, b])), [[a @ b], [b @ b]])
    np.testing.assert_array_equal(copy.deepcopy(program)["main"]()[3], a + 2 * c)


@pytest.mark.parametrize("narrow", [None, "bf16", "int4"])
def test_a_warm_start_loads_no_pass_and_no_slow_package(model, narrow):
    if narrow:
        tilewright.compile(model).save(model := model.with_name("narrow.mlir"), weights=narrow)
    model.write_text(LONG + model.read_text())
    tilewright.compile(model)["main"]
    script = "import sys, tilewright; tilewright.compile(sys.argv[1])['main']; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, model], text=True).split()
    slow = ("tilewright.passes", "torch", "ml_dtypes")
    assert [name for name in loaded if name.startswith(slow)] == []


def test_a_stand_in_has_the_size_of_its_dtype():
    for element in (*FLOAT_TYPES.values(), *map(IntegerType, range(1, 65))):
        assert byte_size(element) == dtype_of(element).itemsize


@pytest.mark.parametrize("damage", ["middle", "end", "length"])
def test_damaged_weights_in_the_cache_are_made_again(model, damage):
    tilewright.compile(model)["main"]
    assert len(large_entries()) == 2
    for path in large_entries():
        data = bytearray(path.read_bytes())
        at = len(data) // 2 if damage == "middle" else len(data) - 64
        data[at : at + 64] = b"" if damage == "length" else b"\x7f" * 64
        path.unlink()
        path.write_bytes(data)
    assert_multiplies_by(tilewright.compile(model), W)


def test_large_entries_displace_each_other_but_not_the_code(model, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_SIZE", "3M")
    programs = [tilewright.compile(model)]
    programs[0]["main"]
    monkeypatch.setattr(pipeline, "compile_function", None)
    for factor in (2, 3):
        programs.append(tilewright.compile(model, parameters={"w": W * factor}))
        programs[-1]["main"]
        assert sum(path.stat().st_size for path in cache.folder().iterdir()) <= 3 << 20
    for factor, program in enumerate(programs, 1):
        assert_multiplies_by(program, W * factor)


def test_a_cache_that_cannot_be_written_costs_only_time(model, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(model / "below a file"))
    assert_multiplies_by(tilewright.compile(model), W)


def test_functions_share_what_is_derived(model):
    model.write_text(with_weights(linear(24, 512, 520) + linear(24, 512, 520, "twin"), {"w": W}))
    program = tilewright.compile(model)
    np.testing.assert_array_equal(program["main"](X), program["twin"](X))
    assert len(large_entries()) == 2


@pytest.mark.parametrize("command", ["run", "check", "bench", "explain", "compile"])
def test_commands_take_parameters(command, tmp_path):
    w = np.float32([1, 2])
    text = """func.func @main() {
      LOAD
      check.expect_eq_const(%w, dense<[1.0, 2.0]> : tensor<2xf32>) : tensor<2xf32>
      return
    }"""
    if command == "compile":
        text = "func.func @main() -> tensor<2xf32> {\nLOAD\nreturn %w : tensor<2xf32>\n}"
    more = {
        "bench": ["--seconds=0.01"],
        "explain": ["--json", "--measure", "--seconds=0.01", "--target=cpu"],
        "compile": ["-o", tmp_path / "model.o"],
    }.get(command, [])
    (program := tmp_path / "model.mlir").write_text(with_weights(text, {"w": w}))
    result = commands.tilewright(command, program, *more)
    assert result.exit_code == 1
    assert "has no value, and there is no" in result.stderr
    option = f"--parameters=model={saved(tmp_path / 'other.safetensors', w=w)}"
    assert commands.tilewright(command, program, option, *more).exit_code == 0
    assert command != "compile" or w.tobytes() in (tmp_path / "model.o").read_bytes()


@pytest.mark.parametrize(
    "words", [["explain", "--json"], ["schedule", "--accelerator=vector", "--parameters=absent"]]
)
def test_commands_that_run_nothing_need_no_values(words):
    text = with_weights(linear(8, 8, 8), {"w": normal(8, 8)})
    assert commands.tilewright(*words, "-", input=text).exit_code == 0
