"""Tensors keep their values, however their buffers are shared, and no buffer is lost."""

import random

import numpy as np
import pytest
from support.programs import assert_same, both_targets, random_array
from support.stages import lower
from support.sweeps import sampled
from support.twice import seeds

import tilewright
from tilewright.backends.cpu.chips import named_chip
from tilewright.dialects import parse


class RandomProgram:
    """Ops on 4x4 tensors that reuse old values, in nested loops and branches."""

    def __init__(self, seed):
        self.r = random.Random(seed)
        self.t = self.r.choice(["tensor<4x4xi32>", "tensor<?x4xi32>"])
        self.count = 0

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def block(self, visible, depth):
        visible, lines = list(visible), []
        for _ in range(self.r.randint(1, 5) + 3 * (depth == 0)):
            kinds = [self.add, self.matmul, self.transpose, self.fill, self.insert, self.slices]
            kinds += [self.reshape, self.pad, self.call, self.select, self.window]
            kinds += [self.loop, self.branch, self.repeat] * (depth < 2)
            name = self.fresh()
            picks = [
                self.r.choice(visible[-3:] if self.r.random() < 0.7 else visible) for _ in "abc"
            ]
            kind = self.r.choice(kinds)
            lines.append(kind(name, *picks, visible=visible, depth=depth))
            visible += [f"{name}#0", f"{name}#1"] if kind in (self.loop, self.branch) else [name]
        return "\n".join(lines), [self.r.choice(visible[-4:]) for _ in "ab"]

    def add(self, v, a, b, c, **_):
        t = self.t
        if self.r.random() < 0.4:
            return f"{v} = arith.subi {a}, {b} : {t}"
        return f"{v} = linalg.add ins({a}, {b} : {t}, {t}) outs({c} : {t}) -> {t}"

    def matmul(self, v, a, b, c, **_):
        t = self.t
        return f"{v} = linalg.matmul ins({a}, {b} : {t}, {t}) outs({c} : {t}) -> {t}"

    def transpose(self, v, a, b, c, **_):
        return (
            f"{v} = linalg.transpose ins({a} : {self.t}) outs({b} : {self.t}) permutation = [1, 0]"
        )

    def fill(self, v, a, b, c, **_):
        return f"""{v}e = tensor.extract {a}[%c1, %c2] : {self.t}
            {v} = linalg.fill ins({v}e : i32) outs({b} : {self.t}) -> {self.t}"""

    def insert(self, v, a, b, c, **_):
        return f"""{v}e = tensor.extract {a}[%c2, %c0] : {self.t}
            {v} = tensor.insert {v}e into {b}[%c1, %c2] : {self.t}"""

    def slices(self, v, a, b, c, **_):
        part, t = "tensor<2x3xi32>", self.t
        return f"""{v}s = tensor.extract_slice {a}[%c1, 0] [2, 3] [2, 1] : {t} to {part}
            {v}p = linalg.mul ins({v}s, {v}s : {part}, {part}) outs({v}s : {part}) -> {part}
            {v} = tensor.insert_slice {v}{self.r.choice("sp")} into {b}[0, %c1] [2, 3] [1, 1]
                : {part} into {t}"""

    def reshape(self, v, a, b, c, **_):
        return f"""{v}c = tensor.cast {a} : {self.t} to tensor<4x4xi32>
            {v}f = tensor.collapse_shape {v}c [[0, 1]] : tensor<4x4xi32> into tensor<16xi32>
            {v}g = tensor.insert %seven into {v}f[%c2] : tensor<16xi32>
            {v}e = tensor.expand_shape {v}{self.r.choice("fg")} [[0, 1]] output_shape [4, 4]
                : tensor<16xi32> into tensor<4x4xi32>
            {v} = tensor.cast {v}e : tensor<4x4xi32> to {self.t}"""

    def pad(self, v, a, b, c, **_):
        return f"""{v}s = tensor.extract_slice {a}[1, 1] [3, 2] [1, 1] : {self.t} to tensor<3x2xi32>
            {v}p = tensor.pad {v}s low[0, 1] high[1, 1] {{
              ^bb0(%row: index, %column: index):
                tensor.yield %seven : i32
            }} : tensor<3x2xi32> to tensor<4x4xi32>
            {v} = tensor.cast {v}p : tensor<4x4xi32> to {self.t}"""

    def window(self, v, a, b, c, **_):
        t = self.t
        return f"""{v}w = tensor.concat dim(1) {a}, {b} : ({t}, {t}) -> {t.replace("4xi", "8xi")}
            {v}s = tensor.extract_slice {v}w[0, 1] [4, 4] [1, 2]
                : {t.replace("4xi", "8xi")} to tensor<4x4xi32>
            {v} = tensor.cast {v}s : tensor<4x4xi32> to {t}"""

    def call(self, v, a, b, c, **_):
        return f"{v} = func.call @countdown({a}, %c2) : ({self.t}, index) -> {self.t}"

    def select(self, v, a, b, c, **_):
        return f"{v} = arith.select %flag, {a}, {b} : {self.t}"

    def loop(self, v, a, b, c, visible, depth):
        body, (x, y) = self.block([*visible, f"{v}a", f"{v}b"], depth + 1)
        trips, both = self.r.choice(["%c0", "%c2", "%trips"]), f"{self.t}, {self.t}"
        return f"""{v}:2 = scf.for {v}i = %c0 to {trips} step %c1
                iter_args({v}a = {a}, {v}b = {b}) -> ({both}) {{
            {body}
            scf.yield {x}, {y} : {both} }}"""

    def branch(self, v, a, b, c, visible, depth):
        both = f"{self.t}, {self.t}"
        arms = [self.block(visible, depth + 1) for _ in "ab"]
        then, otherwise = (f"{{ {body}\nscf.yield {', '.join(xy)} : {both} }}" for body, xy in arms)
        return f"{v}:2 = scf.if %flag -> ({both}) {then} else {otherwise}"

    def repeat(self, v, a, b, c, visible, depth):
        body, (x, _) = self.block([*visible, f"{v}b"], depth + 1)
        both = f"{self.t}, index"
        return f"""{v}, {v}n = scf.while ({v}a = {a}, {v}i = %c0) : ({both}) -> ({both}) {{
            {v}more = arith.cmpi ult, {v}i, %trips : index
            scf.condition({v}more) {v}a, {v}i : {both}
          }} do {{ ^bb0({v}b: {self.t}, {v}j: index):
            {body}
            {v}next = arith.addi {v}j, %c1 : index
            scf.yield {x}, {v}next : {both} }}"""

    def text(self):
        t = self.t
        body, results = self.block(["%constant", "%x", "%y"], 0)
        return f"""
        func.func private @countdown(%t: {t}, %n: index) -> {t} {{
          %zero = arith.constant 0 : index
          %one = arith.constant 1 : index
          %done = arith.cmpi eq, %n, %zero : index
          %r = scf.if %done -> {t} {{ scf.yield %t : {t} }} else {{
            %less = arith.subi %n, %one : index
            %twice = arith.addi %t, %t : {t}
            %rest = func.call @countdown(%twice, %less) : ({t}, index) -> {t}
            scf.yield %rest : {t} }}
          return %r : {t}
        }}
        func.func @f(%x: {t}, %y: {t}, %flag: i1, %trips: index) -> ({t}, {t}) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c2 = arith.constant 2 : index
          %seven = arith.constant 7 : i32
          %dense = arith.constant dense<{np.arange(16).reshape(4, 4).tolist()}> : tensor<4x4xi32>
          %constant = tensor.cast %dense : tensor<4x4xi32> to {t}
          {body}
          return {", ".join(results)} : {t}, {t}
        }}"""


