"""What the attention kernel asks of a way to compute its two products."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.backends.cpu.kernels import packing
from tilewright.backends.cpu.kernels.attention.operands import Batch, Span
from tilewright.backends.cpu.kernels.attention.softmax import State
from tilewright.backends.cpu.kernels.packing import Block, Plane
from tilewright.backends.cpu.plans.attention import Extents, Way
from tilewright.build.values import Index, Val, either, round_up
from tilewright.kernels.scores import Scoring


@dataclass(frozen=True)
class Turn:
    """One strip of a task's queries meets one block of keys."""

    row: Index  # of the strip, among the task's queries
    block: Span
    seen: Index  # how many of the block's keys it needs
    next_batch: Batch  # and the block that the thread is likely to need after this one
    next_block: Span


@dataclass(frozen=True)
class Products(ABC):
    """For one task. `at` has the start of each of the `parts` in `buffer`."""

    scoring: Scoring
    way: Way
    batch: Batch
    buffer: Val
    at: Mapping[str, Index]

    @classmethod
    def parts(cls, way: Way, x: Extents, queries: Index) -> dict[str, Index]:
        """The scratch space that a thread needs, in elements."""
        strip = way.tile.rows * cls.row_size(way)
        return {"query": queries * round_up(x.head, way.tile.lanes), "scores": strip}

    @staticmethod
    def row_size(way: Way) -> int:
        """Of a strip's scores. A vector more keeps its rows in different sets of the cache."""
        return way.block_keys + way.tile.lanes

    @property
    def scores(self) -> Plane:
        return Plane(self.buffer, self.at["scores"], self.row_size(self.way))

    @property
    def queries(self) -> Plane:
        size = round_up(self.batch.given.head.size, self.way.tile.lanes)
        return Plane(self.buffer, self.at["query"], size)

    def expect(self, keys: Span) -> None:  # noqa: B027
        """Is told of a task's keys before anything else is done."""

    def take_queries(self, queries: Span) -> None:
        """Packs them, scaled. Zeros fill the last vector of each, and the last strip."""
        e, tile, head = self.buffer.e, self.way.tile, self.batch.given.head.size
        rows, target = round_up(queries.count, tile.rows), self.queries
        for _ in e.when(either(rows > queries.count, target.row_stride > head)):
            self._clear(target.offset, rows * target.row_stride)
        scale = self.scoring.scale()
        query = replace(self.batch["query"], convert=lambda x: x.to(tile.element) * scale)
        packing.pack(e, query, Block(queries.first, queries.count, 0, head), target, tile.lanes)

    def _clear(self, start: Index, count: Index) -> None:
        e, tile = self.buffer.e, self.way.tile
        packing.clear(e, e.splat(e.const(0.0, tile.element), tile.lanes), self.buffer, start, count)

    def keep(self, weights: Val, row: int, key: Index) -> None:
        """Puts a vector of weights where `accumulate` reads it."""
        weights.e.store(weights, self.buffer, self.scores.at(row, key))

    @abstractmethod
    def score(self, turn: Turn) -> None:
        """Fills `scores`. The rest of each row's last vector may hold anything."""

    @abstractmethod
    def accumulate(self, turn: Turn, state: State, decays: Index) -> None:
        """Adds the weighted values to the strip's state."""
