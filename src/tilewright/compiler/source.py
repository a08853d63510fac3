"""The text of a program, and the name that its diagnostics give."""

from __future__ import annotations

import os
from dataclasses import dataclass

from tilewright import dialects, files
from tilewright.errors import ArgumentError, Error
from tilewright.ir import Operation

_BYTECODE = b"ML\xefR"


@dataclass(frozen=True)
class Source:
    text: str
    file: str

    @staticmethod
    def of(source: str | os.PathLike[str]) -> Source:
        if isinstance(source, str) and ("\n" in source or not source.endswith(".mlir")):
            return Source(files.normalise_text(source), "<string>")
        if not isinstance(source, str | os.PathLike):
            raise ArgumentError(f"source must be a path or MLIR text, not {type(source).__name__}")
        return Source.of_bytes(files.read_bytes(source), os.fsdecode(source))

    @staticmethod
    def of_bytes(data: bytes, file: str) -> Source:
        if data.startswith(_BYTECODE):
            raise ArgumentError(
                f"{file} is MLIR bytecode; convert it to text with `mlir-opt FILE -o text.mlir`"
            )
        return Source(files.decode_text(data), file)

    def parse(self) -> Operation:
        """The verified module. One that holds nothing but another module stands for that one."""
        module = dialects.parse(self.text, self.file)
        while (only := module.body.first) and only is module.body.last and only.name == module.name:
            module = only
        return module

    def quoted(self, error: Error) -> Error:
        return error.quoting(self.file, self.text)