@pytest.mark.parametrize("seed", seeds(sampled(25, 50)))
def test_a_random_program_agrees_with_the_interpreter(seed):
    ours, reference = both_targets(RandomProgram(seed).text())
    x, y = random_array(np.random.default_rng(seed), (2, 4, 4), "i32")
    before = x.copy(), y.copy()
    for flag, trips in [(True, 3), (False, 1), (True, 3)]:
        results = ours(x, y, flag, trips)
        assert_same(results, reference(x, y, flag, trips))
        assert not np.shares_memory(*results)
    assert_same((x, y), before)


def allocations(text):
    """The allocations of the lowered function, and whether each is inside a loop of the program."""
    module = lower(parse(text), "f", named_chip("haswell"))
    made = [op for op in module.walk() if op.name == "memref.alloc"]
    made = [op for op in made if all(a.name != "tilewright.kernel" for a in op.ancestors())]
    return [any(outer.name == "scf.for" for outer in op.ancestors()) for op in made]


def test_a_loop_updates_its_tensor_in_place():
    assert allocations("""
    func.func @f(%t: tensor<?xf32>, %n: index, %v: f32, %flag: i1) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%old = %t) -> tensor<?xf32> {
        %new = scf.if %flag -> tensor<?xf32> {
          %set = tensor.insert %v into %old[%i] : tensor<?xf32>
          scf.yield %set : tensor<?xf32>
        } else {
          scf.yield %old : tensor<?xf32>
        }
        scf.yield %new : tensor<?xf32>
      }
      return %r : tensor<?xf32>
    }""") == [False]


