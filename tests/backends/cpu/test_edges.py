"""The last, partial vector of an array: every pair of element types, at every size around it.

By default each template gets all dynamic sizes and a sample of the static ones, each of which is a
compilation. `TILEWRIGHT_TEST_SWEEP=1` takes them all.
"""

import random
import re

import numpy as np
import pytest
from support.chips import TEMPLATES, compiled
from support.guarded import call_guarded
from support.programs import affine_maps, dtype, tensor
from support.stages import to_llvm
from support.sweeps import IS_FULL

from tilewright.backends.cpu.chips import named_chip
from tilewright.dialects import parse
from tilewright.llvm import machine

ELEMENTS = ["i1", "i4", "i8", "i16", "i32", "i64", "f8E4M3FN", "f16", "bf16", "f32", "f64"]
ACCESSES = ["dense", "gathered", "strided"]
CANARY = 0xA5


def bits(element):
    return int(re.search(r"\d+", element)[0])


def width(element):
    return dtype(element).itemsize


def targets(source, widest):
    """A kernel's widest type sets its lanes, so each pair meets in the kernel of its wider type."""
    return [each for each in ELEMENTS if max(width(source), width(each)) == widest]


KERNELS = [(source, n) for source in ELEMENTS for n in (1, 2, 4, 8) if n >= width(source)]


def cast(name, value, source, target):
    widens, kinds = bits(source) < bits(target), ("f" in source, "f" in target)
    if source == target:
        return f"{name} = arith.bitcast {value} : {source} to {target}"
    if all(kinds) and bits(source) == bits(target):
        return f"{cast(name + 'w', value, source, 'f32')} {cast(name, name + 'w', 'f32', target)}"
    op = {
        (True, True): "extf" if widens else "truncf",
        (True, False): "fptoui",
        (False, True): "uitofp",
        (False, False): "extui" if widens else "trunci",
    }[kinds]
    return f"{name} = arith.{op} {value} : {source} to {target}"


def program(source, results, size, access):
    """`@f(x, order, *outputs)` casts `x[i]`, `x[order[i]]` or `x[2 * i]` to each result's type.

    The strided one writes every third element of its outputs.
    """
    reads, writes = ("2 * i", "3 * i") if access == "strided" else ("i", "i")
    x_size, y_size = (size and span(size, step) for step in steps(access))
    x, order = tensor([x_size], source), tensor([size], "i8")
    types = ", ".join(tensor([y_size], each) for each in results)
    body, numbers = [], range(len(results))
    if access == "gathered":
        body += ["%at = arith.index_castui %n : i8 to index", f"%y = tensor.extract %x[%at] : {x}"]
    value = "%y" if access == "gathered" else "%v"
    body += [cast(f"%c{n}", value, source, each) for n, each in enumerate(results)]
    outputs = ", ".join(f"%o{n}: {tensor([y_size], each)}" for n, each in enumerate(results))
    olds = ", ".join(f"%old{n}: {each}" for n, each in enumerate(results))
    return f"""func.func @f(%x: {x}, %order: {order}, {outputs}) -> ({types}) {{
      %r:{len(results)} = linalg.generic {{iterator_types = ["parallel"],
          indexing_maps = [{affine_maps("i", reads, "i", *[writes] * len(results))}]}}
          ins(%x, %order : {x}, {order}) outs({", ".join(f"%o{n}" for n in numbers)} : {types}) {{
      ^bb0(%v: {source}, %n: i8, {olds}):
        {" ".join(body)}
        linalg.yield {", ".join(f"%c{n}" for n in numbers)} : {", ".join(results)}
      }} -> ({types})
      return {", ".join(f"%r#{n}" for n in numbers)} : {types}
    }}"""


def steps(access):
    return (2, 3) if access == "strided" else (1, 1)


def span(size, step):
    return (size - 1) * step + 1


