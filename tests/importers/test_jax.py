"""JAX's Lowered and Exported run as they are."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from support.jax_cases import Draw, jax, jnp, lax
from support.outside import ROOT
from support.stablehlo import assert_matches, assert_prints_back

import tilewright
from tilewright.backends.function import profile
from tilewright.errors import ArgumentError, UnsupportedError

X = Draw(0).array((4, 6), "float32")


def export(f, *shapes, **options):
    scope = jax.export.SymbolicScope()
    given = (jax.export.symbolic_shape(shape, scope=scope) for shape in shapes)
    return jax.export.export(jax.jit(f), **options)(*(jax.ShapeDtypeStruct(x, "f4") for x in given))


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_a_transformer_trains_as_in_jax(target):
    model = runpy.run_path(ROOT / "benchmarks/workloads/jax_transformer.py")
    *theirs, text = model["first_state"](model["Sizes"](1, 16, 2, 50, 3, 9))
    step, ours = jax.jit(model["step"]), jax.tree.leaves(theirs)
    main = tilewright.compile(step.lower(*theirs, text), target)["main"]
    for _ in range(3):
        (*ours, loss), (*theirs, expected) = main(*ours, text), step(*theirs, text)
        for a, b in zip([*ours, loss], jax.tree.leaves((theirs, expected)), strict=True):
            assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b)


def test_unused_arguments_are_taken_and_used_ones_have_their_names():
    def f(unused, key, pair, x, scale):
        return pair["b"] * x * scale

    key, pair = jax.random.key(0), {"a": np.int8([1]), "b": X}
    lowered = jax.jit(f, static_argnames="scale").lower(1.5, key, pair, x=X, scale=2)
    given = np.float32(0), jax.random.key_data(key), pair["a"], X
    assert_matches(tilewright.compile(lowered)["main"](*given, x=X + 1), X * (X + 1) * 2)


def test_a_large_constant_arrives_whole_and_is_saved(tmp_path):
    table = Draw(1).array((6, 5000), "float32")
    tilewright.compile(jax.jit(lambda x: x @ table).lower(X)).save(tmp_path / "f.mlir")
    assert_matches(tilewright.compile(tmp_path / "f.mlir")["main"](X), X @ table)


def test_constants_that_jit_passes_as_arguments_are_bound(monkeypatch):
    monkeypatch.setenv("JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS", "1")  # it is read on import
    script = """if True:
        import jax, numpy as np, tilewright
        table = jax.numpy.arange(900.0)
        lowered = jax.jit(lambda unused, x: x + table).lower(1.0, 2.0)
        print(lowered.as_text().count("%arg1:"), tilewright.compile(lowered)["main"](0.0, 2.0)[-1])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "1 901.0\n", done.stderr


def test_shardings_are_ignored():
    mesh = jax.sharding.AbstractMesh((2,), ("x",))
    rows = jax.NamedSharding(mesh, jax.P("x"))
    traced = jax.jit(lambda x: lax.with_sharding_constraint(x * 2, rows).sum(0)).trace(X)
    lowered = traced.lower(lowering_platforms=("cpu",))
    assert "sdy.sharding_constraint" in lowered.as_text()
    assert_prints_back(lowered.as_text())
    assert_matches(tilewright.compile(lowered)["main"](X), (X * 2).sum(0))


def test_collectives_run_on_one_device_only():
    def shard(x):
        moved = lax.ppermute(lax.all_gather(x, "x", tiled=True), "x", [(0, 0)])
        return lax.pmax(x, "x") * lax.psum_scatter(moved + 1, "x", tiled=True)

    def lowered(devices):
        mesh = jax.sharding.AbstractMesh((devices,), ("x",))
        f = jax.shard_map(shard, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
        return jax.jit(f).trace(X).lower(lowering_platforms=("cpu",))

    assert_matches(tilewright.compile(lowered(1))["main"](X), X * (X + 1))
    with pytest.raises(UnsupportedError, match="several devices"):
        tilewright.compile(lowered(2))["main"]


def test_an_export_for_several_platforms_runs_its_code_for_the_cpu():
    def f(unused, x):
        return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)

    exported = export(f, "2", "a, 6", platforms=("tpu", "cpu"))
    assert_matches(tilewright.compile(exported)["main"](X[0, :2], X), np.sin(X))


