"""The ops that say what runs as one kernel. They appear only between the compiler's passes.

    %y = tilewright.group -> tensor<8x8xf32> {
      %p = tilewright.padded %image, %zero() ...
      %s = tilewright.start %zero, %empty ...
      %c = linalg.conv_2d ins(%p, %filter) outs(%s)
      %r = linalg.generic ins(%c) ...
      tilewright.yield %r
    }

A group means what its ops mean, one after another. It works on tensors or on memrefs.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import Dim, Expr
from tilewright.dialects import common
from tilewright.dialects.structured import Structured
from tilewright.ir import Operation, Trait
from tilewright.text import fields
from tilewright.text.format import define

GROUP, START, PADDED = "tilewright.group", "tilewright.start", "tilewright.padded"

ROWS = "tilewright.rows"
"""On each op of a group that runs a few rows at a time: its loops that count the shared rows."""

KEPT = "tilewright.kept"
"""On a contraction whose own result is needed after its epilogue."""

SCRATCH = "tilewright.scratch"
"""On an op of a group on rows: its outputs that only the later ops of that group read."""

NOT_PADDED = -1


def _verify_group(op: Operation) -> None:
    common.require_yield(common.require_body(op, []), [result.type for result in op.results])


define(
    GROUP,
    "(`->` type($results)^)? attr-dict-with-keyword $body",
    results="results*",
    regions="body",
    traits=Trait.RECURSIVE,
    verify=_verify_group,
)
common.define_yield("tilewright.yield", GROUP)

# Fills `dest`. The kernel of the op that updates it starts from `value`, and so never stores this.
define(
    START,
    "$value `,` $dest attr-dict `:` type($value) `,` type($dest) (`->` type($results)^)?",
    operands="value dest",
    results="results*",
    traits=Trait.PURE_ON_TENSORS,
)

# `source` amid copies of `fill`. `low` has its offset in each axis, or NOT_PADDED. `sizes` are the
# dynamic sizes of the result, which no memory ever holds.
define(
    PADDED,
    "$source `,` $fill `(` $sizes `)` attr-dict `:` type($source) `,` type($fill)"
    " `->` type($result)",
    operands="source fill sizes*:index",
    results="result",
    attributes={"low": fields.INTEGERS},
    traits=Trait.PURE_ON_TENSORS,
)


def rows_of(op: Operation) -> tuple[int, ...]:
    return tuple(op.attributes[ROWS].values) if ROWS in op.attributes else ()


def leading_axes(indices: Sequence[Expr], loops: Sequence[int]) -> int:
    """How many of the first axes these loops walk, in order."""
    pairs = enumerate(zip(indices, loops))
    return next((n for n, (i, loop) in pairs if i != Dim(loop)), min(len(indices), len(loops)))


def is_done_with(view: Structured, operand: int) -> bool:
    """Whether a later op of the group may overwrite this operand as it goes.

    The ops of a kernel take turns, each on the same few rows or on the same block of results.
    """
    if rows := rows_of(view.op):
        return leading_axes(view.maps[operand].results, rows) == len(rows)
    return operand >= len(view.inputs)
