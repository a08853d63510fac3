"""Checks, at each call of an exported program, of what its tracing took for granted about sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.build.values import Val
from tilewright.importers.pytorch import graphs
from tilewright.importers.pytorch.graphs import Graph, Node, Size, aten, value
from tilewright.importers.pytorch.ops.reductions import axes_of
from tilewright.importers.pytorch.symbols import Expression
from tilewright.importers.pytorch.tracer import Tracer

_EXTREMES = (
    *(aten.amax.default, aten.max.default, aten.max.dim, aten.argmax.default),
    *(aten.amin.default, aten.min.default, aten.min.dim, aten.argmin.default),
    aten.aminmax.default,
)
_SQUEEZES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
_REFLECTIONS = [getattr(aten, f"reflection_pad{rank}d").default for rank in (1, 2, 3)]


class Assumptions:
    def __init__(self, tracer: Tracer):
        self._tracer, self._e, self._symbols = tracer, tracer.e, tracer.symbols
        self._names: dict[Expression, Expression] = {}
        self._checked: set[Expression] = set()

    def name(self, size: Size, name: str) -> None:
        """What messages call a size of an argument."""
        if not graphs.is_static(size) and (symbol := size.node.expr).is_Symbol:
            self._names.setdefault(symbol, type(symbol)(name, **symbol.assumptions0))

    def _shown(self, expression: Expression) -> str:
        shown = str(expression.xreplace(self._names))
        return shown.replace("{", "(").replace("}", ")")

    def require_ranges(self, ranges: Mapping[Expression, Any]) -> None:
        """PyTorch traces as if no size were under 2, but lets a model run on those."""
        for size, limits in ranges.items():
            if not self._symbols.has_all_of(size) or (found := self._symbols.emit(size)).is_float:
                continue
            start = f"{self._shown(size)} is {{}}, but the model was exported for"
            if (low := limits.lower) > 2:
                self._e.require(found >= int(low), f"{start} at least {low}", found)
            if (high := limits.upper).is_Integer:
                self._e.require(found <= int(high), f"{start} at most {high}", found)

    def require_guards(self) -> None:
        """Those that are new: from the export at first, and then from the decompositions."""
        for guard in self._tracer.guards():
            if guard not in self._checked:
                self._checked.add(guard)
                message = f"the model was exported for sizes with {self._shown(guard)}"
                self._e.require(self._symbols.emit(guard), message)

    def require_of_ops(self, graph: Graph) -> None:
        """Where a size under 2 is an error, or changes a result's rank, PyTorch leaves no guard."""
        outer = self._e.location
        for node in graph.nodes:
            for size, holds, fault in self._needs(node):
                self._e.location, op = graphs.location(node), node.target.overloadpacket.__name__
                message = f"{self._shown(size.node.expr)} is {{}}, but {op} {fault}"
                self._e.require(holds, message, self._tracer.index(size))
        self._e.location = outer

    def _needs(self, node: Node) -> Iterator[tuple[Size, Val, str]]:
        op = node.target
        if op not in (*_EXTREMES, *_REFLECTIONS, *_SQUEEZES, aten.topk.default):
            return
        x, first, second, *_ = *map(value, node.args), None, None
        if op in _REFLECTIONS:
            least = [(-1 - n // 2, value(amount) + 1) for n, amount in enumerate(first)]
        elif op is aten.topk.default:
            least = [(axis, first) for axis in axes_of(x, -1 if second is None else second)]
        else:
            least = [(axis, 1) for axis in axes_of(x, node.kwargs.get("dim", first))]
        for axis, limit in least:
            if graphs.is_static(size := x.shape[axis]) or not self._is_known(size, limit):
                continue
            found = self._e.like(self._tracer.index(size))
            if op in _SQUEEZES:
                yield size, found.ne(1), "was exported as keeping that axis; name other axes in it"
            else:
                yield size, found >= self._tracer.index(limit), "needs more elements there"

    def _is_known(self, *sizes: Size) -> bool:
        return all(graphs.is_static(n) or self._symbols.has_all_of(n.node.expr) for n in sizes)
