"""A KV cache in a module's buffers, beside eager PyTorch."""

import re

from support import outside
from support.stages import printed_after

import tilewright

torch = outside.module("torch")
ROOM = 211


class Layer(torch.nn.Module):
    """Each head of the cache is repeated for three queries, as transformers spells it."""

    def __init__(self):
        super().__init__()
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(1, 2, ROOM, 32))

    def forward(self, q, k, v, at):
        places = at + torch.arange(q.shape[2])
        k, v = (
            cache.index_copy_(2, places, new)[:, :, None].expand(1, 2, 3, ROOM, 32).flatten(1, 2)
            for cache, new in ((self.keys, k), (self.values, v))
        )
        mask = torch.arange(ROOM) <= places[:, None]
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)


def test_a_cache_is_written_in_place_and_only_its_filled_part_is_read():
    def inputs(count, at):
        return *(torch.randn(1, heads, count, 32) for heads in (6, 2, 2)), torch.tensor(at)

    torch.manual_seed(0)
    layer, count = Layer(), {2: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(layer, inputs(2, 0), dynamic_shapes=[count] * 3 + [None])
    with printed_after("pass-destinations") as texts:
        step = tilewright.compile(exported, threads=2)["main"]
    assert not re.search(rf"memref\.(alloc|copy).*x{ROOM}x32", texts[0])
    (attention,) = re.findall(r"linalg_ext\.attention.*", texts[0])
    assert attention.count("memref<2x?x32xf32, strided") == 2
    q, k, v, at = inputs(ROOM, 0)
    step(q, k * torch.nan, v * torch.nan, at)
    at = 0
    for count in (1, 30, 1, 1, 3, 150, 1, 24):
        given = inputs(count, at)
        torch.testing.assert_close(torch.as_tensor(step(*given)), layer(*given))
        at += count
