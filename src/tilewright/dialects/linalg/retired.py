"""Named linalg ops that LLVM 22 no longer has. Each is read as the op that says the same there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.affine import AffineMap
from tilewright.dialects import common, linalg
from tilewright.dialects.linalg import bodies
from tilewright.dialects.linalg.named import KINDS, UNSIGNED, build_body, loops_of
from tilewright.dialects.structured import PARALLEL
from tilewright.errors import ParseError
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.attributes import Attribute, DialectAttr
from tilewright.ir.definition import REGISTRY
from tilewright.ir.types import shape_of
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser

RETIRED: set[str] = set()


def _define(name: str, successor: str, parse: Callable[[Parser, OpState], None]) -> None:
    def read(p: Parser, state: OpState) -> None:
        parse(p, state)
        state.definition = REGISTRY[f"linalg.{successor}"]

    def refuse(op: Operation) -> None:
        raise op.error(f"is read in its custom form only; write it as linalg.{successor}")

    RETIRED.add(f"linalg.{name}")
    custom = {"all": Syntax(read, lambda p, op: "")}
    define(f"linalg.{name}", "custom(all)", custom=custom, verify=refuse)


def _define_matmul(name: str, successor: str, **attributes: Attribute) -> None:
    def parse(p: Parser, state: OpState) -> None:
        state.attributes.update(attributes)
        REGISTRY[f"linalg.{successor}"].syntax.parse(p, state)

    _define(name, successor, parse)


_define_matmul("matmul_unsigned", "matmul", cast=UNSIGNED)
for _name, _spec in {
    "matmul_transpose_a": "mnk: k m, k n, m n",
    "matmul_transpose_b": "mnk: m k, n k, m n",
    "batch_matmul_transpose_a": "bmnk: b k m, b k n, b m n",
    "batch_matmul_transpose_b": "bmnk: b m k, b n k, b m n",
}.items():
    _maps = tuple(loops_of(_spec)[0])
    _define_matmul(_name, _name.partition("_transpose")[0], indexing_maps=_maps)


def _apply_function(b: Builder, state: OpState, inputs: int, default: str) -> Sequence[Value]:
    """The inputs are first converted to the output's type."""
    function = state.attributes.pop("fun", DialectAttr("", default))
    kind, unsigned = getattr(function, "body", None), state.attributes.pop("cast", None) == UNSIGNED
    if kind not in KINDS or KINDS[kind][0] != inputs:
        raise ParseError(f"expected 'fun' to name a function of {inputs} operands")

    def body(b: Builder, x: Sequence[Value], unsigned: bool) -> Value:
        converted = [bodies.convert(b, value, x[-1].type, unsigned) for value in x[:-1]]
        return KINDS[kind][1](b, converted, "unsigned" in kind)

    return build_body(b, state, inputs, body, unsigned)


def _parse_elementwise(p: Parser, state: OpState, inputs: int, default: str) -> None:
    """An input of rank 0 gives its one element to every iteration."""
    state.attributes.update(p.dictionary() if p.token == "{" else {})
    for part in (
        common.labelled_operands("ins", "inputs"),
        common.labelled_operands("outs", "outputs"),
        common.arrow_results(),
        linalg.implicit_body(partial(_apply_function, inputs=inputs, default=default)),
    ):
        part.parse(p, state)
    ranks = [len(shape_of(type)) for type in (*state.types["inputs"], *state.types["outputs"])]
    maps = [AffineMap.of_dims(ranks[-1], range(ranks[-1]) if rank else ()) for rank in ranks]
    state.attributes.update(linalg.loop_attributes(maps, [PARALLEL] * ranks[-1]))


_define("elemwise_unary", "generic", partial(_parse_elementwise, inputs=1, default="exp"))
_define("elemwise_binary", "generic", partial(_parse_elementwise, inputs=2, default="add"))
