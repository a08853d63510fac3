import ml_dtypes
import numpy as np
import pytest
from backends.cpu.test_contraction import einsum_program
from support.gpu.emulated import CHIPS, WORKLOADS, Emulated, small_chips
from support.programs import affine_maps, assert_same, random_array, relative_error, tensor

import tilewright

MATMUL = WORKLOADS / "matmul.mlir"
INSTRUCTIONS = {"sm_80": "mma.sync", "sm_90a": "wgmma.mma_async"}


def product_of(a, b):
    return a.astype(float) @ b.astype(float)


@pytest.mark.parametrize("chip", CHIPS)
def test_one_compilation_multiplies_sizes_that_do_not_divide(chip):
    with small_chips():
        matmul = Emulated(MATMUL, "matmul_bf16", chip)
    rng, seen = np.random.default_rng(1), set()
    shapes = [(1, 1, 1), (3, 0, 5), (0, 8, 8), (70, 136, 40), (33, 67, 75), (5, 24, 9)]
    for m, k, n in [*shapes, (130, 328, 264), (1100, 9, 70)]:
        a, b = random_array(rng, (m, k), "bf16"), random_array(rng, (k, n), "bf16")
        assert relative_error(matmul(a, b), product_of(a, b)) < 1e-6, (m, k, n)
        assert len(matmul.launched("repack")) == (m > 0 and k > 0) * ((k % 8 > 0) + (n % 8 > 0))
        for report in matmul.launched("contraction") if k else ():
            assert report.main_loop.named(INSTRUCTIONS[chip]).executions
            assert report.main_loop.named("cp.async.cg").executions
            assert report.bank_conflicts == 0
            seen.add(report.kernel)
    assert len(seen) == 2  # the large tile and the small one
    matmul.assert_no_spills()


@pytest.mark.parametrize("chip", CHIPS)
def test_nan_and_infinity_reach_only_their_own_row_and_column(chip):
    a, b = np.ones((9, 20), ml_dtypes.bfloat16), np.ones((20, 19), ml_dtypes.bfloat16)
    a[8, 3], b[5, 18] = np.nan, np.inf
    with small_chips(), np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(Emulated(MATMUL, "matmul_bf16", chip)(a, b), product_of(a, b))


@pytest.mark.parametrize(
    ("spec", "element", "chip", "dynamic"),
    [
        *((spec, "f16", chip, False) for spec in ("mk,nk->mn", "km,kn->mn") for chip in CHIPS),
        ("bkm,bnk->bnm", "bf16", "sm_90a", False),
        ("mjk,knj->mn", "f16", "sm_80", True),
        ("mik,kjn->mjin", "bf16", "sm_90a", False),
        ("mk,kn->mn", "f16", "sm_75", False),
        ("km,nk->mn", "f64", "sm_80", True),
        ("bmk,kn->bmn", "i16", "sm_80", False),
        ("ikm,njk->jmin", "i64", "sm_80", False),
    ],
)
def test_any_contraction_is_tiled(spec, element, chip, dynamic):
    rng, operands = np.random.default_rng(2), spec.replace("->", ",").split(",")
    sizes = {"m": 72, "n": 24, "k": 88, "b": 2, "i": 2, "j": 3}
    function = Emulated(einsum_program(spec, sizes, dynamic, element), chip=chip)
    for _ in range(4 if dynamic else 1):
        a, b, c = (random_array(rng, [sizes[x] for x in each], element) for each in operands)
        expected = np.einsum(spec, a.astype(float), b.astype(float)) + c.astype(float)
        limit = {"f16": 4e-4, "bf16": 3e-3}.get(element, 1e-14)
        assert relative_error(function(a, b, c), expected) < limit, sizes
        (report,) = function.launched("contraction")
        on_tensor_cores = element in ("f16", "bf16") and chip in CHIPS
        assert bool(report.named("mma", "wgmma")) == on_tensor_cores
        sizes = {x: int(rng.choice([1, 2, 3, 8, 13] if x in "mnk" else [1, 3, 8])) for x in sizes}


