"""The benchmarks' whole models, and their files. PyTorch is imported only where it is used."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from comparison.worker import relative_error

TOLERANCE = 1e-4
_QUANTISED_SLACK = 1.25  # times ONNX Runtime's own distance from the model in f32
_IMAGE = ("pixel_values", (3, 224, 224))

Builder = Callable[[Any], Any]
"""Makes a model, given the package transformers."""


def _minilm(transformers: Any) -> Any:
    return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


def _distilgpt2(transformers: Any) -> Any:
    return transformers.AutoModel.from_pretrained("distilbert/distilgpt2", use_cache=False)


def _resnet(transformers: Any) -> Any:
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def _mobilenet(transformers: Any) -> Any:
    """Batch norms take their statistics from one batch. With the defaults, the result vanishes."""
    import torch

    model = transformers.MobileNetV2Model(transformers.MobileNetV2Config())
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.randn(4, *_IMAGE[1]))
    return model


def _whisper(transformers: Any) -> Any:
    return transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder


def _dinov2(transformers: Any) -> Any:
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small")


def _wav2vec2(transformers: Any) -> Any:
    return transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")


def _convnext(transformers: Any) -> Any:
    """At the default scale of 1e-6, a wrong block would not show in the result."""
    return transformers.ConvNextModel(transformers.ConvNextConfig(layer_scale_init_value=0.1))


@dataclass(frozen=True)
class Network:
    name: str
    build: Builder
    signal: tuple[str, tuple[int, ...]] | None = None  # an input and one sample's shape; or text
    quantised: tuple[str, str] | None = None  # a repository and its ONNX file
    batch: int = 1
    tokens: int = 128

    @property
    def takes_images(self) -> bool:
        return self.signal == _IMAGE

    def resized(self, batch: int, tokens: int) -> "Network":
        return replace(self, batch=batch, tokens=tokens)

    def inputs(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        if self.signal:
            name, shape = self.signal
            return {name: random.standard_normal((self.batch, *shape), np.float32)}
        tokens = random.integers(1000, 20000, (self.batch, self.tokens))
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        if self.quantised:
            inputs["token_type_ids"] = np.zeros_like(tokens)
        return inputs

    def load(self) -> Any:
        """A module in f32, from the inputs, in their order, to the model's first result."""
        import torch
        import transformers

        torch.manual_seed(0)
        model, names = self.build(transformers).float(), list(self.inputs())

        class Plain(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = model

            def forward(self, *inputs: Any) -> Any:
                return self.model(**dict(zip(names, inputs)))[0]

        return Plain().eval()

    def folder(self, cache: Path) -> Path:
        """Where its `Export` is kept."""
        sizes = f"{self.batch}" if self.signal else f"{self.batch}x{self.tokens}"
        return cache / "-".join((self.name, sizes, *map(version, ("torch", "transformers"))))


_USUAL = (
    Network("minilm", _minilm),
    Network("distilgpt2", _distilgpt2),
    Network("resnet-50", _resnet, _IMAGE),
    Network("mobilenet-v2", _mobilenet, _IMAGE),
    Network("whisper-encoder", _whisper, ("input_features", (80, 3000))),
)
_FURTHER = (
    Network("minilm-int8", _minilm, None, ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")),
    Network("dinov2", _dinov2, _IMAGE),
    Network("wav2vec2", _wav2vec2, ("input_values", (32_000,))),  # two seconds
    Network("convnext", _convnext, _IMAGE),
)
NETWORKS = {network.name: network for network in (*_USUAL, *_FURTHER)}
DEFAULT_NETWORKS = [network.name for network in _USUAL]


@dataclass(frozen=True)
class Export:
    """A model's ONNX file, and what is known of one call."""

    file: Path
    expected: np.ndarray
    tolerance: float
    flops: int  # of its products and convolutions
    weight_bytes: int  # without tables of embeddings, of which it reads a few rows

    @staticmethod
    def read(folder: Path) -> "Export":
        facts = json.loads((folder / "facts.json").read_text())
        return Export(folder / "model.onnx", np.load(folder / "expected.npy"), **facts)


def _attention_flops(
    query: Any, key: Any, value: Any, dropout: float = 0, is_causal: bool = False, **rest: Any
) -> int:
    """From shapes. A causal rule hides about half of the scores."""
    flops = 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return flops // 2 if is_causal else flops


class Original:
    """The model in eager PyTorch, as the source of the right answer and of the ONNX file."""

    def __init__(self, network: Network):
        import torch

        torch.set_grad_enabled(False)
        self.network, self.model = network, network.load()
        self.inputs = tuple(map(torch.from_numpy, network.inputs().values()))

    def expected(self) -> np.ndarray:
        return self.model(*self.inputs).numpy()

    def export(self, folder: Path) -> None:
        """Writes what `Export.read` reads."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            (draft := Path(temporary, "draft")).mkdir()
            expected = self.expected()
            tolerance = self._write_onnx(draft / "model.onnx", expected)
            facts = {"tolerance": tolerance, "flops": self._flops(), "weight_bytes": self._bytes()}
            (draft / "facts.json").write_text(json.dumps(facts))
            np.save(draft / "expected.npy", expected)
            draft.rename(folder)

    def _write_onnx(self, file: Path, expected: np.ndarray) -> float:
        """The relative error that an engine may have on the file.

        A last bit can move a quantised activation by a whole step, so no two engines agree. Each
        must be about as near to the model in f32 as ONNX Runtime is.
        """
        import huggingface_hub
        import onnxruntime
        import torch

        feed = self.network.inputs()
        if not self.network.quantised:
            torch.onnx.export(self.model, self.inputs, file, input_names=list(feed))
            return TOLERANCE
        file.write_bytes(
            Path(huggingface_hub.hf_hub_download(*self.network.quantised)).read_bytes()
        )
        theirs = onnxruntime.InferenceSession(file).run(None, feed)[0]
        return _QUANTISED_SLACK * relative_error(theirs, expected)

    def _flops(self) -> int:
        import torch
        from torch.utils.flop_counter import FlopCounterMode

        rules = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
        with FlopCounterMode(display=False, custom_mapping=rules) as counter:
            self.expected()
        return counter.get_total_flops()

    def _bytes(self) -> int:
        import torch

        layers = (x for x in self.model.modules() if not isinstance(x, torch.nn.Embedding))
        count = sum(weight.numel() for x in layers for weight in x.parameters(recurse=False))
        return count if self.network.quantised else 4 * count
