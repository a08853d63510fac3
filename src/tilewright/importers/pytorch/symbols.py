"""Emits the values of PyTorch's symbolic numbers: integers as indices, and floats as f64."""

from __future__ import annotations

import functools
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch.graphs import SYMBOLIC
from tilewright.ir import Block
from tilewright.ir.types import F64, I1, INDEX

Expression = Any  # of SymPy


def _real(x: Val) -> Val:
    return x.to(F64, unsigned=x.type == I1)


def _alike(*operands: Val) -> list[Val]:
    is_real = any(x.is_float for x in operands)
    return [_real(x) if is_real else x.to(INDEX, unsigned=x.type == I1) for x in operands]


def _folding(combine: Callable[[Val, Val], Val]) -> Callable[..., Val]:
    return lambda *operands: functools.reduce(combine, _alike(*operands))


def _named(on_integers: str, on_floats: str = "") -> Callable[..., Val]:
    return _folding(lambda a, b: a.e.apply(on_floats if a.is_float else on_integers, a, b))


def _floor_divide(a: Val, b: Val) -> Val:
    return (a / b).math("floor") if a.is_float else a.e.apply("arith.floordivsi", a, b)


def _power(a: Val, b: Val) -> Val:
    return a.math("powf", b) if a.is_float else a.math("ipowi", b)


def _to_integer(rounding: str) -> Callable[[Val], Val]:
    return lambda x: _real(x).math(rounding).to(INDEX)


_FUNCTIONS: dict[str, Callable[..., Val]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _named("arith.maxsi", "arith.maximumf"),
    "Min": _named("arith.minsi", "arith.minimumf"),
    "CeilDiv": _named("arith.ceildivsi"),
    "LShift": _named("arith.shli"),
    "RShift": _named("arith.shrsi"),
    "BitwiseFn_bitwise_and": _named("arith.andi"),
    "BitwiseFn_bitwise_or": _named("arith.ori"),
    "BitwiseFn_bitwise_xor": _named("arith.xori"),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _folding(_floor_divide)),
    **dict.fromkeys(("Mod", "PythonMod"), _folding(lambda a, b: a - _floor_divide(a, b) * b)),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), _folding(_power)),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: _real(a) / _real(b)),
    **dict.fromkeys(("FloorToInt", "floor"), _to_integer("floor")),
    **dict.fromkeys(("CeilToInt", "ceiling"), _to_integer("ceil")),
    "TruncToInt": _to_integer("trunc"),
    "RoundToInt": _to_integer("roundeven"),
    "TruncToFloat": lambda x: _real(x).math("trunc"),
    "ToFloat": _real,
    "Identity": Val.frozen,
    "Abs": abs,
    "Equality": _folding(Val.eq),
    "Unequality": _folding(Val.ne),
    "StrictLessThan": _folding(operator.lt),
    "LessThan": _folding(operator.le),
    "StrictGreaterThan": _folding(operator.gt),
    "GreaterThan": _folding(operator.ge),
    "And": lambda *terms: functools.reduce(operator.and_, terms),
    "Or": lambda *terms: functools.reduce(operator.or_, terms),
    "Not": operator.invert,
    "Where": lambda holds, *choices: holds.e.select(holds, *_alike(*choices)),
    **{
        f"OpaqueUnaryFn_{name}": functools.partial(lambda f, x: _real(x).math(f), name)
        for name in "sqrt exp log log2 sin cos tan sinh cosh tanh asin acos atan".split()  # noqa: SIM905
    },
}


class NeedsSizes(UnsupportedError):
    """What could be compiled if the sizes were fixed."""


class Symbols:
    """Each expression is emitted once, so that equal sizes are the same value of the IR."""

    def __init__(self, e: Emitter, missing: Callable[[Expression], Val | None]):
        """`missing` may supply a symbol that has not been given a value."""
        self._e, self._missing, self.block = e, missing, e.block
        self._known: ChainMap[Expression, Val] = ChainMap()

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Build in a block whose op is yet to be made, and forget its values afterwards."""
        outer, self.block, self._known = self.block, block, self._known.new_child()
        try:
            with self._e.inside(block):
                yield
        finally:
            self.block, self._known = outer, self._known.parents

    def __contains__(self, expression: Expression) -> bool:
        return expression in self._known

    def has_all_of(self, expression: Expression) -> bool:
        return all(symbol in self._known for symbol in expression.free_symbols)

    def learn(self, number: Any, value: Callable[[], Val]) -> None:
        """Notes what a size or a number is, unless that follows from what is known."""
        expression = number.node.expr if isinstance(number, SYMBOLIC) else None
        if expression is None or expression in self or self.has_all_of(expression):
            return
        self._known[expression] = found = value()
        if expression.is_Equality and expression.lhs.is_Symbol:  # a bool is `symbol == 1`
            self._known[expression.lhs] = found.to(INDEX, unsigned=True)
        elif not expression.is_Symbol and len(symbols := expression.free_symbols) == 1:
            offset, term = expression.as_coeff_Add()
            factor, symbol = term.as_coeff_Mul()
            if symbol in symbols and factor.is_Integer and factor > 0:
                self._known[symbol] = (found - int(offset)) // int(factor)

    def of(self, number: Any) -> Any:
        """A Python number where it is known while compiling, and otherwise a `Val`."""
        if not isinstance(number, SYMBOLIC):
            return number
        if not (expression := number.node.expr).free_symbols:
            return number.node.pytype(expression)
        found = self.emit(expression)
        if number.node.pytype is float and not found.is_float:
            with self._e.inside(self.block):
                return _real(found)
        return found

    def emit(self, expression: Expression) -> Val:
        if expression not in self._known:
            with self._e.inside(self.block):
                self._known[expression] = self._emit(expression)
        return self._known[expression]

    def _emit(self, expression: Expression) -> Val:
        e, kind = self._e, type(expression).__name__
        if kind in ("BooleanTrue", "BooleanFalse"):
            return e.const(bool(expression), I1)
        if expression.is_Integer:
            return e.const(int(expression))
        if expression.is_Number:
            return e.const(math.inf if kind == "IntInfinity" else float(expression), F64)
        if expression.is_Symbol and (given := self._missing(expression)) is not None:
            return given
        if kind == "Piecewise":
            result = self.emit(expression.args[-1].expr)
            for choice, holds in expression.args[-2::-1]:
                result = _FUNCTIONS["Where"](self.emit(holds), self.emit(choice), result)
            return result
        if kind not in _FUNCTIONS:
            raise NeedsSizes(f"the size {expression} does not follow from the inputs")
        return _FUNCTIONS[kind](*map(self.emit, expression.args))
