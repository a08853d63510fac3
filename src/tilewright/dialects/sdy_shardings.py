"""What Shardy's meshes and shardings mean. They are kept as text, and read here."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from itertools import pairwise

from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import Attribute, DialectAttr, SymbolRef

_NAME, _NUMBER = r'"(?:[^"\\]|\\.)*"', r"[0-9]{1,18}"
_SIZED = rf"({_NAME})=({_NUMBER})"
_AXIS = rf"({_NAME})(?::\(({_NUMBER})\)({_NUMBER}))?"
_SET = rf"\{{(?:{_AXIS},?)*\??\}}"
_MESH = rf"\[(?P<axes>(?:{_SIZED},?)*)\](?:,device_ids=\[(?P<ids>(?:{_NUMBER}\b,?)*)\])?"
_SHARDING = (
    rf"<(?:@(?P<name>[\w$.-]+|{_NAME})|mesh<(?P<mesh>{_MESH})>),"
    rf"\[(?P<dims>(?:{_SET}(?:p{_NUMBER})?,?)*)\]"
    rf"(?:,replicated={_SET})?(?:,unreduced=(?P<unreduced>{_SET}))?>"
)


@dataclass(frozen=True)
class Axis:
    """An axis of a mesh, or a part of one: a digit of each device's position in the mesh."""

    before: int  # the product of the sizes of all that is major to it
    size: int
    name: str = ""


@dataclass(frozen=True)
class Mesh:
    axes: tuple[Axis, ...]
    device_ids: tuple[int, ...]  # the device at each position; empty if they are in order
    op: Operation = field(compare=False)  # that declares it

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)


@dataclass(frozen=True)
class TensorSharding:
    """Priorities only order Shardy's own propagation, so they are not kept."""

    mesh: Mesh
    dims: tuple[tuple[Axis, ...], ...]
    opens: tuple[bool, ...]  # for each dimension, whether it is left to the compiler
    unreduced: tuple[Axis, ...]

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*(axis for axes in self.dims for axis in axes), *self.unreduced)


def _squeezed(text: str) -> str:
    return re.sub(rf"({_NAME})|\s+", r"\1", text)


def _mesh(op: Operation, text: str) -> Mesh:
    if (match := re.fullmatch(_MESH, _squeezed(text))) is None:
        raise op.error(f"has the malformed mesh <{text}>")
    axes: list[Axis] = []
    for name, size in re.findall(_SIZED, match["axes"]):
        if not int(size) or any(axis.name == name for axis in axes):
            raise op.error(f"needs one positive size for axis {name} of its mesh")
        axes.append(Axis(math.prod(axis.size for axis in axes), int(size), name))
    mesh = Mesh(tuple(axes), tuple(map(int, re.findall(_NUMBER, match["ids"] or ""))), op)
    ids = sorted(mesh.device_ids)
    if axes and ids and (len(ids) != mesh.size or ids != list(range(len(ids)))):
        raise op.error(f"needs each number below {mesh.size} once in its device_ids")
    return mesh


def _axes(op: Operation, mesh: Mesh, text: str) -> tuple[Axis, ...]:
    found, named = [], {axis.name: axis for axis in mesh.axes}
    for name, before, size in re.findall(_AXIS, text):
        if (axis := named.get(name)) is None:
            raise op.error(f"names axis {name}, which its mesh lacks")
        if size:
            if not (stop := int(before) * int(size)) or axis.size % stop:
                raise op.error(f"names {name}:({before}){size}, but that axis has size {axis.size}")
            axis = Axis(axis.before * int(before), int(size), name)
        found += [axis] if axis.size > 1 else []
    return tuple(found)


def _sharding(op: Operation, match: re.Match[str]) -> TensorSharding:
    if match["name"]:
        declared = symbols.lookup(op, SymbolRef(match["name"].strip('"')))
        if declared is None or declared.name != "sdy.mesh":
            raise op.error(f"names @{match['name']}, which is no mesh")
        mesh = _mesh(declared, declared.attributes["mesh"].body)
    else:
        mesh = _mesh(op, match["mesh"])
    texts = [each[0] for each in re.finditer(_SET, match["dims"])]
    dims = tuple(_axes(op, mesh, text) for text in texts)
    opens = tuple(text == "{?}" for text in texts)
    sharding = TensorSharding(mesh, dims, opens, _axes(op, mesh, match["unreduced"] or ""))
    axes = sorted(sharding.axes, key=lambda axis: axis.before)
    for major, minor in pairwise(axes):
        if minor.before % (major.before * major.size):
            raise op.error(f"uses axis {minor.name} twice in one sharding")
    return sharding


def each_sharding(op: Operation, attribute: Attribute) -> list[DialectAttr]:
    """The `#sdy.sharding`s in a `#sdy.sharding_per_value`, or the one that the attribute is."""
    if isinstance(attribute, DialectAttr) and attribute.name == "sdy.sharding":
        return [attribute]
    text = _squeezed(getattr(attribute, "body", None) or "")
    if not re.fullmatch(rf"\[(?:{_SHARDING},?)*\]", text):
        raise op.error(f"has malformed shardings: {text}")
    return [DialectAttr("sdy.sharding", match[0][1:-1]) for match in re.finditer(_SHARDING, text)]


def shardings(op: Operation, attribute: Attribute) -> list[TensorSharding]:
    """What an attribute of `op` says. Axes of size 1 are left out."""
    found = []
    for each in each_sharding(op, attribute):
        if (match := re.fullmatch(_SHARDING, f"<{_squeezed(each.body or '')}>")) is None:
            raise op.error(f"has the malformed sharding <{each.body}>")
        found.append(_sharding(op, match))
    return found


def manual_shardings(op: Operation) -> tuple[list[TensorSharding], list[TensorSharding]]:
    """Of a `manual_computation`'s operands and results, with its manual axes alone."""
    names = re.findall(_NAME, op.attributes["manual_axes"].body)

    def manual(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(axis for axis in axes if axis.name in names)

    def side(name: str, count: int) -> list[TensorSharding]:
        if len(given := shardings(op, op.attributes[name])) != count:
            raise op.error(f"needs {count} {name}, but has {len(given)}")
        return [
            TensorSharding(s.mesh, tuple(map(manual, s.dims)), (False,), manual(s.unreduced))
            for s in given
        ]

    return side("in_shardings", len(op.operands)), side("out_shardings", len(op.results))
