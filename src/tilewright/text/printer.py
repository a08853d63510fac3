"""Printing a program as MLIR 22 does."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tilewright.affine import AffineMap
from tilewright.ir import Block, Location, Operation, Region, Value
from tilewright.ir.attributes import Resource
from tilewright.ir.definition import SEGMENTS
from tilewright.ir.location import DebugInfo
from tilewright.ir.spelling import Speller, name_text, quoted
from tilewright.text.names import Names
from tilewright.text.parser import DEFAULT_DIALECTS
from tilewright.text.scripts import SCRIPT, script_text

ONLY_GENERIC: set[str] = set()
"""The ops that MLIR has no custom form for."""

_NOWHERE = DebugInfo("unknown")
_MAX_INLINE_LOCATION = 1000  # characters; without aliases a location can be exponentially long


def print_ir(
    root: Operation, generic: bool = False, debug_info: bool = False, aliases: bool = True
) -> str:
    """The text of `root`, with the aliases and resources that it needs. It must verify."""
    return Printer(root, generic, debug_info, aliases).whole(root)


class Printer(Speller):
    """Every method gives text. An op's syntax calls these to print its parts."""

    def __init__(
        self, root: Operation, generic: bool = False, debug_info: bool = False, aliases: bool = True
    ):
        self.aliases = aliases
        self.names = Names(root, generic)
        self.generic = generic
        self.debug_info = debug_info
        self.maps: dict[AffineMap, str] = {}
        self.sets: dict[str, str] = {}
        self.locations: dict[str, str] = {}
        self._location_names: dict[DebugInfo, str] = {}
        self._resources: dict[Resource, str] = {}
        self.indent = ""
        self._default_dialect = "builtin"

    def whole(self, root: Operation) -> str:
        """A file's text: the op, with the aliases and resources that it needs."""
        body = self.operation(root)
        maps = "".join(f"{name} = affine_map<{map}>\n" for map, name in self.maps.items())
        sets = "".join(f"{name} = {text}\n" for text, name in self.sets.items())
        locations = "".join(f"{name} = loc({text})\n" for text, name in self.locations.items())
        return f"{maps}{sets}{body}\n{locations}{self.resource_section()}"

    def affine_map(self, map: AffineMap) -> str:
        if not self.aliases:
            return super().affine_map(map)
        return self.maps.setdefault(map, f"#map{len(self.maps) or ''}")

    def verbatim(self, text: str) -> str:
        if not self.aliases or not text.startswith("affine_set"):
            return text
        return self.sets.setdefault(text, f"#set{len(self.sets) or ''}")

    def resource(self, resource: Resource) -> str:
        return self._resources.setdefault(resource, name_text(resource.name))

    def resource_section(self) -> str:
        blobs = []
        for resource, name in self._resources.items():
            if resource.data is not None:
                data = resource.alignment.to_bytes(4, "little") + resource.data.tobytes()
                blobs.append(f'      {name}: "0x{data.hex().upper()}"')
        if not blobs:
            return ""
        entries = ",\n".join(blobs)
        return f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n{entries}\n    }}\n  }}\n#-}}\n"

    def location(self, location: Location) -> str:
        if not self.debug_info:
            return ""
        info = location.debug or (
            DebugInfo.of_place(location.place) if location.place else _NOWHERE
        )
        pending = [info]
        while pending:  # parts first, without recursion: call stacks can be very deep
            current = pending[-1]
            if unnamed := [part for part in current.parts if part not in self._location_names]:
                pending += reversed(unnamed)
                continue
            text = current.form.format(*(self._location_names[part] for part in current.parts))
            if self.aliases or len(text) > _MAX_INLINE_LOCATION:
                text = self.locations.setdefault(text, f"#loc{len(self.locations) or ''}")
            self._location_names[pending.pop()] = text
        return f" loc({self._location_names[info]})"

    def value(self, value: Value) -> str:
        return self.names.values.get(value, "%<outside>")

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join([self.value(value) for value in values])

    def types_of(self, values: Iterable[Value]) -> str:
        return ", ".join([self.type(value.type) for value in values])

    def typed_values(self, values: Collection[Value]) -> str:
        """`%a, %b : f32, f32`, or nothing."""
        return f"{self.values(values)} : {self.types_of(values)}" if values else ""

    def argument(self, value: Value, attributes: str = "") -> str:
        typed = f"{self.value(value)}: {self.type(value.type)}"
        return f"{typed}{attributes}{self.location(value.location)}"

    def functional_type(self, inputs: Iterable[Value], results: Iterable[Value]) -> str:
        return f"({self.types_of(inputs)}) -> {self.result_types([v.type for v in results])}"

    def attribute_dict(
        self, op: Operation, shown: Collection[str] = (), keyword: bool = False
    ) -> str:
        """` {...}` with the attributes that are neither `shown` elsewhere nor at their default."""
        if not op.attributes:
            return ""
        defaults = op.definition.unwritten if op.definition else {}
        entries = [
            (key, value)
            for key, value in op.attributes.items()
            if key not in shown
            and key != SEGMENTS
            and (key not in defaults or value != defaults[key])
        ]
        return f"{' attributes' if keyword else ''} {self.entries(entries)}" if entries else ""

    def operation(self, op: Operation) -> str:
        if op.name == SCRIPT:
            return script_text(op, self.indent)
        head = f"{self.names.results[op]} = " if op.results else ""
        if self.generic or op.definition is None or op.name in ONLY_GENERIC:
            text = self._generic_form(op)
        else:
            dialect, _, short = op.name.partition(".")
            is_default = dialect == self._default_dialect and "." not in short
            text = (short if is_default else op.name) + op.definition.syntax.print(self, op)
        return head + text + self.location(op.location)

    def _generic_form(self, op: Operation) -> str:
        text = f"{quoted(op.name)}({self.values(op.operands)})"
        if op.successors:
            text += f"[{', '.join(self.names.blocks[block] for block in op.successors)}]"
        own = {
            k: v for k, v in op.attributes.items() if op.definition and op.definition.is_inherent(k)
        }
        if own:
            text += f" <{self.entries(own.items())}>"
        elif op.properties is not None:
            text += f" <{self.attribute(op.properties)}>"
        if op.regions:
            text += f" ({', '.join(self.region(r, label_empty=True) for r in op.regions)})"
        if rest := [entry for entry in op.attributes.items() if entry[0] not in own]:
            text += f" {self.entries(rest)}"
        return f"{text} : {self.functional_type(op.operands, op.results)}"

    def region(
        self,
        region: Region,
        arguments: bool = True,
        terminator: bool = True,
        label_empty: bool = False,
    ) -> str:
        """`{...}`. The op's own syntax may stand for the first arguments and the terminator."""
        outer, saved_dialect = self.indent, self._default_dialect
        self.indent += "  "
        self._default_dialect = DEFAULT_DIALECTS.get(region.op.name if region.op else "", "")
        lines = ["{"]
        for position, block in enumerate(region.blocks):
            if position or (arguments and block.arguments) or (label_empty and not block.first):
                lines.append(outer + self._label(block))
            ops = list(block) if terminator else block.without_terminator()
            lines += [self.indent + self.operation(op) for op in ops]
        self.indent, self._default_dialect = outer, saved_dialect
        return "\n".join([*lines, outer + "}"])

    def _label(self, block: Block) -> str:
        arguments = ", ".join(self.argument(value) for value in block.arguments)
        label = self.names.blocks[block] + (f"({arguments}):" if arguments else ":")
        assert block.region is not None
        if block is block.region.blocks[0]:
            return label
        sources = [
            self.names.blocks[other]
            for other in block.region.blocks
            for target in (other.last.successors if other.last else ())
            if target is block
        ]
        count = {0: "no predecessors", 1: "pred: "}.get(len(sources), f"{len(sources)} preds: ")
        return f"{label}  // {count}{', '.join(sources)}"
