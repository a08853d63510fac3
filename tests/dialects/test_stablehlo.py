"""The verifiers of stablehlo, chlo and sdy refuse what JAX's own refuse, and say why."""

import subprocess
import sys

import pytest
from support.refusals import assert_refused_at_its_line, program
from support.stablehlo import as_jax_reads

HEAD = """!m = tensor<2x3xf32>
!s = tensor<f32>
!i = tensor<2x1xi32>
func.func @f(%m: !m, %s: !s, %i: !i, %n: tensor<i32>, %x: tensor<1x4x3xf32>) {
"""
GATHER = """%0 = "stablehlo.gather"(%m, %i) <{{dimension_numbers = #stablehlo.gather<{}, \
index_vector_dim = 1>, slice_sizes = array<i64: 1, {}>}}> : (!m, !i) -> !m"""
CONVOLUTION = """%0 = stablehlo.convolution(%x, %x) dim_numbers = {}, window = {{{}}} \
{{batch_group_count = 1 : i64, feature_group_count = {} : i64}} \
: (tensor<1x4x3xf32>, tensor<1x4x3xf32>) -> tensor<1x1x1xf32>"""
ROWS = "offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0]"
LAYOUTS = "[b, 0, f]x[o, 0, i]->[b, 0, f]"

REFUSED = {
    "stablehlo.add %m, %s : (!m, !s) -> !m": "expects operand #1 to be 'tensor<2x3xf32>'",
    "stablehlo.sine %i : !i": "expects floats or complex numbers",
    "stablehlo.compare BIG, %s, %s : (!s, !s) -> tensor<i1>": "one of EQ, NE",
    "stablehlo.select %s, %m, %m : !s, !m": "to be 'tensor<i1>'",
    "stablehlo.bitcast_convert %m : (!m) -> tensor<2x3xi8>": "cannot take the bits",
    "stablehlo.broadcast_in_dim %m, dims = [1, 0] : (!m) -> !m": "cannot broadcast size 2 to 3",
    "stablehlo.reshape %m : (!m) -> tensor<5xf32>": "cannot reshape 6 elements to 5",
    "stablehlo.transpose %m, dims = [0, 0] : (!m) -> !m": "distinct axes below 2",
    "stablehlo.slice %m [0:2, 1:4] : (!m) -> !m": "cannot take 1:4 of an axis of size 3",
    "stablehlo.dynamic_slice %m, %n, sizes = [1, 1] : (!m, tensor<i32>) -> !m": "3 operands",
    "stablehlo.concatenate %m, %m, dim = 1 : (!m, !m) -> !m": "to be 'tensor<2x6xf32>'",
    "stablehlo.iota dim = 0 : tensor<?xf32>": "static shape",
    "stablehlo.dot_general %m, %m, contracting_dims = [1] x [0] : (!m, !m) -> !m": "[3] and [2]",
    "stablehlo.fft %m, type = RFFT, length = [4] : (!m) -> tensor<2x3xcomplex<f32>>": "2x4xf32",
    "stablehlo.cholesky %m : !m": "square matrices",
    'stablehlo.composite "a.b" %m {decomposition = @g} : (!m) -> !m': "which is no function",
    "stablehlo.reduce(%m init: %s) applies stablehlo.add across dimensions = [0]"
    " : (!m, !s) -> !s": "to be 'tensor<3xf32>'",
    "chlo.zeta %m, %s : !m, !s -> !m": "expects operand #1",
    "sdy.sharding_constraint %m <@none, [{}, {}]> : !m": "which is no mesh",
}
REFUSED = {f"%0 = {line}": message for line, message in REFUSED.items()} | {
    GATHER.format(ROWS, 4): "to be 'tensor<2x4xf32>'",
    GATHER.format(ROWS.replace("map = [0]", "map = [0, 1]"), 3): "has 1 indices for [0, 1]",
    GATHER.format("offsets = [1]", 3): "has no such 'offsets'",
    CONVOLUTION.format(LAYOUTS, "", 2): "cannot split size 3 into 2 groups",
    CONVOLUTION.format(LAYOUTS, "stride = [0]", 1): "1 or more",
    CONVOLUTION.format(LAYOUTS.replace("o", "b"), "", 1): "expected each of o, i, 0 once",
}


@pytest.mark.parametrize("line", REFUSED)
def test_a_faulty_op_is_refused(line):
    assert_refused_at_its_line(HEAD, line, REFUSED[line])
    with pytest.raises(Exception, match="Unable to parse"):
        as_jax_reads(program(HEAD, line))


@pytest.mark.parametrize("line", [GATHER.format(ROWS, 3), CONVOLUTION.format(LAYOUTS, "", 1)])
def test_jax_reads_the_lines_that_those_are_made_from(line):
    assert "stablehlo" in as_jax_reads(program(HEAD, line))


@pytest.mark.parametrize(
    ("op", "loaded"), [("arith.negf", "False False"), ("stablehlo.negate", "True False")]
)
def test_only_its_own_programs_load_it_and_none_loads_jax(op, loaded):
    script = f"""if True:
        import sys, tilewright
        text = "func.func @f(%x: tensor<f32>) {{ %y = {op} %x : tensor<f32> \\n return }}"
        tilewright.compile(text)["f"](1.0)
        print(any("stablehlo" in name for name in sys.modules), "jax" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == loaded, done.stderr
