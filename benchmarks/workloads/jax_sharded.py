"""Sharded JAX programs for eight devices. Each gives a jitted function and its arguments."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

PROGRAMS = {}


def program(make):
    PROGRAMS[make.__name__] = make
    return make


def mesh_of(kind=AxisType.Auto, **sizes):
    devices = np.array(jax.devices()[: np.prod(list(sizes.values()))])
    return Mesh(devices.reshape(*sizes.values()), tuple(sizes), (kind,) * len(sizes))


def normal(*shapes):
    numbers = np.random.default_rng(0)
    return [numbers.standard_normal(s, np.float32) / np.float32(s[0] ** 0.5) for s in shapes]


def tokens(count, *shape):
    return np.random.default_rng(1).integers(0, count, shape, np.int32)


def jit(f, mesh, taken, given):
    named = partial(jax.tree.map, partial(NamedSharding, mesh))
    return jax.jit(f, in_shardings=named(taken), out_shardings=named(given))


def mapped(f, mesh, taken, given, **options):
    return jit(
        jax.shard_map(f, mesh=mesh, in_specs=taken, out_specs=given, **options), mesh, taken, given
    )


def mlp(weights, x):
    return jax.nn.gelu(x @ weights[0]) @ weights[1]


def mlp_loss(weights, x, y):
    return jnp.mean((mlp(weights, x) - y) ** 2)


def mlp_inputs():
    w1, w2, x, y = normal((32, 64), (64, 32), (16, 32), (16, 32))
    return (w1, w2), x, y


@program
def data_parallel_gradients():
    taken = (P(), P("data"), P("data"))
    return jit(jax.value_and_grad(mlp_loss), mesh_of(data=4), taken, P()), mlp_inputs()


@program
def tensor_parallel_mlp():
    taken = ((P(None, "model"), P("model")), P())
    return jit(mlp, mesh_of(model=2), taken, P()), mlp_inputs()[:2]


@program
def fully_sharded_gradients():
    f = jit(jax.grad(mlp_loss), mesh_of(data=4), (P("data"),) * 3, P("data"))
    return f, mlp_inputs()


@program
def mlp_on_two_axes():
    mesh = mesh_of(data=2, model=4)

    def f(weights, x):
        hidden = lax.with_sharding_constraint(
            x @ weights[0], NamedSharding(mesh, P("data", "model"))
        )
        return jax.nn.relu(hidden) @ weights[1]

    taken = ((P("data", "model"), P("model", "data")), P("data", "model"))
    return jit(f, mesh, taken, P("data", "model")), mlp_inputs()[:2]


@program
def embedding_with_its_gradient():
    def f(table, ids):
        rows, backward = jax.vjp(lambda table: table[ids], table)
        return rows, backward(jnp.tanh(rows))[0]

    f = jit(f, mesh_of(data=2, model=2), (P("model"), P("data")), (P("data"), P("model")))
    return f, (*normal((256, 16)), tokens(256, 4, 6))


def attention(weights, x):
    q, k, v = (jnp.einsum("btd,dhk->bthk", x, w) for w in weights[:3])
    mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
    return x + jnp.einsum("bthk,hkd->btd", mixed, weights[3])


@program
def attention_by_head():
    *weights, x = normal(*[(16, 4, 8)] * 3, (4, 8, 16), (4, 8, 16))
    taken = ([P(None, "model")] * 3 + [P("model")], P("data"))
    return jit(attention, mesh_of(data=2, model=2), taken, P("data")), (weights, x)


@program
def scan_over_layers():
    def f(layers, x):
        return lax.scan(lambda x, weights: (x + mlp(weights, x), None), x, layers)[0]

    w1, w2, x = normal((3, 16, 32), (3, 32, 16), (8, 16))
    taken = ((P(None, None, "model"), P(None, "model")), P("data"))
    return jit(f, mesh_of(data=2, model=2), taken, P("data")), ((w1 / 4, w2 / 4), x)


@program
def training_step_with_adam():
    def loss(weights, x, labels):
        logits = (x + jax.checkpoint(mlp)(weights, x)) @ weights[2]
        return -jnp.mean(jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 48), -1))

    def step(weights, means, squares, x, labels):
        value, gradients = jax.value_and_grad(loss)(weights, x, labels)
        length = jnp.sqrt(sum(jnp.sum(g * g) for g in gradients))
        gradients = [g / jnp.maximum(length, 1) for g in gradients]
        means = [0.9 * m + 0.1 * g for m, g in zip(means, gradients)]
        squares = [0.99 * s + 0.01 * g * g for s, g in zip(squares, gradients)]
        moves = (m / (jnp.sqrt(s) + 1e-3) for m, s in zip(means, squares))
        return [w - 0.01 * move for w, move in zip(weights, moves)], means, squares, value

    *weights, x = normal((32, 64), (64, 32), (32, 48), (16, 32))
    state = ([P(None, "model"), P("model"), P(None, "model")],) * 3
    f = jit(step, mesh_of(data=2, model=2), (*state, P("data"), P("data")), (*state, P()))
    return f, (weights, [w / 8 for w in weights], [w * w for w in weights], x, tokens(48, 16))


@program
def explicit_shardings():
    mesh = mesh_of(AxisType.Explicit, data=2, model=2)

    def f(weights, x):
        hidden = jax.nn.relu(x @ weights[0])
        y = jnp.dot(hidden, weights[1], out_sharding=NamedSharding(mesh, P("data")))
        return jax.sharding.reshard(y - y.mean(0), NamedSharding(mesh, P(None, "data")))

    taken = ((P(None, "model"), P("model")), P("data"))
    placed = jax.tree.map(
        lambda x, p: jax.device_put(x, NamedSharding(mesh, p)), mlp_inputs()[:2], taken
    )
    return jax.jit(f), placed


@program
def mapped_gradients():
    def loss(weights, x, y):
        whole = [lax.all_gather(w, "data", tiled=True) for w in weights]
        return lax.pmean(mlp_loss(whole, x, y), "data")

    f = mapped(jax.value_and_grad(loss), mesh_of(data=4), (P("data"),) * 3, (P(), P("data")))
    return f, mlp_inputs()


@program
def mapped_sequence_parallel_mlp():
    def f(weights, x):
        y = mlp(weights, lax.all_gather(x, "model", tiled=True))
        return x + lax.psum_scatter(y, "model", tiled=True)

    rows = P(("data", "model"))
    taken = ((P(None, "model"), P("model")), rows)
    return mapped(f, mesh_of(data=2, model=4), taken, rows), mlp_inputs()[:2]


@program
def mapped_experts():
    def f(experts, x):
        mine = lax.all_to_all(x, "expert", 1, 0, tiled=True)
        y = jnp.tanh(mine @ experts[0]) * (1 + lax.axis_index("expert"))
        return lax.all_to_all(y, "expert", 0, 1, tiled=True)

    f = mapped(f, mesh_of(expert=2), (P("expert"),) * 2, P("expert"))
    return f, normal((2, 16, 16), (6, 2, 16))


@program
def mapped_ring_attention():
    def f(q, k, v):
        def turn(n, state):
            total, weight, k, v = state
            own = lax.axis_index("ring")
            rows, columns = own * 4 + jnp.arange(4), (own - n) % 4 * 4 + jnp.arange(4)
            scores = jnp.where(rows[:, None] >= columns, jnp.exp(q @ k.T), 0)
            passed = lax.ppermute((k, v), "ring", [(i, (i + 1) % 4) for i in range(4)])
            return total + scores @ v, weight + scores.sum(1, keepdims=True), *passed

        total, weight, _, _ = lax.fori_loop(0, 4, turn, (q * 0, q[:, :1] * 0, k, v))
        return total / weight

    return mapped(f, mesh_of(ring=4), (P("ring"),) * 3, P("ring")), normal(*[(16, 8)] * 3)


@program
def strided_convolution_gradients():
    def loss(filters, x):
        for filter, stride in zip(filters, (1, 2)):
            x = jnp.tanh(lax.conv(x, filter, (stride, stride), "SAME"))
        return jnp.mean(x**2)

    *filters, x = normal((4, 3, 3, 3), (4, 4, 3, 3), (8, 3, 16, 16))
    return jit(jax.grad(loss), mesh_of(data=2), (P(), P("data")), P()), (filters, x)


@program
def likeliest_of_a_split_vocabulary():
    taken = (P(None, "model"), P())
    f = jit(lambda w, h: jnp.argmax(h @ w, -1), mesh_of(model=4), taken, P())
    return f, normal((16, 1024), (2, 16))


@program
def sorted_and_summed_rows():
    def f(x):
        rows = lax.with_sharding_constraint(x, NamedSharding(mesh, P(P.UNCONSTRAINED, None)))
        return jnp.cumsum(jnp.sort(rows), 1)

    return jit(f, mesh := mesh_of(data=2), P("data"), P("data")), normal((6, 40))
