"""The kernels for `out += f(a) * g(b)` over any linear maps: matmuls and convolutions alike.

The scheduler picks the loops of the register tile. The others join them in four walks: batch,
rows, columns and depth. Which kernel runs is then a matter of sizes, and is decided at run time
where those are dynamic.
"""

from __future__ import annotations

from tilewright.codegen.decisions import fork
from tilewright.cpu.contraction import blocked, thin
from tilewright.cpu.contraction.matching import Contraction, match
from tilewright.cpu.contraction.problem import Problem
from tilewright.transforms.emitter import every

__all__ = ["Contraction", "Problem", "emit", "match"]

_FEW_ROWS = (
    "Are the rows too few for tiles?",
    "dot products along the depth",
    "register tiles",
    "very few rows, and a second factor that lies along the depth",
)
_FEW_COLUMNS = (
    "Are the columns too few for vectors?",
    "dot products along the depth",
    "register tiles in cache blocks",
    "very few columns, and a first factor that lies along the depth",
)


def emit(p: Problem) -> None:
    e = p.e
    for _ in e.when(every(p.batch.size > 0, p.m > 0, p.n > 0)):
        for has_few_rows in e.branches(fork(e, thin.suits_few_rows(p), *_FEW_ROWS)):
            if has_few_rows:
                thin.Kernel(p, is_turned=True).launch()
                continue
            for has_few_columns in e.branches(fork(e, thin.suits_few_columns(p), *_FEW_COLUMNS)):
                (thin.Kernel(p, is_turned=False) if has_few_columns else blocked.Kernel(p)).launch()
