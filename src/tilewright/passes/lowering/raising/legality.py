"""Whether each statement of a nest may run all its trips, as one op, before the next starts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tilewright.ir.types import FloatType
from tilewright.passes.lowering.raising.reading import Access, Loop, Nest, Statement


def can_distribute(nest: Nest) -> bool:
    sources = [access.array.source for access in nest.accesses]
    if len({type(source.type) for source in sources if source}) != 1:
        return False  # no op takes both tensors and memrefs
    reads = {each: [nest.loads[x] for x in nest.loads_of(each)] for each in nest.statements}
    writes = {each: [access for access, _ in each.stores.values()] for each in nest.statements}
    for statement, loads in reads.items():
        if not _is_one_op(statement, loads) or any(_is_stale(nest, statement, x) for x in loads):
            return False
    for first, second in itertools.permutations(nest.statements, 2):
        shared = [loop for loop in first.loops if loop in second.loops]
        for store, other in itertools.product(writes[first], (*reads[second], *writes[second])):
            if store.array is other.array and not _meet_in_one_trip(store, other, shared):
                return False
    # The array of a carried scalar is then no larger than one of the program's own.
    walked = [_walked(access) for access in nest.accesses]
    return all(any(set(x.array.loops) <= loops for loops in walked) for x in nest.stores)


def _walked(access: Access) -> set[Loop | None]:
    """The loops that have an axis to themselves."""
    return {subscript.sole_loop for subscript in access.subscripts}


def _is_one_op(statement: Statement, loads: Sequence[Access]) -> bool:
    """An op reads an output only where it writes it, and takes its loops' sizes from operands."""
    stores = [access for access, _ in statement.stores.values()]
    for store, value in statement.stores.values():
        loops = [each.sole_loop for each in store.subscripts if each.counters]
        own = [load for load in loads if load.array is store.array]
        if None in loops or len(set(loops)) < len(loops):
            return False
        if any(load.subscripts != store.subscripts for load in own):
            return False
        element = store.array.element
        is_narrow = isinstance(element, FloatType) and element.width < 32
        # An op would accumulate a narrow float in f32, and might overflow in a reordered product.
        needs_its_order = is_narrow or value.made_by("arith.mulf") is not None
        if own and needs_its_order and len(loops) < len(statement.loops):
            return False
    mixed = (each for load in loads for each in load.subscripts if len(each.counters) > 1)
    if any(factor < 0 for each in mixed for factor in each.counters.values()):
        return False
    return set(statement.loops) <= set().union(*map(_walked, (*loads, *stores)))


def _is_stale(nest: Nest, statement: Statement, load: Access) -> bool:
    """Whether a store can come between a load and the statement, which repeats the load."""
    deeper = statement.loops[len(load.loops) :]
    until = deeper[0].end if deeper else statement.time
    return any(
        store.array is load.array and load.time < store.time < until for store in nest.stores
    )


def _meet_in_one_trip(a: Access, b: Access, loops: Sequence[Loop]) -> bool:
    """Whether they can touch one element only in the same trip of each of these loops."""
    return set(loops) <= {x.sole_loop for x, y in zip(a.subscripts, b.subscripts) if x == y}
