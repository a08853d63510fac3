"""The cuda targets on two MPI ranks, each with its own device."""

import os
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import outside
from support.gpu import fake_driver
from support.sharding import ranks as support

import tilewright
from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.backends.function import profile
from tilewright.errors import ArgumentError, RunError
from tilewright.gpu import driver
from tilewright.gpu.device import DeviceArray

# Of the example's tokens, width, heads, head size and hidden size. Two ranks divide none of them.
SMALL = {"128": "5", "256": "21", "8": "3", "32": "7", "1024": "19"}
TARGETS = ["cuda-emulator", pytest.param("cuda", marks=pytest.mark.gpu)]
M, STRIDED = "tensor<7x5xf32>", "memref<4x2xf32, strided<[3, 1]>>"
TEXT = f"""shard.grid @g(shape = 2)
memref.global "private" @calls : memref<f32> = dense<0.0>
util.global private @w = #stream.parameter.named<"model"::"w"> : {M}

func.func @turn(%x: {M}) -> {M} {{
  %rows = shard.sharding @g split_axes = [[0]] : !shard.sharding
  %columns = shard.sharding @g split_axes = [[], [0]] : !shard.sharding
  %a = shard.shard %x to %rows : {M}
  %b = arith.addf %a, %a : {M}
  %c = shard.shard %b to %rows : {M}
  %d = shard.shard %c to %columns annotate_for_users : {M}
  %e = arith.mulf %d, %d : {M}
  %y = shard.shard %e to %columns : {M}
  return %y : {M}
}}
func.func @move(%x: {M}) -> {M} {{
  %rows = shard.sharding @g split_axes = [[0]] : !shard.sharding
  %others = shard.sharding @g split_axes = [[0]] sharded_dims_offsets = [0, 5, 7] : !shard.sharding
  %a = shard.shard %x to %rows : {M}
  %b = shard.shard %a to %others annotate_for_users : {M}
  %c = arith.negf %b : {M}
  %y = shard.shard %c to %others : {M}
  return %y : {M}
}}
func.func @halo(%x: memref<4x3xf32>) {{
  %part = memref.subview %x[0, 0] [4, 2] [1, 1] : memref<4x3xf32> to {STRIDED}
  %y = shard.update_halo %part on @g split_axes = [[0]] halo_sizes = [1, 1] : {STRIDED}
  return
}}
func.func @weigh(%x: {M}) -> ({M}, f32) {{
  %rows = shard.sharding @g split_axes = [[0]] : !shard.sharding
  %a = shard.shard %x to %rows : {M}
  %w = util.global.load @w : {M}
  %y = arith.mulf %a, %w : {M}
  %calls = memref.get_global @calls : memref<f32>
  %one = arith.constant 1.0 : f32
  %before = memref.load %calls[] : memref<f32>
  %after = arith.addf %before, %one : f32
  memref.store %after, %calls[] : memref<f32>
  return %y, %after : {M}, f32
}}
func.func @join(%whole: memref<4xf32>, %x: memref<?xf32>, %dim: index, %is_uneven: index) {{
  tilewright.communicate "all_gather" %whole : memref<4xf32> from %x : memref<?xf32>
      (%dim, %is_uneven) {{shape = array<i64: 2>, axes = array<i64: 0>}}
  return
}}"""


def small_block():
    text = (outside.ROOT / "examples/sharded_transformer.mlir").read_text()
    return re.sub(rf"(?<![\df.])({'|'.join(SMALL)})(?!\d)", lambda size: SMALL[size[0]], text)


