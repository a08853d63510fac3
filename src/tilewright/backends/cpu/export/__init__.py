"""Ahead of time: an object file and a header, for a C program that has no Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

import llvmlite.binding as llvm

from tilewright.backends.base import MAX_THREADS, Binder
from tilewright.backends.cpu.chips import Chip, named_chip, runnable_chip
from tilewright.backends.cpu.export import entry, header, signatures
from tilewright.backends.cpu.export.data import Data
from tilewright.backends.cpu.export.weight_file import WeightFile
from tilewright.backends.cpu.generator import CpuGenerator
from tilewright.backends.cpu.runtime import runtime_text
from tilewright.backends.generator import Generator
from tilewright.backends.shortage import naming_a_constant
from tilewright.dialects import global_access
from tilewright.dialects.parameters import uses
from tilewright.errors import ArgumentError, UnsupportedError
from tilewright.ir import Operation
from tilewright.llvm import machine
from tilewright.llvm.interface import Slot
from tilewright.passes.lower_globals import lower_globals


@dataclass(frozen=True)
class Exported:
    object_code: bytes | bytearray
    header: str
    weights: WeightFile | None  # if the program has parameters


def export(
    module: Operation,
    file: str,
    names: Sequence[str],
    prefix: str,
    chip_name: str | None,
    lower: Callable[[Operation, str, Generator], Operation],
    weights: Binder,
    weights_name: str = "",
) -> Exported:
    """The named functions, or else all the public ones, as C functions that start with `prefix`.

    `lower` runs every pass on a copy of one function. The header names `file` as their source,
    and `weights_name` as the file of weights.
    """
    chip, accesses = _chip(chip_name), global_access.accesses(module)
    outside, loader = WeightFile() if any(uses(module)) else None, signatures.loader_symbol(prefix)
    lower_globals(module)
    chosen = signatures.choose(module, names, prefix, has_loader=outside is not None)
    data, public = Data(module, weights, outside), {entry.placeholder(f): f.symbol for f in chosen}
    with naming_a_constant(lambda: module, [f.name for f in chosen]):
        texts = []
        for f in chosen:
            lowered = lower(module, f.name, CpuGenerator(chip))
            texts.append(entry.translate(lowered, f, data, chip, accesses.get(f.name), loader))
        if any(f.name in accesses for f in chosen):
            texts.append(_filled_in("turns.ll"))
        if outside:
            texts.append(_filled_in("weights.ll", **outside.sealed()))
            public["export.loader"] = loader
        support = _filled_in("support.ll") + data.text()
        linked = _linked([runtime_text(chip), support, *texts], public)
        code = data.filled(machine.object_code(linked, chip.machine))
    text = header.text(file, prefix, chip, chosen, weights_name if outside else None)
    return Exported(code, text, outside)


def _chip(name: str | None) -> Chip:
    chip = runnable_chip(None) if name in (None, "native", "host") else named_chip(name or "")
    if "linux" not in chip.triple:
        raise UnsupportedError("objects are for Linux only; name a chip with --chip")
    return chip


def _filled_in(file: str, **more: object) -> str:
    return Template(Path(__file__).with_name(file).read_text()).substitute(
        {slot.name: slot.value for slot in Slot},
        MAX_THREADS=MAX_THREADS,
        ERROR_BYTES=header.ERROR_BYTES,
        **more,
    )


def _linked(texts: Sequence[str], public: Mapping[str, str]) -> str:
    """One module that shows only the exported functions, so that no two objects can clash.

    `public` has the C name of each, by the name that it has in `texts`.
    """
    with llvm.create_context() as context, llvm.parse_assembly(texts[0], context) as module:
        for text in texts[1:]:
            module.link_in(llvm.parse_assembly(text, context))
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration:
                value.linkage = "internal"
        taken = {value.name for value in (*module.functions, *module.global_variables)}
        for name, symbol in public.items():
            if symbol in taken:
                raise ArgumentError(signatures.NAME_TAKEN.format(symbol))
            wrapper = module.get_function(name)
            wrapper.name, wrapper.linkage = symbol, "external"
        return str(module)
