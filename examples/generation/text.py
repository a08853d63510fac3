"""Text to tokens and back, as transformers does it, but without the seconds to import that."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

_TOKENIZER, _SETTINGS = "tokenizer.json", "settings.json"


@dataclass(frozen=True)
class Settings:
    context: int  # the tokens that the KV cache holds
    stops: list[int]  # the tokens that end a reply
    chat_template: str | None
    special_tokens: dict[str, Any]  # by the names that a template may use


@dataclass(frozen=True)
class Text:
    tokenizer: Tokenizer
    settings: Settings

    @staticmethod
    def load(folder: Path) -> "Text":
        settings = Settings(**json.loads((folder / _SETTINGS).read_bytes()))
        return Text(Tokenizer.from_buffer((folder / _TOKENIZER).read_bytes()), settings)

    def save(self, folder: Path) -> None:
        (folder / _TOKENIZER).write_text(self.tokenizer.to_str(), "utf-8")
        (folder / _SETTINGS).write_text(json.dumps(asdict(self.settings)), "utf-8")

    def prompt(self, words: str) -> list[int]:
        """A chat model gets them as a user's message, and any other as the text to go on from."""
        if (template := self.settings.chat_template) is None:
            return self.tokenizer.encode(words).ids
        chat = _rendered(template, [{"role": "user", "content": words}], self.settings)
        return self.tokenizer.encode(chat, add_special_tokens=False).ids

    def streamer(self) -> Callable[[int], str]:
        """Gives the text that each token adds. Part of a character waits for the rest."""
        stream = DecodeStream(skip_special_tokens=True)
        return lambda token: stream.step(self.tokenizer, token) or ""


def _rendered(template: str, messages: list[dict[str, str]], settings: Settings) -> str:
    """With the options and the names that transformers gives to a chat template."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise ValueError(f"the model's chat template refuses the prompt: {message}")

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    jinja.globals |= {"raise_exception": refuse, "strftime_now": time.strftime}
    # A `generation` block only marks the assistant's words, for training.
    template = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", template)
    given = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    return jinja.from_string(template).render(settings.special_tokens | given)
