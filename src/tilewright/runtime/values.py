"""Values on the command line, written as for `iree-run-module`: `2x2xf32=[1 2][3 4]`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright import files
from tilewright.errors import ArgumentError
from tilewright.ir import types as t
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.runtime import array_files
from tilewright.runtime.arguments import Parameter
from tilewright.text.dense import integer_range

Filler = Callable[[tuple[int, ...], t.Type], Array]
"""Makes the elements of a value of which only the shape and the element type were given."""

_HEAD = re.compile(r"((?:[0-9]{1,19}x)*)((?:[su]?i|b?f)[0-9]\w{0,16}|index|complex<f(?:32|64)>)")
_INTEGER_TYPE = re.compile(r"([su]?)i([0-9]{1,2})")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]{1,40}|[0-9]{1,40})")
_TOKEN = re.compile(r"[\[\]]|[^\s\[\],]+")
_SEPARATORS = str.maketrans("[],", "   ")
_MISSING_ELEMENT = re.compile(r"(?:\A|[\[,])\s*,")
_TOLERANCES: dict[t.Type, float] = {t.F16: 1e-3, t.BF16: 1e-2}


def zeros(shape: tuple[int, ...], element: t.Type) -> Array:
    return np.zeros(shape, dtype_of(element))


def parse_value(text: str, parameter: Parameter, fill: Filler = zeros) -> Array:
    """The array that `text` gives, which fits `parameter`. Errors point at the parameter."""
    try:
        array = _read(text, parameter, fill)
    except (MemoryError, OverflowError, ValueError) as error:  # ArgumentError is a ValueError
        reason = error.message if isinstance(error, ArgumentError) else "it is too large"
        raise parameter.error(f"cannot be {_shortened(text)}: {reason}") from None
    return parameter.adapt(array)


def map_value(text: str, parameter: Parameter) -> Array:
    """As `parse_value`, but a .npy file is mapped, so that a rank loads only its own slice."""
    head, _, path = text.strip().partition("@")
    if not parameter.is_memref and os.path.isfile(path):
        with suppress(Exception):  # the plain way reads more forms, and explains what is wrong
            array: Array = np.lib.format.open_memmap(path, "r")
            if array.dtype == f"V{parameter.dtype.itemsize}" and parameter.dtype.kind == "V":
                array = array.view(parameter.dtype)
            if head in ("", f"{spell_type(array.shape, t.element_of(parameter.type))}="):
                return parameter.adapt(array)
    return parse_value(text, parameter)


def split_name(text: str, inputs: Sequence[Parameter]) -> tuple[str, str]:
    """`NAME=VALUE` as its parts, or else "" and the text. An argument's type is never a name."""
    head, equals, rest = text.partition("=")
    head, names = files.argument_text(head).strip(), [each.name for each in inputs if each.name]
    if not equals or not names or any(head == str(t.element_of(each.type)) for each in inputs):
        return "", text
    is_name = head in names or (head.isidentifier() and not _HEAD.fullmatch(head))
    return (head, rest) if is_name else ("", text)


def _shortened(text: str) -> str:
    text = files.argument_text(text)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def _read(text: str, parameter: Parameter, fill: Filler) -> Array:
    text = text.removeprefix("\ufeff").strip()
    if text.startswith("@"):
        return array_files.read_npy(text[1:], parameter.dtype)
    element = t.element_of(parameter.type)
    head, equals, body = map(str.strip, text.partition("="))
    typed = _HEAD.fullmatch(head)
    if not typed:
        shape = tuple(size for size in parameter.shape if size is not None)
        if equals or not text or len(shape) != len(parameter.shape):
            example = spell_type(tuple(2 if n is None else n for n in parameter.shape), element)
            raise ArgumentError(f"write a shape, a type and elements, as in {example}=1")
        return _elements(text, shape, element)
    shape, element = tuple(map(int, typed[1].split("x")[:-1])), _element_type(typed[2], element)
    if not body:
        return fill(shape, element)
    if not body.startswith("@"):
        return _elements(body, shape, element)
    if not array_files.is_npy(body):
        return array_files.read_raw(body[1:], shape, dtype_of(element))
    array = array_files.read_npy(body[1:], parameter.dtype)
    if array.shape != shape:
        raise ArgumentError(f"{files.argument_text(body[1:])} has shape {list(array.shape)}")
    return array


def _element_type(name: str, wanted: t.Type) -> t.Type:
    """Nothing is converted, but a signless integer may be written with a sign, or the reverse."""
    if name == str(wanted):
        return wanted
    integer = _INTEGER_TYPE.fullmatch(name)
    if integer and isinstance(wanted, t.IntegerType | t.IndexType):
        signs = {integer[1], getattr(wanted, "sign", "")}
        if int(integer[2]) == wanted.width and signs != {"s", "u"}:
            return wanted
    raise ArgumentError(f"its elements must be {wanted}, not {name}")


