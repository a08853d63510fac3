"""Telling from a weight's uses whether it is a matrix to convert, and which axes are its depth.

It follows each weight through the ops that only move or cast elements, in a lowered copy of the
module, where every framework's products and look-ups have one spelling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from tilewright.build import bodies
from tilewright.build.contractions import factors
from tilewright.build.tensors import cast
from tilewright.compiler.quantising.tensors import LargeTensor
from tilewright.dialects import parameters, views
from tilewright.dialects.structured import Structured, structured
from tilewright.ir import Builder, Operation, Value
from tilewright.passes.decompose import decompose
from tilewright.passes.inline import inline
from tilewright.passes.lowering import has_stablehlo
from tilewright.passes.stablehlo import lower_each
from tilewright.sharding.drop import drop_shardings

_SCOPE = "<traced>"
_CASTS = ("arith.extf", "arith.truncf")
_NONE = frozenset[int]()


@dataclass(frozen=True)
class Role:
    depth: tuple[int, ...] = ()  # the axes that a product sums over, or that lie along a row
    obstacle: str = ""  # why it is not to be converted
    is_tied: bool = False  # whether its rows are looked up, and all of it is a factor too


class _Rank(IntEnum):
    """Of a weight's uses, the first of the lowest rank decides."""

    FORBIDS = 0
    PRODUCT = 1
    PRODUCT_OF_ROWS = 2  # that have been looked up
    LOOK_UP = 3


_Use = tuple[_Rank, Role]


@dataclass(frozen=True)
class _Trace:
    """A tensor whose elements are a weight's."""

    value: Value
    axes: tuple[frozenset[int], ...]  # for each of its axes, the weight's that it runs along
    is_looked_up: bool = False
    is_repeated: bool = False


def roles_of(module: Operation, tensors: Sequence[LargeTensor]) -> dict[LargeTensor, Role]:
    uses: dict[LargeTensor, list[_Use]] = {tensor: [] for tensor in tensors}
    for op, parameter in parameters.uses(_lowered(module, tensors)):
        if parameter.scope == _SCOPE:
            tensor = tensors[int(parameter.key)]
            uses[tensor] += _uses(op.result, tensor.array.shape)
    return {tensor: _deciding(uses[tensor]) for tensor in tensors}


def _deciding(uses: Sequence[_Use]) -> Role:
    other = _Rank.FORBIDS, Role(obstacle="it is neither a factor of a product nor a table of rows")
    _, role = min(uses, key=lambda use: use[0], default=other)
    return replace(role, is_tied={_Rank.PRODUCT, _Rank.LOOK_UP} <= {rank for rank, _ in uses})


def _lowered(module: Operation, tensors: Sequence[LargeTensor]) -> Operation:
    """In the copy, each tensor is a parameter whose key is its number."""
    values: dict[Value, Value] = {}
    copy = module.clone(values)
    for number, tensor in enumerate(tensors):
        marker = parameters.named(_SCOPE, str(number), tensor.type)
        for load in tensor.loads:
            twin = values[load.result].op
            assert twin is not None
            b = Builder.before(twin)
            new = b.value(parameters.CONSTANT, [], tensor.type, value=marker)
            twin.replace_with([cast(b, new, twin.result.type)])
    if has_stablehlo(copy):
        lower_each(copy)  # a function that cannot be compiled does not stop the others
    for step in (drop_shardings, inline, decompose):
        step(copy)
    return copy


def _uses(weight: Value, shape: Sequence[int]) -> Iterator[_Use]:
    axes = tuple(frozenset([axis]) if size > 1 else _NONE for axis, size in enumerate(shape))
    pending, seen, whole = [_Trace(weight, axes)], {weight}, _NONE.union(*axes)
    while pending:
        trace = pending.pop(0)
        for op in trace.value.users:
            for found in _step(trace, op):
                if not isinstance(found, _Trace):
                    if found[1].obstacle or _NONE < frozenset(found[1].depth) < whole:
                        yield found
                elif found.value not in seen:
                    seen.add(found.value)
                    pending.append(found)


def _step(trace: _Trace, op: Operation) -> Iterator[_Trace | _Use]:
    """What one op makes of the tensor."""
    if view := structured(op):
        for operand, value in enumerate(view.inputs):
            if value is trace.value:
                yield from _read(trace, view, operand)
    elif op.name == "tensor.extract":
        yield from _looked_up(trace, op)
    elif op.name == "tensor.insert_slice":
        if not trace.is_looked_up:
            yield _Rank.FORBIDS, Role(obstacle="each call would widen it, to concatenate it")
        elif op.result.shaped.rank == len(trace.axes):
            yield replace(trace, value=op.result)
    elif op.name == "scf.for":
        for start, carried in zip(op.operands[3:], op.body.arguments[1:]):
            if start is trace.value:
                yield replace(trace, value=carried)
    elif op.name in ("scf.while", "scf.condition"):
        yield from _carried(trace, op)
    elif (axes := _moved(trace, op)) is not None:
        yield replace(trace, value=op.result, axes=tuple(axes))


