"""The model as transformers has it: for the export, and to run in eager PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers

from generation import decoder
from generation.text import Settings, Text


class Original:
    def __init__(self, name: str, context: int):
        """The cache is made no longer than the model's own limit."""
        transformers.logging.disable_progress_bar()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self.model = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot load {name}: {error}") from None
        limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        self.context, self._cache = min(context, limit or context), transformers.DynamicCache()

    def text(self) -> Text:
        tokenizer = self.tokenizer
        if not tokenizer.is_fast:
            raise ValueError("the model's tokenizer is not one of the `tokenizers` package")
        ends = np.hstack([self.model.generation_config.eos_token_id, tokenizer.eos_token_id])
        stops = sorted({int(token) for token in ends if token is not None})
        template = tokenizer.get_chat_template() if tokenizer.chat_template else None
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        settings = Settings(self.context, stops, template, tokenizer.special_tokens_map)
        return Text(tokenizer.backend_tokenizer, settings)

    def exported(self) -> torch.export.ExportedProgram:
        try:
            return decoder.exported(self.model, self.context)
        except Exception as error:  # PyTorch has no one exception for what it cannot trace
            kind, reason = type(self.model).__name__, str(error).partition("\n")[0]
            raise ValueError(f"cannot export a {kind} with a static KV cache: {reason}") from error

    @torch.no_grad()
    def step(self, tokens: Sequence[int], position: int) -> np.ndarray:
        """What the exported program computes. `position` is 0, or follows the call before."""
        if position == 0:
            self._cache = transformers.DynamicCache()
        return decoder.last_logits(self.model, torch.tensor(tokens), self._cache).numpy()
