"""`tilewright compile`, tested by the C programs that link what it writes."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file
from support import outside
from support.programs import random_array, relative_error, softmax_attention

from tilewright.cli.main import main

HERE, EXAMPLES = Path(__file__).parent, outside.ROOT / "examples"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-I."]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(*arguments, status=0):
    result = CliRunner().invoke(main, ["compile", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def output_of(*command, input=None):
    done = subprocess.run(command, input=input, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def check_attention(*command):
    rng = np.random.default_rng(0)
    for heads, m, k, n in [(1, 1, 1, 1), (2, 3, 37, 29), (3, 131, 101, 67)]:
        q, keys, v = arrays = [random_array(rng, (heads, size, n)) for size in (m, k, k)]
        scores = q.astype(float) @ keys.swapaxes(1, 2) / np.sqrt(n)
        expected = softmax_attention(np.where(np.tri(m, k, dtype=bool), scores, -np.inf), v)
        given = b"".join(np.array(x.shape).tobytes() + x.tobytes() for x in arrays)
        result = np.frombuffer(output_of(*command, input=given), np.float32)
        assert relative_error(result.reshape(expected.shape), expected) < 1e-5


def test_c_calls_dynamic_attention_with_only_libc_and_libm():
    cc = outside.tool("cc")
    export(EXAMPLES / "attention.mlir", "-o", "model.o", "--function", "causal_attention")
    libraries = ["-nodefaultlibs", "-lc", "-lm", "-lpthread"]
    output_of(cc, *STRICT, "-std=c99", HERE / "attention.c", "model.o", *libraries)
    check_attention("./a.out", "fork")
    shown = output_of(outside.tool("nm"), "--defined-only", "--extern-only", "-j", "model.o")
    assert shown.split() == [b"model_causal_attention"]

    output_of(cc, *STRICT, EXAMPLES / "export.c", "model.o", "-pthread", "-lm")
    mean, error = output_of("./a.out").decode().splitlines()
    assert mean == "token 99 of 100 gets 49.5"
    assert "attention.mlir:" in error and "query has head size 32 but key has 16" in error
    output_of(cc, "-shared", "-z", "defs", "-z", "text", "model.o", "-pthread", "-lm")


def test_the_same_export_for_aarch64():
    cc, qemu = outside.tool("aarch64-linux-gnu-gcc"), outside.tool("qemu-aarch64")
    choices = ["--function", "causal_attention", "--chip", "cortex-a72", "--prefix", "model"]
    export(EXAMPLES / "attention.mlir", "-o", "arm.o", "--header", "model.h", *choices)
    output_of(cc, *STRICT, "-static", HERE / "attention.c", "arm.o", "-pthread", "-lm")
    check_attention(qemu, "./a.out")


def test_the_whole_interface_from_c_and_cxx_with_two_objects():
    export(HERE / "interface.mlir", "-o", "one.o")
    export(HERE / "interface.mlir", "-o", "two.o", "--function", "weigh", "--function", "count")
    assert "two_scalars" not in Path("two.h").read_text()
    for compiler in (outside.tool("cc"), outside.tool("c++")):
        output_of(compiler, *STRICT, HERE / "interface.c", "one.o", "two.o", "-pthread", "-lm")
        output_of("./a.out")


def test_threads_take_turns_at_globals():
    export(outside.ROOT / "tests/support/stateful.mlir", "-o", "state.o")
    output_of(outside.tool("cc"), *STRICT, HERE / "turns.c", "state.o", "-pthread", "-lm")
    output_of("./a.out")


def weighted(seed):
    """Writes model.mlir and its weights, and gives those."""
    rng = np.random.default_rng(seed)
    w, total = random_array(rng, (48, 40)), random_array(rng, (48,))
    shutil.copy(outside.ROOT / "tests/support/weighted.mlir", "model.mlir")
    save_file({"w": w, "total": total, "calls": np.array(0)}, "model.safetensors")
    return w, total


@pytest.mark.parametrize("chip", ["native", "cortex-a72"])
def test_weights_come_from_the_file_that_belongs_to_the_object(chip):
    is_native = chip == "native"
    cc = outside.tool("cc" if is_native else "aarch64-linux-gnu-gcc")
    runner = [] if is_native else [outside.tool("qemu-aarch64")]
    weighted(0)
    export("model.mlir", "-o", "other.o", "--chip", chip)
    w, total = weighted(1)
    export("model.mlir", "-o", "model.o", "--chip", chip)
    output_of(cc, *STRICT, "-static", HERE / "weights.c", "model.o", "-pthread", "-lm")
    assert w[0].tobytes() not in Path("model.o").read_bytes()

    data = Path("model.weights").read_bytes()
    swapped = data[:64] + data[72:80] + data[64:72] + data[80:]
    made = {"cut": data[:-1], "head": data[:40], "long": data + b"\0", "swapped": swapped}
    for name, contents in {**made, "flipped": data[:-1] + b"\1", "empty": b""}.items():
        Path(name).write_bytes(contents)
    faults = {
        "%s%n": "No such file",
        ".": "Is a directory",
        "other.weights": "belongs to another object",
        **dict.fromkeys(["model.safetensors", "empty"], "is not a file of weights"),
        **dict.fromkeys(["cut", "head"], "is cut short"),
        **dict.fromkeys(["long", "swapped", "flipped"], "is damaged"),
    }
    x = random_array(np.random.default_rng(2), (5, 40))
    command = [*runner, "./a.out", *faults, "model.weights"]
    done = subprocess.run(command, input=x.tobytes(), capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    unloaded, *refusals, loaded = done.stderr.decode().splitlines()
    assert "the weights are not loaded; call model_load_weights first" in unloaded
    for line, (name, fault) in zip(refusals, faults.items(), strict=True):
        assert line.startswith("3 error: ") and name in line and fault in line
    assert loaded == "0 "
    y = x.astype(float) @ w.T
    expected = np.concatenate([y.ravel(), total + 2 * y.sum(0)])
    assert relative_error(np.frombuffer(done.stdout, np.float32), expected) < 1e-5


def test_no_output_may_replace_the_weights():
    weighted(0)
    for arguments in (["-o", "model.safetensors"], ["-o", "a.weights"]):
        assert "would replace" in export("model.mlir", *arguments, status=2)


CHECKS = """func.func @f(%t: tensor<f32>) {
  check.expect_eq(%t, %t) : tensor<f32>
  return
}"""


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (CHECKS, [], "in.mlir:2:3: error: ops that check or print cannot be exported"),
        ("func.func private @f()", [], "no public function"),
        ("func.func @f(%m: memref<2xf32, strided<[2]>>) { return }", [], "must be row-major"),
        ("func.func @f(%t: tensor<*xf32>) { return }", [], "in.mlir:1:1: error:"),
        ("func.func @f() { return }", ["--function", "g"], "there are: 'f'"),
        ("func.func @f() { return }", ["--chip", "cortex-a71"], "did you mean 'cortex-a7"),
        ("func.func @f() { return }", ["--prefix", "a;b"], "not a C identifier"),
        ("func.func @create() { return }", ["--prefix", "pthread"], "pthread_create is taken"),
        ("func.func @cast() { return }", ["--prefix", "static"], "static_cast is taken"),
        ("func.func @f() { return }", ["--header", "nowhere/out.h"], "cannot write nowhere/out.h"),
    ],
)
def test_an_error_leaves_the_old_files(text, arguments, message):
    old = {"in.mlir": text, "out.o": "an object", "out.h": "a header"}
    for name, contents in old.items():
        Path(name).write_text(contents)
    assert message in export("in.mlir", "-o", "out.o", *arguments, status=1)
    assert {path.name: path.read_text() for path in Path().iterdir()} == old


def test_no_output_may_replace_the_program_or_the_other():
    for arguments in (["-o", "in.mlir"], ["-o", "out.h"], ["-o", "a.o", "--header", "./a.o"]):
        assert "must be three files" in export("in.mlir", *arguments, status=2)
