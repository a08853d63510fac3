"""The GPU benchmark's rows as the tables of docs/performance.md. It imports no library."""

from collections.abc import Sequence
from statistics import median

OURS, TUNED, UNDER_TORCH = "Tilewright", "Tilewright, tuned", "Tilewright, torch.compile"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    lines = ([cell.replace("|", r"\|") for cell in cells] for cells in (header, rule, *rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def cell(row: dict, name: str) -> str:
    engine = row["engines"].get(name)
    return "" if engine is None else "failed" if "failure" in engine else figure(engine["figure"])


def ratio(row: dict, name: str) -> str:
    """Our speed over the fastest peer's: the median of the rounds' ratios, and their range."""
    timed = {name: each["seconds"] for name, each in row["engines"].items() if "figure" in each}
    peers = [seconds for name, seconds in timed.items() if not name.startswith(OURS)]
    if name not in timed or not peers:
        return ""
    ratios = [theirs / ours for theirs, ours in zip(min(peers, key=median), timed[name])]
    return f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"


def tables(rows: Sequence[dict]) -> list[str]:
    """One for each unit."""
    found = []
    for unit in dict.fromkeys(row["unit"] for row in rows):
        own = [row for row in rows if row["unit"] == unit]
        names = dict.fromkeys(name for row in own for name in row["engines"])
        names = sorted(names, key=lambda name: not name.startswith(OURS))
        ours = [name for name in names if name.startswith(OURS)]
        header = [unit, *names, *(name.replace(OURS, "Ratio") for name in ours)]
        lines = [
            [row["name"], *(cell(row, x) for x in names), *(ratio(row, x) for x in ours)]
            for row in own
        ]
        found.append(table(header, lines))
    return found


def failures(rows: Sequence[dict], ours: bool) -> list[str]:
    """Ours, or the peers'."""
    return [
        f"{name} on {row['name']}: {engine['failure']}"
        for row in rows
        for name, engine in row["engines"].items()
        if "failure" in engine and name.startswith(OURS) == ours
    ]
