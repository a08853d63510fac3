"""The ops inside a kernel: where a thread is, and how threads speak to each other."""

from __future__ import annotations

from tilewright.dialects import common
from tilewright.dialects.gpu import attributes as g
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DialectAttr, IntegerAttr
from tilewright.ir.slots import CONSTRAINTS, Constraint
from tilewright.ir.types import (
    I8,
    I32,
    INDEX,
    FloatType,
    IndexType,
    IntegerType,
    MemRefType,
    Type,
    VectorType,
    element_of,
)
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

INDEX_OPS = ("thread_id", "block_id", "block_dim", "grid_dim", "global_id")
CLUSTER_OPS = ("cluster_id", "cluster_dim", "cluster_block_id", "cluster_dim_blocks")
SUBGROUP_OPS = ("subgroup_id", "num_subgroups", "subgroup_size")
DYNAMIC_SHARED = MemRefType((None,), I8, None, g.WORKGROUP)

# For each kind of reduction, the arith op on integers and the one on floats.
REDUCTIONS: dict[str, tuple[str | None, str | None]] = {
    "add": ("addi", "addf"),
    "mul": ("muli", "mulf"),
    **{kind: (kind, None) for kind in ("minui", "minsi", "maxui", "maxsi")},
    **{kind: (f"{kind}i", None) for kind in ("and", "or", "xor")},
    **{kind: (None, kind) for kind in ("minnumf", "maxnumf", "minimumf", "maximumf")},
}

_BOUND = {"upper_bound": fields.number(INDEX).maybe()}
_BOUNDED = "(`upper_bound` $upper_bound^)? attr-dict"
_KIND = g.cases("gpu", "all_reduce_op", " ".join(REDUCTIONS))


def dimension(axis: str) -> DialectAttr:
    """The attribute `dimension` for "x", "y" or "z"."""
    return g.case("gpu", "dim", axis)


def shuffle_mode(mode: str) -> DialectAttr:
    """The attribute `mode` for "xor", "up", "down" or "idx"."""
    return g.case("gpu", "shuffle_mode", mode)


def combiner(op: Operation) -> str | None:
    """The arith op of a reduction's kind, if that kind suits its type."""
    is_float = isinstance(element_of(op.result.type), FloatType)
    name = REDUCTIONS[g.word_of(op.attributes["op"])][is_float]
    return name and f"arith.{name}"


for _name in (*INDEX_OPS, *CLUSTER_OPS):
    define(
        f"gpu.{_name}",
        f"$dimension {_BOUNDED}",
        results="result:index",
        attributes={"dimension": g.cases("gpu", "dim", "x y z"), **_BOUND},
        traits=Trait.PURE,
        result_names=lambda op: f"{op.name[4:]}_{g.word_of(op.attributes['dimension'])}",
    )

define("gpu.lane_id", _BOUNDED, results="result:index", attributes=_BOUND, traits=Trait.PURE)
for _name in SUBGROUP_OPS:
    define(
        f"gpu.{_name}",
        f"{_BOUNDED} `:` type($result)",
        results="result:index",
        attributes=_BOUND,
        traits=Trait.PURE,
    )

define("gpu.barrier", "attr-dict")
common.define_yield("gpu.yield")


def _is_scalar(type: Type) -> bool:
    return isinstance(type, FloatType) or (isinstance(type, IntegerType) and not type.sign)


def _is_scalar_or_row(type: Type) -> bool:
    is_row = isinstance(type, VectorType) and type.rank == 1 and not type.scalable
    return _is_scalar(element_of(type) if is_row else type)


CONSTRAINTS.update(
    gpu_scalar=Constraint("Integer or Float", _is_scalar),
    gpu_row=Constraint(
        "Integer or Float or fixed-length vector of Integer or Float values of ranks 1",
        _is_scalar_or_row,
    ),
    gpu_printed=Constraint(
        "variadic of integer or index or floating-point",
        lambda found: isinstance(found, IntegerType | IndexType | FloatType),
    ),
)

define(
    "gpu.shuffle",
    "$mode $value `,` $offset `,` $width attr-dict `:` type($value)",
    operands="value:gpu_row offset:i32 width:i32",
    results="shuffleResult=value valid:i1",
    attributes={"mode": g.cases("gpu", "shuffle_mode", "xor up down idx")},
    result_names=lambda _: {"shuffleResult": 1, "valid": 1},
)


def _verify_rotate(op: Operation) -> None:
    offset, width = (op.attributes[name].value for name in ("offset", "width"))
    if width <= 0 or width.bit_count() != 1:
        raise op.error(f"needs a width that is a power of two, but got {width}")
    if not 0 <= offset < width:
        raise op.error(f"offset must be in the range [0, {width})")


