"""Sums of like terms, which drift most, at sizes that give one thread a long chain."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from backends.cuda.kernels.test_plans import lowered
from support.gpu.emulated import CHIPS, WORKLOADS, Emulated, small_chips
from support.programs import affine_maps, random_array, relative_error, tensor

import tilewright
from tilewright.backends.cuda.candidates import loops

TERMS = np.array([0.1, 200.7, 0.001, 1 / 3], np.float32)
ULPS = 4e-7  # a few; a plain chain of 2000 such terms errs by 50 times that


def drift(actual, expected):
    return np.abs(actual / expected - 1).max()


def generic(body, *outputs, shape=(None, None), element="f32"):
    """Over `%x` at i, j. Each output is its indices and its shape, and is `%a`, `%b` in `body`."""
    x, types = tensor(shape, element), [tensor(sizes, element) for _, sizes in outputs]
    names, results = "ab"[: len(outputs)], ", ".join(types)
    return f"""
    func.func @f(%in: {x}, {", ".join(f"%out_{n}: {t}" for n, t in zip(names, types))})
        -> ({results}) {{
      %zero = arith.constant 0.0 : f32
      %r:{len(names)} = linalg.generic {{
          indexing_maps = [{affine_maps("ij", "i, j", *(at for at, _ in outputs))}],
          iterator_types = ["reduction", "reduction"]}}
          ins(%in : {x}) outs({", ".join(f"%out_{n}" for n in names)} : {results}) {{
        ^bb0(%x: {element}, {", ".join(f"%{n}: {element}" for n in names)}):
          {body}
      }} -> ({results})
      return {", ".join(f"%r#{n}" for n in range(len(names)))} : {results}
    }}"""


def sum_keeping(loop, shape=(None, None), element="f32"):
    body = f"%s = arith.addf %a, %x : {element} linalg.yield %s : {element}"
    return generic(body, (loop, [shape["ij".index(loop)]]), shape=shape, element=element)


def unsplit(text):
    """As on a chip that the results fill, so that each is left to one thread or one warp."""
    with mock.patch.object(loops, "_THREADS_PER_MULTIPROCESSOR", 0):
        return Emulated(text + "// unsplit")


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(("loop", "shape"), [("j", (2003, 32)), ("i", (4, 32 * 500 + 5))])
def test_one_thread_s_share_does_not_drift(loop, shape, is_static):
    function = unsplit(sum_keeping(loop, shape if is_static else (None, None)))
    axis = "ji".index(loop)
    terms = np.resize(TERMS, shape[1 - axis])
    x = np.broadcast_to(np.expand_dims(terms, axis), shape)
    assert drift(function(x, np.zeros_like(terms)), x.sum(axis, dtype=float)) < ULPS
    assert not function.launched("combine")


def test_f64_sums_do_not_drift_either():
    x = np.full((1024, 32), 0.1)
    assert drift(unsplit(sum_keeping("j", element="f64"))(x, np.zeros(32)), 102.4) < 1e-15


def test_the_ranges_of_a_split_sum_do_not_drift():
    function = Emulated(sum_keeping("i"))
    (total,) = function(np.full((1, 40960), 0.001, np.float32), np.zeros(1, np.float32))
    assert abs(total - 40.96) < 1e-4 and function.launched("combine")


def special_columns(terms):
    """Each column's sum is the same in any order."""
    x = np.ones((terms, 8), np.float32)
    x[3, :3], x[-2, 1], x[70, 3], x[5, 4] = np.inf, -np.inf, -np.inf, np.nan
    x[-1, 2], x[:, 5], x[:, 6], x[:, 7] = np.inf, -0.0, 3e38, 1e-45
    with np.errstate(all="ignore"):
        expected = x.sum(0, dtype=float, initial=-0.0).astype(np.float32)
    return x, expected


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def test_infinities_nan_and_negative_zero_survive_compensation():
    x, expected = special_columns(301)
    start = np.full(8, -0.0, np.float32)
    assert_identical(Emulated(sum_keeping("j"))(x, start), expected)
    assert_identical(Emulated(sum_keeping("i"))(x.T, start), expected)


def test_a_team_s_sum_of_a_long_row_does_not_drift():
    x = tensor([None, None])
    function = Emulated(f"""
    func.func @f(%x: {x}) -> {x} {{
      %r = linalg.softmax dimension(1) ins(%x : {x}) outs(%x : {x}) -> {x}
      return %r : {x}
    }}""")
    row = np.full((1, 1 << 15), np.log(0.1), np.float32)
    row[0, -1] = 0
    weights = np.exp(row.astype(float))
    assert drift(function(row), weights / weights.sum()) < ULPS and function.launched("rows")


ORDERED = {
    "difference": ("%s = arith.subf %a, %x : f32", lambda x: -x),
    "fused": ("%s = math.fma %x, %x, %a : f32", lambda x: x * x),
    "twice": ("%t = arith.addf %x, %a : f32 %s = arith.addf %t, %x : f32", lambda x: 2 * x),
    "masked": (
        "%c = arith.cmpf ogt, %x, %zero : f32 %t = arith.addf %a, %x : f32"
        " %s = arith.select %c, %t, %a : f32",
        lambda x: x,
    ),
}


@pytest.mark.parametrize("name", ORDERED)
def test_a_sum_does_not_drift_however_it_is_spelt(name):
    body, term = ORDERED[name]
    x = np.tile(TERMS, (600, 1))
    result = Emulated(generic(f"{body} linalg.yield %s : f32", ("j", [None])))(x, TERMS)
    assert drift(result, TERMS + term(x.astype(float)).sum(0)) < ULPS


