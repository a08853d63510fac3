"""Calling a function that all ranks run together, once they are known to agree."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.function import Function, Quote
from tilewright.errors import ArgumentError
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.runtime.arguments import Parameter
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.executable import Executable, Profile

_SAMPLE = 1024  # elements of a whole array that ranks compare


@dataclass
class Agreement:
    comm: Communicator | None  # None where the ranks are simulated
    definition: Operation
    plan: int | None  # a checksum, until the ranks have compared theirs
    needs_same_arguments: bool
    alone: Callable[[], Function] | None  # the function on one device, if it can be had

    def holds(self, arrays: Sequence[Array], is_local: bool) -> bool:
        """Whether the ranks can share this call. If not, each must run it `alone`.

        Whole arrays are meant to be the same, so a sample does. A rank's own need not be.
        """
        assert self.comm is not None
        name, place = self.definition.attributes["sym_name"], self.definition.location.place
        if self.plan is not None and not self.comm.agrees(self.plan):
            raise ArgumentError(
                f"the ranks have different plans for @{name}; they need the same program, the same "
                "options, and the same versions of Tilewright and highspy",
                place,
            )
        self.plan = None
        if not self.needs_same_arguments or self.comm.agrees(_checksum(arrays, is_local)):
            return True
        if self.alone is None:
            raise ArgumentError(
                f"@{name} is split among the ranks, but they passed different arguments; to run "
                "it on each rank's own, compile it without `comm`",
                place,
            )
        return False


def _checksum(arrays: Sequence[Any], is_complete: bool) -> int:
    """An array on a device is fetched only for a complete one."""
    total = zlib.crc32(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        if is_complete:
            read = array if isinstance(array, np.ndarray) else array.numpy()
        elif isinstance(array, np.ndarray):
            read = array.flat[:: array.size // _SAMPLE | 1]
        else:
            continue
        total = zlib.crc32(np.ascontiguousarray(read).reshape(-1).view(np.uint8).data, total)
    return total


class RankFunction(Function):
    """All ranks call it together, in the same order as their other functions."""

    is_local = False  # it takes and gives this rank's shards

    def __init__(
        self,
        definition: Operation,
        executable: Executable,
        inputs: list[Parameter],
        results: list[Parameter],
        quote: Quote,
        agreement: Agreement,
    ):
        super().__init__(definition, executable, inputs, results, quote)
        self._agreement = agreement

    def _run(self, arguments: Sequence[Any], out: Any, times: Profile) -> list[Any]:
        if self._agreement.comm is None:
            return super()._run(arguments, out, times)
        with self._agreement.comm.calling():
            return super()._run(arguments, out, times)

    def _run_into(self, arrays: list[Array], out: Any, times: Profile) -> list[Any]:
        agreement = self._agreement
        if agreement.comm is None or agreement.holds(arrays, self.is_local):
            return super()._run_into(arrays, out, times)
        assert agreement.alone is not None
        return agreement.alone()._run_into(arrays, out, times)


def on_ranks(kind: type[Function]) -> type[RankFunction]:
    """A backend's class of functions, which may take its own kinds of arrays, for ranks."""
    return type(RankFunction.__name__, (RankFunction, kind), {})
