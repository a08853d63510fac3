"""Shardy's attributes and StableHLO's collectives in text that JAX does not write."""

import json
import random

import numpy as np
import pytest
from support.commands import tilewright as command
from support.sharding.ranks import in_process, on_one_device

from tilewright import dialects
from tilewright.errors import ArgumentError, Error, UnsupportedError
from tilewright.interpreter import Interpreter
from tilewright.interpreter.shard_ranks import run_ranks
from tilewright.ir import verify
from tilewright.passes.lowering import import_shardings
from tilewright.text import print_ir

T, X = "tensor<8x4xf32>", np.arange(32, dtype=np.float32).reshape(8, 4)


def negation(sharding, mesh='["a"=4, "b"=2]'):
    return f"""sdy.mesh @mesh = <{mesh}>
    func.func @main(%x: {T} {{sdy.sharding = #sdy.sharding<{sharding}>}}) -> {T} {{
      %y = stablehlo.negate %x : {T}
      return %y : {T}
    }}"""


def imported(text):
    import_shardings(module := dialects.parse(text))
    verify(module)
    return module


def annotations(text):
    found = (op for op in imported(text).walk() if op.name == "shard.shard")
    return [
        (dialects.shard.split_axes(op["sharding"].op), "annotate_for_users" in op.attributes)
        for op in found
    ]


@pytest.mark.parametrize(
    ("sharding", "grid", "axes"),
    [
        ('@mesh, [{"b", "a"}, {}]', [4, 2], [[1, 0], []]),
        ('@mesh, [{"a":(2)2}, {"a":(1)2, "b"}]', [2, 2, 2], [[1], [0, 2]]),
        ('@mesh, [{"a", ?}p1, {?}], replicated={"b"}', [4, 2], [[0], []]),
        ('@mesh, [{}, {"b"}], unreduced={"a"}', [4, 2], [[], [1]]),
        ('mesh<["u"=1, "v}"=2], device_ids=[1, 0]>, [{"u"}, {"v}"}]', [2], [[], [0]]),
    ],
)
def test_an_arguments_sharding_is_reported_on_the_meshs_own_grid(sharding, grid, axes):
    text = negation(sharding)
    (report,) = json.loads(command("shard", "-", "--json", input=text).stdout)["functions"]
    assert (report["grid"]["shape"], report["values"][0]["split_axes"]) == (grid, axes)
    np.testing.assert_array_equal(in_process(text, int(np.prod(grid)))["main"](X), -X)


@pytest.mark.parametrize(
    ("sharding", "mesh"),
    [("[{?}, {?}]", '["a"=2]'), ("[{}, {}]", "[]"), ("[]", "[], device_ids=[3]")],
    ids=["open", "empty", "maximal"],
)
def test_some_shardings_say_nothing(sharding, mesh):
    text = negation(f"@mesh, {sharding}", mesh)
    assert annotations(text) == []
    np.testing.assert_array_equal(in_process(text, 2)["main"](X), -X)


def test_each_way_to_state_a_sharding_binds_its_own_side():
    rows, columns, whole = (f"@m, [{s}]" for s in ('{"a"}, {}', '{}, {"a"}', "{}, {}"))
    text = f"""sdy.mesh @m = <["a"=2]>
    func.func @main(%x: {T} {{sdy.sharding = #sdy.sharding<{rows}>}},
                    %unused: {T} {{sdy.sharding = #sdy.sharding<{columns}>}})
        -> ({T} {{sdy.sharding = #sdy.sharding<{whole}>}}) {{
      %a = stablehlo.negate %x {{sdy.sharding = #sdy.sharding_per_value<[<{columns}>]>}} : {T}
      %b = stablehlo.abs %a : {T}
      sdy.sharding_group %b group_id=1 : {T}
      sdy.sharding_group %x group_id=1 : {T}
      %c = sdy.reshard %b <{columns}> : {T}
      return %c : {T}
    }}"""
    rows, columns, whole = [(0,), ()], [(), (0,)], [(), ()]
    constraints = [(axes, flag) for axes in (columns, rows, columns) for flag in (True, False)]
    assert annotations(text) == [(columns, False), (rows, False), *constraints, (whole, True)]
    np.testing.assert_array_equal(in_process(text, 2)["main"](X, X), X)


def test_the_mesh_must_be_as_large_as_the_job_but_one_device_ignores_it():
    text = negation('@mesh, [{"a"}, {}]')
    with pytest.raises(ArgumentError, match=r":1:1: .*@mesh of shape 4x2 needs 8 ranks.* has 2"):
        in_process(text, 2)["main"]
    np.testing.assert_array_equal(on_one_device(text)["main"](X), -X)


