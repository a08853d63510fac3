"""Gives a product of integers a second kernel, for weights that turn out to be small.

Some dot-product instructions saturate unless a factor keeps to fewer bits than its type has, and
quantisers have a setting for just that. No pass sees a weight, so that is checked when it is bound:

    scf.if %small { group(a, clamp(w)) } else { group(a, w) }

The clamp changes no value there. It only shows the range to whoever plans the kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tilewright.build.elementwise import loops
from tilewright.build.emitter import Emitter
from tilewright.build.reductions import accumulate, extreme
from tilewright.build.tensors import element_at
from tilewright.dialects.groups import GROUP
from tilewright.dialects.parameters import CONSTANT
from tilewright.ir import Operation, Value
from tilewright.ir.types import I32
from tilewright.kernels.groups import Group
from tilewright.passes.weights.steps import computed, weight_of

Limit = Callable[[Group], tuple[int, int] | None]
"""Gives an operand of a contraction, and the greatest magnitude at which it has a faster plan."""


def specialise_weights(module: Operation, limit_of: Limit) -> None:
    for op in [op for op in module.walk() if op.name == GROUP]:
        group = Group.of(op)
        found = limit_of(group) if group.is_contraction else None
        if found and (weight := weight_of(group.first.view.inputs[found[0]])) is not None:
            e, step = Emitter.before(op), computed([weight], _magnitude)
            magnitude = element_at(e, e.value(CONSTANT, [], step.type, value=step), [])
            _branch(e, op, partial(_clamp, *found), (magnitude <= found[1]).value)


def _magnitude(e: Emitter, weight: Value) -> Value:
    reads = [(weight, loops(weight.shaped.rank))]
    return accumulate(e, reads, [], I32, lambda x: abs(x.to(I32)), extreme(I32, largest=True))


def _clamp(operand: int, limit: int, group: Operation) -> None:
    body = Group.of(group).first.view.body
    element = body.arguments[operand]
    users, e = list(element.users), Emitter(body, body.first)
    clamped = e.apply("arith.minsi", e.apply("arith.maxsi", e.val(element), -limit), limit)
    element.replace_uses(clamped.value, users)


def _branch(e: Emitter, group: Operation, change: Callable[[Operation], None], test: Value) -> None:
    """Each side makes its own outputs, so that neither has to copy them."""
    empties = [value.op for value in group.captures() if value.made_by("tensor.empty")]
    results = [e.var(e.val(value)) for value in group.results]
    for holds in e.branches(e.val(test), results):
        copies: dict[object, object] = {}
        for op in (*empties, group):
            assert op is not None
            twin = e.insert(op.clone(copies))
        if holds:
            change(twin)
        for variable, value in zip(results, twin.results):
            variable.value = value
    group.replace_with([variable.value for variable in results])
    for op in empties:
        if op and op.is_dead:
            op.erase()
