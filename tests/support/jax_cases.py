"""Seeded random uses of JAX's primitives. Each case draws a function and its arguments."""

from functools import partial

import numpy as np
from support import outside

jax = outside.module("jax")
jnp, lax = jax.numpy, jax.lax

FLOATS = ["float32", "float64", "float16", "bfloat16"]
WIDE = FLOATS[:2]
COMPLEX = ["complex64", "complex128"]
SIGNED, UNSIGNED = ([f"{u}int{n}" for n in (8, 16, 32, 64)] for u in ("", "u"))
INTEGERS = SIGNED + UNSIGNED
REAL = FLOATS + INTEGERS
NUMBERS = REAL + COMPLEX
ALL = [*NUMBERS, "bool"]
SUMMED = WIDE + INTEGERS + COMPLEX  # XLA rounds every step of a narrow sum, and we only the last
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, np.inf, -np.inf, np.nan]

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


class Draw:
    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)

    def one(self, choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.one([False, True])

    def int(self, low, high):
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return tuple(self.int(low, high) for _ in range(count))

    def order(self, count):
        return tuple(map(int, self.rng.permutation(count)))

    def axes(self, rank):
        return tuple(sorted(self.order(rank)[: self.int(0, rank)]))

    def shape(self, least=0, most=3):
        sizes = [1, 2, 3, 4, 5, 7] * 5 + [0, 19, 19]
        return tuple(self.one(sizes) for _ in range(self.int(least, most)))

    def array(self, shape, dtype, edges=False):
        dtype, normal = jnp.dtype(dtype), partial(self.rng.standard_normal, shape)
        if dtype.kind == "b":
            return np.asarray(normal() > 0)
        if dtype.kind == "c":
            return np.asarray(2 * normal() + 2j * normal()).astype(dtype)
        values, special = np.asarray(3 * normal()), np.array(EDGES)
        if jnp.issubdtype(dtype, jnp.integer):
            values, limits = values.astype(int), jnp.iinfo(dtype)
            special = np.array([0, 1, limits.min, limits.max, limits.bits], dtype)
        values = np.asarray(values.astype(dtype))
        if edges:
            rare = self.rng.random(shape) < 0.3
            values = np.where(rare, self.rng.choice(special, shape).astype(dtype), values)
        return values

    def any(self, dtypes=ALL, least=0, edges=False):
        return self.array(self.shape(least), self.one(dtypes), edges)


def _elementwise(names, count, dtypes, edges=True):
    def draw(function, r):
        shape, dtype = r.one([(), (3,), (5, 19), (2, 3, 7)]), r.one(dtypes)
        return function, [r.array(shape, dtype, edges) for _ in range(count)]

    for name in names.split():
        CASES[name] = partial(draw, getattr(lax, name))


_elementwise("exp exp2 expm1 log log1p logistic sqrt rsqrt sin cos tan tanh", 1, FLOATS + COMPLEX)
_elementwise("asin acos atan sinh cosh asinh acosh atanh", 1, FLOATS + COMPLEX)
_elementwise("floor ceil round cbrt is_finite erf erfc erf_inv lgamma digamma", 1, FLOATS)
_elementwise("bessel_i0e bessel_i1e", 1, WIDE)
_elementwise("neg sign square", 1, NUMBERS)
_elementwise("abs", 1, FLOATS + SIGNED + COMPLEX)
_elementwise("real imag conj", 1, COMPLEX)
_elementwise("population_count clz bitwise_not", 1, INTEGERS)
_elementwise("add sub mul div", 2, NUMBERS)
_elementwise("max min eq ne", 2, ALL)
_elementwise("lt le gt ge", 2, [*REAL, "bool"])
_elementwise("rem", 2, REAL)
_elementwise("pow", 2, FLOATS + COMPLEX)
_elementwise("atan2 nextafter", 2, FLOATS)
_elementwise("complex", 2, WIDE)
_elementwise("bitwise_and bitwise_or bitwise_xor", 2, [*INTEGERS, "bool"])
_elementwise("shift_left shift_right_logical shift_right_arithmetic mulhi", 2, INTEGERS)
_elementwise("clamp", 3, REAL)


def _positive(name, count, r):
    dtype = r.one(WIDE)
    return getattr(lax, name), [
        r.rng.uniform(0.05, 1, 6).astype(dtype) * 3**n for n in range(count)
    ][::-1]


for _name, _count in {"igamma": 2, "igammac": 2, "igamma_grad_a": 2, "betainc": 3}.items():
    CASES[_name] = partial(_positive, _name, _count)


@case
def zeta_and_polygamma(r):
    n, x = r.rng.integers(0, 5, 9).astype(float), r.rng.uniform(0.1, 5, 9)
    return lambda n, x: (lax.zeta(n + 1.5, x), lax.polygamma(n, x)), [n, x]


@case
def integer_pow(r):
    return partial(lax.integer_pow, y=r.int(0, 7)), [r.any(SUMMED)]


@case
def round_to_even(r):
    return partial(lax.round, rounding_method=lax.RoundingMethod(1)), [r.any(FLOATS, edges=True)]


@case
def convert(r):
    x = r.any(edges=True)
    to = r.one(COMPLEX if x.dtype.kind == "c" else ALL)
    return partial(lax.convert_element_type, new_dtype=to), [x]


@case
def small_types(r):
    to = r.one(
        ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "int4", "uint4", "float4_e2m1fn"]
    )
    return lambda x: (x.astype(to) + x.astype(to)[::-1]).astype("float32"), [r.array(9, "float32")]


