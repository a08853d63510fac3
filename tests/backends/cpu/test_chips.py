"""Code for chips other than this machine's: read as assembly, or run under an emulator."""

import re
import subprocess

import numpy as np
import pytest
from support import outside
from support.programs import random_array, relative_error, softmax_attention
from support.stages import to_llvm

import tilewright
from tilewright.backends.cpu import chips
from tilewright.backends.cpu.runtime import runtime_code
from tilewright.compiler.reading import read
from tilewright.llvm import machine
from tilewright.llvm.entry import ARRAY_DATA, ARRAY_SIZES
from tilewright.llvm.interface import Slot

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


# Reads arrays from standard input, calls the function on 3 threads, and writes the last array out.
DRIVER = f"""
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
int tilewright_entry(int64_t *frame);
void tw_reset_pool(void);
int main(void) {{
  static int64_t frame[64] = {{[{Slot.THREADS}] = 3}}, objects[8][16], sizes[8][4];
  int64_t rank, count = 0, *last = 0;
  for (int n = 0; fread(&rank, 8, 1, stdin); n++) {{
    count = fread(sizes[n], 8, rank, stdin) > 0;
    for (int axis = 0; axis < rank; axis++) count *= sizes[n][axis];
    last = malloc(4 * count);
    if (fread(last, 4, count, stdin) != count) return 2;
    objects[n][{ARRAY_DATA}] = (int64_t)last, objects[n][{ARRAY_SIZES}] = (int64_t)sizes[n];
    frame[{Slot.ARGUMENTS} + n] = (int64_t)objects[n];
  }}
  tw_reset_pool();
  return tilewright_entry(frame) || fwrite(last, 4, count, stdout) != count;
}}
"""


@pytest.mark.parametrize(("file", "function"), [*FUNCTIONS, ("matmul.mlir", "matmul_i8")])
def test_neon_code_gives_right_answers_under_qemu(file, function, tmp_path):
    compiler, qemu = outside.tool("aarch64-linux-gnu-gcc"), outside.tool("qemu-aarch64")
    chip = chips.named_chip("neoverse-n1")
    (tmp_path / "main.c").write_text(DRIVER)
    (tmp_path / "f.o").write_bytes(
        machine.object_code(llvm_text(file, function, chip), chip.machine)
    )
    (tmp_path / "runtime.o").write_bytes(runtime_code(chip))
    link = [compiler, "-static", "main.c", "f.o", "runtime.o", "-pthread", "-lm"]
    subprocess.run(link, cwd=tmp_path, check=True)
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
        given = [*arrays, np.zeros(expected.shape, np.float32)]
        data = b"".join(
            np.array([x.ndim, *x.shape]).tobytes() + x.tobytes().ljust(4 * x.size) for x in given
        )
        done = subprocess.run(
            [qemu, tmp_path / "a.out"], input=data, capture_output=True, check=True
        )
        result = np.frombuffer(done.stdout, "i4" if element == "i8" else "f4")
        assert relative_error(result.reshape(expected.shape), expected) < 1e-5
