"""gpu-module-to-binary: its objects, as the vendors' and LLVM's own tools see them."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from click.testing import CliRunner
from support import outside
from support.gpu import device_ops as ops
from support.gpu.ptx import assemble
from support.lit import filecheck, tilewright_opt
from support.upstream import mlir_opt, parse

from tilewright.cli.opt import command
from tilewright.gpu.binary import child, chips, tools

HOPPER, CDNA = (
    '#nvvm.target<chip = "sm_90a", features = "+ptx83">',
    '#rocdl.target<chip = "gfx90a">',
)
ELF_FLAGS = 48  # the offset of the byte in which a cubin names its chip
KERNEL = """
gpu.module @m [TARGET] {
  gpu.func @k(%a: memref<?xf32>, %h: memref<?xbf16>) workgroup(%w: memref<64xf32, 3>) kernel {
    %i = gpu.global_id x
    %t = gpu.thread_id x
    %n = gpu.grid_dim y
    %x = memref.load %a[%i] : memref<?xf32>
    memref.store %x, %w[%t] : memref<64xf32, 3>
    gpu.barrier
    %y = memref.load %w[%n] : memref<64xf32, 3>
    %sum = gpu.all_reduce add %y uniform {} : (f32) -> f32
    %z = math.exp %sum : f32
    %narrow = arith.truncf %z : f32 to bf16
    memref.store %narrow, %h[%i] : memref<?xbf16>
    MORE
    gpu.return
  }
}
"""
F64_SINE = """%wide = arith.extf %x : f32 to f64
    %sine = math.sin %wide : f64
    %back = arith.truncf %sine : f64 to f32
    memref.store %back, %a[%i] : memref<?xf32>"""


def kernel(target, more=""):
    return KERNEL.replace("TARGET", target).replace("MORE", more)


def objects_in(text):
    binaries = (op for op in parse(text).walk() if op.name == "gpu.binary")
    return [each for op in binaries for each in op.attributes["objects"]]


def made(text, options):
    return [
        each.data for each in objects_in(tilewright_opt(text, f"--gpu-module-to-binary={options}"))
    ]


def refusal(text, options="format=isa"):
    arguments = [f"--gpu-module-to-binary={options}"]
    result = CliRunner().invoke(command, arguments, input=text, catch_exceptions=False)
    assert result.exit_code == 1
    return result.stderr


def shown_by(name, data, tmp_path, *flags):
    (path := tmp_path / "object").write_bytes(data)
    command = [outside.tool(f"{name}-22", name), *flags, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def extra_and_lld(tmp_path, monkeypatch):
    """Hides any CUDA toolkit: only the `cuda` extra and the linker can be found."""
    outside.module("nvidia.cuda_nvcc")
    (tmp_path / "bin").mkdir()
    for name in ("ld.lld", "mlir-opt", "llvm-objdump"):
        (tmp_path / f"bin/{name}-22").symlink_to(outside.tool(f"{name}-22", name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(tools, "_SYSTEM_CUDA", tmp_path / "cuda")
    for name in ("CUDA_ROOT", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ROCM_ROOT", "ROCM_HOME"):
        monkeypatch.delenv(name, raising=False)


def test_the_system_s_toolkit_is_found_with_no_setting(monkeypatch, tmp_path):
    (ptxas := tmp_path / "bin/ptxas").parent.mkdir()
    ptxas.touch()
    monkeypatch.setattr(tools, "_SYSTEM_CUDA", tmp_path)
    assert tools.find_ptxas()[-1] == ptxas


@pytest.fixture
def no_tools(monkeypatch):
    monkeypatch.setattr(tools, "_cuda_roots", lambda toolkit: [])
    monkeypatch.setattr(tools, "_rocm_roots", lambda toolkit: [])
    monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize(
    ("name", "flags", "checks"),
    [
        ("gpu_module_syntax", ["--split-input-file", "--verify-diagnostics"], []),
        ("gpu_module_to_binary", ["--gpu-module-to-binary=format=llvm"], []),
        ("gpu_module_to_binary", ["--gpu-module-to-binary=format=isa"], ["--check-prefix=ISA"]),
    ],
)
def test_acceptance(name, flags, checks):
    path = outside.shared(f"acceptance/{name}.mlir")
    text = tilewright_opt(path.read_text(), *flags)
    filecheck(text, str(path), *checks)
    first = text.partition("// -----")[0]
    assert mlir_opt(first).split() == first.split()


@pytest.mark.parametrize(
    ("format", "magic"), [("bin", b"\x7fELF"), ("fatbin", b"\x50\xed\x55\xba")]
)
def test_real_objects_need_only_the_extra_and_lld(extra_and_lld, format, magic):
    text = outside.shared("acceptance/gpu_module_to_binary.mlir").read_text()
    printed = tilewright_opt(text, f"--gpu-module-to-binary=format={format}")
    assert mlir_opt(printed).split() == printed.split()
    old, new, _, amd, _ = found = objects_in(printed)
    assert [each.format for each in found] == [format] * 3 + ["bin", format]
    assert old.data.startswith(magic) and amd.data.startswith(b"\x7fELF")
    for each, number in ((old, 70), (new, 80)):
        cubin = each.data[each.data.index(b"\x7fELF") :]
        assert cubin[ELF_FLAGS] == number and b".text.store" in cubin


@pytest.mark.parametrize(
    ("chip", "lanes"),
    [
        ('"gfx90a:xnack-"', 64),
        ('"gfx1100", flags = {no_wave64}', 32),
        ('"gfx9-4-generic", flags = {no_wave64}', 64),
        ('"gfx11-generic", flags = {no_wave64}', 32),
    ],
)
def test_llvm_disassembles_an_amd_object_and_agrees_with_its_table(chip, lanes, tmp_path):
    outside.tool("ld.lld-22", "ld.lld")
    printed = tilewright_opt(kernel(f"#rocdl.target<chip = {chip}>"), "--gpu-module-to-binary")
    (found,) = objects_in(printed)
    code = shown_by("llvm-objdump", found.data, tmp_path, "--disassemble")
    assert all(word in code for word in ("<k>:", "s_barrier", "ds_bpermute_b32", "s_endpgm"))
    notes = shown_by("llvm-readelf", found.data, tmp_path, "--notes", "--file-header")
    assert "DYN (Shared object file)" in notes and f"wavefront_size = {lanes} " in printed
    for name in ("group_segment_fixed_size", "sgpr_count", "vgpr_count", "wavefront_size"):
        assert f"{name} = {re.search(rf'[.]{name}: +([0-9]+)', notes)[1]} : i64" in printed


def test_amd_reads_the_size_of_dynamic_shared_memory_from_its_packet():
    more = """%raw = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
        %c0 = arith.constant 0 : index
        %size = memref.dim %raw, %c0 : memref<?xi8, #gpu.address_space<workgroup>>
        memref.store %x, %a[%size] : memref<?xf32>"""
    assert re.search(rb"s_load_dword .* 0x1c", made(kernel(CDNA, more), "format=isa")[0])


def test_amd_prints_through_rocms_library_in_the_toolkit(tmp_path):
    """A stand-in for the library keeps the count of the arguments of each call."""
    (tmp_path / "amdgcn/bitcode").mkdir(parents=True)
    (tmp_path / "amdgcn/bitcode/ockl.bc").write_text(
        """define i64 @__ockl_printf_begin(i64) { ret i64 4096 }
        define i64 @__ockl_printf_append_string_n(i64 %s, ptr, i64, i32) { ret i64 %s }
        define i64 @__ockl_printf_append_args(i64 %s, i32 %n, i64, i64, i64, i64, i64, i64, i64,
                                              i32 %last) {
          %code = mul i32 %n, 1000
          %sum = add i32 %code, %last
          store volatile i32 %sum, ptr inttoptr (i64 4096 to ptr)
          ret i64 %s
        }"""
    )
    text = kernel(CDNA, f'gpu.printf "x", {", ".join(["%x"] * 9)} : {", ".join(["f32"] * 9)}')
    (assembly,) = made(text, f"format=isa toolkit={tmp_path}")
    assert hex(7000).encode() in assembly and hex(2001).encode() in assembly


def test_amd_inline_assembly_is_assembled(tmp_path):
    outside.tool("ld.lld-22")
    text = ops.module(
        CDNA, ['i32 | llvm.inline_asm "v_bfrev_b32 $0, $1", "=v,v" %a : (i32) -> i32']
    )
    assert b"v_bfrev_b32" in made(text, "format=isa")[0]
    assert "v_bfrev_b32" in shown_by("llvm-objdump", made(text, "format=bin")[0], tmp_path, "-d")
    assert "invalid instruction" in refusal(text.replace("v_bfrev", "v_nothing"), "format=bin")


def test_llvm_reads_the_bitcode_and_gpu_kernel_alone_makes_a_kernel(tmp_path):
    text = "gpu.module @m [#nvvm.target, #rocdl.target] {\n"
    text += "llvm.func @k() attributes {gpu.kernel} { llvm.return } }"
    nvidia, amd = (shown_by("llvm-dis", d, tmp_path, "-o", "-") for d in made(text, "format=llvm"))
    assert "ptx_kernel void @k" in nvidia and "amdgpu_kernel void @k" in amd


def _instructions(assembly):
    """How often each is used, but for those that follow from the order of the blocks."""
    names = re.findall(r"(?m)^\s+(?:@!?%\w+ )?([a-z][\w.:]*)[ \t;]", assembly.decode())
    return Counter(
        n for n in names if not re.search("bra|mov|nop|waitcnt|(setp.|cmp_)(eq|ne).[bu]32", n)
    )


@pytest.mark.parametrize(
    ("target", "lines"),
    [(HOPPER, ops.LLVM), (HOPPER, ops.NVVM), (CDNA, ops.LLVM), (CDNA, ops.ROCDL)],
)
def test_every_op_becomes_the_instructions_that_mlir_opt_makes(target, lines):
    text = ops.module(target, lines)
    (theirs,) = objects_in(mlir_opt(text, "--gpu-module-to-binary=format=isa"))
    (ours,) = made(text, "format=isa")
    assert _instructions(ours) == _instructions(theirs.data) and len(_instructions(ours)) > 20
    registers = [set(re.findall(rb"%[a-z_]{4,}[\w.]*", code)) for code in (ours, theirs.data)]
    assert registers[0] == registers[1]


@pytest.mark.parametrize(
    ("target", "conversion"),
    [('#nvvm.target<chip = "sm_80">', "nvvm"), (CDNA, "rocdl{chipset=gfx90a}")],
)
def test_what_upstreams_conversions_make_is_compiled(extra_and_lld, target, conversion):
    passes = f"convert-scf-to-cf,convert-gpu-to-{conversion},reconcile-unrealized-casts"
    lowered = mlir_opt(kernel(target), f"--pass-pipeline=builtin.module(gpu.module({passes}))")
    assert "gpu.func" not in lowered and "llvm.cond_br" in lowered
    assert made(lowered, "format=bin")[0].startswith(b"\x7fELF")


def test_libdevice_is_linked_and_leaves_nothing_else(extra_and_lld):
    for text in (kernel(HOPPER, F64_SINE), ops.module(HOPPER, ops.FROM_LIBRARIES)):
        (ptx,) = made(text, "format=isa")
        assert b".extern .func" not in ptx and b".visible .func" not in ptx and b"fma.rn.f64" in ptx


def test_a_users_library_is_linked(tmp_path):
    (library := tmp_path / "library.ll").write_text(
        "define i32 @magic() { ret i32 123456 }\ndefine i32 @spare() { ret i32 0 }"
    )
    text = ops.module(HOPPER, ["i32 | llvm.call @magic() : () -> i32"])
    text = text.replace("llvm.func @kernel", "llvm.func @magic() -> i32\nllvm.func @kernel")
    (ptx,) = made(text, f"format=isa l={library}")
    assert b"123456" in ptx and b"spare" not in ptx
    assert "needs 'magic', which neither the module nor a linked" in refusal(text, "format=bin")
    assert "cannot read a library to link" in refusal(text, f"format=isa l={tmp_path}/none.bc")


def test_another_process_in_another_folder_gives_the_same_bytes(extra_and_lld, tmp_path):
    text, flag = kernel(f"{HOPPER}, {CDNA}"), "--gpu-module-to-binary=format=fatbin"
    environment = {**os.environ, "PYTHONHASHSEED": "7", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "tilewright", "opt", flag]
    other = subprocess.run(command, input=text, capture_output=True, text=True, env=environment)
    assert other.stdout == tilewright_opt(text, flag)


def test_a_handler_in_the_options_comes_first_and_nested_modules_are_not_skipped():
    inner = "gpu.module @m <#gpu.select_object<1>> [#nvvm.target, #rocdl.target] {}"
    text = f"module {{ module {{ {inner} }} }}"
    flag = "--gpu-module-to-binary=format=isa section=.gpu"
    assert "gpu.binary @m <#gpu.select_object<1 : i64>>" in tilewright_opt(text, flag)
    printed = tilewright_opt(text, f"{flag} handler=#gpu.select_object<#nvvm.target>")
    assert "gpu.binary @m <#gpu.select_object<#nvvm.target>>" in printed
    assert 'properties = {O = 2 : i32, section = ".gpu"}, assembly = ' in printed


def test_ptx_that_is_newer_than_ptxas_is_assembled_and_its_options_are_passed(extra_and_lld):
    text = kernel('#nvvm.target<chip = "sm_80", features = "+ptx90">')
    assert b".version 9.0" in made(text, "format=isa")[0]
    assert made(text, "format=bin opts='--opt-level 0'") != made(text, "format=bin")
    assert "`ptxas` invocation failed" in refusal(text, "format=bin opts=--nonsense")


def test_llvm_accepts_the_version_of_ptx_that_we_choose_for_every_chip():
    for chip, first in chips.FIRST_PTX.items():
        job = child.Job("", "nvptx64-nvidia-cuda", chip, f"+ptx{first}", 0, ["assembly"])
        reply = child.run(job)
        assert reply.log == "" and f".target {chip}".encode() in reply.made["assembly"]


MMA = [line for line in ops.NVVM if "mma.sync" in line][:1]
MFMA = [line for line in ops.ROCDL if "mfma" in line]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (kernel('#nvvm.target<chip = "sm_81">'), "", ":2:1: error: .*unknown NVIDIA chip 'sm_81'"),
        (kernel('#rocdl.target<chip = "mi300">'), "", "unknown AMD chip 'mi300'"),
        (kernel('#rocdl.target<chip = "gfx999">'), "", "unknown chip 'gfx999'"),
        (kernel('#nvvm.target<features = "+fast">'), "", r"unknown feature '\+fast'"),
        (kernel('#nvvm.target<triple = "x86_64">'), "", "must start with nvptx64-"),
        (kernel(HOPPER.replace("83", "60")), "", r"sm_90a needs '\+ptx80' or later"),
        (kernel(CDNA).replace("grid_dim", "cluster_id"), "", "needs sm_90 or later"),
        (kernel(CDNA, "nvvm.barrier0"), "", ":15:5: .*another vendor's, and cannot run on gfx90a"),
        (ops.module('#nvvm.target<chip = "sm_70">', MMA), "", "'nvvm.mma.sync' op is not avail"),
        (ops.module('#rocdl.target<chip = "gfx1100">', MFMA), "", "16f16' op is not available on"),
        (kernel(CDNA).replace("64xf32", "99999xf32"), "", "local memory .* exceeds limit"),
        (kernel(HOPPER, "%m = memref.alloc() : memref<i8>\nmemref.dealloc %m : memref<i8>"), "",
         "'memref.alloc' op is not supported in device code"),
        (kernel(HOPPER, "%m = tensor.empty() : tensor<2xi8>"), "", "with type tensor<2xi8> is not"),
        (kernel(HOPPER).replace("@m", "@m <#gpu.select_object<1>>"), "", "index 1 is out of range"),
        (kernel(HOPPER), "handler=#gpu.select_object<#rocdl.target>", "#rocdl.target is not among"),
        (kernel(HOPPER), "handler=1", "the handler must be a #gpu.select_object"),
        (kernel(HOPPER), "toolkit=/no/where", "the toolkit '/no/where' does not exist"),
        (kernel(HOPPER), "format=elf", "Invalid format specified."),
        ("gpu.module @m {}", "", ":1:1: error: the module has no target attributes"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)  # fmt: skip
def test_what_cannot_be_compiled_is_a_clear_error(text, options, message):
    assert re.search(message, refusal(text, f"format=isa {options}"))


def test_llvms_end_is_not_ours():
    assert "not available" in refusal(ops.module("#nvvm.target", MMA))
    assert b".entry k(" in made(kernel("#nvvm.target"), "format=isa")[0]


@pytest.mark.parametrize(
    ("target", "more", "format", "message"),
    [
        (HOPPER, "", "bin", r"cannot find ptxas.*tilewright\[cuda\]"),
        (HOPPER, F64_SINE, "isa", "'math.sin' op needs __nv_sin, but cannot find libdevice"),
        (CDNA, "", "bin", "cannot find ld.lld"),
        (CDNA, F64_SINE, "isa", "'math.sin' op needs __ocml_sin_f64, but cannot find ocml.bc"),
    ],
    ids=["ptxas", "libdevice", "lld", "ocml"],
)
def test_a_missing_tool_is_named(no_tools, target, more, format, message):
    assert re.search(message, refusal(kernel(target, more), f"format={format}"))


def test_a_kernel_may_take_over_four_kib_of_parameters():
    parameters = ", ".join(f"%a{n}: memref<?xf32>" for n in range(130))
    target = '#nvvm.target<chip = "sm_80">'
    text = f"gpu.module @m [{target}] {{ gpu.func @k({parameters}) kernel {{ gpu.return }} }}"
    (assembly,) = made(text, "format=isa")
    assert b".version 8.1" in assembly
    assemble(assembly.decode(), "sm_80")
