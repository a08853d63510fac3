"""The candidates that run a contraction on a register tile.

They differ in which factor is first, in the tile's shape, in how the factors are read and in the
cache blocks. Where the sizes that would decide are dynamic, one plan has a variant for each way.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tilewright.affine import AffineMap
from tilewright.backends.cpu.candidates import contraction_steps, demands
from tilewright.backends.cpu.candidates.contraction_ways import WaysToRun, own_panel
from tilewright.backends.cpu.candidates.encodings import encoding_for
from tilewright.backends.cpu.candidates.instructions import dot_product
from tilewright.backends.cpu.candidates.tiles import Tiling, is_large
from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.plans.contraction import ContractionPlan, Way
from tilewright.backends.cpu.plans.encoded import Streaming
from tilewright.backends.cpu.plans.ways import Groups, Tiles
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.values import known
from tilewright.dialects.groups import GROUP, START
from tilewright.dialects.structured import Structured, is_array, structured
from tilewright.ir import Value
from tilewright.ir.types import F32, F64, I8, I16, I32, I64, MemRefType
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.placements import Placement, memory_order, placements
from tilewright.kernels.plans import Candidate, assumed
from tilewright.kernels.regrouping import Changes

_FINISHED_OPS = 12  # each is emitted once for every register of a tile
_WINDOW = 8  # trips of a loop in a sum of loops, up to which its size is built into the code


def is_mostly_dynamic(group: Group) -> bool:
    """Whether a side of the result that tiles reuse a factor along is dynamic."""
    bounds, found = group.first.view.bounds(), next(placements(group.first.view))
    return any(bounds[loop] is None for loop in (*found.rows, *found.columns)) and any(
        bounds[loop] != 1 for loop in found.rows
    )


def candidates(group: Group, chip: Chip, constants: Collection[int] = ()) -> Iterator[Candidate]:
    """Those of `constants` may be encoded. An operand that is encoded already must be read so."""
    view = group.first.view
    if view.elements[-1] not in (F32, F64, I8, I16, I32, I64) or 0 in view.bounds():
        return
    placed = [x for x in placements(view) if any(view.bounds()[loop] != 1 for loop in x.columns)]
    offers = [_Offer.of(group, chip, placement, ()) for placement in placed]
    if None in view.bounds():  # a further kernel may cost anything, so it is a last resort
        direct = [offer for offer in offers if not offer.changes.turned]
        offers = direct if direct and not group.encodings else offers
    elif group.paddings:
        offers += [_Offer.of(group, chip, x, tuple(group.paddings)) for x in placed]
    offers = [offer.in_runs(constants) for offer in offers]
    along_b, in_groups = ([x.along_b(constants) for x in offers], [x.in_groups() for x in offers])
    by_panels = [offer.by_panels() for offer in offers if not constants and not group.encodings]
    for offer in filter(None, (*by_panels, *along_b, *offers, *in_groups)):
        yield from offer.candidates(constants)


@dataclass(frozen=True)
class _Offer:
    """One placement, with the group as the plan's changes would leave it."""

    group: Group
    chip: Chip
    placement: Placement
    changes: Changes
    view: Structured
    groups: Groups | None = None
    follows_b: bool = False  # whether the depth is in the order of b, and not in that of a
    only_streams: bool = False

    @staticmethod
    def of(group: Group, chip: Chip, placement: Placement, copied: tuple[int, ...]) -> _Offer:
        view, changes = group.first.view if copied else group.unpadded, Changes(copied)
        nest, output, columns = Nest.sketch(view), len(view.inputs), placement.columns
        b = placement.factors(view)[1].operand
        # Tiles store whole vectors, so the columns must be one dense run of the result.
        dense = nest.walk(columns, True, [output]).inner
        long = (loop for loop in columns if not known(nest.loops[loop].size, 1))
        outer = tuple(loop for loop in long if loop not in dense.numbers)
        if known(dense.strides[output], 1) and not (outer and b in group.encodings):
            inner = tuple(loop for loop in columns if loop not in outer)
            placement = replace(placement, batch=(*placement.batch, *outer), columns=inner)
            return _Offer(group, chip, placement, changes, view)
        order = memory_order(view, b)
        if encoding := group.encodings.get(b):
            order = [(view.maps[b].positions or ())[axis] for axis in encoding.columns]
        columns = tuple(loop for loop in order if loop in columns)
        turned, bounds = (*placement.batch, *placement.rows, *columns), view.bounds()
        sums = Value(MemRefType(tuple(bounds[loop] for loop in turned), view.elements[-1]), None, 0)
        maps = (*view.maps[:-1], AffineMap.of_dims(view.num_loops, turned))
        view, changes = view._replace(outputs=(sums,), maps=maps), replace(changes, turned=turned)
        return _Offer(group, chip, replace(placement, columns=columns), changes, view)

    def in_groups(self) -> _Offer | None:
        """With the last batch loop among the columns, so that all groups share a strip's table."""
        placed, bounds, nest = self.placement, self.view.bounds(), Nest.sketch(self.view)
        if self.changes.turned or self.changes.copied or not placed.batch:
            return None
        loop, output = placed.batch[-1], len(self.view.inputs)
        count, columns = bounds[loop], nest.walk(placed.columns).size
        stride = nest.loops[loop].strides[placed.factors(self.view)[0].operand]
        if not (isinstance(count, int) and isinstance(columns, int) and isinstance(stride, int)):
            return None
        wider = replace(placed, batch=placed.batch[:-1], columns=(loop, *placed.columns))
        is_padded = any(
            low is not None and loop in index.dims
            for operand, padding in self.group.paddings.items()
            for low, index in zip(padding.low, self.view.maps[operand].results)
        )
        if is_padded or stride < 0 or len(nest.walk(wider.columns, True, [output]).loops) > 1:
            return None
        return replace(self, placement=wider, groups=Groups(count, columns, stride))

    def in_runs(self, constants: Collection[int]) -> _Offer:
        """Where each integer of b holds several steps, those of a whole run of it take turns."""
        placed, b = self.placement, self.placement.factors(self.view)[1].operand
        own = [loop for loop in self.view.maps[b].positions or () if loop in placed.depth]
        parts = [loop for loop in placed.depth if loop not in own]
        if b in constants or self.group.encodings or not own or not parts:
            return self
        if own[-1] != memory_order(self.view, b)[-1]:
            return self
        return replace(self, placement=replace(placed, depth=(*own[:-1], *parts, own[-1])))

    def by_panels(self) -> _Offer | None:
        """With the outer loops of the columns as a batch, if that leaves panels to stream."""
        placed, b = self.placement, self.placement.factors(self.view)[1]
        if self.changes.turned or len(b.operands) == 1:
            return None
        p = self._sketch()
        inner = p.b.columns.inner.numbers
        outer = tuple(loop for loop in placed.columns if loop not in inner)
        if not outer or not isinstance(p.m, int):
            return None
        placed = replace(placed, batch=(*placed.batch, *outer), columns=inner)
        offer = replace(self, placement=placed, only_streams=True)
        return offer if own_panel(offer._sketch()) else None

    def along_b(self, constants: Collection[int]) -> _Offer | None:
        """With the depth in the order of b, which is then packed as a plain matrix."""
        placed, b = self.placement, self.placement.factors(self.view)[1].operand
        if b in constants or self.group.encodings:  # an encoding can have the order of a
            return None
        if self.changes.turned or self.changes.copied:
            return None
        depth = tuple(loop for loop in memory_order(self.view, b) if loop in placed.depth)
        if depth == placed.depth:
            return None
        offer = replace(self, placement=replace(placed, depth=depth), follows_b=True)
        return offer if offer._sketch().b.is_plane else None

    def _sketch(self) -> Problem:
        paddings = {} if self.changes.copied else self.group.paddings
        tile = self.chip.isa.tile(self.view.elements[-1])
        return Problem.sketch(self.view, self.placement, paddings, tile)

    def candidates(self, constants: Collection[int]) -> Iterator[Candidate]:
        chip, view, group = self.chip, self.view, self.group
        b, p = self.placement.factors(view)[1], self._sketch()
        fused: tuple[str, ...] = ("padding",) if group.paddings and not self.changes.copied else ()
        fused += ("epilogue",) if group.epilogue and not self.changes.turned else ()
        loops, kept = self._open(p), group.first.view.maps[-1].positions or ()
        opened = loops, tuple(axis for axis, loop in enumerate(kept) if loop in loops)
        if self.groups and not all(map(_will_be_dense, (view.inputs[p.a.operand], *view.outputs))):
            constants = ()  # no other plan could read that encoding, if this one then fell away
        can_finish = "epilogue" in fused and self._can_finish()
        is_plain = not (p.b.window or self.changes.copied)
        for tile in self._tiles(p):
            encoded = encoding_for(view, self.placement, tile, chip) if is_plain else None
            wanted = encoded.by_operand(b) if encoded else {}
            if group.encodings and group.encodings != wanted:
                continue
            if not group.encodings and not set(constants).issuperset(wanted):
                encoded = None
            is_whole = known(p.n % tile.lanes, 0)
            tiling = Tiling(p, tile, chip, encoded, can_finish, self.groups)
            for found in WaysToRun(tiling).each():
                if self.follows_b and not _takes_turns(found[-1][0]):
                    continue
                if self.only_streams and not isinstance(found[-1][0], Streaming):
                    continue
                plan = ContractionPlan(
                    chip.isa.name, tile, self.placement, found, is_whole, encoded, fused
                )
                plan = replace(plan, changes=self.changes, open_loops=opened)
                yield Candidate(plan, contraction_steps.steps(plan, p, group, chip))

    def _can_finish(self) -> bool:
        """Whether the epilogue is light, and its arrays run along the columns or stand still."""
        group, view = self.group, self.group.epilogue
        assert view is not None
        if group.keeps_sums or group.first.initial[0] is None or len(view.outputs) > 1:
            return False
        nest = Nest.sketch(self.view).with_epilogue(Nest.sketch(view))
        operands = range(len(self.view.operands), len(nest.arrays))
        *outer, inner = nest.walk(self.placement.columns, True, operands).loops
        is_dense = all(known(inner.strides[n], 0) or known(inner.strides[n], 1) for n in operands)
        return not outer and is_dense and demands.operation_count(view) <= _FINISHED_OPS

    def _tiles(self, p: Problem) -> list[RegisterTile]:
        """Another shape is for sizes that the usual one fits badly, so those must be static."""
        usual = p.tile
        if dot := dot_product(self.chip, usual.element, *self.placement.factors(self.view)):
            return [replace(usual, dot=dot)]
        others = (replace(usual, rows=r, vectors=v) for r, v in self.chip.isa.other_shapes)
        if self.groups:
            return [usual, *others]
        if not isinstance(p.m, int) or not isinstance(p.n, int):
            return [usual]
        return [usual, *(tile for tile in others if _fits_better(tile, usual, p.m, p.n))]

    def _open(self, p: Problem) -> tuple[int, ...]:
        """The loops of each large side, but for those of a window, or of a short run in memory."""
        bounds, sides = self.view.bounds(), zip(self.placement.axes, (p.batch.size, p.m, p.n, p.k))
        large = [loop for loops, size in sides if is_large(size) for loop in loops]
        sums = (x.dims for map in self.view.maps for x in map.results if len(x.dims) > 1)
        windows = {d for d in itertools.chain(*sums) if d in self.placement.depth}
        small = {d for d in windows if assumed(bounds[d]) <= _WINDOW}
        if own_panel(p):
            small.update(self.placement.columns)
        for walk in (x for x, own in ((p.a.columns, p.a), (p.b.rows, p.b)) if own.others):
            small.update(d for loop in walk.loops[1:] for d in loop.numbers)  # those of a group
        return tuple(loop for loop in large if loop not in small and bounds[loop] != 1)


def _takes_turns(way: Way) -> bool:
    return isinstance(way, Tiles) and way.pieces is not None and way.pieces.take_turns


def _will_be_dense(tensor: Value) -> bool:
    """Whether its buffer cannot turn out to be a slice of another."""
    while op := tensor.op:
        if op.name == "tensor.extract_slice":
            return False
        if op.name == GROUP:
            tensor = op.body.terminator.operands[tensor.index]
        elif view := structured(op):
            tensor = view.outputs[tensor.index]
        elif op.name in (START, "tensor.insert_slice"):
            tensor = op["dest"]
        elif op.operands and is_array(op.operands[0]):
            tensor = op.operands[0]
        else:
            break
    return True


def _fits_better(tile: RegisterTile, usual: RegisterTile, m: int, n: int) -> bool:
    """Whether its whole tiles cover more of the result, and so leave less to the slower edges."""

    def covered(x: RegisterTile) -> int:
        return (m + 1) // x.rows * x.rows * ((n + x.lanes - 1) // x.columns * x.columns)

    return covered(tile) > 1.05 * covered(usual)
