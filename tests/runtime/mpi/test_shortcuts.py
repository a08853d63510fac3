"""Collectives that compiled code runs with no Python, and ranks that differ in whether they do."""

import os
import signal
import threading
from unittest import mock

import numpy as np
import pytest
from support.sharding import ranks as support

import tilewright
from tilewright.backends.function import profile
from tilewright.errors import RunError
from tilewright.ir.dtypes import dtype_named
from tilewright.runtime.mpi import routines
from tilewright.runtime.mpi.communicator import MpiCommunicator
from tilewright.runtime.mpi.job import SCRATCH_BYTES, Job

ON = "on @g grid_axes = [0]"
DTYPES = {"f32": "float32", "f64": "float64", "i8": "int8", "i64": "int64"}


def program(comm, functions):
    """Each function has the types of its operand and result, and an op."""
    text = [f"shard.grid @g(shape = {comm.size})"]
    for name, (x, y, op) in functions.items():
        x, y = f"tensor<{x}>", f"tensor<{y}>"
        body = f"%y = shard.{op.replace('%x', f'%x {ON}')} : {x} -> {y}\nreturn %y : {y}"
        text.append(f"func.func @{name}(%x: {x}) -> {y} {{\n{body} }}")
    return tilewright.compile("\n".join(text), comm=comm)


def uncrowded(comm):
    """Ranks take shortcuts only where each has a core. A few calls do no harm where they don't."""
    Job.of(comm).is_crowded = False
    return comm


def in_python():
    return mock.patch.object(routines, "communicate", wraps=routines.communicate)


