"""Measure what each type of weights costs a language model in accuracy, beside llama.cpp.

The text is the start of some topics of Python's own reference (`pydoc_data`), so it differs a
little between versions of Python. Each token is decoded from all before it. The error is the worst
relative one of our logits, against eager PyTorch's on the dequantised weights, and must be under
1e-4. For f32, the greedy tokens must also equal those of transformers' `generate`.
"""

import argparse
import platform
import sys
from contextlib import closing

from comparison.processes import Process
from comparison.worker import Unfit
from decoding import engines
from decoding.engines import Engine
from decoding.files import GREEDY, LLAMA_TYPES, TOPICS, Files, add_options
from end_to_end import turns
from end_to_end.networks import TOLERANCE
from end_to_end.turns import Data


def measure(files: Files, arguments: argparse.Namespace) -> Data:
    tokens, expected, threads = files.tokens(), files.expected(), arguments.threads
    if not 2 <= arguments.tokens <= len(tokens):
        raise Unfit(f"--tokens must be from 2 to {len(tokens)}")
    row: Data = {"weights": files.weights}
    with closing(Process(threads)) as ours:
        ours.ask(Engine, engines.ours, files.folder, threads, tokens)
        row["error"] = ours.ask(Engine.check, expected["logits"], TOLERANCE)
        reply = ours.ask(Engine.reply, len(expected["logits"]), GREEDY)
        row["same_tokens"] = reply == expected["reply"].tolist()
        if files.weights == "f32" and not row["same_tokens"]:
            raise Unfit("the greedy tokens are not eager PyTorch's")
        row["ours"] = ours.ask(Engine.perplexity, arguments.tokens)
    if not arguments.no_llama:
        with closing(Process(threads)) as llama:
            llama.ask(Engine, engines.llama, files.gguf(), threads, tokens)
            row["llama"] = llama.ask(Engine.perplexity, arguments.tokens)
    return row


def markdown(data: Data) -> str:
    def cells(row: Data) -> list[str]:
        llama = f"{row['llama']:.2f} ({LLAMA_TYPES[row['weights']]})" if "llama" in row else ""
        same = "yes" if row["same_tokens"] else "no"
        return [row["weights"], f"{row['ours']:.2f}", llama, f"{row['error']:.1e}", same]

    header = ["Weights", "Perplexity", "llama.cpp's", "Error", f"{GREEDY} greedy tokens as eager"]
    caption = (
        f"{data['model']}, on the first {data['tokens']} tokens of the topics "
        f"{', '.join(TOPICS)} of Python {data['python']}."
    )
    return "\n\n".join([caption, turns.table(header, map(cells, data["rows"])), *data["faults"]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=turns.positive, default=1024, help="default %(default)s")
    parser.add_argument("--no-llama", action="store_true", help="for another architecture")
    add_options(parser)
    arguments, rows, faults = turns.parse_arguments(parser, list(LLAMA_TYPES), rounds=1), [], []
    for weights in arguments.rows:
        print(f"{weights}: measuring", file=sys.stderr)
        try:
            rows.append(measure(Files(arguments.cache, arguments.model, weights), arguments))
        except Unfit as reason:
            faults.append(f"{weights}: {reason}")
    data = {"model": arguments.model, "tokens": arguments.tokens, "rows": rows, "faults": faults}
    turns.show(data | {"python": platform.python_version()}, markdown, arguments.json)
    return int(bool(faults))


if __name__ == "__main__":
    turns.run(main)
