"""gpu-module-to-binary, and the passes that give modules their targets."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import modules
from tilewright.errors import ArgumentError, Error, VerifyError
from tilewright.gpu.binary.objects import Request, make_object
from tilewright.ir import Builder, Operation
from tilewright.ir.attributes import UNIT, Attribute, DictAttr
from tilewright.llvm.interface import Fault
from tilewright.text.attribute_parser import AttributeParser

_FORMATS = {
    **dict.fromkeys(("offloading", "llvm"), "offload"),
    **dict.fromkeys(("assembly", "isa"), "assembly"),
    **dict.fromkeys(("binary", "bin"), "bin"),
    **dict.fromkeys(("fatbinary", "fatbin"), "fatbin"),
}


def gpu_modules(root: Operation) -> Iterator[Operation]:
    """At any depth below `root`."""
    return (op for op in root.walk() if op.name == "gpu.module" and op is not root)


def _paths(listed: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, listed.split(","))))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ArgumentError(f"cannot read the options '{text}': {error}") from None


def option_attribute(text: str) -> Attribute:
    try:
        parser = AttributeParser(text, "option")
        attribute = parser.attribute()
        parser.take("end", "the end of the option")
    except Error as error:
        raise ArgumentError(f"cannot read the attribute '{text}': {error.message}") from None
    return attribute


def _handler(text: str) -> g.SelectObject:
    if not isinstance(handler := option_attribute(text), g.SelectObject):
        raise ArgumentError(f"the handler must be a #gpu.select_object, not '{text}'")
    return handler


def module_to_binary(
    root: Operation,
    *,
    format: str = "fatbin",
    toolkit: str = "",
    l: str = "",  # noqa: E741
    opts: str = "",
    section: str = "",
    handler: str = "",
) -> None:
    """Turn each gpu.module into a gpu.binary with one object for each of its targets."""
    if format not in _FORMATS:
        message = f"Invalid format specified. It is one of {', '.join(_FORMATS)}, not '{format}'"
        raise ArgumentError(message, root.location.place)
    if toolkit and not os.path.isdir(toolkit):
        raise ArgumentError(f"the toolkit '{toolkit}' does not exist or is not a directory")
    request = Request(_FORMATS[format], toolkit, _paths(l), _words(opts), section)
    given = _handler(handler) if handler else None
    for module in gpu_modules(root):
        if "targets" not in module.attributes:
            raise VerifyError("the module has no target attributes", module.location.place)
        chosen = given or module.attributes.get("offloadingHandler", g.FIRST_OBJECT)
        modules.chosen(module, chosen, module.attributes["targets"])
        to_binary(module, objects_of(module, module.attributes["targets"], request), chosen)


def objects_of(
    module: Operation,
    targets: Sequence[Attribute],
    request: Request,
    faults: list[Fault] | None = None,
) -> tuple[g.Object, ...]:
    """One for each target. The module stays as it was."""
    return tuple(make_object(module, target, request, faults) for target in targets)


def to_binary(module: Operation, objects: tuple[g.Object, ...], handler: g.SelectObject) -> None:
    name = module.attributes["sym_name"]
    attributes = {"sym_name": name, "objects": objects, "offloadingHandler": handler}
    Builder.before(module).op("gpu.binary", attributes=attributes)
    module.erase()


def _attach(
    root: Operation, pattern: str, name: str, flags: Attribute, **settings: Attribute
) -> None:
    try:
        given = {key: UNIT if value is True else value for key, value in flags.items() if value}
        target, matches = g.target(name, flags=DictAttr.of(given), **settings), re.compile(pattern)
    except (ValueError, re.error) as error:
        raise ArgumentError(f"cannot attach #{name}: {error}") from None
    for module in gpu_modules(root):
        targets = module.attributes.get("targets", ())
        if matches.search(module.attributes["sym_name"]) and targets[-1:] != (target,):
            module.attributes["targets"] = (*targets, target)


def attach_nvvm_target(
    root: Operation,
    *,
    module: str = "",
    triple: str = "nvptx64-nvidia-cuda",
    chip: str = "sm_50",
    features: str = "",
    O: int = 2,  # noqa: E741
    fast: bool = False,
    ftz: bool = False,
    l: str = "",  # noqa: E741
    ptxas_cmd_options: str = "",
) -> None:
    """Add an #nvvm.target to each gpu.module whose name `module` matches."""
    flags = {"fast": fast, "ftz": ftz, "ptxas-cmd-options": tuple(_words(ptxas_cmd_options))}
    settings = {"O": O, "triple": triple, "chip": chip, "features": features, "link": _paths(l)}
    _attach(root, module, g.NVVM, flags, **settings)


def attach_rocdl_target(
    root: Operation,
    *,
    module: str = "",
    triple: str = "amdgcn-amd-amdhsa",
    chip: str = "gfx900",
    features: str = "",
    abi: str = "600",
    O: int = 2,  # noqa: E741
    wave64: bool = True,
    fast: bool = False,
    daz: bool = False,
    finite_only: bool = False,
    unsafe_math: bool = False,
    correct_sqrt: bool = True,
    l: str = "",  # noqa: E741
) -> None:
    """Add a #rocdl.target to each gpu.module whose name `module` matches."""
    flags = {"fast": fast, "daz": daz, "finite_only": finite_only, "unsafe_math": unsafe_math}
    flags |= {"no_wave64": not wave64, "unsafe_sqrt": not correct_sqrt}
    settings = {"O": O, "triple": triple, "chip": chip, "features": features, "link": _paths(l)}
    _attach(root, module, g.ROCDL, flags, abi=abi, **settings)
