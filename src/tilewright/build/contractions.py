"""Telling that a structured op is `out += f(a, ...) * g(b, ...)`, and computing `f` and `g`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Trait, Value
from tilewright.ir.types import Type

_PRODUCTS = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}


@dataclass(frozen=True)
class Factor:
    """One side of the product: an elementwise expression of some array operands."""

    operands: tuple[int, ...]  # first the one that moves with the most loops
    value: Value
    loops: frozenset[int]  # that it moves with

    @property
    def operand(self) -> int:
        return self.operands[0]

    def converter(self, e: Emitter, view: Structured) -> Callable[..., Val] | None:
        """What makes the factor of one element of each operand; None if it is that element."""

        def convert(*elements: Val) -> Val:
            scalars = [None if is_array(value) else e.val(value) for value in view.operands]
            for operand, element in zip(self.operands, elements, strict=True):
                scalars[operand] = element
            return bodies.evaluate(e, view.body, scalars, only=self.value)[0]

        return None if self.value.op is None else convert


def factors(view: Structured) -> tuple[Factor, Factor] | None:
    update = bodies.update_of(view, 0) if len(view.outputs) == 1 else None
    product = update and update.term.made_by(_PRODUCTS.get(update.op.name, ""))
    is_plain = all(
        op.has(Trait.ELEMENTWISE | Trait.CONSTANT) for op in view.body.without_terminator()
    )
    if not product or not is_plain or not bodies.is_lanewise(view.body):
        return None
    found = []
    for value in product.operands:
        arguments = bodies.dependencies(value, view.body)[1]
        arrays = sorted(x.index for x in arguments if is_array(view.operands[x.index]))
        if not arrays:
            return None
        arrays.sort(key=lambda operand: -len(view.maps[operand].dims))
        loops = frozenset(loop for operand in arrays for loop in view.maps[operand].dims)
        found.append(Factor(tuple(arrays), value, loops))
    return found[0], found[1]


def reuses_factors(view: Structured) -> bool:
    """Whether the op is a product in which an element of a factor serves several sums."""
    if not view.outputs or len(kept := view.maps[-1].dims) == view.num_loops:
        return False
    return any(kept - factor.loops for factor in factors(view) or ())


def slides(view: Structured) -> bool:
    """Whether the op combines the elements of a window for each result, as pooling does."""
    if len(view.outputs) != 1 or is_attention(view.op) or view.maps[-1].positions is None:
        return False
    kept = view.maps[-1].dims
    if not any(x.dims & kept and x.dims - kept for map in view.maps for x in map.results):
        return False
    is_linear = all(map.linear() is not None for map in view.maps)
    return is_linear and bodies.is_plain(view.body) and not bodies.uses_indices(view.body)


def takes_an_epilogue(view: Structured) -> bool:
    return not is_attention(view.op) and (reuses_factors(view) or slides(view))


def stored_as(factor: Factor) -> Type | None:
    """The type of the factor's one array, if it does nothing but widen that."""
    value = factor.value
    while op := value.made_by("arith.extsi", "arith.extui", "arith.extf"):
        value = op.operands[0]
    return None if value.op else value.type
