"""Applies a function of elements to tensors: in a kernel, or one by one where they are listed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.build.elementwise import Body, elementwise
from tilewright.build.values import Val
from tilewright.errors import RunError
from tilewright.importers.onnx.broadcasting import common_shape, fitted
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import DType, is_float
from tilewright.importers.onnx.sizes import Unknown
from tilewright.importers.onnx.tensors import (
    Element,
    Tensor,
    as_element,
    is_number,
    is_short,
    scalar,
)
from tilewright.interpreter.frame import Frame, Run
from tilewright.ir import Block

OnSizes = Callable[..., Element | None]
"""The same function of integers, of which some are `Unknown`, or None where that tells nothing."""


def apply(
    n: Node, operands: Sequence[Tensor], dtype: DType, body: Body, on_sizes: OnSizes | None = None
) -> Tensor:
    """`body` gets an element of each operand in its own type, and gives one of `dtype`."""
    shape = common_shape(n.scope, *(x.shape for x in operands))
    listed = [x.listed for x in operands if x.listed is not None]
    if len(listed) == len(operands) and is_short(shape):
        found = np.empty(np.broadcast(*listed).shape, object)
        for position, elements in enumerate(np.broadcast(*listed)):
            found.flat[position] = _element(n, operands, elements, dtype, body, on_sizes)
        return Tensor.listing(n.scope, found, dtype)
    if "Softmax" in n.users and len(operands) == 2:
        shape = _shape_of_scores(operands) or shape
    scalars = [x.scalar() if x.listed is not None and x.count == 1 else None for x in operands]
    tensors = [fitted(x, shape).value for x, known in zip(operands, scalars) if known is None]

    def element(*read: Val) -> Val:
        items = iter(read)
        return body(*(next(items) if known is None else known for known in scalars))

    return n.result(elementwise(n.e, tensors, n.sizes(shape), element), shape, dtype)


def _shape_of_scores(operands: Sequence[Tensor]) -> list[Any] | None:
    """A mask is taken not to widen attention's scores, so that they can stay in one kernel.

    Exporters give its sizes other names than the scores'. If it does widen them, that is an error.
    """
    for scores, mask in (operands, operands[::-1]):
        own = (1,) * (scores.rank - mask.rank) + mask.shape
        fits = all(a in (1, b) or isinstance(b, Unknown) for a, b in zip(own, scores.shape))
        if fits and scores.rank == len(own) == 4 and own[1] == 1 != scores.shape[1]:
            return list(scores.shape)
    return None


def _element(
    n: Node,
    operands: Sequence[Tensor],
    elements: Sequence[Element],
    dtype: DType,
    body: Body,
    on_sizes: OnSizes | None,
) -> Element:
    def emit() -> Val:
        return body(*(scalar(n.scope, each, x.dtype) for each, x in zip(elements, operands)))

    if all(map(is_number, elements)):
        with n.e.inside(Block()) as block:
            n.e.op("func.return", [emit().value])
        with suppress(RunError), np.errstate(all="ignore"):  # it may be in a branch that never runs
            (found,) = Frame(Run({}, 1)).evaluate(block, [])
            array = np.asarray(found).view(dtype)
            return float(array) if is_float(dtype) else array.item()
    are_sizes = all(isinstance(each, int | Unknown) for each in elements)
    if on_sizes and are_sizes and (found := on_sizes(n.scope, *elements)) is not None:
        return found
    return as_element(n.scope, emit(), dtype)