@pytest.mark.parametrize("element", ["f32", "i8"])
def test_ordinary_multiply_adds_lose_no_precision(element):
    with small_chips():
        matmul = Emulated(MATMUL, f"matmul_{element}")
    rng = np.random.default_rng(3)
    for m, k, n in [(1, 1, 1), (4, 0, 4), (37, 29, 70), (131, 20, 132)]:
        a, b = random_array(rng, (m, k), element), random_array(rng, (k, n), element)
        assert relative_error(matmul(a, b), product_of(a, b)) < 1e-6, (m, k, n)
        assert all(report.bank_conflicts == 0 for report in matmul.launched("contraction"))
    matmul.assert_no_spills()


@pytest.mark.parametrize(
    ("name", "shapes", "steps", "element", "chip", "repacks"),
    [
        ("nhwc_hwcf", [(2, 7, 9, 16), (3, 3, 16, 24), (2, 5, 7, 24)], (1, 1), "f16", "sm_90a", 0),
        ("nhwc_fhwc", [(1, 12, 9, 3), (21, 3, 3, 3), (1, 4, 3, 21)], (2, 2), "f16", "sm_80", 2),
        ("nchw_fchw", [(2, 3, 8, 21), (7, 3, 2, 3), (2, 7, 4, 10)], (2, 1), "bf16", "sm_80", 2),
        ("nchw_fchw", [(1, 5, 6, 9), (8, 5, 3, 3), (1, 8, 4, 7)], (1, 1), "f32", "sm_80", 0),
    ],
)
def test_convolutions(name, shapes, steps, element, chip, repacks):
    x, w, y = tensor(shapes[0], element), tensor(shapes[1], element), tensor(shapes[2])
    text = f"""
    func.func @f(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %r = linalg.conv_2d_{name} {{strides = dense<{steps[0]}> : tensor<2xi64>,
                                   dilations = dense<{steps[1]}> : tensor<2xi64>}}
          ins(%x, %w : {x}, {w}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}"""
    ours, rng = Emulated(text, chip=chip), np.random.default_rng(4)
    arrays = [random_array(rng, shape, of) for shape, of in zip(shapes, (element, element, "f32"))]
    assert_same(ours(*arrays), tilewright.compile(text, target="interpreter")["f"](*arrays))
    assert (len(ours.launched("contraction")), len(ours.launched("repack"))) == (1, repacks)


def test_a_slice_is_read_in_place_only_where_it_is_aligned():
    whole, part, b, c = (tensor(s, of) for s, of in SLICED)
    function = Emulated(f"""
    func.func @f(%a: {whole}, %at: index, %b: {b}, %c: {c}) -> {c} {{
      %part = tensor.extract_slice %a[0, %at] [10, 24] [1, 1] : {whole} to {part}
      %r = linalg.matmul ins(%part, %b : {part}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}""")
    rng = np.random.default_rng(5)
    a, b, c = (random_array(rng, shape, of) for shape, of in (SLICED[0], *SLICED[2:]))
    for at in (8, 3):
        padded = np.full_like(a, np.nan)
        padded[:, at : at + 24] = a[:, at : at + 24]
        expected = product_of(a[:, at : at + 24], b) + c
        assert relative_error(function(padded, at, b, c), expected) < 1e-6
        assert len(function.launched("repack")) == (at % 8 > 0)


SLICED = [((10, 40), "f16"), ((10, 24), "f16"), ((24, 16), "f16"), ((10, 16), "f32")]


