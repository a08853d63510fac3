"""The affine dialect."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tilewright.affine import Binary, Kind
from tilewright.dialects.affine import apply_map
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning, require_divisor
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array


@meaning("affine.apply", "affine.min", "affine.max", on_grids=True)
def _apply(frame: Frame, op: Operation) -> Array:
    operands, map = frame.all(op.operands), op.attributes["map"]
    dims, symbols = operands[: map.num_dims], operands[map.num_dims :]
    for result in map.results:
        for part in reversed(list(result.walk())):  # inner divisors first
            if isinstance(part, Binary) and part.kind not in (Kind.ADD, Kind.MUL):
                require_divisor(op, part.rhs.evaluate(dims, symbols))
    choose = np.minimum if op.name == "affine.min" else np.maximum
    return np.asarray(reduce(choose, apply_map(op, operands)), np.int64)
