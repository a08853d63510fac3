"""Sees a run of reshapes as one: the axes before and after it are made of the same factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.build.emitter import Emitter
from tilewright.build.tensors import size_of
from tilewright.build.values import Index, equal, product
from tilewright.dialects import views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.structured import VIEWS
from tilewright.ir import Operation, Value
from tilewright.text.format import mixed

RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")


@dataclass(frozen=True, eq=False)
class Factor:
    """A run of elements that no reshape of a chain cuts. Its size is that of a tensor's axis."""

    size: int | None
    tensor: Value | None = None
    axis: int = 0

    def value(self, e: Emitter) -> Index:
        if self.size is not None:
            return self.size
        assert self.tensor is not None
        return size_of(e, self.tensor, self.axis)


Axes = list[list[Factor]]  # an axis of size 1 has no factors
_Sides = tuple[list[Factor], list[Factor]]


@dataclass(frozen=True)
class Chain:
    """A tensor as a reshape of `root`. The axes of both are runs of the same factors."""

    root: Value
    before: Axes
    after: Axes
    is_private: bool = True  # whether nothing else uses the root or any step of the way
    assumed: tuple[_Sides, ...] = ()  # factors with equal products, unless the tensor is empty

    @staticmethod
    def of(value: Value) -> Chain:
        if op := value.made_by(*RESHAPES):
            inner, groups = Chain.of(op["src"]), views.reassociation(op)
            private = inner.is_private and len(op["src"].users) == 1
            if op.name == "tensor.collapse_shape":
                merged = [[f for axis in group for f in inner.after[axis]] for group in groups]
                return replace(inner, after=merged, is_private=private)
            is_empty = 0 in op.result.shaped.shape or 0 in inner.root.shaped.shape
            if not is_empty and (expanded := inner._expanded(op, groups, private)):
                return expanded
        axes = _axes_of(value)
        return Chain(value, axes, axes)

    def _expanded(self, op: Operation, groups: list[list[int]], private: bool) -> Chain | None:
        wanted, pieces, assumed = _axes_of(op.result), dict[Factor, list[Factor]](), self.assumed
        for axis, group in zip(self.after, groups):
            whole = axis, [factor for each in group for factor in wanted[each]]
            rest = _without_common_ends(whole, pieces, mixed(op, "output_shape"))
            if not _refine(*rest, pieces):
                return None
            if any(rest) and any(f.size is None and f not in rest[0] for f in axis):
                assumed += (rest,)

        def cut(axes: Axes) -> Axes:
            return [[piece for factor in axis for piece in pieces[factor]] for axis in axes]

        return Chain(self.root, cut(self.before), cut(wanted), private, assumed)

    def guard(self, e: Emitter) -> None:
        """Goes before what relies on the chain: `a * b == a * c` leaves `c` open where `a` is 0."""
        for sides in self.assumed:
            old, new = (product(factor.value(e) for factor in side) for side in sides)
            message = "is not supported on an empty tensor whose axis of size {} is reshaped to {}"
            e.require(equal(old, new), message, old, new)


def reshapes_behind(value: Value) -> list[Operation]:
    """The run of reshapes that gives `value`, last first. It is far cheaper than a `Chain`."""
    steps = []
    while isinstance(op := value.owner, Operation) and op.name in RESHAPES:
        steps.append(op)
        value = op.operands[0]
    return steps


def root(tensor: Value) -> Value:
    """What it is a reshape of."""
    steps = reshapes_behind(tensor)
    return steps[-1]["src"] if steps else tensor


def _axes_of(tensor: Value) -> Axes:
    shape = tensor.shaped.shape
    return [[Factor(size, tensor, axis)] * (size != 1) for axis, size in enumerate(shape)]


def _without_common_ends(
    sides: _Sides, pieces: dict[Factor, list[Factor]], given: Sequence[Value | int]
) -> _Sides:
    """Pairs off the first and the last factors of both sides, while they are known to be equal."""
    have, want = map(list, sides)
    for end in (0, -1):
        while have and want and (len(have) > 1) == (len(want) > 1):
            a, b = have[end], want[end]
            if a.size != b.size or (b.size is None and not _is_size(given[b.axis], a)):
                break
            pieces |= {have.pop(end): [a], want.pop(end): [a]}
    return have, want


def _refine(have: list[Factor], want: list[Factor], pieces: dict[Factor, list[Factor]]) -> bool:
    """Cut two lists of factors with one product into the same pieces, if that can be done."""
    for coarse, fine in ((have, want), (want, have)):
        if len(coarse) == 1 and fine:
            pieces |= {coarse[0]: fine, **{factor: [factor] for factor in fine}}
            return True
    if any(factor.size is None for factor in (*have, *want)):
        return False
    pieces |= {factor: [] for factor in (*have, *want)}
    stacks = [[(f, f.size or 1) for f in reversed(side)] for side in (have, want)]
    while all(stacks):
        tops = [stack.pop() for stack in stacks]
        piece = Factor(size := min(rest for _, rest in tops))
        for stack, (factor, rest) in zip(stacks, tops):
            if rest % size:
                return False
            pieces[factor].append(piece)
            stack += [(factor, rest // size)] * (rest > size)
    return not any(stacks)


def _is_size(size: Value | int, factor: Factor) -> bool:
    """Whether `size` is known to be the size of a factor."""
    tensor, axis = factor.tensor, factor.axis
    assert tensor is not None
    while (op := tensor.op) is not None:
        if op.name in VIEWS:
            tensor = op.operands[len(op.operands) - len(op.results) + tensor.index]
        elif op.name == "tensor.empty":
            return op.operands[tensor.shaped.shape[:axis].count(None)] is size
        elif op.name == "tensor.expand_shape":
            return mixed(op, "output_shape")[axis] is size
        else:
            break
    dim = size.made_by("tensor.dim") if isinstance(size, Value) else None
    return dim is not None and dim["source"] is tensor and constant_integer(dim["index"]) == axis
