"""`save(weights=...)` and `tilewright import --weights`."""

import dataclasses
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import outside
from support.commands import tilewright as command
from support.quantised import dequantised
from support.weights import linear, normal, type_of, with_weights

import tilewright
from tilewright.errors import ArgumentError

FORMATS = ["bf16", "int8", "int4"]
W = normal(72, 64)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def product(w):
    """`x @ w.T` in the type of `w`, for a square `x`."""
    rows, depth = w.shape
    text = linear(depth, depth, rows).replace("f32", type_of(w).rpartition("x")[2][:-1])
    return with_weights(text, {"w": w})


def converted(source, weights, **parameters):
    program = tilewright.compile(source, "interpreter", parameters=parameters or None)
    return program.save("m.mlir", weights=weights)


def seen(w, target="interpreter"):
    """The matrix that the saved `product` multiplies by."""
    return tilewright.compile("m.mlir", target)["main"](np.eye(w.shape[1], dtype=w.dtype)).T


def error(near, exact):
    near, exact = near.astype(np.float64), exact.astype(np.float64)
    return np.linalg.norm(near - exact) / np.linalg.norm(exact)


def shapes():
    return {key: array.shape for key, array in load_file("m.safetensors").items()}


def notes(report):
    return {tensor.name: tensor.note for tensor in report.tensors}


@pytest.mark.parametrize(("weights", "most"), [("bf16", 0.002), ("int8", 0.007), ("int4", 0.083)])
def test_the_saved_program_computes_with_the_documented_values(weights, most):
    report, near = converted(product(W), weights, w=W), dequantised("m.safetensors")["w"]
    np.testing.assert_array_equal(seen(W, "cpu"), near)
    assert report.error == pytest.approx(error(near, W), rel=1e-4)
    assert report.error < most
    size = sum(array.nbytes for array in load_file("m.safetensors").values())
    assert (report.bytes_before, report.bytes_after) == (W.nbytes, size)
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.weights = None


def test_int4_is_closer_than_scaling_by_the_extreme():
    w = np.random.default_rng(0).standard_t(4, (128, 64)).astype(np.float32)
    converted(product(w), "int4", w=w)
    groups, near = w.reshape(-1, 32), dequantised("m.safetensors")["w"].reshape(-1, 32)
    scales = np.take_along_axis(groups, abs(groups).argmax(1)[:, None], 1) / -8
    plain = np.rint(groups / scales).clip(-8, 7) * scales
    assert error(near, groups) < 0.97 * error(plain, groups)
    assert all(error(a, x) < 1.01 * error(b, x) for a, b, x in zip(near, plain, groups))


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_extreme_values_stay_finite_and_zeros_stay_zero(weights, dtype):
    limits = ml_dtypes.finfo(np.float32 if dtype == np.float64 else dtype)
    w = W.astype(dtype)
    w[0], w[1, :32], w[2] = 0, 0, limits.smallest_subnormal
    w[3], w[4, :2], w[5] = limits.max, (limits.max, limits.min), W[5] * float(limits.tiny)
    report = converted(product(w), weights, w=w)
    near = seen(w)
    np.testing.assert_array_equal(near, dequantised("m.safetensors")["w"].astype(dtype))
    assert near.dtype == dtype
    assert not near[0].any()
    assert not near[1, :32].any()
    assert error(near[6:], w[6:]) < 0.09
    assert report.error == pytest.approx(error(near, w), rel=1e-3, abs=1e-6)
    assert report.error < 0.09
    assert bool(report.converted) == (weights != "bf16" or w.itemsize > 2)


@pytest.mark.parametrize(
    ("w", "note"),
    [
        (np.where(W > 3, np.nan, W), "a NaN or an infinity"),
        (np.where(W > 3, -np.inf, W), "a NaN or an infinity"),
        (W.astype(np.float64) * 1e100, "too large"),
        (W * np.float32(1e-40), "too small"),
        (normal(2048, 2).astype(np.float16), "no smaller"),
    ],
)
def test_values_that_no_format_suits_are_left_alone(w, note):
    assert note in str(converted(product(w), "int4", w=w))
    np.testing.assert_array_equal(load_file("m.safetensors")["w"], w, strict=True)


