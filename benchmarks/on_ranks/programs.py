"""The models' files, which are exported once and kept, and their plans."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import platformdirs
from comparison.processes import Process
from decoding.files import SMOL, Files
from end_to_end.networks import NETWORKS, Original
from generation import saved

CACHE = platformdirs.user_cache_path("tilewright-benchmarks")
LANGUAGE_MODELS = {
    "smollm2": SMOL,
    "gpt2": "openai-community/gpt2",
}
BATCH = 8


def program_of(model: str) -> Path:
    """A language model with its KV cache, or the ONNX file of any other."""
    if model in LANGUAGE_MODELS:
        return Files(CACHE / "decoding", LANGUAGE_MODELS[model], "f32").folder / saved.PROGRAM
    network = NETWORKS[model].resized(BATCH, NETWORKS[model].tokens)
    if not (folder := network.folder(CACHE)).exists():
        with closing(Process(1)) as apart:
            apart.ask(Original, network)
            apart.ask(Original.export, folder)
    return folder / "model.onnx"


def plan_of(program: Path, *flags: object) -> dict[str, Any]:
    """What `tilewright shard` reports."""
    command = [sys.executable, "-m", "tilewright", "shard", program, "--json", *map(str, flags)]
    return json.loads(subprocess.check_output(command))["functions"][0]
