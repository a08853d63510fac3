"""Running programs on ranks, in this process or in a real MPI job on this machine."""

import os
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from unittest import mock

import numpy as np
from support import outside

import tilewright
from tilewright.backends.base import Options
from tilewright.compiler.program import Program, public_functions
from tilewright.compiler.reading import read
from tilewright.report.sharding import sharding_report
from tilewright.runtime.mpi import launcher, routines
from tilewright.runtime.mpi.job import Job
from tilewright.sharding.annotate import annotated_copy
from tilewright.sharding.cluster import Request
from tilewright.sharding.search.planner import Priced
from tilewright.sharding.shares import fitted, share_of
from tilewright.text import print_ir

ATTENTION = outside.ROOT / "examples/sharded_attention.mlir"
V = "tensor<4xi32>"
DIVIDE = f"""shard.grid @g(shape = 2)
func.func @f(%a: {V}, %b: {V}) -> {V} {{
  %s = shard.sharding @g split_axes = [[0]] : !shard.sharding
  %split = shard.shard %a to %s : {V}
  %y = arith.divsi %split, %b : {V}
  return %y : {V}
}}"""


def in_process(source, ranks, parameters=None, **options):
    return Program(read(source), Options("interpreter", ranks=ranks, **options), parameters)


def on_one_device(source, parameters=None):
    return tilewright.compile(source, target="interpreter", parameters=parameters)


def report(source, ranks, cluster=None, patterns=(), name=None):
    """What `tilewright shard --json` says of one function."""
    module = (source := read(source)).parse()
    name = name or next(iter(public_functions(module)))
    request = Request(ranks, cluster or tilewright.Cluster(), patterns)
    return sharding_report(source, fitted(module, name), name, request)


def saved_plan(text, ranks, cluster=None):
    """Of @main, as annotated MLIR."""
    copies, request = [], Request(ranks, cluster or tilewright.Cluster())
    module = fitted(read(text).parse(), "main")
    share_of(module, request, lambda planned: copies.append(annotated_copy(planned.plan)))
    return print_ir(copies[-1])


@contextmanager
def any_plan(seed):
    """The planner then gives one of its valid plans at random, the same on every rank."""
    problem_of = Priced.problem

    def shuffled(self, *given, **named):
        problem, numbers = problem_of(self, *given, **named), np.random.default_rng(seed)
        problem.costs = [costs + numbers.random(len(costs)) for costs in problem.costs]
        return problem

    with mock.patch.object(Priced, "problem", shuffled):
        yield


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_same(found, expected, tolerance=1e-9, note=""):
    for a, b in zip(as_tuple(found), as_tuple(expected), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=note, strict=True)


@contextmanager
def messages_of_at_most(count):
    """As under an MPI whose counts end here, and not at 2^31."""

    class Limited:
        def __init__(self, comm):
            self.comm = comm

        def __getattr__(self, name):
            if not callable(found := getattr(self.comm, name)):
                return found

            def call(*arguments):
                assert all(a.size <= count for a in arguments if isinstance(a, np.ndarray)), name
                return found(*arguments)

            return call

    group = Job.group
    with mock.patch.object(routines, "_MAX_COUNT", count):
        with mock.patch.object(Job, "group", lambda *given: Limited(group(*given))):
            yield


def needs_mpi():
    outside.module("mpi4py")
    outside.tool(os.path.join(sysconfig.get_path("scripts"), "mpiexec"), "mpiexec")


def mpiexec(ranks, *arguments, timeout=90, **options):
    """Python with these arguments on each rank, with the tests' modules in reach."""
    needs_mpi()
    command, environment = launcher.mpiexec(ranks)
    folders = [outside.ROOT / "tests", outside.ROOT / "src", environment.get("PYTHONPATH")]
    return subprocess.run(
        [*command, sys.executable, *map(str, arguments)],
        env=environment | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


def job(ranks, function):
    """Runs `function(comm)`, of a test module, on each rank. It fails by raising."""
    script = (
        "import runpy, sys; from mpi4py import MPI;"
        "runpy.run_path(sys.argv[1])[sys.argv[2]](MPI.COMM_WORLD)"
    )
    done = mpiexec(
        ranks, "-m", "mpi4py", "-c", script, function.__code__.co_filename, function.__name__
    )
    assert done.returncode == 0, done.stdout + done.stderr
