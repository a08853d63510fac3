"""Compile attention once, and run it at several sequence lengths.

python examples/demo.py [TOKENS...]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tilewright

HEADS, HEAD_SIZE = 8, 64
TOLERANCE = 1e-5


def attention_in_float64(query: np.ndarray, key: np.ndarray, value: np.ndarray) -> np.ndarray:
    result = np.empty(query.shape)
    for head in range(HEADS):
        scores = query[head].astype(np.float64) @ key[head].T / np.sqrt(HEAD_SIZE)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        result[head] = weights @ value[head] / weights.sum(axis=1, keepdims=True)
    return result


def median_seconds(function: Callable[..., object], *arguments: object) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.3:
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[1, 77, 512, 1021, 2048])
    lengths = parser.parse_args().tokens
    if min(lengths) < 1:
        parser.error("a sequence has at least one token")

    start = time.perf_counter()
    attention = tilewright.compile(Path(__file__).with_name("attention.mlir"))["attention"]
    print(f"Compiled or loaded @attention, for all sizes, in {time.perf_counter() - start:.2f} s.")
    print(f"{HEADS} heads of size {HEAD_SIZE}; the error is relative to float64 NumPy.\n")

    random = np.random.default_rng(0)
    cases = [random.standard_normal((3, HEADS, n, HEAD_SIZE), np.float32) for n in lengths]
    # All timing comes first: after a product, NumPy's threads spin for a while on the same cores.
    times = [median_seconds(attention, *case) for case in cases]

    print(f"{'tokens':>8} {'error':>10} {'ms':>10} {'GFLOP/s':>9}")
    for tokens, case, seconds in zip(lengths, cases, times):
        expected = attention_in_float64(*case)
        error = np.linalg.norm(attention(*case) - expected) / np.linalg.norm(expected)
        gflops = 4e-9 * HEADS * tokens * tokens * HEAD_SIZE / seconds
        print(f"{tokens:>8} {error:>10.1e} {1e3 * seconds:>10.3f} {gflops:>9.1f}")
        if not error <= TOLERANCE:
            sys.exit(f"The error is above {TOLERANCE}.")


if __name__ == "__main__":
    main()
