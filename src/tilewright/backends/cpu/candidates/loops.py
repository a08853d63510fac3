"""The candidates that run a group in its own loops: one for each loop that can take the lanes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tilewright.backends.cpu.candidates import demands
from tilewright.backends.cpu.candidates.demands import Demands, scaled, together
from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels.scans import scan_of
from tilewright.backends.cpu.plans.loops import (
    TASK_WORK,
    LoopsPlan,
    RowsPlan,
    Space,
    TransposePlan,
    Vectors,
)
from tilewright.build import bodies
from tilewright.build.reductions import working_type
from tilewright.build.values import Condition, Index, ceil_div, dot, every, known, maximum, product
from tilewright.dialects.structured import Structured, is_array
from tilewright.dialects.sums import is_sum
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import INDEX
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import UNIT, Loop, Nest, Walk
from tilewright.kernels.outputs import Traversal, can_reorder
from tilewright.kernels.plans import NEVER, Candidate, Rule, assumed
from tilewright.kernels.regrouping import Changes
from tilewright.kernels.rows import Rows, sharing_rows
from tilewright.kernels.selections import search_of, selection_of
from tilewright.kernels.threads import Grain
from tilewright.schedule.throughput import CYCLES, Step, estimate

_WORK_PER_THREAD = 1 << 17  # simple operations
_FEW_RESULTS = 256
_BLOCK_ELEMENTS = 2048  # of one operand, in the rows that several ops take at a time
_LARGE = 16  # trips of a loop, from which on its code is the same for any number
_PICKING = 60  # instructions to turn a row's extreme into a place, and to run the body there
_BUNDLED_OPS = 32
_POLYNOMIALS = [f"math.{name}" for name in ("exp", "exp2", "expm1", "tanh", "erf", "sin", "cos")]
_STRIP = 4  # rows that are streamed side by side
_SCATTERED_BYTES = 16  # what a lane's store is worth where each lane has a stream of its own
_TRANSPOSED_OPS = 4  # each is emitted once for every row of a block
_TRANSPOSED_SIDE = 16

Option = tuple[Vectors, list[Step]]


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    """A contraction leaves its padding to other kernels, and an epilogue on other rows."""
    views, rows = [member.view for member in group.members], [m.rows for m in group.members]
    changes, before = Changes(tuple(group.paddings)), padding_steps(group, chip, group.paddings)
    if group.epilogue:
        shared = sharing_rows(views[:1], (), group.epilogue)
        changes = replace(changes, rows=tuple(shared or ()), splits=not shared)
        if not shared:
            before += steps_alone(views.pop(), chip)
        rows = shared or []
    is_one = len(views) == 1
    for each in _alone(views[0], chip) if is_one else _on_rows(views, rows, chip, group):
        yield Candidate(replace(each.plan, changes=changes), [*each.steps, *before])


def steps_alone(view: Structured, chip: Chip) -> list[Step]:
    """For an op that a plan leaves to a kernel of its own."""
    found = (list(each.steps) for each in _alone(view, chip))
    best = min(found, key=lambda steps: estimate(steps, chip.rates).cycles)
    return [Step("other kernels", scaled(step.demands, 2)) for step in best]  # which find a cold L1


def padding_steps(group: Group, chip: Chip, operands: Iterable[int], reads: int = 1) -> list[Step]:
    """For a padded copy of each of these operands, of which `reads` cores read each part."""
    steps, view = [], group.first.view
    for operand in operands:
        size, type = demands.bytes_of(view, [operand]), view.operands[operand].shaped
        vectors, row = (
            size / chip.isa.vector_bytes,
            assumed(type.shape[-1]) * byte_size(type.element),
        )
        moves = {"stores": 2 * vectors, "instructions": 6 * vectors + 40 * size / max(row, 1)}
        steps += [Step("padding", together(moves, demands.handing_over(size * reads)))]
        steps += [demands.waiting("padding", 2 * chip.core.launch)]
    return steps


def _alone(view: Structured, chip: Chip) -> Iterator[Candidate]:
    nest = Nest.sketch(view)
    order, moving = Traversal.of(nest), _moving([view], chip)
    if turned := _transposing(nest, chip):
        yield Candidate(turned.plan, [*turned.steps, *moving])
    terms, count = product(loop.size for loop in order.inner), order.outer.size
    large = [d for x in order.outer.loops if assumed(x.size) >= _LARGE for d in x.numbers]
    for vectors, steps in _options(nest, chip):
        total = count * maximum(terms, 1) * vectors.operations
        grain = Grain(None) if order.in_order else Grain.of(_WORK_PER_THREAD, total)
        rule = _sharing_terms(nest, order, vectors.operations).settled(Space(count, 1, terms))
        if rule is NEVER and order.outer.inner.number == UNIT:
            grain = Grain(None)
        opened = (tuple(large),) if order.is_linear and not order.in_order else ()
        steps = demands.shared(steps, _threads(grain, total))
        yield Candidate(LoopsPlan(vectors, grain, rule, open_loops=opened), [*steps, *moving])


def _threads(grain: Grain, total: Index) -> Index:
    return grain.threads(demands.THREADS, total) if isinstance(total, int) else demands.THREADS


def _sharing_terms(nest: Nest, order: Traversal, operations: int) -> Rule[Space]:
    is_dense = nest.row_major[-1] is not None and order.registers == (True,)
    if not (order.inner and is_dense and order.is_linear and can_reorder(nest.view)):
        return NEVER
    least = ceil_div(2 * TASK_WORK, operations)

    def holds(x: Space) -> Condition:
        return every(x.rows * x.last <= _FEW_RESULTS, x.terms >= least)

    return Rule(f"at most {_FEW_RESULTS} results of at least {least} terms", holds)


def _on_rows(
    views: Sequence[Structured], rows: Sequence[Rows], chip: Chip, group: Group
) -> Iterator[Candidate]:
    """Each op's cheapest lanes, and then each other choice for one op at a time."""
    nests = [Nest.sketch(view) for view in views]
    shared = nests[0].walk(rows[0], merge=False)
    others = [Walk([x for x in n.loops if x.number not in own]) for n, own in zip(nests, rows)]
    is_static = all(isinstance(walk.size, int) for walk in others)
    longest = max(1, *map(demands.size_of, others))
    elements = None if is_static and longest >= _BLOCK_ELEMENTS else _BLOCK_ELEMENTS
    block = max(math.ceil(_BLOCK_ELEMENTS / longest), 2) if elements else 1
    blocks = demands.size_of(shared) / block

    options = []
    for nest, own in zip(nests, rows):
        loops = [own[rows[0].index(number)] for number in shared.numbers]
        for loop in loops:
            nest = nest.narrowed(loop, 0, block if loop == loops[-1] else 1)
        found = _options(nest, chip, blocks)
        options.append(sorted(found, key=lambda option: estimate(option[1], chip.rates).cycles))
    best = [found[0] for found in options]
    costs = [vectors.operations for vectors, _ in best]
    # The op with the most arithmetic has the time to fetch the next rows.
    wide = [n for n, walk in enumerate(others) if walk.loops]
    prefetcher = max(wide, key=lambda n: (costs[n], n), default=None)
    total = shared.size * dot((walk.size for walk in others), costs)
    grain = Grain.of(_WORK_PER_THREAD, total)
    # The length of a row that is reduced must stay static, or its sum needs the code of a long one.
    opened = []
    for nest, own in zip(nests, rows):
        free = Traversal.of(nest).outer.loops
        large = (d for x in free if assumed(x.size) >= _LARGE for d in x.numbers)
        opened.append(tuple(d for d in large if d in own or group.is_contraction))
    changed = ([*best[:n], x, *best[n + 1 :]] for n, xs in enumerate(options) for x in xs[1:])
    moving = _moving(views, chip)
    for chosen in (best, *changed):
        ops = tuple(vectors for vectors, _ in chosen)
        plan = RowsPlan(ops, elements, prefetcher, grain, open_loops=tuple(opened))
        steps = (step for _, own in chosen for step in own)
        yield Candidate(plan, [*demands.shared(steps, _threads(grain, total)), *moving])


