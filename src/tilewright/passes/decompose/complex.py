"""Complex arithmetic as real arithmetic on the two parts.

Arrays keep their complex elements, and only `create`, `re`, `im` and constants are left. Functions
of `complex<f32>` are computed in f64, which spares them overflow and cancellation on the way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.ir import Operation, Value
from tilewright.ir.types import F64, ComplexType, IntegerType, Type, bit_width
from tilewright.passes.decompose.table import on


class _Pair(NamedTuple):
    re: Val
    im: Val


def _call(name: str, *operands: Val | float) -> Val:
    e = next(operand.e for operand in operands if isinstance(operand, Val))
    return e.apply(name if "." in name else f"math.{name}", *operands)


def _where(condition: Val, a: tuple[Val | float, Val | float], b: _Pair) -> _Pair:
    e = condition.e
    return _Pair(*(e.select(condition, e.like(x, y.type), y) for x, y in zip(a, b)))


def _is_zero(z: _Pair) -> Val:
    return z.re.eq(0.0) & z.im.eq(0.0)


def _add(a: _Pair, b: _Pair) -> _Pair:
    return _Pair(a.re + b.re, a.im + b.im)


def _multiply(a: _Pair, b: _Pair) -> _Pair:
    return _Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _divide(a: _Pair, b: _Pair) -> _Pair:
    """Smith's method: scaled by the divisor's larger part, so that no square can overflow."""
    swaps = _call("absf", b.re) < _call("absf", b.im)
    (x, y), (c, d) = (_where(swaps, (z.im, -z.re), z) for z in (a, b))
    ratio = d / c
    scale = c + d * ratio
    quotient = _Pair((x + y * ratio) / scale, (y - x * ratio) / scale)
    return _where(_is_zero(b), (a.re / 0.0, a.im / 0.0), quotient)


def _reciprocal(z: _Pair) -> _Pair:
    return _divide(_Pair(*(z.re.e.const(part, z.re.type) for part in (1.0, 0.0))), z)


def _magnitude(z: _Pair) -> Val:
    e, x, y = z.re.e, abs(z.re), abs(z.im)
    if all(part.value.made_by("arith.extf") for part in z):  # so their squares are in range
        finite = _call("sqrt", x * x + y * y)
    else:
        large, small = _where(x < y, (y, x), _Pair(x, y))
        ratio = e.select(small.eq(0.0), 0.0, small / large)
        finite = large * _call("sqrt", ratio * ratio + 1.0)
    return e.select(x.eq(math.inf) | y.eq(math.inf), math.inf, finite)


def _scaled(factor: Val, part: Val) -> Val:
    """`factor * part`, where a part of zero stays zero though the other has overflowed."""
    return part.e.select(part.eq(0.0), part, factor * part)


def _exp(z: _Pair) -> _Pair:
    size = _call("exp", z.re)
    return _Pair(size * _call("cos", z.im), _scaled(size, _call("sin", z.im)))


def _expm1(z: _Pair) -> _Pair:
    half = _call("sin", z.im * 0.5)
    return _Pair(_call("expm1", z.re) * _call("cos", z.im) - half * half * 2.0, _exp(z).im)


def _log(z: _Pair) -> _Pair:
    return _Pair(_call("log", _magnitude(z)), _call("atan2", z.im, z.re))


def _log1p(z: _Pair) -> _Pair:
    far, near = _log(_Pair(z.re + 1.0, z.im)), _call("log1p", z.re * (z.re + 2.0) + z.im * z.im)
    return _where(_magnitude(z) < 0.5, (near * 0.5, far.im), far)


def _sqrt(z: _Pair) -> _Pair:
    """Finds the root's larger part first, which takes no subtraction."""
    height = _call("absf", z.im)
    large = _call("sqrt", _call("absf", z.re) * 0.5 + _magnitude(z) * 0.5)
    small = height / (large * 2.0)
    root = _where(z.re < 0.0, (small, large), _Pair(large, small))
    root = _where(height.eq(math.inf), (height, height), _where(_is_zero(z), (0.0, 0.0), root))
    return _Pair(root.re, _call("copysign", root.im, z.im))


def _sin(z: _Pair) -> _Pair:
    x, y = z
    return _Pair(_scaled(_call("cosh", y), _call("sin", x)), _call("cos", x) * _call("sinh", y))


def _cos(z: _Pair) -> _Pair:
    x, y = z
    return _Pair(_call("cos", x) * _call("cosh", y), -_scaled(_call("sinh", y), _call("sin", x)))


def _tanh(z: _Pair) -> _Pair:
    """Kahan's formula. Far from the imaginary axis the real part is 1 to the last bit."""
    tangent, sine = _call("tan", z.im), _call("sinh", z.re)
    secant2 = tangent * tangent + 1.0
    scale = secant2 * sine * sine + 1.0
    near = _Pair(secant2 * _call("cosh", z.re) * sine / scale, tangent / scale)
    return _where(_call("absf", z.re) > 40.0, (_call("copysign", 1.0, z.re), near.im), near)


def _tan(z: _Pair) -> _Pair:
    turned = _tanh(_Pair(-z.im, z.re))
    return _Pair(turned.im, -turned.re)


