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


@dataclass
class Agreement:
    comm: Communicator | None  # None where the ranks are simulated
    definition: Operation
    plan: int | None  # a checksum, until the ranks have compared theirs
    needs_same_arguments: bool
    alone: Callable[[], Function] | None  # the function on one device, if it can be had

    def holds(self, arrays: Sequence[Array]) -> bool:
        """Whether the ranks can share this call. If not, each must run it `alone`."""
        assert self.comm is not None
        name, place = self.definition.attributes["sym_name"], self.definition.location.place
        if self.plan is not None and not self.comm.agrees(self.plan):
            raise ArgumentError(
                f"the ranks have different plans for @{name}; they need the same program, the same "
                "options, and the same versions of Tilewright and highspy",
                place,
            )
        self.plan = None
        if not self.needs_same_arguments or self.comm.agrees(_checksum(arrays)):
            return True
        if self.alone is None:
            raise ArgumentError(
                f"@{name} is split among the ranks, but they passed different arguments; to run "
                "it on each rank's own, compile it without `comm`",
                place,
            )
        return False


def _checksum(arrays: Sequence[Any]) -> int:
    """Of every element, since sparse arrays may differ in one. Those on a device are fetched."""
    total = zlib.crc32(repr([array.shape for array in arrays]).encode())
    for array in (each if isinstance(each, np.ndarray) else each.numpy() for each in arrays):
        total = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, total)
    return total


class RankFunction(Function):
    """All ranks call it together, in the same order as their other functions."""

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
        if agreement.comm is None or agreement.holds(arrays):
            return super()._run_into(arrays, out, times)
        assert agreement.alone is not None
        return agreement.alone()._run_into(arrays, out, times)


def on_ranks(kind: type[Function]) -> type[RankFunction]:
    """A backend's class of functions, which may take its own kinds of arrays, for ranks."""
    return type(RankFunction.__name__, (RankFunction, kind), {})
