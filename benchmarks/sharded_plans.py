"""Five plans of SmolLM2 on two ranks: the time that is predicted for each, and the time it takes.

    python benchmarks/sharded_plans.py [--tokens 16] [--rounds 20]

Each plan is saved as annotated MLIR. That file is then priced with the default rates, and run on a
prompt. The plans take turns of a few calls.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from comparison.worker import relative_error
from end_to_end.networks import TOLERANCE
from on_ranks.programs import plan_of, program_of
from on_ranks.turn import turns

BY_OUTPUT, BY_INPUT = "[[0]]", "[[], [0]]"
PLANS = {
    "the planner's": [],
    "every weight by its outputs": [f"--sharding=*_proj.weight={BY_OUTPUT}"],
    "every weight by its inputs": [f"--sharding=*_proj.weight={BY_INPUT}"],
    "only what pays at a latency of 1 ms": ["--latency=1ms"],
    "nothing split": ["--latency=100s"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    program, size = program_of("smollm2"), f"--dynamic-size={options.tokens}"
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{n}.mlir") for n in range(len(PLANS))]
        for file, flags in zip(files, PLANS.values()):
            plan_of(program, "--ranks=2", size, f"--output={file}", *flags)
        predictions = [plan_of(file, size)["predicted"] for file in files]
        weights = program.with_suffix(".safetensors")
        entries = [{"program": file, "parameters": weights} for file in files]
        entries.append({"program": program, "threads": 1})
        *found, alone = turns(2, options.rounds, entries, prompt=options.tokens)["turns"]
    print("| Plan | Collectives | Predicted | Measured |\n| --- | --- | --- | --- |")
    for name, predicted, own in zip(PLANS, predictions, found):
        if (
            not max(relative_error(each["results"], alone[0]["results"]) for each in own)
            < TOLERANCE
        ):
            raise SystemExit(f"the result of {name!r} is wrong")
        seconds = median(each["seconds"]["prompt"] for each in own[1:])
        figures = (f"{x * 1e3:.1f} ms" for x in (predicted["seconds"], seconds))
        print(f"| {name} | {predicted['collectives']} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