def test_results_whose_size_depends_on_data():
    function = tilewright.compile("""
    func.func @f(%t: tensor<?xi64>) -> (tensor<?xi64>, index, tensor<?xi64>) {
      %c0 = arith.constant 0 : index
      %first = tensor.extract %t[%c0] : tensor<?xi64>
      %n = arith.index_cast %first : i64 to index
      %head = tensor.extract_slice %t[0] [%n] [1] : tensor<?xi64> to tensor<?xi64>
      return %head, %n, %t : tensor<?xi64>, index, tensor<?xi64>
    }""")["f"]
    for first in (0, 3):
        given = np.array([first, 7, 8, 9])
        head, count, whole = function(given)
        assert (head.tolist(), count, whole.tolist()) == (
            given[:first].tolist(),
            first,
            given.tolist(),
        )
        assert head.flags.owndata and not np.shares_memory(whole, given)


def test_memrefs_survive_a_dealloc_that_comes_too_early():
    function = tilewright.compile("""
    func.func @f(%n: index, %v: f32) -> (f32, memref<?xf32>) {
      %c0 = arith.constant 0 : index
      %m = memref.alloc(%n) : memref<?xf32>
      linalg.fill ins(%v : f32) outs(%m : memref<?xf32>)
      %view = memref.subview %m[1] [2] [2] : memref<?xf32> to memref<2xf32, strided<[2], offset: 1>>
      memref.dealloc %m : memref<?xf32>
      memref.dealloc %m : memref<?xf32>
      %x = memref.load %view[%c0] : memref<2xf32, strided<[2], offset: 1>>
      return %x, %m : f32, memref<?xf32>
    }""")["f"]
    value, buffer = function(1 << 20, 2.5)
    assert value == 2.5 and (buffer == 2.5).all() and buffer.shape == (1 << 20,)


def test_a_global_is_shared_by_the_functions_of_one_program_only():
    text = """
    memref.global "private" @total : memref<i32> = dense<5>
    func.func @add(%x: i32) {
      %m = memref.get_global @total : memref<i32>
      %old = memref.load %m[] : memref<i32>
      %new = arith.addi %old, %x : i32
      memref.store %new, %m[] : memref<i32>
      return
    }
    func.func @read() -> i32 {
      %m = memref.get_global @total : memref<i32>
      %x = memref.load %m[] : memref<i32>
      return %x : i32
    }"""
    one, other = tilewright.compile(text), tilewright.compile(text)
    one["add"](2)
    assert (one["read"](), other["read"]()) == (7, 5)
