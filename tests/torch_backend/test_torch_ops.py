"""Ordinary modules and functions against eager PyTorch, a group to each compiled graph.

With TILEWRIGHT_TEST_SEEDS set, each case also runs alone, with symbolic sizes.
"""

import os

import pytest
from support import outside

torch = outside.module("torch")
cases = outside.module("support.torch_cases")
calls = outside.module("tilewright.torch_backend.calls")

# Tracing them all takes a minute, so by default only the cases run that our own code handles.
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
            loose = {"atol": 2e-2, "rtol": 2e-2} if "bf16" in name else {}
            torch.testing.assert_close(
                ours, theirs, equal_nan=True, msg=lambda text, n=name: f"{n}: {text}", **loose
            )


@pytest.mark.parametrize("group", cases.GROUPS)
def test_a_group_matches_eager(group):
    named = cases.GROUPS[group].items()
    compare({name: case for name, case in named if THOROUGH or name in cases.OURS}, False, (4, 6))


@pytest.mark.parametrize(("group", "name"), EVERY_CASE if THOROUGH else [("attention", "biased")])
def test_a_case_matches_eager_at_any_size(group, name):
    compare({name: cases.GROUPS[group][name]}, True, (5, 6), (7, 12))


def test_attention_runs_in_the_fused_kernel():
    q = cases.tensors()["q"]
    torch.compiler.reset()
    with calls.profile() as kernels:
        torch.compile(cases.ATTENTION["grouped"], backend="tilewright")(q)
    assert sum("attention" in kernel.name for kernel in kernels) == 1
