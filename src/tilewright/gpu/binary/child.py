"""The child process that runs LLVM on device code. One serves every request until LLVM ends it."""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    text: str | bytes  # or bitcode
    triple: str
    chip: str
    features: str
    level: int
    wanted: Sequence[str]  # of "bitcode", "assembly" and "object"
    libraries: Sequence[bytes] = ()
    short_pointers: bool = False  # NVIDIA's shared memory gets addresses of 32 bits


@dataclass(frozen=True)
class Reply:
    made: dict[str, Any]  # what was wanted, and the `undefined` functions; empty after a failure
    log: str


class _Child:
    def __init__(self) -> None:
        self.parent = os.getpid()
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-S", str(Path(__file__).with_name("backend.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._send(sys.path)

    def _send(self, message: object) -> None:
        assert self.process.stdin
        with suppress(OSError):  # the lack of a reply tells of it
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()

    def ask(self, job: Job) -> Reply:
        assert self.process.stdout
        self._send(asdict(job))
        try:
            made = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            made = {"error": f"LLVM ended with status {self.process.wait()}"}
        self.log.seek(0)
        log = self.log.read().decode(errors="replace")
        self.log.seek(0)
        self.log.truncate()
        return Reply({}, f"{log}\n{made['error']}") if "error" in made else Reply(made, log)

    @property
    def is_usable(self) -> bool:
        return self.parent == os.getpid() and self.process.poll() is None

    def close(self) -> None:
        if self.parent == os.getpid():
            self.process.kill()
            with suppress(OSError), self.process, self.log:
                pass


_lock = threading.Lock()
_children: list[_Child] = []  # at most one


@atexit.register
def _close() -> None:
    while _children:
        _children.pop().close()


def run(job: Job) -> Reply:
    with _lock:
        try:
            if not _children or not _children[0].is_usable:
                _close()
                _children.append(_Child())
            return _children[0].ask(job)
        except OSError as error:
            _close()
            return Reply({}, f"cannot start a process for LLVM: {error}")
        except BaseException:  # the reply that is on its way would answer the next request
            _close()
            raise
