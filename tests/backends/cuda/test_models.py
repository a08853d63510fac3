"""Whole imported models on the emulator, and on a GPU if there is one, against their frameworks."""

import re
import sys
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from support import outside
from support.commands import EXAMPLES
from support.gpu.emulated import Emulated
from support.gpu.traffic import RECORD, traffic
from support.quantised import dequantised
from support.sweeps import IS_FULL, sampled

import tilewright

torch, transformers = outside.module("torch"), outside.module("transformers")
sys.path.append(str(EXAMPLES))
decoder, nn = outside.module("generation.decoder"), torch.nn

CONTEXT, VOCABULARY, LAYERS = 48, 200, 2
SIZES = {"hidden_size": 64, "num_attention_heads": 2, "max_position_embeddings": CONTEXT}
SIZES |= {"vocab_size": VOCABULARY, "num_hidden_layers": LAYERS, "initializer_range": 0.1}
SIZES |= {"bos_token_id": 0, "eos_token_id": 1}
KINDS = {"llama": {"intermediate_size": 160, "num_key_value_heads": 1}, "gpt2": {}}
TENSOR_CORES = "mma.sync", "wgmma.mma_async"
only_in_a_sweep = pytest.mark.skipif(not IS_FULL, reason="only in a full sweep")


def error(ours, theirs):
    ours, theirs = (np.asarray(x, float) for x in (ours, theirs.detach().double()))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def tolerance(dtype):
    """Eager PyTorch rounds in the same places, but sums in another order."""
    return 1e-5 if dtype == torch.float32 else 3 * torch.finfo(dtype).eps


def on_emulator(model, folder, chip, weights=None):
    tilewright.compile(model).save(folder / "model.mlir", weights=weights)
    return Emulated(folder / "model.mlir", "main", chip, parameters=folder / "model.safetensors")


def kinds_of(function):
    return Counter(report.kernel.partition("_")[0] for report in function.reports)


def products_of(function):
    return [*function.launched("stream"), *function.launched("contraction")]


def array_of(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.numpy()


USUAL = [("llama", "bfloat16", "int4", "sm_80")]
OTHERS = [
    ("llama", "bfloat16", None, "sm_90a"),
    ("llama", "bfloat16", "int4", "sm_90a"),
    ("llama", "bfloat16", None, "sm_80"),
    ("llama", "float16", "int8", "sm_90a"),
    ("llama", "float32", "int4", "sm_80"),
    ("llama", "float32", "bf16", "sm_90a"),
    ("gpt2", "bfloat16", "int4", "sm_90a"),
    ("gpt2", "float32", None, "sm_80"),
]


@pytest.mark.parametrize(("kind", "dtype", "weights", "chip"), sampled(USUAL, USUAL + OTHERS))
def test_a_language_model_with_its_cache(kind, dtype, weights, chip, tmp_path):
    torch.manual_seed(0)
    dtype, config = getattr(torch, dtype), transformers.AutoConfig.for_model(kind, **SIZES)
    config.update(KINDS[kind])
    model = transformers.AutoModelForCausalLM.from_config(config).eval().to(dtype)
    step = on_emulator(decoder.exported(model, CONTEXT), tmp_path, chip, weights)
    if weights:
        stored = dequantised(tmp_path / "model.safetensors")
        for name, parameter in model.named_parameters(remove_duplicate=False):
            if (array := stored.get(f"model.{name}")) is not None:
                parameter.data = torch.tensor(array).to(dtype)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=38)
    expected = model(torch.tensor(tokens)[None]).logits[0]

    for start, stop in ((0, 35), (35, 36), (36, 37), (37, 38)):
        with traffic(step.device) as seen:
            logits = step(tokens[start:stop], start)
        assert error(logits, expected[stop - 1]) < tolerance(dtype)
        assert sum(seen.writes) <= tokens[start:stop].nbytes + 8 + RECORD
        assert seen.reads == [RECORD, logits.nbytes]
        kinds = kinds_of(step)
        assert (kinds["repack"], kinds["scatter"], kinds["attention"]) == (0, 2 * LAYERS, LAYERS)
        assert sum(report.executions for report in step.launched("serial")) < 100  # a check
        assert not kinds["contraction"] or start == 0
        for report in (*products_of(step), *step.launched("attention")):
            assert bool(report.named(*TENSOR_CORES)) == (dtype != torch.float32)
        if start == 0 and chip == "sm_90a" and dtype != torch.float32 and not weights:
            assert any(report.named("wgmma.mma_async") for report in products_of(step))
        for wrong, position, message in ((5, CONTEXT, "do not fit"), (VOCABULARY, 0, "bounds")):
            if start == 35:  # the next token shows that these leave the cache as it was
                with pytest.raises(tilewright.Error, match=message):
                    step(np.array([wrong]), position)
    assert set(re.findall(r"(\d+) bytes spill", step.assembler_log)) == {"0"}  # sines have a stack


