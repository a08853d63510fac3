"""The `shard-partition` pass: from a program on whole tensors to the one that each rank runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilewright.dialects import func, shard
from tilewright.dialects.shard.collectives import standardise
from tilewright.dialects.shard.layout import Sharding
from tilewright.errors import Note, log_warnings
from tilewright.ir import Block, Operation, symbols
from tilewright.ir.types import FunctionType
from tilewright.passes.cse import cse
from tilewright.sharding import (  # noqa: F401
    convert_manual,
    convert_reshapes,
    convert_scatter,
    convert_slices,
    convert_structured,
    convert_tensors,
)
from tilewright.sharding.converter import Converter
from tilewright.sharding.drop import drop_shardings
from tilewright.sharding.graph import CONTROL, Node, Use, programs
from tilewright.sharding.grids import require_ranks
from tilewright.sharding.local import LocalEmitter
from tilewright.sharding.plan import Plan
from tilewright.sharding.propagate import propagate
from tilewright.sharding.reductions import scatter_reductions
from tilewright.sharding.rules import is_tensor


@dataclass(frozen=True)
class Signature:
    """How a function's arguments and results are split; None for what is no tensor."""

    arguments: tuple[Sharding | None, ...]
    results: tuple[Sharding | None, ...]


@dataclass
class Partitioned:
    signatures: dict[Operation, Signature] = field(default_factory=dict)
    emitters: dict[Operation, LocalEmitter] = field(default_factory=dict)  # they know the sizes
    warnings: list[Note] = field(default_factory=list)
    variables: dict[str, tuple[Sharding, tuple[int, ...]]] = field(
        default_factory=dict
    )  # and shapes


def partition_functions(root: Operation) -> None:
    """Give each annotated function the types and the collectives of one rank's share of it.

        %y = linalg.matmul ...    with the contraction split over grid axis 0
        ->
        %p = linalg.matmul ...    on this rank's parts
        %y = shard.all_reduce %p on @grid grid_axes = [0]

    Functions that call each other are converted together. What is not annotated is propagated.
    """
    for functions in programs(root):
        if plan := propagate(functions):
            for op in (op for function in functions for op in function.walk()):
                if op.name == "shard.sharding":
                    require_ranks(shard.grid_of(op))
            log_warnings(partition(plan).warnings)
            for op in [op for function in functions for op in function.walk()]:
                standardise(op)


def partition(plan: Plan) -> Partitioned:
    done = Partitioned()
    nodes = {n.op: n for n in plan.nodes if n.op.name not in (*CONTROL, *func.FUNCTIONS)}
    for node in (node for node in plan.nodes if node.op.name == "util.global" and node.op.block):
        _split_variable(plan, node, done)
    for function in plan.functions:
        old, new = function.body, Block()
        returns = [Use(old.terminator, i) for i in range(len(old.terminator.operands))]
        done.signatures[function] = Signature(
            tuple(plan.sharding(v) if is_tensor(v) else None for v in old.arguments),
            tuple(plan.sharding_for(use) if is_tensor(use.value) else None for use in returns),
        )
        e = done.emitters[function] = LocalEmitter(new, plan.grid)
        e.location = function.location
        Converter(plan, nodes, e, done.warnings).convert(old, new)
        _replace_body(function, new)
    for function, e in done.emitters.items():
        drop_shardings(function)
        _drop_dead(function)
        scatter_reductions(e, function)
        with symbols.frozen_symbols():
            cse(function)
    done.warnings = list(dict.fromkeys(done.warnings))
    return done


def _split_variable(plan: Plan, node: Node, done: Partitioned) -> None:
    """Whoever loads the module gives each rank its part of the initial value."""
    attributes, sharding = node.op.attributes, Sharding(plan.splits_of(node))
    if sharding.axes:
        done.variables[attributes["sym_name"]] = sharding, attributes["type"].static_shape
        attributes["type"] = sharding.local_type(attributes["type"], plan.grid)
        attributes.pop("initial_value", None)


def _replace_body(function: Operation, body: Block) -> None:
    for op in function.body:
        op.erase()
    function.regions[0].blocks.clear()
    function.regions[0].append(body)
    function.attributes["function_type"] = FunctionType(
        tuple(value.type for value in body.arguments),
        tuple(value.type for value in body.terminator.operands),
    )


def _drop_dead(function: Operation) -> None:
    for op in reversed(list(function.walk())):
        if op.results and op.block is not None and op.is_dead:
            op.erase()
