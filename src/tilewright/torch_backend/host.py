"""Splits a graph of ATen ops into one program, and the Python around its call.

The program has the arithmetic, on row-major tensors. Python is left with what computes no element:
sizes, the strides of results, results that are views, and handing new values to changed inputs.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Set
from functools import cache, partial
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from tilewright.build.elementwise import full, transpose
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import graphs, numbers
from tilewright.importers.pytorch.function import TracedMain
from tilewright.importers.pytorch.graphs import SYMBOLIC, GraphModule, Node, aten, is_tensor, value
from tilewright.importers.pytorch.symbols import Expression
from tilewright.importers.pytorch.tracer import OWN_LOWERING, needed_nodes
from tilewright.ir import Value
from tilewright.ir.types import MemRefType
from tilewright.torch_backend import layouts, stores
from tilewright.torch_backend.calls import CompiledGraph, Operand, Result
from tilewright.torch_backend.settings import Settings
from tilewright.torch_backend.weights import WEIGHT, Frozen, thawing


class Refusals(Exception):
    """Some nodes cannot be compiled. It has the error for each, by the node's name."""

    def __init__(self, errors: dict[str, UnsupportedError]):
        self.errors = errors


def compile_graph(
    module: GraphModule, settings: Settings, is_whole: bool = True
) -> Callable[..., Any]:
    """Leaves `module` as it is. If it is only a part of a graph, its results' strides are exact."""

    def compile(live: Set[str]) -> Callable[..., Any]:
        return _Split(module, settings, is_whole, live).compile()

    return thawing(compile) if settings.freeze else compile(set())


def base_of(node: Node) -> Node:
    """The tensor whose memory `node` is a view of, or else itself."""
    while graphs.is_view((op := node.args[0] if node.target is operator.getitem else node).target):
        node = op.args[0]
    return node


def _is_spread(view: Node) -> bool:
    """Whether it comes from an `expand`, and so would take more memory than its base."""
    while view is not base_of(view):
        if view.target is aten.expand.default:
            return any(graphs.same(stride, 0) for stride in value(view).stride())
        view = view.args[0]
    return False


def _graph_class(settings: Settings) -> type[CompiledGraph]:
    if settings.gpu is None:
        return CompiledGraph
    from tilewright.torch_backend.gpu_calls import GpuGraph

    return GpuGraph


