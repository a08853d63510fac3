"""A module that a backend has loaded: its globals' values, and its functions on demand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Protocol

from tilewright.backends.function import Function, Quote, parameters
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.runtime.executable import Executable
from tilewright.runtime.turns import Turns

if TYPE_CHECKING:
    from tilewright.backends.ranks import SplitFunction


class Globals(Protocol):
    def saved(self) -> dict[str, Array]:
        """A copy of each global that may have changed, by name.

        One under a name that the program does not have says whether the initializers have run.
        """

    def restore(self, values: Mapping[str, Array]) -> None:
        """Start from what `saved` gave for the same program and target."""


class LoadedModule(ABC):
    function_class: ClassVar[type[Function]] = Function
    """Each of its calls passes through `_run` and then `_run_into`, where ranks add their steps."""

    @property
    @abstractmethod
    def globals(self) -> Globals: ...

    @abstractmethod
    def executable(self, name: str) -> Executable:
        """It checks no arguments and takes no turns. On ranks it takes this rank's shards."""

    def function(self, definition: Operation, turns: Turns, quote: Quote) -> Function:
        """What the user calls, on one device."""
        signature = parameters(definition)
        executable = self.executable(definition.attributes["sym_name"])
        guarded = self.guarded(definition, executable, turns)
        return self.function_class(definition, guarded, *signature, quote)

    def guarded(self, definition: Operation, executable: Executable, turns: Turns) -> Executable:
        """One of this module's executables, made to take its turn at the globals."""
        return turns.guarded(definition, executable)

    def on_ranks(self, split: SplitFunction) -> tuple[Executable, Executable]:
        """The function on whole arrays, and on this rank's shards."""
        local = self.executable(split.name)
        return split.on_whole_arrays(local), local
