"""torch-mlir's attention, computed in f64 for one matrix of scores at a time."""

from __future__ import annotations

import numpy as np

from tilewright.dialects.tm_tensor import ATTENTION
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.numbers import rounded
from tilewright.interpreter.operands import updates_outs
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array


@meaning("tm_tensor.yield", on_grids=True)
def _yield(frame: Frame, op: Operation) -> list[Array]:
    return frame.all(op.operands)


@updates_outs(ATTENTION)
def _attention(frame: Frame, op: Operation, ins: list[Array], outs: list[Array]) -> None:
    given = op.attributes.get("scale")
    scale = given.value if given else max(ins[0].shape[-1], 1) ** -0.5
    for batch in np.ndindex(outs[0].shape[:-2]):
        query, key, value = (array[batch].astype(np.float64) for array in ins[:3])
        scores = query @ key.T * scale
        for mask in (array[batch] for array in ins[3:]):
            scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
        peak = scores.max(1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - peak)
        mixed = weights @ value / weights.sum(1, keepdims=True)
        outs[0][batch] = rounded(np.where(peak == -np.inf, 0.0, mixed), op.operands[-1].type)
