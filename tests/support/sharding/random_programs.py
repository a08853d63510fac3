"""Random programs on random grids, annotated or not, with sizes that seldom divide."""

import math
import random
from dataclasses import dataclass

import numpy as np

GRIDS = {
    2: [(2,)],
    3: [(3,)],
    4: [(4,), (2, 2), (2, 2), (2, 1, 2)],
    6: [(2, 3), (3, 2)],
    8: [(2, 2, 2)],
}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    open: tuple  # for each dimension, whether the type leaves its size out

    @property
    def type(self):
        return (
            f"tensor<{''.join('?x' if o else f'{n}x' for n, o in zip(self.shape, self.open))}f64>"
        )


def typed(*tensors):
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"


def maps(count, *results):
    dims = ", ".join(f"d{i}" for i in range(count))
    listed = (", ".join(f"d{i}" if isinstance(i, int) else i for i in each) for each in results)
    return f"indexing_maps = [{', '.join(f'affine_map<({dims}) -> ({r})>' for r in listed)}]"


class Program:
    """`text` holds @main, for `ranks` ranks, and `arguments` and `parameters` fit it."""

    def __init__(self, seed, ranks=None, is_annotated=True, most_steps=5):
        self.is_annotated, self.numbers, self.parameters = (
            is_annotated,
            np.random.default_rng(seed),
            {},
        )
        self.random = r = random.Random(seed)
        self.ranks = ranks or r.choice([2, 3, 4, 4, 4, 6, 8])
        self.grid = r.choice(GRIDS[self.ranks])
        self.has_open_grid, self.openness = r.random() < 0.2, r.choice([0, 0, 0.4])
        self.lines, self.inputs, self.helpers, self.count = [], [], [], 0
        made = [self.annotated(self.input(self.shape(r.randint(1, 3))))]
        for _ in range(r.randint(1, most_steps)):
            made.append(self.sometimes_annotated(r.choice(STEPS)(self, r.choice(made[-2:]))))
        results = [made[-1], r.choice(made)]
        self.arguments = [self.numbers.standard_normal(t.shape) for t in self.inputs]
        grid = ["?" if self.has_open_grid else self.grid[0], *self.grid[1:]]
        self.text = "\n".join(
            [
                f"shard.grid @g(shape = {'x'.join(map(str, grid))})"
                if is_annotated or seed % 2
                else "",
                *self.helpers,
                f"func.func @main({', '.join(f'{t.name}: {t.type}' for t in self.inputs)})",
                f"    -> ({', '.join(t.type for t in results)}) {{",
                *(f"%c{n} = arith.constant {n} : index" for n in range(10)),
                *self.lines,
                f"return {typed(*results)}\n}}",
            ]
        )

    def shape(self, rank):
        return tuple(self.random.choice([1, 2, 3, 4, 4, 5, 6, 7, 8]) for _ in range(rank))

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def input(self, shape):
        open = tuple(self.random.random() < self.openness for _ in shape)
        self.inputs.append(Tensor(self.name(), tuple(shape), open))
        return self.sometimes_annotated(self.inputs[-1])

    def named(self, shape):
        """A parameter's attribute."""
        self.parameters[key := self.name()[1:]] = self.numbers.standard_normal(shape)
        return f'#flow.parameter.named<"{key}"> : {Tensor("", shape, [False] * len(shape)).type}'

    def weight(self, shape):
        self.helpers.append(
            f"util.global private {(name := self.name().replace('%', '@'))} = {self.named(shape)}"
        )
        return self.sometimes_annotated(
            self.emit(f"util.global.load {name} : RESULT", shape, [False] * len(shape))
        )

    def static(self, x):
        return self.emit(
            f"tensor.cast {x.name} : {x.type} to RESULT", x.shape, [False] * len(x.shape)
        )

    def places(self, shape, limits):
        """An i32 constant. Along its last axis, if there are several limits, it lists indices."""
        values = self.numbers.integers(0, limits, shape)
        type = f"tensor<{'x'.join(map(str, shape))}xi32>"
        self.lines.append(
            f"{(name := self.name())} = arith.constant dense<{values.tolist()}> : {type}"
        )
        return name, type

    def emit(self, text, shape, open):
        """`text` has RESULT for the result's type."""
        result = Tensor(self.name(), tuple(shape), tuple(open))
        self.lines.append(f"{result.name} = {text.replace('RESULT', result.type)}")
        return result

    def like(self, text, model):
        return self.emit(text, model.shape, model.open)

    def sometimes_annotated(self, x):
        return self.annotated(x) if self.random.random() < 0.35 else x

    def annotated(self, x):
        if not self.is_annotated:
            return x
        r, lists, more = self.random, [[] for _ in x.shape], ""
        for axis in r.sample(range(len(self.grid)), len(self.grid)):
            if lists and r.random() < 0.8:
                r.choice(lists).append(axis)
        split, kind = [(n, axes) for n, axes in zip(x.shape, lists) if axes], r.random()
        if split and kind < 0.15:
            more = f"halo_sizes = {[r.randint(0, 2) for _ in split * 2]}"
        elif split and kind < 0.3 and not self.has_open_grid:
            offsets = []
            for n, axes in split:
                cuts = math.prod(self.grid[a] for a in axes) - 1
                offsets += [0, *sorted(r.randint(0, n) for _ in range(cuts)), n]
            more = f"sharded_dims_offsets = {offsets}"
        name, users = self.name(), r.choice(["", "annotate_for_users"])
        self.lines.append(
            f"{name} = shard.sharding @g split_axes = {lists} {more} : !shard.sharding"
        )
        return self.like(f"shard.shard {x.name} to {name} {users} : RESULT", x)

    def generic(self, inputs, output, count, indices, body):
        kinds = ", ".join('"parallel"' if i in indices[-1] else '"reduction"' for i in range(count))
        arguments = ", ".join(f"%{name}: f64" for name in [*"ab"[: len(inputs)], "o"])
        return self.like(
            f"linalg.generic {{{maps(count, *indices)}, iterator_types = [{kinds}]}} "
            f"ins({typed(*inputs)}) outs({typed(output)}) {{\n^bb0({arguments}):\n{body}\n"
            "linalg.yield %r : f64\n} -> RESULT",
            output,
        )


