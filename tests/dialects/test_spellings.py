"""IREE's ops, which mlir-opt does not know, and the older spellings of upstream's."""

from pathlib import Path

import pytest

from tilewright.dialects import parse
from tilewright.errors import Error
from tilewright.ir.definition import REGISTRY
from tilewright.text import print_ir

IREE = (Path(__file__).parent / "iree.mlir").read_text()
HEAD = "!t = tensor<4x4xf32>\nfunc.func @f(%t: !t, %r: tensor<4xf32>, %i: index) {\n"


def same(text):
    return print_ir(parse(text), generic=True)


def test_irees_ops_read_back_in_both_forms():
    module = parse(IREE)
    theirs = {n for n in REGISTRY if n.startswith(("check.", "flow.", "util."))}
    assert theirs - {op.name for op in module.walk()} == set()
    assert same(print_ir(module)) == same(same(IREE)) == print_ir(module, generic=True)


def test_attention_has_three_spellings():
    text = IREE.partition("\n\n")[0]
    properties = text.replace("{indexing", "<{indexing").replace(")>]}", ")>]}>")
    assert same(text) == same(properties) == same(properties.replace("<{", "<").replace("}>", ">"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("index 0", "index 1", "only batch, query and key loops"),
        ("(m, j)>", "(m, n)>", "must not vary with dimension d3"),
        ("(j, k)>", "(j, k + n)>", "projected permutation"),
        ("ins(%q, %q, %q, %s, %m :", "ins(%q, %q, %q, %s :", "each with a type"),
        ("-> tensor<1x?xi8>{%n}", "-> tensor<1x?xi8>", "number of dynamic sizes"),
        (
            "expect_eq(%t, %t) : tensor<2xf32>",
            "expect_almost_eq(%b, %b) : tensor<2xi1>",
            "floating",
        ),
    ],
)
def test_faults_in_irees_ops(old, new, message):
    with pytest.raises(Error, match=message):
        parse(IREE.replace(old, new, 1))


MAPS = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("m, k", "n, k", "m, n"))
OPERANDS = "ins(%t, %t : !t, !t) outs(%t : !t) -> !t"
EXPAND = "tensor.expand_shape %r [[0, 1]] {} : tensor<4xf32> into tensor<2x2xf32>"
MAP = "linalg.map ins(%t : !t) outs(%t : !t) (%x: f32{}) {{ linalg.yield %x : f32 }}"
ALLOC = '"memref.alloc"(%i) {{{} = array<i32: 1, 0>}} : (index) -> memref<?xf32>'


@pytest.mark.parametrize(
    ("other", "ours"),
    [
        (
            f"linalg.matmul_transpose_b {OPERANDS}",
            f"linalg.matmul indexing_maps = [{MAPS}] {OPERANDS}",
        ),
        (
            f"linalg.elementwise <add> {OPERANDS}",
            f"linalg.elementwise kind=#linalg.elementwise_kind<add> {OPERANDS}",
        ),
        (EXPAND.format(""), EXPAND.format("output_shape [2, 2]")),
        (MAP.format(""), MAP.format(", %out: f32")),
        (ALLOC.format("operand_segment_sizes"), "memref.alloc(%i) : memref<?xf32>"),
    ],
)
def test_spellings_of_other_releases(other, ours):
    assert same(f"{HEAD}{other} return }}") == same(f"{HEAD}{ours} return }}")
