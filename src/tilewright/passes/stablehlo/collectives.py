"""Rules for StableHLO's collectives, and for a device's own number.

Groups that run along axes of the grid take the shard dialect's collectives. Any others stack
their tensors as the rows of one large tensor, from which each rank fetches what it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.affine import AffineMap
from tilewright.build.elementwise import each, transpose
from tilewright.build.generics import compute
from tilewright.build.shapes import extract, regroup, replaced
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Index
from tilewright.dialects.shard.collectives import reduction_attribute
from tilewright.dialects.shard.layout import Grid
from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.collectives import (
    AMONG_DEVICES,
    TRANSFERS,
    dimension,
    verify_collective,
)
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT, DenseArray, IntegerAttr
from tilewright.ir.types import I32, ComplexType, IntegerType
from tilewright.passes.stablehlo import ranks
from tilewright.passes.stablehlo.devices import IDS, Devices, Groups, named_devices
from tilewright.passes.stablehlo.listed import listing
from tilewright.passes.stablehlo.lowering import Lowering, lowers, unsupported
from tilewright.passes.stablehlo.shapes import widened

_BITWISE = {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
_ON_NUMBERS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min", **_BITWISE}
_ON_BOOLEANS = _BITWISE | {
    **dict.fromkeys(("add", "maximum"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum"), "bitwise_and"),
}
_OUTSIDE = "differs between devices, so with shardings it must be in a manual computation"


def _devices(e: Lowering, op: Operation) -> Devices:
    return e.devices or named_devices(op)


@lowers(" ".join(IDS))
def _own_number(e: Lowering, op: Operation) -> Value:
    devices, is_replica = _devices(e, op), op.name == "stablehlo.replica_id"
    number: Index = 0
    if (devices.replicas if is_replica else devices.partitions) > 1:
        _require_own_code(e, op)
        if devices.device_ids:
            number = ranks.own_entry(e, devices.grid, devices.device_ids)
        else:
            rank = ranks.position(e, devices.grid)
            number = rank // devices.partitions if is_replica else rank % devices.partitions
    return listing(e, [e.like(number).to(I32)])


def _require_own_code(e: Lowering, op: Operation) -> None:
    if e.devices is None:
        raise ranks.needed(op)
    if not e.devices.is_manual:
        raise unsupported(op, _OUTSIDE)


@lowers(" ".join(TRANSFERS))
def _transfer(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    raise unsupported(op, "talks to other devices or to a host, which is not supported")


@dataclass(frozen=True)
class _Collective:
    e: Lowering
    op: Operation
    devices: Devices
    groups: Groups

    @property
    def grid(self) -> Grid:
        return self.devices.grid

    @property
    def axes(self) -> tuple[int, ...] | None:
        return self.devices.axes_along(self.groups)

    def own(self, entry: Callable[[int, int], int]) -> Index:
        """`entry` takes the number of a rank's group, and the rank's position in it."""
        found = {r: entry(g, p) for g, group in enumerate(self.groups) for p, r in enumerate(group)}
        return ranks.own_entry(self.e, self.grid, [found[rank] for rank in sorted(found)])

    def stacked(self, x: Value, divided: int | None = None) -> Value:
        """A row for each member of the group, with this rank's share of `divided`."""
        e, sizes, count = self.e, sizes_of(self.e, x), max(map(len, self.groups))
        row, starts = regroup(e, x, [1, *sizes], sizes), list[Index]([0] * len(sizes))
        if (axes := self.axes) is not None and divided is None:
            return ranks.collective(e, self.grid, "all_gather", row, axes, gather_axis=0)
        held = [self.own(lambda group, position: group * count + position), *starts]
        if divided is not None:
            sizes[divided] = sizes[divided] // count
            starts[divided] = self.own(lambda _, position: position) * sizes[divided]
        wanted = [self.own(lambda group, _: group * count), *starts]
        return ranks.exchanged(e, self.grid, row, held, wanted, [count, *sizes])

    def joined(self, stack: Value, dim: int) -> Value:
        count, *sizes = sizes_of(self.e, stack)
        order = [*range(1, dim + 1), 0, *range(dim + 1, len(sizes) + 1)]
        old, new = replaced(sizes, dim, count, sizes[dim]), replaced(sizes, dim, count * sizes[dim])
        return regroup(self.e, transpose(self.e, stack, order), new, old)

    def folded(self, stack: Value) -> Value:
        """Every member combines the rows in the same order, and so gets the same bits."""
        e, step = self.e, self.e.scalars(self.op.body)
        (_, *sizes), rank = sizes_of(e, stack), stack.shaped.rank
        others, zeros = self.own(lambda group, _: len(self.groups[group]) - 1), [0] * len(sizes)
        first = regroup(e, extract(e, stack, [0, *zeros], [1, *sizes]), sizes, [1, *sizes])
        rest = extract(e, stack, [1, *zeros], [others, *sizes])
        maps = [AffineMap.identity(rank), AffineMap.of_dims(rank, range(1, rank))]
        return compute(e, [rest], first, lambda x, total: step(total, x)[0], maps)

    def fetched(self, x: Value, sources: dict[int, int]) -> Value:
        """The tensor of the rank's source, or zeros if it has none."""
        e, sizes, count = self.e, sizes_of(self.e, x), self.devices.count
        source = ranks.own_entry(e, self.grid, [sources.get(rank, count) for rank in range(count)])
        held, wanted = ([row, *[0] * len(sizes)] for row in (ranks.position(e, self.grid), source))
        row = regroup(e, x, [1, *sizes], sizes)
        return regroup(e, ranks.exchanged(e, self.grid, row, held, wanted, [1, *sizes]), sizes)


