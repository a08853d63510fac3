"""Generate text with a language model that Tilewright compiles, and show the tokens per second.

pip install ".[torch]" transformers
python examples/generate.py "Why is the sky blue?"

The first run exports the model and saves it. Later ones start from those files, without PyTorch.
"""

import argparse
import gc
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from itertools import islice
from pathlib import Path

import platformdirs
from generation import prompts, saved
from generation.greedy import Step, tokens_after
from generation.replies import streamed
from generation.settings import Settings

import tilewright

TARGETS = ("cpu", "cuda", "cuda-emulator")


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
    add("--dtype", choices=saved.WEIGHTS[:2], default="f32", help="of activations and the cache")
    add("--weights", choices=saved.WEIGHTS, help="of the large matrices; by default the --dtype")
    add(
        "--context",
        type=positive,
        default=4096,
        help="the tokens that the KV cache holds, up to the model's limit; default %(default)s",
    )
    add("--target", choices=TARGETS, default="cpu", help="where the model and its cache are")
    add("--threads", type=positive, help="by default one for each usable core")
    add(
        "--saved",
        type=Path,
        default=platformdirs.user_cache_path("tilewright-models"),
        help="the folder that keeps exported models; default %(default)s",
    )
    add("--mpi", action="store_true", help="under mpiexec: split the model among the job's ranks")
    add("--eager", action="store_true", help="run eager PyTorch, to compare")
    arguments = parser.parse_args()
    arguments.weights = arguments.weights or arguments.dtype
    if arguments.weights == "f32" and arguments.dtype != "f32":
        parser.error(f"--dtype {arguments.dtype} has no f32 weights")
    if arguments.eager and arguments.weights != arguments.dtype:
        parser.error(f"--eager runs only {arguments.dtype} weights")
    if arguments.eager and arguments.mpi:
        parser.error("--eager runs in one process")
    if arguments.eager and arguments.target != "cpu":
        parser.error("--eager runs on the CPU")
    if arguments.context < 2:
        parser.error("--context must be at least 2")
    if any("\ud800" <= letter <= "\udfff" for letter in arguments.prompt):
        parser.error(f"the prompt has bytes that are not {sys.getfilesystemencoding()} text")
    return arguments


@contextmanager
def job() -> Iterator[object]:
    """Every rank gets the same logits, and so chooses the same tokens. Only the first prints."""
    from mpi4py import MPI

    with ExitStack() as stack:
        for redirect in (redirect_stdout, redirect_stderr) if MPI.COMM_WORLD.rank else ():
            stack.enter_context(redirect(io.StringIO()))
        yield MPI.COMM_WORLD


def compiled(arguments: argparse.Namespace, comm: object) -> tuple[Step, Settings, list[int]]:
    folder = saved.obtain(
        arguments.saved, arguments.model, arguments.weights, arguments.context, arguments.dtype
    )
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy starts idle threads, which spin at first
    with prompts.encoding(arguments.prompt, folder) as tokens:
        program = tilewright.compile(
            folder / saved.PROGRAM, target=arguments.target, threads=arguments.threads, comm=comm
        )
        return program["main"], Settings.load(folder), tokens()


def eager(arguments: argparse.Namespace) -> tuple[Step, Settings, list[int]]:
    import torch
    from generation.original import Original

    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    original = Original(arguments.model, arguments.context, arguments.dtype)
    settings = original.settings()
    return original.step, settings, prompts.encoded(arguments.prompt, original.tokenizer, settings)


def generate(step: Step, settings: Settings, prompt: list[int], most: int) -> None:
    start, times = time.perf_counter(), []

    def reply() -> Iterator[int]:
        for token in islice(tokens_after(step, prompt, settings.context), most):
            times.append(time.perf_counter())
            if token in settings.stops:
                return
            yield token

    for text in streamed(reply(), settings):
        print(text, end="", flush=True)
    print(flush=True)
    if len(times) < most and len(prompt) + len(times) > settings.context:
        print(f"\nthe cache of {settings.context} tokens is full", file=sys.stderr)
    report = f"\n{len(prompt)} tokens of prompt in {1e3 * (times[0] - start):.0f} ms"
    if later := len(times) - 1:
        report += f", then {later} more at {later / (times[-1] - times[0]):.1f} tokens per second"
    print(report, file=sys.stderr)


def main() -> int:
    arguments, start = parse_arguments(), time.perf_counter()
    try:
        with job() if arguments.mpi else nullcontext() as comm:
            step, settings, prompt = (
                eager(arguments) if arguments.eager else compiled(arguments, comm)
            )
            print(f"ready in {time.perf_counter() - start:.1f} s\n", file=sys.stderr)
            generate(step, settings, prompt, arguments.tokens)
    except (OSError, ValueError, tilewright.Error) as error:
        sys.exit(str(error))
    return 0


if __name__ == "__main__":
    gc.set_threshold(100_000)  # imports make little garbage, and many objects to scan
    sys.exit(main())
