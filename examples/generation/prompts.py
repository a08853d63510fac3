"""A prompt's tokens, as transformers would give them, but without the seconds to import that."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, NoReturn

from generation.settings import TOKENIZER, Settings


def encoded(words: str, tokenizer: Any, settings: Settings) -> list[int]:
    """A chat model gets them as a user's message, and any other as the text to go on from."""
    if settings.chat_template is None:
        tokens = tokenizer.encode(words).ids
    else:
        chat = _rendered(settings.chat_template, words, settings.special_tokens)
        tokens = tokenizer.encode(chat, add_special_tokens=False).ids
    if not tokens:
        raise ValueError("the prompt is empty")
    if len(tokens) > settings.context:
        raise ValueError(
            f"the prompt has {len(tokens)} tokens, but the cache holds {settings.context}; "
            "shorten it, or raise --context if the model's limit allows"
        )
    return tokens


def _rendered(template: str, words: str, special_tokens: dict[str, Any]) -> str:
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
    messages = [{"role": "user", "content": words}]
    given = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    return jinja.from_string(template).render(special_tokens | given)


@contextmanager
def encoding(words: str, folder: Path) -> Iterator[Callable[[], list[int]]]:
    """Gives a function that waits for the tokens, which another process finds meanwhile.

    A tokenizer takes about as long to load as all our imports, holds the GIL while it does, and
    would then keep tens of megabytes.
    """
    command = [sys.executable, "-m", "generation.prompts", folder.absolute(), words]
    with Popen(command, cwd=Path(__file__).parent.parent, stdout=PIPE) as child:

        def tokens() -> list[int]:
            if not (line := child.stdout.readline()):
                raise ValueError(f"cannot use the tokenizer in {folder}; delete that folder")
            if isinstance(answer := json.loads(line), str):
                raise ValueError(answer)
            return answer

        try:
            yield tokens
        finally:
            child.kill()


def _serve(folder: Path, words: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer((folder / TOKENIZER).read_bytes())
    try:
        answer: list[int] | str = encoded(words, tokenizer, Settings.load(folder))
    except ValueError as error:
        answer = str(error)
    print(json.dumps(answer), flush=True)
    os._exit(0)  # freeing the tokenizer would take a core from the other process


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
