"""Programs that launch their own kernels, run on the emulator."""

import numpy as np
import pytest
from support import outside, upstream
from support.lit import tilewright_opt

import tilewright
from tilewright.errors import RunError, UnsupportedError, VerifyError

SAXPY = """
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @saxpy(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>, %n: index) kernel {
      %i = gpu.global_id x
      %inside = arith.cmpi ult, %i, %n : index
      scf.if %inside {
        %u = memref.load %x[%i] : memref<?xf32>
        %v = memref.load %y[%i] : memref<?xf32>
        %r = math.fma %a, %u, %v : f32
        memref.store %r, %y[%i] : memref<?xf32>
      }
      gpu.return
    }
  }
  func.func @main(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %two = arith.constant 2.0 : f32
    %size = memref.dim %y, %c0 : memref<?xf32>
    %blocks = arith.ceildivui %n, %c64 : index
    %t0 = gpu.wait async
    %d, %t1 = gpu.alloc async [%t0] (%size) : memref<?xf32>
    %t2 = gpu.memset async [%t1] %d, %two : memref<?xf32>, f32
    %t3 = scf.for %k = %c0 to %c64 step %c64 iter_args(%t = %t2) -> !gpu.async.token {
      %u = gpu.launch_func async [%t] @kernels::@saxpy
        blocks in (%blocks, %c1, %c1) threads in (%c64, %c1, %c1)
        args(%a : f32, %x : memref<?xf32>, %d : memref<?xf32>, %n : index)
      scf.yield %u : !gpu.async.token
    }
    %t4 = gpu.memcpy async [%t3] %y, %d : memref<?xf32>, memref<?xf32>
    %t5 = gpu.dealloc async [%t4] %d : memref<?xf32>
    gpu.wait [%t5]
    return
  }
}
"""


def main(text, chip=None):
    return tilewright.compile(text, target="cuda-emulator", chip=chip)["main"]


@pytest.fixture(scope="module")
def saxpy():
    return main(SAXPY)


@pytest.mark.parametrize("n", [0, 1, 100])
def test_memory_launches_and_tokens(saxpy, n):
    x, y = np.arange(n, dtype=np.float32), np.zeros(n, np.float32)
    saxpy(3.0, x, y, n)
    assert y.tolist() == (3 * x + 2).tolist()


def test_a_kernels_fault_is_raised_at_its_op_and_the_next_call_works(saxpy):
    x, y = np.ones(5, np.float32), np.zeros(6, np.float32)
    with pytest.raises(RunError, match=r":8:\d+: error: index 5 is out of bounds .* size 5"):
        saxpy(3.0, x, y, 6)
    saxpy(3.0, x, y, 5)
    assert y.tolist() == [5] * 5 + [2]


def test_a_grid_that_no_device_has_is_an_error_at_the_launch(saxpy):
    x = np.ones(1, np.float32)
    with pytest.raises(RunError, match=r":27:\d+: error: cannot launch"):
        saxpy(3.0, x, x.copy(), 2**60)


def test_the_cached_code_runs_and_keeps_its_faults(saxpy, monkeypatch):
    monkeypatch.setattr("tilewright.compiler.pipeline.compile_function", None)
    again, y = main(SAXPY), np.zeros(3, np.float32)
    again(1.0, np.ones(3, np.float32), y, 3)
    assert y.tolist() == [3, 3, 3]
    with pytest.raises(RunError, match="index 2 is out of bounds"):
        again(1.0, np.ones(2, np.float32), y, 3)


def test_kernels_that_mlir_opt_has_lowered_run_the_same():
    lowered = upstream.mlir_opt(
        SAXPY.replace("math.fma %a, %u, %v", "arith.addf %u, %v"),
        "--pass-pipeline=builtin.module(gpu.module("
        "convert-scf-to-cf,convert-gpu-to-nvvm,reconcile-unrealized-casts))",
    )
    assert "llvm.cond_br" in lowered
    x, y = np.arange(70, dtype=np.float32), np.zeros(70, np.float32)
    main(lowered)(0.0, x, y, 70)
    assert y.tolist() == (x + 2).tolist()


