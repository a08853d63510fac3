"""Which elements of a `!gpu.mma_matrix` each lane holds, and the product of such fragments.

Lanes stand in groups of four. Group g holds the *lines* g, g + groups, and so on: these are rows of
A and of C, and columns of B. Along a line of C, the four take turns with two elements each, as
`mma.sync` has it. Along a line of A or B each has one quarter. That is another order of the terms
of a sum than the instruction's own, but the same for both factors, and for all their types.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val
from tilewright.dialects import nvvm  # noqa: F401
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import device
from tilewright.dialects.gpu.matrices import Matrix
from tilewright.dialects.llvm.types import struct
from tilewright.gpu.binary import chips
from tilewright.ir.attributes import DenseArray, DialectAttr
from tilewright.ir.types import (
    F16,
    F32,
    F64,
    I1,
    I32,
    INDEX,
    IntegerType,
    Type,
    VectorType,
    bit_width,
)

GROUP = 4
TURN = 2 * GROUP  # the elements of a line of C that a group takes in one round
_BYTES: dict[Type, str] = {IntegerType(8, "s"): "s8", IntegerType(8, "u"): "u8"}
_PTX_TYPES = {**_BYTES, F16: "f16", F64: "f64"}


class Instruction(NamedTuple):
    """An `mma.sync` that gives 8 columns."""

    factors: Sequence[Type]
    sums: Sequence[Type]
    rows: int
    depth: int
    since: int


# f32 has none, since tf32 would drop bits of it.
_INSTRUCTIONS = (
    Instruction([F16], [F16, F32], 16, 16, since=80),
    Instruction([F16], [F16, F32], 16, 8, since=75),
    Instruction(list(_BYTES), [I32], 16, 16, since=80),
    Instruction(list(_BYTES), [I32], 8, 16, since=75),
    Instruction([F64], [F64], 8, 4, since=80),
)


@dataclass(frozen=True)
class Layout:
    """A lane's fragment is a vector that has its part of each of its lines in turn."""

    matrix: Matrix
    lanes: int

    @property
    def groups(self) -> int:
        return self.lanes // GROUP

    @property
    def multiples(self) -> tuple[int, int]:
        """Of which the rows and the columns must be."""
        by_role = {"AOp": (self.groups, GROUP), "BOp": (GROUP, self.groups)}
        return by_role.get(self.matrix.role, (self.groups, TURN))

    @property
    def count(self) -> int:
        return self.matrix.rows * self.matrix.columns // self.lanes

    @property
    def per_line(self) -> int:
        return (self.matrix.rows if self.matrix.role == "BOp" else self.matrix.columns) // GROUP

    @property
    def type(self) -> VectorType:
        element = self.matrix.element
        held = IntegerType(element.width) if isinstance(element, IntegerType) else element
        return VectorType((self.count,), held)

    def offsets(self, e: Emitter, row_stride: int, column_stride: int) -> list[Val]:
        """Where this lane's elements lie, in a matrix with these strides."""
        across, along = row_stride, column_stride
        if self.matrix.role == "BOp":
            across, along = along, across
        is_sum, lane = self.matrix.role == "COp", e.make("gpu.lane_id", [], INDEX)
        steps = [i // 2 * TURN + i % 2 if is_sum else i for i in range(self.per_line)]
        first = lane // GROUP * across + lane % GROUP * (2 if is_sum else self.per_line) * along
        lines = range(0, self.count // self.per_line * self.groups, self.groups)
        return [first + (line * across + step * along) for line, step in product(lines, steps)]

    def lines(self, fragment: Val) -> list[list[Val]]:
        elements = [fragment.e.lane(fragment, i) for i in range(self.count)]
        return [elements[i : i + self.per_line] for i in range(0, self.count, self.per_line)]


Lines = list[list[Val]]


def multiply(
    e: Emitter, layouts: Sequence[Layout], fragments: Sequence[Val], target: g.Target
) -> Val:
    """The fragment of `A * B + C`."""
    a, b, c = (layout.lines(fragment) for layout, fragment in zip(layouts, fragments))
    types = [layout.matrix.element for layout in layouts]
    generation = chips.generation(target.chip) if target.name == g.NVVM else 0
    for each in _INSTRUCTIONS:
        if generation >= each.since and {*types[:2]} <= {*each.factors} and types[2] in each.sums:
            d = _on_tensor_cores(e, each, types, a, b, c)
            break
    else:
        d = _by_shuffles(e, layouts[0].lanes, types, a, b, c)
    return e.vector([element for line in d for element in line])


def _register(e: Emitter, elements: Sequence[Val]) -> Val:
    if len(elements) == 1:
        return elements[0]
    vector = e.vector(elements)
    return vector if vector.is_float else e.make("llvm.bitcast", [vector], I32)


def _padded(lines: Lines, down: int, along: int) -> Lines:
    """With zeros, to a multiple of `down` lines and of `along` elements in each."""
    first = lines[0][0]
    zero, length = first.e.const(0, first.type), len(lines[0]) + -len(lines[0]) % along
    more: Lines = [[]] * (-len(lines) % down)
    return [line + [zero] * (length - len(line)) for line in lines + more]


def _on_tensor_cores(
    e: Emitter, instruction: Instruction, types: Sequence[Type], a: Lines, b: Lines, c: Lines
) -> Lines:
    down, deep = instruction.rows // 8, instruction.depth // GROUP
    packed, pair = max(1, 32 // bit_width(types[0])), 2 if types[2] == F16 else 1
    a, b, d = _padded(a, down, deep), _padded(b, 1, deep), _padded(c, down, 1)
    attributes = {
        "shape": DialectAttr(
            "nvvm.shape", f"m = {instruction.rows}, n = 8, k = {instruction.depth}"
        ),
        "layoutA": DialectAttr("nvvm.mma_layout", "row"),
        "layoutB": DialectAttr("nvvm.mma_layout", "col"),
        "multiplicandAPtxType": DialectAttr("nvvm.mma_type", _PTX_TYPES[types[0]]),
        "multiplicandBPtxType": DialectAttr("nvvm.mma_type", _PTX_TYPES[types[1]]),
    }
    for row, column in product(range(0, len(a), down), range(len(b))):
        lines, at = d[row : row + down], range(2 * column, 2 * column + 2)
        sums = [_register(e, line[i : i + pair]) for line in lines for i in at[::pair]]
        for start in range(0, len(a[0]), deep):
            steps = range(start, start + deep, packed)
            left = [_register(e, x[i : i + packed]) for i in steps for x in a[row : row + down]]
            right = [_register(e, b[column][i : i + packed]) for i in steps]
            groups = [e.values(registers) for registers in (left, right, sums)]
            result = e.make("nvvm.mma.sync", groups, struct([x.type for x in sums]), **attributes)
            sums = [
                e.make("llvm.extractvalue", [result], x.type, position=DenseArray((i,)))
                for i, x in enumerate(sums)
            ]
        elements = (e.lane(register, i) for register in sums for i in range(pair))
        for (line, i), element in zip(product(lines, at), elements):
            line[i] = element
    return d[: len(c)]


def _by_shuffles(
    e: Emitter, lanes: int, types: Sequence[Type], a: Lines, b: Lines, c: Lines
) -> Lines:
    """Where the chip has no instruction. Floats are summed in f32 or wider."""
    wide: Type = I32 if types[2] == I32 else F64 if F64 in types else F32
    lane, width = e.make("gpu.lane_id", [], INDEX).to(I32), e.const(lanes, I32)
    groups, mode = lanes // GROUP, {"mode": device.shuffle_mode("idx")}

    def fetched(line: list[Val], group: Val, member: Val, type: Type) -> Val:
        vector = e.vector(line)
        operands = e.values([vector, group * GROUP + member, width])
        moved = e.val(e.op("gpu.shuffle", operands, [vector.type, I1], mode).results[0])
        return moved.to(wide, unsigned=_BYTES.get(type) == "u8")

    sums = [[e.var(element.to(wide)) for element in line] for line in c]
    with e.loop(0, GROUP, carry=[total for line in sums for total in line]) as step:
        member = step.to(I32)
        rows = [fetched(line, lane // GROUP, member, types[0]) for line in a]
        for i in range(len(c[0])):
            line, group = divmod(i // 2 * TURN + i % 2, groups)
            column = fetched(b[line], lane % GROUP * 2 + group, member, types[1])
            for (row, totals), k in product(zip(rows, sums), range(len(a[0]))):
                totals[i].set(e.lane(row, k) * e.lane(column, k) + totals[i])
    return [[total.to(types[2]) for total in line] for line in sums]
