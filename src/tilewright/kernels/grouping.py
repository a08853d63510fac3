"""Forms the groups, on tensors, by rules that all backends share.

An op joins the group that makes one of its operands, if nothing else has needed that group yet. A
group stands where its last op stood. A contraction or a pooling takes in its operands' padding and
a chain of elementwise ops. Other ops join if they work on the same rows, so that softmax and layer
norm pass over memory once. An op takes in the fill that its output starts from.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.affine import Dim
from tilewright.build import bodies
from tilewright.build.contractions import factors, takes_an_epilogue
from tilewright.build.emitter import Emitter
from tilewright.build.origins import take_in_fill
from tilewright.dialects import groups, views
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import VIEWS, Structured, structured
from tilewright.ir import Block, Builder, Operation, Value
from tilewright.ir.attributes import UNIT, DenseArray
from tilewright.kernels import epilogues
from tilewright.kernels.outputs import kept_in_register, runs_in_order
from tilewright.kernels.rows import Rows, sharing_rows
from tilewright.passes.fuse.common import maker


@dataclass(eq=False)
class _Draft:
    """A group while it grows."""

    views: list[Structured]
    takes_an_epilogue: bool
    rows: Sequence[Rows] = ()
    axes: dict[Value, tuple[int, ...]] = field(default_factory=dict)  # see `epilogues.joins`

    def admit(self, view: Structured) -> bool:
        if self.takes_an_epilogue:
            if not epilogues.joins(self.views, self.axes, view):
                return False
        elif rows := sharing_rows(self.views, self.rows, view):
            self.rows = rows
        else:
            return False
        self.views.append(view)
        return True


def form_groups(module: Operation) -> None:
    """Put the ops that run as one kernel inside a `tilewright.group`."""
    _unshare_initial_values(module)
    for op in reversed(list(module.walk())):
        for block in (block for region in op.regions for block in region.blocks):
            for draft in _drafts(block):
                _enclose(draft)
    _sweep(module)


def _unshare_initial_values(module: Operation) -> None:
    """Gives each op its own copy of an empty or filled output, made just before it."""
    for op in list(module.walk()):
        if op.results and (view := structured(op)):
            outputs = [_remade(Builder.before(op), value) or value for value in view.outputs]
            op.set_operands([*op.operands[: -len(outputs)], *outputs])
    _sweep(module)


def _remade(b: Builder, tensor: Value) -> Value | None:
    op, mapping = tensor.op, {}
    if op is None or (op.name != "tensor.empty" and op.name not in VIEWS):
        return None
    if view := structured(op):
        if not bodies.is_fill(view) or (empty := _remade(b, view.outputs[0])) is None:
            return None
        mapping[view.outputs[0]] = empty
    return b.insert(op.clone(mapping)).result


def _sweep(module: Operation) -> None:
    for op in reversed(list(module.walk())):
        if op.results and op.block is not None and op.is_dead:
            op.erase()


def _drafts(block: Block) -> list[_Draft]:
    found = [view for op in block if op.results and (view := structured(op))]
    if not found:
        return []
    positions = {inner: n for n, op in enumerate(block) for inner in op.walk()}
    absorbed: set[Operation | None] = {fill.op for view in found for fill in _fills(view).values()}
    absorbed |= {op.operands[1].op for view in found for op in _paddings(view)}
    drafts: dict[Operation | None, _Draft] = {}
    for view in found:
        op = view.op
        if op in absorbed:
            continue
        is_first = takes_an_epilogue(view)
        feeders = {drafts[v.op]: None for v in (*op.operands, *op.captures()) if v.op in drafts}
        # An epilogue is nearly free, so a contraction is asked first, and then the latest group.
        order = sorted(feeders, key=lambda d: (not d.takes_an_epilogue, -positions[d.views[-1].op]))
        for draft in () if is_first else order:
            if _can_wait(draft, positions, positions[op]) and draft.admit(view):
                drafts[op] = draft
                break
        else:
            drafts[op] = _Draft([view], is_first)
    return list(dict.fromkeys(drafts.values()))


def _can_wait(draft: _Draft, positions: Mapping[Operation, int], until: int) -> bool:
    own = {positions[view.op] for view in draft.views}
    users = (user for view in draft.views for result in view.op.results for user in result.users)
    last = draft.views[-1].op
    return maker(last.results[0], last.block) is not None and all(
        positions[user] >= until or positions[user] in own for user in users
    )


def _fill_of(tensor: Value) -> Structured | None:
    view = structured(tensor.op) if tensor.op else None
    is_fill = view and bodies.is_fill(view) and view.outputs[0].made_by("tensor.empty")
    return view if is_fill else None


def _fills(view: Structured) -> dict[int, Structured]:
    """By output, the fills that a kernel can start from without storing them."""
    if is_attention(view.op) or runs_in_order(view):
        return {}
    return {
        output: fill
        for output, tensor in enumerate(view.outputs)
        if (fill := _fill_of(tensor)) and kept_in_register(view, output)
    }


def _paddings(view: Structured) -> dict[Operation, list[int]]:
    """The `tensor.insert_slice` ops that pad factors or pooled images, each with its `low`."""
    found = {}
    for operand, value in enumerate(view.inputs):
        insertion = value.made_by("tensor.insert_slice")
        if insertion is None or value.users != {view.op: 1} or not _fill_of(insertion["dest"]):
            continue
        if not takes_an_epilogue(view):
            break
        readers = [factor.operands for factor in factors(view) or () if operand in factor.operands]
        if readers in ([], [(operand,)]) and (low := _low(insertion, view, operand)) is not None:
            found[insertion] = low
    return found


def _low(insertion: Operation, view: Structured, operand: int) -> list[int] | None:
    """An axis that gives a loop its size must not be padded."""
    cut, whole, low = views.Slice.of(insertion), insertion.result.shaped, []
    if insertion["source"].shaped.rank != whole.rank or set(cut.strides) != {1}:
        return None
    dynamic = iter(_dynamic_sizes(insertion))
    indices = view.maps[operand].results
    for offset, size, extent, index in zip(cut.offsets, cut.sizes, whole.shape, indices):
        is_whole = size == (next(dynamic) if extent is None else extent)
        if not isinstance(offset, int) or (isinstance(index, Dim) and not is_whole):
            return None
        low.append(groups.NOT_PADDED if is_whole else offset)
    return low


def _dynamic_sizes(insertion: Operation) -> tuple[Value, ...]:
    fill = _fill_of(insertion["dest"])
    assert fill is not None and fill.outputs[0].op is not None
    return fill.outputs[0].op.operands


def _enclose(draft: _Draft) -> None:
    draft.views = [VIEWS[view.op.name](view.op) for view in draft.views]  # on the earlier groups
    first, *others = draft.views
    if not others and not draft.takes_an_epilogue and not _fills(first):
        return  # as ops on memrefs do, it gets a group of its own when it is planned
    last = draft.views[-1].op
    outside, inside = Emitter.after(last), Emitter(Block(), None, first.op.location)
    ops = [view.op for view in draft.views]
    if draft.takes_an_epilogue and others:
        ops[1:] = [epilogues.merged(Emitter.after(last), draft.views, draft.axes)]
    for op, rows in zip(ops, draft.rows):
        op.attributes[groups.ROWS] = DenseArray(rows)
    for insertion, low in _paddings(first).items():
        _take_padding(outside, inside, insertion, low)
    for op in ops:
        _take(outside, inside, op)
    members = {inner for op in inside.block for inner in op.walk()}
    needed = [v for op in ops for v in op.results if not members.issuperset(v.users)]
    if draft.takes_an_epilogue and others and first.op.result in needed:
        first.op.attributes[groups.KEPT] = UNIT
    for op in ops if draft.rows else ():
        if scratch := tuple(n for n, result in enumerate(op.results) if result not in needed):
            op.attributes[groups.SCRATCH] = DenseArray(scratch)
    outside.location = first.op.location
    group = outside.op(groups.GROUP, (), [value.type for value in needed], bodies=[inside.block])
    for value, result in zip(needed, group.results):
        value.replace_uses(result, [user for user in value.users if user not in members])
    inside.op("tilewright.yield", [needed])


def _take_padding(outside: Emitter, inside: Emitter, insertion: Operation, low: list[int]) -> None:
    fill = _fill_of(insertion["dest"])
    assert fill is not None
    scalar = bodies.fill_value(outside, fill).value
    operands = [insertion["source"], scalar, *_dynamic_sizes(insertion)]
    padded = inside.value(
        groups.PADDED, operands, insertion.result.type, low=DenseArray(tuple(low))
    )
    insertion.replace_with([padded])


def _take(outside: Emitter, inside: Emitter, op: Operation) -> None:
    """Moves an op into the group. Its empty outputs go right before that, to live no longer."""
    view = VIEWS[op.name](op)
    outputs, fills = list(view.outputs), _fills(view)
    for number, tensor in enumerate(view.outputs):
        if fill := fills.get(number):
            tensor = fill.outputs[0]
            scalar = bodies.fill_value(outside, fill).value
            outputs[number] = inside.value(groups.START, [scalar, tensor], tensor.type)
            take_in_fill(op, fill.op)
        if empty := tensor.made_by("tensor.empty"):
            outside.insert(empty)
    op.set_operands([*op.operands[: len(op.operands) - len(outputs)], *outputs])
    inside.insert(op)
