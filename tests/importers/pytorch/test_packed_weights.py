"""PyTorch's ops on quantised weights, against eager PyTorch.

The packing of 4 bits depends on the chip. ATEN_CPU_CAPABILITY=avx2 or default tests the others.
"""

import importlib

import pytest
from support import outside

import tilewright
from tilewright.errors import UnsupportedError

torch = outside.module("torch")
importlib.import_module("torch.ao.quantization.fx._decomposed")
aten, decomposed = torch.ops.aten, torch.ops.quantized_decomposed


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def results(function, *inputs, target="cpu"):
    """Ours and PyTorch's."""
    exported = torch.export.export(Calling(function), inputs)
    found = tilewright.compile(exported, target)["main"](*inputs)
    return [torch.from_numpy(x) for x in found], list(function(*inputs))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("rows", "group", "dtype", "target"),
    [(128, 32, "bfloat16", "cpu"), (112, 64, "float32", "cpu"), (16, 128, "half", "interpreter")],
)
def test_products_with_packed_weights(rows, group, dtype, target):
    def products(x, nibbles, packed, pairs, codes, scales):
        return (
            aten._convert_weight_to_int4pack_for_cpu(nibbles, 1),
            aten._weight_int4pack_mm_for_cpu(x, packed, group, pairs).float(),
            aten._weight_int8pack_mm(x, codes, scales).float(),
        )

    dtype = getattr(torch, dtype)
    x, pairs, scales = (torch.randn(s).to(dtype) for s in ((3, 128), (128 // group, rows, 2), rows))
    nibbles = torch.randint(16, (rows, 128), dtype=torch.int32)
    packed = aten._convert_weight_to_int4pack_for_cpu(nibbles, 1)
    codes = torch.randint(-128, 128, (rows, 128), dtype=torch.int8)
    ours, theirs = results(products, x, nibbles, packed, pairs, codes, scales, target=target)
    assert torch.equal(ours[0], theirs[0])
    for a, b in zip(ours[1:], theirs[1:], strict=True):
        assert (a - b).norm() <= 4 * torch.finfo(dtype).eps * b.norm()


@pytest.mark.parametrize(
    ("rows", "group", "groups", "message"),
    [(24, 32, 2, "multiple of 16"), (16, 48, 2, "groups of 48"), (16, 32, 1, r"need \[2, 16, 2\]")],
)
def test_packed_weights_that_do_not_fit_are_refused(rows, group, groups, message):
    inputs = torch.ones(1, 64), torch.ones(rows, 32).byte(), torch.ones(groups, rows, 2)
    with pytest.raises(UnsupportedError, match=message):
        results(lambda x, w, s: aten._weight_int4pack_mm_for_cpu(x, w, group, s), *inputs)


def test_dequantising_gives_the_same_bits():
    limits = -128, 127, torch.int8

    def all_ways(codes, scales, zeros):
        return (
            decomposed.dequantize_per_tensor(codes, 0.3, 5, *limits),
            decomposed.dequantize_per_tensor(codes, 0.3, 5, *limits, out_dtype=torch.half),
            decomposed.dequantize_per_tensor.tensor(codes, scales[0, :1], zeros[0, :1], *limits),
            decomposed.dequantize_per_channel(codes, scales[:, 0].double(), None, 0, *limits),
            decomposed.dequantize_per_channel(codes, scales.flatten(), zeros.flatten(), 1, *limits),
            decomposed.dequantize_per_channel_group(codes, scales, zeros, *limits, 4, torch.half),
            decomposed.dequantize_per_channel_group(
                codes, scales[:, :1], None, *limits, 64, torch.float32
            ),
        )

    codes = torch.randint(-128, 128, (4, 12), dtype=torch.int8)
    ours, theirs = results(all_ways, codes, torch.rand(4, 3), torch.randint(-9, 9, (4, 3)))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
