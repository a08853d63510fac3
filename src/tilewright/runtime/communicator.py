"""The interface between one rank and the others. Only `runtime/mpi` knows that they use MPI."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from tilewright.ir.dtypes import Array

T = TypeVar("T")


class Communicator(ABC):
    """All ranks must call the same methods in the same order."""

    name: str  # of the library, for reports
    rank: int
    size: int
    cores: int  # this rank's share of those of its machine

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
