"""Run PyTorch's op_db under torch.compile with fullgraph=True, and compare with eager PyTorch.

An entry is an op with one of f32, bf16 and int64. It is right if all its samples are.
"""

import argparse
import fnmatch
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import torch_op_db as db


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=["*"], help="names or patterns; default all")
    parser.add_argument("--types", nargs="+", choices=db.DTYPES, default=list(db.DTYPES))
    parser.add_argument("--samples", type=int, default=4, help="for each entry")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="with symbolic sizes")
    parser.add_argument("--all", action="store_true", help="also random, FFT, linalg and the like")
    given, counts = parser.parse_args(), Counter()
    for op, label in db.entries(given.all):
        name = db.name_of(op)
        if label in given.types and any(fnmatch.fnmatch(name, pattern) for pattern in given.ops):
            verdict, reason = db.verdict(op, label, given.samples, given.seed, given.dynamic)
            counts[verdict] += 1
            if verdict != db.RIGHT:
                print(f"{name} {label}: {verdict}: {' '.join(reason.split())[-400:]}", flush=True)
    total = counts.total()
    print(", ".join(f"{n} {kind} ({n / total:.1%})" for kind, n in counts.most_common()))
    return int(bool(counts[db.WRONG] or counts[db.CRASHED]))


if __name__ == "__main__":
    sys.exit(main())
