"""Programs that print their results, run by mlir-runner and by both of our targets."""

import re
import subprocess

import numpy as np
from support import upstream

import tilewright

_LOWERING = """func.func(lower-vector-mask) one-shot-bufferize{bufferize-function-boundaries}
    convert-bufferization-to-memref convert-linalg-to-loops lower-affine scf-forall-to-for
    func.func(lower-vector-multi-reduction) convert-vector-to-scf{full-unroll} expand-realloc
    memref-expand expand-strided-metadata lower-affine convert-complex-to-standard convert-scf-to-cf
    convert-math-to-llvm convert-math-to-libm convert-vector-to-llvm arith-expand convert-to-llvm
    reconcile-unrealized-casts"""


def on_mlir_runner(text):
    return without_addresses(run_mlir_runner(text).stdout)


def run_mlir_runner(text):
    passes = ",".join(_LOWERING.split())
    lowered = upstream.mlir_opt(text, f"--pass-pipeline=builtin.module({passes})")
    command = upstream.mlir_runner("-O0")
    done = subprocess.run(command, input=lowered, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[:3000]
    return done


def on_target(text, target, capsys, **options):
    tilewright.compile(text, target=target, **options)["main"]()
    return without_addresses(capsys.readouterr().out)


def assert_prints_as_mlir_runner(text, capsys):
    expected = on_mlir_runner(text).splitlines()
    assert expected
    assert on_target(text, "interpreter", capsys).splitlines() == expected
    assert on_target(text, "cpu", capsys, threads=2).splitlines() == expected


def without_addresses(text):
    return re.sub(r"base@ = 0x[0-9a-f]+ ", "", text)


def shaped(kind, shape, element):
    return f"{kind}<{''.join(f'{size}x' for size in shape)}{element}>"


def literal(array, element):
    array = np.asarray(array)
    return str(array.astype(float if "f" in element else int).tolist())
