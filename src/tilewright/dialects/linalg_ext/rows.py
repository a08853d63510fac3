"""The ops of iree_linalg_ext that work along one dimension: scans, orderings and the FFT."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.dialects import common
from tilewright.dialects.linalg_ext.operands import (
    INS_OUTS,
    RESULTS,
    Label,
    Labelled,
    axis_labels,
    define_with_outs,
    ins_of,
    outs_of,
    require_counts,
    require_integers,
    require_one_element,
)
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import IntegerAttr, array_of
from tilewright.ir.types import I1, FloatType, element_of
from tilewright.text import fields

SCANS = ("iree_linalg_ext.scan", "tm_tensor.scan")
SORTS = ("iree_linalg_ext.sort", "tm_tensor.sort")
TOPKS = ("iree_linalg_ext.topk", "iree_linalg_ext.topk_v2", "tm_tensor.topk")
ARG_COMPARE = "iree_linalg_ext.arg_compare"
FFT, REVERSE = "iree_linalg_ext.fft", "iree_linalg_ext.reverse"

DIMENSION = "`dimension` `(` $dimension `)`"
BODY = f"$region {RESULTS}"
BAD_STAGE = "stage {} does not fit a length of {}, which must be a multiple of 2 to that power"
FEW_COEFFICIENTS = "the stage needs {} coefficients, but has {}"


def dimension_of(op: Operation) -> int:
    return int(op.attributes["dimension"].value)


def _require_dimension(op: Operation, value: Value) -> None:
    if not 0 <= dimension_of(op) < value.shaped.rank:
        raise op.error(f"has dimension {dimension_of(op)}, but the rank is {value.shaped.rank}")


def _rows(op: Operation, *along: Label) -> list[Label]:
    """The axes of the first operand, with `along` in place of the op's dimension."""
    axes, dimension = axis_labels("d", op.operands[0].shaped.rank), dimension_of(op)
    return [*axes[:dimension], *along, *axes[dimension + 1 :]]


def _require_comparator(op: Operation, keys: list[Value]) -> None:
    types = [key.shaped.element for key in keys for _ in range(2)]
    common.require_yield(common.require_body(op, types), [I1])


# Scan


def check_scan(op: Operation) -> None:
    require_counts(op, [1], [2])
    _require_dimension(op, op.operands[0])
    require_one_element(op, *op.operands)
    element = op.operands[0].shaped.element
    common.require_yield(common.require_body(op, [element, element]), [element])


def scan_labels(op: Operation) -> list[Labelled]:
    input, output, accumulator = op.operands
    return [
        Labelled("the input", input, _rows(op, "n")),
        Labelled("the output", output, _rows(op, "n")),
        Labelled("the accumulator", accumulator, _rows(op)),
    ]


define_with_outs(
    "iree_linalg_ext.scan",
    f"attr-dict {DIMENSION} `inclusive` `(` $inclusive `)` {INS_OUTS} {BODY}",
    ins="input:shaped",
    outs="output:shaped accumulator:shaped",
    attributes={"dimension": fields.I64, "inclusive": fields.BOOL},
    check=check_scan,
    labels=scan_labels,
)


# Sort


def sort_sources(op: Operation) -> list[Value]:
    """What is sorted: `ins` since IREE 3.14, and before that `outs`, in place."""
    return ins_of(op) or outs_of(op)


def check_sort(op: Operation) -> None:
    outputs = outs_of(op)
    if not outputs:
        raise op.error("expects at least one operand in 'outs'")
    require_counts(op, [0, len(outputs)], [len(outputs)])
    _require_dimension(op, op.operands[0])
    for source, output in zip(sort_sources(op), outputs):
        require_one_element(op, source, output)
    _require_comparator(op, outputs)


def sort_labels(op: Operation) -> list[Labelled]:
    return [Labelled(f"operand {n}", value, _rows(op, "n")) for n, value in enumerate(op.operands)]


define_with_outs(
    "iree_linalg_ext.sort",
    f"attr-dict {DIMENSION} (`is_stable` `(` $is_stable^ `)`)? {INS_OUTS} {BODY}",
    attributes={"dimension": fields.I64, "is_stable": fields.BOOL.maybe(IntegerAttr(0, I1))},
    check=check_sort,
    labels=sort_labels,
)


