import numpy as np
import pytest
from support.chips import DISTINCT_CHIPS, compiled
from support.guarded import call_guarded
from support.outside import ROOT
from support.programs import (
    affine_maps,
    assert_same,
    both_targets,
    random_array,
    relative_error,
    tensor,
)

import tilewright
from tilewright.backends.function import profile

MATMUL = ROOT / "benchmarks/workloads/matmul.mlir"
SIZES = [0, 1, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 31, 32, 47, 64, 65, 97, 127, 193]


def plans(function, *arguments):
    return [kernel.plan for kernel in profile(function, arguments)]


@pytest.mark.parametrize("chip", DISTINCT_CHIPS)
def test_one_compilation_multiplies_hundreds_of_shapes(chip):
    matmul, rng = compiled(MATMUL, "matmul_f32", chip), np.random.default_rng(1)
    shapes = [tuple(rng.choice(SIZES, 3)) for _ in range(300)]
    shapes += [
        (1, 1031, 4099),
        (5, 2053, 7),
        (601, 523, 263),
        (1031, 3, 1),
        (2, 1, 9001),
        (23, 1024, 300),
        (20, 30_001, 24),
        (1, 70_001, 1),
        (1, 0, 300),
        (3, 2100, 2100),
        (9, 300, 5000),
        (999, 5001, 3),
    ]
    for m, k, n in shapes:
        a, b = random_array(rng, (m, k)), random_array(rng, (k, n))
        expected = a.astype(float) @ b
        for actual in call_guarded(matmul, (a, b), expected.astype(np.float32)):
            assert relative_error(actual, expected) < 1e-5, (m, k, n)


@pytest.mark.parametrize("chip", DISTINCT_CHIPS)
def test_many_strips_of_one_vector_and_few_rows_of_many(chip):
    matmul, rng = compiled(MATMUL, "matmul_f32", chip), np.random.default_rng(3)
    tall = [(m, k, n) for m in (13, 23, 24, 29, 607) for k in (5, 700) for n in (4, 8, 15, 16, 79)]
    wide = [(m, k, n) for m in (2, 7, 12) for k in (0, 46, 300) for n in (127, 300, 1301)]
    for m, k, n in [*tall, *wide, (19, 9001, 1), (50, 2500, 13)]:
        a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((m, k), (k, n)))
        expected = (a.astype(float) @ b).astype(np.float32)
        for actual in call_guarded(matmul, (a, b), expected):
            assert np.array_equal(actual, expected), (m, k, n)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_number_of_threads_gives_the_same_bits_each_time(threads):
    matmul, rng = compiled(MATMUL, "matmul_f32", threads=threads), np.random.default_rng(2)
    for m, k, n in [(700, 600, 300), (4, 999, 2000), (3000, 40, 9), (30, 9000, 20), (5, 90_000, 2)]:
        a, b = random_array(rng, (m, k)), random_array(rng, (k, n))
        first = matmul(a, b)
        assert relative_error(first, a.astype(float) @ b) < 1e-5
        assert all(np.array_equal(matmul(a, b), first) for _ in range(3))


@pytest.mark.parametrize("chip", ["host", "haswell"])
@pytest.mark.parametrize("element", ["bf16", "i8"])
def test_narrow_inputs(element, chip):
    matmul, rng = compiled(MATMUL, f"matmul_{element}", chip), np.random.default_rng(3)
    for m, k, n in [
        *(rng.choice(SIZES, 3) for _ in range(60)),
        (70, 4501, 300),
        (20, 9001, 30),
        (1, 77, 4500),
    ]:
        a, b = random_array(rng, (m, k), element), random_array(rng, (k, n), element)
        if element == "i8":  # the extremes, where an instruction that saturates would show
            a, b = (rng.choice(np.int8([-128, -128, -1, 0, 127, 127]), x.shape) for x in (a, b))
        expected = a.astype(float) @ b.astype(float)
        like = expected.astype(np.int32 if element == "i8" else np.float32)
        for actual in call_guarded(matmul, (a, b), like):
            assert relative_error(actual, expected) <= (0 if element == "i8" else 1e-5), (m, k, n)


