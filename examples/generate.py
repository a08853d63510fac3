"""Generate text with a language model that Tilewright compiles, and show the tokens per second.

pip install ".[torch]" transformers
python examples/generate.py "Why is the sky blue?"

The first run exports the model and saves it. Later ones start from those files, without PyTorch.
"""

import argparse
import sys
import time
from itertools import islice
from pathlib import Path

import platformdirs
from generation import saved
from generation.greedy import Step, tokens_after
from generation.text import Text

import tilewright


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("prompt", nargs="?", default="Why is the sky blue?")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder")
    add("--tokens", type=positive, default=64, help="the most to generate")
    add("--weights", choices=saved.WEIGHTS, default="f32", help="the type of the large matrices")
    add(
        "--context",
        type=positive,
        default=4096,
        help="the tokens that the KV cache holds, up to the model's limit; default %(default)s",
    )
    add("--threads", type=positive, help="by default one for each usable core")
    add(
        "--saved",
        type=Path,
        default=platformdirs.user_cache_path("tilewright-models"),
        help="the folder that keeps exported models; default %(default)s",
    )
    add("--eager", action="store_true", help="run eager PyTorch, to compare")
    arguments = parser.parse_args()
    if arguments.eager and arguments.weights != "f32":
        parser.error("--eager runs only f32 weights")
    if arguments.context < 2:
        parser.error("--context must be at least 2")
    if any("\ud800" <= letter <= "\udfff" for letter in arguments.prompt):
        parser.error(f"the prompt has bytes that are not {sys.getfilesystemencoding()} text")
    return arguments


def encoded(text: Text, words: str) -> list[int]:
    if not (prompt := text.prompt(words)):
        raise ValueError("the prompt is empty")
    if len(prompt) > (context := text.settings.context):
        raise ValueError(
            f"the prompt has {len(prompt)} tokens, but the cache holds {context}; "
            "shorten it, or raise --context if the model's limit allows"
        )
    return prompt


def compiled(arguments: argparse.Namespace) -> tuple[Step, Text, list[int]]:
    folder = saved.obtain(arguments.saved, arguments.model, arguments.weights, arguments.context)
    prompt = encoded(text := Text.load(folder), arguments.prompt)
    program = tilewright.compile(folder / saved.PROGRAM, threads=arguments.threads)
    return program["main"], text, prompt


def eager(arguments: argparse.Namespace) -> tuple[Step, Text, list[int]]:
    import torch
    from generation.original import Original

    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    original = Original(arguments.model, arguments.context)
    return original.step, (text := original.text()), encoded(text, arguments.prompt)


def generate(step: Step, text: Text, prompt: list[int], most: int) -> None:
    words_of, context = text.streamer(), text.settings.context
    start, times = time.perf_counter(), []
    for token in islice(tokens_after(step, prompt, context), most):
        times.append(time.perf_counter())
        if token in text.settings.stops:
            break
        print(words_of(token), end="", flush=True)
    print(flush=True)
    if len(times) < most and token not in text.settings.stops:
        print(f"\nstopped, since the cache of {context} tokens is full", file=sys.stderr)
    report = f"\n{len(prompt)} tokens of prompt in {1e3 * (times[0] - start):.0f} ms"
    if later := len(times) - 1:
        report += f", then {later} more at {later / (times[-1] - times[0]):.1f} tokens per second"
    print(report, file=sys.stderr)


def main() -> int:
    arguments, start = parse_arguments(), time.perf_counter()
    try:
        step, text, prompt = eager(arguments) if arguments.eager else compiled(arguments)
        print(f"ready in {time.perf_counter() - start:.1f} s\n", file=sys.stderr)
        generate(step, text, prompt, arguments.tokens)
    except (OSError, ValueError, tilewright.Error) as error:
        sys.exit(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
