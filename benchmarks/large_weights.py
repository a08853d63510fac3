"""Peak memory and CPU time of `tilewright run` on a large file of weights.

python benchmarks/large_weights.py [MEGABYTES]

The program multiplies by transposed weights, as a linear layer of PyTorch does, so they are folded
and packed while compiling. Each file runs with an empty cache, and then with a filled one.
"""

import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROWS = 8
LAYER = """\
  %e{i} = tensor.empty() : !w
  %t{i} = linalg.transpose ins(%w{i} : !w) outs(%e{i} : !w) permutation = [1, 0]
  %x{next} = linalg.matmul ins(%x{i}, %t{i} : !x, !w) outs(%zero : !x) -> !x
"""


def write(path, form, layers, size):
    """Gives the product in float64. No more than one row of weights exists at a time."""
    rng, x = np.random.default_rng(0), np.ones(size)

    def digits():
        nonlocal x
        product = []
        for _ in range(size):
            row = rng.standard_normal(size, np.float32) / np.float32(math.sqrt(size))
            product.append(row @ x)
            yield row.tobytes().hex().upper()
        x = np.array(product)

    with open(path, "w") as file:
        file.write(f"!w = tensor<{size}x{size}xf32>\n!x = tensor<{ROWS}x{size}xf32>\n")
        file.write("func.func @f(%x0: !x) -> !x {\n  %zero = arith.constant dense<0.0> : !x\n")
        for i in range(layers):
            if form == "dense":
                file.write(f'  %w{i} = arith.constant dense<"0x')
                file.writelines(digits())
                file.write('"> : !w\n')
            else:
                file.write(f"  %w{i} = arith.constant dense_resource<w{i}> : !w\n")
            file.write(LAYER.format(i=i, next=i + 1))
        file.write(f"  return %x{layers} : !x\n}}\n")
        if form != "dense":
            file.write("{-# dialect_resources: { builtin: {\n")
            for i in range(layers):
                file.write(f'{"," * bool(i)} w{i}: "0x04000000')
                file.writelines(digits())
                file.write('"\n')
            file.write("} } #-}\n")
    return x


def run(path, size, expected):
    result = path.with_suffix(".npy")
    options = [f"--input={ROWS}x{size}xf32=1", f"--output=@{result}"]
    environment = os.environ | {"TILEWRIGHT_CACHE_DIR": str(path.parent / "cache")}
    command = [sys.executable, "-m", "tilewright", "run", path, *options]
    _, status, usage = os.wait4(subprocess.Popen(command, env=environment).pid, 0)
    assert status == 0
    assert np.linalg.norm(np.load(result)[0] - expected) < 1e-4 * np.linalg.norm(expected)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = usage.ru_utime + usage.ru_stime
    return f"{peak / 1e6:,.0f} MB ({peak / path.stat().st_size:.2f}x), {seconds:.1f} s"


def main(megabytes=500):
    print("| Form | Matrices | First run | From the cache |\n| --- | --- | --- | --- |")
    for form in ("dense", "dense_resource"):
        for layers in (1, 32):
            size = math.isqrt(int(megabytes) * 10**6 // (8 * layers))
            with tempfile.TemporaryDirectory() as folder:
                expected = write(path := Path(folder, "weights.mlir"), form, layers, size)
                runs = [run(path, size, expected) for _ in range(2)]
            print(f"| `{form}` | {layers} | {' | '.join(runs)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