def _carried(trace: _Trace, op: Operation) -> Iterator[_Trace]:
    """Into a while loop's condition, or from there into its body."""
    if op.name == "scf.while":
        pairs = zip(op.operands, op.body.arguments)
    else:
        assert op.parent is not None
        pairs = zip(op.operands[1:], op.parent.regions[1].blocks[0].arguments)
    yield from (replace(trace, value=new) for old, new in pairs if old is trace.value)


def _moved(trace: _Trace, op: Operation) -> Sequence[frozenset[int]] | None:
    """The axes of the result of a reshape or a slice. None for any other op."""
    axes = trace.axes
    match op.name:
        case "tensor.cast" if len(getattr(op.result.type, "shape", ())) == len(axes):
            return axes
        case "tensor.collapse_shape":
            return [_NONE.union(*(axes[n] for n in group)) for group in views.reassociation(op)]
        case "tensor.expand_shape":
            shape, groups = op.result.shaped.shape, zip(axes, views.reassociation(op))
            split = {n: old for old, group in groups for n in group if shape[n] != 1}
            return [split.get(n, _NONE) for n in range(len(shape))]
        case "tensor.extract_slice":
            sizes = views.known_entries(views.Slice.of(op).sizes)
            kept = views.kept_axes(sizes, op.result.shaped.shape) or ()
            return [_NONE if sizes[n] == 1 else axes[n] for n in kept]
    return None


def _read(trace: _Trace, view: Structured, operand: int) -> Iterator[_Trace | _Use]:
    """The tensor is an input of a structured op."""
    if len(view.outputs) != 1 or not view.op.results:
        return
    element, places = view.body.arguments[operand], view.maps[operand].results
    loops = [
        _NONE.union(*(axes for axes, place in zip(trace.axes, places) if loop in place.dims))
        for loop in range(view.num_loops)
    ]
    if not bodies.is_elementwise(view):
        if any(_uncast(factor.value) is element for factor in factors(view) or ()):
            yield _product(view, loops, trace.is_looked_up)
        return
    moving = view.maps[operand].dims
    spreads = any(size != 1 and n not in moving for n, size in enumerate(view.bounds()))
    trace = replace(trace, is_repeated=trace.is_repeated or spreads)
    given = view.body.terminator.operands[0]
    if _uncast(given) is element:
        yield _written(trace, view, loops)
    elif trace.is_looked_up and trace.is_repeated and _multiplies(given, element):
        yield _Rank.FORBIDS, Role(obstacle="its rows scale other values, as a rotary table's do")


def _multiplies(value: Value, element: Value) -> bool:
    product = _uncast(value).made_by("arith.mulf")
    return product is not None and element in map(_uncast, product.operands)


def _product(view: Structured, loops: Sequence[frozenset[int]], is_looked_up: bool) -> _Use:
    if any(len(place.dims) > 1 for map in view.maps for place in map.results):
        return _Rank.FORBIDS, Role(obstacle="it is a convolution's filter")
    summed = (axes for loop, axes in enumerate(loops) if loop not in view.maps[-1].dims)
    return _Rank.PRODUCT_OF_ROWS if is_looked_up else _Rank.PRODUCT, Role(
        tuple(sorted(_NONE.union(*summed)))
    )


def _looked_up(trace: _Trace, extract: Operation) -> Iterator[_Trace | _Use]:
    """A gather, whose rows may go on to a product, as those of a table of experts do."""
    view = structured(extract.parent) if extract.parent else None
    if not view or not bodies.is_elementwise(view) or not view.op.results:
        return
    loops, picks = [_NONE] * view.num_loops, False
    for axes, index in zip(trace.axes, extract.operands[1:], strict=True):
        ops, arguments = bodies.dependencies(index, view.body)
        if arguments:
            picks = True
            continue
        for op in ops:
            if op.name in bodies.INDEX_OPS:
                loops[op.attributes["dim"].value] |= axes
    if picks:
        yield _Rank.LOOK_UP, Role(tuple(sorted(_NONE.union(*loops))[-1:]))
    yield _written(replace(trace, is_looked_up=trace.is_looked_up or picks), view, loops)


def _written(trace: _Trace, view: Structured, loops: Sequence[frozenset[int]]) -> _Trace:
    """The op's result. `loops` has the weight's axes that each loop runs along."""
    axes = (_NONE.union(*(loops[n] for n in place.dims)) for place in view.maps[-1].results)
    return replace(trace, value=view.op.result, axes=tuple(axes))


def _uncast(value: Value) -> Value:
    while op := value.made_by(*_CASTS):
        value = op.operands[0]
    return value
