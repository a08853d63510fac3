"""The function that a graph of ATen ops becomes, with the tracer that fills it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tilewright.build.values import Val
from tilewright.importers.main import Main
from tilewright.importers.pytorch import graphs, numbers, ops  # noqa: F401  # which fills the table
from tilewright.importers.pytorch.graphs import GraphModule
from tilewright.importers.pytorch.symbols import Expression
from tilewright.importers.pytorch.tracer import Tracer
from tilewright.ir import Value
from tilewright.ir.types import I64, INDEX

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}


class TracedMain(Main):
    def __init__(
        self, module: GraphModule, missing: Callable[[Expression], Val | None] = lambda _: None
    ):
        """`missing` may supply a symbol that is no size of an argument."""
        super().__init__()
        self.tracer = Tracer(self.e, _fake_mode(module), missing)

    def number_argument(self, kind: type, name: str | None = None) -> Val:
        """As `Symbols` holds it."""
        given = self.e.val(self.argument(numbers.element(_NUMBERS[kind]), name))
        return given.to(INDEX) if given.type == I64 else given

    def number_result(self, number: Any) -> Value:
        kind = number.node.pytype if isinstance(number, graphs.SYMBOLIC) else type(number)
        return self.tracer.number(number, _NUMBERS[kind]).value


def _fake_mode(module: GraphModule) -> Any:
    found = (graphs.value(node) for node in module.graph.nodes)
    mode = next((x.fake_mode for x in found if hasattr(x, "fake_mode")), None)
    return mode or torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
