"""Runs many elementwise ops in one compiled function, on vectors or one element at a time."""

import platform
import re

import numpy as np
from support.stages import to_llvm

import tilewright
from tilewright.backends.cpu.chips import named_chip
from tilewright.dialects import parse
from tilewright.ir.dtypes import as_bits
from tilewright.llvm import machine

# x86-64 has neither fused multiply-adds nor f16 conversions.
CHIPS = [None, "x86-64"] if platform.machine() == "x86_64" else [None]


def program(inputs, ops, scalar=False):
    """`@f` takes an array for each name in `inputs`, and gives one for each op.

    Both arguments are dictionaries whose values are types. Of an op with several lines, the last
    gives the result.
    """
    types = list(ops.values())
    arguments = ", ".join(f"%{name}s: tensor<?x{type}>" for name, type in inputs.items())
    results = ", ".join(f"tensor<?x{type}>" for type in types)
    first, body = next(iter(inputs)), []
    for i, op in enumerate(ops):
        *preparation, last = op.split("\n")
        body += [*preparation, f"%y{i} = {last}"]

    def each(pattern, separator=", "):
        return separator.join(pattern.format(i=i, type=type) for i, type in enumerate(types))

    if scalar:
        loop = [
            f"scf.for %i = %zero to %size step %one iter_args({each('%o{i} = %e{i}')})",
            f"-> ({results}) {{",
            *(f"%{n} = tensor.extract %{n}s[%i] : tensor<?x{t}>" for n, t in inputs.items()),
            *body,
            each("%n{i} = tensor.insert %y{i} into %o{i}[%i] : tensor<?x{type}>", "\n"),
            f"scf.yield {each('%n{i}')} : {results} }}",
        ]
    else:
        maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(inputs) + len(ops)))
        loop = [
            f'linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}',
            f"ins({', '.join(f'%{name}s' for name in inputs)}",
            f": {', '.join(f'tensor<?x{type}>' for type in inputs.values())})",
            f"outs({each('%e{i}')} : {results}) {{",
            f"^bb0({', '.join(f'%{n}: {t}' for n, t in inputs.items())}, {each('%o{i}: {type}')}):",
            *body,
            f"linalg.yield {each('%y{i}')} : {each('{type}')} }} -> ({results})",
        ]
    lines = [
        f"func.func @f({arguments}) -> ({results}) {{",
        "%zero = arith.constant 0 : index",
        "%one = arith.constant 1 : index",
        f"%size = tensor.dim %{first}s, %zero : tensor<?x{inputs[first]}>",
        each("%e{i} = tensor.empty(%size) : tensor<?x{type}>", "\n"),
        f"{each('%r{i}')} =",
        *loop,
        f"return {each('%r{i}')} : {results} }}",
    ]
    return "\n".join(lines)


def run(inputs, ops, *arrays, scalar=False, **options):
    """Each op's result, under its text."""
    results = tilewright.compile(program(inputs, ops, scalar), **options)["f"](*arrays)
    return dict(zip(ops, results if len(ops) > 1 else [results]))


def assembly(text, chip):
    chip = named_chip(chip)
    return machine.assembly(to_llvm(parse(text), "f", chip)[0], chip.machine)


def library_calls(text, chip):
    """What the x86 code calls, other than itself and our runtime."""
    names = re.findall(r"(\w+)@(?:PLT|GOTPCREL)", assembly(text, chip))
    return {name for name in names if not name.startswith("tw_")}


def combinations(*arrays):
    """Every choice of one element from each array."""
    return [grid.ravel() for grid in np.meshgrid(*arrays, indexing="ij")]


def assert_same(actual, expected, what, *inputs):
    """Bit for bit, but any NaN will do for a NaN."""
    assert actual.dtype == expected.dtype, what
    with np.errstate(all="ignore"):
        differs = (as_bits(actual) != as_bits(expected)) & ~(np.isnan(actual) & np.isnan(expected))
    at = differs.argmax()
    assert not differs[at], f"{what} of {[x[at] for x in inputs]}: {actual[at]}, not {expected[at]}"


def ulps(actual, exact):
    """The error against wider values. A wrong NaN, infinity, zero or sign counts as infinite."""
    limits = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        nearest = exact.astype(actual.dtype)
        exponent = np.maximum(np.frexp(exact)[1] - 1, limits.minexp)
        error = abs(actual - exact) / np.ldexp(exact.dtype.type(1), exponent - limits.nmant)
    is_same = np.where(np.isnan(exact), np.isnan(actual), as_bits(actual) == as_bits(nearest))
    is_ordinary = np.isfinite(nearest) & (exact != 0) & ~np.isnan(actual)
    is_ordinary &= np.signbit(actual) == np.signbit(exact)
    return np.where(is_ordinary, error, np.where(is_same, 0, np.inf))
