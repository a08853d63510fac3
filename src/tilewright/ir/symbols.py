"""Finding the op that a symbol names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tilewright.ir.attributes import Attribute, DictAttr, SymbolRef
from tilewright.ir.core import Operation
from tilewright.ir.definition import Trait

_tables: ContextVar[dict[Operation, dict[str, Operation]] | None] = ContextVar("t", default=None)


def symbol_table(holder: Operation) -> dict[str, Operation]:
    """The named ops directly inside `holder`."""
    tables = _tables.get()
    if tables is not None and holder in tables:
        return tables[holder]
    table = {op.attributes["sym_name"]: op for op in holder.children() if is_symbol(op)}
    if tables is not None:
        tables[holder] = table
    return table


@contextmanager
def frozen_symbols() -> Iterator[None]:
    """Makes lookups cheap, for code that adds, removes and renames no symbol."""
    token = _tables.set({})
    try:
        yield
    finally:
        _tables.reset(token)


def lookup(user: Operation, reference: SymbolRef) -> Operation | None:
    """What `reference` names in the nearest symbol table around `user`."""
    found = next((op for op in user.ancestors() if op.has(Trait.SYMBOL_TABLE)), None)
    for name in (reference.name, *reference.nested):
        found = symbol_table(found).get(name) if found is not None else None
    return found


def is_symbol(op: Operation) -> bool:
    return isinstance(op.attributes.get("sym_name"), str)


def is_public(symbol: Operation) -> bool:
    return bool(symbol.attributes.get("sym_visibility", "public") == "public")


def references(root: Operation) -> Iterator[SymbolRef]:
    """Every symbol reference in the attributes of `root` and of the ops inside it."""
    pending: list[Attribute] = [a for op in root.walk() for a in op.attributes.values()]
    while pending:
        match pending.pop():
            case SymbolRef() as reference:
                yield reference
            case tuple(items):
                pending += items
            case DictAttr(entries):
                pending += [value for _, value in entries]
