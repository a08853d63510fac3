"""The inside of `dense<...>`, handed to NumPy whole rather than read token by token."""

from __future__ import annotations

import binascii
import math
import re

import numpy as np

from tilewright.errors import ParseError
from tilewright.files import PIECE
from tilewright.ir import types as t
from tilewright.ir.attributes import DenseElements, IntegerAttr, can_be_dense
from tilewright.ir.dtypes import Array, dtype_of, rounded
from tilewright.text.blobs import Blobs

LITERAL = re.compile(r'\s*"[^"\n]*"\s*|(?:[^<>/":%]++|//[^\n]*)*+')
"""Matches up to the closing `>`."""

_COMMENT = re.compile(r"//[^\n]*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[](),"))
_DECIMAL = r"\s*+-?[0-9]++\.[0-9]*+(?:[eE][-+]?[0-9]++)?+\s*+(?![^,])"
_DECIMALS = re.compile(rf"{_DECIMAL}(?:,{_DECIMAL})*+", re.ASCII)
_SHORT_INTEGER = r"\s*+-?[0-9]{1,18}+\s*+"
_SHORT_INTEGERS = re.compile(rf"{_SHORT_INTEGER}(?:,{_SHORT_INTEGER})*+", re.ASCII)
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,40}|[0-9]{1,40})")
_NO_BRACKETS = str.maketrans("[]()", "    ")


def parse_dense(literal: str, type: t.ShapedType, blobs: Blobs) -> DenseElements:
    """Raises a ParseError without a place."""
    shape = type.static_shape
    if shape is None:
        raise ParseError("elements literal type must have static shape")
    dtype = dtype_of(type.element)
    if not can_be_dense(type):
        raise ParseError(f"a constant of type {type} is too large")
    literal = literal.strip()
    if literal.startswith('"'):
        return DenseElements(type, _from_bytes(hex_bytes(literal, blobs), type.element, shape))
    if "/" in literal:
        literal = _COMMENT.sub("", literal).strip()
    is_splat = bool(literal) and not literal.startswith("[")
    _check_structure(literal, () if is_splat else shape, isinstance(type.element, t.ComplexType))
    items = literal.translate(_NO_BRACKETS)
    if not is_splat and 0 in shape:
        if items.replace(",", "").strip():
            raise ParseError(f"expected no elements for type {type}")
        return DenseElements(type, np.zeros(shape, dtype))
    if isinstance(type.element, t.ComplexType):
        data = _numbers(items, type.element.element).view(dtype)
    else:
        data = _numbers(items, type.element)
    return DenseElements(type, data.reshape(() if is_splat else shape))


def hex_bytes(string: str, blobs: Blobs) -> Array:
    """The bytes of a quoted `"0x..."`."""
    if blobs and string in blobs:
        return blobs[string]
    try:
        if string.startswith('"0x'):
            return np.frombuffer(binascii.unhexlify(string[3:-1]), np.uint8)
    except ValueError:
        pass
    raise ParseError("expected string containing hex digits starting with `0x`")


def _check_structure(literal: str, shape: tuple[int, ...], is_complex: bool) -> None:
    """Compares the brackets and commas with those that the shape must have."""
    found = literal.encode("utf-8", "replace").translate(None, _NOT_STRUCTURE)
    if not literal and 0 in shape:
        return
    expected = b"(,)" if is_complex else b""
    for size in reversed(shape):
        if size * (len(expected) + 1) > len(found) + 1:
            size = len(found) + 1  # already too long to match, and may be too long to build
            expected = b""
        expected = b"[" + b",".join([expected] * size) + b"]"
    if found != expected:
        raise ParseError(f"the shape of the elements literal does not match type {list(shape)}")


def _from_bytes(data: Array, element: t.Type, shape: tuple[int, ...]) -> Array:
    count, dtype = math.prod(shape), dtype_of(element)
    size = -(-t.bit_width(element) // 8)
    if element == t.I1 and data.size == -(-count // 8):
        return np.unpackbits(data, count=count, bitorder="little").view(dtype).reshape(shape)
    if data.size not in (size, size * count):
        raise ParseError(f"elements hex data size is invalid for {count} elements of {element}")
    shape = shape if data.size == size * count else ()
    if isinstance(element, t.IntegerType) and element.width != 8 * dtype.itemsize:
        rows, values = data.reshape(-1, size), np.empty(data.size // size, dtype)
        for start in range(0, len(rows), PIECE):
            wide = np.zeros((len(part := rows[start : start + PIECE]), 8), np.uint8)
            wide[:, :size] = part
            values[start : start + PIECE] = _narrow(wide.view(np.int64)[:, 0], element)
        return values.reshape(shape)
    return data.view(dtype).reshape(shape)


def _narrow(values: Array, type: t.Type) -> Array:
    """The low bits of 64-bit integers, in the dtype of `type`."""
    spare = 64 - t.bit_width(type)
    if isinstance(type, t.IntegerType) and type.sign == "u":
        values = values.view(np.uint64)
    narrow: Array = (values << spare >> spare).astype(dtype_of(type))
    return narrow


def integer_range(type: t.Type) -> range:
    """The literals that a type takes. A signless one takes both readings, so `255 : i8` is -1."""
    width = t.bit_width(type)
    sign = type.sign if isinstance(type, t.IntegerType) else "s"
    half = 1 << width >> 1
    return range(0 if sign == "u" else -half, half if sign == "s" else 1 << width)


def _numbers(text: str, type: t.Type) -> Array:
    """From items between commas."""
    if isinstance(type, t.FloatType):
        return _floats(text, type)
    allowed = integer_range(type)
    if _SHORT_INTEGERS.fullmatch(text):
        values = np.fromstring(text, np.int64, sep=",")
        if int(values.min()) in allowed and int(values.max()) in allowed:
            return _narrow(values, type)
    items = [_one_integer(item.strip(), type, allowed) for item in text.split(",")]
    return _narrow(np.array(items, np.int64), type)


def _floats(text: str, type: t.FloatType) -> Array:
    """Each run of decimals goes to NumPy whole. Between the runs are bit patterns."""
    runs, start = [], 0
    while start <= len(text):
        run = _DECIMALS.match(text, start)
        if run:
            end = run.end()
            runs.append(rounded(np.fromstring(run[0], np.float64, sep=","), type))
        else:
            end = comma if (comma := text.find(",", start)) >= 0 else len(text)
            bits, dtype = _bit_pattern(text[start:end].strip(), type), dtype_of(type)
            runs.append(np.array([bits], f"u{dtype.itemsize}").view(dtype))
        start = end + 1
    return np.concatenate(runs)


def _bit_pattern(item: str, type: t.FloatType) -> int:
    if item.startswith("0x") and _INTEGER.fullmatch(item):
        if int(item, 16) >> type.width:
            raise ParseError("hexadecimal float constant out of range for type")
        return int(item, 16)
    if _INTEGER.fullmatch(item):
        raise ParseError(f"expected floating-point elements, but parsed integer: write {item}.0")
    raise ParseError(f"expected a floating-point element, but found '{item[:40]}'")


def _one_integer(item: str, type: t.Type, allowed: range) -> int:
    if item in ("true", "false") and t.bit_width(type) == 1:
        return int(item == "true")
    if not _INTEGER.fullmatch(item):
        raise ParseError(f"expected an element of type {type}, but found '{item[:40]}'")
    value = int(item, 16 if "x" in item else 10)
    if value not in allowed:
        raise ParseError(f"integer constant {item} out of range for type {type}")
    return IntegerAttr.wrapping(value, t.I64).value
