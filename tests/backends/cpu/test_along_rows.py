"""Argmax, float extremes and scans with lanes along the row, against a loop in order."""

import itertools
import random

import numpy as np
import pytest
from support.programs import affine_maps, dtype
from support.twice import seeds

import tilewright
from tilewright.backends.function import profile

SELECT = "%nv = arith.select %c, %x, %v : T\n%nk = arith.select %c, %j, %k : i32"
JAX = """%g = arith.cmpf ogt, %v, %x : T
  %nan = arith.cmpf une, %v, %v : T
  %keeps = arith.ori %g, %nan : i1
  %tie = arith.cmpf oeq, %v, %x : T
  %earlier = arith.cmpi slt, %k, %j : i32
  %stays = arith.andi %tie, %earlier : i1
  %holds = arith.ori %keeps, %stays : i1
  %nv = arith.select %keeps, %v, %x : T
  %nk = arith.select %holds, %k, %j : i32"""
TORCH_MLIR = """%nv = arith.maximumf %x, %v : T
  %c = arith.cmpf ogt, %x, %v : T
  %nk = arith.select %c, %j, %k : i32"""


def reduction(body, element):
    return f"""
    func.func @f(%a: tensor<?x?xT>, %m: tensor<?xT>, %p: tensor<?xi32>)
        -> (tensor<?xT>, tensor<?xi32>) {{
      %r:2 = linalg.generic {{indexing_maps = [{affine_maps("ij", "i, j", "i", "i")}],
                              iterator_types = ["parallel", "reduction"]}}
          ins(%a : tensor<?x?xT>) outs(%m, %p : tensor<?xT>, tensor<?xi32>) {{
        ^bb0(%x: T, %v: T, %k: i32):
          %at = linalg.index 1 : index
          %j = arith.index_cast %at : index to i32
          {body}
          linalg.yield %nv, %nk : T, i32
      }} -> (tensor<?xT>, tensor<?xi32>)
      return %r#0, %r#1 : tensor<?xT>, tensor<?xi32>
    }}""".replace("T", element)


def awkward_rows(rng, length, element):
    """Rows that are full of ties, with zeros of both signs, and a few NaNs and infinities."""
    if element[0] == "i":
        return (rng.integers(-128, 128, (48, length)) >> rng.integers(0, 8, (48, 1))).astype(
            dtype(element)
        )
    x = np.round(rng.standard_normal((48, length)) * rng.choice([0.2, 3, 100], (48, 1)))
    x[:16] = np.where(x[:16] == 0, x[:16], abs(x[:16]) * rng.choice([-1, 1], (16, 1)))
    for special in (np.nan, -np.nan, np.inf, -np.inf):
        x[rng.random(x.shape) < 0.15 / max(length, 1)] = special
    x[-1], x[-2] = np.nan, -np.inf
    return x.astype(dtype(element))


def assert_identical(actual, expected):
    a, e = actual.astype(float), expected.astype(float)
    np.testing.assert_array_equal(a, e)
    np.testing.assert_array_equal(np.signbit(a[e == 0]), np.signbit(e[e == 0]))


def check_reduction(body, element, lengths=(0, 531)):
    """Gives the plan."""
    text, rng = reduction(body, element), np.random.default_rng(0)
    ours, reference = (tilewright.compile(text, target=t)["f"] for t in ("cpu", "interpreter"))
    for length in lengths:
        x = awkward_rows(rng, length + 1, element)
        places = rng.integers(-2, length + 2, len(x), np.int32)
        arguments = x[:, 1:].copy(), x[:, 0].copy(), places
        for actual, expected in zip(ours(*arguments), reference(*arguments)):
            assert_identical(actual, expected)
    return profile(ours, list(arguments))[-1].plan


@pytest.mark.parametrize(
    ("body", "element"),
    [
        ("%c = arith.cmpf ogt, %x, %v : T\n" + SELECT, "f64"),
        ("%c = arith.cmpf ule, %x, %v : T\n" + SELECT, "f32"),
        ("%c = arith.cmpi uge, %x, %v : T\n" + SELECT, "i8"),
        (JAX, "bf16"),
        (TORCH_MLIR, "f32"),
    ],
)
def test_argmax_in_any_spelling_is_searched_for_and_exact(body, element):
    assert "searched d1" in check_reduction(body, element)


def test_a_body_that_only_looks_like_argmax_runs_in_order():
    assert "searched" not in check_reduction("%c = arith.cmpf one, %x, %v : T\n" + SELECT, "f32")


