"""The rocdl dialect: AMD's registers, wavefront ops and matrix-core ops."""

from __future__ import annotations

from typing import Any

from tilewright.dialects.gpu import attributes  # noqa: F401  (reads #rocdl.target)
from tilewright.dialects.llvm.functions import ANNOTATED
from tilewright.dialects.llvm.intrinsics import OPERAND_TYPES, define_register
from tilewright.ir import Trait
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import I1, I16, I32
from tilewright.text import fields
from tilewright.text.format import define

DIRECT: list[str] = []
"""The ops that are the intrinsic of their name, which takes their operands, then their numbers."""

_FALSE = fields.BOOL.maybe(IntegerAttr(0, I1))
_EIGHT_BITS = [f"{a}.{b}" for a in ("bf8", "fp8") for b in ("bf8", "fp8")]
_MFMA = [
    *(
        f"f32.{shape}"
        for shape in """32x32x1f32 16x16x1f32 4x4x1f32 32x32x2f32 16x16x4f32 32x32x4f16 16x16x4f16
        4x4x4f16 32x32x8f16 16x16x16f16 32x32x2bf16 16x16x2bf16 4x4x2bf16 32x32x4bf16 16x16x8bf16
        32x32x4bf16.1k 16x16x4bf16.1k 4x4x4bf16.1k 32x32x8bf16.1k 16x16x16bf16.1k 16x16x8.xf32
        32x32x4.xf32 16x16x32.f16 32x32x16.f16 16x16x32.bf16 32x32x16.bf16""".split()  # noqa: SIM905
    ),
    *(f"f32.{shape}.{types}" for shape in ("16x16x32", "32x32x16") for types in _EIGHT_BITS),
    *(f"i32.{shape}i8" for shape in ("32x32x4", "16x16x4", "4x4x4", "32x32x8", "16x16x16")),
    *(f"i32.{shape}.i8" for shape in ("16x16x32", "32x32x16", "16x16x64", "32x32x32")),
    *("f64.16x16x4f64", "f64.4x4x4f64"),
]


def _direct(name: str, format: str, **declaration: Any) -> None:
    DIRECT.append(f"rocdl.{name}")
    define(DIRECT[-1], format, **declaration)


for _axis in "xyz":
    for _name in ("workitem.id", "workgroup.id", "workgroup.dim", "grid.dim"):
        define_register(f"rocdl.{_name}.{_axis}")
define_register("rocdl.wavefrontsize")
define("rocdl.barrier", "attr-dict")

_direct("s.barrier", "attr-dict")
for _name, _key, _type in (
    ("s.waitcnt", "bitfield", I32),
    ("s.sleep", "count", I32),
    ("s.setprio", "priority", I16),
    ("sched.barrier", "mask", I32),
):
    _direct(_name, f"${_key} attr-dict", attributes={_key: fields.number(_type)})
for _name in ("mbcnt.lo", "mbcnt.hi", "ds_bpermute", "ds_swizzle", "readlane"):
    _direct(
        _name,
        "$a `,` $b attr-dict `:` custom(types)",
        operands="a:llvm b:i32",
        results="res=a",
        attributes=ANNOTATED if _name.startswith("mbcnt") else {},
        custom=OPERAND_TYPES,
    )
_direct(
    "fmed3",
    "$a `,` $b `,` $c attr-dict `:` type($res)",
    operands="a=res b=res c=res",
    results="res:float",
    traits=Trait.PURE,
)
_direct("ballot", "$pred attr-dict `:` type($res)", operands="pred:i1", results="res:fixed")
_direct("readfirstlane", "$a attr-dict `:` type($res)", operands="a=res", results="res:llvm")
_direct(
    "update.dpp",
    "attr-dict $old `,` $src `with` $dppCtrl `,` $rowMask `,` $bankMask `,` $boundCtrl `:` "
    "type($src)",
    operands="old=src src:llvm",
    results="res=src",
    attributes=dict.fromkeys(("dppCtrl", "rowMask", "bankMask"), fields.number(I32))
    | {"boundCtrl": fields.BOOL},
)
for _name in ("exp2", "log", "rcp", "sqrt", "sin", "cos", "tanh"):
    _direct(
        _name,
        "$arg type($arg) attr-dict `->` type($res)",
        operands="arg:float",
        results="res=arg",
        traits=Trait.PURE,
    )

for _name in _MFMA:
    _direct(
        f"mfma.{_name}",
        "$args attr-dict `:` functional-type($args, $res)",
        operands="args*:llvm",
        results="res:llvm",
    )
for _name in ("f32.16x16x16.f16", "f32.16x16x16.bf16", "f16.16x16x16.f16", "bf16.16x16x16.bf16"):
    _direct(
        f"wmma.{_name}",
        "$a `,` $b `,` $c attr-dict `:` custom(types)",
        operands="a:llvm b:llvm c:llvm",
        results="res=c",
        attributes={} if _name.startswith("f32") else {"opsel": _FALSE},
        custom=OPERAND_TYPES,
    )
