"""Programs and functions reach other processes, and copies, with all their state."""

import copy
import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support.outside import ROOT
from support.sharding import ranks as support
from support.targets import TARGETS

import tilewright

STATEFUL = ROOT / "tests/support/stateful.mlir"
ONE = np.ones(4096, np.float32)


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def through_read_only_buffers(value):
    """As Ray passes arrays."""
    buffers = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(each) for each in buffers])


@pytest.mark.parametrize("copied", [pickled, copy.deepcopy, through_read_only_buffers])
@pytest.mark.parametrize("target", TARGETS)
def test_a_copy_starts_from_the_globals_and_goes_its_own_way(target, copied):
    program = tilewright.compile(STATEFUL, target)
    for kind, step in [("ml", 1), ("buffer", 2)]:
        program[f"add_{kind}"](step * ONE)
    twin = copied(copied(program))  # the first copy compiles nothing
    assert list(twin) == list(program)
    assert [twin[f"add_{kind}"](ONE).max() for kind in ("ml", "buffer", "util")] == [2, 3, 1]
    assert [program[f"read_{kind}"]().max() for kind in ("ml", "buffer")] == [1, 2]


def test_functions_that_travel_together_share_one_program():
    program = tilewright.compile(STATEFUL)
    add, read, twin = pickled((program["add_ml"], program["read_ml"], program))
    add(ONE)
    assert (read().max(), twin["add_ml"], program["read_ml"]().max()) == (1, add, 0)
    copy.copy(program)["add_ml"](ONE)
    copy.copy(program["add_ml"])(ONE)
    assert program["read_ml"]().max() == 2


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-emulator"])
def test_initializers_run_once_before_or_after_the_journey(target):
    text = """util.global private mutable @g : bf16
    util.initializer {
      %one = arith.constant 1.0 : bf16
      %new = func.call @add(%one) : (bf16) -> bf16
      util.return
    }
    func.func @add(%x: bf16) -> bf16 {
      %old = util.global.load @g : bf16
      %new = arith.addf %old, %x : bf16
      util.global.store %new, @g : bf16
      return %new : bf16
    }"""
    add = tilewright.compile(text, target)["add"]
    assert [pickled(add)(4.0), add(2.0), pickled(add)(8.0)] == list(
        map(ml_dtypes.bfloat16, [5, 3, 11])
    )


def test_a_spawned_worker_needs_no_file(tmp_path):
    weights = np.random.default_rng(0).standard_normal(4096)
    digits, type = weights.tobytes().hex(), "tensor<4096xf64>"
    (path := tmp_path / "model.mlir").write_text(f"""func.func @f(%i: index) -> (f64, f64) {{
      %a = arith.constant dense<"0x{digits}"> : {type}
      %b = arith.constant dense_resource<b> : {type}
      %x = tensor.extract %a[%i] : {type}
      %y = tensor.extract %b[%i] : {type}
      return %x, %y : f64, f64
    }}
    {{-# dialect_resources: {{ builtin: {{ b: "0x08000000{digits}" }} }} #-}}""")
    function = tilewright.compile(path)["f"]
    path.unlink()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(function, [0, 4095])) == [(w, w) for w in weights[[0, -1]]]
        with pytest.raises(tilewright.Error, match=r"model.mlir:4:.*out of bounds.*\n.*%a\[%i\]"):
            pool.submit(function, 4096).result()


@pytest.mark.parametrize(
    "options", [{"threads": 3, "chip": "native"}, {"target": "cuda-emulator", "chip": "sm_90a"}]
)
def test_options_travel(options):
    program = tilewright.compile(STATEFUL, **options)
    assert pickled(program)._instance._options == program._instance._options


def test_a_global_that_never_changes_is_not_sent():
    text = """memref.global @g : memref<1000000xf32> = dense<2.0>
    func.func @f(%i: index) -> f32 {
      %g = memref.get_global @g : memref<1000000xf32>
      %x = memref.load %g[%i] : memref<1000000xf32>
      return %x : f32
    }"""
    data = pickle.dumps(tilewright.compile(text)["f"])
    assert len(data) < 2000 and pickle.loads(data)(7) == 2


def test_a_program_on_ranks_is_refused():
    program = support.in_process(STATEFUL, 2)
    for value in (program, program["look_up"]):
        with pytest.raises(tilewright.Error, match=r"compiled for ranks.*on each rank"):
            pickle.dumps(value)


def test_values_inside_a_gpu_s_code_are_not_dropped_in_silence():
    text = """module attributes {gpu.container_module} {
      gpu.module @kernels { memref.global @count : memref<i32> = dense<0> }
    }"""
    with pytest.raises(tilewright.Error, match=r":2:.*in a GPU's code"):
        copy.deepcopy(tilewright.compile(text, "cuda-emulator"))
    assert not pickled(
        tilewright.compile(text.replace("@count", "constant @count"), "cuda-emulator")
    )


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
def test_globals_are_freed_without_the_garbage_collector(target):
    program = tilewright.compile(STATEFUL, target)
    function, memory = (
        program["read_ml"],
        weakref.ref(program._instance._loaded.globals.named("ml")),
    )
    gc.disable()
    try:
        del program
        assert function().max() == 0
        del function
        assert memory() is None
    finally:
        gc.enable()
