"""The module that a graph becomes: its one function, and the globals that hold its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.dialects import parameters
from tilewright.importers.pytorch import graphs, numbers, ops  # noqa: F401  # which fills the table
from tilewright.importers.pytorch.graphs import GraphModule, Tensor
from tilewright.importers.pytorch.symbols import Expression
from tilewright.importers.pytorch.tracer import Tracer
from tilewright.ir import Block, Builder, Operation, Region, Value
from tilewright.ir.attributes import UNIT, DictAttr, SymbolRef
from tilewright.ir.types import I64, INDEX, FunctionType, Type

_NAME = "iree.abi.name"
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}


class Main:
    def __init__(
        self, module: GraphModule, missing: Callable[[Expression], Val | None] = lambda _: None
    ):
        """`missing` may supply a symbol that is no size of an argument."""
        self._globals, self._body = Builder(Block()), Block()
        self._names: list[str | None] = []
        self.e = Emitter(self._body)
        self.tracer = Tracer(self.e, _fake_mode(module), missing)

    def argument(self, type: Type, name: str | None = None) -> Value:
        self._names.append(name)
        return self._body.add_argument(type)

    def number_argument(self, kind: type, name: str | None = None) -> Val:
        """As `Symbols` holds it."""
        given = self.e.val(self.argument(numbers.element(_NUMBERS[kind]), name))
        with self.e.inside(self._body):
            return given.to(INDEX) if given.type == I64 else given

    def number_result(self, number: Any) -> Value:
        kind = number.node.pytype if isinstance(number, graphs.SYMBOLIC) else type(number)
        return self.tracer.number(number, _NUMBERS[kind]).value

    def parameter(self, name: str, like: Tensor, is_mutable: bool = False) -> Value:
        """Defines a global whose value is the parameter of this name, and loads it."""
        type = numbers.tensor_type(like)
        attributes = {"sym_name": name, "sym_visibility": "private", "type": type}
        attributes["initial_value"] = parameters.named("model", name, type)
        self._globals.op(
            "util.global", attributes=attributes | ({"is_mutable": UNIT} if is_mutable else {})
        )
        return self.e.op("util.global.load", [], [type], {"global": SymbolRef(name)}).result

    def store(self, name: str, value: Value) -> None:
        self.e.op("util.global.store", [value], [], {"global": SymbolRef(name)})

    def finish(self, results: Sequence[Value], names: Sequence[str | None] = ()) -> Operation:
        self.e.op("func.return", [results])
        types = (tuple(value.type for value in each) for each in (self._body.arguments, results))
        attributes: dict[str, Any] = {"sym_name": "main", "function_type": FunctionType(*types)}
        for key, given in (("arg_attrs", self._names), ("res_attrs", names)):
            if any(given):
                attributes[key] = tuple(DictAttr.of({_NAME: n} if n else {}) for n in given)
        self._globals.op("func.func", attributes=attributes, bodies=[self._body])
        return Operation("builtin.module", regions=[Region(self._globals.block)])


def _fake_mode(module: GraphModule) -> Any:
    found = (graphs.value(node) for node in module.graph.nodes)
    mode = next((x.fake_mode for x in found if hasattr(x, "fake_mode")), None)
    return mode or torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
