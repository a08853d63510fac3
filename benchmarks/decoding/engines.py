"""Tilewright and llama.cpp behind one interface, and the requests that their processes serve."""

import os
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from comparison.worker import Unfit, relative_error, time_slice
from generation import saved
from generation.greedy import Step, logits_after, tokens_after

from decoding.files import CONTEXT

PROMPT = 128  # tokens
_SLICE = 8  # tokens that are timed in one turn
_ONE_BY_ONE = 8  # of the tokens that are checked


def ours(folder: Path, threads: int) -> dict[str, Step]:
    import tilewright

    return {"": tilewright.compile(folder / saved.PROGRAM, threads=threads)["main"]}


def llama(file: Path, threads: int) -> dict[str, Step]:
    """Through the C API, with and without flash attention. Its KV cache is in f16, its default."""
    import llama_cpp as c

    c.llama_backend_init()
    model = c.llama_model_load_from_file(os.fsencode(file), c.llama_model_default_params())
    if not model:
        raise Unfit(f"llama.cpp cannot load {file}")
    words = c.llama_vocab_n_tokens(c.llama_model_get_vocab(model))

    def form(flash_attention: int) -> Step:
        options = c.llama_context_default_params()
        options.n_ctx, options.flash_attn_type, options.no_perf = CONTEXT, flash_attention, True
        options.n_threads = options.n_threads_batch = threads
        context, filled = c.llama_init_from_model(model, options), 0

        def step(tokens: np.ndarray, position: int) -> np.ndarray:
            nonlocal filled
            if position < filled:
                c.llama_memory_seq_rm(c.llama_get_memory(context), 0, position, -1)
            given = (c.llama_token * len(tokens))(*tokens.tolist())
            if c.llama_decode(context, c.llama_batch_get_one(given, len(tokens))):
                raise Unfit("llama_decode failed")
            filled = position + len(tokens)
            return np.ctypeslib.as_array(c.llama_get_logits_ith(context, -1), (words,))

        return step

    return {
        "flash attention": form(c.LLAMA_FLASH_ATTN_TYPE_ENABLED),
        "no flash attention": form(c.LLAMA_FLASH_ATTN_TYPE_DISABLED),
    }


class Engine:
    def __init__(
        self, load: Callable[..., dict[str, Step]], path: Path, threads: int, tokens: list[int]
    ):
        self._forms, self._tokens = load(path, threads), np.array(tokens)
        self._timer: Callable[[], float] | None = None

    def check(self, expected: np.ndarray, tolerance: float) -> float:
        """The worst relative error, after a prompt and then after each of some single tokens."""
        errors, first = [], len(expected) - _ONE_BY_ONE
        for step in self._forms.values():
            for start, stop in ((0, first), *((n, n + 1) for n in range(first, len(expected)))):
                logits = step(self._tokens[start:stop], start)
                errors.append(relative_error(logits, expected[stop - 1]))
        if not (worst := float(np.max(errors))) <= tolerance:
            raise Unfit(f"wrong result: relative error {worst:.1e}")
        return worst

    def prepare(self, position: int | None) -> str:
        """For decoding from there, or else for a prompt. Gives the name of the fastest form."""
        timers = {
            name: self._prompting(step) if position is None else self._decoding(step, position)
            for name, step in self._forms.items()
        }
        trials = [{name: timer() for name, timer in timers.items()} for _ in range(len(timers) + 1)]
        best = min(timers, key=lambda name: min(trial[name] for trial in trials))
        self._timer = timers[best]
        return best

    def slice(self) -> float:
        """Seconds for each token."""
        assert self._timer
        return self._timer()

    def _prompting(self, step: Step) -> Callable[[], float]:
        return lambda: time_slice(lambda: step(self._tokens[:PROMPT], 0).argmax()) / PROMPT

    def _decoding(self, step: Step, first: int) -> Callable[[], float]:
        def timer() -> float:
            times = []
            for position in range(first, first + 1 + _SLICE):  # the first only wakes the threads
                step(self._tokens[position : position + 1], position).argmax()
                times.append(time.perf_counter())
            return float(median(np.diff(times)))

        logits_after(step, self._tokens[:first])
        return timer

    def reply(self, length: int, count: int) -> list[int]:
        """The greedy tokens after that many of the text."""
        step = next(iter(self._forms.values()))
        return list(islice(tokens_after(step, self._tokens[:length], CONTEXT), count))

    def perplexity(self, count: int) -> float:
        """Of the first tokens but one, each of which is decoded from all before it."""
        step, loss = next(iter(self._forms.values())), 0.0
        for position in range(count - 1):
            logits = step(self._tokens[position : position + 1], position).astype(np.float64)
            logits -= logits.max()
            loss += np.log(np.exp(logits).sum()) - logits[self._tokens[position + 1]]
        return float(np.exp(loss / (count - 1)))
