"""Whole models, each as a module that takes tensors by position and gives one."""

import os
from dataclasses import dataclass

import pytest
import torch
import transformers
from support import outside

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILGPT2, SMOLLM2 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["A tile is a block of a tensor that fits in the cache, or in the registers.", "Why not?"]
ALL_MODELS = bool(os.environ.get("TILEWRIGHT_TEST_MODELS"))
large = pytest.mark.skipif(not ALL_MODELS, reason="TILEWRIGHT_TEST_MODELS is not set")


def marked_large(*names):
    return [pytest.param(name, marks=large) for name in names]


def load(kind, name, **options):
    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except OSError as error:
        return outside.missing(f"cannot download {name}: {error}")


def batch(name, texts, side="right"):
    tokenizer = load("AutoTokenizer", name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(texts, padding=True, return_tensors="pt"))


def assert_near(ours, theirs):
    ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
    assert ours.shape == theirs.shape
    assert (ours - theirs).norm() <= 1e-4 * theirs.norm()


class _Plain(torch.nn.Module):
    def __init__(self, model, names, settings):
        super().__init__()
        self.model, self.names, self.settings = model, names, settings

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)), **self.settings)[0]


@dataclass(frozen=True)
class Network:
    model: torch.nn.Module
    batches: list[tuple]  # the sizes that differ among them are dynamic

    @property
    def dynamic_shapes(self):
        varying = (
            {
                axis: torch.export.Dim.DYNAMIC
                for axis, sizes in enumerate(zip(*shapes))
                if len(set(sizes)) > 1
            }
            for shapes in zip(*([x.shape for x in inputs] for inputs in self.batches))
        )
        return (tuple(varying),)

    def exported(self):
        return torch.export.export(self.model, self.batches[0], dynamic_shapes=self.dynamic_shapes)


def _network(model, batches, **settings):
    plain = _Plain(model, list(batches[0]), settings).eval()
    return Network(plain, [tuple(each.values()) for each in batches])


def _texts(name):
    batches = [batch(name, TEXTS), batch(name, [*TEXTS, "word " * 30])]
    return [{key: each[key] for key in ("input_ids", "attention_mask")} for each in batches]


def _decoder(kind, name):
    return _network(load(kind, name, dtype=torch.float32), _texts(name), use_cache=False)


def _images():
    torch.manual_seed(0)
    return [{"pixel_values": torch.randn(count, 3, 224, 224)} for count in (2, 1)]


def _with_decoder_inputs(batches):
    torch.manual_seed(0)
    rows = (len(next(iter(each.values()))) for each in batches)
    return [
        each | {"decoder_input_ids": torch.randint(1000, (count, length))}
        for each, count, length in zip(batches, rows, (5, 9))
    ]


def _sounds():
    torch.manual_seed(0)
    return [{"input_features": torch.randn(1, 80, 3000)} for _ in range(2)]


def _t5():
    name = "google-t5/t5-small"
    model = load("AutoModelForSeq2SeqLM", name)
    return _network(model, _with_decoder_inputs(_texts(name)), use_cache=False)


def _whisper():
    return load("WhisperForConditionalGeneration", "openai/whisper-tiny")


def _mixtral():
    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    counts = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 4}
    model = transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**sizes, **counts, initializer_range=0.2)
    )
    batches = [{"input_ids": torch.randint(128, shape)} for shape in ((2, 6), (2, 11))]
    return _network(model, batches, use_cache=False)


def _mobilenet():
    """With random weights, only statistics from data keep its values from vanishing."""
    batches = _images()
    model = transformers.MobileNetV2Model(transformers.MobileNetV2Config())
    for _ in range(3):
        model(**batches[0])
    return _network(model, batches)


NETWORKS = {
    "minilm": lambda: _network(load("AutoModel", MINILM), _texts(MINILM)),
    "distilgpt2": lambda: _decoder("AutoModelForCausalLM", DISTILGPT2),
    "distilgpt2-body": lambda: _decoder("AutoModel", DISTILGPT2),
    "smollm2": lambda: _decoder("AutoModelForCausalLM", SMOLLM2),
    "resnet-50": lambda: _network(
        load("ResNetForImageClassification", "microsoft/resnet-50"), _images()
    ),
    "mobilenet-v2": _mobilenet,
    "t5-small": _t5,
    "whisper-tiny": lambda: _network(_whisper(), _with_decoder_inputs(_sounds()), use_cache=False),
    "whisper-encoder": lambda: _network(_whisper().model.encoder, _sounds()),
    "mixtral": _mixtral,
}
PRETRAINED = ("minilm", "distilgpt2", "smollm2", "resnet-50", "t5-small", "whisper-tiny")
