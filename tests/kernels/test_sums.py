"""Long float sums keep their accuracy in every kernel. Equal terms are the worst case for drift.

`TILEWRIGHT_TEST_SWEEP=1` makes each sum 100 million terms long.
"""

import numpy as np
import pytest
from support.chips import compiled
from support.outside import ROOT
from support.programs import affine_maps, dtype, relative_error, softmax_attention, tensor
from support.sweeps import sampled

import tilewright

TERMS = sampled(3_000_000, 100_000_000)
ADD = "%y = arith.addf %old, %x0 : T"
MULTIPLY_ADD = "%p = arith.mulf %x0, %x1 : T %y = arith.addf %old, %p : T"


def reduction(formula, shapes, body, element="f32"):
    """`formula` is as for einsum. The last operand is the output, which the body calls `%old`."""
    indices = formula.replace("->", ",").split(",")
    loops, (*ins, out) = sorted(set("".join(indices))), [tensor(s, element) for s in shapes]
    kinds = ", ".join('"parallel"' if loop in indices[-1] else '"reduction"' for loop in loops)
    arguments = "".join(f"%a{n}: {type}, " for n, type in enumerate(ins))
    return f"""func.func @f({arguments}%o: {out}) -> {out} {{
      %r = linalg.generic {{iterator_types = [{kinds}],
          indexing_maps = [{affine_maps(loops, *map(", ".join, indices))}]}}
          ins({", ".join(f"%a{n}" for n in range(len(ins)))} : {", ".join(ins)}) outs(%o : {out}) {{
      ^bb0({"".join(f"%x{n}: T, " for n in range(len(ins)))}%old: T):
        {body}
        linalg.yield %y : T
      }} -> {out}
      return %r : {out}
    }}""".replace("T", element)


