"""What generation must know of a model besides its program and its tokenizer."""

import json
from pathlib import Path
from typing import Any, NamedTuple

TOKENIZER, _SETTINGS = "tokenizer.json", "settings.json"


class Settings(NamedTuple):
    context: int  # the tokens that the KV cache holds
    stops: list[int]  # the tokens that end a reply
    chat_template: str | None
    special_tokens: dict[str, Any]  # by the names that a template may use
    pieces: list[str | None]  # of text, for each token that is not special
    decoder: dict[str, Any] | None  # the part of a tokenizer that joins pieces

    @staticmethod
    def load(folder: Path) -> "Settings":
        return Settings(**json.loads((folder / _SETTINGS).read_bytes()))

    def save(self, folder: Path) -> None:
        (folder / _SETTINGS).write_text(json.dumps(self._asdict()), "utf-8")
