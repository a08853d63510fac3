"""A Hugging Face causal model and its KV cache as one module, which `torch.export` can take."""

import inspect
import os
from typing import Any
from unittest import mock

import torch
import transformers


def last_logits(model: Any, tokens: torch.Tensor, cache: Any, **more: Any) -> torch.Tensor:
    is_renamed = "cache" in inspect.signature(model.forward).parameters
    more["cache" if is_renamed else "past_key_values"] = cache
    return model(tokens[None], use_cache=True, logits_to_keep=1, **more).logits[0, -1]


class _Slots(transformers.StaticLayer):
    """One layer's view of the cache for one call, whose first token is at `position`."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, position: torch.Tensor):
        super().__init__(max_cache_len=keys.shape[2])
        self.keys, self.values, self.cumulative_length = keys, values, position
        self.is_initialized = True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        places = self.cumulative_length + torch.arange(keys.shape[2], device=keys.device)
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)


class Decoder(torch.nn.Module):
    """The cache is in buffers, so it becomes state of the program. The caller keeps the position.

    A layer with a sliding window gets the whole length too, and its own mask hides what is too old.
    """

    def __init__(self, model: Any, context: int):
        super().__init__()
        self.model, self.context, self.cache = model, context, torch.nn.ModuleList()
        last_logits(model, torch.tensor([0]), sample := transformers.DynamicCache())
        for layer in sample.layers:
            self.cache.append(held := torch.nn.Module())
            for name, x in (("key", layer.keys), ("value", layer.values)):
                zeros = x.new_zeros((1, x.shape[1], context, x.shape[3]))
                held.register_buffer(name, zeros, persistent=False)
        if not self.cache:
            raise ValueError("it has no KV cache")

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> dict[str, torch.Tensor]:
        """The logits of the token that follows `tokens`, of which the first is at `position`."""
        count = tokens.shape[0]
        torch._assert_async(
            (position >= 0) & (position <= self.context - count),
            f"the tokens do not fit in the cache, which holds positions 0 to {self.context - 1}",
        )
        layers = [_Slots(held.key, held.value, position) for held in self.cache]
        cache = transformers.Cache(layers=layers)
        places = position + torch.arange(count, device=tokens.device)
        return {"logits": last_logits(self.model, tokens, cache, position_ids=places[None])}


@torch.no_grad()
def exported(model: Any, context: int) -> torch.export.ExportedProgram:
    """`main(tokens, position)`, for any number of tokens."""
    example = torch.zeros(2, dtype=torch.int64), torch.tensor(0)
    sizes = {"tokens": {0: torch.export.Dim.DYNAMIC}, "position": None}
    # Without this, transformers copies the keys and values for each head of a group.
    with mock.patch.dict(os.environ, TRANSFORMERS_SDPA_FORCE_GQA="1"):
        return torch.export.export(Decoder(model, context), example, dynamic_shapes=sizes)
