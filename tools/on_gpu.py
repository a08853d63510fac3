"""Test, tune and measure on a machine with an NVIDIA GPU, from this checkout and with no install.

The machine needs no network. It needs PyTorch 2.11 or later, Triton, cuda-bindings, llvmlite 0.49
or later and CUDA 13; --prepare fetches the smaller packages beforehand. Figures and failures go to
gpu.md and gpu.json as they come, and all output to gpu.log. A stage that runs again replaces its
own part of those.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "src")]

from gpu_visit import jobs, packages  # noqa: E402
from gpu_visit.record import Record  # noqa: E402
from gpu_visit.stages import STAGES, Visit  # noqa: E402


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="default build/gpu")
    parser.add_argument(
        "--seconds", type=float, help="for all these stages together, which share it"
    )
    parser.add_argument(
        "--prepare",
        nargs="?",
        const="{}.{}".format(*sys.version_info),
        metavar="PYTHON",
        help="only download wheels to .wheels, for that version of Python or else for this one",
    )
    parser.add_argument(
        "--processor",
        choices=("x86_64", "aarch64"),
        default="x86_64",
        help="for --prepare: that of the GPU's machine; default x86_64",
    )
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="with no GPU: a little of each stage at tiny sizes; the times mean nothing",
    )
    arguments = parser.parse_args()
    for name in set(arguments.stages) - STAGES.keys():
        parser.error(f"there is no stage {name!r}; choose from {', '.join(STAGES)}")
    if arguments.seconds is not None and not arguments.seconds > 0:
        parser.error("--seconds must be more than 0")
    return arguments


def run(names: list[str], visit: Visit, record: Record, seconds: float | None) -> None:
    """What a stage leaves of `seconds` goes to the later ones."""
    start = time.monotonic()
    for position, name in enumerate(names):
        stage = STAGES[name]
        limit = stage.seconds
        if seconds is not None:
            share = stage.usual / sum(STAGES[each].usual for each in names[position:])
            limit = min(limit, share * (start + seconds - time.monotonic()))
        with record.stage(name, limit) as note:
            jobs.run(stage.jobs(visit), limit, stage.width, visit.environment, note)


def main() -> int:
    arguments = parse_arguments()
    if arguments.prepare:
        return packages.download(arguments.prepare, arguments.processor)
    jobs.defer_interrupts()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a job that crashes would dump gigabytes
    names = list(dict.fromkeys(arguments.stages or STAGES))
    folder = arguments.output or ROOT / "build" / ("rehearsal" if arguments.rehearse else "gpu")
    with tempfile.TemporaryDirectory() as scratch:
        taken = packages.supply(site := Path(scratch, "site"))
        visit = Visit(Path(scratch), site, arguments.rehearse)
        record = Record(folder, arguments.rehearse, packages.versions() | taken)
        try:
            run(names, visit, record, arguments.seconds)
        except KeyboardInterrupt:
            print(record.summary(names))
            return 130
    print(record.summary(names))
    return int(any(map(record.failures, names)))


if __name__ == "__main__":
    sys.exit(main())