STEPS = []


def step(needs_rank):
    def add(f):
        STEPS.append(lambda p, x: f(p, x) if len(x.shape) >= needs_rank else x)
        return f

    return add


@step(0)
def elementwise(p, x):
    return p.like(
        f"arith.mulf {x.name}, {p.like(f'math.tanh {x.name} : RESULT', x).name} : RESULT", x
    )


@step(1)
def transposed_with_index(p, x):
    rank = len(x.shape)
    order = p.random.sample(range(rank), rank)
    body = (
        f"%i = linalg.index {p.random.randrange(rank)} : index\n"
        "%n = arith.index_cast %i : index to i32\n%f = arith.sitofp %n : i32 to f64\n"
        "%r = arith.addf %a, %f : f64"
    )
    return p.generic([x], p.input([x.shape[i] for i in order]), rank, [range(rank), order], body)


@step(1)
def reduce(p, x):
    rank = len(x.shape)
    kept = sorted(p.random.sample(range(rank), p.random.randrange(rank)))
    kind = p.random.choice(["addf", "subf", "mulf", "maximumf", "minimumf", "maxnumf"])
    body = f"%r = arith.{kind} %o, %a : f64"
    if p.random.random() < 0.15:  # its order matters, so it cannot be split
        body = "%t = math.tanh %o : f64\n%r = arith.addf %t, %a : f64"
    return p.generic([x], p.input([x.shape[i] for i in kept]), rank, [range(rank), kept], body)


@step(1)
def contract(p, x):
    rank, (n,) = len(x.shape), p.shape(1)
    indices = [range(rank), [rank - 1, rank], [*range(rank - 1), rank]]
    output = p.input([*x.shape[:-1], n])
    if p.random.random() < 0.5:
        p.lines.append(f"{(start := p.name())} = arith.constant 0.5 : f64")
        output = p.like(f"linalg.fill ins({start} : f64) outs({typed(output)}) -> RESULT", output)
    body = "%m = arith.mulf %a, %b : f64\n%r = arith.addf %o, %m : f64"
    return p.generic([x, p.input([x.shape[-1], n])], output, rank + 1, indices, body)


def product(p, x, n, start=None):
    """With a weight."""
    rank, shape = len(x.shape), [*x.shape[:-1], n]
    indices = [range(rank), [rank - 1, rank], [*range(rank - 1), rank]]
    start = start or p.emit("arith.constant dense<0.5> : RESULT", shape, [False] * rank)
    body = "%m = arith.mulf %a, %b : f64\n%r = arith.addf %o, %m : f64"
    return p.generic([x, p.weight([x.shape[-1], n])], start, rank + 1, indices, body)