def float_key(op: Operation) -> int | None:
    """The operand that the comparator reads, if it reads only one, and that holds floats.

    Where the comparator cannot tell a NaN of that operand from a number, the NaN goes last.
    """
    arguments = op.body.arguments
    read = {argument.index // 2 for argument in arguments if argument.users}
    key = min(read, default=0)
    return key if len(read) == 1 and isinstance(arguments[2 * key].type, FloatType) else None


# Top-k and arg_compare


@dataclass(frozen=True)
class Selection:
    """The operands of an op that picks the best values, and says where they were."""

    values: Value
    indices: Value | None  # where absent, a value's index is its position
    best_values: Value  # which start as candidates themselves
    best_indices: Value | None

    @staticmethod
    def of(op: Operation) -> Selection:
        (values, *indices), (best, *best_indices) = ins_of(op), outs_of(op)
        return Selection(values, next(iter(indices), None), best, next(iter(best_indices), None))


def check_selection(op: Operation) -> None:
    require_counts(op, [1, 2], [1, 2] if op.name.endswith("_v2") else [2])
    found = Selection.of(op)
    _require_dimension(op, found.values)
    require_one_element(op, found.values, found.best_values)
    if found.indices is not None:
        if found.best_indices is None:
            raise op.error("takes input indices only if it has output indices")
        require_one_element(op, found.indices, found.best_indices)
    require_integers(op, "the output indices", found.best_indices)
    _require_comparator(op, [found.values])


def selection_labels(op: Operation) -> list[Labelled]:
    found, best = Selection.of(op), _rows(op) if op.name == ARG_COMPARE else _rows(op, "k")
    return [
        Labelled("the input values", found.values, _rows(op, "n")),
        Labelled("the input indices", found.indices, _rows(op, "n")),
        Labelled("the output values", found.best_values, best),
        Labelled("the output indices", found.best_indices, best),
    ]


def exchanges_ties(op: Operation) -> bool:
    """Whether a top-k ends as `is_sorted` does in IREE, whose tests fix the order that it gives.

    That is with a bubble sort, which swaps equal neighbours if the comparator is strict.
    """
    return "is_sorted" in op.attributes and len(outs_of(op)) > 1


def _check_arg_compare(op: Operation) -> None:
    check_selection(op)
    if op.optional("indices") and op.optional("index_base"):
        raise op.error("takes input indices or an index_base, but not both")


define_with_outs(
    "iree_linalg_ext.topk",
    f"attr-dict {DIMENSION} {INS_OUTS} {BODY}",
    ins="values:shaped indices?:shaped",
    outs="output_values:shaped output_indices:shaped",
    attributes={"dimension": fields.I64},
    check=check_selection,
    labels=selection_labels,
)
define_with_outs(
    "iree_linalg_ext.topk_v2",
    f"attr-dict {DIMENSION} (`is_sorted` $is_sorted^)? {INS_OUTS} {BODY}",
    ins="values:shaped indices?:shaped",
    outs="output_values:shaped output_indices?:shaped",
    attributes={"dimension": fields.I64, "is_sorted": fields.UNIT},
    check=check_selection,
    labels=selection_labels,
)
define_with_outs(
    ARG_COMPARE,
    f"attr-dict {DIMENSION} {INS_OUTS} "
    f"(`index_base` `(` $index_base^ `:` type($index_base) `)`)? {BODY}",
    ins="values:shaped indices?:shaped",
    outs="output_values:shaped output_indices:shaped",
    others="index_base?:index",
    attributes={"dimension": fields.I64},
    check=_check_arg_compare,
    labels=selection_labels,
)


# One stage of an FFT


def _check_fft(op: Operation) -> None:
    require_counts(op, [1, 3], [2])
    require_one_element(op, *op.operands[1:])
    if not op["real"].shaped.rank or not isinstance(element_of(op["real"].type), FloatType):
        raise op.error(f"expects floats of rank 1 or more, but got {op['real'].type}")


def _fft_labels(op: Operation) -> list[Labelled]:
    axes = axis_labels("d", op["real"].shaped.rank)
    return [
        Labelled("the real part", op["real"], axes),
        Labelled("the imaginary part", op["imag"], axes),
        Labelled("the real coefficients", op.optional("real_coeff"), ["c"]),
        Labelled("the imaginary coefficients", op.optional("imag_coeff"), ["c"]),
    ]


define_with_outs(
    FFT,
    f"attr-dict {INS_OUTS} (`:` type($results)^)?",
    ins="stage:int real_coeff?:shaped imag_coeff?:shaped",
    outs="real:shaped imag:shaped",
    check=_check_fft,
    labels=_fft_labels,
)


# Reverse, which IREE had until 2024


def reversed_axes(op: Operation) -> list[int]:
    return [int(axis) for axis in array_of(op.attributes["dimensions"]).flat]


def _check_reverse(op: Operation) -> None:
    require_counts(op, [1], [1])
    require_one_element(op, *op.operands)
    listed, rank = op.attributes["dimensions"].type, op.operands[0].shaped.rank
    is_list = not isinstance(listed.element, FloatType) and listed.count <= rank
    if not is_list or len(set(reversed_axes(op)) & set(range(rank))) != listed.count:
        raise op.error(f"expects distinct dimensions below {rank}")


def _reverse_labels(op: Operation) -> list[Labelled]:
    axes = axis_labels("d", op.operands[0].shaped.rank)
    return [Labelled(role, v, axes) for role, v in zip(("the input", "the output"), op.operands)]


define_with_outs(
    REVERSE,
    f"attr-dict `dimensions` `(` $dimensions `)` {INS_OUTS} (`:` type($results)^)?",
    attributes={"dimensions": fields.ELEMENTS},
    check=_check_reverse,
    labels=_reverse_labels,
)
