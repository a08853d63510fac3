"""A program's own loops as structured ops. The interpreter runs the loops as they are written."""

import itertools

import numpy as np
import pytest
from support.programs import assert_same, both_targets, random_array, relative_error
from support.random_loops import random_loops
from support.twice import function, seeds

import tilewright
from tilewright.backends.function import profile
from tilewright.dialects import parse
from tilewright.errors import RunError
from tilewright.passes.canonicalize import canonicalize
from tilewright.passes.lowering.raising import raise_loops
from tilewright.text import print_ir


def outcome(target, arrays, *scalars, shared=False):
    """The results or the error, and what the arrays hold afterwards."""
    arrays = [array.copy() for array in arrays]
    if shared:
        arrays[1] = arrays[2 if arrays[1].ndim == 2 else 3]
    try:
        results = target(*arrays, *scalars)
    except RunError as error:
        return (error.place, error.message.rpartition("op ")[2]), tuple(arrays)
    return None, (*(results if isinstance(results, tuple) else [results]), *arrays)


def is_raised(text):
    module = parse(text)
    raise_loops(module)
    return any(op.name == "linalg.generic" for op in module.walk())


@pytest.mark.parametrize("seed", seeds(5))
def test_a_random_nest_keeps_its_results_its_stores_and_its_errors(seed):
    for text, arrays in map(random_loops, itertools.count(100 * seed)):  # noqa: B007
        canonicalize(module := parse(text))  # since a load that is never used may fault
        if is_raised(text := print_ir(module)):
            break
    targets = both_targets(text)
    for n, k, shared in [(12, 3, False), (9, 0, True), (13, 1, False), (-1, 12, False)]:
        (fault, ours), (expected_fault, expected) = (
            outcome(target, arrays, n, k, shared=shared) for target in targets
        )
        assert fault == expected_fault
        assert_same(ours, expected)


MATMUL = """
func.func @f(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>, %m: index) {
  %zero = arith.constant 0.0 : f32
  affine.for %i = 0 to %m {
    affine.for %j = 0 to 40 {
      %sum = affine.for %k = 0 to 50 iter_args(%s = %zero) -> f32 {
        %x = affine.load %a[%i, %k] : memref<?x?xf32>
        %y = affine.load %b[%k, %j + 1] : memref<?x?xf32>
        %p = arith.mulf %x, %y : f32
        %t = arith.addf %s, %p : f32
        affine.yield %t : f32
      }
      affine.store %sum, %c[%i, %j] : memref<?x?xf32>
    }
  }
  return
}"""


def test_a_naive_matmul_gets_the_register_tile():
    compiled, rng = tilewright.compile(MATMUL)["f"], np.random.default_rng(0)
    a, b, c = random_array(rng, (30, 50)), random_array(rng, (50, 41)), np.zeros((31, 40), "f4")
    compiled(a, b, c, 30)
    assert relative_error(c[:30], a.astype(float) @ b[:, 1:]) < 1e-6 and not c[30].any()
    assert any("register tile" in kernel.plan for kernel in profile(compiled, [a, b, c, 30]))


def test_an_operand_may_be_longer_than_the_loop_but_not_shorter():
    loop = """%c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %a, %c0 : T
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %a) -> (T) {
        %next = arith.addi %i, %c1 : index
        %x = tensor.extract %b[%next] : T
        %u = tensor.insert %x into %t[%i] : T
        scf.yield %u : T
      }"""
    text = function("%a: T, %b: T", loop, {"%r": "T"}).replace("T", "tensor<?xf32>")
    compiled, b = tilewright.compile(text)["f"], np.arange(100, dtype="f4")
    np.testing.assert_array_equal(compiled(b[:70], b), b[1:71])
    assert compiled(b[:0], b[:0]).shape == (0,)
    with pytest.raises(RunError, match=r":7:14: error: index 100 is out of bounds"):
        compiled(b, b)


def one_loop(body, element="f32"):
    loop = f"""%c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = arith.constant 99 : index
      scf.for %i = %c0 to %n step %c1 {{
        %next = arith.addi %i, %c1 : index
        %x = memref.load %a[%i] : memref<100xT>
        {body}
      }}"""
    return function("%a: memref<100xT>, %b: memref<100xT>", loop, {}).replace("T", element)


SUM = """%s = memref.load %b[%c0] : memref<100xT>
  %t = arith.addf %s, %x : T
  memref.store %t, %b[%c0] : memref<100xT>"""
DIVIDED = "%q = arith.divsi %x, %x : T memref.store %q, %b[%i] : memref<100xT>"


@pytest.mark.parametrize(
    ("body", "element", "raised"),
    [
        ("memref.store %x, %b[%next] : memref<100xT>", "f32", True),
        ("memref.store %x, %a[%next] : memref<100xT>", "f32", False),
        (SUM, "f32", True),
        (SUM, "f16", False),
        (SUM.replace("addf", "mulf"), "f32", False),  # another order may overflow
        (DIVIDED, "i32", False),
    ],
)
def test_a_recurrence_a_narrow_sum_a_product_and_a_division_stay_loops(body, element, raised):
    assert is_raised(one_loop(body, element)) == raised


def test_a_branch_between_numbers_becomes_a_select():
    body = """%small = arith.cmpf olt, %x, %x0 : T
      %y = scf.if %small -> T { %m = arith.negf %x : T scf.yield %m : T } else { scf.yield %x : T }
      memref.store %y, %b[%i] : memref<100xT>"""
    compiled = tilewright.compile(one_loop("%x0 = arith.constant 0.0 : T\n" + body))["f"]
    a, b = random_array(np.random.default_rng(1), [100]), np.zeros(100, "f4")
    assert "lanes" in profile(compiled, [a, b])[-1].plan
    compiled(a, b)
    np.testing.assert_array_equal(b, [*abs(a[:99]), 0])
