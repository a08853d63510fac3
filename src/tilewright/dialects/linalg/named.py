"""Linalg's named ops. Each is a table row that gives its loops and its body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from tilewright.affine import AffineMap, Dim, Expr
from tilewright.dialects import linalg
from tilewright.dialects.linalg import Loops, bodies
from tilewright.dialects.linalg.bodies import Body
from tilewright.dialects.structured import PARALLEL, REDUCTION
from tilewright.errors import ParseError
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.attributes import DenseElements, DialectAttr
from tilewright.ir.types import (
    I64,
    ComplexType,
    FloatType,
    IndexType,
    IntegerType,
    shape_of,
)
from tilewright.text import fields
from tilewright.text.format import Syntax
from tilewright.text.parser import IGNORED, OpState, Parser
from tilewright.text.printer import Printer

UNSIGNED = DialectAttr("linalg.type_fn", "cast_unsigned")
_CAST = {"cast": fields.enumeration("linalg.type_fn", ("cast_signed", "cast_unsigned")).maybe()}
IGNORED.add("linalg.memoized_indexing_maps")  # mlir-opt's private cache, in its generic output


def build_body(b: Builder, state: OpState, inputs: int, body: Body, unsigned: bool) -> list[Value]:
    name, elements = state.definition.name, b.block.arguments
    if len(state.types.get("outputs", ())) != 1 or len(elements) != inputs + 1:
        raise ParseError(f"'{name}' op expects {inputs} inputs and one output")
    for value in elements if body not in (bodies.copy, bodies.select) else ():
        if not isinstance(value.type, IntegerType | IndexType | FloatType | ComplexType):
            raise ParseError(f"'{name}' op on {value.type} is not supported")
    return [body(b, elements, unsigned)]


def _require_operands(op: Operation, inputs: int) -> None:
    if (len(op.group("inputs")), len(op.group("outputs"))) != (inputs, 1):
        raise op.error(f"expects {inputs} inputs and one output")


def _given_maps(default: Callable[[Operation], object]) -> Syntax:
    """`indexing_maps = [...]`, which is left out where they are the op's usual ones."""

    def parse(p: Parser, state: OpState) -> None:
        if p.accept("indexing_maps"):
            p.expect("=")
            state.attributes["indexing_maps"] = p.attribute()

    def print(p: Printer, op: Operation) -> str:
        maps = op.attributes.get("indexing_maps")
        return "" if maps in (None, default(op)) else f" indexing_maps = {p.attribute(maps)}"

    return Syntax(parse, print, ("indexing_maps",))


def _define(
    name: str,
    inputs: int,
    loops: Callable[[Operation], Loops],
    body: Body,
    attributes: dict[str, fields.TextField] | None = None,
    maps: Syntax | None = None,
) -> None:
    def build(b: Builder, state: OpState) -> Sequence[Value]:
        unsigned = "unsigned" in name or state.attributes.get("cast") == UNSIGNED
        return build_body(b, state, inputs, body, unsigned)

    def counted(op: Operation) -> Loops:
        _require_operands(op, inputs)
        return loops(op)

    linalg.define_structured(
        f"linalg.{name}",
        ("custom(maps) " if maps else "")
        + "attr-dict custom(ins) custom(outs) custom(results) custom(body)",
        counted,
        {"body": linalg.implicit_body(build), **({"maps": maps} if maps else {})},
        attributes=attributes,
    )


@cache
def loops_of(spec: str, strides: tuple[int, ...] = (), dilations: tuple[int, ...] = ()) -> Loops:
    """From `loops: input, input, output`, where a letter is a loop.

    Capitals are the loops of a window. `h+H` is output position h, by its stride, plus window
    position H, by its dilation.
    """
    names, _, operands = spec.partition(": ")
    sliding = [letter.lower() for letter in names if letter.isupper()]

    def index(word: str) -> Expr:
        if "+" not in word:
            return Dim(names.index(word))
        axis = sliding.index(word[0])
        return index(word[0]) * strides[axis] + index(word[2]) * dilations[axis]

    maps = [AffineMap(len(names), tuple(map(index, each.split()))) for each in operands.split(",")]
    return maps, [PARALLEL if loop in maps[-1].dims else REDUCTION for loop in range(len(names))]


def _fixed(spec: str) -> Callable[[Operation], Loops]:
    return lambda _: loops_of(spec)


for _name, _spec in {
    "dot": "k: k, k,",
    "matvec": "mk: m k, k, m",
    "vecmat": "nk: k, k n, n",
    "batch_matvec": "bmk: b m k, b k, b m",
    "batch_vecmat": "bnk: b k, b k n, b n",
    "mmt4d": "mnkijl: m k i l, n k j l, m n i j",
    "batch_mmt4d": "bmnkijl: b m k i l, b n k j l, b m n i j",
}.items():
    _define(_name, 2, _fixed(_spec), bodies.multiply_add)
_define("fill_rng_2d", 3, _fixed("mn: , , , m n"), bodies.random_number)


def _with_zero_points(spec: str) -> str:
    factors, _, output = spec.rpartition(",")
    return f"{factors}, , ,{output}"