def check(formula, sizes, body, is_static, threads, chip="host", factor=1, element="f32"):
    """Loop `k` is as long as it takes for the largest operand to have TERMS elements."""
    indices = formula.replace("->", ",").split(",")
    others = max(np.prod([sizes.get(loop, 1) for loop in each]) for each in indices if "k" in each)
    sizes = {"k": int(TERMS // others) + 1, **sizes}
    shapes = [[sizes[loop] for loop in each] for each in indices]
    declared = shapes if is_static else [[None] * len(shape) for shape in shapes]
    function = compiled(reduction(formula, declared, body, element), chip=chip, threads=threads)
    count = np.prod([size for loop, size in sizes.items() if loop not in indices[-1]])
    for value in (0.1, 200, 1):
        values = [value, *[1] * (len(shapes) - 2), 0]
        found = function(*(np.full(s, x, dtype(element)) for s, x in zip(shapes, values)))
        exact = float(dtype(element).type(value)) * count * factor
        np.testing.assert_allclose(found, exact, rtol=1e-5 if element == "f32" else 1e-14)


@pytest.mark.parametrize(("is_static", "threads"), [(True, 1), (False, 2), (True, 7)])
@pytest.mark.parametrize(
    ("formula", "sizes"),
    [
        ("k->", {}),
        ("kc->c", {"c": 3}),
        ("kc->c", {"c": 300}),
        ("rk->r", {"r": 2}),
        ("kcw->c", {"c": 2, "w": 3}),
        ("kcw->c", {"c": 3, "w": 70}),
        ("krwc->rc", {"r": 2, "w": 3, "c": 16}),
    ],
)
def test_a_sum_along_any_axes(formula, sizes, is_static, threads):
    check(formula, sizes, ADD, is_static, threads)


@pytest.mark.parametrize("chip", ["haswell", "x86-64"])
@pytest.mark.parametrize(("formula", "sizes"), [("k->", {}), ("kc->c", {"c": 9})])
def test_in_each_template_and_in_f64(formula, sizes, chip):
    check(formula, sizes, ADD, False, 2, chip, element="f64" if chip == "haswell" else "f32")


@pytest.mark.parametrize(
    ("body", "factor"),
    [
        ("%y = arith.subf %old, %x0 : T", -1),
        ("%t = arith.addf %x0, %old : T %y = arith.addf %t, %x0 : T", 2),
        ("%c = arith.constant 3.0 : T %y = math.fma %x0, %c, %old : T", 3),
        (
            "%c = arith.cmpf ord, %x0, %x0 : T %t = arith.addf %old, %x0 : T"
            " %y = arith.select %c, %t, %old : T",
            1,
        ),
    ],
)
def test_however_the_body_spells_it(body, factor):
    check("kc->c", {"c": 2}, body, False, 2, factor=factor)
    text = reduction("k->", [[None], []], body, "bf16")
    for target in ("cpu", "interpreter"):
        function = tilewright.compile(text, target=target)["f"]
        assert function(np.ones(4096, dtype("bf16")), 0.0) == 4096 * factor


@pytest.mark.parametrize(
    ("formula", "sizes", "threads", "chip"),
    [
        ("k,k->", {}, 7, "host"),
        ("kn,k->n", {"n": 3}, 1, "host"),
        ("kn,k->n", {"n": 20}, 2, "host"),
        ("kn,k->n", {"n": 256}, 1, "host"),
        ("mk,k->m", {"m": 2}, 7, "x86-64"),
        ("mk,kn->mn", {"m": 4, "n": 16}, 7, "host"),
        ("mk,nk->mn", {"m": 2, "n": 2}, 1, "host"),
    ],
)
def test_a_weighted_sum_in_each_contraction_kernel(formula, sizes, threads, chip):
    check(formula, sizes, MULTIPLY_ADD, True, threads, chip)


@pytest.mark.parametrize("depth", [1024, 1000, 30_000])
def test_a_matmul_of_equal_products(depth):
    function = compiled(reduction("mk,kn->mn", [[20, depth], [depth, 70], [20, 70]], MULTIPLY_ADD))
    for value in np.float32([0.1, 1 / 3, 0.7]):
        a, b = np.full((20, depth), value), np.full((depth, 70), value)
        found = function(a, b, np.zeros((20, 70), np.float32))
        np.testing.assert_allclose(found, float(value) ** 2 * depth, rtol=1e-5)


def test_attention_over_many_keys():
    attend = compiled(ROOT / "benchmarks/workloads/attention.mlir", "attention", threads=1)
    rng = np.random.default_rng(0)
    for queries in (1, 20):
        q, k = np.ones((1, queries, 1), "f4"), np.zeros((1, 1_000_000, 1), "f4")
        np.testing.assert_allclose(attend(q, k, k + np.float32(0.1)), 0.1, rtol=1e-5)
        q, k, v = (rng.standard_normal((2, n, 8), np.float32) for n in (queries, 30_000, 30_000))
        expected = softmax_attention(q.astype(float) @ k.swapaxes(1, 2) * 0.125, v)
        assert relative_error(attend(q, k, v), expected) < 1e-5


def test_the_sum_that_iree_expects():
    function = compiled(reduction("k->", [[40960], []], ADD))
    assert abs(function(np.full(40960, 0.001, np.float32), np.float32(0)) - 40.96) < 1e-4


@pytest.mark.parametrize("formula", ["kc->c", "ck->c"])
def test_infinities_nan_and_minus_zero_keep_their_meaning(formula):
    x = np.ones((20_000, 6), np.float32)
    x[5, 0], x[9000, 1], x[7, 2], x[19_999, 2], x[8, 3] = np.inf, -np.inf, np.inf, -np.inf, np.nan
    x[:, 4], x[:, 5] = -0.0, 1e35
    function = compiled(reduction(formula, [[None, None], [None]], ADD))
    found = function(x if formula == "kc->c" else x.T.copy(), np.full(6, -0.0, np.float32))
    assert str(found.tolist()) == "[inf, -inf, nan, nan, -0.0, inf]"


def test_a_complex_sum():
    text = reduction("k->", [[None], []], "%y = complex.add %old, %x0 : T", "complex<f32>")
    x = np.full(TERMS, 0.1 + 200j, np.complex64)
    found = compiled(text)(x, np.zeros((), np.complex64))
    exact = complex(x[0]) * TERMS
    np.testing.assert_allclose([found.real, found.imag], [exact.real, exact.imag], rtol=1e-5)


def test_row_sums_and_column_sums_in_one_op():
    function = compiled(f"""func.func @f(%x: tensor<?x?xf32>, %r: tensor<?xf32>, %c: tensor<?xf32>)
        -> (tensor<?xf32>, tensor<?xf32>) {{
      %s:2 = linalg.generic {{indexing_maps = [{affine_maps("ij", "i, j", "i", "j")}],
          iterator_types = ["reduction", "reduction"]}}
          ins(%x : tensor<?x?xf32>) outs(%r, %c : tensor<?xf32>, tensor<?xf32>) {{
      ^bb0(%v: f32, %a: f32, %b: f32):
        %y = arith.addf %a, %v : f32
        %z = arith.addf %b, %v : f32
        linalg.yield %y, %z : f32, f32
      }} -> (tensor<?xf32>, tensor<?xf32>)
      return %s#0, %s#1 : tensor<?xf32>, tensor<?xf32>
    }}""")
    x = np.full((TERMS // 4, 4), 0.1, np.float32)
    for found, axis in zip(function(x, np.zeros(len(x), "f4"), np.zeros(4, "f4")), (1, 0)):
        np.testing.assert_allclose(found, x.sum(axis, np.float64), rtol=1e-5)


def test_a_sum_that_the_body_looks_at_runs_as_written():
    body = "%t = arith.addf %old, %x0 : T %c = arith.constant 1000.0 : T"
    body += " %y = arith.minimumf %t, %c : T"
    x = np.repeat(np.float32([1, -1]), [5000, 300])
    assert compiled(reduction("k->", [[None], []], body))(x, np.float32(0)) == 700


@pytest.mark.parametrize(
    ("axis", "inclusive", "threads"), [(0, True, 1), (1, True, 7), (0, False, 2)]
)
def test_a_scan(axis, inclusive, threads):
    function = compiled(
        f"""func.func @f(%x: tensor<?x?xf32>, %t: tensor<?xf32>)
        -> (tensor<?x?xf32>, tensor<?xf32>) {{
      %r:2 = iree_linalg_ext.scan dimension({axis}) inclusive({str(inclusive).lower()})
          ins(%x : tensor<?x?xf32>) outs(%x, %t : tensor<?x?xf32>, tensor<?xf32>) {{
      ^bb0(%a: f32, %b: f32):
        %y = arith.addf %a, %b : f32
        iree_linalg_ext.yield %y : f32
      }} -> tensor<?x?xf32>, tensor<?xf32>
      return %r#0, %r#1 : tensor<?x?xf32>, tensor<?xf32>
    }}""",
        threads=threads,
    )
    x = np.full([(TERMS, 2), (2, TERMS)][axis], 0.1, np.float32)
    running, last = function(x, np.zeros(2, np.float32))
    exact = np.cumsum(x.take(0, 1 - axis), dtype=np.float64) - (0 if inclusive else x[0, 0])
    np.testing.assert_allclose(running.take(1, 1 - axis), exact, rtol=1e-7)
    assert (last == running.take(-1, axis)).all()


@pytest.mark.parametrize(
    ("target", "threads", "terms"), [("cpu", 1, TERMS), ("cpu", 7, TERMS), ("interpreter", 1, 3000)]
)
def test_the_reduction_of_a_parallel_loop(target, threads, terms):
    text = """func.func @f(%x: f32, %n: index) -> (f32, f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %s = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%x) -> f32 {
        scf.reduce(%x : f32) {
        ^bb0(%a: f32, %b: f32):
          %y = arith.addf %a, %b : f32
          scf.reduce.return %y : f32
        }
      }
      %t = affine.parallel (%i) = (0) to (symbol(%n) + 1) reduce ("addf") -> f32 {
        affine.yield %x : f32
      }
      return %s, %t : f32, f32
    }"""
    found = tilewright.compile(text, target, threads=threads)["f"](0.1, terms)
    np.testing.assert_allclose(found, (terms + 1) * float(np.float32(0.1)), rtol=1e-7)
