"""One rank's share of a `tilewright.manual`, which is its body."""

from __future__ import annotations

from typing import Any

from tilewright.build.tensors import cast
from tilewright.dialects.shard.collectives import EXCHANGE
from tilewright.dialects.shard.manual import MANUAL
from tilewright.ir import Operation
from tilewright.sharding.converter import Converter, converts
from tilewright.sharding.local import LocalEmitter, Span
from tilewright.text.format import mixed


@converts(MANUAL, always=True)
def _manual(c: Converter, op: Operation) -> None:
    e, pairs = c.e, zip(op.operands, op.body.arguments)
    mapping: dict[Any, Any] = {own: cast(e, c.parts[x].value, own.type) for x, own in pairs}
    for inner in op.body.without_terminator():
        with e.because(""):
            twin = e.insert(inner.clone(mapping))
        for copy in list(twin.walk()):
            _survey(e, copy)
    given = [mapping[value] for value in op.body.terminator.operands]
    for result, value in zip(op.results, given):
        for annotation in result.users:
            sharding = c.plan.sharding(annotation.result)
            sizes = [n * e.count(split.axes) for n, split in zip(e.sizes(value), sharding.dims)]
            c.parts[result] = e.part(value, sharding, sizes, result.type)


def _survey(e: LocalEmitter, op: Operation) -> None:
    """Tells the report how much each rank receives in an exchange: what it wants and lacks."""
    if op.name == "shard.process_multi_index" and len(op.results) == 1:
        e.survey.coordinates.add(op.result)
    if op.name != EXCHANGE or not all(op[name].shaped.count for name in ("input", "dest")):
        return
    held, wanted = (
        [
            Span(e.index(start), size or 0)
            for start, size in zip(mixed(op, name), array.shaped.shape)
        ]
        for name, array in (("held", op["input"]), ("wanted", op.result))
    )
    assert op.block is not None
    with e.inside(op.block):
        e.anchor = op
        e.received[op] = wanted, list(map(e.overlap, wanted, held))
