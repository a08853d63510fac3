"""Applying rewrites to a program until none applies."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tilewright.errors import Error
from tilewright.ir.builder import Builder
from tilewright.ir.core import Operation, Value

Rewrite = Callable[[Builder, Operation], Sequence[Value] | None]
"""Gives the values that replace the op's results, built in front of it, or None to decline.

A rewrite that changes the op in place gives back the op's own results, or `IN_PLACE`, which
also serves for an op that has none.
"""

IN_PLACE: Sequence[Value] = []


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

    def apply(self, root: Operation, drop_dead: bool = True, limit: float = math.inf) -> bool:
        """Rewrite the ops inside `root` to a fixed point, dropping those that become unused.

        Stops early after `limit` changes. Gives whether there were any.
        """
        pending = dict.fromkeys(reversed(root.descendants()))
        # Looking at an op with regions can cost as much as its size, so those whose insides
        # changed wait until everything else has settled.
        holders: dict[Operation, None] = {}
        changes = 0
        while (pending or holders) and changes < limit:
            if not pending:
                pending, holders = holders, {}
            op, _ = pending.popitem()
            block = op.block
            if block is None or op is root:
                continue
            if drop_dead and op.is_dead:
                affected = _producers([op, *op.descendants()])
                op.erase()
            elif op.name in self.by_name and (changed := self._rewrite(op)) is not None:
                affected = changed
            else:
                continue
            changes += 1
            pending.update(dict.fromkeys(affected))
            holder = block.op
            while holder is not None and holder is not root and holder not in holders:
                holders[holder] = None
                holder = holder.parent
        return changes > 0

    def attempt(self, op: Operation) -> Sequence[Value] | None:
        """Try the op's rewrites in turn, and give what the first that applies gives."""
        b = Builder.before(op)
        for rewrite in self.by_name[op.name]:
            if (values := rewrite(b, op)) is not None:
                return values
        return None

    def _rewrite(self, op: Operation) -> list[Operation] | None:
        """If a rewrite applies, give the ops to look at again."""
        previous, used = op.previous, op.operands
        for region in op.regions:
            for block in region.blocks:
                used += block.last.operands if block.last else ()
        try:
            values = self.attempt(op)
        except MemoryError:  # as folding a large constant may
            raise op.error("cannot be simplified: out of memory", Error) from None
        if values is None:
            return None
        producers = [value.owner for value in used if isinstance(value.owner, Operation)]
        made = []
        if previous is None or previous.block is not None:
            inserted = op.inserted_since(previous)
        else:  # the rewrite has erased it
            inserted = [value.op for value in values if value.op and value.op is not op]
        for new in inserted:
            made += [new, *new.descendants()]
        users = [user for result in op.results for user in result.users]
        if values is IN_PLACE or (op.results and tuple(values) == op.results):
            made.append(op)
        else:
            producers += _producers([op, *op.descendants()])
            op.replace_with(values)
        return [*producers, *reversed(users), *reversed(made)]


def _producers(ops: Iterable[Operation]) -> list[Operation]:
    return [v.owner for op in ops for v in op.operands if isinstance(v.owner, Operation)]