@pytest.mark.parametrize(
    ("casts", "chip"),
    [
        ("extui extsi", "host"),
        ("extsi extui", "host"),
        ("extsi extsi", "alderlake"),
        ("extui extui", "alderlake"),
        ("extui extui", "skylake-avx512"),
    ],
)
def test_bytes_of_either_sign(casts, chip):
    first, second = casts.split()
    text = einsum_program("mk,nk->mn", {"m": 13, "n": 70, "k": 131}, False, "i32")
    text = text.replace("x131xi32", "x131xi8").replace(
        "(%x: i32, %y: i32, %sum: i32):",
        f"""(%u: i8, %v: i8, %sum: i32):
        %x = arith.{first} %u : i8 to i32
        %y = arith.{second} %v : i8 to i32""",
    )
    rng, ours = np.random.default_rng(3), compiled(text, chip=chip)
    reference = tilewright.compile(text, target="interpreter")["f"]
    a, b = (rng.integers(-128, 128, (size, 131), np.int8) for size in (13, 70))
    c = np.zeros((13, 70), np.int32)
    np.testing.assert_array_equal(ours(a, b, c), reference(a, b, c))


def test_nan_and_infinity_reach_only_their_own_row_and_column():
    a, b = np.ones((9, 20), np.float32), np.ones((20, 19), np.float32)
    a[8, 3], b[5, 18] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(compiled(MATMUL, "matmul_f32")(a, b), a @ b)


def einsum_program(spec, sizes, dynamic, element="f32"):
    operands = spec.replace("->", ",").split(",")
    loops = sorted(set("".join(operands)))
    a, b, c = (tensor([None if dynamic else sizes[x] for x in each], element) for each in operands)
    kinds = ", ".join('"parallel"' if loop in operands[2] else '"reduction"' for loop in loops)
    maps = affine_maps(loops, *(", ".join(each) for each in operands))
    suffix = element[0].replace("b", "f")
    return f"""
    func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins(%a, %b : {a}, {b}) outs(%c : {c}) {{
        ^bb0(%x: {element}, %y: {element}, %sum: {element}):
          %p = arith.mul{suffix} %y, %x : {element}
          %s = arith.add{suffix} %p, %sum : {element}
          linalg.yield %s : {element}
      }} -> {c}
      return %r : {c}
    }}"""


@pytest.mark.parametrize(
    ("spec", "element", "dynamic"),
    [
        ("mk,kn->mn", "f64", True),
        ("mk,nk->mn", "f32", True),
        ("km,kn->mn", "f32", True),
        ("mk,kn->nm", "f32", False),
        ("k,kn->n", "f32", True),
        ("km,k->m", "i32", True),
        ("bmk,bkn->bmn", "f32", True),
        ("bmk,kn->bmn", "i16", True),
        ("mbk,nbk->bmn", "f32", True),
        ("mjk,knj->mn", "f32", True),
        ("mik,kjn->mjin", "f32", False),
        ("ikm,njk->jmin", "i64", True),
    ],
)
def test_any_contraction_reaches_the_register_tile(spec, element, dynamic):
    rng, operands = np.random.default_rng(4), spec.replace("->", ",").split(",")
    sizes = {"m": 61, "n": 77, "k": 301, "b": 2, "i": 3, "j": 5}  # too large for plain loops to win
    function = compiled(einsum_program(spec, sizes, dynamic, element))
    for _ in range(25 if dynamic else 1):
        a, b, c = (random_array(rng, [sizes[x] for x in each], element) for each in operands)
        expected = np.einsum(spec, a.astype(float), b.astype(float)) + c
        assert relative_error(function(a, b, c), expected) < 1e-5, sizes
        sizes = {x: int(rng.choice(SIZES[: 15 if x in "mnk" else 6])) for x in sizes}
    assert "register tile" in " ".join(plans(function, a, b, c))