def _moving(views: Sequence[Structured], chip: Chip) -> list[Step]:
    """Each array passes through the caches once."""
    arrays = {v: demands.bytes_of(view, [n]) for view in views for n, v in enumerate(view.operands)}
    size = sum(arrays.values())
    moves = {CYCLES: chip.core.launch, **demands.fetching(chip, size / 2, size)}
    return [Step("moving the arrays", moves)]


def _options(nest: Nest, chip: Chip, repeats: float = 1) -> list[Option]:
    view, order = nest.view, Traversal.of(nest)
    values = (*view.body.arguments, *(result for op in view.body for result in op.results))
    loops: list[Loop | None] = [None]
    lanes = 1
    if order.is_linear and not order.in_order and bodies.is_lanewise(view.body, bodies.ON_TENSORS):
        widest = max((byte_size(v.type) for v in values if v.type != INDEX), default=8)
        lanes = chip.isa.vector_bytes // widest
        free = [loop for loop in order.outer.loops[::-1] if loop.number != UNIT]
        loops = [*free, *(order.inner[::-1] if can_reorder(view) else ()), None]
    operations, found = demands.operation_count(view), []
    for loop in loops:
        reduces = loop in order.inner
        vectors = Vectors(loop.number if loop else None, lanes if loop else 1, reduces, operations)
        if loop and (reduces or not order.inner) and _gains_by_bundles(view, loop):
            vectors = replace(vectors, bundles=True)
        if loop and not reduces and _gains_by_strips(view, order, loop):
            vectors = replace(vectors, strip=_STRIP)
        asked = scaled(_asked(nest, order, loop, vectors, chip), repeats)
        steps = [Step("loops", asked)]
        if loop and not reduces and not known(loop.strides[len(view.inputs)], 1):
            # Each lane is stored to a line of its own, and threads take the neighbouring elements.
            each = byte_size(view.elements[-1])
            if order.inner and not order.registers[0]:
                each = _SCATTERED_BYTES * demands.size_of(Walk(order.inner))
            size = repeats * each * demands.size_of(order.outer)
            steps.append(Step("scattering the results", demands.handing_over(size)))
        found.append((vectors, steps))
    if lanes > 1 and order.inner:
        special = _picking(nest, order, chip, repeats), _scanning(nest, order, lanes, chip, repeats)
        found[:0] = filter(None, special)  # they win a tie, as they gain most if a row is long
    return found


