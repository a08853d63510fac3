"""Calls that store to a program's globals take turns. Those that only read them run together."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from tilewright.dialects.global_access import Access
from tilewright.errors import Place, RunError
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.runtime import forks
from tilewright.runtime.executable import Destinations, Executable, Profile

T = TypeVar("T")

REENTERED = (
    "cannot use the program's globals from a signal handler, as the call that it interrupted "
    "is using them; let the handler set a flag, and act on that after the call"
)


class _Turn(NamedTuple):
    lock: threading.Lock  # held for as long as the turn lasts
    is_exclusive: bool


class Turns:
    """A lock for readers and writers, in which one that waits to store holds up later readers.

    Ctrl-C can raise between any two lines, so all that it knows is in locks that `with` releases.
    """

    def __init__(self, accesses: Mapping[str, Access]):
        self.accesses = accesses
        self._is_initialized = False
        self._door = threading.RLock()  # a reader passes through it, and a writer stays in it
        self._turns: dict[int, _Turn] = {}  # by thread
        _everyone.add(self)

    def guarded(self, function: Operation, executable: Executable) -> Executable:
        """The executable itself, if the function reaches no global that can change."""
        if function.attributes["sym_name"] in self.accesses:
            return Guarded(self, function, executable)
        return executable

    def call(self, function: Operation, work: Callable[[bool], T]) -> T:
        """Does `work` in the turn of a call of `function`, and tells it whether it may store."""
        access = self.accesses[function.attributes["sym_name"]]
        stores = access.stores or (access.initializes and not self._is_initialized)
        result = self._take(stores, partial(work, stores), function.location.place)
        if access.initializes:
            self._is_initialized = True
        return result

    def reading(self, work: Callable[[], T]) -> T:
        return self._take(False, work, None)

    def _take(self, is_exclusive: bool, work: Callable[[], T], place: Place | None) -> T:
        thread = threading.get_ident()
        if (outer := self._turns.get(thread)) and outer.lock.locked():
            if is_exclusive or outer.is_exclusive:
                raise RunError(REENTERED, place)
            return work()
        turn = _Turn(threading.Lock(), is_exclusive)
        try:
            with turn.lock:
                with self._door:
                    if is_exclusive:
                        for other in self._turns.copy().values():
                            with other.lock:
                                pass
                        self._turns[thread] = turn
                        return forks.postponed_for(work)
                    self._turns[thread] = turn
                return work()
        finally:
            self._turns.pop(thread, None)

    def _forget_other_threads(self) -> None:
        thread = threading.get_ident()
        self._turns = {owner: turn for owner, turn in self._turns.items() if owner == thread}
        if self._door.acquire(blocking=False):
            self._door.release()
        else:
            self._door = threading.RLock()


@dataclass(frozen=True)
class Guarded:
    """An Executable that waits for its turn. Its results are copies, made within the turn."""

    turns: Turns
    function: Operation
    executable: Executable

    def run(
        self, arguments: Sequence[Array], destinations: Destinations = None, profile: Profile = None
    ) -> list[Array]:
        run = self.executable.run
        return self.turns.call(self.function, lambda _: run(arguments, destinations, profile))


def _after_fork() -> None:
    for turns in _everyone:
        turns._forget_other_threads()


_everyone: weakref.WeakSet[Turns] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
