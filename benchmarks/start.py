"""Measure how a saved model starts, in paired rounds. Each start is a new process.

minilm  the time to a first result from a warm cache, against ONNX Runtime's on the hub's ONNX file
memory  the peak memory and the time of a first result from a large model, cold and then warm
calls   a call with bound weights, against the same with the weights as arguments
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from comparison.worker import Unfit, relative_error, time_slice
from end_to_end import turns
from end_to_end.networks import NETWORKS, TOLERANCE, Original
from end_to_end.turns import Data

OURS = """
import sys, numpy as np, tilewright
np.save("result.npy", tilewright.compile("model.mlir")["main"](*np.load("inputs.npy")))
assert "torch" not in sys.modules
"""
ONNX_RUNTIME = """
import sys, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[1])
session = onnxruntime.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])
tokens, mask = np.load("inputs.npy")
feed = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
np.save("result.npy", session.run(None, feed)[0])
"""
WIDTH = 2048  # of the large model's layers
CALLS = [(1, 2048, 8), (4, 2048, 8), (20, 384, 24), (20, 1536, 8), (128, 768, 8), (1024, 768, 2)]


def _apart(work: Callable[..., None], *arguments: Any) -> None:
    """A child's peak memory starts from its parent's, so this process must stay small."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(work, arguments)