@case
def bitcast(r):
    x, to = r.any(INTEGERS + WIDE, edges=True), jnp.dtype(r.one(INTEGERS))
    if to.itemsize > x.itemsize:
        x = r.array((*x.shape, to.itemsize // x.itemsize), x.dtype)
    return partial(lax.bitcast_convert_type, new_dtype=to), [x]


@case
def reduce_precision(r):
    bits = {"exponent_bits": r.int(1, 12), "mantissa_bits": r.int(0, 25)}
    return partial(lax.reduce_precision, **bits), [r.any(FLOATS, edges=True)]


@case
def select_n(r):
    x, count = r.any(), r.int(2, 4)
    which = r.rng.integers(0, count, r.one([(), x.shape]), "int32")
    return lax.select_n, [which, *(r.array(x.shape, x.dtype) for _ in range(count))]


@case
def broadcast_and_iota(r):
    shape, dtype = r.shape(1, 4), r.one(NUMBERS)
    axes, along = r.axes(len(shape)), r.int(0, len(shape) - 1)
    x = r.array([r.one([1, shape[axis]]) for axis in axes], r.one(ALL))
    return lambda x: (
        lax.broadcast_in_dim(x, shape, axes),
        lax.broadcasted_iota(dtype, shape, along),
    ), [x]


@case
def reshape_transpose_reverse(r):
    x = r.any()
    shape, order, axes = [x.shape[n] for n in r.order(x.ndim)], r.order(x.ndim), r.axes(x.ndim)
    return lambda x: lax.rev(lax.reshape(x, shape, order), axes)[None].ravel(), [x]


@case
def concatenate_and_split(r):
    x = r.any(least=1)
    axis = r.int(0, x.ndim - 1)
    cut = r.int(0, x.shape[axis])
    sizes = cut, x.shape[axis] - cut
    return lambda x: lax.concatenate([*lax.split(x, sizes, axis)[::-1], x], axis), [x]


@case
def slice(r):
    x = r.any()
    ends = [sorted(r.ints(0, size, 2)) for size in x.shape]
    starts, limits, steps = [a for a, _ in ends], [b for _, b in ends], r.ints(1, 3, x.ndim)
    return lambda x: lax.slice(x, starts, limits, steps), [x]


@case
def dynamic_slices(r):
    x = r.any(least=1)
    part = r.array([r.int(min(size, 1), size) for size in x.shape], x.dtype)

    def f(x, part, at):
        starts = {"start_indices": list(at), "allow_negative_indices": False}
        return lax.dynamic_slice(x, slice_sizes=part.shape, **starts), lax.dynamic_update_slice(
            x, part, **starts
        )

    return f, [x, part, r.array(x.ndim, r.one(["int32", "int64", "uint8", "uint32"]), edges=True)]


@case
def pad(r):
    x, config = r.any(), []
    for size in x.shape:
        low, inner = r.int(-3, 3), r.int(0, 2)
        config.append((low, max(r.int(-3, 3), -low - size - max(size - 1, 0) * inner), inner))
    return partial(lax.pad, padding_config=config), [x, r.array((), x.dtype)]


def _slices(r, dtypes):
    """A table, indices, the numbers of a gather, and its slice sizes."""
    shape, batch = list(r.ints(1, 6, r.int(1, 4))), list(r.ints(1, 4, r.int(0, 2)))
    shape[-1] = r.one([shape[-1], shape[-1], 70])
    order, paired = r.order(len(shape)), r.int(0, min(len(batch), len(shape) - 1))
    table_batch, index_batch = tuple(sorted(order[:paired])), r.order(len(batch))[:paired]
    for axis, own in zip(table_batch, index_batch):
        batch[own] = shape[axis] = min(shape[axis], 5)
    indexed = order[paired : r.int(paired + 1, len(shape))]
    collapsed = tuple(sorted(axis for axis in order[paired:] if r.flag()))
    sizes = [
        1 if n in collapsed + table_batch else r.one([size, r.int(1, size)])
        for n, size in enumerate(shape)
    ]
    count = len(shape) - len(collapsed) - paired
    window = tuple(sorted(r.order(len(batch) + count)[:count]))
    places = r.rng.integers(-1, 4, (*batch, len(indexed))).astype(
        r.one(["int32", "int64", "uint32"])
    )
    numbers = window, collapsed, indexed, table_batch, index_batch
    return r.array(shape, r.one(dtypes)), places, numbers, sizes


@case
def gather(r):
    x, places, numbers, sizes = _slices(r, ALL)
    numbers, mode = lax.GatherDimensionNumbers(*numbers), r.one(["clip", "fill"])
    return lambda x, at: lax.gather(x, at, numbers, sizes, mode=mode), [x, places]


def _scatter(name, dtypes, r):
    x, places, numbers, sizes = _slices(r, dtypes)
    shape = lax.gather(x, places, lax.GatherDimensionNumbers(*numbers), sizes, mode="clip").shape
    updates, mode = r.array(shape, x.dtype), r.one(["drop", "drop", "clip"])
    options = {"dimension_numbers": lax.ScatterDimensionNumbers(*numbers), "mode": mode}
    return partial(getattr(lax, name), **options), [x, places, updates]


for _name in ("scatter", "scatter_add", "scatter_sub", "scatter_mul", "scatter_min", "scatter_max"):
    CASES[_name] = partial(_scatter, _name, ALL if _name[-3:] in ("ter", "min", "max") else SUMMED)


@case
def dot_general(r):
    batch, summed, dtype = r.shape(0, 1), r.shape(0, 2), r.one([*ALL, "float32", "float32"])
    arrays, axes = [], []
    for _ in range(2):
        shape = (*batch, *summed, *r.shape(0, 2))
        order = r.order(len(shape))
        arrays.append(r.array([shape[n] for n in order], dtype))
        axes.append([order.index(n) for n in range(len(batch) + len(summed))])
    numbers = [each[len(batch) :] for each in axes], [each[: len(batch)] for each in axes]
    to = r.one([None, {"int8": "int32", "uint8": "uint32", "bfloat16": "float32"}.get(dtype)])
    return partial(lax.dot_general, dimension_numbers=numbers, preferred_element_type=to), arrays


def _convolution(r, dtypes):
    rank, groups, dtype = r.int(0, 3), r.int(1, 3), r.one(dtypes)
    by_feature, by_batch = r.one([(groups, 1), (1, groups)])
    inputs, orders = r.int(1, 3), [r.order(rank + 2) for _ in range(3)]
    image = (r.int(1, 2) * by_batch, inputs * by_feature, *r.ints(2, 7, rank))
    kernel = (r.int(1, 3) * groups, inputs, *r.ints(1, 3, rank))
    f = partial(
        lax.conv_general_dilated,
        window_strides=r.ints(1, 3, rank),
        padding=[r.ints(-1, 3, 2) for _ in range(rank)],
        lhs_dilation=r.one([None, r.ints(1, 2, rank)]),
        rhs_dilation=r.ints(1, 2, rank),
        dimension_numbers=lax.ConvDimensionNumbers(*orders),
        feature_group_count=by_feature,
        batch_group_count=by_batch,
    )
    shapes = (
        [shape[n] for n in np.argsort(order)] for shape, order in zip((image, kernel), orders)
    )
    return f, [r.array(shape, dtype) for shape in shapes]


@case
def convolution(r):
    return _convolution(r, [*FLOATS, "float32", "int32", "complex64"])


@case
def convolution_gradients(r):
    f, arguments = _convolution(r, WIDE)
    return jax.grad(lambda x, w: (f(x, w) ** 2).sum(), (0, 1)), arguments


def _reduction(name, dtypes, r):
    x = r.any(dtypes, edges=name[-3:] in ("max", "min"))
    return partial(getattr(lax, name), axes=r.axes(x.ndim)), [x]


def _running(name, dtypes, r):
    x = r.any(dtypes, least=1)
    return partial(getattr(lax, name), axis=r.int(0, x.ndim - 1), reverse=r.flag()), [x]


for _names, _dtypes in ("sum prod", SUMMED), ("max min", ALL), ("and or xor", [*INTEGERS, "bool"]):
    CASES |= {f"reduce_{x}": partial(_reduction, f"reduce_{x}", _dtypes) for x in _names.split()}
for _names, _dtypes in ("sum prod", SUMMED), ("max min", REAL), ("logsumexp", WIDE):
    CASES |= {f"cum{x}": partial(_running, f"cum{x}", _dtypes) for x in _names.split()}


@case
def argmax(r):
    x = r.array(r.ints(1, 9, r.int(1, 3)), r.one([*REAL, "bool"]), edges=True)
    axis, dtype = r.int(0, x.ndim - 1), r.one(["int32", "uint8", "int64"])
    return lambda x: (lax.argmax(x, axis, dtype), lax.argmin(x, axis, dtype)), [x]


@case
def reduce_two(r):
    x = r.any(WIDE)
    axes, starts = r.axes(x.ndim), (x.dtype.type(0), np.int32(-99))
    step = lambda a, b: (a[0] + b[0], lax.max(a[1], b[1]))  # noqa: E731
    return lambda *xs: lax.reduce(xs, starts, step, axes), [x, r.array(x.shape, "int32")]


def _windows(r, rank):
    return r.ints(1, 3, rank), r.ints(1, 3, rank), [r.ints(0, 2, 2) for _ in range(rank)]


@case
def reduce_window(r):
    x = r.array(r.ints(1, 7, r.int(0, 3)), r.one([*WIDE, "int16", "uint8"]))
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    start, step = r.one([(0, lax.add), (1, lax.mul), (least, lax.max)])
    windows = *_windows(r, x.ndim), r.ints(1, 2, x.ndim), r.ints(1, 2, x.ndim)
    return lambda x: lax.reduce_window(x, x.dtype.type(start), step, *windows), [x]


@case
def pooling_derivatives(r):
    """Whole numbers, so that windows have ties."""
    x = r.array(r.ints(3, 7, r.int(1, 3)), r.one(WIDE)).round()
    (start, step), windows = (
        r.one([(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)]),
        _windows(r, x.ndim),
    )

    def f(x, dx):
        pool = lambda x: lax.reduce_window(x, start, step, *windows)  # noqa: E731
        y, back = jax.vjp(pool, x)
        return back(jnp.arange(y.size, dtype=y.dtype).reshape(y.shape)), jax.jvp(pool, [dx], [x])

    return f, [x, r.array(x.shape, x.dtype)]


@case
def sort(r):
    x = r.any(least=1, edges=True)
    options = {"dimension": r.int(0, x.ndim - 1), "num_keys": r.int(1, 2)}
    return lambda *xs: lax.sort(xs, **options), [x, r.array(x.shape, r.one(ALL))]


@case
def top_k(r):
    x = r.any(REAL, least=1, edges=True)
    return partial(lax.top_k, k=r.int(0, x.shape[-1])), [x]


@case
def fft(r):
    lengths, kind = tuple(r.one([1, 2, 6, 7, 16, 30, 67]) for _ in range(r.int(1, 2))), r.int(0, 3)
    x = r.array((*r.shape(0, 1), *lengths), r.one(WIDE if kind > 1 else COMPLEX))
    x = np.fft.rfftn(x, axes=range(-len(lengths), 0)) if kind == 3 else x
    return partial(lax.fft, fft_type=lax.FftType(kind), fft_lengths=lengths), [x]


def _matrices(r):
    n = r.int(1, 9)
    a = r.array((*r.shape(0, 1), n, n), r.one(WIDE + COMPLEX)) / (3 * n)
    return a @ a.mT.conj() + np.eye(n, dtype=a.dtype)


@case
def cholesky(r):
    return jnp.linalg.cholesky, [_matrices(r)]


@case
def triangular_solve(r):
    names = "left_side lower transpose_a conjugate_a unit_diagonal"
    a, options = _matrices(r), {name: r.flag() for name in names.split()}
    b = r.array((*a.shape[:-1], r.int(1, 5)), a.dtype)
    return partial(lax.linalg.triangular_solve, **options), [a, b if options["left_side"] else b.mT]


WITHOUT_LAPACK = {"cholesky", "triangular_solve"}
"""The cases that are lowered for a TPU, for which JAX writes StableHLO's own ops."""


@case
def rng_bit_generator(r):
    options = {
        "shape": r.shape(),
        "dtype": r.one(UNSIGNED),
        "algorithm": lax.RandomAlgorithm(r.int(0, 2)),
    }
    return partial(lax.rng_bit_generator, **options), [r.array(4, "uint32", edges=True)]


@case
def random_numbers(r):
    random, shape = jax.random, r.ints(1, 5, r.int(0, 2))
    draw = r.one(
        [
            partial(random.normal, shape=shape),
            partial(random.uniform, shape=shape, dtype=r.one(FLOATS)),
            partial(random.randint, shape=shape, minval=-3, maxval=99),
            partial(random.gamma, a=1.5, shape=shape),
            partial(random.poisson, lam=4.0, shape=shape),
            partial(random.permutation, x=9),
            partial(random.categorical, logits=np.arange(5.0), shape=shape),
        ]
    )
    return lambda seed: draw(random.split(random.key(seed))[1]), [np.uint32(r.int(0, 9999))]


@case
def branches(r):
    def f(index, x):
        y = lax.switch(index, [lambda x: x + x, jnp.flip, lambda x: x * x, jnp.zeros_like], x)
        return lax.cond(index > 1, lambda: (y, index), lambda: (x, -index))

    return f, [np.int32(r.int(-1, 5)), r.any(SUMMED)]


@case
def loops(r):
    def f(limit, rows):
        def step(carry, row):
            count, total = lax.while_loop(
                lambda s: s[0] < limit, lambda s: (s[0] + 2, s[1] + row), carry
            )
            return (count - 3, row - total), total

        return lax.scan(step, (jnp.int32(0), rows.sum(0, rows.dtype)), rows, reverse=is_reversed)

    is_reversed = r.flag()
    return f, [np.int32(r.int(0, 5)), r.any(SUMMED, least=1)]


@case
def scan_gradient(r):
    def loss(w, rows):
        step = jax.checkpoint(lambda h, row: (jnp.tanh(h @ w / 9 + row), h.sum()))
        return lax.scan(step, rows[0], rows)[1].sum()

    n = r.int(1, 9)
    return jax.grad(loss, (0, 1)), [r.array(shape, "float32") for shape in ((n, n), (5, n))]


@case
def composite_and_barrier(r):
    twice = lax.composite(lambda x, by: x * by, "acme.scale")
    return lambda x: lax.optimization_barrier((twice(x, by=2), x)), [r.any(NUMBERS)]


@case
def numpy_functions(r):
    f = r.one(
        [
            lambda x: jnp.searchsorted(jnp.sort(x[0]), x[1]),
            lambda x: jnp.unique(x.round(), size=5),
            lambda x: jnp.nonzero(x > 0, size=7),
            lambda x: jnp.histogram(x, 4),
            lambda x: jnp.median(x, 1),
            lambda x: jnp.power(x.astype("int32"), abs(x[0]).astype("int32")),
            lambda x: jax.image.resize(x, (9, 5), "cubic"),
            lambda x: lax.associative_scan(jnp.add, x),
            lambda x: lax.ragged_dot(x, jnp.stack([x.T, -x.T]), jnp.int32([1, 2])),
            lambda x: jax.nn.dot_product_attention(*[x[:, None]] * 3, is_causal=True),
            lambda x: jax.vmap(lambda row, i: row.at[i].set(0))(x, x.argmax(1)),
        ]
    )
    return f, [r.array(r.ints(3, 8, 2), "float32")]
