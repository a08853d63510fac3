"""Whole models with no annotations on N one-thread ranks, against one process with N threads.

    python benchmarks/sharded_models.py [smollm2 gpt2 resnet-50] [--ranks 2] [--rounds 40]

The two take turns of a few calls. The speed ratio is the median over the pairs of turns. Each turn
of the ranks must give the one process's results, and so for a language model its tokens. With
`--rounds 0` only that is checked.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
from comparison.worker import relative_error
from end_to_end.networks import NETWORKS, TOLERANCE
from on_ranks.programs import BATCH, LANGUAGE_MODELS, plan_of, program_of
from on_ranks.turn import turns


def measure(model: str, ranks: int, rounds: int, folder: Path) -> None:
    split, work = {"program": program_of(model)}, {}
    if model not in LANGUAGE_MODELS:
        work["inputs"] = folder / "inputs.npz"
        np.savez(work["inputs"], **NETWORKS[model].resized(BATCH, NETWORKS[model].tokens).inputs())
    plan, alone = plan_of(split["program"], f"--ranks={ranks}"), split | {"threads": ranks}
    kinds, predicted = Counter(each["name"] for each in plan["collectives"]), plan["predicted"]
    print(
        f"{model} on a grid of {plan['grid']['shape']}: {dict(kinds)}, "
        f"{predicted['weight_bytes'] / predicted['all_weight_bytes']:.1%} of the weights on a rank"
    )
    pairs = list(zip(*turns(ranks, rounds, [alone, split], **work)["turns"]))
    error = max(relative_error(many["results"], one["results"]) for one, many in pairs)
    if not error < TOLERANCE:
        raise SystemExit(f"the result is wrong: its relative error is {error}")
    one, many = (turns(ranks, 0, [x], **work)["resident"] / 2**20 for x in (alone, split))
    print(f"  relative error {error:.1e}; resident {one:.0f} MiB alone, {many:.0f} MiB on a rank")
    for kind in pairs[0][0]["seconds"] if rounds else ():
        times = [(one["seconds"][kind], many["seconds"][kind]) for one, many in pairs[1:]]
        ratios, (one, many) = [a / b for a, b in times], map(median, zip(*times))
        low, high = np.quantile(ratios, [0.25, 0.75])
        print(
            f"  {kind:7}threads {one * 1e3:.2f} ms, ranks {many * 1e3:.2f} ms: "
            f"{median(ratios):.2f} times the speed (quartiles {low:.2f} and {high:.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=[*LANGUAGE_MODELS, "resnet-50"])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(model, options.ranks, options.rounds, Path(folder))


if __name__ == "__main__":
    main()
