"""An exported model through `compile` and every command, and from its saved files."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import outside
from support.commands import tilewright as command

import tilewright

torch = outside.module("torch")
AUTO = torch.export.Dim.AUTO


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dense = torch.nn.Embedding(9, 16), torch.nn.Linear(16, 16)
        self.register_buffer("total", torch.zeros(16))

    def forward(self, ids, scale):
        y = self.dense(self.table(ids)).relu() * scale
        self.total += y.sum(0)
        return {"total": self.total + 0, "bytes": (ids * 25).to(torch.uint8)}


IDS, SCALE = torch.tensor([8, 1, 2]), torch.tensor(2.0)
INPUTS = "--input", "scale=f32=2", "--input", "ids=3xi64=8 1 2"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    model, path = Counting().requires_grad_(False), tmp_path_factory.mktemp("model") / "m.pt2"
    program = torch.export.export(model, (IDS, SCALE), dynamic_shapes=[{0: AUTO}, None])
    torch.export.save(program, path)
    return program, path, (model.dense(model.table(IDS)).relu() * SCALE).sum(0).numpy()


def test_a_checkpoint_goes_on_without_pytorch(exported, tmp_path):
    model, path, step = exported
    for n, source in enumerate((model, path, str(path))):
        program = pickle.loads(pickle.dumps(tilewright.compile(source)))
        total, unsigned = program["main"](scale=SCALE, ids=IDS)
        np.testing.assert_allclose(total, step, 1e-5, 1e-6)
        assert unsigned.tolist() == [200, 25, 50]
        program.save(tmp_path / f"{n}.mlir")
    assert len({(tmp_path / f"{n}.mlir").read_text() for n in range(3)}) == 1
    script = """import sys, numpy, tilewright
total, _ = tilewright.compile(sys.argv[1])["main"](numpy.array([8, 1, 2]), 2.0)
print(total.tolist() if "torch" not in sys.modules else None)"""
    shown = subprocess.check_output([sys.executable, "-c", script, tmp_path / "0.mlir"])
    np.testing.assert_allclose(json.loads(shown), 2 * step, 1e-5, 1e-6)


def test_every_command_takes_the_file(exported, tmp_path):
    _, path, step = exported

    def output(name, *arguments):
        result = command(name, path, *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    results = json.loads(output("run", *INPUTS, "--json"))["results"]
    np.testing.assert_allclose(results[0]["values"], step, 1e-5, 1e-6)
    assert "from dense at " in output("bench", *INPUTS, "--seconds", 0)
    assert output("check") == "0 passed, 0 failed\n"
    assert "@main" in output("shard")
    assert "linalg." in output("schedule", "--accelerator", "vector", "--effort", 10)
    output("compile", "-o", tmp_path / "m.o")
    assert "arg0 is ids: tensor<?xi64>" in (tmp_path / "m.h").read_text()

    lines = output("opt").split("\n")
    for kernel in json.loads(output("explain", "--json"))["kernels"]:
        assert all(
            op["name"] in lines[op["line"] - 1] for op in kernel["fused"] if op["layer"] == "dense"
        )


@pytest.mark.parametrize("words", ["opt", "schedule --accelerator vector", "import", "compile"])
def test_no_command_writes_over_the_model(exported, words):
    before = (path := exported[1]).read_bytes()
    assert command(*words.split(), path, "-o", path).exit_code
    assert path.read_bytes() == before


def test_an_error_names_the_layer_and_quotes_its_line(exported):
    with pytest.raises(tilewright.Error, match=r"(?s)\.py:\d+:\d+: error: .*self.table.*'table'"):
        tilewright.compile(exported[1])["main"](IDS + 1, SCALE)


class Branching(torch.nn.Module):
    def forward(self, x, pair, *, z):
        rows, y = x.shape[0], pair["Rows"][1]
        if rows % 3 == 0 and max(rows, y.shape[0]) < z.shape[0] * 2:
            return x + 1
        return x - 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_file_keeps_what_the_export_assumed_about_sizes(strict, tmp_path):
    x, y, z = (torch.zeros(n) for n in (6, 5, 4))
    shapes = {"x": [AUTO], "pair": {"Rows": [None, [AUTO]]}, "z": [AUTO]}
    given = (x, {"Rows": [torch.zeros(1), y]}), {"z": z}
    program = torch.export.export(Branching(), *given, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, tmp_path / "m.pt2")
    main = tilewright.compile(tmp_path / "m.pt2", "interpreter")["main"]
    assert main(*map(torch.zeros, (9, 1, 7, 5))).tolist() == [1] * 9
    for sizes in (7, 1, 5, 4), (6, 1, 8, 4), (9, 1, 5, 4):
        with pytest.raises(tilewright.Error, match="exported for"):
            main(*map(torch.zeros, sizes))
