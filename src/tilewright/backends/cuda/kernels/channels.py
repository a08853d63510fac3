"""Warp specialisation: one warp starts bulk copies, and warpgroups consume what arrives.

The two sides meet only at barriers in shared memory, two for each stage. So the producer runs
ahead, into the next tile too, and the warpgroups drift apart and fill each other's waits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.backends.cuda.chips import WARP, WARPGROUP
from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.launch import Kernel
from tilewright.backends.cuda.kernels.tiles import SharedTile
from tilewright.backends.cuda.plans.tilings import Tiling
from tilewright.build.values import Condition, Val, Var, every
from tilewright.ir.types import I1, I32

_BARRIER_BYTES = 8
_AWAIT = """{
.reg .pred %over;
again:
mbarrier.try_wait.parity.shared::cta.b64 %over, [$0], $1;
@!%over bra again;
}"""


@dataclass(frozen=True)
class Channel:
    """Stages that are filled and drained in turn. Each side counts its own turns, from 0.

    A turn is a stage and the parity of the round, so it stays below twice the stages.
    """

    k: Kernel
    stages: int
    first: Sequence[SharedTile]  # the tiles of stage 0, one after another
    barriers: Val

    @staticmethod
    def open(k: Kernel, tiling: Tiling, stages: int, first: Sequence[SharedTile]) -> Channel:
        """Before `roles`. The tiles are the last that were reserved: the other stages follow."""
        k.reserve((stages - 1) * sum(tile.bytes for tile in first))
        e, channel = k.e, Channel(k, stages, first, k.reserve(2 * stages * _BARRIER_BYTES, 8))
        text = "mbarrier.init.shared::cta.b64 [$0], {};"
        for _ in e.when(k.thread.eq(0)):
            for stage in (e.const(number, I32) for number in range(stages)):
                ptx.asm(e, text.format(1), [channel._full(stage)])
                ptx.asm(e, text.format(tiling.consumers // WARP), [channel._empty(stage)])
        return channel

    def _full(self, turn: Val) -> Val:
        return self.barriers + turn % self.stages * _BARRIER_BYTES

    def _empty(self, turn: Val) -> Val:
        return self._full(turn) + self.stages * _BARRIER_BYTES

    def _tiles(self, turn: Val) -> list[SharedTile]:
        size = sum(tile.bytes for tile in self.first)
        return [tile.moved(turn % self.stages * size) for tile in self.first]

    def first_turn(self) -> Var:
        return self.k.e.var(self.k.e.const(0, I32))

    def after(self, turn: Val) -> Val:
        return (turn + 1) % (2 * self.stages)

    def fill(self, turn: Val) -> Iterator[tuple[list[SharedTile], Val]]:
        """Emits the caller's loop body, in which one lane starts copies that signal a barrier."""
        e, full = self.k.e, self._full(turn)
        ptx.asm(e, _AWAIT, [self._empty(turn), turn // self.stages ^ 1])
        for _ in e.when(ptx.asm(e, "elect.sync _|$0, -1;", [], [I1])[0]):
            size = sum(tile.bytes for tile in self.first)
            ptx.asm(e, f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {size};", [full])
            yield self._tiles(turn), full

    def take(self, turn: Val) -> list[SharedTile]:
        ptx.asm(self.k.e, _AWAIT, [self._full(turn), turn // self.stages])
        return self._tiles(turn)

    def release(self, turn: Val, when: Condition = True) -> None:
        """By each consuming warp, once its products have read the stage."""
        e, is_first = self.k.e, (self.k.thread % WARP).eq(0)
        text = "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];"
        ptx.asm(e, text, [self._empty(turn), e.like(every(is_first, when), I1)])


def roles(k: Kernel, tiling: Tiling) -> Iterator[bool]:
    """Emits the caller's loop body for the producer, given True, and for the consumers.

    The producer is the first warp of the last warpgroup, which gives its registers to the others.
    """
    e, groups = k.e, tiling.consumers // WARPGROUP
    ptx.asm(e, "fence.mbarrier_init.release.cluster;")
    ptx.barrier(e)
    warp = ptx.uniform(k.thread // WARP)
    for produces in e.branches(warp >= tiling.consumers // WARP):
        if tiling.registers:
            own, others = tiling.registers
            change = f"dec.sync.aligned.u32 {own}" if produces else f"inc.sync.aligned.u32 {others}"
            ptx.asm(e, f"setmaxnreg.{change};")
        for _ in e.when(not produces or warp.eq(groups * WARPGROUP // WARP)):
            yield produces


@dataclass(frozen=True)
class Baton:
    """Makes the warpgroups start their products in turn, so that one's run under another's softmax.

    Barrier 0 is the block's, and the next ones are each a warpgroup's.
    """

    group: Val
    groups: int

    def start(self) -> None:
        for _ in self.group.e.when(self.group.eq(self.groups - 1)):
            self.hand_on()

    def wait(self) -> None:
        ptx.asm(self.group.e, f"bar.sync $0, {2 * WARPGROUP};", [self.group + 1])

    def hand_on(self) -> None:
        following = (self.group + 1) % self.groups
        ptx.asm(self.group.e, f"bar.arrive $0, {2 * WARPGROUP};", [following + 1])