def _scanning(
    nest: Nest, order: Traversal, lanes: int, chip: Chip, repeats: float
) -> Option | None:
    scan, loop = scan_of(nest.view), order.inner[-1]
    if scan is None or not all(known(stride, 0) or known(stride, 1) for stride in loop.strides):
        return None
    vectors = Vectors(loop.number, lanes, True, demands.operation_count(nest.view), scans=True)
    asked = _asked(nest, order, loop, replace(vectors, chains=1), chip)
    terms = demands.size_of(order.outer) * demands.size_of(Walk(order.inner))
    asked["instructions"] += 2 * terms
    asked[CYCLES] = chip.core.latency * terms / (lanes if scan.is_exact else 1)
    return vectors, [Step("loops", scaled(asked, repeats))]


def _gains_by_bundles(view: Structured, loop: Loop) -> bool:
    """A math function is one long chain of multiply-adds. A core's scheduler holds too few such
    chains to fill its pipes, unless they arrive interleaved. A long body has its own to overlap.
    """
    ops = view.body.without_terminator()
    return (
        any(op.name in _POLYNOMIALS for op in ops)
        and demands.operation_count(view) <= _BUNDLED_OPS
        and bodies.is_plain(view.body)
        and all(known(stride, 0) or known(stride, 1) for stride in loop.strides)
    )


def _gains_by_strips(view: Structured, order: Traversal, loop: Loop) -> bool:
    """Going down whole columns, as a scan along a leading axis would, defeats the prefetchers.

    A float sum's compensation cannot wait in memory, and threads may share what can be reordered.
    """
    if len(order.inner) != 1 or assumed(order.inner[0].size) <= _STRIP or can_reorder(view):
        return False
    if any(is_sum(view, output) for output in range(len(view.outputs))):
        return False
    strides = zip(loop.strides, order.inner[0].strides)
    return any(known(across, 1) and assumed(down) > 1 for across, down in strides)


def _picking(nest: Nest, order: Traversal, chip: Chip, repeats: float) -> Option | None:
    """Only the key is computed on vectors, so the width of an index costs no lanes."""
    view, loop = nest.view, order.inner[-1]
    if search := search_of(view, loop.number):
        key = search.is_found
    elif selection := selection_of(view, loop.number):
        key = selection.key
    else:
        return None
    ops, arguments = bodies.dependencies(key, view.body)
    for operand in (argument.index for argument in arguments):
        is_strided = not any(known(loop.strides[operand], n) for n in (0, 1))
        if is_strided and any(known(x.strides[operand], 1) for x in order.outer.loops):
            return None  # each lane would fetch a line that the next results need again
    types = [value.type for value in (key, *arguments, *(op.result for op in ops))]
    widest = max(byte_size(working_type(type)) for type in types)
    lanes, operations = chip.isa.vector_bytes // widest, demands.operation_count(view)
    bits = 32 if widest >= 4 else 16
    vectors = Vectors(loop.number, lanes, True, operations, picks=True, place_bits=bits)
    asked = _asked(nest, order, loop, replace(vectors, operations=len(ops) + 4), chip)
    rows = demands.size_of(order.outer) * math.prod(assumed(x.size) for x in order.inner[:-1])
    asked["instructions"] += _PICKING * rows
    return vectors, [Step("loops", scaled(asked, repeats))]


