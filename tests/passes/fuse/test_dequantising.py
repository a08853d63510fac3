"""However a model spells its quantised weights, one kernel reads them as they are stored."""

import re

import numpy as np
import pytest
from support import outside
from support.stages import printed_after

import tilewright

torch = outside.module("torch")
N, K, G = 80, 128, 4


def numbers(*shape, high=256, dtype=torch.uint8):
    return torch.randint(high - 256 if high == 128 else 0, high, shape).to(dtype)


def scaled(q, s):
    return (q.reshape(N, G, -1) * s).reshape(N, K)


def woven(p):
    q = torch.empty(N, K, dtype=p.dtype)
    q[:, 0::2], q[:, 1::2] = p & 15, p >> 4
    return q


def gptq(words, zeros, s):
    shifts = torch.arange(8, dtype=torch.int32) * 4
    q = ((words[:, None] >> shifts[:, None]) & 15).reshape(G, -1, N)
    z = ((zeros[..., None] >> shifts) & 15).reshape(G, 1, N)
    return ((q - z) * s).reshape(K, N).T


def by_groups():
    return torch.rand(N, G, 1)


def halves():
    return numbers(N, K // 2), by_groups()


# The stored arrays, the weights that they stand for, and whether those have 4 bits.
SPELLINGS = {
    "bf16": (lambda: [torch.randn(N, K).bfloat16()], lambda w: w.float(), False),
    "f16": (lambda: [torch.randn(K, N).half()], lambda w: w.float().T, False),
    "int8": (
        lambda: (numbers(N, K, high=128, dtype=torch.int8), torch.rand(N, 1)),
        lambda q, s: q.float() * s,
        False,
    ),
    "uint8 in groups": (
        lambda: (numbers(N, K), numbers(N, G), torch.rand(N, G).half()),
        lambda q, z, s: (
            (q.int() - z.repeat_interleave(K // G, 1)) * s.float().repeat_interleave(K // G, 1)
        ),
        False,
    ),
    "stacked": (
        halves,
        lambda p, s: scaled(torch.stack([p & 15, p >> 4], -1).float() - 8, s),
        True,
    ),
    "stacked floats": (
        halves,
        lambda p, s: scaled(torch.stack([(p & 15).float() - 8, (p >> 4).float() - 8], -1), s),
        True,
    ),
    "divided": (halves, lambda p, s: scaled(torch.stack([p // 16, p % 16], -1).int() - 8, s), True),
    "signed": (
        lambda: (numbers(N, K // 2, high=128, dtype=torch.int8), torch.rand(N, 1)),
        lambda p, s: torch.stack([p << 4 >> 4, p >> 4], -1).reshape(N, K) * s,
        True,
    ),
    "halves of a group": (
        lambda: (numbers(N, G, 16), by_groups(), by_groups()),
        lambda p, s, low: (torch.cat([p & 15, p >> 4], -1) * s - low).reshape(N, K),
        True,
    ),
    "assigned": (halves, lambda p, s: scaled(woven(p).float() - 8, s), True),
    "words": (
        lambda: (
            numbers(K // 8, N, high=2**32, dtype=torch.int32),
            numbers(G, N // 8, high=2**32, dtype=torch.int32),
            torch.rand(G, 1, N),
        ),
        gptq,
        True,
    ),
}


class Layer(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        arrays, self.weights, _ = SPELLINGS[name]
        for n, array in enumerate(arrays()):
            self.register_buffer(f"array{n}", array)

    def forward(self, x):
        return torch.nn.functional.linear(x, self.weights(*self.buffers()))

    def check(self, function, x):
        want = x.double() @ self.weights(*self.buffers()).double().T
        np.testing.assert_allclose(function(x), want, atol=2e-6 * float(want.abs().max()))


def assert_never_widened(text):
    sizes = (map(int, shape.split("x")) for shape in re.findall(r"tensor<([\dx]+)xf32", text))
    assert max(np.prod(list(each)) for each in sizes) < N * K // 4


@pytest.mark.parametrize("name", SPELLINGS)
def test_bound_weights_are_encoded(name):
    layer, x = Layer(name), torch.randn(3, K)
    with printed_after("encode-weights") as texts:
        main = tilewright.compile(torch.export.export(layer, (x,)))["main"]
    layer.check(main, x)
    assert_never_widened(texts[0])
    assert "tilewright.panels" in texts[0]
    assert ("nibbles" in texts[0]) == SPELLINGS[name][2]


@pytest.mark.parametrize(
    "name", ["int8", "uint8 in groups", "stacked", "halves of a group", "words"]
)
def test_arguments_are_read_as_they_lie(name):
    layer = Layer(name)
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="tilewright", fullgraph=True, dynamic=False)
    with printed_after("encode-weights") as texts, torch.no_grad():
        for rows in (1, 19):
            layer.check(compiled, torch.randn(rows, K))
    assert len(texts) == 2
    for text in texts:
        assert_never_widened(text.replace(f"19x{K}xf32", ""))


def test_a_tied_table_is_dequantised_only_where_it_is_looked_up():
    class Tied(Layer):
        def forward(self, ids):
            table = self.weights(*self.buffers())
            return torch.nn.functional.embedding(ids, table) @ table.T

    model, ids = Tied("stacked"), torch.tensor([0, N - 1, 7])
    with printed_after("encode-weights") as texts:
        main = tilewright.compile(torch.export.export(model, (ids,)))["main"]
    np.testing.assert_allclose(main(ids), model(ids), rtol=1e-5, atol=1e-3)
    assert_never_widened(texts[0])
    with pytest.raises(tilewright.Error, match=str(N)):
        main(torch.tensor([0, N, 7]))
