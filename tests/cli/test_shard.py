"""`tilewright shard`."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from support import commands, outside, weights
from support.layered import SHAPES, layered

MLP = outside.ROOT / "benchmarks/sharded_mlp.mlir"


def report(*arguments, input=None):
    result = commands.tilewright("shard", "--json", *arguments, input=input)
    assert result.exit_code == 0, result.output
    (function,) = json.loads(result.stdout)["functions"]
    return function


def summary(function):
    return [(c["name"], c["axes"], c["received_bytes"]) for c in function["collectives"]]


def resharding(grid, type, source, target):
    return f"""shard.grid @g(shape = {grid})
    func.func @f(%x: {type}) -> {type} {{
      %s = shard.sharding @g split_axes = {source} : !shard.sharding
      %a = shard.shard %x to %s : {type}
      %t = shard.sharding @g split_axes = {target} : !shard.sharding
      %b = shard.shard %a to %t annotate_for_users : {type}
      return %b : {type}
    }}"""


def test_the_mlp_needs_one_all_reduce_and_half_the_weights():
    found = report(MLP)
    assert summary(found) == [("all_reduce", [0], 512 * 768 * 4)]
    line = found["collectives"][0]["place"]["line"]
    assert "%y = linalg.matmul" in MLP.read_text().split("\n")[line - 1]
    values = {value["name"]: value for value in found["values"]}
    assert (values["%w1"]["origin"], values["%b1"]["origin"]) == ("annotation", "propagation")
    assert values["%b1"]["local_type"] == "tensor<1536xf32>"
    (memory,) = found["memory"]
    assert memory["arguments"] == 4 * (512 * 768 + (2 * 768 * 3072 + 3072) // 2)
    assert "all_reduce" in commands.tilewright("shard", MLP).stdout


def test_data_and_tensor_parallelism_combine_without_gathers():
    rows = """%by_batch = shard.sharding @ranks split_axes = [[1]] : !shard.sharding
      %x_split = shard.shard %x to %by_batch : !x
      %zero ="""
    text = MLP.read_text().replace("shape = 2", "shape = 2x4").replace("%zero =", rows)
    assert summary(report("-", input=text)) == [("all_reduce", [0], 128 * 768 * 4)]


def test_the_transformer_block_needs_two_all_reduces():
    found = report(outside.ROOT / "examples/sharded_transformer.mlir", "--ranks=8")
    assert [c["name"] for c in found["collectives"]] == ["all_reduce"] * 2
    assert not found["warnings"]


def test_a_grid_of_a_million_ranks():
    text = resharding("1024x1024", "tensor<1048576x1048576xf32>", [[0], [1]], [[1], [0]])
    found = report("-", input=text)
    assert summary(found) == [("exchange", [0, 1], 1024 * 1024 * 4)]
    assert found["memory"][0]["ranks"] == 2**20


def test_dynamic_axes_share_the_ranks():
    text = resharding("?x2x?", "tensor<8xf32>", [[0]], [[]])
    assert report("-", "--ranks=24", input=text)["grid"]["shape"] == [4, 2, 3]


def test_uneven_shards_give_each_rank_its_own_memory():
    found = report("-", input=resharding(3, "tensor<7xf64>", [[0]], [[]]))
    assert summary(found) == [("all_gather", [0], 5 * 8)]
    memory = [(m["first_rank"], m["ranks"], m["arguments"]) for m in found["memory"]]
    assert memory == [(2, 1, 24), (0, 2, 16)]


@pytest.mark.parametrize(("grid", "type"), [("?", "tensor<8xf32>"), ("2", "tensor<?xf32>")])
def test_dynamic_sizes_are_unknown(grid, type):
    text = resharding(grid, type, [[0]], [[]])
    found = report("-", input=text)
    assert (summary(found)[-1], found["memory"]) == (("all_gather", [0], None), None)
    assert "dynamic" in commands.tilewright("shard", "-", input=text).stdout


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("[[], [0]]", "a tensor of rank 1"),
        ("[[0]] sharded_dims_offsets = [0, 1, 5]", "do not span"),
    ],
)
def test_a_sharding_that_does_not_fit_its_tensor(split, message):
    result = commands.tilewright("shard", "-", input=resharding(2, "tensor<8xf32>", split, [[]]))
    assert (result.exit_code, result.stderr[:8]) == (1, "<stdin>:")
    assert message in result.stderr


@pytest.mark.parametrize("grid", ["0", "2x0", "?x0"])
@pytest.mark.parametrize(
    "command", ["shard", "shard --ranks 2", "run --ranks 2 --target interpreter --input 8xf32=1"]
)
def test_a_grid_without_ranks(grid, command):
    text = resharding(grid, "tensor<8xf32>", [[0]], [[]])
    result = commands.tilewright(*command.split(), "-", input=text)
    assert result.exit_code == 1
    assert result.stderr.startswith("<stdin>:1:1: error: 'shard.grid' op has no ranks")


def test_one_device_loads_neither_the_partitioner_nor_mpi():
    script = (
        f"import sys, tilewright; tilewright.compile({str(MLP)!r})['mlp'];"
        "print([m for m in sys.modules if 'mpi4py' in m or 'sharding.p' in m or '.mpi' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def rows(*arguments, input=None):
    """The cells of each line of the text, by the first."""
    result = commands.tilewright("shard", *arguments, input=input)
    assert result.exit_code == 0, result.output
    lines = (re.split(" {2,}", line.strip()) for line in result.stdout.split("\n"))
    return {first: rest for first, *rest in lines}


def test_a_small_program_shows_its_times_and_every_value():
    found = rows(MLP, "--latency=1ms", "--bandwidth=1.5MiB/s", "--flops=2T", "--dynamic-size=9")
    assert found["all_reduce"] == ["36", "[0]", "1.5 MiB", "1.5 MiB", "1.001 s"]
    assert "adds the ranks' partial sums of a tensor<512x768xf32>" in found
    assert found["total"] == ["1.5 MiB", "1.001 s"]
    assert found["predicted time"][0].endswith("1.001 s in 1 collective")
    assert found["assumed"] == ["each rank: 2 TFLOP/s, memory at 25 GB/s; each dynamic size: 9"]
    assert found["value"] == ["line", "type", "sharding", "on each rank", "from"]
    assert found["%b1"][2:] == ["[[0]]", "tensor<1536xf32>", "propagated from line 15"]
    assert {value["name"] for value in report(MLP)["values"]} < {*found}


def test_a_model_is_folded_unless_all_is_asked_for():
    found = rows("-", "--ranks=2", input=layered(10))
    assert len(found) < 35 and "%g3" not in found
    assert found["its weights"] == ["7.5 MiB of 15 MiB (50%)"]
    assert found["its state"] == ["40 KiB of 80 KiB (50%)"]
    each, total = map(
        float, re.fullmatch(r"10 x (.*) us = (.*) us", found["all_reduce"][-1]).groups()
    )
    assert 20.82 < each == pytest.approx(total / 10, 1e-3)  # 20 us, 4 KiB at 5 GB/s, and a wait
    assert "layers.*.down: adds the ranks' partial sums of a tensor<4x256xf32>" in found
    assert found["layers.*.down"] == ["10 x", "512x256xf32", "[[0]]", "256x256xf32", "cost"]
    assert found["layers.*.fused"][2:4] == ["[[], [0]] in 2 slices", "256x512xf32"]
    assert (found["kept.*"][0], found["tokens"][1], found["logits"][1]) == (
        "10 x",
        *["replicated"] * 2,
    )
    every = rows("-", "--ranks=2", "--all", input=layered(10))
    assert {"%g3", "%d9 (layers.9.down)"} < {*every}
    assert sum("partial sums" in line for line in every) == 10


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "my model.mlir").write_text(layered(1))
    arrays = {f"layers.0.{name}": weights.normal(*shape) for name, shape in SHAPES.items()}
    weights.saved(path.with_suffix(".safetensors"), **arrays)
    return path


def test_the_parameters_parts_add_up_to_a_ranks_weights():
    found = report("-", "--ranks=2", input=layered(1))
    held = [value for value in found["values"] if value["role"] == "parameter"]
    shapes = [list(map(int, re.findall(r"(\d+)x", value["local_type"]))) for value in held]
    assert 4 * sum(map(np.prod, shapes)) == found["predicted"]["weight_bytes"] == 3 * 2**18
    assert [(each["offsets"], each["local_type"]) for each in held[0]["slices"]] == [
        ([0, start], "tensor<256x256xf32>") for start in (0, 512)
    ]


def test_layers_that_do_not_fold_are_cut_down_to_the_largest():
    text = re.sub(r"layers\.(\d+)", lambda match: chr(ord("a") + int(match[1])), layered(20))
    found = rows("-", "--ranks=2", input=text)
    assert len(found) < 70 and {"tokens", "logits", "t.fused", "a.down"} < {*found}
    more, total = (float(found[row][-1].removesuffix(" us")) for row in ("8 more", "total"))
    assert (found["total"][0], more / 8) == ("80 KiB", pytest.approx(total / 20, 1e-3))
    assert "30 smaller ones are left out." in found


def test_a_saved_plan_runs_as_the_message_says(model):
    result = commands.tilewright("shard", model, "--ranks=2", "-o", model.with_name("plan.mlir"))
    said, command = result.stderr.splitlines()
    assert said.endswith("plan.mlir, without its weights") and "saved" not in result.stdout
    words = shlex.split(command.removeprefix("to run it: tilewright"))
    ran = commands.tilewright(
        *words, "--target=interpreter", "--input=4x256xf32=1", f"--output=@{model}.npy"
    )
    assert ran.exit_code == 0, ran.output
    fused, down = (weights.normal(*shape).astype(np.float64) for shape in SHAPES.values())
    expected = np.prod(np.split(np.ones((4, 256)) @ fused, 2, 1), 0) @ down
    np.testing.assert_allclose(np.load(f"{model}.npy"), expected, atol=0.05)


@pytest.mark.parametrize(
    ("given", "needed"),
    [([], "WEIGHTS.safetensors"), (["--parameters=model=w.safetensors"], "model=w.safetensors")],
)
def test_the_weights_of_a_saved_plan_need_not_be_at_hand(tmp_path, given, needed):
    arguments = ("shard", "-", "--grid=2", "-o", tmp_path / "plan.mlir", *given)
    result = commands.tilewright(*arguments, input=layered(1))
    assert result.stderr.endswith(f"--ranks 2 --parameters {needed}\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o plan.mlir", "needs --ranks or --grid"),
        ("--ranks 2 -o -", "give -o a file"),
        ("--ranks 2 -o './my model.mlir'", "which is the program"),
        ("--ranks 2 -o 'my model.safetensors'", "end the name with .mlir"),
        ("--ranks 2 -o none/plan.mlir", "its folder does not exist"),
    ],
)
def test_a_plan_that_cannot_be_saved_changes_no_file(model, monkeypatch, words, message):
    monkeypatch.chdir(model.parent)
    before = {path: path.read_bytes() for path in model.parent.iterdir()}
    result = commands.tilewright("shard", model, *shlex.split(words))
    assert result.exit_code and message in result.stderr
    assert {path: path.read_bytes() for path in model.parent.iterdir()} == before


def test_an_imported_model_has_labels_and_is_saved_with_its_weights(tmp_path):
    outside.module("onnx")
    path, plan = commands.EXAMPLES / "edges.onnx", tmp_path / "plan.mlir"
    assert {"image", "filters", "linalg.generic in slopes"} < {*rows(path, "--ranks=2")}
    result = commands.tilewright("shard", path, "--ranks=2", "-o", plan)
    assert f"and its weights as {tmp_path / 'plan.safetensors'}\n" in result.stderr
    assert "--parameters" not in result.stderr and (tmp_path / "plan.safetensors").exists()
    other = ("--parameters", "other.safetensors")
    result = commands.tilewright("shard", path, "--ranks=2", "-o", tmp_path / "twin.mlir", *other)
    assert result.stderr.split()[-2:] == [*other] and not (tmp_path / "twin.safetensors").exists()


def test_without_ranks_it_says_how_to_get_a_plan():
    assert (
        "For a plan, give --ranks N" in commands.tilewright("shard", "-", input=layered(1)).stdout
    )
    text = resharding("?", "tensor<8xf32>", [[0]], [[]])
    assert "For predicted times, give --ranks N." in rows("-", input=text)


def test_a_result_is_reported_as_it_is_returned():
    (result,) = report("-", input=resharding(2, "tensor<8x8xf32>", [[0]], [[], [0]]))["results"]
    assert (result["label"], result["local_type"]) == ("result 0", "tensor<8x4xf32>")


def test_names_cannot_steer_the_terminal():
    text = layered(1).replace("layers.0", "\\1B[2J\\0A").replace("tokens", "\\1B")
    shown = commands.tilewright("shard", "-", "--ranks=2", input=text).stdout
    assert "\ufffd[2J\ufffd.down: adds" in shown and "\x1b" not in shown


def test_uneven_parts_of_a_model_are_given_by_the_largest():
    found = rows("-", "--ranks=3", "--sharding=*.down=[[0]]", input=layered(5))
    assert found["layers.*.down"][2:] == ["[[0]]", "up to 171x256xf32", "--sharding"]
    assert found["layers.*.fused"][3] == "up to 256x342xf32"
