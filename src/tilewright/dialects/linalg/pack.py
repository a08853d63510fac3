"""`linalg.pack` and `linalg.unpack`, which move an array into tiles and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dialects import common
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import DenseArray
from tilewright.ir.types import TensorType
from tilewright.text import fields
from tilewright.text.format import Syntax, define, mixed
from tilewright.text.parser import RENAMED, OpState, Parser

TILE_NOT_POSITIVE = "a tile size must be positive, but got {}"
TILE_MISMATCH = "dimension {} of the packed array has size {}, but its tile size is {}"
COUNT_MISMATCH = "dimension {} has size {}, but the packed array has {} tiles of {} for it"


@dataclass(frozen=True)
class Tiling:
    """The packed array's axes count the tiles along `order`, and then walk one tile."""

    plain: Value
    packed: Value
    order: Sequence[int]  # the plain axis behind each outer axis
    tiles: dict[int, Value | int]  # by plain axis, in the order of the inner axes
    is_padded: bool  # the tiles may hold more than the plain array

    @staticmethod
    def of(op: Operation) -> Tiling:
        packs = op.name == "linalg.pack"
        plain, packed = op.operands[:2] if packs else op.operands[1::-1]
        order = op.attributes.get("outer_dims_perm", DenseArray(())).values
        tiles = dict(zip(op.attributes["inner_dims_pos"].values, mixed(op, "inner_tiles")))
        is_padded = not packs or op.optional("padding_value") is not None
        return Tiling(plain, packed, order or range(plain.shaped.rank), tiles, is_padded)

    def outer(self, axis: int) -> int:
        """The packed axis that counts the tiles along a plain one."""
        return self.order.index(axis)

    def inner(self, axis: int) -> int:
        """The packed axis that walks a tile along a plain one."""
        return len(self.order) + list(self.tiles).index(axis)

    @property
    def groups(self) -> list[list[int]]:
        """For each plain axis, the packed ones that it is split into."""
        return [
            [self.outer(axis), self.inner(axis)] if axis in self.tiles else [self.outer(axis)]
            for axis in range(len(self.order))
        ]

    def size_fault(
        self, plain: Sequence[int | None], packed: Sequence[int | None], tiles: Sequence[int | None]
    ) -> str | None:
        """What is wrong with these sizes, as far as those that are known show."""
        known = dict(zip(self.tiles, tiles))
        for axis, tile in known.items():
            if tile is not None and tile <= 0:
                return TILE_NOT_POSITIVE.format(tile)
            if tile is not None and (size := packed[self.inner(axis)]) not in (None, tile):
                return TILE_MISMATCH.format(self.inner(axis), size, tile)
        for axis, size in enumerate(plain):
            count, tile = packed[self.outer(axis)], known.get(axis, 1)
            if size is None or count is None or tile is None:
                continue
            if size > count * tile or (size < count * tile and not self.pads(axis)):
                return COUNT_MISMATCH.format(axis, size, count, tile)
        return None

    def pads(self, axis: int) -> bool:
        return self.is_padded and axis in self.tiles


def _verify(op: Operation) -> None:
    positions, dest = op.attributes["inner_dims_pos"].values, op["dest"].shaped
    common.require_mixed(op, "inner_tiles", len(positions))
    tiling = Tiling.of(op)
    plain, packed = tiling.plain.shaped, tiling.packed.shaped
    if len(tiling.tiles) != len(positions) or not set(positions) <= set(range(plain.rank)):
        raise op.error("invalid inner_dims_pos vector")
    if sorted(tiling.order) != list(range(plain.rank)):
        raise op.error("outer_dims_perm must be a permutation or empty")
    if packed.rank != plain.rank + len(positions):
        raise op.error(f"expected a packed rank of {plain.rank + len(positions)}")
    if type(plain) is not type(packed) or plain.element != packed.element:
        raise op.error("expects two tensors or two memrefs, of one element type")
    if op.name == "linalg.pack" and tiling.is_padded:
        common.require_types(op, "a padding value", op.group("padding_value"), [plain.element])
    if fault := tiling.size_fault(
        plain.shape, packed.shape, common.static_sizes(op, "inner_tiles")
    ):
        raise op.error(fault)
    common.require_types(op, "results", op.results, [dest] * isinstance(dest, TensorType))


def _parse_result(p: Parser, state: OpState) -> None:
    state.types["result"] = [type for type in state.types["dest"] if isinstance(type, TensorType)]


_PADDING = "(`padding_value` `(` $padding_value^ `:` type($padding_value) `)`)?"
for _name, _padding, _slot in (("pack", _PADDING, "padding_value?"), ("unpack", "", "")):
    RENAMED[f"tensor.{_name}"] = f"linalg.{_name}"
    define(
        f"linalg.{_name}",
        f"$source {_padding} (`outer_dims_perm` `=` $outer_dims_perm^)? "
        "`inner_dims_pos` `=` $inner_dims_pos `inner_tiles` `=` "
        "mixed($inner_tiles, $static_inner_tiles) `into` $dest attr-dict "
        "`:` type($source) `->` type($dest) custom(result)",
        operands=f"source:shaped dest:shaped {_slot} inner_tiles*:index",
        results="result?:tensor",
        attributes={
            "outer_dims_perm": fields.INTEGERS.maybe(),
            "inner_dims_pos": fields.INTEGERS,
            "static_inner_tiles": fields.INTEGERS,
        },
        traits=Trait.PURE_ON_TENSORS,
        named=_name,
        custom={"result": Syntax(_parse_result, lambda p, op: "")},
        verify=_verify,
    )
