"""Buffers share an arena's space only when they are not in use together."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright
from tilewright.dialects import parse
from tilewright.passes.bufferize.arena import MOST_BYTES, plan_arenas
from tilewright.passes.bufferize.offsets import Lifetime, assign_offsets


@pytest.mark.parametrize("limit", [150, 10**9])
def test_buffers_that_live_together_lie_apart(limit):
    r = random.Random(0)
    for _ in range(100):
        starts = [r.randrange(20) for _ in range(r.randint(1, 25))]
        lifetimes = [Lifetime(n, n + r.randrange(8), 8 * r.randint(1, 20)) for n in starts]
        offsets = assign_offsets(lifetimes, limit)
        placed = [(x, at) for x, at in zip(lifetimes, offsets) if at is not None]
        assert all(at % 8 == 0 and 0 <= at <= limit - x.size for x, at in placed)
        assert len(placed) == len(lifetimes) or limit == 150
        for (x, p), (y, q) in itertools.combinations(placed, 2):
            assert x.end < y.start or y.end < x.start or p + x.size <= q or q + y.size <= p


def planned(body):
    """The bytes of each allocation, and the offset of each view."""
    module = parse(f"func.func @f(%n: index, %x: i8) {{\n{body}\nreturn }}")
    plan_arenas(module)
    ops = list(module.walk())
    sizes = [op.result.shaped.count for op in ops if op.name == "memref.alloc"]
    shifts = (op["byte_shift"].op for op in ops if op.name == "memref.view")
    return sizes, [shift.attributes["value"].value for shift in shifts]


def steps(text, **sizes):
    """`+a` allocates a buffer, `a` writes it, and `-a` frees it."""
    forms = {
        "+": "%{0} = memref.alloc() : {1}",
        "": "memref.store %x, %{0}[%n] : {1}",
        "-": "memref.dealloc %{0} : {1}",
    }
    words = text.split()
    return "\n".join(forms[w[:-1]].format(w[-1], f"memref<{sizes[w[-1]]}xi8>") for w in words)


def test_a_chain_needs_room_for_two_of_its_buffers():
    chain = steps("+a a +b b -a +c c -b +d d -c -d", a=100, b=100, c=30, d=1)
    assert planned(chain) == ([256], [0, 128, 0, 64])


def test_a_buffer_needs_no_room_until_it_is_used():
    assert planned(steps("+a +b a -a b -b", a=64, b=64)) == ([64], [0, 0])


def test_a_buffer_that_does_not_fit_keeps_its_own_allocation():
    body = steps("+a a +b b +c c -a -b -c", a=MOST_BYTES - 64, b=128, c=64)
    assert planned(body) == ([MOST_BYTES, 128], [0, MOST_BYTES - 64])


def test_a_buffer_that_a_branch_frees_keeps_its_own_allocation():
    sizes = {"a": 64, "b": 64, "c": 5}
    free = steps("-c", **sizes)
    branch = f"%t = arith.trunci %x : i8 to i1\nscf.if %t {{\n{free}\n}} else {{\n{free}\n}}"
    assert planned(f"{steps('+a a +b b +c c -a -b', **sizes)}\n{branch}") == ([128, 5], [0, 64])


def test_a_recursive_function_has_no_arena():
    body = steps("+a a -a +b b", a=64, b=1) + "\nfunc.call @f(%n, %x) : (index, i8) -> ()\n"
    assert planned(body + steps("-b", b=1)) == ([64, 1], [])


def test_concurrent_and_failing_calls_each_have_their_own():
    t = "tensor<40x40xi32>"
    product = f"ins(%{{}}, %x : {t}, {t}) outs(%zero : {t}) -> {t}"
    f = tilewright.compile(f"""func.func @f(%x: {t}, %i: index) -> ({t}, i32) {{
      %zero = arith.constant dense<0> : {t}
      %a = linalg.matmul {product.format("x")}
      %b = linalg.matmul {product.format("a")}
      %c = linalg.matmul {product.format("b")}
      %e = tensor.extract %a[%i, %i] : {t}
      %d = linalg.matmul {product.format("c")}
      return %d, %e : {t}, i32
    }}""")["f"]

    def calls(seed):
        x = np.random.default_rng(seed).integers(-2, 3, (40, 40), np.int32)
        results = [f(x, i) for i in range(40)]
        with pytest.raises(tilewright.Error, match="40"):
            f(x, 40)
        for (d, e), expected in zip(results, np.diag(x @ x)):
            assert e == expected and np.array_equal(d, np.linalg.matrix_power(x, 5))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(calls, range(8)))
