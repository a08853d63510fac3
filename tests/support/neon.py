"""Running a function as NEON code, under qemu."""

import subprocess

import numpy as np
from support import outside
from support.stages import to_llvm

from tilewright.backends.cpu import chips
from tilewright.backends.cpu.runtime import runtime_code
from tilewright.compiler.reading import read
from tilewright.llvm import machine
from tilewright.llvm.entry import ARRAY_DATA, ARRAY_SIZES
from tilewright.llvm.interface import Slot

# Reads arrays from standard input, calls the function on 3 threads, and writes the last array out.
_DRIVER = f"""
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
int tilewright_entry(int64_t *frame);
void tw_reset_pool(void);
int main(void) {{
  static int64_t frame[64] = {{[{Slot.THREADS}] = 3}}, objects[16][16], sizes[16][8];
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


def under_qemu(source, name, folder):
    """Gives `run(arrays, like)` for a function with one result, and the kernels' plans."""
    compiler, qemu = outside.tool("aarch64-linux-gnu-gcc"), outside.tool("qemu-aarch64")
    chip = chips.named_chip("neoverse-n1")
    text, interface = to_llvm(read(source).parse(), name, chip)
    (folder / "main.c").write_text(_DRIVER)
    (folder / "f.o").write_bytes(machine.object_code(text, chip.machine))
    (folder / "runtime.o").write_bytes(runtime_code(chip))
    link = [compiler, "-static", "main.c", "f.o", "runtime.o", "-pthread", "-lm"]
    subprocess.run(link, cwd=folder, check=True)

    def run(arrays, like):
        data = b"".join(
            np.array([x.ndim, *x.shape]).tobytes() + x.tobytes().ljust(4 * x.size)
            for x in (*arrays, np.zeros_like(like))
        )
        found = subprocess.check_output([qemu, folder / "a.out"], input=data)
        return np.frombuffer(found, like.dtype).reshape(like.shape)

    return run, [kernel.plan for kernel in interface.kernels]
