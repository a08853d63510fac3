"""The ops of iree_linalg_ext that turn a convolution into matmuls: im2col and Winograd's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dialects import common
from tilewright.dialects.linalg_ext.operands import (
    INS_OUTS,
    RESULTS,
    Label,
    Labelled,
    define_with_outs,
    require_one_element,
)
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DYNAMIC, UNIT, DenseArray
from tilewright.ir.dtypes import Array
from tilewright.ir.types import FloatType
from tilewright.text import fields
from tilewright.text.format import Syntax, mixed, mixed_list
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

# im2col

IM2COL = "iree_linalg_ext.im2col"
BAD_EXTENT = "cannot split an index by a size of {}"

_STRIDED = "strided_offsets"
"""Marks the older `m_offset = [...] * [...] k_offset = [...] * [...]`.

Its offsets are held one after the other in `offsets`, and its two lists of strides in
`output_sizes`. The sizes that the indices are split by then follow from the input's.
"""
_PADS = ("input_pad_low", "input_pad_high", "output_pad_low", "output_pad_high")


def _numbers(op: Operation, name: str, default: Sequence[int] = ()) -> Sequence[int]:
    return op.attributes[name].values if name in op.attributes else default


def _output_sizes(op: Operation) -> list[list[Value | int]]:
    values, lists = iter(op.group("output_sizes")), op.attributes["static_output_sizes"]
    return [[next(values) if n == DYNAMIC else n for n in each.values] for each in lists]


@dataclass(frozen=True)
class Im2col:
    """Where the elements come from. `number` gives an operand in the caller's kind of integer."""

    op: Operation
    number: Callable[[Value | int], Any]
    input_sizes: Sequence[Any]

    def listed(self, slot: str) -> list[Any]:
        return [self.number(item) for item in mixed(self.op, slot)]

    @property
    def reduced_axes(self) -> list[int]:
        """The input's axes behind the coordinates that the K dimensions are split into."""
        batch = _numbers(self.op, "batch_pos")
        axes = [axis for axis in range(len(self.input_sizes)) if axis not in batch]
        return [axes[n] for n in _numbers(self.op, "input_k_perm", range(len(axes)))]

    def _windows(self) -> list[tuple[int, int, int]]:
        return list(zip(*(_numbers(self.op, name) for name in ("m_pos", "strides", "dilations"))))

    def extents(self) -> list[list[Any]]:
        """The sizes that each index is split by, for the batch, then M, then K."""
        if _STRIDED not in self.op.attributes:
            return [[self.number(size) for size in each] for each in _output_sizes(self.op)]
        sizes = self.input_sizes
        kernel = dict(zip(_numbers(self.op, "m_pos"), self.listed("kernel_size")))
        return [
            *([sizes[axis]] for axis in _numbers(self.op, "batch_pos")),
            [(sizes[a] - d * (kernel[a] - 1) - 1 + s) // s for a, s, d in self._windows()],
            [kernel.get(axis, sizes[axis]) for axis in self.reduced_axes],
        ]

    def _indices(self, position: Sequence[Any]) -> list[Any]:
        order = _numbers(self.op, "output_perm", range(len(position)))
        canonical = [position[order.index(n)] for n in range(len(position))]
        batch = len(_numbers(self.op, "batch_pos")) if _STRIDED in self.op.attributes else 0
        moved = (index + offset for index, offset in zip(canonical[batch:], self.listed("offsets")))
        if _STRIDED not in self.op.attributes:
            return list(moved)
        sums = [sum(next(moved) * self.number(s) for s in each) for each in _output_sizes(self.op)]
        return canonical[:batch] + sums

    def source(self, position: Sequence[Any]) -> list[Any]:
        """The position in the input, which may lie in its padding, for one in the output."""
        coordinates: list[Any] = []
        for index, sizes in zip(self._indices(position), self.extents()):
            inner = []
            for size in sizes[:0:-1]:
                inner.append(index % size)
                index = index // size
            coordinates += [index, *inner[::-1]]
        supply = iter(coordinates)
        found = {axis: next(supply) for axis in _numbers(self.op, "batch_pos")}
        corners = [next(supply) for _ in self._windows()]
        found.update(zip(self.reduced_axes, supply))
        for corner, (axis, stride, dilation) in zip(corners, self._windows()):
            found[axis] = corner * stride + found[axis] * dilation
        low = self.listed("input_pad_low") or [0] * len(found)
        return [found[axis] - padding for axis, padding in enumerate(low)]


def _check_im2col(op: Operation) -> None:
    require_one_element(op, op["input"], op["output"], op.optional("pad_value"))
    inputs, outputs = op["input"].shaped.rank, op["output"].shaped.rank
    batch, spatial, channels = (_numbers(op, f"{name}_pos") for name in ("batch", "m", "k"))
    for what, numbers, count in (
        ("batch_pos, m_pos and k_pos together", [*batch, *spatial, *channels], inputs),
        (
            "input_k_perm",
            _numbers(op, "input_k_perm", range(inputs - len(batch))),
            inputs - len(batch),
        ),
        ("output_perm", _numbers(op, "output_perm", range(outputs)), outputs),
    ):
        if sorted(numbers) != list(range(count)):
            raise op.error(f"expects {what} to be a permutation of {count} dimensions")
    for name in ("strides", "dilations"):
        if len(_numbers(op, name)) != len(spatial) or min(_numbers(op, name), default=1) < 1:
            raise op.error(f"expects {len(spatial)} positive {name}")
    common.require_mixed(op, "kernel_size", len(spatial))
    for slot, rank in zip(_PADS, (inputs, inputs, outputs, outputs)):
        is_padded = bool(_numbers(op, f"static_{slot.replace('high', 'low')}"))
        common.require_mixed(op, slot, rank * is_padded)
        if is_padded and not op.group("pad_value"):
            raise op.error("has padding, but no pad_value")
    for padding in op.group("pad_value"):
        common.require_types(op, "a pad_value", [padding], [op["input"].shaped.element])
    lists = [each.values for each in op.attributes["static_output_sizes"]]
    lengths, is_strided = list(map(len, lists)), _STRIDED in op.attributes
    common.require_mixed(op, "offsets", outputs - len(batch) * is_strided)
    if is_strided:
        fits = len(lists) == 2 and sum(lengths) == outputs - len(batch) and bool(spatial)
    else:
        fits = len(lists) == outputs and sum(lengths) == inputs + len(spatial)
    operands = list(itertools.chain(*lists)).count(DYNAMIC)
    if not fits or not all(lengths) or operands != len(op.group("output_sizes")):
        raise op.error("has offsets and sizes that do not fit the ranks of its operands")


def _parse_offsets(p: Parser, state: OpState) -> None:
    def one_list(slot: str) -> DenseArray:
        earlier = state.uses.get(slot, [])
        mixed_list(slot, "list").parse(p, state)
        state.uses[slot] = earlier + state.uses[slot]
        found: DenseArray = state.attributes.pop("list")
        return found

    if p.accept("offsets"):
        p.expect("=")
        state.attributes["static_offsets"] = one_list("offsets")
        p.expect("output_sizes", "=")
        lists = p.enclosed("[]", lambda: one_list("output_sizes"))
    else:
        offsets, lists = list[int](), []
        for name in ("m_offset", "k_offset"):
            p.expect(name, "=")
            offsets += one_list("offsets").values
            lists.append(one_list("output_sizes") if p.accept("*") else DenseArray((1,)))
        state.attributes |= {"static_offsets": DenseArray(tuple(offsets)), _STRIDED: UNIT}
    state.attributes["static_output_sizes"] = tuple(lists)


def _print_offsets(p: Printer, op: Operation) -> str:
    def listed(items: Sequence[Value | int]) -> str:
        return f"[{', '.join(str(x) if isinstance(x, int) else p.value(x) for x in items)}]"

    offsets, lists = mixed(op, "offsets"), _output_sizes(op)
    if _STRIDED not in op.attributes:
        return f" offsets = {listed(offsets)} output_sizes = [{', '.join(map(listed, lists))}]"
    m, k = lists
    return (
        f" m_offset = {listed(offsets[: len(m)])} * {listed(m)}"
        f" k_offset = {listed(offsets[len(m) :])} * {listed(k)}"
    )


def _assigned(*names: str) -> str:
    return " ".join(f"`{name}` `=` ${name}" for name in names)


def _padding(low: str, high: str) -> str:
    return (
        f"(`{low}` `=` mixed(${low}, $static_{low}) `{high}` `=` mixed(${high}, $static_{high})^)?"
    )


define_with_outs(
    IM2COL,
    f"attr-dict {_assigned('strides', 'dilations')} "
    "`kernel_size` `=` mixed($kernel_size, $static_kernel_size) custom(offsets) "
    f"{_assigned('batch_pos', 'm_pos', 'k_pos')} "
    f"({_assigned('input_k_perm')}^)? ({_assigned('output_perm')}^)? "
    f"{_padding(*_PADS[:2])} {_padding(*_PADS[2:])} "
    f"(`pad_value` `(` $pad_value^ `:` type($pad_value) `)`)? {INS_OUTS} {RESULTS}",
    ins="input:shaped",
    outs="output:shaped",
    others=" ".join(f"{slot}*:index" for slot in ("kernel_size", "offsets", "output_sizes", *_PADS))
    + " pad_value?",
    attributes={
        **dict.fromkeys(("strides", "dilations", "batch_pos", "m_pos", "k_pos"), fields.INTEGERS),
        **dict.fromkeys(("static_kernel_size", "static_offsets"), fields.INTEGERS),
        **dict.fromkeys(("input_k_perm", "output_perm"), fields.INTEGERS.maybe()),
        **{f"static_{slot}": fields.INTEGERS.maybe(DenseArray(())) for slot in _PADS},
        "static_output_sizes": fields.array_of(fields.INTEGERS, "array of i64 dense arrays"),
        _STRIDED: fields.UNIT,
    },
    custom={
        "offsets": Syntax(
            _parse_offsets, _print_offsets, ("static_offsets", "static_output_sizes", _STRIDED)
        )
    },
    check=_check_im2col,
    labels=lambda op: [],
)


# Winograd's F(6x6, 3x3)

WINOGRAD_INPUT, WINOGRAD_FILTER, WINOGRAD_OUTPUT = WINOGRAD = tuple(
    f"iree_linalg_ext.winograd.{name}_transform" for name in ("input", "filter", "output")
)
OUTPUT_TILE, KERNEL, TILE = 6, 3, 8
BAD_IMAGE = "the output has size {} along the image, but the input's tiles make {}"

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity


def winograd_matrix(op: Operation) -> Array:
    """The matrix `m` by which the op turns each tile `x` into `m @ x @ m.T`."""
    points = np.array(_POINTS)
    if op.name == WINOGRAD_OUTPUT:
        powers = np.vander(points, OUTPUT_TILE, increasing=True)
        return np.vstack([powers, np.eye(OUTPUT_TILE)[-1]]).T
    # For each point, the polynomial that vanishes at the others. IREE negates the first.
    basis = [np.poly(np.delete(points, n)) * (1 if n else -1) for n in range(len(points))]
    if op.name == WINOGRAD_INPUT:
        return np.vstack([*(np.append(each[::-1], 0) for each in basis), np.poly(points)[::-1]])
    heights = np.array([np.polyval(each, point) for each, point in zip(basis, points)])
    powers = np.vander(points, KERNEL, increasing=True)
    return np.vstack([powers / heights[:, None], np.eye(KERNEL)[-1]])


def _dimensions_name(name: str) -> str:
    return "kernel_dimensions" if name == WINOGRAD_FILTER else "image_dimensions"


def winograd_layout(op: Operation) -> str:
    """A letter for each axis of the image or the filter. One of rank 2 is a single tile."""
    is_last = tuple(op.attributes[_dimensions_name(op.name)].values) == (2, 3)
    if op.name == WINOGRAD_FILTER:
        return "fchw" if is_last else "hwcf"
    return "nchw" if is_last else "nhwc"


def _check_winograd(op: Operation) -> None:
    if [op.attributes[n].value for n in ("output_tile_size", "kernel_size")] != [
        OUTPUT_TILE,
        KERNEL,
    ]:
        raise op.error(f"expects output_tile_size({OUTPUT_TILE}) and kernel_size({KERNEL})")
    name, first = _dimensions_name(op.name), [0, 1] if op.name == WINOGRAD_FILTER else [1, 2]
    if op["input"].shaped.rank != 2 and list(op.attributes[name].values) not in (first, [2, 3]):
        raise op.error(f"expects {name} of {first} or [2, 3]")
    for value in op.operands:
        if not isinstance(value.shaped.element, FloatType):
            raise op.error(f"expects floats, but got {value.type}")


def _winograd_labels(op: Operation) -> list[Labelled]:
    sizes: dict[str, Label] = dict.fromkeys("hw", KERNEL if op.name == WINOGRAD_FILTER else None)
    plain = [sizes.get(letter, letter) for letter in winograd_layout(op)]
    tiles: list[Label] = ["c", "f"] if op.name == WINOGRAD_FILTER else ["n", None, None, "c"]
    if op["input"].shaped.rank == 2:
        plain, tiles = [sizes["h"]] * 2, []
    sides = (plain, [TILE, TILE, *tiles])
    input, output = sides[::-1] if op.name == WINOGRAD_OUTPUT else sides
    return [Labelled("the input", op["input"], input), Labelled("the output", op["output"], output)]


for _name in WINOGRAD:
    _attributes = {"output_tile_size": fields.I64, "kernel_size": fields.I64}
    _attributes[_dimensions_name(_name)] = fields.INTEGERS
    define_with_outs(
        _name,
        f"attr-dict {' '.join(f'`{n}` `(` ${n} `)`' for n in _attributes)} {INS_OUTS} {RESULTS}",
        ins="input:shaped",
        outs="output:shaped",
        attributes=_attributes,
        check=_check_winograd,
        labels=_winograd_labels,
    )
