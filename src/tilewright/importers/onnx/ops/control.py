"""If, Loop and Scan, and sequences whose length is known while compiling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.build import gathers, shapes
from tilewright.build.shapes import replaced
from tilewright.build.tensors import cast, empty, empty_of
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import BOOL, INT64
from tilewright.importers.onnx.ops.shapes import pieces, require_equal, sizes_in
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor, is_number, type_of
from tilewright.ir import Block, Value
from tilewright.ir.types import I1, INDEX, TensorType

Open = list[Size | None]
"""A shape, with None for each size that the path through the code decides."""


def _tensors(found: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(each, Tensor) for each in found):
        raise UnsupportedError("a sequence cannot leave a branch or be carried through a loop")
    return list(found)


def _agreed(a: Sequence[Size | None], b: Sequence[Size]) -> Open:
    if len(a) != len(b):
        raise UnsupportedError(f"a result has rank {len(a)} on one path and {len(b)} on another")
    return [x if x == y else None for x, y in zip(a, b)]


def _type(shape: Open, like: Tensor) -> TensorType:
    return type_of(shape, like.dtype)  # type: ignore[arg-type]


def _arrived(n: Node, value: Value, shape: Open, like: Tensor) -> Tensor:
    sizes = [
        n.scope.unknown(own) if size is None else size for size, own in zip(shape, n.e.sizes(value))
    ]
    return n.result(value, sizes, like.dtype)


def _is_only(kind: str, graph: Any) -> bool:
    return [node.op_type for node in graph.node if node.op_type != "Constant"] == [kind]


@lowers("If")
def _if(n: Node, condition: Tensor, then_branch: Any, else_branch: Any) -> tuple[Any, ...]:
    if is_number(holds := condition.only()):
        return tuple(n.run(then_branch if holds else else_branch, []))
    if _is_only("Squeeze", then_branch) and _is_only("Identity", else_branch):
        # PyTorch's `squeeze(axis)` for a dynamic size, which would leave the rank open.
        n.e.require(holds, "the model squeezes an axis, whose size must be 1")
        return tuple(n.run(then_branch, []))
    blocks, found, values = [Block(), Block()], [], []
    for block, graph in zip(blocks, (then_branch, else_branch)):
        with n.scope.inside(block):
            found.append(_tensors(n.run(graph, [])))
            values.append([x.value for x in found[-1]])
    agreed = [_agreed(a.shape, b.shape) for a, b in zip(*found, strict=True)]
    types = list(map(_type, agreed, found[0]))
    for block, own in zip(blocks, values):
        with n.e.inside(block):
            n.e.op("scf.yield", [[cast(n.e, *pair) for pair in zip(own, types)]])
    results = n.e.op("scf.if", [holds.value], types, bodies=blocks).results
    return tuple(_arrived(n, *each) for each in zip(results, agreed, found[0]))


Step = Callable[..., tuple[Val | None, Sequence[Tensor], Sequence[Tensor]]]
"""From the trip's number and what is carried: whether to go on, the same anew, and new rows."""


def loop(
    n: Node, trips: Size | None, goes: Val | None, carried: Sequence[Tensor], step: Step
) -> list[Tensor]:
    """What is carried at the end, and then each kind of row, stacked.

    The body is built again with a size left open, for as long as it turns out to change one.
    """
    e, scope = n.e, n.scope
    open_shapes: list[Open] = [list(x.shape) for x in _tensors(carried)]
    limit = None if trips is None else scope.index(trips)
    while True:
        types = list(map(_type, open_shapes, carried))
        body = Block([INDEX, I1, *types])
        number = e.val(body.arguments[0])
        with scope.inside(body, number):
            given = (_arrived(n, *each) for each in zip(body.arguments[2:], open_shapes, carried))
            goes_on, new, rows = step(Tensor.listing(scope, scope.unknown(number), INT64), *given)
            agreed = [
                _agreed(old, x.shape) for old, x in zip(open_shapes, _tensors(new), strict=True)
            ]
            if agreed == open_shapes:
                stacks = [
                    body.add_argument(_type([None, *row.shape], row)) for row in _tensors(rows)
                ]
                values = [cast(e, x.value, type) for x, type in zip(new, types)]
                values += [_appended(n, stack, number, row) for stack, row in zip(stacks, rows)]
                e.op(
                    "scf.yield",
                    [
                        (number + 1).value,
                        e.like(1 if goes_on is None else goes_on, I1).value,
                        values,
                    ],
                )
                break
        open_shapes = agreed
    all_types = [argument.type for argument in body.arguments]
    with e.inside(Block(all_types)) as test:
        number, holds = map(e.val, test.arguments[:2])
        e.op(
            "scf.condition",
            [(holds if limit is None else holds & (number < limit)).value, test.arguments],
        )
    first = [e.constant(0), e.like(1 if goes is None else goes, I1).value]
    first += [cast(e, x.value, type) for x, type in zip(carried, types)]
    first += [empty_of(e, stack.shaped, [0] * stack.shaped.rank) for stack in stacks]
    count, _, *results = e.op("scf.while", [first], all_types, bodies=[test, body]).results
    is_counted = trips is not None and goes is None and goes_on is None
    length = (
        scope.maximum(trips, 0) if is_counted and trips is not None else scope.unknown(e.val(count))
    )
    found = [_arrived(n, *each) for each in zip(results, open_shapes, carried)]
    for stack, row in zip(results[len(carried) :], rows):
        sizes = [scope.index(length), *e.sizes(stack)[1:]]
        filled = shapes.extract(e, stack, [0] * len(sizes), sizes)
        found.append(
            _arrived(
                n, filled, [length, *(s if isinstance(s, int) else None for s in row.shape)], row
            )
        )
    return found


