"""Lowering a module for ranks: its meshes become a grid, and its shardings annotations."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects import func
from tilewright.dialects.sdy_shardings import each_sharding, shardings
from tilewright.ir import Builder, Operation, Value, symbols
from tilewright.ir.attributes import Attribute, DenseArray, DictAttr
from tilewright.ir.types import TensorType
from tilewright.passes.inline import inline
from tilewright.passes.stablehlo import ranks
from tilewright.passes.stablehlo.calls import spell_calls
from tilewright.passes.stablehlo.devices import SHARDING, Devices, devices_of, stated
from tilewright.passes.stablehlo.lowering import lower_inside
from tilewright.passes.stablehlo.shardings import annotation

_CONSTRAINT = "sdy.sharding_constraint"


def lower_for_ranks(module: Operation) -> None:
    spell_calls(module)
    for op in module.descendants():
        _spell_constraints(op)
    inline(module)
    devices = devices_of(module)
    for function in func.functions(module).values():
        if not func.is_declaration(function):
            _follow_groups(function)
            _annotate_signature(devices, function)
    for op in module.children():
        lower_inside(op, devices)
    for op in module.children():
        if op.name == "sdy.mesh":
            op.erase()
    if devices.count > 1:
        attributes = {"sym_name": devices.name, "shape": DenseArray(devices.grid.sizes)}
        Builder(module.body, None, devices.origin.location).op("shard.grid", [], [], attributes)


def _after(value: Value) -> Builder:
    assert value.block is not None
    if value.op:
        return Builder.after(value.op)
    return Builder(value.block, value.block.first, value.location)


def _constrain(value: Value, sharding: Attribute) -> None:
    if isinstance(value.type, TensorType):
        users = list(value.users)
        value.replace_uses(
            _after(value).value(_CONSTRAINT, [value], value.type, sharding=sharding), users
        )


def _spell_constraints(op: Operation) -> None:
    """What the attributes of an op or of a private function say becomes ops."""

    def listed(name: str, values: Sequence[Value]) -> None:
        given = each_sharding(op, op.attributes.pop(name)) if name in op.attributes else []
        if given and len(given) != len(values) and values:
            raise op.error(f"needs {len(values)} shardings in '{name}', but has {len(given)}")
        for value, sharding in zip(values, given):
            _constrain(value, sharding)

    if op.name in func.FUNCTIONS and not func.is_declaration(op) and not symbols.is_public(op):
        for n, sharding in _taken_out(op, "arg_attrs").items():
            _constrain(op.body.arguments[n], sharding)
        end = op.regions[0].blocks[-1].terminator
        for n, sharding in _taken_out(op, "res_attrs").items():
            if end.name in func.RETURNS and isinstance((x := end.operands[n]).type, TensorType):
                _return(
                    end, n, Builder.before(end).value(_CONSTRAINT, [x], x.type, sharding=sharding)
                )
    elif op.name == "sdy.named_computation":
        listed("in_shardings", op.body.arguments)
        listed("out_shardings", op.results)
    elif op.results:
        listed(SHARDING, op.results)


def _taken_out(function: Operation, side: str) -> dict[int, Attribute]:
    if found := stated(function, side):
        rest = (
            {k: v for k, v in each.entries if k != SHARDING} for each in function.attributes[side]
        )
        function.attributes[side] = tuple(map(DictAttr.of, rest))
    return found


def _return(end: Operation, position: int, value: Value) -> None:
    end.set_operands([value if n == position else old for n, old in enumerate(end.operands)])


def _follow_groups(function: Operation) -> None:
    """The members of a sharding group take the sharding that the program states for one."""
    known = {function.body.arguments[n]: s for n, s in stated(function, "arg_attrs").items()}
    groups: dict[Attribute, list[Value]] = {}
    for op in function.walk():
        if op.name in (_CONSTRAINT, "sdy.reshard"):
            known[op.result] = op.attributes["sharding"]
        elif op.name == "sdy.sharding_group":
            groups.setdefault(op.attributes["group_id"], []).append(op.operands[0])
    for members in groups.values():
        if model := next((value for value in members if value in known), None):
            for value in members:
                if value not in known and value.shaped.shape == model.shaped.shape:
                    _constrain(value, known[model])


def _annotate_signature(devices: Devices, function: Operation) -> None:
    def axes(attribute: Attribute, value: Value) -> ranks.SplitAxes | None:
        given = shardings(function, attribute)
        return annotation(devices, function, given[0], value) if given else None

    for n, attribute in _taken_out(function, "arg_attrs").items():
        if (split := axes(attribute, x := function.body.arguments[n])) is not None:
            users = list(x.users)
            x.replace_uses(
                ranks.annotated(_after(x), devices.grid, x, split, for_users=False), users
            )
    ends = [op for op in function.children() if op.name in func.RETURNS]
    for n, attribute in _taken_out(function, "res_attrs").items():
        for end in ends:
            if (split := axes(attribute, x := end.operands[n])) is not None:
                b = Builder.before(end)
                _return(end, n, ranks.annotated(b, devices.grid, x, split, for_users=True))
