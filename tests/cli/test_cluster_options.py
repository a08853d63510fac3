"""The options that describe the ranks, as people type them, on each command that has them."""

import json
import shlex

import pytest
from support.commands import tilewright
from support.layered import layered

from tilewright import quantities

DOUBLE = """func.func @f() -> tensor<8xf32> {
  %x = arith.constant dense<1.5> : tensor<8xf32>
  %y = arith.addf %x, %x : tensor<8xf32>
  check.expect_eq_const(%y, dense<3.0> : tensor<8xf32>) : tensor<8xf32>
  return %y : tensor<8xf32>
}"""
COMMANDS = {
    "shard": "shard - --json",
    "run": "run - --target interpreter",
    "check": "check - --target interpreter",
    "bench": "bench - --target interpreter --seconds 0",
    "explain": "explain - --json",
}


def typed(words, input=DOUBLE):
    return tilewright(*shlex.split(words), input=input)


@pytest.mark.parametrize(
    ("option", "text", "value"),
    [
        *(("grid", text, [2, 2]) for text in ("2x2", "2X2", "2,2", "2 x 2", "2*2", "2\xd72")),
        *(("memory-per-rank", text, 80e9) for text in ("80GB", "80 GB", "80gb", "80G", "8e10")),
        *(("memory-per-rank", text, 1.5 * 2**30) for text in ("1.5GiB", "1536Mi", "1.5gib")),
        *(("flops", text, 4e14) for text in ("400T", "400TFLOPS", "400 TFLOP/s", "400TFLOPs")),
        *(("latency", text, 5e-6) for text in ("5us", "5 \xb5s", "5000ns", ".005ms", "5e-6")),
        *(("bandwidth", text, 25e9) for text in ("25GB/s", "25gb/s", "25GBps", "25G")),
        *(("bandwidth", text, 25e9) for text in ("200Gb/s", "200Gbps", "200 gbit/s")),
        ("bandwidth", "25GB/s, 400GB/s", [25e9, 400e9]),
        ("memory-bandwidth", "3.35TB/s", 3.35e12),
        ("dynamic-size", "2048", 2048),
    ],
)
def test_spellings(option, text, value):
    result = tilewright("shard", "-", "--json", f"--{option}", text, input=DOUBLE)
    (function,) = json.loads(result.stdout)["functions"]
    assert function["cluster"][option.replace("-", "_")] == pytest.approx(value)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_bad_values_are_quoted_with_an_example(command):
    for option, texts in {
        "--grid": ("", "2x", "0x4", "2x?", "-2", "[2, 2]"),
        "--memory-per-rank": ("80Gb", "0", "-1GB", "lots", "1e999", "1,5GB", ""),
        "--flops": ("4GB", "nan"),
        "--latency": ("5 minutes", "5us,", "20,5us"),
        "--bandwidth": ("25,400GB/s", "1,500MB/s", "fast"),
        "--sharding": ("w", "w=", "=[[0]]", "w=[0]", "w=0", "w=[[0]", "w=[[x]]"),
    }.items():
        for text in texts:
            result = tilewright(*command.split(), "--ranks=2", f"{option}={text}", input=DOUBLE)
            assert result.exit_code == 2, (option, text)
            assert f"'{option}'" in result.stderr and repr(text) in result.stderr
            assert "such as" in result.stderr or "as in" in result.stderr
    assert typed(f"{command} --dynamic-size 0").exit_code == 2


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_each_command_takes_them_all(command):
    rates = "--flops 400T --latency 20us,5us --bandwidth 25GB/s,400GB/s --dynamic-size 64"
    result = typed(f"{command} --ranks 4 --grid 2x2 --memory-per-rank 1MiB {rates}")
    assert result.exit_code == 0, result.output
    if command.startswith("explain"):
        plan = json.loads(result.stdout)["sharding"]
        assert (plan["grid"]["shape"], plan["cluster"]["latency"][0]) == ([2, 2], 20 * 1e-6)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid 2x2", "the grid 2x2 has 4 ranks, but the job has 2"),
        ("--memory-per-rank 4B", "no plan fits in 4 B on each rank"),
        ("--latency 1us,2us,3us", "latency has 3 figures"),
        ("--sharding 'w*=[[0]]'", "no parameter or global of the program fits 'w*'"),
    ],
)
def test_options_that_do_not_fit_the_program(command, options, message):
    result = typed(f"{command} --ranks 2 {options}")
    assert result.exit_code == 1 and message in result.output


@pytest.mark.parametrize("name", ["run", "check", "bench", "explain"])
def test_a_grid_is_not_ignored_for_want_of_ranks(name):
    result = typed(f"{COMMANDS[name]} --grid 2x4")
    assert result.exit_code == 2 and "needs --ranks 8" in result.stderr


def test_the_first_pattern_that_fits_holds():
    patterns = "--sharding 'layers.0.down = [[], [0]]' --sharding '*.down=[[0]]'"
    result = typed(f"shard - --grid 2 --json {patterns}", layered(2))
    values = json.loads(result.stdout)["functions"][0]["values"]
    assert [(v["label"], v["sharding"], v["pattern"]) for v in values if v["pattern"]] == [
        ("layers.0.down", "[[], [0]]", "layers.0.down"),
        ("layers.1.down", "[[0]]", "*.down"),
    ]


@pytest.mark.parametrize(
    ("write", "units"),
    [
        (quantities.bytes_text, quantities.BYTES),
        (quantities.seconds_text, quantities.SECONDS),
        (quantities.rate_text, quantities.BYTE_RATES),
        (lambda rate: quantities.rate_text(rate, "FLOP"), quantities.FLOPS),
    ],
)
def test_what_is_printed_can_be_typed(write, units):
    for number in (1.37**n for n in range(-50, 120)):
        assert quantities.quantity(write(number), units) == pytest.approx(number, rel=1e-3)
