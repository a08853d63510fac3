"""Makes every op safe on any input: a fault becomes a located error, and never a crash.

After this pass, sizes agree and accesses are in bounds wherever execution gets to, and integer
arithmetic is defined for all operands. Later passes rely on that and check nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.build.emitter import Emitter
from tilewright.build.strided import Strided
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    dot,
    either,
    equal,
    every,
    maximum,
    minimum,
    negated,
    product,
    times,
)
from tilewright.dialects import views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.indexing import SameSize
from tilewright.dialects.memref.buffers import VIEW_MISALIGNED, VIEW_OUTSIDE
from tilewright.dialects.structured import VIEWS, Structured
from tilewright.dialects.vector import accessed
from tilewright.dialects.vector.transfers import walked_axes
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import INDEX, MemRefType, bit_width
from tilewright.text.format import mixed

Guard = Callable[[Emitter, Operation], None]
_GUARDS: dict[str, Guard] = {}
_HUGE = 2**62


def insert_guards(module: Operation) -> None:
    """Check sizes, bounds and divisors at run time, wherever the types do not prove them."""
    for op in list(module.walk()):
        if guard := _structured if op.name in VIEWS else _GUARDS.get(op.name):
            guard(Emitter.before(op), op)


def _on(*names: str) -> Callable[[Guard], Guard]:
    def add(guard: Guard) -> Guard:
        _GUARDS.update(dict.fromkeys(names, guard))
        return guard

    return add


def within(index: Index, size: Index) -> Condition:
    """`0 <= index < size`, for a size that is not negative."""
    if isinstance(index, Val):
        return index.compare("ult", size)
    return index >= 0 and index < size


def _fits(a: Index, b: Index) -> Condition:
    """Whether `a * b` is far from overflowing, for `a` and `b` that are not negative."""
    if isinstance(a, int):
        a, b = b, a
    return within(a, _HUGE // maximum(b, 1))


def _magnitude(e: Emitter, value: Index) -> Index:
    return abs(value) if isinstance(value, int) else e.apply("math.absi", value)


def _structured(e: Emitter, op: Operation) -> None:
    view = VIEWS[op.name](op)
    is_plain = all(map.positions is not None for map in view.maps)
    if not is_plain or any(None in shape for shape in view.shapes) or view.indexing.fault:
        require_operand_sizes(e, view)


def require_operand_sizes(e: Emitter, view: Structured) -> list[Index]:
    """Gives the trip count of each loop."""
    sizes = [e.sizes(value) if shape else [] for value, shape in zip(view.operands, view.shapes)]
    bounds = [sizes[axes[0].operand][axes[0].position] for axes in view.loop_axes]
    for rule in view.size_rules():
        if isinstance(rule, SameSize):
            a, b = (sizes[axis.operand][axis.position] for axis in (rule.first, rule.second))
            e.require(equal(a, b), rule.message, a, b)
        elif rule.index is not None:
            size = sizes[rule.axis.operand][rule.axis.position]
            is_empty = either(*(equal(bound, 0) for bound in bounds))
            terms = [(c, n) for c, n in zip(rule.index.coefficients, bounds) if c]
            exact = every(*(_fits(n, abs(c) * len(terms)) for c, n in terms))
            for sign in (-1, 1):
                index = rule.index.offset + sum(times(c, n - 1) for c, n in terms if c * sign > 0)
                e.require(
                    either(is_empty, every(exact, within(index, size))), rule.message, index, size
                )
    return bounds


def out_of_bounds(axis: int) -> str:
    return f"index {{}} is out of bounds for dimension {axis} of size {{}}"


def _require_indices(
    e: Emitter, array: Value, indices: Sequence[Index], when: Condition = True
) -> None:
    for axis, (index, size) in enumerate(zip(indices, e.sizes(array))):
        e.require(either(negated(when), within(index, size)), out_of_bounds(axis), index, size)


def _indices(e: Emitter, op: Operation) -> list[Index]:
    return [e.index(value) for value in op.group("indices")]


@_on("tensor.extract", "tensor.insert", "memref.load", "memref.store")
def _element(e: Emitter, op: Operation) -> None:
    _require_indices(e, op.operands[-len(op.group("indices")) - 1], _indices(e, op))


@_on("vector.load", "vector.store", "vector.maskedload", "vector.maskedstore")
@_on("vector.transfer_read", "vector.transfer_write")
def _row(e: Emitter, op: Operation) -> None:
    """Lanes are looked at one by one only if the row as a whole is not inside."""
    assert op.definition
    base, first, lanes = op["base"], _indices(e, op), accessed(op).shaped.count or 0
    axis = (walked_axes(op)[0] or 0) if op.name.startswith("vector.transfer") else len(first) - 1

    def at(lane: Index) -> list[Index]:
        return [index + lane if n == axis else index for n, index in enumerate(first)]

    if "mask" not in op.definition.slots or (mask := op.optional("mask")) is None:
        _require_indices(e, base, first)
        _require_indices(e, base, at(lanes - 1))
        return
    sizes = e.sizes(base)
    is_inside = every(*map(within, first, sizes), within(first[axis] + (lanes - 1), sizes[axis]))
    for _ in e.when(negated(is_inside)):
        with e.loop(0, lanes) as lane:
            _require_indices(e, base, at(lane), e.lane(e.val(mask), lane))


@_on("vector.gather", "vector.scatter")
def _scattered(e: Emitter, op: Operation) -> None:
    """Offsets count elements of memory, so they may cross into other rows."""
    base, mask = op["base"], e.val(op["mask"])
    sizes = e.sizes(base)
    is_buffer = isinstance(base.type, MemRefType)
    strides = Strided.of(e, base).strides if is_buffer else Strided.row_major(sizes)
    span = span_of(sizes, strides, e)
    places = e.val(op["offsets"]).to(INDEX) + dot(_indices(e, op), strides)
    holds = ~mask | places.compare("ult", span)
    for _ in e.when(~e.reduce("and", holds)):
        with e.loop(0, mask.lanes or 0) as lane:
            message = "offset {} is out of bounds for a buffer of {} elements"
            e.require(e.lane(holds, lane), message, e.lane(places, lane), span)


@_on("memref.view")
def _view(e: Emitter, op: Operation) -> None:
    type, given, shift = (
        op.result.shaped,
        map(e.index, op.group("sizes")),
        e.index(op["byte_shift"]),
    )
    sizes = [next(given) if size is None else size for size in type.shape]
    _require_sizes(e, sizes)
    (size,), width, count = e.sizes(op["source"]), byte_size(type.element), product(sizes)
    fits = every(within(shift, size + 1), count <= (size - shift) // width)
    e.require(fits, VIEW_OUTSIDE, count, shift, size)
    e.require(equal(shift % width, 0), VIEW_MISALIGNED, shift, width)


def span_of(sizes: Sequence[Index], strides: Sequence[Index], e: Emitter) -> Index:
    """How many elements lie from the first of a view to its last, or 0 if it is empty."""
    reach = dot([size - 1 for size in sizes], strides) + 1
    return e.select(either(*(equal(size, 0) for size in sizes)), 0, reach)


@_on("vector.extract", "vector.insert")
def _vector_position(e: Emitter, op: Operation) -> None:
    vector = op["source" if op.name == "vector.extract" else "dest"]
    _require_indices(e, vector, [e.index(position) for position in mixed(op, "position")])


@_on("tensor.extract_slice", "tensor.insert_slice", "memref.subview")
def _slice(e: Emitter, op: Operation) -> None:
    inserting = op.name == "tensor.insert_slice"
    slice = views.Slice.of(op)
    offsets, sizes, strides = (
        list(map(e.index, p)) for p in (slice.offsets, slice.sizes, slice.strides)
    )
    for axis, extent in enumerate(e.sizes(op["dest" if inserting else "source"])):
        offset, size, stride = offsets[axis], sizes[axis], strides[axis]
        last = offset + times(size - 1, stride)
        exact = either(equal(size, 1), _fits(size, _magnitude(e, stride)))
        inside = every(size > 0, exact, within(offset, extent), within(last, extent))
        e.require(
            either(equal(size, 0), inside), views.SLICE_OUTSIDE, size, offset, stride, axis, extent
        )
    if inserting:
        declared = tuple(size if isinstance(size, int) else None for size in slice.sizes)
        kept = views.kept_axes(declared, op["source"].shaped.shape) or []
        for axis, size in zip(kept, e.sizes(op["source"])):
            message = f"the source has size {{}} but the slice has {{}} (dimension {axis})"
            e.require(equal(size, sizes[axis]), message, size, sizes[axis])


def _require_sizes(e: Emitter, sizes: Sequence[Index]) -> None:
    count: Index = 1
    for size in sizes:
        e.require(size >= 0, "a size cannot be negative, but got {}", size)
        e.require(_fits(size, count), "a size of {} makes the array too large", size)
        count = times(count, maximum(size, 1))


@_on("tensor.empty", "memref.alloc", "memref.alloca")
def _allocation(e: Emitter, op: Operation) -> None:
    given = map(e.index, op.group("dynamicSizes"))
    sizes = [next(given) if size is None else size for size in op.result.shaped.shape]
    _require_sizes(e, sizes)


@_on("tensor.expand_shape", "memref.expand_shape")
def _expansion(e: Emitter, op: Operation) -> None:
    sizes = [e.index(size) for size in mixed(op, "output_shape")]
    _require_sizes(e, sizes)
    for axis, (size, group) in enumerate(zip(e.sizes(op["src"]), views.reassociation(op))):
        total = product(sizes[i] for i in group)
        e.require(equal(size, total), views.RESHAPE_MISMATCH, axis, size, total)
    if isinstance(type := op.result.type, MemRefType) and _has_layout(op):
        source = Strided.of(e, op["src"])
        strides = [
            times(stride, inner)
            for group, stride in zip(views.reassociation(op), source.strides)
            for inner in Strided.row_major([sizes[i] for i in group])
        ]
        _require_layout(e, replace(source, sizes=sizes, strides=strides), type)


def _has_layout(op: Operation) -> bool:
    return any(getattr(v.type, "layout", None) is not None for v in (op["src"], op.result))


@_on("memref.collapse_shape")
def _collapse(e: Emitter, op: Operation) -> None:
    if not isinstance(type := op.result.type, MemRefType) or not _has_layout(op):
        return
    source, groups = Strided.of(e, op["src"]), views.reassociation(op)
    is_empty = equal(product(source.sizes), 0)
    strides = [source.collapsed_stride(group) for group in groups]
    for group, stride in zip(groups, strides):
        for axis, inner in zip(group, Strided.row_major([source.sizes[i] for i in group])):
            is_dense = equal(source.strides[axis], times(stride, inner))
            holds = either(is_empty, source.sizes[axis] <= 1, is_dense)
            e.require(holds, f"dimensions {group} are not contiguous")
    sizes = [product(source.sizes[axis] for axis in group) for group in groups]
    _require_layout(e, replace(source, sizes=sizes, strides=strides), type)


@_on("tensor.cast", "memref.cast")
def _cast(e: Emitter, op: Operation) -> None:
    source, result = op["source"], op.result.shaped
    for axis, (size, wanted) in enumerate(zip(e.sizes(source), result.shape)):
        if wanted is not None:
            message = f"dimension {axis} has size {{}}, but the result type says {wanted}"
            e.require(equal(size, wanted), message, size)
    if isinstance(result, MemRefType):
        _require_layout(e, Strided.of(e, source), result)


def _require_layout(e: Emitter, actual: Strided, type: MemRefType) -> None:
    """A memref's type may promise strides, and compiled code takes it at its word."""
    declared = type.strided
    assert declared is not None
    dense = Strided.row_major(actual.sizes)
    wanted = dense if type.layout is None else declared.strides
    is_empty = equal(product(actual.sizes), 0)
    for axis, (size, stride, expected) in enumerate(zip(actual.sizes, actual.strides, wanted)):
        if expected is not None:
            message = f"dimension {axis} has stride {{}}, but the result type says {{}}"
            e.require(
                either(is_empty, size <= 1, equal(stride, expected)), message, stride, expected
            )
    if declared.offset is not None:
        message = "the offset is {}, but the result type says {}"
        e.require(equal(actual.offset, declared.offset), message, actual.offset, declared.offset)


