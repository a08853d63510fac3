"""Run as a script, this lowers and runs sharded JAX programs on eight devices, and pickles that.

The benchmark's programs are joined by ones for the corners of shardings and collectives.
"""

import os
import pickle
import runpy
import sys
from functools import partial

os.environ["XLA_FLAGS"] = (
    "--xla_force_host_platform_device_count=8 --xla_backend_optimization_level=0 "
    "--xla_cpu_use_fusion_emitters=false"  # the older ones compile sooner
)

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.shard_alike import shard_alike
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support.outside import ROOT
from support.sharding.ranks import as_tuple, in_process

workloads = runpy.run_path(ROOT / "benchmarks/workloads/jax_sharded.py")
PROGRAMS, program, mesh_of, normal, jit, mapped = (
    workloads[name] for name in ("PROGRAMS", "program", "mesh_of", "normal", "jit", "mapped")
)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(2).integers(limits.min, limits.max, shape, dtype)


@program
def reductions_of_each_type():
    def f(x, n, u):
        reduced = [g(v, "x") for g in (lax.psum, lax.pmax, lax.pmin) for v in (x, n, u)]
        narrow, z = x.astype(jnp.bfloat16), lax.complex(x, x * x)
        moved = [lax.all_gather(v, "y") for v in (u, x > 0, z)]
        passed = [lax.ppermute(v, ("x", "y"), [(0, 3), (3, 1)]) for v in (u, x > 0, z)]
        return *reduced, lax.pmax(x > 0, "y"), *lax.psum((narrow, z), "y"), *moved, *passed

    rows = P(("x", "y"))
    inputs = *normal((8, 3)), integers(np.int32, 8, 3), integers(np.uint8, 8, 3)
    return mapped(f, mesh_of(x=2, y=2), rows, rows, check_vma=False), inputs


@program
def groups_of_each_kind():
    def f(x):
        found = []
        for groups in [[0, 1], [2, 3]], [[0, 2], [1, 3]], [[3, 0], [1, 2]], [[2, 0, 3, 1]]:
            among = {"axis_name": "x", "axis_index_groups": groups}
            found += [
                lax.psum(x, **among),
                lax.all_gather(x, axis=1, tiled=True, **among),
                lax.psum_scatter(x, scatter_dimension=1, tiled=True, **among),
                lax.all_to_all(x, split_axis=1, concat_axis=0, tiled=True, **among),
                lax.all_to_all(x, split_axis=1, concat_axis=1, tiled=True, **among),
            ]
        found.append(lax.pmax(x, "x", axis_index_groups=[[0, 1, 3], [2]]))
        pairs = [(0, 1), (1, 2), (2, 3)], [(1, 0), (2, 1), (3, 2), (0, 3)], [(0, 2), (3, 3)]
        return found + [lax.ppermute(x, "x", each) for each in pairs]

    return mapped(f, mesh_of(x=4), P("x"), P("x"), check_vma=False), normal((8, 4))


@program
def axes_in_another_order():
    def f(x):
        both = ("y", "x")
        gathered, total = lax.all_gather(x, both, tiled=True), lax.psum(x.sum(), "x")
        swapped = lax.all_to_all(gathered, both, 0, 1, tiled=True) + lax.axis_index(both)
        passed = lax.ppermute(total, "y", [(0, 1), (1, 0)])
        return swapped, lax.psum_scatter(gathered * total, both, tiled=True) + passed

    return mapped(f, mesh_of(x=2, u=1, y=2), P("x", "y"), P(("y", "u", "x"))), normal((4, 6))


@program
def nested_and_partly_manual():
    mesh = mesh_of(x=2, y=2)

    def inner(b):
        return lax.psum(b, ("x", "y")) * b + lax.axis_index("y") + 2 * lax.axis_index("x")

    def outer(a):
        a = lax.with_sharding_constraint(a, P(None, "y")) + lax.axis_index("x")
        columns = P(None, "y")
        b = jax.shard_map(inner, in_specs=columns, out_specs=columns, axis_names={"y"})(a)
        return lax.psum(b, "x")

    return mapped(outer, mesh, P("x"), P(), axis_names={"x"}), normal((4, 6))


