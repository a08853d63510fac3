"""Which images to turn. Tensors that one op walks side by side are turned together or not at all.

What is left is a choice of two for each such class, with a cost for some pairs: a minimum cut.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from tilewright.affine import AffineMap
from tilewright.build.contractions import takes_an_epilogue
from tilewright.dialects import views
from tilewright.dialects.structured import Structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import ShapedType, TensorType
from tilewright.passes.fuse.chains import RESHAPES
from tilewright.passes.layouts import images
from tilewright.passes.layouts.images import Order

Orders = Mapping[Value, Order]


class Costs(Protocol):
    """A backend's, in any one unit."""

    def of_op(self, view: Structured, weights: Collection[int]) -> float:
        """A contraction or a pooling, of whose operands these are bound weights."""

    def of_transposing(self, type: ShapedType, order: Order) -> float: ...

    def packs_filter(self, view: Structured, operand: int) -> bool:
        """Whether a convolution with channels last reads this filter well, as it lies."""


def permuted(type: ShapedType, order: Order) -> TensorType:
    return TensorType(tuple(type.shape[axis] for axis in order), type.element)


def permuted_map(map: AffineMap, order: Order) -> AffineMap:
    return AffineMap(map.num_dims, tuple(map.results[axis] for axis in order))


def regrouped(op: Operation, orders: Orders) -> list[list[int]] | None:
    """The groups of a reshape between two turned tensors, if it can be one."""
    coarse, fine = images.reshaped(op)
    if coarse not in orders or fine not in orders:
        return None
    old = views.reassociation(op)
    groups = [[orders[fine].index(axis) for axis in old[n]] for n in orders[coarse]]
    return groups if [n for group in groups for n in group] == sorted(orders[fine]) else None


def chosen(
    module: Operation, orders: Orders, weights: Collection[Value], costs: Costs
) -> list[Value]:
    problem = _Problem(orders, weights, costs)
    for op in module.walk():
        problem.add(op)
    return problem.solved()


@dataclass(frozen=True)
class _Term:
    """`costs[x][y]`, where each is 1 if that tensor is turned."""

    first: Value
    second: Value
    costs: list[list[float]]


class _Problem:
    def __init__(self, orders: Orders, weights: Collection[Value], costs: Costs):
        self.orders, self.weights, self.costs = orders, weights, costs
        self.parents = {value: value for value in orders}
        self.edges = {value: None for value in orders if value.op is None}  # that need a copy
        self.terms: list[_Term] = []

    def _root(self, value: Value) -> Value:
        while (parent := self.parents[value]) is not value:
            self.parents[value] = value = self.parents[parent]
        return value

    def _tie(self, first: Value, second: Value) -> None:
        self.parents[self._root(first)] = self._root(second)

    def _prefer(self, value: Value, as_it_is: float, turned: float) -> None:
        self.terms.append(_Term(value, value, [[as_it_is] * 2, [turned] * 2]))

    def add(self, op: Operation) -> None:
        own = [value for value in (*op.results, *op.operands) if value in self.orders]
        if view := images.flexible(op):
            self._add_structured(view)
        elif not own or op.name in ("tensor.dim", "tensor.extract"):
            return
        elif self._passes_on(op):
            for value in own:
                self._tie(value, op.result)
        else:
            self.edges |= dict.fromkeys(own)

    def _passes_on(self, op: Operation) -> bool:
        if op.name in RESHAPES:
            return regrouped(op, self.orders) is not None
        orders = {self.orders.get(x) for x in images.sliced(op) if not images.is_blank(x)}
        return len(orders) == 1

    def _add_structured(self, view: Structured) -> None:
        accesses = images.accesses(view)
        found = [
            (v, axes[-1], axes[self.orders[v][-1]]) for v, axes in accesses if v in self.orders
        ]
        if not found:
            return
        lead, _, channels = found[0]
        for value, _, own in found:
            if own == channels and (lead.op is view.op or not takes_an_epilogue(view)):
                self._tie(value, lead)
        if takes_an_epilogue(view):
            for value in [v for v in view.inputs if v in self.orders] or [lead]:
                cost = partial(self._cost, view, value, lead)
                table = [[cost(bool(x), bool(y)) for y in (0, 1)] for x in (0, 1)]
                self.terms.append(_Term(value, lead, table))
            return
        for value, pixels, own in found:  # an op that transposes it would no longer have to
            others = (axes for other, axes in accesses if other not in self.orders)
            if any(axes[-1:] == [own] and pixels in axes for axes in others):
                self._prefer(value, self.costs.of_transposing(value.shaped, self.orders[value]), 0)

    def _cost(self, view: Structured, read: Value, lead: Value, x: bool, y: bool) -> float:
        """With the input `read` turned if `x`, and the result, which is `lead`, if `y`."""
        operands, maps = list(view.operands), list(view.maps)
        for n, value in enumerate((*view.inputs, view.op.result)):
            if (value is read and x) or (value is lead and value is not read and y):
                order = self.orders[value]
                operands[n] = Value(permuted(value.shaped, order), None, 0)
                maps[n] = permuted_map(maps[n], order)
        twin = view._replace(inputs=tuple(operands[:-1]), outputs=(operands[-1],), maps=tuple(maps))
        return self.costs.of_op(twin, [n for n, v in enumerate(view.inputs) if v in self.weights])

    def solved(self) -> list[Value]:
        for value in self.edges:
            if value not in self.weights:
                self._prefer(value, 0, self.costs.of_transposing(value.shaped, self.orders[value]))
        gains: dict[Value, float] = defaultdict(float)
        links: dict[tuple[Value, Value], float] = defaultdict(float)
        for term in self.terms:
            x, y, ((a, b), (c, d)) = self._root(term.first), self._root(term.second), term.costs
            gains[x] += a - c
            gains[y] += c - d
            if x is not y:
                links[y, x] += max(b + c - a - d, 0)
        turned = _best_subset(gains, links)
        return [value for value in self.orders if self._root(value) in turned]


def _best_subset(
    gains: Mapping[Value, float], links: Mapping[tuple[Value, Value], float]
) -> set[Value]:
    """The smallest set with the most gain, where a link from inside to outside is a loss."""
    room: dict[object, dict[object, int]] = defaultdict(lambda: defaultdict(int))
    for value, gain in gains.items():
        start, end = ("source", value) if gain > 0 else (value, "sink")
        room[start][end] = round(abs(gain))
    for (inside, outside), loss in links.items():
        room[inside][outside] = round(loss)
    while True:
        reached: dict[object, object] = {"source": None}
        pending = deque(reached)
        while pending and "sink" not in reached:
            node = pending.popleft()
            more = [other for other, left in room[node].items() if left and other not in reached]
            reached |= dict.fromkeys(more, node)
            pending += more
        if "sink" not in reached:
            return {node for node in reached if isinstance(node, Value)}
        path, node = list[tuple[object, object]](), "sink"
        while node != "source":
            path.append((reached[node], node))
            node = reached[node]
        flow = min(room[a][b] for a, b in path)
        for a, b in path:
            room[a][b] -= flow
            room[b][a] += flow
