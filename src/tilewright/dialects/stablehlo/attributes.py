"""StableHLO's attributes. They are kept as text, and read here into plain values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tilewright.errors import ParseError
from tilewright.ir import Operation
from tilewright.ir.attributes import Attribute, DenseArray, DenseElements, DialectAttr
from tilewright.ir.types import IntegerType
from tilewright.text import fields
from tilewright.text.attribute_parser import RESPELLINGS
from tilewright.text.fields import TextField
from tilewright.text.parser import Parser

Axes = tuple[int, ...]

_MOST_INTEGERS = 4096  # in one attribute; a splat could stand for any number of them
_NUMBER = r"-?[0-9]{1,19}"
_LIST = rf"\[\s*(?:{_NUMBER}(?:\s*,\s*{_NUMBER})*\s*)?\]"
_ENTRY = re.compile(rf"\s*(\w+)\s*=\s*({_NUMBER}|{_LIST})\s*(?:,|$)\s*")
_LAYOUTS = re.compile(r"\s*\[([\w,\s]*)\]\s*x\s*\[([\w,\s]*)\]\s*->\s*\[([\w,\s]*)\]\s*")


def _are_integers(value: Attribute) -> bool:
    """Releases before 2024 have a dense tensor where later ones have an array."""
    if isinstance(value, DenseElements):
        return isinstance(value.type.element, IntegerType) and value.data.size <= _MOST_INTEGERS
    return isinstance(value, DenseArray) and isinstance(value.element, IntegerType)


def _listed(value: Attribute) -> Axes:
    return tuple(map(int, value.values if isinstance(value, DenseArray) else value.data.flat))


INTEGERS = replace(fields.INTEGERS, accepts=_are_integers, print=lambda _, x: str(list(_listed(x))))


def integers(op: Operation, name: str, default: Sequence[int] = ()) -> Axes:
    """A table, such as `padding`, is given row by row."""
    return _listed(op.attributes[name]) if name in op.attributes else tuple(default)


def integer(op: Operation, name: str, default: int = 0) -> int:
    return int(op.attributes[name].value) if name in op.attributes else default


def enumeration(kind: str, cases: str, dialect: str = "stablehlo") -> TextField:
    """`#stablehlo<kind CASE>`, which a custom form writes as the bare word."""
    known = cases.split()

    def accepts(value: Attribute) -> bool:
        is_ours = isinstance(value, DialectAttr) and value.name == dialect
        return is_ours and (value.body or "").split() in [[kind, case] for case in known]

    def parse(p: Parser) -> Attribute:
        if p.token not in known:
            raise p.expected(f"one of {', '.join(known)}")
        return DialectAttr(dialect, f"{kind} {p.advance()}")

    return TextField(
        f"#{dialect}<{kind} ...> of {', '.join(known)}",
        accepts,
        parse=parse,
        print=lambda _, value: str(value.body.split()[1]),
    )


def case(op: Operation, name: str) -> str:
    """The word of an enumeration, or "" where the op has none."""
    return str(op.attributes[name].body.split()[1]) if name in op.attributes else ""


def _named(name: str) -> TextField:
    def accepts(value: Attribute) -> bool:
        return isinstance(value, DialectAttr) and value.name == name and value.body is not None

    return TextField(f"#{name}<...>", accepts)


@lru_cache(maxsize=1024)
def _entries(body: str) -> dict[str, Axes | int]:
    found: dict[str, Axes | int] = {}
    position, body = 0, body.strip()
    while position < len(body):
        if not (match := _ENTRY.match(body, position)) or match[1] in found:
            raise ParseError(f"expected a new `name = value`, but found '{body[position:][:40]}'")
        numbers = tuple(map(int, re.findall(_NUMBER, match[2])))
        found[match[1]], position = numbers if "[" in match[2] else numbers[0], match.end()
    return found


def _spelled(entries: Mapping[str, Axes | int]) -> str:
    shown = {key: x if isinstance(x, int) else list(x) for key, x in entries.items() if x}
    return ", ".join(f"{key} = {value}" for key, value in shown.items())


def _record(name: str, keys: Sequence[str]) -> TextField:
    """`#name<key = [1, 2], ...>`. A key that ends in `_dim` has one number."""

    def respell(body: str) -> str:
        entries = _entries(body)
        for key, value in entries.items():
            if key not in keys or key.endswith("_dim") != isinstance(value, int):
                raise ParseError(f"#{name} has no such '{key}'; it has: {', '.join(keys)}")
        return _spelled({key: entries[key] for key in keys if key in entries})

    RESPELLINGS[name] = respell
    return _named(name)


def _lists(attribute: DialectAttr, keys: Sequence[str]) -> list[Axes]:
    found = (_entries(attribute.body or "").get(key, ()) for key in keys)
    return [value if isinstance(value, tuple) else (value,) for value in found]


_DOT = [f"{x}_{role}_dimensions" for role in ("batching", "contracting") for x in ("lhs", "rhs")]
_GATHER = """offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims
    start_index_map index_vector_dim"""
_SCATTER = """update_window_dims inserted_window_dims input_batching_dims
    scatter_indices_batching_dims scatter_dims_to_operand_dims index_vector_dim"""
DOT = _record("stablehlo.dot", _DOT)
GATHER = _record("stablehlo.gather", _GATHER.split())
SCATTER = _record("stablehlo.scatter", _SCATTER.split())


class DotAxes(NamedTuple):
    lhs_batch: Axes
    rhs_batch: Axes
    lhs_summed: Axes
    rhs_summed: Axes

    @staticmethod
    def of(op: Operation) -> DotAxes:
        if op.name == "stablehlo.dot":
            return DotAxes((), (), (op.operands[0].shaped.rank - 1,), (0,))
        return DotAxes(*_lists(op.attributes["dot_dimension_numbers"], _DOT))

    def attribute(self) -> DialectAttr:
        return DialectAttr("stablehlo.dot", _spelled(dict(zip(_DOT, self))))


class SliceAxes(NamedTuple):
    """Of a gather or a scatter, which moves slices of a table at places that indices give."""

    window: Axes  # of the slices: those that run along the table
    collapsed: Axes  # of the table: those that the slices lack
    table_batch: Axes  # of the table: those that run with `index_batch`
    index_batch: Axes
    indexed: Axes  # of the table: the axis that each number of an index is for
    vector: int  # of the indices: the axis that lists those numbers, or else their rank

    @staticmethod
    def of(op: Operation) -> SliceAxes:
        if op.name == "stablehlo.scatter":
            found = _lists(op.attributes["scatter_dimension_numbers"], _SCATTER.split())
        else:
            found = _lists(op.attributes["dimension_numbers"], _GATHER.split())
        return SliceAxes._make([*found[:-1], sum(found[-1])])

    def spanned(self, rank: int) -> list[int]:
        """The axes of the table that `window` runs along."""
        return others(rank, self.collapsed + self.table_batch)


class Layout(NamedTuple):
    """The axes of one of a convolution's tensors. A kernel has its outputs in place of a batch."""

    batch: int
    feature: int
    spatial: Axes


