"""Without `fullgraph=True`, an op that we lack runs in eager PyTorch between two programs."""

import warnings

import pytest
from support import outside

from tilewright.errors import RunError

torch = outside.module("torch")
calls = outside.module("tilewright.torch_backend.calls")


@torch.library.custom_op("tilewright_tests::turned", mutates_args=())
def turned(x: torch.Tensor) -> torch.Tensor:
    """Its result has other strides than its fake says."""
    return (x * 2).t().contiguous().t()


@torch.library.custom_op("tilewright_tests::shorter", mutates_args=())
def shorter(x: torch.Tensor) -> torch.Tensor:
    return x[:1].clone()


@torch.library.custom_op("tilewright_tests::increase", mutates_args=["x"])
def increase(x: torch.Tensor) -> None:
    x.add_(1)


turned.register_fake(torch.empty_like)
shorter.register_fake(torch.empty_like)


def with_change(x):
    y = x * 3
    increase(y)
    x[0] = y[1]
    return y.exp(), x[1:]


FUNCTIONS = {
    "aten._fft_r2c": lambda x: (
        torch.fft.rfft(x + 1).abs() + torch.fft.rfft(x.t()[1:].t()).real.sum()
    ),
    "turned": lambda x: turned(x[:, ::2] + 1).relu().reshape(-1) * len(x),
    "aten._linalg_svd": lambda x: [y * 2 for y in torch.linalg.svd((x * 2).expand(2, -1, -1))],
    "aten.rand_like": lambda x: (x * 2 + torch.rand_like(x), torch.rand_like(x) - 1),
    "increase": with_change,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_result_is_eagers_with_one_warning(name, dynamic):
    torch.compiler.reset()
    function, ours = FUNCTIONS[name], torch.randn(3, 6)
    theirs = ours.clone()
    with warnings.catch_warnings(record=True) as caught, calls.profile() as kernels:
        warnings.simplefilter("always")
        torch.manual_seed(0)
        found = torch.compile(function, backend="tilewright", dynamic=dynamic)(ours)
    torch.manual_seed(0)
    torch.testing.assert_close((found, ours), (function(theirs), theirs))
    (warning,) = (each for each in caught if "eager PyTorch" in str(each.message))
    assert name in str(warning.message) and warning.filename == __file__
    assert len(kernels) >= 2


@pytest.mark.filterwarnings("ignore:.*eager PyTorch")
def test_a_fake_with_the_wrong_shape_is_an_error():
    with pytest.raises(RunError, match=r"gave torch.float32 \[1\], but its fake"):
        torch.compile(lambda x: shorter(x) + 1, backend="tilewright")(torch.ones(900))


def changed_after_a_view(x):
    row, noise = x[0], torch.rand(6)
    y = row + noise
    x.add_(1)
    return y


def strided_after_a_cut(x):
    rows, noise = (x * 2)[1:], torch.rand(2)
    return rows.as_strided((2, 2), (1, 2), 0) + noise


def constant_before_a_cut(x):
    return torch.linalg.solve(x[:, :3], torch.tensor([1.0, 2.0, 3.0]))


@pytest.mark.filterwarnings("ignore:.*eager PyTorch")
@pytest.mark.parametrize(
    "function", [changed_after_a_view, strided_after_a_cut, constant_before_a_cut]
)
def test_what_crosses_from_one_part_to_the_next(function):
    results = []
    for each in (function, torch.compile(function, backend="tilewright")):
        torch.manual_seed(0)
        results.append((each(x := torch.randn(3, 6)), x))
    torch.testing.assert_close(*results)
