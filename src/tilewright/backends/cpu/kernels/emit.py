"""Hands each group to the emitter of its plan."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.cpu.kernels.attention.kernel import emit_attention
from tilewright.backends.cpu.kernels.contraction import blocked, few_rows, streaming, thin
from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.kernels.loops import emit_loops
from tilewright.backends.cpu.kernels.rows import emit_rows
from tilewright.backends.cpu.kernels.transposes import emit_transpose
from tilewright.backends.cpu.kernels.windows import WindowKernel
from tilewright.backends.cpu.plans.attention import AttentionPlan
from tilewright.backends.cpu.plans.contraction import ContractionPlan, Way
from tilewright.backends.cpu.plans.encoded import Streaming
from tilewright.backends.cpu.plans.loops import LoopsPlan, RowsPlan, TransposePlan
from tilewright.backends.cpu.plans.ways import Dots, Extents, FewRows
from tilewright.backends.cpu.plans.windows import WindowsPlan
from tilewright.build.emitter import Emitter
from tilewright.build.values import every
from tilewright.kernels.groups import Group
from tilewright.kernels.plans import Plan, Rule


def emit(e: Emitter, group: Group, plan: Plan) -> None:
    match plan:
        case ContractionPlan():
            p = Problem.of(e, group, plan)
            for _ in e.when(every(p.batch.size > 0, p.m > 0, p.n > 0)):
                _contraction(p, plan, plan.ways)
        case AttentionPlan():
            emit_attention(e, group.first.view, plan)
        case WindowsPlan():
            WindowKernel(e, group, plan).emit()
        case RowsPlan():
            emit_rows(e, group.members, plan)
        case TransposePlan():
            emit_transpose(e, group.first.view, plan)
        case _:
            assert isinstance(plan, LoopsPlan)
            emit_loops(e, group.first, plan)


def _contraction(
    p: Problem, plan: ContractionPlan, ways: Sequence[tuple[Way, Rule[Extents]]]
) -> None:
    (way, rule), *others = ways
    for holds in p.e.branches(rule.holds(p.extents)):
        if not holds:
            _contraction(p, plan, others)
        elif isinstance(way, FewRows):
            few_rows.emit(p, way)
        elif isinstance(way, Streaming):
            streaming.emit(p, way, plan.encoded)
        elif isinstance(way, Dots):
            thin.DotKernel(p, way).emit()
        else:
            blocked.TileKernel(p, plan, way).emit()
