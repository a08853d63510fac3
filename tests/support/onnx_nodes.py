"""The node tests of the onnx package, run by us and by ONNX Runtime."""

import functools
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import tilewright

RIGHT, REFUSED, WRONG, CRASHED = "right", "refused", "wrong", "raw error"


@functools.cache
def cases():
    """Those whose inputs and outputs are all tensors of numbers."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    return [case for case in found if all(map(_is_numeric, _ends(case.model.graph)))]


def _ends(graph):
    return [each.type for each in (*graph.input, *graph.output)]


def _is_numeric(type):
    return type.HasField("tensor_type") and type.tensor_type.elem_type != onnx.TensorProto.STRING


def _data(case):
    return [
        [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for x in side
        ]
        for side in case.data_sets[0]
    ]


def _difference(case, found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}"
        rtol = max(case.rtol, 2**-6) if theirs.dtype.name == "bfloat16" else case.rtol
        a, b = (x if x.dtype.kind in "biu" else x.astype(np.float64) for x in (ours, theirs))
        close = (
            a == b if b.dtype.kind in "biu" else np.isclose(a, b, rtol, case.atol, equal_nan=True)
        )
        if not close.all():
            return f"{a[~close][:4]} for {b[~close][:4]}, in {(~close).sum()} of {close.size}"
    return None


def passes_in_onnx_runtime(case):
    inputs, expected = _data(case)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        found = session.run(None, {each.name: x for each, x in zip(case.model.graph.input, inputs)})
    except Exception:
        return False
    return _difference(case, found, expected) is None


def _with_initializers(model, inputs):
    """Short lists of integers give shapes and axes, which real models hold as constants."""
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    is_fixed = [x.dtype.name in ("int64", "int32") and x.ndim <= 1 for x in inputs]
    for given, x, fixed in zip(model.graph.input, inputs, is_fixed):
        if fixed:
            changed.graph.initializer.append(numpy_helper.from_array(x, given.name))
    return changed, [x for x, fixed in zip(inputs, is_fixed) if not fixed]


def _with_dynamic_sizes(model):
    """Each axis of the first input that is longer than 1 gets a name."""
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    for given in changed.graph.input[:1]:
        for axis, dim in enumerate(given.type.tensor_type.shape.dim):
            if dim.dim_value > 1:
                dim.dim_param = f"size{axis}"
    return changed


def _judge(case, model, inputs, expected, target):
    try:
        found = tilewright.compile(model, target=target)["main"](*inputs)
    except tilewright.errors.UnsupportedError as error:
        return REFUSED, error.message
    except Exception as error:
        return CRASHED, f"{type(error).__name__}: {error}"
    difference = _difference(case, found if isinstance(found, tuple) else [found], expected)
    return (WRONG, difference) if difference else (RIGHT, "")


def verdict(case, target="cpu", constants=False, dynamic=False):
    """With its reason. A refusal is tried again with `constants`."""
    inputs, expected = _data(case)
    model = _with_dynamic_sizes(case.model) if dynamic else case.model
    if not constants and (found := _judge(case, model, inputs, expected, target))[0] != REFUSED:
        return found
    return _judge(case, *_with_initializers(model, inputs), expected, target)
