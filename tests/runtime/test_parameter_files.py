"""Finding each parameter among files and arrays, as users give them."""

import io
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
from support.weights import saved, type_of, with_weights

import tilewright
from tilewright.errors import ArgumentError
from tilewright.runtime.parameters.weight_files import WeightFile

W = np.arange(6, dtype=np.float32).reshape(2, 3)


def giving(w):
    body = f"func.func @main() -> {type_of(w)} {{\nLOAD\nreturn %w : {type_of(w)}\n}}"
    return with_weights(body, {"w": w})


def bound(parameters, like=W):
    return tilewright.compile(giving(like), "interpreter", parameters=parameters)["main"]()


def refusal(parameters):
    with pytest.raises(tilewright.Error) as caught:
        bound(parameters)
    assert caught.value.place.line == 1
    return caught.value.message


@pytest.mark.parametrize(
    "dtype",
    [
        *(bool, np.int8, np.uint8, np.uint16, np.int32, np.uint64, np.float16, np.float64),
        *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
    ],
)
def test_each_dtype_is_read_among_others(dtype, tmp_path):
    w, others = W.astype(dtype), {"a": np.ones(3, np.int8), "none": np.ones((0, 2)), "z": W}
    assert bound(saved(tmp_path / "w.safetensors", w=w, **others), w).tobytes() == w.tobytes()


def test_any_byte_but_zero_is_true():
    flags = np.uint8([0, 2, 255]).view(bool)
    assert bound({"w": flags}, flags).tobytes() == b"\0\1\1"


def test_arrays_may_have_any_strides_and_byte_order():
    for w in (np.asfortranarray(W), W.astype(">f4"), np.repeat(W, 2, 1)[:, ::2]):
        np.testing.assert_array_equal(bound({("model", "w"): w}), W)


def test_a_torch_module_s_parameters_are_taken_as_they_are():
    torch = pytest.importorskip("torch")
    w = torch.nn.Parameter(torch.from_numpy(W).bfloat16())
    np.testing.assert_array_equal(bound({"w": w}, W.astype(ml_dtypes.bfloat16)), W)


def test_files_are_found_by_scope_and_may_be_several(tmp_path):
    (folder := tmp_path / "lr=0.1").mkdir()
    right, wrong = saved(folder / "a.safetensors", w=W), saved(tmp_path / "b.safetensors", w=-W)
    rest = saved(tmp_path / "c.safetensors", v=W)
    for given in (str(right), [rest, right, right], [f"draft={wrong}", f"model={right}"]):
        np.testing.assert_array_equal(bound(given), W)
    assert f"is in both {right} and {wrong}" in refusal([right, wrong])
    assert 'has that key, but for the scope "draft"' in refusal(f"draft={right}")


def test_one_key_does_not_serve_two_scopes():
    text = giving(W) + 'util.global @v = #flow.parameter.named<"draft"::"w"> : tensor<2x3xf32>'
    with pytest.raises(ArgumentError, match="give each its scope"):
        tilewright.compile(text, parameters={"w": W})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, 'the parameter "model"::"w" has no value; give it with --parameters'),
        ({"bert.w": W}, 'is not in `parameters`; did you mean "bert.w"?'),
        ({"w0": W}, 'did you mean "w0"?'),
        ({"w": W.T}, "must be tensor<2x3xf32>, but got shape [3, 2]"),
        ({"w": W.astype(np.float16)}, "but got elements of float16"),
        ({"w": W.tolist()}, "but got a list"),
        ({0: W}, "name must be a key or (scope, key)"),
        (W, "must be a path, a list of paths, or a mapping"),
        ("absent.safetensors", "cannot read absent.safetensors: No such file"),
    ],
)
def test_values_that_do_not_fit_are_errors_at_the_global(given, message):
    assert message in refusal(given)


def archive():
    np.savez(stream := io.BytesIO(), w=W)
    return stream.getvalue()


def with_header(header, data):
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:20], "is truncated"),
        (lambda data: data + b"\n", "or padded"),
        (lambda data: data.replace(b"[2,3]", b"[3,3]"), "is a damaged safetensors file"),
        (lambda data: data.replace(b"[2,3]", b"[3,2]"), "but got shape [3, 2]"),
        (lambda _: b"", "is empty"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda _: archive(), "zip archive, as torch.save"),
        (lambda _: pickle.dumps(W), "is a pickle"),
        (lambda _: b'{\n  "weight_map": {}}', "if it is an index"),
        (lambda _: W.tobytes(), "is not a safetensors file"),
        (
            lambda _: with_header(b'{"w":{"dtype":"F4","shape":[6],"data_offsets":[0,3]}}', b"abc"),
            "is F4 of shape [6], which is not supported",
        ),
    ],
)
def test_a_file_that_is_not_the_weights_is_named(change, message, tmp_path):
    path = saved(tmp_path / "w.safetensors", w=W)
    path.write_bytes(change(path.read_bytes()))
    assert message in (found := refusal(path))
    assert str(path) in found


@pytest.mark.parametrize("kept", [10, None])
def test_a_file_that_changes_while_it_is_read_is_refused(kept, tmp_path, monkeypatch):
    path, offer = saved(tmp_path / "w.safetensors", w=W), WeightFile.offer

    def rewriting(file, key):
        path.write_bytes((path.read_bytes() + b" ")[:kept])
        return offer(file, key)

    monkeypatch.setattr(WeightFile, "offer", rewriting)
    with pytest.raises(ArgumentError, match="changed while it was being read"):
        bound(path)
