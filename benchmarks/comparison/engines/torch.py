"""PyTorch in eager mode."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from comparison.engines import Form
from comparison.rows import ATTENTION_SCALE, LAYERNORM_EPSILON, Row
from comparison.worker import Settings

VERSION = torch.__version__


def _attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> Iterator[Form]:
    heads, fused = (q[None], k[None], v[None]), functional.scaled_dot_product_attention
    yield Form(
        "SDPA",
        lambda: fused(*heads, is_causal=causal, scale=ATTENTION_SCALE),
        lambda y: y[0].numpy(),
    )
    if not causal:
        yield Form("bmm, softmax, bmm", lambda: ((q * ATTENTION_SCALE) @ k.mT).softmax(-1) @ v)


def _conv(x: torch.Tensor, w: torch.Tensor, name: str, layout: torch.memory_format) -> Form:
    x = x.permute(0, 3, 1, 2).contiguous(memory_format=layout)
    w = w.permute(3, 2, 0, 1).contiguous(memory_format=layout)
    return Form(name, lambda: functional.conv2d(x, w).relu_(), lambda y: y.movedim(1, 3).numpy())


def forms(row: Row, inputs: list[np.ndarray], settings: Settings) -> Iterator[Form]:
    torch.set_num_threads(settings.threads)
    torch.set_grad_enabled(False)
    if row.kind == "matmul_bf16":
        tensors = [torch.from_numpy(array.astype(np.float32)).bfloat16() for array in inputs]
    else:
        tensors = [torch.from_numpy(array).clone() for array in inputs]  # aligned as it likes
    x, *rest = tensors
    match row.kind:
        case "matmul":
            yield Form("mm", lambda: torch.mm(*tensors))
        case "matmul_bf16":
            yield Form("mm in f32", lambda: x.float() @ rest[0].float())
            yield Form("mm", lambda: torch.mm(*tensors), lambda y: y.float().numpy())
        case "matmul_i8":
            yield Form("mm in f32", lambda: (x.float() @ rest[0].float()).int())
            yield Form("_int_mm", lambda: torch._int_mm(*tensors))
        case "attention" | "causal_attention":
            yield from _attention(*tensors, causal=row.kind == "causal_attention")
        case "softmax":
            yield Form("softmax", lambda: x.softmax(-1))
        case "layernorm":
            arguments = (x, x.shape[-1:], *rest, LAYERNORM_EPSILON)
            yield Form("layer_norm", lambda: functional.layer_norm(*arguments))
        case "conv":
            yield _conv(*tensors, "conv2d, channels last", torch.channels_last)
            yield _conv(*tensors, "conv2d, channels first", torch.contiguous_format)
        case "mlp":
            w1, b1, w2 = rest
            yield Form("addmm, gelu, mm", lambda: functional.gelu(torch.addmm(b1, x, w1)) @ w2)
