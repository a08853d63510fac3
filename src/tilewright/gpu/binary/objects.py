"""One module's object for one target, in any of the four formats."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import modules
from tilewright.errors import ArgumentError, Error, UnsupportedError
from tilewright.gpu.binary import child, chips, tools
from tilewright.gpu.binary.functions import DeviceText, parameter_bytes, translate
from tilewright.gpu.binary.lowering import lower
from tilewright.ir import Operation
from tilewright.ir.attributes import Attribute, DictAttr, IntegerAttr, i32_array
from tilewright.ir.types import I32
from tilewright.llvm.interface import Fault

_FROM_DRIVER = ("vprintf", "__assertfail", "malloc", "free")  # NVIDIA's driver provides these
_AMD_FIGURES = (
    *("agpr_count", "sgpr_count", "vgpr_count", "sgpr_spill_count", "vgpr_spill_count"),
    *("group_segment_fixed_size", "private_segment_fixed_size"),
    *("max_flat_workgroup_size", "wavefront_size"),
)
_MAX_LOG = 600  # characters of LLVM's that go into a message


@dataclass(frozen=True)
class Request:
    """The options of gpu-module-to-binary."""

    format: str = "fatbin"  # one of gpu.attributes.FORMATS
    toolkit: str = ""
    libraries: Sequence[str] = ()
    tool_options: Sequence[str] = ()
    section: str = ""


def make_object(
    module: Operation, target: Attribute, request: Request, faults: list[Fault] | None = None
) -> g.Object:
    """The module stays as it was. Every error gets a location."""
    try:
        if not isinstance(target, g.Target):
            raise UnsupportedError(f"cannot make code for #{target.name}; only for NVIDIA and AMD")
        lowered = module.clone({})
        lower(lowered, target, is_guarded=faults is not None)
        make = _nvidia_object if target.name == g.NVVM else _amd_object
        return make(lowered, target, request, faults)
    except Error as error:
        if error.place is None:
            raise module.error(error.message, type(error)) from None
        raise


def _nvidia_object(
    module: Operation, target: g.Target, request: Request, faults: list[Fault] | None
) -> g.Object:
    chip, level = target.chip, target.settings["O"]
    features = chips.with_ptx_version(chip, target.settings["features"], parameter_bytes(module))
    code = translate(module, target, faults)
    properties: dict[str, Attribute] = {"section": request.section} if request.section else {}
    if request.format == "offload":
        (data,) = _compile(module, code, target, features, request, ["bitcode"])
    else:
        (data,) = _compile(module, code, target, features, request, ["assembly"])
    if request.format == "assembly":
        properties["O"] = IntegerAttr(level, I32)
    elif request.format != "offload":
        own = target.flags.get("ptxas-cmd-options", ())
        own = own.split() if isinstance(own, str) else [o for o in own if isinstance(o, str)]
        options = [f"-O{level}", *request.tool_options, *own]
        ptx, data = data, tools.assemble_ptx(data, chip, options, request.toolkit)
        if request.format == "fatbin":
            data = tools.make_fatbin(data, ptx, chip, request.toolkit)
    return g.Object.of(
        target, request.format, data, DictAttr.of(properties) if properties else None
    )


def ptx_from_bitcode(binary: Operation, bitcode: bytes, target: g.Target) -> bytes:
    """Finishes an object of the format "offload"."""
    try:
        features = chips.with_ptx_version(target.chip, target.settings["features"])
        code = DeviceText(bitcode, {}, 32)
        return _compile(binary, code, target, features, Request("offload"), ["assembly"])[0]
    except Error as error:
        error.place = error.place or binary.location.place
        raise


def _amd_object(
    module: Operation, target: g.Target, request: Request, faults: list[Fault] | None
) -> g.Object:
    chips.amd_version(target.chip)
    code = translate(module, target, faults)
    modes = [f"{mode[-1]}{mode[:-1]}" for mode in target.chip.split(":")[1:]]
    given = [*filter(None, [target.settings["features"]]), *modes]
    features = ",".join([*given, f"+wavefrontsize{code.warp_size}"])

    def compiled(*wanted: str) -> list[bytes]:
        return _compile(module, code, target, features, request, wanted)

    def linked(data: bytes, *options: str) -> bytes:
        return tools.link_amd(data, [*options, *request.tool_options], request.toolkit)

    if request.format == "offload":
        return g.Object.of(target, "offload", compiled("bitcode")[0])
    is_linked = request.format != "assembly"
    if "inline asm" in code.callers:  # llvmlite has no reader of AMD's assembly, but lld has
        (data,) = compiled("bitcode")
        options = [f"-plugin-opt=mcpu={target.chip.partition(':')[0]}", f"-mllvm=-mattr={features}"]
        assembly = tools.link_amd(data, [*options, "--lto-emit-asm"], request.toolkit)
        data = linked(data, *options) if is_linked else assembly
    elif is_linked:
        assembly, data = compiled("assembly", "object")
        data = linked(data)
    else:
        assembly = data = compiled("assembly")[0]
    kernels = list(_kernel_table(module, assembly.decode())) if request.format == "fatbin" else None
    return g.Object.of(target, "bin" if is_linked else "assembly", data, None, kernels)


def _kernel_table(module: Operation, assembly: str) -> Iterator[g.KernelMetadata]:
    """What each AMD kernel needs of the chip, from the notes at the end of its assembly."""
    notes = re.split(r"\n  - ", assembly.partition("amdhsa.kernels:")[2])
    entries = [dict(re.findall(r"(?m)^(?: {4})?\.(\w+): +'?(.*?)'?$", note)) for note in notes]
    by_name = {entry.get("name"): entry for entry in entries}
    for function in filter(modules.is_kernel, module.body):
        given = function.attributes
        entry = by_name.get(given["sym_name"], {})
        figures: dict[str, Attribute] = {
            name: IntegerAttr(int(entry.get(name, 0))) for name in _AMD_FIGURES
        }
        unset = i32_array([-1] * 3)
        figures["reqd_workgroup_size"] = given.get("rocdl.reqd_work_group_size", unset)
        figures["workgroup_size_hint"] = unset
        yield g.KernelMetadata.of(
            given["sym_name"], given["function_type"], given.get("arg_attrs"), DictAttr.of(figures)
        )


def _libraries(code: DeviceText, target: g.Target, request: Request) -> list[bytes]:
    """The user's, and then the vendor's where the code calls them."""
    paths = [Path(path) for path in (*request.libraries, *target.settings["link"])]
    for prefix in ("__nv_", "__ocml_", "__ockl_"):
        needed = next((name for name in code.callers if name.startswith(prefix)), None)
        try:
            if needed and prefix == "__nv_" and target.name == g.NVVM:
                paths.append(tools.libdevice(request.toolkit))
            elif needed and prefix != "__nv_" and target.name == g.ROCDL:
                paths.append(tools.rocm_library(prefix.strip("_"), request.toolkit))
        except UnsupportedError as error:
            if needed and not paths and request.format != "offload":
                message = f"needs {needed}, but {error.message}"
                raise code.callers[needed].error(message, UnsupportedError) from None
    try:
        return [path.read_bytes() for path in paths]
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot read a library to link: {error}") from None


def _compile(
    module: Operation,
    code: DeviceText,
    target: g.Target,
    features: str,
    request: Request,
    wanted: Sequence[str],
) -> list[bytes]:
    triple, chip = target.settings["triple"], target.chip.partition(":")[0]
    family = "nvptx64-" if target.name == g.NVVM else "amdgcn-"
    if not re.fullmatch(rf"{family}[\w.-]*", triple):
        raise ArgumentError(f"the triple of #{target.name} must start with {family}: '{triple}'")
    # Code of the llvm dialect, and whatever is linked later, may count on pointers of 64 bits.
    is_ours = request.format != "offload" and all(op.name != "llvm.func" for op in module.body)
    libraries = _libraries(code, target, request)
    level = target.settings["O"]
    reply = child.run(
        child.Job(code.text, triple, chip, features, level, wanted, libraries, is_ours)
    )
    if unknown := re.search(r"'(.*)' is not a recognized (processor|feature)", reply.log):
        what = "chip" if unknown[2] == "processor" else "feature"
        raise ArgumentError(f"unknown {what} '{unknown[1]}' for #{target.name}")
    if not reply.made:
        raise _refusal(module, code, chip, reply.log)
    for name in reply.made["undefined"] if request.format in ("bin", "fatbin") else ():
        if not (target.name == g.NVVM and name in _FROM_DRIVER):
            message = f"needs '{name}', which neither the module nor a linked library defines"
            raise code.callers.get(name, module).error(message, UnsupportedError)
    return [reply.made[kind] for kind in wanted]


def _refusal(module: Operation, code: DeviceText, chip: str, log: str) -> Error:
    """LLVM's last words, at the op whose intrinsic they name."""
    for name in re.findall(r"llvm\.[\w.]+", log) if "annot select" in log else ():
        known = [each for each in code.callers if name.startswith(each) or each.startswith(name)]
        if known:
            op = code.callers[max(known, key=len)]
            return op.error(f"is not available on {chip} (it needs {name})", UnsupportedError)
    reason = log.strip().removeprefix("LLVM ERROR: ").removeprefix("error: ")[:_MAX_LOG]
    return module.error(f"cannot be compiled for {chip}: {reason}", UnsupportedError)