def test_weights_are_converted_on_their_way_to_the_tensor_cores():
    a, b, c = tensor((9, 24), "f16"), tensor((24, 16), "i8"), tensor((9, 16))
    function = Emulated(f"""
    func.func @f(%a: {a}, %b: {b}, %scale: f16, %c: {c}) -> {c} {{
      %r = linalg.generic {{indexing_maps = [{affine_maps("mnk", "m, k", "k, n", "", "m, n")}],
                            iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%a, %b, %scale : {a}, {b}, f16) outs(%c : {c}) {{
        ^bb0(%x: f16, %code: i8, %s: f16, %sum: f32):
          %whole = arith.sitofp %code : i8 to f16
          %y = arith.mulf %whole, %s : f16
          %left = arith.extf %x : f16 to f32
          %right = arith.extf %y : f16 to f32
          %p = arith.mulf %left, %right : f32
          %t = arith.addf %sum, %p : f32
          linalg.yield %t : f32
      }} -> {c}
      return %r : {c}
    }}""")
    rng = np.random.default_rng(6)
    a, b = random_array(rng, (9, 24), "f16"), random_array(rng, (24, 16), "i8")
    result = function(a, b, 0.5, np.zeros((9, 16), np.float32))
    assert relative_error(result, product_of(a, b) / 2) < 1e-6
    assert function.launched("contraction")[0].named("mma.sync")


@pytest.mark.parametrize(
    ("between", "target"),
    [
        ("", "%a"),  # the result overwrites a factor
        ("linalg.fill ins(%zero : f32) outs(%a : !m)", "%p"),  # so does another op
    ],
)
def test_ops_on_memrefs_keep_their_order(between, target):
    function = Emulated(f"""
    !m = memref<9x9xf32>
    func.func @f(%x: !m) -> !m {{
      %a = memref.alloc() : !m
      %p = memref.alloc() : !m
      %zero = arith.constant 0.0 : f32
      memref.copy %x, %a : !m to !m
      linalg.fill ins(%zero : f32) outs(%p : !m)
      linalg.matmul ins(%a, %x : !m, !m) outs(%p : !m)
      {between}
      linalg.abs ins(%p : !m) outs({target} : !m)
      return {target} : !m
    }}""")
    x = random_array(np.random.default_rng(7), (9, 9))
    assert relative_error(function(x), np.abs(product_of(x, x))) < 1e-6


EPILOGUE = f"""
!m = tensor<40x40xf32>
func.func @f(%x: !m, %bias: tensor<40xf32>) -> (!m, !m) {{
  %a = math.absf %x : !m
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !m
  %init = linalg.fill ins(%zero : f32) outs(%empty : !m) -> !m
  %p = linalg.matmul ins(%a, %x : !m, !m) outs(%init : !m) -> !m
  %r = linalg.generic {{indexing_maps = [{affine_maps("ij", "FIRST", "i, j", "j", "i, j")}],
                        iterator_types = ["parallel", "parallel"]}}
      ins(%p, OTHER, %bias : !m, !m, tensor<40xf32>) outs(%empty : !m) {{
    ^bb0(%sum: f32, %other: f32, %b: f32, %unused: f32):
      %s = arith.addf %sum, %other : f32
      %t = arith.maximumf %s, %b : f32
      linalg.yield %t : f32
  }} -> !m
  return %r, SECOND : !m, !m
}}"""


@pytest.mark.parametrize(
    ("first", "other", "second", "is_absorbed"),
    [
        ("i, j", "%x", "%x", True),
        ("j, i", "%x", "%x", False),  # the result lies across the product
        ("i, j", "%x", "%p", True),  # the product is stored too
        ("j, i", "%p", "%x", False),  # it is read at two places
    ],
)
def test_an_elementwise_op_joins_the_product_only_where_it_may(first, other, second, is_absorbed):
    text = EPILOGUE.replace("FIRST", first).replace("OTHER", other)
    text = text.replace("SECOND", second)
    ours, rng = Emulated(text), np.random.default_rng(7)
    arrays = random_array(rng, (40, 40)), random_array(rng, (40,))
    assert_same(ours(*arrays), tilewright.compile(text, target="interpreter")["f"](*arrays))
    assert any(", then" in plan for plan in ours.op_plans(*arrays)) == is_absorbed


