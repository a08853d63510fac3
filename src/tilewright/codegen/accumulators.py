"""Reductions over floats narrower than f32 accumulate in f32, and round once."""

from __future__ import annotations

from tilewright.codegen import bodies
from tilewright.codegen.bodies import Update
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import Structured, structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import F32, FloatType
from tilewright.transforms.decompose import blank, compute
from tilewright.transforms.emitter import Emitter, Val

_ROUNDING = ("arith.addf", "arith.subf", "arith.mulf")


def widen_accumulators(module: Operation) -> None:
    """Give each narrow sum or product an f32 array to accumulate in."""
    for op in list(module.walk()):
        view = structured(op)
        if view is None or is_attention(op):
            continue
        for output, map in enumerate(view.output_maps):
            element, update = view.outputs[output].shaped.element, bodies.update_of(view, output)
            is_narrow = isinstance(element, FloatType) and element.width < 32
            reduces = map.positions is None or len(map.results) < view.num_loops
            if is_narrow and reduces and update and update.op.name in _ROUNDING:
                _widen(view, output, update)


def _widen(view: Structured, output: int, update: Update) -> None:
    op, position = view.op, len(view.inputs) + output
    narrow, e = view.outputs[output], Emitter.before(view.op)
    type, sizes = narrow.shaped, e.sizes(narrow)
    wide = blank(e, type.with_element(F32), sizes)
    filler = narrow.op and structured(narrow.op)
    if filler and bodies.is_fill(filler):
        start = bodies.fill_value(e, filler).to(F32)
        wide = compute(e, [], wide, lambda _: start)
    else:
        wide = compute(e, [narrow], wide, lambda x, _: x.to(F32))
    op.set_operands([*op.operands[:position], wide, *op.operands[position + 1 :]])
    _widen_body(view.body.arguments[position], update)

    e = Emitter.after(op)
    if not op.results:
        compute(e, [wide], narrow, lambda x, _: x.to(type.element))
        return
    result = op.results[output]
    users, result.type = list(result.users), wide.type
    rounded = compute(e, [result], blank(e, type, sizes), lambda x, _: x.to(type.element))
    for user in users:
        user.set_operands([rounded if value is result else value for value in user.operands])


def _widen_body(accumulator: Value, update: Update) -> None:
    e, accumulator.type = Emitter.before(update.op), F32

    def widened(value: Value) -> Val:
        return e.val(value).to(F32)

    product = update.term.made_by("arith.mulf")
    if product and product.block is update.op.block and update.op.name == "arith.addf":
        term = widened(product["lhs"]) * widened(product["rhs"])
    else:
        term = widened(update.term)
    update.op.replace_with([e.apply(update.op.name, e.val(accumulator), term).value])
    if product and product.is_dead:
        product.erase()
