"""Parameters and globals on ranks: what each reads and keeps, and calls with no annotations."""

import contextlib
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.layered import SHAPES, layered
from support.sharding import ranks as support

import tilewright
from tilewright.errors import ArgumentError, RunError
from tilewright.runtime.parameters.offers import Offer
from tilewright.runtime.parameters.weight_files import WeightFile

SLOW = tilewright.Cluster(flops=1e5, memory_bandwidth=1e6)


def weights(layers):
    random = np.random.default_rng(0)
    return {
        f"layers.{n}.{name}": random.standard_normal(shape, np.float32) / 16
        for n in range(layers)
        for name, shape in SHAPES.items()
    }


def test_any_box_of_an_offered_array():
    for random in map(np.random.default_rng, range(200)):
        shape = random.integers(1, 6, random.integers(1, 4))
        array, starts = random.integers(0, 999, shape).astype(np.int16), random.integers(0, shape)
        sizes = random.integers(0, shape - starts + 1)
        expected = array[tuple(map(slice, starts, starts + sizes))].tobytes()
        part = Offer.of(array).part(starts.tolist(), sizes.tolist())
        first, last = sorted(2 * random.integers(0, len(expected) // 2 + 1, 2))
        assert (b"".join(part.pieces()), part.read(first, last)) == (expected, expected[first:last])


V = "tensor<5x6xf32>"
SHARED = f"""util.global private mutable @total = dense<1.0> : {V}
func.func @add(%x: {V}) {{
  %old = util.global.load @total : {V}
  %grown = math.exp %x : {V}
  %new = arith.addf %old, %grown : {V}
  util.global.store %new, @total : {V}
  return
}}
func.func @rows() -> {V} {{
  %total = util.global.load @total : {V}
  %y = linalg.softmax dimension(0) ins(%total : {V}) outs(%total : {V}) -> {V}
  return %y : {V}
}}"""


def check_shared_state(compile):
    expected, random = support.on_one_device(SHARED), np.random.default_rng(0)
    for order in (["add", "rows"], ["rows", "add"]):
        program, expected = compile(SHARED), support.on_one_device(SHARED)
        for name in order * 2:
            arguments = [random.standard_normal((5, 6), np.float32)] * (name == "add")
            if (found := program[name](*arguments)) is not None:
                support.assert_same(found, expected[name](), 1e-5)
            else:
                expected[name](*arguments)


def test_functions_agree_on_how_their_global_is_split():
    reports = [support.report(SHARED, 4, SLOW, name=name)["predicted"] for name in ("add", "rows")]
    assert reports[0]["state_bytes"] == reports[1]["state_bytes"] <= 5 * 6 * 4 / 2
    check_shared_state(lambda text: support.in_process(text, 4, cluster=SLOW))


def test_they_agree_under_any_limit_on_memory_too():
    kept = set()
    for limit in range(300, 900, 60):
        cluster, sizes = tilewright.Cluster(memory_per_rank=limit, latency=1.0), []
        for name in ("add", "rows"):
            with contextlib.suppress(ArgumentError):
                sizes.append(
                    support.report(SHARED, 4, cluster, name=name)["predicted"]["state_bytes"]
                )
        assert sizes in ([], sizes[:1] * 2)
        kept.update(sizes)
    assert len(kept) > 1


def test_a_pattern_binds_and_leaves_the_arguments_whole():
    report = support.report(layered(2), 2, SLOW, (("*.1.down", ((), (0,))), ("*.down", ())))
    found = {value["parameter"]: value["sharding"] for value in report["values"]}
    assert (found["layers.0.down"], found["layers.1.down"]) == ("replicated", "[[], [0]]")
    assert report["values"][0]["sharding"] == "replicated"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shardings": {"layers.0.dwn": [[0]]}}, "the nearest name is 'layers.0.down'"),
        ({"shardings": {"*.down": [[1]]}}, "each of the grid's axes, 0 to 0, may be used once"),
        ({"shardings": {"*.down": [[], [], [0]]}}, "it is a tensor<512x256xf32>"),
        ({"shardings": {"*.down": [0]}}, "a list of grid axes for each dimension"),
        ({"shardings": ["*.down"]}, "must be a mapping"),
        ({"cluster": {"flops": 1}}, "must be a tilewright.Cluster"),
        ({"cluster": tilewright.Cluster([3])}, "has 3 ranks, but the job has 2"),
        ({"cluster": tilewright.Cluster(latency=[1, 2])}, "latency has 2 figures"),
    ],
)
def test_what_compile_refuses(options, message):
    support.needs_mpi()
    comm = mock.Mock(rank=0, size=2)
    with pytest.raises(ArgumentError, match=message):
        with mock.patch("tilewright.runtime.mpi.communicator.MpiCommunicator", lambda _: comm):
            tilewright.compile(
                layered(1), "interpreter", comm=comm, parameters=weights(1), **options
            )["main"]


