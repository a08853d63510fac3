"""What LLVM is told about functions, their parameters and their module, beside the code."""

from __future__ import annotations

import math

from tilewright.dialects import func
from tilewright.dialects.gpu import modules
from tilewright.dialects.llvm import functions as lf
from tilewright.dialects.llvm import types as lt
from tilewright.gpu.binary import chips
from tilewright.gpu.binary.writer import DeviceModule
from tilewright.ir import Operation, symbols
from tilewright.ir.attributes import UNIT, Attribute, DenseArray, IntegerAttr
from tilewright.ir.spelling import quoted
from tilewright.ir.types import Type

GRID_CONSTANT = "tilewright.grid_constant"
"""As `nvvm.grid_constant`, which upstream allows only on an `llvm.func`."""

_ON_POINTERS = ("noalias", "readonly", "writeonly", "readnone", "nonnull", "nofree")
_ON_VALUES = ("noundef", "signext", "zeroext", "inreg")
_NVVM = ("maxntid", "reqntid", "minctasm", "maxnreg", "cluster_dim")
_ROCDL = {
    "flat_work_group_size": "amdgpu-flat-work-group-size",
    "waves_per_eu": "amdgpu-waves-per-eu",
}
_MAX_THREADS = 1024
_USUAL_AMD_THREADS = 256  # upstream's limit for a `rocdl.kernel` that names none
_WORDS = ("convergent", "noreturn", "nounwind", "noinline", "alwaysinline", "cold", "willreturn")


def known_sizes(function: Operation, what: str) -> tuple[int, ...] | None:
    """Of the "block" or the "grid"."""
    name = f"known_{what}_size"
    sizes = function.attributes.get(name) or function.attributes.get(f"gpu.{name}")
    # Outlining records a size of 0 too, with which a kernel is never launched.
    return sizes.values if isinstance(sizes, DenseArray) and min(sizes.values) > 0 else None


def parameter_text(function: Operation, position: int, type: str) -> str:
    """The `llvm.*` attributes of an argument, each after a space."""
    if "arg_attrs" not in function.attributes:
        return ""
    words, is_pointer = [], type.startswith("ptr")
    for key, value in function.attributes["arg_attrs"][position].entries:
        name = key.removeprefix("llvm.")
        if name in _ON_VALUES or (is_pointer and name in _ON_POINTERS):
            words.append(name)
        elif is_pointer and name in ("align", "dereferenceable") and isinstance(value, IntegerAttr):
            words.append(f"{name}({value.value})")
        elif name in ("byval", "byref", "sret") and isinstance(value, Type) and lt.is_value(value):
            words.append(f"{name}({lt.spelled(value)})")
        elif key in ("nvvm.grid_constant", GRID_CONSTANT):
            words.append(quoted("nvvm.grid_constant"))
    return "".join(f" {word}" for word in words)


def convention(module: DeviceModule, function: Operation) -> str:
    """Any vendor's mark makes a kernel, so `gpu.kernel` alone gives one that can be launched."""
    if modules.is_kernel(function):
        return "ptx_kernel" if module.is_nvidia else "amdgpu_kernel"
    name = function.attributes["CConv"].body if "CConv" in function.attributes else "ccc"
    return str(name).removesuffix("cc") if "_" in name else str(name)


def prefix(module: DeviceModule, function: Operation) -> str:
    if function.name == "llvm.func":
        linkage = function.attributes["linkage"].body
    else:
        is_seen = modules.is_kernel(function) or symbols.is_public(function)
        linkage = "external" if is_seen or func.is_declaration(function) else "internal"
    return f"{linkage} {convention(module, function)}"


def _numbers(value: Attribute) -> str:
    if isinstance(value, DenseArray):
        return ",".join(map(str, value.values))
    return str(value.value if isinstance(value, IntegerAttr) else value)


def _launch_limits(module: DeviceModule, function: Operation) -> dict[str, str]:
    given, sizes = function.attributes, known_sizes(function, "block")
    if module.is_nvidia:
        limits = {f"nvvm.{n}": _numbers(given[f"nvvm.{n}"]) for n in _NVVM if f"nvvm.{n}" in given}
        if sizes and "nvvm.reqntid" not in limits:
            limits.setdefault("nvvm.maxntid", ",".join(map(str, sizes)))
        return limits
    most = _USUAL_AMD_THREADS if "rocdl.kernel" in given else _MAX_THREADS
    most = given.get("rocdl.max_flat_work_group_size", IntegerAttr(most))
    span = f"{math.prod(sizes)},{math.prod(sizes)}" if sizes else f"1,{_numbers(most)}"
    limits = {_ROCDL["flat_work_group_size"]: span, "uniform-work-group-size": "true"}
    return limits | {
        theirs: _numbers(given[f"rocdl.{ours}"])
        for ours, theirs in _ROCDL.items()
        if f"rocdl.{ours}" in given
    }


def suffix(module: DeviceModule, function: Operation) -> str:
    """Any function may hold a barrier or a shuffle, so all are convergent."""
    words = ["convergent", "nounwind"]
    words += [word for name, word in lf.HINTS.items() if function.attributes.get(name) is UNIT]
    pairs = _launch_limits(module, function) if modules.is_kernel(function) else {}
    if {"ftz", "daz"} & set(module.target.flags):
        pairs["denormal-fp-math-f32"] = "preserve-sign,preserve-sign"
    for item in function.attributes.get("passthrough", ()):
        match item:
            case str(word):
                words.append(word if word in _WORDS else quoted(word))
            case (str(key), str(value)):
                pairs[key] = value
    return " ".join([*words, *(f"{quoted(key)}={quoted(value)}" for key, value in pairs.items())])


def module_lines(module: DeviceModule) -> list[str]:
    """The settings that LLVM and the vendors' libraries read."""
    target, flags = module.target, module.target.flags
    if module.is_nvidia:
        flag = f'!0 = !{{i32 4, !"nvvm-reflect-ftz", i32 {int("ftz" in flags)}}}'
        if "fast" not in flags:
            return ["!llvm.module.flags = !{!0, !1}", flag, _PRECISE_SQRT]
        return ["!llvm.module.flags = !{!0}", flag]
    abi = int(target.settings["abi"])
    lines = [
        "!llvm.module.flags = !{!0}",
        f'!0 = !{{i32 1, !"amdhsa_code_object_version", i32 {abi}}}',
    ]
    if not any(name.startswith(("__ocml_", "__ockl_")) for name in module.callers):
        return lines
    is_fast = "fast" in flags
    major, minor, step = chips.amd_version(target.chip)
    controls = {
        "finite_only_opt": f"i8 {int(is_fast or 'finite_only' in flags)}",
        "daz_opt": f"i8 {int(is_fast or 'daz' in flags)}",
        "unsafe_math_opt": f"i8 {int(is_fast or 'unsafe_math' in flags)}",
        "correctly_rounded_sqrt32": f"i8 {int(not is_fast and 'unsafe_sqrt' not in flags)}",
        "wavefrontsize64": f"i8 {int(module.warp_size == 64)}",
        "ISA_version": f"i32 {1000 * major + 100 * minor + step}",
        "ABI_version": f"i32 {abi}",
    }
    constant = "linkonce_odr protected local_unnamed_addr addrspace(4) constant"
    return lines + [f"@__oclc_{name} = {constant} {value}" for name, value in controls.items()]


_PRECISE_SQRT = '!1 = !{i32 4, !"nvvm-reflect-prec-sqrt", i32 1}'
