"""Rewrites a gpu.module until each op in it has a translation."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, minimum
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import device
from tilewright.dialects.llvm import types as lt
from tilewright.dialects.memref.atomics import ATOMIC_KINDS
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary import convergence
from tilewright.gpu.binary.matrices import lower_matrices
from tilewright.ir import Block, Builder, Operation, Rewrites, Value, symbols
from tilewright.ir import types as t
from tilewright.ir.attributes import UNIT, IntegerAttr, SymbolRef
from tilewright.llvm.maths import expand_maths
from tilewright.llvm.narrow_floats import expand_narrow_floats
from tilewright.passes.bufferize.transfers import transfer_row
from tilewright.passes.decompose import decompose
from tilewright.passes.lowering import lift_branches, lower_dialects
from tilewright.passes.lowering.table import nest

_REWRITES = Rewrites()
_MAX_SUBGROUPS = 32  # 1024 threads, in subgroups of 32
_MAX_LANES = 64

Combine = Callable[[Val, Val], Val]


def lower(module: Operation, target: g.Target, is_guarded: bool = False) -> None:
    """`is_guarded` says that the module has run-time checks, which its matrices then get too."""
    lift_branches(module)
    lower_matrices(module, target, is_guarded)
    if target.name == g.NVVM:
        convergence.lift_kernels(module)
    lower_dialects(module)
    _check_types(module)
    decompose(module)
    _REWRITES.apply(module, drop_dead=False)
    if target.name == g.NVVM:
        convergence.name_members(module)
    expand_narrow_floats(module, converts_f16=True)
    expand_maths(module)


def _is_held(type: t.Type) -> bool:
    if isinstance(type, t.MemRefType):
        return type.strided is not None and _is_number(type.element)
    if isinstance(type, t.VectorType) and type.rank == 1 and not type.scalable:
        type = type.element
    return _is_number(type) or lt.is_value(type)


def _is_number(type: t.Type) -> bool:
    if isinstance(type, t.ComplexType):
        return type.element in (t.F32, t.F64)
    return isinstance(type, t.IntegerType | t.IndexType | t.FloatType) and 1 <= type.width <= 64


def _check_types(module: Operation) -> None:
    seen: set[t.Type] = set()
    for op in module.walk():
        values = (v for region in op.regions for block in region.blocks for v in block.arguments)
        types = [value.type for value in (*op.results, *values)]
        if isinstance(declared := op.attributes.get("function_type"), t.FunctionType):
            types += [*declared.inputs, *declared.results]
        types += [op.attributes["type"]] if op.name == "memref.global" else []
        for type in types:
            if type not in seen and not _is_held(type):
                raise op.error(
                    f"with type {type} is not supported in device code", UnsupportedError
                )
            seen.add(type)


@_REWRITES.on("arith.truncf")
def _to_bf16(b: Builder, op: Operation) -> list[Value] | None:
    """LLVM knows which chips have an instruction for it."""
    types = t.element_of(op.operands[0].type), t.element_of(op.result.type)
    if types != (t.F32, t.BF16) or "roundingmode" in op.attributes:
        return None
    return [b.value("llvm.fptrunc", op.operands, op.result.type)]


@_REWRITES.on("tilewright.prefetch")
def _prefetch(b: Builder, op: Operation) -> tuple[()]:
    return ()


@_REWRITES.on("vector.transfer_read", "vector.transfer_write")
def _transfer(_: Builder, op: Operation) -> list[Value]:
    """Each is of one row by now."""
    row = transfer_row(Emitter.before(op), op, op["base"], lambda value: value)
    return [] if row is None else [row.value]


@_REWRITES.on("memref.copy")
def _copy(_: Builder, op: Operation) -> tuple[()]:
    """Each thread that gets here copies it all."""
    e, source = Emitter.before(op), op["source"]
    for indices in nest(e, [(0, size, 1) for size in e.sizes(source)], []):
        element = e.value("memref.load", [source, indices], source.shaped.element)
        e.op("memref.store", [element, op["target"], indices])
    return ()


@_REWRITES.on("memref.atomic_rmw")
def _atomic(b: Builder, op: Operation) -> list[Value] | None:
    """Products and narrow floats have no instruction, and are exchanged in a loop."""
    kind, type = ATOMIC_KINDS[op.attributes["kind"].value], op.result.type
    is_narrow = isinstance(type, t.FloatType) and type.width < 32
    if not is_narrow and kind not in ("mulf", "muli"):
        return None
    with b.inside(Block([type])) as body:
        operands = [body.arguments[0], op["value"]]
        new = operands[1] if kind == "assign" else b.value(f"arith.{kind}", operands, type)
        b.op("memref.atomic_yield", [new])
    place = [op.group("memref"), op.group("indices")]
    return [b.op("memref.generic_atomic_rmw", place, [type], bodies=[body]).result]


@_REWRITES.on("gpu.subgroup_broadcast")
def _check_broadcast(_: Builder, op: Operation) -> None:
    type = op.result.type
    scalar = type.element if isinstance(type, t.VectorType) else type
    if not isinstance(scalar, t.IntegerType | t.IndexType | t.FloatType):
        message = f"of {type} is not supported, only of numbers and vectors of them"
        raise op.error(message, UnsupportedError)


# Reductions among threads


def _combiner(e: Emitter, op: Operation) -> Combine:
    if "op" not in op.attributes:
        return lambda a, b: e.val(e.inline(op.body, [a.value, b.value])[0])
    return lambda a, b: e.apply(str(device.combiner(op)), a, b)


def _query(e: Emitter, name: str, axis: str = "") -> Val:
    attributes = {"dimension": device.dimension(axis)} if axis else {}
    return e.make(f"gpu.{name}", [], t.INDEX, **attributes)


def _shuffle(e: Emitter, mode: str, x: Val, offset: Index, width: Val) -> tuple[Val, Val]:
    operands = [x.value, e.like(offset, t.I32).value, width.value]
    op = e.op("gpu.shuffle", operands, [x.type, t.I1], {"mode": device.shuffle_mode(mode)})
    return e.val(op.results[0]), e.val(op.results[1])


def _among_lanes(e: Emitter, x: Val, combine: Combine, size: int, stride: int = 1) -> Val:
    """The last subgroup may be short. Then only a cluster's first lane sees all, and it tells."""
    threads = (
        _query(e, "block_dim", "x") * _query(e, "block_dim", "y") * _query(e, "block_dim", "z")
    )
    lanes = _query(e, "subgroup_size")
    width = e.like(minimum(lanes, threads - _query(e, "subgroup_id") * lanes)).to(t.I32)
    for step in range(size.bit_length() - 1):
        total = e.var(x)
        for _ in e.when(lanes > stride << step, [total]):  # a constant, once the vendor is known
            other, exists = _shuffle(e, "xor", x, stride << step, width)
            total.set(e.select(exists, combine(x, other), x))
        x = total.frozen()
    first = _query(e, "lane_id").to(t.I32) & ~((size - 1) * stride)
    return _shuffle(e, "idx", x, first, width)[0]


