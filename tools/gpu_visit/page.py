"""The record as Markdown. Its tables are in the form of docs/performance.md."""

from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

import gpu_tables
from gpu_tables import figure, table

Stage = Mapping[str, Any]


def failures(stage: Stage) -> list[str]:
    return [f"{job['name']}: {failure}" for job in stage["jobs"] for failure in job["failures"]]


def verdict(stage: Stage) -> str:
    count = len(failures(stage))
    words = f"{count} failed" if count else "no failures"
    ending = "" if stage["is_finished"] else ", and not finished"
    rehearsal = ". A rehearsal with no GPU: its times mean nothing" * stage["is_rehearsal"]
    return f"{words} in {stage['seconds']:.0f} of {stage['limit']:.0f} s{ending}{rehearsal}."


def markdown(stages: Mapping[str, Stage]) -> str:
    parts = ["# On a GPU"]
    for name, stage in stages.items():
        parts += [f"## {name}", f"{stage['started']}: {verdict(stage)}", *tables(name, stage)]
        parts += [f"Failed:\n\n{indent(each.rstrip(), '    ')}" for each in failures(stage)]
    return "\n\n".join(parts) + "\n"


def tables(name: str, stage: Stage) -> Iterator[str]:
    results = {job["name"]: job["result"] for job in stage["jobs"] if job["result"] is not None}

    def having(key: str) -> dict[str, Any]:
        return {job: x for job, x in results.items() if isinstance(x, dict) and key in x}

    if name == "machine":
        found = [(x["name"], x["detail"]) for x in results.get("doctor", ())]
        card = zip(*(line.split(", ") for line in results.get("card", "").splitlines()[:2]))
        yield table(["What", "Found"], [*found, *card, *stage["versions"].items()])
    if counted := having("passed"):
        rows = [[job, *map(str, counts.values())] for job, counts in counted.items()]
        yield table(["Tests", "Passed", "Failed", "Skipped"], rows)
    if tuned := having("kernels"):
        header = ["Program", "Tried", "Unproven", "Failed", "Default, us", "Best, us", "Best plan"]
        rows = [[job, *_tuned(kernel)] for job, x in tuned.items() for kernel in x["kernels"]]
        columns = len(header) if name == "tune" else 4
        yield table(header[:columns], [row[:columns] for row in rows])
    if measured := having("rows"):
        rows = [row for each in measured.values() for row in each["rows"]]
        yield next(iter(measured.values()))["machine"]
        yield from gpu_tables.tables(rows)
        yield from (x.splitlines()[0][:200] for x in gpu_tables.failures(rows, ours=False))
    if "launches" in results:
        rows = [[call, figure(row["us"])] for call, row in results["launches"].items()]
        yield table(["Call", "Microseconds"], rows)


def _tuned(kernel: Mapping[str, Any]) -> list[str]:
    tried = [each for each in kernel["candidates"] if each["is_tried"]]
    times = (kernel["default_seconds"], kernel["best_seconds"])
    return [
        f"{len(tried)} of {len(kernel['candidates'])}",
        str(sum(not each["is_proven"] for each in tried)),
        str(sum(bool(each["failure"]) for each in tried)),
        *(figure(1e6 * seconds) if seconds else "" for seconds in times),
        kernel["best_plan"] if kernel["is_tuned"] else "the default",
    ]
