"""Affine maps: from loop counters to the indices of one operand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.affine.expr import Binary, Const, Dim, Expr, Kind, Linear


@dataclass(frozen=True, slots=True)
class AffineMap:
    num_dims: int
    results: tuple[Expr, ...]
    num_symbols: int = 0

    @staticmethod
    def identity(rank: int) -> AffineMap:
        return AffineMap.of_dims(rank, range(rank))

    @staticmethod
    def of_dims(num_dims: int, positions: Iterable[int]) -> AffineMap:
        return AffineMap(num_dims, tuple(Dim(position) for position in positions))

    @property
    def is_identity(self) -> bool:
        return self.positions == tuple(range(self.num_dims))

    @property
    def positions(self) -> tuple[int, ...] | None:
        """The dimension behind each result, for a projected permutation; else None."""
        found = tuple(e.position for e in self.results if isinstance(e, Dim))
        return found if len(set(found)) == len(self.results) else None

    @property
    def dims(self) -> frozenset[int]:
        """The positions of the dimensions that any result reads."""
        return frozenset().union(*(result.dims for result in self.results))

    @property
    def may_fault(self) -> bool:
        """Whether any result divides by something that is not known to be positive."""
        return any(
            not (isinstance(part.rhs, Const) and part.rhs.value > 0)
            for result in self.results
            for part in result.walk()
            if isinstance(part, Binary) and part.kind not in (Kind.ADD, Kind.MUL)
        )

    def linear(self) -> tuple[Linear, ...] | None:
        """One row of coefficients for each result, or None if any is not linear."""
        rows = tuple(row for e in self.results if (row := e.linear(self.num_dims)) is not None)
        return rows if len(rows) == len(self.results) else None

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> tuple[Any, ...]:
        return tuple(result.evaluate(dims, symbols) for result in self.results)

    def compose(self, inner: AffineMap) -> AffineMap:
        """The map that applies `inner` first and then this one. Symbols are shared."""
        results = tuple(result.substitute(inner.results) for result in self.results)
        return AffineMap(inner.num_dims, results, max(self.num_symbols, inner.num_symbols))

    def __str__(self) -> str:
        dims = ", ".join(f"d{i}" for i in range(self.num_dims))
        symbols = ", ".join(f"s{i}" for i in range(self.num_symbols))
        results = ", ".join(map(str, self.results))
        return f"({dims})[{symbols}] -> ({results})" if symbols else f"({dims}) -> ({results})"
