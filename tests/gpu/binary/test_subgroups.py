"""The matrix ops, rotations and broadcasts: run on the emulator, and compiled for real chips."""

import re
from functools import partial

import numpy as np
import pytest
from support.gpu.emulated import Emulated
from support.lit import tilewright_opt
from support.slips import ours
from support.sweeps import sampled

from tilewright.errors import RunError, UnsupportedError, VerifyError
from tilewright.gpu.binary.outlining import outline_kernels
from tilewright.gpu.binary.passes import module_to_binary

DTYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "si8": "i1", "ui8": "u1", "i32": "i4"}


def kernel(parameters, body, chip="sm_80", threads=32, more=""):
    """A function whose one block runs `body`. `%t` is the thread, and `%cN` the constant N."""
    numbers = sorted({0, 1, threads, *map(int, re.findall(r"%c(\d+)", body))})
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in numbers)
    return f"""gpu.module @m [#nvvm.target<chip = "{chip}">] {{}} {more}
    func.func @f({parameters}) {{
      {constants}
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
          threads(%t, %ty, %tz) in (%sx = %c{threads}, %sy = %c1, %sz = %c1) module(@m) {{
        {body}
        gpu.terminator
      }}
      return
    }}"""


def matrix(rows, columns, element, role):
    return f'!gpu.mma_matrix<{rows}x{columns}x{element}, "{role}Op">'


def memref(element):
    return f"memref<?x?x{'i8' if 'i8' in element else element}>"


def layout(lead, transposed=False):
    return f"{{leadDimension = {lead} : index{', transpose' * transposed}}}"


def load(name, source, type, how):
    holder = memref(re.search(r"x([a-z]\w+),", type)[1])
    return f"{name} = gpu.subgroup_mma_load_matrix {source} {how} : {holder} -> {type}\n"


def store(name, target, type, how):
    holder = memref(re.search(r"x([a-z]\w+),", type)[1])
    return f"gpu.subgroup_mma_store_matrix {name}, {target} {how} : {type}, {holder}\n"


def numbers(rng, shape, element):
    """Products and sums of these are exact in their type, and f32's are not in tf32."""
    low, high = {"f16": (-4, 5), "si8": (-128, 128), "ui8": (0, 256)}.get(element, (-9, 10))
    values = rng.integers(low, high, shape).astype(DTYPES[element])
    return values + values.dtype.type(2**-11) if element in ("f32", "f64") else values


def signless(x):
    return x.view("i1") if x.dtype == np.uint8 else x


def product(shape, types, transposed, chip):
    """Matrices that start at [1, 3] of arrays of 40 by 41, so that nothing is aligned."""
    (m, n, k), how = shape, [layout(41, flag) for flag in transposed]
    a, b, c = map(matrix, (m, k, m), (k, n, n), types, "ABC")
    body = "".join(
        load(f"%{x}", f"%{x}s[%c1, %c3]", type, each)
        for x, type, each in zip("abc", (a, b, c), how)
    )
    flags = ", ".join(f"{x}_transpose" for x, flag in zip("ab", transposed) if flag)
    body += f"%d = gpu.subgroup_mma_compute %a, %b, %c {{{flags}}} : {a}, {b} -> {c}\n"
    body += store("%d", "%cs[%c1, %c3]", c, how[3])
    return kernel(", ".join(f"%{x}s: {memref(t)}" for x, t in zip("abc", types)), body, chip)