def test_a_generic_gets_the_plan_of_the_named_op():
    a = np.ones((4, 4), np.float32)
    generic = compiled(einsum_program("mo,on->mn", {}, dynamic=True))
    assert plans(generic, a, a, a)[-1:] == plans(compiled(MATMUL, "matmul_f32"), a, a)


@pytest.mark.parametrize(
    ("name", "shapes", "steps"),
    [
        ("conv_2d_nhwc_hwcf", [(2, 9, 11, 5), (3, 3, 5, 19), (2, 7, 9, 19)], (1, 1)),
        ("conv_2d_nhwc_fhwc", [(1, 12, 9, 70), (21, 3, 3, 70), (1, 4, 3, 21)], (2, 2)),
        ("conv_2d_nchw_fchw", [(2, 3, 8, 41), (7, 3, 2, 3), (2, 7, 4, 20)], (2, 1)),
        ("conv_2d_nchw_fchw", [(1, 9, 5, 7), (8, 9, 1, 1), (1, 8, 5, 7)], (1, 1)),
        ("depthwise_conv_2d_nhwc_hwc", [(1, 6, 6, 11), (3, 3, 11), (1, 4, 4, 11)], (1, 1)),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_convolutions(name, shapes, steps, dynamic):
    x, w, y = (tensor([None] * len(shape) if dynamic else shape) for shape in shapes)
    ours, reference = both_targets(f"""
    func.func @f(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %r = linalg.{name} {{strides = dense<{steps[0]}> : tensor<2xi64>,
                           dilations = dense<{steps[1]}> : tensor<2xi64>}}
          ins(%x, %w : {x}, {w}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}""")
    arrays = [random_array(np.random.default_rng(5), shape) for shape in shapes]
    assert_same(ours(*arrays), reference(*arrays))
    if dynamic and name.startswith("conv"):  # at small static sizes, plain loops may cost less
        assert "register tile" in " ".join(plans(ours, *arrays))


def test_zero_points_are_taken_off_while_packing():
    function = compiled(f"""
    func.func @f(%a: tensor<?x?xi8>, %b: tensor<?x?xi8>, %z: i32, %c: tensor<?x?xi32>)
        -> tensor<?x?xi32> {{
      %r = linalg.generic {{indexing_maps = [{affine_maps("mnk", "m, k", "k, n", "", "m, n")}],
                            iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%a, %b, %z : tensor<?x?xi8>, tensor<?x?xi8>, i32) outs(%c : tensor<?x?xi32>) {{
        ^bb0(%x: i8, %y: i8, %zero: i32, %sum: i32):
          %wide = arith.extsi %x : i8 to i32
          %left = arith.subi %wide, %zero : i32
          %right = arith.extui %y : i8 to i32
          %p = arith.muli %left, %right : i32
          %s = arith.addi %sum, %p : i32
          linalg.yield %s : i32
      }} -> tensor<?x?xi32>
      return %r : tensor<?x?xi32>
    }}""")
    rng = np.random.default_rng(6)
    a, b = random_array(rng, (11, 29), "i8"), random_array(rng, (29, 21), "i8")
    c = np.zeros((11, 21), np.int32)
    np.testing.assert_array_equal(function(a, b, 3, c), (a.astype(int) - 3) @ b.view(np.uint8))
    assert "register tile" in plans(function, a, b, 3, c)[-1]


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_a_narrow_result_is_rounded_once(element):
    matmul = compiled(einsum_program("mk,kn->mn", {}, True, element))
    rng = np.random.default_rng(7)
    a, b, c = (random_array(rng, shape, element) for shape in [(9, 4096), (4096, 17), (9, 17)])
    a[...], b[...], c[...] = 1, 1, 0  # in the narrow type itself the sum would stick at 256 or 2048
    assert (matmul(a, b, c).astype(float) == 4096).all()
