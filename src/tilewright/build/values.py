"""Scalars and vectors of the code being emitted, and arithmetic on sizes and conditions.

What is known while compiling stays a Python `int` or `bool`, so one formula serves both cases.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from tilewright.dialects.arith import FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.dialects.linalg.bodies import convert
from tilewright.ir import Value
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import (
    I1,
    INDEX,
    ComplexType,
    FloatType,
    IntegerType,
    Type,
    VectorType,
    bit_width,
    element_of,
)

if TYPE_CHECKING:
    from tilewright.build.emitter import Emitter


class Val:
    """An IR value with Python's operators. A scalar meets a vector by broadcasting.

    Comparisons of integers are signed. `//` and `%` are unsigned, for sizes and counters. `/` is
    for floats and complex numbers.
    """

    __slots__ = ("e", "value")

    def __init__(self, e: Emitter, value: Value):
        self.e = e
        self.value = value

    @property
    def type(self) -> Type:
        return self.value.type

    @property
    def element(self) -> Type:
        return element_of(self.value.type)

    @property
    def lanes(self) -> int | None:
        type = self.value.type
        return type.lanes if isinstance(type, VectorType) else None

    @property
    def is_float(self) -> bool:
        return isinstance(element_of(self.value.type), FloatType)

    def _arithmetic(self, name: str, lhs: Operand, rhs: Operand) -> Val:
        element = element_of(self.value.type)
        if isinstance(element, ComplexType):
            return self.e.apply(f"complex.{name}", lhs, rhs)
        suffix = "f" if isinstance(element, FloatType) else "i"
        return self.e.apply(f"arith.{name}{suffix}", lhs, rhs)

    def __add__(self, other: Operand) -> Val:
        return self.frozen() if known(other, 0) else self._arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> Val:
        return self.frozen() if known(other, 0) else self._arithmetic("sub", self, other)

    def __rsub__(self, other: float) -> Val:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Val:
        return self.frozen() if known(other, 1) else self._arithmetic("mul", self, other)

    def __truediv__(self, other: Operand) -> Val:
        return self._arithmetic("div", self, other)

    def __rtruediv__(self, other: float) -> Val:
        return self._arithmetic("div", other, self)

    def __floordiv__(self, other: Index) -> Val:
        return self.frozen() if known(other, 1) else self.e.apply("arith.divui", self, other)

    def __rfloordiv__(self, other: int) -> Val:
        return self.e.apply("arith.divui", other, self)

    def __mod__(self, other: Index) -> Val:
        return self.e.apply("arith.remui", self, other)

    def __rmod__(self, other: int) -> Val:
        return self.e.apply("arith.remui", other, self)

    def __abs__(self) -> Val:
        return self.e.apply("math.absf" if self.is_float else "math.absi", self)

    def __neg__(self) -> Val:
        return self.e.apply("arith.negf", self) if self.is_float else 0 - self

    def __and__(self, other: Index) -> Val:
        return self.e.apply("arith.andi", self, other)

    def __or__(self, other: Index) -> Val:
        return self.e.apply("arith.ori", self, other)

    def __xor__(self, other: Index) -> Val:
        return self.e.apply("arith.xori", self, other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, other: Index) -> Val:
        return self.e.apply("arith.shli", self, other)

    def __rshift__(self, other: Index) -> Val:
        """Shifts zeros in."""
        return self.e.apply("arith.shrui", self, other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def compare(self, predicate: str, other: Operand) -> Val:
        """With one of the predicates of `arith.cmpi` or `arith.cmpf`."""
        name, cases = ("cmpf", FLOAT_PREDICATES) if self.is_float else ("cmpi", INTEGER_PREDICATES)
        code = IntegerAttr(cases.index(predicate))
        return self.e.apply(f"arith.{name}", self, other, to=I1, predicate=code)

    def __lt__(self, other: Operand) -> Val:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Val:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Val:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Val:
        return self.compare("oge" if self.is_float else "sge", other)

    def eq(self, other: Operand) -> Val:
        return self.compare("oeq" if self.is_float else "eq", other)

    def ne(self, other: Operand) -> Val:
        return self.compare("une" if self.is_float else "ne", other)

    def is_nan(self) -> Condition:
        return self.is_float and self.compare("uno", self)

    def math(self, function: str, *others: Operand) -> Val:
        """One of the math dialect's functions, such as "exp"."""
        return self.e.apply(f"math.{function}", self, *others)

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use Emitter.when or select")

    def to(self, element: Type, unsigned: bool = False) -> Val:
        """The same number in another type."""
        return Val(self.e, convert(self.e, self.value, element, unsigned))

    def bitcast(self, element: Type) -> Val:
        return self.e.apply("arith.bitcast", self, to=element)

    def frozen(self) -> Val:
        """What the value is now, whatever a variable is later set to."""
        return Val(self.e, self.value)


