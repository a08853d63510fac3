"""Multiplies a batch norm into the bound weights of the product before it.

    y = (sum(x * w[c]) - mean[c]) * k[c] + beta[c]      ->      y = sum(x * w'[c]) + b[c]

That changes only the last bits of a sum, which are open anyway.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.affine import AffineMap, Const, Dim
from tilewright.build import bodies
from tilewright.build.contractions import factors, reuses_factors
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.build.tensors import empty
from tilewright.build.values import Val
from tilewright.dialects.structured import VIEWS, Structured
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import FloatAttr
from tilewright.ir.types import F32, F64
from tilewright.passes.fuse import common
from tilewright.passes.weights.fixed import Fixed, Origin
from tilewright.passes.weights.splitting import fixed_values, replace_value

_SCALINGS, _SHIFTS = ("arith.mulf", "arith.divf"), ("arith.addf", "arith.subf")


def fold_scales(op: Operation, fixed: Fixed) -> None:
    """If `op` is such a product."""
    view = VIEWS[op.name](op)
    if (weight := _weight(view, fixed)) is None or list(op.result.users.values()) != [1]:
        return
    (user,) = op.result.users
    follower = common.maker(user.results[0], op.block) if user.results else None
    if (
        follower is None
        or not bodies.is_elementwise(follower)
        or not bodies.is_plain(follower.body)
    ):
        return
    operand = follower.operands.index(op.result)
    if not follower.maps[operand].is_permutation:
        return
    # For each of the weight's axes that the result has too, the follower's loop.
    loops = dict(zip(view.maps[-1].positions or (), follower.maps[operand].positions or ()))
    axes = {a: loops[d] for a, d in enumerate(view.maps[weight].positions or ()) if d in loops}
    if chain := _Chain.of(follower, operand, list(axes.values()), fixed):
        chain.fold(view, weight, list(axes), fixed)


def _weight(view: Structured, fixed: Fixed) -> int | None:
    """The factor that is a parameter, in a sum of wide floats that starts from zero."""
    if not reuses_factors(view) or view.elements[-1] not in (F32, F64):
        return None
    start = common.maker(view.outputs[0], view.outputs[0].block)
    if start is None or not bodies.is_fill(start) or view.maps[-1].positions is None:
        return None
    value = start.body.terminator.operands[0]
    zero = (start.inputs[0] if value.owner is start.body else value).made_by("arith.constant")
    if not zero or not isinstance(number := zero.attributes["value"], FloatAttr) or number.value:
        return None
    for factor in factors(view) or ():
        tensor, map = view.inputs[factor.operand], view.maps[factor.operand]
        is_plain = factor.value.op is None and map.positions is not None
        if is_plain and fixed.origins.get(tensor) is Origin.PARAMETERS and len(tensor.users) == 1:
            return factor.operand
    return None


@dataclass(frozen=True)
class _Chain:
    """The ops that scale and shift a sum, by fixed values that vary only along `loops`."""

    view: Structured
    operand: int
    loops: Sequence[int]
    ops: Sequence[Operation]
    inputs: Sequence[int]

    @staticmethod
    def of(view: Structured, operand: int, loops: Sequence[int], fixed: Fixed) -> _Chain | None:
        reads, value = fixed_values(view, fixed), view.body.arguments[operand]
        ops, inputs = list[Operation](), set[int]()
        while list(value.users.values()) == [1]:
            (op,) = value.users
            if op.name not in (*_SCALINGS, *_SHIFTS):
                break
            other = op.operands[op.operands[0] is value]
            is_linear = op.operands[0] is value or op.name in ("arith.addf", "arith.mulf")
            if not is_linear or other not in reads:
                break
            if not all(view.maps[n].dims <= set(loops) for n in reads[other]):
                break
            ops.append(op)
            inputs |= reads[other]
            value = op.result
        names = {op.name for op in ops}
        is_a_norm = len(ops) > 2 or (len(ops) == 2 and ops[0].name in _SCALINGS)
        if not (is_a_norm and inputs and names & set(_SCALINGS) and names & set(_SHIFTS)):
            return None
        return _Chain(view, operand, loops, ops, sorted(inputs))

    def _applied(self, e: Emitter, start: float, names: Sequence[str]) -> Value:
        """For each point of the loops, what those ops that have these names make of a number."""
        view, element = self.view, self.ops[0].result.type
        places = (
            Dim(self.loops.index(d)) if d in self.loops else Const(0) for d in range(view.num_loops)
        )
        inner = AffineMap(len(self.loops), tuple(places))

        def body(*x: Val) -> Val:
            copies: dict[Any, Any] = {
                view.body.arguments[n]: v.value for n, v in zip(self.inputs, x)
            }
            copies[view.body.arguments[self.operand]] = value = e.constant(start, element)
            for op in bodies.dependencies(self.ops[-1].result, view.body)[0]:
                if op not in self.ops:
                    e.insert(op.clone(copies))
                    continue
                value = e.insert(op.clone(copies)).result if op.name in names else value
                copies[op.result] = value
            return e.val(value)

        sizes = [view.bounds()[loop] or 0 for loop in self.loops]
        maps = [view.maps[n].compose(inner) for n in self.inputs]
        maps.append(AffineMap.identity(len(sizes)))
        return compute(
            e, [view.inputs[n] for n in self.inputs], empty(e, element, sizes), body, maps
        )

    def fold(self, product: Structured, weight: int, axes: Sequence[int], fixed: Fixed) -> None:
        """The product moves down to the follower, where all that these need is defined."""
        e, old, anchor = Emitter.before(self.view.op), product.inputs[weight], self.view.op.previous
        scale, shift = self._applied(e, 1, _SCALINGS), self._applied(e, 0, (*_SCALINGS, *_SHIFTS))
        whole = AffineMap.identity(old.shaped.rank)
        maps = [whole, AffineMap.of_dims(old.shaped.rank, axes), whole]
        output = empty(e, old.shaped.element, e.sizes(old))
        scaled = compute(e, [old, scale], output, lambda w, k, _: w * k, maps)
        for op in self.view.op.inserted_since(anchor):
            fixed.add(op)
        e.insert(product.op).set_operands([scaled if v is old else v for v in product.op.operands])
        sums = self.view.body.arguments[self.operand]
        pair = shift, AffineMap.of_dims(self.view.num_loops, self.loops)
        replace_value(self.view, self.ops[-1].result, frozenset(self.inputs), pair, added_to=sums)
