"""The results as plain data, and that data as Markdown."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from comparison.engines import OURS, TITLES
from comparison.rounds import Result, Session

Data = dict[str, Any]


def _processor() -> str:
    from llvmlite import binding

    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{name} ({binding.get_host_cpu_name()})"


def _row(result: Result) -> Data:
    best, ours = result.best_peer, result.ours.seconds
    ratios = result.ratios(best) if best else []
    shares = [floor / seconds for floor, seconds in zip(result.floors, ours)]
    return {
        "name": result.row.name,
        "in_mean": result.row.in_mean,
        "share_of_floor": median(shares) if shares else None,
        "gflops": 1e-9 * result.row.work / median(ours) if ours and result.row.work else None,
        "best_peer": best,
        "ratio": median(ratios) if ratios else None,
        "ratios": ratios,
        "engines": {name: asdict(entry) for name, entry in result.entries.items()},
    }


def summary(session: Session, results: Sequence[Result], rounds: int) -> Data:
    return {
        "processor": _processor(),
        **asdict(session.settings),
        "rounds": rounds,
        "python": platform.python_version(),
        "llvmlite": version("llvmlite"),
        "versions": session.versions,
        "missing": session.missing,
        "limits": [asdict(limits) for limits in session.limits],
        "rows": [_row(result) for result in results],
    }


def progress(result: Result) -> str:
    """One line, for whoever waits for the table."""
    row = _row(result)
    ours = result.ours.fault or f"{_milliseconds(row['engines'][OURS])} ms"
    against = f", {row['ratio']:.2f}x {TITLES[row['best_peer']]}" if row["ratio"] else ""
    return f"{row['name']}: {ours}{against}"


def _milliseconds(entry: Data) -> str:
    if entry["fault"]:
        return "wrong" if entry["fault"].startswith("wrong") else "none"
    value = 1e3 * median(entry["seconds"])
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _cells(row: Data, engines: Sequence[str]) -> list[str]:
    best, ratios = row["best_peer"], row["ratios"]
    return [
        row["name"],
        *(_milliseconds(row["engines"][name]) for name in engines),
        f"{row['gflops']:.0f}" if row["gflops"] else "",
        f"{row['share_of_floor']:.0%}" if row["share_of_floor"] else "",
        f"**{row['ratio']:.2f}** ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else "",
        f"{TITLES[best]}: {row['engines'][best]['choice']['form']}" if best else "",
    ]


def _setting(data: Data) -> list[str]:
    chip = f", compiled for {data['chip']}" if data["chip"] else ""
    versions = [f"{TITLES[name]} {number}" for name, number in data["versions"].items()]
    versions += [f"llvmlite {data['llvmlite']}", f"Python {data['python']}"]
    lines = [f"{data['processor']}{chip}; threads: {data['threads']}.", f"{', '.join(versions)}."]
    if data["limits"]:
        keys = ("gflops", "read_gb_per_second")
        flops, reads = ([each[key] for each in data["limits"]] for key in keys)
        lines.append(
            f"FMA peak {max(flops):.0f} GFLOP/s (median {median(flops):.0f}); "
            f"memory reads {max(reads):.1f} GB/s (median {median(reads):.1f})."
        )
    lines.append(
        "Times are medians in ms. The ratio is our speed over the best peer's: "
        f"the median of {data['rounds']} paired rounds, and their range."
    )
    return lines


def overall(data: Data) -> list[str]:
    ratios = {row["name"]: row["ratio"] for row in data["rows"] if row["ratio"] and row["in_mean"]}
    if len(ratios) < 2:
        return []
    lowest = min(ratios, key=ratios.get)
    return [
        f"The geometric mean of {len(ratios)} rows is **{geometric_mean(ratios.values()):.2f}**. "
        f"The lowest is {ratios[lowest]:.2f}, on {lowest}."
    ]


def markdown(data: Data) -> str:
    engines = list(dict.fromkeys((OURS, *data["versions"])))
    header = ["Row", *(TITLES[name] for name in engines), "Our GFLOP/s"]
    header += ["Share of floor", "Ratio", "Best peer"]
    rule = ["---", *["---:"] * (len(header) - 2), "---"]
    rows = [header, rule, *(_cells(row, engines) for row in data["rows"])]
    notes = [f"- {TITLES.get(name, name)}: skipped: {why}" for name, why in data["missing"].items()]
    notes += [
        f"- {row['name']}, {TITLES[name]}: {entry['fault']}"
        for row in data["rows"]
        for name, entry in row["engines"].items()
        if entry["fault"] and name not in data["missing"]
    ]
    parts = (_setting(data), [f"| {' | '.join(cells)} |" for cells in rows], overall(data), notes)
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
