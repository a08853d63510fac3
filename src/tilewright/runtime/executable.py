"""What a target gives for one function, whichever way it runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tilewright.errors import Place
from tilewright.ir.dtypes import Array
from tilewright.ir.location import ModelLine


@dataclass(frozen=True)
class KernelTime:
    """One kernel's share of one call. A kernel inside a loop is launched many times."""

    name: str
    place: Place | None
    plan: str  # how it was scheduled, in words
    launches: int
    seconds: float
    work: int  # arithmetic operations, a multiply-add being two
    number: int | None = None  # among the kernels of the compiled function
    model_lines: Sequence[ModelLine] = ()  # of the ops that are fused into it


Destinations = Sequence[Array | None] | None
Profile = list[KernelTime] | None


class Executable(Protocol):
    def run(
        self, arguments: Sequence[Array], destinations: Destinations = None, profile: Profile = None
    ) -> list[Array]:
        """Call the function on arrays that fit its signature; a scalar is an array of rank 0.

        A target may put a result straight into its destination, which overlaps no argument, and
        return that. Any other result is a new array. Kernel times are added to `profile`.
        Raises RunError, and CheckError after a whole run in which `check` ops failed.
        """


@dataclass(frozen=True)
class Runner:
    """An Executable that is a plain function."""

    call: Callable[[Sequence[Array], Destinations, Profile], list[Array]]

    def run(
        self, arguments: Sequence[Array], destinations: Destinations = None, profile: Profile = None
    ) -> list[Array]:
        return self.call(arguments, destinations, profile)
