"""Lowers each `!gpu.mma_matrix` to the vector that one lane holds of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.build.emitter import Emitter
from tilewright.build.strided import Strided
from tilewright.build.values import Index, Val, dot, every, reinterpret
from tilewright.dialects import common
from tilewright.dialects.gpu import attributes as g
from tilewright.dialects.gpu.matrices import ELEMENTWISE, Matrix
from tilewright.dialects.llvm.memory import ORDERINGS
from tilewright.errors import UnsupportedError
from tilewright.gpu.binary import chips
from tilewright.gpu.binary.fragments import Layout, multiply
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT, IntegerAttr
from tilewright.ir.types import I32, FloatType, FunctionType, Type, bit_width
from tilewright.passes.guards import insert_guards, out_of_bounds, span_of, within
from tilewright.passes.lowering.lanes import retype, values_of
from tilewright.text.format import unmixed

_PREFIX = "gpu.subgroup_mma_"
_MAX_HELD = 256  # elements to a lane, which is more than it has registers
_MAX_LEAD = 2**31


def lower_matrices(module: Operation, target: g.Target, is_guarded: bool) -> None:
    layouts: dict[Type, Layout] = {}
    found: dict[Operation, list[Layout]] = {}
    for op in module.walk():
        types = [value.type for value in (*op.operands, *values_of(op))]
        if isinstance(declared := op.attributes.get("function_type"), FunctionType):
            types += [*declared.inputs, *declared.results]
        matrices = [type for type in types if isinstance(type, Matrix)]
        layouts |= {matrix: _layout(op, matrix, target) for matrix in matrices}
        if op.name.startswith(_PREFIX):
            found[op] = [layouts[matrix] for matrix in matrices]
    for op in module.walk() if layouts else ():
        retype(op, lambda type: layouts[type].type if isinstance(type, Matrix) else type)
    for op, own in found.items():
        values = _Lowering(Emitter.before(op), op, own, target, is_guarded).results()
        op.replace_with([value.value for value in values])


def _layout(op: Operation, matrix: Matrix, target: g.Target) -> Layout:
    layout = Layout(matrix, chips.warp_size(target))
    rows, columns = layout.multiples
    if matrix.rows % rows or matrix.columns % columns or not 0 < layout.count <= _MAX_HELD:
        raise op.error(
            f"with type {matrix} is not supported on {target.chip}: the sizes must be multiples "
            f"of {rows}x{columns}, with at most {_MAX_HELD * layout.lanes} elements",
            UnsupportedError,
        )
    return layout


@dataclass(frozen=True)
class _Lowering:
    """One op, whose values are vectors by now. `layouts` are its operands' and its result's."""

    e: Emitter
    op: Operation
    layouts: Sequence[Layout]
    target: g.Target
    is_guarded: bool

    def results(self) -> list[Val]:
        e, op, layout = self.e, self.op, self.layouts[-1]
        operands = [e.val(value) for value in op.operands]
        match op.name.removeprefix(_PREFIX):
            case "load_matrix":
                buffer, places = self._places(op["srcMemref"])
                self._meet()
                loaded = e.vector([e.load(buffer, at) for at in places])
                self._meet()
                return [loaded]
            case "store_matrix":
                buffer, places = self._places(op["dstMemref"])
                self._meet()
                for position, at in enumerate(places):
                    e.store(e.lane(operands[0], position), buffer, at)
                self._meet()
                return []
            case "constant_matrix":
                return [e.splat(reinterpret(operands[0], layout.type.element), layout.count)]
            case "compute":
                a, b, c = (each.matrix.element for each in self.layouts[:3])
                if len({isinstance(type, FloatType) for type in (a, b, c)}) > 1:
                    raise op.error(f"of {a} and {b} into {c} is not supported", UnsupportedError)
                return [multiply(e, self.layouts[:3], operands, self.target)]
            case "elementwise":
                return [self._elementwise(operands)]
            case "extract_thread_local":
                return [self._at_index("vector.extract", operands[:1])]
        if layout != self.layouts[0]:
            raise op.error("needs a result of its matrix's type", UnsupportedError)
        return [self._at_index("vector.insert", operands[:2])]

    def _guarded(self, made: Val) -> Val:
        if self.is_guarded and made.value.op:
            insert_guards(made.value.op)
        return made

    def _meet(self) -> None:
        """An access is the whole subgroup's, so it is ordered with those of each of its lanes."""
        if self.target.name == g.NVVM:
            self.e.op("nvvm.bar.warp.sync", [self.e.const(-1, I32).value])
        else:
            ordering = IntegerAttr(ORDERINGS.index("acq_rel"))
            self.e.op("llvm.fence", attributes={"ordering": ordering, "syncscope": "wavefront"})

    def _places(self, memref: Value) -> tuple[Val, list[Val]]:
        """The memory as one row, and where this lane's elements lie in it."""
        e, op, layout = self.e, self.op, self.layouts[0]
        indices = [e.index(value) for value in op.group("indices")]
        lead = op.attributes["leadDimension"].value
        if memref.shaped.element != layout.type.element:
            message = f"of {layout.matrix.element} in a {memref.type} is not supported"
            raise op.error(message, UnsupportedError)
        common.require_indices(op, "srcMemref" if op.results else "dstMemref")
        if not 0 <= lead < _MAX_LEAD:
            raise op.error(f"cannot have a leading dimension of {lead}", UnsupportedError)
        strides = (1, lead) if op.attributes.get("transpose") is UNIT else (lead, 1)
        whole = Strided.of(e, memref)
        first = dot(indices, whole.strides)
        if self.is_guarded:
            for axis, (index, size) in enumerate(zip(indices, whole.sizes)):
                e.require(within(index, size), out_of_bounds(axis), index, size)
            last = first + dot((layout.matrix.rows - 1, layout.matrix.columns - 1), strides)
            span = span_of(whole.sizes, whole.strides, e)
            message = "the matrix reaches element {} of a buffer of {}"
            e.require(every(within(first, span), within(last, span)), message, last, span)
        start: Index = whole.offset + first
        return whole.buffer, [offset + start for offset in layout.offsets(e, *strides)]

    def _elementwise(self, operands: list[Val]) -> Val:
        kind, (*given, wanted) = g.word_of(self.op.attributes["opType"]), self.layouts
        count = 1 if kind in ("negatef", "negates", "extf") else 2
        if len(given) != count or len(set(given)) > 1:
            needed = "one matrix" if count == 1 else "two matrices of one type"
            raise self.op.error(f"needs {needed} for `{kind}`")
        source, result = given[0].matrix, wanted.matrix
        is_float = {isinstance(each.element, FloatType) for each in (source, result)}
        growth = bit_width(result.element) - bit_width(source.element)
        if (
            is_float != {kind.endswith("f")}
            or (growth <= 0 if kind == "extf" else growth != 0)
            or (source.rows, source.columns, source.role)
            != (result.rows, result.columns, result.role)
        ):
            raise self.op.error(f"cannot give {result} from {source} with `{kind}`")
        zero = [self.e.const(0, wanted.type)] if kind == "negates" else []
        return self._guarded(
            self.e.make(f"arith.{ELEMENTWISE[kind]}", zero + operands, wanted.type)
        )

    def _at_index(self, name: str, operands: Sequence[Val]) -> Val:
        e, op, count = self.e, self.op, self.layouts[0].count
        if len(op.group("indices")) != 1:
            message = f"needs one index, which counts the {count} elements of a lane"
            raise op.error(message, UnsupportedError)
        dynamic, static = unmixed(op.group("indices"))
        made = e.make(name, [*operands, dynamic], op.result.type, static_position=static)
        return self._guarded(made)
