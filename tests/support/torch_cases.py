"""Ordinary uses of PyTorch, by group. Each is a function of the tensors that it names."""

# ruff: noqa: B008  # a default argument holds the module that a case calls

import inspect

import torch
import torch.nn.functional as F
from torch import nn, special
from torch.nn.attention.flex_attention import AuxRequest, flex_attention


def tensors(rows=4, columns=6):
    """`rows` and `columns` are the sizes that a case must not rely on, in the groups that vary."""
    torch.manual_seed(0)
    special = [0.0, -0.0, 0.5, 1.5, -2.5, float("inf"), -float("inf"), float("nan")]
    return {
        "x": torch.randn(rows, columns),
        "y": torch.randn(rows, columns),
        "p": torch.rand(rows, columns) * 0.8 + 0.1,
        "s": torch.tensor(special),
        "i": torch.randint(-9, 10, (rows, columns)),
        "j": torch.randint(1, 4, (rows, columns)),
        "u": torch.randint(0, 256, (rows, columns), dtype=torch.uint8),
        "b": torch.rand(rows, columns) > 0.5,
        "h": torch.randn(rows, columns).bfloat16(),
        "d": torch.randn(rows, columns).double(),
        "k": torch.tensor([2, 0, 3]),
        "seq": torch.randn(2, columns, 8),
        "q": torch.randn(2, 4, columns, 8),
        "img": torch.randn(2, 4, 9, 10),
        "vol": torch.randn(1, 4, 4, 5, 6),
    }


def names(case):
    parameters = inspect.signature(case).parameters.values()
    return [p.name for p in parameters if p.default is p.empty]


def _eval(module):
    for name, buffer in module.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer.uniform_(0.5, 1.5)
    return module.eval()


def on_seq(module):
    return lambda seq, m=_eval(module): m(seq)


def on_img(module):
    return lambda img, m=_eval(module): m(img)


def on_vol(module):
    return lambda vol, m=_eval(module): m(vol)


def _assigned(x, index, values):
    x = x.clone()
    x[index] = values
    return x


def _shrunk(x, limit):
    return F.threshold(x, limit, -1.0), F.hardshrink(x, limit)


torch.manual_seed(0)
sdpa, aten = F.scaled_dot_product_attention, torch.ops.aten