def _all_gather(c: _Collective, x: Value) -> Value:
    dim = dimension(c.op, "all_gather_dim")
    if (axes := c.axes) is None:
        return c.joined(c.stacked(x), dim)
    return ranks.collective(c.e, c.grid, "all_gather", x, axes, gather_axis=dim)


def _all_to_all(c: _Collective, x: Value) -> Value:
    split, concat = (dimension(c.op, f"{name}_dimension") for name in ("split", "concat"))
    if (axes := c.axes) is None:
        return c.joined(c.stacked(x, split), concat)
    return ranks.collective(
        c.e, c.grid, "all_to_all", x, axes, split_axis=split, concat_axis=concat
    )


def _kind(op: Operation) -> str | None:
    """The shard dialect's name for the reduction that the op's body spells."""
    body = op.body
    ops = [inner for inner in body.without_terminator() if not inner.name.startswith("sdy.")]
    given = body.terminator.operands[0]
    while hint := given.made_by("sdy.sharding_constraint"):
        given = hint.operands[0]
    if ops != [given.op] or set(ops[0].operands) != set(body.arguments):
        return None
    name, kind = ops[0].name.removeprefix("stablehlo."), rules.kind_of(given.shaped.element)
    return {"b": _ON_BOOLEANS, "c": {"add": "sum"}}.get(kind, _ON_NUMBERS).get(name)


def _reduce(c: _Collective, x: Value) -> Value:
    e, kind, element = c.e, _kind(c.op), x.shaped.element
    dim = dimension(c.op, "scatter_dimension") if "scatter" in c.op.name else None
    axes = c.devices.axes_along(list(map(sorted, c.groups))) if dim is None else c.axes
    if kind is None or axes is None:
        return c.folded(c.stacked(x, dim))

    def reduced(x: Value) -> Value:
        name, more = (
            ("all_reduce", {}) if dim is None else ("reduce_scatter", {"scatter_axis": dim})
        )
        return ranks.collective(
            e, c.grid, name, x, axes, reduction=reduction_attribute(kind), **more
        )

    if isinstance(element, ComplexType):
        real, imaginary = (
            reduced(each(e, x, lambda z, name=name: e.make(name, [z], element.element)))
            for name in ("complex.re", "complex.im")
        )
        return each(e, real, lambda *parts: e.make("complex.create", parts, element), imaginary)
    if kind in ("max", "min") and rules.kind_of(c.op.results[0].shaped.element) == "u":
        assert isinstance(element, IntegerType)
        top = -(2 ** (element.width - 1))  # with this bit flipped, the signed order is the same
        return each(e, reduced(each(e, x, lambda n: n ^ top)), lambda n: n ^ top)
    return reduced(x)


def _broadcast(c: _Collective, x: Value) -> Value:
    axes = c.devices.axes_along(list(map(sorted, c.groups)))
    roots = {tuple(c.grid.coordinates(group[0])[a] for a in axes or ()) for group in c.groups}
    if axes is None or len(roots) > 1:
        return c.fetched(x, {rank: group[0] for group in c.groups for rank in group})
    return ranks.collective(c.e, c.grid, "broadcast", x, axes, root=DenseArray(roots.pop()))


def _permute(c: _Collective, x: Value) -> Value:
    grid, sources = c.grid, {target: source for source, target in c.groups}
    for axis, size in enumerate(grid.sizes if sources else ()):
        start, end = (grid.coordinates(rank)[axis] for rank in c.groups[0])
        firsts = grid.group(0, [other for other in range(len(grid.sizes)) if other != axis])
        lines = [grid.group(first, [axis]) for first in firsts]
        for rotates in True, False:
            steps = [(i, i + end - start) for i in range(size)]
            steps = [(i, j % size) for i, j in steps if rotates or 0 <= j < size]
            if sources == {line[j]: line[i] for line in lines for i, j in steps}:
                more = {"offset": IntegerAttr(end - start), **({"rotate": UNIT} if rotates else {})}
                return ranks.collective(c.e, grid, "shift", x, [axis], shift_axis=axis, **more)
    return c.fetched(x, sources)


_EMITTERS: dict[str, Callable[[_Collective, Value], Value]] = {
    "stablehlo.all_gather": _all_gather,
    "stablehlo.all_reduce": _reduce,
    "stablehlo.all_to_all": _all_to_all,
    "stablehlo.collective_broadcast": _broadcast,
    "stablehlo.collective_permute": _permute,
    "stablehlo.reduce_scatter": _reduce,
}


@lowers(" ".join(AMONG_DEVICES))
def _collective(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    devices = _devices(e, op)
    if e.devices is None and devices.count > 1:
        raise ranks.needed(op)
    groups = devices.groups(op)
    verify_collective(op, set(map(len, groups)))
    given = [widened(e, *each) for each in zip(tensors, op.operands, op.results)]
    if len(groups) == devices.count and all(len(set(group)) == 1 for group in groups):
        return given  # a device that is alone gets back what it gave
    if devices.count == 1:
        return [each(e, x, lambda n: e.val(e.constant(0, n.type))) for x in given]  # no pairs
    _require_own_code(e, op)
    return [_EMITTERS[op.name](_Collective(e, op, devices, groups), x) for x in given]