@pytest.mark.parametrize(
    ("sharding", "message"),
    [
        ('@mesh, [{"c"}, {}]', 'names axis "c", which its mesh lacks'),
        ('@mesh, [{"a"}, {"a":(2)2}]', 'uses axis "a" twice'),
        ('@mesh, [{"a":(2)4}, {}]', "that axis has size 4"),
        ('@mesh, [{"a"}]', "has a sharding of rank 1"),
        ("@mesh, [{a}, {}]", "malformed sharding"),
        ('@other, [{"a"}, {}]', "names @other, which is no mesh"),
        ('mesh<["a"=0]>, [{}, {}]', "needs one positive size"),
        ('mesh<["a"=2], device_ids=[1, 1]>, [{}, {}]', "each number below 2 once"),
    ],
)
def test_a_bad_sharding_is_an_error_at_its_op(sharding, message):
    with pytest.raises(Error, match=f":2:5: .*{message}"):
        imported(negation(sharding))


def manual(body, mesh='["a"=2, "b"=2]', part="tensor<2x4xf32>"):
    rows = '[<@mesh, [{"a", "b"}, {}]>]'
    return f"""sdy.mesh @mesh = <{mesh}>
    func.func @main(%x: {T}) -> {T} {{
      %y = sdy.manual_computation(%x) in_shardings={rows} out_shardings={rows}
          manual_axes={{"a", "b"}} (%mine: {part}) {{
        {body.replace("!t", part)}
        sdy.return %r : {part}
      }} : ({T}) -> {T}
      return %y : {T}
    }}"""


def test_collectives_and_ids_count_devices_and_not_places_in_the_mesh():
    body = """%id = stablehlo.partition_id : tensor<ui32>
        %n = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
        %all = stablehlo.broadcast_in_dim %n, dims = [] : (tensor<f32>) -> !t
        %root = "stablehlo.collective_broadcast"(%mine) {
          replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>,
          channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (!t) -> !t
        %r = stablehlo.add %root, %all : !t"""
    text = manual(body, '["a"=2, "b"=2], device_ids=[2, 0, 3, 1]')
    expected = X.reshape(4, 2, 4)[[1, 1, 3, 3]] + np.float32([2, 0, 3, 1])[:, None, None]
    np.testing.assert_array_equal(in_process(text, 4)["main"](X), expected.reshape(8, 4))
    printed = print_ir(imported(text))
    assert "tilewright.manual" in printed and print_ir(dialects.parse(printed)) == printed
    with pytest.raises(UnsupportedError, match=r":3:12: .*several devices; run .* with --ranks"):
        on_one_device(text)["main"]


def test_a_manual_body_must_have_the_shards_types():
    with pytest.raises(Error, match=r":3:12: .*tensor<2x4xf32>"):
        imported(manual("%r = stablehlo.negate %mine : !t", part="tensor<4x4xf32>"))


def test_a_devices_own_number_is_refused_among_whole_tensors():
    text = negation('@mesh, [{"a"}, {}]').replace(
        "%y =", "stablehlo.partition_id : tensor<ui32> %y ="
    )
    with pytest.raises(UnsupportedError, match=r":3:7: .*must be in a manual computation"):
        imported(text)


def among(op, attributes, result="4x4", element="i32", combiner=None, replicas=4, partitions=1):
    """A program that each device runs as it is. Its op takes two operands, if it can."""
    t, r, s = f"tensor<4x4x{element}>", f"tensor<{result}x{element}>", f"tensor<{element}>"
    count = 2 if op.startswith("all_") else 1
    body = f"({{^bb0(%a: !s, %b: !s): {combiner} stablehlo.return %c : !s}})" if combiner else ""
    body = body.replace("!s", s)
    counts = f"mhlo.num_replicas = {replicas} : i32, mhlo.num_partitions = {partitions} : i32"
    return f"""module attributes {{{counts}}} {{
      func.func @main(%x: {t}, %y: {t}) -> {r} {{
        %r:{count} = "stablehlo.{op}"({", ".join(["%x", "%y"][-count:])}) {body}
          {{{attributes}}} : ({", ".join([t] * count)}) -> ({", ".join([r] * count)})
        return %r#{count - 1} : {r}
      }}
    }}"""


def on_each(text, arrays):
    module = imported(text)
    main = [Interpreter(module).executable("main") for _ in arrays]
    return run_ranks(len(arrays), lambda n: main[n].run([np.zeros_like(arrays[n]), arrays[n]])[0])


def table(rows, name="replica_groups"):
    return f"{name} = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>"
