import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import upstream

from tilewright.cli.opt import command
from tilewright.compiler.registry import PASSES

SUM = """func.func @f(%x: i32) -> i32 {
  %0 = arith.constant 0 : i32
  %1 = arith.addi %x, %0 : i32
  %2 = arith.addi %x, %0 : i32
  %3 = arith.muli %1, %2 : i32
  return %3 : i32
}
"""
NESTED = f"{SUM}module @inner {{\n{SUM}}}\n"
BAD = "arith.constant 1 : ui8"


def opt(*arguments, text=SUM):
    return CliRunner().invoke(command, arguments, input=text, catch_exceptions=False)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["-", "-cse"],
        ["--cse", "--canonicalize=max-iterations=3", "-o", "-"],
        ["-o=-", "-mlir-print-op-generic", "--verify-each=0"],
        ["--mlir-print-op-generic=false", "-mlir-disable-threading"],
        ["--pass-pipeline=builtin.module(func.func(cse))"],
        ["-pass-pipeline", "builtin.module( builtin.module(any(canonicalize{max-iterations=2})) )"],
        ["-p", "any(inline{default-pipeline=''}, cse)"],
        ["--pass-pipeline=builtin.module()"],
        ["--mlir-print-debuginfo", "--mlir-print-local-scope"],
    ],
    ids=" ".join,
)
def test_the_output_is_mlir_opts(arguments):
    assert opt(*arguments, text=NESTED).stdout == upstream.run(NESTED, *arguments).stdout != ""


def test_ir_dumps_are_mlir_opts():
    flags = "-p", "any(func.func(cse),canonicalize)", "--mlir-print-ir-after-all"
    flags += "--mlir-print-ir-before-all", "--mlir-disable-threading"
    assert opt(*flags).stderr == upstream.run(SUM, *flags).stderr


def test_split_input_goes_on_after_an_error():
    text = f"{SUM}// -----\n{BAD}\n// -----\n{SUM}"
    result = opt("-split-input-file", text=text)
    assert (result.exit_code, result.stdout) == (1, upstream.run(text, "-split-input-file").stdout)
    assert result.stderr.splitlines()[:2] == [
        "<stdin>:9:1: error: 'arith.constant' op integer return type must be signless",
        BAD,
    ]
    assert opt("--split-input-file=// cut", text=f"{SUM}// cut\n{SUM}").stdout.count("@f") == 2


TWICE = "%a = arith.constant 1 {}\n%a = arith.constant 1 // expected-error {{{{redefinition}}}}"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (BAD + " // expected-error {{must be signless}}", ""),
        ("// expected-error@+1 {{signless}}\n" + BAD, ""),
        ("// expected-error @below {{signless}}\n" + BAD, ""),
        (BAD + "\n// expected-error @above {{signless}}", ""),
        (BAD + "\n// expected-error-re @-1 {{integer {{[a-z]+}} type}}", ""),
        (TWICE.format("// expected-note {{previously defined}}"), ""),
        (TWICE.format(""), "unexpected note: previously defined here"),
        (BAD, "unexpected error: 'arith.constant' op"),
        (BAD + " // expected-error {{sign.*}}", 'expected error "sign.*" was not produced'),
        ("// expected-error {{signless}}\n" + BAD, "was not produced"),
        ("// expected-warning {{careful}}", 'expected warning "careful" was not produced'),
        ("// expected-remark-re {{a {{(}} }}", "invalid regex"),
    ],
)
def test_verify_diagnostics(text, complaint):
    result = opt("--verify-diagnostics", text=text)
    assert complaint in result.stderr
    assert (
        result.exit_code == bool(complaint) == upstream.run(text, "-verify-diagnostics").returncode
    )


def test_only_expected_diagnostics():
    assert opt("--verify-diagnostics=only-expected", text=BAD).exit_code == 0


