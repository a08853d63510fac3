"""What `tilewright.communicate` asks of MPI. Each routine updates `dest` among one group.

A change to the messages of a routine that shortcuts.ll also has must be made there too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dialects.shard.layout import Grid, Split
from tilewright.errors import RunError
from tilewright.ir.dtypes import Array
from tilewright.runtime.mpi.job import SCRATCH_BYTES, Job

OPERATIONS = {
    **dict.fromkeys(("addf", "addi"), "SUM"),
    **dict.fromkeys(("mulf", "muli"), "PROD"),
    "maxsi": "MAX",
    "minsi": "MIN",
    "andi": "BAND",
    "ori": "BOR",
    "xori": "BXOR",
}
_SWAP, _SEND, TRADE = 0, 1, 2  # tags
SIZES_DIFFER = "the operands of a collective have sizes that differ between ranks"
_MAX_COUNT = 2**31 - 1  # MPI before version 4 counts in an int

Pieces = Sequence[tuple[int, Array]]
"""Arrays to send or to fill, each with the other rank's position in the group."""


def communicate(
    job: Job,
    kind: str,
    shape: Sequence[int],
    axes: Sequence[int],
    arrays: Sequence[Array],
    numbers: Sequence[int] = (),
) -> None:
    """`arrays` are the destination and perhaps a source, with any strides."""
    name, _, combiner = kind.partition(" ")
    if name == "rank":
        arrays[0][...] = job.rank
        return
    group = _Group(job, job.group(shape, axes), Grid("", tuple(shape)), tuple(axes), combiner)
    try:
        _ROUTINES[name](group, *arrays, *numbers)
    except job.mpi.Exception as error:
        raise failure(name, error) from None


def failure(name: str, error: Any) -> RunError:
    return RunError(f"MPI failed in {name}: {error.Get_error_string()}")


def max_count() -> int:
    return _MAX_COUNT


def trades(job: Job, ranks: int, combiner: str, dtype: np.dtype[Any]) -> bool:
    """Whether the ranks of a reduction send each other their terms, and each adds them itself.

    For two that takes one message each way. MPICH takes two, and adds with no vector instructions.
    """
    return ranks == 2 and combiner == "addf" and dtype == np.float32 and not job.is_crowded


def _bytes(array: Array) -> Array:
    """The memory of a row-major array."""
    return array.reshape(-1).view(np.uint8)


def _dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def _room(dest: Array) -> Array:
    """Where MPI can put what `dest` is to get."""
    return dest if dest.flags.c_contiguous else np.empty(dest.shape, dest.dtype)


def _deliver(room: Array, dest: Array) -> None:
    if room is not dest:
        dest[...] = room


def _cut(array: Array, dim: int, lengths: Sequence[int]) -> list[Array]:
    if sum(lengths) != array.shape[dim]:
        raise RunError(SIZES_DIFFER)
    return np.split(array, list(itertools.accumulate(lengths[:-1])), dim)


@dataclass(frozen=True)
class _Group:
    job: Job
    comm: Any
    grid: Grid
    axes: tuple[int, ...]
    combiner: str

    @property
    def operation(self) -> Any:
        return getattr(self.job.mpi, OPERATIONS[self.combiner])

    def trades(self, array: Array) -> bool:
        return trades(self.job, self.comm.size, self.combiner, array.dtype)

    def trade(self, outgoing: Array, incoming: Array) -> None:
        peer = 1 - self.comm.rank
        self.comm.Sendrecv(outgoing, peer, TRADE, incoming, peer, TRADE)

    def run(self, name: str, *arguments: Any) -> None:
        self.job.collective(self.comm, name, *arguments)

    def numbers(self, mine: Sequence[int]) -> list[list[int]]:
        """What each rank passes."""
        table = np.empty((self.comm.size, len(mine)), np.int64)
        self.run("Allgather", np.array(mine, np.int64), table)
        return list(table.tolist())

    def lengths(self, mine: int, is_uneven: int) -> list[int]:
        return [n for (n,) in self.numbers([mine])] if is_uneven else [mine] * self.comm.size

    def blocks(self, array: Array, dim: int) -> list[Array]:
        """Each rank's part of an array."""
        places = map(self.grid.coordinates, self.grid.group(0, self.axes))
        lengths = [len(Split(self.axes).owned(array.shape[dim], self.grid, p)) for p in places]
        return _cut(array, dim, lengths)

    def swap(self, outgoing: Pieces, incoming: Pieces) -> None:
        comm, requests = self.comm, []
        mine = [array for peer, array in outgoing if peer == comm.rank]
        rooms = [(p, _room(dest), dest) for p, dest in incoming if p != comm.rank and dest.size]
        for peer, room, _ in rooms:
            requests += [comm.Irecv(chunk, peer, _SWAP) for chunk in _chunks(_bytes(room))]
        for peer, array in outgoing:
            if peer != comm.rank:
                requests += [comm.Isend(c, peer, _SWAP) for c in _chunks(_bytes(_dense(array)))]
        for array, dest in zip(mine, (dest for peer, dest in incoming if peer == comm.rank)):
            dest[...] = array
        self.job.wait(requests)
        for _, room, dest in rooms:
            _deliver(room, dest)


