"""Damaged device code gives an error with a place, or reads back and is translated."""

import os
import random
from functools import cache

import pytest
from support.gpu import device_ops as ops
from support.mutants import mutate
from support.outside import ROOT
from support.upstream import parse

from tilewright.dialects.gpu import attributes as g
from tilewright.errors import Error
from tilewright.gpu.binary.functions import translate
from tilewright.gpu.binary.lowering import lower
from tilewright.gpu.binary.outlining import outline_kernels
from tilewright.gpu.binary.passes import gpu_modules
from tilewright.ir import verify
from tilewright.text import print_ir

SEEDS = int(os.environ.get("TILEWRIGHT_TEST_SEEDS", "2"))
TARGETS = [g.target(g.NVVM, chip="sm_90"), g.target(g.ROCDL)]


@cache
def programs():
    lines = ops.LLVM + ops.FROM_LIBRARIES + ops.NVVM[:-6] + ops.ROCDL
    shared = [line for line in lines if line.startswith("%")]
    own = [line for line in lines if line not in shared]
    texts = [ops.module("#nvvm.target", shared + own[start::12]) for start in range(12)]
    texts += [(ROOT / "tests/support/gpu/gpu.mlir").read_text()] * 8
    return texts + [print_ir(parse(text), generic=True) for text in texts]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_mutants(seed):
    r = random.Random(seed)
    for _ in range(50):
        text = mutate(r.choice(programs()), r)
        try:
            check(text)
        except Exception as error:
            error.add_note(text)
            raise


def check(text):
    try:
        module = parse(text)
    except Error as error:
        assert error.place is not None
        return
    for generic in (False, True):
        printed = print_ir(module, generic)
        assert print_ir(parse(printed), generic) == printed
    outline_kernels(module)
    verify(module)
    for inner in gpu_modules(module):
        for target in TARGETS:
            try:
                lower(copy := inner.clone({}), target)
                translate(copy, target)
            except Error as error:
                assert error.place is not None
