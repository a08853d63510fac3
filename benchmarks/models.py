"""Measure whole models under torch.compile beside eager PyTorch, Inductor and ONNX Runtime.

Text models get 128 tokens, and ResNet one image. Each engine has a process of its own, which is
stopped while another runs, and its result is checked against eager PyTorch's before it is timed.
A compile time runs from `torch.compile` to the first result, in a new process with an empty cache.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median

import platformdirs
from comparison.processes import Process
from comparison.worker import Unfit
from end_to_end import turns
from end_to_end.networks import NETWORKS, Network, Original, Runner
from end_to_end.turns import Data, Samples

OURS = "tilewright"
TITLES = {
    OURS: "Tilewright",
    "eager": "eager PyTorch",
    "inductor": "Inductor",
    "onnxruntime": "ONNX Runtime",
    "inductor-frozen": "Inductor, frozen weights",
}
DEFAULT_PEERS = ("eager", "inductor", "onnxruntime")


def prepare(
    engine: str, process: Process, original: Process, cache: Path, arguments: argparse.Namespace
) -> float | None:
    """The compile time, for the engines that have one."""
    if engine == "eager":
        return process.ask(Runner.eager)
    if engine == "onnxruntime":
        return process.ask(Runner.onnxruntime, original.ask(Original.onnx_file, arguments.cache))
    if engine == OURS:
        options = {"threads": arguments.threads, "chip": arguments.chip}
        return process.ask(Runner.compiled, OURS, options, cache)
    return process.ask(Runner.compiled, "inductor", {"freezing": engine != "inductor"}, cache)


def measure(name: str, network: Network, engines: list[str], arguments: argparse.Namespace) -> Data:
    timers, failed, facts = {}, {}, {engine: {"compile_seconds": None} for engine in engines}
    with ExitStack() as stack:
        empty = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        original = stack.enter_context(closing(Process(arguments.threads)))
        original.ask(Original, network)
        expected = original.ask(Original.expected)
        for engine in engines:
            print(f"{name}: preparing {TITLES[engine]}", file=sys.stderr)
            process = stack.enter_context(closing(Process(arguments.threads)))
            cache = (arguments.cache if arguments.warm else empty) / engine
            try:
                process.ask(Runner, network, arguments.threads)
                seconds = prepare(engine, process, original, cache, arguments)
                error = process.ask(Runner.check, expected)
                facts[engine] = {"compile_seconds": seconds, "error": error}
                timers[engine] = partial(process.ask, Runner.slice)
            except Unfit as reason:
                failed[engine] = Samples(fault=str(reason))
        samples = turns.take_turns(timers, arguments.rounds) | failed
    against = {peer: turns.ratios(samples[peer], samples[OURS]) for peer in engines[1:]}
    best = min(filter(against.get, against), key=lambda peer: median(against[peer]), default=None)
    return {
        "name": name,
        "best_peer": best,
        "ratio": median(against[best]) if best else None,
        "ratios": against.get(best, []),
        "engines": {engine: asdict(samples[engine]) | facts[engine] for engine in engines},
    }


def markdown(data: Data) -> str:
    engines = list(data["rows"][0]["engines"])
    compilers = [engine for engine in engines if engine.startswith((OURS, "inductor"))]
    calls, compiles, faults = [], [], []
    for row in data["rows"]:
        entries = row["engines"]
        times = [entries[engine]["seconds"] for engine in engines]
        cells = [turns.figure(1e3 * median(seconds)) if seconds else "none" for seconds in times]
        best = TITLES.get(row["best_peer"], "")
        calls.append([row["name"], *cells, turns.spread(row["ratios"]), best])
        waits = [entries[engine]["compile_seconds"] for engine in compilers]
        compiles.append([row["name"], *(turns.figure(wait) if wait else "none" for wait in waits)])
        faults += [
            f"- {row['name']}, {TITLES[engine]}: {entry['fault']}"
            for engine, entry in entries.items()
            if entry["fault"]
        ]
    parts = [
        turns.heading(data),
        "Median ms for a call. The ratio is our speed over the best peer's, and its range.",
        turns.table(["Model", *map(TITLES.get, engines), "Ratio", "Best peer"], calls),
        f"Seconds to the first result, with {'kept' if data['warm'] else 'empty'} caches.",
        turns.table(["Model", *map(TITLES.get, compilers)], compiles),
        "\n".join(faults),
    ]
    return "\n\n".join(filter(None, parts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer",
        action="append",
        choices=list(TITLES)[1:],
        help=f"may repeat; default {', '.join(DEFAULT_PEERS)}",
    )
    parser.add_argument("--chip", help="the LLVM CPU that Tilewright compiles for")
    parser.add_argument(
        "--cache",
        type=lambda text: Path(text).resolve(),
        default=platformdirs.user_cache_path("tilewright-benchmarks"),
        help="the folder that keeps the ONNX files; default %(default)s",
    )
    parser.add_argument("--warm", action="store_true", help="keep compiled code in that folder too")
    arguments = turns.parse_arguments(parser, list(NETWORKS), rounds=15)
    engines = list(dict.fromkeys((OURS, *(arguments.peer or DEFAULT_PEERS))))
    try:
        rows = [measure(name, NETWORKS[name], engines, arguments) for name in arguments.rows]
    except Unfit as reason:
        sys.exit(f"cannot load a model: {reason}")
    data = turns.setting(arguments, ("torch", "transformers", "onnxruntime"))
    data |= {"chip": arguments.chip, "warm": arguments.warm, "rows": rows}
    turns.show(data, markdown, arguments.json)
    return int(any(row["engines"][OURS]["fault"] for row in rows))


if __name__ == "__main__":
    turns.run(main)
