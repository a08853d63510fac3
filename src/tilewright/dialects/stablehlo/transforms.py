"""StableHLO's Fourier transforms, factorisations, batch norms and random numbers."""

from __future__ import annotations

from tilewright.dialects.complex import part_of
from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.attributes import INTEGERS, case, enumeration, integer, integers
from tilewright.dialects.stablehlo.rules import Size, expect, require
from tilewright.dialects.stablehlo.syntax import SAME, declare, signature
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.types import F32, ComplexType, Type
from tilewright.text import fields


def _verify_fft(op: Operation) -> None:
    (source,), kind, lengths = op.operands, case(op, "fft_type"), integers(op, "fft_length")
    lead, part = source.shaped.rank - len(lengths), part_of(source.shaped.element)
    is_valid = 1 <= len(lengths) <= 3 and lead >= 0 and min(lengths) >= 0
    require(op, is_valid, f"cannot transform '{source.type}' with lengths {list(lengths)}")
    rules.require_kind(op, source, "f" if kind == "RFFT" else "c")
    whole = source.shaped.shape[:lead] + lengths
    half = (*whole[:-1], lengths[-1] and lengths[-1] // 2 + 1)
    expect(op, source, half if kind == "IRFFT" else whole)
    element: Type = part if kind == "IRFFT" else ComplexType(part)
    expect(op, op.result, half if kind == "RFFT" else whole, element)


_FFT = {"fft_type": enumeration("fft_type", "FFT IFFT RFFT IRFFT"), "fft_length": INTEGERS}
declare("fft", 1, _verify_fft, _FFT, words="type length")


def _order(op: Operation, matrices: Value) -> Size:
    shape = matrices.shaped.shape
    rules.require_kind(op, matrices, "fc")
    is_square = len(shape) >= 2 and rules.agree(*shape[-2:])
    require(op, is_square, f"expects square matrices, not '{matrices.type}'")
    return shape[-1]


def _verify_cholesky(op: Operation) -> None:
    _order(op, op.operands[0])
    rules.expect_like(op, op.result, op.operands[0])


def _verify_solve(op: Operation) -> None:
    (a, b), order = op.operands, _order(op, op.operands[0])
    matrix = (order, None) if integer(op, "left_side") else (None, order)
    expect(op, b, a.shaped.shape[:-2] + matrix, a.shaped.element)
    rules.expect_like(op, op.result, b)


_LOWER = {"lower": fields.BOOL.maybe()}
_SOLVE = {
    **dict.fromkeys(("left_side", "lower", "unit_diagonal"), fields.BOOL),
    "transpose_a": enumeration("transpose", "NO_TRANSPOSE TRANSPOSE ADJOINT"),
}
declare("cholesky", 1, _verify_cholesky, _LOWER, words="lower", types=signature(SAME))
declare("triangular_solve", 2, _verify_solve, _SOLVE, types=None)


def _verify_batch_norm(op: Operation) -> None:
    x, axis = op.operands[0], integer(op, "feature_index")
    rules.require_kind(op, x, "f")
    rules.require_axes(op, "feature_index", [axis], x.shaped.rank)
    whole = (0, 4) if op.name.endswith("grad") else (0,)
    for values in (op.operands, op.results):
        for n, value in enumerate(values):
            shape = x.shaped.shape if n in whole else [x.shaped.shape[axis]]
            expect(op, value, shape, x.shaped.element)


_NORM = {"epsilon": fields.number(F32), "feature_index": fields.I64}
for _name, _count, _results in ("inference", 5, 1), ("training", 3, 3), ("grad", 5, 3):
    declare(f"batch_norm_{_name}", _count, _verify_batch_norm, _NORM, types=None, results=_results)


def _verify_bits(op: Operation) -> None:
    rules.expect_like(op, op.results[0], op.operands[0])
    rules.require_kind(op, op.results[1], "suf")
    require(op, op.results[1].shaped.count is not None, "needs an output with a static shape")


ALGORITHM = enumeration("rng_algorithm", "DEFAULT THREE_FRY PHILOX")
_DISTRIBUTION = {"rng_distribution": enumeration("rng_distribution", "UNIFORM NORMAL")}
declare(
    "rng_bit_generator", 1, _verify_bits, {"rng_algorithm": ALGORITHM}, words="algorithm", results=2
)
declare("rng", 3, None, _DISTRIBUTION, words="distribution", traits=Trait.NONE)
