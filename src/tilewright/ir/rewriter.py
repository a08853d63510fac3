"""Applying rewrites to a program until none applies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tilewright.ir.builder import Builder
from tilewright.ir.core import Operation, Value

Rewrite = Callable[[Builder, Operation], Sequence[Value] | None]
"""Gives the values that replace the op's results, built in front of it, or None to decline.

A rewrite that changes the op in place gives back the op's own results.
"""


class Rewrites:
    """A table of rewrites by op name. `@table.on("arith.addi")` adds one."""

    def __init__(self, *others: Rewrites):
        self.by_name: dict[str, list[Rewrite]] = defaultdict(list)
        for other in others:
            for name, rewrites in other.by_name.items():
                self.by_name[name] += rewrites

    def on(self, *names: str) -> Callable[[Rewrite], Rewrite]:
        def add(rewrite: Rewrite) -> Rewrite:
            for name in names:
                self.by_name[name].append(rewrite)
            return rewrite

        return add

    def apply(self, root: Operation, drop_dead: bool = True) -> None:
        """Rewrite the ops inside `root` to a fixed point, dropping those that become unused."""
        pending = dict.fromkeys(reversed(list(root.walk())[1:]))

        def revisit(ops: Iterable[Operation | None]) -> None:
            pending.update((op, None) for op in ops if op is not None and op is not root)

        while pending:
            op, _ = pending.popitem()
            if op.block is None:
                continue
            if drop_dead and op.is_dead:
                revisit(_producers(op))
                op.erase()
            elif op.name in self.by_name:
                revisit(self._rewrite(op))

    def _rewrite(self, op: Operation) -> list[Operation | None]:
        """Try the op's rewrites in turn, and give the ops to look at again."""
        block, previous, producers = op.block, op.previous, _producers(op)
        assert block is not None
        for rewrite in self.by_name[op.name]:
            values = rewrite(Builder.before(op), op)
            if values is None:
                continue
            made = []
            cursor = previous.next if previous is not None else block.first
            while cursor is not None and cursor is not op:
                made += cursor.walk()
                cursor = cursor.next
            users = [user for result in op.results for user in result.users]
            if op.results and tuple(values) == op.results:
                made.append(op)
            else:
                op.replace_with(values)
            return [block.op, *producers, *reversed(users), *reversed(made)]
        return []


def _producers(op: Operation) -> list[Operation | None]:
    return [value.op for inner in op.walk() for value in inner.operands]
