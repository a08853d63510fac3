"""The shard dialect's verifiers and rewrites, and what partitioning prints, beside mlir-opt's."""

import random
import re

import numpy as np
import pytest
from support.sharding import ranks
from support.sharding.dialect_programs import MAKERS, programs
from support.sharding.random_programs import Program
from support.slips import ours
from support.sweeps import sampled
from support.upstream import mlir_opt_each

from tilewright import dialects
from tilewright.errors import Error
from tilewright.ir.definition import REGISTRY
from tilewright.passes.canonicalize import canonicalize
from tilewright.sharding.annotate import propagate_shardings
from tilewright.sharding.partition import partition_functions


def function(body, source, result=None, grid="2"):
    result = result or source
    return f"""shard.grid @g(shape = {grid})
    func.func @f(%x: {source}) -> {result} {{
      {body}
      return %y : {result}
    }}"""


def assert_valid_upstream(texts):
    for text, theirs in zip(texts, mlir_opt_each(texts)):
        assert text and theirs, text


def test_every_op_is_generated():
    assert {f"shard.{name}" for name in MAKERS} == {n for n in REGISTRY if n.startswith("shard.")}


def test_we_accept_and_refuse_what_mlir_opt_does():
    made = [(name, p) for name in MAKERS for p in programs(name, sampled(50, 200))]
    verdicts, rewritten = set(), []
    for (name, program), theirs in zip(made, mlir_opt_each([p.text for _, p in made])):
        verdicts.add((name, bool(theirs)))
        mine = ours(program.text)
        if mine and not theirs:
            assert "unproven" in program.marks and "uneven" not in program.marks, program.text
            rewritten.append(mine)
        elif program.marks == {"uneven"} and (printed := ours(f"module {{{program.text}}}")):
            assert not mine and not theirs, program.text
            rewritten.append(printed)
        elif "meaningless" in program.marks:
            assert not mine, program.text
        else:
            assert mine == theirs, program.text
    assert len(verdicts) == 2 * len(MAKERS) and rewritten
    assert_valid_upstream(rewritten)


def assert_canonical_forms_agree(texts):
    changed = 0
    for text, theirs in zip(texts, mlir_opt_each(texts, "--canonicalize")):
        if theirs:
            assert ours(text, canonicalize) == theirs, text
            changed += theirs != ours(text)
    assert changed > len(texts) // 10


def test_single_ops_are_canonicalised_as_by_mlir_opt():
    made = [p for name in MAKERS for p in programs(name, sampled(25, 150), faults=0)]
    assert_canonical_forms_agree([program.text for program in made])


def annotated_often(seed):
    rng, type, lines = random.Random(seed), "tensor<4x4xf32>", []
    for i in range(count := rng.randint(2, 4)):
        axes = rng.choice(["[[0]]", "[[0], []]", "[[], [0]]", "[[]]"])
        flag, source = rng.choice(["", "annotate_for_users"]), rng.choice(["%x", "%x", "%v0"])
        lines.append(f"%s{i} = shard.sharding @g split_axes = {axes} : !shard.sharding")
        lines.append(f"%v{i} = shard.shard {source if i else '%x'} to %s{i} {flag} : {type}")
    lines.append(f"%t1 = arith.subf %v0, %v1 : {type}")
    lines += [f"%t{i} = arith.mulf %t{i - 1}, %v{i} : {type}" for i in range(2, count)]
    lines.append(f"%y = arith.mulf %t{count - 1}, {rng.choice(['%v1', '%v0', '%x'])} : {type}")
    return function("\n".join(lines), type)


def test_annotations_of_one_value_merge_as_in_mlir_opt_and_keep_the_result():
    texts, x = list(map(annotated_often, range(sampled(60, 500)))), np.eye(4, dtype="f") + 2
    assert_canonical_forms_agree(texts)
    for text in texts[:20]:
        found = ranks.in_process(ours(text, canonicalize), 2)["f"](x)
        ranks.assert_same(found, ranks.on_one_device(text)["f"](x), note=text)


