"""The functions of mlir-runner's libraries, against mlir-runner itself."""

import os
import random
import subprocess
import sys
import time
from functools import cache

import numpy as np
import pytest
from support.printed import literal, on_target, run_mlir_runner, shaped, without_addresses

import tilewright

TARGETS = ("interpreter", "cpu", "cuda-emulator")
ELEMENTS = {
    **{name.upper(): name for name in ("i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64")},
    "Ind": "index",
    "C32": "complex<f32>",
    "C64": "complex<f64>",
}


class Calls:
    """A @main that calls library functions."""

    def __init__(self):
        self.top, self.lines = {}, []

    def value(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def array(self, elements, shape, element):
        name, type = f"@g{len(self.top)}", shaped("memref", shape, element)
        self.top[name] = f'memref.global "private" constant {name} : {type} = dense<{elements}>'
        return self.value(f"memref.get_global {name} : {type}"), type

    def cast(self, array, type):
        return self.value(f"memref.cast {array[0]} : {array[1]} to {type}"), type

    def call(self, name, *arguments, result="()", wrapped=True):
        values, types = (", ".join(each[i] for each in arguments) for i in (0, 1))
        mark = "attributes {llvm.emit_c_interface}" if wrapped else ""
        self.top[name] = f"func.func private @{name}({types}) -> {result} {mark}"
        call = f"call @{name}({values}) : ({types}) -> {result}"
        return self.lines.append(call) if result == "()" else self.value(call)

    def text(self):
        return "\n".join([*self.top.values(), "func.func @main() {", *self.lines, "return\n}"])


def _every_element(p):
    for suffix, element in ELEMENTS.items():
        if suffix[0] == "C":
            elements = "[(1.5, -2.0), (0.0, 1.0e10), (3.0, 0.1)]"
        elif "f" in element:
            elements = "[0.1, -12345.678, 1.0e-5]"
        else:
            elements = "[65, 48, 126]" if suffix == "I8" else "[7, -1, 32767]"
        array = p.array(elements, [3], element)
        unranked = p.cast(array, f"memref<*x{element}>")
        p.call(f"printMemref{suffix}", unranked, wrapped=suffix not in ("I32", "F32", "C64"))
        if not suffix.endswith("16"):
            p.call(f"printMemrefShape{suffix}", unranked)
            p.call(f"printMemref1d{suffix}", p.cast(array, f"memref<?x{element}>"))
    special = p.array("[0x7FC00000, 0xFFC00000, 0xFF800000, 0x80000000]", [4], "f32")
    p.call("printMemrefF32", p.cast(special, "memref<*xf32>"), wrapped=False)


def _every_rank(p):
    rng = random.Random(0)
    for rank in (0, 1, 2, 2, 3, 3, 4, 5):
        shape = [rng.randint(1, 5 if rank < 4 else 3) for _ in range(rank)]
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        whole = p.array(literal(values, "f32"), shape, "f32")
        steps = [rng.randint(1, 2) for _ in shape]
        starts = [rng.randrange(n) // 2 for n in shape]
        sizes = [len(range(*each)) for each in zip(starts, shape, steps)]
        dense = [stride // values.itemsize for stride in values.strides]
        layout = f"{[a * b for a, b in zip(dense, steps)]}, offset: {int(np.dot(dense, starts))}"
        type = shaped("memref", sizes, f"f32, strided<{layout}>")
        part = p.value(f"memref.subview {whole[0]}{starts}{sizes}{steps} : {whole[1]} to {type}")
        p.call("printMemrefF32", p.cast((part, type), "memref<*xf32>"), wrapped=False)
        p.lines.append('vector.print str "between\\n"')
        if rank < 5:
            open = p.cast(whole, shaped("memref", "?" * rank, "f32")) if rank else whole
            p.call(f"printMemref{rank}dF32", open)


def _scalars(p):
    p.call("printOpen", wrapped=False)
    for name, constant in (("I64", "-3"), ("U64", "-3"), ("F32", "0.1"), ("F64", "1.0e100")):
        type = name.lower().replace("u", "i")
        p.call(
            f"print{name}", (p.value(f"arith.constant {constant} : {type}"), type), wrapped=False
        )
        p.call("printComma", wrapped=False)
    p.call("printClose", wrapped=False)
    p.call("printNewline", wrapped=False)
    p.call("printFlops", (p.value("arith.constant 2.5e9 : f64"), "f64"), wrapped=False)


def _comparisons(p):
    for suffix, actual, expected in (
        ("F32", "[1.0, 2.000001, 3.0001, 0x7F800000]", "[1.0, 2.0, 3.0, 0x7F800000]"),
        ("F64", "[1.0, 2.000001, 0.0, 4.0]", "[1.0, 2.0, -0.0, 4.0]"),
        ("F16", "[1.0, 2.0, 0.0, 0x7E00]", "[1.0, 2.5, -0.0, 0x7E00]"),
        ("C32", "(1.0, 2.0)", "(1.0, 2.0)"),
        ("I32", "1", "2"),
        ("Ind", "1", "1"),
    ):
        element, size, arrays = ELEMENTS[suffix], 4 if "[" in actual else 12, []
        for elements in (actual, expected):
            size += suffix == "Ind"
            source = p.array(elements, [size], element)
            copy = p.value(f"memref.alloc() : {source[1]}")  # the library cannot compare globals
            p.lines.append(f"memref.copy {source[0]}, {copy} : {source[1]} to {source[1]}")
            arrays.append(p.cast((copy, source[1]), f"memref<*x{element}>"))
        p.lines.append(
            f"vector.print {p.call(f'verifyMemRef{suffix}', *arrays, result='i64')} : i64"
        )


@cache
def _program(parts):
    p = Calls()
    for part in parts:
        part(p)
    done = run_mlir_runner(p.text())
    return p.text(), list(map(without_addresses, (done.stdout, done.stderr)))


# Two programs, since mlir-opt lowers `vector.print` to its own declaration of @printI64.
@pytest.mark.parametrize("parts", [(_every_element, _scalars), (_every_rank, _comparisons)])
@pytest.mark.parametrize("target", TARGETS)
def test_the_text_is_mlir_runners(target, parts, capsys):
    text, expected = _program(parts)
    tilewright.compile(text, target=target)["main"]()
    assert list(map(without_addresses, capsys.readouterr())) == expected


PRINT = """func.func private @_mlir_ciface_printMemrefI32(tensor<*xi32>)
func.func @f(%t: tensor<?x?xi32>) {
  %u = tensor.cast %t : tensor<?x?xi32> to tensor<*xi32>
  call @_mlir_ciface_printMemrefI32(%u) : (tensor<*xi32>) -> ()
  return
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_tensors_are_row_major_and_empty_ones_show_no_element(target, capsys):
    """For those, mlir-runner reads an element that is not there."""
    function = tilewright.compile(PRINT, target=target)["f"]
    for shape, data in (
        ([2, 2], "[[1,   1], \n [1,   1]]"),
        ([0, 3], "[]"),
        ([2, 0], "[[], \n []]"),
    ):
        function(np.ones(shape, np.int32))
        expected = f"rank = 2 offset = 0 sizes = {shape} strides = {[shape[1], 1]} data = \n{data}"
        assert without_addresses(capsys.readouterr().out) == f"Unranked Memref {expected}\n"


@pytest.mark.parametrize("target", TARGETS)
def test_the_clocks_give_the_time_of_the_call(target):
    function = tilewright.compile(
        """func.func private @rtclock() -> f64
        func.func private @nanoTime() -> i64 attributes {llvm.emit_c_interface}
        func.func @f() -> (f64, i64, f64) {
          %a = call @rtclock() : () -> f64
          %b = call @nanoTime() : () -> i64
          %c = call @rtclock() : () -> f64
          return %a, %b, %c : f64, i64, f64
        }""",
        target=target,
    )["f"]
    before, (a, b, c), after = time.time(), function(), time.time()
    assert before <= a < c <= after
    assert a - 1e-6 <= b / 1e9 <= c + 1e-6


def test_the_host_and_kernels_print_in_order(capsys):
    text = """func.func private @printMemrefI32(memref<*xi32>)
    func.func @main() {
      %one = arith.constant 1 : index
      %x = arith.constant 5 : i32
      %m = memref.alloc() : memref<i32>
      %u = memref.cast %m : memref<i32> to memref<*xi32>
      gpu.host_register %u : memref<*xi32>
      vector.print %x : i32
      gpu.launch blocks(%a, %b, %c) in (%d = %one, %e = %one, %f = %one)
                 threads(%g, %h, %i) in (%j = %one, %k = %one, %l = %one) {
        memref.store %x, %m[] : memref<i32>
        gpu.printf "kernel\\n"
        gpu.terminator
      }
      call @printMemrefI32(%u) : (memref<*xi32>) -> ()
      return
    }"""
    lines = on_target(text, "cuda-emulator", capsys).splitlines()
    assert [*lines[:2], *lines[3:]] == ["5", "kernel", "[5]"]


@pytest.mark.parametrize("target", TARGETS[:2])
def test_a_program_keeps_its_own_function(target, capsys):
    text = """func.func private @printNewline() attributes {no_inline} {
      vector.print str "mine"
      return
    }
    func.func @main() {
      call @printNewline() : () -> ()
      return
    }"""
    assert on_target(text, target, capsys) == "mine"


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(
    ("name", "message", "line"),
    [("printMemrefF32", "but mlir-runner's is", 1), ("printMemrefI33", "has no body", 4)],
)
def test_another_type_or_name_is_an_error(target, name, message, line):
    text = PRINT.replace("_mlir_ciface_printMemrefI32", name)
    with pytest.raises(tilewright.Error, match=message) as raised:
        tilewright.compile(text, target=target)["f"](np.ones((1, 1), np.int32))
    assert raised.value.place.line == line


def test_bytes_go_out_as_they_are():
    script = "from tilewright.runtime.printing import write; write('a'); write('\\udcff')"
    strict = {**os.environ, "PYTHONIOENCODING": "utf-8:strict"}
    assert subprocess.check_output([sys.executable, "-c", script], env=strict) == b"a\xff"
