"""Arithmetic, comparisons, activations and choices, one element at a time."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import torch

from tilewright.build.elementwise import Body, each, elementwise
from tilewright.build.values import Val
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.numbers import complex_of, is_true, parts
from tilewright.importers.pytorch.promotion import apply, pointwise
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.types import F64, ComplexType, IntegerType, bit_width


def _is_complex(x: Val) -> bool:
    return isinstance(x.type, ComplexType)


def _function(name: str, x: Val) -> Val:
    return x.e.apply(f"complex.{name}", x) if _is_complex(x) else x.math(name)


for _name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "tanh"):
    pointwise(_name, on_complex=True)(partial(_function, _name))
for _name in "exp2 log2 log10 asin acos atan sinh cosh asinh acosh atanh erf erfc".split():  # noqa: SIM905
    pointwise(_name)(partial(_function, _name))


def _whole(name: str, x: Val) -> Val:
    return x.math(name) if x.is_float else x


for _name in ("floor", "ceil", "trunc"):
    pointwise(_name)(partial(_whole, _name))


@pointwise("round")
def _round(x: Val, *, decimals: int = 0) -> Val:
    power = 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / power).math("roundeven") * power
    return (x * power).math("roundeven") / power if decimals else _whole("roundeven", x)


@pointwise("neg", on_complex=True)
def _negated(x: Val) -> Val:
    return x.e.apply("complex.neg", x) if _is_complex(x) else -x


@pointwise("abs", by_operands=True, on_complex=True)
def _magnitude(x: Val) -> Val:
    return x.e.make("complex.abs", [x], parts(x)[0].type) if _is_complex(x) else abs(x)


@pointwise("sign sgn", on_complex=True)
def _sign(x: Val) -> Val:
    if _is_complex(x):
        return x.e.apply("complex.sign", x)
    return x.e.select(x > 0, 1, x.e.select(x < 0, x.e.const(-1, x.type), 0))


@pointwise("angle", by_operands=True, on_complex=True)
def _angle(x: Val) -> Val:
    if _is_complex(x):
        return x.e.make("complex.angle", [x], parts(x)[0].type)
    return x.e.select(x.is_nan(), x.to(F64), x.e.select(x < 0, x.e.const(math.pi, F64), 0))


@pointwise("_conj conj_physical _conj_physical", on_complex=True)
def _conjugate(x: Val) -> Val:
    return x.e.apply("complex.conj", x) if _is_complex(x) else x


composes("_neg_view")(torch.neg)
pointwise("reciprocal", on_complex=True)(lambda x: 1.0 / x)
pointwise("complex", 2, by_operands=True)(complex_of)
pointwise("polar", 2, by_operands=True)(
    lambda r, a: complex_of(r * a.math("cos"), r * a.math("sin"))
)
pointwise("atan2", 2)(lambda y, x: y.math("atan2", x))
pointwise("copysign", 2)(lambda x, sign: x.math("copysign", sign))
pointwise("mul", 2, scales=True, on_complex=True)(operator.mul)


def _linear(combine: Any, c: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    """Unlike a slope, `alpha` is rounded as the operands are."""
    dtype = c.out.dtype
    operands = [a, b] if isinstance(alpha, int | float) and alpha == 1 else [a, b, alpha]

    def body(x: Val, y: Val, factor: Val | None = None) -> Val:
        return combine(x, y if factor is None else y * factor)  # type: ignore[no-any-return]

    return apply(c, operands, [dtype] * len(operands), numbers.working(dtype), body)


lowers("add")(partial(_linear, operator.add))
lowers("sub")(partial(_linear, operator.sub))
lowers("rsub")(lambda c, a, b, alpha=1: _linear(operator.sub, c, b, a, alpha))


# Division


@pointwise("fmod", 2)
def _fmod(a: Val, b: Val) -> Val:
    return a.e.apply("arith.remf" if a.is_float else "arith.remsi", a, b)


def _borrows(rest: Val, divisor: Val) -> Val:
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


@pointwise("remainder", 2)
def _remainder(a: Val, b: Val) -> Val:
    rest = _fmod(a, b)
    return a.e.select(_borrows(rest, b), rest + b, rest)


@pointwise("floor_divide", 2, scales=True)
def _floor_divide(a: Val, b: Val) -> Val:
    """From the exact remainder, since a rounded quotient may be a whole number too large."""
    e = a.e
    if not a.is_float:
        return e.apply("arith.floordivsi", a, b)
    rest = _fmod(a, b)
    near = (a - rest) / b
    near = e.select(_borrows(rest, b), near - 1.0, near)  # a whole number, but for rounding
    whole = near.math("floor")
    whole = e.select(near - whole > 0.5, whole + 1.0, whole)
    return e.select(b.eq(0), a / b, e.select(near.eq(0), near.math("copysign", a / b), whole))


@pointwise("div true_divide", 2, scales=True, on_complex=True)
def _divide(a: Val, b: Val, *, rounding_mode: str | None = None) -> Val:
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    if rounding_mode == "trunc":
        return (a / b).math("trunc") if a.is_float else a.e.apply("arith.divsi", a, b)
    return a / b


@lowers("div.Tensor_mode")
def _divide_tensors(c: Call, a: Any, b: Any, *, rounding_mode: str | None) -> Value:
    """Eager PyTorch rounds the quotient of two narrow tensors before it truncates that."""
    dtype, working = c.out.dtype, numbers.working(c.out.dtype)
    is_single = numbers.is_narrow(dtype) and (not isinstance(b, torch.Tensor) or b.dim() == 0)

    def body(x: Val, y: Val) -> Val:
        if rounding_mode == "trunc" and numbers.is_narrow(dtype) and not is_single:
            return (x / y).to(numbers.element(dtype)).to(x.type).math("trunc")
        return _divide(x, y, rounding_mode=rounding_mode)

    return apply(c, [a, b], [dtype, working if is_single else dtype], working, body)


@pointwise("prims::div", 2, on_complex=True)
def _primitive_divide(a: Val, b: Val) -> Val:
    return _divide(a, b, rounding_mode="trunc" if isinstance(a.type, IntegerType) else None)


@pointwise("gcd", 2)
def _gcd(a: Val, b: Val) -> Val:
    """Euclid's algorithm takes under 1.5 steps for each bit."""
    e = a.e
    large, small = e.var(abs(a)), e.var(abs(b))
    with e.loop(0, bit_width(a.type) * 3 // 2, carry=[large, small]):
        is_done = small.eq(0)
        rest = large % e.select(is_done, 1, small)
        large.set(e.select(is_done, large, small))
        small.set(rest)
    return large.frozen()


@pointwise("lcm", 2)
def _lcm(a: Val, b: Val) -> Val:
    divisor = _gcd(a, b)
    return abs(a.e.apply("arith.divsi", a, a.e.select(divisor.eq(0), 1, divisor)) * b)


# Powers


@pointwise("pow", 2, on_complex=True)
def _power(base: Val, exponent: Val) -> Val:
    e = base.e
    if _is_complex(base):
        return e.apply("complex.pow", base, exponent)
    if base.is_float:
        return base.math("powf", exponent)
    return e.select(base.eq(0) & (exponent < 0), 2, base).math("ipowi", exponent)


_SHORTCUTS: dict[float, Body] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: partial(_function, "sqrt"),
    -0.5: partial(_function, "rsqrt"),
    -1: lambda x: 1.0 / x,
    -2: lambda x: 1.0 / (x * x),
}


