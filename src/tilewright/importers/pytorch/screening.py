"""Checks the text in a .pt2's graph that PyTorch would evaluate, import or paste into Python."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch._export.serde import serialize
from torch.utils._sympy import functions

_ARITHMETIC = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Call, ast.keyword, ast.Tuple),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_ATOM = re.compile(r"[a-z]+[0-9]+|true|false|True|False|(int_)?oo|[-+]?[0-9.]+(e[-+]?[0-9]+)?")
_SEQUENCES = ("builtins.tuple", "builtins.list")
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


class RefusedError(Exception):
    """Why a file is not read, as the end of a sentence."""


def screened(record: dict[str, Any]) -> dict[str, Any]:
    """One JSON object of the graph, with its devices and its containers made plain."""
    if record.keys() == {"type", "index"} and isinstance(record["type"], str):
        return {"type": "cpu", "index": None}
    if isinstance(calls := record.get("module_call_graph"), list):
        tuples = record.get("treespec_namedtuple_fields", {})
        for signature in filter(None, (call.get("signature") for call in calls)):
            _make_plain(signature, {name: each["field_names"] for name, each in tuples.items()})
    for key, value in record.items():
        if key in _TESTS:
            what, is_plain = _TESTS[key]
            for text in value if isinstance(value, list) else [value]:
                if isinstance(text, str) and not is_plain(text):
                    reason = f"PyTorch could run this text as code, and it is not {what}"
                    raise RefusedError(f"{reason}: {text[:100]!r}")
    return record


def _is_name(text: str) -> bool:
    return not text or text.isidentifier()


def _is_path(text: str) -> bool:
    """Of a layer or a weight. PyTorch writes it between double quotes."""
    return text.isprintable() and not {'"', "\\"} & set(text)


@lru_cache(1024)
def _is_op(text: str) -> bool:
    """Ops that have no kernel in the dispatcher would run even on tensors that have no values."""
    op = serialize.GraphModuleDeserializer().deserialize_operator(text)
    if isinstance(op, str) and re.fullmatch(r"torch\.ops\.[\w.]+", text):
        raise RefusedError(
            f"it uses the op {text}, which this process lacks; import the library that defines it, "
            "and then call tilewright.compile"
        )
    if isinstance(op, torch._ops.OpOverload):
        uses_files = any(each.name in ("filename", "path") for each in op._schema.arguments)
        return torch._C._dispatch_has_kernel(op.name()) and not uses_files
    is_arithmetic = any(op is each for each in serialize._SYM_OPS) or text == "_operator.getitem"
    return is_arithmetic or isinstance(op, torch._ops.HigherOrderOperator)


@lru_cache(1024)
def _is_size(text: str) -> bool:
    """SymPy evaluates it, and any string inside it too."""
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError):
        return False
    callees = [node.func for node in nodes if isinstance(node, ast.Call)]
    for node in nodes:
        if node in callees:
            name = node.id if isinstance(node, ast.Name) else ""
            found = getattr(functions, name, None) or getattr(sympy, name, None)
            is_class = isinstance(found, type) and issubclass(found, sympy.Basic)
            if not is_class and name not in ("ExprCondPair", "Str"):
                return False
        elif isinstance(node, ast.Name | ast.Constant):
            atom = node.id if isinstance(node, ast.Name) else str(node.value)
            if not _ATOM.fullmatch(atom):
                return False
    return all(isinstance(node, _ARITHMETIC) for node in nodes)


def _make_plain(signature: dict[str, Any], fields: dict[str, list[str]]) -> None:
    """`fields` has those of each named tuple."""
    for key in ("out_spec", "in_spec"):
        protocol, tree = json.loads(signature[key])
        signature[key] = json.dumps([protocol, tree := _plain_tree(tree, fields)])
    _, keywords = tree["children_spec"]  # which become the parameters of a function
    screened({"forward_arg_names": list(map(str, json.loads(keywords["context"]) or ()))})


def _plain_tree(tree: dict[str, Any], fields: dict[str, list[str]]) -> dict[str, Any]:
    """A class whose fields have names, as Hugging Face's outputs do, becomes a dict.

    Any other becomes a tuple. So no class needs to be imported, or registered with PyTorch.
    """
    if tree["type"] is None:
        return _LEAF
    children = [_plain_tree(child, fields) for child in tree["children_spec"]]
    names = fields.get(str(tree["context"]))
    if (keys := _keys(json.dumps(names) if names else tree["context"], len(children))) is not None:
        return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}
    type = tree["type"] if tree["type"] in _SEQUENCES else _SEQUENCES[0]
    return {"type": type, "context": "null", "children_spec": children}


def _keys(context: object, count: int) -> list[str | int] | None:
    try:
        keys = json.loads(context) if isinstance(context, str) else None
    except ValueError:
        return None
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]  # a dataclass also lists its fields that are None
    if not isinstance(keys, list) or len(keys) != count:
        return None
    return keys if all(isinstance(key, str | int) for key in keys) else None


_TESTS: dict[str, tuple[str, Callable[[str], bool]]] = {
    **dict.fromkeys(
        ("name", "as_name", "user_input_name", "forward_arg_names"), ("a name", _is_name)
    ),
    **dict.fromkeys(
        ("parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name", "fqn"),
        ("the path of a layer", _is_path),
    ),
    **dict.fromkeys(("target", "as_operator"), ("an op on tensors", _is_op)),
    "expr_str": ("a size", _is_size),
}