@lru_cache(maxsize=1024)
def _layouts(body: str) -> tuple[Layout, ...]:
    if not (match := _LAYOUTS.fullmatch(body)):
        raise ParseError("expected three layouts, as in [b, 0, f]x[0, i, o]->[b, 0, f]")
    found = []
    for text, letters in zip(match.groups(), ("bf", "oi", "bf")):
        labels = [label.strip() for label in text.split(",")]
        wanted = [*letters, *map(str, range(len(labels) - 2))]
        if sorted(labels) != sorted(wanted):
            raise ParseError(f"expected each of {', '.join(wanted)} once in [{text}]")
        batch, feature, *spatial = map(labels.index, wanted)
        found.append(Layout(batch, feature, tuple(spatial)))
    return tuple(found)


def layouts(op: Operation) -> tuple[Layout, ...]:
    """Of a convolution's input, kernel and result."""
    return _layouts(op.attributes["dimension_numbers"].body)


def respelled_layouts(body: str) -> str:
    _layouts(body)
    return "".join(body.split()).replace(",", ", ")


RESPELLINGS["stablehlo.conv"] = respelled_layouts
LAYOUTS = _named("stablehlo.conv")
ALGORITHM = replace(
    _named("stablehlo.dot_algorithm"),
    parse=lambda p: DialectAttr("stablehlo.dot_algorithm", p.bracketed_text()),
    print=lambda _, value: f"<{value.body}>",
)


def others(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]
