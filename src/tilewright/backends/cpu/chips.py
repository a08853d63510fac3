"""The CPUs that we know by name. LLVM can end the process on one it lacks, so we check first."""

from __future__ import annotations

import difflib
import os
import platform
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from tilewright.backends.cpu import arm_features
from tilewright.backends.cpu.templates import (
    AVX2,
    AVX512,
    DOT_PRODUCTS,
    NEON,
    PORTABLE,
    DotProduct,
    InstructionSet,
)
from tilewright.errors import ArgumentError, UnsupportedError
from tilewright.llvm.machine import Machine

_KB = 1024
_TRIPLES = {"x86_64": "x86_64-unknown-linux-gnu", "aarch64": "aarch64-unknown-linux-gnu"}

# The architecture, the instruction set, the L2 cache of one core, and the names.
_FAMILIES = (
    ("x86_64", PORTABLE, 256, "x86-64 x86-64-v2 core2 penryn nehalem westmere corei7"),
    ("x86_64", PORTABLE, 256, "sandybridge ivybridge silvermont goldmont tremont btver2"),
    ("x86_64", AVX2, 256, "x86-64-v3 haswell core-avx2 broadwell skylake"),
    ("x86_64", AVX2, 512, "znver1 znver2 znver3 gracemont sierraforest clearwaterforest"),
    ("x86_64", AVX2, 1024, "alderlake raptorlake meteorlake arrowlake lunarlake pantherlake"),
    ("x86_64", AVX512, 512, "icelake-client rocketlake"),
    ("x86_64", AVX512, 1024, "x86-64-v4 skylake-avx512 cascadelake cooperlake icelake-server"),
    ("x86_64", AVX512, 1024, "tigerlake znver4 znver5"),
    ("x86_64", AVX512, 2048, "sapphirerapids emeraldrapids graniterapids diamondrapids"),
    ("aarch64", NEON, 256, "cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a76 cortex-a78"),
    ("aarch64", NEON, 1024, "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 ampere1 cortex-x1"),
    ("aarch64", NEON, 2048, "apple-m1 apple-m2 apple-m3 apple-m4"),
)
# The chips that have each feature that a dot product needs, beyond their instruction set's own.
_SERVERS = "cooperlake znver4 znver5 sapphirerapids emeraldrapids graniterapids diamondrapids"
_EXTRAS = {
    "avx512bf16": _SERVERS,
    "avx512vnni": f"{_SERVERS} cascadelake icelake-client icelake-server rocketlake tigerlake",
    "avxvnni": "alderlake raptorlake meteorlake arrowlake lunarlake pantherlake gracemont "
    "sierraforest clearwaterforest",
    "dotprod": "cortex-a55 cortex-a76 cortex-a78 cortex-x1 neoverse-n1 neoverse-n2 neoverse-v1 "
    "neoverse-v2 ampere1 apple-m1 apple-m2 apple-m3 apple-m4",
}
_KNOWN = {name: family[:3] for family in _FAMILIES for name in family[3].split()}


@dataclass(frozen=True)
class Core:
    """What one core does in a cycle, on whole vectors of its instruction set."""

    multiply_adds: float = 2
    loads: float = 2
    stores: float = 1
    shuffles: float = 1
    instructions: float = 4
    latency: int = 4  # of a multiply-add
    l1_bytes: int = 32 * _KB
    l2_bandwidth: float = 32  # bytes
    l3_bandwidth: float = 14
    memory_bandwidth: float = 7
    core_bandwidth: float = 2  # from the caches of another core
    launch: int = 2000  # cycles to start a kernel, and to wait for its threads


# Where a chip differs from the usual core. Some run a 512-bit instruction as two halves.
_CORES = {
    "znver1": Core(multiply_adds=1, loads=1, stores=0.5, latency=5),
    "znver2 znver3": Core(shuffles=2),
    "znver4": Core(multiply_adds=1, loads=1, stores=0.5),
    "znver5": Core(shuffles=2, instructions=6, l2_bandwidth=64),
    "icelake-client rocketlake tigerlake": Core(multiply_adds=1, l2_bandwidth=48),
    "gracemont sierraforest clearwaterforest": Core(multiply_adds=1, loads=1, latency=6),
    "skylake-avx512 cascadelake cooperlake": Core(l2_bandwidth=48, l3_bandwidth=8),
    "cortex-a53 cortex-a55": Core(multiply_adds=1, loads=0.5, instructions=2),
    "neoverse-v1 neoverse-v2 cortex-x1": Core(multiply_adds=4, loads=3, instructions=8),
    "apple-m1 apple-m2 apple-m3 apple-m4": Core(multiply_adds=4, loads=3, instructions=8),
}
_USUAL_CORE = Core()
_CORE_OF = {name: core for names, core in _CORES.items() for name in names.split()}