define(
    "gpu.rotate",
    "$value `,` $offset `,` $width attr-dict `:` type($value)",
    operands="value:gpu_row",
    results="rotateResult=value valid:i1",
    attributes={"offset": fields.number(I32), "width": fields.number(I32)},
    result_names=lambda _: {"rotateResult": 1, "valid": 1},
    verify=_verify_rotate,
)


def _verify_broadcast(op: Operation) -> None:
    is_specific = g.word_of(op.attributes["broadcast_type"]) == "specific_lane"
    if is_specific and not op.group("lane"):
        raise op.error("lane must be specified for `specific_lane` broadcast")
    if op.group("lane") and not is_specific:
        raise op.error("lane can only be specified for `specific_lane` broadcast")


define(
    "gpu.subgroup_broadcast",
    "$src `,` $broadcast_type ($lane^)? attr-dict `:` type($result)",
    operands="src=result lane?:i32",
    results="result",
    attributes={"broadcast_type": g.cases("gpu", "broadcast", "first_active_lane specific_lane")},
    verify=_verify_broadcast,
)

define(
    "gpu.printf",
    "$format attr-dict (`,` $args^ `:` type($args))?",
    operands="args*:gpu_printed",
    attributes={"format": fields.STRING},
)


def _verify_dynamic_shared(op: Operation) -> None:
    if op.result.type != DYNAMIC_SHARED:
        raise op.error(f"result type must be {DYNAMIC_SHARED}")


define(
    "gpu.dynamic_shared_memory",
    "attr-dict `:` type($result)",
    results="result:memref",
    traits=Trait.PURE,
    verify=_verify_dynamic_shared,
)


def _require_kind(op: Operation) -> None:
    if combiner(op) is None:
        kind = g.word_of(op.attributes["op"])
        raise op.error(f"`{kind}` reduction operation is not compatible with type {op.result.type}")


def _verify_all_reduce(op: Operation) -> None:
    if bool(op.regions[0].blocks) == ("op" in op.attributes):
        raise op.error("expected either an op attribute or a non-empty body")
    if "op" in op.attributes:
        _require_kind(op)
        return
    common.require_body(op, [op.result.type] * 2)
    ends = [block for block in op.regions[0].blocks if not block.terminator.successors]
    if not ends or any(block.terminator.name != "gpu.yield" for block in ends):
        raise op.error("expected gpu.yield op in region")
    for block in ends:
        common.require_yield(block, [op.result.type])


define(
    "gpu.all_reduce",
    "custom(space) ($op^)? $value (`uniform` $uniform^)? $body attr-dict `:` "
    "functional-type($value, $result)",
    operands="value:gpu_scalar",
    results="result=value",
    attributes={"op": _KIND.maybe(), "uniform": fields.UNIT},
    regions="body",
    traits=Trait.ISOLATED | Trait.MANY_BLOCKS,
    custom={
        "space": Syntax(lambda p, state: None, lambda p, op: " " * ("op" not in op.attributes))
    },
    verify=_verify_all_reduce,
)


def _parse_cluster(p: Parser, state: OpState) -> None:
    if p.accept("cluster"):
        p.expect("(", "size", "=")
        state.attributes["cluster_size"] = p.number(I32)
        if p.accept(","):
            p.expect("stride", "=")
            state.attributes["cluster_stride"] = p.number(I32)
        p.expect(")")


def _print_cluster(p: Printer, op: Operation) -> str:
    size, stride = op.attributes.get("cluster_size"), op.attributes["cluster_stride"].value
    more = f", stride = {stride}" if stride != 1 else ""
    return f" cluster(size = {size.value}{more})" if size else ""


def _verify_subgroup_reduce(op: Operation) -> None:
    _require_kind(op)
    for name in ("size", "stride"):
        number = op.attributes.get(f"cluster_{name}", IntegerAttr(1)).value
        if number <= 0 or number.bit_count() != 1:
            raise op.error(f"cluster {name} {number} is not a power of two")
    if "cluster_size" not in op.attributes and op.attributes["cluster_stride"].value != 1:
        raise op.error("cluster stride can only be specified if cluster size is specified")


define(
    "gpu.subgroup_reduce",
    "$op $value (`uniform` $uniform^)? custom(cluster) attr-dict `:` "
    "functional-type($value, $result)",
    operands="value:gpu_row",
    results="result=value",
    attributes={
        "op": _KIND,
        "uniform": fields.UNIT,
        "cluster_size": fields.number(I32).maybe(),
        "cluster_stride": fields.number(I32).maybe(IntegerAttr(1, I32)),
    },
    custom={"cluster": Syntax(_parse_cluster, _print_cluster, ("cluster_size", "cluster_stride"))},
    verify=_verify_subgroup_reduce,
)
