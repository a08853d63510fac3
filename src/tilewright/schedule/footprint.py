"""Exact counts of the elements that a loop nest touches, without running the nest.

A buffer holds the tile of one step: the elements that the inner loops touch. `fills` counts the
elements that each step needs and the step before did not. Tiles are products over groups of
original loops that share no axis, and a loop has only a few different tiles and moves (whole
and remainder), so the sum over all steps factorises into a few small ones.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from tilewright.errors import UnsupportedError
from tilewright.schedule.access import Rows
from tilewright.schedule.nest import Nest, ceil_div

_MAX_BITS = 1 << 28  # for the bit set of one group of coupled axes
_CACHE = 1 << 16

Piece = tuple[int, int]  # the step and the bound of one piece of an original loop
Tile = range | tuple[int, ...]  # the values that the inner pieces give to an original loop


class Split(NamedTuple):
    """One original loop, as pieces outside and inside the tile, outermost first."""

    extent: int
    outer: tuple[Piece, ...]
    inner: tuple[Piece, ...]


class Group(NamedTuple):
    """Original loops whose values add up, with these weights, to one coordinate of an element."""

    origins: tuple[int, ...]
    weights: tuple[int, ...]


class _Move(NamedTuple):
    """One original loop's tile at a step, at the next step, and how far it moved."""

    before: Tile
    after: Tile
    shift: int


def footprint(rows: Rows, nest: Nest) -> int:
    """How many different elements a nest of known bounds touches."""
    return fills(rows, nest, 0)


def fills(rows: Rows, nest: Nest, depth: int) -> int:
    """How many elements enter a buffer that holds the tile inside the outer `depth` loops."""
    extents = tuple(extent or 1 for extent in nest.extents)
    outer: list[list[Piece]] = [[] for _ in extents]
    inner: list[list[Piece]] = [[] for _ in extents]
    order = []
    for position, loop in enumerate(nest.loops):
        if loop.origin is not None and loop.bound != 1:
            assert loop.bound is not None
            (outer if position < depth else inner)[loop.origin].append((loop.step, loop.bound))
            if position < depth:
                order.append(loop.origin)
    splits = [Split(e, tuple(o), tuple(i)) for e, o, i in zip(extents, outer, inner)]
    groups = groups_of(rows, extents)
    members = [tuple(splits[origin] for origin in group.origins) for group in groups]

    def shared(entered: Sequence[int], moving: int | None) -> int:
        return prod(
            _shared(
                group.weights,
                group_splits,
                tuple(entered[origin] for origin in group.origins),
                group.origins.index(moving) if moving in group.origins else None,
            )
            for group, group_splits in zip(groups, members)
        )

    entered = [0] * len(extents)
    kept = 0
    for origin in order:
        kept += shared(entered, origin)
        entered[origin] += 1
    return shared(entered, None) - kept


@lru_cache(maxsize=_CACHE)
def groups_of(rows: Rows, extents: tuple[int, ...]) -> tuple[Group, ...]:
    """Independent coordinates that identify an element. A loop of weight 0 indexes nothing."""
    linked = [{origin} for origin in range(len(extents))]
    for row in rows:
        used = {origin for origin, value in enumerate(row) if value and extents[origin] > 1}
        joined = [part for part in linked if part & used]
        if joined:
            linked = [part for part in linked if not part & used] + [set().union(*joined)]
    groups: list[Group] = []
    for part in sorted(map(sorted, linked)):
        weights = [0] * len(part)
        for row in rows:  # number the elements as a row-major array of these axes would
            width = 1 + sum(abs(row[origin]) * (extents[origin] - 1) for origin in part)
            weights = [weight * width + row[origin] for weight, origin in zip(weights, part)]
        groups += _separate(part, weights, extents)
    return tuple(groups)