@pytest.mark.parametrize(("element", "kind"), [("f32", "contraction"), ("f16", "stream")])
def test_a_factor_may_be_an_expression_of_several_arrays(element, kind):
    shapes = (9, 3, 16), (21, 3, 16), (21,), (21, 3), (9, 21)
    elements = element, "i8", element, element, "f32"
    types = list(map(tensor, shapes, elements))
    maps = affine_maps("mngk", "m, g, k", "n, g, k", "n", "n, g", "m, n")
    widen = "arith.extf {} : f16 to f32" if element == "f16" else "arith.negf {} : f32"
    function = Emulated(f"""
    func.func @f({", ".join(f"%a{n}: {type}" for n, type in enumerate(types))}) -> {types[4]} {{
      %r = linalg.generic {{indexing_maps = [{maps}],
                            iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
          ins(%a0, %a1, %a2, %a3 : {", ".join(types[:4])}) outs(%a4 : {types[4]}) {{
        ^bb0(%x: {element}, %q: i8, %zero: {element}, %scale: {element}, %sum: f32):
          %whole = arith.sitofp %q : i8 to {element}
          %centred = arith.subf %whole, %zero : {element}
          %y = arith.mulf %centred, %scale : {element}
          %left = {widen.format("%x")}
          %right = {widen.format("%y")}
          %p = arith.mulf %left, %right : f32
          %t = arith.addf %sum, %p : f32
          linalg.yield %t : f32
      }} -> {types[4]}
      return %r : {types[4]}
    }}""")
    rng = np.random.default_rng(8)
    x, q, zero, scale, c = (random_array(rng, *each) for each in zip(shapes, elements))
    weights = (q.astype(x.dtype) - zero[:, None, None]) * scale[:, :, None]
    expected = product_of(x.reshape(9, -1), weights.reshape(21, -1).T) + c
    assert relative_error(function(x, q, zero, scale, c), expected) < 1e-6
    (report,) = function.launched(kind)
    assert bool(report.named("mma.sync")) == (element == "f16")
    assert not function.launched("repack")


@pytest.mark.parametrize(("element", "columns"), [("f32", 21), ("f16", 24)])
def test_a_chain_of_ops_and_all_its_results_leave_one_kernel(element, columns):
    shapes = (9, 16), (16, columns), (9, columns)
    a, b, c = map(tensor, shapes, (element, element, "f32"))
    narrow = tensor(shapes[2], "f16")
    function = Emulated(f"""
    func.func @f(%a: {a}, %b: {b}, %residual: {c}) -> ({c}, {c}, {narrow}) {{
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : {c}
      %init = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
      %p = linalg.matmul ins(%a, %b : {a}, {b}) outs(%init : {c}) -> {c}
      %s = arith.addf %p, %residual : {c}
      %t = arith.mulf %s, %p : {c}
      %r = arith.truncf %t : {c} to {narrow}
      return %p, %s, %r : {c}, {c}, {narrow}
    }}""")
    rng = np.random.default_rng(9)
    x, y, residual = (random_array(rng, *each) for each in zip(shapes, (element, element, "f32")))
    p, results = product_of(x, y), function(x, y, residual)
    for result, expected, limit in zip(
        results, (p, p + residual, (p + residual) * p), (1e-6, 1e-6, 1e-3)
    ):
        assert relative_error(result, expected) < limit
    assert len(function.reports) == 1


def test_padding_is_left_to_a_copy():
    x, padded, w, y = map(tensor, ((1, 5, 6, 4), (1, 7, 8, 4), (3, 3, 4, 5), (1, 5, 6, 5)))
    text = f"""
    func.func @f(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %fill = arith.constant 2.0 : f32
      %p = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {{
        ^bb0(%n: index, %i: index, %j: index, %c: index):
          tensor.yield %fill : f32
      }} : {x} to {padded}
      %r = linalg.conv_2d_nhwc_hwcf ins(%p, %w : {padded}, {w}) outs(%y : {y}) -> {y}
      %s = math.absf %r : {y}
      return %s : {y}
    }}"""
    ours, rng = Emulated(text), np.random.default_rng(10)
    arrays = [random_array(rng, shape) for shape in ((1, 5, 6, 4), (3, 3, 4, 5), (1, 5, 6, 5))]
    assert_same(ours(*arrays), tilewright.compile(text, target="interpreter")["f"](*arrays))
    assert any("padding by a copy, then" in plan for plan in ours.op_plans(*arrays))
