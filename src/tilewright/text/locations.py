"""Reading `loc(...)`, whose aliases are defined after their uses."""

from __future__ import annotations

import re

from tilewright.errors import Place
from tilewright.ir.location import DebugInfo, Location, escaped
from tilewright.ir.spelling import Speller, quoted
from tilewright.text.attribute_parser import AttributeParser

# The two forms that front ends write on nearly every op and argument.
_ALIAS = re.compile(r"loc\((#[A-Za-z_]\w*)\)", re.ASCII)
_POSITION = re.compile(r'loc\("([ !#-\[\]-z]*)":([1-9][0-9]{0,8}):([1-9][0-9]{0,8}|0)\)')


class LocationParser:
    def __init__(self, parser: AttributeParser):
        self.p = parser
        self.aliases: dict[str, DebugInfo] = {}
        self.deferred: list[tuple[Location, str, int]] = []

    def define_alias(self, name: str) -> None:
        """The `loc(...)` after `#name =`."""
        if info := self._plain_position():
            self.aliases[name] = info
            return
        self.p.expect("loc", "(")
        self.aliases[name] = self._info()
        self.p.expect(")")

    def trailing(self, location: Location) -> None:
        """An optional `loc(...)` after an op or an argument."""
        p = self.p
        if p.token != "loc":
            return
        if alias := p.take_match(_ALIAS):
            self.deferred.append((location, alias[1], alias.start(1)))
            return
        if info := self._plain_position():
            location.debug = info
            return
        p.expect("loc", "(")
        if p.kind == "hash":
            self.deferred.append((location, p.token, p.start))
            p.advance()
        else:
            location.debug = self._info()
        p.expect(")")

    def _plain_position(self) -> DebugInfo | None:
        """`loc("file":line:column)`, where the name has no character that needs escaping."""
        if (match := self.p.take_match(_POSITION)) is None:
            return None
        file, line, column = match.groups()
        return DebugInfo(f'"{file}":{line}:{column}', (), Place(file, int(line), int(column)))

    def resolve(self) -> None:
        for location, name, start in self.deferred:
            location.debug = self._alias(name, start)

    def _alias(self, name: str, start: int) -> DebugInfo:
        if name not in self.aliases:
            raise self.p.error(f"location alias '{name}' was never defined", start)
        return self.aliases[name]

    def _info(self) -> DebugInfo:
        p = self.p
        if p.kind == "hash":
            start = p.start
            return self._alias(p.advance(), start)
        if p.accept("unknown"):
            return DebugInfo("unknown")
        p.enter()
        parts: list[DebugInfo] = []
        if p.accept("callsite"):
            p.expect("(")
            parts.append(self._info())
            p.expect("at")
            parts.append(self._info())
            p.expect(")")
            form = "callsite({} at {})"
        elif p.accept("fused"):
            tags = p.enclosed("<>", p.attribute) if p.token == "<" else []
            tag = "".join(f"<{escaped(Speller().attribute(tag))}>" for tag in tags)
            parts = p.enclosed("[]", self._info)
            form = f"fused{tag}[{', '.join('{}' for _ in parts)}]"
        elif p.kind != "string":
            raise p.expected("location instance")
        else:
            info = self._after_string(p.string())
            p.depth -= 1
            return info
        p.depth -= 1
        return DebugInfo.of_parts(form, tuple(parts))

    def _after_string(self, name: str) -> DebugInfo:
        p = self.p
        if p.accept(":"):
            return self._position(name)
        if not p.accept("("):
            return DebugInfo.named(name, None)
        inner = self._info()
        p.expect(")")
        return DebugInfo.named(name, inner)

    def _position(self, file: str) -> DebugInfo:
        """`line:column`, perhaps followed by `to line:column` or `to :column`."""
        p = self.p
        line = p.integer()
        column = p.integer() if p.accept(":") else 0
        form = f"{escaped(quoted(file))}:{line}:{column}"
        if p.accept("to"):
            last_line = "" if p.token == ":" else p.integer()
            p.expect(":")
            form += f" to {last_line}:{p.integer()}"
        return DebugInfo(form, (), Place(file, line, column))
