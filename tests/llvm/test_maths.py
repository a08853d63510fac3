"""The math functions keep the bounds that docs/numerics.md gives, against wider arithmetic."""

import re
from functools import cache

import numpy as np
import pytest
from support.lanes import CHIPS, assert_same, run, ulps
from support.maths import FLOATS, OPS, around, every_function, exact, scattered, with_partners
from support.outside import ROOT
from support.stages import lower

import tilewright
from tilewright.backends.cpu.chips import named_chip
from tilewright.dialects import parse

_ROW = re.compile(r"^\| `(\w+)` \| ([\d.]+) \|[^|]+\| ([\d.]+) \|", re.MULTILINE)
BOUNDS = {
    name: dict(zip(FLOATS, map(float, bounds)))
    for name, *bounds in _ROW.findall((ROOT / "docs/numerics.md").read_text())
}
_IS_LONG = np.finfo(np.longdouble).nmant > 52

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_chip = pytest.mark.parametrize("chip", CHIPS)
each_type = pytest.mark.parametrize(
    "type",
    ["f32", pytest.param("f64", marks=pytest.mark.skipif(not _IS_LONG, reason="no long double"))],
)


@cache
def sample(type):
    random, dtype = np.random.default_rng(0), FLOATS[type]
    limits = np.finfo(dtype)
    steps = np.arange(1, 2 * (limits.nmant - limits.minexp) + 20) / 2
    numbers = [
        *2.0 ** np.arange(limits.minexp - limits.nmant, limits.maxexp, 1 if type == "f32" else 7),
        *steps[:: 1 if type == "f32" else 5],  # where the reduction of an exponential changes
        *steps[:: 1 if type == "f32" else 5] * np.log(2),
        *np.log([limits.max, limits.smallest_subnormal]),  # where one overflows or vanishes
        np.arccosh(limits.max),
        *np.arange(1, 2**22, 8011) * np.pi / 2,
        *(16367173 * 2.0**72, 252.89821, 52516.434, 6411027962775774 * 2.0**-47),  # very near those
    ]
    x = scattered(random, 8000 if type == "f32" else 2000, dtype)
    return with_partners(random, np.concatenate([x, around(numbers, dtype)]))


@cache
def compiled(type, **options):
    return tilewright.compile(every_function(type, scalar=options.pop("scalar", False)), **options)


def evaluate(type, *arrays, **options):
    return dict(zip(OPS, compiled(type, **options)["f"](*map(FLOATS[type], arrays))))


@cache
def results(type, chip):
    return evaluate(type, *sample(type), chip=chip)


@each_type
@pytest.mark.parametrize("name", OPS)
def test_the_documented_bound_holds(type, name):
    step = 23 if type == "f64" and name.startswith("erf") else 1  # mpmath is slow
    arrays = [array[::step] for array in sample(type)]
    expected = exact(name, *arrays)
    for chip in CHIPS:
        error = ulps(results(type, chip)[name][::step], expected)
        assert error.max() <= BOUNDS[name][type], f"at {[x[error.argmax()] for x in arrays]}"


@each_type
def test_a_scalar_gets_the_bits_of_a_vector_lane(type):
    for name, actual in evaluate(type, *sample(type), chip=None, scalar=True).items():
        assert_same(actual, results(type, None)[name], name, *sample(type))


@each_type
def test_a_gpu_keeps_the_bounds(type):
    """Less the functions whose rare arguments need NVIDIA's library."""
    names = [name for name in OPS if name not in ("sin", "cos", "tan", "remf")]
    arrays = [array[::199] for array in sample(type)]
    found = tilewright.compile(every_function(type, names), "cuda-emulator")["f"](*arrays)
    for name, actual in zip(names, found, strict=True):
        assert ulps(actual, exact(name, *arrays)).max() <= BOUNDS[name][type], name


@each_chip
@each_type
def test_bounded_functions_stay_within_one(type, chip):
    for name in ("tanh", "erf", "sin", "cos"):
        assert np.nanmax(abs(results(type, chip)[name])) == 1, name


@each_chip
@each_type
def test_round_numbers_are_exact(type, chip):
    limits = np.finfo(FLOATS[type])
    whole = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    decades, small = np.arange(11 if type == "f32" else 23), np.arange(-200, 201)
    powers = [(x, n, x**n) for x in range(-99, 100) for n in range(60)]
    bases, exponents, powers = zip(*(p for p in powers if abs(p[2]) < 2**limits.nmant))
    for name, x, y, expected in [
        ("exp2", whole, whole, 2.0**whole),
        ("log2", 2.0**whole, whole, whole),
        ("log10", 10.0**decades, decades, decades),
        ("cbrt", small**3, small, small),
        ("powf", bases, exponents, powers),
        ("powf", whole * 0 + 2, whole, 2.0**whole),
        ("powf", small**2, small * 0 + 0.5, abs(small)),
        ("atan", [1, np.inf], [0, 0], [np.pi / 4, np.pi / 2]),
        ("atan2", [1, 1, 0, 1], [1, 0, -1, -1], np.pi * np.array([0.25, 0.5, 1, 0.75])),
        ("asin", [1], [0], [np.pi / 2]),
        ("acos", [1, 0, -1], [0, 0, 0], [0, np.pi / 2, np.pi]),
        *((name, [0], [0], [1]) for name in ("exp", "cos", "cosh", "erfc")),
    ]:
        actual = evaluate(type, x, y, y, chip=chip)[name]
        np.testing.assert_array_equal(actual, FLOATS[type](expected), name)


@each_type
def test_constant_exponents(type):
    x, ops = sample(type)[0][::3], {}
    for n in (-64, -3, -1, 0, 1, 2, 3, 7, 64, 65) if type == "f32" else (-1, 2, 3):
        ops[f"%i{n} = arith.constant {n} : i32\nmath.fpowi %x, %i{n} : {type}, i32"] = n
        ops[f"%f{n} = arith.constant {n}.0 : {type}\nmath.powf %x, %f{n} : {type}"] = n
    ops[f"%part = arith.constant 2.5 : {type}\nmath.powf %x, %part : {type}"] = 2.5
    for op, actual in run({"x": type}, dict.fromkeys(ops, type), x).items():
        error = ulps(actual, exact("powf", x, None, np.full(x.size, ops[op])))
        assert error.max() <= BOUNDS["powf"][type], f"{op} at {x[error.argmax()]}"


@each_type
def test_only_huge_angles_and_quotients_need_the_c_library(type):
    module = lower(parse(every_function(type)), "f", named_chip("x86-64"))
    left = {op.name for op in module.walk() if op.name.startswith(("math.", "arith.remf"))}
    assert left == {"math.absf", "math.sqrt", "math.sin", "math.cos", "math.tan", "arith.remf"}
