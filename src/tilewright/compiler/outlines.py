"""What a program needs of its module while its code is in the cache: all but the functions' bodies.

The cache keeps that for a long text, which a later process then neither parses nor verifies.
"""

from __future__ import annotations

import json
from dataclasses import astuple, dataclass, fields
from typing import Any

from tilewright import dialects
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.compiler.source import Source
from tilewright.dialects import func, global_access, parameters
from tilewright.dialects.global_access import Access
from tilewright.dialects.parameters import NamedParameter
from tilewright.errors import Place
from tilewright.ir import Block, Location, Operation, Region, symbols
from tilewright.ir.attributes import DenseElements, DenseResource, DictAttr
from tilewright.ir.spelling import Speller
from tilewright.llvm.interface import Compiled, Interface
from tilewright.runtime.parameters.matching import Use
from tilewright.text.attribute_parser import AttributeParser

_LONG = 20_000  # characters, which take about 20 ms to parse
_FEW = 1000  # elements of a global's value


@dataclass(frozen=True)
class Outline:
    module: Operation  # from the cache, only its `memref.global`s and its public signatures
    accesses: dict[str, Access]
    uses: list[Use]

    @staticmethod
    def of(module: Operation) -> Outline:
        """`module` is as it was written, with its globals not yet lowered."""
        uses = [(parameter, op.location.place) for op, parameter in parameters.uses(module)]
        return Outline(module, global_access.accesses(module), uses)


def whole_module(source: Source) -> Operation:
    """What a stored outline stands for."""
    store_globals_in_memrefs(module := source.parse())
    return module


def load(source: Source) -> Outline | None:
    if len(source.text) < _LONG:
        return None
    from tilewright.compiler import cache

    if (entry := cache.load(cache.key("outline", source.digest))) is None:
        return None
    text, ops, uses, accesses = json.loads(entry.objects[0])
    dialects.load_for(text)
    (top, *attributes), types = AttributeParser(text, source.file).attribute()
    body = Block()
    for (name, place, argument_places), own in zip(ops, attributes):
        own, regions = dict(own.entries), []
        if name in func.FUNCTIONS:
            regions = [Region(block := Block())]
            for type, at in zip(own["function_type"].inputs, argument_places):
                block.add_argument(type, _location(at))
        body.insert(Operation(name, (), (), own, regions, (), _location(place)))
    return Outline(
        Operation("builtin.module", (), (), dict(top.entries), [Region(body)]),
        {name: Access(*access) for name, access in accesses.items()},
        [(NamedParameter(**own, type=types[n]), _location(at).place) for own, n, at in uses],
    )


def store(source: Source, outline: Outline) -> None:
    """Once a backend has lowered the globals. Those that hold much data leave it unstored."""
    if len(source.text) < _LONG or not all(map(_is_light, ops := _kept(outline.module))):
        return
    from tilewright.compiler import cache

    attributes = tuple(DictAttr.of(op.attributes) for op in (outline.module, *ops))
    types = {type: n for n, type in enumerate(dict.fromkeys(x.type for x, _ in outline.uses))}
    record = [
        Speller().attribute((attributes, tuple(types))),
        [(op.name, _plain(op.location.place), _argument_places(op)) for op in ops],
        [(_untyped(x), types[x.type], _plain(place)) for x, place in outline.uses],
        {name: astuple(access) for name, access in outline.accesses.items()},
    ]
    entry = Compiled([json.dumps(record).encode()], Interface())
    cache.store(cache.key("outline", source.digest), entry)


def _kept(module: Operation) -> list[Operation]:
    functions = filter(symbols.is_public, func.functions(module).values())
    return [*(op for op in module.children() if op.name == "memref.global"), *functions]


def _is_light(op: Operation) -> bool:
    value = op.attributes.get("initial_value")
    if isinstance(value, DenseElements):
        return value.is_splat or value.data.size <= _FEW
    is_declared = op.name in func.FUNCTIONS and func.is_declaration(op)
    return not isinstance(value, DenseResource) and not is_declared


def _untyped(parameter: NamedParameter) -> dict[str, Any]:
    """A model has hundreds of parameters but few types, and JSON is quicker to read than MLIR."""
    return {x.name: getattr(parameter, x.name) for x in fields(parameter) if x.name != "type"}


def _argument_places(op: Operation) -> list[Any]:
    return [_plain(value.location.place) for value in op.body.arguments] if op.regions else []


def _plain(place: Place | None) -> Any:
    return place and (place.file, place.line, place.column)


def _location(place: Any) -> Location:
    return Location(Place(*place) if place else None)
