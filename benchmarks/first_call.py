"""Measure our share of a model's first call under torch.compile, beside another checkout's.

A call is timed in a new process with an empty cache, from `torch.compile` to the first result.
PyTorch's own share is what the backend `aot_eager` takes in the same round, and ours is the rest.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median

from compile_time import MODELS, OURS, cold_seconds
from end_to_end import turns
from end_to_end.turns import Data

TIMED = """
import sys, time, torch, torch._dynamo
from compile_time import model_and_inputs
model, inputs = model_and_inputs(sys.argv[1])
start = time.perf_counter()
with torch.no_grad():
    torch.compile(model, backend=sys.argv[2], fullgraph=True)(**inputs)
print(time.perf_counter() - start)
"""


def measure(name: str, arguments: argparse.Namespace) -> Data:
    timers = {
        "aot_eager": partial(cold_seconds, TIMED, OURS, name, "aot_eager"),
        "ours": partial(cold_seconds, TIMED, OURS, name, "tilewright"),
        "baseline": partial(cold_seconds, TIMED, arguments.baseline, name, "tilewright"),
    }
    turns.take_turns(timers, 1)  # which writes the bytecode
    times = {who: each.seconds for who, each in turns.take_turns(timers, arguments.rounds).items()}
    shares = [(ours - own) / (theirs - own) for own, ours, theirs in zip(*times.values())]
    return {"name": name, "seconds": times, "shares": shares}


def markdown(data: Data) -> str:
    def cells(row: Data) -> list[str]:
        times = (turns.figure(median(each)) for each in row["seconds"].values())
        return [row["name"], *times, turns.spread(row["shares"])]

    header = ["Model", "aot_eager, s", "Tilewright, s", "Baseline, s", "Our share over its"]
    return f"{turns.heading(data)}\n\n{turns.table(header, map(cells, data['rows']))}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, required=True, help="another checkout")
    arguments = turns.parse_arguments(parser, list(MODELS), rounds=5)
    rows = [measure(name, arguments) for name in arguments.rows]
    turns.show(turns.setting(arguments, ("torch",)) | {"rows": rows}, markdown, arguments.json)
    return 0


if __name__ == "__main__":
    turns.run(main)
