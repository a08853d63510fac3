"""Measure Tilewright on an NVIDIA GPU beside cuBLAS, PyTorch and Triton.

All engines get the same tensors on the device. A result is checked against float64 before it is
timed. The engines then take turns, each calling back to back for about 50 ms between two CUDA
events, so the time includes whatever the host adds. Figures are medians over the rounds, and a
ratio is our speed over the fastest peer's.
"""

import argparse
import fnmatch
import json
import os
import statistics
import sys
import time
import traceback
from importlib import metadata

import gpu_tables

import tilewright

SLICE_SECONDS = 0.05


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names or patterns; default all")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chip", help="what Tilewright compiles for, such as sm_80 on an H100")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print every sample as JSON")
    form.add_argument("--json-lines", action="store_true", help="the same, as each row ends")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="with no GPU: tiny sizes, on the emulator and the CPU; the times mean nothing",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def seconds_per_call(call, count: int, rehearsal: bool) -> float:
    import torch

    if rehearsal:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / count


def measure(row, setting, rounds: int) -> dict:
    """Each engine's samples, or why it has none. One that fails does not stop the others."""
    inputs = row.inputs(setting)
    expected, calls, engines = row.expected(*inputs), {}, {}
    for name, prepare in row.engines(setting, *inputs).items():
        try:
            if (call := prepare()) is None:
                continue
            error = float((call().double() - expected).norm() / expected.norm())
        except Exception as failure:
            traceback.print_exc()
            engines[name] = {"failure": f"{type(failure).__name__}: {failure}"}
            continue
        if not error <= row.tolerance:
            engines[name] = {"failure": f"wrong: the relative error is {error:.2g}"}
            continue
        estimate = seconds_per_call(call, 3, setting.rehearsal)
        calls[name] = call, max(round(SLICE_SECONDS / estimate), 1)
        engines[name] = {"error": error, "seconds": []}
    order = list(calls)
    for _ in range(rounds):
        for name in order:
            engines[name]["seconds"].append(seconds_per_call(*calls[name], setting.rehearsal))
        order = order[1:] + order[:1]  # so that none always meets the hottest GPU
    for name in order:
        engines[name]["figure"] = row.figure(statistics.median(engines[name]["seconds"]))
    return {"name": row.name, "unit": row.unit, "engines": engines}


def markdown(summary: dict) -> str:
    rows = summary["rows"]
    failures = [
        f"- {x.splitlines()[0]}" for ours in (True, False) for x in gpu_tables.failures(rows, ours)
    ]
    return "\n\n".join([summary["machine"], *gpu_tables.tables(rows), "\n".join(failures)]).rstrip()


def machine(rehearsal: bool) -> str:
    import torch

    if rehearsal:
        return "A rehearsal with no GPU: these times mean nothing."
    from tilewright.gpu.driver import open_device

    gpu = open_device()
    if not torch.cuda.is_available():
        raise tilewright.Error(f"PyTorch {torch.__version__} cannot use the GPU")
    found = {d.name: d.version for d in metadata.distributions() if d.name in ("torch", "triton")}
    versions = ", ".join(f"{name} {version}" for name, version in sorted(found.items()))
    major, minor = divmod(gpu.driver_version // 10, 100)
    return f"{gpu.name} ({gpu.chip}), a driver for CUDA {major}.{minor}, {versions}."


def main() -> int:
    arguments = parse_arguments()
    if arguments.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    try:
        import gpu_rows
        import torch

        summary = {"machine": machine(arguments.rehearse), "rows": []}
    except ImportError as error:
        sys.exit(f'error: {error}; pip install ".[cuda,torch]"')
    except tilewright.Error as error:
        sys.exit(f"error: {error}\nTo try this script with no GPU, pass --rehearse.")
    matches = {pattern: fnmatch.filter(gpu_rows.ROWS, pattern) for pattern in arguments.rows or "*"}
    for pattern in (pattern for pattern, names in matches.items() if not names):
        sys.exit(f"error: no row matches '{pattern}'; choose from {', '.join(gpu_rows.ROWS)}")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")
    setting = gpu_rows.Setting(arguments.rehearse, arguments.chip)
    for name in dict.fromkeys(name for names in matches.values() for name in names):
        row = gpu_rows.ROWS[name].shrunk() if arguments.rehearse else gpu_rows.ROWS[name]
        summary["rows"].append(result := measure(row, setting, arguments.rounds))
        cells = (f"{engine} {gpu_tables.cell(result, engine)}" for engine in result["engines"])
        print(f"{row.name}: {', '.join(cells)}", file=sys.stderr)
        if arguments.json_lines:
            print(json.dumps({"machine": summary["machine"], "row": result}), flush=True)
    if not arguments.json_lines:
        print(json.dumps(summary, indent=2) if arguments.json else markdown(summary))
    return int(bool(gpu_tables.failures(summary["rows"], ours=True)))


if __name__ == "__main__":
    sys.exit(main())
