"""Rewrites every compound op in terms of the few that the targets know.

What is left computes on arrays only through structured ops, and moves data only through slices,
reshapes and single elements.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.affine import AffineMap, Binary, Const, Dim, Expr, Kind, Symbol
from tilewright.dialects import flow, linalg, views
from tilewright.dialects.structured import PARALLEL, REDUCTION
from tilewright.ir import Block, Builder, Operation, Rewrites, Trait, Value
from tilewright.ir.attributes import DenseElements, IntegerAttr, element_attribute
from tilewright.ir.definition import REGISTRY
from tilewright.ir.slots import CONSTRAINTS
from tilewright.ir.types import F32, INDEX, FloatType, MemRefType, ShapedType, TensorType, bit_width
from tilewright.text.format import mixed, unmixed
from tilewright.transforms.emitter import Emitter, Index, Val, equal, every, negated, product, times

_REWRITES = Rewrites()
Decomposition = Callable[[Emitter, Operation], Sequence[Value] | None]


def decompose(module: Operation) -> None:
    """Express softmax, pad, concat, elementwise ops on tensors and the like as structured ops."""
    _REWRITES.apply(module)


def _on(*names: str) -> Callable[[Decomposition], Decomposition]:
    def add(rewrite: Decomposition) -> Decomposition:
        _REWRITES.on(*names)(lambda _, op: rewrite(Emitter.before(op), op))
        return rewrite

    return add


def blank(e: Emitter, type: ShapedType, sizes: Sequence[Index]) -> Value:
    """A tensor or a memref whose elements are not set."""
    if isinstance(type, MemRefType):
        return e.allocate(MemRefType(type.shape, type.element), sizes).value
    return e.value("tensor.empty", [e.dynamic_sizes(type, sizes)], type)


def compute(
    e: Emitter,
    inputs: Sequence[Value],
    output: Value,
    body: Callable[..., Val],
    maps: Sequence[AffineMap] = (),
) -> Value:
    """A generic with one output, which it gives back. The maps are identities unless given."""
    maps = maps or [AffineMap.identity(output.shaped.rank)] * (len(inputs) + 1)
    loops = [PARALLEL if d in maps[-1].dims else REDUCTION for d in range(maps[0].num_dims)]
    op = linalg.generic(e, inputs, [output], maps, loops, lambda *x: [body(*map(e.val, x)).value])
    return op.results[0] if op.results else output


def fill(e: Emitter, scalar: Value, output: Value) -> Value:
    return compute(e, [], output, lambda _: e.val(scalar))


def cast(e: Builder, tensor: Value, type: ShapedType) -> Value:
    return tensor if tensor.type == type else e.value("tensor.cast", [tensor], type)


def _given_sizes(e: Emitter, type: ShapedType, dynamic: Sequence[Value]) -> list[Index]:
    values = iter(dynamic)
    return [e.val(next(values)) if size is None else size for size in type.shape]


def _insert(e: Emitter, part: Value, whole: Value, offsets: Sequence[Index]) -> Value:
    slice = views.Slice(e.mixed(offsets), e.mixed(e.sizes(part)), [1] * len(offsets))
    groups, attributes = slice.encode()
    return e.op("tensor.insert_slice", [part, whole, *groups], [whole.type], attributes).result


def _require_same_sizes(e: Emitter, values: Sequence[Value], but: int | None = None) -> None:
    first = e.sizes(values[0])
    for value in values[1:]:
        for axis, (a, b) in enumerate(zip(first, e.sizes(value))):
            if axis != but:
                e.require(
                    equal(a, b), f"operands have sizes {{}} and {{}} in dimension {axis}", a, b
                )


def _open_type(element_from: ShapedType, sizes: Sequence[Index]) -> TensorType:
    shape = tuple(size if isinstance(size, int) else None for size in sizes)
    return TensorType(shape, element_from.element)


@_on(*(name for name, definition in REGISTRY.items() if Trait.ELEMENTWISE in definition.traits))
def _elementwise(e: Emitter, op: Operation) -> Sequence[Value] | None:
    type = op.result.type
    if not isinstance(type, TensorType):
        return None
    if not isinstance(op.operands[0].type, TensorType):  # one condition picks a whole tensor
        chosen = e.var(e.val(op.operands[2]))
        for _ in e.when(e.val(op.operands[0]), carry=[chosen]):
            chosen.set(e.val(op.operands[1]))
        return [chosen.value]

    def body(*x: Val) -> Val:
        return e.make(op.name, x[:-1], type.element, **op.attributes)

    return [compute(e, op.operands, blank(e, type, e.sizes(op.operands[0])), body)]


@_on("arith.constant")
def _splat_constant(e: Emitter, op: Operation) -> Sequence[Value] | None:
    value, type = op.attributes["value"], op.result.type
    if not isinstance(type, TensorType) or not isinstance(value, DenseElements):
        return None
    is_number = CONSTRAINTS["int"].accepts(type.element) or isinstance(type.element, FloatType)
    if not value.is_splat or not is_number:
        return None
    element = element_attribute(value.data.flat[0], type.element)
    return [fill(e, e.value("arith.constant", [], type.element, value=element), blank(e, type, []))]


@_on("tensor.splat")
def _splat(e: Emitter, op: Operation) -> Sequence[Value]:
    empty = e.value("tensor.empty", [op.group("dynamicSizes")], op.result.type)
    return [fill(e, op["input"], empty)]


@_on("tensor.from_elements")
def _from_elements(e: Emitter, op: Operation) -> Sequence[Value]:
    type = op.result.shaped
    tensor = blank(e, type, [])
    for element, position in zip(op.operands, np.ndindex(type.static_shape or ())):
        tensor = e.value("tensor.insert", [element, tensor, e.values(position)], type)
    return [tensor]


def _tabulate(
    e: Emitter, body: Block, output: Value, skipped: Sequence[tuple[Index, Index]] | None = None
) -> Value:
    """`output` with each element what `body` yields for its position.

    The body does not run inside `skipped`, a start and a size on each axis, where it might fault.
    """

    def element(unused: Val) -> Val:
        axes = range(output.shaped.rank)
        position = [e.value("linalg.index", [], INDEX, dim=IntegerAttr(axis)) for axis in axes]
        if skipped is None or not any(argument.users for argument in body.arguments):
            return e.val(e.inline(body, position)[0])
        inside = ((e.val(i) - at).compare("ult", n) for i, (at, n) in zip(position, skipped))
        result = e.var(e.const(0, output.shaped.element))
        for _ in e.when(negated(every(*inside)), carry=[result]):
            result.set(e.val(e.inline(body, position)[0]))
        return result

    return compute(e, [], output, element)


@_on("tensor.generate")
def _generate(e: Emitter, op: Operation) -> Sequence[Value]:
    return [_tabulate(e, op.body, e.value("tensor.empty", [op.operands], op.result.type))]


@_on("tensor.pad")
def _pad(e: Emitter, op: Operation) -> Sequence[Value]:
    source, result = op["source"], op.result.shaped

    def amount(given: Value | int) -> Index:
        if isinstance(given, int) and given >= 0:
            return given
        value = e.val(given) if isinstance(given, Value) else e.const(given)
        e.require(value >= 0, "cannot pad by {} elements", value)
        return value

    low, high = ([amount(x) for x in mixed(op, side)] for side in ("low", "high"))
    sizes = [size + a + b for size, a, b in zip(e.sizes(source), low, high)]
    whole = blank(e, _open_type(result, sizes), sizes)
    padded = _tabulate(e, op.body, whole, list(zip(low, e.sizes(source))))
    return [cast(e, _insert(e, source, padded, low), result)]


@_on("tensor.concat")
def _concat(e: Emitter, op: Operation) -> Sequence[Value]:
    axis, result = op.attributes["dim"].value, op.result.shaped
    _require_same_sizes(e, op.operands, but=axis)
    lengths = [e.sizes(part)[axis] for part in op.operands]
    sizes, offsets = e.sizes(op.operands[0]), list[Index]([0] * result.rank)
    sizes[axis] = sum(lengths)
    whole = blank(e, _open_type(result, sizes), sizes)
    for part, length in zip(op.operands, lengths):
        whole = _insert(e, part, whole, offsets)
        offsets[axis] += length
    return [cast(e, whole, result)]


@_on("linalg.softmax")
def _softmax(e: Emitter, op: Operation) -> Sequence[Value]:
    source, axis = op["input"], op.attributes["dimension"].value
    _require_same_sizes(e, op.operands)
    type, sizes = source.shaped, e.sizes(source)
    wide = F32 if bit_width(type) < 32 else type.element
    kept = [d for d in range(type.rank) if d != axis]
    whole, row = AffineMap.identity(type.rank), AffineMap.of_dims(type.rank, kept)

    def reduce(input: Value, start: float, combine: Callable[[Val, Val], Val]) -> Value:
        row_type = type.with_shape([type.shape[d] for d in kept]).with_element(wide)
        initial = fill(e, e.constant(start, wide), blank(e, row_type, [sizes[d] for d in kept]))
        return compute(e, [input], initial, lambda x, acc: combine(acc, x.to(wide)), [whole, row])

    def finish(input: Value, by_row: Value, output: Value, f: Callable[[Val, Val], Val]) -> Value:
        return compute(e, [input, by_row], output, lambda x, r, _: f(x, r), [whole, row, whole])

    peak = reduce(source, -math.inf, functools.partial(e.apply, "arith.maxnumf"))
    scratch = blank(e, type.with_element(wide), sizes)
    powers = finish(source, peak, scratch, lambda x, m: e.apply("math.exp", x.to(wide) - m))
    total = reduce(powers, 0.0, Val.__add__)
    result = finish(powers, total, op["output"], lambda x, s: (x / s).to(type.element))
    return [result] if op.results else []


def affine_value(
    e: Emitter, expr: Expr, dims: Sequence[Index], symbols: Sequence[Index] = ()
) -> Index:
    """An affine expression's value. Its divisions round down, and its remainders are positive."""
    match expr:
        case Dim() | Symbol() | Const():
            leaf: Index = expr.evaluate(dims, symbols)
            return leaf
    assert isinstance(expr, Binary)
    lhs, rhs = (affine_value(e, side, dims, symbols) for side in (expr.lhs, expr.rhs))
    if expr.kind in (Kind.ADD, Kind.MUL):
        return lhs + rhs if expr.kind is Kind.ADD else times(lhs, rhs)
    name = "arith.ceildivsi" if expr.kind is Kind.CEILDIV else "arith.floordivsi"
    quotient = e.apply(name, e.like(lhs), rhs)
    return lhs - quotient * rhs if expr.kind is Kind.MOD else quotient


