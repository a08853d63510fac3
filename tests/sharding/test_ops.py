"""What the random programs lack: masks, narrow floats, `while`, recursion, memrefs and faults."""

import numpy as np
import pytest
from support.sharding import ranks as support

import tilewright
from tilewright.errors import RunError

RANDOM = np.random.default_rng(0)
V = "tensor<?xf32>"


def split(value, type, axes="[[0]]"):
    return (
        f"{value}_s = shard.sharding @g split_axes = {axes} : !shard.sharding\n"
        f"{value}_split = shard.shard {value} to {value}_s : {type}\n"
    )


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def attention(element, annotated, axes, online=False, natural=False):
    """With a mask that hides all of one row, and all of one rank's keys from another."""
    types = {"q": "2x3x4", "k": "2x5x4", "v": "2x5x6", "o": "2x3x6", "max": "2x3", "sum": "2x3"}
    types = {name: f"tensor<{shape}x{element}>" for name, shape in types.items()}
    indices = ["h, m, d", "h, n, d", "h, n, e", "", "m, n", "h, m, e", *["h, m"] * 2 * online]
    maps = ", ".join(f"affine_map<(h, m, d, n, e) -> ({each})>" for each in indices)
    units = ", decomposition_config = {use_exp2 = false}" * natural
    outputs = ["o", "max", "sum"] if online else ["o"]
    results = ", ".join(types[name] for name in outputs)
    text = f"""func.func @f({", ".join(f"%{n}: {types[n]}" for n in ["q", "k", "v", *outputs])},
        %mask: tensor<3x5xi1>) -> ({results}) {{
      {split(f"%{annotated}", types[annotated], axes)}
      %scale = arith.constant 0.5 : {element}
      %y:{len(outputs)} = iree_linalg_ext.{"online_" * online}attention
          {{indexing_maps = [{maps}]{units}}}
          ins(%q, %k, %v, %scale, %mask : {types["q"]}, {types["k"]}, {types["v"]}, {element},
              tensor<3x5xi1>)
          outs({", ".join(f"%{name}" for name in outputs)} : {results}) {{
        ^bb0(%s: f32):
          iree_linalg_ext.yield %s : f32
      }} -> {results}
      return {", ".join(f"%y#{i}" for i in range(len(outputs)))} : {results}
    }}"""
    shapes = [(2, 3, 4), (2, 5, 4), (2, 5, 6), (2, 3, 6), *[(2, 3)] * 2 * online]
    arrays = [normal(*shape, dtype=element.replace("f", "float")) for shape in shapes]
    mask = np.array([[0, 0, 0, 0, 0], [0, 0, 1, 0, 1], [1, 1, 0, 1, 1]], bool)
    return text, [*arrays, mask], 3e-3 if element == "f16" else 1e-5


WHILE = f"""func.func @f(%x: {V}, %limit: f32) -> {V} {{
  {split("%x", V)}
  %c0 = arith.constant 0 : index
  %y = scf.while (%v = %x_split) : ({V}) -> {V} {{
    %first = tensor.extract %v[%c0] : {V}
    %goes_on = arith.cmpf olt, %first, %limit : f32
    scf.condition(%goes_on) %v : {V}
  }} do {{
  ^bb0(%v: {V}):
    %twice = arith.addf %v, %v : {V}
    %longer = tensor.concat dim(0) %twice, %x_split : ({V}, {V}) -> {V}
    scf.yield %longer : {V}
  }}
  return %y : {V}
}}"""
RECURSIVE = f"""func.func @f(%x: {V}, %n: i32) -> {V} {{
  {split("%x", V)}
  %one = arith.constant 1 : i32
  %ends = arith.cmpi slt, %n, %one : i32
  %y = scf.if %ends -> {V} {{
    scf.yield %x_split : {V}
  }} else {{
    %fewer = arith.subi %n, %one : i32
    %s = math.sin %x_split : {V}
    %r = func.call @f(%s, %fewer) : ({V}, i32) -> {V}
    scf.yield %r : {V}
  }}
  return %y : {V}
}}"""
LOOKUP = f"""func.func @f(%x: {V}, %table: {V}, %count: memref<f32>) -> ({V}, f32) {{
  {split("%x", V)}
  %same = shard.get_sharding %x_split : {V} -> !shard.sharding
  %table_split = shard.shard %table to %same : {V}
  %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
      outs(%x_split : {V}) {{
  ^bb0(%v: f32):
    %i = linalg.index 0 : index
    %t = tensor.extract %table_split[%i] : {V}
    %r = arith.addf %v, %t : f32
    linalg.yield %r : f32
  }} -> {V}
  %read = memref.load %count[] : memref<f32>
  return %y, %read : {V}, f32
}}"""
ADD = f"""func.func @f(%x: {V}, %y: {V}) -> {V} {{
  {split("%x", V)}
  %z = linalg.add ins(%x_split, %y : {V}, {V}) outs(%y : {V}) -> {V}
  return %z : {V}
}}"""
GRID = "shard.grid @g(shape = ?)\n"
CASES = {
    "by head": attention("f32", "q", "[[0]]"),
    "by query": attention("f32", "q", "[[], [0]]"),
    "by key": attention("f32", "k", "[[], [0]]"),
    "by key in f16": attention("f16", "v", "[[], [0]]"),
    "by key, online": attention("f32", "k", "[[], [0]]", online=True),
    "by key in natural units": attention("f32", "k", "[[], [0]]", natural=True),
    "by key, online, in natural units": attention("f32", "k", "[[], [0]]", True, True),
    "while": (WHILE, [np.float32([1, 2, 3]), 10.0], 0),
    "recursion": (RECURSIVE, [normal(5), 3], 1e-6),
    "lookup": (LOOKUP, [normal(5), normal(8), np.array(2, np.float32)], 0),
    "no elements": (ADD, [normal(0), normal(0)], 0),
}


def check(name, compile):
    text, arguments, tolerance = CASES[name]
    expected = support.on_one_device(GRID + text)["f"](*arguments)
    support.assert_same(compile(GRID + text)["f"](*arguments), expected, tolerance, name)


@pytest.mark.parametrize("name", CASES)
def test_in_one_process(name):
    check(name, lambda text: support.in_process(text, 2))
    check(name, lambda text: support.in_process(text, 7))


def all_cases(comm):
    for name in CASES:
        check(name, lambda text: tilewright.compile(text, comm=comm))
    with pytest.raises(RunError, match="input 0 has size 5 but input 1 has 6"):
        tilewright.compile(GRID + ADD, comm=comm)["f"](normal(5), normal(6))


def test_compiled_on_mpi():
    support.job(2, all_cases)


def test_compiled_for_one_device():
    check("lookup", tilewright.compile)


def test_a_reshaped_result_has_the_shape_of_its_type():
    text = """func.func @f(%x: tensor<2x3xf32>) -> tensor<6xf32> {
      %y = arith.negf %x : tensor<2x3xf32>
      %z = tensor.collapse_shape %y [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
      return %z : tensor<6xf32>
    }"""
    x = normal(2, 3)
    support.assert_same(tilewright.compile(text)["f"](x), -x.reshape(6))
