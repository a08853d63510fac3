"""Calls that store to a program's globals take turns, and no other call waits without need."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest
from support.outside import ROOT
from support.sharding import ranks as support
from support.targets import TARGETS

import tilewright
from tilewright.compiler.reading import read
from tilewright.dialects.global_access import Access, accesses
from tilewright.errors import RunError
from tilewright.runtime.turns import Guarded

STATEFUL = ROOT / "tests/support/stateful.mlir"
ONE = np.ones(4096, np.float32)
on_the_host = pytest.mark.parametrize("target", ["cpu", "interpreter"])


@pytest.fixture(autouse=True)
def _threads_switch_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def the_number(array):
    assert array.min() == array.max(), "the value is torn"
    return int(array[0])


def check_updates(program, kind, calls):
    add, read = program[f"add_{kind}"], program[f"read_{kind}"]
    with ThreadPoolExecutor(4) as pool:
        pairs = [(pool.submit(add, ONE), pool.submit(read)) for _ in range(calls)]
    assert sorted(the_number(sum.result()) for sum, _ in pairs) == list(range(1, calls + 1))
    assert all(0 <= the_number(seen.result()) <= calls for _, seen in pairs)


@pytest.mark.parametrize("kind", ["ml", "util", "buffer"])
@pytest.mark.parametrize("target", TARGETS)
def test_no_update_is_lost_and_no_value_torn(target, kind):
    check_updates(tilewright.compile(STATEFUL, target), kind, 500 if target == "cpu" else 12)


def test_ranks_in_one_process_take_turns():
    check_updates(support.in_process(STATEFUL, 2), "ml", 30)


INITIALIZED = """
util.global private mutable @runs : i32
util.initializer {
  %one = arith.constant 1 : i32
  %old = util.global.load @runs : i32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 300 : index
  %new = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %old) -> i32 {
    %runs = util.global.load @runs : i32
    %more = arith.addi %runs, %one : i32
    util.global.store %more, @runs : i32
    scf.yield %more : i32
  }
  util.return
}
func.func @f() -> i32 {
  %runs = util.global.load @runs : i32
  return %runs : i32
}"""


@pytest.mark.parametrize("target", ["cpu", "interpreter", "ranks"])
def test_first_calls_at_once_initialize_once(target):
    is_split = target == "ranks"
    program = (
        support.in_process(INITIALIZED, 2) if is_split else tilewright.compile(INITIALIZED, target)
    )
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: program["f"](), range(8))) == [300] * 8


SPLIT = """shard.grid @g(shape = 2)
!t = tensor<5xf32>
ml_program.global private @step(dense<[1.0, 2.0, 3.0, 4.0, 5.0]> : !t) : !t
ml_program.global private mutable @sum(dense<1.0> : !t) : !t
func.func @f(%x: !t) -> !t {
  %s = shard.sharding @g split_axes = [[0]] : !shard.sharding
  %split = shard.shard %x to %s : !t
  %step = ml_program.global_load_const @step : !t
  %old = ml_program.global_load @sum : !t
  %more = arith.mulf %split, %step : !t
  %new = arith.addf %old, %more : !t
  ml_program.global_store @sum = %new : !t
  return %new : !t
}"""


def globals_on_mpi(comm):
    for target in ("cpu", "interpreter"):
        f = tilewright.compile(SPLIT, target, comm=comm)["f"]
        assert [f(ONE[:5]).tolist() for _ in "ab"] == [[2, 3, 4, 5, 6], [3, 5, 7, 9, 11]]
    assert tilewright.compile(INITIALIZED, comm=comm)["f"]() == 300
    check_updates(tilewright.compile(STATEFUL, comm=comm), "util", 50)


def test_globals_on_mpi():
    support.job(2, globals_on_mpi)


@contextmanager
def paused(function, *arguments):
    """Another thread is in the middle of this call. Gives a pool, and the flag that ends it."""
    flags = np.zeros(3, np.int32)
    with ThreadPoolExecutor(3) as pool:
        call = pool.submit(function, *arguments, flags)
        try:
            while not flags[0] and not call.done():
                time.sleep(0.001)
            yield pool, flags[1:2]
        finally:
            flags[1] = 1
    call.result()


@on_the_host
def test_only_calls_that_could_clash_wait(target):
    program = tilewright.compile(STATEFUL, target)
    add, read, look_up = (program[name] for name in ("add_ml", "read_ml", "look_up"))
    assert program["count_runs"]() == 1  # until the initializers have run, any call may store
    with paused(program["read_slowly"]) as (pool, _):
        assert the_number(pool.submit(read).result(60)) == 0
        assert not wait([store := pool.submit(add, ONE)], 0.05).done
    assert the_number(store.result()) == 1
    with paused(program["add_twice_slowly"], ONE) as (pool, _):
        assert pool.submit(look_up, 1).result(60) == 4
        assert not wait([seen := pool.submit(read)], 0.05).done
    assert the_number(seen.result()) == 3
    assert not isinstance(look_up._executable, Guarded)


@on_the_host
def test_an_error_ends_the_turn(target):
    program = tilewright.compile(STATEFUL, target)
    with pytest.raises(RunError, match="unwell"):
        program["add_then_fail"](ONE, False)
    with ThreadPoolExecutor(1) as pool:
        assert the_number(pool.submit(program["add_ml"], ONE).result(60)) == 2


@contextmanager
def handling(handler, is_due):
    """The main thread gets a signal once `is_due()`."""

    def send():
        while not is_due():
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals need the main thread")
    previous = signal.signal(signal.SIGUSR1, lambda *_: handler())
    try:
        (sender := threading.Thread(target=send, daemon=True)).start()
        yield
        sender.join()
    finally:
        signal.signal(signal.SIGUSR1, previous)


def interrupt():
    raise KeyboardInterrupt


@on_the_host
def test_ctrl_c_ends_a_turn_and_the_wait_for_one(target):
    program, flags = tilewright.compile(STATEFUL, target), np.zeros(3, np.int32)
    slowly, add = program["add_twice_slowly"], program["add_ml"]
    with handling(interrupt, lambda: flags[0]), pytest.raises(KeyboardInterrupt):
        slowly(ONE, flags)
    for function, *arguments in [(slowly, ONE), (program["read_slowly"],)]:
        with paused(function, *arguments), pytest.raises(KeyboardInterrupt):
            turns = add._executable.turns
            with handling(interrupt, lambda turns=turns: is_waiting(turns)):
                add(ONE)
    assert the_number(add(ONE)) == 4


def is_waiting(turns):
    time.sleep(0.05)
    return sys._current_frames()[threading.main_thread().ident].f_code is turns._take.__code__


@on_the_host
def test_a_signal_handler_that_calls_again(target):
    program, seen = tilewright.compile(STATEFUL, target), []
    assert program["count_runs"]() == 1
    calls = [(program["look_up"], 0), (program["read_ml"],), (program["add_ml"], ONE)]

    def handler():
        for function, *arguments in calls:
            try:
                seen.append(int(function(*arguments).max()))
            except RunError as error:
                assert "stateful.mlir:" in str(error) and "signal handler" in error.message
                seen.append("refused")
        interrupt()

    for function, *arguments in [(program["add_twice_slowly"], ONE), (program["read_slowly"],)]:
        flags = np.zeros(3, np.int32)
        with handling(handler, lambda flags=flags: flags[0]), pytest.raises(KeyboardInterrupt):
            function(*arguments, flags)
    assert seen == [3, "refused", "refused", 3, 1, "refused"]


def in_a_child(work):
    """The status with which a forked child ends, which is the number that `work` gives."""
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(work())
        finally:
            os._exit(255)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
@on_the_host
def test_a_forked_child_gets_whole_values_and_free_turns(target):
    program = tilewright.compile(STATEFUL, target)
    add = program["add_ml"]
    assert program["count_runs"]() == 1
    with paused(program["read_slowly"]) as (pool, _):
        wait([pool.submit(add, ONE)], 0.05)  # it holds up later calls
        assert in_a_child(lambda: the_number(add(ONE))) == 1
    with paused(program["add_twice_slowly"], ONE) as (_, flag):
        threading.Timer(0.05, flag.fill, [1]).start()
        assert in_a_child(lambda: the_number(add(ONE))) == 4


M = "memref<4xf32>"
STRIDED = "memref<2xf32, strided<[2]>>"
LOAD = f"%v = memref.load %g[%i] : {M}"
STORE = "memref.store %x, {}[%i] : {}"


@pytest.mark.parametrize(
    ("body", "stores"),
    [
        (LOAD, False),
        (f"memref.copy %g, %m : {M} to {M}", False),
        (f"linalg.add ins(%g, %g : {M}, {M}) outs(%m : {M})", False),
        (f"%t = bufferization.to_tensor %g : {M} to tensor<4xf32>", False),
        (f"func.call @copy(%g, %m) : ({M}, {M}) -> ()", False),
        (f"%n = bufferization.clone %g : {M} to {M}\n{STORE.format('%n', M)}", False),
        (STORE.format("%g", M), True),
        (f"memref.copy %m, %g : {M} to {M}", True),
        (f"linalg.fill ins(%x : f32) outs(%g : {M})", True),
        (f"%o = memref.atomic_rmw addf %x, %g[%i] : (f32, {M}) -> f32", True),
        (
            f"%v = vector.broadcast %x : f32 to vector<2xf32>\n"
            f"vector.store %v, %g[%i] : {M}, vector<2xf32>",
            True,
        ),
        (f"%t = bufferization.to_tensor %g writable : {M} to tensor<4xf32>", True),
        (f"func.call @copy(%m, %g) : ({M}, {M}) -> ()", True),
        (
            f"%s = memref.subview %g[0] [2] [2] : {M} to {STRIDED}\n{STORE.format('%s', STRIDED)}",
            True,
        ),
        (f"%s = arith.select %b, %m, %g : {M}\n{STORE.format('%s', M)}", True),
        (f"%s = func.call @same(%g) : ({M}) -> {M}\n{STORE.format('%s', M)}", True),
        (f"%s = scf.execute_region -> {M} {{ scf.yield %g : {M} }}\n{STORE.format('%s', M)}", True),
        (f"cf.br ^next(%g : {M})\n^next(%s: {M}):\n{STORE.format('%s', M)}", True),
        (
            f"%r = scf.for %j = %i to %i step %i iter_args(%s = %g) -> {M} {{\n"
            f"{STORE.format('%s', M)}\nscf.yield %m : {M} }}",
            True,
        ),
    ],
)
def test_which_uses_of_a_memref_may_store(body, stores):
    text = f"""memref.global @g : {M} = dense<1.0>
    func.func private @copy(%a: {M}, %b: {M}) {{ memref.copy %a, %b : {M} to {M}  return }}
    func.func private @same(%a: {M}) -> {M} {{ return %a : {M} }}
    func.func @f(%m: {M}, %x: f32, %i: index, %b: i1) {{
      %g = memref.get_global @g : {M}
      {body}
      return
    }}
    func.func @reader() -> {M} {{ %g = memref.get_global @g : {M}  return %g : {M} }}"""
    expected = {"f": Access(True, False), "reader": Access(False, False)} if stores else {}
    assert accesses(read(text).parse()) == expected
