"""PyTorch's own database of ops and sample inputs, run compiled and in eager PyTorch."""

import functools
import random
import re
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import tilewright

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "int64": torch.int64}
RIGHT, REFUSED, UNTRACED, WRONG, CRASHED = "right", "refused", "not traced", "wrong", "raw error"

_LEFT_OUT = {
    "random": r"""rand.*|bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal.*
        |uniform|.*fractional_max_pool.*|.*dropout(\dd)?(\.with_train)?|.*rrelu|.*_lowrank""",
    "sparse": r"sparse\..*|to_sparse",
    "FFT": r"fft\..*|i?stft",
    "linalg": r"""linalg\..*|cholesky.*|geqrf|logdet|lu.*|matrix_exp|norm\.nuc|ormqr|pinverse|qr|svd
        |triangular_solve""",
    "CUDA": r"jiterator.*",
    "special": r"special\..*",
}
_UNSET = r"(new_)?empty.*"  # only the results' shapes and types mean anything
_ANY_OF_EQUALS = ("topk", "kthvalue", "mode")  # which index of equal elements is left open


def name_of(op):
    return ".".join(filter(None, (op.name, op.variant_test_name)))


def entries(with_left_out=False):
    """Each op with each of `DTYPES` that it has on the CPU."""
    left_out = re.compile("|".join(_LEFT_OUT.values()), re.VERBOSE)
    return [
        (op, label)
        for op in op_db
        if with_left_out or not left_out.fullmatch(name_of(op))
        for label, dtype in DTYPES.items()
        if dtype in op.supported_dtypes("cpu")
    ]


def _samples(op, dtype, count, seed):
    torch.manual_seed(seed)
    found = [(s.input, *s.args, s.kwargs) for s in op.sample_inputs("cpu", dtype)]
    found = [s for s in found if not s[-1].get("dropout_p") and not _is_sparse(s)]
    return random.Random(seed).sample(found, min(count, len(found)))


def _is_sparse(sample):
    return any(
        getattr(x, "layout", torch.strided) != torch.strided for x in pytree.tree_leaves(sample)
    )


def _plain(op):
    """Without the wrapper that sets a seed, which Dynamo cannot trace."""
    if "wrapper_set_seed" not in getattr(getattr(op.op, "__code__", None), "co_names", ()):
        return op.op
    if op.name == "item":
        return torch.Tensor.item
    return functools.reduce(getattr, op.name.removeprefix("torch.").split("."), torch)


def _copy(samples, convert=lambda x: x):
    def copied(x):
        whole = x.new_empty(0).set_(
            x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
        )
        return convert(whole)

    return pytree.tree_map_only(torch.Tensor, copied, samples)


def _run(function, samples, backend=None, dynamic=False):
    def run_all(given):
        return [function(*arguments, **keywords) for *arguments, keywords in given]

    torch.manual_seed(0)
    if backend is None:
        return run_all(samples), samples
    torch.compiler.reset()
    return torch.compile(run_all, backend=backend, fullgraph=True, dynamic=dynamic)(
        samples
    ), samples


def _is_close(ours, theirs, exact):
    """Where rounding to bf16 matters, it is enough to be as near the f64 result as eager is."""
    if not isinstance(theirs, torch.Tensor):
        return ours == theirs or (ours != ours and theirs != theirs)
    if not isinstance(ours, torch.Tensor) or (ours.dtype, ours.shape) != (
        theirs.dtype,
        theirs.shape,
    ):
        return False
    if not (theirs.is_floating_point() or theirs.is_complex()):
        return torch.equal(ours, theirs)
    tolerance = 1.6e-2 if theirs.dtype.itemsize < 4 else 1e-4
    ours, theirs = (
        x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (ours, theirs)
    )
    close = torch.isclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    if exact is not None and exact.shape == ours.shape:
        close |= torch.isclose(ours, exact.to(ours.dtype), rtol=tolerance, atol=tolerance)
        close |= (
            (ours - exact).abs() <= (theirs - exact).abs().nan_to_num(0, 0).max().item()
            if ours.numel()
            else True
        )
    return bool(close.all())


def _differences(op, function, samples, found, expected):
    ours, theirs = pytree.tree_leaves(found), pytree.tree_leaves(expected)
    if re.fullmatch(_UNSET, op.name):
        ours, theirs = (
            [torch.zeros_like(x) if torch.is_tensor(x) else x for x in each]
            for each in (ours, theirs)
        )
    if op.name in _ANY_OF_EQUALS:
        ours, theirs = ([_picked(op, *pair) for pair in zip(*each)] for each in (found, expected))
        ours, theirs = pytree.tree_leaves(ours), pytree.tree_leaves(theirs)
    if len(ours) != len(theirs):
        return [f"{len(ours)} results for {len(theirs)}"]
    if all(_is_close(a, b, None) for a, b in zip(ours, theirs)):
        return []
    try:
        widened = _copy(samples, lambda x: x.double() if x.is_floating_point() else x)
        exact = pytree.tree_leaves(_run(function, widened))
    except RuntimeError:
        exact = []
    exact = exact if len(exact) == len(ours) else [None] * len(ours)
    return [f"{a} for {b}" for a, b, c in zip(ours, theirs, exact) if not _is_close(a, b, c)]


def _picked(op, result, sample):
    """The values, and the elements that the indices name."""
    x, *arguments, keywords = sample
    position = 0 if op.name == "mode" else 1
    dim = arguments[position] if len(arguments) > position else keywords.get("dim", -1)
    values, indices = result
    return values, x.gather(dim, indices if indices.dim() == x.dim() else indices.unsqueeze(dim))


def _judge(op, samples, dynamic):
    function = _plain(op)
    expected = _run(function, _copy(samples))
    try:
        found = _run(function, _copy(samples), "tilewright", dynamic)
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        if isinstance(cause, tilewright.errors.UnsupportedError):
            return REFUSED, cause.message
        try:
            _run(function, _copy(samples), "aot_eager", dynamic)
        except Exception:
            return UNTRACED, str(cause).splitlines()[0]
        return CRASHED, f"{type(cause).__name__}: {cause}"
    differences = _differences(op, function, samples, found, expected)
    return (WRONG, differences[0]) if differences else (RIGHT, "")


def verdict(op, label, count, seed=0, dynamic=False):
    """Of `count` samples in one graph, with its reason. Those that cannot be traced are dropped."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = _samples(op, DTYPES[label], count, seed)
        found = _judge(op, samples, dynamic) if samples else (UNTRACED, "it has no samples")
        if found[0] == RIGHT or len(samples) < 2:
            return found
        each = [(*_judge(op, [sample], dynamic), sample) for sample in samples]
    kind, reason, sample = max(
        each, key=lambda x: (UNTRACED, RIGHT, REFUSED, CRASHED, WRONG).index(x[0])
    )
    if found[0] in (WRONG, CRASHED) and kind == RIGHT:
        return found
    shown = pytree.tree_map_only(torch.Tensor, lambda x: f"tensor{list(x.shape)}", sample)
    return kind, f"{reason} on {shown}" if reason else ""
