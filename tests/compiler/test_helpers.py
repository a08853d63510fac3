"""Work that is shared among the cores."""

import threading

import pytest

from tilewright.compiler import helpers

SIZES = [(n * 7 % 10) << 24 for n in range(10)]


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(helpers, "usable_cores", lambda: 4)
    before = threading.enumerate()
    yield
    assert {*threading.enumerate()} <= {*before}


def test_results_keep_their_order_though_several_threads_find_them():
    meeting = threading.Barrier(2, timeout=30)

    def square(n):
        meeting.wait()
        return n * n

    assert helpers.shared_out(square, range(10), SIZES) == [n * n for n in range(10)]


@pytest.mark.parametrize("bad", [0, 3, 7])
def test_an_error_on_any_thread_reaches_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        helpers.shared_out(lambda n: 1 / (n - bad), range(10), SIZES)


def test_the_caller_does_it_all_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert helpers.shared_out(str, range(10), SIZES) == list("0123456789")
