"""The ops inside a kernel: where a thread is, and how threads speak to each other."""

from __future__ import annotations

from tilewright.dialects import common
from tilewright.dialects.gpu import attributes as g
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DialectAttr, IntegerAttr
from tilewright.ir.types import (
    I8,
    I32,
    INDEX,
    FloatType,
    IndexType,
    IntegerType,
    MemRefType,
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


def _require_numbers(op: Operation, vectors: bool = True) -> None:
    for value in op.operands:
        is_vector = vectors and isinstance(value.type, VectorType) and value.type.rank == 1
        scalar = element_of(value.type) if is_vector else value.type
        if not isinstance(scalar, IntegerType | IndexType | FloatType):
            also = ", or a vector of them of rank 1" if vectors else ""
            raise op.error(f"needs an integer or a float{also}, but got '{value.type}'")


define(
    "gpu.shuffle",
    "$mode $value `,` $offset `,` $width attr-dict `:` type($value)",
    operands="value offset:i32 width:i32",
    results="shuffleResult=value valid:i1",
    attributes={"mode": g.cases("gpu", "shuffle_mode", "xor up down idx")},
    result_names=lambda _: {"shuffleResult": 1, "valid": 1},
    verify=_require_numbers,
)

define(
    "gpu.printf",
    "$format attr-dict (`,` $args^ `:` type($args))?",
    operands="args*",
    attributes={"format": fields.STRING},
    verify=lambda op: _require_numbers(op, vectors=False),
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
    _require_numbers(op, vectors=False)
    if bool(op.regions[0].blocks) == ("op" in op.attributes):
        raise op.error("expected either an op attribute or a non-empty body")
    if "op" in op.attributes:
        _require_kind(op)
    else:
        common.require_yield(common.require_body(op, [op.result.type] * 2), [op.result.type])


define(
    "gpu.all_reduce",
    "custom(space) ($op^)? $value (`uniform` $uniform^)? $body attr-dict `:` "
    "functional-type($value, $result)",
    operands="value",
    results="result=value",
    attributes={"op": _KIND.maybe(), "uniform": fields.UNIT},
    regions="body",
    traits=Trait.ISOLATED,
    terminator="gpu.yield",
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
    _require_numbers(op)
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
    operands="value",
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
