"""Quantising and dequantising, and the ops on quantised tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright.build.elementwise import Body, loops
from tilewright.build.quantised import unpack
from tilewright.build.shapes import replaced
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.applying import apply
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import FLOAT, INT16, INT32, UINT8, DType, converted, is_float
from tilewright.importers.onnx.ops.integers import Quantised
from tilewright.importers.onnx.ops.products import matmul
from tilewright.importers.onnx.ops.shapes import broadcast_to, piece
from tilewright.importers.onnx.ops.windows import convolution
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor


def _spread(n: Node, x: Tensor, given: Tensor, axis: int, block: int) -> Tensor:
    """A scale or a zero point, in a shape that broadcasts to that of `x`."""
    if given.count == 1:
        return n.reshape(given, [])
    axis = x.axis(axis)
    if not block:
        return n.reshape(given, [given.count, *[1] * (x.rank - 1 - axis)])
    count = given.shape[axis]
    single = n.reshape(given, replaced(given.shape, axis, count, 1))
    repeated = broadcast_to(n, single, replaced(given.shape, axis, count, block))
    return piece(
        n, n.reshape(repeated, replaced(given.shape, axis, count * block)), axis, 0, x.shape[axis]
    )


def _apply_scaled(
    n: Node, x: Tensor, given: Sequence[Tensor], axis: int, block: int, dtype: DType, body: Body
) -> Tensor:
    """`body` gets an element of `x`, and its scale and perhaps its zero point, which are `given`.

    Whole blocks become an axis of their own, so that no scale is repeated.
    """
    if block and given[0].count != 1:
        axis = x.axis(axis)
        if x.shape[axis] == (count := given[0].shape[axis]) * block:
            blocks = n.reshape(x, replaced(x.shape, axis, count, block))
            shared = [n.reshape(each, replaced(each.shape, axis, count, 1)) for each in given]
            return n.reshape(apply(n, [blocks, *shared], dtype, body), x.shape)
    return apply(n, [x, *(_spread(n, x, each, axis, block) for each in given)], dtype, body)


def _is_zero(zero: Tensor | None) -> bool:
    """Only where that is a part of the program, since a parameter may be bound to other values."""
    return zero is None or (zero.listed is not None and all(each == 0 for each in zero.listed.flat))


@lowers("QuantizeLinear com.microsoft.QuantizeLinear")
def _quantise(
    n: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    dtype = zero.dtype if zero else numbers.dtype_of_code(output_dtype) if output_dtype else UINT8
    exact = numbers.dtype_of_code(precision) if precision else scale.dtype
    real = exact if exact.itemsize > 1 and is_float(exact) else FLOAT

    def body(value: Val, step: Val, offset: Val | None = None) -> Val:
        quotient = converted(value, x.dtype, real) / converted(step, scale.dtype, real)
        steps = converted(quotient, real, FLOAT)
        steps = steps if is_float(dtype) else steps.math("roundeven")
        steps = steps if offset is None else steps + converted(offset, dtype, FLOAT)
        if not is_float(dtype):
            low, high = numbers.limits(dtype)
            steps = n.e.select(
                steps > high, float(high), n.e.select(steps >= low, steps, float(low))
            )
        return converted(steps, FLOAT, dtype, bool(saturate))

    given = [scale] if zero is None or _is_zero(zero) else [scale, zero]
    return _apply_scaled(n, x, given, axis, block_size, dtype, body)


@lowers("DequantizeLinear com.microsoft.DequantizeLinear")
def _dequantise(
    n: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = numbers.dtype_of_code(output_dtype) if output_dtype else scale.dtype
    wide = FLOAT if is_float(x.dtype) else INT32

    def body(value: Val, step: Val, offset: Val | None = None) -> Val:
        steps = converted(value, x.dtype, wide)
        steps = steps if offset is None else steps - converted(offset, x.dtype, wide)
        return converted(
            converted(steps, wide, FLOAT) * converted(step, scale.dtype, FLOAT), FLOAT, dtype
        )

    given = [scale] if zero is None or _is_zero(zero) else [scale, zero]
    found = _apply_scaled(n, x, given, axis, block_size, dtype, body)
    if block_size:
        return found
    return replace(
        found, origin=Quantised(x, scale, zero, None if scale.count == 1 else x.axis(axis))
    )


@lowers("DynamicQuantizeLinear")
def _quantise_dynamically(n: Node, x: Tensor) -> tuple[Tensor, ...]:
    """The range holds 0. If it holds nothing else, the scale is 1."""
    low, high = (
        Tensor.listing(n.scope, n.op(f"Reduce{name}", x, keepdims=0).only(), FLOAT)
        for name in ("Min", "Max")
    )
    low = n.op("Min", low, 0)
    span = n.op("Sub", n.op("Max", high, 0), low)
    scale = n.op("Where", n.op("Equal", span, 0), 1, n.op("Div", span, 255))
    zero = _quantise(n, n.op("Neg", low), scale)
    return _quantise(n, x, scale, zero), scale, zero


# Products of integers


def _centred(n: Node, x: Tensor, zero: Tensor | None, later_axes: int) -> Tensor:
    """Less its zero point, as a signed integer. A vector of those lies before `later_axes` more."""
    if zero is None or _is_zero(zero):
        return x if x.dtype.name == "int8" else n.cast(x, INT16)
    if zero.rank <= 1:
        zero = n.reshape(zero, [] if zero.count == 1 else [zero.count, *[1] * later_axes])
    return apply(
        n,
        [x, zero],
        INT16,
        lambda *pair: converted(pair[0], x.dtype, INT16) - converted(pair[1], x.dtype, INT16),
    )


@lowers("MatMulInteger")
def _integer_matmul(
    n: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Any:
    """Both stay in bytes, which chips multiply fastest. Their zero points come off the sums:

    sum((a - x) * (b - y)) = sum(a * b) - x * sum(b - y) - y * sum(a)
    """
    if b.rank != 2 or (a_zero is not None and a_zero.count != 1):
        return matmul(n, _centred(n, a, a_zero, 1), _centred(n, b, b_zero, 0), INT32)
    right, shift = b, None if b_zero is None or _is_zero(b_zero) else n.cast(b_zero, INT32)
    if b.dtype == UINT8:
        right = apply(n, [b], np.dtype(np.int8), lambda x: x ^ -128)
        shift = n.op("Sub", Tensor.listing(n.scope, 0, INT32) if shift is None else shift, 128)
    total = matmul(n, _centred(n, a, None, 0), right, INT32)
    if a_zero is not None and not _is_zero(a_zero):
        columns = n.op("ReduceSum", n.cast(_centred(n, b, b_zero, 0), INT32), axes=[0], keepdims=0)
        total = n.op("Sub", total, n.op("Mul", columns, n.cast(n.reshape(a_zero, []), INT32)))
    if shift is not None:
        rows = n.op("ReduceSum", n.cast(a, INT32), axes=[-1], keepdims=1)
        total = n.op("Sub", total, n.op("Mul", rows, n.reshape(shift, [shift.count])))
    return total


@lowers("ConvInteger")
def _integer_convolution(
    n: Node,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return convolution(
        n, _centred(n, x, x_zero, 0), _centred(n, w, w_zero, w.rank - 1), INT32, **attributes
    )


def _requantised(n: Node, total: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    one = Tensor.listing(n.scope, 1.0, FLOAT)
    return _quantise(n, n.op("Mul", n.cast(total, FLOAT), factor), one, zero)


def _ratio(n: Node, *scales: Tensor) -> Any:
    a, b, result = (n.cast(n.reshape(x, []) if x.count == 1 else x, FLOAT) for x in scales)
    return n.op("Div", n.op("Mul", a, b), result)


@lowers("QLinearMatMul")
def _linear_matmul(n: Node, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    if is_float(a.dtype):
        real = n.op(
            "MatMul", _dequantise(n, a, a_scale, a_zero, -2), _dequantise(n, b, b_scale, b_zero, -1)
        )
        return _quantise(n, real, scale, zero)
    by_row = n.reshape(a_scale, [a_scale.count, 1]) if a_scale.rank == 1 else a_scale
    return _requantised(
        n, _integer_matmul(n, a, b, a_zero, b_zero), _ratio(n, by_row, b_scale, scale), zero
    )


@lowers("QLinearConv")
def _linear_convolution(n: Node, *inputs: Any, **attributes: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = inputs
    total = _integer_convolution(n, x, w, x_zero, w_zero, **attributes)
    total = total if bias is None else n.op("Add", total, _spread(n, total, bias, 1, 0))
    return _requantised(n, total, _spread(n, total, _ratio(n, x_scale, w_scale, scale), 1, 0), zero)


# ONNX Runtime's own ops, which its quantiser writes


def _filled(inputs: Sequence[Any], count: int) -> list[Any]:
    """With None for those that were left off the end."""
    return [*inputs, *[None] * (count - len(inputs))]


@lowers("com.microsoft.QGemm")
def _linear_gemm(
    n: Node, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = _filled(inputs, 9)
    a, b = (n.op("Transpose", x) if turns else x for x, turns in ((a, transA), (b, transB)))
    total = _integer_matmul(n, a, b, a_zero, b_zero)
    total = total if bias is None else n.op("Add", total, bias)
    factor = n.op(
        "Mul", _ratio(n, a_scale, b_scale, scale or Tensor.listing(n.scope, 1.0, FLOAT)), alpha
    )
    return (
        _requantised(n, total, factor, zero) if scale else n.op("Mul", n.cast(total, FLOAT), factor)
    )


def _on_reals(
    name: str, n: Node, inputs: Sequence[Any], output: Sequence[Any], **attributes: Any
) -> Tensor:
    """`inputs` has each tensor with its scale and its zero point, and `output` those two."""
    if attributes.pop("channels_last", 0):
        raise UnsupportedError("channels last is not supported")
    attributes.pop("opset", None)
    reals = [_dequantise(n, *inputs[k : k + 3]) for k in range(0, len(inputs), 3)]
    zero = (*output, None)[1] or Tensor.listing(n.scope, 0, inputs[0].dtype)
    return _quantise(n, n.op(name, *reals, **attributes), output[0], zero)


def _linear(name: str, count: int, n: Node, *inputs: Any, **attributes: Any) -> Tensor:
    return _on_reals(name, n, inputs[: 3 * count], inputs[3 * count :], **attributes)


for _name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "Add", "Mul"):
    lowers(f"com.microsoft.QLinear{_name}")(
        partial(_linear, _name, 2 if _name in ("Add", "Mul") else 1)
    )
lowers("com.microsoft.QLinearConcat")(
    lambda n, *x, axis: _on_reals("Concat", n, x[2:], x[:2], axis=axis)
)


def _zero_points(n: Node, given: Tensor, bits: int, shape: Sequence[int]) -> Tensor:
    """One for each block of each row. Bytes have them packed, and each row starts a new byte."""
    rows, blocks = shape
    zeros: Tensor = n.op("Reshape", given, [rows, -1])
    if given.dtype == UINT8:
        codes = unpack(n.e, zeros.value, bits, 2, [], Val.frozen)
        zeros = n.op("Reshape", n.result(codes, [*zeros.shape, 8 // bits], UINT8), [rows, -1])
    return piece(n, zeros, 1, 0, blocks)


@lowers("com.microsoft.MatMulNBits")
def _packed_matmul(
    n: Node,
    a: Tensor,
    *inputs: Any,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Any:
    """The activations are never quantised, whatever `accuracy_level` allows."""
    packed, scales, zeros, groups, bias = _filled(inputs, 5)
    if groups is not None or weight_prepacked or bits not in (2, 4, 8):
        raise UnsupportedError(
            "only weights of 2, 4 or 8 bits, in the order of their rows, are supported"
        )
    blocks, working = -(-K // block_size), numbers.working(a.dtype)
    wide, width = numbers.element(working), block_size * bits // 8

    def weight(code: Val, scale: Val, zero: Val | None = None) -> Val:
        middle = 2 ** (bits - 1) if zero is None else zero.to(wide, unsigned=True)
        return (code.to(wide, unsigned=True) - middle) * scale.to(wide)

    given = [n.op("Reshape", scales, [N, blocks])]
    given += [] if zeros is None else [_zero_points(n, zeros, bits, [N, blocks])]
    codes = n.op("Reshape", packed, [N, blocks, width])
    values = unpack(n.e, codes.value, bits, 3, [(x.value, loops(2)) for x in given], weight)
    weights = n.result(values, [N, blocks, width, 8 // bits], working)
    left = n.cast(a, working)
    if extra := blocks * block_size - K:  # a slice of the weights would have to be stored
        left = n.op("Pad", left, [*[0] * (2 * a.rank - 1), extra])
    total = matmul(n, left, n.op("Transpose", n.reshape(weights, [N, K + extra])), working)
    return n.cast(total if bias is None else n.op("Add", total, n.cast(bias, working)), a.dtype)
