"""Ops that iree_linalg_ext had before linalg did. They are read as linalg's."""

from __future__ import annotations

from tilewright.dialects.linalg import pack  # noqa: F401
from tilewright.ir import Operation
from tilewright.ir.definition import REGISTRY
from tilewright.text.format import Syntax, define
from tilewright.text.parser import RENAMED, OpState, Parser

RENAMED["iree_linalg_ext.softmax"] = "linalg.softmax"


def _become_linalg(p: Parser, state: OpState) -> None:
    state.definition = REGISTRY[state.definition.name.replace("iree_linalg_ext", "linalg")]


def _refuse(op: Operation) -> None:
    raise op.error("can be read only in its custom form")


for _name, _padding in (
    ("pack", "(`padding_value` `(` $padding_value^ `:` type($padding_value) `)`)?"),
    ("unpack", ""),
):
    define(
        f"iree_linalg_ext.{_name}",
        f"attr-dict $source {_padding} (`outer_dims_perm` `=` $outer_dims_perm^)? "
        "`inner_dims_pos` `=` $inner_dims_pos `inner_tiles` `=` "
        "mixed($inner_tiles, $static_inner_tiles) `into` $dest "
        "`:` `(` type($source) type($dest) `)` (`->` type($result)^)? custom(linalg)",
        operands="source dest inner_tiles* padding_value?",
        results="result?",
        attributes=REGISTRY[f"linalg.{_name}"].attributes,  # type: ignore[arg-type]
        custom={"linalg": Syntax(_become_linalg, lambda p, op: "")},
        verify=_refuse,
    )
