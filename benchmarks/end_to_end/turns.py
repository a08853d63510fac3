"""What the benchmarks share: their options, paired rounds, and the table."""

import argparse
import json
import os
import platform
import re
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import Any

from comparison.worker import Unfit

Data = dict[str, Any]


@dataclass
class Samples:
    """One engine on one row: a time for each round, or why there is none."""

    seconds: list[float] = field(default_factory=list)
    fault: str | None = None


def take_turns(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, Samples]:
    names, samples = list(timers), {name: Samples() for name in timers}
    for round in range(rounds if names else 0):
        first = round % len(names)  # so that no engine always leads
        for name in names[first:] + names[:first]:
            try:
                if not samples[name].fault:
                    samples[name].seconds.append(timers[name]())
            except Unfit as reason:
                samples[name] = Samples(fault=str(reason))
    return samples


def ratios(over: Samples, under: Samples) -> list[float]:
    return [a / b for a, b in zip(over.seconds, under.seconds)]


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def spread(values: Sequence[float]) -> str:
    return f"**{median(values):.2f}** ({min(values):.2f} to {max(values):.2f})" if values else ""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def setting(arguments: argparse.Namespace, packages: Iterable[str]) -> Data:
    processor, versions = platform.processor() or platform.machine(), {}
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor = found[1]
    for package in ("tilewright", *packages):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    counts = {"threads": arguments.threads, "rounds": arguments.rounds}
    return {"processor": processor, **counts, "versions": versions}


def heading(data: Data) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in data["versions"].items())
    return (
        f"{data['processor']}; threads: {data['threads']}; rounds: {data['rounds']}.\n{versions}."
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments(
    parser: argparse.ArgumentParser,
    rows: Sequence[str],
    rounds: int,
    usual_rows: Sequence[str] = (),
    threads: int | None = None,
) -> argparse.Namespace:
    """Adds the common options, and pins this process and its children to `--threads` cores.

    There is no such option where `threads` is given.
    """
    can_pin = hasattr(os, "sched_setaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else list(range(os.cpu_count() or 1))
    choices = f"of {', '.join(rows)}; default {', '.join(usual_rows) or 'all'}"
    parser.add_argument("rows", nargs="*", metavar="ROW", help=choices)
    parser.add_argument("--rounds", type=positive, default=rounds, help="record with 7 or more")
    if threads:
        parser.set_defaults(threads=threads)
    else:
        parser.add_argument("--threads", type=positive, default=len(cores), help="for every engine")
    parser.add_argument("--json", action="store_true", help="print every sample as JSON")
    arguments = parser.parse_args()
    if arguments.threads > len(cores):
        parser.error(f"--threads is more than the {len(cores)} cores that this process may use")
    for row in arguments.rows:
        if row not in rows:
            parser.error(f"there is no row '{row}'; choose from {', '.join(rows)}")
    arguments.rows = list(dict.fromkeys(arguments.rows or usual_rows or rows))
    if can_pin:
        os.sched_setaffinity(0, cores[: arguments.threads])
    return arguments


def show(data: Data, markdown: Callable[[Data], str], as_json: bool) -> None:
    print(json.dumps(data, indent=2) if as_json else markdown(data))


def run(main: Callable[[], int]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
