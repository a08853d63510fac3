"""A program that was built as IR, as an importer's is, and so has no text of its own."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tilewright import dialects
from tilewright.compiler.source import Places, Source, Stored, TextSource
from tilewright.errors import Place
from tilewright.ir import Location, Operation, Value, verify
from tilewright.ir.attributes import Attribute, DenseElements, DenseResource, array_of, can_be_dense
from tilewright.ir.dtypes import Array, byte_size
from tilewright.ir.types import bit_width
from tilewright.text.blobs import Blobs, short_form
from tilewright.text.printer import Printer

_MOST_SPELLED = 100  # elements of a constant


class ModuleSource(Source):
    text = ""

    def __init__(self, module: Operation, file: str):
        """Nothing may change `module` afterwards."""
        self._module, self.file = module, file
        self._stored: Stored | None = None

    @staticmethod
    def restored(text: str, file: str, blobs: Blobs, places: Places) -> ModuleSource:
        """From what `stored` gave."""
        module = dialects.parse(text, file, blobs=blobs)
        for item, place in zip(_located(module), places, strict=True):
            item.location = Location(Place(*place) if place else None, item.location.debug)
        source = ModuleSource(module, file)
        source._stored = Stored(text, blobs, places)  # so that it finds the same code in the cache
        return source

    def parse(self) -> Operation:
        verify(module := self._module.clone({}))
        return module

    def as_text(self) -> TextSource:
        text, blobs = printed(self._module)
        return TextSource(text, self.file, blobs)

    def stored(self) -> Stored:
        if self._stored is None:
            printer = _ShortPrinter(self._module, generic=True)
            found = (item.location.place for item in _located(self._module))
            places: Places = [(p.file, p.line, p.column) if p else None for p in found]
            self._stored = Stored(printer.whole(self._module), printer.blobs, places)
        return self._stored


def printed(module: Operation) -> tuple[str, Blobs]:
    """Its MLIR, with locations, and with its long hex literals in short form."""
    printer = _ShortPrinter(module, generic=False)
    return printer.whole(module), printer.blobs


def _located(module: Operation) -> Iterator[Operation | Value]:
    for op in module.walk():
        yield op
        yield from (v for region in op.regions for block in region.blocks for v in block.arguments)


class _ShortPrinter(Printer):
    """Leaves large constants as bytes. The generic form reads back as just the same ops."""

    def __init__(self, root: Operation, generic: bool):
        super().__init__(root, generic, debug_info=True)
        self.blobs: dict[str, Array] = {}

    def attribute(self, value: Attribute, terse: bool = False) -> str:
        if not isinstance(value, DenseElements | DenseResource) or not _is_blob(value):
            return super().attribute(value, terse)
        data = np.ascontiguousarray(array_of(value)).reshape(-1).view(np.uint8)
        self.blobs[short := short_form(data)] = data
        return f"dense<{short}> : {self.type(value.type)}"


def _is_blob(value: DenseElements | DenseResource) -> bool:
    """Whether it is large, and its hex literal would be just the bytes of its array."""
    type = value.type
    if not can_be_dense(type) or (type.count or 0) <= _MOST_SPELLED:
        return False
    if bit_width(type.element) != 8 * byte_size(type.element):
        return False
    if isinstance(value, DenseElements):
        return not value.is_splat
    return value.resource.data is not None
