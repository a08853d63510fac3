"""Whole models with their real weights, against eager PyTorch.

MiniLM always runs. The others take minutes and a gigabyte of downloads, and run where
TILEWRIGHT_TEST_MODELS is set.
"""

import pytest
from support import outside

import tilewright

torch = outside.module("torch")
networks = outside.module("support.networks")
load, batch = networks.load, networks.batch
calls = outside.module("tilewright.torch_backend.calls")

MINILM, TEXTS = networks.MINILM, networks.TEXTS
DECODERS = [networks.DISTILGPT2, networks.SMOLLM2]
ALL_MODELS, large = networks.ALL_MODELS, networks.large


@pytest.fixture(autouse=True)
def inference(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_VERIFY_EACH")  # on whole models it takes too long
    torch.compiler.reset()
    with torch.no_grad():
        yield


def check(model, output, batches, attentions):
    fast = torch.compile(model, backend="tilewright", fullgraph=True)
    for inputs in batches:
        with calls.profile() as kernels:
            ours = fast(**inputs)[output]
        theirs = model(**inputs)[output]
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm()
        assert sum(k.launches for k in kernels if "attention" in k.name) == attentions


def test_minilm():
    batches = [batch(MINILM, TEXTS)]
    if ALL_MODELS:
        batches += [batch(MINILM, [*TEXTS, "word " * count]) for count in (30, 77)]
    check(load("AutoModel", MINILM), "last_hidden_state", batches, attentions=6)


@large
@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder(name):
    model = load("AutoModelForCausalLM", name, dtype=torch.float32)
    longer = [*TEXTS, "word " * 30]
    batches = [batch(name, TEXTS), batch(name, TEXTS, "left"), batch(name, longer)]
    check(model, "logits", batches, model.config.num_hidden_layers)


@large
def test_resnet():
    torch.manual_seed(0)
    model = load("AutoModelForImageClassification", "microsoft/resnet-50")
    batches = [{"pixel_values": torch.randn(count, 3, 224, 224)} for count in (1, 2)]
    check(model, "logits", batches, attentions=0)


@pytest.mark.parametrize("name", ["mixtral", *networks.marked_large("t5-small", "whisper-tiny")])
def test_a_network(name):
    network = networks.NETWORKS[name]()
    fast = torch.compile(network.model, backend="tilewright", fullgraph=True)
    for inputs in network.batches:
        networks.assert_near(fast(*inputs), network.model(*inputs))


@pytest.mark.parametrize("name", ["mixtral", *networks.marked_large(*networks.PRETRAINED)])
def test_a_network_from_its_saved_files(name, tmp_path):
    network = networks.NETWORKS[name]()
    torch.export.save(network.exported(), tmp_path / "model.pt2")
    tilewright.compile(tmp_path / "model.pt2").save(tmp_path / "model.mlir")
    function = tilewright.compile(tmp_path / "model.mlir")["main"]
    for inputs in network.batches:
        networks.assert_near(function(*inputs), network.model(*inputs))


@large
def test_generate_with_a_growing_cache():
    model, inputs = load("AutoModelForCausalLM", DECODERS[0]), batch(DECODERS[0], TEXTS, "left")
    expected = model.generate(**inputs, max_new_tokens=16, do_sample=False)
    model.forward = torch.compile(model.forward, backend="tilewright", fullgraph=True)
    assert model.generate(**inputs, max_new_tokens=16, do_sample=False).equal(expected)
