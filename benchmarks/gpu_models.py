"""The GPU benchmark's models: transformers' own code in bf16, with random weights.

An answer is right if it is near the same model's in f32.
"""

import copy
import runpy
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import gpu_programs
import torch
from gpu_engines import Call, Setting
from gpu_tables import OURS, UNDER_TORCH

import tilewright

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Model:
    name: str
    is_tiny: bool = False

    tolerance, unit = 0.08, "milliseconds"

    def figure(self, seconds: float) -> float:
        return 1e3 * seconds

    def shrunk(self) -> Self:
        return replace(self, is_tiny=True)

    def expected(self, *inputs: torch.Tensor) -> torch.Tensor:
        wide = copy.deepcopy(self.model).to(inputs[0].device, torch.float32)
        return self.result(
            wide(*(x.float() if x.is_floating_point() else x for x in inputs))
        ).double()

    def result(self, given: object) -> torch.Tensor:
        return given

    def source(self, *inputs: torch.Tensor) -> object:
        return torch.export.export(self.model, tuple(x.cpu() for x in inputs))

    def engines(self, setting: Setting, *inputs: torch.Tensor) -> dict:
        """Ours writes to `out`, so that all engines give a tensor."""
        placed = copy.deepcopy(self.model).to(setting.device)

        def called(model: torch.nn.Module) -> Call:
            return lambda: self.result(model(*inputs))

        def ours() -> Call:
            main, out = setting.compiled(self.source(*inputs), "main"), called(placed)().clone()
            arguments = [x if x.dim() else x.item() for x in inputs]
            return lambda: (main(*arguments, out=out), out)[1]

        def under_torch() -> Call:
            options = {"target": setting.target, "chip": setting.chip}
            return called(torch.compile(placed, backend="tilewright", options=options))

        engines = {OURS: ours, UNDER_TORCH: under_torch, "eager PyTorch": partial(called, placed)}
        return {name: each for name, each in engines.items() if self.has(name)}

    def has(self, engine: str) -> bool:
        return True


class _First(torch.nn.Module):
    def __init__(self, model: torch.nn.Module):
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


def _built(kind: str, auto: str, **sizes: object) -> torch.nn.Module:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **sizes)
    return getattr(transformers, auto).from_config(config).eval().to(torch.bfloat16)


class Bert(Model):
    """BERT-base on 8 texts of 512 tokens."""

    @cached_property
    def model(self) -> torch.nn.Module:
        tiny = {"num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 100}
        tiny |= {"hidden_size": 32, "intermediate_size": 32}
        return _First(_built("bert", "AutoModel", **tiny if self.is_tiny else {}))

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        return [torch.randint(100, (1, 8) if self.is_tiny else (8, 512), device=setting.device)]


class ResNet(Model):
    """ResNet-50 on 32 images."""

    @cached_property
    def model(self) -> torch.nn.Module:
        tiny = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
        return _First(_built("resnet", "AutoModel", **tiny if self.is_tiny else {}))

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        return [
            setting.random((1, 3, 16, 16) if self.is_tiny else (32, 3, 224, 224), torch.bfloat16)
        ]


class Llama(Model):
    """Eight layers of Llama 3.2 1B's sizes, and a cache of 2048 tokens, as generate.py has it.

    It takes a prompt of 512 tokens, or one token at position 1024. For int4, eager PyTorch has the
    dequantised weights in bf16.
    """

    @cached_property
    def decoder(self):
        sys.path.append(str(ROOT / "examples"))
        from generation import decoder

        return decoder

    @cached_property
    def model(self) -> torch.nn.Module:
        names = ["hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size"]
        names += "num_attention_heads", "num_key_value_heads"
        sizes = (64, 64, 1, 100, 2, 1) if self.is_tiny else (2048, 8192, 8, 32000, 32, 8)
        model = _built("llama", "AutoModelForCausalLM", **dict(zip(names, sizes)))
        return self.decoder.Decoder(model, 32 if self.is_tiny else 2048)

    @cached_property
    def folder(self) -> tempfile.TemporaryDirectory:
        return tempfile.TemporaryDirectory()

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        context, is_prompt = self.model.context, "prompt" in self.name
        tokens = torch.randint(100, (context // 4 if is_prompt else 1,), device=setting.device)
        if self.name.endswith("int4"):
            self._quantise()
        return [tokens, torch.tensor(0 if is_prompt else context // 2, device=setting.device)]

    def _quantise(self) -> None:
        path = Path(self.folder.name, "model.mlir")
        tilewright.compile(self._exported()).save(path, weights="int4")
        read = runpy.run_path(str(ROOT / "tests/support/quantised.py"))["dequantised"]
        stored = read(path.with_suffix(".safetensors"))
        for name, parameter in self.model.named_parameters():
            if name in stored:
                parameter.copy_(torch.tensor(stored[name]))

    def _exported(self) -> torch.export.ExportedProgram:
        return self.decoder.exported(self.model.model, self.model.context)

    def source(self, *inputs: torch.Tensor) -> object:
        return (
            Path(self.folder.name, "model.mlir") if self.name.endswith("int4") else self._exported()
        )

    def result(self, given: dict) -> torch.Tensor:
        return given["logits"]

    def has(self, engine: str) -> bool:
        return engine != UNDER_TORCH or not self.name.endswith("int4")


_KINDS = {"llama": Llama, "bert": Bert, "resnet": ResNet}
MODELS = [_KINDS[name.partition("_")[0]](name) for name in gpu_programs.MODELS]
