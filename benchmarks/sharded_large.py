"""How long planning takes for a model of Llama-70B's sizes, on 64 ranks of 80 GB.

    python benchmarks/sharded_large.py

The model has no weights: it is built on PyTorch's `meta` device. It is exported and imported once,
which takes some minutes, and its MLIR is kept.
"""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from on_ranks.programs import CACHE, plan_of

GPUS = ("--ranks=64", "--memory-per-rank=80GB", "--flops=400T", "--memory-bandwidth=3TB/s")
CLUSTERS = {
    "the default rates": GPUS[:2],
    "8 machines of 8 GPUs": (
        *GPUS,
        "--grid=8x8",
        "--latency=10us,2us",
        "--bandwidth=50GB/s,400GB/s",
    ),
}


def export(file: Path) -> None:
    import torch
    import transformers
    from generation import decoder

    sizes = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=8192,
        intermediate_size=28672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(sizes, dtype=torch.bfloat16)
        torch.export.save(decoder.exported(model.eval(), 8192), archive := file.with_suffix(".pt2"))
    subprocess.run([sys.executable, "-m", "tilewright", "import", archive, "-o", file], check=True)


def main() -> None:
    if not (file := CACHE / "llama-70b.mlir").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        export(file)
    for name, flags in CLUSTERS.items():
        start = time.perf_counter()
        plan = plan_of(file, *flags)
        seconds, predicted = time.perf_counter() - start, plan["predicted"]
        print(
            f"{name}: planned in {seconds:.0f} s, on a grid of {plan['grid']['shape']}, with "
            f"{dict(Counter(each['name'] for each in plan['collectives']))} and a peak of "
            f"{predicted['peak_bytes'] / 1e9:.1f} GB, for "
            f"{predicted['all_weight_bytes'] / 1e9:.0f} GB of weights"
        )


if __name__ == "__main__":
    main()
