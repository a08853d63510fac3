"""Follows an ONNX graph node by node, through the table or through the ops' function bodies."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from tilewright.build.elementwise import full
from tilewright.build.tensors import element_at
from tilewright.build.values import Val
from tilewright.errors import Error, UnsupportedError
from tilewright.importers.main import Main
from tilewright.importers.onnx import numbers, ops, schemas  # noqa: F401  # which fills the table
from tilewright.importers.onnx.files import Model
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.refusals import REFUSED
from tilewright.importers.onnx.sizes import Scope
from tilewright.importers.onnx.table import lowering_of
from tilewright.importers.onnx.tensors import MOST_LISTED, Tensor, type_of
from tilewright.ir import Location, Value
from tilewright.ir.dtypes import Array, dtype_of

Names = MutableMapping[str, Any]
"""Tensors, and lists of them for sequences."""

_LARGEST_CONSTANT = 1024  # elements; a Constant node with more holds weights
_MAX_DEPTH = 64  # of functions within functions


class NodeError(UnsupportedError):
    """It names its node already."""


def opsets_of(holder: Any) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in holder.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Walker:
    def __init__(self, model: Model, main: Main):
        self._model, self._main, self.scope = model, main, Scope(main.e)
        self.parameters: dict[str, Array] = {}
        self._opsets = opsets_of(model.proto)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self._depth = 0

    def run(self, graph: Any, inputs: Sequence[Any], outer: Mapping[str, Any]) -> list[Any]:
        """`inputs` are for those of the graph's inputs that have no initializer."""
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        names: Names = ChainMap({}, outer)  # type: ignore[arg-type]
        for proto in graph.initializer:
            names[proto.name] = self._initializer(proto.name, self._model.array(proto))
        names.update(zip((each.name for each in free_inputs(graph)), inputs, strict=True))
        return self._nodes(graph.node, names, [each.name for each in graph.output], {})

    def _initializer(self, name: str, data: Array) -> Tensor:
        """Single numbers and short lists of integers are a part of the program, and no weights."""
        is_list = data.dtype in (numbers.INT32, numbers.INT64, numbers.BOOL) or (
            data.size == 1 and not numbers.is_float(data.dtype)
        )
        if data.ndim == 0 or data.size == 0 or (is_list and data.size <= MOST_LISTED):
            return Tensor.constant(self.scope, data)
        type = type_of(data.shape, data.dtype)

        stored = data.view(dtype_of(type.element))

        def load() -> Value:
            return self._main.parameter(self._parameter(name, stored), type)

        return Tensor(self.scope, data.dtype, data.shape, load, initial=data)

    def _parameter(self, name: str, data: Array) -> str:
        """The name that it gets. Subgraphs may use one name for different weights."""
        while self.parameters.setdefault(name, data) is not data:
            name += "'"
        return name

    @cached_property
    def _calls(self) -> Val:
        """A mutable global counts them, in a model that asks."""
        e, type = self.scope.e, type_of([1], numbers.INT64)
        name = self._parameter("random.calls", np.zeros(1, numbers.INT64))
        with e.inside(self._main.body):
            count = element_at(e, self._main.parameter(name, type, is_mutable=True), [0])
            self._main.store(name, full(e, [1], count + 1))
        return count

    def _nodes(
        self, nodes: Sequence[Any], names: Names, outputs: Sequence[str], given: Mapping[str, Any]
    ) -> list[Any]:
        """`given` has the attributes of the function whose body this is."""
        needed, users = _needed(nodes, outputs), defaultdict(list)
        for node in needed:
            for name in node.input:
                users[name].append(node.op_type)
        e, outer = self.scope.e, self.scope.e.location
        for node in needed:
            label = node.name or next(filter(None, node.output), "")
            e.location = outer if self._depth else Location.of_model(label, None)
            try:
                results = self._node(_resolved(node, given), names, users[node.output[0]])
                for name, result in zip(node.output, results):
                    if name and (name in users or name in outputs or not callable(result)):
                        names[name] = result() if callable(result) else result
                    elif name:
                        names[name] = _Later(result)
            except Exception as cause:
                raise _named(cause, node, label, is_inner=self._depth > 0) from cause
        e.location = outer
        return [_read(names, name) for name in outputs]

    def _node(self, node: Any, names: Names, users: Sequence[str]) -> Sequence[Any]:
        domain, inputs = _domain(node.domain), [_read(names, name) for name in node.input]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, function.attribute_proto)
        if domain not in self._opsets:
            raise UnsupportedError(f"the model imports no operator set for the domain '{domain}'")
        opset = self._opsets[domain]
        schema = schemas.schema_of(node.op_type, opset, domain)
        if schema and schema.name == "Constant":
            return [self._constant(node)]
        if not schema and not domain:
            raise UnsupportedError(f"operator set {opset} of ONNX has no such op")
        types = schemas.check(schema, node, inputs) if schema else {}
        defaults = schemas.defaults_of(schema) if schema else []
        if lowering := lowering_of(f"{domain}.{node.op_type}".lstrip("."), opset):
            attributes = {a.name: self._attribute(a) for a in (*defaults, *node.attribute)}
            inputs += [None] * (len(schema.inputs) - len(inputs) if schema else 0)
            run = partial(self._subgraph, names)
            n = Node(self.scope, node.output, users, run, lambda: self._calls)
            found = lowering(n, *inputs, **attributes)
            if found is not NotImplemented:
                return found if isinstance(found, tuple) else [found]
        if not domain and node.op_type in REFUSED:
            raise UnsupportedError(REFUSED[node.op_type])
        if schema and (body := schemas.function_body(schema, opset, node, types)):
            return self._call(body, node, inputs, defaults)
        if schema:
            raise UnsupportedError("this op is not supported")
        raise UnsupportedError(f"the domain '{domain}' is not supported, or not this op of it")

    def _subgraph(self, names: Names, graph: Any, inputs: Sequence[Any]) -> list[Any]:
        return self.run(graph, inputs, names)

    def _call(
        self, function: Any, node: Any, inputs: Sequence[Any], defaults: Sequence[Any]
    ) -> list[Any]:
        if self._depth == _MAX_DEPTH:
            raise UnsupportedError("its function calls itself")
        names: Names = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        wanted = [own if name else "" for own, name in zip(function.output, node.output)]
        given = {attribute.name: attribute for attribute in (*defaults, *node.attribute)}
        outer, self._opsets = self._opsets, self._opsets | opsets_of(function)
        self._depth += 1
        try:
            return self._nodes(function.node, names, wanted, given)
        finally:
            self._opsets, self._depth = outer, self._depth - 1

    def _attribute(self, attribute: Any) -> Any:
        found = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode() for each in found]
        if attribute.type == AttributeProto.TENSOR:
            return self._model.array(found)
        return found.decode() if isinstance(found, bytes) else found

    def _constant(self, node: Any) -> Tensor:
        if len(node.attribute) != 1 or not node.attribute[0].name.startswith("value"):
            raise UnsupportedError("it needs one value")
        (attribute,) = node.attribute
        if "string" in attribute.name or "sparse" in attribute.name:
            raise UnsupportedError(f"its {attribute.name} is not supported")
        dtype = {"float": np.float32, "int": np.int64}.get(attribute.name[6:].rstrip("s"))
        data = np.asarray(self._attribute(attribute), dtype)
        if data.size > _LARGEST_CONSTANT:
            return self._initializer(node.output[0], data)
        return Tensor.constant(self.scope, data)


