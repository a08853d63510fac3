"""A layout as plain text, in the formats that Triton prints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from tilewright.errors import ArgumentError
from tilewright.layout import f2
from tilewright.layout.axes import Axes

_MOST_ENTRIES = 1 << 20

_Bases = Mapping[str, Sequence[Sequence[int]]]


def listing(bases: _Bases, outs: Axes) -> str:
    if not bases:
        return f"\n(empty layout with out-dims {outs})" if outs else "\n(empty layout)"
    lines = [""]
    for name, vectors in bases.items():
        entries = [f"{name}={1 << k} -> ({', '.join(map(str, v))})" for k, v in enumerate(vectors)]
        lines.append(" - " + ("\n   ".join(entries) or f"{name} is a size 1 dimension"))
    return "\n".join([*lines, f"where out dims are: {outs}"])


def distributed(bases: _Bases, shape: Sequence[int], hardware_view: bool) -> str:
    inputs = ("register", "lane", "warp", "block")
    elements, (registers, lanes, warps, blocks) = _elements(bases, shape, inputs)
    if hardware_view:
        lines = []
        for warp in range(blocks * warps):
            if blocks > 1 and warp % warps == 0:
                lines.append(f"Block{warp // warps}:")
            lines.append(f"Warp{warp % warps}:")
            held = elements[warp * lanes * registers : (warp + 1) * lanes * registers]
            for register in range(registers):
                lines.append(", ".join(_point(e, shape, ",") for e in held[register::registers]))
        return "\n".join(lines) + "\n"

    def label(block: int, thread: int, register: int) -> str:
        return (f"B{block}:" if blocks > 1 else "") + f"T{thread}:{register}"

    threads = lanes * warps
    width = len(label(blocks - 1, threads - 1, registers - 1))
    owners: list[list[str]] = [[] for _ in range(prod(shape))]
    for slot, element in enumerate(elements):
        thread, register = divmod(slot, registers)
        owners[element].append(label(*divmod(thread, threads), register).rjust(width))
    return _nested(["|".join(labels) for labels in owners], shape, ", ")


def shared(bases: _Bases, shape: Sequence[int], hardware_view: bool) -> str:
    elements, (_, blocks) = _elements(bases, shape, ("offset", "block"))
    count = prod(shape)
    if len(elements) < count:
        raise ArgumentError(f"the layout has {len(elements)} offsets for {count} elements")
    if not hardware_view:
        return _nested([_point(e, shape, ":") for e in elements[:count]], shape, ",")
    lines = []
    offsets = count // blocks
    for block in range(blocks):
        lines.append(f"Block: {block}:")
        for offset in range(offsets):
            lines.append(f"Offset: {offset} -> {_point(elements[block * offsets + offset], shape)}")
    return "\n".join(lines) + "\n"


def _elements(
    bases: _Bases, shape: Sequence[int], inputs: Sequence[str]
) -> tuple[list[int], list[int]]:
    """The row-major element for every value of `inputs`, first fastest; and the inputs' sizes."""
    if others := [name for name in bases if name not in inputs]:
        raise ArgumentError(f"this view needs the inputs {list(inputs)}, but there are {others}")
    sizes = [1 << len(bases.get(name, ())) for name in inputs]
    if (entries := max(prod(sizes), prod(shape))) > _MOST_ENTRIES:
        raise ArgumentError(
            f"{entries:,} entries are too many to print; take a slice with resize_in_dim() and "
            f"resize_out_dim()"
        )
    strides = [prod(shape[dim + 1 :]) for dim in range(len(shape))]
    vectors = [vector for name in inputs for vector in bases.get(name, ())]
    return f2.table(sum(x * s for x, s in zip(v, strides)) for v in vectors), sizes


def _point(element: int, shape: Sequence[int], separator: str = ",") -> str:
    coordinates = []
    for size in reversed(shape):
        element, value = divmod(element, size)
        coordinates.append(str(value).rjust(len(str(size))))
    return "(" + separator.join(reversed(coordinates)) + ")"


def _nested(cells: Sequence[str], shape: Sequence[int], separator: str) -> str:
    """One line for each row, with a bracket for each dimension that starts or ends there."""
    width = shape[-1] if shape else 1
    spans = [prod(shape[dim:]) for dim in range(len(shape))]
    lines = []
    for start in range(0, len(cells), width):
        opened = "[" * sum(start % span == 0 for span in spans)
        closed = "]" * sum((start + width) % span == 0 for span in spans)
        lines.append(
            opened.ljust(len(shape)) + separator.join(cells[start : start + width]) + closed
        )
    return "\n".join(lines) + "\n"
