"""The complex dialect. NumPy computes each function in complex128, and the result is rounded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.numbers import signed
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array, dtype_of


def _pair(real: Any, imaginary: Any, dtype: Any = np.complex128) -> Array:
    """Not `real + 1j * imaginary`, which would spread an infinity or a NaN to both parts."""
    result = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imaginary)), dtype)
    result.real, result.imag = real, imaginary
    return result


def _log1p(z: Array) -> Array:
    """NumPy's loses the real part of a small number."""
    x, y = z.real, z.imag
    near = _pair(np.log1p(x * (x + 2) + y * y) / 2, np.arctan2(y, x + 1))
    return np.where(abs(z) < 0.5, near, np.log(_pair(x + 1, y)))


def _atan2(y: Array, x: Array) -> Array:
    logarithm = np.log(_pair(x.real - y.imag, x.imag + y.real) / np.sqrt(x * x + y * y))
    return _pair(logarithm.imag, -logarithm.real)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "angle", "conj", "exp", "expm1")},
    **{name: getattr(np, name) for name in ("log", "sqrt", "sin", "cos", "tan", "tanh")},
    "sub": np.subtract,
    "mul": lambda a, b: _pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real),
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "eq": np.equal,
    "neq": np.not_equal,
    "re": np.real,
    "im": np.imag,
    "sign": lambda z: np.where(z == 0, z, _pair(z.real / abs(z), z.imag / abs(z))),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "log1p": _log1p,
    "atan2": _atan2,
}


@meaning(*(f"complex.{name}" for name in _FUNCTIONS), on_grids=True)
def _function(frame: Frame, op: Operation) -> Array:
    wide = (operand.astype(np.complex128) for operand in frame.all(op.operands))
    result = _FUNCTIONS[op.name.removeprefix("complex.")](*wide)
    return np.asarray(result).astype(dtype_of(op.result.type))


@meaning("complex.powi", on_grids=True)
def _integer_power(frame: Frame, op: Operation) -> Array:
    base, exponent = frame[op["lhs"]], signed(frame[op["rhs"]], op["rhs"].type)
    return np.asarray(np.power(base.astype(np.complex128), exponent)).astype(base.dtype)


@meaning("complex.create", on_grids=True)
def _create(frame: Frame, op: Operation) -> Array:
    return _pair(frame[op["real"]], frame[op["imaginary"]], dtype_of(op.result.type))


@meaning("complex.constant", on_grids=True)
def _constant(frame: Frame, op: Operation) -> Array:
    real, imaginary = op.attributes["value"]
    return _pair(real.value, imaginary.value, dtype_of(op.result.type))


@meaning("complex.bitcast", on_grids=True)
def _bitcast(frame: Frame, op: Operation) -> Array:
    return np.array(frame[op["operand"]]).view(dtype_of(op.result.type))