def _separate(origins: list[int], weights: list[int], extents: tuple[int, ...]) -> Iterator[Group]:
    """Cut a sum such as `64 * i + j`, j < 64, whose terms cannot stand in for each other."""
    terms = sorted(zip(origins, weights), key=lambda term: abs(term[1]))
    start = reach = 0
    for end, (origin, weight) in enumerate(terms, 1):
        reach += abs(weight) * (extents[origin] - 1)
        if end == len(terms) or gcd(*(w for _, w in terms[end:])) > reach:
            part = terms[start:end]
            unit = gcd(*(w for _, w in part)) or 1
            yield Group(tuple(o for o, _ in part), tuple(w // unit for _, w in part))
            start = end


@lru_cache(maxsize=_CACHE)
def _shared(
    weights: tuple[int, ...],
    splits: tuple[Split, ...],
    entered: tuple[int, ...],
    moving: int | None,
) -> int:
    """Elements common to the tiles before and after a step, summed over all such steps.

    In the step, the first `entered` outer pieces of each loop stand still, the next piece of
    loop `moving` advances, and the rest wrap around.
    """
    moves = (_moves(split, entered[i], i == moving) for i, split in enumerate(splits))
    return sum(
        prod(count for _, count in choice) * _overlap(weights, tuple(move for move, _ in choice))
        for choice in product(*moves)
    )


def _reach(pieces: Sequence[Piece]) -> int:
    return 1 + sum(step * (bound - 1) for step, bound in pieces)


def _trips(left: int, piece: Piece, reach: int) -> Iterator[tuple[int, int]]:
    """`(left, count)` for the trips of a piece. Trips that have `reach` left are all alike."""
    step, bound = piece
    trips = min(bound, ceil_div(left, step))
    whole = min(trips, max(0, (left - reach) // step + 1))
    if whole:
        yield reach, whole
    for trip in range(whole, trips):
        yield left - trip * step, 1


@lru_cache(maxsize=_CACHE)
def _moves(split: Split, entered: int, advance: bool) -> tuple[tuple[_Move, int], ...]:
    """The different ways in which one original loop's tile changes in a step, with counts."""
    states = Counter({split.extent: 1})  # how much of the loop is left -> in how many steps
    for position, piece in enumerate(split.outer[:entered], 1):
        reach = _reach(split.outer[position:] + split.inner)
        states, earlier = Counter(), states
        for left, count in earlier.items():
            for rest, trips in _trips(left, piece, reach):
                states[rest] += count * trips
    wrapping = split.outer[entered + advance :]
    step, bound = split.outer[entered] if advance else (0, 1)
    moves: Counter[_Move] = Counter()
    for left, count in states.items():
        arrivals = [(left, 1)]
        if advance:
            arrivals = list(_trips(left - step, (step, bound - 1), _reach(wrapping + split.inner)))
        for after, trips in arrivals:
            before = after + step
            for stride, size in wrapping:  # their last trips
                before -= stride * min(size - 1, (before - 1) // stride)
            move = _Move(_tile(split.inner, before), _tile(split.inner, after), before - after)
            moves[move] += count * trips
    return tuple(moves.items())


def _tile(pieces: tuple[Piece, ...], left: int) -> Tile:
    if prod(bound for _, bound in pieces) == _reach(pieces):
        return range(min(left, _reach(pieces)))
    values = map(sum, product(*(range(0, step * bound, step) for step, bound in pieces)))
    return tuple(sorted(value for value in values if value < left))


@lru_cache(maxsize=_CACHE)
def _overlap(weights: tuple[int, ...], moves: tuple[_Move, ...]) -> int:
    if not any(weights):
        return 1
    if len(moves) == 1:
        before, after, shift = moves[0]
        if isinstance(before, range) and isinstance(after, range):
            return max(0, min(before.stop, after.stop + shift) - max(0, shift))
        return len(set(before) & {value + shift for value in after})
    first, first_bits = _bits(weights, tuple(move.before for move in moves))
    second, second_bits = _bits(weights, tuple(move.after for move in moves))
    apart = second + sum(weight * move.shift for weight, move in zip(weights, moves)) - first
    if apart < 0:
        return (first_bits & second_bits >> -apart).bit_count()
    return (first_bits >> apart & second_bits).bit_count()


def _bits(weights: tuple[int, ...], tiles: tuple[Tile, ...]) -> tuple[int, int]:
    """The least coordinate of a tile, and the set of its coordinates above that, as bits."""
    if sum(abs(weight) * tile[-1] for weight, tile in zip(weights, tiles)) > _MAX_BITS:
        raise UnsupportedError("an operand's overlapping accesses span too many elements to count")
    least, bits = 0, 1
    for weight, tile in zip(weights, tiles):
        lowest = min(0, weight * tile[-1])
        least += lowest
        if isinstance(tile, range):
            covered = 1
            while covered < len(tile):
                more = min(covered, len(tile) - covered)
                bits |= bits << abs(weight) * more
                covered += more
        else:
            copies, bits = bits, 0
            for value in tile:
                bits |= copies << weight * value - lowest
    return least, bits
