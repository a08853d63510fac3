"""Where to cut a dimension whose size does not divide, so that later reshapes move nothing.

576 columns that become 3 groups of 3 heads of 64 have the grains 192 and 64. Two ranks may then
take 192 and 384 of them, which is one group and two.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from tilewright.ir import Value
from tilewright.sharding.graph import Node
from tilewright.sharding.rules import Follows

_ROUNDS = 3  # reshapes, one after another, that a grain is carried through


def _dims(node: Node) -> Iterator[tuple[Hashable, Follows]]:
    values = [*(use.value for use in node.uses), *node.values]
    for value, dims in zip(values, (*node.rule.operands, *node.rule.results)):
        yield from (((_unannotated(value), n), dim) for n, dim in enumerate(dims) if dim.exactly)


def _unannotated(value: Value) -> Value:
    while annotation := value.made_by("shard.shard"):
        value = annotation["src"]
    return value


def grains_of(nodes: Sequence[Node]) -> dict[Node, tuple[tuple[int, ...], ...]]:
    """For each loop of each node."""
    parents: dict[Hashable, Hashable] = {}

    def find(key: Hashable) -> Hashable:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key], key = parents[parent], parents[parent]
        return key

    merges = []
    for node in nodes:
        for key, dim in _dims(node):
            loops = [loop for loop in dim.loops if node.rule.sizes[loop] != 1]
            if len(loops) == 1:
                parents[find(key)] = find((node, loops[0]))
            elif loops and (inner := math.prod(node.rule.sizes[n] or 0 for n in loops[1:])):
                merges.append((key, (node, loops[0]), inner))
    grains: dict[Hashable, set[int]] = defaultdict(set)
    for key, outer, inner in merges * _ROUNDS:
        grains[find(key)] |= {inner * grain for grain in (1, *grains[find(outer)])}
    return {
        node: tuple(tuple(sorted(grains[find((node, n))])) for n in range(len(node.rule.sizes)))
        for node in nodes
    }


def outer_counts(nodes: Sequence[Node]) -> list[int]:
    """The sizes of the outer loops that reshapes merge. Further ranks can only take inner ones."""
    counts = set[int]()
    for node in nodes:
        for _, dim in _dims(node):
            sizes = [node.rule.sizes[loop] for loop in dim.loops if node.rule.sizes[loop] != 1]
            counts.update(math.prod(n or 0 for n in sizes[:end]) for end in range(1, len(sizes)))
    return sorted(counts - {0})
