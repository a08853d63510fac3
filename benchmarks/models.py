"""Measure whole models, from their ONNX files and under torch.compile, beside other engines.

Each engine has a process of its own, which is stopped while another runs, and its result is checked
against eager PyTorch's before it is timed. Tilewright, ONNX Runtime and OpenVINO read one file.
A model's floor is the time for its multiply-adds at the FMA peak, or for reading its weights if
that is longer. Both limits are measured in every round.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import platformdirs
from comparison.machine import Machine
from comparison.processes import Process
from comparison.worker import Settings, Unfit
from end_to_end import turns
from end_to_end.networks import DEFAULT_NETWORKS, NETWORKS, Export, Network, Original
from end_to_end.runners import Runner
from end_to_end.turns import Data, Samples

FROM_ONNX, UNDER_TORCH, BASELINE, FLOOR = "tilewright", "tilewright-torch", "baseline", "floor"
OURS = {FROM_ONNX: "Tilewright, ONNX", UNDER_TORCH: "Tilewright, torch.compile"}
PEERS = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "eager": "eager PyTorch",
    "inductor": "Inductor",
    "inductor-frozen": "Inductor, frozen weights",
}
TITLES = OURS | PEERS | {BASELINE: "Baseline, ONNX", FLOOR: "Floor"}
DEFAULT_PEERS = ("onnxruntime", "openvino")
READ_ONNX = (FROM_ONNX, BASELINE, "onnxruntime", "openvino")


def exported(network: Network, arguments: argparse.Namespace) -> Export:
    folder = network.folder(arguments.cache)
    if not folder.exists():
        print(f"{network.name}: exporting", file=sys.stderr)
        with closing(Process(arguments.threads)) as original:
            original.ask(Original, network)
            original.ask(Original.export, folder)
    return Export.read(folder)


def prepare(engine: str, process: Process, file: Path, chip: str | None) -> float:
    """The seconds to the first result."""
    match engine:
        case "tilewright" | "baseline":
            return process.ask(Runner.tilewright, file, chip)
        case "tilewright-torch":
            return process.ask(Runner.compiled, "tilewright", {"chip": chip} if chip else {})
        case "onnxruntime":
            return process.ask(Runner.onnxruntime, file)
        case "openvino":
            return process.ask(Runner.openvino, file)
        case "eager":
            return process.ask(Runner.eager)
    return process.ask(Runner.compiled, "inductor", {"freezing": engine == "inductor-frozen"})


def measure(network: Network, engines: list[str], arguments: argparse.Namespace) -> Data:
    export, threads = exported(network, arguments), arguments.threads
    if network.quantised:
        engines = [engine for engine in engines if engine in READ_ONNX]
    timers, failed, facts = {}, {}, {}
    with ExitStack() as stack:
        empty = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        for engine in engines:
            print(f"{network.name}: preparing {TITLES[engine]}", file=sys.stderr)
            variables = {"PYTHONPATH": f"{arguments.baseline}/src"} if engine == BASELINE else {}
            process = stack.enter_context(closing(Process(threads, variables)))
            cache = (arguments.cache if arguments.warm else empty) / engine
            try:
                process.ask(Runner, network, threads, cache)
                seconds = prepare(engine, process, export.file, arguments.chip)
                error = process.ask(Runner.check, export.expected, export.tolerance)
                facts[engine] = {"first_seconds": seconds, "error": error}
                timers[engine] = partial(process.ask, Runner.slice)
            except Unfit as reason:
                failed[engine] = Samples(fault=str(reason))
        machine = stack.enter_context(closing(Process(threads)))
        machine.ask(Machine, Settings(threads, arguments.chip))
        dtype = np.dtype(np.int8 if network.quantised else np.float32)
        machine.ask(Machine.prepare, export.flops, dtype, export.weight_bytes)
        timers[FLOOR] = partial(machine.ask, Machine.floor)
        samples = turns.take_turns(timers, arguments.rounds) | failed
    return {
        "name": network.name,
        "flops": export.flops,
        "weight_bytes": export.weight_bytes,
        "engines": {name: asdict(each) | facts.get(name, {}) for name, each in samples.items()},
        "ours": {name: standing(name, samples) for name in engines if name in OURS},
    }


def standing(ours: str, samples: dict[str, Samples]) -> Data:
    """Our speed in each round, over the floor's, and over the peer's that we do worst against."""
    against = {name: turns.ratios(each, samples[ours]) for name, each in samples.items()}
    peers = [name for name in against if name not in (*OURS, FLOOR) and against[name]]
    best = min(peers, key=lambda peer: median(against[peer]), default=None)
    return {"best_peer": best, "ratios": against.get(best, []), "shares": against[FLOOR]}


def markdown(data: Data) -> str:
    engines, rows = data["engines"], data["rows"]
    ours = [engine for engine in engines if engine in OURS]

    def calls(row: Data) -> list[str]:
        times = (row["engines"].get(engine, {}).get("seconds") for engine in (*engines, FLOOR))
        cells = [turns.figure(1e3 * median(each)) if each else "none" for each in times]
        shares = row["ours"][FROM_ONNX]["shares"]
        ratios = (turns.spread(row["ours"].get(engine, {}).get("ratios", [])) for engine in ours)
        best = TITLES.get(row["ours"][FROM_ONNX]["best_peer"], "")
        return [row["name"], *cells, f"{median(shares):.0%}" if shares else "", *ratios, best]

    def starts(row: Data) -> list[str]:
        waits = (row["engines"].get(engine, {}).get("first_seconds") for engine in engines)
        return [row["name"], *(turns.figure(wait) if wait else "none" for wait in waits)]

    def mean(engine: str) -> str:
        found = [median(x) for row in rows if (x := row["ours"].get(engine, {}).get("ratios"))]
        if not found:
            return ""
        figure = f"**{geometric_mean(found):.2f}**"
        return (
            f"{OURS[engine]}: the geometric mean of {len(found)} of {len(rows)} rows is {figure}."
        )

    titles = [TITLES[engine] for engine in engines]
    ratios = [OURS[engine].replace("Tilewright", "Ratio") for engine in ours]
    header = ["Model", *titles, "Floor", "Share of floor", *ratios, "Best peer"]
    parts = [
        turns.heading(data),
        f"Median ms for a call, at batch {data['batch']} and with {data['tokens']} tokens of text. "
        "A ratio is our speed over the best peer's, and its range. The share is the ONNX file's.",
        turns.table(header, map(calls, rows)),
        "\n".join(filter(None, map(mean, ours))),
        f"Seconds to the first result, with {'kept' if data['warm'] else 'empty'} caches.",
        turns.table(["Model", *titles], map(starts, rows)),
        "\n".join(
            f"- {row['name']}, {TITLES[engine]}: {entry['fault']}"
            for row in rows
            for engine, entry in row["engines"].items()
            if entry["fault"]
        ),
    ]
    return "\n\n".join(filter(None, parts))


def parse_arguments() -> argparse.Namespace:
    def folder(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    add, usual = parser.add_argument, ", ".join(DEFAULT_PEERS)
    add("--peer", action="append", choices=PEERS, help=f"may repeat; default {usual}")
    add("--baseline", type=folder, help="another checkout, which replaces the default peers")
    add("--no-torch", action="store_true", help="leave out Tilewright under torch.compile")
    add("--batch", type=turns.positive, default=1)
    add("--tokens", type=turns.positive, default=128, help="of text; default %(default)s")
    add("--chip", help="the LLVM CPU that Tilewright compiles for")
    add(
        "--cache",
        type=folder,
        default=platformdirs.user_cache_path("tilewright-benchmarks"),
        help="the folder that keeps the ONNX files; default %(default)s",
    )
    add("--warm", action="store_true", help="keep compiled code in that folder too")
    add("--export-only", action="store_true", help="write the ONNX files, and print their paths")
    arguments = turns.parse_arguments(parser, list(NETWORKS), 15, DEFAULT_NETWORKS)
    if arguments.baseline and not (arguments.baseline / "src/tilewright").is_dir():
        parser.error(f"{arguments.baseline} is not a checkout of Tilewright")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    engines = [FROM_ONNX] if arguments.no_torch else list(OURS)
    if arguments.baseline:
        engines.append(BASELINE)
    engines += dict.fromkeys(arguments.peer or (() if arguments.baseline else DEFAULT_PEERS))
    networks = [NETWORKS[row].resized(arguments.batch, arguments.tokens) for row in arguments.rows]
    try:
        if arguments.export_only:
            print(*(exported(network, arguments).file for network in networks), sep="\n")
            return 0
        rows = [measure(network, engines, arguments) for network in networks]
    except Unfit as reason:
        sys.exit(f"cannot prepare a row: {reason}")
    data = turns.setting(arguments, ("torch", "transformers", "onnxruntime", "openvino"))
    data |= {name: getattr(arguments, name) for name in ("chip", "warm", "batch", "tokens")}
    turns.show(data | {"engines": engines, "rows": rows}, markdown, arguments.json)
    return int(any(row["engines"][name]["fault"] for row in rows for name in row["ours"]))


if __name__ == "__main__":
    turns.run(main)
