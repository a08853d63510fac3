"""Ordinary modules and functions against eager PyTorch, a group to each compiled graph.

With TILEWRIGHT_TEST_SEEDS set, each case also runs alone, with symbolic sizes.
"""

import os

import pytest
from support import outside

torch = outside.module("torch")
cases = outside.module("support.torch_cases")
calls = outside.module("tilewright.torch_backend.calls")

THOROUGH = bool(os.environ.get("TILEWRIGHT_TEST_SEEDS"))
EVERY_CASE = [(group, name) for group, named in cases.GROUPS.items() for name in named]


def compare(named, dynamic, *sizes):
    def function(given):
        return [
            case(*[given[name] for name in names]) for case, names in zip(named.values(), inputs)
        ]

    inputs = [cases.names(case) for case in named.values()]
    torch.compiler.reset()
    fast = torch.compile(function, backend="tilewright", fullgraph=True, dynamic=dynamic)
    for rows, columns in sizes:
        given = cases.tensors(rows, columns)
        with torch.no_grad():
            results, expected = fast(given), function(given)
        for name, ours, theirs in zip(named, results, expected):
            loose = {"atol": 2e-2, "rtol": 2e-2} if name in ("bf16", "bf16 conv", "experts") else {}
            torch.testing.assert_close(
                ours, theirs, equal_nan=True, msg=lambda text, n=name: f"{n}: {text}", **loose
            )


@pytest.mark.parametrize("group", cases.GROUPS)
def test_a_group_matches_eager(group):
    compare(cases.GROUPS[group], False, (4, 6))


@pytest.mark.parametrize(("group", "name"), EVERY_CASE if THOROUGH else [("attention", "biased")])
def test_a_case_matches_eager_at_any_size(group, name):
    compare({name: cases.GROUPS[group][name]}, True, (5, 6), (7, 12))


@pytest.mark.parametrize("name", ["grouped", "rank 3", "flex"])
def test_attention_runs_in_the_fused_kernel(name):
    case, given = cases.ATTENTION[name], cases.tensors()
    torch.compiler.reset()
    with calls.profile() as kernels:
        torch.compile(case, backend="tilewright")(*map(given.get, cases.names(case)))
    assert sum("attention" in kernel.name for kernel in kernels) == 1


@pytest.mark.parametrize("dynamic", [False, True])
@torch._dynamo.config.patch(allow_rnn=True)
def test_a_sequence_is_a_loop(dynamic):
    torch.compiler.reset()
    layer, x = torch.nn.LSTM(3, 5, proj_size=2, bidirectional=True), torch.randn(40, 2, 3)
    with torch.no_grad(), calls.profile() as kernels:
        found = torch.compile(layer, backend="tilewright", fullgraph=True, dynamic=dynamic)(x)
        torch.testing.assert_close(found, layer(x))
    assert len(kernels) < len(x)
