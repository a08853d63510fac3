"""PyTorch's layers between convolutions keep the channels last, against eager in float64."""

import copy

import pytest
from support import outside
from support.programs import assert_same
from support.stages import printed_after

import tilewright
from tilewright.backends.function import profile

torch = outside.module("torch")
nn = torch.nn


def plans_of(layers, *shape):
    """A batch of more than two is dynamic."""
    torch.manual_seed(0)
    model, x = nn.Sequential(*layers()).eval().requires_grad_(False), torch.randn(shape)
    for array in (*model.parameters(), *(x for x in model.buffers() if x.is_floating_point())):
        array += torch.rand(array.shape) / 8
    sizes = [{0: torch.export.Dim.AUTO}] if shape[0] > 2 else None
    main = tilewright.compile(torch.export.export(model, (x,), dynamic_shapes=sizes))["main"]
    for given in (x, x[:2]):
        expected = copy.deepcopy(model).double()(given.double()).float()
        assert_same(main(given.numpy()), expected.numpy(), 2e-5)
    return [kernel.plan for kernel in profile(main, [x.numpy()])]


def depthwise(channels):
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels)


BETWEEN = {
    "norms": lambda: [nn.GroupNorm(8, 32), nn.SiLU(), nn.Conv2d(32, 32, 1), nn.BatchNorm2d(32)],
    "resizing": lambda: [nn.Upsample(scale_factor=2), nn.Upsample((13, 17), mode="bilinear")],
    "exact transposed": lambda: [nn.ConvTranspose2d(32, 32, 2, 2)],
    "pooling": lambda: [nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 1, 1, count_include_pad=False)],
}


@pytest.mark.parametrize(("name", "batch"), [*((name, 1) for name in BETWEEN), ("norms", 3)])
def test_only_the_edges_are_transposed(name, batch):
    plans = plans_of(lambda: [depthwise(32), *BETWEEN[name](), depthwise(32)], batch, 32, 9, 11)
    assert [n for n, plan in enumerate(plans) if "transposed" in plan] == [0, len(plans) - 1]


@pytest.mark.parametrize(
    ("layer", "shape", "is_exact"),
    [
        (lambda: nn.ConvTranspose1d(6, 10, 3, 3, groups=2), (3, 6, 7), True),
        (lambda: nn.ConvTranspose3d(5, 4, (1, 2, 3), (1, 2, 3)), (2, 5, 3, 4, 2), True),
        (lambda: nn.ConvTranspose2d(5, 4, 2, 2, output_padding=(0, 1)), (1, 5, 3, 4), False),
        (lambda: nn.ConvTranspose1d(5, 4, 2, 2, padding=1, output_padding=1), (1, 5, 6), False),
    ],
)
def test_a_transposed_convolution_adds_patches_only_where_they_do_not_tile(layer, shape, is_exact):
    with printed_after("lower-stablehlo") as texts:
        plans_of(lambda: [layer()], *shape)
    assert (texts[0].count("arith.addf") <= 2) == is_exact  # for the product and the bias
