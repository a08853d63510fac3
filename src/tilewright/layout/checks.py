"""Checks of users' arguments. Each returns the value in its plain form, or explains the fault."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilewright.errors import ArgumentError

ELEMENT_BITS = (8, 16, 32, 64, 128)


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, not {reprlib.repr(value)}") from None


def index(value: Any, size: int, what: str) -> int:
    number = integer(value, what)
    if not 0 <= number < size:
        raise ArgumentError(f"{what} must be from 0 to {size - 1}, not {number}")
    return number


def power_of_two(value: Any, what: str) -> int:
    number = integer(value, what)
    if number < 1 or number & (number - 1):
        raise ArgumentError(f"{what} must be a power of two, not {number}")
    return number


def one_of(value: Any, choices: Sequence[Any], what: str) -> Any:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{what} must be one of {listed}, not {reprlib.repr(value)}")
    return choices[choices.index(value)]


def element_bits(value: Any) -> int:
    return int(one_of(value, ELEMENT_BITS, "the bits of an element"))


def items(value: Any, what: str) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ArgumentError(f"{what} must be a list, not {reprlib.repr(value)}")
    return list(value)


def sizes(value: Any, what: str, rank: int | None = None) -> list[int]:
    """A list of powers of two, with one for each dimension where the rank is known."""
    found = [power_of_two(size, f"each size in {what}") for size in items(value, what)]
    if rank is not None and len(found) != rank:
        raise ArgumentError(f"{what} must have {rank} sizes, one for each dimension, not {found}")
    return found


def order(value: Any, rank: int) -> list[int]:
    """Dimensions from fastest to slowest; row-major by default."""
    if value is None:
        return list(reversed(range(rank)))
    found = [integer(dim, "each entry of order") for dim in items(value, "order")]
    if sorted(found) != list(range(rank)):
        raise ArgumentError(f"order must list each dimension from 0 to {rank - 1}, not {found}")
    return found


def names(value: Any, what: str) -> list[str]:
    found = items(value, what)
    for position, name in enumerate(found):
        if not isinstance(name, str):
            raise ArgumentError(f"the names of {what} must be strings, not {reprlib.repr(name)}")
        if name in found[:position]:
            raise ArgumentError(f"{name!r} appears twice in {what}")
    return found


def named(value: Any, what: str) -> dict[str, Any]:
    """A dict, or a list of (name, value) pairs."""
    pairs = list(value.items()) if isinstance(value, Mapping) else items(value, what)
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentError(f"{what} must hold (name, value) pairs, not {reprlib.repr(pair)}")
    names([name for name, _ in pairs], what)
    return dict(pairs)


def vectors(value: Any, rank: int, what: str) -> tuple[tuple[int, ...], ...]:
    """Basis vectors: lists of `rank` coordinates, none negative."""
    found = []
    for position, entry in enumerate(items(value, f"the bases of {what}")):
        place = f"basis {position} of {what}"
        vector = tuple(integer(x, f"each coordinate in {place}") for x in items(entry, place))
        if len(vector) != rank:
            raise ArgumentError(
                f"{place} is {list(vector)}, but needs one coordinate for each of {rank} outputs"
            )
        if any(x < 0 for x in vector):
            raise ArgumentError(f"{place} is {list(vector)}, but coordinates cannot be negative")
        found.append(vector)
    return tuple(found)
