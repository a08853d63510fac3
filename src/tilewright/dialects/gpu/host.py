"""The ops that the host runs: device memory, launches, and the tokens that order them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilewright.dialects import common, func, memref
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu import modules
from tilewright.ir import Builder, Operation, Trait, Value, symbols
from tilewright.ir.attributes import UNIT, SymbolRef
from tilewright.ir.slots import CONSTRAINTS, Constraint
from tilewright.ir.types import (
    I32,
    I64,
    INDEX,
    MemRefType,
    Type,
    UnrankedType,
    element_of,
    shapes_agree,
)
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import Argument, OpState, Parser, Use
from tilewright.text.printer import Printer

CONSTRAINTS["token"] = Constraint("async token type", lambda found: found == g.TOKEN, g.TOKEN)
CONSTRAINTS["unranked"] = Constraint(
    "unranked.memref of any type values",
    lambda found: isinstance(found, UnrankedType) and found.container == "memref",
)

# The operands of a launch that give each kind of size, by the word that introduces them.
SIZES = {
    word: tuple(f"{slot}Size{axis}" for axis in "XYZ")
    for word, slot in (("clusters", "cluster"), ("blocks", "grid"), ("threads", "block"))
}
SHARED = "dynamicSharedMemorySize"

_AFTER = "asyncDependencies*:token"
_DONE = "asyncToken?:token"
_SIZE_SLOTS = " ".join([*SIZES["blocks"], *SIZES["threads"], *(f"{s}?" for s in SIZES["clusters"])])


def _parse_async(p: Parser, state: OpState) -> None:
    if p.accept("async"):
        if not state.is_named:
            raise p.error(
                f"'{state.definition.name}' needs to be named when marked 'async'", state.start
            )
        state.types["asyncToken"] = [g.TOKEN]
    if p.token == "[":
        state.uses["asyncDependencies"] = p.enclosed("[]", p.use)


def _async_words(p: Printer, op: Operation) -> str:
    words = ["async"] if op.results and op.results[-1].type == g.TOKEN else []
    if after := op.group("asyncDependencies"):
        words.append(f"[{p.values(after)}]")
    return " ".join(words)


_ASYNC = {"async": Syntax(_parse_async, lambda p, op: " " + _async_words(p, op))}

define("gpu.wait", "custom(async) attr-dict", operands=_AFTER, results=_DONE, custom=_ASYNC)
define(
    "gpu.alloc",
    "custom(async) (`host_shared` $hostShared^)? ` ` `(` $dynamicSizes `)` "
    "(`` `[` $symbolOperands^ `]`)? attr-dict `:` type($memref)",
    operands=f"{_AFTER} dynamicSizes*:index symbolOperands*:index",
    results=f"memref:memref {_DONE}",
    attributes={"hostShared": fields.UNIT},
    custom=_ASYNC,
    result_names=lambda op: {"memref": 1, "asyncToken": len(op.results) - 1},
    verify=memref.verify_allocation,
)
define(
    "gpu.dealloc",
    "custom(async) $memref attr-dict `:` type($memref)",
    operands=f"{_AFTER} memref:memref",
    results=_DONE,
    custom=_ASYNC,
)


def _verify_memcpy(op: Operation) -> None:
    target, source = op["dst"].shaped, op["src"].shaped
    if element_of(target) != element_of(source):
        raise op.error("arguments have incompatible element type")
    if not shapes_agree(target.shape, source.shape):
        raise op.error("arguments have incompatible shape")


define(
    "gpu.memcpy",
    "custom(async) $dst `,` $src `:` type($dst) `,` type($src) attr-dict",
    operands=f"{_AFTER} dst:memref src:memref",
    results=_DONE,
    custom=_ASYNC,
    verify=_verify_memcpy,
)


def _verify_memset(op: Operation) -> None:
    if element_of(op["value"].type) != op["value"].type:
        raise op.error("failed to verify that all of {dst, value} have same element type")


define(
    "gpu.memset",
    "custom(async) $dst `,` $value `:` type($dst) `,` type($value) attr-dict",
    operands=f"{_AFTER} dst:memref value=element(dst)",
    results=_DONE,
    custom=_ASYNC,
    verify=_verify_memset,
)


def _parse_registered(p: Parser, state: OpState) -> None:
    """Releases after LLVM 22 also take a ranked memref."""
    state.types["value"] = [type := p.type()]
    state.complete = _forget_rank if isinstance(type, MemRefType) else None


def _forget_rank(op: Operation) -> None:
    ranked = op["value"].type
    assert isinstance(ranked, MemRefType)
    unranked = UnrankedType("memref", ranked.element, ranked.memory_space)
    op.set_operands([Builder.before(op).value("memref.cast", op.operands, unranked)])


for _name in ("host_register", "host_unregister"):
    define(
        f"gpu.{_name}",
        "$value attr-dict `:` custom(type)",
        operands="value:unranked",
        custom={"type": Syntax(_parse_registered, lambda p, op: f" {p.type(op['value'].type)}")},
    )
define("gpu.set_default_device", "attr-dict $devIndex", operands="devIndex:i32")


def sizes(launch: Operation, word: str) -> list[Value]:
    """The x, y and z of "blocks" or "threads", or of "clusters" if there are any."""
    return [value for slot in SIZES[word] for value in launch.group(slot)]


def _require_sizes(op: Operation) -> None:
    if len(sizes(op, "clusters")) not in (0, 3):
        raise op.error("cluster size must be all present")
    types = {value.type for word in SIZES for value in sizes(op, word)}
    if len(types) > 1 or not types <= {INDEX, I32, I64}:
        raise op.error("expects sizes of one type, which is index, i32 or i64")


def _parse_shared(p: Parser, state: OpState) -> None:
    if p.accept("dynamic_shared_memory_size"):
        state.uses[SHARED] = [p.use()]


def _print_shared(p: Printer, op: Operation) -> str:
    return f" dynamic_shared_memory_size {p.value(op[SHARED])}" if op.group(SHARED) else ""


# gpu.launch_func


def _typed_use(p: Parser) -> tuple[Use, Type]:
    use = p.use()
    p.expect(":")
    return use, p.type()


def _parse_call(p: Parser, state: OpState) -> None:
    if p.accept("<"):
        state.uses["asyncObject"] = [p.use()]
        p.expect(":")
        state.types["asyncObject"] = [p.type()]
        p.expect(">")
    state.attributes["kernel"] = p.symbol_reference()
    given = [word for word in SIZES if word != "clusters" or p.token == word]
    for word in given:
        p.expect(word, "in")
        for mark, slot in zip("(,,", SIZES[word]):
            p.expect(mark)
            state.uses[slot] = [p.use()]
        p.expect(")")
    type = p.type() if p.accept(":") else INDEX
    state.types.update({slot: [type] for word in given for slot in SIZES[word]})
    _parse_shared(p, state)
    if p.accept("args"):
        arguments = p.enclosed("()", lambda: _typed_use(p))
        state.uses["kernelOperands"] = [use for use, _ in arguments]
        state.types["kernelOperands"] = [type for _, type in arguments]


def _print_call(p: Printer, op: Operation) -> str:
    stream = op.group("asyncObject")
    text = f"<{p.typed_values(stream)}>" if stream else ""
    text += f" {p.attribute(op.attributes['kernel'])}"
    text += "".join(f" {w} in ({p.values(sizes(op, w))})" for w in SIZES if sizes(op, w))
    type = op["gridSizeX"].type
    text += " " if type == INDEX else f" : {p.type(type)}"
    arguments = ", ".join(p.typed_values([value]) for value in op.group("kernelOperands"))
    return text + _print_shared(p, op) + (f" args({arguments})" if arguments else " ")


def _verify_call(op: Operation) -> None:
    _require_sizes(op)
    holder = next((each for each in op.ancestors() if each.name == "builtin.module"), None)
    if holder is None or modules.CONTAINER not in holder.attributes:
        raise op.error(
            f"expected the closest surrounding module to have the '{modules.CONTAINER}' attribute"
        )
    reference = op.attributes["kernel"]
    container = symbols.symbol_table(holder).get(reference.name)
    if container is None:
        raise op.error(f"kernel container '{reference.name}' is undefined")
    if len(reference.nested) != 1:
        raise op.error("expects a kernel named as @module::@function")
    if container.name == "gpu.binary":
        return
    if container.name != "gpu.module":
        raise op.error(f"kernel module '{reference.name}' is undefined")
    kernel = symbols.symbol_table(container).get(reference.nested[0])
    if kernel is None:
        raise op.error(f"kernel function '@{reference.name}::@{reference.nested[0]}' is undefined")
    if "function_type" not in kernel.attributes:
        raise op.error(f"referenced kernel '{reference.nested[0]}' is not a function")
    if kernel.attributes.get(modules.KERNEL) is not UNIT:
        raise op.error(f"kernel function is missing the '{modules.KERNEL}' attribute")
    if kernel.name != "gpu.func":
        return
    given, wanted = op.group("kernelOperands"), func.function_type(kernel).inputs
    if len(given) != len(wanted):
        raise op.error(f"got {len(given)} kernel operands but expected {len(wanted)}")
    for position, (value, type) in enumerate(zip(given, wanted)):
        if value.type != type:
            raise op.error(f"type of function argument {position} does not match")


define(
    "gpu.launch_func",
    "custom(async) custom(call) attr-dict",
    operands=f"{_AFTER} {_SIZE_SLOTS} {SHARED}?:i32 kernelOperands* asyncObject?",
    results=_DONE,
    attributes={"kernel": fields.SYMBOL},
    custom={**_ASYNC, "call": Syntax(_parse_call, _print_call, ("kernel",))},
    verify=_verify_call,
)


def launch_func(
    b: Builder,
    kernel: SymbolRef,
    sizes: Mapping[str, Sequence[Value]],
    arguments: Sequence[Value],
    shared: Value | None = None,
    after: Sequence[Value] = (),
    is_async: bool = False,
) -> Operation:
    """`sizes` has the x, y and z of "blocks" and "threads", and may have "clusters"."""
    clusters = [[value] for value in sizes.get("clusters", ())] or [[], [], []]
    operands: list[Value | Sequence[Value]] = [after, *sizes["blocks"], *sizes["threads"]]
    operands += [*clusters, [] if shared is None else [shared], arguments, []]
    return b.op("gpu.launch_func", operands, [g.TOKEN] * is_async, {"kernel": kernel})


# gpu.launch

# The op that gives each three of the body's arguments. The last two are there only with clusters.
BODY_ARGUMENTS = ("block_id", "thread_id", "grid_dim", "block_dim", "cluster_id", "cluster_dim")
_POSITIONS = {"clusters": (12, 15), "blocks": (0, 6), "threads": (3, 9)}  # of the ids and the sizes


def index_count(launch: Operation) -> int:
    """How many of the body's arguments are ids and sizes. Attributions follow them."""
    return 18 if sizes(launch, "clusters") else 12


