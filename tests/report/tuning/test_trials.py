"""Kernels by themselves: how results are compared, and what a fault or a hang does."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tilewright import dialects
from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.build.emitter import Emitter
from tilewright.errors import RunError
from tilewright.ir.types import F32
from tilewright.report.tuning import runners, subjects, trials
from tilewright.report.tuning.operands import difference

BACKEND = backend_for(Options(threads=1))
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("found", "expected", "is_same"),
    [
        ([1, NAN, INF, -INF], [1.0005, NAN, INF, -INF], True),
        ([1e-4, 1, 1], [-1e-4, 1, 1], True),  # a sum that cancels
        ([1.01, 1], [1, 1], False),
        ([NAN, 1], [1, 1], False),
        ([1, 1], [NAN, 1], False),
        ([-INF, 1], [INF, 1], False),
        ([INF, 1], [3e38, 1], False),
        ([2, 1, 1, 1e30], [1, 1, 1, 1e30], False),  # one large element excuses no other
        ([1e-9, 0], [0, 0], False),
    ],
)
def test_floats_are_compared(found, expected, is_same):
    assert (difference(np.float32(found), np.float32(expected), 1e-3) is None) == is_same


def test_integers_must_be_equal():
    words = difference(np.int64([1, 2**60]), np.int64([1, 2**60 + 1]), 0.1)
    assert words == f"element 1 is {2**60}, where the default plan gives {2**60 + 1}"


def subject_of(text, *arguments):
    module = subjects.unplanned(dialects.parse(text), "f", BACKEND)
    return subjects.subjects_of(module, arguments, BACKEND)[0]


def product(depth, element):
    a, b, c = (f"tensor<{shape}x{element}>" for shape in (f"4x{depth}", f"{depth}x4", "4x4"))
    return f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


def test_the_tolerance_follows_the_type_and_the_depth():
    kinds = [(16, "f64"), (16, "f32"), (4096, "f32")]
    found = [trials.operands_of(subject_of(product(*each))).tolerance for each in kinds]
    assert found == pytest.approx([68 * 2.0**-52, 68 * 2.0**-23, 1028 * 2.0**-23], abs=0)


def test_a_view_with_open_strides_gets_room_for_all_its_elements():
    subject = subject_of(
        """func.func @f(%x: tensor<?x?xf32>, %n: index) -> tensor<?x?xf32> {
          %s = tensor.extract_slice %x[1, 2] [%n, %n] [1, 2] : tensor<?x?xf32> to tensor<?x?xf32>
          %r = linalg.matmul ins(%s, %s : tensor<?x?xf32>, tensor<?x?xf32>)
               outs(%s : tensor<?x?xf32>) -> tensor<?x?xf32>
          return %r : tensor<?x?xf32>
        }""",
        np.zeros((9, 20), np.float32),
        np.array(7),
    )
    operands, runner = trials.operands_of(subject), runners.Runner(BACKEND.options)
    assert [each.shape for each in operands.buffers] == [(6 * 14 + 6 * 2 + 1,), (49,)]
    default, other = (
        trials.compiled(trials.trial_module(subject), subject, plan, BACKEND)
        for plan in (None, subject.others[0].plan)
    )
    runner.start(operands, default)
    runner.check(other)
    flat, start = (each.view(np.float32) for each in operands.made(False))
    view = np.lib.stride_tricks.as_strided(flat, (7, 7), (56, 8))
    assert np.array_equal(runner._expected[0], start + (view @ view).ravel())


def test_a_fault_or_a_hang_ends_only_the_child():
    subject = subject_of(product(16, "f32"))

    def trial(name, spoil):
        module = trials.trial_module(subject)
        spoil(Emitter.before(next(op for op in module.walk() if op.name == "tilewright.group")))
        return replace(trials.compiled(module, subject, None, BACKEND), name=name)

    def stray(e):
        e.store(e.const(0, F32), e.memory_at(e.const(8), F32), 0)

    def endless(e):
        with e.loop(0, 1 << 62):
            e.op("tilewright.fence")

    with closing(runners.RunnerApart(BACKEND.options)) as runner:
        runner.start(trials.operands_of(subject), right := trial("", lambda e: None))
        with pytest.raises(RunError, match="it ended its process: Segmentation fault"):
            runner.check(trial("stray", stray))
        runner.check(right)
        assert runner.time(right, 3) > 0
        runner._limit = 0.05
        with pytest.raises(RunError, match="it was stopped"):
            runner.check(trial("endless", endless))
