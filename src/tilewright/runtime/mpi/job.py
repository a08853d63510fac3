"""One job's ranks on MPI: their groups, how they wait, and how they fail together."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, NoReturn

import numpy as np

from tilewright.dialects.shard.layout import Grid
from tilewright.errors import ArgumentError, Error, UnsupportedError, install_advice
from tilewright.runtime.mpi.environment import require_all_joined

GRACE_SECONDS = 3.0  # that a rank with an error waits for all the others to have one too
INSTALL = install_advice("mpi")
SCRATCH_BYTES = 1 << 19  # for terms of a sum; MPI's own all-reduce is the faster beyond the cache
_NAP_SECONDS = 50e-6
# Of MPICH, of Open MPI 5 and of Open MPI 4.
_SHARED_FILES = ("/dev/shm/mpich_", "/dev/shm/sm_segment.", "/dev/shm/vader_segment.")

before_abort: list[Callable[[], None]] = []


def library() -> Any:
    """mpi4py's `MPI`. The first import starts MPI in this process."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise UnsupportedError(f"ranks need mpi4py and an MPI ({reason}); {INSTALL}") from None
    return MPI


def _require_running(mpi: Any) -> None:
    """Otherwise MPI would end the process at any call."""
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise ArgumentError("ranks can be used only between MPI.Init() and MPI.Finalize()")


class Job:
    """All ranks of `comm` make one together. It keeps its messages apart from the caller's."""

    def __init__(self, comm: Any):
        self.mpi = library()
        self.comm, self._alarms = comm.Dup(), comm.Dup()
        self.comm.Set_errhandler(self.mpi.ERRORS_RETURN)  # whatever the caller's does
        self._is_funneled = self.mpi.Query_thread() < self.mpi.THREAD_SERIALIZED
        self.rank: int = comm.rank
        self.size: int = comm.size
        self.unsent: list[Any] = []  # the requests of `shard.send`, until the call ends
        self._groups: dict[tuple[Any, ...], Any] = {}
        self._handles: dict[tuple[Any, ...], ctypes.c_uint64] = {}
        self._turn = threading.RLock()
        self.scratch = np.empty(max(SCRATCH_BYTES, 16 * self.size), np.uint8)  # of one collective
        neighbours = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.local_rank: int = neighbours.rank
        self.cores, self.is_crowded = self._share_of_cores(neighbours)
        neighbours.Free()
        if self.size > 1:
            _abort_on_uncaught_errors()

    @staticmethod
    def of(comm: Any) -> Job:
        """One for each communicator, and freed with it: freeing needs all ranks at once."""
        mpi = library()
        if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
            raise ArgumentError(f"comm must be an mpi4py communicator, not {comm!r}")
        _require_running(mpi)
        if (job := comm.Get_attr(_job_key())) is None:
            if comm != mpi.COMM_SELF:
                require_all_joined(mpi.COMM_WORLD.size, mpi.get_vendor()[0])
            comm.Set_attr(_job_key(), job := Job(comm))
        assert isinstance(job, Job)
        return job

    def free(self) -> None:
        for comm in (self.comm, self._alarms, *self._groups.values()):
            comm.Free()
        self._forget_groups()

    def _forget_groups(self) -> None:
        self._groups.clear()
        for handle in self._handles.values():
            handle.value = 0

    def _share_of_cores(self, neighbours: Any) -> tuple[int, bool]:
        """How many cores are this rank's own, and whether there are too few to go round."""
        find = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))
        mine = set(find(0))
        rivals = sum(bool(mine & theirs) for theirs in neighbours.allgather(mine))
        return max(len(mine) // rivals, 1), bool(self.comm.allreduce(int(rivals > len(mine))))

    def group(self, shape: Sequence[int], axes: Sequence[int]) -> Any:
        """The communicator of the ranks along some axes of a grid, in the order of the axes."""
        key = (tuple(shape), tuple(axes))
        if key not in self._groups:
            everyone = self.comm.Get_group()
            members = everyone.Incl(Grid("", key[0]).group(self.rank, axes))
            self._groups[key] = self.comm.Create_group(members)
            self.handle(shape, axes).value = self._groups[key].handle
            members.Free()
            everyone.Free()
        return self._groups[key]

    def handle(self, shape: Sequence[int], axes: Sequence[int]) -> ctypes.c_uint64:
        """Where native code finds the handle of `group`. It is 0 while there is no such group."""
        return self._handles.setdefault((tuple(shape), tuple(axes)), ctypes.c_uint64())

    def wait(self, requests: Sequence[Any]) -> None:
        """MPI spins while it waits, which starves the ranks that have work if cores are few."""
        if not self.is_crowded:
            self.mpi.Request.Waitall(requests)
        while self.is_crowded and not self.mpi.Request.Testall(requests):
            time.sleep(_NAP_SECONDS)

    def collective(self, comm: Any, name: str, *arguments: Any) -> None:
        """The blocking forms are the faster ones. All ranks agree on which to use."""
        if self.is_crowded:
            self.wait([getattr(comm, f"I{name.lower()}")(*arguments)])
        else:
            getattr(comm, name)(*arguments)

    def calling(self) -> AbstractContextManager[None]:
        """An error is raised if every rank has one. If not, some wait in vain, so the job ends."""
        return self

    def __enter__(self) -> None:
        _require_running(self.mpi)
        if self._is_funneled and not self.mpi.Is_thread_main():
            raise ArgumentError(
                "MPI was started at a thread level that lets only one thread use it"
            )
        self._turn.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, Exception):
                self._fail_together(error)
            elif error is None and self.unsent:
                self._finish_sending()
        finally:
            self.unsent.clear()
            self._turn.release()

    def _finish_sending(self) -> None:
        try:
            self.wait(self.unsent)
        except Exception as error:
            self._fail_together(error)
            raise

    def _fail_together(self, error: Exception) -> None:
        self.meet(error)
        self._forget_groups()  # they may hold messages that nobody will receive

    def meet(self, error: BaseException | None) -> None:
        """Wait for all ranks to come here. One that brings an error will not wait for long."""
        arrival, deadline = self._alarms.Ibarrier(), time.monotonic() + GRACE_SECONDS
        while not arrival.Test():
            if error is not None and time.monotonic() > deadline:
                abort(error)
            time.sleep(20 * _NAP_SECONDS)


