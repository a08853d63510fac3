"""Products with quantised and narrow weights equal float64 NumPy's on the dequantised ones."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from support.chips import compiled
from support.guarded import call_guarded
from support.rankings import preferring
from support.stages import printed_after
from support.sweeps import IS_FULL
from support.weights import type_of, with_weights

from tilewright.backends.cpu.plans.contraction import ContractionPlan

BF16 = ml_dtypes.bfloat16
# The stored type, and what makes the f32 %level of its element %q and of the index %k.
KINDS = {
    "bf16": (BF16, "%level = arith.extf %q : bf16 to f32"),
    "f16": (np.float16, "%level = arith.extf %q : f16 to f32"),
    "f8": (ml_dtypes.float8_e4m3fn, "%level = arith.extf %q : f8E4M3FN to f32"),
    "int8": (np.int8, "%level = arith.sitofp %q : i8 to f32"),
    "int4": (
        np.int8,
        """%c2 = arith.constant 2 : index
        %c4 = arith.constant 4 : i8
        %half = arith.remui %k, %c2 : index
        %is_high = arith.index_cast %half : index to i1
        %moved = arith.shli %q, %c4 : i8
        %top = arith.select %is_high, %q, %moved : i8
        %nibble = arith.shrsi %top, %c4 : i8
        %level = arith.sitofp %nibble : i8 to f32""",
    ),
}


@dataclass
class Product:
    """`x @ ((level(q) - zeros) * scales).T + bias`, with the groups spelt as `k floordiv group`."""

    kind: str
    n: int
    k: int
    group: int
    m: int | None = None
    is_turned: bool = False  # whether the weights have their depth first
    activations: str = "f32"

    def __post_init__(self):
        rng, n, k = np.random.default_rng(self.n * self.k), self.n, self.k
        shape, sides = (n, k // 2 if self.kind == "int4" else k), (n, k // self.group)
        q = rng.integers(-128, 128, shape).astype(KINDS[self.kind][0])
        scales, zeros = rng.random(sides).astype(BF16), rng.integers(-3, 4, sides).astype(np.int8)
        levels = np.stack([q << 4 >> 4, q >> 4], -1).reshape(n, k) if self.kind == "int4" else q
        spread = (np.repeat(x.astype(np.float32), self.group, 1) for x in (zeros, scales))
        self.weights = (levels.astype(np.float32) - next(spread)) * next(spread)
        if self.activations == "bf16":
            self.weights = self.weights.astype(BF16)
        arrays = {"q": q, "scales": scales, "zeros": zeros}
        self.arrays = {
            name: np.ascontiguousarray(x.T if self.is_turned else x) for name, x in arrays.items()
        }
        self.arrays["bias"] = rng.standard_normal(n, np.float32)

    def text(self, binds=True):
        types, m, t = (
            {name: type_of(x) for name, x in self.arrays.items()},
            self.m or "?",
            self.activations,
        )
        x, w, y = (
            f"tensor<{m}x{self.k}x{t}>",
            f"tensor<{self.n}x{self.k}x{t}>",
            f"tensor<{m}x{self.n}xf32>",
        )
        step = -1 if self.is_turned else 1
        depths = "k floordiv 2" if self.kind == "int4" else "k", *[f"k floordiv {self.group}"] * 2
        maps = [*(", ".join(["n", k][::step]) for k in depths), "n, k"]
        element = types["q"].rpartition("x")[2][:-1]
        rounded = "%r = arith.truncf %v : f32 to bf16" if t == "bf16" else ""
        arguments = "" if binds else "".join(f", %{name}: {type}" for name, type in types.items())
        text = f"""func.func @f(%x: {x}{arguments}) -> {y} {{
          {"LOAD" if binds else ""}
          %e = tensor.empty() : {w}
          %w = linalg.generic {{iterator_types = ["parallel", "parallel"],
            indexing_maps = [{", ".join(f"affine_map<(n, k) -> ({each})>" for each in maps)}]}}
            ins(%q, %scales, %zeros : {", ".join([*types.values()][:3])}) outs(%e : {w}) {{
          ^bb0(%code: {element}, %s: bf16, %z: i8, %_: {t}):
            %k = linalg.index 1 : index
            {KINDS[self.kind][1].replace("%q", "%code")}
            %zero = arith.sitofp %z : i8 to f32
            %scale = arith.extf %s : bf16 to f32
            %centred = arith.subf %level, %zero : f32
            %v = arith.mulf %centred, %scale : f32
            {rounded}
            linalg.yield {"%r" if rounded else "%v"} : {t}
          }} -> {w}
          %c0 = arith.constant 0 : index
          %m = tensor.dim %x, %c0 : {x}
          %f = tensor.empty({"" if self.m else "%m"}) : {y}
          %nothing = arith.constant 0.0 : f32
          %start = linalg.fill ins(%nothing : f32) outs(%f : {y}) -> {y}
          %sums = linalg.matmul_transpose_b ins(%x, %w : {x}, {w}) outs(%start : {y}) -> {y}
          %spread = linalg.broadcast ins(%bias : {types["bias"]}) outs(%f : {y}) dimensions = [0]
          %y = arith.addf %sums, %spread : {y}
          return %y : {y}
        }}"""
        return with_weights(text, self.arrays) if binds else text

    def input(self, rows):
        x = np.random.default_rng(rows).standard_normal((rows, self.k), np.float32)
        return x.astype(BF16) if self.activations == "bf16" else x

    def check(self, x, got):
        x, w = x.astype(np.float64), self.weights.astype(np.float64)
        error = abs(got - (x @ w.T + self.arrays["bias"]))
        assert (error <= 1e-6 * (abs(x) @ abs(w).T + 4)).all()

    def run(self, rows, binds=True, **options):
        """Gives the IR once the weights are encoded."""
        given = {"parameters": self.arrays} if binds else {}
        is_tiled = preferring(lambda plan: isinstance(plan, ContractionPlan))
        with is_tiled as comment, printed_after("encode-weights") as texts:
            f = compiled(comment + self.text(binds), **given, **options)
        for x in map(self.input, rows):
            like, more = (
                np.empty((len(x), self.n), np.float32),
                () if binds else self.arrays.values(),
            )
            for got in call_guarded(f, [x, *more], like):
                self.check(x, got)
        assert f"x{self.n}x{self.k}xf32" not in texts[0]
        return texts[0]


@pytest.mark.parametrize(
    ("kind", "chip", "group"),
    [
        ("int4", "host", 32),
        ("int4", "haswell", 64),
        ("int4", "NEON", 192),
        ("int8", "AVX-512", 12),
        ("f16", "x86-64", 3),
    ],
)
def test_one_compilation_serves_any_number_of_rows(kind, chip, group):
    text = Product(kind, 165, 576, group).run([1, 2, 3, 5, 8, 9, 31], chip=chip, threads=2)
    assert "tilewright.panels" in text
    assert ("nibbles" in text) == (kind == "int4")


@pytest.mark.parametrize("seed", range(200 if IS_FULL else 6))
def test_random_products(seed):
    rng = np.random.default_rng(seed)
    group, m = int(rng.choice([2, 6, 8, 16, 32, 40, 128])), int(rng.choice([1, 1, 2, 7, 13, 40]))
    n, k = int(rng.integers(2, 300)), group * int(rng.integers(1, 2 + 1500 // group))
    kind, chip = (
        rng.choice([*KINDS, "int4", "int4"]),
        rng.choice(["host", "host", "haswell", "NEON"]),
    )
    activations = "bf16" if rng.random() < 0.2 else "f32"
    product = Product(str(kind), n, k, group, m, bool(rng.integers(2)), activations)
    product.run([m], binds=bool(seed % 2), chip=str(chip), threads=int(rng.integers(1, 4)))


@pytest.mark.parametrize("binds", [True, False])
def test_threads_share_a_long_depth_in_whole_groups(binds):
    Product("int4", 64, 96 * 1500, 96, 1).run([1], binds, threads=3)


def test_narrow_activations_meet_rounded_weights():
    assert "nibbles" in Product("int4", 130, 160, 32, activations="bf16").run([1, 3, 20])


def test_scales_apply_before_the_sum_so_that_nothing_overflows_and_no_nan_is_lost():
    product = Product("int4", 64, 64, 32, 1)
    scales = product.arrays["scales"]
    scales[...], scales[0], product.arrays["q"][0], product.arrays["zeros"][0] = (
        2.0**-40,
        np.inf,
        0,
        0,
    )
    f = compiled(product.text(), parameters=product.arrays)
    got = f(np.full((1, 64), 3e38, np.float32))
    assert np.isnan(got[0, 0]) and np.isfinite(got[0, 1:]).all()
