"""Seeded programs of one op of the shard dialect, most of them valid or nearly so."""

import math
import random
from dataclasses import dataclass, field

from support.slips import Slipping

KINDS = ["sum", "max", "min", "product", "average", "bitwise_and", "bitwise_xor", "generic"]
COLLECTIVES = {  # name: the divided dimension, the joined one, and the peer
    "all_gather": (None, "gather_axis", None),
    "all_reduce": (None, None, None),
    "all_slice": ("slice_axis", None, None),
    "all_to_all": ("split_axis", "concat_axis", None),
    "reduce_scatter": ("scatter_axis", None, None),
    "broadcast": (None, None, "root"),
    "gather": (None, "gather_axis", "root"),
    "scatter": ("scatter_axis", None, "root"),
    "reduce": (None, None, "root"),
    "send": (None, None, "destination"),
    "recv": (None, None, "source"),
    "shift": (None, None, None),
}


def listed(items):
    return "[" + ", ".join(map(str, items)) + "]"


def sized(shape):
    return "x".join("?" if size is None else str(size) for size in shape)


def shaped(shape, element="f32", container="tensor"):
    return f"{container}<{sized(shape)}{'x' if shape else ''}{element}>"


@dataclass
class Program(Slipping):
    """We take "unproven" sizes, and "uneven" ones in a module. MLIR takes the "meaningless"."""

    grid: list = field(default_factory=list)

    def count(self, axes):
        sizes = [self.grid[axis] if 0 <= axis < len(self.grid) else 1 for axis in axes]
        return None if None in sizes else math.prod(sizes)

    def symbol(self):
        return self.rng.choice(["@missing", "@f"]) if self.slips() else "@g"

    def axes(self, mark=None):
        rank = len(self.grid)
        axes = self.rng.sample(range(rank), self.rng.randint(0, rank))
        return [*axes, self.rng.choice([-1, rank, *axes])] if self.slips(mark) else axes

    def mixed(self, numbers, type):
        """Some numbers become constants, and some an argument."""
        forms = [[n, n, n, f"%{type}_{n}", f"%{type}"] if 0 <= n < 10 else [n] for n in numbers]
        return listed(map(self.rng.choice, forms))

    def wrap(self, op, results, input="f32"):
        names = [f"%y{i}" for i in range(len(results))]
        constants = [
            f"%{type}_{n} = arith.constant {n} : {type}\n"
            for type in ("index", "i64")
            for n in range(10)
            if f"%{type}_{n}" in op
        ]
        *before, last = op.split("\n")
        self.text = (
            f"shard.grid @g(shape = {sized(self.grid)})\n"
            f"func.func @f(%x: {input}, %index: index, %i64: i64) -> ({', '.join(results)}) {{\n"
            + "".join(constants + [line + "\n" for line in before])
            + f"{', '.join(names)} = shard.{last}\n"
            f"return {', '.join(names)} : {', '.join(results)}\n}}"
        )


def _shape(p):
    rank = 0 if p.slips() else p.rng.randint(1, 3)
    return [p.rng.choice([None, 0, 1, 5, 6, 12, 12, 24, 24]) for _ in range(rank)]


def _collective(p, name):
    rng, (divided, joined, peer) = p.rng, COLLECTIVES[name]
    shape, axes = _shape(p), p.axes()
    count, result, element = p.count(axes), list(shape), rng.choice(["f32", "i8"])
    text = f"{name} %x on {p.symbol()}" + (f" grid_axes = {listed(axes)}" if axes else "")
    if "reduce" in name and rng.random() < 0.6:
        text += f" reduction = {rng.choice(KINDS)}"
    dims = {key: rng.randrange(len(shape) or 1) for key in (divided, joined) if key}
    if shape and joined and dims[joined] != dims.get(divided):
        size = shape[dims[joined]]
        result[dims[joined]] = None if None in (size, count) else size * count
    if shape and divided and dims[divided] != dims.get(joined):
        size = shape[dims[divided]]
        is_known = None not in (size, count)
        result[dims[divided]] = size // count if is_known and size % count == 0 else None
        if is_known and size % count and not joined:
            p.marks.add("uneven")
    if dims and not divided and p.slips():  # MLIR checks no other dimension's bounds
        dims[joined] = rng.choice([-1, len(shape)])
    text += "".join(f" {key} = {dim}" for key, dim in dims.items())
    for dim, size in enumerate(result):
        if p.slips():
            result[dim] = rng.choice([3, 12])
            if size is None and axes and dims and not peer:
                p.marks.add("unproven")
        elif rng.random() < 0.1:
            result[dim] = None
    if not dims and p.slips():
        result.append(2)
    if name == "shift":
        axis = rng.choice(axes) if axes and not p.slips() else rng.randrange(3)
        text += f" shift_axis = {axis} offset = {rng.randint(-2, 2)}" + rng.choice(["", " rotate"])
    container = "memref" if p.slips() else "tensor"
    input = shaped(shape, element, container)
    container = rng.choice(["memref", "tensor"]) if p.slips() else container
    if name == "all_reduce" and (container == "memref") != ("memref" in input):
        p.marks.add("meaningless")
    output = shaped(result, "f64" if p.slips() else element, container)
    if not peer:
        return p.wrap(f"{text} : {input} -> {output}", [output], input)
    indices = [rng.randrange((p.count([axis]) or 9) + p.slips()) for axis in axes]
    device = p.mixed([*indices, 0] if p.slips() else indices, "index")
    if name == "recv" and rng.random() < 0.3:
        device = ""
    text += f" {peer} = {device}" if device else ""
    return p.wrap(f"{text} : ({input}{', index' * device.count('%')}) -> {output}", [output], input)