# The kernel stores the number of the chip that it was compiled for.
TWO_TARGETS = """
module attributes {gpu.container_module} {
  gpu.module @both HANDLER [#nvvm.target<chip = "sm_70">, #nvvm.target<chip = "sm_80">] {
    llvm.mlir.global internal constant @name("__CUDA_ARCH\\00")
    llvm.func @__nvvm_reflect(!llvm.ptr) -> i32
    llvm.func @which(%to: !llvm.ptr) attributes {gpu.kernel} {
      %name = llvm.mlir.addressof @name : !llvm.ptr
      %arch = llvm.call @__nvvm_reflect(%name) : (!llvm.ptr) -> i32
      llvm.store %arch, %to : i32, !llvm.ptr
      llvm.return
    }
  }
  func.func @main() -> i32 {
    %c1 = arith.constant 1 : index
    %out = gpu.alloc () : memref<i32>
    gpu.launch_func @both::@which blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%out : memref<i32>)
    %arch = memref.load %out[] : memref<i32>
    return %arch : i32
  }
}
"""
BY_TARGET = '<#gpu.select_object<#nvvm.target<chip = "sm_80">>>'


@pytest.mark.parametrize(
    ("handler", "passes", "expected"),
    [
        ("", None, 700),
        ("<#gpu.select_object<1>>", None, 800),
        ("", "format=isa", 700),
        (BY_TARGET, "format=isa", 800),
        (BY_TARGET, "format=isa handler=#gpu.select_object<0>", 700),
    ],
)
def test_the_handler_picks_the_object_that_runs(handler, passes, expected):
    text = TWO_TARGETS.replace("HANDLER", handler)
    if passes:
        text = tilewright_opt(text, f"--gpu-module-to-binary={passes}")
        assert text.count("#gpu.object<") == 2
    assert main(text)() == expected


@pytest.mark.parametrize("format", ["llvm", "fatbin"])
def test_binaries_of_other_formats_launch(format):
    if format == "fatbin":
        outside.module("nvidia.cuda_nvcc")
    passes = ["--nvvm-attach-target=chip=sm_80", f"--gpu-module-to-binary=format={format}"]
    x, y = np.arange(9, dtype=np.float32), np.zeros(9, np.float32)
    main(tilewright_opt(SAXPY, *passes))(2.0, x, y, 9)
    assert y.tolist() == (2 * x + 2).tolist()


@pytest.mark.parametrize(
    ("before", "after", "kind", "message"),
    [
        ("HANDLER", "<#gpu.select_object<2>>", VerifyError, ":3:3: .*index 2 is out of range"),
        ('HANDLER [#nvvm.target<chip = "sm_70">', "[#rocdl.target", UnsupportedError, "NVIDIA's"),
        (
            'HANDLER [#nvvm.target<chip = "sm_70">',
            '[#nvvm.target<chip = "sm_90">',
            RunError,
            "sm_90",
        ),
        ("%to: !llvm.ptr)", "%to: !llvm.ptr, %b: i8)", VerifyError, "passes 3 parameters, but"),
    ],
)
def test_an_object_that_cannot_run_is_a_located_error(before, after, kind, message):
    with pytest.raises(kind, match=message) as caught:
        main(TWO_TARGETS.replace(before, after).replace("HANDLER", ""))()
    assert caught.value.place is not None