def _asked(nest: Nest, order: Traversal, loop: Loop | None, v: Vectors, chip: Chip) -> Demands:
    view, inputs = nest.view, len(nest.view.inputs)
    results = demands.size_of(order.outer)
    terms = math.prod(assumed(each.size) for each in order.inner)
    size = max(assumed(loop.size), 1) if loop else 1
    # Of the steps along the vector loop, some are in groups of chains and the rest are alone.
    chains = v.chains if loop and order.inner else 1
    grouped = size // (v.lanes * chains) * chains
    alone = math.ceil(size / v.lanes) - grouped
    runs = results * terms / size
    steps = runs * (grouped + alone)

    def access(operand: int, is_masked: bool) -> Demands:
        stride = loop.strides[operand] if loop else 0
        if known(stride, 0):
            return {"loads": 1, "instructions": 1}
        return demands.strided_load(stride, v.lanes, is_masked)

    asked: Demands = {
        "instructions": steps * v.operations,
        "multiply-adds": steps * v.operations / 4,
    }
    for operand, value in enumerate(view.operands):
        if not is_array(value):
            continue
        is_held = operand >= inputs and order.registers[operand - inputs]
        visits = results / (1 if v.reduces else size) if is_held else runs
        is_once = is_held and v.reduces
        for count, is_masked in ((1, False),) if is_once else ((grouped, False), (alone, True)):
            times = visits * count * (2 if operand >= inputs else 1)
            asked = together(asked, scaled(access(operand, is_masked), times))
        asked = together(asked, _rereading(nest, order, operand, loop, v, steps, chip))
    if order.inner:
        innermost = max(assumed(order.inner[-1].size), 1)
        asked["instructions"] += 12 * runs * (grouped / chains + alone) / innermost
        asked[CYCLES] = (chip.core.latency + 1) * runs * (grouped / chains + alone)
    if v.reduces:
        asked["instructions"] += results * (2 * v.chains + 4 * math.log2(v.lanes))
    return asked


def _rereading(
    nest: Nest,
    order: Traversal,
    operand: int,
    loop: Loop | None,
    v: Vectors,
    steps: float,
    chip: Chip,
) -> Demands:
    """An operand is read again for each trip of an independent loop that does not move in it."""
    if not order.inner or operand >= len(nest.view.inputs):
        return {}
    outer = [x for x in order.outer.loops if x is not loop] + [
        x for x in order.outer.loops if x is loop
    ]
    still = [n for n, x in enumerate(outer) if known(x.strides[operand], 0) and x is not loop]
    if not still:
        return {}
    width = byte_size(nest.view.elements[operand])
    inside = [
        x for x in (*outer[still[-1] + 1 :], *order.inner) if not known(x.strides[operand], 0)
    ]
    working_set = width * math.prod(assumed(x.size) for x in inside)
    stride = assumed(loop.strides[operand]) if loop else 0
    each = v.lanes * min(abs(stride) * width, 64) if stride else width
    return demands.fetching(chip, steps * each, working_set)


def _transposing(nest: Nest, chip: Chip) -> Candidate | None:
    """For a light elementwise op whose input and output run along different loops."""
    view, ops = nest.view, nest.view.body.without_terminator()
    if len(view.inputs) != 1 or not is_array(view.inputs[0]) or not bodies.is_elementwise(view):
        return None
    if view.maps[0].linear() is None or view.inputs[0] is view.outputs[0]:
        return None
    if not bodies.is_plain(view.body) or bodies.uses_indices(view.body):
        return None
    walk = nest.walk(view.maps[-1].positions or ())
    long = [loop for loop in walk.loops if assumed(loop.size) >= _TRANSPOSED_SIDE]
    down, across = (next((x for x in long if known(x.strides[n], 1)), None) for n in (0, 1))
    if down is None or across is None or down is across or len(ops) > _TRANSPOSED_OPS:
        return None
    if known(across.strides[0], 0) or known(across.strides[0], 1):
        return None
    lanes = chip.isa.vector_bytes // max(map(byte_size, view.elements))
    opened = (tuple(d for loop in long for d in loop.numbers),)
    grain = Grain.of(_WORK_PER_THREAD, 2 * walk.size)
    plan = TransposePlan(down.number, across.number, lanes, grain, open_loops=opened)
    step = Step("transposing", transposing(demands.size_of(walk), lanes, len(ops)))
    return Candidate(plan, demands.shared([step], _threads(grain, 2 * walk.size)))


def transposing(elements: float, lanes: int, operations: int = 0) -> Demands:
    shuffles = math.log2(lanes)
    each = {
        "loads": 2,
        "stores": 1,
        "shuffles": shuffles,
        "instructions": 11 + shuffles + operations,
    }
    return scaled(each, elements / lanes)
