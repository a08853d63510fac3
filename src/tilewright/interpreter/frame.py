"""Running blocks: the values of one function call, and the state of one whole run."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import GeneratorType
from typing import Any

import numpy as np

from tilewright.dialects.bufferization import lent_buffer
from tilewright.dialects.tilewright import model_lines
from tilewright.errors import Note, UnsupportedError
from tilewright.interpreter.faults import fault
from tilewright.interpreter.memory import MemRef
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.dtypes import Array
from tilewright.ir.types import Type
from tilewright.runtime.executable import KernelTime

Handler = Callable[["Frame", Operation], Any]
"""Gives the op's one result, a list of any number of results, or None.

One that runs a region or a function is a generator (see `Steps`) and returns the same.
"""


@dataclass(frozen=True)
class Meaning:
    handler: Handler
    on_grids: bool  # each scalar may be an array instead, with an element for each point of a grid


MEANINGS: dict[str, Meaning] = {}


MAX_CALL_DEPTH = 10_000
TOO_DEEP = "cannot go on: the recursion is too deep"

Steps = Generator[tuple[Operation, "Steps"], list[Any], list[Any]]
"""Code under way. It yields each call that it makes, and is sent the results.

Calls thus pile up in a list and not on Python's stack, whose depth is not ours to set.
"""

Wanted = tuple[Value, ...] | None
"""Values to give in place of a terminator's operands. Arithmetic they don't need is skipped."""


@dataclass(frozen=True, slots=True)
class Jump:
    """What a branch gives."""

    target: Block
    arguments: list[Any]


@dataclass(frozen=True, slots=True)
class _Step:
    op: Operation
    handler: Handler
    last_uses: list[Value]  # dropped after the op, so that a long program holds few tensors


@dataclass
class Run:
    """What all the frames of one call from outside share."""

    globals: dict[Operation, MemRef]
    threads: int
    failures: list[Note] = field(default_factory=list)
    times: dict[Operation, KernelTime] = field(default_factory=dict)
    _steps: dict[tuple[Block, Wanted], list[_Step]] = field(default_factory=dict)

    def steps_of(self, block: Block, wanted: Wanted) -> list[_Step]:
        if (block, wanted) not in self._steps:
            self._steps[block, wanted] = _plan(block, wanted)
        return self._steps[block, wanted]

    @contextmanager
    def timing(self, op: Operation, plan: str, work: int, name: str = "") -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        old = self.times.get(op) or KernelTime(
            name or op.name, op.location.place, plan, 0, 0.0, 0, None, model_lines(op)
        )
        self.times[op] = replace(
            old, launches=old.launches + 1, seconds=old.seconds + seconds, work=old.work + work
        )


def _plan(block: Block, wanted: Wanted) -> list[_Step]:
    ops, steps, seen = list(block), [], set(wanted or ())
    if block.region is not None and len(block.region.blocks) > 1:  # other blocks may use any value
        seen.update(result for op in ops for result in op.results)
    if wanted is not None:
        steps.append(_Step(ops.pop(), lambda frame, _: frame.all(wanted), []))
    for op in reversed(ops):
        if wanted is not None and op.has(Trait.ELEMENTWISE) and op.result not in seen:
            continue
        if op.name not in MEANINGS:
            raise op.error("cannot be run by the interpreter", UnsupportedError)
        touched = {*op.operands, *op.results, *(op.captures() if op.regions else ())}
        if op.name == "bufferization.materialize_in_destination" and (maker := lent_buffer(op)):
            touched.update(maker.operands)
        last_uses = [value for value in touched - seen if value.op and value.block is block]
        steps.append(_Step(op, MEANINGS[op.name].handler, last_uses))
        seen |= touched
    return steps[::-1]


class Frame:
    """The values of one function call.

    A scalar is an array of rank 0, a memref is a `MemRef`, and arrays are never written to once
    they stand for a value. In the body of a structured op a scalar may cover a whole grid.
    """

    def __init__(self, run: Run):
        self.run = run
        self.values: dict[Value, Any] = {}
        self.counters: dict[Operation, Sequence[Any]] = {}  # the loops of each op under way

    def __getitem__(self, value: Value) -> Any:
        return self.values[value]

    def all(self, values: Iterable[Value]) -> list[Any]:
        return [self.values[value] for value in values]

    def integers(self, items: Iterable[Value | int]) -> list[int]:
        return [item if isinstance(item, int) else int(self.values[item]) for item in items]

    def array(self, op: Operation, value: Value) -> Array:
        """A tensor, or the elements of a memref in place."""
        found = self.values[value]
        array: Array = found.elements(op) if isinstance(found, MemRef) else found
        return array

    def apply(
        self,
        at: Operation,
        name: str,
        operands: Sequence[tuple[Type, Any]],
        type: Type,
        attributes: Mapping[str, Any] | None = None,
    ) -> Any:
        """What an op of this name would give in the place of `at`, for these typed arrays."""
        values = [Value(operand_type, None, 0) for operand_type, _ in operands]
        frame = Frame(self.run)
        frame.values.update((value, np.asarray(x)) for value, (_, x) in zip(values, operands))
        twin = Operation(name, values, [type], attributes, location=at.location)
        return MEANINGS[name].handler(frame, twin)

    def combine(self, at: Operation, name: str, type: Type, lhs: Any, rhs: Any) -> Any:
        return self.apply(at, name, [(type, lhs), (type, rhs)], type)

    def enter(self, block: Block, arguments: Iterable[Any] = (), wanted: Wanted = None) -> Steps:
        """Run a block and those that it branches to. A last terminator gives its operands."""
        steps = self._run(block, arguments, wanted)
        return self._follow(steps) if block.last and block.last.successors else steps

    def _follow(self, steps: Steps) -> Steps:
        while (given := (yield from steps)) and isinstance(given[0], Jump):
            steps = self._run(given[0].target, given[0].arguments, None)
        return given

    def _run(self, block: Block, arguments: Iterable[Any], wanted: Wanted) -> Steps:
        values, results = self.values, list[Any]()
        values.update(zip(block.arguments, arguments))
        for step in self.run.steps_of(block, wanted):
            op = step.op
            try:
                given = step.handler(self, op)
                if type(given) is GeneratorType:
                    given = yield from given
            except MemoryError:
                raise fault(op, "cannot allocate the memory that it needs") from None
            except OverflowError:
                raise fault(op, "reaches an address or a size beyond 64 bits") from None
            except RecursionError:
                raise fault(op, TOO_DEEP) from None
            except UnsupportedError as error:
                if error.place:
                    raise
                raise op.error(f"cannot be run: {error.message}", UnsupportedError) from None
            results = given if type(given) is list else [] if given is None else [given]
            values.update(zip(op.results, results))
            for value in step.last_uses:
                del values[value]
        return results

    def evaluate(self, block: Block, arguments: Iterable[Any], wanted: Wanted = None) -> list[Any]:
        """Run a block to its end, with every call that it makes."""
        stack, results = [self.enter(block, arguments, wanted)], None
        while True:
            try:
                call, callee = next(stack[-1]) if results is None else stack[-1].send(results)
            except StopIteration as end:
                stack.pop()
                results = list(end.value)
                if not stack:
                    return results
            else:
                if len(stack) > MAX_CALL_DEPTH:
                    raise fault(call, TOO_DEEP)
                stack.append(callee)
                results = None