PRODUCTS = [  # m, n and k; the types; the chip; the shape of its instruction
    ((16, 16, 16), ("f16", "f16", "f32"), "sm_80", "m16n8k16"),
    ((8, 32, 16), ("f16", "f16", "f16"), "sm_80", "m16n8k16"),
    ((32, 8, 12), ("f16", "f16", "f32"), "sm_75", "m16n8k8"),
    ((16, 16, 32), ("si8", "ui8", "i32"), "sm_80", "m16n8k16"),
    ((8, 8, 4), ("f64", "f64", "f64"), "sm_80", "m8n8k4"),
    ((16, 16, 8), ("f32", "f32", "f32"), "sm_80", None),
    ((8, 16, 16), ("ui8", "si8", "i32"), "sm_70", None),
]
MORE_PRODUCTS = [
    (shape, types, chip, ...)
    for shape in [(16, 16, 16), (32, 8, 16), (8, 32, 16), (24, 16, 20)]
    for types in [
        *[("f16", "f16", "f16"), ("f16", "f16", "f32"), ("f16", "f32", "f32"), ("f64",) * 3],
        *[("si8", "si8", "i32"), ("ui8", "ui8", "i32"), ("f32", "f32", "f64")],
    ]
    for chip in ("sm_50", "sm_75", "sm_80")
]


@pytest.mark.parametrize(
    ("shape", "types", "chip", "instruction"), sampled(PRODUCTS, PRODUCTS + MORE_PRODUCTS), ids=str
)
def test_products_match_numpy(shape, types, chip, instruction):
    (m, n, k), rng = shape, np.random.default_rng([*shape, *"".join([*types, chip]).encode()])
    transposed, arrays = rng.random(4) < 0.5, [numbers(rng, (40, 41), type) for type in types]
    transposed = transposed.tolist()
    if types[1] == "f32":
        arrays[1] = arrays[1].round()

    def part(x, rows, columns, flag):
        return x[1 : 1 + columns, 3 : 3 + rows].T if flag else x[1 : 1 + rows, 3 : 3 + columns]

    a, b, c = (x.astype("f8") for x in map(part, arrays, (m, k, m), (k, n, n), transposed))
    expected = arrays[2].copy()
    part(expected, m, n, transposed[3])[:] = a @ b + c
    f = Emulated(product(shape, types, transposed, chip))
    f(*map(signless, arrays))
    np.testing.assert_array_equal(arrays[2], expected)
    if instruction is not ...:
        ptx = f.function._executable._interface.images[0].decode()
        assert set(re.findall(r"mma\.sync\.aligned\.(\w+)", ptx)) == {instruction} - {None}


A, B, H, C = (matrix(16, 16, t, r) for t, r in zip(["f16", "f16", "f16", "f32"], "ABCC"))
SHARED = "memref<2x16x16xf16, #gpu.address_space<workgroup>>"
CHAIN = kernel(
    f"%x: {memref('f16')}, %y: {memref('f16')}, %z: {memref('f32')}",
    f"""%warp = gpu.subgroup_id : index
    %row = arith.muli %warp, %c16 : index
    %half = arith.constant 0.5 : f16
    %start = gpu.subgroup_mma_constant_matrix %half : {H}
    %sum = scf.for %k = %c0 to %c48 step %c16 iter_args(%so_far = %start) -> {H} {{
      {load("%a", "%x[%row, %k]", A, layout(48))} {load("%b", "%y[%k, %c0]", B, layout(16))}
      %more = func.call @step(%a, %b, %so_far) : ({A}, {B}, {H}) -> {H}
      scf.yield %more : {H}
    }}
    %tile = memref.alloca() : {SHARED}
    gpu.subgroup_mma_store_matrix %sum, %tile[%warp, %c0, %c0] {layout(16)} : {H}, {SHARED}
    %again = gpu.subgroup_mma_load_matrix %tile[%warp, %c0, %c0] {layout(16)} : {SHARED} -> {A}
    {load("%last", "%y[%c0, %c0]", B, layout(16))} {load("%bias", "%y[%c1, %c0]", H, layout(0))}
    %wide = gpu.subgroup_mma_elementwise extf %bias : ({H}) -> {C}
    %d = gpu.subgroup_mma_compute %again, %last, %wide : {A}, {B} -> {C}
    {store("%d", "%z[%row, %c0]", C, layout(16))}""",
    threads=64,
    more=f"""func.func private @step(%a: {A}, %b: {B}, %c: {H}) -> {H} {{
      %d = gpu.subgroup_mma_compute %a, %b, %c : {A}, {B} -> {H}
      return %d : {H}
    }}""",
)


