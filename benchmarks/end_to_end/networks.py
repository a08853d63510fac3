"""Whole models in each engine. PyTorch is imported only in the processes that use it."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from comparison.worker import Unfit, relative_error, time_slice

TOKENS = 128
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Network:
    name: str  # on the Hugging Face hub
    loader: str  # the class of transformers that reads it
    output: str
    takes_text: bool = True

    def inputs(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        if not self.takes_text:
            return {"pixel_values": random.standard_normal((1, 3, 224, 224), np.float32)}
        tokens = random.integers(1000, 20000, (1, TOKENS))
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}

    def load(self) -> Any:
        """A module from the inputs, in their order, to one tensor."""
        import torch
        import transformers

        network, names = self, list(self.inputs())
        options = {"use_cache": False} if self.takes_text else {}

        class Plain(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                loader = getattr(transformers, network.loader)
                self.model = loader.from_pretrained(network.name, dtype=torch.float32)

            def forward(self, *inputs: Any) -> Any:
                return self.model(**dict(zip(names, inputs)), **options)[network.output]

        return Plain().eval()


NETWORKS = {
    "distilgpt2": Network("distilbert/distilgpt2", "AutoModelForCausalLM", "logits"),
    "minilm": Network("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", "last_hidden_state"),
    "resnet-50": Network("microsoft/resnet-50", "AutoModelForImageClassification", "logits", False),
}


class Original:
    """The model in eager PyTorch, as the source of the right answer and of the ONNX file."""

    def __init__(self, network: Network):
        import torch

        torch.set_grad_enabled(False)
        self.network, self.model = network, network.load()
        self.inputs = tuple(map(torch.from_numpy, network.inputs().values()))

    def expected(self) -> np.ndarray:
        return self.model(*self.inputs).numpy()

    def onnx_file(self, cache: Path) -> Path:
        import torch

        parts = (self.network.name.replace("/", "-"), *map(version, ("torch", "transformers")))
        folder = cache / "-".join(parts)
        if not folder.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as temporary:
                (draft := Path(temporary, "draft")).mkdir()
                names = list(self.network.inputs())
                torch.onnx.export(self.model, self.inputs, draft / "model.onnx", input_names=names)
                draft.rename(folder)
        return folder / "model.onnx"


class Runner:
    """The requests that one engine's process serves."""

    def __init__(self, network: Network, threads: int):
        self.network, self.threads = network, threads
        self.call: Callable[[], Any]

    def eager(self) -> None:
        """Images go in whichever memory format is the faster."""
        import torch

        first = Original(self.network)
        self.call = lambda: first.model(*first.inputs)
        if not self.network.takes_text:
            model = self.network.load().to(memory_format=torch.channels_last)
            image = first.inputs[0].contiguous(memory_format=torch.channels_last)
            calls = (self.call, lambda: model(image))
            self.call = min(calls, key=lambda call: min(time_slice(call) for _ in range(5)))

    def compiled(self, backend: str, options: dict[str, Any], cache: Path) -> float:
        """The seconds from `torch.compile` to the first result."""
        os.environ["TILEWRIGHT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
        if options.get("freezing"):  # Dynamo must know too, and reads it from here
            os.environ["TORCHINDUCTOR_FREEZING"] = "1"
        import torch

        original = Original(self.network)
        start = time.perf_counter()
        model = torch.compile(original.model, backend=backend, fullgraph=True, options=options)
        self.call = lambda: model(*original.inputs)
        self.call()
        return time.perf_counter() - start

    def onnxruntime(self, file: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        feed = self.network.inputs()
        self.call = lambda: session.run(None, feed)[0]

    def check(self, expected: np.ndarray) -> float:
        """Also warms the engine up."""
        error = max(relative_error(np.asarray(self.call()), expected) for _ in range(3))
        if not error <= TOLERANCE:
            raise Unfit(f"wrong result: relative error {error:.1e}")
        return error

    def slice(self) -> float:
        self.call()  # a call outlasts a slice, so this one wakes the threads
        return time_slice(self.call)
