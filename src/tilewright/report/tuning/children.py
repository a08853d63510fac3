"""Child processes for the search, so that no fault of a plan can end it."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from tilewright.errors import Error, RunError

T = TypeVar("T")


class Child:
    """Calls `work` on each request, in a process of its own."""

    def __init__(self, work: Callable[..., Any], method: str):
        context: Any = multiprocessing.get_context(method)
        self._connection, theirs = context.Pipe()
        arguments = work, theirs, self._connection
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, *request: object) -> None:
        with suppress(OSError):  # the lack of an answer tells of it
            self._connection.send(request)

    def answer(self, seconds: float | None = None) -> Any:
        """Any failure is a RunError."""
        try:
            if not self._connection.poll(seconds):
                raise RunError(f"it was stopped after {seconds:.0f} s")
            answer, failure = self._connection.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode
            ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RunError(f"it ended its process: {ending}") from None
        if failure is not None:
            raise RunError(failure)
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()


def _serve(work: Callable[..., Any], connection: Connection, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    parent.close()
    with suppress(EOFError, OSError):  # the parent has gone
        while True:
            request = connection.recv()
            try:
                reply: tuple[Any, str | None] = work(*request), None
            except Error as error:
                reply = None, error.message
            except Exception as error:
                reply = None, f"{type(error).__name__}: {error}"
            connection.send(reply)


def side_by_side(calls: Sequence[Callable[[], T]]) -> list[T | RunError]:
    """Each in a fork, which has this process's IR but must not use its GPU."""
    with ExitStack() as stack:
        children = [stack.enter_context(closing(Child(call, "fork"))) for call in calls]
        for child in children:
            child.ask()
        results: list[T | RunError] = []
        for child in children:
            try:
                results.append(child.answer())
            except RunError as error:
                results.append(error)
        return results
