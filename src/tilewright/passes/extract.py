"""Taking one function out of a module, to compile it alone."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir import Block, Operation, Region, symbols


def extract_function(module: Operation, name: str, others: Sequence[str] = ()) -> Operation:
    """A new module with copies of the function, of `others`, and of the symbols that they reach.

    Those functions are its only public symbols. A call of one goes to a private twin, so that the
    public one's signature is free to change.
    """
    table, body = symbols.symbol_table(module), Block()
    entries = [body.insert(table[each].clone({})) for each in (name, *others)]
    pending, reached = list(entries), set[str]()
    while pending:
        for reference in symbols.references(pending.pop()):
            if reference.name in table and reference.name not in reached:
                reached.add(reference.name)
                pending.append(body.insert(table[reference.name].clone({})))
                pending[-1].attributes["sym_visibility"] = "private"
    for entry in entries:
        while entry.attributes["sym_name"] in reached:
            entry.attributes["sym_name"] += "_entry"
        reached.add(entry.attributes["sym_name"])
    return Operation(module.name, (), (), module.attributes, [Region(body)], (), module.location)
