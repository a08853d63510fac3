"""What the GPU benchmark measures: each row's inputs, its right answer, and each engine's call."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilewright

WORKLOADS = Path(__file__).parent / "workloads"
Call = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Setting:
    """Where the work runs. A rehearsal has PyTorch on the CPU and Tilewright on the emulator."""

    rehearsal: bool
    chip: str | None

    def random(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.randn(shape, device="cpu" if self.rehearsal else "cuda").to(dtype)

    def ours(self, text: str, name: str, arguments: list[torch.Tensor], out: torch.Tensor) -> Call:
        target = "cuda-emulator" if self.rehearsal else "cuda"
        function = tilewright.compile(text, target=target, chip=self.chip)[name]

        def call() -> torch.Tensor:
            function(*arguments, out=out)
            return out

        return call


@dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int
    type: str

    tolerance = 1e-4

    @property
    def name(self) -> str:
        return f"matmul_{self.type}_{self.m}x{self.n}x{self.k}"

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def shrunk(self) -> "Matmul":
        return replace(self, m=self.m // 64, n=self.n // 64, k=self.k // 64)

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        dtype = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}[self.type]
        return [setting.random(shape, dtype) for shape in ((self.m, self.k), (self.k, self.n))]

    def expected(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a.double() @ b.double()

    def engines(
        self, setting: Setting, a: torch.Tensor, b: torch.Tensor
    ) -> dict[str, Callable[[], Call]]:
        """Every engine sums in f32 and stores f32, and none uses tf32."""

        def out() -> torch.Tensor:
            return a.new_empty((self.m, self.n), dtype=torch.float32)

        def ours() -> Call:
            text = (WORKLOADS / "matmul.mlir").read_text()
            text = text.replace("bf16", "f16") if self.type == "f16" else text
            return setting.ours(text, f"matmul_{self.type}", [a, b], out())

        def cublas() -> Call:
            if setting.rehearsal or self.type == "f32":
                return partial(torch.mm, a.float(), b.float())
            return partial(torch.mm, a, b, out_dtype=torch.float32)

        def triton() -> Call:
            import gpu_triton

            # Triton's interpreter, which a rehearsal uses, has no bf16.
            operands = (a.float(), b.float()) if setting.rehearsal else (a, b)
            return partial(gpu_triton.run_matmul, *operands, out())

        return {"Tilewright": ours, "cuBLAS": cublas, "Triton": triton}


@dataclass(frozen=True)
class Attention:
    heads: int
    length: int
    size: int
    causal: bool

    tolerance = 2e-3

    @property
    def name(self) -> str:
        return f"{'causal_' * self.causal}attention_f16_{self.heads}x{self.length}x{self.size}"

    @property
    def operations(self) -> int:
        """As FlashAttention counts them: a causal mask halves the work."""
        return 4 * self.heads * self.length**2 * self.size // (1 + self.causal)

    def shrunk(self) -> "Attention":
        return replace(self, heads=2, length=self.length // 32)

    def inputs(self, setting: Setting) -> list[torch.Tensor]:
        return [setting.random((self.heads, self.length, self.size), torch.float16) for _ in "qkv"]

    def expected(self, *operands: torch.Tensor) -> torch.Tensor:
        results = []
        for q, k, v in zip(*(x.double() for x in operands)):  # one head's scores at a time
            scores = q @ k.T * self.size**-0.5
            if self.causal:
                scores += torch.full_like(scores, -torch.inf).triu(1)
            results.append(scores.softmax(1) @ v)
        return torch.stack(results)

    def text(self) -> str:
        """The CPU's workload, in f16 and with this head size."""
        text = (WORKLOADS / "attention.mlir").read_text()
        for old, new in {
            "tensor<?x?x?xf32>": f"tensor<?x?x{self.size}xf16>",
            "tensor.empty(%b, %m, %n)": "tensor.empty(%b, %m)",
            "arith.constant 0.125": f"arith.constant {self.size**-0.5}",
        }.items():
            assert old in text, f"attention.mlir no longer says {old}"
            text = text.replace(old, new)
        return text

    def engines(self, setting: Setting, *operands: torch.Tensor) -> dict[str, Callable[[], Call]]:
        def ours() -> Call:
            name, out = f"{'causal_' * self.causal}attention", torch.empty_like(operands[0])
            return setting.ours(self.text(), name, list(operands), out)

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
            "Tilewright": ours,
            "SDPA flash": partial(sdpa, SDPBackend.FLASH_ATTENTION),
            "SDPA cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION),
            "Triton": triton,
        }


ROWS = {
    row.name: row
    for row in (
        *(Matmul(n, n, n, "bf16") for n in (1024, 4096, 8192)),
        Matmul(4096, 4096, 4096, "f16"),
        Matmul(4000, 3000, 5000, "bf16"),
        Matmul(4096, 4096, 4096, "f32"),
        *(
            Attention(2048 // size * 4, 4096, size, causal)
            for size in (64, 128)
            for causal in (False, True)
        ),
        Attention(64, 3001, 64, True),
    )
}
