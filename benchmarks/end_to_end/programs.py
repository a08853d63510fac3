"""Seeded programs of any length, and the processes that time tools on them."""

import gc
import io
import os
import random
import tempfile
import time
from collections.abc import Callable
from typing import Any

from comparison.worker import Unfit

_MATRIX = "affine_map<(i, j) -> (i, j)>"
_ROWS = "affine_map<(i, j) -> (i)>"
_LAYER = """
  %empty{n} = tensor.empty() : {out}
  %zeros{n} = linalg.fill ins(%zero : f32) outs(%empty{n} : {out}) -> {out}
  %product{n} = linalg.matmul ins(%x{n}, %w{n} : {x}, {w}) outs(%zeros{n} : {out}) -> {out}
  %column{n} = tensor.empty() : {column}
  %start{n} = linalg.fill ins(%zero : f32) outs(%column{n} : {column}) -> {column}
  %sum{n} = linalg.reduce {{ arith.addf }} ins(%product{n} : {out}) outs(%start{n} : {column})
      dimensions = [1]
  %x{next} = linalg.generic {{indexing_maps = [{matrix}, {rows}, {matrix}],
      iterator_types = ["parallel", "parallel"]}}
      ins(%product{n}, %sum{n} : {out}, {column}) outs(%empty{n} : {out}) {{
  ^bb0(%a: f32, %b: f32, %old: f32):
    %c = arith.subf %a, %b : f32
    %d = math.{activation} %c : f32
    linalg.yield %d : f32
  }} -> {out}"""
OPS_IN_LAYER = 10  # as they are written


def arithmetic(ops: int) -> str:
    chooser, lines = random.Random(0), []
    for n in range(2, ops + 2):
        name = chooser.choice(("addf", "subf", "mulf", "maximumf"))
        lines.append(f"  %v{n} = arith.{name} %v{n - 1}, %v{chooser.randrange(n)} : f32")
    head = "func.func @main(%v0: f32, %v1: f32) -> f32 {"
    return "\n".join([head, *lines, f"  func.return %v{ops + 1} : f32", "}", ""])


def network(ops: int) -> str:
    """Widths are drawn at random, so that few kernels are alike and each must be compiled."""
    chooser, layers = random.Random(0), max(ops // OPS_IN_LAYER, 1)
    widths = [chooser.randrange(16, 1024) for _ in range(layers + 1)]
    values = [f"tensor<64x{width}xf32>" for width in widths]
    weights = [f"tensor<{a}x{b}xf32>" for a, b in zip(widths, widths[1:])]  # noqa: RUF007
    words = {"column": "tensor<64xf32>", "matrix": _MATRIX, "rows": _ROWS}
    body = [
        _LAYER.format(
            n=n,
            next=n + 1,
            x=values[n],
            w=weights[n],
            out=values[n + 1],
            activation=("tanh", "absf", "erf")[n % 3],
            **words,
        )
        for n in range(layers)
    ]
    parameters = ", ".join([f"%x0: {values[0]}", *(f"%w{n}: {w}" for n, w in enumerate(weights))])
    head = f"func.func @main({parameters}) -> {values[-1]} {{\n  %zero = arith.constant 0.0 : f32"
    return "".join([head, *body, f"\n  return %x{layers} : {values[-1]}\n}}\n"])


def _timed(call: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Reader:
    """Parses, verifies and prints one text. Imports are left out of the time."""

    def __init__(self, tool: str, text: str):
        self.text = text
        self.through = self._ours if tool == "tilewright" else self._xdsl
        if self.through(arithmetic(10)).count("arith.") != 10:
            raise Unfit("wrong result: it lost ops")

    def once(self) -> float:
        return _timed(lambda: self.through(self.text))

    def _ours(self, text: str) -> str:
        from tilewright import dialects
        from tilewright.text import print_ir

        return print_ir(dialects.parse(text, "<benchmark>"))

    def _xdsl(self, text: str) -> str:
        from xdsl.context import Context
        from xdsl.dialects import arith, builtin, func
        from xdsl.parser import Parser
        from xdsl.printer import Printer

        context, stream = Context(), io.StringIO()
        for dialect in (builtin.Builtin, func.Func, arith.Arith):
            context.load_dialect(dialect)
        module = Parser(context, text).parse_module()
        module.verify()
        Printer(stream).print_op(module)
        return stream.getvalue()


class Compiler:
    """Takes one text to loaded machine code, with an empty cache. Imports are left out."""

    def __init__(self, text: str):
        self.text = network(3 * OPS_IN_LAYER)
        self.once()
        self.text = text

    def once(self) -> float:
        import tilewright

        with tempfile.TemporaryDirectory() as folder:
            os.environ["TILEWRIGHT_CACHE_DIR"] = folder
            return _timed(lambda: tilewright.compile(self.text)["main"])
