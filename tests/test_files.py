"""Files as people save them give what the clean file gives."""

import codecs
import gzip
import io

import numpy as np
import pytest
from cli.commands import EXAMPLES, tilewright

from tilewright import files
from tilewright.errors import ArgumentError
from tilewright.ir.dtypes import dtype_named
from tilewright.runtime import array_files

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "latin-1": lambda text: text.encode("latin-1", "replace"),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
LAYOUT = """// größe
#b = #ttg.blocked<{sizePerThread = [1, 2], threadsPerWarp = [8, 4],
  warpsPerCTA = [1, 1], order = [1, 0]}>
"""
USES = {
    "a program.mlir": (
        "// größe\n" + (EXAMPLES / "matmul.mlir").read_text(),
        ["run", "{}", "--input=2x3xf32=1 2 3 4 5 6", "--input=3x2xf32=1", "--target=interpreter"],
    ),
    "a layout.ttgir": (LAYOUT, ["layout", "show", "{}"]),
    "a chip.toml": (
        "# größe\n" + (EXAMPLES / "accelerator.toml").read_text(),
        ["schedule", "-", "--accelerator", "{}", "--top=1"],
    ),
}
SMALL = """!t = tensor<8x8xi8>
func.func @f(%a: !t, %c: tensor<8x8xi32>) {
  %r = linalg.matmul ins(%a, %a : !t, !t) outs(%c : tensor<8x8xi32>) -> tensor<8x8xi32>
  return
}"""


@pytest.mark.parametrize("name", USES)
def test_text(name, tmp_path):
    text, words = USES[name]
    path, outputs = tmp_path / name, set()
    for save in (str.encode, *SAVED.values()):
        path.write_bytes(save(text))
        result = tilewright(*(word.format(path) for word in words), input=SMALL)
        assert result.exit_code == 0, result.stderr
        outputs.add(result.stdout)
    assert len(outputs) == 1


@pytest.mark.parametrize("how", ["crlf", "bom", "powershell", "utf-32"])
def test_a_piece_may_end_inside_a_character_or_a_line_ending(how, monkeypatch):
    text = "a\N{ROCKET}\né\n\nb\n" * 9
    for size in range(4, 12):
        monkeypatch.setattr(files, "PIECE", size)
        assert "".join(files.text_pieces(io.BytesIO(SAVED[how](text)), "f")) == text
        assert files.normalise_text("\ufeff" + text.replace("\n", "\r\n")) == text


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"ML\xefR\x0d", "`mlir-opt '{}' -o text.mlir`"),
        (gzip.compress(b"module {}", mtime=0), "gzip; unpack it"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_what_is_no_text_is_named(data, advice, tmp_path):
    (path := tmp_path / "a model.mlir").write_bytes(data)
    result = tilewright("run", path)
    assert result.exit_code == 1 and advice.format(path) in result.stderr


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("code", ["?", "i1", ">i2", "<u8", ">f2", ">f4", "<f8", ">c8", "<c16"])
def test_npy_as_numpy_writes_it(version, code, tmp_path):
    for shape in [(), (0, 3), (2, 3, 4)]:
        for order in "CF":
            numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 5
            array = np.array(numbers * (1 + 2j if "c" in code else 1), code, order=order)
            with open(path := tmp_path / "an array.npy", "wb") as stream:
                np.lib.format.write_array(stream, array, version)
            found = array_files.read_npy(str(path), array.dtype)
            assert found.dtype == array.dtype.newbyteorder("=") and found.flags.writeable
            assert found.shape == shape and np.array_equal(found, array)


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


def test_npy_as_others_write_it(tmp_path):
    path = tmp_path / "a.npy"
    for header, data, dtype, expected in [
        (
            "{'descr': '<i2', 'fortran_order': False, 'shape': (2L,), }",
            b"\1\0\2\0",
            "int16",
            [1, 2],
        ),
        ('{"shape":(2,),"descr":"|b1","fortran_order":False}', b"\0\xff", "bool", [0, 1]),
        ("{'descr': '>V2', 'fortran_order': False, 'shape': (1,)}", b"\x40\x40", "bfloat16", [3]),
        ("{'descr': '>V2', 'fortran_order': False, 'shape': (1,)}", b"\x3f\x80", "bfloat16", [1]),
    ]:
        path.write_bytes(npy(header, data))
        found = array_files.read_npy(str(path), dtype_named(dtype))
        assert found.tobytes() == np.array(expected, dtype_named(dtype)).tobytes()


def test_npy_that_would_be_misread(tmp_path):
    one = npy("{'descr': '|i1', 'fortran_order': False, 'shape': (1,)}", b"\1")
    for data, message in [
        (one + one, "several arrays"),
        (one + b"\2", "has 2 bytes of data, but its header says 1"),
        (one.replace(b"\1\0", b"\4\0", 1), "version 4.0"),
        (one[:9], "header is damaged"),
        (npy("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "header is damaged"),
        (npy(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**50},)}}"), "has 0 bytes"),
        (npy("{'descr': [('a', '|O')], 'fortran_order': False, 'shape': ()}"), "pickled"),
        (npy("{'descr': '<U3', 'fortran_order': False, 'shape': ()}"), "no numbers"),
    ]:
        (tmp_path / "a.npy").write_bytes(data)
        with pytest.raises(ArgumentError, match=message):
            array_files.read_npy(str(tmp_path / "a.npy"), np.dtype(np.int8))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(ArgumentError, match="No space"), files.atomic_writer(path) as stream:
        stream.write(b"new")
        raise OSError(28, "No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    with pytest.raises(ArgumentError, match="cannot be the name of a file"):
        files.write_text("a\0b", "")