POLYMORPHIC = {
    "shapes": lambda x: (x.reshape(-1)[1:], x.T.reshape(2, -1)[:, ::-1], jnp.tile(x, (2, 1))),
    "sizes": lambda x: jnp.arange(x.shape[0])[:, None] / x.shape[1] + x.mean(0),
    "pads": lambda x: lax.pad(x, 1.0, [(x.shape[1], -1, 1), (0, 1, x.shape[0])]),
    "slices": lambda x: lax.dynamic_slice(x, (x.argmax(), 1), (1, x.shape[1] // 2)),
    "indexing": lambda x: x.at[x.argmax(1)].add(x[jnp.int32([0])]),
    "orderings": lambda x: (lax.top_k(x, x.shape[1] // 2), jnp.sort(x, 0)),
    "totals": lambda x: (x.cumsum(0), lax.cummax(x, 1, reverse=True)),
    "windows": lambda x: lax.reduce_window(x, 0.0, lax.add, (x.shape[0], 2), (1, 2), "SAME"),
    "convolution": lambda x: lax.conv(x[None, None], x[None, None, :1, :2], (2, 2), "SAME"),
    "attention": lambda x: jax.grad(lambda x: (jax.nn.softmax(x @ x.T) @ x).var())(x / 9),
    "loop": lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x),
    "random": lambda x: (
        jax.random.uniform(jax.random.key(1), x.shape),
        lax.rng_bit_generator(jnp.ones(4, "uint32"), x.shape),
    ),
}


@pytest.mark.parametrize("name", POLYMORPHIC)
def test_an_export_with_symbolic_shapes_takes_any_sizes(name):
    exported = export(POLYMORPHIC[name], "a, 2*b")
    programs = [tilewright.compile(exported, target) for target in ("interpreter", "cpu")]
    assert_prints_back(exported.mlir_module())
    for x in (X[:1, :2], Draw(2).array((5, 22), "float32")):
        expected = jax.jit(POLYMORPHIC[name])(x)
        for program in programs:
            assert_matches(program["main"](x), expected)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_a_shape_assertion_shows_the_sizes(target):
    main = tilewright.compile(export(jnp.add, "a", "a"), target)["main"]
    with pytest.raises(tilewright.Error, match=r"args\[1\].shape\[0\] \(= 4\).*'a' \(= 6\)"):
        main(X[0], X[:, 0])


@pytest.mark.parametrize(
    "f", [lambda x: jax.pure_callback(np.sin, x, x), lambda x: jnp.linalg.inv(x[:, :4])]
)
def test_an_error_points_at_the_line_of_python(f):
    with pytest.raises(UnsupportedError, match=r"test_jax.py:\d+:\d+: error: \S+ op calls"):
        tilewright.compile(jax.jit(f).lower(X))["main"]


def test_a_function_that_is_not_lowered_gets_advice():
    with pytest.raises(ArgumentError, match=r"\.lower\("):
        tilewright.compile(jax.jit(jnp.sin))


def test_the_gradient_of_a_weight_is_one_kernel_though_jax_transposes_it():
    w, x, dy = (Draw(3).array(shape, "float32") for shape in ((80, 70), (90, 80), (90, 70)))
    lowered = jax.jit(lambda w, x, dy: jax.vjp(lambda w: x @ w, w)[1](dy)).lower(w, x, dy)
    assert "stablehlo.transpose" in lowered.as_text()
    main = tilewright.compile(lowered)["main"]
    assert_matches(main(w, x, dy), x.T @ dy)
    assert len(profile(main, [w, x, dy])) == 1
