"""The op that holds one rank's own code amid a program on whole tensors.

    %a = shard.shard %x to %rows annotate_for_users : tensor<8xf32>
    %m = tilewright.manual(%a) : (tensor<8xf32>) -> tensor<4xf32> {
    ^bb0(%mine: tensor<4xf32>):
      %sum = shard.all_reduce %mine on @grid grid_axes = [0] : tensor<4xf32> -> tensor<4xf32>
      tilewright.manual_yield %sum : tensor<4xf32>
    }
    %y = shard.shard %m to %whole : tensor<4xf32>

Each operand is the result of an annotation for users, and each result's one user is a plain
annotation. The body takes and yields one rank's parts of them, and holds no annotations.
"""

from __future__ import annotations

from tilewright.dialects import common
from tilewright.ir import Operation, Trait
from tilewright.text.format import define

MANUAL, MANUAL_YIELD = "tilewright.manual", "tilewright.manual_yield"


def _verify(op: Operation) -> None:
    if len(op.regions[0].blocks) != 1 or op.body.terminator.name != MANUAL_YIELD:
        raise op.error(f"needs one block that ends in '{MANUAL_YIELD}'")
    for wholes, parts in (
        (op.operands, op.body.arguments),
        (op.results, op.body.terminator.operands),
    ):
        kinds = [[getattr(v.type, "element", None) for v in side] for side in (wholes, parts)]
        if kinds[0] != kinds[1]:
            raise op.error("needs a body that takes a part of each operand, and gives its results'")


define(
    MANUAL,
    "`` `(` $inputs `)` attr-dict `:` functional-type($inputs, $results) $body",
    operands="inputs*:tensor",
    results="results*:tensor",
    regions="body",
    traits=Trait.RECURSIVE | Trait.ISOLATED,
    verify=_verify,
)
common.define_yield(MANUAL_YIELD, MANUAL)
