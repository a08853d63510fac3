"""A function works in a global's own memory wherever nothing could tell."""

import random

import numpy as np
import pytest
from support import stages
from support.weights import normal

import tilewright
from tilewright.backends.cpu.chips import runnable_chip
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.dialects import parse

HEAD = """!all = tensor<3x8x64xf32>
!layer = tensor<8x64xf32>
!row = tensor<64xf32>
util.global private mutable @a = #stream.parameter.named<"a"> : !all
util.global private mutable @b = #stream.parameter.named<"b"> : !all
func.func @main(%x: !row, %at: index, %flag: i1) -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
"""
WEIGHTS = {"a": normal(3, 8, 64), "b": normal(3, 8, 64, seed=1)}

# Each makes %NEW from %OLD. Names that end in N are its own.
UPDATES = {
    "slice": "%NEW = tensor.insert_slice %x into %OLD[LAYER, %at, 0] [1, 1, 64] [1, 1, 1]"
    " : !row into !all",
    "element": """%eN = tensor.extract %x[%at] : !row
      %NEW = tensor.insert %eN into %OLD[%c1, %at, %at] : !all""",
    "loop": """%NEW = scf.for %iN = %c0 to %at step %c1 iter_args(%tN = %OLD) -> !all {
        %uN = tensor.insert_slice %x into %tN[LAYER, %iN, 0] [1, 1, 64] [1, 1, 1] : !row into !all
        scf.yield %uN : !all
      }""",
    "branch": """%NEW = scf.if %flag -> !all {
        %uN = tensor.insert_slice %x into %OLD[LAYER, 2, 0] [1, 1, 64] [1, 1, 1] : !row into !all
        scf.yield %uN : !all
      } else {
        scf.yield %OLD : !all
      }""",
    "scatter": """%iN = arith.index_cast %at : index to i32
      %pN = tensor.splat %iN : tensor<1x1xi32>
      %wN = tensor.splat %iN : tensor<1x3x1x64xi32>
      %vN = arith.sitofp %wN : tensor<1x3x1x64xi32> to tensor<1x3x1x64xf32>
      %NEW = iree_linalg_ext.scatter dimension_map = [1] unique_indices(false)
        ins(%vN, %pN : tensor<1x3x1x64xf32>, tensor<1x1xi32>) outs(%OLD : !all) {
      ^bb0(%newN: f32, %oldN: f32):
        iree_linalg_ext.yield %newN : f32
      } -> !all""",
    "layer": """%lN = tensor.extract_slice %OLD[LAYER, 0, 0] [1, 8, 64] [1, 1, 1] : !all to !layer
      %mN = scf.for %iN = %c0 to %at step %c1 iter_args(%tN = %lN) -> !layer {
        %uN = tensor.insert_slice %x into %tN[%iN, 0] [1, 64] [1, 1] : !row into !layer
        scf.yield %uN : !layer
      }
      %NEW = tensor.insert_slice %mN into %OLD[LAYER, 0, 0] [1, 8, 64] [1, 1, 1]
        : !layer into !all""",
    "reshaped layer": """%lN = tensor.extract_slice %OLD[LAYER, 0, 0] [1, 8, 64] [1, 1, 1]
        : !all to !layer
      %mN = tensor.insert_slice %x into %lN[%at, 0] [1, 64] [1, 1] : !row into !layer
      %fN = tensor.collapse_shape %OLD [[0, 1], [2]] : !all into tensor<24x64xf32>
      %gN = tensor.insert_slice %mN into %fN[ROW, 0] [8, 64] [1, 1] : !layer into tensor<24x64xf32>
      %NEW = tensor.expand_shape %gN [[0, 1], [2]] output_shape [3, 8, 64]
        : tensor<24x64xf32> into !all""",
    "chosen layer": """%kN = arith.andi %at, %c1 : index
      %lN = tensor.extract_slice %OLD[%kN, 0, 0] [1, 8, 64] [1, 1, 1] : !all to !layer
      %mN = tensor.insert_slice %x into %lN[%at, 0] [1, 64] [1, 1] : !row into !layer
      %NEW = tensor.insert_slice %mN into %OLD[%kN, 0, 0] [1, 8, 64] [1, 1, 1]
        : !layer into !all""",
}
OTHERS = {
    "whole": "%NEW = arith.negf %OLD : !all",
    "exchange": """%NEW = scf.for %iN = %c0 to %at step %c1 iter_args(%tN = %OLD) -> !all {
        %eN = tensor.empty() : !all
        %uN = linalg.generic {iterator_types = ["parallel", "parallel", "parallel"], indexing_maps =
          [affine_map<(i, j, k) -> (i, 7 - j, k)>, affine_map<(i, j, k) -> (i, j, k)>]}
          ins(%tN : !all) outs(%eN : !all) {
        ^bb0(%inN: f32, %outN: f32):
          linalg.yield %inN : f32
        } -> !all
        scf.yield %uN : !all
      }""",
    "move": """%lN = tensor.extract_slice %OLD[LAYER, 0, 0] [1, 8, 64] [1, 1, 1] : !all to !layer
      %mN = tensor.insert_slice %x into %lN[%at, 0] [1, 64] [1, 1] : !row into !layer
      %NEW = tensor.insert_slice %mN into %OLD[1, 0, 0] [1, 8, 64] [1, 1, 1] : !layer into !all""",
}