def _split_axes(p, mark):
    lists = [[] for _ in range(p.rng.randint(1, 3))]
    axes = p.axes()
    if len(set(axes)) < len(axes) or -1 in axes:
        p.marks |= {mark} - {None}
    if len(p.grid) in axes:
        p.marks.add("meaningless")
    for axis in axes:
        p.rng.choice(lists).append(axis)
    return lists


def _halos(p, lists, mark):
    sizes = p.rng.choice([[0], [0, 1, 2]])
    halos = [p.rng.choice(sizes) for _ in range(2 * sum(map(bool, lists)) + p.slips(mark))]
    if halos and p.slips("meaningless"):
        halos[0] = -1
    return f" halo_sizes = {p.mixed(halos, 'i64')}" if halos else ""


def _sharding(p, has_offsets=True):
    lists, rng = _split_axes(p, None), p.rng
    text, extra = (
        f"sharding {p.symbol()} split_axes = {listed(lists)}",
        rng.randrange(3 if has_offsets else 2),
    )
    if extra == 1 or p.slips():
        text += _halos(p, lists, None)
    is_simple = all(len(axes) < 2 for axes in lists) and "meaningless" not in p.marks
    if extra == 2 and is_simple and (None not in p.grid or p.slips()):
        offsets, steps = [], rng.choice([[2], [0, 1, 2, 3]])
        for axes in filter(None, lists):
            offsets.append(-1 if p.slips() else 0)
            for _ in range(p.count(axes) or 2):
                offsets.append(offsets[-1] + (-1 if p.slips() else rng.choice(steps)))
        if offsets:
            offsets = offsets[:-1] if p.slips() else offsets
            text += f" sharded_dims_offsets = {p.mixed(offsets, 'i64')}"
    return text + " : !shard.sharding"


def _query(p, name):
    axes = p.axes()
    results = ["index"] * (len(axes or p.grid) + p.slips())
    results[0] = "i64" if p.slips() else "index"
    text = f"{name} {'on ' if 'index' in name else ''}{p.symbol()}"
    p.wrap(text + (f" axes = {listed(axes)}" if axes else "") + f" : {', '.join(results)}", results)


def _linear_index(p, name):
    type = "i64" if p.slips() else "index"
    p.wrap(f"{name} on {p.symbol()} : {type}", [type])


def _neighbors(p, name):
    device = listed(["%index"] * (len(p.grid) + p.slips("meaningless")))
    results = ["index"] * (2 + p.slips())
    axes = listed(p.axes("meaningless"))
    p.wrap(f"{name} on {p.symbol()}{device} split_axes = {axes} : {', '.join(results)}", results)


def _shard_shape(p, name):
    dims = [p.rng.randrange(10) for _ in range(3)]
    results = ["index"] * (3 + p.slips("meaningless"))
    device = p.mixed([0] * len(p.grid), "index")
    text = f"{name} dims = {p.mixed(dims, 'index')} sharding = %s device = {device}"
    p.wrap(f"%s = shard.{_sharding(p, has_offsets=False)}\n{text} : {', '.join(results)}", results)


def _any_type(p):
    if p.slips():
        return p.rng.choice(["f32", "tensor<*xf32>", "memref<4xf32>", "vector<4xf32>"])
    return shaped(_shape(p))


def _shard(p, name):
    type, flag = _any_type(p), p.rng.choice(["", " annotate_for_users"])
    p.wrap(f"%s = shard.{_sharding(p)}\n{name} %x to %s{flag} : {type}", [type], type)


def _get_sharding(p, name):
    type, result = _any_type(p), "index" if p.slips() else "!shard.sharding"
    p.wrap(f"{name} %x : {type} -> {result}", [result], type)


def _update_halo(p, name):
    lists = _split_axes(p, "meaningless")
    shape = [] if p.slips() else [8] * 3
    type = shaped(shape, container="vector" if p.slips() else p.rng.choice(["tensor", "memref"]))
    halos = _halos(p, lists, "meaningless")
    p.wrap(f"{name} %x on {p.symbol()} split_axes = {listed(lists)}{halos} : {type}", [type], type)


def _grid(p, name):
    sizes = [p.rng.choice([0, -1]) if p.slips() else size for size in p.grid]
    p.text = f"shard.grid @g(shape = {'' if p.slips() else sized(sizes)})"
    if p.slips():
        p.text = p.rng.choice([f"{p.text}\n{p.text}", f"func.func @f() {{\n{p.text}\nreturn\n}}"])


MAKERS = {
    **dict.fromkeys(COLLECTIVES, _collective),
    "grid": _grid,
    "grid_shape": _query,
    "process_multi_index": _query,
    "process_linear_index": _linear_index,
    "neighbors_linear_indices": _neighbors,
    "sharding": lambda p, name: p.wrap(_sharding(p), ["!shard.sharding"]),
    "get_sharding": _get_sharding,
    "shard_shape": _shard_shape,
    "shard": _shard,
    "update_halo": _update_halo,
}


def programs(name, count, faults=0.07):
    rng, made = random.Random(name), []
    for _ in range(count):
        grid = [rng.choice([None, 1, 2, 2, 3]) for _ in range(rng.randint(1, 3))]
        made.append(program := Program(rng, faults, grid=grid))
        MAKERS[name](program, name)
    return made
