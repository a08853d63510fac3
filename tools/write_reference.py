"""Write docs/ops.md from the tables of ops, and docs/python-reference.md from the public names.

python tools/write_reference.py [--check]
"""

import argparse
import inspect
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

from tilewright import dialects, files
from tilewright.dialects.linalg.retired import RETIRED
from tilewright.importers.onnx import refusals as onnx_refusals
from tilewright.importers.pytorch import refusals as pytorch_refusals
from tilewright.ir.definition import REGISTRY

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by tools/write_reference.py. -->\n"
_BUILT_BY_USERS = ("Schedule", "Template", "Pattern", "Workload")
GUIDES = {
    "tilewright": "[Python](python.md) and [the layout viewer](layout-viewer.md) explain these.",
    "tilewright.schedule": "[Scheduling](scheduling.md) explains these.",
    "tilewright.layout": "[Linear layouts](layouts.md) explains these.",
}


def _op_table(names: Iterable[str]) -> Iterator[str]:
    yield "| Dialect | Ops |\n| --- | --- |"
    for dialect, group in groupby(sorted(names), lambda name: name.partition(".")[0]):
        yield f"| `{dialect}` | {' '.join(f'`{name[len(dialect) + 1 :]}`' for name in group)} |"


def _refusals(reasons: dict[str, str]) -> Iterator[str]:
    yield "| Why | Ops |\n| --- | --- |"
    for reason, names in groupby(reasons, reasons.get):
        why = reason.partition(";")[0]
        yield f"| {why[0].upper()}{why[1:]}. | {' '.join(f'`{name}`' for name in names)} |"


def ops_page() -> Iterator[str]:
    dialects.load_for("stablehlo. chlo. sdy.")
    everywhere = set(REGISTRY)
    dialects.load_for("async. gpu. llvm. nvvm. rocdl.")
    own = {name for name in everywhere if name.startswith("tilewright.")}
    yield "# Supported ops\n"
    yield (
        "These ops are read, verified and printed. A target that cannot run one says so at the\n"
        "op. [MLIR](mlir.md) has what is left out and the older spellings, and\n"
        "[Semantics](semantics.md) has what ops do where their dialect leaves a choice.\n"
    )
    yield "## For every target\n"
    yield from _op_table(everywhere - own - RETIRED)
    yield "\n## PyTorch\n"
    yield (
        "An op of ATen is compiled if we lower it, or if PyTorch can decompose it into such ops.\n"
        "Of the core set and of PyTorch's own test data, these are refused, with what is built\n"
        "on them. [PyTorch](pytorch.md#ops) has the limits of the others.\n"
    )
    yield from _refusals(pytorch_refusals.REFUSED)
    yield "\n## ONNX\n"
    yield "Every op of its own domain is compiled, [within limits](onnx.md#limits), but these.\n"
    yield from _refusals(onnx_refusals.REFUSED)
    yield "\n## For GPUs\n"
    yield "See [what a module may hold](gpu-binaries.md#what-a-module-may-hold).\n"
    yield from _op_table(set(REGISTRY) - everywhere)
    yield "\n## Between passes\n"
    yield "These are the compiler's own, and may change in any release.\n"
    yield from _op_table(own)


def _call(name: str, value: Any) -> str:
    """How it is called, without annotations. A class whose constructor is internal is named."""
    if isinstance(value, type) and not name.endswith(_BUILT_BY_USERS):
        return name
    parameters = inspect.signature(value).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    text = f"{name}{plain}"
    for each in parameters:  # a function's repr holds its address
        for default in each.default if isinstance(each.default, tuple) else [each.default]:
            if inspect.isfunction(default):
                text = text.replace(repr(default), default.__name__)
    return text


def python_page() -> Iterator[str]:
    yield "# Python reference\n"
    yield (
        "These are all the public names, with the attributes and methods that their guides list.\n"
        "Every other name and module is internal, and may change in any release."
    )
    for package, guide in GUIDES.items():
        module = import_module(package)
        yield f"\n## `{package}`\n\n{guide}\n\n| Name | Meaning |\n| --- | --- |"
        for name in module.__all__:
            value = getattr(module, name)
            summary = " ".join(inspect.cleandoc(value.__doc__).partition("\n\n")[0].split())
            yield f"| `{_call(name, value)}` | {summary} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a page is out of date")
    is_check = parser.parse_args().check
    for name, lines in {"ops.md": ops_page(), "python-reference.md": python_page()}.items():
        text = NOTICE + "\n".join(lines) + "\n"
        if not is_check:
            files.write_text(DOCS / name, text)
        elif (DOCS / name).read_text("utf-8") != text:
            sys.exit(f"docs/{name} is out of date; run python tools/write_reference.py")


if __name__ == "__main__":
    main()
