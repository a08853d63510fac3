"""Products with weights that are read as they are stored, against float64 NumPy."""

import operator
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support import outside
from support.gpu.emulated import CHIPS, Emulated, offered_plans, preferring
from support.programs import affine_maps, relative_error
from support.sweeps import IS_FULL, sampled
from support.weights import type_of, with_weights

import tilewright
from tilewright.gpu.device import DeviceArray

DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}
GROUP = 32
LEVELS = {  # %level of a byte, a shift and a zero point; and the same in NumPy
    "int4": (
        """%low = arith.shrui %q, %shift : i8
        %mask = arith.constant 15 : i8
        %code = arith.andi %low, %mask : i8
        %whole = arith.uitofp %code : i8 to f32
        %eight = arith.constant 8.0 : f32
        %level = arith.subf %whole, %eight : f32""",
        lambda q, shift, zero: (q >> shift & 15) - 8,
    ),
    "signed int4": (
        """%high = arith.shli %q, %shift : i8
        %four = arith.constant 4 : i8
        %code = arith.shrsi %high, %four : i8
        %level = arith.sitofp %code : i8 to f32""",
        lambda q, shift, zero: (q << shift).astype(np.int8) >> 4,
    ),
    "int4 with zero points": (
        """%low = arith.shrui %q, %shift : i8
        %mask = arith.constant 15 : i8
        %code = arith.andi %low, %mask : i8
        %centred = arith.subi %code, %zero : i8
        %level = arith.sitofp %centred : i8 to f32""",
        lambda q, shift, zero: (q >> shift & 15) - zero,
    ),
    "int8": ("%level = arith.sitofp %q : i8 to f32", lambda q, shift, zero: q),
}


