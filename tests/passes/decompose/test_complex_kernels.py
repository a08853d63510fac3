"""Complex contractions, sums and elementwise ops in kernels, against NumPy in complex128."""

import numpy as np
import pytest
from support.guarded import call_guarded
from support.programs import affine_maps, dtype, tensor
from support.stages import lower

import tilewright
from tilewright.backends.cpu.chips import named_chip
from tilewright.dialects import parse

_SUM = "%r = complex.add %out, %p : !z"
PRODUCT = f"%p = complex.mul %x, %y : !z\n{_SUM}"
CONJUGATED = """%c = complex.conj %x : !z
    %p = complex.mul %y, %c : !z
    %r = complex.sub %out, %p : !z"""
BY_REAL = f"""%o = arith.constant 0.0 : !f
    %c = complex.create %x, %o : !z
    %p = complex.mul %c, %y : !z\n{_SUM}"""
SIZES = {"b": 2, "i": 13, "j": 19, "k": 11, "w": 3, "i + w": 15, "2 * i": 25, "3 * i": 37}


def _windows(x):
    return np.lib.stride_tricks.sliding_window_view(x, 3, axis=0)


_CHOICE = """%a = complex.abs %x : !z
    %one = arith.constant 1.0 : !f
    %c = arith.cmpf ogt, %a, %one : !f
    %i = complex.constant [0.0 : !f, 1.0 : !f] : !z
    %p = complex.mul %y, %i : !z
    %r = arith.select %c, %x, %p : !z"""
# The loops, the indices of `x`, `y` and `out`, the body, and what it computes.
CASES = {
    "batched": (
        "bijk",
        ["b, i, k", "j, k", "j, b, i"],
        CONJUGATED,
        lambda x, y, out: out - np.einsum("bik,jk->jbi", x.conj(), y),
    ),
    "by_real": ("ijk", ["i, k", "k, j", "i, j"], BY_REAL, lambda x, y, out: out + x @ y),
    "convolution": (
        "ijwk",
        ["i + w, k", "w, k, j", "i, j"],
        PRODUCT,
        lambda x, y, out: out + np.einsum("ikw,wkj->ij", _windows(x), y),
    ),
    "matvec": ("ij", ["i, j", "j", "i"], PRODUCT, lambda x, y, out: out + x @ y),
    "strided": (
        "i",
        ["2 * i", "3 * i", "i"],
        "%r = complex.div %x, %y : !z",
        lambda x, y, _: x[::2] / y[::3],
    ),
    "turned": (
        "ij",
        ["j, i", "i", "i, j"],
        _CHOICE,
        lambda x, y, _: np.where(abs(x.T) > 1, x.T, 1j * y[:, None]),
    ),
}


def shapes_of(name):
    return [[SIZES[index] for index in each.split(", ")] for each in CASES[name][1]]


def elements_of(name, part):
    return [part if name == "by_real" else f"complex<{part}>", *[f"complex<{part}>"] * 2]


def program(names, part, is_static, kind="tensor"):
    """`@f` takes three arrays for each case. On memrefs it updates the third."""
    arguments, results, lines = [], {}, []
    for name in names:
        loops, indices, body, _ = CASES[name]
        elements = elements_of(name, part)
        types = [
            tensor(shape if is_static else [None] * len(shape), element).replace("tensor", kind)
            for shape, element in zip(shapes_of(name), elements)
        ]
        kinds = ", ".join('"parallel"' if d in indices[2] else '"reduction"' for d in loops)
        arguments += [f"%{name}{n}: {type}" for n, type in enumerate(types)]
        op = f"""linalg.generic {{indexing_maps = [{affine_maps(loops, *indices)}],
            iterator_types = [{kinds}]}} ins(%{name}0, %{name}1 : {types[0]}, {types[1]})
            outs(%{name}2 : {types[2]}) {{
          ^bb0(%x: {elements[0]}, %y: !z, %out: !z):
            {body}
            linalg.yield %r : !z }}"""
        if kind == "tensor":
            op, results[f"%{name}"] = f"%{name} = {op} -> {types[2]}", types[2]
        lines.append(op)
    types = ", ".join(results.values())
    lines.append(f"return {', '.join(results)} : {types}" if results else "return")
    head = f"func.func @f({', '.join(arguments)}) -> ({types}) {{"
    return "\n".join([f"!f = {part}", f"!z = complex<{part}>", head, *lines, "}"])


def arrays_of(name, part):
    random, arrays = np.random.default_rng(0), []
    for shape, element in zip(shapes_of(name), elements_of(name, part)):
        z = random.standard_normal((*shape, 2)) @ [1, 1j]
        arrays.append((z.real if element == part else z).astype(dtype(element)))
    return arrays


def check(name, part, actual):
    expected = CASES[name][3](*map(np.complex128, arrays_of(name, part)))
    tolerance = 1e-5 if part == "f32" else 1e-13
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize(("part", "is_static"), [("f32", False), ("f64", True)])
def test_kernels_are_right_and_stay_inside_their_arrays(part, is_static):
    names = ["convolution", "matvec", "strided"] if is_static else ["by_real", "turned"]
    f, arrays = tilewright.compile(program(names, part, is_static))["f"], []
    for name in names:
        arrays += arrays_of(name, part)
    for results in call_guarded(f, arrays, tuple(arrays[2::3])):
        for name, actual in zip(names, results, strict=True):
            check(name, part, actual)


def test_sums_update_memrefs():
    names = ["batched", "matvec"]
    arrays = [array for name in names for array in arrays_of(name, "f32")]
    tilewright.compile(program(names, "f32", True, "memref"))["f"](*arrays)
    for name, actual in zip(names, arrays[2::3]):
        check(name, "f32", actual)


@pytest.mark.parametrize("name", ["batched", "matvec"])
def test_no_complex_number_is_multiplied_alone(name):
    module = lower(parse(program([name], "f32", True)), "f", named_chip("x86-64-v3"))
    products = [op for op in module.walk() if op.name in ("arith.mulf", "vector.fma")]
    assert products and all(str(op.result.type).startswith("vector") for op in products)
    assert any(op.name == "vector.fma" for op in products) == (name == "batched")  # the tile's
