"""The cheapest order of the loops of one tiling that the checks allow."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import NamedTuple

from tilewright.schedule.cost import Link
from tilewright.schedule.nest import Loop
from tilewright.schedule.ranking.bounds import Bounds, Choices, Kept, Key, Region
from tilewright.schedule.ranking.dataflows import best_kinds
from tilewright.schedule.ranking.judge import Judge, Piece, lane_loops, outer_loop


class Ordered(NamedTuple):
    key: Key
    inner: tuple[Loop, ...]  # the instruction's loops
    pieces: tuple[Piece, ...]  # the others, outermost first


class Orders:
    """Places loops from the inside out, cheapest first, and stops at the best possible cost."""

    def __init__(self, bounds: Bounds, judge: Judge, choices: Choices, kept: Kept):
        self.bounds = bounds
        self.judge = judge
        self.choices = choices
        self.kept = kept
        chains = [tilings.chains[0] for tilings in choices]
        self.inner = lane_loops(bounds.lanes, [chain[0] for chain in chains])
        self.pieces = [
            Piece(band, outer_loop(origin, chain[band], chain[band + 1]))
            for band in range(bounds.bands)
            for origin, chain in reversed(list(enumerate(chains)))
            if chain[band] != chain[band + 1]
        ]
        self.outer_kinds = best_kinds(bounds, choices)
        self.keys: dict[tuple[int, frozenset[tuple[Link, int]]], Key] = {}
        self.best: Ordered | None = None
        self.limit: Key | None = None

    def cheapest(self, limit: Key | None) -> Ordered | None:
        """The best order, if it costs less than `limit`."""
        self.limit = limit
        if self.judge.allows_instruction(self.inner):
            self._extend((), self.pieces, {})
        return self.best

    def _extend(self, placed: tuple[Piece, ...], left: list[Piece], known: dict[Link, int]) -> None:
        if not left:
            key = self._key(self.bounds.bands, known)
            if self.limit is None or key < self.limit:
                self.best, self.limit = Ordered(key, self.inner, placed), key
            return
        loops = (*(piece.loop for piece in placed), *self.inner)
        if not all(self.judge.allows_later((piece.loop, *loops)) for piece in left):
            return
        options = []
        for piece in left:
            wanted = placed or self.bounds.kept_by(piece.origin) == self.kept
            if piece.band == left[0].band and wanted:
                settled = self._settle(piece, placed, known)
                options.append((self._key(piece.band, settled), piece, settled))
        for key, piece, settled in sorted(options, key=lambda option: option[0]):
            if (self.limit is not None and key >= self.limit) or not self.judge.spend():
                return
            if self.judge.allows((piece.loop, *loops)):
                self._extend((piece, *placed), [other for other in left if other != piece], settled)

    def _settle(
        self, piece: Piece, placed: tuple[Piece, ...], known: dict[Link, int]
    ) -> dict[Link, int]:
        """A loop that indexes an operand ends the hoisting of all its tiles further in."""
        model, settled = self.bounds.model, dict(known)
        passed = {other.origin for other in placed if other.band == piece.band}
        for link in model.links:
            moves = link.level <= piece.band and piece.origin in model.indexes[link.operand]
            if moves and link not in known:
                settled[link] = prod(
                    self.choices[origin].fewest[piece.band + (origin in passed)]
                    for origin in self.bounds.others[link.operand]
                )
        return settled

    def _key(self, band: int, known: dict[Link, int]) -> Key:
        """The least cost of any order that has reached `band`."""
        state = band, frozenset(known.items())
        if state not in self.keys:
            bands = self.bounds.bands
            begun = (frozenset(range(len(self.bounds.model.rows))),) * min(band + 1, bands)
            self.keys[state] = min(
                self.bounds.estimate(Region(self.choices, begun + rest), known).key
                for rest in product(self.outer_kinds, repeat=bands - len(begun))
            )
        return self.keys[state]
