"""Run the node tests of the onnx package that have numeric tensors and that ONNX Runtime passes."""

import argparse
import fnmatch
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import onnx_nodes as nodes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", default=["*"], help="names or patterns; default all")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--constants", action="store_true", help="shapes and axes as initializers")
    parser.add_argument("--dynamic", action="store_true", help="with named sizes")
    parser.add_argument("--all", action="store_true", help="also those that ONNX Runtime fails")
    given, counts = parser.parse_args(), Counter()
    for case in nodes.cases():
        if not any(fnmatch.fnmatch(case.name.removeprefix("test_"), each) for each in given.tests):
            continue
        if (counted := nodes.passes_in_onnx_runtime(case)) or given.all:
            verdict, reason = nodes.verdict(case, given.target, given.constants, given.dynamic)
            counts[verdict] += 1
            if verdict != nodes.RIGHT:
                name = case.name if counted else f"({case.name})"
                print(f"{name}: {verdict}: {' '.join(reason.split())[:300]}", flush=True)
    total = counts.total()
    print(", ".join(f"{n} {kind} ({n / total:.1%})" for kind, n in counts.most_common()))
    return int(bool(counts[nodes.WRONG] or counts[nodes.CRASHED]))


if __name__ == "__main__":
    sys.exit(main())
