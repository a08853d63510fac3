"""`Program.save` and `tilewright import`."""

import os
import pickle
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import outside
from support.commands import tilewright as command

import tilewright
from tilewright import dialects, files
from tilewright.text import print_ir

WEIGHTED = outside.ROOT / "tests/support/weighted.mlir"
W = np.arange(48 * 40, dtype=np.float32).reshape(48, 40) % 7
VALUES = {"w": W, "total": np.ones(48, np.float32), "calls": np.array(0)}
X = np.ones((1, 40), np.float32)
TARGETS = ["cpu", "interpreter", "cuda-emulator"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def giving(*constants):
    """A function that gives these constants."""
    types = ", ".join(each.rpartition(" : ")[2] for each in constants)
    lines = [f"util.global private @g{n} = {each}" for n, each in enumerate(constants)]
    lines.append(f"func.func @main() -> ({types}) {{")
    lines += [f"%{n} = util.global.load @g{n} : {t}" for n, t in enumerate(types.split(", "))]
    values = ", ".join(f"%{n}" for n in range(len(constants)))
    return "\n".join([*lines, f"return {values} : {types} }}"])


@pytest.mark.parametrize("target", TARGETS)
def test_a_saved_program_goes_on_from_where_it_was(target):
    program = tilewright.compile(WEIGHTED, target, parameters=VALUES)
    for calls in range(3):
        program.save("model.mlir")  # later, over the files that it came from
        np.testing.assert_array_equal(program["main"](X), X @ W.T)
        program = tilewright.compile("model.mlir", target)
        total, counted = program["state"]()
        np.testing.assert_array_equal(total, 1 + calls * W.sum(1))
        assert counted == load_file("model.safetensors")["calls"] == calls
        program["main"](X)


def test_a_warm_start_saves_its_state_and_checks_its_stamp():
    tilewright.compile(WEIGHTED, parameters=VALUES).save("long.mlir")
    files.write_text("long.mlir", files.read_text("long.mlir") + "// to be outlined\n" * 2000)
    for _ in range(2):
        (program := tilewright.compile("long.mlir"))["main"](X)
        program.save("model.mlir")
        assert load_file("model.safetensors")["calls"] == 1
    save_file(VALUES, "long.safetensors", {"tilewright.stamp": "another"})
    with pytest.raises(tilewright.Error, match="was saved with another program"):
        tilewright.compile("long.mlir")


def test_the_files_are_the_same_each_time_and_only_the_weights_follow_the_state():
    tilewright.compile(WEIGHTED, parameters=VALUES).save("a.mlir")
    assert command("import", "a.mlir", "-o", "b.mlir").exit_code == 0
    (program := tilewright.compile("b.mlir"))["main"](X)
    program.save("c.mlir")
    saved = folder()
    assert saved["a.mlir"] == saved["b.mlir"] == saved["c.mlir"]
    assert saved["a.safetensors"] == saved["b.safetensors"] != saved["c.safetensors"]
    text = saved["a.mlir"].decode()
    assert print_ir(dialects.parse(text, "a.mlir"), debug_info=True) == text
    assert os.stat("a.safetensors").st_mode == os.stat("a.mlir").st_mode


@pytest.mark.parametrize("path", sorted(outside.ROOT.glob("examples/*.mlir")), ids=lambda p: p.name)
def test_a_program_without_weights_is_one_file(path):
    tilewright.compile(path, "interpreter").save("a.mlir")
    tilewright.compile("a.mlir", "interpreter").save("b.mlir")
    assert folder().keys() == {"a.mlir", "b.mlir"} and len(set(folder().values())) == 1


COUNTERS = """
util.global private @step : i32
util.global private mutable @a : i32
ml_program.global private mutable @b(dense<5> : tensor<i4>) : tensor<i4>
memref.global "private" @c : memref<f32> = uninitialized
util.initializer {
  %three = arith.constant 3 : i32
  util.global.store %three, @step : i32
  util.global.store %three, @a : i32
  util.return
}
func.func @main() -> (i32, tensor<i4>, f32) {
  %step = util.global.load @step : i32
  %a0 = util.global.load @a : i32
  %a = arith.addi %a0, %step : i32
  util.global.store %a, @a : i32
  %one = arith.constant dense<1> : tensor<i4>
  %b0 = ml_program.global_load @b : tensor<i4>
  %b = arith.subi %b0, %one : tensor<i4>
  ml_program.global_store @b = %b : tensor<i4>
  %half = arith.constant 0.5 : f32
  %m = memref.get_global @c : memref<f32>
  %c0 = memref.load %m[] : memref<f32>
  %c = arith.addf %c0, %half : f32
  memref.store %c, %m[] : memref<f32>
  return %a, %b, %c : i32, tensor<i4>, f32
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_every_kind_of_global_is_kept_and_initializers_run_once(target):
    program = tilewright.compile(COUNTERS, target)
    for n in range(1, 4):
        pickle.loads(pickle.dumps(program)).save("model.mlir")
        program = tilewright.compile("model.mlir", target)
        assert [float(x) for x in program["main"]()] == [3 + 3 * n, 5 - n, n / 2]


def test_any_names_scopes_and_elements_fit_the_one_file():
    text = giving(
        '#stream.parameter.named<"a"::"w"> : tensor<2xf32>',
        '#flow.parameter.named<"b"::"w", {offset = 4 : i64}> : tensor<1xf32>',
        '#stream.parameter.named<"__metadata__"> : tensor<2xbf16>',
        '#stream.parameter.named<"\\FF"> : i64',
        '#stream.parameter.named<"narrow"> : tensor<2xi4>',
        f"dense<{list(range(5000))}> : tensor<5000xi32>",
    )
    values = {("a", "w"): np.float32([1, 2]), ("b", "w"): np.float32([3, 4]), "\udcff": np.array(7)}
    values |= {"__metadata__": np.array([5, 6], ml_dtypes.bfloat16)}
    values |= {"narrow": np.array([-8, 7], ml_dtypes.int4)}
    tilewright.compile(text, parameters=values).save("model.mlir")
    results = [x.tolist() for x in tilewright.compile("model.mlir")["main"]()]
    assert results == [[1, 2], [4], [5, 6], 7, [-8, 7], list(range(5000))]


def versions():
    """Two programs, each of which would run on the other's weights and give a wrong answer."""
    names = [f'#stream.parameter.named<"{name}"> : i64' for name in "ab"]
    values = [{"a": np.array(1), "b": np.array(2)}, {"a": np.array(4), "b": np.array(3)}]
    texts = giving(*names), giving(*reversed(names))
    return [tilewright.compile(text, parameters=v) for text, v in zip(texts, values)]


@pytest.mark.parametrize("is_by_hand", [False, True])
@pytest.mark.parametrize("renamed", [0, 1])
def test_a_save_that_is_cut_short_never_gives_a_mixed_pair(renamed, is_by_hand, monkeypatch):
    old, new = versions()
    old.save("model.mlir")
    if is_by_hand:
        Path("model.mlir").write_text(Path("model.mlir").read_text().replace("stamp", "other"))
        save_file(load_file("model.safetensors"), "model.safetensors")
    steps = iter([os.replace] * renamed)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", lambda *paths: next(steps, lambda *_: exit())(*paths))
        new.save("model.mlir")
    assert folder().keys() == {"model.mlir", "model.safetensors"}
    if not renamed:
        assert tilewright.compile("model.mlir")["main"]() == (1, 2)
        return
    for given in (None, "./model.safetensors"):
        with pytest.raises(tilewright.Error, match="was saved with another program"):
            tilewright.compile("model.mlir", parameters=given)
    new.save("model.mlir")
    assert tilewright.compile("model.mlir")["main"]() == (3, 4)


def test_the_mlir_may_be_edited_and_the_weights_replaced():
    one, other = versions()
    one.save("model.mlir")
    other.save("other.mlir")
    assert command("opt", "model.mlir", "--cse", "-o", "model.mlir").exit_code == 0
    assert tilewright.compile("model.mlir")["main"]() == (1, 2)
    assert tilewright.compile("model.mlir", parameters="other.safetensors")["main"]() == (4, 3)
    save_file({"a": np.array(5), "b": np.array(6)}, "model.safetensors")
    assert tilewright.compile("model.mlir")["main"]() == (5, 6)


@pytest.mark.parametrize(
    "path, message",
    [
        ("theirs.mlir", "would replace theirs.safetensors, which Tilewright did not write"),
        ("more.mlir", "would replace more.safetensors"),
        ("theirs.safetensors", "end the name with .mlir"),
        ("model.pt2", "end the name with .mlir"),
        ("absent/model.mlir", "its folder does not exist"),
        (".", "it must be a file"),
        ("", "it must be a file"),
        ("a\0.mlir", "cannot be the name of a file"),
        (3, "saved to a path"),
    ],
)
def test_a_place_that_will_not_do_loses_nothing(path, message):
    save_file({"a": np.array(8), "b": np.array(9)}, "theirs.safetensors")
    save_file({"a": np.array(8), "b": np.array(9), "unused": W}, "more.safetensors")
    files.write_text("more.mlir", "// by hand")
    before = folder()
    with pytest.raises(tilewright.Error, match=message):
        versions()[0].save(path)
    assert folder() == before


def test_neither_weights_nor_constants_are_copied():
    count = 4 << 20
    array, type = np.arange(count, dtype=np.int32), f"tensor<{count}xi32>"
    constant = f'dense<"0x{array.data.hex()}"> : {type}'
    text = giving(f'#stream.parameter.named<"w"> : {type}', constant)
    program = tilewright.compile(text, parameters={"w": array})
    tracemalloc.start()
    program.save("model.mlir")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 2
    assert all(np.array_equal(x, array) for x in tilewright.compile("model.mlir")["main"]())


def test_names_that_differ_only_in_their_suffix_keep_their_own_weights():
    programs = {
        name: tilewright.compile(WEIGHTED, parameters={**VALUES, "w": W * factor})
        for name, factor in (("model.v1", 1), ("model.v2", 2))
    }
    for name, program in programs.items():
        program.save(name)
    np.testing.assert_array_equal(load_file("model.v1.safetensors")["w"], W)
    np.testing.assert_array_equal(load_file("model.v2.safetensors")["w"], W * 2)
