"""Reading ops, blocks and regions."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.errors import Error, Note, Place
from tilewright.ir import Block, Location, Operation, Region, Trait, Value
from tilewright.ir.attributes import Attribute, DictAttr, Resource, i32_array
from tilewright.ir.definition import DIALECTS, REGISTRY, SEGMENTS, OpDef
from tilewright.ir.location import DebugInfo
from tilewright.ir.types import Type
from tilewright.text import dense
from tilewright.text.attribute_parser import AttributeParser
from tilewright.text.locations import LocationParser
from tilewright.text.lowering_advice import lowering_advice
from tilewright.text.scripts import read_script

RENAMED: dict[str, str] = {}
"""Older names of ops, and what they are called now."""

IGNORED: set[str] = set()
"""Attributes that other tools print in the generic form, and that say nothing."""

DEFAULT_DIALECTS = {"builtin.module": "builtin"}
"""Directly inside these ops, the ops of that dialect go without their prefix."""

_ONE_RESULT = re.compile(r"(%(?:[0-9]++|[A-Za-z_][A-Za-z0-9_]*+)) =")


class Use(NamedTuple):
    """`%name#number`, before its type is known."""

    name: str
    number: int
    start: int


class Argument(NamedTuple):
    """An argument of a region's first block, which an op's syntax declares ahead of it."""

    use: Use
    type: Type
    location: Location


@dataclass(slots=True)
class OpState:
    """What an op's syntax has read so far. `uses` and `types` are keyed by slot name."""

    definition: OpDef
    start: int
    location: Location
    is_named: bool = True  # whether the text names its results
    uses: dict[str, list[Use]] = field(default_factory=dict)
    types: dict[str, list[Type]] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: dict[str, Region] = field(default_factory=dict)
    more_regions: list[Region] = field(default_factory=list)  # for a last name that ends in `*`
    successors: list[Block] = field(default_factory=list)
    # For an older spelling that takes more than one op today. It runs when the file has been read.
    complete: Callable[[Operation], None] | None = None