GATHERED = """shard.grid @g(shape = 2)
func.func @f(%x: tensor<4xf32>) -> tensor<4xi32> {
  %s = shard.sharding @g split_axes = [[0]] : !shard.sharding
  %y = shard.shard %x to %s : tensor<4xf32>
  %r = tensor.bitcast %y : tensor<4xf32> to tensor<4xi32> // expected-warning {{rank gathers it}}
  return %r : tensor<4xi32>
}"""


def test_warnings_are_diagnostics_too(caplog):
    flags = ("--shard-partition", "--verify-diagnostics")
    assert opt(*flags, text=GATHERED).exit_code == 0 and not caplog.records
    unexpected = opt(*flags, text=GATHERED.replace("expected-", ""))
    assert ":5:8: error: unexpected warning: 'tensor.bitcast'" in unexpected.stderr


def test_a_grid_without_ranks_is_not_partitioned():
    result = opt("--shard-partition", text=GATHERED.replace("shape = 2", "shape = 2x0"))
    assert result.exit_code == 1 and ":1:1: error: 'shard.grid' op has no ranks" in result.stderr


def test_unregistered_dialects_need_their_flag():
    text = '"my.op"() : () -> ()'
    assert opt(text=text).exit_code == 1
    assert text in opt("-allow-unregistered-dialect", text=text).stdout


def test_a_failure_leaves_the_output_file_alone(tmp_path):
    path = tmp_path / "a.mlir"
    path.write_text(SUM)
    assert opt(str(path), "--canonicalize", "-o", str(path)).exit_code == 0
    written = path.read_text()
    assert "arith.muli %arg0, %arg0" in written
    assert opt("-o", str(path), text=BAD).exit_code == 1
    assert (path.read_text(), list(tmp_path.iterdir())) == (written, [path])


def test_verify_each_catches_a_pass_that_breaks_the_program(monkeypatch):
    def careless(op):
        op.body.first.body.first.results[0].type = op.body.first.attributes["function_type"]

    monkeypatch.setattr("tilewright.passes.cse.cse", careless)
    assert "<stdin>:3:8: error:" in opt("--cse").stderr
    assert opt("--cse", "--verify-each=false").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--csee"], 2, "No such option"),
        (["--mlir-timing=maybe"], 2, "takes true or false"),
        (["--cse", "-p", "any(cse)"], 2, "can't be used with individual pass options"),
        (["-p", "cse"], 1, "wrapped with the anchor operation type"),
        (["-p", "any(csee)"], 1, "did you mean 'cse'?"),
        (["-p", "any(cse"], 1, "missing ')'"),
        (["-p", "any(cse))"], 1, "cannot read the pass pipeline at ')'"),
        (["-p", "any(cse{a=1)"], 1, "cannot read the pass pipeline at '{a=1)'"),
        (["-p", "any(" * 5000], 1, "levels deep"),
        (["-p", "func.func(cse)"], 1, "can't run 'func.func' pass manager on 'builtin.module'"),
        (["-p", "any(scf.for(cse))"], 1, "anchors no passes"),
        (["-p", "any(func.func(inline))"], 1, "run this pass on the module"),
        (["--cse=depth=1"], 1, "no such option 'depth'"),
        (["--canonicalize=max-iterations=many"], 1, "must be of type int"),
        (["missing.mlir"], 1, "cannot read missing.mlir"),
    ],
)
def test_bad_usage(arguments, status, message):
    result = opt(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


def test_timing_names_each_stage():
    rows = opt("--cse", "--mlir-timing").stderr.splitlines()[6:]
    assert [row.split()[-1] for row in rows] == ["Parser", "CSE", "Verifier", "Output", "Total"]


def test_help_lists_every_pass():
    text = opt("-help").stdout
    assert {f"--{name}" for name in PASSES} <= set(text.split())


def test_it_is_a_subcommand_too():
    arguments = [sys.executable, "-m", "tilewright", "opt", "-cse"]
    done = subprocess.run(arguments, input=SUM, capture_output=True, text=True, check=True)
    assert done.stdout == opt("-cse").stdout
