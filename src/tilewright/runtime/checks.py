"""What the `check` ops mean. Every target hands their operands to this one judge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.dialects import runner
from tilewright.dialects.check import ULPS, WRITTEN, tolerances
from tilewright.errors import Note, Place
from tilewright.ir import Operation
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.dtypes import Array, as_bits
from tilewright.ir.types import INDEX
from tilewright.runtime.library import call_library
from tilewright.runtime.printing import write_value


@dataclass(frozen=True)
class Check:
    """A check op without its IR, so that compiled code can keep it in the cache."""

    name: str
    place: Place | None
    atol: float = 0.0
    rtol: float = 0.0
    text: str | None = None  # for a `vector.print`, which reaches the caller the same way
    is_unsigned: bool = False
    ulps: int | None = None
    results: int | None = None  # for a call of the function `name` of mlir-runner's libraries

    @staticmethod
    def of(op: Operation) -> Check:
        if op.name == "tilewright.print":
            is_index = any(value.shaped.element == INDEX for value in op.operands)
            return Check(op.name, op.location.place, 0.0, 0.0, op.attributes["text"], is_index)
        if op.name == runner.CALL:
            return Check(op.attributes["function"], op.location.place, results=len(op.results))
        name = op.attributes.get(WRITTEN, op.name)
        if isinstance(ulps := op.attributes.get(ULPS), IntegerAttr):
            return Check(name, op.location.place, ulps=ulps.value)
        return Check(name, op.location.place, *(tolerances(op) if "almost" in op.name else ()))

    def failure(self, operands: Sequence[Array]) -> Note | None:
        """`operands` are the actual value and, for a comparison, the expected one.

        Those of a call end with an array to fill for each of its results.
        """
        if self.results is not None:
            count = len(operands) - self.results
            for place, result in zip(operands[count:], call_library(self.name, operands[:count])):
                place[...] = result
            return None
        if self.text is not None:
            write_value([x.view(np.uint64) if self.is_unsigned else x for x in operands], self.text)
            return None
        actual = operands[0]
        if self.ulps is not None and len(operands) == 2 and actual.shape == operands[1].shape:
            fault = _first_fault(~_are_close(actual, operands[1], self.ulps), *operands)
        elif len(operands) == 2:
            tolerance = (self.atol, self.rtol) if "almost" in self.name else None
            fault = mismatch(actual, operands[1], tolerance)
        else:
            wanted = not self.name.endswith("false")
            expected = "true" if wanted else "false"
            fault = _first_fault(actual.astype(bool) != wanted, actual, np.array(expected))
        return Note(f"{self.name} failed: {fault}", self.place) if fault else None


def mismatch(actual: Array, expected: Array, tolerance: tuple[float, float] | None) -> str | None:
    """How two arrays differ: in their bytes, or by more than an absolute and relative tolerance."""
    if actual.shape != expected.shape:
        return f"the shape is {list(actual.shape)}, expected {list(expected.shape)}"
    if tolerance is None:
        raw = f"V{actual.dtype.itemsize}"
        return _first_fault(np.asarray(actual.view(raw) != expected.view(raw)), actual, expected)
    with np.errstate(all="ignore"):
        a, e = (x.astype(np.result_type(_plain(x), np.float64)) for x in (actual, expected))
        near = np.isfinite(e) & (abs(a - e) <= tolerance[0] + tolerance[1] * abs(e))
        return _first_fault(~(near | (a == e) | (np.isnan(a) & np.isnan(e))), actual, expected)


def _are_close(actual: Array, expected: Array, ulps: int) -> Array:
    """The bits after the sign count the numbers from zero on."""
    size = np.uint64(2 ** (8 * actual.itemsize - 1) - 1)
    a, b = (as_bits(x).astype(np.uint64) & size for x in (actual, expected))
    with np.errstate(all="ignore"):
        x, y = actual.astype(np.float64), expected.astype(np.float64)
    apart = np.where(np.signbit(x) == np.signbit(y), np.maximum(a, b) - np.minimum(a, b), a + b)
    near = np.isfinite(x) & np.isfinite(y) & (apart <= ulps)
    return np.asarray(near | (x == y) | (np.isnan(x) & np.isnan(y)))


def _plain(array: Array) -> type:
    return complex if array.dtype.kind == "c" else float


def _first_fault(wrong: Array, actual: Array, expected: Array) -> str | None:
    if not wrong.any():
        return None
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    values = f"got {actual[index]!s}, expected {np.broadcast_to(expected, wrong.shape)[index]!s}"
    if not index:
        return values
    return f"at index {list(index)} {values} ({wrong.sum()} of {wrong.size} elements differ)"