def every_route(comm):
    functions = {
        **{f"sum_{t}": (f"?x?x{t}", f"?x?x{t}", "all_reduce %x") for t in DTYPES},
        "max": ("?x?xi64", "?x?xi64", "all_reduce %x reduction = max"),
        "even": ("2x3xi8", f"{2 * comm.size}x3xi8", "all_gather %x gather_axis = 0"),
        "join": ("?x?x?xf32", "?x?x?xf32", "all_gather %x gather_axis = 1"),
        **{
            f"part_{t}": (f"?x?x?x{t}", f"?x?x?x{t}", "reduce_scatter %x scatter_axis = 1")
            for t in ("f32", "i64")
        },
    }
    native = program(uncrowded(comm), functions)
    with mock.patch.object(MpiCommunicator, "shortcut", return_value=None):
        python = dict(program(comm, functions))  # which loads them
    random, size, me = np.random.default_rng(0), comm.size, comm.rank

    def check(name, operands, expected, is_native=True):
        """With no rank on the shortcut and with all, and then with only some."""
        for takers in ([], range(size), [0], range(1, size)):
            with in_python() as calls:
                found = (native if me in takers else python)[name](operands[me], local=True)
            support.assert_same(found, expected, 1e-5, name)
            if me in takers and is_native:
                assert not calls.called, name
            if name.startswith("sum"):
                assert len(set(comm.allgather(found.tobytes()))) == 1, name

    def numbers(type, *shape):
        return (9 * random.standard_normal((size, *shape))).astype(dtype_named(DTYPES[type]))

    native["max"](np.zeros((1, 1), np.int64), local=True)  # the first makes the group
    for type in DTYPES:
        for shape in [(1, 1), (7, 83), (0, 3)]:
            xs = numbers(type, *shape)
            check(f"sum_{type}", xs, xs.sum(0, xs.dtype), xs.size)
    for length in (SCRATCH_BYTES // 4, SCRATCH_BYTES // 4 + 1):
        xs = numbers("f32", 1, length)
        check("sum_f32", xs, xs.sum(0))
    check("max", xs := numbers("i64", 3, 5), xs.max(0))
    check("even", xs := numbers("i8", 2, 3), np.vstack(xs))
    for outer in (1, 2):
        for lengths in ([3, 4, 1], [0, 5, 0], [0, 0, 0]):
            xs = [numbers("f32", outer, n, 5)[0] for n in lengths[:size]]
            check("join", xs, np.hstack(xs), outer == 1 and any(lengths))
        for type, length in [("f32", 6), ("f32", 7), ("f32", 1), ("i64", 8)]:
            xs = numbers(type, outer, length, 11)
            lengths = [(length + rank) // size for rank in range(size)]
            parts = np.split(xs.sum(0), np.cumsum(lengths[:-1]), 1)
            check(f"part_{type}", xs, parts[me], outer == 1)
    if size == 2:  # the sum of two NaNs has the bits of one of them
        nans = np.full((1, 37), 0x7FC00001 + me, np.uint32).view(np.float32)
        for route in (native, python):
            assert len(set(comm.allgather(route["sum_f32"](nans, local=True).tobytes()))) == 1


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_on_either_route_agree_with_numpy_and_with_each_other(ranks):
    support.job(ranks, every_route)


ON_MEMREFS = """shard.grid @g(shape = 2)
func.func @join(%whole: memref<4xf32>, %x: memref<?xf32>, %dim: index, %is_uneven: index) {
  tilewright.communicate "all_gather" %whole : memref<4xf32> from %x : memref<?xf32>
      (%dim, %is_uneven) {shape = array<i64: 2>, axes = array<i64: 0>}
  return
}
func.func @columns(%x: memref<4x3xf32>) {
  %part = memref.subview %x[0, 0] [4, 2] [1, 1]
      : memref<4x3xf32> to memref<4x2xf32, strided<[3, 1]>>
  tilewright.communicate "all_reduce addf" %part : memref<4x2xf32, strided<[3, 1]>> ()
      {shape = array<i64: 2>, axes = array<i64: 0>}
  return
}"""
ENDLESS = f"""shard.grid @g(shape = 1)
func.func @f(%start: tensor<100000xf32>) -> tensor<100000xf32> {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000000000000 : index
  %end = scf.for %i = %c0 to %n step %c1 iter_args(%x = %start) -> tensor<100000xf32> {{
    %y = shard.all_reduce %x {ON} : tensor<100000xf32> -> tensor<100000xf32>
    scf.yield %y : tensor<100000xf32>
  }}
  return %end : tensor<100000xf32>
}}"""


def edges(comm):
    from mpi4py import MPI

    functions, x = {"sum": ("?xf32", "?xf32", "all_reduce %x")}, np.ones(3, np.float32)
    total = program(uncrowded(comm), functions)["sum"]
    on_memrefs, whole = tilewright.compile(ON_MEMREFS, comm=comm), np.zeros(4, np.float32)
    for is_uneven in (0, 1):  # an error drops the groups, and shortcuts must then find the new ones
        assert total(x, local=True).tolist() == [2, 2, 2]
        with in_python() as calls, pytest.raises(RunError, match=r":3:.*sizes that differ"):
            on_memrefs["join"](whole, x[: 1 + is_uneven * comm.rank], 0, is_uneven, local=True)
        assert not calls.called
    total(x, local=True)
    with in_python() as calls:
        (time,) = [t for t in profile(total._local, [x]) if t.number is None]
    assert (time.name, time.launches, calls.called) == ("all_reduce addf", 1, False)

    strided = np.ones((4, 3), np.float32)
    on_memrefs["columns"](strided, local=True)
    assert strided.tolist() == [[2, 2, 1]] * 4

    with mock.patch.dict(routines.OPERATIONS, addf="BAND"):  # which MPI refuses for floats
        refused = program(comm, {"f": ("?xf64", "?xf64", "all_reduce %x")})["f"]
    with in_python() as calls, pytest.raises(RunError, match=r":3:.*MPI failed in all_reduce"):
        refused(np.ones(3), local=True)
    assert not calls.called

    endless = tilewright.compile(ENDLESS, comm=uncrowded(MPI.COMM_SELF))["f"]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        endless(np.zeros(100000, np.float32), local=True)

    Job.of(comm).is_crowded = True
    with in_python() as calls:
        patient = program(comm, functions)["sum"]
        assert [patient(x, local=True)[0] for _ in range(2)] == [2, 2] and calls.call_count == 2


def test_errors_times_strides_ctrl_c_and_crowding():
    support.job(2, edges)
