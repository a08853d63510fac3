"""Activation functions, which are both ops and settings of the recurrent ops."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.build.values import Val


def clamped(x: Val, low: float, high: float) -> Val:
    return x.e.select(x < low, low, x.e.select(x > high, high, x))


# Each with the defaults of as many of alpha and beta as it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Val], tuple[float, ...]]] = {
    "sigmoid": (lambda x: 1.0 / ((-x).math("exp") + 1.0), ()),
    "tanh": (lambda x: x.math("tanh"), ()),
    "relu": (lambda x: x.e.select(x < 0, 0, x), ()),
    "softsign": (lambda x: x / (abs(x) + 1.0), ()),
    "softplus": (lambda x: x.e.select(x > 0, x, 0) + (-abs(x)).math("exp").math("log1p"), ()),
    "leakyrelu": (lambda x, a: x.e.select(x < 0, x * a, x), (0.01,)),
    "thresholdedrelu": (lambda x, a: x.e.select(x > a, x, 0), (1.0,)),
    "elu": (lambda x, a: x.e.select(x < 0, x.math("expm1") * a, x), (1.0,)),
    "affine": (lambda x, a, b: x * a + b, (1.0, 0.0)),
    "scaledtanh": (lambda x, a, b: (x * b).math("tanh") * a, (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: clamped(x * a + b, 0.0, 1.0), (0.2, 0.5)),
}
