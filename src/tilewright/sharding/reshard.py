"""Getting the elements that a rank needs, with few bytes moved.

The usual collectives are used where a sequence of them moves no more than is needed. For the rest
there is `tilewright.exchange`, in which each rank receives just what it lacks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.build.tensors import cast, tensor_type
from tilewright.build.values import Index, maximum, minimum, same
from tilewright.dialects import shard
from tilewright.dialects.shard.collectives import EXCHANGE
from tilewright.dialects.shard.layout import Sharding, Split
from tilewright.ir import Value
from tilewright.ir.attributes import DenseArray, SymbolRef
from tilewright.sharding.local import LocalEmitter, Part, Span
from tilewright.sharding.steps import steps_between
from tilewright.text.format import unmixed

Wanted = Sequence[Span | None]
"""For each dimension, the range that a rank wants; None for the one that it owns."""


def reshard(e: LocalEmitter, part: Part, target: Sharding) -> Part:
    """The same tensor in another sharding. A halo is zero where it lies outside the tensor."""
    if part.sharding == target:
        return part
    has_halos, element = target != target.bare, part.type.element
    if part.is_blank and not has_halos:
        lengths = [span.length for span in e.box(part.sizes, target)]
        made = e.part(e.empty(element, lengths, part.filler), target, part.sizes, part.type)
        return replace(made, is_blank=True, filler=part.filler)
    part = without_halos(e, part)
    steps = steps_between(part.sharding, target.bare)
    if steps is None or (has_halos and not _neighbours_suffice(e, part, target)):
        box = e.box(part.sizes, target)
        wanted = [None if a == b else s for a, b, s in zip(part.sharding.dims, target.dims, box)]
        zeros = _zeros(e, part, box) if has_halos else None
        return e.part(fetch(e, part, wanted, zeros), target, part.sizes, part.type)
    for step in steps:
        lengths = [span.length for span in e.box(part.sizes, step.gives)]
        value = e.collective(step.name, part.value, step.axes, lengths, **step.dims)
        part = e.part(value, step.gives, part.sizes, part.type)
    return _with_halos(e, part, target) if has_halos else part


def _zeros(e: LocalEmitter, part: Part, box: Sequence[Span]) -> Value:
    element = part.type.element
    return e.empty(element, [span.length for span in box], e.constant(0, element))


def _cores(e: LocalEmitter, sizes: Sequence[Index], sharding: Sharding) -> list[Span]:
    """Where the elements that a rank owns lie among its halos."""
    return [Span(s.halo[0], e.owned(n, s).length) for n, s in zip(sizes, sharding.dims)]


def without_halos(e: LocalEmitter, part: Part) -> Part:
    if part.sharding == part.sharding.bare:
        return part
    core = e.extract(part.value, _cores(e, part.sizes, part.sharding))
    return e.part(core, part.sharding.bare, part.sizes, part.type)


def _neighbours_suffice(e: LocalEmitter, part: Part, target: Sharding) -> bool:
    for size, split in zip(part.sizes, target.dims):
        if any(split.halo):
            lengths = e.survey(e.owned(size, split).length)
            if lengths is None or lengths.min() < max(split.halo):
                return False
    return True


def _with_halos(e: LocalEmitter, part: Part, target: Sharding) -> Part:
    box, cores = e.box(part.sizes, target), _cores(e, part.sizes, target)
    padded = e.insert_into(_typed(e, part.value, cores), _zeros(e, part, box), cores)
    halos = tuple(size for split in target.dims if split.axes for size in split.halo)
    value = e.value(
        "shard.update_halo",
        [padded],
        padded.type,
        grid=SymbolRef(e.grid.name),
        split_axes=shard.split_axes_attribute(target.written_axes),
        static_halo_sizes=DenseArray(halos),
    )
    assert value.op is not None
    inside = [e.overlap(span, Span(0, size)) for span, size in zip(box, part.sizes)]
    e.received[value.op] = inside, cores
    return e.part(value, target, part.sizes, part.type)


def _typed(e: LocalEmitter, value: Value, spans: Sequence[Span]) -> Value:
    return cast(e, value, tensor_type(value.shaped.element, [span.length for span in spans]))


def _holds(e: LocalEmitter, size: Index, split: Split, span: Span) -> bool:
    """Whether every rank is known to hold all that it wants of one dimension."""
    if not split.axes:
        return True
    inside = e.overlap(span, Span(0, size))
    lacking = e.survey(inside.length - e.overlap(inside, e.held(size, split)).length)
    return lacking is not None and not lacking.any()


def fetch(e: LocalEmitter, part: Part, wanted: Wanted, background: Value | None = None) -> Value:
    """A box of the whole tensor, which may differ from rank to rank.

    With a `background` of the box's size, the box may reach outside the tensor.
    """
    triples = list(zip(part.sizes, part.sharding.dims, wanted))
    box = [span or e.owned(size, split) for size, split, span in triples]
    moved = [
        d for d, (n, split, span) in enumerate(triples) if span and not _holds(e, n, split, span)
    ]
    if not moved:
        return _fetch_locally(e, part, box, wanted, background)
    part = without_halos(e, part)
    moved = [d for d, (n, s, span) in enumerate(triples) if span and not _holds(e, n, s.bare, span)]
    held = e.box(part.sizes, part.sharding)
    dest = background or e.empty(part.type.element, [span.length for span in box])
    axes = [axis for dim in moved for axis in part.sharding.dims[dim].axes]
    return exchange(e, part.value, held, dest, box, axes, part.sizes)


def exchange(
    e: LocalEmitter,
    source: Value,
    held: Sequence[Span],
    dest: Value,
    wanted: Sequence[Span],
    axes: Sequence[int],
    sizes: Sequence[Index],
) -> Value:
    """`dest`, filled from the ranks along `axes`. Both are boxes of a tensor of these `sizes`."""
    (held_values, held_numbers), (wanted_values, wanted_numbers) = (
        unmixed(e.mixed(span.start for span in box)) for box in (held, wanted)
    )
    attributes = {
        "grid": SymbolRef(e.grid.name),
        "grid_axes": shard.axes_attribute(sorted(axes)),
        "static_held": held_numbers,
        "static_wanted": wanted_numbers,
    }
    op = e.op(EXCHANGE, [source, dest, held_values, wanted_values], [dest.type], attributes)
    inside = [e.overlap(span, Span(0, size)) for span, size in zip(wanted, sizes)]
    e.received[op] = inside, list(map(e.overlap, inside, held))
    return e.noted(op.result, [span.length for span in wanted])


def _fetch_locally(
    e: LocalEmitter, part: Part, box: Sequence[Span], wanted: Wanted, background: Value | None
) -> Value:
    sources, targets, is_all = [], [], True
    for size, split, span, given in zip(part.sizes, part.sharding.dims, box, wanted):
        held = e.held(size, split)
        if given is None:
            source, target = Span(split.halo[0], span.length), Span(0, span.length)
        else:
            common = e.overlap(span, Span(0, size)) if background else span
            source, target = (_within(e, common, outer) for outer in (held, span))
        is_all &= same(source.start, 0) and _is_zero(e, source.length, held.length)
        sources.append(source)
        targets.append(target)
    value = part.value if is_all else e.extract(part.value, sources)
    return e.insert_into(_typed(e, value, targets), background, targets) if background else value


def _is_zero(e: LocalEmitter, a: Index, b: Index) -> bool:
    return same(a, b) or same(e.survey.settled(a - b), 0)


def _within(e: LocalEmitter, inner: Span, outer: Span) -> Span:
    """`inner` as counted from the start of `outer`. An empty one may lie anywhere, so is moved."""
    room = maximum(outer.length - inner.length, 0)
    return e.span(minimum(maximum(inner.start - outer.start, 0), room), inner.length)
