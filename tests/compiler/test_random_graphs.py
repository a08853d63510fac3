"""Random programs of several ops: compiled, interpreted, and run by mlir-runner."""

import os

import pytest
from support.chips import CHIPS, compiled
from support.guarded import call_guarded
from support.interpreted import on_mlir_runner
from support.programs import assert_same
from support.random_flows import Flow
from support.random_graphs import Graph
from support.sweeps import sampled

import tilewright

SEEDS = int(os.environ.get("TILEWRIGHT_TEST_SEEDS", sampled(35, 70)))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_agrees_with_the_interpreter_and_stays_inside_its_arrays(seed):
    check(Graph(seed), seed)


@pytest.mark.parametrize("seed", range(SEEDS // 5))
def test_so_does_one_with_loops_branches_buffers_and_empty_tensors(seed):
    check(Flow(seed), seed)


def check(graph, seed):
    text, arrays = graph.build()
    expected = tilewright.compile(text, target="interpreter")["f"](*arrays)
    chip = CHIPS[seed // 2 % len(CHIPS)] if seed % 2 else "host"
    for actual in call_guarded(compiled(text, chip=chip, threads=3), arrays, expected):
        assert_same(actual, expected, 2e-4)


def test_a_sample_agrees_with_mlir_runner():
    texts, calls = [], {}
    for seed in range(SEEDS // 5):
        graph = Graph(seed, dynamic=0, element=["f32", "i32", "f64"][seed % 3], room=2000)
        text, calls[f"f{seed}"] = graph.build()
        texts.append(text.replace("@f(", f"@f{seed}("))
    program = tilewright.compile("".join(texts))
    for name, expected in on_mlir_runner("".join(texts), calls).items():
        actual = program[name](*calls[name])
        assert_same(actual if isinstance(actual, tuple) else (actual,), tuple(expected), 2e-4)