class Var(Val):
    """A variable. The loops and branches that set it must list it in their `carry`."""

    __slots__ = ()

    def set(self, new: Operand) -> None:
        self.value = self.e.like(new, self.type).value


Index = Val | int
Condition = Val | bool
Operand = Val | float
Elementwise = Callable[[Val], Val]


def known(value: Operand, number: int) -> bool:
    """Whether `value` is this integer while compiling."""
    return isinstance(value, int) and value == number


def same(a: Index, b: Index) -> bool:
    """Whether two are known to be equal."""
    if isinstance(a, Val) and isinstance(b, Val):
        return a.value is b.value
    return isinstance(b, int) and known(a, b)


def times(a: Index, b: Index) -> Index:
    return 0 if known(a, 0) or known(b, 0) else a * b


def product(factors: Iterable[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = times(result, factor)
    return result


def dot(a: Iterable[Index], b: Iterable[Index]) -> Index:
    return sum(map(times, a, b))


def ceil_div(a: Index, b: Index) -> Index:
    return (a + (b - 1)) // b


def round_up(a: Index, multiple: Index) -> Index:
    return ceil_div(a, multiple) * multiple


def minimum(a: Index, b: Index) -> Index:
    if isinstance(a, Val):
        return a.e.apply("arith.minsi", a, b)
    return b.e.apply("arith.minsi", a, b) if isinstance(b, Val) else min(a, b)


def maximum(a: Index, b: Index) -> Index:
    if isinstance(a, Val):
        return a.e.apply("arith.maxsi", a, b)
    return b.e.apply("arith.maxsi", a, b) if isinstance(b, Val) else max(a, b)


def choose(condition: Condition, a: Index, b: Index) -> Index:
    """`a` where the condition holds, and else `b`. A known condition costs no op."""
    if isinstance(condition, Val):
        return condition.e.select(condition, a, b)
    return a if condition else b


def equal(a: Index, b: Index) -> Condition:
    if isinstance(a, Val):
        return same(a, b) or a.eq(b)
    return b.eq(a) if isinstance(b, Val) else a == b


def negated(condition: Condition) -> Condition:
    return ~condition if isinstance(condition, Val) else not condition


def every(*conditions: Condition) -> Condition:
    if any(condition is False for condition in conditions):
        return False
    open = [condition for condition in conditions if isinstance(condition, Val)]
    return functools.reduce(operator.and_, open) if open else True


def either(*conditions: Condition) -> Condition:
    if any(condition is True for condition in conditions):
        return True
    open = [condition for condition in conditions if isinstance(condition, Val)]
    return functools.reduce(operator.or_, open) if open else False


def reinterpret(x: Val, element: Type) -> Val:
    """The same bits. Either type may be `index`, or an integer with a sign."""
    if INDEX in (x.element, element) and x.element != element:
        plain = IntegerType(bit_width(INDEX))
        return (
            reinterpret(x.to(plain), element)
            if x.element == INDEX
            else reinterpret(x, plain).to(INDEX)
        )
    if x.element == element:
        return x
    has_sign = any(getattr(type, "sign", "") for type in (x.element, element))
    return x.e.apply("tilewright.reinterpret", x, to=element) if has_sign else x.bitcast(element)
