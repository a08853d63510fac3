"""Measure Tilewright beside PyTorch, NumPy, ONNX Runtime and JAX.

Each engine has a process of its own, which is stopped while another runs. A result is checked
against float64 NumPy before it is timed. The engines then take turns in slices of about 40 ms,
and each ratio is the median over the rounds of the ratio within one round.
"""

import argparse
import fnmatch
import json
import os
import signal
import sys

from comparison import report
from comparison.engines import PEERS
from comparison.rounds import Session
from comparison.rows import ROWS
from comparison.worker import Settings


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments(cores: list[int]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"rows: {', '.join(ROWS)}")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names or patterns; default all")
    parser.add_argument("--rounds", type=positive, default=9, help="record with 7 or more")
    parser.add_argument("--chip", help="the LLVM CPU that Tilewright compiles for")
    parser.add_argument("--threads", type=positive, default=len(cores), help="for every engine")
    parser.add_argument("--peer", action="append", choices=PEERS, help="default all; may repeat")
    parser.add_argument("--json", action="store_true", help="print every sample as JSON")
    arguments = parser.parse_args()
    if arguments.threads > len(cores):
        parser.error(f"--threads is more than the {len(cores)} cores that this process may use")
    for pattern in arguments.rows:
        if not fnmatch.filter(ROWS, pattern):
            parser.error(f"no row matches '{pattern}'; choose from {', '.join(ROWS)}")
    return arguments


def main() -> int:
    can_pin = hasattr(os, "sched_setaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else list(range(os.cpu_count() or 1))
    arguments = parse_arguments(cores)
    if can_pin:  # the engines inherit it, and JAX has no other way to limit its threads
        os.sched_setaffinity(0, cores[: arguments.threads])
    patterns = arguments.rows or ["*"]
    names = dict.fromkeys(name for pattern in patterns for name in fnmatch.filter(ROWS, pattern))
    settings = Settings(arguments.threads, arguments.chip)
    with Session(settings, arguments.peer or PEERS) as session:
        results = []
        for name in names:
            results.append(session.compare(ROWS[name], arguments.rounds))
            print(report.progress(results[-1]), file=sys.stderr)
        summary = report.summary(session, results, arguments.rounds)
    print(json.dumps(summary, indent=2) if arguments.json else report.markdown(summary))
    return int(any(result.ours.fault for result in results))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