COMBINERS = {
    "%c = stablehlo.add %b, %a : !s": np.add,
    "%c = stablehlo.multiply %a, %b : !s": np.multiply,
    "%c = stablehlo.maximum %a, %b : !s": np.maximum,
    "%c = stablehlo.minimum %a, %b : !s": np.minimum,
    "%c = stablehlo.xor %a, %b : !s": np.bitwise_xor,
    "%p = stablehlo.compare GT, %a, %b : (!s, !s) -> tensor<i1> "
    "%c = stablehlo.select %p, %a, %b : tensor<i1>, !s": np.maximum,
}


@pytest.mark.parametrize("seed", range(18))
def test_collectives_follow_the_specification_in_any_groups(seed):
    r, numbers = random.Random(seed), np.random.default_rng(seed)
    count, size = r.choice([(2, 2), (4, 2), (4, 4), (6, 2), (8, 2), (8, 4)])
    order = r.choice([r.sample(range(count), count), np.arange(count).reshape(2, -1).T.flat])
    groups = np.reshape(list(order), (-1, size)).tolist()
    element, dtype = [("i32", np.int32), ("ui8", np.uint8), ("i1", bool)][seed // 6]
    xs = [numbers.integers(-200, 200, (4, 4)).astype(dtype) for _ in range(count)]
    xs = [numbers.random((4, 4)) < 0.5 for _ in xs] if dtype is bool else xs
    combiner, ufunc = list(COMBINERS.items())[seed % 6]

    def check(op, more, expected, shape="4x4", combiner=None):
        text = among(op, table(groups) + more, shape, element, combiner, count)
        found = on_each(text, xs)
        for group in groups:
            for place, rank in enumerate(group):
                wanted = expected([xs[n] for n in group], place)
                np.testing.assert_array_equal(found[rank], wanted, op, strict=True)

    def total(given):
        return ufunc.reduce(given, dtype=dtype)

    def swapped(given, place):
        return np.hstack([np.split(x, size)[place] for x in given])

    check("all_reduce", "", lambda given, _: total(given), combiner=combiner)
    check("all_gather", ", all_gather_dim = 1", lambda given, _: np.hstack(given), f"4x{4 * size}")
    check("collective_broadcast", "", lambda given, _: given[0])
    dims = f", split_dimension = 0, concat_dimension = 1, split_count = {size}"
    check("all_to_all", dims, swapped, f"{4 // size}x{4 * size}")
    check(
        "reduce_scatter",
        ", scatter_dimension = 0",
        lambda given, place: np.split(total(given), size)[place],
        f"{4 // size}x4",
        combiner,
    )


@pytest.mark.parametrize(
    ("op", "attributes", "sources"),
    [
        ("collective_broadcast", table([[1, 0]]), [2, 3, 2, 3]),
        ("collective_broadcast", f"{table([[1, 0]])}, {CHANNEL}", [1, 1, 3, 3]),
        ("collective_broadcast", f"{table([[1]])}, {CHANNEL}", [None, 1, None, 3]),
        ("collective_permute", table([[0, 1]], "source_target_pairs"), [None, None, 0, 1]),
        ("all_reduce", f"{table([[0], [1]])}, {CHANNEL}", [1, 1, 3, 3]),
        (
            "all_reduce",
            f"{table([[0, 3], [1, 2]])}, {CHANNEL}, use_global_device_ids",
            [3, 2, 2, 3],
        ),
        ("all_reduce", "replica_groups = dense<> : tensor<0x0xi64>", [2, 3, 2, 3]),
    ],
)
def test_groups_count_replicas_partitions_or_devices(op, attributes, sources):
    combiner = "%c = stablehlo.maximum %a, %b : !s" if op == "all_reduce" else None
    text = among(op, attributes, combiner=combiner, replicas=2, partitions=2)
    found = on_each(text, [np.full((4, 4), 1 + rank, np.int32) for rank in range(4)])
    assert [x[0, 0] for x in found] == [0 if rank is None else 1 + rank for rank in sources]


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("all_gather", f"{table([[0, 1, 2, 4]])}, all_gather_dim = 0", "names device 4"),
        ("all_gather", f"{table([[0, 1], [1, 2]])}, all_gather_dim = 0", "a device twice"),
        ("all_gather", f"{table([[0, 1]])}, all_gather_dim = 0", "needs all 4 devices"),
        ("all_gather", f"{table([[0, 1], [2, 3]])}, all_gather_dim = 2", "below 2"),
        ("all_gather", f"{table([[0, 1], [2, 3]])}, all_gather_dim = 0", "8x4"),
        ("all_gather", "all_gather_dim = 0", "needs a table of integers"),
        ("collective_permute", table([[0, 1], [2, 1]], "source_target_pairs"), "a device twice"),
    ],
)
def test_a_bad_collective_is_an_error_at_its_op(op, attributes, message):
    with pytest.raises(Error, match=f":3:16: .*{message}"):
        imported(among(op, attributes))
