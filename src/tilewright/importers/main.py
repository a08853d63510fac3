"""The module that a model becomes: its one function, and the globals that hold its weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.dialects import parameters
from tilewright.ir import Block, Builder, Operation, Region, Value
from tilewright.ir.attributes import UNIT, Attribute, DenseElements, DictAttr, SymbolRef, constant
from tilewright.ir.types import FunctionType, IntegerType, Type, bit_width

_NAME = "iree.abi.name"


class Main:
    def __init__(self) -> None:
        self._globals, self.body = Builder(Block()), Block()
        self._names: list[str | None] = []
        self._defined: set[str] = set()
        self.e = Emitter(self.body)

    def argument(self, type: Type, name: str | None = None) -> Value:
        self._names.append(name)
        return self.body.add_argument(type)

    def parameter(self, name: str, type: Type, is_mutable: bool = False) -> Value:
        """Loads the global whose value is the parameter of this name."""
        return self._load(name, type, parameters.named("model", name, type), is_mutable)

    def zeroed_state(self, name: str, type: Type) -> Value:
        """Loads a mutable global that starts as zeros, and so needs no parameter."""
        return self._load(name, type, constant(0, type), is_mutable=True)

    def inline_weight(self, name: str, value: DenseElements, is_mutable: bool) -> Value:
        """Loads a global whose elements are in the MLIR."""
        return self._load(name, value.type, value, is_mutable)

    def _load(self, name: str, type: Type, start: Attribute, is_mutable: bool) -> Value:
        if (symbol := _symbol(name)) not in self._defined:
            self._defined.add(symbol)
            attributes: dict[str, Any] = {"sym_name": symbol, "sym_visibility": "private"}
            attributes |= {"type": type, "initial_value": start}
            attributes |= {"is_mutable": UNIT} if is_mutable else {}
            self._globals.op("util.global", attributes=attributes)
        return self.e.op("util.global.load", [], [type], {"global": SymbolRef(symbol)}).result

    def store(self, name: str, value: Value) -> None:
        self.e.op("util.global.store", [value], [], {"global": SymbolRef(_symbol(name))})

    def unsigned(self, result: Value) -> Value:
        """Only a result says that it is unsigned, so that its array does."""
        element = IntegerType(bit_width(result.shaped.element), "u")
        return self.e.value("tensor.bitcast", [result], result.shaped.with_element(element))

    def finish(self, results: Sequence[Value], names: Sequence[str | None] = ()) -> Operation:
        self.e.op("func.return", [results])
        types = (tuple(value.type for value in each) for each in (self.body.arguments, results))
        attributes: dict[str, Any] = {"sym_name": "main", "function_type": FunctionType(*types)}
        for key, given in (("arg_attrs", self._names), ("res_attrs", names)):
            if any(given):
                attributes[key] = tuple(DictAttr.of({_NAME: n} if n else {}) for n in given)
        self._globals.op("func.func", attributes=attributes, bodies=[self.body])
        return Operation("builtin.module", regions=[Region(self._globals.block)])


def _symbol(weight: str) -> str:
    """No weight's global is called `main`."""
    return f"{weight}_" if weight.rstrip("_") == "main" else weight
