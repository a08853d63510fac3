"""Gives a loaded program back what its export assumed about sizes, such as that one is even.

A .pt2 has those guards only as Python, as in `L['x'].size()[0] % 2 == 0`. They are interpreted here
on the symbolic inputs, so none of that text is run.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._guards import detect_fake_mode

from tilewright.importers.pytorch.screening import RefusedError

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    **dict.fromkeys((ast.And, ast.BitAnd), operator.and_),
    **dict.fromkeys((ast.Or, ast.BitOr), operator.or_),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": lambda *terms: functools.reduce(torch.sym_min, terms),
    "max": lambda *terms: functools.reduce(torch.sym_max, terms),
    "abs": abs,
    "round": round,
    "int": torch.sym_int,
    "float": torch.sym_float,
    **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc")},
    **{f"torch.sym_{x}": getattr(torch, f"sym_{x}") for x in ("int", "float", "min", "max")},
    **dict.fromkeys(("math.sqrt", "torch._sym_sqrt"), torch.sym_sqrt),
}


def restore_guards(program: Any) -> None:
    """They go into its shape environment, where a program that was never saved has them."""
    values = {
        node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")
    }
    mode = detect_fake_mode(list(values.values()))
    if not program._guards_code or mode is None:
        return
    inputs = _inputs(program, values)
    for text in program._guards_code:
        try:
            holds = bool(_value(ast.parse(text, mode="eval").body, inputs))  # which records it
        except (ArithmeticError, AttributeError, LookupError, SyntaxError, TypeError, ValueError):
            holds = False
        if not holds:
            raise RefusedError(
                f"it was exported for sizes with {text[:200]!r}, which cannot be checked; "
                "if you trust the file, give tilewright.compile the result of torch.export.load"
            )


def _inputs(program: Any, values: dict[str, Any]) -> dict[str, Any]:
    """By each path that a guard may give them, with its parts joined by `_`."""
    specs = zip(program.graph_signature.input_specs, values.items())
    given = [item for spec, item in specs if spec.kind.name == "USER_INPUT"]
    positional, keywords = program.call_spec.in_spec.children()
    names = program.module_call_graph[0].signature.forward_arg_names or ()
    tops = [*zip(names, positional.children()), *zip(keywords.context, keywords.children())]
    paths = [path for name, spec in tops for path in _paths(name, spec)]
    found = {f"flat_args_{n}": value for n, (_, value) in enumerate(given)} | dict(given)
    if len(paths) == len(given):
        found |= {path: value for path, (_, value) in zip(paths, given)}
    return {f"kwargs_{path}": value for path, value in found.items()} | found


def _paths(path: str, spec: Any) -> Iterator[str]:
    if spec.is_leaf():
        yield path
        return
    children = spec.children()
    has_keys = isinstance(spec.context, list) and len(spec.context) == len(children)
    for key, child in zip(spec.context if has_keys else range(len(children)), children):
        yield from _paths(f"{path}_{key}", child)


def _path(node: ast.expr) -> str | None:
    match node:
        case ast.Subscript(ast.Name("L"), ast.Constant(key)):
            return str(key)
        case ast.Subscript(inner, ast.Constant(key)) | ast.Attribute(inner, key):
            return None if (start := _path(inner)) is None else f"{start}_{key!s}"
    return None


def _value(node: ast.expr, inputs: dict[str, Any]) -> Any:
    if (path := _path(node)) is not None:
        return inputs[path]

    def values(*nodes: ast.expr) -> list[Any]:
        return [_value(each, inputs) for each in nodes]

    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(
            ast.Call(ast.Attribute(tensor, "size" | "stride" as method)), ast.Constant(int(axis))
        ):
            return getattr(_value(tensor, inputs), method)()[axis]
        case ast.Call(ast.Attribute(tensor, "storage_offset")):
            return _value(tensor, inputs).storage_offset()
        case ast.Call(function, arguments, []):
            return _FUNCTIONS[ast.unparse(function)](*values(*arguments))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](*values(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](*values(left, right))
        case ast.BoolOp(op, terms):
            return functools.reduce(_OPERATORS[type(op)], values(*terms))
        case ast.IfExp(test, body, other):
            return torch.sym_ite(*values(test, body, other))
    raise ValueError