@_REWRITES.on("gpu.subgroup_reduce")
def _subgroup_reduce(_: Builder, op: Operation) -> list[Value]:
    e = Emitter.before(op)
    size = op.attributes.get("cluster_size", IntegerAttr(_MAX_LANES)).value
    stride = op.attributes["cluster_stride"].value
    if size * stride > _MAX_LANES:
        raise op.error("has a cluster that is larger than any subgroup", UnsupportedError)
    return [_among_lanes(e, e.val(op.operands[0]), _combiner(e, op), size, stride).value]


def _workgroup_buffer(e: Emitter, op: Operation, type: t.MemRefType) -> Value:
    module = next(each for each in op.ancestors() if each.name == "gpu.module")
    name = f"__all_reduce_{type.element}"
    if name not in symbols.symbol_table(module):
        attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
        attributes["initial_value"] = UNIT
        Builder(module.body, module.body.first, op.location).op("memref.global", (), (), attributes)
    return e.op("memref.get_global", [], [type], {"name": SymbolRef(name)}).result


@_REWRITES.on("gpu.all_reduce")
def _all_reduce(_: Builder, op: Operation) -> list[Value]:
    """Each subgroup leaves its total in workgroup memory, and every thread combines those."""
    e, type = Emitter.before(op), op.result.type
    combine = _combiner(e, op)
    buffer = _workgroup_buffer(e, op, t.MemRefType((_MAX_SUBGROUPS,), type, None, g.WORKGROUP))
    partial = _among_lanes(e, e.val(op.operands[0]), combine, _MAX_LANES)
    for _leader in e.when(_query(e, "lane_id").eq(0)):
        e.op("memref.store", [partial.value, buffer, _query(e, "subgroup_id").value])
    e.op("gpu.barrier")

    def of(subgroup: Index) -> Val:
        return e.val(e.value("memref.load", [buffer, e.like(subgroup).value], type))

    total = e.var(of(0))
    with e.loop(1, _query(e, "num_subgroups"), carry=[total]) as subgroup:
        total.set(combine(total, of(subgroup)))
    e.op("gpu.barrier")  # before the buffer is used again
    return [total.value]
