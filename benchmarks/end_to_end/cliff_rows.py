"""The rows of cliffs.py in each engine. An engine is imported only in its own process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from comparison.engines import OURS
from comparison.worker import Unfit, relative_error, time_slice

PROGRAMS = Path(__file__).resolve().parent.parent / "cliffs.mlir"
LONG, TABLE = (1_000_000,), (256, 8192)


def _depthwise(image: np.ndarray, filters: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(image, filters.shape[1:], (2, 3))
    return np.einsum("nchwij,cij->nchw", windows, filters)


def _torch_depthwise(image: Any, filters: Any) -> Any:
    import torch

    return torch.conv2d(image, filters[:, None], groups=len(filters))


@dataclass(frozen=True)
class Row:
    """Its function in the file of programs has its name, with underscores."""

    dtype: type
    shapes: tuple[tuple[int, ...], ...]
    numpy: Callable[..., np.ndarray]
    torch: Callable[..., Any]
    tolerance: float = 1e-5

    def inputs(self) -> list[np.ndarray]:
        normal = np.random.default_rng(0).standard_normal
        if np.issubdtype(self.dtype, np.complexfloating):
            return [(normal(each) + 1j * normal(each)).astype(self.dtype) for each in self.shapes]
        return [normal(each).astype(self.dtype) for each in self.shapes]

    def expected(self) -> np.ndarray:
        return self.numpy(*(x.astype(np.result_type(x, np.float64)) for x in self.inputs()))


ROWS = {
    "argmax": Row(np.float32, (TABLE,), lambda x: x.argmax(1), lambda x: x.argmax(1), 0),
    "cumsum": Row(np.float32, (TABLE,), lambda x: x.cumsum(1), lambda x: x.cumsum(1)),
    "exp-f64": Row(np.float64, (LONG,), np.exp, lambda x: x.exp(), 1e-14),
    "atan-f32": Row(np.float32, (LONG,), np.arctan, lambda x: x.atan()),
    "complex-matmul": Row(np.complex64, ((256, 256), (256, 256)), np.matmul, lambda a, b: a @ b),
    "scalar-loop": Row(np.float32, (LONG,), np.exp, lambda x: x.exp()),
    "depthwise": Row(np.float32, ((1, 960, 9, 9), (960, 3, 3)), _depthwise, _torch_depthwise),
}


class Engine:
    """The requests that one engine's process serves."""

    def __init__(self, name: str, chip: str | None):
        self.name, self.chip = name, chip
        self.call: Callable[[], Any]

    def prepare(self, name: str) -> None:
        row = ROWS[name]
        if self.name == OURS:
            import tilewright

            program = tilewright.compile(PROGRAMS, chip=self.chip, threads=1)
            self.call = partial(program[name.replace("-", "_")], *row.inputs())
        elif self.name == "torch":
            import torch

            self.call = partial(row.torch, *map(torch.from_numpy, row.inputs()))
        else:
            self.call = partial(row.numpy, *row.inputs())
        error = relative_error(np.asarray(self.call()), row.expected())
        if not error <= row.tolerance:
            raise Unfit(f"wrong result: relative error {error:.1e}")

    def slice(self) -> float:
        return time_slice(self.call)
