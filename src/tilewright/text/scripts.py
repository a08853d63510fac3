"""Ops of the transform dialect, which are kept as text and never run.

Only the brackets of such an op are read, so the ops inside it may have any syntax.
"""

from __future__ import annotations

import re
import textwrap

from tilewright.ir import Location, Operation
from tilewright.ir.attributes import DialectAttr
from tilewright.text.attribute_parser import AttributeParser

SCRIPT = "tilewright.script"
"""Holds one such op in its `text`. That is a dialect's attribute, so its symbols count as used."""

_MARK = "transform.with_named_sequence"
_RESULTS = r"%[\w$.\-]++[\w$.\-%:,\s]*+=\s*+"
_SCRIPT = re.compile(rf'(?:{_RESULTS})?"?transform\.')
# What may follow an op in a module: an op, an alias, the metadata, or the end.
_NEXT = re.compile(
    rf'{_RESULTS}|[A-Za-z_]\w*+\.|module\b|"[^"\n]*+"\s*+\(|[#!][\w$\-]++\s*+=|\{{-#|\}}|\Z'
)
_PARTNERS = {"(": ")", "[": "]", "{": "}"}


def read_script(p: AttributeParser) -> Operation | None:
    """The current op, if it is one. Its aliases are written out, and its locations dropped."""
    if (name := _SCRIPT.match(p.text, p.start)) is None:
        return None
    first, location = p.start, Location(p.place())
    kept, pieces, opened = first, list[str](), list[int]()
    while p.start < name.end() or opened or not _has_ended(p):
        if p.token == "loc" and p.text.startswith("(", p.end):
            pieces.append(p.text[kept : p.previous_end])
            p.advance()
            _step(p, inner := list[int]())
            while inner:
                _step(p, inner)
            kept = p.previous_end
        else:
            _step(p, opened)
    text = p.without_aliases(p.in_full("".join([*pieces, p.text[kept : p.previous_end]])), first)
    head, newline, rest = text.partition("\n")
    body = DialectAttr("transform", head + newline + textwrap.dedent(rest))
    return Operation(SCRIPT, attributes={"text": body}, location=location)


def _has_ended(p: AttributeParser) -> bool:
    """A word after a region starts an op, even a misspelt one, which must not go unnoticed."""
    is_other_word = p.kind == "word" and p.token not in ("attributes", "loc")
    return (is_other_word and p.text[p.previous_end - 1] == "}") or bool(
        _NEXT.match(p.text, p.start)
    )


def _step(p: AttributeParser, opened: list[int]) -> None:
    """Takes one token. `opened` has the offsets of the brackets that are open."""
    if p.kind == "end":
        raise p.error(f"unbalanced '{p.text[opened[-1]]}' in a transform script", opened[-1])
    if p.token in _PARTNERS:
        opened.append(p.start)
    elif opened and p.token == _PARTNERS[p.text[opened[-1]]]:
        opened.pop()
    elif p.token in _PARTNERS.values():
        raise p.error(f"unbalanced '{p.token}' in a transform script")
    p.advance()


def script_text(script: Operation, indent: str) -> str:
    head, newline, rest = str(script.attributes["text"].body).partition("\n")
    return head + newline + textwrap.indent(rest, indent)


def drop_scripts(module: Operation) -> None:
    """Erase them, and the modules that held nothing else."""
    for op in module.children():
        if op.name == SCRIPT:
            op.erase()
        elif op.name == module.name:
            held = op.body.first is not None or _MARK in op.attributes
            drop_scripts(op)
            if held and op.body.first is None:
                op.erase()
