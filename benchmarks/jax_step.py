"""Measure a JAX transformer's training step, with its gradients and AdamW, beside XLA.

Each engine has a process of its own, which is stopped while another runs. Every result of our first
step is checked against XLA's before anything is timed. XLA runs with and without donated buffers.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median

from comparison.processes import Process
from comparison.worker import Unfit, relative_error
from end_to_end import turns
from end_to_end.training import Trainer
from end_to_end.turns import Data

OURS, PEERS = "Tilewright", ("XLA", "XLA, donating")
TOLERANCE = 1e-4
ROWS = {  # layers, width, heads, vocabulary, batch, tokens
    "tiny": (2, 64, 4, 256, 8, 32),
    "small": (4, 128, 4, 1024, 8, 128),
    "medium": (4, 384, 6, 4096, 4, 256),
}


def measure(name: str, arguments: argparse.Namespace) -> Data:
    with ExitStack() as stack:
        empty = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        requests = {OURS: (Trainer.tilewright, arguments.threads, arguments.chip, empty)}
        requests |= {peer: (Trainer.xla, "donating" in peer) for peer in PEERS}
        timers, waits, results = {}, {}, {}
        for engine, request in requests.items():
            print(f"{name}: preparing {engine}", file=sys.stderr)
            process = stack.enter_context(closing(Process(arguments.threads)))
            process.ask(Trainer, ROWS[name])
            waits[engine] = process.ask(*request)
            results[engine] = process.ask(Trainer.first_results)
            timers[engine] = partial(process.ask, Trainer.slice)
        errors = list(map(relative_error, results[OURS], results[PEERS[0]]))
        if wrong := [error for error in errors if not error <= TOLERANCE]:
            raise Unfit(f"wrong result: relative error {wrong[0]:.1e}")
        samples = turns.take_turns(timers, arguments.rounds)
    if faults := [f"{engine}: {each.fault}" for engine, each in samples.items() if each.fault]:
        raise Unfit("; ".join(faults))
    ratios = min((turns.ratios(samples[peer], samples[OURS]) for peer in PEERS), key=median)
    engines = {x: asdict(samples[x]) | {"compile_seconds": waits[x]} for x in requests}
    return {"name": name, "error": max(errors), "ratios": ratios, "engines": engines}


def markdown(data: Data) -> str:
    rows = []
    for row in data["rows"]:
        times = [turns.figure(1e3 * median(each["seconds"])) for each in row["engines"].values()]
        waits = [turns.figure(row["engines"][x]["compile_seconds"]) for x in (OURS, PEERS[0])]
        rows.append(
            [row["name"], *times, turns.spread(row["ratios"]), *waits, f"{row['error']:.0e}"]
        )
    header = ["Model", OURS, *PEERS, "Ratio", "Our compile, s", "XLA's, s", "Error"]
    caption = "Median ms for a step. The ratio is our speed over the faster XLA's, and its range."
    return "\n\n".join([turns.heading(data), caption, turns.table(header, rows)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip", help="the LLVM CPU that Tilewright compiles for")
    arguments = turns.parse_arguments(parser, list(ROWS), rounds=15)
    try:
        rows = [measure(name, arguments) for name in arguments.rows]
    except Unfit as reason:
        sys.exit(f"cannot measure: {reason}")
    data = turns.setting(arguments, ["jax"]) | {"chip": arguments.chip, "rows": rows}
    turns.show(data, markdown, arguments.json)
    return 0


if __name__ == "__main__":
    turns.run(main)
