"""Gives each unranked tensor and memref the rank of the values that flow into it.

Its sizes and strides stay open, so that a cast back is checked when it runs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.build.emitter import Emitter
from tilewright.build.strided import Strided
from tilewright.build.values import either, equal, every, product
from tilewright.dialects import func, runner
from tilewright.dialects.common import constant_integer
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Trait, Value
from tilewright.ir import types as t
from tilewright.ir.symbols import is_public
from tilewright.passes.lowering.memrefs import reinterpreted
from tilewright.passes.support import MAX_RANK

_CASTS = ("tensor.cast", "memref.cast")
_RESHAPES = ("tensor.reshape", "memref.reshape")
_KEEP_RANK = (
    *("arith.select", "tensor.bitcast", "memref.copy", "memref.memory_space_cast"),
    *(f"bufferization.{name}" for name in ("to_buffer", "to_tensor", "clone")),
)
_BRANCHES = ("scf.if", "scf.index_switch", "scf.execute_region", "affine.if", "memref.alloca_scope")


def infer_ranks(module: Operation) -> None:
    """Regions must have one block. A value whose rank nothing gives stays as it is."""
    ops = [op for op in module.walk() if any(map(_is_unranked, _values_of(op)))]
    for op in ops:
        _require_inside(op)
    casts_back = {op for op in ops if op.name in _CASTS and not _is_unranked(op.result)}
    for value, rank in _ranks([op for op in ops if op not in casts_back]).items():
        value.type = _ranked(value.type, rank)
    for op in ops:
        if op.name in func.FUNCTIONS:
            _retype(op)
        elif op.operands and isinstance(op.operands[0].type, t.ShapedType):
            _mend(Emitter.before(op), op)


def _is_unranked(value: Value) -> bool:
    return isinstance(value.type, t.UnrankedType)


def _values_of(op: Operation) -> Iterator[Value]:
    yield from (*op.operands, *op.results)
    for block in (block for region in op.regions for block in region.blocks):
        yield from (*block.arguments, *(block.last.operands if block.last else ()))


def _require_inside(op: Operation) -> None:
    """An unranked value cannot pass to or from other code, which expects its rank beside it."""
    if "function_type" in op.attributes and (op.name not in func.FUNCTIONS or is_public(op)):
        raise op.error("has an argument or a result whose rank must be known", UnsupportedError)
    if op.name == "gpu.launch_func":
        raise op.error("cannot pass an unranked memref to a kernel", UnsupportedError)
    is_external = op.name in func.CALLS and func.is_declaration(func.callee(op))
    if is_external and runner.library_function(op) is None:
        name = op.attributes["callee"].name
        raise op.error(f"calls @{name}, which has no body", UnsupportedError)


def _alike(op: Operation) -> Iterator[Sequence[Value]]:
    """Each set of values that must have one rank."""
    blocks = [region.blocks[0] for region in op.regions if region.blocks]
    ends = [block.last.operands for block in blocks if block.last]
    if op.name in (*_CASTS, *_KEEP_RANK) or op.has(Trait.ELEMENTWISE):
        yield (*op.operands, *op.results)
    elif op.name in _BRANCHES:
        yield from zip(op.results, *ends)
    elif op.name in ("scf.for", "affine.for"):
        lists = (op.results, op.operands, op.body.arguments, *ends)
        yield from zip(*map(reversed, lists))
    elif op.name == "scf.while":
        yield from zip(op.operands, blocks[0].arguments, ends[1])
        yield from zip(op.results, blocks[1].arguments, ends[0][1:])
    elif op.name in func.CALLS and not func.is_declaration(callee := func.callee(op)):
        yield from zip(op.operands, callee.body.arguments)
        yield from zip(op.results, callee.body.terminator.operands)


def _ranks(ops: Sequence[Operation]) -> dict[Value, int]:
    links = defaultdict[Value, list[tuple[Value, Operation]]](list)
    pending: list[tuple[Value, int, Operation]] = []
    for op in ops:
        for values in _alike(op):
            known = [v.type.rank for v in values if isinstance(v.type, t.ShapedType)]
            unranked = list(filter(_is_unranked, values))
            for value in unranked:
                links[value] += [(other, op) for other in unranked]
                pending += [(value, rank, op) for rank in known]
        if op.name in _RESHAPES and _is_unranked(op.result):
            pending.append((op.result, _length(op), op))
    ranks: dict[Value, int] = {}
    for value, rank, op in pending:  # breadth first, so that two ranks clash where they meet
        if value not in ranks:
            ranks[value] = rank
            pending += [(other, rank, link) for other, link in links[value]]
        elif ranks[value] != rank:
            low, high = sorted((rank, ranks[value]))
            message = f"joins rank {low} and rank {high} in one '{value.type}'"
            raise op.error(f"{message}, which only the interpreter can run", UnsupportedError)
    return ranks


def _length(reshape: Operation) -> int:
    """Of its shape operand."""
    shape = reshape["shape"]
    while cast := shape.made_by(*_CASTS):
        if isinstance(shape.type, t.ShapedType) and shape.type.count is not None:
            break
        shape = cast["source"]
    length = shape.type.count if isinstance(shape.type, t.ShapedType) else None
    if length is None and (maker := shape.made_by("memref.alloc", "memref.alloca")):
        length = constant_integer(maker.operands[0])
    if length is None or not 0 <= length <= MAX_RANK:
        message = f"needs a shape whose length is known when compiling, and at most {MAX_RANK}"
        raise reshape.error(message, UnsupportedError)
    return length


def _ranked(type: t.Type, rank: int) -> t.Type:
    assert isinstance(type, t.UnrankedType)
    open = (None,) * rank
    if type.container == "tensor":
        return t.TensorType(open, type.element)
    return t.MemRefType(open, type.element, t.StridedLayout(open, None), type.memory_space)


def _retype(function: Operation) -> None:
    sides = (function.body.arguments, function.body.terminator.operands)
    function.attributes["function_type"] = t.FunctionType(
        *(tuple(value.type for value in side) for side in sides)
    )


def _mend(e: Emitter, op: Operation) -> None:
    """Rewrites an op that its new types do not fit. A wrong rank is an error only if it is
    reached, since the program may test the rank first."""
    rank = op.operands[0].shaped.rank
    if op.name in _CASTS and (wanted := op.result.shaped.rank) != rank:
        e.require(False, f"the rank is {rank}, but the result type says {wanted}")
        op.replace_with([e.value("ub.poison", [], op.result.type)])
    elif op.name in ("tensor.dim", "memref.dim") and rank == 0:
        e.require(False, "dimension {} is out of range for rank 0", e.val(op["index"]))
        op.replace_with([e.constant(0)])
    elif op.name in _RESHAPES:
        _mend_reshape(e, op)


def _mend_reshape(e: Emitter, op: Operation) -> None:
    """A ranked one has a shape of static length, and takes and gives only dense memrefs."""
    cast, type, source = f"{op.name.partition('.')[0]}.cast", op.result.shaped, op["source"]
    shape = e.value(cast, [op["shape"]], op["shape"].shaped.with_shape([type.rank]))
    if not isinstance(type, t.MemRefType):
        op.replace_with([e.value(op.name, [source, shape], type)])
        return
    view = Strided.of(e, source)
    strides = Strided.row_major(view.sizes)
    pairs = zip(view.sizes, view.strides, strides)
    is_dense = every(*(either(size <= 1, equal(a, b)) for size, a, b in pairs))
    e.require(either(is_dense, equal(product(view.sizes), 0)), "the source is not row-major")
    dense = reinterpreted(
        e,
        source,
        t.MemRefType(source.shaped.shape, type.element, None, type.memory_space),
        0,
        view.sizes,
        strides,
    )
    result = e.value(op.name, [dense, shape], replace(type, layout=None))
    sizes, open = e.sizes(result), (None,) * type.rank
    placed = replace(type, layout=t.StridedLayout(open, None))
    result = reinterpreted(e, result, placed, view.offset, sizes, Strided.row_major(sizes))
    op.replace_with([e.value(cast, [result], type)])
