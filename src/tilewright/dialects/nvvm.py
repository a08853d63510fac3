"""The nvvm dialect: NVIDIA's registers, warp ops, asynchronous copies and tensor-core ops."""

from __future__ import annotations

from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.llvm.intrinsics import define_register
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DialectAttr, IntegerAttr
from tilewright.ir.types import F16, F32, F64, I1, I32, Type, VectorType
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

_BY_AXIS = "tid ntid ctaid nctaid clusterid nclusterid cluster.ctaid cluster.nctaid"
_FIXED = """laneid warpsize nwarpid nsmid gridid lanemask.eq lanemask.le lanemask.lt lanemask.ge
    lanemask.gt cluster.ctarank cluster.nctarank total.smem.size dynamic.smem.size"""
_CHANGING = ("warpid", "smid", "clock", "clock64", "globaltimer", "globaltimer.lo")
REGISTERS = [
    f"nvvm.read.ptx.sreg.{name}"
    for name in (
        *(f"{n}.{a}" for n in _BY_AXIS.split() for a in "xyz"),
        *_FIXED.split(),
        *_CHANGING,
    )
]
for _name in REGISTERS:
    define_register(_name, Trait.NONE if _name.endswith(_CHANGING) else Trait.PURE)

PLAIN = (
    *("barrier0", "exit", "cp.async.commit.group"),
    *("wgmma.fence.aligned", "wgmma.commit.group.sync.aligned"),
)
for _name in PLAIN:
    define(f"nvvm.{_name}", "attr-dict")

_FALSE = fields.BOOL.maybe(IntegerAttr(0, I1))

define(
    "nvvm.barrier",
    "(`id` `=` $barrierId^)? (`number_of_threads` `=` $numberOfThreads^)? "
    "($reductionOp^ $reductionPredicate)? (`->` type($res)^)? attr-dict",
    operands="barrierId?:i32 numberOfThreads?:i32 reductionPredicate?:i32",
    results="res?:i32",
    attributes={
        "reductionOp": fields.TextField(
            "#nvvm.reduction<...> of and, or, popc",
            fields.enumeration("nvvm.reduction", ("and", "or", "popc")).accepts,
            starts=lambda p: p.kind == "hash",
        ).maybe()
    },
)
define("nvvm.bar.warp.sync", "$mask attr-dict `:` type($mask)", operands="mask:i32")
define("nvvm.nanosleep", "attr-dict $duration", operands="duration:i32")
define("nvvm.elect.sync", "attr-dict `->` type($res)", results="res:i1")
define(
    "nvvm.memory.barrier",
    "$scope attr-dict",
    attributes={"scope": fields.enumeration("nvvm.mem_scope", ("cta", "cluster", "gpu", "sys"))},
)
define(
    "nvvm.fence.proxy",
    "attr-dict",
    attributes={
        "kind": fields.enumeration(
            "nvvm.proxy_kind", ("alias", "async", "async.global", "async.shared")
        ),
        "space": fields.enumeration("nvvm.shared_space", ("cta", "cluster")).maybe(),
    },
)
define(
    "nvvm.shfl.sync",
    "$kind $mask `,` $val `,` $offset `,` $clamp attr-dict `:` type($val) `->` type($res)",
    operands="mask:i32 val:llvm offset:i32 clamp:i32",
    results="res:llvm",
    attributes={
        "kind": g.cases("nvvm", "shfl_kind", "bfly up down idx"),
        "return_value_and_is_valid": fields.UNIT,
    },
)
define(
    "nvvm.vote.sync",
    "$kind $mask `,` $pred attr-dict `->` type($res)",
    operands="mask:i32 pred:i1",
    results="res:fixed",
    attributes={"kind": g.cases("nvvm", "vote_sync_kind", "any all ballot uni")},
)
define(
    "nvvm.match.sync",
    "$kind $mask `,` $val attr-dict `:` type($val) `->` type($res)",
    operands="mask:i32 val:fixed",
    results="res:llvm",
    attributes={"kind": g.cases("nvvm", "match_sync_kind", "any all")},
)
define(
    "nvvm.redux.sync",
    "$kind $val `,` $mask attr-dict `:` type($val) `->` type($res)",
    operands="val:llvm mask:i32",
    results="res=val",
    attributes={
        "kind": g.cases("nvvm", "redux_kind", "add and max min or umax umin xor fmin fmax"),
        "abs": _FALSE,
        "nan": _FALSE,
    },
)
define(
    "nvvm.rcp.approx.ftz.f",
    "$arg attr-dict `:` type($res)",
    operands="arg=res",
    results="res:float",
    traits=Trait.PURE,
)


def _verify_copy(op: Operation) -> None:
    size = op.attributes["size"].value
    if size not in (4, 8, 16):
        raise op.error("expected byte size to be either 4, 8 or 16.")
    if g.word_of(op.attributes["modifier"]) == "cg" and size != 16:
        raise op.error("CG cache modifier is only support for 16 bytes copy.")


