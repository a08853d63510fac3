"""What each op on tensors becomes on buffers."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.build import bodies
from tilewright.dialects import func, groups, memref, views
from tilewright.dialects.bufferization import BORROWS_BUFFER
from tilewright.dialects.common import static_sizes
from tilewright.dialects.linalg_ext.rows import SORTS, TOPKS
from tilewright.dialects.structured import VIEWS
from tilewright.errors import UnsupportedError
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.types import MemRefType, TensorType
from tilewright.passes.bufferize.buffers import takes_buffer
from tilewright.passes.bufferize.scopes import Conversion, Home, Scope, buffer_type
from tilewright.passes.bufferize.transfers import transfer_row

_CONVERSIONS: dict[str, Conversion] = {}


def convert(s: Scope, op: Operation) -> None:
    if op.parent is not None and op.parent.name == groups.GROUP:
        _in_group(s, op)
    else:
        _CONVERSIONS.get(op.name, _structured if op.name in VIEWS else _other)(s, op)


def _on(*names: str) -> Callable[[Conversion], Conversion]:
    def add(conversion: Conversion) -> Conversion:
        _CONVERSIONS.update(dict.fromkeys(names, conversion))
        return conversion

    return add


def _adopt_results(s: Scope, old: Operation, new: Operation) -> None:
    for result, value in zip(old.results, new.results):
        s.adopt(result, value)


def _other(s: Scope, op: Operation) -> None:
    has_tensors = any(isinstance(v.type, TensorType) for v in (*op.operands, *op.results))
    if has_tensors and not op.name.startswith("check."):
        raise op.error("on tensors is not supported by compiled targets", UnsupportedError)
    _adopt_results(s, op, s.copy_of(op, [s[value] for value in op.operands]))


def _structured(s: Scope, op: Operation) -> Operation:
    view, captured = VIEWS[op.name](op), op.captures()
    operands = [s[value] for value in op.operands]
    for output, result in enumerate(op.results):
        position = len(view.inputs) + output
        tensor, map = op.operands[position], view.maps[position]
        # An input that is read at just the element being written does no harm.
        pointwise = map.positions is not None and len(map.results) == view.num_loops
        others = [
            value
            for i, value in enumerate(op.operands)
            if i != position
            and not (pointwise and i < len(view.inputs) and value is tensor and view.maps[i] == map)
        ]
        others += [v for v, in_step in s.unfinished if not (in_step and s[v] is s[tensor])]
        keep = not bodies.overwrites(view, output)
        operands[position] = s.writable(tensor, result, [*others, *captured], keep)
    return s.copy_of(op, operands, types=[])


def _in_group(s: Scope, op: Operation) -> None:
    """The ops of a group run at once. So its buffers are made before it and freed after it."""
    if op.has(Trait.TERMINATOR):
        group = op.parent
        assert group is not None
        for value, result in zip(op.operands, group.results):
            s.alias(result, value)
        s.e.location = group.location
        with s.e.inside(s.e.op(groups.GROUP, bodies=[Block()]).body):
            for member in s.members:
                s.e.insert(member)
            s.e.op(op.name)
        s.members, s.unfinished = [], []
    elif op.name == groups.PADDED:
        s.members.append(s.copy_of(op, [s[value] for value in op.operands]))
        dynamic = (s[size] for size in op.group("sizes"))
        sizes = [next(dynamic) if size is None else size for size in op.result.shaped.shape]
        s.settle(op.result, s.members[-1].result, Home(s.homes[op["source"]].storage, sizes, False))
    elif op.name == groups.START:
        buffer = s.writable(op["dest"], op.result, (), keep=False)
        s.members.append(s.copy_of(op, [s[op["value"]], buffer], types=[]))
    else:
        s.members.append(_structured(s, op))
        view = VIEWS[op.name](op)
        s.unfinished += ((v, groups.is_done_with(view, n)) for n, v in enumerate(view.operands))
        s.unfinished += ((value, False) for value in op.captures())


@_on("arith.constant", "flow.tensor.constant", "util.unfoldable_constant")
def _constant(s: Scope, op: Operation) -> None:
    value = op.attributes["value"]
    if isinstance(value.type, TensorType):
        s.adopt(op.result, s.constants.load(s.e, value), owned=False)
    else:
        _adopt_results(s, op, s.copy_of(op, [], name="arith.constant"))


@_on("util.optimization_barrier")
def _barrier(s: Scope, op: Operation) -> None:
    for value, result in zip(op.operands, op.results):
        if value in s.homes:
            s.alias(result, value)
        else:
            s.values[result] = s[value]


@_on("tensor.empty")
def _empty(s: Scope, op: Operation) -> None:
    sizes = [s[value] for value in op.operands]
    s.adopt(op.result, s.e.value("memref.alloc", [sizes, []], buffer_type(op.result.type)))


@_on("tensor.dim")
def _dim(s: Scope, op: Operation) -> None:
    axis = s.e.index(op["index"])
    assert isinstance(axis, int)
    s.values[op.result] = s.e.like(s.sizes(op["source"])[axis]).value


@_on("tensor.extract")
def _extract(s: Scope, op: Operation) -> None:
    _adopt_results(s, op, s.copy_of(op, [s[value] for value in op.operands], name="memref.load"))


@_on("tensor.insert")
def _insert(s: Scope, op: Operation) -> None:
    buffer = s.writable(op["dest"], op.result, (), keep=True)
    s.e.op("memref.store", [s[op["scalar"]], buffer, [s[i] for i in op.group("indices")]])


@_on("tensor.cast")
def _cast(s: Scope, op: Operation) -> None:
    source, home = s[op["source"]], s.homes[op["source"]]
    type = source.shaped.with_shape(op.result.shaped.shape)
    s.place(op.result, s.e.value("memref.cast", [source], type), home.storage, home.is_whole)


@_on("tensor.expand_shape", "tensor.collapse_shape")
def _reshape(s: Scope, op: Operation) -> None:
    """A slice is copied first only if axes of it are merged."""
    source, home, type = s[op["src"]], s.homes[op["src"]], buffer_type(op.result.type)
    shape, is_expansion = source.shaped.shape, op.name == "tensor.expand_shape"
    merged = () if is_expansion else views.reassociation(op)
    if source.type == buffer_type(op["src"].type) or any(
        sum(shape[axis] != 1 for axis in group) > 1 for group in merged
    ):
        source, storage, is_whole = s.row_major(op["src"])
    else:
        storage, is_whole = home.storage, home.is_whole
        layout = memref.reshaped_layout(op, memref.layout_of(op, source.shaped))
        type = MemRefType(type.shape, type.element, layout)
    operands = [source, *(s[value] for value in op.operands[1:])]
    new = s.copy_of(op, operands, name=op.name.replace("tensor.", "memref."), types=[type])
    s.place(op.result, new.result, storage, is_whole)


def _subview(s: Scope, op: Operation, whole: Value, part: Value) -> Value:
    offsets, sizes, strides = (static_sizes(op, name) for name in ("offsets", "sizes", "strides"))
    layout = memref.sliced_layout(memref.layout_of(op, whole.shaped), offsets, strides)
    kept = views.kept_axes(sizes, part.shaped.shape) or []
    layout = type(layout)(tuple(layout.strides[axis] for axis in kept), layout.offset)
    result = MemRefType(part.shaped.shape, part.shaped.element, layout)
    operands = [[s[value] for value in op.group(name)] for name in ("offsets", "sizes", "strides")]
    attributes = {name: op.attributes[name] for name in views.SLICE_ATTRIBUTES}
    return s.e.op("memref.subview", [whole, *operands], [result], attributes).result


@_on("tensor.extract_slice")
def _extract_slice(s: Scope, op: Operation) -> None:
    source = op["source"]
    view = _subview(s, op, s[source], op.result)
    if all(stride for stride in static_sizes(op, "strides")):
        s.place(op.result, view, s.homes[source].storage, is_whole=False)
    else:  # a stride of 0 repeats one element, and such a view must never be written
        copy = s.e.allocate(buffer_type(op.result.type), s.e.sizes(view)).value
        s.e.op("memref.copy", [view, copy])
        s.adopt(op.result, copy)


@_on("tensor.insert_slice")
def _insert_slice(s: Scope, op: Operation) -> None:
    whole = s.writable(op["dest"], op.result, [op["source"]], keep=True)
    s.e.op("memref.copy", [s[op["source"]], _subview(s, op, whole, op["source"])])


@_on(*SORTS, *TOPKS)
def _ordering(s: Scope, op: Operation) -> None:
    operands = [s[value] for value in op.operands]
    for position, result in enumerate(op.results, len(operands) - len(op.results)):
        others = [*op.operands[:position], *op.operands[position + 1 :], *op.captures()]
        operands[position] = s.writable(op.operands[position], result, others, keep=True)
    s.copy_of(op, operands, types=[])


@_on("bufferization.to_tensor")
def _to_tensor(s: Scope, op: Operation) -> None:
    buffer = source = s[op["buffer"]]
    if BORROWS_BUFFER in op.attributes and source.type == buffer_type(op.result.type):
        s.adopt(op.result, source, owned=False)
        return
    if not takes_buffer(op):
        buffer = s.e.allocate(buffer_type(op.result.type), s.e.sizes(source)).value
        s.e.op("memref.copy", [source, buffer])
    s.adopt(op.result, buffer)


@_on("bufferization.materialize_in_destination")
def _materialize(s: Scope, op: Operation) -> None:
    s.e.op("memref.copy", [s[value] for value in op.operands])


@_on("vector.transfer_read", "vector.transfer_write")
def _transfer(s: Scope, op: Operation) -> None:
    is_update = op.name == "vector.transfer_write" and op.results
    buffer = s.writable(op["base"], op.result, (), keep=True) if is_update else s[op["base"]]
    if (vector := transfer_row(s.e, op, buffer, s.__getitem__)) is not None:
        s.values[op.result] = vector.value


@_on("tilewright.communicate")
def _communicate(s: Scope, op: Operation) -> None:
    dest, *others = op.operands
    keep = not dest.made_by("tensor.empty")
    buffer = s.writable(dest, op.result, others, keep) if op.results else s[dest]
    s.copy_of(op, [buffer, *(s[value] for value in others)], types=[])


@_on("scf.for", "scf.while")
def _loop(s: Scope, op: Operation) -> None:
    _adopt_results(s, op, s.copy_of(op, s.handed_over(op, op.operands)))


@_on("scf.if")
def _if(s: Scope, op: Operation) -> None:
    """A buffer that is last used here passes to whichever branch runs."""
    ending = [storage for storage, last in s.owned.items() if last <= s.position]
    ending = ending if op.regions[1].blocks else []
    regions = [s.nested(op, region, ending) for region in op.regions]
    for storage in ending:
        del s.owned[storage]
    _adopt_results(s, op, s.copy_of(op, [s[op["condition"]]], regions=regions))


@_on(*func.CALLS, "vector.gather")
def _call(s: Scope, op: Operation) -> None:
    operands = [s.row_major(value)[0] if value in s.homes else s[value] for value in op.operands]
    _adopt_results(s, op, s.copy_of(op, operands))
