"""What the GPU benchmark measures: each row's inputs, its right answer, and each engine's call."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from string import Template

import gpu_programs
import torch
from gpu_engines import Call, Setting
from gpu_models import MODELS
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import layer_norm, scaled_dot_product_attention

STREAMING = Template((Path(__file__).parent / "gpu_streaming.mlir").read_text())
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


class Matmul(gpu_programs.Matmul):
    tolerance, unit = 1e-4, "TFLOP/s"

    def figure(self, seconds: float) -> float:
        return 2e-12 * self.m * self.n * self.k / seconds

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        return [setting.random(shape, DTYPES[self.type]) for shape in self.shapes]

    def expected(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a.double() @ b.double()

    def engines(
        self, setting: Setting, a: torch.Tensor, b: torch.Tensor
    ) -> dict[str, Callable[[], Call]]:
        """Every engine sums in f32 and stores f32, and none uses tf32."""

        def out() -> torch.Tensor:
            return a.new_empty((self.m, self.n), dtype=torch.float32)

        def cublas() -> Call:
            if setting.rehearsal or self.type == "f32":
                return partial(torch.mm, a.float(), b.float())
            return partial(torch.mm, a, b, out_dtype=torch.float32)

        def triton() -> Call:
            import gpu_triton

            # Triton's interpreter, which a rehearsal uses, has no bf16.
            operands = (a.float(), b.float()) if setting.rehearsal else (a, b)
            return partial(gpu_triton.run_matmul, *operands, out())

        return {**setting.ours(self, [a, b], out), "cuBLAS": cublas, "Triton": triton}


class Attention(gpu_programs.Attention):
    tolerance, unit = 2e-3, "TFLOP/s"

    def figure(self, seconds: float) -> float:
        """As FlashAttention counts operations: a causal mask halves the work."""
        return 4e-12 * self.heads * self.length**2 * self.size / (1 + self.causal) / seconds

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        return [setting.random(shape, torch.float16) for shape in self.shapes]

    def expected(self, *operands: torch.Tensor) -> torch.Tensor:
        results = []
        for q, k, v in zip(*(x.double() for x in operands)):  # one head's scores at a time
            scores = q @ k.T * self.size**-0.5
            if self.causal:
                scores += torch.full_like(scores, -torch.inf).triu(1)
            results.append(scores.softmax(1) @ v)
        return torch.stack(results)

    def engines(self, setting: Setting, *operands: torch.Tensor) -> dict[str, Callable[[], Call]]:
        def sdpa(backend: SDPBackend) -> Call:
            batched = [x[None] for x in operands]

            def call() -> torch.Tensor:
                with sdpa_kernel(backend):
                    return scaled_dot_product_attention(*batched, is_causal=self.causal)[0]

            return call

        def triton() -> Call:
            import gpu_triton

            out = torch.empty_like(operands[0])
            return partial(gpu_triton.run_attention, *operands, out, self.causal)

        return {
            **setting.ours(self, operands, partial(torch.empty_like, operands[0])),
            "SDPA flash": partial(sdpa, SDPBackend.FLASH_ATTENTION),
            "SDPA cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION),
            "Triton": triton,
        }


# PyTorch's form of each function of gpu_streaming.mlir, and the matrices that it reads or writes.
EAGER = {
    "add": (torch.add, 3),
    "transpose": (lambda x: x.T.contiguous(), 2),
    "row_sums": (partial(torch.sum, dim=1), 1),
    "column_sums": (partial(torch.sum, dim=0), 1),
    "sum": (torch.sum, 1),
    "softmax": (partial(torch.softmax, dim=1), 2),
    "layernorm": (lambda x, gain, bias: layer_norm(x, gain.shape, gain, bias), 2),
}


@dataclass(frozen=True)
class Streaming:
    function: str
    rows: int
    width: int
    type: str

    unit = "GB/s"

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.type == "f32" else 1e-2

    @property
    def name(self) -> str:
        return f"{self.function}_{self.type}_{self.rows}x{self.width}"

    def figure(self, seconds: float) -> float:
        """Each matrix counts once."""
        matrix = self.rows * self.width * DTYPES[self.type].itemsize
        return 1e-9 * EAGER[self.function][1] * matrix / seconds

    def shrunk(self) -> "Streaming":
        return replace(self, rows=min(self.rows, 9), width=min(self.width, 136))

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        matrix, row = (self.rows, self.width), (self.width,)
        more = {"add": [matrix], "layernorm": [row, row]}.get(self.function, [])
        return [setting.random(shape, DTYPES[self.type]) for shape in (matrix, *more)]

    def expected(self, *operands: torch.Tensor) -> torch.Tensor:
        return EAGER[self.function][0](*(x.double() for x in operands))

    def text(self) -> str:
        casts = ["arith.bitcast"] * 2 if self.type == "f32" else ["arith.extf", "arith.truncf"]
        return STREAMING.substitute(
            type=self.type, width=self.width, widen=casts[0], narrow=casts[1]
        )

    def engines(self, setting: Setting, *operands: torch.Tensor) -> dict[str, Callable[[], Call]]:
        eager = partial(EAGER[self.function][0], *operands)

        ours = setting.ours(self, operands, lambda: torch.full_like(eager(), torch.nan))
        return {**ours, "PyTorch": lambda: eager}


class TinyCall(Streaming):
    """So little work that the host's share is all there is."""

    unit = "microseconds"

    @property
    def name(self) -> str:
        return f"tiny_{self.function}"

    def figure(self, seconds: float) -> float:
        return 1e6 * seconds


ROWS = {
    row.name: row
    for row in (
        *(Matmul(*astuple(each)) for each in gpu_programs.MATMULS),
        *(Attention(*astuple(each)) for each in gpu_programs.ATTENTIONS),
        *MODELS,
        *(Streaming(function, 32768, 4096, "f32") for function in EAGER),
        *(Streaming(name, 65536, 4096, "bf16") for name in ("transpose", "softmax", "layernorm")),
        *(Streaming(name, 131072, 768, "f32") for name in ("softmax", "layernorm")),
        Streaming("softmax", 2048, 50257, "f32"),
        TinyCall("add", 4, 64, "f32"),
    )
}
