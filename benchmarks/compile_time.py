"""Measure how long whole models take to compile with an empty cache, beside another checkout.

Each model's MLIR is what `torch.compile` saves, and both checkouts read the same file. A time runs
from `tilewright.compile` until the function can be called, in a new process. It is taken twice: as
that process's first work, and after it has compiled a function with no kernels, which loads the
compiler's modules and builds the thread pool.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from end_to_end import turns
from end_to_end.turns import Data

OURS = Path(__file__).resolve().parent.parent
MODELS = {  # a class of transformers, its configuration's, and what differs from the defaults
    "mobilenet-v2": ("MobileNetV2Model", "MobileNetV2Config", {}),
    "resnet-50": ("ResNetForImageClassification", "ResNetConfig", {"num_labels": 1000}),
    "minilm": (
        "BertModel",
        "BertConfig",
        {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    ),
}
STARTS = {"loaded": "Compiler loaded", "cold": "With imports"}
TIMED = """
import sys, time
import numpy, tilewright
if sys.argv[2] == "loaded":
    tilewright.compile("func.func @f(%x: f32) -> f32 {\\n return %x : f32 }")["f"]
start = time.perf_counter()
tilewright.compile(sys.argv[1])["main"]
print(time.perf_counter() - start)
"""


def model_and_inputs(name: str) -> tuple:
    """The weights are arguments, so random ones give the same program as trained ones."""
    import torch
    import transformers

    kind, configuration, settings = MODELS[name]
    model = getattr(transformers, kind)(getattr(transformers, configuration)(**settings)).eval()
    tokens = torch.randint(1000, 20000, (1, 128))
    text = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return model, text if "Bert" in kind else {"pixel_values": torch.randn(1, 3, 224, 224)}


def saved_mlir(name: str, folder: Path) -> Path:
    import torch

    model, inputs = model_and_inputs(name)
    options = {"save_mlir": folder / name, "threads": 1}
    with torch.no_grad():
        torch.compile(model, backend="tilewright", fullgraph=True, options=options)(**inputs)
    (file,) = (folder / name).glob("*.mlir")
    return file


def cold_seconds(script: str, checkout: Path, *arguments: str | Path) -> float:
    """The time that a script prints, in a new process with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        path = os.pathsep.join(map(str, (checkout / "src", OURS / "benchmarks")))
        environment = os.environ | {"TILEWRIGHT_CACHE_DIR": cache, "PYTHONPATH": path}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-c", script, *arguments]
        return float(subprocess.check_output(command, env=environment))


def measure(name: str, file: Path, start: str, arguments: argparse.Namespace) -> Data:
    checkouts = {"ours": OURS, "baseline": arguments.baseline}
    timers = {
        who: partial(cold_seconds, TIMED, path, file, start) for who, path in checkouts.items()
    }
    turns.take_turns(timers, 1)  # which writes the bytecode
    samples = turns.take_turns(timers, arguments.rounds)
    times = {who: each.seconds for who, each in samples.items()}
    ratios = turns.ratios(samples["baseline"], samples["ours"])
    return {"name": name, "start": start, "seconds": times, "ratios": ratios}


def markdown(data: Data) -> str:
    def cells(row: Data) -> list[str]:
        times = (turns.figure(median(each)) for each in row["seconds"].values())
        return [row["name"], STARTS[row["start"]], *times, turns.spread(row["ratios"])]

    header = ["Model", "Start", "Seconds", "Baseline", "Ratio"]
    return f"{turns.heading(data)}\n\n{turns.table(header, map(cells, data['rows']))}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, required=True, help="another checkout")
    arguments = turns.parse_arguments(parser, list(MODELS), rounds=7)
    with tempfile.TemporaryDirectory() as folder:
        files = {name: saved_mlir(name, Path(folder)) for name in arguments.rows}
        rows = [measure(*pair, start, arguments) for pair in files.items() for start in STARTS]
    turns.show(turns.setting(arguments, ("llvmlite",)) | {"rows": rows}, markdown, arguments.json)
    return 0


if __name__ == "__main__":
    turns.run(main)
