"""What we make of the kernel's word on an Arm CPU, against Linux's header and QEMU's chips."""

import subprocess

import pytest
from support import outside
from support.stages import to_llvm

from tilewright.backends.cpu import arm_features, chips
from tilewright.compiler.reading import read
from tilewright.llvm import machine

LINUX_NAMES = {
    "crc": "HWCAP_CRC32",
    "lse": "HWCAP_ATOMICS",
    "fullfp16": "HWCAP_FPHP | HWCAP_ASIMDHP",
    "rdm": "HWCAP_ASIMDRDM",
    "complxnum": "HWCAP_FCMA",
    "rcpc": "HWCAP_LRCPC",
    "sha3": "HWCAP_SHA3",
    "dotprod": "HWCAP_ASIMDDP",
    "sve": "HWCAP_SVE",
    "fp16fml": "HWCAP_ASIMDFHM",
    "lse2": "HWCAP_USCAT",
    "rcpc-immo": "HWCAP_ILRCPC",
    "sve2": "HWCAP2_SVE2",
    "fptoint": "HWCAP2_FRINT",
    "i8mm": "HWCAP2_I8MM",
    "bf16": "HWCAP2_BF16",
}


@pytest.fixture(scope="module")
def capabilities(tmp_path_factory):
    """For an emulated chip: its two words of capabilities, and then those of each feature."""
    compiler, qemu = outside.tool("aarch64-linux-gnu-gcc"), outside.tool("qemu-aarch64")
    pairs = ["getauxval(AT_HWCAP), getauxval(AT_HWCAP2)"]
    pairs += [f"0, {bits}" if "HWCAP2" in bits else f"{bits}, 0" for bits in LINUX_NAMES.values()]
    text = f"""#include <asm/hwcap.h>
    #include <stdio.h>
    #include <sys/auxv.h>
    void show(unsigned long a, unsigned long b) {{ printf("%lu %lu\\n", a, b); }}
    int main(void) {{ {"".join(f"show({pair});" for pair in pairs)} }}"""
    program = tmp_path_factory.mktemp("arm") / "a.out"
    subprocess.run(
        [compiler, "-static", "-xc", "-", "-o", program], input=text.encode(), check=True
    )

    def of(chip):
        lines = subprocess.check_output([qemu, "-cpu", chip, program]).splitlines()
        return [tuple(map(int, line.split())) for line in lines]

    return of


def test_each_feature_has_the_bits_that_linux_gives_it(capabilities):
    assert list(arm_features.of_capabilities(0, 0)) == list(LINUX_NAMES)
    for name, words in zip(LINUX_NAMES, capabilities("max")[1:], strict=True):
        found = arm_features.of_capabilities(*words)
        assert [feature for feature, on in found.items() if on] == [name]


@pytest.mark.parametrize(
    ("host", "asked", "has_sdot"),
    [
        ("neoverse-n1", None, True),
        ("neoverse-n1", "neoverse-v1", True),
        ("cortex-a72", None, False),
        ("cortex-a72", "neoverse-v1", False),
    ],
)
def test_code_uses_what_the_kernel_reports(host, asked, has_sdot, capabilities, monkeypatch, capfd):
    words = dict(zip((16, 26), capabilities(host)[0]))
    monkeypatch.setattr(arm_features.sys, "platform", "linux")
    monkeypatch.setattr(arm_features, "_auxiliary", words.get)
    monkeypatch.setattr(chips, "_host_features", chips._host_features.__wrapped__)
    monkeypatch.setattr(chips, "_host_architecture", lambda: "aarch64")
    monkeypatch.setattr(chips.llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(chips.llvm, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(chips.llvm, "get_host_cpu_features", lambda: {"neon": True})
    chip = chips.runnable_chip(asked)
    module = read(outside.ROOT / "benchmarks/workloads/matmul.mlir").parse()
    assert (
        "sdot" in machine.assembly(to_llvm(module, "matmul_i8", chip)[0], chip.machine)
    ) == has_sdot
    counting = "define void @f(ptr %p) { atomicrmw add ptr %p, i64 1 seq_cst  ret void }"
    assert ("ldadd" in machine.assembly(counting, chip.machine)) == (host == "neoverse-n1")
    assert capfd.readouterr().err == ""  # LLVM knows every feature's name


@pytest.mark.skipif(arm_features.sys.platform != "linux", reason="reads Linux's auxiliary vector")
def test_the_auxiliary_vector_is_read():
    page_size = 6
    assert arm_features._auxiliary(page_size) == chips.os.sysconf("SC_PAGE_SIZE")
