"""Every arith and math op on edge values, against the interpreter, Python's integers and NumPy."""

import math
import operator

import numpy as np
import pytest
from support.lanes import CHIPS, assert_same, combinations, run, ulps

from tilewright.dialects.arith import FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.errors import RunError
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import INDEX, IntegerType

INTEGERS = {str(type): type for type in (*map(IntegerType, (1, 4, 8, 13, 32, 37, 64)), INDEX)}
FLOATS = {"f32": np.float32, "f64": np.float64}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Integer:
    """Both readings of some bits."""

    def __init__(self, value, width):
        self.width = width
        self.u = int(value) % 2**width
        self.s = self.u - (self.u >> (width - 1) << width)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def power(a, b):
    return pow(a.s, b.s, 2**a.width) if b.s >= 0 or abs(a.s) == 1 else 0


TOTAL = {
    "arith.addi": lambda a, b: a.s + b.s,
    "arith.subi": lambda a, b: a.s - b.s,
    "arith.muli": lambda a, b: a.s * b.s,
    "arith.andi": lambda a, b: a.u & b.u,
    "arith.ori": lambda a, b: a.u | b.u,
    "arith.xori": lambda a, b: a.u ^ b.u,
    "arith.maxsi": lambda a, b: max(a.s, b.s),
    "arith.minsi": lambda a, b: min(a.s, b.s),
    "arith.maxui": lambda a, b: max(a.u, b.u),
    "arith.minui": lambda a, b: min(a.u, b.u),
    "arith.shli": lambda a, b: a.u << min(b.u, 64),
    "arith.shrui": lambda a, b: a.u >> min(b.u, 64),
    "arith.shrsi": lambda a, b: a.s >> min(b.u, 64),
}
DIVISIONS = {
    "arith.divsi": lambda a, b: truncated(a.s, b.s),
    "arith.remsi": lambda a, b: a.s - truncated(a.s, b.s) * b.s,
    "arith.floordivsi": lambda a, b: a.s // b.s,
    "arith.ceildivsi": lambda a, b: -(-a.s // b.s),
    "arith.divui": lambda a, b: a.u // b.u,
    "arith.remui": lambda a, b: a.u % b.u,
    "arith.ceildivui": lambda a, b: -(-a.u // b.u),
}
UNARY = {
    "math.absi": lambda a, _: abs(a.s),
    "math.ctpop": lambda a, _: a.u.bit_count(),
    "math.ctlz": lambda a, _: a.width - a.u.bit_length(),
    "math.cttz": lambda a, _: (a.u & -a.u).bit_length() - 1 if a.u else a.width,
}


def comparison(name):
    reading = operator.attrgetter("u" if name.startswith("u") else "s")
    return lambda a, b: getattr(operator, name[-2:])(reading(a), reading(b))


def integers(type):
    width, random = type.width, np.random.default_rng(0)
    values = [0, 1, 2, 3, 7, width - 1, width, width + 1, 2 ** (width - 1), 2 ** (width - 1) - 1]
    values += [2**24 + 1, 2**53 + 1, 2**62 + 2**38 + 1, *map(int, random.integers(0, 2**63, 4))]
    signed = {Integer(sign * value, width).s for value in values for sign in (1, -1)}
    return np.array(sorted(signed)).astype(dtype_of(type))


def floats(dtype):
    limits = np.finfo(dtype)
    values = [0, 0.3, 0.5, np.nextafter(dtype(0.5), 0), 1, 1.5, 2, 2.5, 3, 7.75, 127.5, 255.5, 1e4]
    values += [2.0**23 + 1, 2.0**31, 2.0**32, 2.0**52 + 1, 2.0**63, 2.0**64, np.inf, np.nan]
    values = np.array([*values, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    return np.concatenate([values, -values])


def checked(inputs, ops, *arrays, chip=None):
    """The results, once vector code, scalar code and the interpreter have agreed on them."""
    expected = run(inputs, ops, *arrays, target="interpreter")
    for scalar in (False, True):
        for op, actual in run(inputs, ops, *arrays, scalar=scalar, chip=chip).items():
            assert_same(actual, expected[op], op, *arrays)
    return expected


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_ops(name):
    """`%d` is `%y` without zeros, and `%n` is `%y` but zero where `%x` is: so nothing raises."""
    type = INTEGERS[name]
    x, y = combinations(integers(type), integers(type))
    one = np.ones_like(y)
    d, n = np.where(y == 0, one, y), np.where(x == 0, np.zeros_like(y), y)
    cases = [
        *((f"{op} %x, %y : {name}", name, rule, y) for op, rule in TOTAL.items()),
        *((f"{op} %x, %d : {name}", name, rule, d) for op, rule in DIVISIONS.items()),
        *((f"{op} %x : {name}", name, rule, y) for op, rule in UNARY.items()),
        *((f"arith.cmpi {p}, %x, %y : {name}", "i1", comparison(p), y) for p in INTEGER_PREDICATES),
        (f"math.ipowi %x, %n : {name}", name, power, n),
    ]
    results = checked(dict.fromkeys("xydn", name), {case[0]: case[1] for case in cases}, x, y, d, n)
    for op, result, rule, second in cases:
        width = INTEGERS[result].width
        exact = (rule(Integer(a, type.width), Integer(b, type.width)) for a, b in zip(x, second))
        assert [int(v) % 2**width for v in results[op]] == [v % 2**width for v in exact], op


@pytest.mark.parametrize("name", ["i1", "i4", "i32"])
def test_constant_divisors_and_shifts(name):
    ops, width = {}, INTEGERS[name].width
    for number in {Integer(n, width).s for n in (-1, 1, 3, width, 2 ** (width - 1))}:
        for op in [*DIVISIONS, "arith.shli", "arith.shrui", "arith.shrsi"]:
            constant = f"%c{len(ops)}"
            ops[f"{constant} = arith.constant {number} : {name}\n{op} %x, {constant} : {name}"] = (
                name
            )
    checked({"x": name}, ops, integers(INTEGERS[name]))


@pytest.mark.parametrize("scalar", [False, True])
@pytest.mark.parametrize(
    ("op", "name"),
    [
        ("arith.divsi", "i1"),
        ("arith.remui", "i8"),
        ("arith.floordivsi", "i64"),
        ("math.ipowi", "i32"),
    ],
)
def test_division_by_zero_is_a_located_error(op, name, scalar):
    x, y = (np.full(37, -1).astype(dtype_of(INTEGERS[name])) for _ in range(2))
    (x if op == "math.ipowi" else y)[35] = 0
    with pytest.raises(RunError, match=r":\d+:\d+: .*by zero"):
        run({"x": name, "y": name}, {f"{op} %x, %y : {name}": name}, x, y, scalar=scalar)


@pytest.mark.parametrize("name", INTEGERS)
def test_casts_from_integers(name):
    type, ops = INTEGERS[name], {}
    for other in INTEGERS.values():
        if (type == INDEX) != (other == INDEX):
            casts = ["index_cast", "index_castui"]
        else:
            casts = ["extsi", "extui"] * (other.width > type.width)
            casts += ["trunci"] * (other.width < type.width)
        ops.update({f"arith.{cast} %x : {name} to {other}": str(other) for cast in casts})
    if type != INDEX:
        ops.update({f"arith.{s}itofp %x : {name} to {to}": to for s in "su" for to in FLOATS})
    x = integers(type)
    for op, actual in checked({"x": name}, ops, x).items():
        is_unsigned = "ui" in op.split()[0]
        values = [getattr(Integer(value, type.width), "u" if is_unsigned else "s") for value in x]
        if ops[op] in FLOATS:
            assert_same(
                actual, np.array(values, "u8" if is_unsigned else "i8").astype(actual.dtype), op
            )
        else:
            modulus = 2 ** INTEGERS[ops[op]].width
            assert [int(v) % modulus for v in actual] == [v % modulus for v in values], op


@pytest.mark.parametrize("name", FLOATS)
def test_floats_saturate_as_integers(name):
    x, targets = floats(FLOATS[name]), [type for type in INTEGERS.values() if type != INDEX]
    edges = np.array([2.0 ** (type.width - n) for type in targets for n in (0, 1)], x.dtype)
    near = [edges, edges - 1, edges + 1, np.nextafter(edges, 0), np.nextafter(edges, np.inf)]
    x = np.concatenate([x, *near, *(-each for each in near)])
    ops = {f"arith.fpto{sign}i %x : {name} to {to}": to for sign in "su" for to in targets}
    for op, actual in checked({"x": name}, ops, x).items():
        count = 2 ** ops[op].width
        low = -count // 2 if "fptosi" in op else 0
        clamped = (0 if np.isnan(v) else int(min(max(v, low), low + count - 1)) for v in x.tolist())
        assert [int(v) % count for v in actual] == [v % count for v in clamped], op


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", FLOATS)
def test_exact_float_ops(name, chip):
    x, y = combinations(floats(FLOATS[name]), floats(FLOATS[name]))
    other, bits = ("f64", "i32") if name == "f32" else ("f32", "i64")
    in_numpy = {
        "arith.addf %x, %y": x + y,
        "arith.subf %x, %y": x - y,
        "arith.mulf %x, %y": x * y,
        "arith.divf %x, %y": x / y,
        "arith.remf %x, %y": np.fmod(x, y),
        "arith.negf %x": -x,
        "math.absf %x": abs(x),
        "math.copysign %x, %y": np.copysign(x, y),
        "math.roundeven %x": np.rint(x),
        **{f"math.{op} %x": getattr(np, op)(x) for op in ("ceil", "floor", "trunc", "sqrt")},
    }
    ops = {
        **{f"{op} : {name}": name for op in (*in_numpy, "math.round %x", "math.fma %x, %y, %x")},
        **{f"arith.{a}{b}f %x, %y : {name}": name for a in ("max", "min") for b in ("imum", "num")},
        **{f"arith.cmpf {case}, %x, %y : {name}": "i1" for case in FLOAT_PREDICATES},
        **{f"math.{op} %x : {name}": "i1" for op in ("isnan", "isinf", "isfinite")},
        f"%less = arith.cmpf olt, %x, %y : {name}\narith.select %less, %x, %y : {name}": name,
        f"arith.{'extf' if name == 'f32' else 'truncf'} %x : {name} to {other}": other,
        f"arith.bitcast %x : {name} to {bits}": bits,
    }
    results = checked({"x": name, "y": name}, ops, x, y, chip=chip)
    for op, expected in in_numpy.items():
        assert_same(results[f"{op} : {name}"], expected, op, x, y)


@pytest.mark.parametrize("scalar", [False, True])
@pytest.mark.parametrize("name", FLOATS)
def test_inexact_float_ops(name, scalar):
    """This shows that each op is the right function, in every format."""
    unary = """acos acosh asin asinh atan atanh cbrt cos cosh exp exp2 expm1 log log10 log1p log2
        sin sinh tan tanh"""
    x, y = combinations(floats(FLOATS[name]), floats(FLOATS[name]))
    a, b = x.astype(np.float64), y.astype(np.float64)
    expected = {
        **{f"math.{op} %x": getattr(np, op)(a) for op in unary.split()},
        **{f"math.{op} %x": np.vectorize(getattr(math, op))(a) for op in ("erf", "erfc")},
        "math.rsqrt %x": 1 / np.sqrt(a),
        "math.atan2 %x, %y": np.arctan2(a, b),
        "math.powf %x, %y": np.power(a, b),
    }
    ops = {f"{op} : {name}": name for op in expected}
    results = run({"x": name, "y": name}, ops, x, y, scalar=scalar)
    for (op, actual), exact in zip(results.items(), expected.values()):
        error = ulps(actual, exact)
        assert error.max() <= 4, f"{op} at {x[error.argmax()]}, {y[error.argmax()]}"


@pytest.mark.parametrize("exponent", ["i1", "i8", "i64"])
@pytest.mark.parametrize("name", FLOATS)
def test_integer_powers_of_floats(name, exponent):
    x, n = combinations(floats(FLOATS[name]), integers(INTEGERS[exponent]))
    op, inputs = f"math.fpowi %x, %n : {name}, {exponent}", {"x": name, "n": exponent}
    expected = run(inputs, {op: name}, x, n, target="interpreter")[op]
    assert ulps(run(inputs, {op: name}, x, n)[op], expected.astype(np.float64)).max() <= 1
