"""Every upstream op that we support, read and printed by both us and mlir-opt."""

import re

import pytest
from support import upstream
from support.upstream import GENERIC, mlir_opt, parse

from tilewright.dialects.linalg.retired import RETIRED
from tilewright.ir.definition import REGISTRY
from tilewright.passes.canonicalize.constants import hoist_constants
from tilewright.passes.generalize import generalize_named_ops
from tilewright.text import print_ir

NOT_UPSTREAM = ("check.", "flow.", "iree_", "tilewright.", "tm_tensor.", "util.")
NOT_UPSTREAM += ("stablehlo.", "chlo.", "sdy.")  # compared with JAX's MLIR instead
OF_GPUS = ("async.", "gpu.", "llvm.", "nvvm.", "rocdl.")  # their samples are in tests/support/gpu
GONE = RETIRED | {"vector.extractelement", "vector.insertelement"}  # from MLIR 22
LOCATED = (*GENERIC, "--mlir-print-debuginfo")

each_sample = pytest.mark.parametrize("path", upstream.SAMPLES, ids=lambda path: path.stem)


def test_every_upstream_op_has_a_sample():
    sampled = {op.name for path in upstream.SAMPLES for op in parse(path.read_text()).walk()}
    wanted = {n for n in REGISTRY if not n.startswith(NOT_UPSTREAM + OF_GPUS) and n not in GONE}
    assert wanted - sampled - upstream.NEWER == set()


@each_sample
@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
def test_our_text_reads_back_in_mlir_opt_as_the_same_program(path, generic):
    text = path.read_text()
    assert mlir_opt(print_ir(parse(text), generic), *GENERIC) == mlir_opt(text, *GENERIC)


@each_sample
@pytest.mark.parametrize("flags", [(), GENERIC[:1]], ids=["custom", "generic"])
def test_their_text_reads_back_as_the_same_program(path, flags):
    text = path.read_text()
    theirs = upstream.run(text, *flags).stdout
    assert print_ir(parse(theirs), generic=True) == print_ir(parse(text), generic=True)


@each_sample
def test_we_print_the_same_text(path):
    text = path.read_text()
    assert print_ir(parse(text)) == mlir_opt(text)
    generic = print_ir(parse(text), generic=True, aliases=False)
    assert generic.partition("\n{-#")[0] == mlir_opt(text, *GENERIC)


@each_sample
@pytest.mark.parametrize("flags", [(), GENERIC[:1]], ids=["custom", "generic"])
def test_locations_survive_the_way_there_and_back(path, flags):
    theirs = upstream.run(path.read_text(), "--mlir-print-debuginfo", *flags).stdout
    theirs = theirs.replace("<stdin>", "sample.mlir")
    ours = print_ir(parse(theirs), generic=bool(flags), debug_info=True)
    there, back = mlir_opt(theirs, *LOCATED), mlir_opt(ours, *LOCATED)
    if not flags:  # what the custom form leaves unwritten is placed in the text that was read
        there, back = (re.sub(r'loc\("<stdin>".*?\)', "", each) for each in (there, back))
    assert back == there


@each_sample
def test_we_give_ops_the_same_locations(path):
    text = path.read_text()
    ours = print_ir(parse(text), debug_info=True, aliases=False).partition("\n{-#")[0]
    assert ours == mlir_opt(text, "--mlir-print-debuginfo", "--mlir-print-local-scope")


def test_named_linalg_ops_have_upstreams_maps_and_bodies():
    named = [op for op in upstream.lone_ops() if op.body.first.name.startswith("linalg.")]
    named = [op for op in named if op.body.first.name != "linalg.fill_rng_2d"]  # they fold its body
    texts = [print_ir(op) for op in named]
    theirs = upstream.mlir_opt_each(texts, "--linalg-generalize-named-ops")
    assert len(texts) > 70
    for text, expected in zip(texts, theirs):
        generalize_named_ops(module := parse(text))
        hoist_constants(module)
        assert print_ir(module) == expected