def _appended(n: Node, stack: Value, number: Val, row: Tensor) -> Value:
    """The stack doubles when it is full."""
    e, sizes = n.e, n.sizes(row.shape)
    grown, zeros = e.var(e.val(stack)), [0] * (1 + row.rank)
    for _ in e.when(number.eq(e.sizes(stack)[0]), [grown]):
        larger = e.var(e.val(empty(e, stack.shaped.element, [number * 2 + 8, *sizes])))
        for _ in e.when(number > 0, [larger]):
            larger.set(e.val(shapes.insert(e, stack, larger.value, zeros)))
        grown.set(larger)
    single = n.reshape(row, [1, *row.shape]).value
    return shapes.insert(e, single, grown.value, replaced(zeros, 0, number))


def repeat(
    n: Node, count: Size, carried: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """A loop of `count` trips, whose `step` gives what is carried and then any rows."""

    def split(*given: Tensor) -> Any:
        found = step(*given)
        return None, found[: len(carried)], found[len(carried) :]

    return loop(n, count, None, carried, split)


@lowers("Loop")
def _loop(
    n: Node, trips: Tensor | None, goes: Tensor | None, *carried: Tensor, body: Any
) -> tuple[Tensor, ...]:
    """With no condition among its inputs, that of its body is not looked at."""
    carried = tuple(each for each in carried if each is not None)

    def step(number: Tensor, *given: Tensor) -> Any:
        goes_on, *found = n.run(body, [number, Tensor.listing(n.scope, True, BOOL), *given])
        return goes and goes_on.scalar(), found[: len(carried)], found[len(carried) :]

    limit, starts = trips.only() if trips else None, goes.scalar() if goes else None
    return tuple(loop(n, limit, starts, carried, step))


@lowers("Scan")
def _scan(
    n: Node, *inputs: Tensor, body: Any, num_scan_inputs: int, **settings: Sequence[int]
) -> tuple[Tensor, ...]:
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]

    def setting(name: str, k: int) -> int:
        return settings[f"scan_{name}"][k] if f"scan_{name}" in settings else 0

    axes = [x.axis(setting("input_axes", k)) for k, x in enumerate(scanned)]
    length = scanned[0].shape[axes[0]]
    for x, axis in zip(scanned, axes):
        require_equal(n, length, x.shape[axis], "its inputs have lengths {} and {}")

    def step(number: Tensor, *given: Tensor) -> list[Tensor]:
        times = number, n.op("Sub", length - 1, number)
        rows = [
            n.op("Gather", x, times[setting("input_directions", k)], axis=axes[k])
            for k, x in enumerate(scanned)
        ]
        return n.run(body, [*given, *rows])

    found = repeat(n, length, state, step)
    for k, x in enumerate(found[len(state) :]):
        x = n.like(x, gathers.flip(n.e, x.value, [0])) if setting("output_directions", k) else x
        order = list(range(1, x.rank))
        order.insert(x.axis(setting("output_axes", k)), 0)
        found[len(state) + k] = n.op("Transpose", x, perm=order)
    return tuple(found)


# Sequences are Python's lists


def _position(given: Tensor | None, default: int) -> int:
    return default if given is None else int(given.fixed("a position in a sequence")[0])


@lowers("SequenceInsert")
def _insert(_: Node, sequence: list[Tensor], x: Tensor, at: Tensor | None) -> list[Tensor]:
    place = _position(at, len(sequence))
    return [*sequence[:place], x, *sequence[place:]]


@lowers("SequenceErase")
def _erase(_: Node, sequence: list[Tensor], at: Tensor | None) -> list[Tensor]:
    return replaced(sequence, range(len(sequence))[_position(at, -1)])


lowers("Optional OptionalGetElement")(lambda _, x, **__: x)  # an empty one is None
lowers("OptionalHasElement")(lambda n, x: Tensor.listing(n.scope, x is not None, BOOL))
lowers("SequenceEmpty")(lambda _, **__: [])
lowers("SequenceConstruct")(lambda _, *tensors: list(tensors))
lowers("SequenceAt")(lambda _, sequence, at: sequence[_position(at, 0)])
lowers("SequenceLength")(lambda n, sequence: Tensor.listing(n.scope, len(sequence), INT64))


@lowers("ConcatFromSequence")
def _joined(n: Node, sequence: list[Tensor], axis: int, new_axis: int = 0) -> Any:
    return n.op(
        "Concat", *(n.op("Unsqueeze", x, [axis]) if new_axis else x for x in sequence), axis=axis
    )


@lowers("SplitToSequence")
def _split(
    n: Node, x: Tensor, split: Tensor | None, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = x.axis(axis)
    if split is not None and split.rank:
        return pieces(n, x, axis, sizes_in(n, split))
    if not isinstance(size := x.shape[axis], int):
        raise UnsupportedError("the length of a sequence must be fixed")
    most = split.fixed("the size of its pieces")[0] if split else 1
    found = pieces(n, x, axis, [min(most, size - start) for start in range(0, size, most)])
    return (
        found if split or keepdims else [n.reshape(each, replaced(x.shape, axis)) for each in found]
    )
