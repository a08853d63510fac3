"""Generate text with a language model that Tilewright compiles, and show the tokens per second.

pip install ".[torch]" transformers
python examples/generate.py "Why is the sky blue?"
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers


def tokens_after(
    prompt: torch.Tensor, model: Any, step: Callable[..., Any], room: int
) -> Iterator[int]:
    """The likeliest token each time. The KV cache has a fixed size, so that two programs do all
    the work: one for the prompt, and one for a single token.
    """
    cache = transformers.StaticCache(config=model.config, max_cache_len=prompt.shape[1] + room)
    tokens = prompt
    for _ in range(room):
        tokens = step(tokens, cache)
        yield int(tokens)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--eager", action="store_true", help="run eager PyTorch, to compare")
    arguments = parser.parse_args()
    if arguments.tokens < 2:
        parser.error("--tokens must be at least 2")
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            arguments.model, dtype=torch.float32
        )
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {arguments.model}: {error}")

    text = arguments.prompt
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer(text, return_tensors="pt").input_ids
    limit = model.config.max_position_embeddings
    if not 0 < prompt.shape[1] <= limit - arguments.tokens:
        parser.error(f"the prompt must have a token, and at most {limit} together with --tokens")

    def step(tokens: torch.Tensor, cache: Any) -> torch.Tensor:
        return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    if not arguments.eager:
        step = torch.compile(step, backend="tilewright", fullgraph=True, dynamic=False)
    with torch.no_grad():
        start = time.perf_counter()
        warming = tokens_after(prompt, model, step, arguments.tokens)
        next(warming), next(warming)
        print(f"ready in {time.perf_counter() - start:.1f} s\n", file=sys.stderr)

        streamer, times = transformers.TextStreamer(tokenizer, skip_special_tokens=True), []
        start = time.perf_counter()
        for token in tokens_after(prompt, model, step, arguments.tokens):
            times.append(time.perf_counter())
            streamer.put(torch.tensor([token]))
            if token == tokenizer.eos_token_id:
                break
        streamer.end()
    report = f"\n{prompt.shape[1]} tokens of prompt in {1e3 * (times[0] - start):.0f} ms"
    if later := len(times) - 1:
        report += f", then {later} more at {later / (times[-1] - times[0]):.1f} tokens per second"
    print(report, file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
