"""One rank's share of a `tilewright.manual`, which is its body."""

from __future__ import annotations

from tilewright.build.tensors import cast
from tilewright.dialects.shard.manual import MANUAL
from tilewright.ir import Operation
from tilewright.sharding.converter import Converter, converts


@converts(MANUAL, always=True)
def _manual(c: Converter, op: Operation) -> None:
    e, pairs = c.e, zip(op.operands, op.body.arguments)
    given = e.inline(op.body, [cast(e, c.parts[x].value, own.type) for x, own in pairs])
    for result, value in zip(op.results, given):
        for annotation in result.users:
            sharding = c.plan.sharding(annotation.result)
            sizes = [n * e.count(split.axes) for n, split in zip(e.sizes(value), sharding.dims)]
            c.parts[result] = e.part(value, sharding, sizes, result.type)
