"""New processes with warm caches: the time to the first token, and the peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from comparison.worker import Unfit
from generation import prompts
from generation.settings import TOKENIZER, Settings
from tokenizers import Tokenizer

from decoding import ROOT
from decoding.files import CONTEXT, Files

_QUESTION = "Why is the sky blue?"
_BINDING = """
import sys, llama_cpp
file, context, threads, text = sys.argv[1:]
counts = dict(n_ctx=int(context), n_threads=int(threads), n_threads_batch=int(threads))
model = llama_cpp.Llama(file, verbose=False, **counts)
print(model(text, max_tokens=1, temperature=0)["choices"][0]["text"])
"""
# A child's peak memory starts from its parent's, so a small process stands between.
_PEAK = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(bool(status))
"""


def _run(*command: Any) -> tuple[float, float, bytes]:
    """The seconds until its first output and until its end, and that output."""
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), env=environment, **pipes) as process:
        first, waited = process.stdout.read(1), time.perf_counter() - start
        rest, errors = process.communicate()
    if process.returncode:
        raise Unfit(": ".join(["its process failed", *errors.decode().strip().splitlines()[-1:]]))
    return waited, time.perf_counter() - start, first + rest


def _example(files: Files, threads: int, prompt: str, tokens: int) -> list[Any]:
    options = {"model": files.model, "weights": files.weights, "saved": files.root}
    options |= {"context": CONTEXT, "threads": threads, "tokens": tokens}
    flags = (f"--{name}={value}" for name, value in options.items())
    return [sys.executable, ROOT / "examples/generate.py", *flags, "--", prompt]


def first_token_timers(files: Files, threads: int) -> dict[str, Callable[[], float]]:
    """Ours counts until the token is printed, and the others until their processes end."""
    tokenizer = Tokenizer.from_file(str(files.folder / TOKENIZER))
    tokens = prompts.encoded(_QUESTION, tokenizer, Settings.load(files.folder))
    given = [files.gguf(), CONTEXT, threads, tokenizer.decode(tokens, skip_special_tokens=False)]
    commands = {
        "ours": _example(files, threads, _QUESTION, 1),
        "llama": [files.llama_program(), *given],
        "binding": [sys.executable, "-c", _BINDING, *given],
        "python": [sys.executable, "-c", ""],
    }

    def seconds(name: str) -> float:
        to_first, to_end, _ = _run(*commands[name])
        return to_first if name == "ours" else to_end

    for name in commands:
        seconds(name)  # fills the caches
    return {name: partial(seconds, name) for name in commands}


def peak_bytes(files: Files, threads: int, length: int) -> dict[str, int]:
    """Of the example on a question, and on about that many tokens; and of an idle import."""
    prompt = Tokenizer.from_file(str(files.folder / TOKENIZER)).decode(files.tokens()[:length])
    commands = {
        "short": _example(files, threads, _QUESTION, 64),
        "long": _example(files, threads, prompt, 16),
        "idle": [sys.executable, "-c", "import tilewright"],
    }
    _run(*_example(files, threads, _QUESTION, 1))  # fills the caches
    measured = partial(_run, sys.executable, "-S", "-c", _PEAK)
    return {name: int(measured(*command)[2].split()[-1]) for name, command in commands.items()}