COOPERATING = """
func.func private @twice(%x: f32) -> f32 {
  %y = arith.addf %x, %x : f32
  return %y : f32
}
func.func @main(%in: memref<?xf32>, %out: memref<9x?xf32>, %wide: memref<?xi64>,
                %x: index, %y: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %bytes = arith.constant 512 : i32
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %x, %sy = %y, %sz = %c1) dynamic_shared_memory_size %bytes
      workgroup(%tile: memref<128xf32, #gpu.address_space<workgroup>>)
      private(%own: memref<2xf32, #gpu.address_space<private>>) {
    %t = affine.apply affine_map<(x, y)[n] -> (y * n + x)>(%tx, %ty)[%sx]
    %back = affine.apply affine_map<(t)[x, y] -> (x * y - 1 - t)>(%t)[%sx, %sy]
    %v = memref.load %in[%t] : memref<?xf32>
    %raw = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %more = memref.view %raw[%c0][] : memref<?xi8, #gpu.address_space<workgroup>>
      to memref<128xf32, #gpu.address_space<workgroup>>
    %d = func.call @twice(%v) : (f32) -> f32
    memref.store %v, %tile[%t] : memref<128xf32, #gpu.address_space<workgroup>>
    memref.store %d, %more[%t] : memref<128xf32, #gpu.address_space<workgroup>>
    %odd = arith.andi %t, %c1 : index
    memref.store %v, %own[%odd] : memref<2xf32, #gpu.address_space<private>>
    gpu.barrier
    %r0 = memref.load %tile[%back] : memref<128xf32, #gpu.address_space<workgroup>>
    %r1 = memref.load %more[%back] : memref<128xf32, #gpu.address_space<workgroup>>
    %r2 = memref.load %own[%odd] : memref<2xf32, #gpu.address_space<private>>
    %r3 = gpu.all_reduce add %v uniform {} : (f32) -> f32
    %r4 = gpu.all_reduce %v uniform {
    ^bb0(%a: f32, %b: f32):
      %m = arith.maximumf %a, %b : f32
      gpu.yield %m : f32
    } : (f32) -> f32
    %r5 = gpu.subgroup_reduce add %v : (f32) -> f32
    %r6 = gpu.subgroup_reduce add %v cluster(size = 2, stride = 2) : (f32) -> f32
    %warp = gpu.subgroup_id : index
    %lane = gpu.lane_id
    %warps = gpu.num_subgroups : index
    %ids = affine.apply affine_map<(w, l, n) -> (n * 10000 + w * 100 + l)>(%warp, %lane, %warps)
    %ids32 = arith.index_cast %ids : index to i32
    %r7 = arith.sitofp %ids32 : i32 to f32
    %r8 = math.exp %v : f32
    STORES
    %three = arith.constant 3 : i32
    %eight = arith.constant 8 : i32
    %c8 = arith.constant 8 : index
    %is_early = arith.cmpi ult, %lane, %c8 : index
    scf.if %is_early {
      %w = memref.load %wide[%t] : memref<?xi64>
      %moved, %valid = gpu.shuffle down %w, %three, %eight : i64
      %none = arith.constant -1 : i64
      %kept = arith.select %valid, %moved, %none : i64
      memref.store %kept, %wide[%t] : memref<?xi64>
    }
    gpu.terminator
  }
  return
}
""".replace(
    "STORES",
    "\n".join(
        f"%k{i} = arith.constant {i} : index\nmemref.store %r{i}, %out[%k{i}, %t] : memref<9x?xf32>"
        for i in range(9)
    ),
)


