"""The body of a structured op at one point of its loops: reading, computing and writing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tilewright.backends.cuda.kernels.operands import Array, Axis, Point, indices_at
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.indices import affine_value
from tilewright.build.values import Index, Val, Var, known
from tilewright.dialects.indexing import Reach
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Block, Value
from tilewright.kernels.nest import Loop, Nest
from tilewright.kernels.outputs import Traversal
from tilewright.passes.guards import within

Held = Sequence[Var | None]
"""For each output, its element if that stays in a register while the inner loops run."""


class Elements:
    """`outer` are the independent loops, in the order of the first output. `inner` are the rest.

    Some independent loops may be `rows`: the caller counts those, and `outer` leaves them out.
    """

    def __init__(
        self,
        e: Emitter,
        nest: Nest,
        initial: Sequence[Value | None],
        rows: Sequence[int] = (),
    ):
        self.e, self.nest, self.view = e, nest, nest.view
        self.initial = [None if value is None else e.val(value) for value in initial]
        view, self.first_output, order = nest.view, len(nest.view.inputs), Traversal.of(nest, rows)
        self.rows = [nest.loops[d] for d in rows]
        self.outer, self.inner = Axis.of(e, order.outer), order.inner
        self.registers, self.is_linear = order.registers, order.is_linear
        self.arrays = {
            operand: Array.of(nest, operand, [*self.rows, *self.outer.loops, *self.inner])
            for operand, value in enumerate(view.operands)
            if is_array(value)
        }

    @staticmethod
    def sketch(view: Structured, rows: Sequence[int] = ()) -> Elements:
        """For planning. It adds nothing to the program."""
        return Elements(Emitter(Block()), Nest.sketch(view), [None] * len(view.outputs), rows)

    @property
    def inputs(self) -> dict[int, Array]:
        """The arrays that the body reads and does not write."""
        arguments = self.view.body.arguments[: self.first_output]
        return {
            n: array
            for n, array in self.arrays.items()
            if n < len(arguments) and arguments[n].users
        }

    def compute(
        self, point: Point, lanes: int | None = None, given: Mapping[int, Val] = {}
    ) -> None:
        """All the work for the outputs at a point of the outer loops, or for a vector of them.

        The elements of some inputs may be `given`.
        """
        held = self.start(point, lanes)
        for inner in self._inner_loops(self.inner, [x for x in held if x is not None]):
            self.step(point | inner, held, lanes, given)
        self.finish(point, held)

    def start(self, point: Point, lanes: int | None = None) -> Held:
        def first(output: int) -> Var:
            value, operand = self.initial[output], self.first_output + output
            if value is None and bodies.overwrites(self.view, output):
                value = self.e.const(0, self.view.elements[operand])
            value = self.read(operand, point, lanes) if value is None else value
            return self.e.var(self.e.splat(value, lanes))

        return [first(output) if held else None for output, held in enumerate(self.registers)]

    def step(
        self, point: Point, held: Held, lanes: int | None = None, given: Mapping[int, Val] = {}
    ) -> None:
        """The body, once."""
        e, view = self.e, self.view
        ready = {**given, **{n: x for n, x in enumerate(held, self.first_output) if x is not None}}
        arguments = [
            ready[n] if n in ready else self.read(n, point, lanes) if argument.users else None
            for n, argument in enumerate(view.body.arguments)
        ]
        indices = indices_at(point, view.num_loops)
        if lanes and bodies.uses_indices(view.body):
            indices[self.outer.inner.number] += e.iota(lanes)
        results = bodies.evaluate(e, view.body, arguments, indices)
        for operand, (result, variable) in enumerate(zip(results, held), self.first_output):
            if variable is None:
                self.arrays[operand].store(e.splat(result, lanes), self._at(operand, point))
            else:
                variable.set(result)

    def finish(self, point: Point, held: Held) -> None:
        for operand, variable in enumerate(held, self.first_output):
            if variable is not None:
                self.arrays[operand].store(variable, self._at(operand, point))

    def read(self, operand: int, point: Point, lanes: int | None = None) -> Val:
        if operand not in self.arrays:
            return self.e.val(self.view.operands[operand])
        array = self.arrays[operand]
        moves = not known(array.strides[self.outer.inner], 0)
        return array.load(self._at(operand, point), lanes if moves else None)

    def _inner_loops(self, loops: Sequence[Loop], carry: Sequence[Var]) -> Iterator[Point]:
        if not loops:
            yield {}
            return
        with self.e.loop(0, loops[0].size, 1, carry) as counter:
            for rest in self._inner_loops(loops[1:], carry):
                yield {loops[0]: counter, **rest}

    def _at(self, operand: int, point: Point) -> Index:
        """An axis whose index is not linear has no stride, and is checked here."""
        e, view, at = self.e, self.view, self.arrays[operand].at(point)
        for rule in () if self.is_linear else view.size_rules():
            if isinstance(rule, Reach) and rule.index is None and rule.axis.operand == operand:
                array, axis = self.nest.arrays[operand], rule.axis.position
                assert array is not None
                indices = indices_at(point, view.num_loops)
                index = affine_value(e, view.maps[operand].results[axis], indices)
                e.require(within(index, array.sizes[axis]), rule.message, index, array.sizes[axis])
                at += index * array.strides[axis]
        return at
