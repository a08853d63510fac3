"""Sinking and outlining beside mlir-opt's, on generated programs."""

import itertools
import random

import pytest
from support.lit import tilewright_opt
from support.outside import ROOT
from support.slips import ours
from support.sweeps import sampled
from support.upstream import mlir_opt, mlir_opt_each

from tilewright.gpu.binary.outlining import outline_kernels
from tilewright.gpu.binary.sinking import sink_index_computations

OUTSIDE = """
gpu.module @mine [#nvvm.target] {
  gpu.func @k() kernel { gpu.return }
  func.func private @leaf(index) -> index
}
memref.global "private" @table : memref<4xindex>
func.func private @leaf(index) -> index
func.func private @g_kernel(index) -> index
func.func @helper(%x: index) -> index {
  %y = func.call @leaf(%x) : (index) -> index
  return %y : index
}
"""
CONSTANTS = [0, 1, 1, 2, 32, 32, 2**31, 2**32, -1]


class Program:
    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), (f"%v{i}" for i in itertools.count())
        functions = [
            f"func.func @{name}(%n: index, %m: memref<?xindex>) {{\n"
            f"{self.ops(['%n'], depth=0, launches=0)}\nreturn\n}}"
            for name in "fg"
        ]
        self.text = "\n".join([functions[0], OUTSIDE, functions[1]])

    def ops(self, values, depth, launches):
        values, lines = list(values), []
        for _ in range(self.rng.randint(2, 7 - 2 * min(depth, 2))):
            name = next(self.names)
            lines.append(self.op(name, values, depth, launches))
            values += (
                [name] if lines[-1].startswith(f"{name} =") or f"\n{name} =" in lines[-1] else []
            )
        return "\n".join(lines)

    def op(self, name, values, depth, launches):
        rng = self.rng
        a, b, c = (rng.choice(values[-4:]) for _ in "abc")
        if depth < 3 and rng.random() < 0.3:
            if launches < 2 and rng.random() < 0.7:
                return self.launch(name, values, depth, launches)
            body = self.ops([*values, name + "i"], depth + 1, launches)
            return f"scf.for {name}i = {a} to {b} step {c} {{\n{body}\n}}"
        callee = rng.choice(["leaf", "helper"])
        return rng.choice(
            [
                *[f"{name} = arith.constant {rng.choice(CONSTANTS)} : index"] * 3,
                f"{name} = index.constant {rng.choice(CONSTANTS)}",
                f"{name} = memref.dim %m, {a} : memref<?xindex>",
                f"{name} = arith.addi {a}, {b} : index",
                f"{name}c = arith.cmpi ult, {a}, {b} : index\n"
                f"{name} = arith.select {name}c, {b}, {c} : index",
                f"{name} = func.call @{callee}({a}) : (index) -> index",
                f"{name}t = memref.get_global @table : memref<4xindex>",
                f"memref.store {a}, %m[{b}] : memref<?xindex>",
            ]
        )

    def launch(self, name, values, depth, launches):
        rng, inner = self.rng, list(values)
        text = rng.choice(["gpu.launch", f"{name}t = gpu.launch async"])
        for word in ["clusters", "blocks", "threads"][rng.random() < 0.7 :]:
            ids, sizes = [f"{name}{word}{axis}" for axis in "xyz"], rng.choices(values[-2:], k=3)
            pairs = ", ".join(f"{id}s = {size}" for id, size in zip(ids, sizes))
            text += f" {word}({', '.join(ids)}) in ({pairs})"
            inner.insert(rng.randrange(len(inner) + 1), rng.choice(ids) + rng.choice(["", "s"]))
        if not launches:  # mlir-opt crashes on most inner launches that name a module
            text += rng.choice(["", "", " module(@mine)", " module(@new)", " module(@helper)"])
        text += rng.choice(["", "", " function(@k)", " function(@other)"])
        text += rng.choice(["", f" workgroup({name}w: memref<4xf32, 3>)"])
        text += rng.choice(["", f" private({name}p: memref<2xf32, 5>)"])
        branch = rng.choice(["", "", "cf.br ^end\n^end:\n"])
        return f"{text} {{\n{self.ops(inner, depth + 1, launches + 1)}\n{branch}gpu.terminator\n}}"


@pytest.mark.parametrize(
    ("flag", "run"),
    [
        ("--gpu-kernel-outlining", outline_kernels),
        ("--gpu-launch-sink-index-computations", sink_index_computations),
    ],
    ids=["outlining", "sinking"],
)
def test_generated_launches_give_what_mlir_opt_gives(flag, run):
    texts, changed = [Program(seed).text for seed in range(sampled(30, 300))], 0
    for text, before, theirs in zip(texts, mlir_opt_each(texts), mlir_opt_each(texts, flag)):
        assert theirs and ours(text, run).split() == theirs.split(), text
        changed += theirs != before
    assert changed > len(texts) // 3


def test_an_inner_launch_may_name_a_module():
    sizes = "blocks(%a{0}, %b{0}, %c{0}) in (%d{0} = %n, %e{0} = %n, %f{0} = %n)"
    inner, outer = (
        f"gpu.launch {sizes.format(i)} {sizes.format(i + 1).replace('blocks', 'threads')}"
        for i in (0, 2)
    )
    body = f"{outer} {{ {inner} module(@mine) function(@k) {{ gpu.terminator }} gpu.terminator }}"
    outlined = ours(f"{OUTSIDE} func.func @f(%n: index) {{ {body} return }}", outline_kernels)
    assert "@mine::@k_0 " in mlir_opt(outlined) and "gpu.func @k_0()" in outlined


@pytest.mark.parametrize("option", ["", "=data-layout-str=#dlti.dl_spec<index=32:i32>"])
def test_every_form_of_launch_gives_what_mlir_opt_gives(option):
    text = (ROOT / "tests/support/gpu/gpu.mlir").read_text().replace("(@named)", "(@bare)")
    flags = ("--gpu-launch-sink-index-computations", f"--gpu-kernel-outlining{option}")
    assert tilewright_opt(text, *flags).split() == mlir_opt(text, *flags).split()