class Writer:
    def __init__(self):
        self.lines, self.total = [], "x"

    def add(self, text, old="", layer=0):
        number, text = len(self.lines), text.replace("ROW", str(8 * layer))
        for word, value in (("NEW", f"n{number}"), ("OLD", old), ("LAYER", layer), ("N", number)):
            text = text.replace(word, str(value))
        self.lines.append(text)
        return f"n{number}"

    def load(self, name):
        return self.add(f"%NEW = util.global.load @{name} : !all")

    def store(self, value, name):
        self.add(f"util.global.store %OLD, @{name} : !all", value)

    def read(self, value):
        self.total = self.add(
            f"""%NEW = linalg.reduce {{ arith.addf }} ins(%OLD : !all) outs(%{self.total} : !row)
            dimensions = [0, 1]""",
            value,
        )

    def text(self):
        return HEAD + "\n".join(self.lines) + f"\nreturn %{self.total} : !row\n}}"


def assert_agrees(text, target="cpu"):
    ours, reference = (
        tilewright.compile(text, each, parameters=WEIGHTS)["main"]
        for each in (target, "interpreter")
    )
    for at in (3, 0, 6):
        arguments = normal(64, seed=at), at, at > 2
        np.testing.assert_allclose(ours(*arguments), reference(*arguments), atol=1e-3)


def large_allocations(text):
    store_globals_in_memrefs(module := parse(text))
    ops = stages.lower(module, "main", runnable_chip(None)).walk()
    return [op for op in ops if op.name == "memref.alloc" and (op.result.type.count or 0) >= 512]


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
@pytest.mark.parametrize("kind", UPDATES)
def test_a_cache_is_updated_and_read_without_a_copy(kind, target):
    w = Writer()
    for _ in range(2):
        cache = w.load("a")
        for layer in (0, 2):
            w.read(cache := w.add(UPDATES[kind], cache, layer))
        w.store(cache, "a")
        w.read(w.load("b"))
    assert_agrees(w.text(), target)
    assert target != "cpu" or large_allocations(w.text()) == []


@pytest.mark.parametrize("seed", range(25))
def test_random_loads_updates_and_stores_keep_their_meaning(seed):
    rng, w = random.Random(seed), Writer()
    values = [w.load("a")]
    for _ in range(9):
        value, name = rng.choice(values[-2:]), rng.choice("aaab")
        match rng.choice(["load", "update", "update", "store", "store", "read"]):
            case "load":
                values.append(w.load(name))
            case "update":
                step = rng.choice([*UPDATES.values(), *OTHERS.values()])
                values.append(w.add(step, value, rng.randrange(3)))
            case "store":
                w.store(value, name)
            case "read":
                w.read(value)
    w.read(rng.choice([*values, w.load("a"), w.load("b")]))
    assert_agrees(w.text())
