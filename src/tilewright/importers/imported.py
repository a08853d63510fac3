"""What every importer gives: a module of IR, and the values of the parameters that it names."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.ir import Operation
from tilewright.ir.dtypes import Array


@dataclass(frozen=True)
class Imported:
    module: Operation  # its function is @main, and its parameters are in the scope "model"
    parameters: dict[str, Array] | None
    """They may share the memory of the model's own weights. None if some have only shapes."""
