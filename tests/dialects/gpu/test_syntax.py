"""The gpu, async, llvm, nvvm and rocdl dialects, read and printed by both us and mlir-opt."""

import re

import pytest
from support import upstream
from support.gpu import device_ops as ops
from support.lit import tilewright_opt
from support.outside import ROOT
from support.upstream import GENERIC, mlir_opt, parse

from tilewright.errors import Error
from tilewright.ir.definition import REGISTRY
from tilewright.text import print_ir

SAMPLES = {
    "gpu": (ROOT / "tests/support/gpu/gpu.mlir").read_text(),
    "async": """func.func @f(%x: f32) -> f32 {
      %t, %v:2 = async.execute -> (!async.value<f32>, !async.value<f32>) {
        async.yield %x, %x : f32, f32
      }
      %u = async.execute [%t, %t] (%v#0 as %y: !async.value<f32>) attributes {a.b} { async.yield }
      async.await %u : !async.token
      %z = async.await %v#1 : !async.value<f32> {a.b}
      return %z : f32
    }""",
    "llvm": ops.module("#nvvm.target", ops.LLVM + ops.FROM_LIBRARIES)
    + "llvm.func extern_weak hidden fastcc @varies(i32, ...) -> i32",
    "nvvm": ops.module('#nvvm.target<chip = "sm_90a">', ops.NVVM),
    "rocdl": ops.module("#rocdl.target", ops.ROCDL + ops.ROCDL_SYNTAX),
}
each_sample = pytest.mark.parametrize("text", SAMPLES.values(), ids=SAMPLES)


def words(text):
    return [line.split() for line in text.strip().split("\n")]


def test_every_op_has_a_sample():
    sampled = {op.name for text in SAMPLES.values() for op in parse(text).walk()}
    assert {name for name in REGISTRY if name.partition(".")[0] in SAMPLES} - sampled == set()


@each_sample
def test_each_reads_the_others_text_as_the_same_program(text):
    module, theirs = parse(text), mlir_opt(text, *GENERIC)
    assert print_ir(module, generic=True, aliases=False) == theirs
    assert mlir_opt(print_ir(module), *GENERIC) == theirs
    for spelling in (theirs, mlir_opt(text)):
        assert print_ir(parse(spelling), generic=True, aliases=False) == theirs


@each_sample
def test_we_print_the_same_text(text):
    assert words(print_ir(parse(text))) == words(mlir_opt(text))


@each_sample
def test_the_general_passes_leave_a_program_that_mlir_opt_reads(text):
    passes = ["--inline", "--cse", "--loop-invariant-code-motion", "--symbol-dce"]
    simpler = tilewright_opt(text, *passes)
    assert mlir_opt(simpler).count("volatile") == text.count("volatile")


@pytest.mark.parametrize(
    "flags",
    [
        ["--nvvm-attach-target", "--rocdl-attach-target", "--rocdl-attach-target"],
        ["--nvvm-attach-target=module=^a. O=3 fast ftz l=a.bc,b.bc ptxas-cmd-options=-v"],
        ["--nvvm-attach-target=chip=sm_90a features=+ptx80 triple=nvptx64-x-y"],
        ["--rocdl-attach-target=wave64=false daz finite-only unsafe-math correct-sqrt=false fast"],
        ["--rocdl-attach-target=module=b$ chip=gfx90a abi=500 O=0 features=+xnack l=c.bc"],
    ],
)
def test_attaching_targets_gives_what_mlir_opt_gives(flags):
    text = "gpu.module @ab [#nvvm.target] {}\ngpu.module @b {}\ngpu.module @c {}"
    assert words(tilewright_opt(text, *flags)) == words(mlir_opt(text, *flags))


def test_a_matrix_is_moved_as_later_releases_write_it():
    later, count = re.subn(
        r"\{leadDimension = (\d+) : index,?( transpose)?\}", r"leadDimension \1\2", SAMPLES["gpu"]
    )
    assert count == 2 and words(print_ir(parse(later))) == words(mlir_opt(SAMPLES["gpu"]))


def _kernel(body):
    return f"gpu.module @m {{ gpu.func @k(%x: f32, %p: !llvm.ptr) {{ {body}\ngpu.return }} }}"


