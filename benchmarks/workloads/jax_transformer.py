"""A small GPT in plain JAX, and one step of its training with AdamW."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    vocabulary: int
    batch: int
    tokens: int


def first_state(sizes: Sizes) -> tuple:
    """The arguments of `step`: weights, the optimiser's two moments and its count, and a batch."""
    rng, width = np.random.default_rng(0), sizes.width

    def matrix(*shape):
        return rng.standard_normal(shape, np.float32) * 0.05

    def dense(*shape):
        return {"weight": matrix(*shape), "bias": matrix(*shape[1:])}

    def norm():
        return {"gain": 1 + matrix(width), "bias": matrix(width)}

    def layer():
        heads = {name: matrix(width, sizes.heads, width // sizes.heads) for name in "qkv"}
        mlp = {"up": dense(width, 4 * width), "down": dense(4 * width, width)}
        return {**heads, "out": dense(width, width), **mlp, "norms": [norm(), norm()]}

    weights = {
        "words": matrix(sizes.vocabulary, width),
        "places": matrix(sizes.tokens, width),
        "layers": [layer() for _ in range(sizes.layers)],
        "norm": norm(),
    }
    mean = jax.tree.map(np.zeros_like, weights)
    square = jax.tree.map(lambda weight: np.full_like(weight, 1e-6), weights)
    text = rng.integers(0, sizes.vocabulary, (sizes.batch, sizes.tokens + 1), np.int32)
    return weights, mean, square, np.int32(0), text


def _norm(x, w):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * w["gain"] + w["bias"]


def _dense(x, w):
    return x @ w["weight"] + w["bias"]


def _attention(x, w):
    q, k, v = (jnp.einsum("btc,chd->bthd", x, w[name]) for name in "qkv")
    scores = jnp.einsum("bthd,bshd->bhts", q, k) * q.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf))
    return _dense(jnp.einsum("bhts,bshd->bthd", shares, v).reshape(x.shape), w["out"])


def loss(weights, text):
    x = weights["words"][text[:, :-1]] + weights["places"]
    for w in weights["layers"]:
        x += _attention(_norm(x, w["norms"][0]), w)
        x += _dense(jax.nn.gelu(_dense(_norm(x, w["norms"][1]), w["up"])), w["down"])
    chances = jax.nn.log_softmax(_norm(x, weights["norm"]) @ weights["words"].T)
    return -jnp.take_along_axis(chances, text[:, 1:, None], -1).mean()


def step(weights, mean, square, count, text):
    """Gives the next weights, moments and count, and the loss."""
    value, gradients = jax.value_and_grad(loss)(weights, text)
    count += 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradients)

    def updated(weight, m, s):
        change = m / (1 - 0.9**count) / (jnp.sqrt(s / (1 - 0.999**count)) + 1e-8)
        return weight - 1e-3 * (change + 0.01 * weight)

    return jax.tree.map(updated, weights, mean, square), mean, square, count, value