_MATMULS = {"matmul": "mnk: m k, k n, m n", "batch_matmul": "bmnk: b m k, b k n, b m n"}
for _name, _spec in _MATMULS.items():
    _define(
        f"quantized_{_name}", 4, _fixed(_with_zero_points(_spec)), bodies.quantized_multiply_add
    )


def _define_matmul(name: str, spec: str | None) -> None:
    """An op whose maps may be given. `linalg.contract` has no others."""

    def default() -> tuple[AffineMap, ...] | None:
        return tuple(loops_of(spec)[0]) if spec else None

    def loops(op: Operation) -> Loops:
        maps = op.attributes.get("indexing_maps", default())
        if not maps or any(map.positions is None for map in maps):
            raise op.error("expects indexing maps that are projected permutations")
        kept = maps[-1].dims
        if spec is None and len(maps) == 3 and (alone := (maps[0].dims ^ maps[1].dims) - kept):
            raise op.error(f"dimension d{min(alone)} is neither contracted nor in the output")
        return maps, [PARALLEL if loop in kept else REDUCTION for loop in range(maps[0].num_dims)]

    attributes = {"indexing_maps": fields.MAPS.maybe(default()), **_CAST}
    _define(name, 2, loops, bodies.multiply_add, attributes, _given_maps(lambda _: default()))


for _name, _spec in _MATMULS.items():
    _define_matmul(_name, _spec)
_define_matmul("batch_reduce_matmul", "bmnk: b m k, b k n, m n")
_define_matmul("contract", None)


def _scaled_loops(op: Operation) -> Loops:
    maps = op.attributes["indexing_maps"]
    if len(maps) != 5 or any(map.positions is None for map in maps[::2]):
        raise op.error("expects 5 indexing maps, all but the scales' being projected permutations")
    return maps, [PARALLEL if d in maps[-1].dims else REDUCTION for d in range(maps[0].num_dims)]


_define(
    "scaled_contract",
    4,
    _scaled_loops,
    bodies.scaled_multiply_add,
    {"indexing_maps": fields.MAPS, **_CAST},
    _given_maps(lambda _: None),
)


def _define_windowed(name: str, spec: str, body: Body) -> None:
    rank, inputs = spec.count("+"), spec.count(",")

    def steps(op: Operation, key: str) -> tuple[int, ...]:
        return tuple(op.attributes[key].data.tolist()) if key in op.attributes else (1,) * rank

    def accepts(value: object) -> bool:
        if not isinstance(value, DenseElements):
            return False
        return (value.type.shape, value.type.element) == ((rank,), I64) and value.data.min() > 0

    field = fields.TextField(f"{rank} positive 64-bit integer elements", accepts).maybe()

    def loops(op: Operation) -> Loops:
        return loops_of(spec, steps(op, "strides"), steps(op, "dilations"))

    _define(name, inputs, loops, body, {"strides": field, "dilations": field})


_CONVOLUTIONS = {
    "conv_1d": "wW: w+W, W, w",
    "conv_2d": "hwHW: h+H w+W, H W, h w",
    "conv_3d": "dhwDHW: d+D h+H w+W, D H W, d h w",
    "conv_1d_nwc_wcf": "nwfWc: n w+W c, W c f, n w f",
    "conv_1d_ncw_fcw": "nfwcW: n c w+W, f c W, n f w",
    "conv_2d_nhwc_hwcf": "nhwfHWc: n h+H w+W c, H W c f, n h w f",
    "conv_2d_nhwc_fhwc": "nhwfHWc: n h+H w+W c, f H W c, n h w f",
    "conv_2d_nchw_fchw": "nfhwcHW: n c h+H w+W, f c H W, n f h w",
    "conv_2d_ngchw_gfchw": "ngfhwcHW: n g c h+H w+W, g f c H W, n g f h w",
    "conv_2d_ngchw_fgchw": "ngfhwcHW: n g c h+H w+W, f g c H W, n g f h w",
    "conv_2d_nhwgc_gfhwc": "nhwgfHWc: n h+H w+W g c, g f H W c, n h w g f",
    "conv_3d_ndhwc_dhwcf": "ndhwfDHWc: n d+D h+H w+W c, D H W c f, n d h w f",
    "conv_3d_ncdhw_fcdhw": "nfdhwcDHW: n c d+D h+H w+W, f c D H W, n f d h w",
    "depthwise_conv_1d_nwc_wc": "nwcW: n w+W c, W c, n w c",
    "depthwise_conv_1d_ncw_cw": "nwcW: n c w+W, c W, n c w",
    "depthwise_conv_1d_nwc_wcm": "nwcmW: n w+W c, W c m, n w c m",
    "depthwise_conv_2d_nhwc_hwc": "nhwcHW: n h+H w+W c, H W c, n h w c",
    "depthwise_conv_2d_nhwc_hwcm": "nhwcmHW: n h+H w+W c, H W c m, n h w c m",
    "depthwise_conv_2d_nchw_chw": "nhwcHW: n c h+H w+W, c H W, n c h w",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwDHWc: n d+D h+H w+W c, D H W c, n d h w c",
    "depthwise_conv_3d_ncdhw_cdhw": "ndhwDHWc: n c d+D h+H w+W, c D H W, n c d h w",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwmDHWc: n d+D h+H w+W c, D H W c m, n d h w c m",
}
_QUANTIZED = """conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw conv_2d_ngchw_gfchw
    conv_2d_nhwgc_gfhwc conv_3d_ndhwc_dhwcf
    depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm"""
