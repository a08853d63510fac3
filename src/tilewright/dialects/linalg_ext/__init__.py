"""The attention ops of IREE's iree_linalg_ext dialect. Its other ops are in the modules here."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from tilewright.affine import AffineMap
from tilewright.dialects import common
from tilewright.dialects.linalg_ext.compound import CUSTOM
from tilewright.dialects.linalg_ext.operands import (
    INS_OUTS,
    RESULTS,
    operand_list,
    parse_properties,
)
from tilewright.dialects.structured import PARALLEL, REDUCTION, VIEWS, Structured, verify_view
from tilewright.ir import Block, Builder, Operation, Region, Trait, Value
from tilewright.ir.attributes import DictAttr, IntegerAttr
from tilewright.ir.types import F32, F64, I1, I8, FloatType, Type, element_of, shape_of
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser

ATTENTION, ONLINE_ATTENTION = "iree_linalg_ext.attention", "iree_linalg_ext.online_attention"
INDEX_OP = "iree_linalg_ext.index"

_INS = "query:shaped key:shaped value:shaped scale:float mask?:shaped"
_INPUTS = ("query", "key", "value", "scale", "mask")
_OUTPUTS = {ATTENTION: ("output",), ONLINE_ATTENTION: ("output", "max", "sum")}
_NO_EXP2 = ("use_exp2", IntegerAttr(0, I1))

NATURAL_UNITS = {"decomposition_config": DictAttr((_NO_EXP2,))}
"""The attributes of an attention op that `is_natural`."""

ZEROED = "tilewright.zeroed"
"""On attention that stands for separate ops: which rows are zeros, and not what division gives."""

WIDE_WEIGHTS = "tilewright.wide_weights"
"""On attention that stands for separate ops which widened the values, and so round no weight."""


class Zeroed(StrEnum):
    HIDDEN = "hidden rows"  # whose keys are all masked, as the op itself has it
    UNDEFINED = "hidden and NaN rows"
    EMPTY = "rows without keys"
    NONE = "no rows"


@dataclass(frozen=True)
class Attention:
    """An attention op, with its operands by role and its loops sorted into five classes.

    Unless the op `is_natural`, the score region works in base-2 units: it receives
    `q.k * scale * log2(e)`, and its result goes to `exp2`. The maximum of `online_attention` is in
    the region's units. A float mask is always in natural units.
    """

    op: Operation
    operands: dict[
        str, Value
    ]  # query, key, value, scale, perhaps mask, output, perhaps max and sum
    maps: dict[str, AffineMap]
    batch: tuple[int, ...]
    queries: tuple[int, ...]  # with the groups of grouped-query attention
    head: tuple[int, ...]  # contracted between query and key
    keys: tuple[int, ...]
    values: tuple[int, ...]  # the size of one value

    @property
    def is_online(self) -> bool:
        return "max" in self.operands

    @property
    def is_natural(self) -> bool:
        config = self.op.attributes.get("decomposition_config")
        return isinstance(config, DictAttr) and _NO_EXP2 in config.entries

    @property
    def zeroed(self) -> Zeroed:
        given = self.op.attributes.get(ZEROED)
        return next((each for each in Zeroed if each == given), Zeroed.HIDDEN)

    @property
    def narrow_type(self) -> Type | None:
        """That of its queries, keys and values, if the weights may be rounded to it too."""
        (own, *others) = {self.operands[role].shaped.element for role in ("query", "key", "value")}
        is_narrow = own != self.compute_type and WIDE_WEIGHTS not in self.op.attributes
        return own if is_narrow and not others else None

    @property
    def has_float_mask(self) -> bool:
        mask = self.operands.get("mask")
        return mask is not None and isinstance(element_of(mask.type), FloatType)

    @property
    def compute_type(self) -> FloatType:
        """The type of scores, maxima and sums."""
        elements = [element_of(v.type) for role, v in self.operands.items() if role != "scale"]
        return F64 if F64 in elements else F32

    @property
    def view(self) -> Structured:
        names = {
            **dict.fromkeys(self.batch, "batch size"),
            **dict.fromkeys(self.queries, "query count"),
            **dict.fromkeys(self.head, "head size"),
            **dict.fromkeys(self.keys, "key count"),
            **dict.fromkeys(self.values, "value size"),
        }
        loops = range(self.maps["query"].num_dims)
        count = len(self.operands) - len(_OUTPUTS[self.op.name])
        return Structured(
            self.op,
            self.op.operands[:count],
            self.op.operands[count:],
            tuple(self.maps.values()),
            tuple(REDUCTION if loop in self.head + self.keys else PARALLEL for loop in loops),
            self.op.body,
            tuple(self.operands),
            tuple(names.get(loop, "size") for loop in loops),
        )


def is_attention(op: Operation) -> bool:
    return op.name in _OUTPUTS


def attention(op: Operation) -> Attention:
    outputs = _OUTPUTS[op.name]
    roles = (*_INPUTS[: len(op.operands) - len(outputs)], *outputs)
    maps = dict(zip(roles, op.attributes["indexing_maps"]))
    q, k, v, o = (maps[role].dims for role in ("query", "key", "value", "output"))
    batch = (q & v) | (k & o) | (o - q - v)
    head = (q & k) - batch
    keys = k - batch - head
    classes = (batch, q - batch - head, head, keys, v - batch - keys)
    return Attention(op, dict(zip(roles, op.operands)), maps, *(tuple(sorted(c)) for c in classes))


def _verify_operands(found: Attention) -> None:
    op = found.op
    for role, map in found.maps.items():
        if map.positions is None:
            raise op.error(f"the map of the {role} must be a projected permutation")
        element = element_of(found.operands[role].type)
        if not isinstance(element, FloatType) and not (role == "mask" and element in (I1, I8)):
            raise op.error(f"the {role} cannot have elements of type {element}")


def _verify_loops(found: Attention) -> None:
    rows = {*found.batch, *found.queries}
    expected = {"output": rows | set(found.values), "max": rows, "sum": rows}
    for role, map in found.maps.items():
        allowed = rows | set(found.keys) if role == "mask" else expected.get(role, map.dims)
        if extra := map.dims - allowed:
            raise found.op.error(f"the {role} must not vary with dimension d{min(extra)}")
        if role in expected and (missing := allowed - map.dims):
            raise found.op.error(f"the {role} must vary with dimension d{min(missing)}")


def _verify_attention(op: Operation) -> None:
    if len(op.attributes["indexing_maps"]) != len(op.operands):
        raise op.error("should provide an indexing map for each operand")
    if not op.regions[0].blocks:
        raise op.error("expects a score region")
    found = attention(op)
    _verify_operands(found)
    verify_view(found.view)
    _verify_loops(found)
    types: list[Type] = common.types_of(op.body.arguments)
    if len(types) != 1 or not isinstance(types[0], FloatType):
        raise op.error("expects a score region with one floating-point argument")
    common.require_yield(op.body, types)


def _parse_region(p: Parser, state: OpState) -> None:
    """Older releases had no region, before that no map for the scale, and before that no maps."""
    if p.token == "{":
        state.regions["region"] = p.region(state.definition.name)
        return
    b = Builder(Block([F32]), location=state.location)
    b.op("iree_linalg_ext.yield", b.block.arguments)
    state.regions["region"] = Region(b.block)
    maps = state.attributes.get("indexing_maps")
    if maps is None:
        count = max(len(shape_of(state.types["query"][0])) - 2, 0)
        query, head, key, value = range(count, count + 4)
        is_transposed = getattr(state.attributes.pop("transpose_v", None), "value", False)
        values = (value, key) if is_transposed else (key, value)
        matrices = ((query, head), (key, head), values, (query, value))
        maps = tuple(AffineMap.of_dims(count + 4, [*range(count), *each]) for each in matrices)
    if fields.MAPS.accepts(maps) and maps and len(maps) == len(state.uses) - 1:
        maps = (*maps[:3], AffineMap.of_dims(maps[0].num_dims, []), *maps[3:])
    state.attributes["indexing_maps"] = maps


for _name, _outputs in _OUTPUTS.items():
    VIEWS[_name] = lambda op: attention(op).view
    _outs = " ".join(f"{role}:shaped" for role in _outputs)
    define(
        _name,
        f"custom(properties) attr-dict {INS_OUTS} custom(region) {RESULTS}",
        operands=f"{_INS} {_outs}",
        results="results*:tensor",
        attributes={"indexing_maps": fields.MAPS, "decomposition_config": fields.ANY.maybe()},
        regions="region",
        traits=Trait.PURE_ON_TENSORS,
        terminator="iree_linalg_ext.yield",
        custom={
            "properties": Syntax(parse_properties, lambda p, op: ""),
            "region": Syntax(_parse_region, lambda p, op: f" {p.region(op.regions[0])}"),
            "ins": operand_list("ins", _INS),
            "outs": operand_list("outs", _outs),
        },
        verify=_verify_attention,
    )

common.define_yield("iree_linalg_ext.yield")


def _verify_index(op: Operation) -> None:
    assert op.parent is not None
    loop = op.attributes["dim"].value
    if op.parent.name == CUSTOM:
        if not 0 <= loop < len(op.parent.attributes["iterator_types"]):
            raise op.error(f"names loop {loop}, which the op around it does not have")
        return
    found = attention(op.parent)
    if loop not in found.batch + found.queries + found.keys:
        raise op.error(f"names loop {loop}, but a score has only batch, query and key loops")


define(
    INDEX_OP,
    "$dim attr-dict `:` type($result)",
    results="result:index",
    attributes={"dim": fields.I64},
    traits=Trait.PURE | Trait.PINNED,
    parents=(*_OUTPUTS, CUSTOM),
    verify=_verify_index,
)