class _Split:
    def __init__(self, module: GraphModule, settings: Settings, is_whole: bool, live: Set[str]):
        """`live` has the weights that are not to be frozen."""
        self.settings, self.is_whole, self.live = settings, is_whole, live
        self.graph = torch.fx.Graph()  # becomes the program
        copies: dict[Node, Node] = {}
        self.graph.output(self.graph.graph_copy(module.graph, copies))
        self.names = {copy: node.name for node, copy in copies.items()}
        self.module, self.host = module, torch.fx.Graph()
        self.inputs = graphs.placeholders(self.graph)
        self.on_host = {node: self.host.placeholder(node.name) for node in self.inputs}
        self.symbols = {
            value(n).node.expr: n for n in self.inputs if isinstance(value(n), SYMBOLIC)
        }
        self.main = TracedMain(module, self._symbol_operand)
        self.operands: list[tuple[Node, Operand]] = []  # each with the host's node that gives it
        self.weights: dict[str, Node] = {}  # the host's node for each one that is frozen
        self.results: list[Node] = []
        self.stored: dict[Node, stores.SliceStore] = {}  # by input
        self.call = self.host.call_function(CompiledGraph.run)  # its program comes last

    def compile(self) -> Callable[..., Any]:
        self._take_constants()
        self._give_outputs()
        if self.results or any(map(graphs.has_effect, self.graph.nodes)) or self.stored:
            self._call_program()
        else:
            self.host.erase_node(self.call)
        forward: Callable[..., Any] = torch.fx.GraphModule(self.module, self.host).forward
        return forward

    def _call_program(self) -> None:
        tracer = self.main.tracer
        tracer.refused = {}
        with tracer.active():
            needed = needed_nodes(self.graph)
            for node in self.inputs:
                if is_tensor(node) and node in needed:
                    self._take_tensor(node)
            outputs = tracer.run(self.module, list(map(value, self.inputs)), self.graph)
            if tracer.refused:
                raise Refusals({self.names[node]: error for node, error in tracer.refused.items()})
            module = self.main.finish(list(map(self._stored_result, outputs, self.results)))
        settings, operands = self.settings, [operand for _, operand in self.operands]
        fakes = map(value, self.results)
        results = [Result(getattr(x, "dtype", None), settings.is_on_gpu(x)) for x in fakes]
        make = partial(_graph_class(settings), module, operands, results, settings)
        self.call.args = tuple(source for source, _ in self.operands)
        if self.weights:
            self.call.target = Frozen(make, list(self.weights)).run
            self.call.args = (list(self.weights.values()), *self.call.args)
        else:
            self.call.target = make({}).run

    def _before_call(self, function: Callable[..., Any], *arguments: Any) -> Node:
        with self.host.inserting_before(self.call):
            return self.host.call_function(function, arguments)

    # Inputs

    def _take_constants(self) -> None:
        """Constant tensors are passed as the inputs are, so that the code is the same for any."""
        first_op = next(node for node in self.graph.nodes if node.op != "placeholder")
        for node in self.graph.find_nodes(op="get_attr"):
            constant = operator.attrgetter(node.target)(self.module)
            if isinstance(constant, torch.Tensor) and constant.numel() != 1:
                with self.graph.inserting_before(first_op):
                    given = self.graph.placeholder(f"{node.name}_given")
                with self.main.tracer.active():
                    given.meta["val"] = torch.empty_strided(
                        constant.shape,
                        constant.stride(),
                        dtype=constant.dtype,
                        device=constant.device,
                    )
                node.replace_all_uses_with(given)
                self.inputs.append(given)
                with self.host.inserting_before(self.call):
                    self.on_host[given] = self.host.get_attr(node.target)

    def _take_tensor(self, node: Node) -> None:
        """Each input is passed as the memory that it has, and the program makes the view of it."""
        tracer, x, source = self.main.tracer, value(node), self.on_host[node]
        name = node.meta.get(WEIGHT)
        if name and name not in self.live and graphs.is_static(*x.shape):
            self.weights[name] = source
            tracer.bind(x, self.main.parameter(name, numbers.tensor_type(x)))
            return
        layout = layouts.of_input(x)
        if layout.needs_copy:
            source = self._before_call(layouts.row_major_copy, source)
        self.operands.append((source, Operand.of(x.dtype, layout, self.settings.is_on_gpu(x))))
        if self.settings.has_device and not (x.dim() or self.settings.is_on_gpu(x)):
            # As Dynamo passes a float that varies. Kernels take it by value, with no copy.
            number = self.main.e.val(self.main.argument(numbers.element(x.dtype)))
            tracer.bind(x, full(self.main.e, [], number))
            return
        stored = tracer.blank(layout.shape, x.dtype)
        type = numbers.tensor_type(stored)
        if store := self.stored.get(node):
            buffer = self.main.argument(MemRefType(type.shape, type.element))
            store.node.meta[OWN_LOWERING] = partial(store.emit, buffer, self.settings.has_device)
            return
        tracer.bind(stored, self.main.argument(type))
        tracer.bind(x, layouts.viewed(tracer, tracer.value(stored), layout, x))

    def _symbol_operand(self, symbol: Expression) -> Val | None:
        """Only a number that is no size of an operand is passed by itself."""
        if symbol not in self.symbols:
            return None
        kind = value(node := self.symbols[symbol]).node.pytype
        self.operands.append((self.on_host[node], Operand.of_number(kind)))
        return self.main.number_argument(kind)

    # Outputs

    def _give_outputs(self) -> None:
        changes = self.graph.find_nodes(op="call_function", target=aten.copy_.default)
        for change in changes if self.is_whole else ():
            if store := stores.SliceStore.of(change):
                self.stored[change.args[0]] = store
                store.node.meta[OWN_LOWERING] = None
        if self.is_whole:
            with self.host.inserting_before(self.call):
                stores.check_apart(self.graph, self.host, self.on_host)
        output, wanted = self.graph.output_node(), graphs.outputs(self.graph)
        tensors = {node for node in wanted if is_tensor(node)}
        shared = {base for base, count in Counter(map(base_of, tensors)).items() if count > 1}

        def on_host(node: Any) -> Any:
            if not isinstance(node, torch.fx.Node):
                return node
            if node not in self.on_host:
                self.on_host[node] = new_on_host(node)
            return self.on_host[node]

        def new_on_host(node: Node) -> Any:
            if not is_tensor(node) and (number := self._number(value(node))) is not NotImplemented:
                return number
            if node.target is aten.copy_.default:
                return on_host(node.args[0])
            base = base_of(node)
            is_seen = base in shared or base in self.inputs or base in changes or not self.is_whole
            if base is not node and (is_seen or _is_spread(node)):
                return self.host.node_copy(node, on_host)
            return self._result(node)

        returned = [on_host(node) for node in wanted]
        copied = [change for change in changes if change.args[0] not in self.stored]
        updates = [(on_host(change.args[0]), self._result(change.args[1])) for change in copied]
        for update in updates:
            self.host.call_function(layouts.overwrite, update)
        self.host.output(returned)
        for change in changes:
            change.args[0].meta.pop(WEIGHT, None)
            change.replace_all_uses_with(change.args[1])
        output.args = (tuple(self.results),)

    def _number(self, number: Any) -> Any:
        """A constant, or the host's node for a symbolic number, if the inputs' numbers give it."""
        if not isinstance(number, SYMBOLIC):
            return NotImplemented if isinstance(number, list | tuple) else number
        expression = number.node.expr
        needed = sorted(expression.free_symbols, key=str)
        if not needed:
            return number.node.pytype(expression)
        if not self.symbols.keys() >= {*needed}:
            return NotImplemented
        formula = f"lambda {', '.join(map(str, needed))}: {PythonPrinter().doprint(expression)}"
        return self._before_call(
            _evaluate, formula, *(self.on_host[self.symbols[s]] for s in needed)
        )

    def _result(self, node: Node) -> Node:
        if node not in self.results:
            self.results.append(node)
        result = self.host.call_function(operator.getitem, (self.call, self.results.index(node)))
        order = graphs.storage_order(value(node)) if is_tensor(node) else []
        if order == sorted(order):
            return result
        return self.host.call_method("permute", (result, layouts.inverse(order)))

    def _stored_result(self, output: Any, like: Node) -> Value:
        """The program writes its results in the order in which eager PyTorch would store them."""
        if not is_tensor(like):
            return self.main.number_result(output)
        return transpose(
            self.main.e, self.main.tracer.value(output), graphs.storage_order(value(like))
        )


def _evaluate(formula: str, *sizes: Any) -> Any:
    return _function(formula)(*sizes)


@cache
def _function(formula: str) -> Any:
    """PyTorch prints a symbolic size as Python, and runs its own guards the same way."""
    return eval(formula, {"math": math, "torch": torch})