@step(1)
def add_products(p, x):
    (n,) = p.shape(1)
    first = product(p, x, n)
    if p.random.random() < 0.3:
        return product(p, x, n, first)
    kind = p.random.choice(["addf", "subf"])
    total = p.like(f"arith.{kind} {first.name}, {product(p, x, n).name} : RESULT", first)
    return p.random.choice([extract_slice, expand, lambda _, x: x])(p, total)


@step(1)
def fused_products(p, x):
    rank, (n,) = len(x.shape), p.shape(1)
    both, same = product(p, x, 2 * n), range(rank)
    output = p.like("tensor.empty() : RESULT", both)
    both = p.generic(
        [both, p.weight([2 * n])],
        output,
        rank,
        [same, [rank - 1], same],
        "%r = arith.addf %a, %b : f64",
    )
    shape = [*x.shape[:-1], n]
    first, second = (
        p.emit(
            f"tensor.extract_slice {both.name}{[0] * (rank - 1) + [start]} {shape} "
            f"{[1] * rank} : {both.type} to RESULT",
            shape,
            [False] * rank,
        )
        for start in (0, n)
    )
    return p.like(f"arith.mulf {first.name}, {second.name} : RESULT", first)


@step(1)
def look_up(p, x):
    rank, dim, (count,) = len(x.shape), p.random.randrange(len(x.shape)), p.shape(1)
    shape = [count if d == dim else n for d, n in enumerate(x.shape)]
    places, type = p.places([count], x.shape[dim])
    output = p.emit("tensor.empty() : RESULT", shape, [False] * rank)
    body = [f"%i{d} = linalg.index {d} : index" for d in range(rank) if d != dim]
    body.append(f"%i{dim} = arith.index_cast %a : i32 to index")
    body.append(
        f"%e = tensor.extract {x.name}[{', '.join(f'%i{d}' for d in range(rank))}] : {x.type}"
    )
    body += p.random.choice(
        [["linalg.yield %e : f64"]] * 2 + [["%r = math.cos %e : f64", "linalg.yield %r : f64"]]
    )
    kinds, lines = ", ".join(['"parallel"'] * rank), "\n".join(body)
    return p.like(
        f"linalg.generic {{{maps(rank, [dim], range(rank))}, iterator_types = [{kinds}]}} "
        f"ins({places} : {type}) outs({typed(output)}) {{\n"
        f"^bb0(%a: i32, %o: f64):\n{lines}\n}} -> RESULT",
        output,
    )


@step(1)
def scatter(p, x):
    r, rank, (count,) = p.random, len(x.shape), p.shape(1)
    dims = r.sample(range(rank), r.randint(1, min(rank, 2)))
    window = [1 if d in dims else n for d, n in enumerate(x.shape)]
    updates = p.input([count, *window[dims == [0] and r.random() < 0.5 :]])
    places, type = p.places([count, len(dims)], [x.shape[d] for d in dims])
    result = r.choice(["%sum", "%sum", "%new"])
    return p.like(
        f"iree_linalg_ext.scatter dimension_map = {dims} unique_indices(false) "
        f"ins({(updates := p.static(updates)).name}, {places} : {updates.type}, {type}) "
        f"outs({typed(x)}) {{\n"
        "^bb0(%new: f64, %old: f64):\n%sum = arith.addf %new, %old : f64\n"
        f"iree_linalg_ext.yield {result} : f64\n}} -> RESULT",
        x,
    )


@step(1)
def along_rows(p, x):
    x, dim = p.static(x), p.random.randrange(len(x.shape))
    head = "{\n^bb0(%a: f64, %b: f64):\n%r = arith."
    if p.random.random() < 0.5:
        sort = f"iree_linalg_ext.sort dimension({dim}) outs({typed(x)})"
        return p.like(
            f"{sort} {head}cmpf olt, %a, %b : f64\niree_linalg_ext.yield %r : i1\n}} -> RESULT", x
        )
    rest = p.static(p.input([n for d, n in enumerate(x.shape) if d != dim]))
    output, name = p.like("tensor.empty() : RESULT", x), p.name()
    p.lines.append(
        f"{name}:2 = iree_linalg_ext.scan dimension({dim}) inclusive(true) ins({typed(x)}) "
        f"outs({typed(output, rest)}) {head}addf %a, %b : f64\n"
        f"iree_linalg_ext.yield %r : f64\n}} -> {x.type}, {rest.type}"
    )
    return Tensor(f"{name}#0", x.shape, x.open)


