"""A reply's text, as its tokens arrive."""

import json
from collections.abc import Iterable, Iterator

from tokenizers import Tokenizer

from generation.settings import Settings


def streamed(tokens: Iterable[int], settings: Settings) -> Iterator[str]:
    """A token may end inside a character, and its spaces may depend on the one before."""
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    decoder = Tokenizer.from_str(json.dumps({"model": model, "decoder": settings.decoder})).decoder
    joined = decoder.decode if decoder else " ".join
    shown: list[str] = []
    waiting: list[str] = []

    def added() -> str:
        return joined(shown + waiting)[len(joined(shown)) if shown else 0 :]

    for token in tokens:
        if token < len(settings.pieces) and (piece := settings.pieces[token]) is not None:
            waiting.append(piece)
            if not (text := added()).endswith("\N{REPLACEMENT CHARACTER}"):
                yield text
                shown, waiting = waiting, []
    if waiting:
        yield added()
