"""The addresses and handles by which the routines of shortcuts.ll call this process's MPI."""

from __future__ import annotations

import ctypes
import re
import string
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.dialects.shard.layout import Grid
from tilewright.errors import RunError
from tilewright.runtime.communicator import NativeRoutines, Shortcut
from tilewright.runtime.mpi import routines
from tilewright.runtime.mpi.job import SCRATCH_BYTES, Job, library

_ROUTINES = ("all_gather", "all_reduce", "rank", "reduce_scatter")
_SIZES_DIFFER = -1  # MPI's own codes are positive
_FIELDS = (
    "failure",  # 0, or the code of the error that the routine has met
    *("group", "size", "position", "axes", "job_rank"),  # `group` is the address of a handle
    *("rank", "width", "datatype", "operation"),  # of the arrays
    *("trades", "scratch", "max_count"),
    *("in_place", "byte", "int64"),  # MPI's constants
)


class _Record(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _FIELDS)


class _Shortcut(Shortcut):
    def __init__(self, job: Job, routine: str, record: _Record):
        self._job, self._record = job, record  # the record points into the job
        self.routine, self.record = routine, ctypes.addressof(record)

    def raise_failure(self) -> None:
        code, self._record.failure = self._record.failure, 0
        if code == _SIZES_DIFFER:
            raise RunError(routines.SIZES_DIFFER)
        if code:
            raise routines.failure(self.routine, self._job.mpi.Exception(code))


def shortcut(
    job: Job, kind: str, shape: Sequence[int], axes: Sequence[int], dtype: np.dtype[Any], rank: int
) -> Shortcut | None:
    """None on a crowded machine, since these calls spin while they wait."""
    name, _, combiner = kind.partition(" ")
    if job.is_crowded or name not in _ROUTINES:
        return None
    mpi, members = job.mpi, Grid("", tuple(shape)).group(job.rank, axes)
    record = _Record(
        group=ctypes.addressof(job.handle(shape, axes)),
        size=len(members),
        position=members.index(job.rank),
        axes=len(axes),
        job_rank=job.rank,
        rank=rank,
        width=dtype.itemsize,
        trades=routines.trades(job, len(members), combiner, dtype),
        scratch=job.scratch.ctypes.data,
        max_count=routines.max_count(),
        in_place=int(mpi.IN_PLACE),
        byte=_datatype(np.dtype(np.uint8)),
        int64=_datatype(np.dtype(np.int64)),
    )
    if combiner:
        record.datatype = _datatype(dtype)
        record.operation = getattr(mpi, routines.OPERATIONS[combiner]).handle
    return _Shortcut(job, name, record)


def _datatype(dtype: np.dtype[Any]) -> int:
    """The one that mpi4py sends such an array as."""
    return int(library().Datatype.fromcode(dtype.char).handle)


@cache
def native_routines() -> NativeRoutines:
    text = string.Template(Path(__file__).with_suffix(".ll").read_text()).substitute(
        {name: number for number, name in enumerate(_FIELDS)},
        MOST_TRADED=SCRATCH_BYTES // 4,
        TAG=routines.TRADE,
        SIZES_DIFFER=_SIZES_DIFFER,
    )
    linked = ctypes.CDLL(library().__file__)  # mpi4py's module leads to the MPI that it uses
    imports = {
        f"mpi_{name}": ctypes.cast(linked[f"MPI_{name}"], ctypes.c_void_p).value or 0
        for name in re.findall(r"declare i32 @mpi_(\w+)", text)
    }
    return NativeRoutines(text, _ROUTINES, imports)
