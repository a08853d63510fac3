"""Arguments by name, from Python and on the command line."""

import numpy as np
import pytest
from support import outside
from support.commands import tilewright as command

import tilewright

X, Y = np.float32([5, 7]), np.float32([1, 2])


def difference(first="x", second="y"):
    a, b = (f'{{iree.abi.name = "{name}"}}' if name else "" for name in (first, second))
    return f"""
func.func @main(%a: tensor<?xf32> {a}, %b: tensor<?xf32> {b})
    -> (tensor<?xf32> {{iree.abi.name = "gap"}}) {{
  %0 = arith.subf %a, %b : tensor<?xf32>
  return %0 : tensor<?xf32>
}}"""


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-emulator"])
def test_keywords_go_to_their_arguments(target):
    f, out = tilewright.compile(difference("self"), target)["main"], np.empty(2, np.float32)
    assert f(y=Y, self=X).tolist() == f(X, y=Y).tolist() == f(X, Y).tolist() == [4, 5]
    assert f(y=Y[::-1], self=X, out=out) is out
    assert out.tolist() == [3, 6]


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
@pytest.mark.parametrize(
    "names, values, named, message",
    [
        ("xy", [], {}, "is missing its arguments 'x', 'y'"),
        ("xy", [], {"y": Y}, "is missing its argument 'x'"),
        (["", "y"], [], {"y": Y}, "is missing its argument 0"),
        ("xy", [X], {"x": X}, "got its argument 'x' both by position and by name"),
        ("xy", [X], {"z": Y}, "has no argument named 'z'; it has: x, y"),
        ("xx", [X], {"x": Y}, "has no argument named 'x'; its arguments have no names"),
        ("xy", [X, Y, Y], {}, "takes 2 arguments, but got 3"),
        ("xy", [X], {"y": np.ones(2)}, "argument 'y' of @main must be"),
        ("xy", [X, Y], {"out": np.ones(2)}, "result 'gap' of @main has elements of float32"),
        (["x", "out"], [X], {"out": Y}, "give 'out' by position"),
        (["x", "local"], [X], {"local": Y}, "give 'local' by position"),
    ],
)
def test_a_wrong_call_says_which_name(target, names, values, named, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(difference(*names), target)["main"](*values, **named)


def test_a_tensor_that_requires_grad_is_read_only_where_no_gradient_is_expected():
    torch, f = outside.module("torch"), tilewright.compile(difference())["main"]
    x = torch.tensor(X, requires_grad=True)
    with pytest.raises(tilewright.Error, match=r"'x' of @main .* requires grad"):
        f(x, Y)
    with torch.no_grad():
        assert f(x, Y).tolist() == [4, 5]
        with pytest.raises(tilewright.Error, match="requires grad"):
            f(X, Y, out=x)


def run(name, text, *inputs):
    return command(name, "-", *(f"--input={each}" for each in inputs), input=text).output


@pytest.mark.parametrize(
    "inputs, shown",
    [
        (["y=2xf32=1 2", "x=2xf32=5 7"], "2xf32=4 5"),
        (["y = 2xf32=1 2", "2xf32=5 7"], "2xf32=4 5"),
        (["y=2xf32=1", "y=2xf32=1"], "got its argument 'y' twice"),
        (["y=2xf32=1"], "is missing its argument 'x'"),
        (["2xf32=1", "z=2xf32=1"], "has no argument named 'z'; it has: x, y"),
    ],
)
def test_run_takes_names(inputs, shown):
    assert shown in run("run", difference(), *inputs)


def test_bench_shows_how_to_give_the_argument_that_is_left_out():
    assert "as in --input x=128xf32" in run("bench", difference(), "y=2xf32")


def test_a_type_is_not_taken_for_a_name():
    text = """func.func @f(%a: index {iree.abi.name = "a"}, %b: index {iree.abi.name = "index"})
        -> index { return %a : index }"""
    assert run("run", text, "index=1", "index=2") == "index=1\n"
