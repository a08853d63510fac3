"""The `specialise` pass: the code that all ranks share becomes that of one rank.

With the rank's number as a constant, an uneven shard gets a static shape, so that its weights can
be packed and its kernels planned. A slice of a parameter becomes a parameter of its own, which is
all that the rank has to read.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.shapes import collapse, expand
from tilewright.build.tensors import cast
from tilewright.dialects import views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.linalg_ext.indexed import Indexed
from tilewright.dialects.parameters import CONSTANT, Box, NamedParameter, deferred_by
from tilewright.dialects.shard.collectives import COMMUNICATE
from tilewright.errors import VerifyError
from tilewright.ir import Builder, Operation, Trait, Value
from tilewright.ir.definition import REGISTRY
from tilewright.ir.verifier import verify_alone
from tilewright.passes.canonicalize import arith, folding, linalg, scf, shapes, tensor
from tilewright.passes.canonicalize.shapes import uncast
from tilewright.passes.lower_globals import make_variable
from tilewright.passes.tables import EmittedRewrites
from tilewright.sharding.lookups import SCATTER
from tilewright.sharding.rules import is_tensor
from tilewright.sharding.shares import Share
from tilewright.sharding.variables import accesses_of
from tilewright.text.format import mixed

_REWRITES = EmittedRewrites(*(t.REWRITES for t in (folding, arith, shapes, tensor, linalg, scf)))
Values = Sequence[Value] | None


def specialise(share: Share, rank: int) -> None:
    module = share.module
    for definition, accesses in accesses_of(module, share.partitioned.variables).items():
        if box := share.part_of(definition.attributes["sym_name"], rank):
            definition.attributes["type"] = definition.attributes["type"].with_shape(
                [n for _, n in box]
            )
        make_variable(definition, accesses)
        definition.erase()
    queries = [
        op for op in module.walk() if op.name == COMMUNICATE and op.attributes["kind"] == "rank"
    ]
    for query in queries:
        for reader in list(query.result.users):
            reader.replace_with([Builder.before(reader).constant(rank)])
        query.erase()
    if queries or share.partitioned.variables:
        _REWRITES.apply(module)
    pending = [op for op in module.walk() if op.name == CONSTANT]
    while pending:
        pending += _cut_parameter(pending.pop())


def _box_of(cut: views.Slice) -> Box:
    numbers = ([constant_integer(n) or 0 for n in each] for each in (cut.offsets, cut.sizes))
    return tuple(zip(*numbers))


def _cut_parameter(op: Operation) -> list[Operation]:
    """If it is only ever sliced. Gives the parameters that take its place."""
    parameter, users = deferred_by(op), list(op.result.users)
    if not isinstance(parameter, NamedParameter) or parameter.offset is not None:
        return []
    if not users or not all(
        user.name == "tensor.extract_slice" and len(user.operands) == 1 for user in users
    ):
        return []
    cuts = list(map(views.Slice.of, users))
    if any(
        {*cut.strides} != {1} or user.result.shaped.rank != len(cut.sizes)
        for cut, user in zip(cuts, users)
    ):
        return []
    parts = []
    for user, cut in zip(users, cuts):
        part = parameter.part(_box_of(cut))
        parts.append(Builder.before(op).op(CONSTANT, [], [part.type], {"value": part}))
        user.replace_with(parts[-1].results)
    op.erase()
    return parts


@_REWRITES.emitting("tensor.expand_shape")
def _expand(e: Emitter, op: Operation) -> Values:
    sizes = list(map(e.index, mixed(op, "output_shape")))
    shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
    if shape == op.result.shaped.shape or shape.count(None) != sum(
        not isinstance(n, int) for n in sizes
    ):
        return None
    return [cast(e, expand(e, op["src"], views.reassociation(op), sizes), op.result.type)]


@_REWRITES.emitting("tensor.collapse_shape")
def _collapse(e: Emitter, op: Operation) -> Values:
    if (source := uncast(op["src"])) is op["src"]:
        return None
    return [cast(e, collapse(e, source, views.reassociation(op)), op.result.type)]


def _on_known_sizes(e: Emitter, op: Operation, operands: Sequence[Value], like: Value) -> Values:
    """The op on other operands, with results in the shape of `like`, if that is valid."""
    if tuple(operands) == op.operands:
        return None
    types = [result.shaped.with_shape(like.shaped.shape) for result in op.results]
    regions = [region.clone({}) for region in op.regions]
    twin = e.insert(Operation(op.name, operands, types, op.attributes, regions, (), op.location))
    try:
        verify_alone(twin)
    except VerifyError:
        twin.erase()
        return None
    if op.name == SCATTER and Indexed.of(twin).batch_rank != Indexed.of(op).batch_rank:
        twin.erase()
        return None
    return [cast(e, new, old.type) for new, old in zip(twin.results, op.results)]


@_REWRITES.emitting(SCATTER, COMMUNICATE, "linalg.softmax", "tensor.insert")
def _with_destination(e: Emitter, op: Operation) -> Values:
    operands = list(map(uncast, op.operands))
    dest = uncast(op["dest"]) if op.name in (COMMUNICATE, "tensor.insert") else operands[-1]
    return _on_known_sizes(e, op, operands, dest) if op.results else None


@_REWRITES.emitting(*(name for name, each in REGISTRY.items() if Trait.ELEMENTWISE in each.traits))
def _elementwise(e: Emitter, op: Operation) -> Values:
    """All its tensors have one shape, so what is known of one is known of all."""
    if not is_tensor(op.results[0]):
        return None
    like = next((uncast(v) for v in op.operands if is_tensor(v) and uncast(v) is not v), None)
    if like is None or like.shaped.shape == op.results[0].shaped.shape:
        return None
    shape = like.shaped.shape
    operands = [cast(e, v, v.shaped.with_shape(shape)) if is_tensor(v) else v for v in op.operands]
    return _on_known_sizes(e, op, operands, like)