def converted(values, source, target):
    """Whole numbers from 0 to 7. A float becomes at most 1 as an i1; an integer keeps a bit."""
    if target == "i1":
        values = np.minimum(values, 1) if "f" in source else values % 2
    return values.astype(np.float32).astype(dtype(target))


def check(function, source, results, size, access):
    rng, (reads, writes) = np.random.default_rng(size), steps(access)
    values = rng.integers(0, 2 if source == "i1" else 8, span(size, reads))
    order = rng.permutation(size)
    read = values[order] if access == "gathered" else values[::reads]
    olds = [np.zeros(span(size, writes), dtype(each)) for each in results]
    expected = tuple(old.copy() for old in olds)
    for array, each in zip(expected, results):
        array[::writes] = converted(read, source, each)
    arguments = [values.astype(np.float32).astype(dtype(source)), order.astype(np.uint8), *olds]

    rooms = [np.full(array.nbytes + 128, CANARY, np.uint8) for array in expected]
    function(*arguments, out=tuple(r[64:-64].view(a.dtype) for r, a in zip(rooms, expected)))
    for room, array, each in zip(rooms, expected, results):
        margin = bytes([CANARY]) * 64
        assert room.tobytes() == margin + array.tobytes() + margin, f"{size} {access} to {each}"
    for found in call_guarded(function, arguments, expected):
        found = found if isinstance(found, tuple) else (found,)
        assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize(("source", "widest"), KERNELS)
def test_a_cast_writes_its_result_and_nothing_else(source, widest, template):
    results, lanes = targets(source, widest), TEMPLATES[template].vector_bytes // widest
    r, sizes = random.Random(f"{source} {widest} {template}"), range(1, 2 * lanes + 2)
    cases = [(access, size) for access in ACCESSES for size in (None, *sizes)]
    if not IS_FULL:
        cases = [r.choice([(r.choice(ACCESSES), None), r.choice(cases)])]
        cases += [("dense", lanes + 1)] * (template == "AVX-512")
    for access, size in cases:
        function = compiled(program(source, results, size, access), chip=template)
        for each in [size] if size else sizes:
            check(function, source, results, each, access)


STORE = re.compile(r"^\s+(\w+)\s+(?:\$\d+, )?%(\w+), (\d*)\(%(?!r[sb]p)\w+\)$", re.MULTILINE)


def stored_bytes(instruction, register):
    letters, vector = dict(zip("bwdlq", (1, 2, 4, 4, 8))), {"x": 16, "y": 32, "z": 64}
    if narrowing := re.fullmatch("vpmov(.)(.)", instruction):
        return vector[register[0]] * letters[narrowing[2]] // letters[narrowing[1]]
    scalar = re.fullmatch("(?:v?mov|vpextr)(.)|vmovss|vextractps", instruction)
    return letters[scalar[1] or "d"] if scalar else vector[register[0]]


@pytest.mark.parametrize(
    ("wide", "narrow"), [(64, 32), (64, 16), (64, 8), (32, 16), (32, 8), (16, 8)]
)
def test_avx512_code_stores_one_last_lane_at_its_narrow_width(wide, narrow):
    """From the assembly, so that a machine without AVX-512 checks it too."""
    size = 512 // wide + 1
    a, b = tensor([size], f"i{wide}"), tensor([size], f"i{narrow}")
    text = f"func.func @f(%x: {a}) -> {b} {{ %r = arith.trunci %x : {a} to {b} return %r : {b} }}"
    chip = named_chip("skylake-avx512")
    code = to_llvm(parse(text), "f", chip)[0].removeprefix(machine.TUNED)  # for all optimisations
    functions = machine.assembly(code, chip.machine).split(".Lfunc_end")
    (kernel,) = (each for each in functions if "vpmov" in each)
    ends = [int(at or 0) + stored_bytes(*store) for *store, at in STORE.findall(kernel)]
    assert max(ends) == size * narrow // 8
