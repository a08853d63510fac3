"""Hands each group to the emitter of its plan, and launches the program's own loops over memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels import pointwise, scatters, serial
from tilewright.backends.cuda.kernels.attention import AttentionKernel
from tilewright.backends.cuda.kernels.contraction import ContractionKernel
from tilewright.backends.cuda.kernels.elements import Elements
from tilewright.backends.cuda.kernels.held_rows import emit_held_rows, lengths
from tilewright.backends.cuda.kernels.host_reads import is_state
from tilewright.backends.cuda.kernels.launch import KernelModule, Kernels, runs_on_device
from tilewright.backends.cuda.kernels.picks import emit_pick
from tilewright.backends.cuda.kernels.reductions import ReductionKernel
from tilewright.backends.cuda.kernels.rows import emit_rows, extents
from tilewright.backends.cuda.kernels.streaming import StreamingKernel
from tilewright.backends.cuda.plans.attention import AttentionPlan
from tilewright.backends.cuda.plans.contraction import ContractionPlan
from tilewright.backends.cuda.plans.loops import (
    THREADS,
    HostPlan,
    PointwisePlan,
    ReductionPlan,
    RowsPlan,
    TransposePlan,
)
from tilewright.backends.cuda.plans.picks import PickPlan
from tilewright.backends.cuda.plans.streaming import StreamingPlan
from tilewright.build.emitter import Emitter
from tilewright.build.tensors import given_sizes
from tilewright.build.values import Index
from tilewright.dialects import func
from tilewright.dialects.common import constant_integer
from tilewright.dialects.tilewright import ORIGINS
from tilewright.ir import Operation, Value
from tilewright.kernels.groups import Group, Member
from tilewright.kernels.nest import Nest
from tilewright.kernels.planning import follow_plans
from tilewright.kernels.plans import Plan
from tilewright.passes.aliasing import root_of, written_by


def emit_kernels(module: Operation, chip: Chip) -> None:
    """Replace groups and loops over memory by launches.

    Each outlined function gets a `gpu.module` of its own. All other kernels share one. After a
    fault, later kernels would read what was never written, so those that change state do nothing.
    """
    functions = func.functions(module)
    outlined = {name: op for name, op in functions.items() if ORIGINS in op.attributes}
    guarded = _changing_state(module, outlined)
    for name, function in outlined.items():
        unit = KernelModule(module, chip, f"guarded_{name}" if name in guarded else name)
        follow_plans(function, partial(_emit, unit, name in guarded))
    for op in list(module.walk()):
        if op.name in func.CALLS and ORIGINS in op.attributes:
            _inline(op, outlined[op.attributes["callee"].name])
        elif op.name == "tilewright.threads":
            op.replace_with([Emitter.before(op).constant(chip.multiprocessors * THREADS)])
    for function in outlined.values():
        function.erase()
    others = KernelModule(module, chip)
    for function in func.functions(module).values():
        follow_plans(function, partial(_emit_in_place, others))
        _launch_loops(others, list(function.children()))
        for op in [op for op in function.walk() if op.name == "memref.alloc"]:
            _drop_if_unused(op)


def _written(op: Operation) -> set[Value]:
    return {root_of(buffer) for inner in op.walk() for buffer in written_by(inner)}


def _changing_state(module: Operation, outlined: Mapping[str, Operation]) -> set[str]:
    """The outlined functions that do so in any of their calls."""
    written = {name: _written(function) for name, function in outlined.items()}
    found = set()
    for op in module.walk():
        if op.name in func.CALLS and ORIGINS in op.attributes:
            name = op.attributes["callee"].name
            pairs = zip(outlined[name].body.arguments, op.operands)
            if any(own in written[name] and is_state(root_of(given)) for own, given in pairs):
                found.add(name)
    return found


def _drop_if_unused(alloc: Operation) -> None:
    """As scratch is that a kernel keeps in registers. Only its sizes are still asked for."""
    views, users = [alloc.result], []
    for view in views:
        for user in view.users:
            if user.name in ("memref.cast", "memref.reinterpret_cast"):
                views.append(user.result)
            elif user.name != "memref.dealloc" and _size(alloc, user) is None:
                return
            users.append(user)
    for user in reversed(users):
        if (size := _size(alloc, user)) is not None:
            user.result.replace_uses(Emitter.before(user).values([size])[0])
        user.erase()
    alloc.erase()


def _size(alloc: Operation, dim: Operation) -> Index | None:
    if dim.name != "memref.dim" or (axis := constant_integer(dim["index"])) is None:
        return None
    source = dim["source"]
    while cast := source.made_by("memref.cast"):
        source = cast["source"]
    if source is not alloc.result:
        return None
    return given_sizes(Emitter.before(dim), source.shaped, alloc.operands)[axis]


def _inline(call: Operation, function: Operation) -> None:
    """Each op gets launches of its own, so that one that fails names that op's line."""
    origins = (each.attributes[ORIGINS].locations for each in (function, call))
    own = {id(shared): location for shared, location in zip(*origins, strict=True)}
    previous = call.previous
    Emitter.before(call).inline(function.body, call.operands)
    for op in (inner for outer in call.inserted_since(previous) for inner in outer.walk()):
        op.location = own.get(id(op.location), call.location)
    call.erase()


