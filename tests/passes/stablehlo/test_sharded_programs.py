"""Sharded JAX programs give JAX's results on ranks, and move no more than XLA's programs do."""

import json
import os
import pickle
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from support import outside
from support.commands import tilewright as command
from support.sharding.ranks import as_tuple, in_process, job

import tilewright

traffic = runpy.run_path(outside.ROOT / "benchmarks/sharded_jax.py")

WORKLOADS = """data_parallel_gradients tensor_parallel_mlp fully_sharded_gradients mlp_on_two_axes
embedding_with_its_gradient attention_by_head scan_over_layers training_step_with_adam
explicit_shardings mapped_gradients mapped_sequence_parallel_mlp mapped_experts
mapped_ring_attention""".split()  # noqa: SIM905
CORNERS = """reductions_of_each_type groups_of_each_kind axes_in_another_order
nested_and_partly_manual manual_in_a_loop several_meshes unreduced_axes scatters pmap""".split()  # noqa: SIM905
COMPILED = "tensor_parallel_mlp", "mapped_experts"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """JAX fixes its number of devices when it starts, so it gets a process of its own."""
    outside.module("jax")
    path = tmp_path_factory.mktemp("jax") / "records.pickle"
    folders = os.pathsep.join(str(outside.ROOT / folder) for folder in ("tests", "src"))
    script = [sys.executable, "-m", "support.sharding.jax_programs", path]
    subprocess.run(script, env=os.environ | {"PYTHONPATH": folders}, check=True)
    return path


@pytest.fixture(scope="module")
def records(file):
    return pickle.loads(file.read_bytes())


def assert_as_in_jax(found, record):
    for n, (a, b) in enumerate(zip(as_tuple(found), record["results"], strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b, f"result {n}")
        else:
            a, b, tolerance = a.astype(complex), b.astype(complex), 1e-5 if b.itemsize > 2 else 1e-2
            np.testing.assert_allclose(a, b, 0, tolerance * abs(b).max(), err_msg=f"result {n}")


@pytest.mark.parametrize("name", [n for n in WORKLOADS + CORNERS if n not in COMPILED])
def test_simulated_ranks_give_jaxs_results(records, name):
    record = records[name]
    ranks = int(re.search(r"num_partitions = (\d+)", record["text"])[1])
    assert_as_in_jax(in_process(record["text"], ranks)["main"](*record["inputs"]), record)


@pytest.mark.parametrize("name", ["tensor_parallel_mlp", "mapped_sequence_parallel_mlp"])
def test_lowered_and_exported_do_too(records, name):
    for found in records[name]["from_objects"]:
        assert_as_in_jax(found, records[name])


def compiled_programs(comm):
    with open(os.environ["RECORDS"], "rb") as file:
        records = pickle.load(file)
    for record in map(records.get, COMPILED):
        main = tilewright.compile(record["text"], comm=comm)["main"]
        assert_as_in_jax(main(*record["inputs"]), record)


def test_real_ranks_do_too(file, monkeypatch):
    monkeypatch.setenv("RECORDS", str(file))
    job(2, compiled_programs)


@pytest.mark.parametrize("name", WORKLOADS + CORNERS[:3])
def test_no_more_bytes_move_than_under_xla(records, name):
    report = command("shard", "-", "--json", input=records[name]["text"]).stdout
    ours, theirs = traffic["our_traffic"](report), traffic["xla_traffic"](records[name]["hlo"])
    assert 0 < sum(size for _, size in ours) <= sum(size for _, size in theirs), (ours, theirs)


@pytest.mark.parametrize("name", ["mapped_ring_attention", "manual_in_a_loop"])
def test_the_report_knows_a_scans_trips(records, name):
    report = command("shard", "-", "--json", input=records[name]["text"]).stdout
    theirs = traffic["xla_traffic"](records[name]["hlo"])
    counts = [each["count"] for each in json.loads(report)["functions"][0]["collectives"]]
    assert counts[:2] == [4 if "ring" in name else 3] * 2
    assert sum(n for _, n in traffic["our_traffic"](report)) == sum(n for _, n in theirs)
