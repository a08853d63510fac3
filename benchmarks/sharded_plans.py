"""Five plans of SmolLM2 on two ranks: the time that is predicted for each, and the time it takes.

    python benchmarks/sharded_plans.py [--tokens 16] [--rounds 5]

Each plan is saved as annotated MLIR. That file is then priced with the default rates, and run on a
prompt. The plans take turns, each in fresh processes.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from comparison.worker import relative_error
from end_to_end.networks import TOLERANCE
from on_ranks.programs import plan_of, program_of
from on_ranks.turn import turn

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
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    program, size = program_of("smollm2"), f"--dynamic-size={options.tokens}"
    job = {"parameters": program.with_suffix(".safetensors"), "prompt": options.tokens}
    expected = turn(None, 1, program=program, **job)["results"]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{n}.mlir") for n in range(len(PLANS))]
        for file, flags in zip(files, PLANS.values()):
            plan_of(program, "--ranks=2", size, f"--output={file}", *flags)
        predictions = [plan_of(file, size)["predicted"] for file in files]
        rounds = [[turn(2, 1, program=x, **job) for x in files] for _ in range(options.rounds + 1)]
    print("| Plan | Collectives | Predicted | Measured |\n| --- | --- | --- | --- |")
    for name, predicted, turns in zip(PLANS, predictions, zip(*rounds)):
        if not max(relative_error(each["results"], expected) for each in turns) < TOLERANCE:
            raise SystemExit(f"the result of {name!r} is wrong")
        seconds = median(each["seconds"]["prompt"] for each in turns[1:])
        figures = (f"{x * 1e3:.1f} ms" for x in (predicted["seconds"], seconds))
        print("", name, predicted["collectives"], *figures, "", sep=" | ")


if __name__ == "__main__":
    main()
