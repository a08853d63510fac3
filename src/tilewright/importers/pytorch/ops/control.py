"""Checks, and the ops that hold graphs: `torch.cond` and `while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.build.regions import wrapped
from tilewright.build.tensors import cast, element_at
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import GraphModule, Size, Tensor
from tilewright.importers.pytorch.table import lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Block, Value
from tilewright.ir.types import I64, INDEX


def _truth(c: Call, condition: Any) -> Val:
    if isinstance(condition, torch.Tensor):
        return numbers.is_true(element_at(c.e, c[condition], [0] * condition.dim()))
    return c.number(condition, torch.bool)


@lowers("_assert_async _assert_scalar")
def _assert(c: Call, condition: Any, message: str = "a check of the model has failed") -> None:
    c.e.require(_truth(c, condition), message.replace("{", "(").replace("}", ")"))


# These were checked when the graph was traced, or only tell the tracer what a later check says.
lowers("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")(
    lambda *_, **__: None
)


def _yielded(c: Call, results: Sequence[Any], like: Sequence[Any]) -> list[Value]:
    if not all(isinstance(x, torch.Tensor) for x in (*results, *like)):
        raise UnsupportedError("its graphs may give only tensors")
    return [cast(c.e, c.cast(x, to.dtype), numbers.tensor_type(to)) for x, to in zip(results, like)]


@lowers("higher_order::cond")
def _cond(
    c: Call, condition: Any, then: GraphModule, otherwise: GraphModule, operands: Sequence[Any]
) -> Sequence[Value]:
    holds, blocks = _truth(c, condition), [Block(), Block()]
    for block, graph in zip(blocks, (then, otherwise)):
        with c.tracer.symbols.inside(block):
            c.e.op("scf.yield", [_yielded(c, c.tracer.run(graph, operands), c.out)])
    types = [numbers.tensor_type(out) for out in c.out]
    return c.e.op("scf.if", [holds.value], types, bodies=blocks).results


def _like(c: Call, values: Sequence[Value], models: Sequence[Tensor]) -> list[Tensor]:
    return [c.tensor(value, model.shape, model.dtype) for value, model in zip(values, models)]


@lowers("higher_order::while_loop")
def _while_loop(
    c: Call,
    goes_on: GraphModule,
    step: GraphModule,
    carried: Sequence[Tensor],
    others: Sequence[Any],
) -> Sequence[Value]:
    e, first = c.e, _yielded(c, carried, carried)
    types = [value.type for value in first]
    before, after = Block(types), Block(types)
    with c.tracer.symbols.inside(before):
        (holds,) = c.tracer.run(goes_on, [*_like(c, before.arguments, carried), *others])
        e.op("scf.condition", [_truth(c, holds).value, before.arguments])
    with c.tracer.symbols.inside(after):
        results = c.tracer.run(step, [*_like(c, after.arguments, carried), *others])
        e.op("scf.yield", [_yielded(c, results, carried)])
    return e.op("scf.while", [first], types, bodies=[before, after]).results


def repeat(
    c: Call, count: Size, carried: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """A loop for a lowering. `step` gets its number, as a tensor of rank 0, and what is carried."""
    e, first = c.e, _yielded(c, carried, carried)
    types = [value.type for value in first]
    limits, body = e.values([0, c.index(count), 1]), Block([INDEX, *types])
    with c.tracer.symbols.inside(body):
        number = c.tensor(wrapped(e, e.val(body.arguments[0]).to(I64).value), [], torch.int64)
        results = step(number, *_like(c, body.arguments[1:], carried))
        e.op("scf.yield", [_yielded(c, results, carried)])
    return _like(c, e.op("scf.for", [*limits, *first], types, bodies=[body]).results, carried)
