"""Rewriting one function on whole tensors into the function that each rank runs on its parts."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, equal
from tilewright.dialects import func
from tilewright.dialects.shard.layout import Sharding, Split
from tilewright.errors import Note
from tilewright.ir import Block, Operation, Region, Value, symbols
from tilewright.ir.types import Type
from tilewright.passes.guards import insert_guards
from tilewright.sharding.graph import CONTROL, Node, Use, uses_of
from tilewright.sharding.local import LocalEmitter, Part, Span
from tilewright.sharding.lookups import sum_of
from tilewright.sharding.plan import SHAPE_ONLY, Plan
from tilewright.sharding.reductions import combined
from tilewright.sharding.reshard import fetch, reshard
from tilewright.sharding.rules import Splits, is_tensor, tensors

Conversion = Callable[["Converter", Operation], None]
_CONVERSIONS: dict[str, Conversion] = {}
_ALWAYS: set[str] = set()


def converts(*names: str, always: bool = False) -> Callable[[Conversion], Conversion]:
    """A conversion is for the ops that have a rule and touch a split tensor, unless `always`."""

    def add(conversion: Conversion) -> Conversion:
        _CONVERSIONS.update(dict.fromkeys(names, conversion))
        _ALWAYS.update(names if always else ())
        return conversion

    return add


@dataclass
class Converter:
    """Values other than tensors are replaced as they are converted, so old ops can be read on."""

    plan: Plan
    nodes: Mapping[Operation, Node]
    e: LocalEmitter
    warnings: list[Note]
    parts: dict[Value, Part] = field(default_factory=dict)
    _copies: ChainMap[tuple[Part, Sharding], Part] = field(default_factory=ChainMap)
    _chosen: set[Part] = field(default_factory=set)  # split by cost, so gathering is no surprise

    def convert(self, old: Block, new: Block) -> None:
        e, location = self.e, self.e.location
        self._copies = self._copies.new_child()
        with e.inside(new):
            for argument in old.arguments:
                self.arrive(argument, new.add_argument(self.type(argument), argument.location))
            if old.op and old.op.name in func.FUNCTIONS and symbols.is_public(old.op):
                self._check_arguments(old)
            self._hold(old.arguments)
            for op in old:
                e.location = op.location
                with e.because(f"'{op.name}' needs elements that other ranks hold"):
                    self._convert(op)
                self._hold(op.results)
        self._copies, e.location = self._copies.parents, location

    def _convert(self, op: Operation) -> None:
        """A linear op runs on each rank's summands as it would on their sum.

        Every sum is emitted at once, and is dropped later if only its summands were used.
        """
        pending = ((v, self.plan.unsummed.get(Use(op, i))) for i, v in enumerate(op.operands))
        summed = {value: (self.parts[value], axes) for value, axes in pending if axes}
        self.parts |= {value: self._unsummed(*pair) for value, pair in summed.items()}
        self._conversion(op)(self, op)
        self.parts |= {value: part for value, (part, _) in summed.items()}
        if axes := self.plan.carried.get(op):
            self.merge(op.result, axes, sum_of(op.result.shaped.element))

    def _unsummed(self, part: Part, kept: Sequence[int]) -> Part:
        assert part.summands is not None
        value, axes = part.summands
        rest = [axis for axis in axes if axis not in kept]
        return self._merged(
            replace(part, value=value, summands=None), rest, sum_of(part.type.element)
        )

    def _hold(self, values: Sequence[Value]) -> None:
        for value in filter(self.parts.__contains__, values):
            part, fact = self.parts[value], self.plan.made.get(value)
            if fact and not fact.origins:
                self._chosen.add(part)
            if sharding := self.plan.held.get(value):
                uses = (use for use in uses_of(value) if use.op.name not in SHAPE_ONLY)
                takers = (use.op for use in uses if self.plan.sharding_for(use) == sharding)
                self.parts[value] = self.resharded(part, sharding, next(takers, None))
                self._copies[self.parts[value], part.sharding] = part
                self._chosen.add(self.parts[value])

    def _conversion(self, op: Operation) -> Conversion:
        if op.name in _ALWAYS:
            return _CONVERSIONS[op.name]
        if op in self.nodes and op.name in _CONVERSIONS:
            is_split = any(self.parts[value].sharding.axes for value in tensors(op.operands))
            if is_split or any(split.axes for split in self.splits(op)) or op.regions:
                return _CONVERSIONS[op.name]
        return Converter.as_it_is

    def splits(self, op: Operation) -> Splits:
        return self.plan.splits_of(self.nodes[op])

    def type(self, value: Value) -> Type:
        if not is_tensor(value):
            return value.type
        return self.plan.sharding(value).local_type(value.shaped, self.plan.grid)

    # Results

    def define(self, old: Value, new: Value, sizes: Sequence[Index]) -> None:
        self.parts[old] = self.e.part(new, self.plan.sharding(old), sizes, old.type)

    def merge(self, old: Value, axes: Sequence[int], combiner: str) -> None:
        """The ranks along `axes` have each reduced some of a result's terms."""
        self.parts[old] = self._merged(self.parts[old], axes, combiner)

    def _merged(self, part: Part, axes: Sequence[int], combiner: str) -> Part:
        if not axes:
            return part
        is_sum = combiner in ("addf", "addi")
        what = "adds the ranks' partial sums" if is_sum else "merges the ranks' partial results"
        with self.e.because(f"{what} of a {part.type}"):
            value = combined(self.e, part.value, axes, combiner)
        merged = self.e.part(value, part.sharding, part.sizes, part.type)
        return replace(merged, summands=(part.value, tuple(axes))) if is_sum else merged

    def arrive(self, old: Value, new: Value) -> None:
        """For a value that comes from elsewhere, so that ranks must add up its dynamic sizes."""
        if not is_tensor(old):
            return old.replace_uses(new)
        e, sizes = self.e, list[Index]()
        for split, size, local in zip(self.plan.sharding(old).dims, old.shaped.shape, e.sizes(new)):
            known = split.offsets[-1] if split.offsets else size
            sizes.append(e.total(local - sum(split.halo), split.axes) if known is None else known)
        return self.define(old, new, sizes)

    def _check_arguments(self, body: Block) -> None:
        for argument in tensors(body.arguments):
            part = self.parts[argument]
            for dim, found in enumerate(self.e.sizes(part.value)):
                if part.sharding.dims[dim].axes and part.type.shape[dim] is None:
                    needed = self.e.lengths[part.value][dim]
                    self.e.location = argument.location
                    message = (
                        f"this rank's shard has size {{}} in dimension {dim}, but must have {{}}"
                    )
                    self.e.require(equal(found, needed), message, found, needed)

    # Operands

    def resharded(self, part: Part, target: Sharding, blamed: Operation | None) -> Part:
        if (part, target) not in self._copies:
            if blamed:
                self.warn_if_gathered(part, target, blamed)
            taker = f" for {_named(blamed)}" if blamed else ""
            with self.e.because(f"changes a {part.type} from {part.sharding} to {target}{taker}"):
                self._copies[part, target] = reshard(self.e, part, target)
        return self._copies[part, target]

    def warn_if_gathered(self, part: Part, target: Sharding, op: Operation) -> None:
        is_split = self.plan.grid.count(part.sharding.axes) != 1 and not part.is_blank
        is_asked = op.name in (*func.RETURNS, "shard.shard") or op in self.plan.gathering
        if is_split and not target.axes and not is_asked and part not in self._chosen:
            message = (
                f"'{op.name}' op needs all of a {part.type} that is split as {part.sharding}, "
                "so every rank gathers it"
            )
            self.warnings.append(Note(message, op.location.place))

    def operand(self, use: Use) -> Part:
        return self.resharded(self.parts[use.value], self.plan.sharding_for(use), use.op)

    def local_operands(self, op: Operation) -> list[Value]:
        return [
            self.operand(Use(op, position)).value if is_tensor(value) else value
            for position, value in enumerate(op.operands)
        ]

    def window(self, use: Use, spans: Mapping[int, Span], background: Value | None = None) -> Value:
        """The operand's part, but with these ranges of some of its dimensions."""
        part, target = self.parts[use.value], self.plan.sharding_for(use)
        if not spans and not background:
            return self.operand(use).value
        if background:
            self.warn_if_gathered(part, target, use.op)

        def wanted(dim: int, have: Split, want: Split) -> Span | None:
            if dim in spans or have.bare == want:
                return spans.get(dim)
            return self.e.owned(part.sizes[dim], want)

        ranges = list(map(wanted, range(part.type.rank), part.sharding.dims, target.dims))
        return fetch(self.e, part, ranges, background)

    def guard(self, op: Operation) -> None:
        """Check the op's sizes and indices on the whole tensors, so that all ranks fail alike."""
        e, wholes = self.e, dict[Any, Any]()
        for value in tensors(op.operands):
            sizes = e.dynamic_sizes(value.type, self.parts[value].sizes)
            wholes[value] = e.value("tensor.empty", [sizes], value.type)
        shadow = e.insert(op.clone(dict(wholes)))
        insert_guards(shadow)
        shadow.erase()
        for value, whole in wholes.items():
            for query in list(whole.users):
                axis = e.index(query["index"])
                assert isinstance(axis, int)
                size = self.parts[value].sizes[axis]
                query.replace_with(Emitter.before(query).values([size]))

    def require_same_sizes(self, values: Sequence[Value], but: int | None = None) -> None:
        for value in values[1:]:
            for dim, (a, b) in enumerate(zip(self.parts[values[0]].sizes, self.parts[value].sizes)):
                if dim != but:
                    self.require_equal(a, b, dim)

    def require_equal(self, a: Index, b: Index, dim: int) -> None:
        self.e.require(equal(a, b), f"operands have sizes {{}} and {{}} in dimension {dim}", a, b)

    # Ops

    def copy(
        self, op: Operation, operands: Sequence[Value], types: Sequence[Type], name: str = ""
    ) -> Operation:
        """The op on other operands."""
        regions = self.regions(op)
        return self.e.insert(
            Operation(name or op.name, operands, types, op.attributes, regions, (), op.location)
        )

    def regions(self, op: Operation) -> list[Region]:
        """Copies. Tensors that they read from outside are whole, except in look-ups that the plan
        splits, which are left for the caller to mend."""
        mapping: dict[Any, Any] = {}
        inner = [each for each in op.descendants() if not self.looks_up_a_part(each)]
        for value in tensors(op.captures()):
            if not any(value in each.operands for each in inner):
                continue
            whole = Sharding.replicated(value.shaped.rank)
            mapping[value] = self.resharded(self.parts[value], whole, op).value
        return [region.clone(mapping) for region in op.regions]

    def looks_up_a_part(self, op: Operation) -> bool:
        return op.name == "tensor.extract" and bool(self.plan.sharding_for(Use(op, 0)).axes)

    def as_it_is(self, op: Operation) -> None:
        """For loops, branches and calls, which pass parts on, and ops that need whole tensors."""
        operands, types = self.local_operands(op), list(map(self.type, op.results))
        if op.name in CONTROL:
            regions = [Region(*(Block() for _ in region.blocks)) for region in op.regions]
            new = self.e.insert(
                Operation(op.name, operands, types, op.attributes, regions, (), op.location)
            )
            for old_region, region in zip(op.regions, regions):
                for old_block, block in zip(old_region.blocks, region.blocks):
                    self.convert(old_block, block)
        else:
            new = self.copy(op, operands, types)
            new.properties = op.properties
        for old, value in zip(op.results, new.results):
            self.arrive(old, value)


def _named(op: Operation) -> str:
    return "the result" if op.name in func.RETURNS else f"'{op.name}'"
