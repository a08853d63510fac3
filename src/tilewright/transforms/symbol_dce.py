"""Dropping the private symbols that nothing public leads to."""

from __future__ import annotations

from tilewright.ir import Operation, Trait, symbols


def symbol_dce(module: Operation) -> None:
    """Drop private functions and globals that nothing uses."""
    for op in unused_symbols(module):
        op.erase()


def unused_symbols(module: Operation) -> list[Operation]:
    """The symbols in `module`, and in modules within it, that nothing visible refers to."""
    live, pending = {module}, [module]
    tables: list[Operation] = []
    with symbols.frozen_symbols():
        while pending:
            op = pending.pop()
            is_table = op.has(Trait.SYMBOL_TABLE)
            reached = [
                target
                for user in ([op] if is_table else op.walk())
                for reference in symbols.references_of(user)
                for target in symbols.resolve(user, reference)
            ]
            if is_table:
                tables.append(op)
                reached += filter(_is_root, op.children())
                own = symbols.symbol_table(op)
                reached += [own[r.name] for r in symbols.references_of(op) if r.name in own]
            pending += [other for other in dict.fromkeys(reached) if other not in live]
            live.update(reached)
    return [op for table in tables for op in table.children() if op not in live]


def _is_root(op: Operation) -> bool:
    if op.definition is None or not symbols.is_symbol(op) or symbols.is_public(op):
        return True
    assert op.parent is not None
    return op.attributes["sym_visibility"] == "nested" and op.parent.parent is not None
