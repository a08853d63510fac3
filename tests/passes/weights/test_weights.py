"""What depends only on weights is done when they are bound, unless that costs memory."""

import math
import random

import ml_dtypes
import numpy as np
import pytest
from support import stages
from support.weights import linear, normal, type_of, with_weights

import tilewright
from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.backends.cpu.chips import named_chip
from tilewright.backends.function import profile
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.compiler import pipeline
from tilewright.compiler.reading import read
from tilewright.dialects import parse
from tilewright.dialects.encodings import Panels
from tilewright.dialects.parameters import named
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import BF16, F32, IntegerType, TensorType
from tilewright.llvm.interface import Derived
from tilewright.passes.weights import steps
from tilewright.passes.weights.steps import packed


def checked(text, weights, *arguments, target="cpu"):
    """Compares with the interpreter. Gives the number of kernels, and the derived weights."""
    text = with_weights(text, weights)
    main = tilewright.compile(text, target, parameters=weights)["main"]
    reference = tilewright.compile(text, "interpreter", parameters=weights)["main"]
    np.testing.assert_allclose(main(*arguments), reference(*arguments), rtol=1e-4, atol=1e-4)
    store_globals_in_memrefs(module := read(text).parse())
    _, interface = pipeline.to_llvm(module, "main", backend_for(Options(target)).generator())
    return len(profile(main, arguments)), [x for x in interface.globals if isinstance(x, Derived)]


def element(type):
    return type.removeprefix("tensor<").rpartition("x")[2][:-1]


def generic(result, inputs, type, body):
    """An elementwise op on two loops. Each input is a name, a type and its loops."""
    maps = ", ".join(f"affine_map<(i, j) -> ({loops})>" for *_, loops in [*inputs, ["i, j"]])
    scalars = ", ".join(f"%{n}_: {element(t)}" for n, t, _ in inputs)
    names, types = (", ".join(each) for each in zip(*((f"%{n}", t) for n, t, _ in inputs)))
    return f"""%{result}_empty = tensor.empty() : {type}
      %{result} = linalg.generic
        {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}
        ins({names} : {types}) outs(%{result}_empty : {type}) {{
      ^bb0({scalars}, %out: f32):
        {body}
        linalg.yield %r : f32
      }} -> {type}"""


def function(argument, body, result=None):
    result = result or argument
    return f"func.func @main(%x: {argument}) -> {result} {{\nLOAD\n{body}\nreturn %y : {result}\n}}"


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
def test_batch_norm_s_root_leaves_the_body(target):
    x, row = "tensor<6x20xf32>", "tensor<20xf32>"
    body = """%eps = arith.constant 1.0e-5 : f32
        %sum = arith.addf %var_, %eps : f32
        %k = math.rsqrt %sum : f32
        %centred = arith.subf %x_, %mean_ : f32
        %r = arith.mulf %centred, %k : f32"""
    op = generic("y", [("x", x, "i, j"), ("mean", row, "j"), ("var", row, "j")], x, body)
    weights = {"mean": normal(20), "var": normal(20, seed=1) ** 2}
    kernels, (derived,) = checked(function(x, op), weights, normal(6, 20), target=target)
    assert (kernels, derived.shape, "math.rsqrt" in derived.text) == (1, [20], True)


def test_inline_weights_are_derived_too():
    x = "tensor<5000xf32>"
    body = f"""%c = arith.constant dense<{np.arange(1.0, 5001).tolist()}> : {x}
      %k = math.log %c : {x}
      %y = arith.mulf %x, %k : {x}"""
    assert "math.log" in checked(function(x, body), {}, normal(5000))[1][0].text


@pytest.mark.parametrize("rows", [1, 30, "?"])
def test_a_linear_layer_s_weight_is_never_transposed_by_a_call(rows):
    text = linear(rows, 100, 70).replace(
        "%zero = arith.constant dense<0.0> : tensor<?x70xf32>",
        """%c0 = arith.constant 0 : index
        %n = tensor.dim %x, %c0 : tensor<?x100xf32>
        %f0 = arith.constant 0.0 : f32
        %zero = tensor.splat %f0[%n] : tensor<?x70xf32>""",
    )
    kernels, derived = checked(text, {"w": normal(70, 100)}, normal(1 if rows == 1 else 30, 100))
    assert kernels == 1
    assert rows == 1 or [len(each.shape) for each in derived] == [3]


def test_one_row_streams_the_panels():
    w = np.broadcast_to(np.float32(0), (8192, 8192))
    store_globals_in_memrefs(module := parse(with_weights(linear(1, *w.shape), {"w": w})))
    (kernel,) = stages.to_llvm(module, "main", named_chip("znver3"))[1].kernels
    assert "one row that streams the panels, prepacked" in kernel.plan


def test_a_large_weight_is_packed_in_parts(monkeypatch):
    monkeypatch.setattr(steps, "_PART_BYTES", 3 * 64 * 40 * 4)
    _, (derived,) = checked(linear(30, 40, 1000), {"w": normal(1000, 40)}, normal(30, 40))
    assert derived.part < derived.shape[0]


def product_with(w, before):
    x, y = "tensor<32x128xf32>", f"tensor<32x{w[1]}xf32>"
    body = f"""{before}
      %zero = arith.constant dense<0.0> : {y}
      %y = linalg.matmul ins(%x, %w : {x}, tensor<{w[0]}x{w[1]}xf32>) outs(%zero : {y}) -> {y}"""
    return function(x, body, y)


