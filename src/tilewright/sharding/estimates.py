"""How long a rank computes for each op, and how much it keeps: a model, from sizes and rates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewright.build import bodies
from tilewright.build.contractions import reuses_factors
from tilewright.dialects import global_values
from tilewright.dialects.common import constant_integer
from tilewright.dialects.linalg_ext import attention, is_attention
from tilewright.dialects.parameters import CONSTANT
from tilewright.dialects.shard.layout import Grid
from tilewright.dialects.shard.manual import MANUAL
from tilewright.dialects.structured import Structured, structured
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.dtypes import byte_size
from tilewright.sharding.cluster import Cluster
from tilewright.sharding.graph import CONTROL, Node, ops_of
from tilewright.sharding.lookups import SCATTER
from tilewright.sharding.plan import Plan, is_blank, plain_annotation
from tilewright.sharding.rules import Dims, Rule, Splits, is_tensor, tensors

VIEWS = (
    *("tensor.cast", "tensor.expand_shape", "tensor.collapse_shape", "tensor.extract_slice"),
    *("shard.shard", "util.optimization_barrier"),
)
SOURCES = ("arith.constant", CONSTANT)

_WARM = 4  # times the memory's bandwidth, for what an earlier op has just made
_MATHS = 8  # operations for an exponential or the like
_FEWEST_PRODUCTS = 32

Sizes = tuple[int, ...]


def element_bytes(value: Value) -> int:
    return byte_size(value.shaped.element)


def is_weight(op: Operation) -> bool:
    """A splat is none, since it takes no memory until some op is filled with it."""
    return op.name in SOURCES and not getattr(op.attributes.get("value"), "is_splat", False)


def weights_among(
    ops: Iterable[Operation], is_known: Callable[[Value], bool]
) -> dict[Value, float]:
    """The tensors that come from constants alone, with the bytes stored for each element.

    They are computed when the weights are bound, or else as a kernel reads them. `is_known` tells
    whether a number is the same in every call.
    """
    stored: dict[Value, float] = {}
    for op in ops:
        if not tensors(op.results) or op.name in CONTROL or _communicates(op):
            continue
        taken = [
            v for v in (*op.operands, *op.captures()) if op.name != "shard.shard" or is_tensor(v)
        ]
        arrays = [value for value in tensors(taken) if not is_blank(value)]
        numbers = (value for value in taken if not is_tensor(value))
        if op.name in SOURCES:
            stored[op.result] = element_bytes(op.result)
        elif (
            arrays
            and all(v in stored for v in arrays)
            and all(map(is_known, numbers))
            and op.is_pure
        ):
            total = sum(stored[value] * (value.shaped.count or 1) for value in arrays)
            for result in tensors(op.results):
                each = (
                    total / (result.shaped.count or 1)
                    if op.name not in VIEWS
                    else stored[arrays[0]]
                )
                stored[result] = min(each, element_bytes(result))
    return stored


def _communicates(op: Operation) -> bool:
    return "grid" in op.attributes and op.name != "shard.all_slice"


def is_product(op: Operation) -> bool:
    view = structured(op)
    return view is not None and (is_attention(op) or reuses_factors(view))


def is_constant(value: Value) -> bool:
    return value.made_by("arith.constant") is not None


def root_of(value: Value) -> Value:
    """The tensor in whose memory it lies, if it is a view or an update in place."""
    while value.op and value.op.name in (*VIEWS, SCATTER):
        value = value.op.operands[-1 if value.op.name == SCATTER else value.index]
    return value


def is_kept(value: Value) -> bool:
    """Whether it lies in an argument or in a global."""
    op = root_of(value).op
    return op is None or op.name in global_values.LOADS


def trips_of(op: Operation, guess: int) -> int:
    """How often it runs in a call. `guess` stands for the trips of a loop that are not known."""
    trips = 1
    for loop in (holder for holder in op.ancestors() if holder.name in ("scf.for", "scf.while")):
        known = list(map(constant_integer, loop.operands[:3])) if loop.name == "scf.for" else []
        match known:
            case [int(start), int(stop), int(step)] if step > 0:
                trips *= max(-((start - stop) // step), 1)
            case _:
                trips *= guess
    return trips


@dataclass(frozen=True)
class Work:
    """Seconds, as a sum of products of sizes. Each is a dimension of an operand or a result."""

    terms: tuple[tuple[float, tuple[tuple[int, int], ...]], ...] = ()
    masked: tuple[tuple[int, int], ...] = ()  # keys, of which the first half are taken to count

    def seconds(self, parts: Sequence[Sequence[int]], wholes: Sequence[Sizes]) -> float:
        def size(tensor: int, dim: int) -> float:
            own = parts[tensor][dim]
            return min(own, wholes[tensor][dim] / 2) if (tensor, dim) in self.masked else own

        return sum(factor * math.prod(size(*at) for at in sizes) for factor, sizes in self.terms)


class Estimates:
    def __init__(self, functions: Sequence[Operation], nodes: Sequence[Node], cluster: Cluster):
        self.cluster = cluster
        self.ops = [op for function in functions for op in ops_of(function)]
        self.weights = weights_among(self.ops, is_constant)
        self._shapes: dict[Value, Sizes] = {}
        self.bounds = {node: self._bounds(node) for node in nodes}  # of each node's loops

    def shape(self, value: Value) -> Sizes:
        """With a guess for each dynamic size."""
        if value in self._shapes:
            return self._shapes[value]
        if annotation := value.made_by("shard.shard"):
            return self.shape(annotation["src"])
        return tuple(self.cluster.dynamic_size if n is None else n for n in value.shaped.shape)

    def _bounds(self, node: Node) -> Sizes:
        rule, found = node.rule, [0] * len(node.rule.sizes)
        for dims, use in zip(rule.operands, node.uses):
            for dim, size, static in zip(dims, self.shape(use.value), use.value.shaped.shape):
                dynamic = [loop for loop in dim.loops if rule.sizes[loop] is None]
                if len(dynamic) == 1 and static is None:
                    rest = math.prod(rule.sizes[loop] or 1 for loop in dim.loops)
                    found[dynamic[0]] = max(found[dynamic[0]], size // rest)
        guesses = (n or self.cluster.dynamic_size for n in found)
        bounds = tuple(n if size is None else size for size, n in zip(rule.sizes, guesses))
        for dims, value in zip(rule.results, node.values):
            own = (math.prod(bounds[loop] for loop in dim.loops) for dim in dims)
            pairs = zip(value.shaped.shape, own)
            self._shapes[value] = tuple(n if size is None else size for size, n in pairs)
        return bounds

    def trips(self, op: Operation) -> int:
        return trips_of(op, self.cluster.dynamic_size)

    def work(self, op: Operation) -> Work:
        """Of its tensor operands and then its results."""
        arrays = tensors([*op.operands, *op.results])
        is_free = op.name in (*VIEWS, *CONTROL) or not tensors(op.operands) or not op.results
        if is_free or all(r in self.weights or not is_tensor(r) for r in op.results):
            return Work()
        view, cluster = structured(op), self.cluster
        moved = list(range(len(arrays)))
        if view:  # an output counts once
            moved = moved[: -len(op.results)]
        elif op.name in (SCATTER, "tensor.insert_slice"):
            moved = [0, 0]
        elif op.name == "tensor.insert":
            return Work()

        def elements(position: int) -> tuple[tuple[int, int], ...]:
            return tuple((position, dim) for dim in range(arrays[position].shaped.rank))

        terms = [
            (self._cost_to_move(arrays[n]) / cluster.memory_bandwidth, elements(n)) for n in moved
        ]
        if view is None:
            each = 1 if op.has(Trait.ELEMENTWISE) else _MATHS
            return Work((*terms, (each / cluster.flops, elements(0))))
        position = {n: len(tensors(view.operands[:n])) for n in range(len(view.operands))}
        axes = [[(position[a.operand], a.position) for a in each] for each in view.loop_axes]
        terms += (
            (n / cluster.flops, tuple(axes[loop][0] for loop in nest)) for n, nest in _flops(view)
        )
        masked = attention(op).keys if is_attention(op) and "mask" in attention(op).operands else ()
        return Work(tuple(terms), tuple(at for loop in masked for at in axes[loop]))

    def _cost_to_move(self, value: Value) -> float:
        """Of one element, in bytes of memory."""
        if value in self.weights:
            return self.weights[value]
        return element_bytes(value) / (1 if is_kept(value) else _WARM)

    def node_seconds(self, node: Node, work: Work, splits: Splits, grid: Grid) -> float:
        """Of the rank that has the most to do, each time that the op runs."""
        rule, count = node.rule, len(tensors(node.op.operands))
        values = [*(use.value for use in node.uses[:count]), *node.values]
        wholes = list(map(self.shape, values))
        parts = _parts(rule, [*rule.operands[:count], *rule.results], splits, wholes, grid)
        return work.seconds(parts, wholes)

    def _whole_seconds(self, op: Operation) -> float:
        wholes = list(map(self.shape, tensors([*op.operands, *op.results])))
        return self.work(op).seconds(wholes, wholes)

    @cached_property
    def open_weights(self) -> set[Value]:
        """Those that no annotation leads to. A rank reads what it needs of them, so none moves."""
        found = set[Value]()
        for value in self.weights:
            assert value.op is not None
            taken = (x for x in (*value.op.operands, *value.op.captures()) if x in self.weights)
            is_annotated = value.op.name == "shard.shard" or plain_annotation(value)
            if not is_annotated and found.issuperset(taken):
                found.add(value)
        return found

    @cached_property
    def product_seconds(self) -> float:
        """Of an average product or attention, on one rank. A few long ones count as many parts."""
        trips = {op: self.trips(op) for op in self.ops if is_product(op)}
        total = sum(count * self._whole_seconds(op) for op, count in trips.items())
        return total / max(sum(trips.values()), _FEWEST_PRODUCTS)

    def compute_seconds(self, plan: Plan) -> float:
        """Of the plan's functions."""
        nodes = {node.op: node for node in plan.nodes}
        total = 0.0
        for op in (op for function in plan.functions for op in ops_of(function)):
            for each in ops_of(op) if op.name == MANUAL else [op]:
                work = self.work(each)
                if work.terms and each in nodes:
                    seconds = self.node_seconds(
                        nodes[each], work, plan.splits_of(nodes[each]), plan.grid
                    )
                else:
                    seconds = self._whole_seconds(each)
                total += seconds * self.trips(each)
        return total


def _parts(
    rule: Rule, tensors: Sequence[Dims], splits: Splits, wholes: Sequence[Sizes], grid: Grid
) -> list[list[int]]:
    shardings = (rule.sharding(dims, splits, grid) for dims in tensors)
    return [sharding.longest(whole, grid) for sharding, whole in zip(shardings, wholes)]


def _flops(view: Structured) -> list[tuple[int, Sequence[int]]]:
    """Operations for each trip of a nest, with the loops of the nest."""
    if not is_attention(view.op):
        maths = sum(op.name.startswith("math.") for op in view.body)
        return [(bodies.arithmetic_count(view.body) + (_MATHS - 1) * maths, range(view.num_loops))]
    found = attention(view.op)
    scores = (*found.batch, *found.queries, *found.keys)
    return [(2, scores + found.head), (2, scores + found.values), (2 * _MATHS, scores)]