@pytest.mark.parametrize("name", ["flops", "latency", "memory_per_rank", "dynamic_size", "grid"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), "80GB", True, []])
def test_what_a_cluster_refuses(name, value):
    with pytest.raises(ArgumentError, match=name):
        tilewright.Cluster(**{name: value})


PRODUCT = f"""func.func @f(%x: {V}) -> {V} {{
  %y = math.exp %x : {V}
  return %y : {V}
}}"""


LOOK_UP = f"""func.func @f(%table: {V}, %ids: tensor<12xi64>) -> tensor<12x6xf32> {{
  %e = tensor.empty() : tensor<12x6xf32>
  %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}}
      ins(%ids : tensor<12xi64>) outs(%e : tensor<12x6xf32>) {{
  ^bb0(%id: i64, %o: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %v = tensor.extract %table[%row, %column] : {V}
    linalg.yield %v : f32
  }} -> tensor<12x6xf32>
  return %r : tensor<12x6xf32>
}}"""


def on_mpi(comm):
    x, arrays = np.random.default_rng(1).standard_normal((4, 256), np.float32), weights(2)
    counts, read = [], WeightFile._read

    def counting(self, base, start, stop):
        counts.append(stop - start)
        return read(self, base, start, stop)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(WeightFile, "_read", counting):
        save_file(arrays, file := Path(folder, "weights.safetensors"))
        main = tilewright.compile(layered(2), comm=comm, parameters=file, cluster=SLOW)["main"]
    assert sum(counts) < 0.35 * sum(array.nbytes for array in arrays.values())
    expected = support.on_one_device(layered(2), arrays)["main"]
    for local in (False, True):
        support.assert_same(main(x, local=local), expected(x), 1e-3)
    with pytest.raises(ArgumentError, match="they passed different arguments"):
        main(x + comm.rank)

    check_shared_state(lambda text: tilewright.compile(text, comm=comm, cluster=SLOW))

    f, own = tilewright.compile(PRODUCT, comm=comm, cluster=SLOW)["f"], np.zeros((5, 6), np.float32)
    assert support.report(PRODUCT, comm.size, SLOW)["collectives"]
    own[4, 5] = comm.rank
    for local in (False, True):
        support.assert_same(f(own, local=local), np.exp(own), 1e-6)
    ids, table = np.arange(12) % 5, np.ones((5, 6), np.float32)
    look_up = tilewright.compile(LOOK_UP, comm=comm, cluster=SLOW)["f"]
    assert support.report(LOOK_UP, comm.size, SLOW)["collectives"]
    with pytest.raises(RunError, match="index 5 is out of bounds"):  # on every rank
        look_up(table, ids + np.eye(12, dtype=int)[4])
    support.assert_same(look_up(table, ids), table[ids])
    with pytest.raises(ArgumentError, match="different plans"):
        tilewright.compile(PRODUCT, comm=comm, cluster=SLOW if comm.rank else None)["f"](own)


def test_on_mpi_each_rank_reads_its_third_and_keeps_its_own_arguments():
    support.job(3, on_mpi)
