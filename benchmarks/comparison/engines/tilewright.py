"""Tilewright's cpu target."""

from collections.abc import Iterator

import numpy as np

import tilewright
from comparison.engines import Form
from comparison.rows import WORKLOADS, Row
from comparison.worker import Settings

VERSION = tilewright.__version__


def forms(row: Row, inputs: list[np.ndarray], settings: Settings) -> Iterator[Form]:
    program = tilewright.compile(WORKLOADS / row.file, chip=settings.chip, threads=settings.threads)
    function = program[row.function]
    yield Form(f"@{row.function}", lambda: function(*inputs))