@pytest.fixture(scope="module")
def chain():
    return Emulated(CHAIN)


def test_matrices_pass_through_loops_calls_and_shared_memory(chain):
    rng = np.random.default_rng(0)
    x, y, z = numbers(rng, (32, 48), "f16"), numbers(rng, (48, 16), "f16"), np.zeros((32, 16), "f")
    chain(x, y, z)
    np.testing.assert_array_equal(z, (x.astype("f8") @ y + 0.5) @ y[:16] + y[1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [(31, "the matrix reaches element 511 of a buffer of 496"), (16, "index 16 is out of bounds")],
)
def test_a_matrix_outside_its_buffer_is_an_error(chain, rows, message):
    with pytest.raises(RunError, match=message):
        chain(np.ones((32, 48), "f2"), np.ones((48, 16), "f2"), np.zeros((rows, 16), "f"))


ON_FLOATS = {"addf": np.add, "mulf": np.multiply, "subf": np.subtract, "divf": np.divide}
ON_FLOATS |= {"maxf": np.maximum, "minf": np.minimum, "negatef": lambda x, _: -x}
ON_INTEGERS = {"addi": np.add, "muli": np.multiply, "subi": np.subtract}
ON_INTEGERS |= {"divs": lambda x, y: np.trunc(x / y), "negates": lambda x, _: -x}
ON_INTEGERS |= {"divu": lambda x, y: (x.view("u4") // y.view("u4")).view("i4")}


@pytest.mark.parametrize(("element", "kinds"), [("f16", ON_FLOATS), ("i32", ON_INTEGERS)])
def test_elementwise_ops_match_numpy(element, kinds):
    type, how = matrix(8, 16, element, "C"), layout(16)
    body = load("%a", "%x[%c0, %c0]", type, how) + load("%b", "%x[%c8, %c0]", type, how)
    for i, kind in enumerate(kinds):
        operands, types = ("%a", type) if "negate" in kind else ("%a, %b", f"{type}, {type}")
        body += f"%r{i} = gpu.subgroup_mma_elementwise {kind} {operands} : ({types}) -> {type}\n"
        body += store(f"%r{i}", f"%y[%c{8 * i}, %c0]", type, how)
    x = numbers(np.random.default_rng(1), (16, 16), element)
    x[x == 0] = np.nan if element == "f16" else 1
    y = np.zeros((8 * len(kinds), 16), x.dtype)
    f = Emulated(kernel(f"%x: {memref(element)}, %y: {memref(element)}", body))
    f(x, y)
    np.testing.assert_array_equal(y, np.vstack([run(x[:8], x[8:]) for run in kinds.values()]))
    if element == "i32":
        with pytest.raises(RunError, match="division by zero"):
            f(np.zeros_like(x), y)


def test_the_lanes_own_elements_are_the_whole_matrix_once():
    single = memref("f32")
    body = f"""{load("%m", "%x[%c0, %c0]", C, layout(16))}
    %squares = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %m) -> {C} {{
      %v = gpu.subgroup_mma_extract_thread_local %m[%i] : {C} -> f32
      memref.store %v, %seen[%t, %i] : {single}
      %square = arith.mulf %v, %v : f32
      %next = gpu.subgroup_mma_insert_thread_local %square, %so_far[%i] : f32, {C} -> {C}
      scf.yield %next : {C}
    }}
    {store("%squares", "%x[%c0, %c0]", C, layout(16))}"""
    f = Emulated(kernel(f"%x: {single}, %seen: {single}, %n: index", body))
    x, seen = np.arange(256, dtype="f").reshape(16, 16), np.zeros((32, 8), "f")
    f(x, seen, 8)
    assert sorted(seen.flat) == list(range(256)) and list(x.flat) == [i * i for i in range(256)]
    with pytest.raises(RunError, match="index 8 is out of bounds for dimension 0 of size 8"):
        f(x, np.zeros((32, 9), "f"), 9)


def elementwise(kind, operands, result):
    types = ", ".join([C] * operands.count("%"))
    return f"%r = gpu.subgroup_mma_elementwise {kind} {operands} : ({types}) -> {result}"


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (f"%r = gpu.subgroup_mma_constant_matrix %v : {matrix(12, 8, 'f32', 'C')}", "of 8x8"),
        (elementwise("addi", "%m, %m", C), "cannot give"),
        (elementwise("addf", "%m", C), "needs two matrices"),
        (elementwise("extf", "%m", H), "cannot give"),
        (f"%r = gpu.subgroup_mma_extract_thread_local %m[%t, %t] : {C} -> f32", "needs one index"),
        (store("%m", "%x[%t]", C, layout(16)), "number of indices"),
        (store("%m", "%x[%t, %t]", C, layout(-1)), "leading dimension of -1"),
        (load("%r", "%x[%t, %t]", C, layout(16)).replace(C, A), "of f16 in a memref"),
        ("%r, %ok = gpu.rotate %v, 1, 64 : f32", "a subgroup has 32 lanes"),
        (f"%r = gpu.subgroup_broadcast %x, first_active_lane : {memref('f32')}", "only of numbers"),
    ],
)
def test_what_has_no_meaning_or_no_code_is_a_located_error(op, message):
    body = f"%m = gpu.subgroup_mma_constant_matrix %v : {C}\n{op}"
    text = kernel(f"%v: f32, %x: {memref('f32')}", body)
    with pytest.raises((UnsupportedError, VerifyError), match=message) as caught:
        ours(text, outline_kernels, partial(module_to_binary, format="isa"))
    assert text.split("\n")[caught.value.place.line - 1].strip() == op.strip()


WIDE = "memref<7x?xi64>"
MOVES = kernel(
    f"%x: {WIDE}",
    f"""%v = memref.load %x[%c0, %t] : {WIDE}
    %none = arith.constant -1 : i64
    %three = arith.constant 3 : i32
    %eight = arith.constant 8 : i32
    %turned, %inside = gpu.rotate %v, 5, 8 : i64
    %r1 = arith.select %inside, %turned, %none : i64
    %r2 = gpu.subgroup_broadcast %v, specific_lane %three : i64
    %r3 = gpu.subgroup_broadcast %v, first_active_lane : i64
    %lane = gpu.lane_id
    %is_late = arith.cmpi ugt, %lane, %c4 : index
    %r4 = scf.if %is_late -> i64 {{
      %first = gpu.subgroup_broadcast %v, first_active_lane : i64
      scf.yield %first : i64
    }} else {{
      scf.yield %none : i64
    }}
    %moved, %valid = gpu.shuffle xor %v, %three, %eight : i64
    %r5 = arith.select %valid, %moved, %none : i64
    %r6 = gpu.all_reduce %v {{
    ^entry(%a: i64, %b: i64):
      %less = arith.cmpi slt, %a, %b : i64
      cf.cond_br %less, ^end(%b : i64), ^end(%a : i64)
    ^end(%most: i64):
      gpu.yield %most : i64
    }} : (i64) -> i64
    """
    + "\n".join(f"memref.store %r{i}, %x[%c{i}, %t] : {WIDE}" for i in range(1, 7)),
    threads=44,
)


def test_values_move_among_lanes_in_whole_and_in_short_subgroups():
    t, x = np.arange(44), np.zeros((7, 44), np.int64)
    v = x[0] = np.random.default_rng(2).integers(0, 2**62, 44)
    lane, first = t % 32, t - t % 32
    Emulated(MOVES)(x)
    turned, swapped = (np.where(lane < 8, v[first + at % 8], -1) for at in (lane + 5, lane ^ 3))
    late = np.where(lane > 4, v[first + 5], -1)
    expected = [v, turned, v[first + 3], v[first], late, swapped, [v.max()] * 44]
    np.testing.assert_array_equal(x, expected)


BUSY = f"""func.func private @first(%v: i64 {{llvm.noundef}}) -> i64 {{
  %r = gpu.subgroup_broadcast %v, first_active_lane : i64
  return %r : i64
}}
func.func private @linger(%x: {WIDE}, %t: index) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i64
  %trips = memref.load %x[%c0, %t] : {WIDE}
  %count = arith.index_cast %trips : i64 to index
  scf.for %j = %c0 to %count step %c1 {{
    %old = memref.atomic_rmw addi %one, %x[%c1, %t] : (i64, {WIDE}) -> i64
  }}
  return
}}"""
TRIP = f"""func.call @linger(%x, %t) : ({WIDE}, index) -> ()
  %own = arith.index_cast %t : index to i64
  %odd = arith.trunci %own : i64 to i1
  %got = scf.if %odd -> i64 {{
    func.call @linger(%x, %t) : ({WIDE}, index) -> ()
    %a = func.call @first(%own) : (i64) -> i64
    scf.yield %a : i64
  }} else {{
    %b = gpu.subgroup_broadcast %own, first_active_lane : i64
    scf.yield %b : i64
  }}
  %row = arith.addi %i, %c3 : index
  memref.store %got, %x[%row, %t] : {WIDE}"""
MORE, NEXT = "%more = arith.cmpi ult, %k, %n : index", "%next = arith.addi %i, %c1 : index"
LOOPS = {
    "for": f"scf.for %i = %c0 to %n step %c1 {{ {TRIP} }}",
    "while": f"""%end = scf.while (%k = %c0) : (index) -> index {{
      {MORE} scf.condition(%more) %k : index
    }} do {{ ^trip(%i: index): {TRIP} {NEXT} scf.yield %next : index }}""",
    "blocks": f"""cf.br ^test(%c0 : index)
    ^test(%k: index): {MORE} cf.cond_br %more, ^trip(%k : index), ^end
    ^trip(%i: index): {TRIP} {NEXT} cf.br ^test(%next : index)
    ^end:""",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_broadcast_waits_for_the_lanes_that_took_the_same_way(loop):
    """Row 0 says how long each thread lingers, and row 2 how many trips it makes."""
    body = f"""%trips = memref.load %x[%c2, %t] : {WIDE}
    %n = arith.index_cast %trips : i64 to index
    {LOOPS[loop]}"""
    t, x, rng = np.arange(44), np.full((7, 44), -1), np.random.default_rng(3)
    x[0], x[2] = rng.integers(0, 40, 44), rng.integers(0, 5, 44)
    Emulated(kernel(f"%x: {WIDE}", body, threads=44, more=BUSY))(x)
    alike = (t[:, None] // 32 == t // 32) & (t[:, None] % 2 == t % 2)
    expected = [np.where(x[2] > i, (alike & (x[2] > i)).argmax(axis=1), -1) for i in range(4)]
    np.testing.assert_array_equal(x[3:], expected)


def test_a_whole_subgroup_rotates_a_vector():
    row, type = "vector<3xf16>", memref("f16")
    body = f"""%v = vector.load %x[%t, %c0] : {type}, {row}
    %turned, %inside = gpu.rotate %v, 31, 32 : {row}
    vector.store %turned, %x[%t, %c0] : {type}, {row}"""
    x = np.arange(96, dtype="f2").reshape(32, 3)
    expected = np.roll(x, 1, axis=0)
    Emulated(kernel(f"%x: {type}", body))(x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("target", ['chip = "gfx90a"', 'chip = "gfx1100", flags = {no_wave64}'])
def test_amd_gets_code_for_them(target):
    def assembly(text):
        text = text.replace('#nvvm.target<chip = "sm_80">', f"#rocdl.target<{target}>")
        return tilewright_opt(text, "--gpu-kernel-outlining", "--gpu-module-to-binary=format=isa")

    assert "ds_bpermute_b32" in assembly(product((16, 16, 4), ["f32"] * 3, [False] * 4, "sm_80"))
    assert {"v_readlane_b32", "v_readfirstlane_b32"} <= set(re.findall(r"v_\w+", assembly(MOVES)))
