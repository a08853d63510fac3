"""Targets, objects and the handler that chooses among them, and the dialect's enumerations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tilewright.ir.attributes import Attribute, DialectAttr, DictAttr, IntegerAttr
from tilewright.ir.definition import DIALECTS
from tilewright.ir.spelling import Speller, quoted
from tilewright.ir.types import FunctionType, MemRefType, OpaqueType, Type
from tilewright.text import fields
from tilewright.text.attribute_parser import READERS, AttributeParser

TOKEN = OpaqueType("gpu.async.token")
NVVM, ROCDL = "nvvm.target", "rocdl.target"
FORMATS = ("offload", "assembly", "bin", "fatbin")

# The vendors' targets are read here, whether or not their ops are.
DIALECTS.update(("nvvm", "rocdl"))
_spell = Speller().attribute


def case(dialect: str, kind: str, word: str) -> DialectAttr:
    return DialectAttr(dialect, f"{kind} {word}")


def word_of(attribute: DialectAttr) -> str:
    """The `x` of `#gpu<dim x>`."""
    return str(attribute.body).split()[-1]


def cases(dialect: str, kind: str, words: str, pad: str = " ") -> fields.TextField:
    """`#dialect<kind word>`, written as the bare word. MLIR prints a space too many before it."""
    known = {word: case(dialect, kind, word) for word in words.split()}
    plain = fields.keyword(list(known))
    return fields.TextField(
        f"#{dialect}<{kind} ...> of {', '.join(known)}",
        lambda value: value in known.values(),
        parse=lambda p: list(known.values())[plain.parse(p).value],
        print=lambda _, value: pad + word_of(value),
        starts=plain.starts,
    )


# Address spaces

fields.enumeration("gpu.address_space", ("global", "workgroup", "private"))
WORKGROUP = DialectAttr("gpu.address_space", "workgroup")


def in_workgroup(type: Type) -> bool:
    """Both vendors number this space 3."""
    space = type.memory_space if isinstance(type, MemRefType) else None
    return space == WORKGROUP or (isinstance(space, IntegerAttr) and space.value == 3)


# Targets


@dataclass(frozen=True, slots=True)
class Target(DialectAttr):
    """`#nvvm.target<...>` or `#rocdl.target<...>`. `settings` has every parameter."""

    settings: Mapping[str, Attribute] = field(default_factory=dict, compare=False)

    @property
    def chip(self) -> str:
        return str(self.settings["chip"])

    @property
    def flags(self) -> dict[str, Attribute]:
        return dict(self.settings["flags"].entries)


_DEFAULTS: dict[str, dict[str, Attribute]] = {
    NVVM: {"O": 2, "triple": "nvptx64-nvidia-cuda", "chip": "sm_50", "features": ""}
    | {"flags": DictAttr(), "link": (), "verifyTarget": True},
    ROCDL: {"O": 2, "triple": "amdgcn-amd-amdhsa", "chip": "gfx900", "features": "", "abi": "600"}
    | {"flags": DictAttr(), "link": ()},
}


def target(name: str, **given: Attribute) -> Target:
    """Raises ValueError for settings that upstream refuses."""
    settings = _DEFAULTS[name] | given
    if not 0 <= settings["O"] <= 3:
        raise ValueError("The optimization level must be a number between 0 and 3.")
    for key in ("triple", "chip"):
        if not settings[key]:
            raise ValueError(f"The target {key} cannot be empty.")
    if settings.get("abi", "600") not in ("400", "500", "600"):
        raise ValueError("Invalid ABI version, it must be `400`, `500` or '600'.")
    if not all(isinstance(path, str) for path in settings["link"]):
        raise ValueError("All the elements in the `link` array must be strings.")
    parts = [
        f"{key} = {str(value).lower() if isinstance(value, int) else _spell(value)}"
        for key, value in settings.items()
        if value != _DEFAULTS[name][key]
    ]
    return Target(name, ", ".join(parts) or None, None, settings)


def _parameters(p: AttributeParser, readers: Mapping[str, Callable[[], Attribute]]) -> Attribute:
    """`key = value, ...` in any order."""
    found: dict[str, Attribute] = {}

    def parameter() -> None:
        start, key = p.start, p.name()
        if key in found or key not in readers:
            raise p.error(f"duplicate or unknown struct parameter name: {key}", start)
        p.expect("=")
        found[key] = readers[key]()

    p.separated(parameter)
    return found


def _of_class(p: AttributeParser, kind: type, what: str) -> Attribute:
    start, value = p.start, p.attribute()
    if not isinstance(value, kind):
        raise p.error(f"invalid kind of attribute specified: expected {what}", start)
    return value


def _read_target(name: str, p: AttributeParser) -> Target:
    start, given = p.start, {}
    by_kind: dict[type, Callable[[], Attribute]] = {
        int: p.size,
        str: p.string,
        bool: lambda: bool(_of_class(p, IntegerAttr, "true or false").value),
        DictAttr: lambda: _of_class(p, DictAttr, "a dictionary"),
        tuple: lambda: _of_class(p, tuple, "an array"),
    }
    if p.accept("<"):
        if p.token != ">":
            given = _parameters(p, {k: by_kind[type(v)] for k, v in _DEFAULTS[name].items()})
        p.expect(">")
    try:
        return target(name, **given)
    except ValueError as error:
        raise p.error(str(error), start) from None


def is_target(value: Attribute) -> bool:
    """Those of other vendors are kept as text."""
    return isinstance(value, DialectAttr) and value.name.endswith((".target", ".target_env"))


# The handler


@dataclass(frozen=True, slots=True)
class SelectObject(DialectAttr):
    """`#gpu.select_object<choice>`: an index, a target, or None for the first object."""

    choice: Attribute = None

    @staticmethod
    def of(choice: Attribute) -> SelectObject:
        body = None if choice is None else _spell(choice)
        return SelectObject("gpu.select_object", body, None, choice)

    def among(self, targets: Sequence[Attribute]) -> int:
        """The position of the chosen target. Raises ValueError if there is none."""
        if self.choice is None:
            return 0
        if isinstance(self.choice, IntegerAttr):
            if self.choice.value < len(targets):
                return self.choice.value
            reason = f"index {self.choice.value} is out of range for {len(targets)} objects"
        elif self.choice in targets:
            return max(i for i, each in enumerate(targets) if each == self.choice)
        else:
            reason = f"{self.body} is not among {', '.join(map(_spell, targets))}"
        raise ValueError(f"the requested target object couldn't be found: {reason}")


FIRST_OBJECT = SelectObject.of(None)


def _read_selection(p: AttributeParser) -> SelectObject:
    if not p.accept("<"):
        return FIRST_OBJECT
    start, choice = p.start, p.attribute()
    if isinstance(choice, IntegerAttr) and choice.value < 0:
        raise p.error("the object index must be positive", start)
    if not isinstance(choice, IntegerAttr) and not is_target(choice):
        raise p.error("the target attribute must be a GPU Target attribute", start)
    p.expect(">")
    return SelectObject.of(choice)


# Objects


@dataclass(frozen=True, slots=True)
class KernelMetadata(DialectAttr):
    kernel: str = ""

    @staticmethod
    def of(
        kernel: str, type: Type, arg_attrs: Attribute = None, metadata: Attribute = None
    ) -> KernelMetadata:
        more = {"arg_attrs": arg_attrs, "metadata": metadata}
        rest = "".join(f", {key} = {_spell(v)}" for key, v in more.items() if v is not None)
        return KernelMetadata(
            "gpu.kernel_metadata", f"{quoted(kernel)}, {type}{rest}", None, kernel
        )


def _read_metadata(p: AttributeParser) -> KernelMetadata:
    p.expect("<")
    start, name = p.start, p.string()
    if not name:
        raise p.error("the kernel name can't be empty", start)
    p.expect(",")
    type, more = p.type(), {}
    if p.accept(","):
        readers = {
            "arg_attrs": lambda: _of_class(p, tuple, "an array"),
            "metadata": lambda: _of_class(p, DictAttr, "a dictionary"),
        }
        more = _parameters(p, readers)
    p.expect(">")
    if not isinstance(type, FunctionType | OpaqueType):
        raise p.error("expected a function type", start)
    return KernelMetadata.of(name, type, **more)


def _table_text(kernels: Sequence[KernelMetadata]) -> str:
    return _spell(tuple(sorted(kernels, key=lambda each: each.kernel))) if kernels else ""


def _read_table(p: AttributeParser) -> list[KernelMetadata]:
    start = p.start
    p.accept("#gpu.kernel_table")
    p.expect("<")
    item = partial(_of_class, p, KernelMetadata, "#gpu.kernel_metadata")
    kernels: list[KernelMetadata] = p.enclosed("[]", item) if p.token == "[" else []
    p.expect(">")
    if len({each.kernel for each in kernels}) < len(kernels):
        raise p.error("expected all kernels to be uniquely named", start)
    return kernels


@dataclass(frozen=True, slots=True)
class Object(DialectAttr):
    """`#gpu.object<...>`: a module's code for one target, in one of FORMATS."""

    target: Attribute = field(default=None, compare=False)
    format: str = field(default="fatbin", compare=False)
    data: bytes = field(default=b"", compare=False)

    @staticmethod
    def of(
        target: Attribute,
        format: str,
        data: bytes,
        properties: DictAttr | None = None,
        kernels: Sequence[KernelMetadata] | None = None,
    ) -> Object:
        parts = [_spell(target)]
        parts += [] if properties is None else [f"properties = {_spell(properties)}"]
        parts += [] if kernels is None else [f"kernels = <{_table_text(kernels)}>"]
        label = "" if format == "fatbin" else f"{format} = "
        parts.append(label + quoted(data.decode("utf-8", "surrogateescape")))
        return Object("gpu.object", ", ".join(parts), None, target, format, data)


def _read_object(p: AttributeParser) -> Object:
    p.expect("<")
    start, target = p.start, p.attribute()
    if not is_target(target):
        raise p.error("the target attribute must be a GPU Target attribute", start)
    p.expect(",")

    def labelled(label: str, read: Callable[[], Attribute]) -> Attribute:
        if not p.accept(label):
            return None
        p.expect("=")
        value = read()
        p.expect(",")
        return value

    properties = labelled("properties", lambda: _of_class(p, DictAttr, "a dictionary"))
    kernels, format = labelled("kernels", lambda: _read_table(p)), "fatbin"
    if p.token in FORMATS:
        format = p.advance()
        p.expect("=")
    data = p.string().encode("utf-8", "surrogateescape")
    p.expect(">")
    return Object.of(target, format, data, properties, kernels)


READERS.update(
    {
        f"#{NVVM}": partial(_read_target, NVVM),
        f"#{ROCDL}": partial(_read_target, ROCDL),
        "#gpu.select_object": _read_selection,
        "#gpu.kernel_metadata": _read_metadata,
        "#gpu.kernel_table": lambda p: DialectAttr("gpu.kernel_table", _table_text(_read_table(p))),
        "#gpu.object": _read_object,
    }
)