def block(x, wq, wk, wv, wo, w1, w2):
    def norm(v):
        return v / np.sqrt((v * v).mean(1, keepdims=True) + 1e-6)

    q, k, v = ((norm(x) @ w).reshape(5, 3, 7).swapaxes(0, 1) for w in (wq, wk, wv))
    powers = np.exp(q @ k.mT * 0.176776695)
    h = x + (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(5, 21) @ wo
    return h + np.maximum(norm(h) @ w1, 0) @ w2


def programs(comm):
    if chip := os.environ["STAND_IN"]:
        fake_driver.install(chip)
    target, random = os.environ["TARGET"], np.random.default_rng(0)
    shapes = [(5, 21), *[(21, 21)] * 4, (21, 19), (19, 21)]
    arguments = [random.standard_normal(shape, np.float32) / 4 for shape in shapes]
    function = tilewright.compile(small_block(), target, comm=comm)["block"]
    expected = block(*(argument.astype(np.float64) for argument in arguments))
    support.assert_same(function(*arguments), expected.astype(np.float32), 1e-5)

    x, w = random.standard_normal((2, 7, 5), np.float32)
    program = tilewright.compile(TEXT, target, comm=comm, parameters={"w": w})
    rows, columns = ([slice(0, n), slice(n, None)][comm.rank] for n in (3, 2))
    support.assert_same(program["turn"](x), 4 * x * x)
    support.assert_same(program["turn"](x[rows], local=True), (4 * x * x)[:, columns])
    support.assert_same(program["move"](x), -x)
    for name, kind in [("turn", "all_to_all"), ("move", "exchange")]:
        assert kind in [time.name for time in profile(program[name], [x]) if time.number is None]
    for calls in (1, 2):
        support.assert_same(program["weigh"](x), (x * w, np.float32(calls)))

    device = program["turn"]._executable.device
    whole, shard = (DeviceArray.from_numpy(device, array) for array in (x, x[rows]))
    across = DeviceArray.from_numpy(device, x.T)
    across = replace(across, shape=x.shape, strides=across.strides[::-1])
    out = DeviceArray.empty(device, x.shape, x.dtype)
    assert program["turn"](across, out=out) is out
    support.assert_same(out.numpy(), 4 * x * x)
    support.assert_same(program["turn"](shard, local=True).numpy(), (4 * x * x)[:, columns])
    weighed, calls = program["weigh"](whole)
    support.assert_same((weighed.numpy(), calls.numpy()), (x * w, np.float32(3)))
    with pytest.raises(ArgumentError, match=f"rank {comm.rank}'s shard"):
        program["turn"](whole, local=True)

    both = random.standard_normal((2, 4, 3), np.float32)
    mine = both[comm.rank].copy()
    program["halo"](mine, local=True)
    both[0, 3, :2], both[1, 0, :2] = both[1, 1, :2], both[0, 2, :2]
    support.assert_same(mine, both[comm.rank])

    joined = np.zeros(4, np.float32)
    with pytest.raises(RunError, match=r":\d+:\d+.*sizes that differ"):
        program["join"](joined, np.ones(1 + comm.rank, np.float32), 0, 1, local=True)
    program["join"](joined, np.full(4 * comm.rank, 7, np.float32), 0, 1, local=True)
    assert joined.tolist() == [7] * 4


@pytest.mark.parametrize("target", TARGETS)
def test_a_transformer_block_and_each_way_that_data_moves(target, monkeypatch):
    monkeypatch.setenv("TARGET", target)
    monkeypatch.setenv("STAND_IN", "sm_90" if fake_driver.installed else "")
    support.job(2, programs)


@pytest.mark.parametrize(("gpus", "taken"), [(4, [0, 1, 2]), (2, [0, 1, 0]), (1, [0, 0, 0])])
def test_ranks_take_the_gpus_of_their_machine_in_turn(gpus, taken, monkeypatch):
    monkeypatch.setattr(driver, "device_count", lambda: gpus)
    devices = [SimpleNamespace(chip=chip) for chip in ("sm_75", "sm_80", "sm_86", "sm_89")]
    monkeypatch.setattr(driver, "open_device", devices.__getitem__)
    ranks = [SimpleNamespace(rank=5 + n, local_rank=n, size=8) for n in range(3)]
    chips = [backend_for(Options("cuda", comm=comm)).chip_name for comm in ranks]
    assert chips == [devices[n].chip for n in taken]
