"""Attention's operands as matrices, with a row for each query or each key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.backends.cpu.kernels.packing import Matrix
from tilewright.backends.cpu.plans.attention import Extents
from tilewright.build import bodies
from tilewright.build.values import Index, known
from tilewright.dialects.linalg_ext import INDEX_OP, Attention
from tilewright.kernels.nest import Nest, Walk


@dataclass(frozen=True)
class Operands:
    batch: Walk
    queries: Walk
    keys: Walk
    head: Walk
    values: Walk
    matrices: Mapping[str, Matrix]

    @staticmethod
    def of(op: Attention, nest: Nest) -> Operands:
        merge = not bodies.uses_indices(op.op.body)
        batch, queries, keys = (nest.walk(x, merge) for x in (op.batch, _queries(op), op.keys))
        head, values, one = nest.walk(op.head), nest.walk(op.values), Walk([nest.unit_loop()])
        axes = {
            "query": (queries, head),
            "key": (keys, head),
            "value": (keys, values),
            "mask": (queries, keys),
            "output": (queries, values),
            "max": (queries, one),
            "sum": (queries, one),
        }
        matrices = {
            role: Matrix.of(nest, operand, *axes[role], op.compute_type)
            for operand, role in enumerate(op.operands)
            if role != "scale"
        }
        return Operands(batch, queries, keys, head, values, matrices)

    @property
    def extents(self) -> Extents:
        walks = self.batch, self.queries, self.keys, self.head, self.values
        return Extents(*(walk.size for walk in walks))


def has_dense_rows(matrix: Matrix) -> bool:
    return len(matrix.columns.loops) == 1 and known(matrix.column_stride, 1)


def _queries(op: Attention) -> list[int]:
    """Their loops, in an order that makes neighbours of those that see the same keys."""
    deciding = {each.attributes["dim"].value for each in op.op.walk() if each.name == INDEX_OP}
    if "mask" in op.maps:
        deciding |= op.maps["mask"].dims
    return sorted(op.queries, key=lambda loop: loop not in deciding)


@dataclass(frozen=True)
class Span:
    """Some neighbouring queries or keys."""

    first: Index
    count: Index

    @property
    def last(self) -> Index:
        return self.first + self.count - 1


@dataclass(frozen=True)
class Batch:
    """The operands at one position of the batch's loops."""

    position: Index
    given: Operands

    def __getitem__(self, role: str) -> Matrix:
        walk = self.given.batch
        return self.given.matrices[role].within(walk, walk.counters(self.position))