@lowers("pow.Tensor_Scalar")
def _power_of_number(c: Call, x: Tensor, exponent: Any) -> Value:
    """Eager PyTorch's shortcuts differ from `pow` at minus infinity."""
    dtype, working = c.out.dtype, numbers.working(c.out.dtype)
    if isinstance(exponent, int | float) and exponent in _SHORTCUTS:
        return apply(c, [x], [dtype], working, _SHORTCUTS[exponent])
    return apply(c, [x, exponent], [dtype] * 2, working, _power)


@pointwise("hypot", 2)
def _hypot(x: Val, y: Val) -> Val:
    return x.e.make("complex.abs", [complex_of(x, y)], x.type)


# Comparisons, logic and bits

for _name in ("lt", "le", "gt", "ge"):
    pointwise(_name, 2, by_operands=True)(getattr(operator, _name))


@pointwise("eq", 2, by_operands=True, on_bits=True, on_complex=True)
def _equal(a: Val, b: Val) -> Val:
    if _is_complex(a):
        (p, q), (r, s) = parts(a), parts(b)
        return p.eq(r) & q.eq(s)
    return a.eq(b)


pointwise("ne", 2, by_operands=True, on_bits=True, on_complex=True)(
    lambda a, b: ~_equal(a, b) if _is_complex(a) else a.ne(b)
)
pointwise("isnan", by_operands=True, on_bits=True, on_complex=True)(lambda x: ~_equal(x, x))
pointwise("isinf", by_operands=True)(lambda x: abs(x).eq(math.inf) if x.is_float else x.ne(x))
pointwise("signbit", by_operands=True)(
    lambda x: (x.bitcast(IntegerType(bit_width(x.type))) if x.is_float else x) < 0
)
pointwise("bitwise_not", on_bits=True)(operator.invert)


def _logic(combine: Any, c: Call, *operands: Tensor) -> Value:
    return elementwise(
        c.e, [c[x] for x in operands], c.sizes(), lambda *x: combine(*map(is_true, x))
    )


lowers("logical_not")(partial(_logic, operator.invert))
for _name, _combine in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    pointwise(f"bitwise_{_name} __{_name}__", 2, on_bits=True)(_combine)
    lowers(f"logical_{_name}")(partial(_logic, _combine))
pointwise("bitwise_left_shift __lshift__", 2)(operator.lshift)
pointwise("bitwise_right_shift __rshift__", 2)(lambda a, b: a.e.apply("arith.shrsi", a, b))


