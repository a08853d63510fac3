"""Running out of memory while compiling, which copies constants to fold, pack and store them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tilewright.dialects.global_values import INITIALIZER
from tilewright.errors import Error
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import DenseElements, DenseResource, can_be_dense
from tilewright.ir.dtypes import byte_size


@contextmanager
def naming_a_constant(module: Callable[[], Operation], functions: Sequence[str]) -> Iterator[None]:
    """A MemoryError becomes an error at the largest constant that these functions reach."""
    try:
        yield
    except MemoryError:
        if not (found := list(_constants(module(), functions))):
            raise
        size, op = max(found, key=lambda pair: pair[0])
        message = f"out of memory while compiling; the largest constant is here, with {size} bytes"
        raise Error(message, op.location.place, op.location.notes) from None


def _constants(module: Operation, functions: Sequence[str]) -> Iterator[tuple[int, Operation]]:
    table, seen = symbols.symbol_table(module), set(functions)
    pending = [table[name] for name in functions]
    pending += [op for op in module.children() if op.name == INITIALIZER]
    while pending:
        for op in pending.pop().walk():
            for value in op.attributes.values():
                if isinstance(value, DenseElements | DenseResource) and can_be_dense(value.type):
                    yield (value.type.count or 0) * byte_size(value.type.element), op
            for reference in symbols.references_of(op):
                if reference.name in table and reference.name not in seen:
                    seen.add(reference.name)
                    pending.append(table[reference.name])
