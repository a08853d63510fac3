"""The ops: a module or a package for each dialect, with its syntax, verifiers and structured views.

Importing this package registers them all, but for those of GPUs and of StableHLO, which
`load_for` brings in.
"""

from __future__ import annotations

from importlib import import_module

from tilewright.dialects import (  # noqa: F401
    affine,
    arith,
    bufferization,
    builtin,
    cf,
    check,
    complex,
    dlti,
    flow,
    func,
    global_values,
    groups,
    index,
    linalg,
    linalg_ext,
    math,
    memref,
    parameters,
    runner,
    scf,
    shard,
    tensor,
    tilewright,
    tm_tensor,
    util,
    vector,
)
from tilewright.dialects.affine import loops  # noqa: F401
from tilewright.dialects.linalg import named, pack, retired, winograd  # noqa: F401
from tilewright.dialects.linalg_ext import convolutions, former  # noqa: F401
from tilewright.dialects.memref import atomics, buffers  # noqa: F401
from tilewright.dialects.scf import parallel  # noqa: F401
from tilewright.dialects.shard import collectives, manual  # noqa: F401
from tilewright.dialects.vector import compute, shapes, transfers  # noqa: F401
from tilewright.errors import Error
from tilewright.ir import Operation, verify
from tilewright.ir.collector import collector_paused
from tilewright.text.blobs import Blobs
from tilewright.text.parser import Parser

_ON_DEMAND = {name: name for name in ("gpu", "llvm", "nvvm", "rocdl", "stablehlo", "chlo", "sdy")}
_ON_DEMAND["async"] = "tasks"


def load_for(text: str) -> None:
    """Register the rarer dialects that `text` may mention."""
    for name, module in _ON_DEMAND.items():
        if f"{name}." in text or f"#{name}<" in text:
            import_module(f"{__name__}.{module}")


def parse(
    text: str,
    file: str = "<string>",
    *,
    first_line: int = 1,
    any_dialect: bool = True,
    any_op: bool = False,
    blobs: Blobs | None = None,
) -> Operation:
    """The verified module that `text` holds.

    `any_dialect` keeps types and attributes of unknown dialects as text, and `any_op` keeps
    unknown ops too. `first_line` is where `text` starts, if it is only a part of its file.
    `blobs` are the literals that have been taken out of it.
    """
    load_for(text)
    try:
        with collector_paused():
            parser = Parser(text, file, first_line, any_dialect, any_op)
            parser.blobs = blobs or {}
            module = parser.file_module()
            verify(module)
            if "dlti." in text or "shard." in text or "mesh." in text:
                for op in list(module.walk()):
                    dlti.verify_attributes(op)
                    if not parser.has_module_op:
                        collectives.refuse_uneven(op)
                    collectives.standardise(op)
            if "gpu." in text:
                from tilewright.dialects.gpu.modules import verify_attributes

                for op in module.walk():
                    verify_attributes(op)
    except Error as error:
        raise error.quoting(file, "\n" * (first_line - 1) + text) from None
    return module