@step(1)
def accumulate_in_a_global(p, x):
    x, name = p.static(x), p.name().replace("%", "@")
    p.helpers.append(f"util.global private mutable {name} = {p.named(x.shape)}")
    old = p.sometimes_annotated(p.like(f"util.global.load {name} : RESULT", x))
    new = p.like(f"arith.addf {old.name}, {x.name} : RESULT", x)
    p.lines.append(f"util.global.store {new.name}, {name} : {x.type}")
    return new


@step(1)
def convolve(p, x):
    rank, r = len(x.shape), p.random
    dim, stride, dilation = r.randrange(rank), r.randint(1, 2), r.randint(1, 2)
    taps = r.randint(1, min(3, (x.shape[dim] - 1) // dilation + 1))
    shape, read = list(x.shape), list(range(rank))
    shape[dim] = (shape[dim] - (taps - 1) * dilation - 1) // stride + 1
    read[dim] = f"d{dim} * {stride} + d{rank} * {dilation}"
    body = "%m = arith.mulf %a, %b : f64\n%r = arith.addf %o, %m : f64"
    return p.generic(
        [x, p.input([taps])], p.input(shape), rank + 1, [read, [rank], range(rank)], body
    )


@step(1)
def softmax(p, x):
    dim, output = p.random.randrange(len(x.shape)), p.input(x.shape)
    return p.like(
        f"linalg.softmax dimension({dim}) ins({typed(x)}) outs({typed(output)}) -> RESULT", output
    )


@step(2)
def attend(p, x):
    rank, (keys, width) = len(x.shape), p.shape(2)
    batch, (m, k, n, v) = list(range(rank - 2)), range(rank - 2, rank + 2)
    key, value = (p.input([*x.shape[:-2], keys, size]) for size in (x.shape[-1], width))
    output, scale = p.input([*x.shape[:-1], width]), p.name()
    p.lines.append(f"{scale} = arith.constant 0.7 : f64")
    indices = maps(rank + 2, [*batch, m, k], [*batch, n, k], [*batch, n, v], [], [*batch, m, v])
    indices += p.random.choice(["", ", decomposition_config = {use_exp2 = false}"])
    operands = typed(x, key, value).replace(" :", f", {scale} :") + ", f64"
    return p.like(
        f"iree_linalg_ext.attention {{{indices}}} ins({operands}) outs({typed(output)}) {{\n"
        f"^bb0(%s: f64):\n%i = iree_linalg_ext.index {m} : index\n"
        f"%j = iree_linalg_ext.index {n} : index\n"
        "%seen = arith.cmpi sle, %j, %i : index\n%never = arith.constant 0xFFF0000000000000 : f64\n"
        "%r = arith.select %seen, %s, %never : f64\niree_linalg_ext.yield %r : f64\n} -> RESULT",
        output,
    )


def groups(rank, dim):
    return [[d] for d in range(dim)] + [[dim, dim + 1]] + [[d + 1] for d in range(dim + 1, rank)]


@step(2)
def collapse(p, x):
    d, shape, open = p.random.randrange(len(x.shape) - 1), list(x.shape), list(x.open)
    shape[d : d + 2], open[d : d + 2] = [shape[d] * shape[d + 1]], [open[d] or open[d + 1]]
    return p.emit(
        f"tensor.collapse_shape {x.name} {groups(len(shape), d)} : {x.type} into RESULT",
        shape,
        open,
    )


@step(1)
def expand(p, x):
    d, shape, open = p.random.randrange(len(x.shape)), list(x.shape), list(x.open)
    outer = p.random.choice([n for n in range(1, 10) if shape[d] % n == 0])
    shape[d : d + 1], open[d : d + 1] = [outer, shape[d] // outer], [open[d], False]
    sizes = [p.name() if o else n for n, o in zip(shape, open)]
    p.lines += [f"{s} = arith.constant {n} : index" for s, n, o in zip(sizes, shape, open) if o]
    return p.emit(
        f"tensor.expand_shape {x.name} {groups(len(x.shape), d)} "
        f"output_shape [{', '.join(map(str, sizes))}] : {x.type} into RESULT",
        shape,
        open,
    )


def random_slice(p, x, longest_stride):
    strides = [p.random.randint(1, longest_stride) for _ in x.shape]
    offsets = [p.random.choice([0, p.random.randrange(n)]) for n in x.shape]
    most = [(n - 1 - o) // s + 1 for n, o, s in zip(x.shape, offsets, strides)]
    sizes = [p.random.choice([n, p.random.randint(1, n)]) for n in most]
    drops = p.random.random() < 0.5
    starts = ", ".join(f"%c{o}" if o < 10 and p.random.random() < 0.3 else str(o) for o in offsets)
    return f"[{starts}] {sizes} {strides}", [n for n in sizes if n > 1 or not drops]


@step(1)
def extract_slice(p, x):
    slice, shape = random_slice(p, x, 2)
    return p.emit(
        f"tensor.extract_slice {x.name}{slice} : {x.type} to RESULT", shape, [False] * len(shape)
    )


@step(1)
def insert_slice(p, x):
    slice, shape = random_slice(p, x, p.random.choice([1, 1, 2]))
    part = p.static(p.input(shape))
    return p.like(
        f"tensor.insert_slice {part.name} into {x.name}{slice} : {part.type} into RESULT", x
    )


@step(1)
def pad(p, x):
    low, high = ([p.random.choice([0, 0, 1, 3]) for _ in x.shape] for _ in "lh")
    places = ", ".join(f"%i{d}: index" for d in range(len(x.shape)))
    return p.emit(
        f"tensor.pad {x.name} low{low} high{high} {{\n^bb0({places}):\n"
        "%n = arith.index_cast %i0 : index to i32\n%f = arith.sitofp %n : i32 to f64\n"
        f"tensor.yield %f : f64\n}} : {x.type} to RESULT",
        map(sum, zip(x.shape, low, high)),
        x.open,
    )


@step(1)
def concat(p, x):
    dim, shape = p.random.randrange(len(x.shape)), list(x.shape)
    (shape[dim],) = p.shape(1)
    other, open = p.input(shape), list(x.open)
    shape[dim], open[dim] = shape[dim] + x.shape[dim], open[dim] or other.open[dim]
    return p.emit(
        f"tensor.concat dim({dim}) {other.name}, {x.name} : ({other.type}, {x.type}) -> RESULT",
        shape,
        open,
    )


@step(1)
def move_one_element(p, x):
    source, target = (
        ", ".join(f"%c{p.random.randrange(min(n, 10))}" for n in x.shape) for _ in "st"
    )
    p.lines.append(f"{(element := p.name())} = tensor.extract {x.name}[{source}] : {x.type}")
    return p.like(f"tensor.insert {element} into {x.name}[{target}] : RESULT", x)


def block(p, x, terminator):
    """The text of some ops on `x`, which end by passing on a tensor of its type."""
    outer, p.lines = p.lines, []
    y = p.sometimes_annotated(p.like(f"math.sin {p.sometimes_annotated(x).name} : RESULT", x))
    inner, p.lines = p.lines, outer
    return "{\n" + "\n".join(inner) + f"\n{terminator} {typed(y)}\n}}"


@step(1)
def loop(p, x):
    carried, trips = Tensor(p.name(), x.shape, x.open), p.name()
    p.lines.append(f"{trips} = tensor.dim {x.name}, %c0 : {x.type}")
    head = f"scf.for {p.name()} = %c0 to {trips} step %c3 iter_args({carried.name} = {x.name})"
    return p.like(f"{head} -> RESULT {block(p, carried, 'scf.yield')}", x)


@step(1)
def branch(p, x):
    size, holds = p.name(), p.name()
    p.lines.append(f"{size} = tensor.dim {x.name}, %c0 : {x.type}")
    p.lines.append(f"{holds} = arith.cmpi sgt, {size}, %c3 : index")
    return p.like(
        f"scf.if {holds} -> RESULT {block(p, x, 'scf.yield')} else {{ scf.yield {typed(x)} }}", x
    )


@step(0)
def call(p, x):
    name, parameter = p.name().replace("%", "@"), Tensor(p.name(), x.shape, x.open)
    kept = p.random.choice(["", "attributes {no_inline}"])
    head = f"func.func private {name}({parameter.name}: {x.type}) -> {x.type} {kept}"
    p.helpers.append(f"{head} {block(p, parameter, 'return')}")
    return p.like(f"func.call {name}({x.name}) : ({x.type}) -> RESULT", x)