@pytest.mark.parametrize(("dtype", "cast"), [(np.int8, "sitofp"), (ml_dtypes.bfloat16, "extf")])
def test_narrow_weights_stay_narrow(dtype, cast):
    q, scale = (normal(128, 96) * 9).astype(dtype), normal(96)
    body = f"""%wide = arith.{cast} %q_ : {element(type_of(q))} to f32
        %r = arith.mulf %wide, %scale_ : f32"""
    inputs = [("q", type_of(q), "i, j"), ("scale", type_of(scale), "j")]
    text = product_with(q.shape, generic("w", inputs, "tensor<128x96xf32>", body))
    _, derived = checked(text, {"q": q, "scale": scale}, normal(32, 128) / 9)
    assert {x.dtype for x in derived if math.prod(x.shape) >= q.size} == {q.dtype.name}


def test_joined_and_sliced_weights_need_no_kernel():
    before = """%ab = tensor.concat dim(1) %a, %b
        : (tensor<128x64xf32>, tensor<128x64xf32>) -> tensor<128x128xf32>
      %w = tensor.extract_slice %ab[0, 16] [128, 96] [1, 1]
        : tensor<128x128xf32> to tensor<128x96xf32>"""
    weights = {"a": normal(128, 64), "b": normal(128, 64, seed=1)}
    assert checked(product_with((128, 96), before), weights, normal(32, 128))[0] == 1


def test_a_low_rank_update_is_merged():
    w = "tensor<128x96xf32>"
    before = f"""%w = linalg.matmul ins(%a, %b : tensor<128x4xf32>, tensor<4x96xf32>)
        outs(%base : {w}) -> {w}"""
    weights = {"a": normal(128, 4), "b": normal(4, 96), "base": normal(128, 96)}
    assert checked(product_with((128, 96), before), weights, normal(32, 128))[0] == 1


def test_a_broadcast_and_a_table_are_not_kept():
    x, row = "tensor<64x200xf32>", "tensor<200xf32>"
    body = """%c = arith.fptosi %x_ : f32 to i32
        %at = arith.index_cast %c : i32 to index
        %column = linalg.index 1 : index
        %item = tensor.extract %table[%at, %column] : tensor<9x200xf32>
        %outer = arith.mulf %u_, %v_ : f32
        %r = arith.addf %item, %outer : f32"""
    op = generic("y", [("x", x, "i, j"), ("u", "tensor<64xf32>", "i"), ("v", row, "j")], x, body)
    weights = {"table": normal(9, 200), "u": normal(64), "v": normal(200)}
    assert checked(function(x, op), weights, abs(normal(64, 200)))[1] == []


def test_an_error_stays_with_the_call_that_meets_it():
    text = """func.func @main(%is_taken: i1) -> tensor<2xi32> {
      LOAD
      %y = scf.if %is_taken -> tensor<2xi32> {
        %q = arith.divsi %w, %w : tensor<2xi32>
        scf.yield %q : tensor<2xi32>
      } else {
        scf.yield %w : tensor<2xi32>
      }
      return %y : tensor<2xi32>
    }"""
    weights = {"w": np.int32([3, 0])}
    main = tilewright.compile(with_weights(text, weights), parameters=weights)["main"]
    assert list(main(False)) == [3, 0]
    with pytest.raises(tilewright.Error, match="zero"):
        main(True)


@pytest.mark.parametrize("seed", range(12))
def test_random_mixes_of_weights_and_arguments_keep_their_values(seed):
    rng, x = random.Random(seed), "tensor<5x7xf32>"
    weights = {"a": normal(5, 7), "b": normal(7), "c": normal(5), "d": normal(7, 5), "s": normal()}
    loops = {"a": "i, j", "b": "j", "c": "i", "d": "j, i", "s": ""}
    pool, ops = [(n, type_of(w), loops[n]) for n, w in weights.items()], []
    for name in ("t0", "t1", "t2", "y"):
        inputs = rng.sample(pool, 3) + [("x", x, "i, j")] * (name == "y" or rng.random() < 0.3)
        values, lines = [f"%{n}_" for n, *_ in inputs], []
        while len(values) > 1:
            p, q = (values.pop(rng.randrange(len(values))) for _ in "pq")
            new = f"%v{len(lines)}" if values else "%r"
            kind = rng.choice(["addf", "mulf", "subf", "maximumf"])
            lines += [f"{new}_ = arith.{kind} {p}, {q} : f32"]
            lines += [f"{new} = {rng.choice(['math.tanh', 'arith.negf'])} {new}_ : f32"]
            values.append(new)
        ops.append(generic(name, inputs, x, "\n".join(lines)))
        pool += [(name, x, "i, j")]
    checked(function(x, "\n".join(ops)), weights, normal(5, 7, seed=seed))


@pytest.mark.parametrize(
    ("depth", "columns"), [((0,), (1, 2)), ((2, 1), (0,)), ((1,), (2, 0)), ((), (0, 1, 2))]
)
@pytest.mark.parametrize("element", [F32, BF16, IntegerType(8, "u")], ids=str)
def test_generated_packing_is_the_encoding(depth, columns, element):
    w, panels = abs(normal(3, 5, 4) * 50).astype(dtype_of(element)), Panels.of(4, depth, columns)
    step = packed(named("", "w", TensorType(w.shape, element)), panels)
    np.testing.assert_array_equal(tilewright.compile(step.text)["main"](w, 0), panels.encoded(w))


def test_generated_packing_of_nibbles_is_the_encoding():
    w = np.random.default_rng(0).integers(-8, 8, (5, 4, 6)).astype(ml_dtypes.int4)
    panels = Panels.of(4, (1, 2), (0,), nibbles=True)
    step = packed(named("", "w", TensorType(w.shape, IntegerType(4))), panels)
    np.testing.assert_array_equal(tilewright.compile(step.text)["main"](w, 0), panels.encoded(w))
    assert panels.encoded(w).nbytes == 8 * 24 // 2
