"""Published ONNX files, and PyTorch's exports, against ONNX Runtime.

The exports run where TILEWRIGHT_TEST_MODELS is set.
"""

import numpy as np
import pytest
from support import outside

import tilewright
from tilewright.backends.function import profile

onnx, onnxruntime, torch = map(outside.module, ("onnx", "onnxruntime", "torch"))
networks, hub = outside.module("support.networks"), outside.module("huggingface_hub")

ATTENTIONS = {
    "minilm": 6,
    "distilgpt2-body": 6,
    "resnet-50": 0,
    "mobilenet-v2": 0,
    "whisper-encoder": 4,
}


@pytest.fixture(autouse=True)
def unverified(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_VERIFY_EACH")  # on whole models it takes too long


def published(name):
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    except OSError as error:
        return outside.missing(f"cannot download {name}: {error}")


def theirs(model, outputs=0):
    session = onnxruntime.InferenceSession(model)
    names = [each.name for each in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, map(np.asarray, inputs))))[outputs]


def sentences():
    random = np.random.default_rng(0)
    for shape in ((1, 1), (3, 41), (2, 128)):
        mask = np.ones(shape, np.int64)
        mask[0, 30:] = 0
        yield random.integers(1000, 9000, shape), mask, np.zeros(shape, np.int64)


def attentions(function, inputs):
    return sum(k.launches for k in profile(function, inputs) if "attention" in k.name)


def test_minilm_at_several_sizes():
    file = published("model")
    function, expected = tilewright.compile(file)["main"], theirs(file)
    for inputs in sentences():
        networks.assert_near(function(*inputs), expected(*inputs))
    assert attentions(function, inputs) == 6


def test_quantised_minilm():
    """A last bit can move an activation to the next of 256 steps, and later layers magnify that.

    So ONNX Runtime differs even from itself without its optimiser. Only the start can be exact.
    """
    model = onnx.load(published("model_quantized"))
    first = [n.output[0] for n in model.graph.node if n.op_type == "DynamicQuantizeLinear"][:4]
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, 2, None) for name in first)
    function, plain = tilewright.compile(model)["main"], theirs(published("model"))
    for inputs in sentences():
        found, wanted = function(*inputs), theirs(model.SerializeToString(), slice(None))(*inputs)
        for ours, expected in zip(found[1:], wanted[1:], strict=True):
            assert np.abs(ours.astype(int) - expected).max() <= 1
            assert (ours != expected).mean() < 0.01
        errors = [np.linalg.norm(each[0] - plain(*inputs)) for each in (found, wanted)]
        assert errors[0] == pytest.approx(errors[1], rel=0.15)
    assert attentions(function, inputs) == 6


@pytest.mark.parametrize("opset", [None, 23])
@pytest.mark.parametrize("name", networks.marked_large(*ATTENTIONS))
def test_what_pytorch_exports(name, opset, tmp_path):
    """From operator set 23 on, attention is one op."""
    if opset and not ATTENTIONS[name]:
        pytest.skip("it has no attention")
    with torch.no_grad():
        network, file = networks.NETWORKS[name](), tmp_path / "model.onnx"
        options = {"dynamic_shapes": network.dynamic_shapes, "opset_version": opset}
        torch.onnx.export(network.model, network.batches[0], file, **options)
    function, expected = tilewright.compile(file)["main"], theirs(file)
    for inputs in network.batches:
        networks.assert_near(function(*inputs), expected(*inputs))
    assert attentions(function, inputs) == ATTENTIONS[name]
