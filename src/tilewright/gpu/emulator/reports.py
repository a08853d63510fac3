"""What a launch cost, instruction by instruction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.gpu.device import Size
from tilewright.gpu.emulator.scalars import WARP
from tilewright.ir.dtypes import Array

BANK_ROW = 128  # 32 banks of 4 bytes
SECTOR = 32
_MULTIPLIES = ("mma", "wgmma.mma_async")


@dataclass
class Cost:
    """One instruction's counts. A warp that runs it counts once, however many lanes are on."""

    line: int
    opcode: str
    loops: tuple[int, ...] = ()  # the first lines of the loops around it, outermost first
    executions: int = 0
    shared_transactions: int = 0
    bank_conflicts: int = 0  # the shared transactions beyond the fewest for that width
    global_sectors: int = 0
    ideal_sectors: int = 0  # if each warp's bytes were adjacent and aligned


@dataclass(frozen=True)
class Costs:
    """Some instructions, and the sums of their counts."""

    instructions: tuple[Cost, ...]

    def __iter__(self) -> Iterator[Cost]:
        return iter(self.instructions)

    def __len__(self) -> int:
        return len(self.instructions)

    def where(self, test: Callable[[Cost], bool]) -> Costs:
        return Costs(tuple(filter(test, self)))

    def named(self, *prefixes: str) -> Costs:
        """Those whose opcode starts so, such as "ldmatrix" or "st.global"."""
        return self.where(lambda cost: cost.opcode.startswith(prefixes))

    @property
    def main_loop(self) -> Costs:
        """The loop whose own body runs the most tensor-core instructions, or else the most of any.

        Loops inside it are included. It is empty if no loop ran.
        """
        looped = self.where(lambda cost: bool(cost.loops))
        weights: Counter[int] = Counter()
        for cost in looped.named(*_MULTIPLIES) or looped:
            weights[cost.loops[-1]] += cost.executions
        busiest = max(weights, key=weights.__getitem__, default=None)
        return looped.where(lambda cost: busiest in cost.loops)

    @property
    def executions(self) -> int:
        return sum(cost.executions for cost in self)

    @property
    def shared_transactions(self) -> int:
        return sum(cost.shared_transactions for cost in self)

    @property
    def bank_conflicts(self) -> int:
        return sum(cost.bank_conflicts for cost in self)

    @property
    def global_sectors(self) -> int:
        return sum(cost.global_sectors for cost in self)

    @property
    def ideal_sectors(self) -> int:
        return sum(cost.ideal_sectors for cost in self)

    def __str__(self) -> str:
        """A table of the instructions that touch memory."""
        rows = [
            f"{'line':>6} {'runs':>9} {'shared':>9} {'conflicts':>9} {'sectors':>9} {'ideal':>9}"
        ]
        for c in self.where(lambda cost: bool(cost.shared_transactions or cost.global_sectors)):
            shared = f"{c.shared_transactions:9} {c.bank_conflicts:9}"
            sectors = f"{c.global_sectors:9} {c.ideal_sectors:9}"
            rows.append(f"{c.line:6} {c.executions:9} {shared} {sectors}  {c.opcode}")
        return "\n".join(rows)


@dataclass(frozen=True)
class Report(Costs):
    """One launch: every instruction that ran."""

    kernel: str
    grid: Size
    block: Size
    shared_bytes: int
    printed: str


def _distinct(rows: Array) -> tuple[Array, Array]:
    """Each row sorted, and where a value first appears in it. Idle lanes hold -1."""
    rows = np.sort(rows, axis=1)
    first = rows >= 0
    first[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    return rows, first


def shared_cost(addresses: Array, size: int) -> tuple[int, int]:
    """Transactions and conflicts, given an address or -1 for each lane of whole warps.

    The banks serve 128 bytes at a time: a warp's accesses of up to 4 bytes, half a warp's of 8, or
    a quarter's of 16. Lanes that touch the same word share it. Different words of one bank queue.
    """
    width = max(size, 4)
    lanes = BANK_ROW // width
    words, first = _distinct((addresses // width).reshape(-1, lanes))
    banks = words % lanes + np.arange(len(words))[:, None] * lanes
    depth = np.bincount(banks[first], minlength=words.size).reshape(-1, lanes).max(axis=1)
    transactions = int(depth.sum())
    return transactions, transactions - int(np.count_nonzero(depth))


def global_cost(addresses: Array, size: int) -> tuple[int, int]:
    """The 32-byte sectors that are touched, and the fewest that could hold as many bytes."""
    rows, first = _distinct(addresses.reshape(-1, WARP))
    ideal = -(-first.sum(axis=1) * size // SECTOR)
    first[:, 1:] &= (rows[:, 1:] ^ rows[:, :-1]).view(np.uint64) >= SECTOR
    return int(np.count_nonzero(first)), int(ideal.sum())