def _parse_launch(p: Parser, state: OpState) -> None:
    _parse_async(p, state)
    declared: dict[int, Argument] = {}
    for word in [word for word in SIZES if word != "clusters" or p.token == word]:
        ids, counts = _POSITIONS[word]
        p.expect(word)
        for axis, mark in enumerate("(,,"):
            p.expect(mark)
            declared[ids + axis] = p.argument(INDEX)
        p.expect(")", "in")
        for axis, (mark, slot) in enumerate(zip("(,,", SIZES[word])):
            p.expect(mark)
            declared[counts + axis] = p.argument(INDEX)
            p.expect("=")
            state.uses[slot], state.types[slot] = [p.use()], [INDEX]
        p.expect(")")
    _parse_shared(p, state)
    for name in ("module", "function"):
        if p.accept(name):
            p.expect("(")
            state.attributes[name] = SymbolRef(p.symbol())
            p.expect(")")
    arguments = [declared[i] for i in sorted(declared)] + modules.parse_attributions(p, state)
    state.regions["body"] = p.region("gpu.launch", arguments)


def _print_launch(p: Printer, op: Operation) -> str:
    text, arguments = f" {_async_words(p, op)}".rstrip(), op.body.arguments
    for word, (ids, counts) in _POSITIONS.items():
        if given := sizes(op, word):
            pairs = (f"{p.value(a)} = {p.value(b)}" for a, b in zip(arguments[counts:], given))
            text += f" {word}({p.values(arguments[ids : ids + 3])}) in ({', '.join(pairs)})"
    text += _print_shared(p, op)
    for name in ("module", "function"):
        text += f" {name}({p.attribute(op.attributes[name])})" if name in op.attributes else ""
    text += modules.print_attributions(p, op, index_count(op))
    return f"{text} {p.region(op.regions[0], arguments=False)}"


