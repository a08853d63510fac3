"""How a plan splits each tensor of a program, and why, as data for JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from typing import Any

from tilewright.dialects import func, views
from tilewright.dialects.global_values import LOADS
from tilewright.dialects.shard.layout import Sharding, Split
from tilewright.ir import Operation, Value
from tilewright.ir.types import ShapedType
from tilewright.report.forms import counted, place_json
from tilewright.report.written_names import written_name
from tilewright.sharding.estimates import SOURCES, element_bytes
from tilewright.sharding.graph import CONTROL, Use, ops_of
from tilewright.sharding.patterns import name_of
from tilewright.sharding.plan import Fact, Plan
from tilewright.sharding.rules import is_tensor, tensors


@dataclass(frozen=True)
class Describer:
    plan: Plan
    lines: Sequence[str]  # of the program's text
    patterns: Sequence[str]  # that the user gave for parameters' names

    def values(self) -> Iterator[dict[str, Any]]:
        for function in self.plan.functions:
            found = list(function.body.arguments)
            for op in ops_of(function):
                found += op.results
                if op.name in CONTROL:
                    found += (v for r in op.regions for block in r.blocks for v in block.arguments)
            yield from map(self._value, tensors(found))

    def results(self) -> Iterator[dict[str, Any]]:
        """As the function returns them, which may differ from how they are made."""
        end = (function := self.plan.functions[0]).body.terminator
        names = func.names(function, "res_attrs", len(end.operands))
        for n, value in enumerate(end.operands):
            if is_tensor(value):
                yield {
                    **self._value(value),
                    "name": f"result {n}",
                    "label": names[n] or f"result {n}",
                    "role": "result",
                    "place": place_json(end.location.place),
                    **self._split(value, self.plan.wanted.get(Use(end, n))),
                    "pattern": None,
                    "slices": [],
                }

    def _value(self, value: Value) -> dict[str, Any]:
        op, layer, count = value.op, value.location.layer, value.shaped.count
        parameter, written = name_of(op) if op else None, written_name(self.lines, value)
        name = written or f"{'result' if op else 'argument'} {value.index}"
        role, given = _role(op), parameter
        if op is None and value.block is (function := self.plan.functions[0]).body:
            role = "argument"
            given = func.names(function, "arg_attrs", len(function.body.arguments))[value.index]
        made = op and (f"{op.name} in {layer}" if layer else op.name)
        found = {
            "name": name,
            "label": given or written or made or name,
            "role": role,
            "parameter": parameter,
            "layer": layer,
            "op": op.name if op else None,
            "place": place_json(value.location.place),
            "bytes": None if count is None else count * element_bytes(value),
            **self._split(value, self.plan.made.get(value)),
            "slices": [],
        }
        # A pattern's annotation has no place of its own.
        is_given = parameter and found["annotations"] == [found["place"]]
        fitting = (
            each for each in self.patterns if is_given and fnmatchcase(parameter or "", each)
        )
        return {**found, "pattern": next(fitting, None), **self._in_slices(value)}

    def _split(self, value: Value, fact: Fact | None) -> dict[str, Any]:
        sharding = fact.sharding if fact else Sharding.replicated(value.shaped.rank)
        origins = fact.origins if fact else ()
        is_annotated = len(origins) == 1 and value in (origins[0].result, origins[0]["src"])
        origins = origins if is_annotated or sharding.axes else ()
        origin = "propagation" if origins else "cost" if sharding.axes else "default"
        return {
            **self._layout(value.shaped, sharding),
            "origin": "annotation" if is_annotated else origin,
            "annotations": [place_json(op.location.place) for op in origins],
        }

    def _layout(self, type: ShapedType, sharding: Sharding) -> dict[str, Any]:
        return {
            "type": str(type),
            "local_type": str(self._local(type, sharding)),
            "largest_type": str(self._largest(type, sharding)),
            "sharding": str(sharding),
            "split_axes": [split.axes for split in sharding.dims],
            "shape": type.shape,
            "splits": list(map(asdict, sharding.dims)),
        }

    def _local(self, type: ShapedType, sharding: Sharding) -> ShapedType:
        return sharding.local_type(type, self.plan.grid)

    def _largest(self, type: ShapedType, sharding: Sharding) -> ShapedType:
        """With the largest of each size that differs from rank to rank."""
        grid, local = self.plan.grid, self._local(type, sharding)
        return type.with_shape(
            [
                split.longest(size, grid) if own is None and size and grid.count() else own
                for split, size, own in zip(sharding.dims, type.shape, local.shape)
            ]
        )

    def _in_slices(self, weight: Value) -> dict[str, Any]:
        """Of a weight that is only ever sliced, a rank keeps just its parts of the slices."""
        cuts = self._cuts(weight) if weight.made_by(*SOURCES) else []
        shardings = [self.plan.sharding(cut.result) for cut in cuts]
        if not any(sharding.axes for sharding in shardings):
            return {}
        slices = [
            {
                **asdict(views.Slice.of(cut)),
                **self._split(cut.result, self.plan.made.get(cut.result)),
            }
            for cut in cuts
        ]
        first = next(each for each in slices if any(each["split_axes"]))
        found = {key: first[key] for key in ("origin", "annotations")}
        if len(set(shardings)) == 1 and len(shardings[0].dims) == weight.shaped.rank:
            common = Sharding(tuple(Split(split.axes) for split in shardings[0].dims))
            found |= self._layout(weight.shaped, common)
        types = [cut.result.shaped for cut in cuts]
        for key, part in (("local_type", self._local), ("largest_type", self._largest)):
            found[key] = str(_joined(weight.shaped, types, list(map(part, types, shardings))))
        ways = " and ".join(dict.fromkeys(map(str, shardings)))
        return {
            **found,
            "sharding": f"{ways} in {counted(len(cuts), 'slice')}",
            "slices": slices,
        }

    def _cuts(self, weight: Value) -> list[Operation]:
        """Its users, if it is whole and all of them take fixed slices."""
        cuts, pending = [], [weight]
        while pending:
            if self.plan.sharding(value := pending.pop()).axes:
                return []
            for user in value.users:
                if user.name == "shard.shard":
                    pending.append(user.result)
                elif user.name == "tensor.extract_slice" and len(user.operands) == 1:
                    cuts.append(user)
                else:
                    return []
        return sorted(
            cuts, key=lambda cut: tuple(map(int, cut.attributes["static_offsets"].values))
        )


def _role(op: Operation | None) -> str | None:
    if op and op.name in SOURCES:
        return "parameter" if name_of(op) else "constant"
    return "state" if op and op.name in LOADS else None


def _joined(
    whole: ShapedType, slices: Sequence[ShapedType], parts: Sequence[ShapedType]
) -> ShapedType:
    """The parts side by side along the one axis that is cut, or else as one row."""
    cut = {n for x in slices for n, (a, b) in enumerate(zip(x.shape, whole.shape)) if a != b}
    if len(cut) == 1 and all(each.rank == whole.rank for each in slices):
        (axis,) = cut
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) == 1:
            shape = list(parts[0].shape)
            shape[axis] = _total([part.shape[axis] for part in parts])
            return whole.with_shape(shape)
    return whole.with_shape([_total([part.count for part in parts])])


def _total(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(filter(None, sizes))