def _chunks(flat: Array) -> list[Array]:
    return [flat[start : start + _MAX_COUNT] for start in range(0, flat.size, _MAX_COUNT)]


def _in_one_piece(whole: Array, dim: int) -> bool:
    """Whether the array is one message, in which the ranks' parts along `dim` follow each other."""
    return math.prod(whole.shape[:dim]) == 1 and 0 < whole.nbytes <= _MAX_COUNT


def _all_reduce(group: _Group, dest: Array) -> None:
    room = _dense(dest)
    if group.trades(dest) and 0 < dest.size <= min(SCRATCH_BYTES // dest.itemsize, _MAX_COUNT):
        _all_reduce_in_pair(group, room.reshape(-1))
    else:
        for chunk in _chunks(room.reshape(-1)):
            group.run("Allreduce", group.job.mpi.IN_PLACE, chunk, group.operation)
    _deliver(room, dest)


def _all_reduce_in_pair(group: _Group, mine: Array) -> None:
    """Both ranks put the operands in the same order, on which the bits of a NaN depend."""
    theirs = group.job.scratch[: mine.nbytes].view(mine.dtype)
    group.trade(mine, theirs)
    first, second = (theirs, mine) if group.comm.rank else (mine, theirs)
    group.operation.Reduce_local(second, first)
    _deliver(first, mine)


def _reduce_scatter(group: _Group, dest: Array, source: Array, dim: int) -> None:
    blocks, room = group.blocks(source, dim), _room(dest)
    flat = room.reshape(-1)
    if group.trades(dest) and source.nbytes <= _MAX_COUNT:
        group.trade(_dense(blocks[1 - group.comm.rank]).reshape(-1), flat)
        group.operation.Reduce_local(_dense(blocks[group.comm.rank]).reshape(-1), flat)
    elif _in_one_piece(source, dim):
        counts = [block.size for block in blocks]
        group.run("Reduce_scatter", _dense(source).reshape(-1), flat, counts, group.operation)
    else:  # in rounds, each with a piece of every rank's block
        blocks = [block.reshape(-1) for block in blocks]
        step = max(_MAX_COUNT // (source.itemsize * len(blocks)), 1)
        for start in range(0, max(block.size for block in blocks), step):
            pieces = [block[start : start + step] for block in blocks]
            mine, counts = flat[start : start + step], [piece.size for piece in pieces]
            group.run("Reduce_scatter", np.concatenate(pieces), mine, counts, group.operation)
    _deliver(room, dest)


def _all_gather(group: _Group, dest: Array, source: Array, dim: int, is_uneven: int) -> None:
    parts = _cut(dest, dim, group.lengths(source.shape[dim], is_uneven))
    if not _in_one_piece(dest, dim):
        source = _dense(source)
        return group.swap([(peer, source) for peer in range(len(parts))], list(enumerate(parts)))
    room, mine = _room(dest), _bytes(_dense(source))
    if is_uneven:
        group.run("Allgatherv", mine, [_bytes(room), [part.nbytes for part in parts]])
    else:
        group.run("Allgather", mine, _bytes(room))
    return _deliver(room, dest)


def _gather(group: _Group, dest: Array, source: Array, dim: int, root: int, is_uneven: int) -> None:
    parts = _cut(dest, dim, group.lengths(source.shape[dim], is_uneven))
    group.swap([(root, source)], list(enumerate(parts)) if group.comm.rank == root else [])


def _scatter(group: _Group, dest: Array, source: Array, dim: int, root: int) -> None:
    blocks = group.blocks(source, dim) if group.comm.rank == root else []
    group.swap(list(enumerate(blocks)), [(root, dest)])


def _all_to_all(
    group: _Group, dest: Array, source: Array, joined: int, divided: int, is_uneven: int
) -> None:
    blocks = group.blocks(source, divided)
    parts = _cut(dest, joined, group.lengths(blocks[group.comm.rank].shape[joined], is_uneven))
    group.swap(list(enumerate(blocks)), list(enumerate(parts)))


def _broadcast(group: _Group, dest: Array, root: int) -> None:
    room = _dense(dest)
    for chunk in _chunks(_bytes(room)):
        group.run("Bcast", chunk, root)
    _deliver(room, dest)


def _send(group: _Group, dest: Array, receiver: int) -> None:
    """Does not wait, so that ranks may all send before any receives. A header goes first."""
    header = np.array([group.comm.rank, dest.nbytes], np.int64)
    for message in (header, *_chunks(_bytes(dest.copy()))):
        group.job.unsent.append(group.comm.Isend(message, receiver, _SEND))


def _recv(group: _Group, dest: Array, sender: int) -> None:
    header, room = np.empty(2, np.int64), _room(dest)
    sender = group.job.mpi.ANY_SOURCE if sender < 0 else sender
    group.job.wait([group.comm.Irecv(header, sender, _SEND)])
    sender, size = header.tolist()
    if size != dest.nbytes:
        raise RunError(f"recv expects {dest.nbytes} bytes, but {size} were sent")
    group.job.wait([group.comm.Irecv(chunk, sender, _SEND) for chunk in _chunks(_bytes(room))])
    _deliver(room, dest)


def _neighbour(group: _Group, offset: int, array: Array, wraps: int = 0) -> Pieces:
    peer, count = group.comm.rank + offset, group.comm.size
    return [(peer % count, array)] if wraps or 0 <= peer < count else []


def _shift(group: _Group, dest: Array, source: Array, offset: int, wraps: int) -> None:
    group.swap(_neighbour(group, offset, source, wraps), _neighbour(group, -offset, dest, wraps))


def _halo(group: _Group, dest: Array, dim: int, low: int, high: int) -> None:
    before, core, after = _cut(dest, dim, [low, dest.shape[dim] - low - high, high])
    first, _ = np.split(core, [high], dim)
    _, last = np.split(core, [core.shape[dim] - low], dim)
    group.swap(
        [*_neighbour(group, -1, first), *_neighbour(group, 1, last)],
        [*_neighbour(group, -1, before), *_neighbour(group, 1, after)],
    )


def _exchange(group: _Group, dest: Array, source: Array, *starts: int) -> None:
    """`starts` are those of the box that the rank holds, then those of the box that it wants."""
    rank = dest.ndim

    def overlap(array: Array, own: Sequence[int], box: Sequence[int]) -> Array:
        firsts = (first - origin for first, origin in zip(box[:rank], own))
        return array[tuple(slice(max(a, 0), max(a + n, 0)) for a, n in zip(firsts, box[rank:]))]

    held, wanted = starts[:rank], starts[rank:]
    boxes = list(enumerate(group.numbers([*held, *source.shape, *wanted, *dest.shape])))
    group.swap(
        [(peer, overlap(source, held, box[2 * rank :])) for peer, box in boxes],
        [(peer, overlap(dest, wanted, box[: 2 * rank])) for peer, box in boxes],
    )


_ROUTINES: dict[str, Callable[..., None]] = {
    "all_gather": _all_gather,
    "all_reduce": _all_reduce,
    "all_to_all": _all_to_all,
    "broadcast": _broadcast,
    "exchange": _exchange,
    "gather": _gather,
    "halo": _halo,
    "recv": _recv,
    "reduce_scatter": _reduce_scatter,
    "scatter": _scatter,
    "send": _send,
    "shift": _shift,
}
