"""Starting, joining and ending an MPI job, as a script does."""

import os
import subprocess
import sys

import pytest
from support.sharding import ranks as support
from support.sharding.ranks import ATTENTION, DIVIDE

from tilewright.runtime.mpi import launcher as mpi_launcher
from tilewright.runtime.mpi.communicator import MpiCommunicator
from tilewright.runtime.mpi.environment import launched_tasks


def test_a_script_whose_tasks_mpi_has_not_joined(monkeypatch):
    support.needs_mpi()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    script = """import tilewright; from mpi4py import MPI
print(len(tilewright.compile("", comm=MPI.COMM_SELF)))
tilewright.compile("", comm=MPI.COMM_WORLD)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("0\n", 1) and "has joined only 1" in done.stderr


@pytest.mark.parametrize(
    ("variables", "tasks"),
    [
        ({}, 1),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "2"}, 2),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "1"}, 1),
        ({"SLURM_STEP_NUM_TASKS": "1", "PMI_SIZE": "1", "OMPI_COMM_WORLD_SIZE": "8"}, 8),
        ({"SLURM_STEP_NUM_TASKS": "3", "PMI_SIZE": ""}, 3),
    ],
)
def test_the_innermost_launcher_counts(variables, tasks, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert launched_tasks() == tasks


def test_open_mpi_may_start_as_root_with_few_slots(tmp_path, monkeypatch):
    support.needs_mpi()
    (program := tmp_path / "mpiexec").write_text("#!/bin/sh\necho 'mpiexec (Open MPI) 5.0.11'\n")
    program.chmod(0o755)
    monkeypatch.setattr(mpi_launcher.shutil, "which", lambda *_, **__: str(program))
    monkeypatch.setenv("OMPI_MCA_btl", "tcp,self")
    command, environment = mpi_launcher.mpiexec(64)
    assert "--oversubscribe" in command
    assert (
        environment["OMPI_ALLOW_RUN_AS_ROOT"]
        == environment["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"]
        == "1"
    )
    assert environment["OMPI_MCA_btl"] == "tcp,self"


def agreement(comm):
    ranks = MpiCommunicator(comm)
    assert all(ranks.agrees(number) for number in (0, -(2**31), 2**32 - 1))
    for odd_one in range(comm.size):
        for usual, other in [(5, 4), (5, -5), (2**31 - 1, 2**32 - 1)]:
            assert not ranks.agrees(other if comm.rank == odd_one else usual)


def test_every_rank_learns_whether_all_have_the_same_number():
    support.job(3, agreement)


def test_an_uncaught_exception_on_one_rank_ends_a_script():
    script = (
        f"import tilewright; from mpi4py import MPI; c = MPI.COMM_WORLD;"
        f"tilewright.compile({str(ATTENTION)!r}, comm=c); 1 / c.rank; c.barrier()"
    )
    done = support.mpiexec(2, "-c", script)
    assert done.returncode
    assert "ZeroDivisionError" in done.stderr


def test_calls_that_mpi_forbids_raise_and_do_not_end_the_process():
    support.needs_mpi()
    script = f"""import mpi4py, threading, numpy as np, tilewright
mpi4py.rc.thread_level = "funneled"
from mpi4py import MPI
f = tilewright.compile({DIVIDE.replace("= 2", "= 1")!r}, "interpreter", comm=MPI.COMM_WORLD)["f"]
def call():
    try:
        print(f(*np.ones((2, 4), np.int32)).sum())
    except tilewright.Error as error:
        print(error)
call()
(thread := threading.Thread(target=call)).start()
thread.join()
MPI.Finalize()
call()"""
    command, environment = mpi_launcher.mpiexec(1)
    said = subprocess.check_output([*command, sys.executable, "-c", script], env=environment)
    right, threaded, late = said.decode().splitlines()
    assert right == "4" and "only one thread" in threaded and "MPI.Finalize" in late
