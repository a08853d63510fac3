"""Transform scripts beside a program."""

import pytest
from support import upstream

import tilewright
from tilewright import dialects
from tilewright.passes.symbol_dce import symbol_dce
from tilewright.text import print_ir

PAYLOAD = """func.func @main() -> i32 {
  %c = arith.constant 3 : i32
  return %c : i32
}
"""
SEQUENCES = """transform.named_sequence private @elsewhere(!transform.any_op {transform.readonly})
transform.named_sequence @__transform_main(%root: !any {transform.consumed}) {
  // A bracket in a comment ) or in a string closes nothing.
  %f = transform.structured.match ops{["func.func"]} attributes {a = #map, b = "}"} in %root
    : (!any) -> !transform.op<"func.func">
  %tiled, %loops:2 = transform.structured.tile_using_for %root tile_sizes [2, [4]]
    : (!any) -> (!any, !any, !any)
  transform.apply_patterns to %f { transform.apply_patterns.canonicalization }
    : !transform.op<"func.func">
  transform.yield
}
"""
ALIASES = "!any = !transform.any_op\n#map = affine_map<(d0) -> (d0 + 1)>\n"
OLDER = "transform.sequence failures(propagate) {\n^bb0(%op: !transform.any_op):\n}\n"


def marked(text):
    return f"module attributes {{transform.with_named_sequence}} {{\n{text}}}\n"


FILES = {
    "after": ALIASES + PAYLOAD + marked(SEQUENCES),
    "around": ALIASES + marked(SEQUENCES + PAYLOAD),
    "beside a module": ALIASES + marked(SEQUENCES) + f"module {{\n{PAYLOAD}}}\n",
    "at the top": OLDER + ALIASES + PAYLOAD + OLDER,
}
each_file = pytest.mark.parametrize("text", FILES.values(), ids=FILES)


@each_file
def test_the_program_runs(text):
    program = tilewright.compile(text)
    assert list(program) == ["main"]
    assert program["main"]() == 3


@each_file
def test_a_script_is_printed_back(text):
    expected = upstream.mlir_opt(text)
    for form in (
        text,
        upstream.mlir_opt(text, "--mlir-print-op-generic", "--mlir-print-debuginfo"),
    ):
        printed = print_ir(dialects.parse(form, any_dialect=False))
        assert upstream.mlir_opt(printed) == expected
        assert print_ir(dialects.parse(printed)) == printed


def test_a_function_that_only_a_script_names_is_kept():
    script = "transform.named_sequence @s() { transform.func.cast_and_call @used }\n"
    module = dialects.parse(f"func.func private @used()\nfunc.func private @unused()\n{script}")
    symbol_dce(module)
    assert print_ir(module) == f"module {{\n  func.func private @used()\n  {script}}}\n"


@pytest.mark.parametrize(("script", "column"), [("{ (", 22), ("{ (] }", 23), (") {}", 20)])
def test_unbalanced_brackets_are_an_error(script, column):
    with pytest.raises(tilewright.Error, match=r"unbalanced '.' in a transform script") as raised:
        tilewright.compile(f"{PAYLOAD}transform.sequence {script}")
    assert (raised.value.place.line, raised.value.place.column) == (5, column)


def test_a_misspelt_op_is_not_taken_for_part_of_a_script():
    with pytest.raises(tilewright.Error, match="op 'func' is unknown"):
        tilewright.compile(OLDER + PAYLOAD.replace("func.func", "func"))
