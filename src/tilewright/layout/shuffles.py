"""Scheduling a conversion within a warp as rounds of shuffles."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.layout import f2
from tilewright.layout.access import Holders
from tilewright.layout.banks import WORD_BITS
from tilewright.layout.f2 import Span, log2
from tilewright.layout.linear import LinearLayout, from_columns


@dataclass(frozen=True, kw_only=True)
class Shuffles:
    """In each round, every lane offers one word and reads the word of one lane.

    `send` and `receive` have the inputs round, lane, warp and block. `send` gives the source
    `register` to offer. `receive` gives the `lane` to read and the target `register` to keep it
    in; where its `skip` is not 0, the lane keeps nothing. For each pair (s, t) in `packed`, the
    word carries source register `register ^ s` to target register `register ^ t`. A target
    register that repeats a lower one of its thread is left to be copied.
    """

    rounds: int
    instructions: int  # elements wider than 32 bits take several in each round
    send: LinearLayout
    receive: LinearLayout
    packed: tuple[tuple[int, int], ...]


def schedule_shuffles(have: Holders, want: Holders, bits: int) -> Shuffles:
    """Rounds for a target whose every element is already in the right warp.

    A *slot* is a register and lane of the target, and a *place* is one of the source. One round
    serves a subspace of the slots, `together`, and the other rounds serve its cosets.
    """
    common = [column for column in want.distinct if column in have.distinct]
    packed = common[: log2(max(WORD_BITS // bits, 1))]
    registers = [column for column in want.distinct if column not in packed]
    slots = f2.units(len(registers) + len(want.lane))
    register_slots, lane_slots = slots[: len(registers)], slots[len(registers) :]

    # Lanes take a place's low bits, so that `solve` spreads the work over them where it can.
    lane_bits = len(have.lane)
    lanes = 1 << lane_bits
    source = Span(have.lane + have.register)
    places = _spread([source.solve(column) for column in registers + want.lane], source, lanes)

    # In one round no lane can keep two words, nor offer two.
    repeats = Span(places).kernel
    one_sender = Span(place % lanes for place in places).kernel
    together = repeats + f2.avoid(slots, register_slots + repeats, one_sender)
    idle = f2.extend(register_slots + together, lane_slots)
    rounds = register_slots + idle
    parts = Span(rounds + together)

    served = [f2.combine(places, slot) for slot in together]
    senders = [place % lanes for place in served]
    sender = Span(senders + f2.units(lane_bits))

    def offered(place: int) -> int:
        """The register that lane 0 offers in the round in which `place` is sent."""
        return (place ^ f2.combine(served, sender.solve(place % lanes))) >> lane_bits

    target = Span(want.register)
    numbers = [target.solve(column) for column in registers]

    def received(lane: int, part: int) -> int:
        """Packs an entry of `receive` from a lane to read and a combination of `rounds`."""
        register, skip = f2.combine(numbers, part), part % (1 << len(rounds)) >> len(registers)
        return lane % lanes | (register | skip << len(want.register)) << lane_bits

    starts = [f2.combine(places, slot) for slot in rounds]
    send = {
        "round": [offered(place) for place in starts],
        "lane": [offered(lane) for lane in f2.units(lane_bits)],
    }
    receive = {
        "round": [received(place, 1 << bit) for bit, place in enumerate(starts)],
        "lane": [
            received(f2.combine(served, part >> len(rounds)), part)
            for part in map(parts.solve, lane_slots)
        ],
    }
    for level in "warp", "block":
        shifts = [source.solve(a ^ b) for a, b in zip(getattr(have, level), getattr(want, level))]
        send[level] = [offered(place) for place in shifts]
        receive[level] = [received(place, 0) for place in shifts]

    outs = {"lane": lanes, "register": 1 << len(want.register), "skip": 1 << len(idle)}
    pairs = [f2.table(map(Span(side.register).solve, packed)) for side in (have, want)]
    return Shuffles(
        rounds=1 << len(rounds),
        instructions=max(bits // WORD_BITS, 1) << len(rounds),
        send=from_columns(send, {"register": 1 << len(have.register)}),
        receive=from_columns(receive, outs),
        packed=tuple(zip(*pairs)),
    )


def _spread(places: list[int], source: Span, lanes: int) -> list[int]:
    """Where several lanes hold one element, fetch different elements from different ones."""
    crowded = f2.intersect(places, [1 << bit for bit in range(log2(lanes), _width(places))])
    taken = Span(place % lanes for place in places)
    spare = [copy for copy in source.kernel if taken.add(copy % lanes)]
    basis = Span(crowded + places)
    return [place ^ f2.combine(spare[: len(crowded)], basis.solve(place)) for place in places]


def _width(vectors: list[int]) -> int:
    return max(vectors, default=0).bit_length()