def _start(folder: Path, script: str, *words: Any) -> tuple[float, int]:
    """The seconds and the peak bytes of a process, whose result must be right."""
    environment = {**os.environ, "TILEWRIGHT_CACHE_DIR": str(folder / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command, begun = [sys.executable, "-c", script, *map(str, words)], time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - begun
    if process.returncode:
        raise Unfit("its process failed")
    error = relative_error(np.load(folder / "result.npy"), np.load(folder / "expected.npy"))
    if not error <= TOLERANCE:
        raise Unfit(f"wrong result: relative error {error:.1e}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _paired(what: str, against: str, timers: list[Callable[[], float]], rounds: int) -> Data:
    ours, other = turns.take_turns(dict(zip("ab", timers)), rounds).values()
    if fault := ours.fault or other.fault:
        raise Unfit(fault)
    row = {"what": what, "against": against, "ratios": turns.ratios(ours, other)}
    return row | {"unit": "ms", "ours": ours.seconds, "other": other.seconds}


def _save_minilm(folder: Path) -> None:
    import torch
    from huggingface_hub import hf_hub_download

    import tilewright

    original = Original(NETWORKS["minilm"])
    os.environ["TILEWRIGHT_CACHE_SIZE"] = "0"
    exported = torch.export.export(original.model, original.inputs)
    tilewright.compile(exported).save(folder / "model.mlir")
    np.save(folder / "inputs.npy", [each.numpy() for each in original.inputs])
    np.save(folder / "expected.npy", original.expected())
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder)


def minilm(arguments: argparse.Namespace, folder: Path) -> list[Data]:
    _apart(_save_minilm, folder)
    timers = [
        lambda: _start(folder, OURS)[0],
        lambda: _start(folder, ONNX_RUNTIME, arguments.threads)[0],
    ]
    _paired("", "", timers, 1)  # fills the cache
    return [_paired("MiniLM's first result", "ONNX Runtime", timers, arguments.rounds)]


def layers(rows: int, width: int, count: int, are_bound: bool) -> str:
    """Linear layers as PyTorch writes them: each multiplies by a transposed weight."""
    lines = [f"!w = tensor<{width}x{width}xf32>", f"!x = tensor<{rows}x{width}xf32>"]
    arguments = "" if are_bound else "".join(f", %w{n}: !w" for n in range(count))
    lines += [f"func.func @main(%x0: !x{arguments}) -> !x {{", "%e = tensor.empty() : !w"]
    lines += ["%zero = arith.constant dense<0.0> : !x"]
    for n in range(count):
        if are_bound:
            lines += [f'%w{n} = flow.tensor.constant #flow.parameter.named<"w{n}"> : !w']
        lines += [f"%t{n} = linalg.transpose ins(%w{n} : !w) outs(%e : !w) permutation = [1, 0]"]
        lines += [f"%x{n + 1} = linalg.matmul ins(%x{n}, %t{n} : !x, !w) outs(%zero : !x) -> !x"]
    return "\n".join([*lines, f"return %x{count} : !x", "}"])


def _values(rows: int, width: int, count: int) -> tuple[Any, dict[str, Any], Any]:
    """An input, the weights, and the result in float64."""
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    weights = {f"w{n}": normal((width, width)) / np.float32(width**0.5) for n in range(count)}
    expected = x = normal((rows, width))
    for w in weights.values():
        expected = expected @ w.T.astype(np.float64)
    return x, weights, expected


def _save_large(folder: Path, count: int) -> None:
    from safetensors.numpy import save_file

    x, weights, expected = _values(32, WIDTH, count)
    (folder / "model.mlir").write_text(layers(32, WIDTH, count, are_bound=True))
    save_file(weights, folder / "model.safetensors")
    np.save(folder / "inputs.npy", [x])
    np.save(folder / "expected.npy", expected)


def memory(arguments: argparse.Namespace, folder: Path) -> list[Data]:
    _apart(_save_large, folder, max(1, round(arguments.megabytes * 1e6 / (4 * WIDTH**2))))
    size, starts = (folder / "model.safetensors").stat().st_size, {"cold": [], "warm": []}
    for _ in range(arguments.rounds):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        for samples in starts.values():
            samples.append(_start(folder, OURS))
    return [
        {
            "what": f"Peak memory of a {name} start, of {median(s for s, _ in samples):.2f} s",
            "against": "Its weights",
            "unit": "MB",
            "ours": [peak for _, peak in samples],
            "other": [size],
            "ratios": [peak / size for _, peak in samples],
        }
        for name, samples in starts.items()
    ]


def calls(arguments: argparse.Namespace, folder: Path) -> list[Data]:
    import tilewright

    os.environ["TILEWRIGHT_CACHE_DIR"], found = str(folder / "cache"), []
    for case in CALLS:
        x, weights, expected = _values(*case)
        bound = tilewright.compile(layers(*case, are_bound=True), parameters=weights)["main"]
        free = tilewright.compile(layers(*case, are_bound=False))["main"]
        both = [partial(bound, x), partial(free, x, *weights.values())]
        if not max(relative_error(call(), expected) for call in both) <= TOLERANCE:
            raise Unfit("wrong result")
        what = "A call of {2} layers of {1} x {1} on {0} rows".format(*case)
        timers = [partial(time_slice, call) for call in both]
        found.append(_paired(what, "Weights as arguments", timers, arguments.rounds))
    return found


ROWS = {"minilm": minilm, "memory": memory, "calls": calls}  # the last makes this process large


def markdown(data: Data) -> str:
    def amount(row: Data, side: str) -> str:
        factor = {"ms": 1e3, "MB": 1e-6}[row["unit"]]
        return f"{turns.figure(factor * median(row[side]))} {row['unit']}"

    lines = [
        [x["what"], amount(x, "ours"), x["against"], amount(x, "other"), turns.spread(x["ratios"])]
        for x in data["rows"]
    ]
    header = ["What", "Tilewright", "Against", "Its figure", "Ours over that"]
    return "\n\n".join([turns.heading(data), turns.table(header, lines), *data["faults"]])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=int, default=500, help="of the large model")
    arguments, rows, faults = turns.parse_arguments(parser, list(ROWS), rounds=9), [], []
    for name in (name for name in ROWS if name in arguments.rows):
        print(f"{name}: measuring", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            try:
                rows += ROWS[name](arguments, Path(folder))
            except Unfit as reason:
                faults.append(f"{name}: {reason}")
    data = turns.setting(arguments, ["onnxruntime"]) | {"rows": rows, "faults": faults}
    turns.show(data, markdown, arguments.json)
    return int(bool(faults))


if __name__ == "__main__":
    turns.run(main)
