"""Several ops on the same rows, in one kernel or, for a few long rows, in one each."""

from dataclasses import replace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support.gpu.emulated import Emulated
from support.programs import assert_same, random_array, relative_error, tensor
from support.random_graphs import Graph

import tilewright
from tilewright.backends.cuda.candidates import rows
from tilewright.gpu.device import DeviceArray


def normalised(shape, dynamic, element):
    g = Graph(len(shape), dynamic=dynamic, element=element)
    x = g.input(shape)
    at = g.loops(x)
    shifted = g.binary("sub", x, at, g.fold("max", x, at, at[:-1], 0), at[:-1])
    y = g.binary("mul", shifted, at, g.fold("add", shifted, at, at[:-1], 2), at[:-1])
    text = g.text([y])
    function = Emulated(text)
    expected = tilewright.compile(text, target="interpreter")["f"](*g.arrays)
    assert_same(function(*g.arrays), expected, 1e-5)
    return function


@pytest.mark.parametrize(
    ("shape", "dynamic", "element"),
    [([67, 5], 0, "f32"), ([3, 7, 70], 0, "i16"), ([3, 2100], 0, "f64"), ([2, 3, 601], 1, "f32")],
)
def test_a_team_of_any_size_runs_all_the_ops_on_its_row(shape, dynamic, element):
    function = normalised(shape, dynamic, element)
    assert len(function.reports) == len(function.launched("rows")) == 1


def test_a_few_long_rows_are_split_among_blocks():
    function = normalised([2, rows._LONGEST_ROW + 1], 1, "f32")
    assert len(function.launched("combine")) == 2 and not function.launched("rows")


def test_ops_beyond_the_limit_on_parameters_go_to_another_kernel():
    g = Graph(1, dynamic=0, element="f32")
    x = g.input([20, 9])
    at = g.loops(x)
    for _ in range(9):
        x = g.binary("sub", x, at, g.fold("max", x, at, at[:-1], 0), at[:-1])
    text = g.text([x])
    function = Emulated(text)
    assert_same(function(*g.arrays), tilewright.compile(text, target="interpreter")["f"](*g.arrays))
    assert 1 < len(function.launched("rows")) <= len(function.reports) < 5


def softmax(shape, element):
    x = tensor(shape, element)
    return Emulated(f"""func.func @f(%x: {x}) -> {x} {{
      %r = linalg.softmax dimension(1) ins(%x : {x}) outs(%x : {x}) -> {x}
      return %r : {x}
    }}""")


def softmax_of(x):
    weights = np.exp(x.astype(float))
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("length", "element"), [(16, "f32"), (197, "f32"), (768, "bf16"), (1100, "f16"), (4096, "f32")]
)
def test_a_row_that_registers_hold_is_read_once_and_written_once(length, element):
    function = softmax([None, length], element)
    x = random_array(np.random.default_rng(1), (19, length), element)
    assert relative_error(function(x), softmax_of(x)) < (1e-6 if element == "f32" else 4e-3)
    (report,) = function.launched("rows")
    for kind in ("ld.global", "st.global"):
        assert x.nbytes <= 32 * report.named(kind).ideal_sectors < 1.1 * x.nbytes
    function.assert_no_spills()


def test_scratch_that_stays_in_registers_takes_no_memory():
    function = softmax([None, 64], "bf16")
    x = DeviceArray.from_numpy(function.device, np.ones((3, 64), ml_dtypes.bfloat16))
    with mock.patch.object(function.device, "allocate", wraps=function.device.allocate) as allocate:
        result = function(x)
    assert allocate.call_args_list == [mock.call(result.nbytes)] and result.numpy()[2, 5] == 1 / 64


def test_rows_of_a_dynamic_length_are_held_where_they_fit():
    function, kernels = softmax([None, None], "f32"), []
    for length in (0, 4, 512, 516, 2052, 8196, 513):
        x = random_array(np.random.default_rng(2), (3, length))
        assert relative_error(function(x), softmax_of(x)) < 1e-6, length
        kernels += [report.kernel for report in function.launched("rows")]
    assert len(set(kernels)) == 4 and kernels[-1] == kernels[-2]


def test_held_rows_give_the_same_bits_wherever_they_lie():
    function = softmax([None, 256], "f32")
    x = random_array(np.random.default_rng(3), (5, 256))
    memory = DeviceArray.from_numpy(function.device, np.append(np.float32(0), x))
    shifted = replace(memory, address=memory.address + 4, shape=x.shape, strides=(256, 1))
    aligned = DeviceArray.from_numpy(function.device, x)
    assert function(shifted).numpy().tobytes() == function(aligned).numpy().tobytes()


def test_what_is_needed_after_a_group_is_stored():
    g = Graph(4, dynamic=0, element="f32")
    x = g.input([20, 64])
    at = g.loops(x)
    peak = g.fold("max", x, at, at[:-1], 0)
    shifted = g.binary("sub", x, at, peak, at[:-1])
    total = g.fold("add", shifted, at, at[:-1], 2)
    y = g.binary("mul", shifted, at, total, at[:-1])
    for results in ([y], [peak, y], [shifted, total, y]):
        text = g.text(results)
        function = Emulated(text)
        expected = tilewright.compile(text, target="interpreter")["f"](*g.arrays)
        assert_same(function(*g.arrays), expected, 1e-5)
        assert len(function.reports) == 1