def _emit_in_place(module: KernelModule, e: Emitter, group: Group, plan: Plan | None) -> None:
    written = (root for member in group.members for root in _written(member.op))
    _emit(module, any(map(is_state, written)), e, group, plan)


def _emit(
    module: KernelModule, unless_failed: bool, e: Emitter, group: Group, plan: Plan | None
) -> None:
    assert plan is not None
    kernels = Kernels(module, e, group.first.op.name, unless_failed)
    match plan:
        case AttentionPlan():
            AttentionKernel(kernels, group.first.view, plan).emit()
        case ContractionPlan():
            ContractionKernel(kernels, group, plan).emit()
        case StreamingPlan():
            otherwise = partial(_emit, module, unless_failed, e, group, plan.otherwise)
            StreamingKernel(kernels, group, plan, otherwise).emit()
        case RowsPlan():
            _rows(kernels, group, plan)
        case _:
            _loops(kernels, group.first, plan)


def _rows(kernels: Kernels, group: Group, plan: RowsPlan) -> None:
    e, members = kernels.e, group.members
    ops = [Elements(e, Nest.of(e, each.view), each.initial, each.rows) for each in members]
    for together in e.branches(plan.together.holds(extents(ops))):
        if together:
            _together(kernels, ops, group.scratch, plan)
            continue
        for member, own in zip(members, plan.members):
            e.location = member.op.location
            _loops(replace(kernels, op=member.op.name), member, own)


def _together(
    kernels: Kernels, ops: Sequence[Elements], scratch: Sequence[Value], plan: RowsPlan
) -> None:
    if not plan.holdings:
        emit_rows(kernels, ops, plan)
        return
    first, *others = plan.holdings
    for holds in kernels.e.branches(first.takes(lengths(ops))):
        if holds:
            emit_held_rows(kernels, ops, scratch, first)
        else:
            _together(kernels, ops, scratch, replace(plan, holdings=tuple(others)))


def _loops(kernels: Kernels, member: Member, plan: Plan) -> None:
    e = kernels.e
    elements = Elements(e, Nest.of(e, member.view), member.initial)
    match plan:
        case ReductionPlan():
            ReductionKernel(kernels, elements, plan).emit()
        case PickPlan():
            emit_pick(kernels, elements, plan)
        case TransposePlan():
            pointwise.emit_transpose(kernels, elements, plan)
        case PointwisePlan():
            pointwise.emit_pointwise(kernels, elements, plan)
        case _:
            assert isinstance(plan, HostPlan)
            with e.loop(0, elements.outer.size) as position:
                elements.compute(elements.outer.point(position))


def _launch_loops(module: KernelModule, ops: Sequence[Operation]) -> None:
    for op in ops:
        kernels = Kernels(module, Emitter.before(op), op.name, unless_failed=True)
        if op.name == "tilewright.parallel" and all(map(runs_on_device, op.body)):
            serial.run_tasks(kernels, op)
        elif op.name == "tilewright.parallel":
            _launch_loops(module, [serial.as_loop(op)])
        elif serial.can_run_in_one_thread(op):
            scatters.run_loop(kernels, op)
        else:
            _launch_loops(module, list(op.children()))
