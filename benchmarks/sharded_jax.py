"""Count the bytes that a rank receives in sharded JAX programs, beside XLA's partitioned programs.

Both counts take reductions as a ring moves them, and a collective in a loop once for each trip.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys

_COLLECTIVE = re.compile(
    r"= (?P<type>.*?) (?P<name>all-\w+(?:-all)?|reduce-scatter|collective-\w+)\(.*"
)


def _group_size(line: str) -> int:
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", line):
        return listed[1].count(",") + 1
    if counted := re.search(r"replica_groups=\[\d+,(\d+)\]", line):
        return int(counted[1])
    named = re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", line)
    assert named, line
    sizes = dict(re.findall(r"'(\w+)'=(\d+)", named[1]))
    axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", named[2])
    return math.prod(int(part or sizes[axis]) for axis, part in axes)


def _trips(hlo: str, position: int) -> int:
    """How often the computation that holds a position runs, if it is the body of a loop."""
    name = re.findall(r"^(?:ENTRY )?(%\S+) \(", hlo[:position], re.MULTILINE)[-1]
    loop = re.search(rf'body={re.escape(name)},.*"known_trip_count":\{{"n":"(\d+)"', hlo)
    return int(loop[1]) * _trips(hlo, loop.start()) if loop else 1


def xla_traffic(hlo: str) -> list[tuple[str, float]]:
    """Each collective of a compiled program's text, with the formulas of `sharding/costs.py`."""
    found = []
    for match in _COLLECTIVE.finditer(hlo):
        result = sum(
            math.prod(map(int, re.findall(r"\d+", shape))) * int(bits or 8) // 8
            for bits, shape in re.findall(r"[a-z](\d*)\[([\d,]*)\]", match["type"])
        )
        name, share = match["name"], 1.0
        if not name.startswith("collective"):
            n = _group_size(match[0])
            share = {"all-reduce": 2 * (n - 1) / n, "reduce-scatter": n - 1}.get(name, (n - 1) / n)
        found.append(
            (name.replace("-", "_"), math.ceil(result * share) * _trips(hlo, match.start()))
        )
    return found


def our_traffic(report: str) -> list[tuple[str, float]]:
    """The same, from `tilewright shard --json`. An unknown count is infinite."""
    (function,) = json.loads(report)["functions"]
    found = ((c["name"], c["received_bytes"], c["count"]) for c in function["collectives"])
    return [(name, math.inf if size is None else size * count) for name, size, count in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help="[default: all]")
    parser.add_argument("--each", action="store_true", help="list the collectives too")
    arguments = parser.parse_args()
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
    from workloads.jax_sharded import PROGRAMS

    print("| Program | Tilewright | XLA |\n| --- | --- | --- |")
    for name in arguments.programs or PROGRAMS:
        f, inputs = PROGRAMS[name]()
        lowered, command = f.lower(*inputs), [sys.executable, "-m", "tilewright", "shard"]
        report = subprocess.check_output(
            [*command, "-", "--json"], input=lowered.as_text(), text=True
        )
        cells = []
        for traffic in our_traffic(report), xla_traffic(lowered.compile().as_text()):
            listed = f" ({', '.join(f'{op} {size}' for op, size in traffic)})"
            cells.append(f"{sum(size for _, size in traffic):,}{listed if arguments.each else ''}")
        print(f"| {name.replace('_', ' ')} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
