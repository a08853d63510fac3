"""StableHLO's dot products and convolutions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilewright.dialects.stablehlo import attributes, rules
from tilewright.dialects.stablehlo.attributes import (
    INTEGERS,
    DotAxes,
    enumeration,
    integer,
    integers,
    others,
)
from tilewright.dialects.stablehlo.rules import Size, agree, dilated, per_axis, require
from tilewright.dialects.stablehlo.syntax import declare, take_word
from tilewright.ir import Operation
from tilewright.ir.attributes import Attribute, DenseArray, DenseElements, DialectAttr
from tilewright.ir.types import I1, I64, TensorType
from tilewright.text import fields
from tilewright.text.format import Syntax
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_PRECISION = enumeration("precision", "DEFAULT HIGH HIGHEST")
_PRECISIONS = replace(
    fields.array_of(_PRECISION, "array of precisions").maybe(),
    parse=lambda p: tuple(p.enclosed("[]", lambda: _PRECISION.parse(p))),
    print=lambda p, value: f"[{', '.join(_PRECISION.print(p, each) for each in value)}]",
)


def _parse_axes(p: Parser, state: OpState) -> None:
    found = []
    for word in ("batching_dims", "contracting_dims"):
        if take_word(p, word):
            found.append(INTEGERS.parse(p).values)
            p.expect("x")
            found.append(INTEGERS.parse(p).values)
        else:
            found += [(), ()]
    state.attributes["dot_dimension_numbers"] = DotAxes(*found).attribute()


def _print_axes(p: Printer, op: Operation) -> str:
    a, b, c, d = map(list, DotAxes.of(op))
    return f"{f', batching_dims = {a} x {b}' if a else ''}, contracting_dims = {c} x {d}"


def _require_numbers(op: Operation) -> None:
    for value in (*op.operands, op.result):
        rules.require_kind(op, value, rules.ALL)


def _verify_dot(op: Operation) -> None:
    axes, (lhs, rhs) = DotAxes.of(op), (value.shaped.shape for value in op.operands)
    left, right = axes.lhs_batch + axes.lhs_summed, axes.rhs_batch + axes.rhs_summed
    _require_numbers(op)
    rules.require_axes(op, "the dims of the left operand", left, len(lhs))
    rules.require_axes(op, "the dims of the right operand", right, len(rhs))
    for role, i, j in ("batching", *axes[:2]), ("contracting", *axes[2:]):
        a, b = [lhs[axis] for axis in i], [rhs[axis] for axis in j]
        is_paired = len(a) == len(b) and all(map(agree, a, b))
        require(op, is_paired, f"has {role} dims of sizes {a} and {b}")
    shape = [lhs[axis] for axis in (*axes.lhs_batch, *others(len(lhs), left))]
    rules.expect(op, op.result, shape + [rhs[axis] for axis in others(len(rhs), right)])


declare("dot", 2, _verify_dot, {"precision_config": _PRECISIONS}, words="precision")
declare(
    "dot_general",
    2,
    _verify_dot,
    {
        "precision_config": _PRECISIONS,
        "algorithm": attributes.ALGORITHM.maybe(),
        "dot_dimension_numbers": attributes.DOT,
    },
    words="precision algorithm",
    parts=[Syntax(_parse_axes, _print_axes, ("dot_dimension_numbers",))],
)

_WINDOW = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}


def _window_entry(p: Parser, word: str) -> Attribute:
    def pair() -> list[int]:
        start, found = p.start, p.enclosed("[]", p.size)
        if len(found) != 2:
            raise p.error("expected a low and a high padding", start)
        return found

    def flag() -> bool:
        return p.advance() == "true" if p.token in ("true", "false") else bool(p.integer())

    if word == "pad":
        pairs = np.array(p.enclosed("[]", pair), np.int64).reshape(-1, 2)
        return DenseElements(TensorType(pairs.shape, I64), pairs)
    return DenseArray(tuple(p.enclosed("[]", flag)), I1) if word == "reverse" else INTEGERS.parse(p)


def _parse_window(p: Parser, state: OpState) -> None:
    def entry() -> None:
        if p.token not in _WINDOW:
            raise p.expected(f"one of {', '.join(_WINDOW)}")
        word = p.advance()
        p.expect("=")
        state.attributes[_WINDOW[word]] = _window_entry(p, word)

    p.expect("dim_numbers", "=")
    start = p.start
    for mark in ("x", "->", ","):
        p.enclosed("[]", p.advance)
        end = p.previous_end
        p.expect(mark)
    body = p.located(start, lambda: attributes.respelled_layouts(p.text[start:end]))
    state.attributes["dimension_numbers"] = DialectAttr("stablehlo.conv", body)
    p.expect("window", "=")
    p.enclosed("{}", entry)


def _print_window(p: Printer, op: Operation) -> str:
    def shown(word: str) -> str:
        found = integers(op, _WINDOW[word])
        if word == "pad":
            return str([list(pair) for pair in zip(found[::2], found[1::2])])
        return str([bool(n) if word == "reverse" else n for n in found]).lower()

    given = (f"{word} = {shown(word)}" for word, name in _WINDOW.items() if name in op.attributes)
    layouts = op.attributes["dimension_numbers"].body
    return f" dim_numbers = {layouts}, window = {{{', '.join(given)}}}"


def _verify_convolution(op: Operation) -> None:
    (image, kernel, result), layouts = (*op.operands[:2], op.result), attributes.layouts(op)
    rank = len(layouts[0].spatial)
    _require_numbers(op)
    rules.expect_indices(op, op.operands[2:], rank, 2)
    sizes = []
    for value, layout in zip((image, kernel, result), layouts):
        require(op, len(layout.spatial) == rank, "has layouts of different ranks")
        rules.expect(op, value, [None] * (rank + 2))
        sizes.append([value.shaped.shape[n] for n in (*layout[:2], *layout.spatial)])
    (batch, features, *pixels), (outputs, inputs, *taps), _ = sizes
    by_feature, by_batch = integer(op, "feature_group_count"), integer(op, "batch_group_count")
    require(op, min(by_feature, by_batch) == 1, "needs group counts from 1 up, of which one is 1")
    for size, groups in (batch, by_batch), (features, by_feature), (outputs, by_feature * by_batch):
        require(op, not (size or 0) % groups, f"cannot split size {size} into {groups} groups")
    each = features and features // by_feature
    require(
        op, agree(each, inputs), f"has {each} input features a group, but a kernel for {inputs}"
    )
    per_axis(op, "window_reversal", rank)
    padding = per_axis(op, "padding", 2 * rank, default=0)
    steps = (
        per_axis(op, _WINDOW[word], rank, 1) for word in ("stride", "lhs_dilate", "rhs_dilate")
    )
    shape: list[Size] = [None] * (rank + 2)
    shape[layouts[2].batch], shape[layouts[2].feature] = batch and batch // by_batch, outputs
    for n, (stride, spread, gap) in enumerate(zip(*steps) if len(op.operands) == 2 else ()):
        size, window = dilated(pixels[n], spread), dilated(taps[n], gap)
        margin = sum(padding[2 * n : 2 * n + 2])
        shape[layouts[2].spatial[n]] = rules.window_count(size, margin, window, stride)
    rules.expect(op, result, shape)


_CONVOLUTION = {
    **dict.fromkeys(_WINDOW.values(), INTEGERS.maybe()),
    "dimension_numbers": attributes.LAYOUTS,
    "feature_group_count": fields.I64,
    "batch_group_count": fields.I64,
    "precision_config": _PRECISIONS,
}
declare(
    "convolution",
    2,
    _verify_convolution,
    _CONVOLUTION,
    head="`(` $inputs `)`",
    parts=[Syntax(_parse_window, _print_window, ("dimension_numbers", *_WINDOW.values()))],
)
declare("dynamic_conv", 3, _verify_convolution, _CONVOLUTION, types=None)