def block(inputs, outputs, size, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    for array in (norm.running_var, norm.running_mean, norm.weight.data, norm.bias.data):
        array.uniform_(0.5, 1.5)
    return nn.Sequential(convolution, norm, nn.ReLU())


class Network(nn.Module):
    """A ResNet's stem and block, and then a MobileNet's."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, 16, 3, 2), nn.MaxPool2d(3, 2, 1))
        self.residual = nn.Sequential(block(16, 16, 3), block(16, 16, 3))
        self.mobile = nn.Sequential(block(16, 32, 1), block(32, 32, 3, groups=32))
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.mobile(x + self.residual(x)).mean((2, 3)))


NETWORKS = [("bfloat16", "sm_80"), ("bfloat16", "sm_90a"), ("float32", "sm_80")]


@pytest.mark.parametrize(("dtype", "chip"), sampled(NETWORKS[1:2], NETWORKS))
def test_a_convolutional_network(dtype, chip, tmp_path):
    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    model, x = Network().eval().to(dtype), torch.randn(2, 3, 21, 18).to(dtype)
    main = on_emulator(torch.export.export(model, (x,)), tmp_path, chip)
    with traffic(main.device) as seen:
        scores = main(array_of(x))
    assert error(scores, model(x)) < tolerance(dtype)
    assert (seen.writes, seen.reads) == ([x.nbytes], [scores.nbytes])
    assert len(products := products_of(main)) == 5
    assert all(bool(x.named(*TENSOR_CORES)) == (dtype != torch.float32) for x in products)
    # Only the windows of the image, with its three channels, and the means are ever copied.
    assert kinds_of(main)["repack"] <= 2 and not main.launched("serial")
    main.assert_no_spills()


@only_in_a_sweep
@pytest.mark.parametrize("through_onnx", [False, True])
def test_an_encoder(through_onnx, tmp_path):
    torch.manual_seed(0)
    dtype = torch.float16 if through_onnx else torch.bfloat16
    config = transformers.BertConfig(**SIZES, intermediate_size=96)
    model = transformers.BertModel(config).eval().to(dtype)
    ids, mask = torch.randint(VOCABULARY, (2, 21)), torch.ones(2, 21, dtype=torch.int64)
    mask[1, 15:] = 0
    source = torch.export.export(model, (), {"input_ids": ids, "attention_mask": mask})
    if through_onnx:
        outside.module("onnxscript")
        source = torch.onnx.export(source, verbose=False).model_proto
    main = on_emulator(source, tmp_path, "sm_80")
    with traffic(main.device) as seen:
        hidden, pooled = main(ids.numpy(), mask.numpy())
    expected = model(ids, mask)
    assert error(hidden, expected[0]) < tolerance(dtype) > error(pooled, expected[1])
    assert seen.reads == [RECORD, hidden.nbytes, pooled.nbytes]
    assert all(report.named(*TENSOR_CORES) for report in products_of(main))
    assert not main.launched("serial")
    assert kinds_of(main)["repack"] == (LAYERS if through_onnx else 0)  # of attention's f32


@only_in_a_sweep
def test_a_decoding_step_in_jax():
    jax = outside.module("jax")
    jnp, rng = jax.numpy, np.random.default_rng(0)

    def step(keys, values, x, turns, position):
        new = x * jax.lax.dynamic_slice(turns, (position, 0), (1, 64)).reshape(2, 32)
        keys = jax.lax.dynamic_update_slice(keys, new[:, None], (0, position, 0))
        values = values.at[:, position].set(x)
        scores = jnp.einsum("hd,hkd->hk", x, keys) + turns[position, :CONTEXT]
        weights = jax.nn.softmax(jnp.where(jnp.arange(CONTEXT) <= position, scores, -jnp.inf))
        return keys, values, jnp.einsum("hk,hkd->hd", weights, values).argmax(1)

    shapes = (2, CONTEXT, 32), (2, CONTEXT, 32), (2, 32), (CONTEXT, 64)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    main = Emulated(jax.jit(step).lower(*arrays, np.int32(0)).as_text(), "main")
    for position in map(np.int32, (0, 17, CONTEXT - 1, CONTEXT + 5)):
        with traffic(main.device) as seen:
            results = main(*arrays, position)
        for ours, theirs in zip(results, step(*map(jnp.array, arrays), position)):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)
        assert seen.reads == [RECORD, *(result.nbytes for result in results)]
        assert main.launched("pick")
        assert sum(report.executions for report in main.launched("serial")) < 200  # checks
