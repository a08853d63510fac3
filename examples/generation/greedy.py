"""The loop of generation, for anything that gives the next token's logits."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

Step = Callable[[Any, int], Any]
"""Takes tokens and the position of the first, and gives the logits that follow the last."""

CHUNK = 256  # tokens of a prompt in one call, so that memory does not grow with its length


def logits_after(step: Step, prompt: Sequence[int]) -> Any:
    import numpy as np  # only now, so that the tokenizer's process need not wait for it

    for start in range(0, len(prompt), CHUNK):
        logits = step(np.array(prompt[start : start + CHUNK]), start)
    return logits


def tokens_after(step: Step, prompt: Sequence[int], context: int) -> Iterator[int]:
    """The likeliest token each time, until the cache is full."""
    token = logits_after(step, prompt).argmax(keepdims=True)
    for position in range(len(prompt), context):
        yield int(token[0])
        token = step(token, position).argmax(keepdims=True)
    yield int(token[0])
