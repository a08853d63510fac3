"""The products and attentions that are measured on a GPU, as programs. It imports no library."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

WORKLOADS = Path(__file__).parent / "workloads"


@dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int
    type: str

    @property
    def name(self) -> str:
        return f"matmul_{self.type}_{self.m}x{self.n}x{self.k}"

    @property
    def function(self) -> str:
        return f"matmul_{self.type}"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.m, self.k), (self.k, self.n)]

    def shrunk(self) -> Self:
        return replace(self, m=-(-self.m // 128), n=-(-self.n // 128), k=-(-self.k // 128))

    def text(self) -> str:
        text = (WORKLOADS / "matmul.mlir").read_text()
        return text.replace("bf16", "f16") if self.type == "f16" else text


@dataclass(frozen=True)
class Attention:
    heads: int
    length: int
    size: int
    causal: bool

    type = "f16"

    @property
    def name(self) -> str:
        return f"{self.function}_{self.type}_{self.heads}x{self.length}x{self.size}"

    @property
    def function(self) -> str:
        return "causal_attention" if self.causal else "attention"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.heads, self.length, self.size)] * 3

    def shrunk(self) -> Self:
        return replace(self, heads=1, length=self.length // 64)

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


# In each list the rows that matter most come first, since a limit of time cuts off the last.
MATMULS = [
    *(Matmul(n, n, n, "bf16") for n in (4096, 8192, 1024)),
    Matmul(4000, 3000, 5000, "bf16"),
    Matmul(128, 4096, 14336, "bf16"),
    Matmul(4096, 4096, 4096, "f32"),
    Matmul(4096, 4096, 4096, "f16"),
]
ATTENTIONS = [
    *(
        Attention(8192 // size, 4096, size, causal)
        for size in (128, 64)
        for causal in (False, True)
    ),
    Attention(64, 3001, 64, True),
]
MODELS = ["llama_decoding_bf16", "llama_decoding_int4", "llama_prompt_bf16", "bert", "resnet"]
