"""The gpu dialect's verifiers beside mlir-opt's, on generated programs of each op."""

import pytest
from support.gpu.dialect_programs import MAKERS, programs
from support.slips import ours
from support.sweeps import sampled
from support.upstream import mlir_opt_each

import tilewright.dialects.gpu  # noqa: F401
from tilewright.ir.definition import REGISTRY


def test_every_op_is_generated():
    assert {f"gpu.{name}" for name in MAKERS} == {n for n in REGISTRY if n.startswith("gpu.")}


@pytest.fixture(scope="module")
def judged():
    """For each op, its programs with what mlir-opt prints for them."""
    made = {name: programs(name, sampled(25, 200)) for name in MAKERS}
    printed = iter(mlir_opt_each([p.text for each in made.values() for p in each]))
    return {name: list(zip(each, printed)) for name, each in made.items()}


@pytest.mark.parametrize("name", MAKERS)
def test_we_accept_and_refuse_what_mlir_opt_does(judged, name):
    for program, theirs in judged[name]:
        mine = ours(program.text)
        if theirs and not mine:
            assert "meaningless" in program.marks, program.text
        elif "misprinted" in program.marks:
            assert bool(mine) == bool(theirs), program.text
        else:
            assert mine.split() == theirs.split(), program.text
        assert not mine or ours(mine) == mine
    assert {bool(theirs) for _, theirs in judged[name]} == {False, True}
