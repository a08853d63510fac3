"""Rewrites the ops around some tensors, so that those have their axes in another order."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilewright.affine import AffineMap
from tilewright.build import bodies, shapes
from tilewright.build.contractions import factors, slides
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, generic, inline
from tilewright.build.origins import stand_for
from tilewright.build.tensors import empty_of, sizes_of
from tilewright.dialects import views
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Operation, Value
from tilewright.passes.fuse.chains import RESHAPES
from tilewright.passes.fuse.reshapes import SIZES
from tilewright.passes.layouts import images
from tilewright.passes.layouts.choosing import Costs, Orders, permuted, permuted_map, regrouped
from tilewright.passes.layouts.images import Order
from tilewright.passes.layouts.spreading import spread
from tilewright.text.format import mixed


def turn(module: Operation, orders: Orders, weights: Collection[Value], costs: Costs) -> None:
    ops = list(module.walk())
    turner = _Turner(orders, weights, costs)
    for op in ops:
        if op.name == "tensor.extract" and (order := orders.get(op.operands[0])):
            tensor, *indices = op.operands
            op.set_operands([turner.turned[tensor], *(indices[axis] for axis in order)])
    for op in ops:
        if not orders.keys().isdisjoint((*op.operands, *op.results)):
            turner.rewrite(op)
    turner.turn_back()
    SIZES.apply(module)
    readers = {user: value for value in turner.turned.values() for user in value.users}
    for op, operand in [(op, op.operands.index(value)) for op, value in readers.items()]:
        if view := images.flexible(op):
            spread(view, view.maps[operand])
    for op in reversed(list(module.walk())):
        if op.results and op.block is not None and op.is_dead:
            op.erase()


def _empty(e: Emitter, like: Value, order: Order) -> Value:
    sizes = sizes_of(e, like)
    return empty_of(e, permuted(like.shaped, order), [sizes[axis] for axis in order])


def _transposed(e: Emitter, tensor: Value, order: Order) -> Value:
    maps = [AffineMap.identity(len(order)), AffineMap.of_dims(len(order), order)]
    return compute(e, [tensor], _empty(e, tensor, order), lambda x, _: x, maps)


def _inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


class _Turner:
    """Each old tensor first gets a turned copy, which its maker's replacement then stands for."""

    def __init__(self, orders: Orders, weights: Collection[Value], costs: Costs):
        self.orders, self.weights, self.costs = orders, weights, costs
        self.turned: dict[Value, Value] = {}
        self.replaced: list[tuple[Operation, Sequence[Value]]] = []
        for value, order in orders.items():
            block = value.block
            assert block is not None
            e = Emitter.after(value.op) if value.op else Emitter(block, block.first)
            e.location = value.op.location if value.op else next(iter(value.users)).location
            self.turned[value] = _transposed(e, value, order)

    def _operand(self, e: Emitter, tensor: Value, order: Order) -> Value:
        if self.orders.get(tensor) == order:
            return self.turned[tensor]
        if not images.is_blank(tensor):
            return _transposed(e, tensor, order)
        made = _empty(e, tensor, order)
        if tensor.op and (fill := images.flexible(tensor.op)):
            made = compute(e, [], made, lambda _: bodies.fill_value(e, fill))
            assert made.op is not None
            stand_for(made.op, [fill.op])
        return made

    def rewrite(self, op: Operation) -> None:
        e = Emitter.before(op)
        made: Sequence[Value] = ()
        if view := images.flexible(op):
            made = self._structured(e, view)
        elif op.name in RESHAPES and (groups := regrouped(op, self.orders)):
            made = [self._reshape(e, op, groups)]
        elif images.sliced(op) and op.result in self.orders:
            made = [self._slice(e, op)]
        for old, new in zip(op.results, made):
            if old in self.orders:
                copy, self.turned[old] = self.turned[old], new
                copy.replace_uses(new)
                assert copy.op is not None
                copy.op.erase()
            else:
                old.replace_uses(new)
        if made:
            self.replaced.append((op, made))

    def _structured(self, e: Emitter, view: Structured) -> Sequence[Value]:
        orders = [self.orders.get(value) for value in (*view.inputs, *view.op.results)]
        if slides(view) and (order := orders[-1]):
            for operand, own in self._filters(view, permuted_map(view.maps[-1], order)).items():
                orders[operand] = own
        pairs = [
            (self._operand(e, value, order), permuted_map(map, order)) if order else (value, map)
            for value, map, order in zip(view.operands, view.maps, orders)
        ]
        inputs, outputs = pairs[: len(view.inputs)], pairs[len(view.inputs) :]
        if bodies.is_copy(view) and len(inputs) == 1:
            ((source, read),), ((target, written),) = inputs, outputs
            if read == written and source.type == target.type:
                return [source]
        return generic(
            e, inputs, outputs, view.iterators, lambda *x: inline(e, view.body, x), [view.op]
        )

    def _filters(self, view: Structured, result: AffineMap) -> dict[int, Order]:
        """They get the result's channels last too, unless they can be encoded or packed instead."""
        found, pair = {}, factors(view) or ()
        is_dense = not all(result.results[-1].dims <= factor.loops for factor in pair)
        for n, (value, map) in enumerate(zip(view.inputs, view.maps)):
            if value in self.orders or not is_array(value) or map.positions is None:
                continue
            stays = is_dense and (value in self.weights or self.costs.packs_filter(view, n))
            if result.results[-1] in map.results[:-1] and not stays:
                loops = map.positions
                found[n] = tuple(sorted(range(len(loops)), key=lambda a: loops[a] in result.dims))
        return found

    def _reshape(self, e: Emitter, op: Operation, groups: list[list[int]]) -> Value:
        source, order = self.turned[op["src"]], self.orders[op.result]
        if op.name == "tensor.collapse_shape":
            return shapes.collapse(e, source, groups)
        sizes = mixed(op, "output_shape")
        shape = op.result.shaped.shape
        given = (x if isinstance(x, int) else e.val(x) for x in (sizes[axis] for axis in order))
        kept = [e.like(x) if shape[axis] is None else x for x, axis in zip(given, order)]
        return shapes.expand(e, source, groups, kept)

    def _slice(self, e: Emitter, op: Operation) -> Value:
        order, cut = self.orders[op.result], views.Slice.of(op)
        parts = ([each[axis] for axis in order] for each in (cut.offsets, cut.sizes, cut.strides))
        groups, attributes = views.Slice(*parts).encode()
        tensors = [self._operand(e, tensor, order) for tensor in images.sliced(op)[1:]]
        type = permuted(op.result.shaped, order)
        return e.op(op.name, [*tensors, *groups], [type], attributes).result

    def turn_back(self) -> None:
        """For the ops that still need an old tensor."""
        for op, made in reversed(self.replaced):
            e = Emitter.after(op)
            for old, new in zip(op.results, made):
                if old in self.orders and old.users:
                    old.replace_uses(_transposed(e, new, _inverse(self.orders[old])))
            op.erase()