V = "tensor<2xf32>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"%y = shard.all_reduce %x on @g reduction = average : {V} -> {V}", [1.5, -2.5]),
        (
            f"""%n = shard.all_reduce %x on @g : {V} -> tensor<2xi32>
            %y = arith.sitofp %n : tensor<2xi32> to {V}""",
            [1, -2],
        ),
        (
            f"""%n = arith.negf %x : {V}
            %sent = shard.send %n on @g destination = [] : ({V}) -> {V}
            %y = shard.recv %x on @g source = [] : ({V}) -> {V}""",
            [-1.5, 2.5],
        ),
        (
            f"""%m = memref.alloc() : memref<2xf32>
            bufferization.materialize_in_destination %x in writable %m : ({V}, memref<2xf32>) -> ()
            %copy = shard.all_reduce %m on @g : memref<2xf32> -> memref<2xf32>
            %zero = arith.constant 0.0 : f32
            linalg.fill ins(%zero : f32) outs(%m : memref<2xf32>)
            %y = bufferization.to_tensor %copy : memref<2xf32> to {V}""",
            [1.5, -2.5],
        ),
    ],
    ids=["average", "element type", "message to self", "memref"],
)
def test_canonicalising_a_group_of_one_keeps_its_result(body, expected):
    for text in (function(body, V), ours(function(body, V), canonicalize)):
        assert ranks.in_process(text, 2)["f"](np.array([1.5, -2.5], "f")).tolist() == expected


@pytest.mark.parametrize(("size", "stay"), [(4, False), (6, True)])
def test_equal_offsets_stay_where_a_shard_shape_would_change(size, stay):
    body = f"""%s = shard.sharding @g split_axes = [[0]] sharded_dims_offsets = [0, 2, 4]
      : !shard.sharding
    %y = shard.shard_shape dims = [{size}] sharding = %s device = [1] : index"""
    assert ("offsets" in ours(function(body, V, "index"), canonicalize)) == stay


@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
@pytest.mark.parametrize("grid", ["2", "?"])
def test_partitioned_text_with_sizes_that_mlir_cannot_infer_opens_and_runs(grid, generic):
    seven, some = "tensor<7xf32>", "tensor<?xf32>"
    body = f"""%a = shard.all_slice %x on @g grid_axes = [0] slice_axis = 0 : {seven} -> {some}
    %y = shard.all_gather %a on @g grid_axes = [0] gather_axis = 0 : {some} -> {seven}"""
    if generic:
        group = "grid = @g, grid_axes = array<i16: 0>"
        body = f"""%a = "shard.all_slice"(%x) <{{{group}, slice_axis = 0 : index}}>
          : ({seven}) -> {some}
        %y = "shard.all_gather"(%a) <{{{group}, gather_axis = 0 : index}}> : ({some}) -> {seven}"""
    text, x = f"module {{{function(body, seven, grid=grid)}}}", np.arange(7, dtype="f")
    assert_valid_upstream([ours(text), ours(text, canonicalize)])
    ranks.assert_same(ranks.in_process(text, 2)["f"](x), x)


@pytest.mark.parametrize(
    ("op", "source", "result", "grid"),
    [
        ("all_gather %x on @g gather_axis = 0", "?", "3", "2"),
        ("all_slice %x on @g slice_axis = 0", "?", "2", "2"),
        ("all_slice %x on @g grid_axes = [0] slice_axis = 0", "4", "2", "?"),
        ("all_slice %x on @g grid_axes = [0] slice_axis = 0", "7", "3", "2"),
        ("all_to_all %x on @g grid_axes = [0] split_axis = 0 concat_axis = 1", "3x6", "3x6", "?"),
        ("all_to_all %x on @g grid_axes = [0] split_axis = 0 concat_axis = 1", "?x6", "3x?", "1"),
        ("all_to_all %x on @g grid_axes = [0] split_axis = 0 concat_axis = 1", "3x?", "?x3", "1"),
    ],
)
def test_other_sizes_that_cannot_be_inferred_are_refused(op, source, result, grid):
    source, result = f"tensor<{source}xf32>", f"tensor<{result}xf32>"
    with pytest.raises(Error, match="expected dynamic, but got"):
        dialects.parse(function(f"%y = shard.{op} : {source} -> {result}", source, result, grid))


def test_partitioned_programs_are_valid_upstream_on_known_and_open_grids():
    texts = [Program(3000 + seed).text for seed in range(sampled(20, 300))]
    opened = [re.sub(r"\(shape = \d+", "(shape = ?", t) for t in texts if "dims_offsets" not in t]
    assert_valid_upstream([ours(t, partition_functions, generic=True) for t in texts + opened])


def test_an_operand_used_twice_gets_one_annotation():
    body = f"""%s = shard.sharding @g split_axes = [[0]] : !shard.sharding
    %a = shard.shard %x to %s : {V}
    %e = tensor.empty() : {V}
    %y = linalg.mul ins(%a, %a : {V}, {V}) outs(%e : {V}) -> {V}"""
    pipeline = "--pass-pipeline=builtin.module(func.func(sharding-propagation{traversal=forward}))"
    mine = ours(function(body, V), lambda module: propagate_shardings(module, traversal="forward"))
    assert [mine] == mlir_opt_each([function(body, V)], pipeline)