class Quantised:
    """`x @ w.T + bias`, where each weight is `level * scale`, rounded to x's type."""

    def __init__(self, kind, element, columns, depth, chip="sm_80", bound=True, scales=None):
        self.dtype, self.depth, rng = DTYPES[element], depth, np.random.default_rng(0)
        groups, parts = depth // GROUP, 1 if kind == "int8" else 2
        bias = np.zeros(columns, np.float32)
        if scales is None:
            scales = rng.standard_normal((columns, groups))
            bias = rng.standard_normal(columns, np.float32)
        self.arrays = arrays = {
            "codes": rng.integers(-128, 128, (columns, groups, GROUP // parts), np.int8),
            "shifts": np.int8([0, 4][:parts]),
            "zeros": rng.integers(0, 16, (columns, groups), np.int8),
            "scales": scales.astype(self.dtype),
            "bias": bias,
        }
        text, levels = LEVELS[kind]
        q, zeros, scales = (arrays[name] for name in ("codes", "zeros", "scales"))
        level = levels(q[..., None], arrays["shifts"], zeros[..., None, None])
        with np.errstate(all="ignore"):
            wide = level.astype(np.float32) * scales[..., None, None].astype(np.float32)
            self.weights = wide.astype(self.dtype).astype(float).reshape(columns, depth)
        self.shape, self.bound = (groups, GROUP // parts, parts), bound
        source = self._text(text, element, columns)
        options = {"parameters": arrays} if bound else {}
        self.function = Emulated(
            with_weights(source, arrays if bound else {}), "f", chip, **options
        )

    def _text(self, level, element, columns):
        x, y = f"tensor<?x{'x'.join(map(str, self.shape))}x{element}>", f"tensor<?x{columns}xf32>"
        types = {name: type_of(array) for name, array in self.arrays.items()}
        given = "" if self.bound else "".join(f", %{name}: {t}" for name, t in types.items())
        *stored, bias = types.values()
        reads = "m, g, k, h", "n, g, k", "h", "n, g", "n, g", "m, n"
        widen, narrow = (
            (f"arith.extf {{}} : {element} to f32", f"arith.truncf {{}} : f32 to {element}")
            if element != "f32"
            else ("arith.bitcast {} : f32 to f32",) * 2
        )
        return f"""func.func @f(%x: {x}{given}) -> {y} {{
          LOAD
          %c0 = arith.constant 0 : index
          %rows = tensor.dim %x, %c0 : {x}
          %empty = tensor.empty(%rows) : {y}
          %nought = arith.constant 0.0 : f32
          %start = linalg.fill ins(%nought : f32) outs(%empty : {y}) -> {y}
          %sums = linalg.generic {{indexing_maps = [{affine_maps("mngkh", *reads)}],
              iterator_types = ["parallel", "parallel", "reduction", "reduction", "reduction"]}}
              ins(%x, %codes, %shifts, %zeros, %scales : {x}, {", ".join(stored)})
              outs(%start : {y}) {{
            ^bb0(%a: {element}, %q: i8, %shift: i8, %zero: i8, %scale: {element}, %sum: f32):
              {level}
              %wide = {widen.format("%scale")}
              %exact = arith.mulf %level, %wide : f32
              %weight = {narrow.format("%exact")}
              %left = {widen.format("%a")}
              %right = {widen.format("%weight")}
              %term = arith.mulf %left, %right : f32
              %new = arith.addf %sum, %term : f32
              linalg.yield %new : f32
          }} -> {y}
          %spread = linalg.broadcast ins(%bias : {bias}) outs(%empty : {y}) dimensions = [0]
          %y = arith.addf %sums, %spread : {y}
          return %y : {y}
        }}"""

    def __call__(self, x, **instead):
        arrays = () if self.bound else (self.arrays | instead).values()
        return self.function(x.astype(self.dtype).reshape(-1, *self.shape), *arrays)

    def check(self, rows, **instead):
        x = np.random.default_rng(rows).standard_normal((rows, self.depth)).astype(self.dtype)
        expected = x.astype(float) @ self.weights.T + self.arrays["bias"]
        assert relative_error(self(x, **instead), expected) < 1e-6, rows


CASES = [("int8", "f16", "sm_80"), ("int4", "f32", "sm_80")]
EVERY_CASE = [(kind, element, chip) for kind in LEVELS for element in DTYPES for chip in CHIPS]


@pytest.mark.parametrize(("kind", "element", "chip"), sampled(CASES, EVERY_CASE))
def test_any_rows_meet_narrow_weights_in_one_kernel(kind, element, chip):
    product = Quantised(kind, element, 37, 160, chip)
    for rows in (1, 5, 13, 70):
        product.check(rows)
        (report,) = product.function.reports
        assert report.kernel.startswith("stream") == (element != "f32" or rows <= 8)
        assert bool(report.named("mma.sync")) == (element != "f32")
        assert not report.named("ld.shared.v4.b32", "cp.async").bank_conflicts
    assert product(np.zeros((0, 160))).shape == (0, 37)
    product.function.assert_no_spills()


@pytest.mark.parametrize("element", sampled(["bf16"], list(DTYPES)))
def test_one_row_reads_each_nibble_once_and_in_whole_sectors(element):
    columns, depth = 32, 4096
    product = Quantised("int4", element, columns, depth)
    product.check(1)
    (report,) = product.function.reports
    wide = report.named("ld.global").where(lambda cost: cost.global_sectors > 8 * cost.executions)
    assert wide.global_sectors == wide.ideal_sectors == columns * depth // 2 // 32
    assert not report.named("cvt.rn.f32")


@pytest.mark.parametrize(
    ("kind", "element"),
    sampled([("signed int4", "f16")], [(k, e) for k in LEVELS for e in ("bf16", "f16")]),
)
def test_each_weight_has_the_bits_that_the_program_says(kind, element):
    """Scales of every size, subnormal ones among them. A product with the identity shows each."""
    finfo, rng = ml_dtypes.finfo(DTYPES[element]), np.random.default_rng(1)
    powers = np.linspace(finfo.minexp - finfo.nmant, finfo.maxexp - 9, 64).round()[:, None]
    scales = rng.uniform(1, 2, (64, 1)) * rng.choice([-1, 1], (64, 1)) * 2.0**powers
    product = Quantised(kind, element, 64, GROUP, scales=scales)
    np.testing.assert_array_equal(product(np.eye(GROUP)), product.weights.T)


def test_an_infinity_reaches_only_its_own_sums():
    scales = np.ones((16, 5))
    scales[3, 4] = np.inf
    product = Quantised("int8", "bf16", 16, 160, scales=scales)
    product.weights[3] = 0
    for rows in (2, 40):
        x = np.ones((rows, 160))
        x[1, -1] = np.inf
        with np.errstate(invalid="ignore"):
            expected = x @ product.weights.T
        ours = product(x)
        np.testing.assert_allclose(np.delete(ours, 3, 1), np.delete(expected, 3, 1), rtol=1e-6)
        assert not np.isfinite(ours[:, 3]).any()


def test_weights_that_are_arguments_are_streamed_if_they_are_aligned():
    product = Quantised("int4", "bf16", 20, 96, bound=False)
    for rows in (3, 40):
        product.check(rows)
        assert len(product.function.reports) == len(product.function.launched("stream")) == 1
    codes = product.arrays["codes"]
    room = DeviceArray.from_numpy(product.function.device, np.insert(codes.ravel(), 0, 0))
    whole = DeviceArray.from_numpy(product.function.device, codes)
    x = np.ones((3, 96))
    ours = product(x, codes=replace(whole, address=room.address + 1)).numpy()
    assert relative_error(ours, x @ product.weights.T + product.arrays["bias"]) < 1e-6
    assert not product.function.launched("stream")


@pytest.mark.parametrize("element", sampled(["f16"], list(DTYPES)))
def test_a_long_sum_of_like_terms_does_not_drift(element):
    depth = 1 << 15
    product = Quantised("int8", element, 16, depth, scales=np.full((16, depth // GROUP), 0.1))
    x = np.sign(product.weights[:1]) * 0.7
    expected = x.astype(product.dtype).astype(float) @ product.weights.T
    assert relative_error(product(x), expected) < 3e-7
    assert "segments" in product.function.op_plans(x.astype(product.dtype).reshape(1, -1, 32, 1))[0]


def linear(rows, depth, columns, element):
    """Of weights `%w`, which have their depth first."""
    x, w, y = (
        f"tensor<{a}x{b}x{type}>"
        for a, b, type in (
            (rows, depth, element),
            (depth, columns, element),
            (rows, columns, "f32"),
        )
    )
    return f"""func.func @f(%x: {x}, %start: {y}) -> {y} {{
      LOAD
      %y = linalg.matmul ins(%x, %w : {x}, {w}) outs(%start : {y}) -> {y}
      return %y : {y}
    }}"""


def test_a_slice_may_be_aligned_in_an_array_that_is_not():
    x, w = "tensor<2x64xf16>", np.random.default_rng(4).standard_normal((64, 16)).astype("f2")
    cut = f"LOAD\n%x = tensor.extract_slice %wide[0, 7] [2, 64] [1, 1] : tensor<2x72xf16> to {x}"
    text = linear(2, 64, 16, "f16").replace(f"%x: {x}", "%wide: tensor<2x72xf16>")
    function = Emulated(with_weights(text.replace("LOAD", cut), {"w": w}), parameters={"w": w})
    numbers = np.arange(145, dtype=np.float16)
    room = DeviceArray.from_numpy(function.device, numbers)
    wide = replace(room, address=room.address + 2, shape=(2, 72), strides=(72, 1))
    expected = numbers[1:].reshape(2, 72)[:, 7:71].astype(float) @ w.astype(float)
    assert relative_error(function(wide, np.zeros((2, 16), "f")).numpy(), expected) < 1e-6
    assert function.launched("stream")


PLAIN = [(3, "bf16", "sm_90a"), ("?", "f16", "sm_90a"), (1, "f32", "sm_80"), (70, "bf16", "sm_90a")]


@pytest.mark.parametrize(("rows", "element", "chip"), sampled(PLAIN[:1], PLAIN))
def test_every_plan_reads_weights_in_the_order_that_binding_gives_them(rows, element, chip):
    rng, dtype = np.random.default_rng(3), DTYPES[element]
    w = rng.standard_normal((1096, 21)).astype(dtype)
    text = with_weights(linear(rows, *w.shape, element), {"w": w})
    plans = [each.plan for each in offered_plans(text, chip)]
    for plan in sampled(plans[:1], plans):
        with preferring(partial(operator.eq, plan)) as comment:
            function = Emulated(comment + text, "f", chip, parameters={"w": w})
        function.assert_no_spills()
        for count in (11, 20) if rows == "?" else (rows,):
            x = rng.standard_normal((count, len(w))).astype(dtype)
            start = rng.standard_normal((count, 21), np.float32)
            expected = x.astype(float) @ w.astype(float) + start
            assert relative_error(function(x, start), expected) < 2e-6, plan
            if plan is plans[0]:
                assert not function.launched("repack")
                assert bool(function.launched("stream")) == (count <= 16)


@pytest.mark.skipif(not IS_FULL, reason="only in a full sweep")
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("columns", [64, 128])
def test_each_wide_strip_at_the_sizes_of_a_model(columns, chip):
    with preferring(lambda plan: f"strips of 64x{columns}" in str(plan)):
        Quantised("int8", "bf16", 4096 + columns, 4096, chip).function.assert_no_spills()
        product = Quantised("int4", "f16", 200 + columns, 672, chip)
    product.check(70)
    assert product.function.reports[0].grid[0] == 2 * -(-(200 + columns) // columns)


@pytest.mark.skipif(not IS_FULL, reason="only in a full sweep")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_spelling_of_quantised_weights(dtype):
    torch, spelt = outside.module("torch"), outside.module("passes.fuse.test_dequantising")
    dtype, sizes = getattr(torch, dtype), ({0: torch.export.Dim.DYNAMIC},)
    for name, (_, weights, _) in spelt.SPELLINGS.items():
        layer = spelt.Layer(name)
        layer.weights = lambda *arrays, weights=weights: weights(*arrays).to(dtype)
        x = torch.randn(40, spelt.K).to(dtype)
        exported = torch.export.export(layer, (x,), dynamic_shapes=sizes)
        main = tilewright.compile(exported, target="cuda-emulator")["main"]
        for rows in (3, 40):
            reports = tilewright.backends.cuda.backend.emulator("sm_80").reports
            reports.clear()
            expected = (x[:rows].double() @ layer.weights(*layer.buffers()).double().T).numpy()
            error = relative_error(main(x[:rows]).astype(float), expected)
            assert error < 2 * torch.finfo(dtype).eps + 1e-6, name
            kinds = [report.kernel.partition("_")[0] for report in reports]
            is_streamed = rows == 3 or (dtype.itemsize == 2 and name not in ("bf16", "f16"))
            assert kinds == ["stream" if is_streamed else "contraction"] or name == "f16", name
