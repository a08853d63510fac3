"""A program that is built as IR has no text, and still is cached, pickled, quoted and reported."""

import pickle
import re
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import outside

import tilewright
from tilewright import dialects
from tilewright.backends.base import Options
from tilewright.build.modules import module_of
from tilewright.compiler import pipeline
from tilewright.compiler.module_source import ModuleSource
from tilewright.compiler.program import compile_module
from tilewright.errors import Place, VerifyError
from tilewright.ir import Block, Builder, Location
from tilewright.ir.attributes import DenseElements, DenseResource, Resource
from tilewright.ir.location import DebugInfo
from tilewright.ir.types import BF16, F32, I1, INDEX, IntegerType, TensorType
from tilewright.text import print_ir

WEIGHTS = np.arange(5000, dtype=np.float32)
SAMPLES = [
    path
    for path in sorted(outside.ROOT.glob("tests/dialects/samples/*"))
    if path.stem != "builtin"  # whose ops are unknown
]
NOWHERE = Location()


def look_up(weights=WEIGHTS, location=NOWHERE, element=F32, as_resource=False):
    type = TensorType(weights.shape, element)
    value = DenseElements(type, weights)
    if as_resource:
        value = DenseResource(Resource("w", weights.view(np.uint8), 4), type)
    b = Builder(body := Block([INDEX]), location=location)
    table = b.value("arith.constant", [], type, value=value)
    return module_of("f", body, [b.value("tensor.extract", [table, body.arguments], element)])


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def error_of(function):
    with pytest.raises(tilewright.Error) as caught:
        function(len(WEIGHTS))
    return str(caught.value)


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-emulator"])
def test_errors_quote_the_model_before_and_after_pickling(target, tmp_path):
    (model := tmp_path / "model.py").write_text("def f(i):\n    return table[i]\nf(7)\n")
    caller = DebugInfo.named("layer", DebugInfo.of_place(Place(str(model), 3, 1)))
    location = Location(Place(str(model), 2, 12), caller)
    f = compile_module(look_up(location=location), Options(target))["f"]
    assert f(4999) == pickled(f)(4999) == 4999
    shown = error_of(f)
    assert re.search(r"(?s)model.py:2:12: error: .*return table.*:3:1: note: .*f\(7\)", shown)
    assert error_of(pickled(f)) == shown


def test_the_key_covers_every_weight_and_place(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    changed = WEIGHTS.copy()
    changed[2500] = -1
    assert compile_module(look_up(), Options())["f"](2500) == 2500
    assert compile_module(look_up(changed), Options())["f"](2500) == -1
    for line in (1, 2):
        location = Location(Place("gone.py", line, 1), DebugInfo('"layer"'))
        f = compile_module(look_up(location=location), Options())["f"]
        assert error_of(f).startswith(f"gone.py:{line}:1: error")
    monkeypatch.setattr(pipeline, "compile_function", None)
    assert pickled(compile_module(look_up(), Options())["f"])(3) == 3


@pytest.mark.parametrize(
    "weights, element, as_resource",
    [
        (WEIGHTS[::-1], F32, False),
        (WEIGHTS, F32, True),
        (WEIGHTS.astype(ml_dtypes.bfloat16), BF16, False),
        (WEIGHTS % 3 == 0, I1, False),
        ((WEIGHTS % 7).astype(ml_dtypes.int4), IntegerType(4), False),
    ],
)
def test_constants_travel_as_bytes(weights, element, as_resource):
    module = look_up(weights, NOWHERE, element, as_resource)
    data = pickle.dumps(compile_module(module, Options("interpreter"))["f"])
    assert len(data) < max(weights.nbytes, 2 * weights.size) + 2000
    assert [pickle.loads(data)(i) for i in (0, 3, 4999)] == list(weights[[0, 3, 4999]])


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_every_op_comes_back_with_its_place(path):
    module = dialects.parse(path.read_text(), "sample")
    text, blobs, places = ModuleSource(module, "m").stored()
    twin = ModuleSource.restored(text, "m", blobs, places).parse()
    assert print_ir(twin, debug_info=True) == print_ir(module, debug_info=True)
    assert [op.location.place for op in twin.walk()] == [op.location.place for op in module.walk()]


def test_a_module_is_verified():
    with pytest.raises(VerifyError, match=r"tensor\.extract"):
        compile_module(look_up(WEIGHTS.reshape(50, 100)), Options())


def test_a_reproducer_holds_the_module(monkeypatch, tmp_path):
    monkeypatch.delenv("TILEWRIGHT_TRACEBACK")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pipeline, "compile_function", None)
    with pytest.raises(tilewright.Error, match="internal error") as caught:
        compile_module(look_up(), Options(), "broken")["f"]
    path = Path(re.search(r"with the reproducer (.*)", str(caught.value))[1])
    assert tilewright.compile(path, "interpreter")["f"](4321) == 4321
