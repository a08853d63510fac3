"""`--ranks`, and the commands under mpiexec: real processes, on this machine alone."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support import commands, outside
from support.sharding import ranks as support
from support.sharding.ranks import ATTENTION, DIVIDE

from tilewright.backends.function import parameters
from tilewright.compiler.program import definition_of
from tilewright.runtime.mpi import launcher as mpi_launcher
from tilewright.runtime.values import map_value


def finished(*arguments, input=""):
    support.needs_mpi()
    process = commands.start(*arguments, stdin=subprocess.PIPE, text=True)
    return (*process.communicate(input, timeout=60), process.returncode)


def conformance_arguments(path, folder):
    """The options that run a program on random inputs, and expect what one device gives."""
    program = support.on_one_device(path)
    (name,) = program
    inputs, _ = parameters(definition_of(program, name))
    random = np.random.default_rng(0)
    arrays = [random.normal(0, 2, [n or 7 for n in i.shape]).astype(i.dtype) for i in inputs]
    results, options = support.as_tuple(program[name](*arrays)), []
    for option, values in (("input", arrays), ("expected-output", results)):
        for number, array in enumerate(values):
            np.save(file := folder / f"{path.stem}-{option}{number}.npy", array)
            options.append(f"--{option}=@{file}")
    return ["run", str(path), *options]


def run_listed_commands(comm):
    for arguments in json.loads(os.environ["COMMANDS"]):
        result = commands.tilewright(*arguments, "--ranks", comm.size)
        assert result.exit_code == 0, (arguments, result.output)
        assert comm.rank or "as expected" in result.stdout


@pytest.mark.parametrize("count", [2, 4])
def test_the_conformance_programs_on_mpi_and_in_one_process(count, tmp_path, monkeypatch):
    paths = sorted(outside.shared("sharding").glob("*.mlir"))
    paths = [path for path in paths if ("shape = 2x2" in path.read_text()) == (count == 4)]
    listed = [conformance_arguments(path, tmp_path) for path in paths]
    for arguments in listed:
        result = commands.tilewright(*arguments, "--ranks", count, "--target", "interpreter")
        assert "as expected" in result.stdout, result.output
    monkeypatch.setenv("COMMANDS", json.dumps(listed))
    support.job(count, run_listed_commands)


def test_ranks_read_standard_input_and_print_once():
    inputs = ("--input=4xi32=8 9 10 12", "--input=4xi32=2 3 5 2")
    assert finished("run", "-", "--ranks=2", *inputs, input=DIVIDE) == ("4xi32=4 3 2 6\n", "", 0)


def test_run_and_explain_on_emulated_gpus(tmp_path):
    (path := tmp_path / "f.mlir").write_text(DIVIDE)
    options = (path, "--ranks=2", "--target=cuda-emulator")
    inputs = ("--input=4xi32=8 9 10 12", "--input=4xi32=2 3 5 2")
    assert finished("run", *options, *inputs) == ("4xi32=4 3 2 6\n", "", 0)
    report = json.loads(commands.tilewright("explain", *options, "--json").stdout)
    assert (report["ranks"], report["chip"]) == (2, "sm_80") and report["kernels"]


def test_check_and_bench_on_ranks():
    output, _, status = finished("check", outside.ROOT / "examples/checks.mlir", "--ranks=2")
    assert (output.count("passed, 0 failed"), status) == (1, 0)
    report = json.loads(finished("bench", ATTENTION, "--ranks=2", "--seconds=0.1", "--json")[0])
    assert report["ranks"] == 2
    assert "all_reduce addf" in json.dumps(report["kernels"])


def test_a_rank_count_that_does_not_fit_says_what_to_do(tmp_path):
    (path := tmp_path / "f.mlir").write_text(DIVIDE)
    result = commands.tilewright("run", path, "--ranks=3")
    assert result.exit_code == 1
    assert "f.mlir:1:1: error: grid @g of shape 2 needs 2 ranks" in result.stderr
    assert "--ranks 2" in result.stderr


def test_a_missing_extra_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    for variables in ({}, {"PMI_SIZE": "2"}):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            result = commands.tilewright("bench", ATTENTION, "--ranks=2")
        assert result.exit_code == 1
        assert 'pip install ".[mpi]"' in result.stderr


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"])
def test_tasks_that_mpi_has_not_joined_do_not_run_alone(variable, monkeypatch):
    monkeypatch.setenv(variable, "4")
    inputs = ("--input=4xi32=8", "--input=4xi32=2")
    output, errors, status = finished("run", "-", *inputs, input=DIVIDE.replace("= 2", "= ?"))
    assert (output, status) == ("", 1)
    assert f"error: the launcher started 4 tasks (it set {variable})" in errors


def test_among_ranks_an_input_file_is_mapped_and_not_read(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4, dtype=np.int32))
    inputs, _ = parameters(definition_of(support.on_one_device(DIVIDE), "f"))
    array = map_value(f"@{tmp_path}/a.npy", inputs[0])
    assert isinstance(array.base, np.memmap)
    assert array.tolist() == [0, 1, 2, 3]


@pytest.fixture
def processes(monkeypatch):
    """Lists the live processes that this test has started, with the environment of each."""
    if not Path("/proc/self/environ").exists():
        pytest.skip("needs /proc")
    monkeypatch.setenv("TILEWRIGHT_TEST_JOB", mark := uuid.uuid4().hex)

    def find():
        found = {}
        for path in Path("/proc").glob("[0-9]*/environ"):
            try:
                words = path.read_bytes().decode(errors="replace").split("\0")
            except OSError:
                continue
            if f"TILEWRIGHT_TEST_JOB={mark}" in words:
                found[int(path.parent.name)] = words
        return found

    return find


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return answer


def test_a_rank_that_raises_ends_the_job(tmp_path, processes):
    (kept := tmp_path / "y.npy").write_text("before")
    inputs = ("--input=4xi32=1", "--input=4xi32=1 1 1 0", f"--output=@{kept}")
    _, errors, status = finished("run", "-", "--ranks=2", *inputs, input=DIVIDE)
    assert status == 1
    assert "<stdin>:5:8: error: integer division by zero" in errors
    assert "rank 1 of 2 failed" in errors
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "before")
    eventually(lambda: not processes(), 5)


def test_an_error_of_all_ranks_is_shown_once():
    _, errors, status = finished("run", "-", "--ranks=2", "--input=4xi32=1", input=DIVIDE)
    assert (errors.count("error:"), status) == (1, 1)


@pytest.mark.parametrize("victim", ["rank", "launcher"])
def test_a_killed_process_ends_the_job(victim, processes):
    support.needs_mpi()
    process = commands.start("bench", ATTENTION, "--ranks=2", "--seconds=100", text=True)
    marks = {"PMI_RANK=1", "OMPI_COMM_WORLD_RANK=1"}
    pid = eventually(lambda: [p for p, words in processes().items() if marks & set(words)], 30)[0]
    eventually(lambda: "llvmlite" in Path(f"/proc/{pid}/maps").read_text(), 30)
    shared_memory = [w for w in Path(f"/proc/{pid}/maps").read_text().split() if "/dev/shm/" in w]
    os.kill(pid if victim == "rank" else process.pid, signal.SIGKILL)
    _, errors = process.communicate(timeout=20)
    if victim == "rank":
        assert f"rank 1 (process {pid}) was killed" in errors
        assert process.returncode == 1
    eventually(lambda: not processes(), 10)
    assert not any(map(os.path.exists, shared_memory))


def test_a_job_across_two_network_namespaces(tmp_path):
    """Two hosts for MPI, with a veth pair as the only way between them."""
    support.needs_mpi()
    ip, names = outside.tool("ip"), [f"tw{uuid.uuid4().hex[:8]}" for _ in range(2)]
    addresses, program = ["10.213.0.1", "10.213.0.2"], mpi_launcher.mpiexec(2)[0]
    if "-launcher" not in program:
        pytest.skip("needs MPICH's mpiexec")

    def run(*words):
        return subprocess.run([ip, *words], capture_output=True, text=True, check=True).stdout

    def received():
        link = json.loads(run("-n", names[0], "-s", "-j", "link", "show", "wire"))[0]
        return link["stats64"]["rx"]["bytes"]

    with ExitStack() as stack:
        for name in names:
            if subprocess.run([ip, "netns", "add", name], capture_output=True).returncode:
                pytest.skip("needs the right to make network namespaces")
            stack.callback(run, "netns", "delete", name)
        run(
            "-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1]
        )
        for name, address in zip(names, addresses):
            run("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                run("-n", name, "link", "set", device, "up")
        for name in names:  # the kernel can take a second to mark a link as running
            show, deadline = [ip, "-n", name, "link", "show", "wire"], time.monotonic() + 20
            while b"state UP" not in subprocess.check_output(show):
                assert time.monotonic() < deadline, "the link never came up"
                time.sleep(0.05)
        (shell := tmp_path / "enter").write_text(  # stands in for ssh
            f'#!/bin/sh\nwhile [ "${{1#-}}" != "$1" ]; do shift; done\n'
            f'[ "$1" = {addresses[0]} ] && name={names[0]} || name={names[1]}\n'
            f'shift\nexec {ip} netns exec $name sh -c "$*"\n'
        )
        shell.chmod(0o755)
        arguments = conformance_arguments(ATTENTION, tmp_path)
        launch = [program[0], "-launcher", "ssh", "-launcher-exec", shell, "-iface", "wire"]
        hosts = ["-hosts", ",".join(addresses), "-n", "2", sys.executable, "-m", "tilewright"]
        network = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "wire"}
        network |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "wire"}
        done = subprocess.run(
            [ip, "netns", "exec", names[0], *launch, *hosts, *arguments],
            env=os.environ | network,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=40,
        )
        assert done.stdout == "1 result as expected\n", done.stderr
        assert received() >= 8 * 16 * 64 * 4  # the other rank's share of the result
