"""Where the GPU benchmark runs, and how it calls Tilewright there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from gpu_tables import OURS, TUNED

from tilewright.backends.base import Options
from tilewright.backends.function import executable_of
from tilewright.compiler.program import Program
from tilewright.compiler.reading import read

Call = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Setting:
    """A rehearsal has PyTorch on the CPU and Tilewright on the emulator."""

    rehearsal: bool
    chip: str | None

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    @property
    def target(self) -> str:
        return "cuda-emulator" if self.rehearsal else "cuda"

    def random(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.randn(shape, device=self.device).to(dtype)

    def compiled(self, source: object, name: str, is_tuned: bool = False):
        return Program(read(source), Options(self.target, self.chip, follows_tuning=is_tuned))[name]

    def ours(self, row, arguments: Sequence[torch.Tensor], new_out: Call) -> dict:
        """With the default plans, and with the tuned ones if `tilewright tune` has found any."""

        def prepare(is_tuned: bool) -> Call | None:
            function, out = self.compiled(row.text(), row.function, is_tuned), new_out()
            if is_tuned and not executable_of(function)._interface.tuned:
                return None

            def call() -> torch.Tensor:
                function(*arguments, out=out)
                return out

            return call

        return {OURS: partial(prepare, False), TUNED: partial(prepare, True)}
