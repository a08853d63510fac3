import subprocess
from types import SimpleNamespace

import pytest
from support.gpu.emulated import CHIPS, WORKLOADS
from support.outside import shared, tool

from tilewright import layout
from tilewright.backends.cuda.generator import CudaGenerator
from tilewright.compiler.pipeline import passes_for
from tilewright.dialects import parse
from tilewright.dialects.common import constant_integer
from tilewright.dialects.gpu import host
from tilewright.kernels.launches import LAUNCH
from tilewright.passes.extract import extract_function
from tilewright.text import print_ir


def lowered(text, function, chip):
    generator = CudaGenerator(chip, assembles=False)
    module = extract_function(parse(text), function)
    for name, run in passes_for(generator):
        run(module)
        if name == "emit-kernels":
            break
    return module, [launch(op) for op in module.walk() if LAUNCH in op.attributes]


def launch(op):
    name, record = op.attributes["kernel"].nested[0], op.attributes[LAUNCH]
    threads = constant_integer(host.sizes(op, "threads")[0])
    return SimpleNamespace(name=name, location=op.location, threads=threads, **vars(record))


@pytest.mark.parametrize("chip", CHIPS)
def test_a_plan_gives_layouts_that_are_coalesced_and_free_of_conflicts(chip):
    _, plans = lowered((WORKLOADS / "matmul.mlir").read_text(), "matmul_bf16", chip)
    kinds = [plan.name.split("_")[0] for plan in plans]
    assert kinds == ["repack"] * 2 + ["contraction"] * 3 + ["join"]
    assert {plan.op for plan in plans} == {"linalg.matmul"}
    for layouts in (plan.layouts for plan in plans[2:-1]):
        for name in "ab":
            copy, memory = layouts[f"{name} as copied"], layouts[f"{name} in shared memory"]
            assert layout.coalescing(copy, bits=16).efficiency == 1
            assert layout.bank_conflicts(copy, memory, bits=16, vector=8).conflicts == 0
        result = layouts["accumulator"], layouts["result in shared memory"]
        assert layout.bank_conflicts(*result, bits=32).conflicts == 0


@pytest.mark.parametrize(("chip", "operand"), [("sm_80", layout.mma), ("sm_90a", layout.wgmma)])
def test_scores_become_the_next_operand_without_leaving_their_thread(chip, operand):
    text = shared("workloads/attention_f16.mlir").read_text()
    (plan,) = (p for p in lowered(text, "grouped_attention", chip)[1] if "scores" in p.layouts)
    scores = plan.layouts["scores"]
    weights = operand("a", scores.shape, warps=[plan.threads // 32, 1])
    assert layout.plan_conversion(scores, weights, bits=16).kind == "registers"


def test_layers_that_are_alike_share_one_kernel():
    module, plans = lowered(
        """!m = tensor<8x8xf32>
        func.func @f(%a: !m, %b: !m, %c: !m) -> !m {
          %x = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
          %y = linalg.matmul ins(%x, %b : !m, !m) outs(%a : !m) -> !m
          return %y : !m
        }""",
        "f",
        "sm_80",
    )
    first, second = (plan for plan in plans if plan.op == "linalg.matmul")
    assert first.name == second.name and first.location != second.location
    assert sum(op.name == "gpu.func" for op in module.walk()) == len({p.name for p in plans})


def test_mlir_opt_reads_the_kernels():
    module, _ = lowered((WORKLOADS / "matmul.mlir").read_text(), "matmul_bf16", "sm_90a")
    command = [tool("mlir-opt-22"), "--allow-unregistered-dialect"]
    kernels = next(op for op in module.walk() if op.name == "gpu.module")
    done = subprocess.run(command, input=print_ir(kernels), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:1000]
    assert done.stdout.count("gpu.func") == 6  # two repackings, three tilings and the join
