import pytest

from tilewright.compiler import registry
from tilewright.dialects import parse
from tilewright.errors import Error
from tilewright.text import print_ir
from tilewright.text.lexer import MAX_NESTING


def error_of(text, **options):
    with pytest.raises(Error) as caught:
        parse(text, "a.mlir", **options)
    return caught.value


def test_a_diagnostic_shows_the_line_and_a_caret():
    assert str(error_of("\n  arith.addii %a, %b : i32\n")).splitlines() == [
        "a.mlir:2:3: error: op 'arith.addii' is unknown; did you mean 'arith.addi'?",
        "  arith.addii %a, %b : i32",
        "  ^",
    ]


def test_an_error_names_the_line_of_the_model():
    error = error_of('arith.constant 1 : ui8 loc(#a)\n#a = loc("layer"("model.py":3:4))')
    assert str(error).splitlines()[-1] == "model.py:3:4: note: the op comes from here, in 'layer'"


def test_characters_pasted_from_a_page_are_named():
    assert error_of("module {\n\xa0 }").message.endswith("a no-break space")
    assert error_of("\u201cmy.op\u201d()").message.endswith("a left double quotation mark")


def test_the_least_index_reads_back_from_an_affine_map():
    generic = print_ir(
        parse(f"func.func @f() {{ affine.for %i = 0 to {-(2**63)} {{}} return }}"), True
    )
    assert f"() -> ({-(2**63)})" in generic and print_ir(parse(generic), True) == generic
    assert "too large" in error_of(f"#m = affine_map<() -> ({2**63})>").message


def test_unknown_dialects():
    text = "arith.constant {a = #my.thing<1>} 1"
    assert "#my.thing<1>" in print_ir(parse(text))
    assert "'my' is not registered" in error_of(text, any_dialect=False).message
    assert "allow-unregistered-dialect" in error_of('"my.op"() : () -> ()').message


def test_aliases_inside_unknown_attributes_are_spelled_out():
    text = "#m = affine_map<(i) -> (i)>\narith.constant {a = #my.thing<#m>} 1"
    assert "#my.thing<affine_map<(d0) -> (d0)>>" in print_ir(parse(text))


def branches(depth):
    body = "scf.if %c {\n" * depth + 'cf.assert %c, ""' + "}" * depth
    return f"func.func @f(%c: i1) {{ {body} return }}"


@pytest.mark.parametrize("generic", [False, True])
def test_deep_programs_work(generic):
    text = print_ir(parse(branches(MAX_NESTING - 5)), generic)
    module = parse(text).clone({})
    for name in ("inline", "cse"):
        registry.find(name).run(module)
    assert print_ir(module, generic) == text


@pytest.mark.parametrize(
    "text",
    [
        branches(5000),
        "#a = " + "[" * 5000,
        "!a = " + "tuple<" * 5000,
        "!a = " + "(" * 5000,
        "#a = loc(" + "fused[" * 5000,
        "#a0 = 1\n" + "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(5000)),
    ],
    ids=range(6),
)
def test_deeper_ones_are_refused(text):
    assert "levels deep" in error_of(text).message


def test_aliases_that_double_are_refused():
    text = "#a0 = 1\n" + "".join(f"#a{i + 1} = [#a{i}, #a{i}]\n" for i in range(60))
    assert "too much text" in error_of(text).message


@pytest.mark.parametrize("aliases", [False, True])
def test_locations_that_double_stay_small(aliases):
    doubling = "".join(f"#l{i + 1} = loc(callsite(#l{i} at #l{i}))\n" for i in range(2000))
    module = parse(f"#l0 = loc(unknown)\n{doubling}arith.constant 1 loc(#l2000)")
    assert len(print_ir(module, debug_info=True, aliases=aliases)) < 2_000_000
