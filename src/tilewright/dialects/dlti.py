"""The attributes of the dlti dialect, which describe a target. We check and keep them, no more."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from tilewright.ir import Operation
from tilewright.ir.attributes import Attribute, DenseElements, DialectAttr, IntegerAttr
from tilewright.ir.definition import DIALECTS
from tilewright.ir.spelling import Speller
from tilewright.ir.types import FloatType, IndexType, IntegerType, OpaqueType, Type
from tilewright.text.attribute_parser import READERS, AttributeParser

Entry = tuple[Type | str, Attribute]

_ENTRY, _MAP, _LAYOUT = "dlti.dl_entry", "dlti.map", "dlti.dl_spec"
_DEVICE, _SYSTEM = "dlti.target_device_spec", "dlti.target_system_spec"
_LAYOUT_KEYS = {
    "dlti.alloca_memory_space",
    "dlti.default_memory_space",
    "dlti.endianness",
    "dlti.function_pointer_alignment",
    "dlti.global_memory_space",
    "dlti.legal_int_widths",
    "dlti.mangling_mode",
    "dlti.program_memory_space",
    "dlti.stack_alignment",
}
_spell = Speller().attribute


@dataclass(frozen=True, slots=True)
class Table(DialectAttr):
    """One of these attributes, with the entries that its body spells."""

    entries: tuple[Entry, ...] = field(default=(), compare=False)


def _is(value: Attribute, name: str) -> bool:
    return isinstance(value, Table) and value.name == name


def _read_pair(p: AttributeParser, separator: str) -> Entry:
    if p.kind != "string" and not p.at_type:
        raise p.expected("a type or a quoted string")
    key = p.string() if p.kind == "string" else p.type()
    p.expect(separator)
    return key, p.attribute()


def _read_entry(p: AttributeParser) -> Table:
    p.expect("<")
    key, value = _read_pair(p, ",")
    p.expect(">")
    return Table(_ENTRY, f"{_spell(key)}, {_spell(value)}", entries=((key, value),))


def _read_item(p: AttributeParser) -> Entry:
    """`key = value`, or a `#dlti.dl_entry`."""
    if p.kind != "hash":
        return _read_pair(p, "=")
    start, item = p.start, p.attribute()
    if not _is(item, _ENTRY):
        raise p.error(f"expected `key = value` or a #{_ENTRY}", start)
    entry: Entry = item.entries[0]
    return entry


def _read_table(name: str, p: AttributeParser) -> Table:
    entries: dict[Type | str, Attribute] = {}

    def read() -> None:
        start, (key, value) = p.start, _read_item(p)
        if key in entries:
            raise p.error(f"repeated DLTI key: {_spell(key)}", start)
        if key == "" and name != _SYSTEM:
            raise p.error("empty string as DLTI key is not allowed", start)
        if isinstance(key, Type) and name in (_DEVICE, _SYSTEM):
            raise p.error(f"the keys of #{name} must be strings", start)
        if name == _SYSTEM and not _is(value, _DEVICE):
            raise p.error(f"the value for {_spell(key)} must be a #{_DEVICE}", start)
        entries[key] = value

    start = p.start
    p.enclosed("<>", read)
    if not entries and name in (_DEVICE, _SYSTEM):
        raise p.error("no DLTI entries provided", start)
    body = ", ".join(f"{_spell(key)} = {_spell(value)}" for key, value in entries.items())
    return Table(name, body, entries=tuple(entries.items()))


DIALECTS.add("dlti")
READERS[f"#{_ENTRY}"] = _read_entry
for _name in (_MAP, _LAYOUT, _DEVICE, _SYSTEM):
    READERS[f"#{_name}"] = partial(_read_table, _name)


def verify_attributes(op: Operation) -> None:
    """Any op may have three `dlti.*` attributes, each of the kind that has its name."""
    for name, value in op.attributes.items():
        if not name.startswith("dlti."):
            continue
        if name not in (_MAP, _LAYOUT, _SYSTEM):
            raise op.error(f"has the attribute '{name}', which the dlti dialect does not know")
        if not _is(value, name):
            raise op.error(f"expects '{name}' to be a #{name} attribute")
        if name == _LAYOUT and op.name == "builtin.module":
            for key, setting in value.entries:
                if fault := _layout_fault(key, setting):
                    raise op.error(f"has a data layout in which {_spell(key)} {fault}")


def _layout_fault(key: Type | str, value: Attribute) -> str | None:
    match key:
        case "dlti.endianness" if value not in ("big", "little"):
            return 'must be "big" or "little"'
        case str() if key.startswith("dlti.") and key not in _LAYOUT_KEYS:
            return "is unknown"
        case str() | OpaqueType():
            return None
        case IndexType():
            return None if isinstance(value, IntegerAttr) else "needs an integer, its width"
        case IntegerType() | FloatType():
            is_list = isinstance(value, DenseElements) and value.data.dtype.kind == "i"
            if not is_list or value.data.size not in (1, 2):
                return "needs one or two alignments, as in dense<32> : vector<2xi64>"
            needed, preferred = value.data.flat[0], value.data.flat[-1]
            return "prefers a smaller alignment than it needs" if preferred < needed else None
    return "is a type that takes no entry"
