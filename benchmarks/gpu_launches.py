"""Measure what the host spends on a call of the cuda target, and on each further launch.

The driver is null_driver.c, which does nothing, so no GPU is needed. With --real it is NVIDIA's,
and the times include its own. The rows take turns, and figures are medians over the rounds.
Put another checkout's `src` on PYTHONPATH to measure that one.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import tilewright

LAUNCHES = 50
MATRIX = "tensor<64x64xf32>"
ADD = """
func.func @f(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %r = arith.addf %a, %b : tensor<4xf32>
  return %r : tensor<4xf32>
}"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--real", action="store_true", help="use NVIDIA's driver and a GPU")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--rehearse", action="store_true", help="so few calls that times are noise")
    return parser.parse_args()


def load_null_driver() -> ctypes.CDLL:
    """Under libcuda's name, before the bindings look for it."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder) / "libcuda.so.1", Path(__file__).with_name("null_driver.c")
        options = ["-O2", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["gcc", *options, source, "-o", library], check=True)
        return ctypes.CDLL(str(library), os.RTLD_GLOBAL | os.RTLD_NODELETE)


def products(count: int) -> str:
    """Each but the last goes to a buffer of the call's own."""
    lines = [
        f"func.func @f(%x0: {MATRIX}, %w: {MATRIX}) -> {MATRIX} {{",
        f"%zeros = arith.constant dense<0.0> : {MATRIX}",
    ]
    for n in range(count):
        operands = f"ins(%x{n}, %w : {MATRIX}, {MATRIX}) outs(%zeros : {MATRIX})"
        lines.append(f"%x{n + 1} = linalg.matmul {operands} -> {MATRIX}")
    return "\n".join([*lines, f"return %x{count} : {MATRIX}", "}"])


def rows(device, real: bool) -> dict:
    from tilewright.gpu.device import DeviceArray

    def compiled(text: str, target: str = "cuda"):
        return tilewright.compile(text, target=target)["f"]

    host, stream, add = np.ones(4, np.float32), device.create_stream(), compiled(ADD)
    x, out, aside = (DeviceArray.from_numpy(device, host, s) for s in (0, 0, stream))
    square = DeviceArray.from_numpy(device, np.zeros((64, 64), np.float32))
    on_cpu = compiled(ADD, "cpu")
    found = {
        "cpu target, tiny call": partial(on_cpu, host, host),
        "one kernel": partial(add, x, x),
        "cpu target, with out=": partial(on_cpu, host, host, out=host.copy()),
        "one kernel, with out=": partial(add, x, x, out=out),
        "one kernel, on a named stream": partial(add, aside, aside, stream=stream),
        "1 product": partial(compiled(products(1)), square, square),
        f"{LAUNCHES} products": partial(compiled(products(LAUNCHES)), square, square),
    }
    if real:
        import torch

        tensor = torch.ones(4, device="cuda")
        found["one kernel, PyTorch's tensors"] = partial(add, tensor, tensor)
        found["eager PyTorch"] = partial(torch.add, tensor, tensor)
    return found


def microseconds(call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count * 1e6


def counted(driver: ctypes.CDLL, call, count: int) -> dict:
    """For each call."""
    names = "launches", "waits", "context_waits"
    counters = [ctypes.c_uint64.in_dll(driver, name) for name in names]
    before = [counter.value for counter in counters]
    microseconds(call, count)
    return {n: (counter.value - b) / count for n, counter, b in zip(names, counters, before)}


def main() -> None:
    arguments = parse_arguments()
    driver = None if arguments.real else load_null_driver()
    from tilewright.gpu import driver as cuda

    device = cuda.open_device()
    if driver:
        cuda._PARAMETER_INFO_SINCE = 10**9  # it loads no kernel, so cannot tell their parameters
    calls, samples = rows(device, arguments.real), {}
    rounds, count = (1, 2) if arguments.rehearse else (arguments.rounds, 400)
    for _ in range(1 + rounds):
        for name, call in calls.items():
            samples.setdefault(name, []).append(microseconds(call, count))
            device.synchronize()
    found = {name: {"us": statistics.median(each[1:])} for name, each in samples.items()}
    for name, call in calls.items() if driver else ():
        found[name] |= counted(driver, call, 10 * count)
    one, many = found["1 product"], found[f"{LAUNCHES} products"]
    further = many.get("launches", LAUNCHES) - one.get("launches", 1)
    found["each further launch"] = {"us": (many["us"] - one["us"]) / further}
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    for name, row in found.items():
        counts = ", ".join(f"{row[key]:g} {key.replace('_', ' ')}" for key in list(row)[1:])
        print(f"{name:32}{row['us']:10.3f} us   {counts}")


if __name__ == "__main__":
    main()
