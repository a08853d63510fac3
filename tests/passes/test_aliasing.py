"""Memrefs that share memory with each other or with a constant, on both targets."""

import numpy as np
import pytest
from support.programs import both_targets

from tilewright.errors import RunError

OVERLAPS = """
!view = memref<?x?xi32, strided<[?, ?], offset: ?>>
func.func @f(%m: memref<64xi32>, %n: index, %at: tensor<3x3xindex>, %which: index) {
  VIEWS
  scf.index_switch %which
  case 0 {
    linalg.add ins(%v0, %v1 : !view, !view) outs(%v2 : !view)
  }
  case 1 {
    linalg.matmul ins(%v0, %v1 : !view, !view) outs(%v2 : !view)
  }
  case 2 {
    linalg.transpose ins(%v0 : !view) outs(%v2 : !view) permutation = [1, 0]
  }
  default {
    memref.copy %v0, %v2 : !view to !view
  }
  return
}"""


def views():
    lines = [f"%c{n} = arith.constant {n} : index" for n in range(3)]
    for v in range(3):
        lines += [
            f"%p{v}{n} = tensor.extract %at[%c{v}, %c{n}] : tensor<3x3xindex>" for n in range(3)
        ]
        lines += [
            f"%v{v} = memref.reinterpret_cast %m to offset: [%p{v}0], sizes: [%n, %n], "
            f"strides: [%p{v}1, %p{v}2] : memref<64xi32> to !view"
        ]
    return "\n".join(lines)


def step_by_step(memory, n, layouts, which):
    a, b, out = (at + s * np.arange(n)[:, None] + t * np.arange(n) for at, s, t in layouts)
    if which == 3:
        memory[out] = memory[a]
    for i, j, k in np.ndindex(n, n, n if which == 1 else int(which < 3)):
        if which == 1:
            memory[out[i, j]] += memory[a[i, k]] * memory[b[k, j]]
        else:
            memory[out[i, j]] = memory[a[j, i]] if which else memory[a[i, j]] + memory[b[i, j]]


def test_overlapping_operands_are_taken_step_by_step():
    rng, targets = np.random.default_rng(0), both_targets(OVERLAPS.replace("VIEWS", views()))
    strides = [(4, 1), (4, 1), (1, 4), (8, 2), (-4, 1), (1, 1), (0, 1)]
    for trial in range(200):
        which, n = trial % 4, int(rng.integers(0, 5))
        chosen = rng.integers(len(strides) - 2 * (which == 3), size=3)  # a copy has no order
        layouts = np.array([(rng.choice([12, 12, 13, 32]), *strides[each]) for each in chosen])
        before = rng.integers(-2, 3, 64, np.int32)
        expected = before.copy()
        with np.errstate(over="ignore"):
            step_by_step(expected, n, layouts, which)
        for target in targets:
            target(memory := before.copy(), n, layouts, which)
            np.testing.assert_array_equal(memory, expected, str((which, n, layouts)))


def test_arguments_that_the_caller_overlaps():
    text = """func.func @f(%a: memref<?xf32>, %b: memref<?xf32>) {
      linalg.copy ins(%a : memref<?xf32>) outs(%b : memref<?xf32>)
      return
    }"""
    for target in both_targets(text):
        array = np.arange(1, 101, dtype=np.float32)
        target(array[:-1], array[1:])
        assert (array == 1).all()
        with pytest.raises(RunError, match="has size 99 but output 0 has 98"):
            target(array[:-1], array[2:])


def test_a_copy_reads_its_whole_source_before_it_spreads_it():
    near, far = "memref<3xi32, strided<[1]>>", "memref<3xi32, strided<[2]>>"
    text = f"""func.func @f(%a: memref<5xi32>) {{
      %near = memref.subview %a[0] [3] [1] : memref<5xi32> to {near}
      %far = memref.subview %a[0] [3] [2] : memref<5xi32> to {far}
      memref.copy %near, %far : {near} to {far}
      return
    }}"""
    for target in both_targets(text):
        target(array := np.arange(5, dtype=np.int32))
        assert array.tolist() == [0, 1, 1, 3, 2]


STORES = [
    "memref.store %x, %m[%c0] : memref<2xi32>",
    "linalg.fill ins(%x : i32) outs(%m : memref<2xi32>)",
    "memref.copy %other, %m : memref<2xi32> to memref<2xi32>",
    "vector.transfer_write %v, %m[%c0] : vector<2xi32>, memref<2xi32>",
    "%old = memref.atomic_rmw assign %x, %m[%c0] : (i32, memref<2xi32>) -> i32",
]


@pytest.mark.parametrize("store", STORES, ids=lambda text: text.split(".")[1].split()[0])
@pytest.mark.parametrize("condition", ["%choice", "%true"])
def test_a_store_to_a_constant_is_refused(store, condition):
    text = f"""memref.global constant @table : memref<2xi32> = dense<[1, 2]>
    func.func @f(%choice: i1, %other: memref<2xi32>) {{
      %c0 = arith.constant 0 : index
      %true = arith.constant true
      %x = arith.constant 7 : i32
      %v = arith.constant dense<7> : vector<2xi32>
      %table = memref.get_global @table : memref<2xi32>
      %m = arith.select {condition}, %table, %other : memref<2xi32>
      {store}
      return
    }}"""
    for target in both_targets(text):
        other = np.full(2, 7 * ("copy" in store), np.int32)
        with pytest.raises(RunError, match=r"(?s):9:.*stores to a constant"):
            target(True, other)
        if condition == "%choice":
            target(False, other)
            assert other[0] == 7
