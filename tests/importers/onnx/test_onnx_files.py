"""ONNX files as they are saved, downloaded and damaged."""

import subprocess
import sys

import numpy as np
import pytest
from support import outside

import tilewright
from tilewright.errors import ArgumentError

onnx = outside.module("onnx")
WEIGHTS, X = np.arange(600, dtype=np.float32).reshape(2, 300), np.ones((1, 2), np.float32)


def saved(folder, location=None):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]> g (float[n, 2] x) =>
            (float[n, 300] y) { y = MatMul(x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=bool(location), location=location)
    return folder / "model.onnx"


def assert_right(source, **options):
    np.testing.assert_array_equal(tilewright.compile(source, **options)["main"](x=X), X @ WEIGHTS)


def test_initializers_are_parameters(tmp_path):
    file = saved(tmp_path, "weights.bin")
    command = [sys.executable, "-m", "tilewright", "import", file, "-o", tmp_path / "saved.mlir"]
    subprocess.run(command, check=True)
    assert_right(file)
    assert_right(tmp_path / "saved.mlir")
    doubled = tilewright.compile(tmp_path / "saved.mlir", parameters={"w": 2 * WEIGHTS})
    np.testing.assert_array_equal(doubled["main"](X), 2 * X @ WEIGHTS)


def test_a_download_cache_links_both_files_elsewhere(tmp_path):
    saved(tmp_path / "blobs", "data")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to(f"../blobs/{name}")
    assert_right(snapshot / "model.onnx")


@pytest.mark.parametrize("how", ["up", "absolute", "link"])
def test_data_outside_the_folder_is_refused(how, tmp_path):
    file, secret = saved(tmp_path / "inner", "data"), tmp_path / "secret"
    (file.parent / "data").rename(secret)
    (file.parent / "link").symlink_to(secret)
    model = onnx.load(file, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {
        "up": "../secret",
        "absolute": str(secret),
    }.get(how, how)
    file.write_bytes(model.SerializeToString())
    with pytest.raises(ArgumentError, match="outside the model's folder"):
        tilewright.compile(file)


def test_missing_or_short_data(tmp_path):
    file, data = saved(tmp_path, "data"), tmp_path / "data"
    with pytest.raises(ArgumentError, match="give the model's path"):
        tilewright.compile(onnx.load(file, load_external_data=False))
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ArgumentError, match="'w' is stored in 'data', which is too short"):
        tilewright.compile(file)
    data.unlink()
    with pytest.raises(ArgumentError, match="which is missing"):
        tilewright.compile(file)


def test_a_file_cut_off_anywhere(tmp_path):
    file = saved(tmp_path)
    whole = file.read_bytes()
    for length in (*range(60), 1000, *range(len(whole) - 60, len(whole))):
        file.write_bytes(whole[:length])
        with pytest.raises(ArgumentError, match=r"model\.onnx: it is cut off"):
            tilewright.compile(file)


def test_a_pointer_of_git_lfs(tmp_path):
    (tmp_path / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ArgumentError, match="git lfs pull"):
        tilewright.compile(tmp_path / "model.onnx")


def test_a_name_that_is_no_text(tmp_path):
    file = saved(tmp_path)
    file.write_bytes(file.read_bytes().replace(b"MatMul", b"Mat\xfful"))
    with pytest.raises(ArgumentError, match="it is damaged"):
        tilewright.compile(file)