@pointwise("nextafter", 2, on_bits=True)
def _next_after(x: Val, goal: Val) -> Val:
    e, word = x.e, IntegerType(bit_width(x.type))
    bits, sign = x.bitcast(word), goal.bitcast(word) & -(2 ** (word.width - 1))
    stepped: Val = e.select((x < goal) ^ (x < 0), bits + 1, bits - 1)
    stepped = e.select(x.eq(0), sign | 1, stepped).bitcast(x.type)
    stepped = e.select(x.eq(goal), goal, stepped)
    return e.apply("arith.select", x.compare("uno", goal), x + goal, stepped)


@lowers("frexp")
def _frexp(c: Call, x: Tensor) -> tuple[Value, Value]:
    """In f64, where a subnormal number is first scaled up."""
    e = c.e

    def split(given: Val) -> tuple[Val, Val]:
        y = given.to(F64)
        is_tiny = abs(y) < 2.0**-1000
        bits = e.select(is_tiny, y * 2.0**64, y).bitcast(IntegerType(64))
        fraction = (bits & ~(0x7FF << 52) | 1022 << 52).bitcast(F64)
        exponent = (bits >> 52 & 0x7FF) - e.select(is_tiny, e.const(1022 + 64, bits.type), 1022)
        is_plain = y.ne(0) & (abs(y) < math.inf)
        return e.select(is_plain, fraction, y), e.select(is_plain, exponent, 0)

    return each(e, c[x], lambda y: split(y)[0]), each(e, c[x], lambda y: split(y)[1])


# Choices


def _extreme(on_floats: str, on_integers: str, a: Val, b: Val) -> Val:
    return a.e.apply(f"arith.{on_floats if a.is_float else on_integers}", a, b)


_maximum = pointwise("maximum", 2)(partial(_extreme, "maximumf", "maxsi"))
_minimum = pointwise("minimum", 2)(partial(_extreme, "minimumf", "minsi"))
pointwise("fmax", 2)(partial(_extreme, "maxnumf", "maxsi"))
pointwise("fmin", 2)(partial(_extreme, "minnumf", "minsi"))


@lowers("clamp")
def _clamp(c: Call, x: Tensor, min: Any = None, max: Any = None) -> Value:
    """Against a plain number a comparison is enough, and it keeps NaN and -0 as they are."""
    steps = [(min, operator.lt, _maximum), (max, operator.gt, _minimum)]
    steps = [step for step in steps if step[0] is not None]

    def body(y: Val, *limits: Val) -> Val:
        for limit, (given, passes, keep) in zip(limits, steps):
            is_plain = isinstance(given, int | float) and not math.isnan(given)
            y = c.e.select(passes(y, limit), limit, y) if is_plain else keep(y, limit)
        return y

    operands, dtype = [x, *(step[0] for step in steps)], c.out.dtype
    return apply(c, operands, [dtype] * len(operands), numbers.working(dtype), body)


lowers("clamp_min")(_clamp)
lowers("clamp_max")(lambda c, x, limit: _clamp(c, x, None, limit))
lowers("relu")(lambda c, x: _clamp(c, x, 0))
lowers("hardtanh")(lambda c, x, low=-1, high=1: _clamp(c, x, low, high))


@lowers("where")
def _where(c: Call, condition: Tensor, a: Any, b: Any) -> Value:
    e, dtype, choices = c.e, c.out.dtype, (a, b)
    given = [None if isinstance(x, torch.Tensor) else c.number(x, dtype) for x in choices]

    def body(holds: Val, *read: Val) -> Val:
        items = iter(read)
        x, y = (
            numbers.converted(next(items), choice.dtype, dtype) if number is None else number
            for choice, number in zip(choices, given)
        )
        return e.select(is_true(holds), x, y)

    tensors = [x for x in (condition, *choices) if isinstance(x, torch.Tensor)]
    return elementwise(e, [c[x] for x in tensors], c.sizes(), body)


lowers("masked_fill")(lambda c, x, mask, filler: _where(c, mask, filler, x))


# Activations


@pointwise("sigmoid", on_complex=True)
def _sigmoid(x: Val) -> Val:
    return 1.0 / (_function("exp", _negated(x)) + 1.0)


pointwise("silu")(lambda x: x / ((-x).math("exp") + 1.0))
pointwise("leaky_relu")(lambda x, slope=0.01: x.e.select(x > 0, x, x * slope))
pointwise("threshold")(lambda x, limit, other: x.e.select(x <= limit, other, x))


@composes("rrelu_with_noise_functional")
def _rrelu(
    x: Tensor, noise: Tensor, low: Any = 1 / 8, high: Any = 1 / 3, training: bool = False, *_: Any
) -> Any:
    if training:
        return NotImplemented
    return torch.nn.functional.leaky_relu(x, (low + high) / 2), noise


@lowers("hardshrink")
def _hardshrink(c: Call, x: Tensor, limit: Any = 0.5) -> Value:
    working = numbers.working(x.dtype)
    return apply(c, [x, limit], [x.dtype] * 2, working, lambda y, n: c.e.select(abs(y) <= n, 0, y))


@pointwise("gelu")
def _gelu(x: Val, *, approximate: str = "none") -> Val:
    if approximate == "tanh":
        return (
            0.5 * x * ((math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).math("tanh") + 1.0)
        )
    return 0.5 * x * ((x * math.sqrt(0.5)).math("erf") + 1.0)
