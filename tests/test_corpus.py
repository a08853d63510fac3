"""IREE's and StableHLO's own tests, which check themselves, on the interpreter and on the cpu."""

from contextlib import nullcontext

import pytest
from support import outside
from support.sweeps import IS_FULL

import tilewright
from tilewright.errors import CheckError

FILES = sorted(outside.shared("corpus/iree").glob("*/*.mlir"))
STABLEHLO = sorted(outside.shared("corpus/stablehlo").glob("*.mlir"))

# Its terms cancel, so it expects the rounding errors of f32, and the interpreter sums in f64.
TOO_EXACT = {("reduce_window_add_float32_12_12", "interpreter")}
# The interpreter takes seconds over its 131,072 steps, which depend on each other.
SLOW = set() if IS_FULL else {("linalg/argmax", "interpreter")}
CASES = {
    f"{name}-{target}": (path, target)
    for path in FILES
    for target in ("interpreter", "cpu")
    if (name := f"{path.parent.name}/{path.stem}", target) not in SLOW
}


def test_the_corpus_is_whole():
    programs = [tilewright.compile(path, target="interpreter") for path in FILES]
    assert (len(programs), sum(map(len, programs))) == (35, 172)


@pytest.mark.parametrize(("path", "target"), CASES.values(), ids=list(CASES))
def test_every_function_passes_its_checks(path, target):
    program = tilewright.compile(path, target=target)
    assert program
    for function in program.values():
        function()  # raises CheckError if one of its checks fails


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
@pytest.mark.parametrize("path", STABLEHLO, ids=lambda path: path.stem)
def test_stablehlo_passes_its_checks(path, target):
    main = tilewright.compile(path, target=target)["main"]
    with pytest.raises(CheckError) if (path.stem, target) in TOO_EXACT else nullcontext():
        main()
