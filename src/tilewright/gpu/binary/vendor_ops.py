"""The nvvm and rocdl ops, each of which is one of the vendor's intrinsics."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.dialects import nvvm, rocdl
from tilewright.dialects.gpu.attributes import word_of
from tilewright.dialects.llvm import types as lt
from tilewright.gpu.binary import kernel_ops
from tilewright.gpu.binary.llvm_ops import natives, numbers, result_type, set_result
from tilewright.gpu.binary.writer import DeviceWriter, on_device
from tilewright.ir import Operation
from tilewright.ir.types import I32, bit_width

Naming = Callable[[Operation], str]


def _named(*names: str, with_numbers: bool = False) -> Callable[[Naming], Naming]:
    """Adds ops that pass their operands to the intrinsic that a function names."""

    def add(naming: Naming) -> Naming:
        @on_device(*names)
        def translate(w: DeviceWriter, op: Operation) -> None:
            arguments = (*natives(w, op), *(numbers(op) if with_numbers else ()))
            set_result(w, op, w.intrinsic(result_type(op), naming(op), *arguments))

        return naming

    return add


_SAME_NAME = ("bar.warp.sync", "nanosleep", "rcp.approx.ftz.f", "cp.async.wait.group", "exit")
_RENAMED = {
    "nvvm.cp.async.commit.group": "nvvm.cp.async.commit.group",
    "nvvm.wgmma.fence.aligned": "nvvm.wgmma.fence.sync.aligned",
    "nvvm.wgmma.commit.group.sync.aligned": "nvvm.wgmma.commit_group.sync.aligned",
    "nvvm.wgmma.wait.group.sync.aligned": "nvvm.wgmma.wait_group.sync.aligned",
}


@_named(*nvvm.REGISTERS, *_RENAMED, *(f"nvvm.{name}" for name in _SAME_NAME), with_numbers=True)
def _plain(op: Operation) -> str:
    return _RENAMED.get(op.name, op.name.replace(".smem.size", "_smem_size"))


@_named("nvvm.shfl.sync")
def _shuffle(op: Operation) -> str:
    suffix = "p" if "return_value_and_is_valid" in op.attributes else ""
    return f"{op.name}.{word_of(op.attributes['kind'])}.{op['val'].type}{suffix}"


@_named("nvvm.vote.sync")
def _vote(op: Operation) -> str:
    return f"nvvm.vote.{word_of(op.attributes['kind'])}.sync"


@_named("nvvm.match.sync")
def _match(op: Operation) -> str:
    kind = word_of(op.attributes["kind"])
    return f"nvvm.match.{kind}.sync.{op['val'].type}{'p' if kind == 'all' else ''}"


@_named("nvvm.redux.sync")
def _reduce(op: Operation) -> str:
    modes = (mode for mode in ("abs", "NaN") if op.attributes[mode.lower()].value)
    return ".".join([op.name, word_of(op.attributes["kind"]), *modes])


@_named("nvvm.memory.barrier")
def _memory_barrier(op: Operation) -> str:
    scope = op.attributes["scope"].body
    return (
        "nvvm.fence.sc.cluster"
        if scope == "cluster"
        else f"nvvm.membar.{scope}".replace("gpu", "gl")
    )


@_named("nvvm.fence.proxy")
def _proxy_fence(op: Operation) -> str:
    space = f"_{op.attributes['space'].body}" if "space" in op.attributes else ""
    return f"{op.name}.{op.attributes['kind'].body}{space}"


@_named("nvvm.cp.async.shared.global")
def _copy(op: Operation) -> str:
    cache, size = word_of(op.attributes["modifier"]), op.attributes["size"].value
    return f"nvvm.cp.async.{cache}.shared.global.{size}{'.s' if op.group('cpSize') else ''}"


@_named("nvvm.ldmatrix", "nvvm.stmatrix")
def _matrices(op: Operation) -> str:
    given = op.attributes
    count = given["num"].value if op.results else len(op.operands) - 1
    turned = ".trans" if given["layout"].body == "col" else ""
    shape = nvvm.sizes_of(given["shape"])
    return f"{op.name}.sync.aligned.{shape}.x{count}{turned}.{given['eltType'].body}"


@_named("nvvm.mma.sync")
def _multiply(op: Operation) -> str:
    """An f16 product is named by what it accumulates in, and the others by their factors."""
    given = {name: getattr(value, "body", "") for name, value in op.attributes.items()}
    a, b = given["multiplicandAPtxType"], given["multiplicandBPtxType"]
    result, start = nvvm.ACCUMULATED.get(lt.member(op.result.type, 0) or I32), op["C"].type
    types = [a] if a == b else [a, b]
    if a == "f16":
        types = [result, nvvm.ACCUMULATED[start]]
    elif a in ("e4m3", "e5m2"):
        types = [result, a, b, nvvm.ACCUMULATED[start]]
    words = ["nvvm.mma", given.get("b1Op", "").replace("none", "").replace("_", ".")]
    words += [nvvm.sizes_of(op.attributes["shape"]), given["layoutA"], given["layoutB"]]
    words += [given.get("intOverflowBehavior", "").replace("wrapped", ""), *types]
    return ".".join(filter(None, words))


on_device("nvvm.barrier0", "rocdl.barrier")(kernel_ops.barrier)


@on_device("nvvm.barrier")
def _barrier(w: DeviceWriter, op: Operation) -> None:
    arguments = [str(w[v]) for v in op.group("barrierId")] or ["i32 0"]
    arguments += [str(w[v]) for v in op.group("numberOfThreads")]
    extent = "count" if op.group("numberOfThreads") else "all"
    if not (op.results and op.group("reductionPredicate") and "reductionOp" in op.attributes):
        if op.results:
            raise op.error("needs a reduction and a predicate to have a result")
        w.intrinsic("void", f"nvvm.barrier.cta.sync.aligned.{extent}", *arguments)
        return
    kind, holds = (
        op.attributes["reductionOp"].body,
        w.let(f"icmp ne {w[op['reductionPredicate']]}, 0"),
    )
    type, name = "i32" if kind == "popc" else "i1", f"nvvm.barrier.cta.red.{kind}.aligned.{extent}"
    result = w.intrinsic(type, name, *arguments, f"i1 {holds}")
    w[op.result] = result if kind == "popc" else w.let(f"zext i1 {result} to i32")


@on_device("nvvm.elect.sync")
def _elect(w: DeviceWriter, op: Operation) -> None:
    w[op.result] = w.let(
        f"extractvalue {{i32, i1}} {w.intrinsic('{i32, i1}', op.name, 'i32 -1')}, 1"
    )


@_named(*rocdl.DIRECT, with_numbers=True)
def _amd(op: Operation) -> str:
    return op.name.replace("rocdl", "amdgcn").replace("_", ".")


_COORDINATES = {
    "workitem.id": "thread_id",
    "workgroup.id": "block_id",
    "workgroup.dim": "block_dim",
    "grid.dim": "grid_dim",
}


@on_device(
    *(f"rocdl.{name}.{axis}" for name in _COORDINATES for axis in "xyz"), "rocdl.wavefrontsize"
)
def _register(w: DeviceWriter, op: Operation) -> None:
    name, _, axis = op.name.removeprefix("rocdl.").rpartition(".")
    number = kernel_ops.coordinate(w, _COORDINATES[name], axis) if name else w.module.warp_size
    w[op.result] = kernel_ops.resize(w, str(number), 32, bit_width(op.result.type))
