"""The interface between one rank and the others. Only `runtime/mpi` knows that they use MPI."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tilewright.ir.dtypes import Array

T = TypeVar("T")


@dataclass(frozen=True)
class NativeRoutines:
    """An LLVM module that is the same for every job, and what to link it to in this process."""

    text: str
    exports: Sequence[str]
    imports: Mapping[str, int]


class Shortcut(ABC):
    """Lets compiled code run one collective with no Python, by calling `routine(record, table)`.

    That gives 0 if it has done the work. Otherwise the caller must call `raise_failure` and then
    `Communicator.communicate`. Some ranks may take a shortcut while others do not.
    """

    routine: str  # one of `NativeRoutines.exports`
    record: int  # an address, which is good for as long as this lives

    @abstractmethod
    def raise_failure(self) -> None:
        """Raises RunError if the routine has failed, and not merely declined."""


class Communicator(ABC):
    """All ranks must call the same methods in the same order."""

    name: str  # of the library, for reports
    rank: int
    size: int
    cores: int  # this rank's share of those of its machine
    local_rank: int  # its number among the ranks of its machine

    @abstractmethod
    def communicate(
        self,
        kind: str,
        shape: Sequence[int],
        axes: Sequence[int],
        arrays: Sequence[Array],
        numbers: Sequence[int],
    ) -> None:
        """Runs a `tilewright.communicate` among the ranks along some axes of a grid of `shape`.

        `arrays` are the destination and perhaps a source, with any strides.
        """

    @abstractmethod
    def shortcut(
        self, kind: str, shape: Sequence[int], axes: Sequence[int], dtype: np.dtype[Any], rank: int
    ) -> Shortcut | None:
        """For `communicate` on arrays of this type and rank. It speaks to no other rank."""

    @abstractmethod
    def native_routines(self) -> NativeRoutines:
        """The code of all shortcuts."""

    @abstractmethod
    def calling(self) -> AbstractContextManager[None]:
        """Surrounds each call of a function. An error that only some ranks have ends the job."""

    @abstractmethod
    def agrees(self, number: int) -> bool:
        """Whether all ranks passed the same 32-bit number. It takes microseconds."""

    @abstractmethod
    def all_gather(self, value: T) -> list[T]:
        """Each rank's Python value."""

    @abstractmethod
    def broadcast(self, value: T) -> T:
        """Rank 0's Python value."""

    @abstractmethod
    def barrier(self, error: BaseException | None = None) -> None:
        """Wait for all ranks. One that brings an error ends the job if they do not soon come."""
