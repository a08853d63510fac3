"""Bank conflicts in shared memory.

Memory is a row of banks, each one 32-bit word wide. One *wavefront* moves at most one word for
each bank, and lanes that want the same word share it. An instruction is served in *phases* of as
many consecutive lanes as fill the row: 32, or 16 for 64-bit and 8 for 128-bit accesses.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from tilewright.errors import ArgumentError
from tilewright.layout import checks, f2
from tilewright.layout.access import WIDEST_ACCESS_BITS, Holders, counted, offsets, widest_vector
from tilewright.layout.f2 import log2
from tilewright.layout.foreign import as_layout, as_pair
from tilewright.layout.linear import LayoutLike
from tilewright.layout.tiling import Shape

WORD_BITS = 32
_MOST_LANES = 1024


@dataclass(frozen=True, kw_only=True)
class Collision:
    """Lanes of one phase that want different words of one bank. `offsets` are theirs, in turn."""

    bank: int
    lanes: tuple[int, ...]
    offsets: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class BankConflicts:
    """The cost for one warp of loading or storing its registers. Every instruction costs alike."""

    vector: int  # elements that a lane moves in one instruction
    instructions: int
    phases: int  # in each instruction
    ways: int  # wavefronts in each phase; 1 is free of conflicts
    collisions: tuple[Collision, ...]  # in the first instruction of the first warp

    @property
    def conflicts(self) -> int:
        """Extra wavefronts in each phase, which is the number that Triton reports."""
        return self.ways - 1

    @property
    def wavefronts(self) -> int:
        return self.instructions * self.phases * self.ways

    def __str__(self) -> str:
        verdict = f"{self.ways}-way conflict" if self.conflicts else "no conflicts"
        return (
            f"{verdict}: {counted(self.wavefronts, 'wavefront')} for "
            f"{counted(self.instructions, 'instruction')} of "
            f"{counted(self.vector, 'element')} a lane"
        )


@dataclass(frozen=True)
class Banks:
    """`count` banks that hold elements of `bits` bits."""

    bits: int
    count: int

    @classmethod
    def checked(cls, bits: int, count: int) -> Banks:
        count = checks.power_of_two(count, "banks")
        if count * WORD_BITS < WIDEST_ACCESS_BITS:
            raise ArgumentError(f"a 128-bit access needs at least 4 banks, not {count}")
        return cls(checks.element_bits(bits), count)

    def word(self, offset: int) -> int:
        return offset * self.bits // WORD_BITS

    def phase_bits(self, vector: int) -> int:
        """How many of the lowest lane bits count within one phase."""
        return log2(self.count * WORD_BITS // max(vector * self.bits, WORD_BITS))

    def cost(self, addresses: Holders, vector: int | None = None) -> BankConflicts:
        """The counts alone, for columns that are offsets."""
        vector = vector or widest_vector(addresses, self.bits)
        words = [self.word(offset) for offset in addresses.lane[: self.phase_bits(vector)]]
        return BankConflicts(
            vector=vector,
            instructions=(1 << len(addresses.register)) // vector,
            phases=1 << len(addresses.lane) - len(words),
            ways=1 << f2.rank(words) - f2.rank(word % self.count for word in words),
            collisions=(),
        )

    def report(self, addresses: Holders, vector: int | None = None) -> BankConflicts:
        """The counts, and the lanes that collide."""
        if 1 << len(addresses.lane) > _MOST_LANES:
            raise ArgumentError(f"no warp has {1 << len(addresses.lane):,} lanes")
        cost = self.cost(addresses, vector)
        lanes = f2.table(addresses.lane) if cost.conflicts else []
        groups: dict[tuple[int, int], list[int]] = defaultdict(list)
        for lane, offset in enumerate(lanes):
            groups[lane >> self.phase_bits(cost.vector), self.word(offset) % self.count].append(
                lane
            )
        collisions = tuple(
            Collision(bank=bank, lanes=tuple(group), offsets=tuple(lanes[lane] for lane in group))
            for (_, bank), group in sorted(groups.items())
        )
        return replace(cost, collisions=collisions)


def bank_conflicts(
    registers: LayoutLike,
    shared: LayoutLike = None,
    *,
    bits: int,
    shape: Shape = None,
    vector: int | None = None,
    banks: int = 32,
) -> BankConflicts:
    """What it costs to move `registers` to or from `shared`, which is row-major by default.

    Each lane moves `vector` elements at once; by default, as many as the layouts allow.
    """
    memory = Banks.checked(bits, banks)
    addresses = addresses_of(registers, shared, shape)
    if vector is not None:
        vector, widest = (
            checks.power_of_two(vector, "vector"),
            widest_vector(addresses, memory.bits),
        )
        if vector > widest:
            raise ArgumentError(f"these layouts allow a vector of at most {widest}, not {vector}")
    return memory.report(addresses, vector)


def addresses_of(registers: LayoutLike, shared: LayoutLike, shape: Shape) -> Holders:
    if shared is None:
        holders = Holders.of(as_layout(registers, shape))
        return replace(holders, register=holders.distinct)
    registers, shared = as_pair(registers, shared, shape)
    return offsets(Holders.of(registers), shared)
