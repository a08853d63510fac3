"""Follows a graph of ATen ops without side effects, and builds the IR that computes the same.

Each fake tensor stands for a value of the IR. An op that the table lacks is run through PyTorch's
decomposition of it, on those fake tensors, and the ops that this calls come back here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)

from tilewright.build.elementwise import each, full
from tilewright.build.emitter import Emitter
from tilewright.build.shapes import regroup
from tilewright.build.tensors import cast, empty, size_of
from tilewright.build.values import Index, Val, known
from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch import graphs, numbers
from tilewright.importers.pytorch.arrays import array_of
from tilewright.importers.pytorch.graphs import (
    SYMBOLIC,
    DType,
    Graph,
    GraphModule,
    Node,
    Size,
    Tensor,
)
from tilewright.importers.pytorch.refusals import RANDOM, REFUSED
from tilewright.importers.pytorch.symbols import Expression, NeedsSizes, Symbols
from tilewright.importers.pytorch.table import lowering_of, names_of
from tilewright.importers.pytorch.twins import Twins
from tilewright.ir import Value
from tilewright.ir.attributes import DenseElements
from tilewright.ir.types import F64, I1, INDEX, shapes_agree

OWN_LOWERING = "tilewright_lowering"
"""In a node's `meta`: a lowering that takes the place of the table's, and may have effects."""

_MOVES = {
    getattr(graphs.aten, name).default for name in ("view", "_unsafe_view", "expand", "clone")
}
_NUMBER_TYPES = {I1: torch.bool, INDEX: torch.int64, F64: torch.float64}


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, e: Emitter, mode: Any, missing: Callable[[Expression], Val | None] = lambda _: None
    ):
        """`mode` is that of the fake tensors. For `missing`, see `Symbols`."""
        super().__init__()
        self.e, self.symbols, self._mode = e, Symbols(e, missing), mode
        self._values: dict[int, tuple[Tensor, Value | Callable[[], Value]]] = {}
        self._made: dict[int, tuple[Any, Tensor]] = {}  # the op and source of each view and copy
        self._on_cpu = Twins(mode)
        self._open: list[Any] = []  # the ops that are being lowered, the outermost first
        self.refused: dict[Node, UnsupportedError] | None = None
        """If this is set, it collects the nodes that fail, and the IR is good for nothing."""

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            for context in (torch.no_grad(), enable_python_dispatcher(), self._mode):
                stack.enter_context(context)
            stack.enter_context(torch._C._DisableAutocast())  # the graph has its casts already
            if self._mode.shape_env:
                stack.enter_context(self._mode.shape_env.ignore_fresh_unbacked_symbols())
            yield

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For work on real tensors."""
        with unset_fake_temporarily(), _disable_current_modes():
            yield

    def guards(self) -> list[Expression]:
        """All that has been assumed so far about the sizes that are known."""
        assumed = (guard.expr for guard in getattr(self._mode.shape_env, "guards", ()))
        return list(filter(self.symbols.has_all_of, dict.fromkeys(assumed)))

    # Tensors and numbers

    def bind(self, tensor: Tensor, value: Value) -> None:
        """`value` has the tensor's shape, and tells those of its sizes that are new."""
        tensor = self._on_cpu(tensor)
        for axis, size in enumerate(tensor.shape):
            self.symbols.learn(size, lambda axis=axis: self.e.like(size_of(self.e, value, axis)))  # type: ignore[misc]
        self._values[id(tensor)] = tensor, cast(self.e, value, numbers.tensor_type(tensor))

    def value(self, tensor: Tensor) -> Value:
        tensor = self._on_cpu(tensor)
        if id(tensor) not in self._values:
            with self.e.inside(self.symbols.block):
                return self._constant(tensor)
        if callable(found := self._values[id(tensor)][1]):
            found = found()
        return found

    def _constant(self, tensor: Tensor) -> Value:
        if isinstance(tensor, FakeTensor):
            raise UnsupportedError("it uses a tensor from outside the graph")
        with self.suspended():
            if tensor.numel() == 1:
                return full(self.e, tensor.shape, self.number(tensor.item(), tensor.dtype))
            data = DenseElements(type := numbers.tensor_type(tensor), array_of(tensor).copy())
        return self.e.value("arith.constant", [], type, value=data)

    def index(self, size: Size) -> Index:
        found = self.symbols.of(size)
        return found if isinstance(found, Val) else int(found)

    def sizes(self, tensor: Tensor) -> list[Index]:
        return [self.index(size) for size in tensor.shape]

    def number(self, number: Any, dtype: DType) -> Val:
        """A Python number or a symbolic one, as an element of a tensor of `dtype` would hold it."""
        if not isinstance(found := self.symbols.of(number), Val):
            return numbers.constant(self.e, found, dtype)
        source = _NUMBER_TYPES[found.type]
        return numbers.converted(found.to(numbers.element(source)), source, dtype)

    def view_of(self, tensor: Tensor) -> tuple[Any, Tensor] | None:
        """The op that made a view, and the tensor that it took."""
        made = self._made.get(id(tensor))
        return made if made and graphs.is_view(made[0]) else None

    def unexpanded(self, tensor: Tensor) -> Tensor:
        """The tensor of which this is an expansion, or else itself."""
        while (view := self.view_of(tensor)) and view[0] is graphs.aten.expand.default:
            tensor = view[1]
        return tensor

    def moved_from(self, tensor: Tensor) -> Tensor | None:
        """The tensor of which this is a plain copy, a reshape or an expansion."""
        op, source = self._made.get(id(tensor), (None, None))
        return source if op in _MOVES else None

    def blank(self, shape: Sequence[Size], dtype: DType) -> Tensor:
        """A fake tensor that stands for nothing yet."""
        with _disable_current_modes(), self._mode:
            return torch.empty(tuple(shape), dtype=dtype)

    # Graphs

    def run(self, module: GraphModule, inputs: Sequence[Any], graph: Graph = None) -> list[Any]:
        """The outputs of the module's graph, or of an edited copy, for inputs that are bound."""
        graph = graph or module.graph
        found: dict[Node, Any] = dict(
            zip(graphs.placeholders(graph), self._on_cpu(inputs), strict=True)
        )
        location, needed = self.e.location, needed_nodes(graph)
        for node in (node for node in graph.nodes if node in needed):
            if node.op == "get_attr":
                found[node] = self._on_cpu(operator.attrgetter(node.target)(module))
            elif node.op == "call_function":
                self.e.location = graphs.location(node)
                arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), found.get)
                arguments = [
                    list(x) if isinstance(x, list) else x for x in arguments
                ]  # FX's are frozen
                found[node] = self._node(node, arguments, keywords)
        self.e.location = location
        return list(torch.fx.node.map_arg(graphs.outputs(graph), found.get))

    def _node(self, node: Node, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        op, out = node.target, self._on_cpu(graphs.value(node))
        if "device" in keywords:
            keywords = {**keywords, "device": self._on_cpu(keywords["device"])}
        if op is operator.getitem:
            return arguments[0][arguments[1]]
        if not isinstance(op, torch._ops.OperatorBase) or (
            names_of(op)[1].startswith("aten::sym_") and out is not None
        ):
            return out  # a number, whose expression says what it is
        is_outermost = not self._open
        try:
            if own := node.meta.get(OWN_LOWERING):
                self.bind(out, own(Call(self, out), *arguments))
            else:
                self._lower(op, out, arguments, keywords)
            for user in node.users if isinstance(out, list | tuple) else ():
                if user.target is operator.getitem and user.users and graphs.is_tensor(user):
                    self.value(out[user.args[1]])  # so that any refusal is of this node
        except Exception as cause:
            error = _refusal(node, cause)
            if self.refused is None or not is_outermost:
                raise error from cause
            self.refused[node] = error
            self._stand_in(out)
        return out

    def _stand_in(self, out: Any) -> None:
        for result in out if isinstance(out, list | tuple) else [out]:
            if isinstance(result, SYMBOLIC):
                self.symbols.learn(result, lambda: self.e.const(0))
            elif isinstance(result, torch.Tensor):
                self._values[id(result)] = result, lambda result=result: self._unknown(result)  # type: ignore[misc]
                for size in result.shape:
                    self.symbols.learn(size, lambda: self.e.const(0))

    def _unknown(self, tensor: Tensor) -> Value:
        return empty(self.e, numbers.element(tensor.dtype), self.sizes(tensor))

    # Ops

    def __torch_dispatch__(
        self, op: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        out = op(*arguments, **(keywords or {}))
        if op.namespace != "prim" and not op._name.startswith(("aten::sym_", "aten::is_")):
            self._lower(op, out, arguments, keywords or {})
        return out

    def _lower(self, op: Any, out: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        if graphs.is_view(op) or op in _MOVES:
            for view in out if isinstance(out, list | tuple) else [out]:
                if view is not arguments[0]:
                    self._made[id(view)] = op, arguments[0]
        _require_plain(out)
        self._open.append(op)
        try:
            if _is_empty(out) and not free_unbacked_symbols(out):
                self._deliver(out, None)
                return
            with self._intercepting():
                self._deliver(out, self._results(op, out, arguments, keywords))
        finally:
            self._open.pop()

    @contextmanager
    def _intercepting(self) -> Iterator[None]:
        """A subgraph is run from inside a lowering, where ops are intercepted already."""
        with ExitStack() as stack:
            if _get_current_dispatch_mode() is not self:
                stack.enter_context(self)
            yield

    def _results(
        self, op: Any, out: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        if lowering := lowering_of(op):
            found = lowering(Call(self, out), *arguments, **keywords)
            if found is not NotImplemented:
                return found
        reason = REFUSED.get(names_of(op)[1].removeprefix("aten::"))
        if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
            reason = RANDOM
        if not reason and hasattr(op, "_overloadname") and not op._schema.is_mutable:
            is_circle = op.namespace == "prims" and op in self._open[:-1]
            ways = (decomposition_table.get(op), getattr(op, "impl_aten", None), op.decompose)
            for way in () if is_circle else filter(None, ways):
                if (found := way(*arguments, **keywords)) is not NotImplemented:
                    return found
        if op is not self._open[0] and not reason:
            reason = f"it needs {op}, which is not supported"
        raise UnsupportedError(reason or "it is not supported")

    def _deliver(self, out: Any, found: Any) -> None:
        """Makes each of an op's results stand for what its lowering gave."""
        if isinstance(out, list | tuple):
            for result, given in zip(out, found, strict=True):
                self._deliver(result, given)
        elif isinstance(out, SYMBOLIC):
            self.symbols.learn(
                out, lambda: found if isinstance(found, Val) else self.symbols.of(found)
            )
        elif _is_empty(out) and not isinstance(found, Value):
            self.bind(out, self._unknown(out))
        elif isinstance(out, torch.Tensor) and callable(found):
            self._values[id(out)] = out, self._postponed(out, found)
        elif isinstance(out, torch.Tensor):
            self.bind(out, self._fitted(out, found))

    def _postponed(self, out: Tensor, make: Callable[[], Any]) -> Callable[[], Value]:
        block = self.symbols.block

        def made() -> Value:
            with self.symbols.inside(block), self._intercepting():
                self._deliver(out, make())
            return self.value(out)

        return made

    def _fitted(self, out: Tensor, found: Value | Tensor) -> Value:
        """With the type and the shape of `out`."""
        e, element = self.e, numbers.element(out.dtype)
        if isinstance(found, Value):
            value = found
            if value.shaped.element != element:
                source = numbers.dtype_of(value.shaped.element)
                value = each(e, value, lambda x: numbers.converted(x, source, out.dtype))
        else:
            value = Call(self, out).cast(found, out.dtype)
        if value.shaped.rank == out.dim() and shapes_agree(
            value.shaped.shape, numbers.tensor_type(out).shape
        ):
            return value
        sizes = self.sizes(out)
        if not isinstance(found, Value):
            return regroup(e, value, sizes, self.sizes(found))
        moving = [size for size in sizes if not known(size, 1)]
        if len(moving) != sum(size != 1 for size in value.shaped.shape):
            return regroup(e, value, sizes)
        old = [1 if size == 1 else moving.pop(0) for size in value.shaped.shape]
        return regroup(e, value, sizes, old)


class Call:
    """What a lowering works with. `out` is the op's fake result, or a tuple of them."""

    def __init__(self, tracer: Tracer, out: Any):
        self.tracer, self.out, self.e = tracer, out, tracer.e
        self.index, self.number = tracer.index, tracer.number

    def __getitem__(self, tensor: Tensor) -> Value:
        return self.tracer.value(tensor)

    def sizes(self, tensor: Tensor = None) -> list[Index]:
        """By default those of the result."""
        return self.tracer.sizes(self.out if tensor is None else tensor)

    def cast(self, tensor: Tensor, dtype: DType) -> Value:
        if tensor.dtype == dtype:
            return self[tensor]
        return each(self.e, self[tensor], lambda x: numbers.converted(x, tensor.dtype, dtype))

    def tensor(self, value: Value, shape: Sequence[Size], dtype: DType) -> Tensor:
        """A fake tensor that stands for `value`, so that PyTorch's ops can go on with it."""
        tensor = self.tracer.blank(shape, dtype)
        self.tracer._deliver(tensor, value)
        return tensor


def fixed(*sizes: Size) -> list[int]:
    """For what must be known while compiling."""
    if not graphs.is_static(*sizes):
        raise NeedsSizes(f"{', '.join(map(str, sizes))} must be fixed")
    return [int(size) for size in sizes]


def _is_empty(out: Any) -> bool:
    return isinstance(out, torch.Tensor) and any(graphs.is_static(n) and n == 0 for n in out.shape)


def _require_plain(out: Any) -> None:
    for result in out if isinstance(out, list | tuple) else [out]:
        if isinstance(result, torch.Tensor) and not result.is_cpu:
            raise UnsupportedError(f"its result is on '{result.device}', not on the CPU or CUDA")
        if isinstance(result, torch.Tensor) and result.layout != torch.strided:
            raise UnsupportedError("its result is sparse")


def needed_nodes(graph: Graph) -> set[Node]:
    needed = {graph.output_node()}
    for node in reversed(graph.nodes):
        is_marked = OWN_LOWERING in node.meta or node.meta.get("unbacked_bindings")  # of new sizes
        if is_marked or graphs.has_effect(node) or not needed.isdisjoint(node.users):
            needed.add(node)
    return needed


def _refusal(node: Node, cause: Exception) -> UnsupportedError:
    """PyTorch's decompositions raise all kinds of errors for what they do not handle."""
    if isinstance(cause, UnsupportedError) and cause.place:
        return cause  # from a subgraph, and about its own op
    wrapped = (
        x for x in node.args if isinstance(x, torch._ops.OperatorBase)
    )  # to order its effects
    name = next(wrapped, node.target)
    reason = (
        cause.message if isinstance(cause, UnsupportedError) else f"{type(cause).__name__}: {cause}"
    )
    kind = NeedsSizes if isinstance(cause, NeedsSizes) else UnsupportedError
    where = graphs.location(node)
    return kind(f"cannot compile {name}: {reason.splitlines()[0]}", where.place, where.notes)
