"""LLVM's mlir-opt, whose answers ours are compared with, and the sample programs for both."""

import re
import subprocess
from functools import cache
from pathlib import Path

from support import outside

from tilewright import dialects
from tilewright.ir import Block, Builder, Operation, Region, Trait
from tilewright.ir.types import FunctionType

SAMPLES = sorted((outside.ROOT / "tests/dialects/samples").glob("*.mlir"))
GENERIC = ("--mlir-print-op-generic", "--mlir-print-local-scope")
NEWER = {
    "arith.convertf",
    "arith.flush_denormals",
    "arith.subui_extended",
    "linalg.scaled_contract",
}
"""Ops of releases after LLVM 22."""
MARKER = "// -----\n"

_CACHED_MAPS = re.compile(r"linalg\.memoized_indexing_maps = \[[^\]]*\](, )?")


@cache
def run(text, *flags):
    command = [outside.tool("mlir-opt-22"), "--allow-unregistered-dialect", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")


def mlir_opt(text, *flags):
    """Its output, less the cache of maps that it prints on linalg ops in generic form."""
    done = run(text, *flags)
    assert done.returncode == 0, done.stderr
    return _CACHED_MAPS.sub("", done.stdout).replace("}) {} :", "}) :").rstrip("\n") + "\n"


def mlir_opt_each(texts, *flags):
    """Its output for each of many programs, from one run. A refused one gives ''."""
    done = run(MARKER.join(text + "\n" for text in texts), "--split-input-file", *flags)
    outputs = done.stdout.split(MARKER)
    assert len(outputs) == len(texts), done.stderr[-2000:]
    return [output.rstrip("\n") + "\n" if output else "" for output in outputs]


def mlir_runner(*flags):
    """The command that runs `@main`. Only LLVM's -dev package has its library's plain name."""
    runner = outside.tool("mlir-runner-22")
    folder = Path(runner).resolve().parent.parent / "lib"
    command = [runner, *flags, "-e", "main", "--entry-point-result=void"]
    for name in ("libmlir_c_runner_utils", "libmlir_runner_utils"):
        if (library := min(folder.glob(f"{name}.*"), default=None)) is None:
            outside.missing(f"{name} is not installed in {folder}")
        command.append(f"--shared-libs={library}")
    return command


def parse(text):
    return dialects.parse(text, "<stdin>", any_op=True)


@cache
def lone_ops():
    """Each op of the samples that refers to no symbol, alone in a function."""
    functions = [
        op for path in SAMPLES for op in parse(path.read_text()).walk() if op.name == "func.func"
    ]
    ops = (op for function in functions for op in function.children())
    return [
        _alone(op)
        for op in ops
        if not op.has(Trait.TERMINATOR)
        and not any(
            i.name in ("func.call", "memref.get_global") or "global" in i.attributes
            for i in op.walk()
        )
    ]


def _alone(op):
    inputs = list(dict.fromkeys([*op.operands, *op.captures()]))
    b = Builder(Block(value.type for value in inputs))
    copy = b.insert(op.clone(dict(zip(inputs, b.block.arguments))))
    b.op("func.return", [copy.results])
    type = FunctionType(tuple(v.type for v in inputs), tuple(v.type for v in op.results))
    attributes = {"sym_name": "f", "function_type": type}
    return Operation("func.func", attributes=attributes, regions=[Region(b.block)])
