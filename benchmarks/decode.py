"""Measure generation with a saved language model beside llama.cpp, in paired rounds.

A row is a type of weights: f32, bf16, int8 (beside Q8_0) or int4 (beside Q4_0). The measures are:

short   decoding, with 32 tokens in the cache
long    decoding, with 2,048
prompt  a prompt of 128 tokens
start   the first token of examples/generate.py in a new process, with warm caches
memory  the peak memory of that example, on a question and on a prompt of 2,048 tokens

Each engine's logits are first checked against eager PyTorch's. llama.cpp runs with or without flash
attention, whichever is faster. The floor is the time to read our weights and the filled cache.
"""

import argparse
import sys
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

import numpy as np
from comparison.machine import Machine
from comparison.processes import Process
from comparison.worker import Settings, Unfit
from decoding import engines, starts
from decoding.engines import Engine
from decoding.files import CONTEXT, LLAMA_TYPES, Files, add_options
from end_to_end import turns
from end_to_end.networks import TOLERANCE
from end_to_end.turns import Data

POSITIONS = {"short": 32, "long": 2048, "prompt": None}
MEASURES = (*POSITIONS, "start", "memory")
# llama.cpp is checked against the f32 weights, and rounds its activations and its cache too.
LLAMA_TOLERANCES = {"f32": 1e-2, "bf16": 5e-2, "int8": 0.3, "int4": 0.8}


def paired(timers: Data, rounds: int) -> Data:
    samples = turns.take_turns(timers, rounds)
    for name, each in samples.items():
        if each.fault:
            raise Unfit(f"{name}: {each.fault}")
    return {name: each.seconds for name, each in samples.items()}


def speeds(files: Files, measures: list[str], arguments: argparse.Namespace) -> Data:
    threads, tokens, expected, found = arguments.threads, files.tokens(), files.expected(), {}
    ways = {
        "ours": (engines.ours, files.folder, expected, TOLERANCE),
        "llama": (
            *(engines.llama, files.gguf()),
            *(files.whole.expected(), LLAMA_TOLERANCES[files.weights]),
        ),
    }
    with ExitStack() as stack:
        processes = {name: stack.enter_context(closing(Process(threads))) for name in ways}
        errors, machine = {}, stack.enter_context(closing(Process(threads)))
        for name, (load, path, wanted, tolerance) in ways.items():
            try:
                processes[name].ask(Engine, load, path, threads, tokens)
                errors[name] = processes[name].ask(Engine.check, wanted["logits"], tolerance)
            except Unfit as reason:
                raise Unfit(f"{name}: {reason}") from None
        machine.ask(Machine, Settings(threads, None))
        for measure in measures:
            position = POSITIONS[measure]
            forms = {name: x.ask(Engine.prepare, position) for name, x in processes.items()}
            timers = {name: partial(x.ask, Engine.slice) for name, x in processes.items()}
            if position is not None:
                size = model_bytes(files, position)
                machine.ask(Machine.prepare, 0, np.dtype(np.float32), size)
                timers["floor"] = partial(machine.ask, Machine.floor)
            facts = {"llama_form": forms["llama"], "errors": errors}
            found[measure] = paired(timers, arguments.rounds) | facts
    return found


def model_bytes(files: Files, cached: int) -> int:
    """Of the weights, and of that many tokens in the cache."""
    each = int(files.expected()["cache_bytes_per_token"])
    return files.safetensors.stat().st_size + cached * each


def measure_row(files: Files, arguments: argparse.Namespace) -> Data:
    wanted, threads = arguments.measure or MEASURES, arguments.threads
    row = {"weights": files.weights, "bytes": files.safetensors.stat().st_size}
    row["llama_bytes"] = files.gguf().stat().st_size
    if timed := [measure for measure in POSITIONS if measure in wanted]:
        row |= speeds(files, timed, arguments)
    if "start" in wanted:
        row["start"] = paired(starts.first_token_timers(files, threads), arguments.rounds)
    if "memory" in wanted:
        peaks = starts.peak_bytes(files, threads, POSITIONS["long"])
        row["memory"] = peaks | {"model": model_bytes(files, CONTEXT)}
    return row


