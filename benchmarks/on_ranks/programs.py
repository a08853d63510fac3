"""The models' files, which are exported once and kept, and their plans."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import decoding  # noqa: F401
import platformdirs
from comparison.processes import Process
from decoding.files import CONTEXT
from end_to_end.networks import NETWORKS, Original
from generation import saved

CACHE = platformdirs.user_cache_path("tilewright-benchmarks")
LANGUAGE_MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
}
BATCH = 8


def program_of(model: str) -> Path:
    """A language model with its KV cache, or the ONNX file of any other."""
    with closing(Process(1)) as apart:
        if model in LANGUAGE_MODELS:
            folder = apart.ask(_saved, LANGUAGE_MODELS[model])
            return folder / saved.PROGRAM
        network = NETWORKS[model].resized(BATCH, NETWORKS[model].tokens)
        if not (folder := network.folder(CACHE)).exists():
            apart.ask(Original, network)
            apart.ask(Original.export, folder)
        return folder / "model.onnx"


def _saved(name: str) -> Path:
    return saved.obtain(CACHE / "decoding", name, "f32", CONTEXT)


def plan_of(program: Path, *flags: object) -> dict[str, Any]:
    """What `tilewright shard` reports."""
    command = [sys.executable, "-m", "tilewright", "shard", program, "--json", *map(str, flags)]
    return json.loads(subprocess.check_output(command))["functions"][0]
