"""How a function looks from C: its name, and the parameters behind each argument and result.

This follows from the function's type alone, so that a header stays the same in later releases.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dialects import func
from tilewright.errors import ArgumentError, UnsupportedError
from tilewright.ir import Operation, symbols
from tilewright.ir import types as t
from tilewright.ir.dtypes import byte_size

NAME_TAKEN = "the C name {} is taken; choose another --prefix"

_LOADER = "load_weights"
_RESERVED = re.compile(
    r"tilewright_call|TILEWRIGHT_.*|(u?int\w*|size|wchar|char\d+|ptrdiff)_t|U?INT\w*_(MIN|MAX|C)"
    r"|(static|const|dynamic|reinterpret)_cast|static_assert|thread_local|typeof_unqual"
    r"|co_(await|return|yield)|(and|or|xor|not)_eq"
)
_FLOATS: dict[t.Type, tuple[str, str]] = {t.F32: ("float", "float"), t.F64: ("double", "double")}


@dataclass(frozen=True)
class Parameter:
    """One parameter of the C function."""

    name: str
    declaration: str
    llvm_type: str = "ptr"


@dataclass(frozen=True)
class Passed:
    """An argument or a result."""

    name: str  # arg0, result1
    type: t.Type
    is_result: bool
    title: str  # what the program calls it, or ""

    @property
    def shape(self) -> t.Shape:
        return t.shape_of(self.type)

    @property
    def has_sizes(self) -> bool:
        return None in self.shape

    @property
    def by_value(self) -> bool:
        return not self.is_result and not isinstance(self.type, t.ShapedType | t.ComplexType)

    @property
    def parameters(self) -> list[Parameter]:
        c_type, llvm_type = _scalar(t.element_of(self.type))
        if self.by_value:
            return [Parameter(self.name, f"{c_type} {self.name}", llvm_type)]
        const = "" if self.is_result or isinstance(self.type, t.MemRefType) else "const "
        stars = "**" if self.is_result and self.has_sizes else "*"
        data = Parameter(self.name, f"{const}{c_type} {stars}{self.name}")
        sizes = f"{'' if self.is_result else 'const '}int64_t {self.name}_sizes[{len(self.shape)}]"
        return [data, Parameter(f"{self.name}_sizes", sizes)] if self.has_sizes else [data]


def _scalar(element: t.Type) -> tuple[str, str]:
    """The type in C and in LLVM. A narrow float is its bits, and a complex number two floats."""
    if isinstance(element, t.ComplexType):
        return _scalar(element.element)
    if element in _FLOATS:
        return _FLOATS[element]
    bits = 8 * byte_size(element)
    is_unsigned = isinstance(element, t.FloatType) or getattr(element, "sign", "") == "u"
    return "bool" if element == t.I1 else f"{'u' * is_unsigned}int{bits}_t", f"i{bits}"


@dataclass(frozen=True)
class Signature:
    name: str  # in MLIR
    symbol: str  # in C
    arguments: tuple[Passed, ...]
    results: tuple[Passed, ...]

    @property
    def parameters(self) -> list[Parameter]:
        return [each for passed in self.arguments + self.results for each in passed.parameters]


def identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def default_prefix(stem: str) -> str:
    prefix = identifier(stem)
    return prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_")


def loader_symbol(prefix: str) -> str:
    return f"{prefix}_{_LOADER}"


def _symbols(names: Sequence[str], prefix: str, has_loader: bool) -> dict[str, str]:
    """A name that is an identifier keeps it. One that then meets another gets a number."""
    taken = [_LOADER] if has_loader else []
    given = {name: name for name in names if identifier(name) == name and name not in taken}
    for name in names:
        if name not in given:
            stem = identifier(name)
            numbered = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            given[name] = next(each for each in numbered if each not in (*taken, *given.values()))
    return {name: f"{prefix}_{symbol}" for name, symbol in given.items()}


def _require_row_major(function: Operation, passed: Passed) -> None:
    type = passed.type
    if not isinstance(type, t.MemRefType) or type.layout is None:
        return
    layout, dense = type.strided, t.MemRefType(type.shape, type.element).strided
    assert dense is not None
    if layout is not None and not passed.is_result:
        promised = zip((layout.offset, *layout.strides), (0, *dense.strides))
        if all(number in (None, actual) for number, actual in promised):
            return
    message = f"cannot be exported with {type} as {passed.name}: arrays must be row-major"
    raise function.error(message, UnsupportedError)


def _signature(function: Operation, symbol: str) -> Signature:
    if _RESERVED.fullmatch(symbol):
        raise ArgumentError(NAME_TAKEN.format(symbol))
    type = func.function_type(function)
    titles = enumerate(func.names(function, "arg_attrs", len(type.inputs)))
    arguments = tuple(Passed(f"arg{n}", type.inputs[n], False, title) for n, title in titles)
    titles = enumerate(func.names(function, "res_attrs", len(type.results)))
    results = tuple(Passed(f"result{n}", type.results[n], True, title) for n, title in titles)
    for passed in arguments + results:
        _require_row_major(function, passed)
    return Signature(function.attributes["sym_name"], symbol, arguments, results)


def choose(
    module: Operation, names: Sequence[str], prefix: str, has_loader: bool
) -> list[Signature]:
    """The named functions, or all that are public. A C name does not depend on that choice."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise ArgumentError(
            f"the prefix {prefix!r} is not a C identifier that starts with a letter"
        )
    public = {
        name: function
        for name, function in func.functions(module).items()
        if symbols.is_public(function) and not func.is_declaration(function)
    }
    for name in names:
        if name not in public:
            offered = ", ".join(map(repr, public)) or "none"
            raise ArgumentError(f"no public function is named {name!r}; there are: {offered}")
    if not public:
        raise ArgumentError("the program has no public function to export")
    given = _symbols(list(public), prefix, has_loader)
    return [_signature(public[name], given[name]) for name in dict.fromkeys(names or public)]
