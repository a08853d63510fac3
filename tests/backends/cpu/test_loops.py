"""Random linalg.generic ops, compiled and interpreted."""

import random

import numpy as np
import pytest
from support.guarded import call_guarded
from support.programs import (
    affine_maps,
    assert_same,
    both_targets,
    dtype,
    random_array,
    relative_error,
    tensor,
)
from support.sweeps import sampled
from support.twice import seeds

import tilewright
from tilewright.backends.function import profile

FLOAT_OPS = ["addf", "subf", "mulf", "maximumf", "minimumf", "maxnumf"]
INTEGER_OPS = ["addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"]


def random_index(r, loops, bounds, plain):
    """An index expression, and the size of an axis that it fits in."""
    a, b = r.choice(loops), r.choice(loops)
    last = {loop: max(bound - 1, 0) for loop, bound in bounds.items()}
    options = [
        (f"{a} + {b}", last[a] + last[b] + 1),
        (f"{a} * 2 + 1", 2 * last[a] + 2),
        (f"{last[a]} - {a}", last[a] + 1),
        (f"{a} floordiv 3", last[a] // 3 + 1),
        (f"({a} + {b}) mod 4", 4),
        ("1", 2),
    ]
    index, size = r.choice(options)
    return (a, bounds[a]) if r.random() < plain else (f"{index}", size)


def random_generic(seed):
    r = random.Random(seed)
    loops = list("ijkl"[: r.choice([1, 2, 2, 3, 3, 4])])
    bounds = {x: r.choice([1, 2, 3, 5] if len(loops) > 2 else [1, 3, 8, 19, 40]) for x in loops}
    bounds[r.choice(loops)] = r.choice([0, 7, 16, 33, 67, 130])
    element = r.choice(["f32", "f32", "f64", "i32", "i8", "i64", "i16"])
    names = FLOAT_OPS if element[0] == "f" else INTEGER_OPS

    def some_loops(least):
        return [(x, bounds[x]) for x in r.sample(loops, r.randint(least, len(loops)))]

    def any_indices(plain):
        return [random_index(r, loops, bounds, plain) for _ in range(r.randint(0, 3))]

    inputs = [some_loops(len(loops)), *(any_indices(0.75) for _ in range(r.randint(0, 2)))]
    outputs = [
        any_indices(0.5) if r.random() < 0.15 else some_loops(0) for _ in range(r.choice([1, 1, 2]))
    ]
    operands, values, lines = inputs + outputs, [f"%x{i}" for i in range(len(inputs))], []
    if r.random() < 0.3:
        lines += [f"%at = linalg.index {r.randrange(len(loops))} : index"]
        if element[0] == "f":
            lines += ["%whole = arith.index_cast %at : index to i32"]
            lines += [f"%index = arith.sitofp %whole : i32 to {element}"]
        else:
            lines += [f"%index = arith.index_cast %at : index to {element}"]
        values.append("%index")
    for n in range(r.randint(0, 3)):
        lines += [f"%t{n} = arith.{r.choice(names)} {r.choice(values)}, {values[-1]} : {element}"]
        values.append(f"%t{n}")
    for n in range(len(outputs)):
        pair = [f"%x{len(inputs) + n}" if r.random() < 0.85 else values[0], values[-1]]
        r.shuffle(pair)
        name = r.choice([name for name in names if name != "mulf"] + names[:1] * 3)
        lines += [f"%y{n} = arith.{name} {', '.join(pair)} : {element}"]

    shapes = [[size for _, size in operand] for operand in operands]
    types = [tensor([None if r.random() < 0.5 else n for n in shape], element) for shape in shapes]
    arguments, count = [f"%a{i}" for i in range(len(operands))], len(inputs)
    starts, setup = list(arguments[count:]), ""
    if r.random() < 0.5:
        setup = f"""%c = arith.constant {"2.0" if element[0] == "f" else "2"} : {element}
          %filled = linalg.fill ins(%c : {element})
              outs({starts[0]} : {types[count]}) -> {types[count]}"""
        starts[0] = "%filled"
    maps = affine_maps(loops, *(", ".join(index for index, _ in operand) for operand in operands))
    apart = [all(any(index == x for index, _ in output) for output in outputs) for x in loops]
    kinds = ", ".join('"parallel"' if free else '"reduction"' for free in apart)
    results, body = ", ".join(types[count:]), "\n".join(lines)
    text = f"""
    func.func @f({", ".join(f"{a}: {t}" for a, t in zip(arguments, types))}) -> ({results}) {{
      {setup}
      %r:{len(outputs)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins({", ".join(arguments[:count])} : {", ".join(types[:count])})
          outs({", ".join(starts)} : {results}) {{
        ^bb0({", ".join(f"%x{i}: {element}" for i in range(len(operands)))}):
          {body}
          linalg.yield {", ".join(f"%y{n}" for n in range(len(outputs)))}
              : {", ".join([element] * len(outputs))}
      }} -> ({results})
      return {", ".join(f"%r#{n}" for n in range(len(outputs)))} : {results}
    }}"""
    return text, [random_array(np.random.default_rng(seed), shape, element) for shape in shapes]


def outcome(function, arrays):
    try:
        return function(*arrays)
    except tilewright.Error as error:
        return error


@pytest.mark.parametrize("seed", seeds(sampled(75, 150)))
def test_a_random_generic_agrees_with_the_interpreter(seed):
    text, arrays = random_generic(seed)
    try:
        ours, reference = both_targets(text)
    except tilewright.Error as error:  # an index such as `i + 0 * j` can simplify to a plain loop
        assert "has size" in error.message
        return
    expected, actual = outcome(reference, arrays), outcome(ours, arrays)
    if isinstance(expected, tilewright.Error):
        assert isinstance(actual, tilewright.Error) and actual.place == expected.place
    else:
        assert_same(actual, expected, 2e-4)


ROWS = f"""
func.func @f(%x: tensor<?x?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {{
  %r = linalg.generic {{indexing_maps = [{affine_maps("ij", "i, j", "KEPT")}],
                        iterator_types = ["parallel", "parallel"]}}
      ins(%x : tensor<?x?xf32>) outs(%y : tensor<?xf32>) {{
    ^bb0(%in: f32, %sum: f32):
      %s = arith.addf %in, %sum : f32
      linalg.yield %s : f32
  }} -> tensor<?xf32>
  return %r : tensor<?xf32>
}}"""


@pytest.mark.parametrize(("kept", "axis", "how"), [("i", 1, "reduced d1"), ("j", 0, "parallel d1")])
def test_large_sums_run_along_memory_on_many_threads_though_mislabelled(kept, axis, how):
    function = tilewright.compile(ROWS.replace("KEPT", kept), threads=4)["f"]
    for shape in [(1500, 1031), (3, 300_001), (200_003, 5)]:
        x = random_array(np.random.default_rng(1), shape) + 1
        y = np.ones(shape[1 - axis], np.float32)
        assert relative_error(function(x, y), x.sum(axis, dtype=float) + 1) < 1e-4
    assert how in profile(function, [x, y])[-1].plan


def test_a_gather_in_the_body_is_vectorised_and_checked():
    function = tilewright.compile(f"""
    func.func @f(%table: tensor<?xf32>, %at: tensor<?xi32>, %y: tensor<?xf32>) -> tensor<?xf32> {{
      %r = linalg.generic {{indexing_maps = [{affine_maps("i", "i", "i")}],
                            iterator_types = ["parallel"]}}
          ins(%at : tensor<?xi32>) outs(%y : tensor<?xf32>) {{
        ^bb0(%raw: i32, %unused: f32):
          %one = arith.constant 1 : i32
          %moved = arith.subi %raw, %one : i32
          %i = arith.index_cast %moved : i32 to index
          %found = tensor.extract %table[%i] : tensor<?xf32>
          linalg.yield %found : f32
      }} -> tensor<?xf32>
      return %r : tensor<?xf32>
    }}""")["f"]
    table, y = np.arange(10, dtype=np.float32), np.zeros(300_001, np.float32)
    at = np.random.default_rng(2).integers(1, 11, y.size, np.int32)
    np.testing.assert_array_equal(function(table, at, y), at - 1)
    assert "lanes" in profile(function, [table, at, y])[-1].plan
    at[250_000] = 12
    with pytest.raises(tilewright.Error, match=r":10:20: error: index 11 is out of bounds"):
        function(table, at, y)


def test_argmax_keeps_the_first_of_equal_maxima():
    function = tilewright.compile(f"""
    func.func @f(%x: tensor<?x?xf32>, %m: tensor<?xf32>, %p: tensor<?xindex>) -> tensor<?xindex> {{
      %r:2 = linalg.generic {{indexing_maps = [{affine_maps("ij", "i, j", "i", "i")}],
                              iterator_types = ["parallel", "reduction"]}}
          ins(%x : tensor<?x?xf32>) outs(%m, %p : tensor<?xf32>, tensor<?xindex>) {{
        ^bb0(%in: f32, %peak: f32, %place: index):
          %j = linalg.index 1 : index
          %wins = arith.cmpf ogt, %in, %peak : f32
          %new = arith.maximumf %in, %peak : f32
          %where = scf.if %wins -> index {{ scf.yield %j : index }}
              else {{ scf.yield %place : index }}
          linalg.yield %new, %where : f32, index
      }} -> (tensor<?xf32>, tensor<?xindex>)
      return %r#1 : tensor<?xindex>
    }}""")["f"]
    x = np.round(random_array(np.random.default_rng(3), (37, 101)))
    found = function(x, np.full(37, -np.inf, np.float32), np.zeros(37, np.int64))
    np.testing.assert_array_equal(found, x.argmax(1))


def test_a_static_size_of_zero_beside_a_dynamic_one():
    type = "tensor<?x0xf32>"
    function = tilewright.compile(f"""func.func @f(%x: {type}) -> {type} {{
      %r = math.exp %x : {type}
      %t = arith.addf %r, %x : {type}
      return %t : {type}
    }}""")["f"]
    assert function(np.zeros((3, 0), np.float32)).shape == (3, 0)


def test_a_maximum_over_a_format_without_infinities():
    row, one = "tensor<?xf8E4M3FN>", "tensor<f8E4M3FN>"
    function = tilewright.compile(f"""func.func @f(%x: {row}, %y: {one}) -> {one} {{
      %r = linalg.reduce {{ arith.maximumf }} ins(%x : {row}) outs(%y : {one}) dimensions = [0]
      return %r : {one}
    }}""")["f"]
    assert function(np.full(70, -1, dtype("f8E4M3FN")), -2.0) == -1


@pytest.mark.parametrize(
    ("body", "total"),
    [
        ("%r = math.fma %x, %x, %sum : f16", 4096),
        ("%once = arith.addf %sum, %x : f16 %r = arith.addf %x, %once : f16", 8192),
        (
            "%known = arith.cmpf ord, %x, %sum : f16 %more = arith.addf %sum, %x : f16 "
            "%r = arith.select %known, %more, %sum : f16",
            4096,
        ),
    ],
)
def test_any_narrow_sum_accumulates_in_f32(body, total):
    function = tilewright.compile(f"""
    func.func @f(%a: tensor<?xf16>, %o: tensor<f16>) -> tensor<f16> {{
      %s = linalg.reduce ins(%a : tensor<?xf16>) outs(%o : tensor<f16>) dimensions = [0]
        (%x: f16, %sum: f16) {{ {body} linalg.yield %r : f16 }}
      return %s : tensor<f16>
    }}""")["f"]
    assert function(np.ones(4096, np.float16), 0.0) == total


@pytest.mark.parametrize(("source", "element"), [("f32", "f32"), ("i8", "i8"), ("i16", "i64")])
def test_transposes_move_blocks(source, element):
    cast = "%y = arith.extsi %x : i16 to i64" if source != element else ""
    a, b = tensor([None] * 3, source), tensor([None] * 3, element)
    function = tilewright.compile(f"""
    func.func @f(%a: {a}, %b: {b}) -> {b} {{
      %r = linalg.generic {{indexing_maps = [{affine_maps("ijk", "i, j, k", "k, i, j")}],
                            iterator_types = ["parallel", "parallel", "parallel"]}}
          ins(%a : {a}) outs(%b : {b}) {{
        ^bb0(%x: {source}, %old: {element}):
          {cast}
          linalg.yield {"%y" if cast else "%x"} : {element}
      }} -> {b}
      return %r : {b}
    }}""")["f"]
    for shape in [(0, 3, 4), (2, 3, 5), (3, 17, 9), (2, 131, 70), (1, 600, 515)]:
        x = random_array(np.random.default_rng(2), shape, source)
        expected = x.transpose(2, 0, 1).astype(dtype(element), order="C")
        for actual in call_guarded(function, (x, np.zeros_like(expected)), expected):
            np.testing.assert_array_equal(actual, expected)
    assert "transposed" in profile(function, [x, expected])[-1].plan


@pytest.mark.parametrize("name", ["addi", "maxsi"])
@pytest.mark.parametrize("kept", ["", "j"])
def test_threads_share_a_long_reduction_and_count_its_start_once(name, kept):
    x, y = tensor([None, None], "i32"), tensor([None] * len(kept), "i32")
    function = tilewright.compile(
        f"""func.func @f(%x: {x}, %y: {y}) -> {y} {{
          %r = linalg.reduce {{ arith.{name} }} ins(%x : {x}) outs(%y : {y})
              dimensions = [0{"" if kept else ", 1"}]
          return %r : {y}
        }}""",
        threads=3,
    )["f"]
    for shape in [(5, 3), (100_003, 7), (9001, 130)]:
        values = np.random.default_rng(3).integers(-999, 999, shape, np.int32)
        start = np.full(shape[1:] if kept else (), 500, np.int32)
        combine = np.add if name == "addi" else np.maximum
        expected = combine.reduce(values, 0 if kept else None, initial=500)
        np.testing.assert_array_equal(function(values, start), expected)