@pytest.mark.parametrize("seed", seeds(2))
def test_a_random_choice_among_elements_is_exact(seed):
    r = random.Random(seed)
    element, more = r.choice(["f32", "f64", "f16", "i16", "i64"]), r.choice("gl")
    kind = "cmpi" if element[0] == "i" else "cmpf"
    sign = r.choice("su" if kind == "cmpi" else "ou")
    lines = [f"%tie = arith.{kind} {'eq' if kind == 'cmpi' else 'oeq'}, %x, %v : T"]
    for name, new, old, type in (("v", "x", "v", "T"), ("k", "j", "k", "i32")):
        by_place = r.choice(["slt", "sle", "sgt", "sge", "ult", "eq"])
        lines += [
            f"%c{name} = arith.{kind} {sign}{more}{r.choice('tte')}, %x, %v : T",
            f"%p{name} = arith.cmpi {by_place}, %j, %k : i32",
            f"%t{name} = arith.andi %tie, %p{name} : i1",
            f"%e{name} = arith.ori %c{name}, %t{name} : i1",
            f"%n{name} = arith.select %{r.choice('ce')}{name}, %{new}, %{old} : {type}",
        ]
    if r.random() < 0.3:
        suffix = f"{sign}i" if kind == "cmpi" else r.choice(["imumf", "numf"])
        lines[5] = f"%nv = arith.{'max' if more == 'g' else 'min'}{suffix} %x, %v : T"
    check_reduction("\n".join(lines), element, (5, 300 * r.choice([1, 2, 4])))


@pytest.mark.parametrize(
    ("name", "element"),
    [("maximumf", "f32"), ("minimumf", "f16"), ("maxnumf", "f64"), ("minnumf", "f32")],
)
def test_float_extremes_keep_nan_and_the_sign_of_zero(name, element):
    body = f"%nv = arith.{name} %x, %v : T\n%nk = arith.addi %k, %j : i32"
    assert "reduced d1" in check_reduction(body, element, (0, 3, 77))


def test_threads_share_the_search_for_a_first_place():
    compiled = tilewright.compile(
        """func.func @f(%a: tensor<?xi8>, %p: tensor<i64>) -> tensor<i64> {
          %nowhere = arith.constant 9223372036854775807 : i64
          %wanted = arith.constant 1 : i8
          %r = linalg.reduce ins(%a : tensor<?xi8>) outs(%p : tensor<i64>) dimensions = [0]
            (%x: i8, %least: i64) {
              %at = linalg.index 0 : index
              %j = arith.index_cast %at : index to i64
              %found = arith.cmpi eq, %x, %wanted : i8
              %place = arith.select %found, %j, %nowhere : i64
              %new = arith.minsi %least, %place : i64
              linalg.yield %new : i64
            }
          return %r : tensor<i64>
        }""",
        threads=3,
    )["f"]
    for places in ([], [0, 5], [2047, 2048], [150_001, 200_000], [299_999], [300_002]):
        x = np.zeros(300_003, np.int8)
        x[places] = 1
        assert compiled(x, 300_000) == min([*places, 300_000])
    assert "searched" in profile(compiled, [x, 0])[-1].plan


def scan(name, element, axis, inclusive):
    return f"""
    func.func @f(%a: tensor<?x?xT>, %s: tensor<?xT>) -> (tensor<?x?xT>, tensor<?xT>) {{
      %r:2 = iree_linalg_ext.scan dimension({axis}) inclusive({str(inclusive).lower()})
          ins(%a : tensor<?x?xT>) outs(%a, %s : tensor<?x?xT>, tensor<?xT>) {{
        ^bb0(%p: T, %q: T):
          %t = arith.{name} %p, %q : T
          iree_linalg_ext.yield %t : T
      }} -> tensor<?x?xT>, tensor<?xT>
      return %r#0, %r#1 : tensor<?x?xT>, tensor<?xT>
    }}""".replace("T", element)


@pytest.mark.parametrize(
    ("name", "element", "axis", "inclusive"),
    [
        ("addf", "f32", 1, True),
        ("addf", "f32", 0, False),
        ("addi", "i8", 1, False),
        ("maximumf", "f32", 1, True),
    ],
)
def test_scans_run_along_memory_and_in_order(name, element, axis, inclusive):
    compiled = tilewright.compile(scan(name, element, axis, inclusive))["f"]
    combine, rng = np.add if "add" in name else np.maximum, np.random.default_rng(1)
    for shape in itertools.product([0, 3, 70], [0, 10, 301]):
        x = (rng.standard_normal(shape) * 40).astype(dtype(element))
        start = np.full(shape[1 - axis], 5, x.dtype)
        terms = x if inclusive else np.insert(x, 0, 5, axis).take(range(shape[axis]), axis)
        totals = combine.accumulate(terms, axis, "f8" if element[0] == "f" else x.dtype)
        totals = totals.astype(x.dtype)
        last = totals.take(-1, axis) if shape[axis] else start
        for actual, expected in zip(compiled(x, start), (totals, last)):
            np.testing.assert_array_equal(actual, expected)
    plans = " ".join(kernel.plan for kernel in profile(compiled, [x, start]))
    assert ("scanned d1" if axis else "parallel d1") in plans