@pytest.mark.parametrize(("x", "y"), [(32, 2), (11, 4)])
def test_threads_cooperate_in_whole_and_in_short_subgroups(x, y):
    n, t = x * y, np.arange(x * y)
    v = np.random.default_rng(n).integers(-9, 9, n).astype(np.float32)
    out, wide = np.zeros((9, n), np.float32), t * (2**40 + 1)
    moved = np.where(t % 32 < 5, (t + 3) * (2**40 + 1), np.where(t % 32 < 8, -1, wide))
    main(COOPERATING)(v, out, wide, x, y)
    per_warp = np.add.reduceat(v, range(0, n, 32))[t // 32]
    ids = -(-n // 32) * 10000 + t // 32 * 100 + t % 32
    expected = [v[::-1], 2 * v[::-1], v, v.sum(), v.max(), per_warp, v + v[t ^ 2], ids, np.exp(v)]
    for row, wanted in zip(out, expected):
        np.testing.assert_allclose(row, wanted, rtol=1e-6)
    assert wide.tolist() == moved.tolist()


UPDATES = """
func.func @main(%product: memref<f32>, %sum: memref<2xf16>, %most: memref<i32>,
                %from: memref<2x3xi8>, %to: memref<2x3xi8>) {
  %c1 = arith.constant 1 : index
  %c20 = arith.constant 20 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c20, %sy = %c1, %sz = %c1) {
    %two = arith.constant 2.0 : f32
    %half = arith.constant 0.5 : f16
    %t = arith.index_cast %tx : index to i32
    %0 = memref.atomic_rmw mulf %two, %product[] : (f32, memref<f32>) -> f32
    %1 = memref.atomic_rmw addf %half, %sum[%c1] : (f16, memref<2xf16>) -> f16
    %2 = memref.atomic_rmw maxs %t, %most[] : (i32, memref<i32>) -> i32
    %is_one = arith.cmpi eq, %tx, %c1 : index
    cf.cond_br %is_one, ^copy, ^end
  ^copy:
    memref.copy %from, %to : memref<2x3xi8> to memref<2x3xi8>
    cf.br ^end
  ^end:
    gpu.terminator
  }
  return
}
"""


def test_atomics_branches_and_copies_inside_a_kernel():
    product, total, most = np.ones((), np.float32), np.ones(2, np.float16), np.zeros((), np.int32)
    source, target = np.arange(6, dtype=np.int8).reshape(2, 3), np.zeros((2, 3), np.int8)
    main(UPDATES)(product, total, most, source, target)
    assert (product, total.tolist(), most) == (2**20, [1, 11], 19)
    assert target.tolist() == source.tolist()


def test_the_cpu_target_names_the_targets_that_launch_kernels():
    with pytest.raises(UnsupportedError, match='needs the target "cuda" or "cuda-emulator"'):
        tilewright.compile(SAXPY)["main"]


TALKS = """
func.func @main(%n: i32) {
  %c1 = arith.constant 1 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {
    %byte = arith.constant -3 : i8
    %half = arith.constant 1.5 : f16
    gpu.printf "%d %.2f %lld %d\\n", %byte, %half, %sx, %n : i8, f16, index, i32
    %zero = arith.constant 0 : i32
    %holds = arith.cmpi ne, %n, %zero : i32
    cf.assert %holds, "n must not be {0}"
    gpu.terminator
  }
  return
}
"""


def test_a_kernel_prints_and_asserts(capfd):
    talks = main(TALKS)
    talks(7)
    assert capfd.readouterr().out == "-3 1.50 1 7\n"
    with pytest.raises(RunError, match=r":11:5: error: .*n must not be \{0\}"):
        talks(0)


TRANSFERS = """
func.func @main(%x: memref<?x?xf32>, %y: memref<?x?xf32>, %device: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  gpu.set_default_device %device
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c2, %sy = %c1, %sz = %c1) {
    %row = arith.muli %tx, %c2 : index
    %pad = arith.constant -1.0 : f32
    %v = vector.transfer_read %x[%row, %c0], %pad : memref<?x?xf32>, vector<2x4xf32>
    vector.transfer_write %v, %y[%c0, %row]
      {in_bounds = [true, true], permutation_map = affine_map<(i, j) -> (j, i)>}
      : vector<2x4xf32>, memref<?x?xf32>
    gpu.terminator
  }
  return
}
"""


def test_a_kernel_transfers_padded_and_transposed_vectors_on_the_one_device():
    transfers, x, y = main(TRANSFERS), np.arange(9, dtype="f").reshape(3, 3), np.zeros((4, 4), "f")
    transfers(x, y, 0)
    assert y.tolist() == np.pad(x, (0, 1), constant_values=-1).T.tolist()
    with pytest.raises(RunError, match=r":12:5: error: index 3 is out of bounds"):
        transfers(x, y[:3].copy(), 0)
    with pytest.raises(RunError, match=r":6:3: error: cannot choose device 1"):
        transfers(x, y, 1)


TASKS = """
func.func @main(%x: memref<4xi32>) -> i32 {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %copied, %copy = async.execute -> !async.value<memref<4xi32>> {
    %d = gpu.alloc () : memref<4xi32>
    gpu.memcpy %d, %x : memref<4xi32>, memref<4xi32>
    async.yield %d : memref<4xi32>
  }
  %done, %second = async.execute [%copied] (%copy as %d: !async.value<memref<4xi32>>)
      -> !async.value<i32> {
    %inner = async.execute {
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
          threads(%tx, %ty, %tz) in (%sx = %c4, %sy = %c1, %sz = %c1) {
        %v = memref.load %d[%tx] : memref<4xi32>
        %square = arith.muli %v, %v : i32
        memref.store %square, %x[%tx] : memref<4xi32>
        gpu.terminator
      }
      async.yield
    }
    async.await %inner : !async.token
    %v = memref.load %x[%c1] : memref<4xi32>
    async.yield %v : i32
  }
  %result = async.await %second : !async.value<i32>
  return %result : i32
}
"""


def test_async_tasks_run_in_order_and_hand_on_their_values():
    x = np.arange(2, 6, dtype=np.int32)
    assert main(TASKS)(x) == 9 and x.tolist() == [4, 9, 16, 25]
    with pytest.raises(UnsupportedError, match="execute' op needs the target"):
        tilewright.compile(TASKS)["main"]


def launch(body, words=""):
    """Of one thread, in a function that has `%one`."""
    blocks = "blocks(%bx, %by, %bz) in (%gx = %one, %gy = %one, %gz = %one)"
    threads = "threads(%tx, %ty, %tz) in (%sx = %one, %sy = %one, %sz = %one)"
    return f"gpu.launch {blocks} {threads} {words} {{\n{body}\ngpu.terminator }}\n"


def program(outside, *lines):
    """`@main` gives what the lines leave in `%cell`, which starts as 0."""
    return f"""{outside}
    func.func @main() -> i32 {{
      %one = arith.constant 1 : index
      %zero = arith.constant 0 : i32
      %cell = memref.alloc() : memref<i32>
      memref.store %zero, %cell[] : memref<i32>
      {"".join(lines)}
      %result = memref.load %cell[] : memref<i32>
      return %result : i32
    }}"""


DOUBLE = """%g = memref.get_global @g : memref<i32>
  %old = memref.load %g[] : memref<i32>
  %new = arith.addi %old, %old : i32
  memref.store %new, %g[] : memref<i32>
"""
DOUBLES = program(
    f"""memref.global "private" @g : memref<i32> = dense<3>
    func.func private @double() {{ {DOUBLE} return }}""",
    "call @double() : () -> ()\n",
    launch(DOUBLE),
    launch("func.call @double() : () -> ()"),
    "%h = memref.get_global @g : memref<i32>\nmemref.copy %h, %cell : memref<i32> to memref<i32>",
)


def test_launches_and_the_host_share_a_global():
    doubles = main(DOUBLES)
    assert [doubles(), doubles()] == [24, 192]
    with pytest.raises(UnsupportedError, match=r":2:\d+: .*pass the memref as an argument"):
        main(DOUBLES.replace("@double() {", "@double() attributes {no_inline} {"))


@pytest.mark.parametrize("words", ["module(@m)", "function(@outer)"])
def test_a_launch_calls_the_hosts_function_where_its_module_has_another_of_that_name(words):
    functions = """func.func private @inner() -> i32 { %n = arith.constant N : i32 return %n : i32 }
    func.func private @outer() -> i32 { %n = call @inner() : () -> i32 return %n : i32 }"""
    outside = f"gpu.module @m {{ {functions.replace('N', '1')} }} {functions.replace('N', '2')}"
    body = "%n = func.call @outer() : () -> i32\nmemref.store %n, %cell[] : memref<i32>"
    assert main(program(outside, launch(body, words)))() == 2


def test_a_kernel_that_waits_for_a_later_launch_is_an_error_at_its_launch():
    meet = """%up = arith.constant 1 : i32
    %before = memref.atomic_rmw addi %up, %cell[] : (i32, memref<i32>) -> i32
    scf.while : () -> () {
      %now = memref.atomic_rmw addi %zero, %cell[] : (i32, memref<i32>) -> i32
      %is_alone = arith.cmpi eq, %now, %up : i32
      scf.condition(%is_alone)
    } do { scf.yield }"""
    both = (f"%{name} = {launch(meet).replace('launch', 'launch async')}" for name in "ab")
    with pytest.raises(RunError, match=r"deadlock.*no later launch starts") as caught:
        main(program("", *both, "gpu.wait [%a, %b]"))()
    assert caught.value.notes[-1].place.line == 7


def test_a_ranked_memref_is_registered_through_a_cast():
    ops = (f"gpu.host_{name} %cell : memref<i32>\n" for name in ("register", "unregister"))
    text = program("", *ops)
    assert main(text)() == 0
    assert upstream.mlir_opt(tilewright_opt(text)).count("memref<i32> to memref<*xi32>") == 2


def test_a_kernel_cannot_call_mlir_runners_functions():
    text = program("func.func private @printComma()", launch("func.call @printComma() : () -> ()"))
    with pytest.raises(UnsupportedError, match=r":8:1: .*only the host has it"):
        main(text)
