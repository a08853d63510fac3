"""Linear algebra over F2. A vector is an int, and a matrix is a sequence of its columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class Span:
    """The subspace spanned by a growing list of vectors.

    A *combination* is a mask over that list. `solve` uses only vectors that were independent of
    those before them, so the order of the list says which vectors are preferred.
    """

    def __init__(self, vectors: Iterable[int] = ()):
        self._pivots: dict[int, tuple[int, int]] = {}  # leading bit: a vector and its combination
        self._count = 0
        self.kernel: list[int] = []  # a basis of the combinations that sum to zero
        for vector in vectors:
            self.add(vector)

    @property
    def rank(self) -> int:
        return len(self._pivots)

    def _reduce(self, vector: int) -> tuple[int, int]:
        combination = 0
        while pivot := self._pivots.get(vector.bit_length()):
            vector ^= pivot[0]
            combination ^= pivot[1]
        return vector, combination

    def add(self, vector: int) -> bool:
        """Append a vector, and say whether the span grew."""
        rest, combination = self._reduce(vector)
        combination |= 1 << self._count
        self._count += 1
        if rest:
            self._pivots[rest.bit_length()] = rest, combination
        else:
            self.kernel.append(combination)
        return rest != 0

    def solve(self, vector: int) -> int:
        """The least combination that sums to `vector`, which must lie in the span."""
        rest, combination = self._reduce(vector)
        assert rest == 0, "the vector is outside the span"
        return combination

    def __contains__(self, vector: int) -> bool:
        return self._reduce(vector)[0] == 0

    def covers(self, vectors: Iterable[int]) -> bool:
        return all(vector in self for vector in vectors)


def log2(size: int) -> int:
    return size.bit_length() - 1


def units(count: int) -> list[int]:
    return [1 << bit for bit in range(count)]


def combine(columns: Iterable[int], mask: int) -> int:
    """A matrix times a vector: the XOR of the columns that `mask` picks."""
    total = 0
    for bit, column in enumerate(columns):
        if mask >> bit & 1:
            total ^= column
    return total


def table(columns: Iterable[int]) -> list[int]:
    """`combine(columns, mask)` for every mask, in order."""
    values = [0]
    for column in columns:
        values += [value ^ column for value in values]
    return values


def rank(vectors: Iterable[int]) -> int:
    return Span(vectors).rank


def extend(known: Iterable[int], candidates: Iterable[int]) -> list[int]:
    """The candidates that are independent of `known` and of the candidates before them."""
    span = Span(known)
    return [vector for vector in candidates if span.add(vector)]


def intersect(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """A basis of the intersection of two spans."""
    return extend((), (combine(first, mask) for mask in Span([*first, *second]).kernel))


def avoid(space: Sequence[int], first: Sequence[int], second: Sequence[int]) -> list[int]:
    """A basis of a largest subspace of `space` that meets each of two spans only at zero.

    It holds the directions that neither span has, then XORs of one that only the first has with
    one that only the second has.
    """
    first, second = intersect(first, space), intersect(second, space)
    pairs = zip(extend(second, first), extend(first, second))
    return extend([*first, *second], space) + [a ^ b for a, b in pairs]
