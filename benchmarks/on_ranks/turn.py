"""Runs programs in a fresh job, where they take short turns, so that all meet the same machine."""

import json
import pickle
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tilewright
from tilewright.runtime.mpi.launcher import mpiexec

PROMPT, TOKENS = 128, 12


def turns(ranks: int, rounds: int, entries: list[dict[str, Any]], **work: Any) -> dict[str, Any]:
    """Each entry has a `program`, and perhaps `parameters`. One with `threads` runs on rank 0
    alone, and the others on all ranks with one thread each. `work` has `inputs` or a `prompt`.

    Gives the most memory that a rank held, and each entry's turns. The first round only warms up.
    """
    launcher, environment = mpiexec(ranks)
    with TemporaryDirectory() as folder:
        given = json.dumps({"rounds": rounds, "entries": entries, **work}, default=str)
        command = [*launcher, sys.executable, __file__, given, answer := Path(folder, "answer")]
        subprocess.run(command, env=environment, check=True)
        return pickle.loads(answer.read_bytes())


def _timed(call: Any, *arguments: Any) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def _turn(call: Any, arrays: list[np.ndarray] | None, length: int) -> dict[str, Any]:
    """The first call is not timed, since the ranks wake at different times."""
    if arrays is not None:
        seconds, results = [_timed(call, *arrays) for _ in range(2)][-1]
        return {"seconds": {"batch": seconds}, "results": results}
    prompt = np.random.default_rng(0).integers(1000, 20000, length)
    steps = [_timed(call, prompt, 0) for _ in range(2)][1:]
    for position in range(length, length + TOKENS):
        steps.append(_timed(call, steps[-1][1].argmax(keepdims=True), position))
    seconds = {"prompt": steps[0][0], "token": median(each for each, _ in steps[1:])}
    return {"seconds": seconds, "results": np.stack([logits for _, logits in steps])}


def _meet(comm: Any) -> None:
    """Asleep, since a rank that spins would take a core from the one that works."""
    arrival = comm.Ibarrier()
    while not arrival.Test():
        time.sleep(0.01)


def _work(
    rounds: int, entries: list[dict[str, Any]], inputs: str | None = None, prompt: int = PROMPT
) -> dict[str, Any] | None:
    from mpi4py import MPI

    comm, calls = MPI.COMM_WORLD, []
    for entry in entries:
        options = {"threads": 1, "comm": None if "threads" in entry else comm} | entry
        is_mine = options["comm"] or comm.rank == 0
        calls.append(is_mine and tilewright.compile(options.pop("program"), **options)["main"])
    arrays, found = list(np.load(inputs).values()) if inputs else None, [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, own in zip(calls, found):
            _meet(comm)
            own.append(call and _turn(call, arrays, prompt))
    _meet(comm)
    resident = max(comm.allgather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024))
    return None if comm.rank else {"resident": resident, "turns": found}


if __name__ == "__main__" and (answer := _work(**json.loads(sys.argv[1]))):
    Path(sys.argv[2]).write_bytes(pickle.dumps(answer))
