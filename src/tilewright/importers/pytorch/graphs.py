"""Reading FX graphs whose nodes carry fake tensors."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilewright import files
from tilewright.errors import Place
from tilewright.ir import Location

Graph: TypeAlias = Any
GraphModule: TypeAlias = Any
Node: TypeAlias = Any
Tensor: TypeAlias = Any
DType: TypeAlias = Any
Size: TypeAlias = Any  # an int or a SymInt

aten = torch.ops.aten
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def placeholders(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def outputs(graph: Graph) -> list[Any]:
    found = graph.output_node().args[0]
    return list(found) if isinstance(found, list | tuple) else [found]


def value(node: Any) -> Any:
    """The fake tensor or symbol that a node stands for. A constant stands for itself."""
    return node.meta.get("val") if isinstance(node, torch.fx.Node) else node


def is_tensor(node: Any) -> bool:
    return isinstance(value(node), torch.Tensor)


def is_static(*sizes: Size) -> bool:
    return all(not isinstance(size, SYMBOLIC) or not size.node.expr.free_symbols for size in sizes)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are always equal. Unlike `==`, this adds no guard to Dynamo's."""
    return bool(statically_known_true(a == b))


def same_sizes(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def storage_order(tensor: Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those of one element stay put."""
    moving = [
        axis
        for axis in range(tensor.dim())
        if not same(tensor.shape[axis], 1) and not same(tensor.stride(axis), 0)
    ]
    ordered = dict(zip(moving, sorted(moving, key=lambda axis: -_hint(tensor.stride(axis)))))
    return [ordered.get(axis, axis) for axis in range(tensor.dim())]


def _hint(size: Size) -> int:
    """A size that depends on the data has no example, and is taken to be large."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, 8)))


def is_dense(sizes: Sequence[Size], strides: Sequence[Size]) -> bool:
    """Whether these are known to be row-major."""
    step = 1
    for size, stride in zip(reversed(sizes), reversed(strides)):
        if not same(size, 1) and not same(stride, step):
            return False
        step *= size
    return True


def is_view(op: Any) -> bool:
    return bool(getattr(op, "is_view", False)) or op is aten._unsafe_view.default


def has_effect(node: Node) -> bool:
    """Whether it must run though nothing uses it, as a check must."""
    schema = getattr(node.target, "_schema", None)
    return node.op == "call_function" and schema is not None and not schema.returns


def location(node: Node) -> Location:
    """The innermost layer and line of Python that a node was traced from."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return _location(paths[-1] if paths else "", node.meta.get("stack_trace") or "")


@lru_cache(maxsize=1024)
def _location(path: str, stack: str) -> Location:
    frames = re.findall(r'File "([^"]+)", line (\d+)', stack)
    frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    place = None
    if frames:
        file, line = frames[-1][0], int(frames[-1][1])
        text = "".join(files.python_lines(file)[line - 1 : line])
        place = Place(file, line, 1 + len(text.rstrip()) - len(text.strip()))
    return Location.of_model(re.sub(r"^[LG]\['[^']*'\]\.?", "", _dotted(path)), place)


def _dotted(name: str) -> str:
    return re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", name)


def source_name(placeholder: Node) -> str:
    """Dynamo's expression for one of its graph's inputs."""
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    return str(getattr(source, "name", placeholder.name))


def describe(placeholder: Node) -> str:
    """An input of Dynamo's graph, much as the user would write it."""
    return re.sub(r"^[LG]\['([^']*)'\]", r"\1", _dotted(source_name(placeholder)))