def _elements(text: str, shape: tuple[int, ...], element: t.Type) -> Array:
    if _MISSING_ELEMENT.search(text):
        raise ArgumentError("an element is missing before a comma")
    groups = _bracketed(text)
    words, count = text.translate(_SEPARATORS).split(), math.prod(shape)
    if len(words) not in (1, count):
        raise ArgumentError(f"it has {len(words)} elements, but its shape holds {count}")
    if len(words) != 1:
        _require_agreement(groups, shape)
    if isinstance(element, t.IntegerType | t.IndexType):
        flat = np.array([_integer(word, element) for word in words], object)
        flat = flat.astype(np.uint64 if dtype_of(element) == np.uint64 else np.int64)
    else:
        flat = _floats(words, element)
    flat = flat.astype(dtype_of(element))
    return flat.reshape(shape) if len(words) == count else np.full(shape, flat[0])


def _bracketed(text: str) -> list[set[int]]:
    """For each depth, outermost first, how many elements the brackets at that depth hold."""
    groups: dict[int, set[int]] = {}
    starts: list[int] = []
    depths, count = set(), 0
    for token in _TOKEN.findall(text):
        if token == "[":
            starts.append(count)
        elif token != "]":
            depths.add(len(starts))
            count += 1
        elif starts:
            groups.setdefault(len(starts), set()).add(count - starts[-1])
            starts.pop()
        else:
            raise ArgumentError("its brackets do not match")
    if starts:
        raise ArgumentError("its brackets do not match")
    if depths - {len(groups)}:
        raise ArgumentError("its elements are not all within the same number of brackets")
    return [groups[depth] for depth in sorted(groups)]


def _require_agreement(groups: list[set[int]], shape: tuple[int, ...]) -> None:
    """Each pair of brackets holds whole trailing dimensions. Any level may be left out."""
    blocks = [math.prod(shape[axis:]) for axis in range(len(shape))]
    for sizes in groups:
        if len(sizes) > 1:
            raise ArgumentError(f"one row has {min(sizes)} elements, but another has {max(sizes)}")
        (size,) = sizes
        if size not in blocks:
            found = f"a row has {size} elements" if blocks else "they are nested too deeply"
            raise ArgumentError(
                f"its brackets do not agree with the shape {list(shape)}: {found}; "
                "correct the shape, or leave the brackets out"
            )
        blocks = blocks[blocks.index(size) + 1 :]


def _integer(word: str, element: t.Type) -> int:
    if word.lower() in ("true", "false") and t.bit_width(element) == 1:
        return int(word.lower() == "true")
    if not _INTEGER.fullmatch(word):
        raise ArgumentError(f"{_shortened(word)} is not an integer")
    value = int(word, 16 if "x" in word.lower() else 10)
    if value not in integer_range(element):
        raise ArgumentError(f"{word} does not fit {element}")
    return IntegerAttr.wrapping(value, element).value


def _floats(words: list[str], element: t.Type) -> Array:
    read: Any = complex if isinstance(element, t.ComplexType) else float
    numbers = []
    for word in words:
        try:
            numbers.append(read(word))
        except ValueError:
            raise ArgumentError(f"{_shortened(word)} is not a number") from None
    with np.errstate(all="ignore"):
        exact = np.array(numbers, read)
        result = exact.astype(dtype_of(element))
        if (overflows := np.isfinite(exact) & ~np.isfinite(result)).any():
            raise ArgumentError(f"{words[overflows.argmax()]} does not fit {element}")
    return result


def spell_type(shape: tuple[int, ...], element: t.Type) -> str:
    return "x".join(map(str, (*shape, element)))


def format_value(array: Array, element: t.Type, limit: int | None = None) -> str:
    """Text that reads back as the same value, unless it is cut after `limit` elements."""
    flat = array.reshape(-1)[:limit]
    is_integer = isinstance(element, t.IntegerType | t.IndexType)
    pieces = [str(int(x)) if is_integer else str(x).removesuffix(".0") for x in flat]
    is_cut = flat.size < array.size
    if array.size:
        for axis in reversed(range(array.ndim)):
            size, gap = array.shape[axis], " " if axis == array.ndim - 1 else ""
            groups = (gap.join(pieces[i : i + size]) for i in range(0, len(pieces), size))
            pieces = [f"[{group}]" if axis else group for group in groups]
    return f"{spell_type(array.shape, element)}={''.join(pieces)}{' ...' if is_cut else ''}"


def tolerance(element: t.Type) -> tuple[float, float] | None:
    """How far a result may be from an expected value, absolutely and relatively; None for exact."""
    if isinstance(element, t.IntegerType | t.IndexType):
        return None
    return _TOLERANCES.get(element, 1e-4), 1e-5
