"""JAX, which is XLA's CPU backend under `jit`."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from comparison.engines import Form
from comparison.rows import ATTENTION_SCALE, LAYERNORM_EPSILON, Row
from comparison.worker import Settings

VERSION = jax.__version__

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a hop between threads


def _attention(q: jax.Array, k: jax.Array, v: jax.Array, causal: bool) -> jax.Array:
    scores = jnp.einsum("bmd,bsd->bms", q, k) * ATTENTION_SCALE
    if causal:
        scores = jnp.where(jnp.tri(*scores.shape[1:], dtype=bool), scores, -jnp.inf)
    return jax.nn.softmax(scores) @ v


def _layernorm(x: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, epsilon=LAYERNORM_EPSILON) * gain + bias


def _conv(x: jax.Array, w: jax.Array) -> jax.Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.nn.relu(
        jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=layouts)
    )


def _in_f32(a: jax.Array, b: jax.Array) -> jax.Array:
    return a.astype(jnp.float32) @ b.astype(jnp.float32)


_FUNCTIONS: dict[str, dict[str, Callable[..., jax.Array]]] = {
    "matmul": {"matmul": jnp.matmul},
    "matmul_bf16": {
        "matmul": partial(jnp.matmul, preferred_element_type=jnp.float32),
        "matmul in f32": _in_f32,
    },
    "matmul_i8": {
        "matmul": partial(jnp.matmul, preferred_element_type=jnp.int32),
        "matmul in f32": lambda a, b: _in_f32(a, b).astype(jnp.int32),
    },
    "attention": {"einsum, softmax, matmul": partial(_attention, causal=False)},
    "causal_attention": {"einsum, softmax, matmul": partial(_attention, causal=True)},
    "softmax": {"softmax": jax.nn.softmax},
    "layernorm": {"standardize": _layernorm},
    "conv": {"conv_general_dilated": _conv},
    "mlp": {"matmul, gelu, matmul": lambda x, w1, b1, w2: jax.nn.gelu(x @ w1 + b1, False) @ w2},
}


def forms(row: Row, inputs: list[np.ndarray], settings: Settings) -> Iterator[Form]:
    arrays = [jnp.array(array) for array in inputs]
    for name, function in _FUNCTIONS[row.kind].items():
        compiled = jax.jit(function)
        yield Form(name, lambda compiled=compiled: compiled(*arrays).block_until_ready())
