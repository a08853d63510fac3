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
    "gathered scales": (
        lambda: (numbers(N, K), torch.rand(N, G)),
        lambda q, s: (q.float() - 128) * s[:, torch.arange(K) // (K // G)],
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


def test_scales_that_are_gathered_in_another_order_keep_it():
    layer, x = Layer("gathered scales"), torch.randn(3, K)
    layer.weights = lambda q, s: q.float() * s[:, torch.arange(K) % G]
    layer.check(tilewright.compile(torch.export.export(layer, (x,)))["main"], x)


def test_groups_need_not_fit_the_heads_before_them():
    class Merging(Layer):
        def forward(self, heads):
            return super().forward(heads.transpose(0, 1).flatten(1))

    layer, heads = Merging("stacked"), torch.randn(5, 3, 96)
    layer.array0, layer.array1 = numbers(N, 240), torch.rand(N, 3, 1)
    layer.weights = lambda p, s: (torch.stack([p & 15, p >> 4], -1).view(N, 3, -1) * s).view(N, -1)
    with printed_after("encode-weights") as texts:
        main = tilewright.compile(torch.export.export(layer, (heads,)))["main"]
    np.testing.assert_allclose(main(heads), layer(heads), rtol=1e-5, atol=1e-3)
    assert "nibbles" in texts[0]


@pytest.mark.parametrize("name", ["stacked", "words"])
def test_a_gpu_reads_them_as_they_lie(name):
    layer, x = Layer(name), torch.randn(3, K)
    exported = torch.export.export(layer, (x,))
    layer.check(tilewright.compile(exported, target="cuda-emulator")["main"], x)


@pytest.mark.parametrize("spelling", ["int4", "stacked", "bitcast"])
def test_jax_s_spellings(spelling):
    jax, jnp = outside.module("jax"), outside.module("jax.numpy")
    p, s = (jnp.asarray(x.numpy()) for x in halves())
    x, q = np.ones((3, K), np.float32), jax.lax.bitcast_convert_type(p, jnp.int4)
    codes = {
        "int4": lambda: q,
        "stacked": lambda: jnp.stack([p & 15, p >> 4], -1),
        "bitcast": lambda: jax.lax.bitcast_convert_type(p, jnp.int4),
    }[spelling]
    f = jax.jit(lambda x: x @ scaled(codes().astype(np.float32), s).T)
    with printed_after("encode-weights") as texts:
        got = tilewright.compile(f.lower(x))["main"](x)
    want = x @ scaled(np.asarray(codes(), np.float64), np.asarray(s)).T
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-3)
    assert "nibbles" in texts[0]


@pytest.mark.parametrize("head", [32, 48])
def test_rotary_embedding_is_one_kernel(head):
    class Rotary(torch.nn.Module):
        def forward(self, x, cos, sin):
            x = x.transpose(0, 1)
            return x * cos + torch.cat([-x[..., head // 2 :], x[..., : head // 2]], -1) * sin

    inputs = torch.randn(5, 3, head), torch.randn(5, head), torch.randn(5, head)
    rows = [{0: torch.export.Dim.DYNAMIC}] * 3
    with printed_after("plan-kernels") as texts:
        main = tilewright.compile(torch.export.export(Rotary(), inputs, dynamic_shapes=rows))[
            "main"
        ]
    np.testing.assert_allclose(main(*inputs), Rotary()(*inputs), atol=1e-6)
    assert texts[0].count("tilewright.kernel ") == 1


@pytest.mark.parametrize(
    ("name", "cut"),
    [("int8", np.s_[8:, 3:100]), ("stacked", np.s_[16:, 32:]), ("words", np.s_[:72, :96])],
)
def test_a_slice_is_taken_of_what_is_stored(name, cut):
    layer, whole = Layer(name), SPELLINGS[name][1]
    layer.weights = lambda *arrays: whole(*arrays)[cut]
    x = torch.randn(3, layer.weights(*layer.buffers()).shape[1])
    with printed_after("encode-weights") as texts:
        main = tilewright.compile(torch.export.export(layer, (x,)))["main"]
    layer.check(main, x)
    assert_never_widened(texts[0])
    assert "tilewright.panels" in texts[0]


def test_a_gather_of_scales_keeps_its_own_assertions():
    text = """func.func @main(%x: tensor<8xf32>, %q: tensor<4x8xi8>, %s: tensor<4x2xf32>, %ok: i1)
        -> tensor<4xf32> {
      %g = tensor.generate {
      ^bb0(%n: index, %k: index):
        cf.assert %ok, "refused"
        %c4 = arith.constant 4 : index
        %group = arith.divui %k, %c4 : index
        %v = tensor.extract %s[%n, %group] : tensor<4x2xf32>
        tensor.yield %v : f32
      } : tensor<4x8xf32>
      %f = arith.sitofp %q : tensor<4x8xi8> to tensor<4x8xf32>
      %w = arith.mulf %f, %g : tensor<4x8xf32>
      %zero = arith.constant dense<0.0> : tensor<4xf32>
      %y = linalg.matvec ins(%w, %x : tensor<4x8xf32>, tensor<8xf32>)
        outs(%zero : tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    main = tilewright.compile(text)["main"]
    arrays = np.ones(8, np.float32), np.ones((4, 8), np.int8), np.float32([[1, 2]] * 4)
    np.testing.assert_array_equal(main(*arrays, True), [12] * 4)
    with pytest.raises(tilewright.Error, match="refused"):
        main(*arrays, False)
