"""Random programs of several ops on tensors, with random maps, types and dynamic sizes."""

import math
import random
from dataclasses import dataclass

import numpy as np
from support.programs import affine_maps, dtype, random_array, tensor

# Vectors have from 2 to 64 lanes.
SIZES = [1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 63, 64, 65, 130]
WIDTHS = {"i": ["i8", "i16", "i32", "i64"], "f": ["bf16", "f16", "f32", "f64"]}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    static: tuple
    element: str

    @property
    def type(self):
        return tensor(self.static, self.element)

    @property
    def typed(self):
        return f"{self.name} : {self.type}"


class Graph:
    """Each method adds an op or a few, mostly on the newest tensor, and gives the result."""

    def __init__(self, seed, dynamic=None, element=None, room=60_000):
        """With an `element`, inputs are plain arguments of that type."""
        self.r, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dynamic = self.r.choice([0, 0, 0.3, 1]) if dynamic is None else dynamic
        self.element = element or self.r.choice(["f32", "f32", "f32", "f64", "i32"])
        self.is_float, self.varies = self.element[0] == "f", element is None
        self.room = room  # elements in one tensor, about
        self.lines, self.arguments, self.arrays, self.pool = [], [], [], []

    def steps(self):
        steps = [self.elementwise] * 4 + [self.contract, self.reshape, self.reduce] * 2
        steps += [self.transpose, self.convolve, self.slice, self.pad, self.concat, self.normalise]
        return steps + [self.softmax, self.attend, self.attend] * self.is_float

    def build(self):
        r, steps = self.r, self.steps()
        self.pool.append(self.input(self.sizes(r.randint(1, 4))))
        for _ in range(r.randint(2, 7)):
            x = self.pool[-1] if r.random() < 0.8 else r.choice(self.pool)
            if (made := r.choice(steps)(x)) and math.prod(made.shape) <= 4 * self.room:
                self.pool.append(made)
        results = [self.pool[-1], *r.sample(self.pool, r.random() < 0.3)]
        if self.varies and r.random() < 0.5:
            results.append(self.resized(r.choice(self.pool)))
        return self.text(results), self.arrays

    def text(self, results):
        types = ", ".join(x.type for x in results)
        signature = ", ".join(x.typed for x in self.arguments)
        body = "\n  ".join([*self.lines, f"return {', '.join(x.name for x in results)} : {types}"])
        return f"func.func @f({signature}) -> ({types}) {{\n  {body}\n}}\n"

    # Pieces

    def let(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def sizes(self, count, room=None):
        room = self.room if room is None else room
        while math.prod(sizes := [self.r.choice(SIZES) for _ in range(count)]) > max(room, 1):
            pass
        return sizes

    def hidden(self, shape):
        return tuple(None if self.r.random() < self.dynamic else n for n in shape)

    def number(self, value, element=None):
        element = element or self.element
        if value == -math.inf:
            value = "0xFF800000" if element == "f32" else "0xFFF0000000000000"
        elif element[0] == "f":
            value = f"{value:.6e}"
        return self.let(f"arith.constant {value} : {element}")

    def input(self, shape, element=None):
        """An argument, a narrower one that is widened, or a constant."""
        r, wide = self.r, element or self.element
        narrower = {"f32": ["bf16", "f16"], "f64": ["f32"], "i32": ["i8", "i8", "i16"]}.get(wide)
        element = r.choice(narrower) if narrower and self.varies and r.random() < 0.3 else wide
        array = random_array(self.rng, shape, element)
        if self.varies and r.random() < 0.15 and self.pool and element in ("f32", "i32"):
            x = self.constant(array, element)
        else:
            x = Tensor(f"%a{len(self.arguments)}", tuple(shape), self.hidden(shape), element)
            self.arguments.append(x)
            self.arrays.append(array)
        if element == wide:
            return x
        cast = (
            "extf"
            if self.is_float
            else r.choice(["extsi", "extsi", "extui"][: 2 + (element == "i8")])
        )
        name = self.let(f"arith.{cast} {x.typed} to {tensor(x.static, wide)}")
        return Tensor(name, x.shape, x.static, wide)

    def constant(self, array, element="f32"):
        text = f'arith.constant dense<"0x{array.tobytes().hex()}"> : {tensor(array.shape, element)}'
        return Tensor(self.let(text), array.shape, array.shape, element)

    def dim(self, x, axis):
        return self.let(f"tensor.dim {x.name}, {self.number(axis, 'index')} : {x.type}")

    def blank(self, axes, fill=None, element=None):
        """A tensor with the sizes of these `(tensor, axis)` pairs."""
        element = element or self.element
        static = tuple(x.static[axis] for x, axis in axes)
        sizes = ", ".join(self.dim(x, axis) for x, axis in axes if x.static[axis] is None)
        type = tensor(static, element)
        name = self.let(f"tensor.empty({sizes}) : {type}")
        if fill is not None:
            value = self.number(fill, element)
            name = self.let(f"linalg.fill ins({value} : {element}) outs({name} : {type}) -> {type}")
        return Tensor(name, tuple(x.shape[axis] for x, axis in axes), static, element)

    def arrange(self, loops):
        self.r.shuffle(loops)

    def generic(self, inputs, result, body, fill=None, element=None, out=None):
        """Operands come with their indices, as lists of loop names. `body` makes `%y`."""
        loops = sorted({loop for _, indices in inputs for loop in indices})
        self.arrange(loops)
        axes = [next((x, at.index(loop)) for x, at in inputs if loop in at) for loop in result]
        out = out or self.blank(axes, fill, element)
        maps = affine_maps(loops, *(", ".join(at) for at in (*(at for _, at in inputs), result)))
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        arguments = ", ".join(f"%x{n}: {x.element}" for n, (x, _) in enumerate(inputs))
        body = body.replace("T", self.element)
        for number, loop in enumerate(loops):
            body = body.replace(f"<{loop}>", f"linalg.index {number} : index")
        name = self.let(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
            f" ins({', '.join(x.name for x, _ in inputs)} : {', '.join(x.type for x, _ in inputs)})"
            f" outs({out.typed}) {{ ^bb0({arguments}, %old: {out.element}): {body}"
            f" linalg.yield %y : {out.element} }} -> {out.type}"
        )
        return Tensor(name, out.shape, out.static, out.element)

    def arith(self, name):
        names = {"max": ("maximumf", "maxsi"), "min": ("minimumf", "minsi")}
        return "arith." + names.get(name, (f"{name}f", f"{name}i"))[not self.is_float]

    def loops(self, x):
        return list("abcdefgh"[: len(x.shape)])

    def shuffled(self, items):
        return self.r.sample(items, len(items)) if self.r.random() < 0.4 else list(items)

    def binary(self, name, x, at, y, y_at):
        return self.generic([(x, at), (y, y_at)], at, f"%y = {self.arith(name)} %x0, %x1 : T")

    def product(self, x, at, y, y_at, result, fill=0):
        body = f"%p = {self.arith('mul')} %x0, %x1 : T %y = {self.arith('add')} %old, %p : T"
        return self.generic([(x, at), (y, y_at)], result, body, fill)

    def fold(self, name, x, at, kept, start):
        return self.generic([(x, at)], kept, f"%y = {self.arith(name)} %x0, %old : T", start)

    # Steps

    def elementwise(self, x):
        r, at = self.r, self.loops(x)
        twins = [y for y in self.pool if y.shape == x.shape]
        if r.random() < 0.4:
            y, y_at = r.choice(twins), at
        else:
            y_at = self.shuffled([loop for loop in at if r.random() < 0.6])
            y = self.input([x.shape[at.index(loop)] for loop in y_at])
        body = f"%t = {self.arith(r.choice(['add', 'sub', 'mul', 'max', 'min']))} %x0, %x1 : T "
        if at and r.random() < 0.2:
            body += f"%i = <{r.choice(at)}> %w = arith.index_cast %i : index to i32 "
            body += "%u = arith.sitofp %w : i32 to T " if self.is_float else ""
            body += f"%y = {self.arith('add')} %t, {'%u' if self.is_float else '%w'} : T"
        elif self.is_float and r.random() < 0.3:
            body += "%y = math.tanh %t : T"
        else:
            body += f"%y = {self.arith('add')} %t, %x0 : T"
        return self.generic([(x, at), (y, y_at)], self.shuffled(at), body)

    def resized(self, x):
        """In a type of another width. Floats are fresh ones, as an error could flip a rounding."""
        x, at = self.input(x.shape) if self.is_float else x, self.loops(x)
        others = WIDTHS[self.element[0]]
        element = self.r.choice([each for each in others if each != x.element])
        widens = others.index(element) > others.index(x.element)
        name = [("trunci", "extsi"), ("truncf", "extf")][self.is_float][widens]
        body = f"%y = arith.{name} %x0 : T to {element}"
        return self.generic([(x, at)], self.shuffled(at), body, element=element)

    def whole_numbers(self, shape):
        """An argument whose products are exact, and often equal."""
        self.arguments.append(
            Tensor(f"%a{len(self.arguments)}", tuple(shape), self.hidden(shape), self.element)
        )
        self.arrays.append(self.rng.integers(-2, 3, shape).astype(dtype(self.element)))
        return self.arguments[-1]

    def transpose(self, x):
        if not x.shape:
            return x  # mlir-opt 22 crashes on an empty permutation
        order = self.r.sample(range(len(x.shape)), len(x.shape))
        out = self.blank([(x, axis) for axis in order])
        name = self.let(f"linalg.transpose ins({x.typed}) outs({out.typed}) permutation = {order}")
        return Tensor(name, out.shape, out.static, x.element)

    def reduce(self, x):
        at = self.loops(x)
        kept = self.shuffled([loop for loop in at if self.r.random() < 0.6])
        return self.fold(self.r.choice(["add", "add", "max"]), x, at, kept, self.r.choice([0, 2]))

    def normalise(self, x):
        at = self.loops(x)
        kept = at[: self.r.randint(0, len(at))]
        centred = self.binary("sub", x, at, self.fold("max", x, at, kept, 0), kept)
        return self.binary("add", centred, at, self.fold("min", centred, at, kept, 0), kept)

    def contract(self, x):
        r, at = self.r, self.loops(x)
        if not at:
            return None
        depth = at[-r.randint(1, min(2, len(at))) :] if r.random() < 0.7 else [r.choice(at)]
        batch = [loop for loop in at if loop not in depth and r.random() < 0.25]
        size = dict(zip(at, x.shape))
        taken = max(math.prod(size[loop] for loop in batch + depth), math.prod(x.shape) // 16, 1)
        columns = list("mn"[: r.choice([0, 1, 1, 1, 2])])
        size |= zip(columns, self.sizes(len(columns), self.room // taken))
        w_at = self.shuffled(r.choice([batch + depth + columns, batch + columns + depth]))
        result = self.shuffled([loop for loop in at if loop not in depth] + columns)
        w = self.input([size[loop] for loop in w_at])
        return self.product(x, at, w, w_at, result, r.choice([0, 0, 1]))

    def convolve(self, x):
        r = self.r
        if len(x.shape) != 4 or 0 in x.shape:
            x = self.input([r.choice([1, 2]), *r.choices([3, 7, 9, 16, 20, 33], k=3)])
        layout = r.choice(["nchw_fchw", "nhwc_hwcf", "nhwc_fhwc"])
        spatial = [layout.index(d) for d in "hw"]
        margins = [r.choice([0, 1, 1, 2]) * (axis in spatial) for axis in range(4)]
        x = self.pad(x, margins, margins) if any(margins) else x
        stride, dilation = r.choice([1, 1, 2, 3]), r.choice([1, 1, 2])
        window = [r.randint(1, min(3, (x.shape[axis] - 1) // dilation + 1)) for axis in spatial]
        return self.convolution(x, layout, window, r.choice([1, 5, 16, 70]), stride, dilation)

    def convolution(self, x, layout, window, filters, stride, dilation):
        spatial, channel = [layout.index(d) for d in "hw"], layout.index("c")
        h, w = (
            (x.shape[a] - (n - 1) * dilation - 1) // stride + 1 for a, n in zip(spatial, window)
        )
        size = {"n": x.shape[0], "c": x.shape[channel], "f": filters}
        weights = self.input([(size | dict(zip("hw", window)))[d] for d in layout[5:]])
        shape = tuple((size | {"h": h, "w": w, "c": filters})[d] for d in layout[:4])
        like = Tensor("", shape, shape, self.element)
        out = self.blank([(like, axis) for axis in range(4)], 0)
        steps = f"dilations = dense<{dilation}> : tensor<2xi64>"
        steps += f", strides = dense<{stride}> : tensor<2xi64>"
        name = self.let(
            f"linalg.conv_2d_{layout} {{{steps}}} ins({x.name}, {weights.name} : {x.type},"
            f" {weights.type}) outs({out.typed}) -> {out.type}"
        )
        return Tensor(name, shape, shape, self.element)

    def reshape(self, x):
        r, rank = self.r, len(x.shape)
        if not rank:
            return None
        axis = r.randrange(rank)
        if rank > 1 and (rank > 3 or r.random() < 0.5):
            axis, before, after = min(axis, rank - 2), x.shape, x.static
            pair = after[axis : axis + 2]
            shape = (*before[:axis], before[axis] * before[axis + 1], *before[axis + 2 :])
            static = (*after[:axis], None if None in pair else math.prod(pair), *after[axis + 2 :])
            op, extra = "collapse", ""
        else:
            inner = r.choice(
                [n for n in range(1, (x.shape[axis] or 3) + 1) if x.shape[axis] % n == 0]
            )
            outer, sizes = x.shape[axis] // inner, [self.dim(x, n) for n in range(rank)]
            sizes[axis] = self.let(
                f"arith.divui {sizes[axis]}, {self.number(inner, 'index')} : index"
            )
            shape = (*x.shape[:axis], outer, inner, *x.shape[axis + 1 :])
            static = (*x.static[:axis], x.static[axis] and outer, inner, *x.static[axis + 1 :])
            sizes.insert(axis + 1, inner)
            given = ", ".join(str(size if n is None else n) for size, n in zip(sizes, static))
            op, extra = "expand", f"output_shape [{given}]"
        count = max(rank, len(shape))
        groups = [[n, n + 1] if n == axis else [n] for n in range(count) if n != axis + 1]
        type = tensor(static, x.element)
        name = self.let(f"tensor.{op}_shape {x.name} {groups} {extra} : {x.type} into {type}")
        return Tensor(name, shape, static, x.element)

    def slice(self, x):
        r = self.r
        strides = [r.choice([1, 1, 2]) for _ in x.shape]
        offsets = [r.choice([0, r.randrange(n or 1)]) for n in x.shape]
        shape = tuple((n - 1 - at) // step + 1 for n, at, step in zip(x.shape, offsets, strides))
        cut = f"{offsets} {list(shape)} {strides} : {x.type} to {tensor(shape, x.element)}"
        return Tensor(self.let(f"tensor.extract_slice {x.name}{cut}"), shape, shape, x.element)

    def pad(self, x, low=None, high=None, fill=None):
        if not x.shape:
            return None
        low, high = (
            given or [self.r.choice([0, 0, 1, 3]) for _ in x.shape] for given in (low, high)
        )
        shape = tuple(map(sum, zip(x.shape, low, high)))
        static = tuple(None if n is None else size for n, size in zip(x.static, shape))
        counters = ", ".join(f"%i{axis}: index" for axis in range(len(shape)))
        value = self.number(self.r.choice([0, 0, 3]) if fill is None else fill)
        name = self.let(
            f"tensor.pad {x.name} low{low} high{high} {{ ^bb0({counters}):"
            f" tensor.yield {value} : {x.element} }} : {x.type} to {tensor(static, x.element)}"
        )
        return Tensor(name, shape, static, x.element)

    def concat(self, x):
        if not x.shape:
            return None
        axis = self.r.randrange(len(x.shape))
        y = self.r.choice([y for y in self.pool if (y.shape, y.static) == (x.shape, x.static)])
        shape = tuple(n * (1 + (i == axis)) for i, n in enumerate(x.shape))
        static = tuple(None if n is None else size for n, size in zip(x.static, shape))
        types = f"({x.type}, {y.type}) -> {tensor(static, x.element)}"
        name = self.let(f"tensor.concat dim({axis}) {x.name}, {y.name} : {types}")
        return Tensor(name, shape, static, x.element)

    def softmax(self, x, axis=None):
        """Of values that are bounded first, since it would magnify their rounding errors."""
        if not x.shape:
            return None
        at, axis = self.loops(x), self.r.randrange(len(x.shape)) if axis is None else axis
        if x in self.pool:
            x = self.generic([(x, at)], at, "%y = math.tanh %x0 : T")
        kept = at[:axis] + at[axis + 1 :]
        shifted = self.binary("sub", x, at, self.fold("max", x, at, kept, -math.inf), kept)
        powers = self.generic([(shifted, at)], at, "%y = math.exp %x0 : T")
        return self.binary("div", powers, at, self.fold("add", powers, at, kept, 0), kept)

    def attend(self, x):
        r, at = self.r, self.loops(x)
        if len(at) < 2 or math.prod(x.shape) > 5000:
            return None
        x = self.generic([(x, at)], at, "%y = math.tanh %x0 : T")
        *rows, head = at
        batch = [loop for loop in rows[:-1] if r.random() < 0.8]
        size = dict(zip(at, x.shape)) | dict(zip("kv", self.sizes(2, 3000)))
        k_at, v_at = self.shuffled([*batch, "k", head]), self.shuffled([*batch, "k", "v"])
        k, v = (self.input([size[loop] for loop in each]) for each in (k_at, v_at))
        s_at = [*rows, "k"]
        kind = r.choice(["plain", "added", "causal", "capped", "largest", "threshold", "floored"])
        if kind in ("largest", "threshold", "floored"):
            x, k = self.whole_numbers(x.shape), self.whole_numbers(k.shape)
        s = self.product(x, at, k, k_at, s_at)
        s = self.generic([(s, s_at)], s_at, f"%y = arith.mulf %x0, {self.number(0.3)} : T")
        if kind == "added":
            m_at = self.shuffled([loop for loop in s_at if r.random() < 0.7])
            s = self.binary("add", s, s_at, self.input([size[loop] for loop in m_at]), m_at)
        elif kind == "causal":
            hidden = self.number(r.choice([-math.inf, -1e9]))
            body = f"%q = <{rows[-1]}> %k = <k> %c = arith.cmpi ule, %k, %q : index"
            s = self.generic([(s, s_at)], s_at, f"{body} %y = arith.select %c, %x0, {hidden} : T")
        elif kind == "capped":
            s = self.generic([(s, s_at)], s_at, "%y = math.tanh %x0 : T")
        elif kind == "largest":
            top, hidden = self.fold("max", s, s_at, rows, -math.inf), self.number(-math.inf)
            body = f"%c = arith.cmpf olt, %x0, %x1 : T %y = arith.select %c, {hidden}, %x0 : T"
            s = self.generic([(s, s_at), (top, rows)], s_at, body)
        elif kind == "threshold":
            body = f"%c = arith.cmpf oge, %x0, {self.number(0.6)} : T"
            s = self.generic(
                [(s, s_at)], s_at, f"{body} %y = arith.select %c, %x0, {self.number(-9)} : T"
            )
        elif kind == "floored":
            body = f"%t = arith.divf %x0, {self.number(0.3)} : T %y = math.floor %t : T"
            s = self.generic([(s, s_at)], s_at, body)
        p = self.softmax(s, len(rows))
        return self.product(p, s_at, v, v_at, self.shuffled([*rows, "v"]))