def _over(upper: list[float], lower: list[float]) -> list[float]:
    return [a / b for a, b in zip(upper, lower)]


def _speed_cells(found: Data) -> list[str]:
    rates = (turns.figure(1 / median(found[name])) for name in ("ours", "llama"))
    share = f"{median(_over(found['floor'], found['ours'])):.0%}" if "floor" in found else ""
    return [*rates, turns.spread(_over(found["llama"], found["ours"])), share, found["llama_form"]]


def _start_cells(found: Data) -> list[str]:
    limits = [2 * llama + python for llama, python in zip(found["llama"], found["python"])]
    times = (found["ours"], found["llama"], found["binding"], found["python"], limits)
    cells = [turns.figure(1e3 * median(each)) for each in times]
    return [*cells, turns.spread(_over(found["ours"], limits))]


def _memory_cells(found: Data) -> list[str]:
    limit = 1.5 * found["model"] + found["idle"]
    sizes = (found["short"], found["long"], found["model"], found["idle"], limit)
    shares = (f"**{found[length] / limit:.2f}**" for length in ("short", "long"))
    return [*(turns.figure(size / 1e6) for size in sizes), ", ".join(shares)]


_SPEED = ["Tilewright", "llama.cpp", "Ratio", "Share of floor", "llama.cpp's form"], _speed_cells
_TABLES = {
    "short": (f"Tokens a second, with {POSITIONS['short']} in the cache.", *_SPEED),
    "long": (f"Tokens a second, with {POSITIONS['long']} in the cache.", *_SPEED),
    "prompt": (f"Tokens a second, in a prompt of {engines.PROMPT}.", *_SPEED),
    "start": (
        "Milliseconds to our first token, and for the others' whole processes. "
        "The limit is twice native llama.cpp's, plus Python's.",
        ["Tilewright", "llama.cpp", "llama-cpp-python", "Python", "Limit", "Ours over the limit"],
        _start_cells,
    ),
    "memory": (
        "Peak MB. The limit is 1.5 times the weights and the cache, plus an idle import.",
        [
            "A question",
            "A long prompt",
            "Weights and cache",
            "Idle import",
            "Limit",
            "Ours over the limit",
        ],
        _memory_cells,
    ),
}


def markdown(data: Data) -> str:
    def title(row: Data) -> str:
        return f"{row['weights']}, {LLAMA_TYPES[row['weights']]}"

    parts = [f"{data['model']}. {turns.heading(data)}"]
    sizes = [
        [title(x), *(f"{x[k] / 1e6:.0f}" for k in ("bytes", "llama_bytes"))] for x in data["rows"]
    ]
    parts += ["MB of weights.", turns.table(["Weights", "Tilewright", "llama.cpp"], sizes)]
    for measure, (caption, header, cells) in _TABLES.items():
        if lines := [[title(row), *cells(row[measure])] for row in data["rows"] if measure in row]:
            parts += [caption, turns.table(["Weights", *header], lines)]
    return "\n\n".join([*parts, *data["faults"]])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--measure", action="append", choices=MEASURES, help="may repeat")
    add_options(parser)
    arguments, rows, faults = turns.parse_arguments(parser, list(LLAMA_TYPES), rounds=9), [], []
    for weights in arguments.rows:
        print(f"{weights}: measuring", file=sys.stderr)
        try:
            rows.append(measure_row(Files(arguments.cache, arguments.model, weights), arguments))
        except Unfit as reason:
            faults.append(f"{weights}: {reason}")
    data = turns.setting(arguments, ["llama-cpp-python"])
    data |= {"model": arguments.model, "rows": rows, "faults": faults}
    turns.show(data, markdown, arguments.json)
    return int(bool(faults))


if __name__ == "__main__":
    turns.run(main)