@_on("affine.apply", "affine.min", "affine.max")
def _affine(e: Emitter, op: Operation) -> Sequence[Value]:
    map, operands = op.attributes["map"], [e.val(value) for value in op.operands]
    dims, symbols = operands[: map.num_dims], operands[map.num_dims :]
    values = [affine_value(e, expr, dims, symbols) for expr in map.results]
    return e.values([functools.reduce(e.min if op.name == "affine.min" else e.max, values)])


@_on("tensor.rank")
def _rank(e: Emitter, op: Operation) -> Sequence[Value] | None:
    type = op.operands[0].type
    return [e.constant(type.rank)] if isinstance(type, ShapedType) else None


@_on("tensor.dim", "memref.dim")
def _dim(e: Emitter, op: Operation) -> Sequence[Value] | None:
    """An axis that is chosen at run time."""
    axis, type = e.index(op["index"]), op["source"].type
    if not isinstance(type, ShapedType) or (isinstance(axis, int) and 0 <= axis < type.rank):
        return None
    inside = e.like(axis).compare("ult", type.rank)
    e.require(inside, f"dimension {{}} is out of range for rank {type.rank}", axis)
    size: Index = 0
    for position, candidate in enumerate(e.sizes(op["source"])):
        size = e.select(equal(axis, position), candidate, size)
    return e.values([size])


