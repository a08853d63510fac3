"""How a program is split, what its ranks send, and what each holds, as data for JSON."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from tilewright.compiler.source import Source
from tilewright.dialects.global_values import LOADS
from tilewright.dialects.shard.manual import MANUAL
from tilewright.errors import log_warnings
from tilewright.ir import Operation
from tilewright.ir.symbols import is_public
from tilewright.report.forms import failure_json
from tilewright.report.sharded_values import Describer
from tilewright.sharding import costs
from tilewright.sharding.cluster import Request
from tilewright.sharding.estimates import element_bytes, is_weight
from tilewright.sharding.graph import ops_of
from tilewright.sharding.links import Links
from tilewright.sharding.local import LocalEmitter
from tilewright.sharding.planning import Planned
from tilewright.sharding.rules import tensors
from tilewright.sharding.shares import share_of

Inspect = Callable[[Planned], None]


def sharding_report(
    source: Source, module: Operation, name: str, request: Request, inspect: Inspect | None = None
) -> dict[str, Any]:
    """`module` is one that `fitted` gave, and is used up. `inspect` sees each plan."""
    seen: list[_Seen] = []

    def look(planned: Planned) -> None:
        seen.append(_Seen.of(planned, source, request))
        if inspect:
            inspect(planned)

    share, guess = share_of(module, request, look), request.cluster.dynamic_size
    log_warnings(warnings := share.partitioned.warnings)
    emitters = share.partitioned.emitters or {
        share.function: LocalEmitter(share.function.body, share.grid)
    }
    memory = costs.memory(emitters[share.function], share.function)
    grid = {"name": share.grid.name, "shape": share.grid.shape, "ranks": share.grid.count()}
    traffic = [
        each
        for function, e in share.partitioned.emitters.items()
        for each in costs.traffic(e, function, seen[-1].links, guess)
    ]
    is_known = seen and share.grid.count() is not None
    held = costs.held(emitters[share.function], share.function, guess) if is_known else None
    return {
        **blank_report(source, name, request),
        "grid": grid if seen else None,
        "predicted": held and _totals(seen[-1], traffic, held),
        "values": seen[-1].values if seen else [],
        "results": seen[-1].results if seen else [],
        "collectives": list(map(asdict, traffic)),
        "memory": None if memory is None else list(map(asdict, memory)),
        "warnings": list(map(failure_json, warnings)),
    }


def blank_report(source: Source, name: str, request: Request) -> dict[str, Any]:
    """Of a function that has no plan."""
    return {
        "function": name,
        "file": source.file,
        "grid": None,
        "cluster": asdict(request.cluster),
        "predicted": None,
        "values": [],
        "results": [],
        "collectives": [],
        "memory": None,
        "warnings": [],
    }


@dataclass(frozen=True)
class _Seen:
    """What a plan says before partitioning uses its ops up."""

    values: list[dict[str, Any]]
    results: list[dict[str, Any]]
    links: Links
    seconds: float
    alone_seconds: float | None  # None if some of it is written as one rank's work
    weights: int
    state: int

    @staticmethod
    def of(planned: Planned, source: Source, request: Request) -> _Seen:
        plan, estimates = planned.plan, planned.estimates
        own = replace(
            plan, functions=[f for n, f in enumerate(plan.functions) if not n or not is_public(f)]
        )
        ops = [op for function in own.functions for op in ops_of(function)]
        weights = [value for op in ops if is_weight(op) for value in tensors(op.results)]
        state = {op.attributes["global"]: op.result for op in ops if op.name in LOADS}.values()
        is_manual = any(op.name == MANUAL or "grid_axes" in op.attributes for op in ops)
        describer = Describer(own, source.text.split("\n"), [text for text, _ in request.patterns])
        return _Seen(
            list(describer.values()),
            list(describer.results()),
            planned.links,
            estimates.compute_seconds(own),
            None if is_manual else estimates.compute_seconds(replace(own, splits={})),
            *(
                sum((v.shaped.count or 0) * element_bytes(v) for v in tensors([*each]))
                for each in (weights, state)
            ),
        )


def _totals(seen: _Seen, traffic: Sequence[costs.Traffic], held: costs.Memory) -> dict[str, Any]:
    """For one call, on the rank that has the most of each."""
    waiting = sum(each.predicted_seconds for each in traffic)
    return {
        "seconds": seen.seconds + waiting,
        "compute_seconds": seen.seconds,
        "collective_seconds": waiting,
        "one_rank_seconds": seen.alone_seconds,
        "collectives": sum(each.count for each in traffic),
        "received_bytes": sum(each.predicted_bytes for each in traffic),
        "weight_bytes": held.weights,
        "all_weight_bytes": seen.weights,
        "state_bytes": held.state,
        "all_state_bytes": seen.state,
        "peak_bytes": held.peak,
    }