@_on("memref.copy", "bufferization.materialize_in_destination")
def _copy(e: Emitter, op: Operation) -> None:
    for axis, (a, b) in enumerate(zip(*map(e.sizes, op.operands))):
        message = f"the source has size {{}} but the target has {{}} (dimension {axis})"
        e.require(equal(a, b), message, a, b)


@_on("memref.reinterpret_cast")
def _reinterpret(e: Emitter, op: Operation) -> None:
    """The new view must lie within the memory that another view of the buffer is known to span."""
    if not op.result.users:  # as when an earlier pass has asked `Strided` only for the strides
        return
    source = op["source"]
    while maker := source.made_by(
        "memref.extract_strided_metadata",
        "memref.subview",
        "memref.cast",
        "memref.reinterpret_cast",
    ):
        source = maker["source"]
    known = Strided.of(e, source)
    slice = views.Slice.of(op)
    (offset,), sizes, strides = (
        list(map(e.index, p)) for p in (slice.offsets, slice.sizes, slice.strides)
    )
    _require_sizes(e, sizes)
    limit = known.offset + span_of(known.sizes, known.strides, e)
    steps = [times(size - 1, stride) for size, stride in zip(sizes, strides)]
    exact = every(*(_fits(n, times(_magnitude(e, s), len(sizes))) for n, s in zip(sizes, strides)))
    for extreme in (minimum, maximum):
        at = offset + sum(extreme(step, 0) for step in steps)
        inside = either(equal(product(sizes), 0), every(exact, within(at, limit)))
        e.require(inside, "the view reaches element {} of a buffer of {}", at, limit)
    type = op.result.type
    assert isinstance(type, MemRefType)
    _require_layout(e, Strided(known.buffer, offset, sizes, strides), type)


