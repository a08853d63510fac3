"""The text that the passes give, against mlir-opt's where that is right."""

import itertools
import re

import pytest
from support import lit, outside, upstream

from tilewright import dialects
from tilewright.errors import Error
from tilewright.sharding.propagate import TRAVERSALS

PROPAGATE = "--pass-pipeline=builtin.module(func.func(sharding-propagation))"
PARTITION = "--pass-pipeline=builtin.module(func.func(sharding-propagation,shard-partition))"
T = "tensor<8x8xf32>"
SPLITS = ("[[]]", "[[0]]", "[[], [0]]", "[[0], [1]]", "[[1, 0]]")


def annotation(name, value, split, users=False, type=T):
    if split is None:
        return ""
    return (
        f"%{name}_s = shard.sharding @g split_axes = {split} : !shard.sharding\n"
        f"%{name} = shard.shard {value} to %{name}_s {'annotate_for_users' * users} : {type}\n"
    )


def layer(a=None, b=None, result=None, users=False, first="matmul", grid="2x2"):
    """`exp(a @ b)`, with these annotations."""
    x, w, y = ("%x" if a else "%a"), ("%w" if b else "%b"), ("%y" if result else "%e")
    return f"""shard.grid @g(shape = {grid})
    func.func @f(%a: {T}, %b: {T}, %c: {T}) -> {T} {{
      {annotation("x", "%a", a)}{annotation("w", "%b", b)}
      %m = linalg.{first} ins({x}, {w} : {T}, {T}) outs(%c : {T}) -> {T}
      %o = tensor.empty() : {T}
      %e = linalg.exp ins(%m : {T}) outs(%o : {T}) -> {T}
      {annotation("y", "%e", result, users)}
      return {y} : {T}
    }}"""


def collectives(text):
    names = r"(?:shard|tilewright)\.(all_\w+|reduce_scatter|update_halo|exchange)"
    return re.findall(names, lit.tilewright_opt(text, PARTITION))


def test_the_acceptance_file():
    path = outside.shared("acceptance/sharding_propagation.mlir")
    lit.filecheck(lit.tilewright_opt(path.read_text(), "--verify-each", PROPAGATE), str(path))


@pytest.mark.parametrize("traversal", TRAVERSALS)
def test_propagation_agrees_with_mlir_opt(traversal):
    programs = [
        layer(**{where: split}, users=users, first=first)
        for where, users in (("a", False), ("b", False), ("result", False), ("result", True))
        for split, first in itertools.product(SPLITS, ("matmul", "add"))
    ]
    programs += [layer(a, b) for a, b in itertools.product(SPLITS[:4], repeat=2)]
    flag = PROPAGATE.replace("propagation", f"propagation{{traversal={traversal}}}")
    outputs = upstream.mlir_opt_each(programs, flag)
    if "-" in traversal:  # we go on to the fixed point, which takes mlir-opt a second run
        outputs = upstream.mlir_opt_each(outputs, flag)
    for text, expected in zip(programs, outputs):
        assert lit.tilewright_opt(text, flag).rstrip() == expected.rstrip(), text


def test_partition_gives_the_signatures_and_collectives_of_mlir_opt():
    programs = [layer(a=split) for split in SPLITS] + [layer(b=split) for split in SPLITS]
    shown = re.compile(r"func\.func.*|shard\.all_.*?on (.*)|linalg\.matmul.*?(:.*?\))")
    for text, expected in zip(programs, upstream.mlir_opt_each(programs, PARTITION)):
        ours = lit.tilewright_opt(text, PARTITION)
        found, wanted = ([m[m.lastindex or 0] for m in shown.finditer(t)] for t in (ours, expected))
        assert found == wanted, text
        upstream.mlir_opt(ours)


