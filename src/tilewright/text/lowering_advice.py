"""The commands that lower other compilers' dialects to the ones that we read."""

from __future__ import annotations

_TOSA = (
    "tosa-optional-decompositions,tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-arith{include-apply-rescale},tosa-to-tensor,canonicalize"
)
_TORCH = (
    "torch-mlir-opt --torchdynamo-export-to-torch-backend-pipeline "
    "--torch-backend-to-linalg-on-tensors-backend-pipeline"
)
LOWERINGS = {
    "tosa": f"mlir-opt --pass-pipeline='builtin.module(tosa-to-mlprogram,func.func({_TOSA}))'",
    "torch": _TORCH,
    "torch_c": _TORCH,
}


def lowering_advice(name: str) -> str:
    """What to add to an error about an op, a type or an attribute of this name, if anything."""
    dialect = name.partition(".")[0]
    command = LOWERINGS.get(dialect)
    return f"; lower {dialect} to linalg first, with `{command}`" if command else ""
