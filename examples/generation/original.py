"""The model as transformers has it: for the export, and to run in eager PyTorch."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers

from generation import decoder
from generation.settings import TOKENIZER, Settings


class Original:
    def __init__(self, name: str, context: int, dtype: str = "f32"):
        """The cache is made no longer than the model's own limit."""
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self.model = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype={"f32": torch.float32, "bf16": torch.bfloat16}[dtype]
            )
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot load {name}: {error}") from None
        if not self._tokenizer.is_fast:
            raise ValueError(f"the tokenizer of {name} is not one of the `tokenizers` package")
        self.tokenizer = self._tokenizer.backend_tokenizer
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        self.context, self._cache = min(context, limit or context), transformers.DynamicCache()

    def settings(self) -> Settings:
        own, vocabulary = self._tokenizer, self.tokenizer.get_vocab()
        ends = np.hstack([self.model.generation_config.eos_token_id, own.eos_token_id])
        pieces = [self.tokenizer.id_to_token(n) for n in range(max(vocabulary.values()) + 1)]
        for number, added in self.tokenizer.get_added_tokens_decoder().items():
            if added.special:
                pieces[number] = None
        return Settings(
            context=self.context,
            stops=sorted({int(token) for token in ends if token is not None}),
            chat_template=own.get_chat_template() if own.chat_template else None,
            special_tokens=own.special_tokens_map,
            pieces=pieces,
            decoder=json.loads(self.tokenizer.to_str())["decoder"],
        )

    def save_text(self, folder: Path) -> None:
        (folder / TOKENIZER).write_text(self.tokenizer.to_str(), "utf-8")
        self.settings().save(folder)

    def exported(self) -> torch.export.ExportedProgram:
        try:
            return decoder.exported(self.model, self.context)
        except Exception as error:  # PyTorch has no one exception for what it cannot trace
            kind, reason = type(self.model).__name__, str(error).partition("\n")[0]
            raise ValueError(f"cannot export a {kind} with a static KV cache: {reason}") from error

    @torch.no_grad()
    def step(self, tokens: np.ndarray, position: int) -> np.ndarray:
        """What the exported program computes. `position` is 0, or follows the call before."""
        if position == 0:
            self._cache = transformers.DynamicCache()
        return decoder.last_logits(self.model, torch.tensor(tokens), self._cache).float().numpy()