def _verify_launch(op: Operation) -> None:
    _require_sizes(op)
    if op["gridSizeX"].type != INDEX:
        raise op.error(f"expects sizes of type index, but got '{op['gridSizeX'].type}'")
    count = index_count(op)
    if not op.regions[0].blocks or common.types_of(op.body.arguments[:count]) != [INDEX] * count:
        raise op.error("unexpected number of region arguments")
    modules.require_attributions(op, count)
    for last in (block.terminator for block in op.regions[0].blocks):
        if last.name != "gpu.terminator" and not last.successors:
            raise last.error("expected 'gpu.terminator' or a terminator with successors")


_FLAT_SYMBOL = fields.TextField(
    "flat symbol reference attribute", lambda v: isinstance(v, SymbolRef) and not v.nested
).maybe()

define(
    "gpu.launch",
    "custom(launch) attr-dict",
    operands=f"{_AFTER} {_SIZE_SLOTS} {SHARED}?:i32",
    results=_DONE,
    attributes={"module": _FLAT_SYMBOL, "function": _FLAT_SYMBOL},
    regions="body",
    traits=Trait.MANY_BLOCKS,
    custom={
        "launch": Syntax(
            _parse_launch, _print_launch, ("module", "function", *modules.ATTRIBUTION_NAMES)
        )
    },
    verify=_verify_launch,
)
define("gpu.terminator", "attr-dict", traits=Trait.PURE | Trait.TERMINATOR, parents=("gpu.launch",))