@_on("scf.for")
def _loop(e: Emitter, op: Operation) -> None:
    if constant_integer(op["step"]) != 1:  # the last step may pass the largest integer
        op.attributes["tilewright.may_overflow"] = UNIT
    if (constant_integer(op["step"]) or 0) < 1:
        step = e.val(op["step"])
        is_positive = step.ne(0) if "unsignedCmp" in op.attributes else step > 0
        e.require(is_positive, "the step must be positive, but got {}", step.to(INDEX))


def _require_all(e: Emitter, condition: Val, message: str) -> None:
    e.require(e.reduce("and", condition) if condition.lanes else condition, message)


@_on(*(f"arith.{name}" for name in ("divui", "remui", "ceildivui")))
@_on(*(f"arith.{name}" for name in ("divsi", "remsi", "ceildivsi", "floordivsi")))
def _division(e: Emitter, op: Operation) -> None:
    """Dividing by 1 instead never traps, even in a vector lane that is masked off.

    It also gives the wrapped result for the smallest integer over -1.
    """
    lhs, rhs = e.val(op["lhs"]), e.val(op["rhs"])
    width = bit_width(lhs.type)
    if width > 1 and (constant_integer(op["rhs"]) or 0) > 0:
        return
    _require_all(e, rhs.ne(0), "integer division by zero")
    if width == 1:  # an i1 has no harmless divisor, as its 1 is also -1
        op.replace_with([(e.const(0, lhs.type) if "rem" in op.name else lhs).value])
        return
    traps = rhs.eq(0)
    if op.name.endswith("si"):
        traps |= rhs.eq(-1) & lhs.eq(-(1 << (width - 1)))
    op.set_operands([lhs.value, e.select(traps, 1, rhs).value])


@_on("math.ipowi")
def _division_by_power(e: Emitter, op: Operation) -> None:
    """A negative power divides by its base."""
    _require_all(e, e.val(op["lhs"]).ne(0) | (e.val(op["rhs"]) >= 0), "integer division by zero")


@_on("arith.shli", "arith.shrui", "arith.shrsi")
def _shift(e: Emitter, op: Operation) -> None:
    """A shift by the width or more moves every bit out."""
    width, amount = bit_width(op.result.type), constant_integer(op["rhs"])
    if amount is not None and 0 <= amount < width:
        return
    lhs, rhs = e.val(op["lhs"]), e.val(op["rhs"])
    if op.name != "arith.shrsi":
        lhs = e.select(rhs.compare("ule", width - 1), lhs, 0)
    op.set_operands([lhs.value, e.apply("arith.minui", rhs, width - 1).value])