class _Later:
    """An output that only a subgraph may read."""

    def __init__(self, make: Any):
        self.make = make


def _read(names: Names, name: str) -> Any:
    if name and name not in names:
        raise UnsupportedError(f"nothing before it gives its input '{name}'")
    found = names[name] if name else None
    return found.make() if isinstance(found, _Later) else found


def free_inputs(graph: Any) -> list[Any]:
    """Old files list their weights among the inputs too."""
    weights = {proto.name for proto in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from (each.name for each in attribute.g.output)
            yield from (name for inner in attribute.g.node for name in _reads(inner))


def _needed(nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
    """The nodes that the outputs come from, each after those that it reads."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    order: dict[int, None] = {}
    seen: set[int] = set()
    pending = sorted({makers[name] for name in outputs if name in makers}, reverse=True)
    while pending:
        if (last := pending[-1]) in seen:
            order[pending.pop()] = None
        else:
            seen.add(last)
            sources = {makers[name] for name in _reads(nodes[last]) if name in makers}
            pending += sorted(sources - seen, reverse=True)
    is_sorted = all(makers.get(name, -1) < n for n in order for name in _reads(nodes[n]))
    return [nodes[n] for n in (sorted(order) if is_sorted else order)]


def _resolved(node: Any, given: Mapping[str, Any]) -> Any:
    """With the function's attributes in the place of references to them."""
    if not any(
        a.ref_attr_name or (given and a.type == AttributeProto.GRAPH) for a in node.attribute
    ):
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    del copy.attribute[:]
    for attribute in node.attribute:
        if source := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            (own := copy.attribute.add()).CopyFrom(source)
            own.name = attribute.name
            for inner in own.g.node if own.type == AttributeProto.GRAPH else ():
                inner.CopyFrom(_resolved(inner, given))
    return copy


def _named(cause: Exception, node: Any, label: str, is_inner: bool) -> Exception:
    """A node of an op's function body is told as a part of that op."""
    if isinstance(cause, NodeError | MemoryError):
        return cause
    reason = cause.message if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
    kind = ".".join(filter(None, (_domain(node.domain), node.op_type)))
    if is_inner:
        return UnsupportedError(f"{kind}, which it is made of: {reason}")
    return NodeError(f"cannot compile the node '{label}' ({kind}): {reason.splitlines()[0]}")
