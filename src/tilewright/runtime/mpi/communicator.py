"""The Communicator that runs on MPI."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.runtime.communicator import Communicator, NativeRoutines, Shortcut
from tilewright.runtime.mpi import routines, shortcuts
from tilewright.runtime.mpi.job import Job

T = TypeVar("T")


class MpiCommunicator(Communicator):
    name = "MPI"

    def __init__(self, comm: object):
        """`comm` is an mpi4py communicator, all of whose ranks must do this together."""
        self._job = job = Job.of(comm)
        self.rank, self.size, self.cores = job.rank, job.size, job.cores
        self.local_rank = job.local_rank

    def communicate(
        self,
        kind: str,
        shape: Sequence[int],
        axes: Sequence[int],
        arrays: Sequence[Array],
        numbers: Sequence[int],
    ) -> None:
        routines.communicate(self._job, kind, shape, axes, arrays, numbers)

    def shortcut(
        self, kind: str, shape: Sequence[int], axes: Sequence[int], dtype: np.dtype[Any], rank: int
    ) -> Shortcut | None:
        return shortcuts.shortcut(self._job, kind, shape, axes, dtype, rank)

    def native_routines(self) -> NativeRoutines:
        return shortcuts.native_routines()

    def calling(self) -> AbstractContextManager[None]:
        return self._job.calling()

    def agrees(self, number: int) -> bool:
        job, extremes = self._job, array("q", (number, -number))
        job.collective(job.comm, "Allreduce", job.mpi.IN_PLACE, extremes, job.mpi.MAX)
        return extremes[0] == -extremes[1]

    def all_gather(self, value: T) -> list[T]:
        return list(self._job.comm.allgather(value))

    def broadcast(self, value: T) -> T:
        return cast(T, self._job.comm.bcast(value))

    def barrier(self, error: BaseException | None = None) -> None:
        self._job.meet(error)

    def __repr__(self) -> str:
        return f"<rank {self.rank} of {self.size} on MPI>"