def _power(base: _Pair, exponent: _Pair) -> _Pair:
    power = _exp(_multiply(exponent, _log(base)))
    power = _where(_is_zero(base), (math.nan, math.nan), power)
    power = _where(_is_zero(base) & (exponent.re > 0.0), (0.0, 0.0), power)
    return _where(_is_zero(exponent), (1.0, 0.0), power)


def _atan2(y: _Pair, x: _Pair) -> _Pair:
    radius = _sqrt(_add(_multiply(x, x), _multiply(y, y)))
    logarithm = _log(_divide(_Pair(x.re - y.im, x.im + y.re), radius))
    return _Pair(logarithm.im, -logarithm.re)


def _sign(z: _Pair) -> _Pair:
    size = _magnitude(z)
    return _where(_is_zero(z), z, _Pair(z.re / size, z.im / size))


Rule = Callable[..., _Pair | Val]
_IN_OWN_TYPE: dict[str, Rule] = {
    "complex.add": _add,
    "complex.sub": lambda a, b: _Pair(a.re - b.re, a.im - b.im),
    "complex.mul": _multiply,
    "complex.neg": lambda z: _Pair(-z.re, -z.im),
    "complex.conj": lambda z: _Pair(z.re, -z.im),
    "complex.eq": lambda a, b: a.re.eq(b.re) & a.im.eq(b.im),
    "complex.neq": lambda a, b: a.re.ne(b.re) | a.im.ne(b.im),
    "complex.angle": lambda z: _call("atan2", z.im, z.re),
}
_IN_F64: dict[str, Rule] = {
    "complex.div": _divide,
    "complex.abs": _magnitude,
    "complex.sign": _sign,
    "complex.exp": _exp,
    "complex.expm1": _expm1,
    "complex.log": _log,
    "complex.log1p": _log1p,
    "complex.sqrt": _sqrt,
    "complex.rsqrt": lambda z: _reciprocal(_sqrt(z)),
    "complex.sin": _sin,
    "complex.cos": _cos,
    "complex.tan": _tan,
    "complex.tanh": _tanh,
    "complex.pow": _power,
    "complex.atan2": _atan2,
}


def _part_type(value: Value) -> Type:
    assert isinstance(value.type, ComplexType)
    return value.type.element


def _parts(e: Emitter, value: Value, wide: bool = False) -> _Pair:
    parts = (e.make(f"complex.{name}", [value], _part_type(value)) for name in ("re", "im"))
    return _Pair(*(part.to(F64) if wide else part for part in parts))


def _result(e: Emitter, op: Operation, found: _Pair | Val) -> Sequence[Value]:
    if isinstance(found, Val):
        return [found.to(op.result.type).value]
    parts = [part.to(_part_type(op.result)) for part in found]
    return [e.make("complex.create", parts, op.result.type).value]


@on(*_IN_OWN_TYPE, *_IN_F64)
def _arithmetic(e: Emitter, op: Operation) -> Sequence[Value]:
    operands = [_parts(e, value, wide=op.name in _IN_F64) for value in op.operands]
    return _result(e, op, (_IN_OWN_TYPE | _IN_F64)[op.name](*operands))


@on("complex.powi")
def _integer_power(e: Emitter, op: Operation) -> Sequence[Value]:
    """By squaring, once for each bit of the exponent."""
    exponent = e.val(op["rhs"])
    base = [e.var(part) for part in _parts(e, op["lhs"], wide=True)]
    power, rest = [e.var(e.const(x, F64)) for x in (1.0, 0.0)], e.var(_call("absi", exponent))
    with e.loop(0, bit_width(exponent.type), carry=[*base, *power, rest]):
        for _ in e.when(rest.ne(0), [*base, *power, rest]):
            product = _where(
                (rest & 1).eq(0), _Pair(*power), _multiply(_Pair(*power), _Pair(*base))
            )
            square = _multiply(_Pair(*base), _Pair(*base))
            for variable, value in zip([*power, *base, rest], [*product, *square, rest >> 1]):
                variable.set(value)
    return _result(e, op, _where(exponent < 0, _reciprocal(_Pair(*power)), _Pair(*power)))


@on("complex.re", "complex.im")
def _known_part(e: Emitter, op: Operation) -> Sequence[Value] | None:
    position = int(op.name == "complex.im")
    if maker := op["complex"].made_by("complex.create"):
        return [maker.operands[position]]
    if maker := op["complex"].made_by("complex.constant"):
        part = maker.attributes["value"][position]
        return [e.value("arith.constant", [], op.result.type, value=part)]
    return None


@on("complex.bitcast")
def _bitcast(e: Emitter, op: Operation) -> Sequence[Value]:
    """The real part has the low bits."""
    source, type, width = op["operand"], op.result.type, bit_width(op.result.type)
    if source.type == type:
        return [source]
    whole, half = IntegerType(width), IntegerType(width // 2)
    if isinstance(type, ComplexType):
        bits = e.val(source).bitcast(whole)
        halves = (x.to(half).bitcast(type.element) for x in (bits, bits >> half.width))
        return _result(e, op, _Pair(*halves))
    low, high = (part.bitcast(half).to(whole, unsigned=True) for part in _parts(e, source))
    return [(low | high << half.width).bitcast(type).value]