def _launch(kernel, arguments=""):
    return f"""module attributes {{gpu.container_module}} {{
      gpu.module @m {{ gpu.func @k(%x: f32) kernel {{ gpu.return }}
        gpu.func @f() {{ gpu.return }} }}
      func.func @main(%n: index) {{
        gpu.launch_func {kernel} blocks in (%n, %n, %n) threads in (%n, %n, %n) {arguments}
        return
      }} }}"""


REFUSED = {
    "gpu.module @m <> {}": "expected attribute value",
    "gpu.module @m <1> {}": "'offloadingHandler' failed to satisfy constraint",
    "gpu.module @m [] {}": "array of GPU target attributes with at least 1 elements",
    "gpu.module @m [1] {}": "array of GPU target attributes with at least 1 elements",
    "gpu.module @m <#gpu.select_object<-1>> {}": "the object index must be positive",
    'gpu.module @m <#gpu.select_object<"a">> {}': "must be a GPU Target attribute",
    "gpu.module @m [#nvvm.target<O = 4>] {}": "optimization level must be a number between 0 and 3",
    'gpu.module @m [#nvvm.target<chip = "">] {}': "The target chip cannot be empty.",
    'gpu.module @m [#nvvm.target<abi = "5">] {}': "duplicate or unknown struct parameter name: abi",
    "gpu.module @m [#nvvm.target<link = [1]>] {}": "`link` array must be strings",
    "gpu.binary @b []": "an array of GPU object attributes with at least 1 elements",
    "gpu.module @m { gpu.func @k(f32) { gpu.return } }": "gpu.func requires named arguments",
    "gpu.module @m { gpu.func @k(%x: f32) -> f32 kernel { gpu.return %x : f32 } }": "void return",
    "gpu.module @m { gpu.func @k() workgroup(%w: f32) { gpu.return } }": "expected memref type",
    _kernel("%r = gpu.all_reduce %x {} : (f32) -> f32"): "either an op attribute or a non-empty",
    _kernel("%r = gpu.subgroup_reduce xor %x : (f32) -> f32"): "`xor` reduction operation is not",
    _kernel("%r = gpu.subgroup_reduce add %x cluster(size = 3) : (f32) -> f32"): "power of two",
    _kernel("%r = gpu.dynamic_shared_memory : memref<?xi8>"): "must be",
    _kernel("async.await %x : f32"): "must be async value type or async token type",
    _kernel("gpu.wait async"): "needs to be named when marked 'async'",
    _kernel("%r, %v = gpu.rotate %x, 4, 4 : f32"): "offset must be in the range [0, 4)",
    _kernel("%r = gpu.subgroup_broadcast %x, specific_lane : f32"): "lane must be specified",
    _kernel("%r = gpu.subgroup_mma_constant_matrix %x : f32"): "must be MMAMatrix type",
    _kernel("%r = llvm.add %x, %x : f32"): "signless integer",
    _kernel("%r = llvm.load %p atomic acquire : !llvm.ptr -> i32"): "expected alignment",
    _kernel("%r = llvm.mlir.addressof @k : !llvm.ptr"): "must reference a global",
    _kernel("llvm.call @none() : () -> ()"): "'none' does not reference a",
    _launch("@none::@k"): "kernel container 'none' is undefined",
    _launch("@m::@none"): "kernel function '@m::@none' is undefined",
    _launch("@m::@f"): "kernel function is missing the 'gpu.kernel' attribute",
    _launch("@m::@k"): "got 0 kernel operands but expected 1",
    _launch("@m::@k", "args(%n : index)"): "type of function argument 0 does not match",
    _launch("@m::@k").replace("gpu.container_module", ""): "closest surrounding module to have",
}


def test_we_refuse_what_mlir_opt_refuses_in_its_words():
    theirs = upstream.run(
        upstream.MARKER.join(f"{text}\n" for text in REFUSED), "--split-input-file"
    )
    for text, message in REFUSED.items():
        assert message in theirs.stderr
        with pytest.raises(Error) as caught:
            parse(text)
        assert message in caught.value.message and caught.value.place is not None
