"""How the thread pool deals out tasks, which are Python functions here."""

import ctypes
import threading

import pytest

import tilewright
from tilewright.llvm.interface import Slot

WORD = ctypes.c_int64
Task = ctypes.CFUNCTYPE(ctypes.c_int32, WORD, WORD, WORD, WORD)
Parallel = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, Task, WORD, WORD, WORD)


@pytest.fixture(scope="module")
def parallel():
    runtime = tilewright.compile("func.func @f() { return }")["f"]._executable._runtime
    native = Parallel(runtime.addresses["tw_parallel"])

    def run(tasks, threads, work=lambda task, thread: 0):
        """The status, and each task that ran with its thread."""
        done = []

        def task(frame, captured, number, thread):
            done.append((number, thread))
            return work(number, thread)

        return native((WORD * Slot.ARGUMENTS)(), Task(task), 0, tasks, threads), done

    return run


@pytest.mark.parametrize("threads", [1, 2, 3, 5])
def test_each_task_runs_once(parallel, threads):
    for tasks in (-1, *range(12), 1000):
        status, done = parallel(tasks, threads)
        assert status == 0 and sorted(task for task, _ in done) == list(range(tasks))
        assert all(thread < min(threads, tasks) for _, thread in done)


def test_threads_that_keep_pace_get_consecutive_tasks(parallel):
    together = threading.Barrier(3, timeout=30)
    _, done = parallel(12, 3, lambda task, thread: 0 * together.wait())
    assert sorted(done) == [(task, task // 4) for task in range(12)]


def test_the_others_take_the_tasks_of_a_slow_thread(parallel):
    rest = threading.Semaphore(0)

    def work(task, thread):
        if task == 0:
            return int(not all(rest.acquire(timeout=30) for _ in range(9)))
        rest.release()
        return 0

    assert parallel(10, 2, work)[0] == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failure_ends_its_job_and_no_other(parallel, threads):
    status, done = parallel(10**15, threads, lambda task, thread: int(task == 5))
    assert status == 1 and (5 in dict(done))
    status, done = parallel(20, threads)
    assert status == 0 and len(done) == 20