def test_a_nearly_constant_column_keeps_8_bits():
    w = W.copy()
    w[:, 5] = 1 + W[:, 5] / 1000
    assert "as int8     w" in str(converted(product(w), "int4", w=w))
    assert error(seen(w), w) < 0.007


def test_a_matrix_of_zeros_has_no_error():
    assert converted(product(W), "int4", w=0 * W).error == 0
    assert not seen(W).any()


def test_a_converted_model_is_narrowed_only_from_bf16():
    tilewright.compile(product(W), parameters={"w": W}).save("first.mlir", weights="bf16")
    assert converted("first.mlir", "int4").error < 0.083
    np.testing.assert_array_equal(seen(W), near := dequantised("m.safetensors")["w"])
    tilewright.compile("m.mlir").save("second.mlir")
    for weights in FORMATS:
        assert not converted("second.mlir", weights).converted
        np.testing.assert_array_equal(seen(W), near)


def test_a_file_of_the_users_is_never_replaced_by_a_lossy_one():
    Path("m.mlir").write_text(text := product(W))
    save_file({"w": W}, "m.safetensors")
    with pytest.raises(ArgumentError, match="which Tilewright did not write"):
        converted(text, "bf16", w=W)
    assert Path("m.mlir").read_text() == text
    np.testing.assert_array_equal(load_file("m.safetensors")["w"], W)


def test_a_saved_model_is_not_converted_over_its_own_weights():
    converted(product(W), None, w=W)
    given = tilewright.compile(product(W), parameters="./m.safetensors")
    for program in (tilewright.compile("m.mlir"), given):
        with pytest.raises(ArgumentError, match="the weights that it is converted from"):
            program.save("m.mlir", weights="int4")
    np.testing.assert_array_equal(load_file("m.safetensors")["w"], W)


def test_the_command_prints_the_report():
    w = normal(96, 48)
    Path("a.mlir").write_text(product(w))
    save_file({"w": w}, "w.safetensors")
    given = "a.mlir", "--parameters", "w.safetensors", "-o", "m.mlir"
    output = command("import", *given, "--weights", "int4").stdout
    assert output == f"{converted(product(w), 'int4', w=w)}\n"
    assert "18.4 kB -> 5.0 kB" in output
    assert "as int8     w (5.0 kB): its depth is no multiple of 32" in output
    assert command("import", *given).stdout == ""
    assert converted(product(w), None, w=w) is None
    with pytest.raises(ArgumentError, match="'int4' or None, not 'int3'"):
        converted(product(w), "int3", w=w)


def test_what_may_change_is_left_alone():
    text = product(W).replace("private @w", "private mutable @w")
    assert notes(converted(text, "int8", w=W)) == {"w": "the program may change it"}


def test_new_keys_take_no_other_parameters_place():
    other = {"w.codes": normal(3)}
    converted(with_weights("", other) + product(W), "int8", w=W, **other)
    assert shapes() == {"w.codes": (3,), "w_.codes": (72, 64), "w_.scales": (72, 1)}
    assert error(seen(W), W) < 0.007


def test_an_inline_constant_becomes_parameters():
    constant = f'%w = arith.constant dense<"0x{W.tobytes().hex()}"> : {type_of(W)}'
    converted(linear(64, 64, 72).replace("LOAD", constant), "int4")
    assert shapes() == {"constant0.codes": (72, 2, 16), "constant0.scales": (72, 2, 1)}
    np.testing.assert_array_equal(seen(W), dequantised("m.safetensors")["constant0"])
    assert Path("m.mlir").stat().st_size < 4000


