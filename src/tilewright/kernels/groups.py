"""A group: the ops that one kernel runs, as every backend reads them from a `tilewright.group`.

There are three kinds. Attention is alone. A contraction or a pooling may have padded operands, and
an epilogue whose loops are the axes of its result. Any other ops run on the same few rows, in turn.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilewright.build.contractions import reuses_factors, slides
from tilewright.dialects import groups
from tilewright.dialects.encodings import Panels, encoding_of
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import VIEWS, Structured, is_array
from tilewright.dialects.tilewright import FUSED
from tilewright.ir import Operation, Value
from tilewright.passes.cse import signature


@dataclass(frozen=True)
class Member:
    view: Structured
    initial: tuple[Value | None, ...]  # for each output, the scalar that it starts from, if any
    rows: tuple[int, ...] = ()  # its loops that the group shares, outermost first

    @property
    def op(self) -> Operation:
        return self.view.op


@dataclass(frozen=True)
class Padding:
    source: Value
    low: tuple[int | None, ...]  # None on an axis that is not padded
    fill: Value

    @staticmethod
    def of(op: Operation) -> Padding:
        low = (None if n == groups.NOT_PADDED else n for n in op.attributes["low"].values)
        return Padding(op["source"], tuple(low), op["fill"])


@dataclass(frozen=True)
class Group:
    op: Operation
    members: tuple[Member, ...]
    paddings: Mapping[int, Padding]  # by operand of the first member

    @staticmethod
    def of(op: Operation) -> Group:
        starts: dict[Value, Value] = {}
        members = []
        for inner in op.body.without_terminator():
            if inner.name == groups.START:
                starts[inner.result if inner.results else inner["dest"]] = inner["value"]
            elif inner.name != groups.PADDED:
                view = VIEWS[inner.name](inner)
                initial = tuple(starts.pop(output, None) for output in view.outputs)
                members.append(Member(view, initial, groups.rows_of(inner)))
        makers = enumerate(value.made_by(groups.PADDED) for value in members[0].view.inputs)
        return Group(op, tuple(members), {n: Padding.of(made) for n, made in makers if made})

    @property
    def first(self) -> Member:
        return self.members[0]

    @property
    def is_attention(self) -> bool:
        return is_attention(self.first.op)

    @cached_property
    def is_contraction(self) -> bool:
        return not self.is_attention and not self.first.rows and reuses_factors(self.first.view)

    @cached_property
    def slides(self) -> bool:
        return not self.first.rows and slides(self.first.view)

    @property
    def takes_an_epilogue(self) -> bool:
        return self.is_contraction or self.slides

    @property
    def epilogue(self) -> Structured | None:
        """Its first input is the contraction's result, and it has no indices in its body."""
        return self.members[1].view if len(self.members) > 1 and self.takes_an_epilogue else None

    @property
    def keeps_sums(self) -> bool:
        """Whether the contraction's own result must be stored."""
        return self.epilogue is None or groups.KEPT in self.first.op.attributes

    @property
    def scratch(self) -> list[Value]:
        """The buffers whose last contents nothing after the group reads."""
        is_scratch = {}
        for member in self.members:
            marked = member.op.attributes.get(groups.SCRATCH)
            for n, output in enumerate(member.view.outputs):
                is_scratch[output] = marked is not None and n in marked.values
        return [output for output, is_so in is_scratch.items() if is_so]

    @property
    def encodings(self) -> dict[int, Panels]:
        """By operand of the first member."""
        found = enumerate(encoding_of(value.type) for value in self.first.view.inputs)
        return {operand: encoding for operand, encoding in found if encoding}

    @property
    def unpadded(self) -> Structured:
        """The first member on the arrays that exist. Its maps are still into the padded ones."""
        view = self.first.view
        if not self.paddings:
            return view
        sources = {n: padding.source for n, padding in self.paddings.items()}
        return view._replace(inputs=tuple(sources.get(n, v) for n, v in enumerate(view.inputs)))

    @property
    def views(self) -> list[Structured]:
        """Each member on the arrays that exist."""
        return [self.unpadded, *(member.view for member in self.members[1:])]


def parameters(group: Operation) -> list[Value]:
    """What a group needs from outside, but for constants."""
    return [value for value in group.captures() if not value.made_by("arith.constant")]


def likeness(group: Operation) -> Hashable:
    """Equal for groups that do the same to their parameters, wherever they come from."""
    captures = group.captures()
    local: dict[Value, Any] = {}
    for number, value in enumerate(captures):
        constant = None if is_array(value) else value.made_by("arith.constant")
        local[value] = constant.attributes["value"] if constant else (number, value.type)
    outside = tuple(local.values())
    signatures = []
    for op in group.body:
        kept = op.attributes
        op.attributes = {name: value for name, value in kept.items() if name != FUSED}
        signatures.append(signature(op, local))
        op.attributes = kept
    return outside, tuple(signatures)
