"""The loops of a function, and the order of its pieces in which threads meet again soonest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Flow:
    """Running the waiting threads of the lowest rank first makes them reconverge.

    A node ranks after all that lead to it, a loop's exits after its body, and the way back to its
    header last in the body, so that no thread starts an iteration while others are in the last.
    """

    loops: dict[int, tuple[int, ...]]  # the headers around each reachable node, outermost first
    ranks: dict[tuple[int, bool], int]  # by node, and whether it is reached by a way back

    def goes_back(self, source: int, target: int) -> bool:
        return target in self.loops[source]


def analyse(successors: Sequence[Sequence[int]]) -> Flow:
    position = {node: at for at, node in enumerate(reversed(_postorder(successors)))}
    predecessors: dict[int, list[int]] = {node: [] for node in position}
    for node in position:
        for successor in successors[node]:
            predecessors[successor].append(node)
    loops: dict[int, tuple[int, ...]] = dict.fromkeys(position, ())
    for header, at in position.items():
        work = [node for node in predecessors[header] if position[node] >= at]
        body = {header} if work else set()
        while work:
            if (node := work.pop()) not in body and position[node] > at:
                body.add(node)
                work += predecessors[node]
        for node in body:
            loops[node] += (header,)
    keys = {}
    for node, headers in loops.items():
        around = [position[header] for header in headers]
        keys[node, False] = [*around, position[node]]
        keys[node, True] = [*around, len(position)]
    return Flow(loops, {key: rank for rank, key in enumerate(sorted(keys, key=keys.__getitem__))})


def _postorder(successors: Sequence[Sequence[int]]) -> list[int]:
    order, seen, stack = [], {0}, [(0, iter(successors[0]))]
    while stack:
        node, rest = stack[-1]
        following = next((n for n in rest if n not in seen), None)
        if following is None:
            order.append(node)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(successors[following])))
    return order
