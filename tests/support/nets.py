"""Layers of a convolutional network as MLIR, each with its value in float64 NumPy."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support.chips import compiled
from support.guarded import call_guarded
from support.programs import affine_maps, assert_same, random_array, tensor
from support.random_graphs import Graph, Tensor
from support.weights import with_weights

from tilewright.backends.function import profile

_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_BINARY |= {"max": np.maximum}


class Net(Graph):
    """Images are `[batch, *pixels, channels]`, or have the channels second unless `is_last`."""

    def __init__(self, seed=0, is_last=True, binds=False, element="f32"):
        """With `binds`, weights are parameters. Otherwise they are arguments."""
        super().__init__(seed, dynamic=0, element=element)
        self.is_last, self.binds, self.values, self.weights = is_last, binds, {}, {}

    def arrange(self, loops):
        """Like layers have their loops in like order, as an importer gives them."""

    def source(self, *results):
        text = self.text(results).replace("{\n", "{\nLOAD\n", 1)
        return with_weights(text, self.weights)

    def expected(self, *results):
        return tuple(self.values[x].astype(self.arrays[0].dtype) for x in results)

    def check(self, *results, chip="host", comment=""):
        """Compiles, and compares with NumPy between guard pages. Gives the kernels' plans."""
        source, expected = comment + self.source(*results), self.expected(*results)
        function = compiled(source, chip=chip, threads=3, parameters=self.weights or None)
        for found in call_guarded(function, self.arrays, expected):
            assert_same(found if len(results) > 1 else (found,), expected, 2e-5)
        return [kernel.plan for kernel in profile(function, self.arrays)]

    # Leaves

    def noted(self, x, value):
        assert x.shape == value.shape
        self.values[x] = value.astype(float)
        return x

    def random(self, *shape):
        return random_array(self.rng, shape, self.element)

    def argument(self, array, dynamic=()):
        static = tuple(None if axis in dynamic else n for axis, n in enumerate(array.shape))
        x = Tensor(f"%a{len(self.arguments)}", array.shape, static, self.element)
        self.arguments.append(x)
        self.arrays.append(array)
        return self.noted(x, array)

    def weight(self, array):
        if not self.binds:
            return self.argument(array)
        self.weights[name := f"w{len(self.weights)}"] = array
        return self.noted(Tensor(f"%{name}", array.shape, array.shape, self.element), array)

    def image(self, batch, pixels, channels, dynamic=()):
        return self.argument(self.random(*self.ordered(batch, pixels, [channels])), dynamic)

    def ordered(self, batch, pixels, channels):
        return [batch, *pixels, *channels] if self.is_last else [batch, *channels, *pixels]

    def channel_axis(self, x):
        return len(x.shape) - 1 if self.is_last else 1

    def channels(self, x):
        return x.shape[self.channel_axis(x)]

    # Layers

    def combined(self, name, x, y, axes=None, out=None):
        """`y` has these of the axes of `x`, and by default all."""
        at, axes = self.loops(x), range(len(x.shape)) if axes is None else axes
        body = f"%y = {self.arith(name)} %x0, %x1 : T"
        made = self.generic([(x, at), (y, [at[axis] for axis in axes])], at, body, out=out)
        lacking = [axis for axis in range(len(at)) if axis not in axes]
        other = np.expand_dims(self.values[y], lacking)
        return self.noted(made, _BINARY[name](self.values[x], other))

    def by_channel(self, name, x, array=None):
        array = self.random(self.channels(x)) if array is None else array
        return self.combined(name, x, self.weight(array), [self.channel_axis(x)])

    def relu(self, x):
        at, body = self.loops(x), f"%y = arith.maximumf %x0, {self.number(0)} : T"
        return self.noted(self.generic([(x, at)], at, body), np.maximum(self.values[x], 0))

    def linear(self, x, w, fill=0):
        """`w` is `[depth, columns]`."""
        *rows, depth = self.loops(x)
        made = self.product(x, [*rows, depth], w, [depth, "n"], [*rows, "n"], fill)
        return self.noted(made, self.values[x] @ self.values[w] + fill)

    def padded(self, x, low, high, fill=0):
        low, high = (self.ordered(0, margins, [0]) for margins in (low, high))
        if not any(low + high):
            return x
        made = self.pad(x, low, high, fill)
        return self.noted(made, np.pad(self.values[x], list(zip(low, high)), constant_values=fill))

    def joined(self, parts, axis):
        value = np.concatenate([self.values[x] for x in parts], axis)
        static = tuple(n and size for n, size in zip(parts[0].static, value.shape))
        names, types = ", ".join(x.name for x in parts), ", ".join(x.type for x in parts)
        type = tensor(static, self.element)
        name = self.let(f"tensor.concat dim({axis}) {names} : ({types}) -> {type}")
        return self.noted(Tensor(name, value.shape, static, self.element), value)

    def sliced(self, x, axis, start, stop, step=1):
        """Along a static axis."""
        value = self.values[x].take(range(start, stop, step), axis)
        static = tuple(n and size for n, size in zip(x.static, value.shape))
        sizes = ", ".join(str(n or self.dim(x, a)) for a, n in enumerate(static))
        offsets, steps = [0] * value.ndim, [1] * value.ndim
        offsets[axis], steps[axis] = start, step
        cut = f"{offsets} [{sizes}] {steps} : {x.type} to {tensor(static, self.element)}"
        name = self.let(f"tensor.extract_slice {x.name}{cut}")
        return self.noted(Tensor(name, value.shape, static, self.element), value)

    def reshaped(self, x, axis, count, sizes):
        """`count` static axes from `axis` on become these. One side must be a single axis."""
        shape, static = ((*s[:axis], *sizes, *s[axis + count :]) for s in (x.shape, x.static))
        width, rank = max(count, len(sizes)), max(len(shape), len(x.shape))
        groups = [[n] for n in range(rank)]
        groups[axis : axis + width] = [list(range(axis, axis + width))]
        op = f"collapse_shape {x.name} {groups}"
        if count == 1:
            given = ", ".join(str(n or self.dim(x, a)) for a, n in enumerate(static))
            op = f"expand_shape {x.name} {groups} output_shape [{given}]"
        name = self.let(f"tensor.{op} : {x.type} into {tensor(static, self.element)}")
        return self.noted(Tensor(name, shape, static, self.element), self.values[x].reshape(shape))

    def dense(self, x, filters, window, groups=1, filters_first=False, **steps):
        channels, taps = self.channels(x) // groups, "uvw"[: len(window)]
        sizes = {"c": channels, "f": filters // groups, "g": groups} | dict(zip(taps, window))
        group = "g" if groups > 1 else ""
        w_at = f"{group}{taps}cf" if self.is_last and not filters_first else f"{group}fc{taps}"
        w = self.random(*(sizes[d] for d in w_at)) / float(channels * np.prod(window)) ** 0.5
        axis = self.channel_axis(x)
        x = self.reshaped(x, axis, 1, [groups, channels]) if group else x
        y = self._slid("mul", x, f"{group}c", self.weight(w), w_at, f"{group}f", **steps)
        return self.reshaped(y, axis, 2, [filters]) if group else y

    def depthwise(self, x, window, filters=None, **steps):
        taps, channels = "uvw"[: len(window)], self.channels(x)
        w_at, shape = (taps + "c", (*window, channels))
        if not self.is_last:
            w_at, shape = "c" + taps, (channels, *window)
        w = self.weight(self.random(*shape) if filters is None else filters)
        return self._slid("mul", x, "c", w, w_at, "c", **steps)

    def pooled(self, name, x, window, **steps):
        like = Tensor("", tuple(window), tuple(window), self.element)
        w = self.blank([(like, axis) for axis in range(len(window))])
        return self._slid(name, x, "c", w, "uvw"[: len(window)], "c", **steps)

    def _slid(self, name, x, channels, w, w_at, results, stride=1, dilation=1, onto=None):
        """Loops have letters: `n` is the batch, `xyz` count windows and `uvw` their elements."""
        rank = len(x.shape) - 1 - len(channels)
        places, taps = "xyz"[:rank], "uvw"[:rank]
        strides, dilations = (np.broadcast_to(n, rank).tolist() for n in (stride, dilation))
        x_at, y_at = ("".join(self.ordered("n", places, each)) for each in (channels, results))
        spans = [(w.shape[w_at.index(k)] - 1) * d + 1 for k, d in zip(taps, dilations)]
        windows = sliding_window_view(self.values[x], spans, [x_at.index(p) for p in places])
        steps = [*self.ordered(1, strides, [1] * len(channels)), *dilations]
        windows, last = windows[tuple(slice(None, None, n) for n in steps)], range(-rank, 0)
        body = f"%y = {self.arith(name)} %old, %x0 : T"
        if name == "mul":
            body = "%p = arith.mulf %x0, %x1 : T %y = arith.addf %old, %p : T"
            spec, is_dense = f"{x_at}{taps},{w_at}->{y_at}", "f" in results
            value = np.einsum(spec, windows, self.values[w], optimize=is_dense)
        else:
            value = _BINARY[name].reduce(windows, tuple(last))
        if onto:
            value = _BINARY["max" if name == "max" else "add"](value, self.values[onto])
        like = replace(x, shape=value.shape, static=value.shape)
        axes = [(x, 0), *((like, axis) for axis in range(1, value.ndim))]
        out = onto or self.blank(axes, -np.inf if name == "max" else 0)
        read = [f"{p} * {s} + {k} * {d}" for p, s, k, d in zip(places, strides, taps, dilations)]
        loops = [*y_at, *sorted(set(x_at + taps) - set(y_at))]
        maps = affine_maps(loops, *map(", ".join, (self.ordered("n", read, channels), w_at, y_at)))
        kinds = ", ".join('"parallel"' if loop in y_at else '"reduction"' for loop in loops)
        region = f"^bb0(%x0: T, %x1: T, %old: T): {body} linalg.yield %y : T"
        made = self.let(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
            f" ins({x.name}, {w.name} : {x.type}, {w.type}) outs({out.typed})"
            f" {{ {region.replace('T', self.element)} }} -> {out.type}"
        )
        return self.noted(replace(out, name=made), value)