for _name, _spec in _CONVOLUTIONS.items():
    _define_windowed(_name, _spec, bodies.multiply_add)
for _name in _QUANTIZED.split():
    _spec = _with_zero_points(_CONVOLUTIONS[_name])
    _define_windowed(f"{_name}_q", _spec, bodies.quantized_multiply_add)

for _layout, _spec, _kinds in (
    ("nwc", "nwcW: n w+W c, W, n w c", "sum max min max_unsigned min_unsigned"),
    ("ncw", "ncwW: n c w+W, W, n c w", "sum max"),
    ("nhwc", "nhwcHW: n h+H w+W c, H W, n h w c", "sum max min max_unsigned min_unsigned"),
    ("nchw", "nchwHW: n c h+H w+W, H W, n c h w", "sum max"),
    ("ndhwc", "ndhwcDHW: n d+D h+H w+W c, D H W, n d h w c", "sum max min"),
):
    for _kind in _kinds.split():
        _combine = bodies.pooling("add" if _kind == "sum" else _kind[:3])
        _define_windowed(f"pooling_{_layout}_{_kind}", _spec, _combine)

_ELEMENTWISE: dict[str, tuple[int, Body]] = {
    **{name: (2, bodies.of_two(name)) for name in bodies.BINARY},
    **{
        n: (1, bodies.of_one(f"math.{n}"))
        for n in ["ceil", "erf", "exp", "floor", "log", "round", "rsqrt", "sqrt", "tanh"]
    },
    "abs": (1, bodies.of_one("math.absf")),
    "negf": (1, bodies.of_one("arith.negf")),
    "div_unsigned": (2, bodies.of_two("div")),
    "square": (1, lambda b, x, _: bodies.binary(b, "mul", x[0], x[0])),
    "reciprocal": (1, bodies.reciprocal),
    "select": (3, bodies.select),
}
for _name, (_inputs, _body) in _ELEMENTWISE.items():
    _define(_name, _inputs, linalg.elementwise_loops, _body)
_define("copy", 1, linalg.elementwise_loops, bodies.copy, _CAST)


def _fill_loops(op: Operation) -> Loops:
    maps, iterators = linalg.elementwise_loops(op)
    return [AffineMap(len(iterators), ()), maps[1]], iterators


_define("fill", 1, _fill_loops, bodies.copy)

_NEWER_KINDS = "sin cos tan acos acosh asin asinh atan atanh log10 log1p log2"
KINDS = {
    **{kind: (1, bodies.of_one(f"math.{kind}")) for kind in _NEWER_KINDS.split()},
    **{kind: row for kind, row in _ELEMENTWISE.items() if kind not in ("max", "min")},
    **{f"{n}_{sign}": _ELEMENTWISE[n] for n in ("max", "min") for sign in ("signed", "unsigned")},
}
_KIND = fields.enumeration("linalg.elementwise_kind", tuple(KINDS))


def _identities(op: Operation) -> tuple[AffineMap, ...]:
    return (AffineMap.identity(op["outputs"].shaped.rank),) * len(op.operands)


def _kind_loops(op: Operation) -> Loops:
    _require_operands(op, KINDS[op.attributes["kind"].body][0])
    maps = op.attributes.get("indexing_maps", _identities(op))
    return maps, [PARALLEL] * op["outputs"].shaped.rank


def _parse_kind(p: Parser, state: OpState) -> None:
    """`kind=#linalg.elementwise_kind<exp>`, or just `<exp>` as after LLVM 22."""
    if p.accept("kind"):
        p.expect("=")
    state.attributes["kind"] = _KIND.parse(p)


def _build_kind(b: Builder, state: OpState) -> Sequence[Value]:
    if not _KIND.accepts(kind := state.attributes["kind"]):
        raise ParseError("expected #linalg.elementwise_kind<...>")
    results = build_body(b, state, *KINDS[kind.body], "unsigned" in kind.body)
    identity = AffineMap.identity(len(shape_of(state.types["outputs"][-1])))
    state.attributes.setdefault("indexing_maps", (identity,) * len(b.block.arguments))
    return results


linalg.define_structured(
    "linalg.elementwise",
    "custom(kind) custom(maps) attr-dict custom(ins) custom(outs) custom(results) custom(body)",
    _kind_loops,
    {
        "kind": Syntax(
            _parse_kind, lambda p, op: f" kind={p.attribute(op.attributes['kind'])}", ("kind",)
        ),
        "maps": _given_maps(_identities),
        "body": linalg.implicit_body(_build_kind),
    },
    attributes={"kind": _KIND, "indexing_maps": fields.MAPS.maybe()},
)
