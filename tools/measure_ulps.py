"""Prints the largest error of math functions, with and without FMA. Needs mpmath.

    python tools/measure_ulps.py f32|f64 MILLIONS [FUNCTION...]

It tries so many millions of random arguments: any bit patterns, numbers near 1, and ranges of many
sizes. For `erf` and `erfc` in f64, whose exact values are slow to find, it takes every 50th.
"""

import sys
from pathlib import Path

import numpy as np

import tilewright

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.lanes import CHIPS, ulps
from support.maths import FLOATS, OPS, every_function, exact, scattered, with_partners


def measure(type, name, count):
    text, random = every_function(type, [name]), np.random.default_rng(0)
    functions = [tilewright.compile(text, chip=chip, threads=1)["f"] for chip in CHIPS]
    step = 50 if type == "f64" and name.startswith("erf") else 1
    worst = np.zeros(len(CHIPS))
    while count > 0:
        x = scattered(random, 20_000, FLOATS[type])
        arrays, count = [array[::step] for array in with_partners(random, x)], count - x.size
        expected = exact(name, *arrays)
        worst = np.maximum(worst, [ulps(f(*arrays), expected).max() for f in functions])
    print(name, *(f"{chip or 'native'} {error:.3f}" for chip, error in zip(CHIPS, worst)), sep="\t")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        for function in sys.argv[3:] or OPS:
            measure(sys.argv[1], function, float(sys.argv[2]) * 1e6)
