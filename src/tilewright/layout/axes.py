"""Named axes with power-of-two sizes, whose coordinates pack into the bits of one int."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tilewright.errors import ArgumentError
from tilewright.layout import checks
from tilewright.layout.f2 import log2


class Axes(Mapping[str, int]):
    """The size of each input, or of each output. The first axis takes the lowest bits."""

    def __init__(self, sizes: Mapping[str, int], role: str):
        self._sizes = dict(sizes)
        self.role = role  # "input" or "output", for messages
        self.shifts: dict[str, int] = {}
        self.bits = 0
        for name, size in sizes.items():
            self.shifts[name] = self.bits
            self.bits += log2(size)

    @classmethod
    def checked(cls, sizes: Any, role: str) -> Axes:
        pairs = checks.named(sizes, f"the {role}s").items()
        return cls({n: checks.power_of_two(s, f"the size of {role} {n!r}") for n, s in pairs}, role)

    def __getitem__(self, name: str) -> int:
        return self._sizes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __str__(self) -> str:
        return "[" + ", ".join(f"{name} (size {size})" for name, size in self.items()) + "]"

    def size(self, name: str) -> int:
        """The size of an axis that a user named."""
        if not isinstance(name, str) or name not in self._sizes:
            raise ArgumentError(f"the layout has no {self.role} {name!r}; it has {list(self)}")
        return self._sizes[name]

    def subset(self, names: Iterable[str]) -> list[str]:
        """Some of the axes' names, as a user gave them. One string is one name."""
        found = checks.names([names] if isinstance(names, str) else names, f"the {self.role}s")
        for name in found:
            self.size(name)
        return found

    def permutation(self, names: Iterable[str]) -> list[str]:
        found = self.subset(names)
        if len(found) != len(self):
            raise ArgumentError(f"expected every {self.role} of {list(self)}, but got {found}")
        return found

    def pack(self, coordinates: Iterable[int]) -> int:
        return sum(value << shift for value, shift in zip(coordinates, self.shifts.values()))

    def unpack(self, point: int) -> tuple[int, ...]:
        return tuple(point >> self.shifts[name] & size - 1 for name, size in self._sizes.items())

    def split(self, columns: Sequence[int]) -> dict[str, Sequence[int]]:
        """A list with an entry for each bit, cut into each axis's part."""
        return {n: columns[shift : shift + log2(self[n])] for n, shift in self.shifts.items()}


def merge_orders(first: Sequence[str], second: Sequence[str], role: str) -> list[str]:
    """Every name, in an order that keeps the order of both lists.

    Where that leaves a choice, the first list goes first.
    """
    if [name for name in first if name in second] != [name for name in second if name in first]:
        raise ArgumentError(
            f"the {role}s {list(first)} and {list(second)} order their common names differently; "
            f"transpose one of the layouts"
        )
    merged: list[str] = []
    i = j = 0
    while i < len(first) and j < len(second):
        if first[i] == second[j]:
            merged.append(first[i])
            i, j = i + 1, j + 1
        elif first[i] in second:
            merged.append(second[j])
            j += 1
        else:
            merged.append(first[i])
            i += 1
    return [*merged, *first[i:], *second[j:]]
