import json
import os

import numpy as np
import pytest
from support.commands import EXAMPLES, start, tilewright
from support.targets import TARGETS

MATMUL = EXAMPLES / "matmul.mlir"
INPUTS = ["--input", "2x3xf32=1 2 3 4 5 6", "--input=3x2xf32=1"]
PROGRAM = """func.func @divide(%a: i32, %b: i32) -> (i32, f32) {
  %q = arith.divsi %a, %b : i32
  %nan = arith.constant 0x7FC00000 : f32
  return %q, %nan : i32, f32
}
func.func @fill(%x: f32, %m: memref<2xf32>) {
  linalg.fill ins(%x : f32) outs(%m : memref<2xf32>)
  return
}"""


def run(*arguments, input=None):
    return tilewright("run", *arguments, "--target=interpreter", input=input)


def divide(a, b, *arguments):
    return run("-", "--function=divide", f"--input={a}", f"--input={b}", *arguments, input=PROGRAM)


@pytest.mark.parametrize("target", TARGETS)
def test_prints_the_results(target):
    result = tilewright("run", MATMUL, *INPUTS, "--target", target, "--threads", 2)
    assert (result.exit_code, result.output) == (0, "2x2xf32=[6 6][15 15]\n")


def test_main_is_chosen_among_several_functions():
    text = PROGRAM.replace("@divide", "@main")
    assert run("-", "--input=6", "--input=2", input=text).output == "i32=3\nf32=nan\n"


def test_standard_input_and_several_results():
    assert divide(-7, 2).output == "i32=-3\nf32=nan\n"
    assert divide(-7, 2, "--output=", "--output=-").output == "f32=nan\n"


def test_a_function_without_results_shows_its_memrefs():
    result = run("-", "--function=@fill", "--input=2.5", "--input=2xf32", input=PROGRAM)
    assert result.output == "2xf32=2.5 2.5\n"


def test_json():
    assert json.loads(divide(7, 2, "--json").stdout) == {
        "function": "divide",
        "results": [
            {"shape": [], "element": "i32", "values": 3},
            {"shape": [], "element": "f32", "values": "nan"},
        ],
    }


def test_output_files(tmp_path):
    path = tmp_path / "out.npy"
    result = run(MATMUL, *INPUTS, f"--output=@{path}")
    assert (result.exit_code, result.output) == (0, "")
    assert np.load(path).tolist() == [[6, 6], [15, 15]]
    run(MATMUL, f"--input=@{path}", "--input=2x1xf32=1", f"--output=@{path}")
    assert np.load(path).tolist() == [[12], [30]]


def test_a_failed_run_leaves_files_alone(tmp_path):
    path = tmp_path / "out.npy"
    path.write_text("old")
    result = divide(1, 0, f"--output=@{path}", "--output=")
    assert result.exit_code == 1
    assert result.stderr.startswith("<stdin>:2:8: error: 'arith.divsi' op has an integer division")
    assert path.read_text() == "old"


@pytest.mark.parametrize("option", ["--expected-output", "--expected_output"])
def test_expected_output(option):
    near = run(MATMUL, *INPUTS, f"{option}=2x2xf32=6 6 15 15.0002")
    assert (near.exit_code, near.output) == (0, "1 result as expected\n")
    far = run(MATMUL, *INPUTS, f"{option}=2x2xf32=6 6 15.001 15")
    assert far.exit_code == 1
    assert "result 0 of @matmul differs: at index [1, 0] got 15.0, expected 15.001" in far.stderr
    assert divide(7, 2, f"{option}=3", f"{option}=nan").exit_code == 0
    assert divide(7, 2, f"{option}=4", f"{option}=(ignored)").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([MATMUL], "matmul.mlir:8:1: error: @matmul has 2 arguments, but --input is given 0 times"),
        (
            [MATMUL, *INPUTS[:2], "--input=3xf32=1"],
            "matmul.mlir:8:34: error: argument 1 of @matmul",
        ),
        ([MATMUL, *INPUTS[:2], "--input=2x2xf32=1"], "input 0 has size 3 but input 1 has 2"),
        ([MATMUL, *INPUTS, "--output=-", "--output=-"], "has 1 result, but --output is given 2"),
        ([MATMUL, "--function=other"], "no public function 'other'; it has: matmul"),
        ([EXAMPLES / "attention.mlir"], "choose one with --function: attention, causal_attention"),
        ([EXAMPLES / "missing.mlir"], "error: cannot read"),
        ([EXAMPLES], "error: cannot read"),
        (["-"], "<stdin> has no public function"),
    ],
)
def test_bad_input_gives_status_1(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [["--threads=0"], ["--target=abacus"], ["--output=out.npy"], ["--output=@a", "--output=@./a"]],
)
def test_bad_usage_gives_status_2(arguments):
    assert tilewright("run", MATMUL, *INPUTS, *arguments).exit_code == 2


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    process = start("run", MATMUL, *INPUTS, "--target=interpreter", stdout=writer)
    os.close(writer)
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 1)
