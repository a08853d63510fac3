"""MatMulInteger with every kind of zero point, against NumPy."""

import itertools

import numpy as np
import pytest
from support import outside
from support.chips import compiled

from tilewright.backends.function import profile

onnx = outside.module("onnx")
TYPES = ["uint8", "int8"]
POINTS = ["none", "zero", "one", "each"]


def extremes(rng, shape, type):
    limits = np.iinfo(type)
    return rng.choice(np.array([limits.min, limits.max, limits.max, 1, 100], type), shape)


def zero_point(rng, kind, count, type):
    shape = [count] if kind == "each" else []
    return np.asarray(extremes(rng, shape, type) * (kind in POINTS[2:]), type)


def check(a, b, points, is_bound, chip="host"):
    """One product for each pair of zero points. Gives the plans of the kernels that ran."""
    arrays, nodes, expected = {"b": b}, [], []
    for n, pair in enumerate(points):
        names = ["" if x is None else f"z{side}{n}" for side, x in zip("ab", pair)]
        arrays |= {name: x for name, x in zip(names, pair) if name}
        nodes.append(onnx.helper.make_node("MatMulInteger", ["a", "b", *names], [f"y{n}"]))
        left, right = (np.float64(0 if x is None else x) for x in pair)
        expected.append(((a - left.reshape(-1, 1)) @ (b - right)).astype(np.int32))
    given, bound = ({"a": a}, arrays) if is_bound else ({"a": a} | arrays, {})

    def described(name, x):
        type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        return onnx.helper.make_tensor_value_info(name, type, x.shape)

    graph = onnx.helper.make_graph(
        nodes,
        "g",
        list(itertools.starmap(described, given.items())),
        [described(f"y{n}", y) for n, y in enumerate(expected)],
        [onnx.numpy_helper.from_array(x, name) for name, x in bound.items()],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)])
    function = compiled(model, "main", chip)
    found = function(*given.values())
    for ours, theirs in zip(found if len(points) > 1 else [found], expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    return [kernel.plan for kernel in profile(function, list(given.values())) if kernel.launches]


@pytest.mark.parametrize(
    ("first", "second", "is_bound"),
    [("uint8", "uint8", True), ("uint8", "int8", False), ("int8", "uint8", False)],
)
def test_every_kind_of_zero_point(first, second, is_bound):
    rng = np.random.default_rng(0)
    a, b = extremes(rng, (5, 13), first), extremes(rng, (13, 7), second)
    points = [
        (
            None if x == "none" else zero_point(rng, x, 5, first),
            None if y == "none" else zero_point(rng, y, 7, second),
        )
        for x, y in itertools.product(POINTS, POINTS)
    ]
    check(a, b, points, is_bound)


@pytest.mark.parametrize("limit", [64, 127])
@pytest.mark.parametrize("type", TYPES)
def test_weights_of_seven_bits_are_multiplied_as_bytes(type, limit):
    rng, middle = np.random.default_rng(1), 128 if type == "uint8" else 0
    a = extremes(rng, (2, 67, 301), "uint8")
    b = (rng.choice([-limit, limit, 3], (301, 109)) + middle).astype(type)
    points = np.array(200, np.uint8), (rng.integers(-9, 9, 109) + middle).astype(type)
    ran = " ".join(check(a, b, [points], is_bound=True, chip="haswell"))
    assert ("vpmaddubsw" in ran) == (limit == 64)
