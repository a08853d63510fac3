"""Code for chips other than this machine's: read as assembly, or run under an emulator."""

import re

import numpy as np
import pytest
from support import outside
from support.neon import under_qemu
from support.nets import Net
from support.programs import assert_same, random_array, relative_error, softmax_attention
from support.stages import to_llvm

import tilewright
from tilewright.backends.cpu import chips
from tilewright.compiler.reading import read
from tilewright.llvm import machine

WORKLOADS = outside.ROOT / "benchmarks/workloads"
FUNCTIONS = [("matmul.mlir", "matmul_f32"), ("attention.mlir", "causal_attention")]


def llvm_text(file, function, chip):
    return to_llvm(read(WORKLOADS / file).parse(), function, chip)[0]


@pytest.mark.parametrize(("file", "function"), FUNCTIONS)
@pytest.mark.parametrize(
    ("name", "multiply_add", "stack"),
    [
        ("znver5", r"vfmadd\d+ps.*%zmm", r"%[rb]sp.*%zmm|%zmm.*%[rb]sp"),
        ("haswell", r"vfmadd\d+ps.*%ymm", r"%[rb]sp.*%ymm|%ymm.*%[rb]sp"),
        ("neoverse-v1", r"fmla.*4s", r"\bq\d+.*\[sp"),
    ],
)
def test_the_whole_register_tile_stays_in_registers(file, function, name, multiply_add, stack):
    chip = chips.named_chip(name)
    blocks = re.split(
        r"\n\.LBB\w+:", machine.assembly(llvm_text(file, function, chip), chip.machine)
    )
    loops = [re.split(r"\n\s+(?:j|b\.|cb)", block)[0] for block in blocks]
    loops = [block for block in loops if "vmaskmov" not in block]  # those of the last columns
    hottest = max(loops, key=lambda block: len(re.findall(multiply_add, block)))
    assert len(re.findall(multiply_add, hottest)) >= chip.isa.rows * chip.isa.vectors
    assert not re.search(stack, hottest)


@pytest.mark.parametrize(
    ("name", "function", "instruction"),
    [
        ("znver4", "matmul_bf16", "vdpbf16ps.*zmm"),
        ("cascadelake", "matmul_i8", "vpdpbusd.*zmm"),
        ("skylake-avx512", "matmul_i8", "vpmaddwd.*zmm"),
        ("alderlake", "matmul_i8", "vpdpbusd.*ymm"),
    ],
)
def test_narrow_products_use_the_chip_s_dot_product(name, function, instruction):
    chip = chips.named_chip(name)
    assembly = machine.assembly(llvm_text("matmul.mlir", function, chip), chip.machine)
    assert len(re.findall(instruction, assembly)) >= chip.isa.rows * chip.isa.vectors


def test_llvm_knows_every_chip_that_we_name(capfd):
    for name in chips._KNOWN:
        assert machine.object_code("define void @f() { ret void }", chips.named_chip(name).machine)
    assert capfd.readouterr().err == ""


def test_a_wrong_chip_is_a_clear_error():
    with pytest.raises(tilewright.Error, match="unknown chip 'haswel'; did you mean 'haswell'"):
        tilewright.compile("", chip="haswel")
    foreign = "neoverse-n1" if "x86" in chips.runnable_chip(None).triple else "haswell"
    with pytest.raises(tilewright.Error, match="cannot run on this machine"):
        tilewright.compile("", chip=foreign)


@pytest.mark.parametrize(("file", "function"), [*FUNCTIONS, ("matmul.mlir", "matmul_i8")])
def test_neon_code_gives_right_answers_under_qemu(file, function, tmp_path):
    run, _ = under_qemu(WORKLOADS / file, function, tmp_path)
    rng = np.random.default_rng(0)
    for m, k, n in [(1, 1, 1), (3, 37, 29), (101, 131, 67)]:
        element = "i8" if function == "matmul_i8" else "f32"
        if function.startswith("matmul"):
            a, b = arrays = [random_array(rng, shape, element) for shape in [(m, k), (k, n)]]
            expected = a.astype(float) @ b
        else:
            q, keys, v = arrays = [random_array(rng, (2, size, n)) for size in (m, k, k)]
            scores = q.astype(float) @ keys.swapaxes(1, 2) * 0.125
            expected = softmax_attention(np.where(np.tri(m, k, dtype=bool), scores, -np.inf), v)
        like = expected.astype("i4" if element == "i8" else "f4")
        assert relative_error(run(arrays, like), expected) < 1e-5


def test_a_network_s_kernels_give_right_answers_under_qemu(tmp_path):
    net = Net()
    x = net.padded(net.image(1, (67, 65), 3), (1, 1), (1, 1))
    x = net.relu(net.by_channel("add", net.dense(x, 22, (3, 3))))
    x = net.relu(net.depthwise(net.padded(x, (1, 1), (1, 1)), (3, 3), stride=2))
    x = net.pooled("max", x, (3, 3), stride=(8, 16))
    y = net.linear(net.reshaped(x, 0, 3, [8]), net.weight(net.random(22, 512)))
    run, plans = under_qemu(net.source(y), "f", tmp_path)
    assert_same((run(net.arrays, *net.expected(y)),), net.expected(y), 2e-5)
    for words in ("read in place", "finished in registers", "windows at a time", "a few rows"):
        assert words in " ".join(plans)
