"""Tells each gpu.subgroup_broadcast for NVIDIA's chips which lanes take part in it.

Those are the lanes that took the same branches, in the same trip of each loop. The chip's own mask
of active lanes will not do: it lacks any that are still busy with an earlier branch or loop. So the
lanes vote at each branch around a broadcast, and pass the outcome to the functions that hold one.
"""

from __future__ import annotations

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.dialects import func, nvvm  # noqa: F401
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import modules
from tilewright.errors import UnsupportedError
from tilewright.ir import Block, Operation
from tilewright.ir.attributes import DictAttr
from tilewright.ir.types import I1, I32, FunctionType, MemRefType
from tilewright.passes.lowering.branches import lift_region

_BROADCAST = "gpu.subgroup_broadcast"
_CALLS = ("func.call", "llvm.call")


def _ways_to_broadcasts(module: Operation) -> set[Operation]:
    """The broadcasts, the calls that lead to one, and the ops around either."""
    found: set[Operation] = set()
    calls = [op for op in module.walk() if op.name in _CALLS]
    pending = [op for op in module.walk() if op.name == _BROADCAST]
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            if op.parent is module:
                name = op.attributes["sym_name"]
                pending += [call for call in calls if call.attributes["callee"].name == name]
            elif op.parent:
                pending.append(op.parent)
    return found


def lift_kernels(module: Operation) -> None:
    """A kernel's branches must be nested ones, if there is to be a vote at them."""
    for op in _ways_to_broadcasts(module):
        if op.name == "gpu.func" and len(blocks := op.regions[0].blocks) > 1:
            ends = (block.terminator for block in blocks)
            if all(end.name.startswith("cf.") for end in ends if end.successors):
                lift_region(op, func.function_type(op).results, "gpu.return")


def name_members(module: Operation) -> None:
    """Turns each broadcast into a `tilewright.broadcast_among`."""
    ways = _ways_to_broadcasts(module)
    for function in (op for op in module.body if op in ways):
        is_kernel = modules.is_kernel(function)
        if len(function.regions[0].blocks) > 1 or not (is_kernel or function.name == "func.func"):
            raise function.error(
                f"cannot lead to a {_BROADCAST}: use a gpu.func or a func.func, "
                "with the branches of scf or cf",
                UnsupportedError,
            )
        e = Emitter(function.body, function.body.first, function.location)
        if is_kernel:
            members = _ballot(e, e.const(-1, I32), e.const(1, I1))
        else:
            type = func.function_type(function)
            function.attributes["function_type"] = FunctionType((*type.inputs, I32), type.results)
            if "arg_attrs" in function.attributes:
                function.attributes["arg_attrs"] += (DictAttr.of({}),)
            members = e.val(function.body.add_argument(I32))
        _follow(function.body, members, ways)


def _ballot(e: Emitter, members: Val, condition: Val) -> Val:
    kind = g.case("nvvm", "vote_sync_kind", "ballot")
    return e.make("nvvm.vote.sync", [members, condition], I32, kind=kind)


def _follow(block: Block, members: Val, ways: set[Operation]) -> None:
    """`members` has a bit for each lane that runs the block along with this one."""
    for op in [op for op in block if op in ways]:
        e = Emitter.before(op)
        if op.name == _BROADCAST:
            operands = [op.group("src"), [members.value], op.group("lane")]
            op.replace_with([e.value("tilewright.broadcast_among", operands, op.result.type)])
        elif op.name in _CALLS:
            op.set_operands([*op.operands, members.value])
        elif op.name == "scf.if":
            taken = _ballot(e, members, e.val(op["condition"]))
            for region, side in zip(op.regions, (taken, e.val(members.value) ^ taken)):
                if region.blocks:
                    _follow(region.blocks[0], side, ways)
        elif op.name == "scf.for":
            _follow_for(e, op, members, ways)
        elif op.name == "scf.while":
            _follow_while(e, op, members, ways)
        else:
            raise op.error(f"cannot hold a {_BROADCAST}", UnsupportedError)


def _variable(e: Emitter, members: Val) -> Val:
    """For the lanes that are still in a loop. LLVM keeps it in a register."""
    variable = e.make("memref.alloca", [[], []], MemRefType((1,), I32))
    e.store(members, variable, 0)
    return variable


def _follow_trip(block: Block, variable: Val, ways: set[Operation]) -> Val:
    members = Emitter(block, block.first, variable.e.location).load(variable, 0)
    _follow(block, members, ways)
    return members


def _follow_for(e: Emitter, op: Operation, members: Val, ways: set[Operation]) -> None:
    lower, upper, step = map(e.val, op.operands[:3])
    is_entered = lower.compare("ult" if "unsignedCmp" in op.attributes else "slt", upper)
    variable = _variable(e, _ballot(e, members, is_entered))
    inside, e = _follow_trip(op.body, variable, ways), Emitter.before(op.body.terminator)
    left = e.val(upper.value) - e.val(op.body.arguments[0])  # exact, if read as unsigned
    e.store(_ballot(e, inside, left.compare("ugt", step)), variable, 0)


def _follow_while(e: Emitter, op: Operation, members: Val, ways: set[Operation]) -> None:
    variable, end = _variable(e, members), op.body.terminator
    inside, e = _follow_trip(op.body, variable, ways), Emitter.before(end)
    e.store(_ballot(e, inside, e.val(end.operands[0])), variable, 0)
    _follow_trip(op.regions[1].blocks[0], variable, ways)
