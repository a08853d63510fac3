"""A program's devices as one grid of ranks, on which all its meshes and groups lie.

A rank's number is its position in the mesh. Each mesh cuts that number into digits, and the grid
has an axis for each digit that all the cuts together leave.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tilewright.dialects import func, sdy
from tilewright.dialects.sdy_shardings import (
    Axis,
    Mesh,
    TensorSharding,
    manual_shardings,
    shardings,
)
from tilewright.dialects.shard.layout import Grid
from tilewright.dialects.stablehlo.collectives import AMONG_DEVICES, Numbering, numbering, table
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation
from tilewright.ir.attributes import Attribute

SHARDING = "sdy.sharding"
IDS = ("stablehlo.replica_id", "stablehlo.partition_id")

Groups = list[list[int]]


@dataclass(frozen=True)
class Devices:
    """As they are seen from one place in the program."""

    name: str
    origin: Operation  # what says how many there are
    replicas: int
    partitions: int
    cuts: tuple[int, ...]  # from 1 up to the number of ranks; each divides the next
    is_manual: bool  # whether ops work on one rank's own tensors
    device_ids: tuple[int, ...] = ()  # each rank's partition, unless that is its own number

    @property
    def count(self) -> int:
        return self.replicas * self.partitions

    @property
    def grid(self) -> Grid:
        return Grid(self.name, tuple(b // a for a, b in pairwise(self.cuts)))

    def cut(self, axes: Iterable[Axis]) -> Devices:
        """With these among the grid's axes, if they nest with those that it has."""
        cuts = sorted({*self.cuts, *(n for a in axes for n in (a.before, a.before * a.size))})
        nests = cuts[-1] == self.count and all(b % a == 0 for a, b in pairwise(cuts))
        return replace(self, cuts=tuple(cuts)) if nests else self

    def has(self, axes: Iterable[Axis]) -> bool:
        return all(a.before in self.cuts and a.before * a.size in self.cuts for a in axes)

    def grid_axes(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        ranges = (range(*map(self.cuts.index, (a.before, a.before * a.size))) for a in axes)
        return tuple(axis for each in ranges for axis in each)

    def inside(self, mesh: Mesh) -> Devices:
        return replace(self, is_manual=True, device_ids=mesh.device_ids)

    def groups(self, op: Operation) -> Groups:
        """The ranks in each group of a collective, or in each of its pairs."""
        kind, replicas, partitions = numbering(op), range(self.replicas), range(self.partitions)
        counts = {Numbering.PARTITIONS: self.partitions, Numbering.DEVICES: self.count}
        rows = table(op, counts.get(kind, self.replicas))
        match kind:
            case Numbering.REPLICAS:
                rows = [[r * self.partitions + p for r in row] for row in rows for p in partitions]
            case Numbering.PARTITIONS:
                rows = [[r * self.partitions + p for p in row] for row in rows for r in replicas]
            case Numbering.REPLICAS_WITH_PARTITIONS:
                rows = [[r * self.partitions + p for p in partitions for r in row] for row in rows]
        ranks = {device: rank for rank, device in enumerate(self.device_ids)}
        return [[ranks.get(device, device) for device in row] for row in rows]

    def digits(self, group: Sequence[int]) -> list[Axis]:
        """The axes along which a group runs, if it is a regular one."""
        found: list[Axis] = []
        while len(group) > 1:
            stride = group[1] - group[0]
            size = next((i for i, n in enumerate(group) if n != group[0] + i * stride), len(group))
            if stride < 1 or self.count % (stride * size):
                return []
            found.insert(0, Axis(self.count // (stride * size), size))
            group = group[::size]
        return found

    def axes_along(self, groups: Groups) -> tuple[int, ...] | None:
        """The grid axes whose groups these are, each in this order."""
        if not groups or not self.has(digits := self.digits(groups[0])):
            return None
        axes, grid = self.grid_axes(digits), self.grid
        is_all = sum(map(len, groups)) == self.count
        return axes if is_all and all(grid.group(g[0], axes) == g for g in groups) else None


def is_manual(op: Operation) -> bool:
    return op.name == "sdy.manual_computation" and not sdy.is_on_one_device(op)


def mesh_of(manual: Operation) -> Mesh:
    first, *rest = (sharding.mesh for side in manual_shardings(manual) for sharding in side)
    meshes = [mesh for mesh in (first, *rest) if mesh.axes]
    if len(set(meshes)) != 1:
        raise manual.error("needs one mesh for all its shardings")
    return meshes[0]


def stated(function: Operation, side: str) -> dict[int, Attribute]:
    """The shardings in a function's `arg_attrs` or `res_attrs`, by position."""
    entries = (dict(each.entries) for each in function.attributes.get(side, ()))
    return {n: entry[SHARDING] for n, entry in enumerate(entries) if SHARDING in entry}


def _shardings(op: Operation) -> Iterator[TensorSharding]:
    if op.name in func.FUNCTIONS:
        for side in "arg_attrs", "res_attrs":
            yield from (s for each in stated(op, side).values() for s in shardings(op, each))
    elif op.name.startswith("sdy.") and "sharding" in op.attributes:
        yield from shardings(op, op.attributes["sharding"])
    elif is_manual(op):
        yield from (sharding for side in manual_shardings(op) for sharding in side)


def _declared(module: Operation, what: str) -> int | None:
    count = getattr(module.attributes.get(f"mhlo.num_{what}"), "value", None)
    return count if isinstance(count, int) and count > 0 else None


def _of_meshes(module: Operation, used: Sequence[TensorSharding]) -> Devices:
    first = used[0].mesh
    for mesh in (sharding.mesh for sharding in used):
        if mesh.size != first.size:
            raise mesh.op.error(f"has a mesh of {mesh.size} devices, but another has {first.size}")
    if (replicas := _declared(module, "replicas") or 1) > 1:
        raise first.op.error(f"has a mesh in each of {replicas} replicas", UnsupportedError)
    name = first.op.attributes["sym_name"] if first.op.name == "sdy.mesh" else "mesh"
    devices = Devices(name, first.op, 1, first.size, (1, first.size), is_manual=False)
    for op in filter(is_manual, module.walk()):
        axes = [axis for sharding in _shardings(op) for axis in sharding.axes]
        if not (devices := devices.cut(axes)).has(axes):
            message = "has axes that do not nest with those of an earlier one's mesh"
            raise op.error(message, UnsupportedError)
    for sharding in used:
        devices = devices.cut(sharding.mesh.axes).cut(sharding.axes)
    return devices


def _of_collectives(module: Operation, ops: Sequence[Operation]) -> Devices:
    """Where the module does not say how many devices it has, it has as many as it names."""
    named = dict.fromkeys(Numbering, 1)
    for op in (op for op in ops if op.name in AMONG_DEVICES):
        named[numbering(op)] = max(named[numbering(op)], *(max(r) + 1 for r in table(op)), 1)
    replicas = _declared(module, "replicas") or max(
        named[Numbering.REPLICAS], named[Numbering.REPLICAS_WITH_PARTITIONS]
    )
    partitions = _declared(module, "partitions") or max(
        named[Numbering.PARTITIONS], math.ceil(named[Numbering.DEVICES] / replicas)
    )
    cuts = tuple(sorted({1, replicas, replicas * partitions}))
    return Devices("devices", ops[0], replicas, partitions, cuts, is_manual=True)


def named_devices(op: Operation) -> Devices:
    """Those that one collective or id implies, where the program is lowered for one device."""
    return _of_collectives([op, *op.ancestors()][-1], [op])


def devices_of(module: Operation) -> Devices:
    """For a module whose calls are inlined.

    A program that names one device at most has no grid, and any number of ranks can run it.
    """
    ops = list(module.walk())
    talking = [op for op in ops if op.name in AMONG_DEVICES or op.name in IDS]
    if used := [sharding for op in ops for sharding in _shardings(op) if sharding.mesh.size > 1]:
        devices = _of_meshes(module, used)
    elif not talking or (devices := _of_collectives(module, talking)).count == 1:
        return Devices("", module, 1, 1, (1,), is_manual=False)
    for op in talking:
        if op.name in AMONG_DEVICES and op.name != "stablehlo.collective_permute":
            manual = next(filter(is_manual, op.ancestors()), None)
            groups = (devices.inside(mesh_of(manual)) if manual else devices).groups(op)
            devices = devices.cut(devices.digits(sorted(groups[0])))
    taken = {op.attributes.get("sym_name") for op in module.children() if op.name != "sdy.mesh"}
    while devices.name in taken:
        devices = replace(devices, name=devices.name + "_")
    return devices
