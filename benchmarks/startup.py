"""Measure what comes before and around the kernels, in paired rounds.

first-run  `tilewright run` on dynamic attention with an empty cache, against iree-compile alone
tiny-call  a call of a 4 x 4 matmul from Python, against ONNX Runtime's
text       parsing, verifying and printing 20,000 ops, against xDSL
scaling    compiling a program, against compiling one with a tenth of its ops
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from comparison.processes import Process
from comparison.rounds import Session
from comparison.rows import WORKLOADS, Row
from comparison.worker import Settings, Unfit
from end_to_end import programs, turns
from end_to_end.turns import Data, Samples

OURS, OTHER = "tilewright", "other"
TEXT_OPS = 20_000


def _command(words: list[Any]) -> float:
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "TILEWRIGHT_CACHE_DIR": cache}
        start = time.perf_counter()
        done = subprocess.run(words, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        raise Unfit(done.stderr.strip().partition("\n")[0][:300] or f"status {done.returncode}")
    return seconds


def _iree(source: Path) -> float:
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if (tool := shutil.which("iree-compile", path=places)) is None:
        raise Unfit("iree-base-compiler is not installed")
    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    flags += ["--iree-llvmcpu-target-cpu=host"]
    return _command([tool, source, *flags, "-o", source.with_suffix(".vmfb")])


def first_run(arguments: argparse.Namespace, with_peer: bool) -> dict[str, Samples]:
    """Both get one file, with the plain function alone, in the spelling that IREE takes."""
    text = (WORKLOADS / "attention.mlir").read_text()
    text = text[: text.index("\n}\n") + 3]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "attention.mlir")
        source.write_text(re.sub(r"attention \{(indexing_maps.*)\}", r"attention <\1>", text))
        inputs = ["--input=2x64x64xf32=0.5"] * 3 + ["--expected-output=2x64x64xf32=0.5"]
        timers = {OURS: partial(_command, [sys.executable, "-m", OURS, "run", source, *inputs])}
        timers |= {OTHER: partial(_iree, source)} if with_peer else {}
        turns.take_turns(timers, 1)  # Python's bytecode and the tools' files are then in memory
        return turns.take_turns(timers, arguments.rounds)


def tiny_call(arguments: argparse.Namespace, with_peer: bool) -> dict[str, Samples]:
    row = Row("tiny-call", "matmul.mlir", "matmul_f32", "matmul", ((4, 4), (4, 4)))
    with Session(Settings(arguments.threads, None), ["onnxruntime"] * with_peer) as session:
        entries = session.compare(row, arguments.rounds).entries.values()
    return {name: Samples(e.seconds, e.fault) for name, e in zip((OURS, OTHER), entries)}


def _in_processes(
    arguments: argparse.Namespace, worker: Any, jobs: dict[str, tuple[Any, ...]]
) -> dict[str, Samples]:
    timers, failed = {}, {}
    with ExitStack() as stack:
        for name, job in jobs.items():
            process = stack.enter_context(closing(Process(arguments.threads)))
            try:
                process.ask(worker, *job)
                timers[name] = partial(process.ask, worker.once)
            except Unfit as reason:
                failed[name] = Samples(fault=str(reason))
        return turns.take_turns(timers, arguments.rounds) | failed


def text(arguments: argparse.Namespace, with_peer: bool) -> dict[str, Samples]:
    program = programs.arithmetic(TEXT_OPS)
    jobs = {OURS: (OURS, program)} | ({OTHER: ("xdsl", program)} if with_peer else {})
    return _in_processes(arguments, programs.Reader, jobs)


def scaling(arguments: argparse.Namespace, with_peer: bool) -> dict[str, Samples]:
    small, large = programs.network(arguments.ops), programs.network(10 * arguments.ops)
    return _in_processes(arguments, programs.Compiler, {OURS: (small,), OTHER: (large,)})


@dataclass(frozen=True)
class Comparison:
    measure: Callable[[argparse.Namespace, bool], dict[str, Samples]]
    peer: str | None
    unit: str


ROWS = {
    "first-run": Comparison(first_run, "iree-base-compiler", "s"),
    "tiny-call": Comparison(tiny_call, "onnxruntime", "µs"),
    "text": Comparison(text, "xdsl", "s"),
    "scaling": Comparison(scaling, None, "s"),
}
PEERS = [row.peer for row in ROWS.values() if row.peer]


def markdown(data: Data) -> str:
    lines, faults = [], []
    for row in data["rows"]:
        unit, cells = ROWS[row["name"]].unit, []
        for name in (OURS, OTHER):
            seconds, factor = row[name]["seconds"], 1e6 if unit == "µs" else 1
            cells.append(f"{turns.figure(factor * median(seconds))} {unit}" if seconds else "none")
            if fault := row[name]["fault"]:
                faults.append(
                    f"- {row['name']}, {OURS if name == OURS else row['against']}: {fault}"
                )
        lines.append([row["name"], cells[0], row["against"], cells[1], turns.spread(row["ratios"])])
    parts = [
        turns.heading(data),
        "Times are medians. The ratio is the second time over the first, with its range.",
        turns.table(["Row", "Tilewright", "Against", "Its time", "Ratio"], lines),
        "\n".join(faults),
    ]
    return "\n\n".join(filter(None, parts))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peer", action="append", choices=PEERS, help="default all; may repeat")
    parser.add_argument("--ops", type=int, default=100, help="in the smaller program of `scaling`")
    arguments = turns.parse_arguments(parser, list(ROWS), rounds=7)
    if arguments.ops < 1 or arguments.ops % programs.OPS_IN_LAYER:
        parser.error(f"--ops must be a positive multiple of {programs.OPS_IN_LAYER}")
    rows = []
    for name in arguments.rows:
        print(f"{name}: measuring", file=sys.stderr)
        row = ROWS[name]
        samples = {OTHER: Samples()} | row.measure(arguments, row.peer in (arguments.peer or PEERS))
        ratios = turns.ratios(samples[OTHER], samples[OURS])
        rows.append(
            {
                "name": name,
                "against": row.peer or f"{10 * arguments.ops} ops in place of {arguments.ops}",
                "ratio": median(ratios) if ratios else None,
                "ratios": ratios,
                **{side: asdict(entry) for side, entry in samples.items()},
            }
        )
    turns.show(turns.setting(arguments, PEERS) | {"rows": rows}, markdown, arguments.json)
    return int(any(row[OURS]["fault"] for row in rows))


if __name__ == "__main__":
    turns.run(main)