POINTWISE = {
    "activations": lambda x: (F.relu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x)),
    "more activations": lambda x: (F.elu(x), F.selu(x), F.celu(x), F.mish(x), F.softplus(x)),
    "hard": lambda x: (F.hardtanh(x), F.hardswish(x), F.hardsigmoid(x), F.relu6(x * 9)),
    "shrink": lambda x: (F.softshrink(x), F.hardshrink(x), F.tanhshrink(x), F.softsign(x)),
    "gates": lambda x: (F.leaky_relu(x), F.logsigmoid(x), F.glu(x), F.threshold(x, 0.1, 2.0)),
    "prelu": on_img(nn.PReLU(4)),
    "trigonometry": lambda x, y: (x.sin(), x.cos(), x.tan(), x.atan(), x.atan2(y), x.sinc()),
    "inverses": lambda p: (p.asin(), p.acos(), p.atanh(), p.asinh(), (p + 1).acosh(), p.logit()),
    "hyperbolic": lambda x: (x.sinh(), x.cosh(), x.tanh(), x.erf(), x.erfc()),
    "logs": lambda p: (p.log(), p.log2(), p.log10(), p.log1p(), p.exp2(), p.expm1(), p.xlogy(p)),
    "powers": lambda x, p: (x**2, x**3, p**0.5, p**-1.5, 2**x, p**x, x**-1, p.rsqrt(), 1 / x),
    "integer powers": lambda i, j: (i**2, i**j, 2**j, i.square()),
    "rounding": lambda s: (s.round(), s.floor(), s.ceil(), s.trunc(), s.frac(), s.sign(), -s),
    "decimals": lambda x: x.round(decimals=1),
    "tests": lambda s: (s.isnan(), s.isinf(), s.isfinite(), s.nan_to_num(), s.bool(), s != s),
    "signbit": lambda s, x, y: (s[:7].signbit(), x.copysign(y)),
    "relu of nan": lambda s: (s.relu(), s.clamp(-1, 1), s.clamp(min=0), s.sigmoid(), s.abs()),
    "extremes": lambda s: (s.maximum(s.flip(0)), s.minimum(s.flip(0))),
    "fmax": lambda s: (s.fmax(s.flip(0)), s.fmin(s.flip(0))),
    "comparing nan": lambda s: (s > 0, s >= 0.5, s < 1, s <= s, s == s, s > s.flip(0), s != 0),
    "clamps": lambda x, y, i: (x.clamp(min=y), x.clamp(y - 1, y), i.clamp(-2, 3), i.clamp(max=1.5)),
    "remainders": lambda x, y, i, j: (x % y, x.fmod(y), i % j, i.fmod(j), i % -3, x % 0.7),
    "divisions": lambda x, y, i, j: (x // y, i // j, i // -2, i / j, i / 2),
    "exact divisions": lambda i, j, u, s: (
        (i * 2**58 + 1) // j,
        (i * 2**58 - 1).div(-1000, rounding_mode="floor"),
        (i * 2**58 + 1).div(j, rounding_mode="trunc"),
        (i * 2**58 + 1) % j,
        100 // j,
        u // j.byte(),
        i.double() // 0.1,
        i.float() // 0.1,
        i.bfloat16() // 3,
        i.bfloat16() % 0.3,
        i.half().fmod(0.3),
        s // 0.5,
        (s[:, None] // s).signbit() & ~(s[:, None] // s).isnan(),
        s[:, None] // s,
    ),
    "comparing with numbers": lambda j: [
        (x > 0.3, x <= 0.3, x < 0.1, x >= 0.2, x == 0.3, x < 1e10, j > 1.5, *_shrunk(x, 0.3))
        for x in map((j.double() / 10).to, (torch.float32, torch.float16, torch.bfloat16))
    ],
    "truncating": lambda x, y, i, j: [a.div(b, rounding_mode="trunc") for a, b in [(x, y), (i, j)]],
    "bits": lambda i, j: (i & j, i | j, i ^ j, ~i, i & 3, i | 4, i ^ 1),
    "shifts": lambda i, j: (i << j, i >> j, i << 2, i >> 1),
    "logic": lambda b, x: (~b, b & (x > 0), b | (x > 0), b ^ (x > 0), x.logical_and(b), b == b),
    "sums of bools": lambda b, x: (b + (x > 0), b * (x > 0), b * x, b + 1, b > (x > 0)),
    "mixed types": lambda x, i, d, h: (
        x + i,
        i * 0.5,
        i > 0.5,
        i > x,
        d * x,
        h + x,
        1 - i,
        i.exp(),
    ),
    "bytes": lambda u: (u.float() / 255, u > 100, u + 200, u // 3, u.long(), u / 2, u >> 1, u % 7),
    "byte extremes": lambda u: (u.amax(1), u.argmin(1), u.sum(), u.maximum(u.flip(0)), u.clamp(9)),
    "casts": lambda x, i, b: (
        x.long(),
        x.half(),
        x.bfloat16(),
        i.int(),
        i.to(torch.int8),
        b.float(),
    ),
    "to bytes": lambda p, i: ((p * 255).to(torch.uint8), i.to(torch.uint8), i.bool()),
    "byte fills": lambda u: (F.pad(u, (1, 1), value=200.0), torch.full_like(u, 255.0)),
    "bit casts": lambda x: x.view(torch.int32),
    "doubles": lambda d: (d * 0.1, d.exp(), F.gelu(d), d + 1e-12, d.where(d > 0, 0.1)),
    "halves": lambda h: (F.gelu(h), h * 0.3, h.softmax(-1), h.mean(-1), F.silu(h), h + h),
    "choices": lambda x, y, b: (x.where(b, y), torch.where(b, 1, 0), x.masked_fill(b, -1e9)),
    "blends": lambda x, y, p: (x.lerp(y, p), x.addcmul(y, p, value=2), x.add(y, alpha=3)),
    "scaled halves": lambda h: (
        h * 0.3137,
        h + 0.3137,
        h / 0.3137,
        0.3137 - h,
        h.add(h, alpha=0.3),
    ),
    "gammas": lambda x, p: (x.lgamma(), (p * 9).digamma(), p.polygamma(1), p.igamma(p * 3)),
    "special": lambda x, p: (
        p.erfinv(),
        x.i0(),
        special.ndtri(p),
        special.erfcx(x),
        special.i1e(x * 30),
    ),
    "other types": lambda x, i, u: (
        x.view(torch.uint8),
        i.view(torch.int16),
        u[:, :4].contiguous().view(torch.int32),
    ),
    "hypot": lambda x, y: (x.hypot(y), x.logaddexp(y), x.isclose(y), x.heaviside(y), x.deg2rad()),
    "complex": lambda x, y: torch.view_as_real(
        torch.view_as_complex(x[:, :2].contiguous()) * torch.polar(y, y)[:, 0]
    ),
}

REDUCTIONS = {
    "sums": lambda x, i, b: (x.sum(), x.sum(0), x.mean(), x.mean(1, True), i.sum(1), b.sum(0)),
    "products": lambda x, j: (x.prod(), x.prod(1), j.prod(0)),
    "spread": lambda x: (x.var(), x.std(1), x.var(0, correction=0), *torch.std_mean(x, 1)),
    "extremes": lambda x, i: (x.max(), x.amin(0), *x.max(1), *i.min(0), x.argmax(), i.argmin(1)),
    "aminmax": lambda x: tuple(x.aminmax(dim=1)),
    "extremes of nan": lambda s: (s.max(), s.argmax(), s.amin(), s.flip(0).argmin(), s[6:7].amax()),
    "nansum": lambda s: (s[2:].clamp(-3, 3).nansum(), s[2:].clamp(-3, 3).nanmean()),
    "any and all": lambda b, x: (b.any(), b.all(), b.any(1), b.all(0), x.any(1), b.any((0, 1))),
    "counts": lambda i: (i.count_nonzero(), i.count_nonzero(1)),
    "norms": lambda x: (x.norm(), x.norm(1, 1), x.norm(float("inf")), x.norm(3, 0), F.normalize(x)),
    "softmax": lambda x: (x.softmax(0), x.log_softmax(1), x.logsumexp(1), F.softmin(x, 1)),
    "long sums": lambda p: [
        (y.cumsum(0)[-1], y.mean(0)) for y in [p[:1, :2].expand(2_000_000, 2).contiguous()]
    ],
    "cumsum": lambda x, i, b: (x.cumsum(1), i.cumsum(0), b.cumsum(1)),
    "cumprod": lambda x: x.cumprod(0),
    "cummax": lambda x: tuple(x.cummax(1)),
    "sort": lambda x: (*x.sort(), x.argsort(0, descending=True)),
    "sort of nan": lambda s: (*s.repeat(2).sort(stable=True), s.topk(2).values),
    "rank 0": lambda x: (*x[0, 0].sort(), *x[0, 1].topk(1), *x[1, 0].cummax(0), *x[1, 1].max(0)),
    "nothing": lambda x: (torch.cat([x[:0], x[:0]]), x[:0].sum(0), x[0, 0].softmax(0)),
    "stable sort": lambda j: (*j.sort(stable=True), *j.sort(stable=True, descending=True)),
    "topk": lambda x: (*x.topk(2), *x.topk(2, 0, largest=False)),
    "median": lambda x: (x.median(), *x.median(1), *x.kthvalue(2)),
    "distances": lambda x, y: (torch.cdist(x, y), F.cosine_similarity(x, y), x.dist(y)),
    "losses": lambda x, y, p: (F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y)),
    "entropies": lambda x, j, p: (
        F.cross_entropy(x, j[:, 0]),
        F.binary_cross_entropy_with_logits(x, p),
        F.kl_div(x, p, reduction="batchmean"),
    ),
    "searches": lambda x: torch.bucketize(x, torch.tensor([-1.0, 0.0, 0.5])),
    "searchsorted": lambda x, p: torch.searchsorted(p.cumsum(1), x, right=True),
    "histograms": lambda x, j: (x.histc(5), x.histc(3, -1, 1), j.flatten().bincount()),
    "distinct": lambda i, b: (
        *i.unique(return_inverse=True, return_counts=True),
        i[b],
        b.nonzero(),
    ),
    "isin": lambda i, k: torch.isin(i, k),
}

MOVES = {
    "views": lambda x: (x.t().reshape(-1) + 1, x[None, :, None].squeeze() * 2, x.view(-1, 2) + 1),
    "slices": lambda x: (x[1:, ::2] + 1, x[-1] + 1, x[:, -2:] + 1, x[:, 9999:] + 1, x[1, 2] + 1),
    "joins": lambda x, y, i: (torch.cat([x, y]), torch.stack([x, y], 2), torch.cat([x, i], -1)),
    "splits": lambda x: [piece + 1 for piece in (*x.chunk(2, 1), *x.split([1, len(x) - 1]))],
    "repeats": lambda x: (x.repeat(2, 1, 2), x.repeat_interleave(2, 1), x[:1].expand(3, -1) + 1),
    "turns": lambda x: (x.flip(0, 1), x.roll(2, 1), x.roll(-1), x.rot90()),
    "triangles": lambda x: (x.tril(), x.triu(1), x.diagonal(1) + 1, x[0].diag(), x.trace()),
    "pads": lambda x: (F.pad(x, (1, 2, 0, 1), value=3), F.pad(x, (-1, 2))),
    "edge pads": lambda img: [F.pad(img, (1, 2, 2, 0), m) for m in ("reflect", "replicate")],
    "circular pad": lambda img: F.pad(img, (1, 2, 2, 0), "circular"),
    "gathers": lambda x, j, k: (x.gather(1, j), x.index_select(1, k), x.take_along_dim(j, 1)),
    "indexing": lambda x, k, j: (x[k], x[:, k], x[k, k], x[-k], x[j, 1:], x.take(k)),
    "embedding": lambda j, m=nn.Embedding(5, 3): m(j),
    "embedding bag": lambda j, m=nn.EmbeddingBag(5, 3): m(j),
    "one hot": lambda j: F.one_hot(j, 5),
    "scatters": lambda x, y, k: (x.scatter(1, k[None], y), x.scatter(1, k[None], 2.0)),
    "scatter sums": lambda x, y, j, k: (x.scatter_add(1, j, y), x.index_add(0, k, y[:3])),
    "scatter_reduce": lambda x, y, j: [x.scatter_reduce(1, j, y, r) for r in ("amax", "mean")],
    "index copy": lambda x, y, k: (x.index_copy(1, k, y[:, :3]), x.index_fill(0, k, 2.0)),
    "assigning": lambda x, k: (_assigned(x, k, 1.0), _assigned(x, (k, -k), x[0, :3])),
    "assigning slices": lambda x: (_assigned(x, (..., slice(1, None, 2)), 1.0), _assigned(x, 1, 0)),
    "assigning by mask": lambda x, b: (_assigned(x, b, 1.0), _assigned(x, b[:, 0], 2.0)),
    "accumulating": lambda x, j, y: x.index_put((j[:, 0],), y, accumulate=True),
    "masked_scatter": lambda x, y, b: x.masked_scatter(b, y),
    "factories": lambda x: (x.new_ones(3), torch.full_like(x, 2), torch.eye(3), torch.zeros(())),
    "ranges": lambda x: (torch.arange(len(x)), torch.arange(0, 1, 0.3), torch.linspace(-1, 1, 5)),
    "constants": lambda x: (x[:, :2] * torch.tensor([1.0, 2.0]), x * torch.tensor(3)),
    "windows": lambda x: (x.unfold(1, 3, 2) + 1, x.diff()),
    "as_strided": lambda x: (x + 1).as_strided((2, 3), (2, 3), 1) * 2,
    "grids": lambda x: [grid + 1 for grid in torch.meshgrid(x[0], x[:, 0], indexing="ij")],
    "far indices": lambda img, k, j: (img[:, k, :, k], img[:, :, j, j], img[1, k.int()]),
    "diagonals": lambda x, y: x.diagonal_scatter(y.diagonal(1), 1),
    "cond": lambda x, y: [torch.cond(z.sum() > 0, torch.sub, torch.mul, (x, y)) for z in (x, -x)],
    "while": lambda x: torch.while_loop(lambda y: y.abs().sum() > 1, lambda y: (y / 2,), (x,)),
    "item": lambda x, j: x * j[0, 0].item(),
}

PRODUCTS = {
    "matmuls": lambda x, y, seq: (x @ y.t(), x @ y[0], x[0] @ y[0], seq @ seq.mT, x[0].outer(y[1])),
    "added": lambda x, y, seq: (
        x.addmm(x @ y.t(), y, beta=2, alpha=3),
        seq.baddbmm(seq @ seq.mT, seq),
    ),
    "einsum": lambda q: torch.einsum("bhid,bhjd->bij", q, q),
    "integers": lambda i, j: i @ j.t(),
    "int8": lambda i, j: torch._int_mm(i.to(torch.int8), j.t().to(torch.int8)),
    "bf16": lambda h: (h @ h.t(), F.linear(h, h, h[:, 0])),
    "linear": on_seq(nn.Linear(8, 5)),
    "bilinear": lambda seq, m=nn.Bilinear(8, 8, 3): m(seq, seq),
    "experts": lambda seq: F.grouped_mm(
        seq.flatten(0, 1).bfloat16(),
        seq[:, :1].expand(2, 8, 8).contiguous().bfloat16(),
        offs=torch.tensor([3, 2 * seq.shape[1]]).int(),
    ),
    "cross": lambda x, y: (torch.linalg.cross(x[:, :3], y[:, :3]), torch.kron(x, y)),
}

ATTENTION = {
    "plain": lambda q: sdpa(q, q.flip(1), q * 2),
    "causal": lambda q: sdpa(q[:, :, 1:], q, q, is_causal=True, scale=0.2),
    "grouped": lambda q: sdpa(q, q[:, :2], q[:, 2:], enable_gqa=True),
    "masked": lambda q, seq: sdpa(q, q, q, seq[:, None, None, :, 0] > 0),
    "wholly masked": lambda q, seq: sdpa(q, q, q, seq[0, :, :1] > seq[1, :, 0] + 1),
    "biased": lambda q: sdpa(q, q[:, :2], q[:, 2:], q @ q.mT, enable_gqa=True),
    "bf16": lambda q: sdpa(*[q.bfloat16()] * 3),
    "f64": lambda q: sdpa(*[q.double()] * 3, is_causal=True),
    "rank 3": lambda seq: sdpa(seq, seq, seq, is_causal=True),
    "narrow values": lambda q: sdpa(q, q, q[..., :4]),
    "repeated keys": lambda q: sdpa(q, *[q[:, :2, None].expand(2, 2, 2, -1, 8).flatten(1, 2)] * 2),
    "flex": lambda q, x: flex_attention(
        q,
        q[:, :2],
        q[:, 2:],
        lambda s, b, h, i, j: torch.where(i >= j, s.tanh() + x[h, j] * b, -9),
        enable_gqa=True,
    ),
    "flex totals": lambda q: (
        flex_attention(q, q, q, lambda s, b, h, i, j: s + (i - j), return_aux=AuxRequest(lse=True))[
            1
        ].lse
    ),
    "by hand": lambda q: (q @ q.mT / 3).softmax(-1) @ q,
    "module": lambda seq, m=nn.MultiheadAttention(8, 2, batch_first=True).eval(): m(seq, seq, seq),
    "encoder": on_seq(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
    "decoder": lambda seq, m=nn.TransformerDecoderLayer(8, 2, 16).eval(): m(seq, seq),
}

LAYERS = {
    "layer norm": on_seq(nn.LayerNorm(8)),
    "rms norm": on_seq(nn.RMSNorm(8)),
    "batch norm": on_img(nn.BatchNorm2d(4)),
    "group norm": on_img(nn.GroupNorm(2, 4)),
    "instance norm": on_img(nn.InstanceNorm2d(4, affine=True)),
    "response norm": on_img(nn.LocalResponseNorm(3)),
    "weight norm": on_seq(nn.utils.parametrizations.weight_norm(nn.Linear(8, 3))),
    "dropout": on_seq(nn.Dropout()),
    "rnn": lambda seq, m=nn.RNNCell(8, 3): m(seq[0]),
    "lstm": lambda seq, m=nn.LSTMCell(8, 3): m(seq[0]),
    "gru": lambda seq, m=nn.GRUCell(8, 3): m(seq[0]),
}

IMAGES = {
    "conv1d": lambda img, m=nn.Conv1d(4, 3, 3, 2, 1): m(img[:, :, 0]),
    "depthwise conv1d": lambda img, m=nn.Conv1d(4, 4, 3, padding=2, groups=4): m(img[:, :, 0]),
    "conv2d": on_img(nn.Conv2d(4, 5, (3, 2), (2, 1), (1, 0), (1, 2))),
    "same": on_img(nn.Conv2d(4, 5, 3, padding="same", padding_mode="reflect")),
    "grouped": on_img(nn.Conv2d(4, 6, 3, groups=2)),
    "depthwise": on_img(nn.Conv2d(4, 4, 3, padding=1, groups=4)),
    "multiplier": on_img(nn.Conv2d(4, 8, 3, groups=4)),
    "conv3d": on_vol(nn.Conv3d(4, 2, 3, padding=1)),
    "bf16 conv": lambda img, m=nn.Conv2d(4, 5, 3).bfloat16(): m(img.bfloat16()),
    "transposed": on_img(nn.ConvTranspose2d(4, 3, 3, 2, 1, 1)),
    "transposed groups": on_img(nn.ConvTranspose2d(4, 6, 4, 2, 1, groups=2)),
    "transposed 1d": lambda img, m=nn.ConvTranspose1d(4, 3, 3, 2): m(img[:, :, 0]),
    "max pool": lambda img: (F.max_pool2d(img, 3, 2, 1), F.max_pool2d(img, 2, ceil_mode=True)),
    "pool indices": lambda img: F.max_pool2d(img, 2, return_indices=True),
    "other max pools": lambda img, vol: (F.max_pool1d(img[0], 2), F.max_pool3d(vol, 2)),
    "average pool": lambda img: (F.avg_pool2d(img, 2), F.avg_pool2d(img, 3, 2, 1)),
    "average of some": lambda img: F.avg_pool2d(img, 3, 2, 1, True, count_include_pad=False),
    "other averages": lambda img, vol: (F.avg_pool1d(img[0], 2), F.avg_pool3d(vol, 2)),
    "adaptive average": lambda img: [F.adaptive_avg_pool2d(img, n) for n in (1, (3, 5), 4)],
    "adaptive max": lambda img: [F.adaptive_max_pool2d(img, n) for n in (1, 4)],
    "area 3d": lambda vol: F.interpolate(vol[..., :4, :4], size=3, mode="area"),
    "adaptive 3d": lambda vol: F.adaptive_avg_pool3d(vol, (2, 1, 3)),
    "nearest": lambda img: (F.interpolate(img, scale_factor=2), F.interpolate(img, (5, 13))),
    "bilinear": lambda img: [
        F.interpolate(img, (12, 7), mode="bilinear", align_corners=a) for a in (False, True)
    ],
    "bicubic": lambda img: F.interpolate(img, (12, 7), mode="bicubic"),
    "linear": lambda img: F.interpolate(img[0], 13, mode="linear"),
    "trilinear": lambda vol: F.interpolate(vol, scale_factor=2, mode="trilinear"),
    "fractional scales": lambda img: [
        F.interpolate(y, scale_factor=scale, mode=mode)
        for y in (img, img.repeat(1, 1, 8, 8))
        for mode, scale in [
            ("nearest", (1.01, 2.01)),
            ("nearest-exact", 1.3),
            ("bilinear", (1.01, 1.7)),
        ]
    ],
    "antialiased": lambda img: [
        F.interpolate(img, (4, 13), mode=m, antialias=True) for m in ("bilinear", "bicubic")
    ],
    "no batch": lambda img, vol: (F.avg_pool2d(img[0], 3, 2, 1, True), F.max_pool3d(vol[0], 2)),
    "sampled volume": lambda vol: F.grid_sample(vol, vol[..., :3], "bilinear", "reflection", True),
    "gradients": lambda img, w=torch.randn(4, 2, 3, 3): (
        *aten.convolution_backward(
            img[..., :5, :5], img, w, [4], [2, 2], [1, 1], [1, 1], False, [0, 0], 2, [True] * 3
        ),
        aten.avg_pool2d_backward(img[..., :5, :5], img, [3, 3], [2, 2], [1, 1], False, False, None),
        aten._adaptive_avg_pool2d_backward(img[..., :4, :3], img),
    ),
    "shuffles": lambda img: (F.pixel_shuffle(img, 2), F.channel_shuffle(img, 2)),
    "patches": lambda img: (F.unfold(img, 3, padding=1), F.pixel_unshuffle(img[:, :, 1:], 2)),
    "fold": lambda img: F.fold(img.flatten(2), (10, 11), 2),
    "grid sample": lambda img: F.grid_sample(img, img[..., :2], align_corners=False),
}

GROUPS = {
    "pointwise": POINTWISE,
    "reductions": REDUCTIONS,
    "moves": MOVES,
    "products": PRODUCTS,
    "attention": ATTENTION,
    "layers": LAYERS,
    "images": IMAGES,
}
