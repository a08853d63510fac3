"""One turn, in fresh processes: the median time of each kind of call, and what the calls gave."""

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

PROMPT, TOKENS, CALLS = 128, 48, 7


def turn(ranks: int | None, threads: int, **job: Any) -> dict[str, Any]:
    """`job` has the `program`, and perhaps `parameters`, `inputs` and the `prompt`'s size."""
    launcher, environment = mpiexec(ranks) if ranks else ([], None)
    with TemporaryDirectory() as folder:
        given = json.dumps({"is_rank": bool(ranks), "threads": threads, **job}, default=str)
        command = [*launcher, sys.executable, __file__, given, answer := Path(folder, "answer")]
        subprocess.run(command, env=environment, check=True)
        return pickle.loads(answer.read_bytes())


def _timed(call: Any, *arguments: Any) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def _generate(step: Any, length: int) -> dict[str, Any]:
    prompt = np.random.default_rng(0).integers(1000, 20000, length)
    prompts = [_timed(step, prompt, 0) for _ in range(CALLS)]
    steps = [prompts[-1]]
    for position in range(length, length + TOKENS):
        steps.append(_timed(step, steps[-1][1].argmax(keepdims=True), position))
    seconds = {"prompt": median(x for x, _ in prompts), "token": median(x for x, _ in steps[1:])}
    return {"seconds": seconds, "results": np.stack([logits for _, logits in steps])}


def _work(
    program: str,
    is_rank: bool,
    threads: int,
    parameters: str | None = None,
    inputs: str | None = None,
    prompt: int = PROMPT,
) -> dict[str, Any] | None:
    comm = None
    if is_rank:
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
    call = tilewright.compile(program, threads=threads, comm=comm, parameters=parameters)["main"]
    if inputs:
        arrays = list(np.load(inputs).values())
        calls = [_timed(call, *arrays) for _ in range(CALLS)]
        found = {"seconds": {"batch": median(x for x, _ in calls)}, "results": calls[-1][1]}
    else:
        found = _generate(call, prompt)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    found["resident"] = max(comm.allgather(resident)) if comm else resident
    return None if comm and comm.rank else found


if __name__ == "__main__" and (answer := _work(**json.loads(sys.argv[1]))):
    Path(sys.argv[2]).write_bytes(pickle.dumps(answer))