def test_a_sum_beside_an_output_that_keeps_its_order_does_not_drift():
    body = "%s = arith.addf %a, %x : f32 linalg.yield %s, %x : f32, f32"
    function = Emulated(generic(body, ("j", [None]), ("j", [None])))
    x = np.tile(TERMS, (600, 1))
    sums, last = function(x, 0 * TERMS, 0 * TERMS)
    assert drift(sums, x.sum(0, dtype=float)) < ULPS and last.tolist() == TERMS.tolist()
    x, expected = special_columns(101)
    assert_identical(function(x, *np.full((2, 8), -0.0, np.float32))[0], expected)


def test_a_complex_sum_does_not_drift():
    z = "complex<f32>"
    body = f"%s = complex.add %a, %x : {z} linalg.yield %s : {z}"
    x = np.tile(TERMS.view(np.complex64), (600, 1))
    result = Emulated(generic(body, ("j", [None]), element=z))(x, x[0])
    assert drift(result, x.sum(0, dtype=complex) + x[0]) < ULPS


def test_sums_that_pass_through_memory_do_not_drift():
    body = "%s = arith.addf %a, %x : f32 %t = arith.addf %b, %x : f32"
    text = generic(f"{body} linalg.yield %s, %t : f32, f32", ("i", [None]), ("j", [None]))
    x = np.tile(TERMS[:2], (300, 1))
    rows, columns = Emulated(text)(x, np.zeros(300, np.float32), np.zeros(2, np.float32))
    assert drift(rows, x.sum(1, dtype=float)) < ULPS
    assert drift(columns, x.sum(0, dtype=float)) < ULPS


def test_a_running_sum_that_the_body_reads_is_rounded_at_each_step():
    body = "%s = arith.addf %a, %x : f32 linalg.yield %s, %s : f32, f32"
    x = np.tile(TERMS, (200, 1))
    function = Emulated(generic(body, ("j", [None]), ("i, j", [None, None])))
    np.testing.assert_array_equal(function(x, 0 * TERMS, 0 * x)[1], x.cumsum(0))


def matmul(element, chip="sm_80"):
    """It splits a long depth into only four ranges, which leaves each of them long."""
    with small_chips():
        return Emulated(WORKLOADS / "matmul.mlir", f"matmul_{element}", chip)


def in_segments(function):
    """Whether the last call's product was, which alone takes absolute values."""
    (report,) = function.launched("contraction")
    return bool(report.named("abs"))


def test_a_dot_product_spelt_as_a_matmul_does_not_drift():
    function, a, b = matmul("f32"), np.ones((1, 4107), np.float32), np.tile(TERMS, (4107, 1))
    assert drift(function(a, b), b.sum(0, dtype=float)) < 2e-6 and function.launched("join")
    x, expected = special_columns(301)
    np.testing.assert_array_equal(function(a[:, :301], x)[0], expected)
    assert in_segments(function)
    function.assert_no_spills()


@pytest.mark.parametrize("chip", CHIPS)
def test_tensor_cores_lose_no_small_terms_beside_a_large_one(chip):
    function, rng = matmul("bf16", chip), np.random.default_rng(1)
    a, b = random_array(rng, (2, 12400), "bf16"), random_array(rng, (12400, 8), "bf16")
    a[0], b[:, 0], b[0, 0] = 1, 2.0**-6, 2.0**24
    result, expected = function(a, b), a.astype(float) @ b.astype(float)
    assert relative_error(result[:, 1:], expected[:, 1:]) < 1e-6
    # But for its own segment, and a rounding for the totals and for each level of the join.
    assert abs(result[0, 0] - expected[0, 0]) <= 1024 * 2.0**-6 + 3
    function.assert_no_spills()


@pytest.mark.parametrize(
    ("element", "m", "n", "k", "segments"),
    [
        ("f32", 4096, 4096, 4096, False),
        ("f32", 512, 768, 3072, False),
        ("f32", 2, 2, 200, False),
        ("f32", 2, 50000, 1000, True),
        ("f32", 50000, 2, 1000, True),
        ("f32", 100, 100, 1000, True),
        ("f32", 4096, 4096, 100000, True),
        ("f64", 100, 100, 1000, True),
        ("bf16", 4096, 4096, 100000, False),
        ("bf16", 100, 100, 100000, True),
        ("i32", 2, 2, 100000, False),
    ],
)
def test_only_long_sums_pay_for_segments(element, m, n, k, segments):
    a, b, c = (tensor(shape, element) for shape in ((m, k), (k, n), (m, n)))
    text = f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    plans = lowered(text, "f", "sm_80")[1]
    (plan,) = (plan for plan in plans if plan.name.startswith("contraction"))
    assert ("segments" in plan.summary) == segments


@pytest.mark.gpu
@pytest.mark.parametrize("term", [0.1, 200, 1])
@pytest.mark.parametrize(("results", "terms"), [(1, 10**8), (3, 10**8), (10**5, 3000)])
def test_a_hundred_million_terms_on_a_gpu(results, terms, term):
    x = np.full((results, terms), term, np.float32)
    start, expected = np.zeros(results, np.float32), terms * float(x[0, 0])
    for loop, array in (("i", x), ("j", x.T)):
        function = tilewright.compile(sum_keeping(loop), target="cuda")["f"]
        assert drift(function(array, start), expected) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_a_hundred_million_products_on_a_gpu(element):
    dtype = {"f32": np.float32, "bf16": ml_dtypes.bfloat16}[element]
    a, b = np.ones((1, 10**8), dtype), np.full((10**8, 1), 0.1, dtype)
    function = tilewright.compile(WORKLOADS / "matmul.mlir", target="cuda")[f"matmul_{element}"]
    assert drift(function(a, b), 10**8 * float(b[0, 0])) < 1e-5
