"""A model's layers and lines of Python reach errors and reports, from its IR and from its text."""

import json

import numpy as np
import pytest
from support.commands import tilewright as command

import tilewright
from tilewright import dialects
from tilewright.backends.base import Options
from tilewright.backends.function import profile
from tilewright.compiler.module_source import ModuleSource
from tilewright.compiler.program import compile_module
from tilewright.errors import Place
from tilewright.ir import Location

PYTHON = "y = x @ w\ny = y.exp()\nreturn y[i, i]\n"
LAYER = """
  %z{n} = linalg.fill ins(%zero : f32) outs(%room : !t) -> !t
  %m{n} = linalg.matmul ins(%x{m}, %w : !t, !t) outs(%z{n} : !t) -> !t
  %x{n} = math.exp %m{n} : !t"""
TEXT = f"""!t = tensor<16x16xf32>
func.func @main(%x0: !t, %w: !t, %i: index) -> f32 {{
  %zero = arith.constant 0.0 : f32
  %room = tensor.empty() : !t
  {"".join(LAYER.format(m=n, n=n + 1) for n in range(3))}
  %y = tensor.extract %x3[%i, %i] : !t
  return %y : f32
}}"""
X = np.zeros((16, 16), np.float32)


@pytest.fixture
def module(tmp_path):
    (python := tmp_path / "model.py").write_text(PYTHON)
    module = dialects.parse(TEXT, "")
    parts = [
        (f"block.{n}.{x}", line)
        for n in range(3)
        for line, x in ((1, "dense"), (1, "dense"), (2, "act"))
    ]
    made = {"linalg.fill", "linalg.matmul", "math.exp", "tensor.extract"}
    for op in module.walk():
        op.location = Location()
    for op, (layer, line) in zip(
        (x for x in module.walk() if x.name in made), [*parts, ("é\n", 3)]
    ):
        op.location = Location.of_model(layer, Place(str(python), line, 1))
    return module


@pytest.fixture
def saved(module, tmp_path):
    (path := tmp_path / "model.mlir").write_text(ModuleSource(module, "").as_text().text)
    return path


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-emulator"])
def test_errors_and_times_name_the_layers(module, saved, target):
    for program in (compile_module(module, Options(target)), tilewright.compile(saved, target)):
        with pytest.raises(tilewright.Error) as caught:
            program["main"](X, X, 16)
        assert all(part in str(caught.value) for part in ("model.py:3:1", r"'é\n'", "y[i, i]"))
        found = [line for k in profile(program["main"], [X, X, 0]) for line in k.model_lines]
        assert {("block.1.dense", 1), ("block.2.dense", 1)} < {
            (line.layer, line.place.line) for line in found
        }


def test_bench_shows_all_that_a_kernel_stands_for(saved):
    lines = [x.strip() for x in command("bench", saved, "--seconds", 0).output.splitlines()]
    at = lines.index("from block.1.dense at model.py:1")
    assert lines[at + 1] == "from block.1.act at model.py:2"


def test_layers_that_differ_only_in_their_names_share_their_code(saved):
    kernels = json.loads(command("explain", saved, "--json").stdout)["kernels"]
    products = [kernel for kernel in kernels if kernel["name"] == "linalg.matmul"]
    assert [{op["layer"] for op in kernel["fused"]} - {None} for kernel in products] == [
        {f"block.{n}.dense", f"block.{n}.act"} for n in range(3)
    ]
    assert len({kernel["shared_function"] for kernel in products}) == 1


def test_only_python_is_quoted(tmp_path):
    (secret := tmp_path / "notes.txt").write_text("private\n")
    with pytest.raises(tilewright.Error, match=r"notes\.txt:1:1: note: the op comes from here$"):
        tilewright.compile(f'arith.constant 1 : ui8 loc("{secret}":1:1)')
