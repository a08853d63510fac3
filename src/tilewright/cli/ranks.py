"""`--ranks`: a command starts local ranks, or is one of a job's, or has them all simulated."""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from tilewright.backends import backend_class
from tilewright.cli import cluster, running
from tilewright.cli.context import ARGUMENTS, diagnostic
from tilewright.errors import ArgumentError
from tilewright.runtime.communicator import Communicator
from tilewright.runtime.mpi.environment import is_a_rank

MAX_RANKS = 4096

_option = click.option(
    "--ranks",
    type=click.IntRange(1, MAX_RANKS),
    metavar="N",
    help="Run on N local MPI ranks.  [default: those of mpiexec or srun, else one device]",
)


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--ranks`, and the options that describe them."""
    return _option(cluster.options(command))


def on_ranks(command: Callable[..., None]) -> Callable[..., None]:
    """Adds those. The command gets the `ranks` or the `comm` of `Options`, if any."""
    return options(started(command))


def started(command: Callable[..., None]) -> Callable[..., None]:
    """The command, as one of the job's ranks or on as many as `ranks` says."""

    @functools.wraps(command)
    def run(ranks: int | None, **parameters: Any) -> None:
        if is_a_rank():
            _as_one_rank(command, ranks, parameters)
        elif ranks is None:
            command(**parameters)
        elif backend_class(parameters["target"]).simulates_ranks:
            command(ranks=ranks, **parameters)
        else:
            from tilewright.runtime.mpi.launcher import launch

            backend_class(parameters["target"]).require_ranks(parameters["target"])
            _require_fit(ranks, parameters)
            raise SystemExit(launch(ranks, click.get_current_context().meta[ARGUMENTS]))

    return run


def _require_fit(ranks: int, parameters: dict[str, Any]) -> None:
    """Before any process is started, where the program can be read twice."""
    from tilewright.sharding.cluster import Request
    from tilewright.sharding.planning import grid_for
    from tilewright.sharding.shares import fitted

    if (path := parameters.get("file", "-")) != "-" and os.path.isfile(path):
        with running.opened(path, parameters["name"], None) as entry:
            grid_for(fitted(entry.module, entry.name), Request(ranks, parameters["cluster"]))


def _as_one_rank(command: Callable[..., None], ranks: int | None, given: dict[str, Any]) -> None:
    """Rank 0 alone reads standard input, compares results, writes files and prints."""
    from tilewright.runtime.mpi.launcher import run_as_rank

    stderr = sys.stderr

    def work(comm: Communicator) -> None:
        if ranks not in (None, comm.size):
            raise ArgumentError(
                f"--ranks is {ranks}, but this job has {comm.size}; under mpiexec or srun leave "
                "--ranks out"
            )
        if "-" in given.get("paths", [given.get("file")]):
            text = comm.broadcast(sys.stdin.buffer.read() if comm.rank == 0 else b"")
            sys.stdin = io.TextIOWrapper(io.BytesIO(text))
        if comm.rank:
            sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
            if "outputs" in given:
                given.update(outputs=[""] * len(given["outputs"]), expected=[])
        command(comm=comm, **given)

    def show(failure: Exception, comm: Communicator) -> None:
        blame = f"\nerror: rank {comm.rank} of {comm.size} failed" if comm.rank else ""
        click.echo(diagnostic(failure) + blame, stderr)

    if not run_as_rank(work, show):
        raise SystemExit(1)