@program
def manual_in_a_loop():
    mesh = mesh_of(x=2)

    @partial(jax.shard_map, mesh=mesh, in_specs=P("x"), out_specs=(P("x"), P()))
    def turn(x):
        return lax.ppermute(x, "x", [(0, 1), (1, 0)]) + lax.axis_index("x"), lax.psum(x, "x")

    return jit(
        lambda x: lax.scan(lambda x, _: turn(x * 2), x, length=3), mesh, P("x"), P()
    ), normal((4, 3))


@program
def several_meshes():
    line, wide, tall = mesh_of(z=6), mesh_of(x=2, y=3), mesh_of(x=3, y=2)

    def f(x, u):
        x = lax.with_sharding_constraint(x * 2, NamedSharding(wide, P(P.UNCONSTRAINED, "y")))
        x = lax.with_sharding_constraint(x @ x, NamedSharding(tall, P("x", "y")))
        return shard_alike(x, jnp.ones_like(x))[1] + x, u >> 1

    return jit(f, line, P("z"), P(None, "z")), (*normal((6, 6)), integers(np.uint32, 6, 6))


@program
def unreduced_axes():
    mesh = mesh_of(AxisType.Explicit, x=2, y=2)
    terms = P(None, "y", unreduced={"x"})

    def f(a, b):
        c = jnp.dot(a, b, out_sharding=NamedSharding(mesh, terms))
        total = jax.shard_map(lambda c: lax.psum(c, "x"), mesh=mesh, out_specs=P(None, "y"))(c)
        own = jax.shard_map(
            lambda a, b: lax.pcast(a @ b, "x", to="unreduced"), mesh=mesh, out_specs=terms
        )(a, b)
        return total, jax.sharding.reshard(c + own, NamedSharding(mesh, P("x")))

    pairs = zip(normal((4, 6), (6, 4)), (P(None, "x"), P("x", "y")))
    return jax.jit(f), [jax.device_put(x, NamedSharding(mesh, p)) for x, p in pairs]


@program
def scatters():
    def f(x, ids, new):
        rows, picked = ids[:, 0], lambda x, k: jnp.take_along_axis(x, ids[:, :k], 1, mode="clip")
        return [
            x.at[rows].add(new),
            x.at[:, rows].max(new[:, :4].T.repeat(2, 0)),
            x.at[ids, ids[::-1] - 1].add(new[:, :3]),
            x.at[rows[0]].set(new[0]),
            x.at[rows, 1:3].multiply(new[:, :2]),
            *(jax.grad(lambda x, k=k: (picked(x, k) * new[:, :k]).sum())(x) for k in (1, 3)),
            jax.vmap(lambda row, i, n: row.at[i].set(n))(x.reshape(8, 3, 2), rows, new[:, :2]),
        ]

    x, new = normal((8, 6), (8, 6))
    ids = np.random.default_rng(3).integers(-9, 10, (8, 3), np.int32)
    return jit(f, mesh_of(x=2, y=2), (P("x", "y"), P("x"), P("x")), P()), (x, ids, new)


@program
def pmap():
    f = jax.pmap(lambda x: x / lax.psum(x * x, "i") + lax.axis_index("i"), "i")
    return f, normal((2, 5))


def record(name):
    f, inputs = PROGRAMS[name]()
    lowered = f.lower(*inputs)
    compiled, leaves = lowered.compile(), list(map(np.asarray, jax.tree.leaves(inputs)))
    return {
        "text": lowered.as_text(),
        "hlo": compiled.as_text(),
        "inputs": leaves,
        "results": list(map(np.asarray, jax.tree.leaves(compiled(*inputs)))),
    }


def from_objects(name, ranks):
    """Our results from the `Lowered`, the `Exported`, and one for any number of rows."""
    f, (weights, x) = PROGRAMS[name]()
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{ranks}*n, 32"), x.dtype)
    sources = f.lower(weights, x), *(jax.export.export(f)(weights, each) for each in (x, rows))
    return [as_tuple(in_process(source, ranks)["main"](*weights, x)) for source in sources]


if __name__ == "__main__":
    records = {name: record(name) for name in PROGRAMS}
    for name, ranks in ("tensor_parallel_mlp", 2), ("mapped_sequence_parallel_mlp", 8):
        records[name]["from_objects"] = from_objects(name, ranks)
    with open(sys.argv[1], "wb") as file:
        pickle.dump(records, file)