def test_propagating_again_changes_nothing():
    once = lit.tilewright_opt(layer("[[0]]", "[[], [1]]", "[[]]", users=True), PROPAGATE)
    assert lit.tilewright_opt(once, PROPAGATE) == once


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("[[]]", "[[0], [1]]", ["all_slice", "all_slice"]),
        ("[[0, 1]]", "[[0]]", ["all_gather"]),
        ("[[0]]", "[[], [0]]", ["all_to_all"]),
        ("[[0]]", "[[], [1]]", ["all_slice", "all_gather"]),
        ("[[0], [1]]", "[[1], [0]]", ["exchange"]),
        ("[[0, 1]]", "[[1]]", ["exchange"]),
        ("[[0]]", "[[0]] halo_sizes = [1, 2]", ["update_halo"]),
        ("[[0]]", "[[0]] halo_sizes = [5, 0]", ["exchange"]),
        ("[[0]] halo_sizes = [1, 1]", "[[0]]", []),
    ],
)
def test_resharding_uses_the_fitting_collectives(source, target, expected):
    body = annotation("x", "%a", source) + annotation("y", "%x", target, users=True)
    text = f"shard.grid @g(shape = 2x2)\nfunc.func @f(%a: {T}) -> {T} {{{body} return %y : {T}}}"
    assert collectives(text) == expected


@pytest.mark.parametrize("users", [False, True])
def test_a_reduction_followed_by_a_split_is_a_reduce_scatter(users):
    assert collectives(layer("[[], [0]]", "[[0]]", "[[0]]", users)) == ["reduce_scatter"]


def test_a_forced_gather_warns_at_its_op(caplog):
    collectives(layer("[[0]]", "[[], [0]]"))
    (message,) = caplog.messages
    assert re.match(r"<stdin>:8:\d+: warning: 'linalg.matmul' op needs all of", message)


def test_a_gather_that_was_asked_for_does_not_warn(caplog):
    text = layer("[[0]]").replace("return %e", annotation("y", "%e", "[[]]", True) + "return %y")
    text = text.replace("%o = ", annotation("n", "%m", "[[0]]") + "%o = ")
    lit.tilewright_opt(text, "--sharding-propagation=traversal=forward", "--shard-partition")
    assert caplog.messages == []


def test_dropping_annotations():
    assert "shard.shard" not in lit.tilewright_opt(layer("[[0]]"), "--shard-drop-annotations")


def test_every_op_prints_as_in_mlir_opt():
    text = (outside.ROOT / "tests/dialects/samples/shard.mlir").read_text()
    for flags in ((), ("--mlir-print-op-generic",)):
        expected = upstream.mlir_opt(text, *flags)
        assert lit.tilewright_opt(text, *flags).rstrip() == expected.rstrip()
        assert lit.tilewright_opt(expected, *flags).rstrip() == expected.rstrip()


def test_the_mesh_spelling_reads():
    text = (outside.ROOT / "tests/dialects/samples/shard.mlir").read_text()
    older = text.replace("shard.grid", "mesh.mesh").replace("shard.", "mesh.")
    assert lit.tilewright_opt(older.replace("grid_axes", "mesh_axes")) == lit.tilewright_opt(text)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("shard.sharding @h split_axes = [[0]] : !shard.sharding", "undefined grid"),
        ("shard.sharding @g split_axes = [[0], [0]] : !shard.sharding", "duplicated"),
        ("shard.sharding @g split_axes = [[0]] halo_sizes = [1] : !shard.sharding", "all split"),
        (
            "shard.sharding @g split_axes = [[0]] sharded_dims_offsets = [0, 5, 3] "
            ": !shard.sharding",
            "non-decreasing",
        ),
        ("shard.grid_shape @g axes = [2] : index", "out of bounds"),
        (f"shard.all_gather %a on @g grid_axes = [0] gather_axis = 0 : {T} -> {T}", "expected 16"),
        (f"shard.all_slice %a on @g grid_axes = [1] slice_axis = 0 : {T} -> {T}", "not divisible"),
        (f"shard.broadcast %a on @g grid_axes = [0] root = [2] : ({T}) -> {T}", "out of bounds"),
        (f"shard.shift %a on @g grid_axes = [0] shift_axis = 1 offset = 1 : {T} -> {T}", "shift"),
    ],
)
def test_verifiers_refuse_what_mlir_opt_refuses(op, message):
    text = f"shard.grid @g(shape = 2x3)\nfunc.func @f(%a: {T}) {{\n%r = {op}\nreturn }}"
    with pytest.raises(Error, match=message) as raised:
        dialects.parse(text)
    assert raised.value.place.line == 3
    assert upstream.run(text).returncode