define(
    "nvvm.cp.async.shared.global",
    "$dst `,` $src `,` $size `,` `cache` `=` $modifier (`,` $cpSize^)? attr-dict `:` "
    "type($dst) `,` type($src) (`,` type($cpSize)^)?",
    operands="dst:ptr src:ptr cpSize?:i32",
    attributes={
        "size": fields.number(I32),
        "modifier": g.cases("nvvm", "load_cache_modifier", "ca cg"),
    },
    verify=_verify_copy,
)
define("nvvm.cp.async.wait.group", "$n attr-dict", attributes={"n": fields.number(I32)})
define("nvvm.wgmma.wait.group.sync.aligned", "attr-dict $group", attributes={"group": fields.I64})


# Tensor cores


def sizes_of(shape: DialectAttr) -> str:
    """The `m16n8k16` of `#nvvm.shape<m = 16, n = 8, k = 16>`."""
    sizes = dict(part.replace(" ", "").partition("=")[::2] for part in str(shape.body).split(","))
    return "".join(f"{axis}{sizes[axis]}" for axis in "mnk" if axis in sizes)


def _shape(name: str) -> fields.TextField:
    return fields.TextField(
        f"#{name}<...>", lambda v: isinstance(v, DialectAttr) and v.name == name
    )


_LAYOUT = fields.enumeration("nvvm.mma_layout", ("row", "col"))
_PTX_TYPE = fields.enumeration(
    "nvvm.mma_type",
    ("f16", "f32", "tf32", "bf16", "s8", "u8", "s32", "s4", "u4", "b1", "f64", "e4m3", "e5m2"),
).maybe()
_MATRICES = {
    "layout": _LAYOUT,
    "shape": _shape("nvvm.ld_st_matrix_shape"),
    "eltType": fields.enumeration(
        "nvvm.ld_st_matrix_elt_type", ("b16", "b8", "b8x16.b6x16_p32", "b8x16.b4x16_p64")
    ),
}
# What the type of a fragment's registers says about its elements.
IMPLIED: dict[Type, str] = {VectorType((2,), F16): "f16", F64: "f64"}
ACCUMULATED: dict[Type, str] = {**IMPLIED, F32: "f32", I32: "s32"}

define(
    "nvvm.ldmatrix",
    "$ptr attr-dict `:` functional-type($ptr, $res)",
    operands="ptr:ptr",
    results="res:llvm",
    attributes={"num": fields.number(I32), **_MATRICES},
)
define(
    "nvvm.stmatrix",
    "$ptr `,` $sources attr-dict `:` type($ptr) `,` type($sources)",
    operands="ptr:ptr sources*:i32",
    attributes=_MATRICES,
)


def _parse_mma(p: Parser, state: OpState) -> None:
    for name in "ABC":
        p.expect(name)
        state.uses[name] = p.enclosed("[]", p.use)
    state.attributes.update(p.dictionary() if p.token == "{" else {})
    p.expect(":")
    start, type = p.start, p.function_type()
    if len(type.inputs) != 3:
        raise p.error("expected one type for each of A, B and C", start)
    state.types["res"] = list(type.results)
    for name, input in zip("ABC", type.inputs):
        state.types[name] = [input] * len(state.uses[name])
        if name != "C" and input in IMPLIED:
            implied = DialectAttr("nvvm.mma_type", IMPLIED[input])
            state.attributes.setdefault(f"multiplicand{name}PtxType", implied)


def _print_mma(p: Printer, op: Operation) -> str:
    text = "".join(f" {name}[{p.values(op.group(name))}] " for name in "ABC")
    implied = [f"multiplicand{name}PtxType" for name in "AB" if op[name].type in IMPLIED]
    types = p.functional_type([op[name] for name in "ABC"], op.results)
    return f"{text}{p.attribute_dict(op, implied)} : {types}"


def _verify_mma(op: Operation) -> None:
    if any(len({value.type for value in op.group(name)}) != 1 for name in "ABC"):
        raise op.error("expects each of A, B and C to have registers, all of one type")
    for name in "AB":
        if f"multiplicand{name}PtxType" not in op.attributes:
            raise op.error(f"requires attribute 'multiplicand{name}PtxType'")
    if op["C"].type not in ACCUMULATED:
        raise op.error(f"cannot accumulate in '{op['C'].type}'")


define(
    "nvvm.mma.sync",
    "custom(mma)",
    operands="A*:llvm B*:llvm C*:llvm",
    results="res:llvm",
    attributes={
        "shape": _shape("nvvm.shape"),
        "layoutA": _LAYOUT,
        "layoutB": _LAYOUT,
        "multiplicandAPtxType": _PTX_TYPE,
        "multiplicandBPtxType": _PTX_TYPE,
        "b1Op": fields.enumeration("nvvm.mma_b1op", ("none", "xor_popc", "and_popc")).maybe(),
        "intOverflowBehavior": fields.enumeration(
            "nvvm.mma_int_overflow", ("wrapped", "satfinite")
        ).maybe(),
    },
    custom={"mma": Syntax(_parse_mma, _print_mma)},
    verify=_verify_mma,
)