@cache
def _job_key() -> Any:
    return library().Comm.Create_keyval(delete_fn=lambda comm, key, job: job.free())


def shared_files() -> set[str]:
    """The shared memory of this rank's job, which MPI removes only if the job ends well."""
    with suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        return {word for word in maps.read().split() if word.startswith(_SHARED_FILES)}
    return set()


def remove(files: Iterable[str]) -> None:
    for path in files:
        with suppress(OSError):
            os.unlink(path)


def describe(error: BaseException) -> str:
    if isinstance(error, Error):
        return error.diagnostic()
    return "".join(traceback.format_exception(error)).rstrip()


def abort(error: BaseException | None) -> NoReturn:
    """End every rank. `error` is None if it has been shown already."""
    world = library().COMM_WORLD
    shown = "" if error is None else describe(error) + "\n"
    ending = f"error: rank {world.rank} of {world.size} failed, which ends the job\n"
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    with suppress(OSError):
        os.write(2, (shown + ending).encode(errors="backslashreplace"))
        for notify in before_abort:
            notify()
    remove(shared_files())
    time.sleep(0.05)  # mpiexec drops the output that it has not yet passed on
    world.Abort(1)
    os._exit(1)


@cache
def _abort_on_uncaught_errors() -> None:
    """Python would go on to MPI_Finalize, and wait there for ranks that wait for this one."""
    previous = sys.excepthook

    def hook(*details: Any) -> None:
        previous(*details)
        if not library().Is_finalized():
            abort(None)

    sys.excepthook = hook