def test_each_use_in_a_pytorch_model():
    torch = outside.module("torch")
    sizes = {
        **dict.fromkeys(("tied", "table", "rotary", "added"), (80, 64)),
        "turned": (64, 96),
        "joined": (128, 64),
        "experts": (3, 64, 32),
        "small": (8, 64),
        "filter": (64, 64, 3),
        "pointwise": (64, 64, 1),
    }

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.ParameterDict({k: torch.randn(s) / 8 for k, s in sizes.items()})

        def forward(self, ids):
            w, f = self.w, torch.nn.functional
            x = f.embedding(ids, w.tied) + w.table[ids] + w.added.sum(0)
            x = (x.expand(2, -1, -1) * w.rotary[ids]).sum(0)
            x = (x * x.square().mean(1, True)).double() @ w.turned.double()
            x = sum(f.linear(x[:, :64].float(), half) for half in w.joined.chunk(2))
            x = f.conv1d(f.conv1d(x.t(), w.filter, padding=1), w.pointwise).t()
            return f.linear(x, w.tied), f.linear(x, w.small), x[:, None] @ w.experts[ids % 3]

    torch.manual_seed(0)
    model, ids = Model().requires_grad_(False), torch.tensor([3, 79, 1])
    exported = torch.export.export(model, (ids,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    left = {name: note for name, note in notes(converted(exported, "int4")).items() if note}
    assert left == {
        "w.tied": "it is a tied embedding, whose error goes straight into the logits",
        "w.added": "it is neither a factor of a product nor a table of rows",
        "w.rotary": "its rows scale other values, as a rotary table's do",
        **dict.fromkeys(("w.filter", "w.pointwise"), "it is a convolution's filter"),
    }
    assert {key: shape for key, shape in shapes().items() if key.endswith(".scales")} == {
        "w.tied.scales": (80, 1),
        "w.table.scales": (80, 2, 1),
        "w.turned.scales": (2, 1, 96),
        "w.joined.scales": (128, 2, 1),
        "w.experts.scales": (3, 2, 1, 32),
    }
    model.load_state_dict({k: torch.tensor(x) for k, x in dequantised("m.safetensors").items()})
    for ours, theirs in zip(tilewright.compile("m.mlir")["main"](ids), model(ids), strict=True):
        assert error(ours, theirs.numpy()) < 1e-5


def test_an_onnx_model():
    onnx = outside.module("onnx")
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
      g (int64[n] ids) => (float[n, 64] y) {
        x = Gather(table, ids)
        h = Gemm<transB = 1>(x, first)
        y = MatMul(h, second) }""")
    weights = {"table": W, "first": normal(96, 64), "second": normal(96, 64, seed=1)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    converted(model, "int8")
    assert [shapes()[f"{key}.scales"] for key in weights] == [(72, 1), (96, 1), (1, 64)]
    near, ids = dequantised("m.safetensors"), np.array([71, 0])
    expected = near["table"][ids] @ near["first"].T @ near["second"]
    assert error(tilewright.compile("m.mlir")["main"](ids), expected) < 1e-5


def test_a_jax_function_that_closes_over_its_weights():
    jax = outside.module("jax")

    def model(table, heads, layers, ids):
        x = jax.numpy.asarray(table)[ids].reshape(-1, 2, 32)
        x = jax.numpy.einsum("nhd,hde->ne", x, heads)
        return jax.lax.scan(lambda x, w: (x @ w, None), x, layers)[0]

    weights, ids = (W, normal(2, 32, 64), normal(3, 64, 64)), np.int32([5, 70])
    lowered = jax.jit(lambda ids: model(*weights, ids)).lower(ids)
    converted(lowered, "int8")
    scales = sorted(shape for key, shape in shapes().items() if key.endswith(".scales"))
    assert scales == [(1, 1, 64), (3, 1, 64), (72, 1)]
    near = {x.shape: x for x in dequantised("m.safetensors").values()}
    expected = np.asarray(model(*(near[w.shape] for w in weights), ids))
    assert error(tilewright.compile("m.mlir")["main"](ids), expected) < 1e-5
