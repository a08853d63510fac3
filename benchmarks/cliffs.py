"""Measure, on one thread, kinds of op that a compiler for matrix products tends to leave slow.

Each row runs beside NumPy and PyTorch. Every result is first checked against NumPy's in double
precision, and the engines then take turns, each in a process of its own.
"""

import argparse
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from statistics import median

from comparison.engines import OURS, TITLES
from comparison.processes import Process
from comparison.worker import Unfit
from end_to_end import turns
from end_to_end.cliff_rows import ROWS, Engine
from end_to_end.turns import Data, Samples

ENGINES = (OURS, "numpy", "torch")


def measure(name: str, processes: dict[str, Process], rounds: int) -> Data:
    print(f"{name}: measuring", file=sys.stderr)
    timers, failed = {}, {}
    for engine, process in processes.items():
        try:
            process.ask(Engine.prepare, name)
            timers[engine] = partial(process.ask, Engine.slice)
        except Unfit as reason:
            failed[engine] = Samples(fault=str(reason))
    samples = turns.take_turns(timers, rounds) | failed
    against = {peer: turns.ratios(samples[peer], samples[OURS]) for peer in ENGINES[1:]}
    best = min(filter(against.get, against), key=lambda peer: median(against[peer]), default=None)
    engines = {engine: asdict(samples[engine]) for engine in ENGINES}
    return {"name": name, "best_peer": best, "ratios": against.get(best, []), "engines": engines}


def markdown(data: Data) -> str:
    def cells(row: Data) -> list[str]:
        times = (entry["seconds"] for entry in row["engines"].values())
        shown = (turns.figure(1e3 * median(each)) if each else "none" for each in times)
        return [row["name"], *shown, turns.spread(row["ratios"]), TITLES.get(row["best_peer"], "")]

    header = ["Row", *map(TITLES.get, ENGINES), "Ratio", "Best peer"]
    parts = [
        turns.heading(data),
        "Median ms for a call. The ratio is our speed over the best peer's, and its range.",
        turns.table(header, map(cells, data["rows"])),
        "\n".join(
            f"- {row['name']}, {TITLES[engine]}: {entry['fault']}"
            for row in data["rows"]
            for engine, entry in row["engines"].items()
            if entry["fault"]
        ),
    ]
    return "\n\n".join(filter(None, parts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip", help="the LLVM CPU that Tilewright compiles for")
    arguments = turns.parse_arguments(parser, list(ROWS), rounds=9, threads=1)
    with ExitStack() as stack:
        processes = {engine: stack.enter_context(closing(Process(1))) for engine in ENGINES}
        for engine, process in processes.items():
            process.ask(Engine, engine, arguments.chip)
        rows = [measure(name, processes, arguments.rounds) for name in arguments.rows]
    data = turns.setting(arguments, ("numpy", "torch")) | {"chip": arguments.chip, "rows": rows}
    turns.show(data, markdown, arguments.json)
    return int(any(row["engines"][OURS]["fault"] for row in rows))


if __name__ == "__main__":
    turns.run(main)