@dataclass(frozen=True)
class Chip:
    name: str
    triple: str
    features: str  # for LLVM: what differs from the named chip
    isa: InstructionSet
    l2_bytes: int
    extras: tuple[
        str, ...
    ] = ()  # the features that it has, of those that special instructions need

    @property
    def core(self) -> Core:
        return _CORE_OF.get(self.name, _USUAL_CORE)

    @property
    def l3_bytes(self) -> int:
        """What a kernel can count on finding in the shared cache."""
        return 16 * self.l2_bytes

    @property
    def rates(self) -> dict[str, float]:
        """For the cost model."""
        core = self.core
        return {
            "multiply-adds": core.multiply_adds,
            "loads": core.loads,
            "stores": core.stores,
            "shuffles": core.shuffles,
            "instructions": core.instructions,
            "L2": core.l2_bandwidth,
            "L3": core.l3_bandwidth,
            "other cores": core.core_bandwidth,
            "memory": core.memory_bandwidth,
        }

    def level_holding(self, size: float) -> str | None:
        """The nearest memory beyond L1 that so many bytes must come from, as `rates` names it."""
        if size <= self.core.l1_bytes:
            return None
        return "L2" if size <= self.l2_bytes else "L3" if size <= self.l3_bytes else "memory"

    @property
    def machine(self) -> Machine:
        return Machine(self.triple, self.name, self.features)

    @property
    def dot_products(self) -> list[DotProduct]:
        return [dot for feature, dot in DOT_PRODUCTS[self.isa] if feature in self.extras]

    @property
    def looks_up(self) -> bool:
        """Whether one instruction picks each lane of a vector from a register of 16."""
        return "avx512f" in self.extras

    @property
    def converts_f16(self) -> bool:
        return self.isa is not PORTABLE

    @property
    def function_attributes(self) -> str:
        """Without these, LLVM splits wide vectors in two on some chips."""
        bits = 8 * self.isa.vector_bytes
        return f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'


def _host_architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@cache
def _host_features() -> dict[str, bool]:
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot tell on every system
        features = {}
    return features | arm_features.of_host() if _host_architecture() == "aarch64" else features


def _flags(features: dict[str, bool]) -> str:
    return ",".join(f"{'+' if on else '-'}{name}" for name, on in sorted(features.items()))


def named_chip(name: str) -> Chip:
    """The chip as LLVM knows it, whether or not this machine can run its code."""
    if name not in _KNOWN:
        close = difflib.get_close_matches(name, _KNOWN, 1)
        advice = f"did you mean '{close[0]}'?" if close else f"known chips: {', '.join(_KNOWN)}"
        raise ArgumentError(f"unknown chip '{name}'; {advice}")
    architecture, isa, l2 = _KNOWN[name]
    extras = tuple(feature for feature, names in _EXTRAS.items() if name in names.split())
    return Chip(name, _TRIPLES[architecture], "", isa, l2 * _KB, (*isa.features, *extras))


def runnable_chip(name: str | None) -> Chip:
    """This machine's chip, or a named one without the features that this machine lacks."""
    if os.name != "posix" or object.__basicsize__ < 16:
        raise UnsupportedError("the cpu target needs 64-bit Linux or macOS; on Windows, use WSL")
    features, triple, host = _host_features(), llvm.get_process_triple(), llvm.get_host_cpu_name()
    if name in (None, "native", "host", host):
        usable = (isa for isa in (AVX512, AVX2) if all(map(features.get, isa.features)))
        isa = NEON if _host_architecture() == "aarch64" else next(usable, PORTABLE)
        l2 = _KNOWN[host][2] if host in _KNOWN else 512
        extras = tuple(filter(features.get, (*isa.features, *_EXTRAS)))
        return Chip(host, triple, _flags(features), isa, l2 * _KB, extras)
    assert name is not None
    chip, architecture = named_chip(name), _host_architecture()
    if not chip.triple.startswith(architecture):
        raise ArgumentError(
            f"code for '{name}' cannot run on this machine, which is {architecture}"
        )
    if lacking := [feature for feature in chip.isa.features if not features.get(feature)]:
        raise ArgumentError(
            f"code for '{name}' cannot run on this {host}, which lacks {lacking[0]}"
        )
    absent = _flags({feature: on for feature, on in features.items() if not on})
    extras = tuple(filter(features.get, chip.extras))
    return replace(chip, triple=triple, features=absent, extras=extras)
