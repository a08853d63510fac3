"""The time of each collective between local ranks, from compiled code.

    python benchmarks/collectives.py [RANKS]

A function repeats one collective in a loop. Each figure is the least of several calls.
"""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tilewright
from tilewright.runtime.mpi import environment, launcher

SECONDS = 0.1  # for each figure
ELEMENTS = (2, 576, 8192, 51200, 76800, 1 << 20)  # of the whole array
ON = "%x on @g grid_axes = [0]"


def operations(ranks: int, part: int) -> dict[str, tuple[int, int, str]]:
    """The elements of each op's operand and result, and its text."""
    whole = ranks * part
    one, all = f"tensor<{part}xf32>", f"tensor<{whole}xf32>"
    return {
        "all_reduce": (whole, whole, f"shard.all_reduce {ON} : {all} -> {all}"),
        "all_gather": (part, whole, f"shard.all_gather {ON} gather_axis = 0 : {one} -> {all}"),
        "reduce_scatter": (
            whole,
            part,
            f"shard.reduce_scatter {ON} scatter_axis = 0 : {all} -> {one}",
        ),
        "all_to_all": (
            whole,
            whole,
            f"shard.all_to_all {ON} split_axis = 0 concat_axis = 0 : {all} -> {all}",
        ),
        "exchange": (  # each rank gets the whole operand of the next
            whole,
            whole,
            f"tilewright.exchange %x[%held] into %start[%wanted] on @g grid_axes = [0] "
            f": {all} into {all}",
        ),
    }


def looped(ranks: int, taken: int, given: int, op: str) -> str:
    """Each trip takes one element of the last one's result, so that none can be left out."""
    operand, result = f"tensor<{taken}xf32>", f"tensor<{given}xf32>"
    carried = "%y" if taken == given else "%next"
    return f"""shard.grid @g(shape = {ranks})
    func.func @f(%start: {operand}, %trips: index) -> f32 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %ranks = arith.constant {ranks} : index
      %size = arith.constant {taken} : index
      %rank = shard.process_linear_index on @g : index
      %after = arith.addi %rank, %c1 : index
      %other = arith.remui %after, %ranks : index
      %held = arith.muli %rank, %size : index
      %wanted = arith.muli %other, %size : index
      %end = scf.for %i = %c0 to %trips step %c1 iter_args(%x = %start) -> {operand} {{
        %y = {op}
        %first = tensor.extract %y[%c0] : {result}
        %next = tensor.insert %first into %x[%c0] : {operand}
        scf.yield {carried} : {operand}
      }}
      %last = tensor.extract %end[%c0] : {operand}
      return %last : f32
    }}"""


def least(comm: Any, call: Callable[[], object]) -> float:
    best, end = float("inf"), time.perf_counter() + SECONDS
    while comm.bcast(time.perf_counter() < end):
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def measure() -> None:
    from mpi4py import MPI

    comm, rows = MPI.COMM_WORLD, dict[str, list[str]]()
    for elements in ELEMENTS:
        trips = 50 if elements < 10_000 else 8
        for name, (taken, given, op) in operations(comm.size, -(-elements // comm.size)).items():
            f = tilewright.compile(looped(comm.size, taken, given, op), comm=comm, threads=1)["f"]
            call = partial(f, np.zeros(taken, np.float32), local=True)
            once, many = (least(comm, partial(call, np.array(n))) for n in (1, 1 + trips))
            rows.setdefault(name, []).append(f"{(many - once) / trips * 1e6:.1f}")
            if (name, elements) == ("all_reduce", ELEMENTS[0]):
                overhead = least(comm, partial(call, np.array(0)))
    if comm.rank == 0:
        print("| Microseconds for bytes |", " | ".join(str(4 * n) for n in ELEMENTS), "|")
        print("| --- " * (1 + len(ELEMENTS)) + "|")
        for name, times in rows.items():
            print(f"| `{name}` |", " | ".join(times), "|")
        print(f"\nA call that runs no collective takes {overhead * 1e6:.1f} microseconds.")


if __name__ == "__main__":
    if environment.is_a_rank():
        measure()
    else:
        command, variables = launcher.mpiexec(int(sys.argv[1]) if sys.argv[1:] else 2)
        sys.exit(subprocess.run([*command, sys.executable, __file__], env=variables).returncode)