@_on("cf.assert")
def _assert(e: Emitter, op: Operation) -> Sequence[Value]:
    e.require(e.val(op["arg"]), op.attributes["msg"].replace("{", "{{").replace("}", "}}"))
    return []


@_on("check.expect_eq_const", "check.expect_almost_eq_const")
def _check_constant(e: Emitter, op: Operation) -> Sequence[Value]:
    attributes = dict(op.attributes)
    expected = e.value("arith.constant", [], op["lhs"].type, value=attributes.pop("value"))
    attributes["tilewright.written"] = op.name
    e.op(op.name.removesuffix("_const"), [op["lhs"], expected], (), attributes)
    return []


@_on("flow.tensor.constant")
def _flow_constant(e: Emitter, op: Operation) -> Sequence[Value]:
    return [e.value("arith.constant", [], op.result.type, value=op.attributes["value"])]


@_on("flow.tensor.dynamic_constant")
def _dynamic_constant(e: Emitter, op: Operation) -> Sequence[Value]:
    value = op.attributes["value"]
    hidden = cast(
        e, e.value("util.unfoldable_constant", [], value.type, value=value), op.result.shaped
    )
    return e.op("util.optimization_barrier", [hidden], [hidden.type]).results


def _require_tied(e: Emitter, tensor: Value, dynamic: Sequence[Value]) -> None:
    for axis, (size, tied) in enumerate(
        zip(e.sizes(tensor), _given_sizes(e, tensor.shaped, dynamic))
    ):
        e.require(equal(size, tied), f"dimension {axis} has size {{}}, not {{}}", size, tied)


@_on("flow.tensor.tie_shape")
def _tie_shape(e: Emitter, op: Operation) -> Sequence[Value]:
    _require_tied(e, op["operand"], op.group("dims"))
    return [op["operand"]]


@_on("flow.tensor.reshape")
def _reshape(e: Emitter, op: Operation) -> Sequence[Value]:
    source, result = op["source"], op.result.shaped
    _require_tied(e, source, op.group("source_dims"))
    sizes = _given_sizes(e, result, op.group("result_dims"))
    have, want = product(e.sizes(source)), product(sizes)
    e.require(equal(have, want), flow.RESHAPE_MISMATCH, have, want)

    def reshape(name: str, value: Value, type: ShapedType, *more: Sequence[Index]) -> Value:
        rank = max(value.shaped.rank, type.rank)
        groups = [range(rank)] if min(value.shaped.rank, type.rank) else []
        attributes = {"reassociation": views.reassociation_attribute([list(g) for g in groups])}
        dynamic: list[Value] = []
        if name == "expand":
            dynamic, attributes["static_output_shape"] = unmixed(e.mixed(more[0]))
        return e.op(f"tensor.{name}_shape", [value, *dynamic], [type], attributes).result

    flat = TensorType((source.shaped.count,), result.element)
    if source.shaped.rank != 1:
        source = reshape("collapse" if source.shaped.rank else "expand", source, flat, [1])
    source = cast(e, source, flat.with_shape([result.count]))
    if result.rank != 1:
        source = reshape("expand" if result.rank else "collapse", source, result, sizes)
    return [cast(e, source, result)]
