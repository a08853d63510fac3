"""The ways in which each unit may run on a grid, and what each way costs by itself."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.dialects.shard.layout import MAX_LISTED, WHOLE, Sharding, Split, split_at
from tilewright.sharding.grids import Refinement
from tilewright.sharding.rules import Dims, Rule, Splits
from tilewright.sharding.search.moves import Cost, Form, Moves, Tensor, foreign_share
from tilewright.sharding.search.traits import Traits

_MOST = 300  # ways for one op. With more, only those near the annotations' own are tried.
_FETCH = ("tensor.pad", "tensor.concat")


@dataclass(frozen=True)
class Choice:
    takes: tuple[Form, ...]
    gives: tuple[Form, ...]
    splits: Splits = ()
    cost: Cost = (0.0, 0.0)
    carried: tuple[int, ...] = ()
    repeats_work: bool = False  # of a product that the annotations divide further


def _subsets(axes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """But for the empty one."""
    return (each for n in range(len(axes)) for each in itertools.combinations(axes, n + 1))


class Choices:
    def __init__(self, refinement: Refinement, moves: Moves):
        self._refinement, self._grid, self._moves = refinement, refinement.fine, moves
        self._axes = [axis for axis, size in enumerate(self._grid.shape) if size != 1]

    def pinned(
        self, sharding: Sharding, tensor: Tensor, may_carry: bool, is_element: bool
    ) -> list[Choice]:
        """An annotation lets a sum wait. `is_element` is for an op that reads only one."""
        sharding = self._refinement.sharding(sharding, tensor.shape)
        form = Form(sharding, fetched=1 / (math.prod(tensor.guess) or 1) if is_element else 0)
        free = [axis for axis in self._axes if axis not in sharding.axes] if may_carry else []
        forms = [form, *(Form(sharding, axes) for axes in _subsets(free))]
        return [Choice((each,), (each,), carried=each.unsummed) for each in forms]

    def of_node(self, traits: Traits) -> list[Choice]:
        """The first is the one that is split the least."""
        rule, grid = traits.rule, self._grid
        usual = tuple(map(self._refinement.split, traits.usual, rule.sizes))
        found = dict.fromkeys([*self._splits(traits, usual), usual])
        choices = [self._choice(traits, splits) for splits in found if rule.allows(splits, grid)]
        bound = [
            (n, self._refinement.sharding(sharding, tensor.shape))
            for n, (sharding, tensor) in enumerate(zip(traits.bound, traits.tensors))
            if sharding
        ]
        misses = [_misses(choice, bound) for choice in choices]
        needed = _axes_of(usual) & {*self._axes} if traits.is_product else set()
        return [
            each
            for choice, missed in zip(choices, misses)
            if missed == min(misses)
            for each in self._with_sums(
                traits, replace(choice, repeats_work=not needed <= _axes_of(choice.splits))
            )
        ]

    def _splits(self, traits: Traits, usual: Splits) -> Iterator[Splits]:
        rule = traits.rule
        held = rule.fixed | {loop for loop in traits.checked if not usual[loop].axes}
        loops = [n for n, size in enumerate(traits.bounds) if size > 1 and n not in held]
        places: Iterable[Sequence[int | None]]
        if (len(loops) + 1) ** len(self._axes) <= _MOST:
            places = itertools.product([None, *loops], repeat=len(self._axes))
        else:
            own = [next((n for n, s in enumerate(usual) if a in s.axes), None) for a in self._axes]
            moved = itertools.product(range(len(own)), [None, *loops])
            places = [[None] * len(own), *([*own[:n], loop, *own[n + 1 :]] for n, loop in moved)]
        for place in places:
            options = (
                self._of_loop(traits, loop, [a for a, at in zip(self._axes, place) if at == loop])
                for loop in range(len(rule.sizes))
            )
            yield from itertools.product(*options)

    def _of_loop(self, traits: Traits, loop: int, axes: list[int]) -> list[Split]:
        """None that would leave half of the ranks with nothing."""
        size, count, found = traits.rule.sizes[loop], self._grid.count(axes) or 1, list[Split]()
        if not axes:
            return [WHOLE]
        if 2 * traits.bounds[loop] <= count or (traits.may_fail and (size or 0) < count):
            return []
        for order in dict.fromkeys([tuple(axes), tuple(reversed(axes))]):
            found.append(Split(order))
            for grain in traits.grains[loop] if size and count <= MAX_LISTED else ():
                assert size is not None
                if size % grain == 0 and size // grain % count and 2 * size > count * grain:
                    edges = Split(order).edges(size // grain, self._grid)
                    found.append(split_at(order, [grain * edge for edge in edges], self._grid))
        return found

    def _choice(self, traits: Traits, splits: Splits) -> Choice:
        rule, grid, count = traits.rule, self._grid, len(traits.rule.operands)
        takes = tuple(self._taken(traits, n, splits) for n in range(count))
        gives, costs = [], list[Cost]()
        for dims, tensor, sums in zip(rule.results, traits.tensors[count:], traits.sums):
            sharding, kept = rule.sharding(dims, splits, grid), {n for d in dims for n in d.loops}
            axes = tuple(sorted(a for loop in rule.reduced - kept for a in splits[loop].axes))
            size = self._moves.size(tensor, sharding)
            gives.append(Form(sharding, axes if sums else ()))
            costs.append(self._moves.all_reduce(() if sums else axes, size))
            if astray := self._astray(rule, dims, splits):
                costs.append(self._moves.exchange(astray, size))
        if traits.rows is not None:
            axes = tuple(
                a for loop, s in enumerate(splits) for a in s.axes if loop in _merged(traits)
            )
            size = 4 * math.prod(splits[n].longest(traits.bounds[n], grid) for n in traits.rows)
            costs += [self._moves.all_reduce(axes, size)] * 2
        forms = [*takes, *gives]
        direct = [n for n in range(len(forms)) if not traits.direct <= n < count]
        wholes = [traits.tensors[n].guess for n in direct]
        parts = [forms[n].sharding.longest(whole, grid) for n, whole in zip(direct, wholes)]
        costs.append((traits.work.seconds(parts, wholes), 0))
        seconds, received = (traits.trips * sum(each) for each in zip(*costs))
        return Choice(takes, tuple(gives), splits, (seconds, received))

    def _astray(self, rule: Rule, dims: Dims, splits: Splits) -> list[int]:
        """The axes of merged dimensions whose blocks are not those of their loops."""
        merged = (dim.loops for dim in dims if len(dim.loops) > 1)
        lost = (loops for loops in merged if rule.joined(loops, splits, self._grid) is None)
        return [axis for loops in lost for loop in loops for axis in splits[loop].axes]

    def _taken(self, traits: Traits, position: int, splits: Splits) -> Form:
        rule, dims, tensor = traits.rule, traits.rule.operands[position], traits.tensors[position]
        sharding, shifted = rule.sharding(dims, splits, self._grid), []
        is_slice = traits.name == "tensor.extract_slice"
        always = (
            is_slice
            or traits.name in _FETCH
            or (traits.name, position) == ("tensor.insert_slice", 0)
        )
        for n, (dim, split) in enumerate(zip(dims, sharding.dims)):
            if not dim.exactly and dim.loops and (always or split.axes):
                loop = dim.loops[0]
                sides = (split, tensor.shape[n]), (splits[loop], rule.sizes[loop])
                if share := foreign_share(dim, *sides, self._grid):
                    shifted.append((n, share))
            elif len(dim.loops) > 1 and self._astray(rule, (dim,), splits):
                shifted.append((n, 1))
        if not shifted and (is_slice or not always):
            return Form(sharding)
        share = math.prod(traits.bounds) / (math.prod(tensor.guess) or 1) if is_slice else 1
        return Form(sharding, fetched=share or 1, shifted=tuple(shifted))

    def _with_sums(self, traits: Traits, choice: Choice) -> Iterator[Choice]:
        """The choice, and those in which it takes terms of a sum that has not been made yet."""

        def taking(positions: Sequence[int], axes: tuple[int, ...]) -> tuple[Form, ...]:
            pairs = enumerate(choice.takes)
            return tuple(replace(f, unsummed=axes) if n in positions else f for n, f in pairs)

        yield choice
        if traits.accumulated is not None and (axes := choice.gives[0].unsummed):
            yield replace(choice, takes=taking([traits.accumulated], axes))
        free = [axis for axis in self._axes if axis not in _axes_of(choice.splits)]
        for axes in _subsets(free if traits.linear else []):
            gives = (replace(choice.gives[0], unsummed=axes),)
            yield replace(choice, takes=taking(traits.linear, axes), gives=gives, carried=axes)


def _merged(traits: Traits) -> set[int]:
    """The loops along which a softmax runs."""
    assert traits.rows is not None
    return {*traits.rule.reduced} or {*range(len(traits.bounds))} - {*traits.rows}


def _axes_of(splits: Splits) -> set[int]:
    return {axis for split in splits for axis in split.axes}


def _misses(choice: Choice, bound: Sequence[tuple[int, Sharding]]) -> tuple[int, int]:
    """How many annotations it fails in their axes, and how many at all.

    A result also fits if its sum can be scattered as the annotation says.
    """
    forms, axes, exact = (*choice.takes, *choice.gives), 0, 0
    for position, wanted in bound:
        form = forms[position]
        pairs = list(zip(form.sharding.dims, wanted.dims))
        added = {axis for have, want in pairs for axis in want.axes[len(have.axes) :]}
        only_adds = all(want.axes[: len(have.axes)] == have.axes for have, want in pairs)
        if not (only_adds and added and added <= {*form.unsummed}):
            axes += not only_adds or bool(added)
            exact += form.sharding != wanted
    return axes, exact
