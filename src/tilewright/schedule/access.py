"""Access matrices, `index = A @ loops + b`, and exact comparison of their row spaces."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tilewright.affine import AffineMap, parse_map
from tilewright.errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Rows = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, slots=True)
class Access:
    """How loops index one operand. A row is a tensor axis and a column is a loop.

    `A` and `b` are fresh NumPy arrays of `rows` and `offsets`.
    """

    rows: Rows
    offsets: tuple[int, ...]
    num_dims: int

    @property
    def A(self) -> NDArray[np.int64]:
        return _array(self.rows).reshape(len(self.rows), self.num_dims)

    @property
    def b(self) -> NDArray[np.int64]:
        return _array(self.offsets)

    def uses(self, loop: int) -> bool:
        return any(row[loop] for row in self.rows)


def _array(values: Any) -> NDArray[np.int64]:
    import numpy as np  # only users' checks need it

    return np.array(values, dtype=np.int64)


def as_access(pattern: Any, num_dims: int) -> Access:
    """Read a matrix, an affine map or its text, or anything with `A` and `b`."""
    if isinstance(pattern, Access):
        access = pattern
    elif isinstance(pattern, AffineMap):
        access = _from_map(pattern)
    elif isinstance(pattern, str) or hasattr(pattern, "results"):  # xDSL's maps print as MLIR's
        access = _from_map(parse_map(str(pattern)))
    elif hasattr(pattern, "A") and hasattr(pattern, "b"):
        access = _from_matrix(pattern.A, pattern.b, num_dims)
    else:
        access = _from_matrix(pattern, None, num_dims)
    if access.num_dims != num_dims:
        raise ArgumentError(f"the pattern has {access.num_dims} loops but {num_dims} bounds")
    return access


def _from_map(affine: AffineMap) -> Access:
    rows = affine.linear()
    if rows is None:
        raise ArgumentError(f"{affine} is not linear: it has a symbol, a division or a remainder")
    offsets = tuple(row.offset for row in rows)
    return Access(tuple(row.coefficients for row in rows), offsets, affine.num_dims)


def _from_matrix(matrix: Any, vector: Any, num_dims: int) -> Access:
    try:
        rows = tuple(tuple(map(operator.index, row)) for row in matrix)
        offsets = (0,) * len(rows) if vector is None else tuple(map(operator.index, vector))
    except TypeError:
        raise ArgumentError(
            f"a pattern is a matrix of integers or an affine map, not {matrix!r}"
        ) from None
    if len({len(row) for row in rows}) > 1:
        raise ArgumentError("the rows of a pattern must have the same length")
    if len(offsets) != len(rows):
        raise ArgumentError(f"the pattern has {len(rows)} rows but {len(offsets)} offsets")
    return Access(rows, offsets, len(rows[0]) if rows else num_dims)


def same_row_space(first: Iterable[tuple[int, ...]], second: Iterable[tuple[int, ...]]) -> bool:
    """Whether two matrices send the same loop points to a common element."""
    return _reduced(frozenset(filter(any, first))) == _reduced(frozenset(filter(any, second)))


@lru_cache(maxsize=4096)
def _reduced(rows: frozenset[tuple[int, ...]]) -> frozenset[tuple[Fraction, ...]]:
    """The reduced row echelon form, which is the same for all bases of one space."""
    basis: dict[int, list[Fraction]] = {}
    for given in rows:
        row = [Fraction(value) for value in given]
        for pivot, other in basis.items():
            row = _eliminate(row, other, pivot)
        lead = next((i for i, value in enumerate(row) if value), None)
        if lead is not None:
            row = [value / row[lead] for value in row]
            basis = {pivot: _eliminate(other, row, lead) for pivot, other in basis.items()}
            basis[lead] = row
    return frozenset(map(tuple, basis.values()))


def _eliminate(row: list[Fraction], other: list[Fraction], pivot: int) -> list[Fraction]:
    return [a - row[pivot] * b for a, b in zip(row, other)] if row[pivot] else row
