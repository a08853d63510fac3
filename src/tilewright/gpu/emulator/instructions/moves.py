"""Moving data: between registers, between state spaces, and to and from memory."""

from __future__ import annotations

import numpy as np

from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import Op, Refusal, Step, apply, instruction, nothing
from tilewright.gpu.emulator.instructions.integers import INTEGERS
from tilewright.gpu.emulator.memory import FIRST_ALLOCATION, WINDOWS, Touch, slot_of
from tilewright.gpu.emulator.races import Access
from tilewright.gpu.emulator.scalars import PRED, TYPES, U64, Scalar, opaque
from tilewright.gpu.emulator.special import CLOCKS
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_MOVED = f"b16 b32 b64 b128 {INTEGERS} f32 f64"
_SPACES = (
    "global",
    "const",
    "local",
    "shared",
    "shared::cta",
    "param",
    "param::entry",
    "param::func",
)
_EVICTIONS = ("normal", "unchanged", "first", "last")
_CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "L1::no_allocate"),
    *(f"L{level}::evict_{kind}" for level in (1, 2) for kind in _EVICTIONS),
    *(f"L2::{size}B" for size in (64, 128, 256)),
)
SCOPES = ("cta", "cluster", "gpu", "sys")


def space_of(op: Op, address: s.Operand | None = None) -> str:
    """The state space that an instruction names, as the emulator lays them out."""
    space = op.option(*_SPACES).split("::")[0] or "generic"
    base = address.base if isinstance(address, s.Address) else None
    symbol = op.variable(base) if isinstance(base, s.Name) else None
    if symbol and symbol.space != "reg" and space == "generic":
        space = symbol.space
    if space == "param":
        by_name = symbol and symbol.space != "reg" and op.slots.is_local(symbol)
        return "local" if by_name or not op.slots.function.is_entry else "param"
    return "global" if space == "const" else space


def drop_cache_hints(op: Op) -> None:
    while op.flag(*_CACHE_HINTS):
        pass
    if op.flag("L2::cache_hint"):
        op.operands = op.operands[:-1]


def gather(touches: list[Touch], parts: list[Array], count: int) -> Array:
    """Put what was read from several regions back in the order of the threads."""
    if len(parts) == 1:
        return parts[0]
    values = np.empty(count, parts[0].dtype)
    for touch, part in zip(touches, parts):
        values[touch.which] = part
    return values


@instruction("mov")
def _mov(op: Op) -> Step:
    op.expect(2)
    type, (target, source) = op.type(f"pred {_MOVED}"), op.operands
    if isinstance(source, s.Name) and source.text in CLOCKS:
        write = op.target(target, type)
        return lambda wave, lanes: write(
            wave, lanes, np.full(wave.geometry.size, wave.instructions).astype(type.dtype)
        )
    if isinstance(source, tuple) and len(source) > 1:
        readers = op.sources(source, _part(type, len(source)), len(source))
        return apply(
            lambda *parts: np.stack(parts, axis=1).ravel(), op.target(target, type), readers
        )
    read = op.source(source, type)
    if isinstance(target, tuple) and len(target) > 1:
        part = _part(type, len(target))
        writers = op.targets(target, part, len(target))

        def unpack(wave: Wave, lanes: Lanes) -> None:
            parts = read(wave).view(part.dtype).reshape(-1, len(writers)).T.copy()
            for write, value in zip(writers, parts):
                write(wave, lanes, value)

        return unpack
    write = op.target(target, type)
    return lambda wave, lanes: write(wave, lanes, read(wave))


def _part(whole: Scalar, count: int) -> Scalar:
    if count not in (2, 4) or whole.size < count:
        raise Refusal(f"cannot be split in {count}")
    return TYPES[f"b{whole.bits // count}"]


@instruction("cvta")
def _cvta(op: Op) -> Step:
    inward, start = op.flag("to"), np.uint64(WINDOWS.get(space_of(op), 0))
    return op.compute(lambda a: a - start if inward else a + start, op.type("u64"), U64)


@instruction("isspacep")
def _isspacep(op: Op) -> Step:
    space = op.choice("global", "local", "shared", "shared::cta").split("::")[0]
    if space == "global":
        return op.compute(lambda a: np.asarray(slot_of(a) >= FIRST_ALLOCATION), PRED, U64)
    return op.compute(lambda a: np.asarray(slot_of(a) == slot_of(WINDOWS[space])), PRED, U64)


def _form(op: Op, at: int) -> tuple[str, Scalar, int, Access, bool]:
    """A load's or store's space, type, length and strength, and whether it orders others."""
    drop_cache_hints(op)
    op.expect(2)
    strength = op.option("volatile", "relaxed", "acquire", "release")
    if strength not in ("", "volatile"):
        op.choice(*SCOPES)
    length = int(op.option("v2", "v4", "v8")[1:] or 1)
    type = op.type(f"b8 s8 u8 {_MOVED}")
    if type.size * length > 16:
        op.since(100)
    access = Access.STRONG if strength else Access.PLAIN
    return space_of(op, op.operands[at]), type, length, access, strength in ("acquire", "release")


@instruction("ld", "ldu")
def _ld(op: Op) -> Step:
    space, type, length, access, orders = _form(op, 1)
    address, size, raw = op.address(op.operands[1]), type.size * length, type.raw.dtype
    writers = [op.target(part, type, wider=True) for part in op.vector(op.operands[0], length)]
    op.polls = access == Access.STRONG

    def step(wave: Wave, lanes: Lanes) -> None:
        wave.launch.history.fenced |= orders
        touches = wave.touches(space, address(wave, lanes), size, lanes.threads)
        parts = [touch.load(size, wave.order, op.line, access) for touch in touches]
        for touch in touches:
            wave.count(op.statement, touch, size)
        values = gather(touches, parts, lanes.count).view(raw).reshape(-1, length)
        for write, column in zip(writers, np.ascontiguousarray(values.T)):
            write(wave, lanes, lanes.spread(column))

    return step


@instruction("st")
def _st(op: Op) -> Step:
    space, type, length, access, orders = _form(op, 0)
    address, size = op.address(op.operands[0]), type.size * length
    readers = [op.source(part, type, wider=True) for part in op.vector(op.operands[1], length)]

    def step(wave: Wave, lanes: Lanes) -> None:
        wave.launch.history.fenced |= orders
        columns = [lanes.pick(read(wave)) for read in readers]
        values = (columns[0] if length == 1 else np.stack(columns, 1).ravel()).view(opaque(size))
        for touch in wave.touches(space, address(wave, lanes), size, lanes.threads):
            touch.store(values[touch.which], wave.order, op.line, access)
            wave.count(op.statement, touch, size)
        wave.changes += 1

    return step


@instruction("prefetch", "prefetchu")
def _prefetch(op: Op) -> Step:
    op.expect(1)
    op.flag("global", "local")
    op.choice("L1", "L2", "L2::evict_last", "L2::evict_normal")
    op.address(op.operands[0])
    return nothing


@instruction("createpolicy.fractional")
def _createpolicy(op: Op) -> Step:
    op.expect(1, 2)
    drop_cache_hints(op)
    type = op.type("b64")
    return apply(np.asarray, op.target(op.operands[0], type), [op.source(0, type)])
