"""Lifts any control-flow graph, irreducible or not, to `scf.if` and `scf.while`.

A block with one predecessor is emitted inside that one's branch, which makes trees of blocks. A
variable says which tree runs next. The trees follow each other in topological order, each under a
test of that variable, and each cycle of trees gets a loop that goes on while it names one of them.
Values pass from tree to tree in variables too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tilewright.build.emitter import Emitter
from tilewright.build.values import Val, either
from tilewright.dialects import func
from tilewright.dialects.cf import Edge, case_values, edges
from tilewright.dialects.common import types_of
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import INDEX, TensorType, Type
from tilewright.passes.lowering.loops import case_number

T = TypeVar("T")

_MAX_TREE_DEPTH = 12  # of branches; with the next, it keeps recursion within Python's stack
_MAX_LOOP_DEPTH = 8
_DONE = -1

State = dict[Value, Value]
"""What each variable holds. A variable is named by the value that it stands for."""


@dataclass(eq=False)
class _Tree:
    root: Block
    number: int
    blocks: list[Block] = field(default_factory=list)
    successors: list[_Tree] = field(default_factory=list)
    live: dict[Value, None] = field(default_factory=dict)  # what it or later trees need from others

    @property
    def inputs(self) -> list[Value]:
        return [*self.root.arguments, *self.live]


def lift(holder: Operation) -> None:
    """For a function, or a region that yields results. GPU kernels keep their branches."""
    if holder.name in func.FUNCTIONS:
        types, end = func.function_type(holder).results, f"{holder.name.split('.')[0]}.return"
    elif holder.name in ("scf.execute_region", "gpu.all_reduce"):
        types, end = tuple(types_of(holder.results)), f"{holder.name.split('.')[0]}.yield"
    else:
        return
    lift_region(holder, types, end)


def lift_region(holder: Operation, types: Sequence[Type], end: str) -> None:
    """`end` names the terminator, which takes values of these types."""
    region, body = holder.regions[0], Block()
    entry, old = region.blocks[0], region.blocks
    for argument in entry.arguments:
        argument.replace_uses(body.add_argument(argument.type, argument.location))
    entry.arguments = []
    e = Emitter(body, location=holder.location)
    for op in entry.without_terminator():  # these come before all else, and need no variables
        e.insert(op)
    lifter = _Lifter(e, _trees(entry), [Value(type, None, 0) for type in types])
    state = lifter.sequence(lifter.trees, {}, depth=0, is_sure=True)
    e.op(end, [lifter.held(state, result) for result in lifter.results])
    for op in [op for block in old for op in block]:
        op.erase()
    region.blocks = []
    region.append(body)


def _post_order(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[T]:
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    stack = [iter(starts)]
    while stack:
        if (node := next((n for n in stack[-1] if n not in seen), None)) is not None:
            seen.add(node)
            path.append(node)
            stack.append(iter(successors(node)))
        else:
            stack.pop()
            order += [path.pop()] if path else []
    return order


def _trees(entry: Block) -> list[_Tree]:
    """The blocks that can be reached, as trees that know their successors and their live values."""
    blocks = _post_order([entry], lambda block: block.terminator.successors)[::-1]
    incoming = Counter(target for block in blocks for target in block.terminator.successors)
    trees: list[_Tree] = []
    tree_of: dict[Block | None, _Tree] = {}
    depths: dict[Block, int] = {}
    for block in blocks:
        if block not in tree_of:
            trees.append(tree_of.setdefault(block, _Tree(block, len(trees))))
        tree_of[block].blocks.append(block)
        targets = block.terminator.successors
        depth = depths.get(block, 0) + (len(targets) - 1).bit_length()
        for target in targets:
            if incoming[target] == 1 and depth <= _MAX_TREE_DEPTH:
                tree_of[target], depths[target] = tree_of[block], depth
    sources: dict[_Tree, list[_Tree]] = {tree: [] for tree in trees}
    for block in blocks:
        for target in block.terminator.successors:
            if tree_of[target].root is target:
                tree_of[block].successors.append(tree_of[target])
                sources[tree_of[target]].append(tree_of[block])
    pending = [
        (tree_of[block], value)
        for block in blocks
        for top in block
        for op in top.walk()
        for value in op.operands
        if value.block in tree_of
    ]
    while pending:
        tree, value = pending.pop()
        if tree is not tree_of[value.block] and value not in tree.live:
            tree.live[value] = None
            pending += [(source, value) for source in sources[tree]]
    return trees


def _components(trees: Sequence[_Tree], header: _Tree | None) -> list[tuple[list[_Tree], bool]]:
    """The strongly connected parts in topological order, and whether each is a cycle.

    Edges into `header` are left out. Each part starts with a tree at which it is entered.
    """
    inside = set(trees) - {header}
    forward = {tree: [s for s in tree.successors if s in inside] for tree in trees}
    backward: dict[_Tree, list[_Tree]] = {tree: [] for tree in trees}
    for tree, successors in forward.items():
        for successor in successors:
            backward[successor].append(tree)
    parts, taken = [], set[_Tree]()
    for tree in reversed(_post_order(trees, forward.__getitem__)):
        if tree not in taken:
            part = _post_order([tree], lambda t: [s for s in backward[t] if s not in taken])[::-1]
            taken.update(part)
            parts.append((part, len(part) > 1 or tree in forward[tree]))
    return parts


class _Lifter:
    def __init__(self, e: Emitter, trees: list[_Tree], results: list[Value]):
        self.e, self.trees, self.results = e, trees, results
        self.roots = {tree.root: tree for tree in trees}
        self.next = Value(INDEX, None, 0)  # the variable that numbers the tree to run
        self.top = e.block

    def held(self, state: State, variable: Value) -> Value:
        """A variable that is not set holds poison. A tensor's is fresh, to need no copy."""
        if variable in state:
            return state[variable]
        is_tensor = isinstance(variable.type, TensorType)
        e = self.e if is_tensor else Emitter(self.top, self.top.first, self.e.location)
        return e.value("ub.poison", [], variable.type)

    def sequence(
        self,
        trees: Sequence[_Tree],
        state: State,
        depth: int,
        header: _Tree | None = None,
        is_sure: bool = False,
    ) -> State:
        """`is_sure` says that the first tree is the one to run."""
        is_deep = depth > _MAX_LOOP_DEPTH  # then the loop around them all serves every cycle
        for part, is_cycle in (
            [([t], False) for t in trees] if is_deep else _components(trees, header)
        ):
            if is_cycle:
                state = self.loop(part, state, depth)
            elif is_sure:
                state = self.tree(part[0], state)
            else:
                state = self.guarded(part[0], state)
            is_sure = False
        return state

    def guarded(self, tree: _Tree, state: State) -> State:
        is_next = self.e.val(state[self.next]).eq(tree.number)
        return self.branch(is_next, state, lambda: self.tree(tree, state), lambda: state)

    def loop(self, trees: Sequence[_Tree], state: State, depth: int) -> State:
        e, touched = self.e, [t for tree in trees for t in (tree, *tree.successors)]
        variables = list(dict.fromkeys([self.next, *(v for t in touched for v in t.inputs)]))
        if any(not block.terminator.successors for tree in trees for block in tree.blocks):
            variables += self.results
        inits, types = [self.held(state, v) for v in variables], types_of(variables)
        with e.inside(Block(types)) as before:
            goes_on = either(*(e.val(before.arguments[0]).eq(tree.number) for tree in trees))
            e.op("scf.condition", [e.like(goes_on).value, before.arguments])
        with e.inside(Block(types)) as after:
            inner = state | dict(zip(variables, after.arguments))
            inner = self.sequence(trees, inner, depth + 1, trees[0], is_sure=len(trees) == 1)
            e.op("scf.yield", [inner[variable] for variable in variables])
        loop = e.op("scf.while", inits, types, bodies=[before, after])
        return state | dict(zip(variables, loop.results))

    def branch(self, condition: Val, state: State, *ways: Callable[[], State]) -> State:
        e, blocks, states = self.e, [Block(), Block()], []
        for block, way in zip(blocks, ways):
            with e.inside(block):
                states.append(way())
        changed = list(dict.fromkeys(v for s in states for v in s if s[v] is not state.get(v)))
        for block, reached in zip(blocks, states):
            with e.inside(block):
                e.op("scf.yield", [self.held(reached, variable) for variable in changed])
        chosen = e.op("scf.if", [condition.value], types_of(changed), bodies=blocks)
        return state | dict(zip(changed, chosen.results))

    def tree(self, tree: _Tree, state: State) -> State:
        names = {value: self.held(state, value) for value in tree.inputs}
        return self.blocks(tree, tree.root, names, state)

    def blocks(self, tree: _Tree, block: Block, names: State, state: State) -> State:
        """Moves a block and those below it here. `names` has what stands for its operands."""
        e = self.e
        while True:
            for op in (inner for top in block for inner in top.walk()):
                op.set_operands([names.get(value, value) for value in op.operands])
            for op in block.without_terminator():
                e.insert(op)
            end, ways = block.terminator, edges(block.terminator)
            if len(ways) != 1 or ways[0].target in self.roots:
                break
            block = ways[0].target
            names.update(zip(block.arguments, ways[0].values))
        e.location = end.location
        if not ways:
            if end.name == "ub.unreachable":
                e.require(False, "this op, which says that it is unreachable, was reached")
            return self.leave(tree, state, _DONE, dict(zip(self.results, end.operands)))
        if end.name == "cf.cond_br":
            taken, other = (self.way(tree, edge, names, state) for edge in ways)
            return self.branch(e.val(end["condition"]), state, taken, other)
        number = case_number(e, e.val(end["flag"]), case_values(end)) if len(ways) > 1 else None

        def choose(start: int, stop: int) -> State:
            if number is None or stop - start == 1:
                return self.way(tree, ways[start], names, state)()
            middle = (start + stop) // 2
            halves = (lambda: choose(start, middle), lambda: choose(middle, stop))
            return self.branch(number < middle, state, *halves)

        return choose(0, len(ways))

    def way(self, tree: _Tree, edge: Edge, names: State, state: State) -> Callable[[], State]:
        passed = dict(zip(edge.target.arguments, edge.values))
        if (target := self.roots.get(edge.target)) is None:
            return lambda: self.blocks(tree, edge.target, names | passed, state)
        live = {value: names.get(value, value) for value in target.live}
        return lambda: self.leave(tree, state, target.number, live | passed)

    def leave(self, tree: _Tree, state: State, number: int, values: State) -> State:
        """A dead variable lets go of its tensor, which can then be updated in place."""
        dead = (v for v in tree.inputs if isinstance(v.type, TensorType) and v not in values)
        dropped = {variable: self.held({}, variable) for variable in dead}
        return state | dropped | values | {self.next: self.e.constant(number)}
