"""Where long work asks the runtime whether it should stop, as it should after Ctrl-C.

A function with a long loop has some fuel, which counts ops roughly. Each trip burns some, and when
none is left `tw_poll` is asked. Loops that are known to be short cost nothing, and neither do the
trips of a kernel's innermost loops, which end with their arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tilewright.dialects import func
from tilewright.dialects.tilewright import ORIGINS
from tilewright.ir import Operation
from tilewright.llvm.interface import Slot
from tilewright.llvm.writer import Number, Writer

_FUEL = 1 << 21  # about a millisecond, beside which a look at the clock is free
_CALL_COST = _FUEL // 64  # a callee has fuel of its own, and may burn nearly all of it unseen
_CALLS = (*func.CALLS, "tilewright.outline", "tilewright.parallel")
_CALLS_BETWEEN_POLLS = 256
MEMORY = ("load", "store", "gather", "scatter", "prefetch")


def _cost(op: Operation) -> float:
    """About how many ops this one runs. It is infinite where only a run can tell."""
    if op.name in _CALLS:
        return _CALL_COST
    if not op.regions:
        return 1
    return _trips(op) * sum(map(_cost, op.children()), 1)


def _trips(op: Operation) -> float:
    if op.name != "scf.for":
        return math.inf if op.name == "scf.while" else 1
    constants = [value.made_by("arith.constant") for value in op.operands[:3]]
    if None in constants or "unsignedCmp" in op.attributes:
        return math.inf
    lower, upper, step = (each.attributes["value"].value for each in constants if each)
    return float(max((upper - lower) // max(step, 1), 1))


def _ends_with_its_array(loop: Operation) -> bool:
    if loop.name != "scf.for" or any(_cost(op) >= _CALL_COST for op in loop.children()):
        return False
    in_kernel = any(
        op.name == "tilewright.kernel" or ORIGINS in op.attributes for op in loop.ancestors()
    )
    return in_kernel and any(op.name.endswith(MEMORY) for op in loop.walk())


def before_loop(w: Writer, loop: Operation) -> Callable[[], None]:
    """Gives what to call at the start of each trip."""
    if not w.module.polls or _cost(loop) <= _FUEL:
        return lambda: None
    if _ends_with_its_array(loop):
        lower, upper = (w[value] for value in loop.operands[:2])
        if w.fuel and lower.type == "i64":
            span = w.let(f"sub {upper}, {lower.name}")
            _burn(w, w.call("i64", "llvm.smax.i64", f"i64 {span}", "i64 0"))
        return lambda: None
    w.fuel = w.fuel or w.variable(_FUEL)
    cost = int(sum(each for each in map(_cost, loop.children()) if each <= _FUEL)) + 1

    def trip() -> None:
        is_empty = w.let(f"icmp slt i64 {_burn(w, cost)}, 0")
        _poll_if(w, is_empty, f"store i64 {_FUEL}, ptr {w.fuel}")

    return trip


def before_call(w: Writer) -> None:
    """Recursion can go on for ever with no loop, so calls are counted in the frame."""
    if w.module.polls:
        slot = w.slot(Slot.CALLS)
        count = w.add(w.let(f"load atomic i64, ptr {slot} monotonic, align 8"), 1)
        w.do(f"store atomic i64 {count}, ptr {slot} monotonic, align 8")
        _poll_if(w, w.let(f"icmp eq i64 {w.let(f'urem i64 {count}, {_CALLS_BETWEEN_POLLS}')}, 0"))


def _burn(w: Writer, amount: Number) -> str:
    left = w.let(f"sub i64 {w.let(f'load i64, ptr {w.fuel}')}, {amount}")
    w.do(f"store i64 {left}, ptr {w.fuel}")
    return left


def _poll_if(w: Writer, is_due: str, refill: str = "") -> None:
    poll, after = w.fresh("poll"), w.fresh("after")
    w.do(f"br i1 {is_due}, label %{poll}, label %{after}")
    w.start(poll)
    w.do(refill)
    hints = "cold memory(inaccessiblemem: readwrite)"  # loads may still move out of the loop
    w.propagate(w.call("i32", "tw_poll", "ptr %frame", hints=hints))
    w.do(f"br label %{after}")
    w.start(after)
