"""Special functions, which are computed in f64 whatever their type."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from tilewright.build import special
from tilewright.build.values import Val
from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.promotion import apply
from tilewright.importers.pytorch.table import lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value


def _in_f64(function: Callable[..., Val]) -> Callable[..., Value]:
    return lambda c, *x: apply(c, x, [c.out.dtype] * len(x), torch.float64, function)


def _bessel_i(order: int, x: Val) -> Val:
    half = (abs(x) * 0.5).math("exp")  # the whole would overflow before the result does
    return special.scaled_bessel_i(order, x) * half * half


_FUNCTIONS: dict[str, Callable[..., Val]] = {
    "lgamma": special.lgamma,
    "digamma": special.digamma,
    "erfinv": special.erfinv,
    "special_erfcx": special.erfcx,
    "special_ndtri": special.normal_quantile,
    "special_zeta": special.zeta,
    "i0 special_modified_bessel_i0": lambda x: _bessel_i(0, x),
    "special_i1 special_modified_bessel_i1": lambda x: _bessel_i(1, x),
    "special_i0e": lambda x: special.scaled_bessel_i(0, x),
    "special_i1e": lambda x: special.scaled_bessel_i(1, x),
    "igamma": lambda a, x: special.incomplete_gammas(a, x)[0],
    "igammac": lambda a, x: special.incomplete_gammas(a, x)[1],
}
for _names, _function in _FUNCTIONS.items():
    lowers(_names)(_in_f64(_function))


@lowers("polygamma")
def _polygamma(c: Call, n: int, x: Tensor) -> Value:
    def derivative(y: Val) -> Val:
        return special.zeta(y.e.const(n + 1, y.type), y) * float(
            (-1) ** (n + 1) * math.factorial(n)
        )

    return _in_f64({0: special.digamma, 1: special.trigamma}.get(n, derivative))(c, x)