class Parser(AttributeParser):
    def __init__(self, text: str, file: str, first_line: int, any_dialect: bool, any_op: bool):
        super().__init__(text, file, first_line, any_dialect or any_op)
        self.any_op = any_op
        self.locations = LocationParser(self)
        self._values: dict[str, Sequence[Value]] = {}
        self._scope: list[str] = []  # the names that the current region has defined
        self._forward: dict[tuple[str, int], tuple[Value, int]] = {}
        self._blocks: dict[str, tuple[Block, int]] = {}
        self._default_dialect = "builtin"
        self._incomplete: dict[Operation, Callable[[Operation], None]] = {}
        self.has_module_op = False  # whether the file is one `module`, as all that is printed is

    def file_module(self) -> Operation:
        """The whole text. Ops that are not inside one `module` are put in one."""
        body = Block()
        while self.kind != "end":
            if self.kind in ("hash", "bang"):
                self._alias_definition()
            elif self.accept("{-#"):
                self._metadata()
            else:
                body.insert(read_script(self) or self.operation())
        self._check_all_defined()
        self._check_blocks_defined()
        self.locations.resolve()
        for op, complete in self._incomplete.items():
            complete(op)
        if (
            body.first is not None
            and body.first is body.last
            and body.first.name == "builtin.module"
        ):
            module = body.first
            module.detach()
            self.has_module_op = True
            return module
        whole_file = Location(self.place(0), DebugInfo.of_place(Place(self.file, 0, 0)))
        return Operation("builtin.module", regions=[Region(body)], location=whole_file)

    def _alias_definition(self) -> None:
        start, name = self.start, self.advance()
        if self.accept("=") and self.token == "loc":
            self.check_alias_name(name, start)
            self.locations.define_alias(name)
        else:
            self.seek(start)
            self.define_alias()

    def _metadata(self) -> None:
        """`{-# dialect_resources: { builtin: { name: "0x..." } } #-}`. The rest is not ours."""

        def entry(path: tuple[str, ...]) -> None:
            path = (*path, self.name())
            self.expect(":")
            if len(path) < 3:
                self.enclosed("{}", lambda: entry(path))
            elif path[:2] == ("dialect_resources", "builtin"):
                self._blob(path[2])
            else:
                self.advance()

        if self.token != "#-}":
            self.separated(lambda: entry(()))
        self.expect("#-}")

    def _blob(self, name: str) -> None:
        start, text = self.start, self.take("string", "a hex string blob")
        data = self.located(start, lambda: dense.hex_bytes(text, self.blobs))
        alignment = int.from_bytes(data[:4].tobytes(), "little")
        if data.size < 4 or alignment.bit_count() != 1:
            raise self.error(
                "a blob must start with its alignment, a power of 2, in 4 bytes", start
            )
        resource = self.resources.setdefault(name, Resource(name))
        resource.data, resource.alignment = data[4:], alignment

    # Values

    def use(self) -> Use:
        start, name = self.start, self.take("value", "SSA operand")
        if self.kind == "hash" and self.token[1:].isdigit() and len(self.token) < 10:
            return Use(name, int(self.advance()[1:]), start)
        return Use(name, 0, start)

    def uses(self) -> list[Use]:
        """Any number of operands. A comma that no operand follows is left for the caller."""
        found = []
        while self.kind == "value":
            found.append(self.use())
            comma = self.start
            if not self.accept(","):
                break
            if self.kind != "value":
                self.seek(comma)
        return found

    def argument(self, type: Type | None = None) -> Argument:
        """`%name: type`, or just `%name` where the type is known."""
        use = Use(self.token, 0, self.start)
        self.take("value", "SSA identifier")
        location = Location(self.place(use.start))
        if type is None:
            self.expect(":")
            type = self.type()
            self.locations.trailing(location)
        return Argument(use, type, location)

    def _resolve(self, use: Use, type: Type) -> Value:
        if (values := self._values.get(use.name)) is not None:
            if use.number >= len(values):
                raise self.error("reference to invalid result number", use.start)
            value = values[use.number]
        else:
            placeholder = Value(type, None, 0, Location(self.place(use.start)))
            value = self._forward.setdefault(use[:2], (placeholder, use.start))[0]
        if value.type is not type and value.type != type:
            raise self.error(
                f"use of value '{use.name}' expects different type than prior uses: "
                f"'{type}' vs '{value.type}'",
                use.start,
                Note("prior use here", value.location.place),
            )
        return value

    def _resolve_all(self, uses: Sequence[Use], types: Sequence[Type], start: int) -> list[Value]:
        if len(uses) != len(types):
            raise self.error(f"{len(uses)} operands present, but expected {len(types)}", start)
        return list(map(self._resolve, uses, types))

    def _define(self, name: str, values: Sequence[Value], start: int) -> None:
        if name in self._values:
            note = Note("previously defined here", self._values[name][0].location.place)
            raise self.error(f"redefinition of SSA value '{name}'", start, note)
        self._values[name] = values
        self._scope.append(name)
        for number in range(len(values)) if self._forward else ():
            if early := self._forward.pop((name, number), None):
                early[0].replace_uses(self._resolve(Use(name, number, early[1]), early[0].type))

    def _check_all_defined(self) -> None:
        for (name, _), (_, start) in self._forward.items():
            raise self.error(f"use of undeclared SSA value name '{name}'", start)

    # Ops

    def operation(self) -> Operation:
        start = self.start
        names = self._result_names() if self.kind == "value" else []
        location = Location(self.place())
        if self.kind == "string":
            op = self._generic_operation(location)
        elif self.kind == "word":
            op = self._custom_operation(location, is_named=bool(names))
        elif names or self.kind == "stray":
            raise self.expected("an operation")
        else:
            raise self.error("expected an operation")
        self.locations.trailing(location)
        if names and (bound := sum(use.number for use in names)) != len(op.results):
            raise self.error(
                f"operation defines {len(op.results)} results but was provided {bound} to bind",
                start,
            )
        position = 0
        for name, count, where in names:
            self._define(name, op.results[position : position + count], where)
            position += count
        return op

    def _result_names(self) -> list[Use]:
        if match := self.take_match(_ONE_RESULT):
            return [Use(match[1], 1, match.start())]
        names = self.separated(self._result_name)
        self.expect("=")
        return names

    def _result_name(self) -> Use:
        start, name = self.start, self.take("value", "valid SSA identifier")
        count = self.integer() if self.accept(":") else 1
        if count < 1:
            raise self.error("expected named operation to have at least 1 result", start)
        return Use(name, count, start)

    def _unknown(self, name: str, start: int, advice: str = "") -> Error:
        if lowering := lowering_advice(name):
            advice = lowering
        elif close := difflib.get_close_matches(name, REGISTRY, 1, 0.85):
            advice = f"; did you mean '{close[0]}'?"
        return self.error(f"op '{name}' is unknown{advice}", start)

    def _generic_operation(self, location: Location) -> Operation:
        start, name = self.start, self.string()
        name = RENAMED.get(name, name)
        definition = REGISTRY.get(name)
        if definition is None and (not self.any_op or not name):
            registered = name.partition(".")[0] in DIALECTS
            advice = "; `opt --allow-unregistered-dialect` keeps such ops"
            raise self._unknown(name, start, "" if registered else advice)
        uses = self.enclosed("()", self.use)
        successors = self.enclosed("[]", self.successor) if self.token == "[" else []
        properties = self._properties() if self.token == "<" else None
        regions = self.enclosed("()", lambda: self.region(name)) if self.token == "(" else []
        attributes = self.dictionary() if self.token == "{" else {}
        self.expect(":")
        type_start, type = self.start, self.function_type()
        if definition and properties is not None:
            if not isinstance(properties, DictAttr):
                raise self.error("expected a dictionary of properties", start)
            attributes, properties = {**attributes, **dict(properties.entries)}, None
        for key in IGNORED:
            attributes.pop(key, None)
        if definition and "operand_segment_sizes" in attributes:
            attributes[SEGMENTS] = attributes.pop("operand_segment_sizes")
        operands = self._resolve_all(uses, type.inputs, type_start)
        op = Operation(name, operands, type.results, attributes, regions, successors, location)
        op.properties = properties
        return op

    def _properties(self) -> Attribute:
        self.advance()
        properties = self.attribute()
        self.expect(">")
        return properties

    def find_definition(self) -> OpDef:
        """Takes the name of an op in custom form."""
        start, name = self.start, self.take("word", "an operation name")
        for candidate in (name, f"{self._default_dialect}.{name}", f"builtin.{name}"):
            if definition := REGISTRY.get(RENAMED.get(candidate, candidate)):
                return definition
        raise self._unknown(name, start)

    def _custom_operation(self, location: Location, is_named: bool) -> Operation:
        start, definition = self.start, self.find_definition()
        state = OpState(definition, start, location, is_named)
        definition.syntax.parse(self, state)
        definition = state.definition  # an older spelling may stand for another op
        operands, sizes = [], []
        for slot in definition.operands:
            uses = state.uses.get(slot.name, ())
            sizes.append(len(uses))
            if uses or slot.name in state.types:
                types = self._slot_types(state, slot.name, len(uses))
                operands += self._resolve_all(uses, types, start)
        if definition.segmented:
            state.attributes[SEGMENTS] = i32_array(sizes)
        results: list[Type] = []
        for slot in definition.results:
            results += self._slot_types(state, slot.name, None if slot.count else 1)
        regions = []
        for name in definition.regions:
            if name[-1] != "*":
                regions.append(state.regions.get(name) or Region())
        regions += state.more_regions
        op = Operation(
            definition.name,
            operands,
            results,
            state.attributes,
            regions,
            state.successors,
            location,
        )
        if state.complete:
            self._incomplete[op] = state.complete
        return op

    def _slot_types(self, state: OpState, name: str, count: int | None) -> list[Type]:
        """The types that the text gave, else those that the slot's declaration implies."""
        if name in state.types or count == 0:
            return state.types.get(name, [])
        slot = state.definition.slots[name]
        if slot.source is not None:
            source = self._slot_types(state, slot.source, len(state.uses.get(slot.source, "1")))
            return slot.derive(source, len(source) if count is None else count)
        return [slot.constraint.only] * (count or 0) if slot.constraint.only else []

    # Regions

    def successor(self) -> Block:
        start = self.start
        return self._blocks.setdefault(self.take("block", "block name"), (Block(), start))[0]

    def region(self, holder: str, arguments: Sequence[Argument] = ()) -> Region:
        """`{...}` inside the op named `holder`. `arguments` are those of the first block."""
        self.enter()
        self.expect("{")
        saved = self._values, self._forward, self._scope, self._blocks, self._default_dialect
        definition = REGISTRY.get(holder)
        isolated = definition is not None and Trait.ISOLATED in definition.traits
        if isolated:
            self._values, self._forward = {}, {}
        self._scope, self._blocks = [], {}
        self._default_dialect = DEFAULT_DIALECTS.get(holder, self._default_dialect)
        region = Region()
        if arguments and self.kind == "block":
            raise self.error("invalid block name in region with named arguments")
        if arguments or (self.token != "}" and self.kind != "block"):
            self._fill(region.append(Block()), arguments, holder)
        while self.kind == "block":
            start, block = self.start, self.successor()
            if block.region is not None:
                raise self.error("redefinition of block", start)
            declared = self.enclosed("()", self.argument) if self.token == "(" else []
            self.expect(":")
            self._fill(region.append(block), declared, holder)
        self.expect("}")
        self._check_blocks_defined()
        if isolated:
            self._check_all_defined()
        for name in self._scope:
            del self._values[name]
        self._values, self._forward, self._scope, self._blocks, self._default_dialect = saved
        self.depth -= 1
        return region

    def _fill(self, block: Block, arguments: Sequence[Argument], holder: str) -> None:
        for use, type, location in arguments:
            self._define(use.name, [block.add_argument(type, location)], use.start)
        while self.token != "}" and self.kind not in ("block", "end"):
            script = read_script(self) if holder == "builtin.module" else None
            block.insert(script or self.operation())

    def _check_blocks_defined(self) -> None:
        for block, start in self._blocks.values():
            if block.region is None:
                raise self.error("reference to an undefined block", start)
