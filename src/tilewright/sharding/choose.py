"""Choosing the splits of one node's loops from the shardings around it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dialects.shard.layout import Grid, Sharding, Split
from tilewright.ir import Operation
from tilewright.sharding.rules import Dims, Rule, Splits

_GUESSED_RANKS = 4  # along a dynamic grid axis, where only the order of two costs matters


@dataclass(frozen=True)
class Proposal:
    """The sharding that an operand comes in, or that a user wants a result in."""

    dims: Dims
    sharding: Sharding
    origins: tuple[Operation, ...]  # the annotations that it goes back to
    is_result: bool
    is_binding: bool
    weight: int  # about how many bytes move if the whole tensor does


def shared_axes(a: Split, b: Split) -> tuple[int, ...]:
    """The leading grid axes that two splits agree on."""
    count = next((i for i, (x, y) in enumerate(zip(a.axes, b.axes)) if x != y), len(b.axes))
    return a.axes[:count]


@dataclass(frozen=True)
class Chooser:
    rule: Rule
    grid: Grid
    proposals: Sequence[Proposal]  # results first

    def first_fit(self) -> Splits:
        """As mlir-opt chooses: take whole proposals in order, while they fit together.

        It knows no reduce_scatter, so where that meets more proposals we differ.
        """
        usual = self._merged(self.proposals, whole=True)
        if not self.rule.reduced:
            return usual
        other = self._merged(sorted(self.proposals, key=lambda p: p.is_result), whole=False)
        scatters = any(self._scatters(other, p) for p in self.proposals)
        return other if scatters and self._misses(other) < self._misses(usual) else usual

    def cheapest(self, weight: int) -> Splits:
        """Give each proposal the first say in turn. `weight` is that of the results."""
        orders = ([first, *self.proposals] for first in self.proposals)
        candidates = dict.fromkeys(self._merged(order, whole=False) for order in orders)
        return min(candidates, key=lambda s: (self._misses(s)[0], self._cost(s, weight)))

    def extended(self, splits: Splits) -> Splits:
        """`splits`, with whatever further axes the proposals can add."""
        return self._merged(self.proposals, whole=False, splits=splits)

    def _merged(
        self, proposals: Sequence[Proposal], whole: bool, splits: Splits | None = None
    ) -> Splits:
        """With `whole`, a proposal is taken with all of its dimensions or not at all."""
        splits = splits or self.rule.unsplit
        for proposal in sorted(proposals, key=lambda p: not p.is_binding):
            written = len(proposal.sharding.written_axes)
            pairs = zip(proposal.dims[:written], proposal.sharding.dims)
            parts = [self.rule.spread(dim, split, self.grid) for dim, split in pairs]
            if whole:
                parts = [{loop: split for part in parts for loop, split in part.items()}]
            for part in parts:
                tried = self._with(splits, part, whole)
                if tried is not None and self._violations(tried) <= self._violations(splits):
                    splits = tried
        return splits

    def _with(self, splits: Splits, part: dict[int, Split], whole: bool) -> Splits | None:
        tried = list(splits)
        for loop, split in part.items():
            old = tried[loop]
            if loop in self.rule.fixed or (old.axes == split.axes):
                continue
            grows = not whole and not old.offsets and shared_axes(old, split) == old.axes
            if not old.axes or grows:
                tried[loop] = split
            elif whole:
                return None
        return tuple(tried) if self.rule.allows(tuple(tried), self.grid) else None

    def _violations(self, splits: Splits) -> int:
        """How many binding annotations no further splitting could meet."""
        return sum(
            any(
                shared_axes(a, b) != a.axes for a, b in zip(self._given(splits, p), p.sharding.dims)
            )
            for p in self.proposals
            if p.is_binding
        )

    def _given(self, splits: Splits, proposal: Proposal) -> tuple[Split, ...]:
        return self.rule.sharding(proposal.dims, splits).dims

    def _reduced_axes(self, splits: Splits) -> set[int]:
        return {axis for loop in self.rule.reduced for axis in splits[loop].axes}

    def _scatters(self, splits: Splits, proposal: Proposal) -> bool:
        """Whether scattering a reduction's result would give just what is proposed."""
        pairs = list(zip(self._given(splits, proposal), proposal.sharding.dims))
        added = {axis for given, wanted in pairs for axis in wanted.axes[len(given.axes) :]}
        only_adds = all(shared_axes(a, b) == a.axes for a, b in pairs)
        return proposal.is_result and only_adds and bool(added & self._reduced_axes(splits))

    def _misses(self, splits: Splits) -> tuple[int, int]:
        """How many binding proposals, and how many of any kind, are not met."""
        missed = [
            p
            for p in self.proposals
            if self._given(splits, p) != p.sharding.bare.dims and not self._scatters(splits, p)
        ]
        return sum(p.is_binding for p in missed), len(missed)

    def _cost(self, splits: Splits, weight: int) -> float:
        """About how many bytes each rank receives."""

        def share(axes: Sequence[int] | set[int]) -> float:
            return 1 / math.prod(self.grid.shape[axis] or _GUESSED_RANKS for axis in axes)

        reduced = self._reduced_axes(splits)
        kept = {axis for split in splits for axis in split.axes} - reduced
        rounds = 1 if any(self._scatters(splits, p) for p in self.proposals) else 2
        cost = rounds * weight * share(kept) * (1 - share(reduced))
        for p in self.proposals:
            source, target = (p.sharding.dims, self._given(splits, p))[:: -1 if p.is_result else 1]
            lost = [x for a, b in zip(source, target) for x in a.axes[len(shared_axes(a, b)) :]]
            cost += p.weight * share(Sharding(target).axes) * (1 - share(lost))
        return cost
