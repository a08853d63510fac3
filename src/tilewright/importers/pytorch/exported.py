"""An `ExportedProgram` as a module whose weights are parameters, and whose buffers are globals."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch._export.utils import _collect_all_valid_cia_ops, _get_decomp_for_cia
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from tilewright.build.values import equal
from tilewright.errors import UnsupportedError
from tilewright.importers.imported import Imported
from tilewright.importers.pytorch import archives, graphs, numbers
from tilewright.importers.pytorch.arrays import array_of
from tilewright.importers.pytorch.assumptions import Assumptions
from tilewright.importers.pytorch.function import TracedMain
from tilewright.importers.pytorch.graphs import DType
from tilewright.importers.pytorch.whole import whole_ops
from tilewright.ir import Value
from tilewright.ir.attributes import UNIT, DenseElements
from tilewright.ir.dtypes import Array, is_zeroed
from tilewright.ir.types import MemRefType

_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_CHANGES_STATE = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def import_program(program: Any) -> Imported:
    """Arguments and results are the flattened ones, less those that were fixed by the export."""
    if any(each.is_meta for each in program.state_dict.values()):  # reading puts it on the CPU
        torch.export.save(program, stream := io.BytesIO())
        stream.seek(0)
        program = archives.load(stream, "the model")
    is_on_cpu = torch.get_default_device().type == "cpu"  # a device's context slows every call
    with torch.autocast("cpu", enabled=False), nullcontext() if is_on_cpu else torch.device("cpu"):
        return _Importer(_functional(program)).run()


def _functional(program: Any) -> Any:
    """With no op that changes a tensor, and with only the ops that torch.compile would give."""
    composite = _collect_all_valid_cia_ops().difference(whole_ops(program.graph_module))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's own, about its own code
        try:
            return program.run_decompositions({op: _get_decomp_for_cia(op) for op in composite})
        except Exception as error:  # PyTorch has no exception of its own for what it cannot trace
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
            if names := _sharing_memory(program):
                reason += f"; if it changes {' or '.join(names)}, give each memory of its own"
            raise UnsupportedError(f"PyTorch cannot decompose the program: {reason}") from error


def _sharing_memory(program: Any) -> list[str]:
    """Some buffers that do."""
    groups: dict[int, list[str]] = {}
    for name, x in program.named_buffers():
        groups.setdefault(x.untyped_storage()._cdata, []).append(name)
    return next((names for names in groups.values() if names[1:]), [])


def _has_values(tensor: graphs.Tensor) -> bool:
    return not tensor.is_meta and (not tensor.numel() or tensor.untyped_storage().nbytes() > 0)


def _has_all_values(program: Any) -> bool:
    held = (*program.constants.values(), *program.state_dict.values())
    return all(_has_values(each) for each in held if isinstance(each, torch.Tensor))


class _Importer:
    def __init__(self, program: Any):
        self._program, self._signature = program, program.graph_signature
        self._main = TracedMain(program.graph_module)
        self._e, self._tracer = self._main.e, self._main.tracer
        self._assumed = Assumptions(self._tracer)
        self._values: dict[str, Array] | None = {} if _has_all_values(program) else None
        self._globals: dict[str, str] = {}  # by the name of each weight, of which some are tied
        self._memrefs: dict[str, Value] = {}
        self._changed = {s.target for s in self._signature.output_specs if s.target}

    def run(self) -> Imported:
        nodes = graphs.placeholders(self._program.graph)
        inputs = list(map(graphs.value, nodes))
        with self._tracer.active():
            self._take_state(nodes)
            for spec, given in zip(self._signature.input_specs, inputs):
                if spec.kind == InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument):
                    self._take_argument(spec.arg.name, given)
            self._assumed.require_ranges(self._program.range_constraints)
            self._assumed.require_guards()
            outputs = self._tracer.run(self._program.graph_module, inputs)
            self._assumed.require_guards()
            self._assumed.require_of_ops(self._program.graph)
            results = list(self._give(outputs))
        module = self._main.finish([value for _, value in results], [name for name, _ in results])
        return Imported(module, self._values)

    def _take_state(self, nodes: list[graphs.Node]) -> None:
        """Weights that are one tensor are one global. One on the device `meta` has only a name."""
        held = {**self._program.constants, **self._program.state_dict}
        tied: dict[object, list[tuple[str, graphs.Node]]] = {}
        for spec, node in zip(self._signature.input_specs, nodes):
            if spec.kind in _STATE:
                x = held[spec.target]
                place = x.untyped_storage()._cdata, x.storage_offset(), x.shape, x.stride(), x.dtype
                tied.setdefault(place, []).append((spec.target, node))
            elif spec.kind == InputKind.CUSTOM_OBJ:
                raise UnsupportedError(f"the custom object {spec.target} cannot be compiled")
        for uses in tied.values():
            (name, first), is_changed = uses[0], any(name in self._changed for name, _ in uses)
            if not is_changed and not any(node.users for _, node in uses):
                continue
            with self._tracer.suspended():
                array = array_of(held[name]) if _has_values(held[name]) else None
                type = numbers.tensor_type(graphs.value(first))
            is_saved = any(alias in self._program.state_dict for alias, _ in uses)
            if (
                array is not None and not is_saved and is_changed and is_zeroed(array)
            ):  # as a KV cache is
                value = self._main.zeroed_state(name, type)
            elif (
                array is not None and not is_saved and self._values is None
            ):  # no checkpoint has it
                value = self._main.inline_weight(
                    name, DenseElements(type, array.copy()), is_changed
                )
            else:
                if array is not None and self._values is not None:
                    self._values[name] = array
                value = self._main.parameter(name, type, is_changed)
            for alias, node in uses:
                self._globals[alias] = name
                self._tracer.bind(graphs.value(node), value)

    def _take_argument(self, name: str, given: Any) -> None:
        e, symbols = self._e, self._tracer.symbols
        if not isinstance(given, torch.Tensor):
            number = self._main.number_argument(given.node.pytype, name)
            symbols.learn(given, lambda: number)
            self._assumed.name(given, name)
            e.require(number.eq(symbols.of(given)), f"{name} does not fit the other arguments")
            return
        type = numbers.tensor_type(given)
        if name in self._changed:
            self._memrefs[name] = self._main.argument(MemRefType(type.shape, type.element), name)
            value = e.value("bufferization.to_tensor", [self._memrefs[name]], type)
        else:
            value = self._main.argument(type, name)
        sizes = e.sizes(value)
        for axis, (size, symbol) in enumerate(zip(sizes, given.shape)):
            symbols.learn(symbol, lambda size=size: e.like(size))  # type: ignore[misc]
            self._assumed.name(symbol, f"{name}.shape[{axis}]")
            wanted = self._tracer.index(symbol)
            message = f"{name} has size {{}} in dimension {axis}, but the model needs {{}} there"
            e.require(equal(size, wanted), message, size, wanted)
        self._tracer.bind(given, value)

    def _give(self, outputs: list[Any]) -> Iterator[tuple[str | None, Value]]:
        names = iter(_names(self._program.call_spec.out_spec))
        for spec, output in zip(self._signature.output_specs, outputs, strict=True):
            if spec.kind in _CHANGES_STATE:
                self._main.store(self._globals[spec.target], self._tracer.value(output))
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                operands = [self._tracer.value(output), self._memrefs[spec.target]]
                self._e.op(
                    "bufferization.materialize_in_destination", operands, [], {"writable": UNIT}
                )
            elif spec.kind != OutputKind.USER_OUTPUT:
                raise UnsupportedError("the model computes gradients; export its forward pass")
            elif isinstance(output, torch.Tensor):
                yield next(names, None), self._signed(self._tracer.value(output), output.dtype)
            elif output is None or isinstance(output, str):
                next(names, None)
            else:
                yield next(names, None), self._main.number_result(output)

    def _signed(self, value: Value, dtype: DType) -> Value:
        is_unsigned = dtype != torch.bool and numbers.is_unsigned(dtype)
        return self._main.unsigned(value) if is_unsigned else value


def _names(spec: Any) -> list[str | None]:
    """The keys of a dictionary of results, or the fields of a named tuple."""
    children = spec.children() if spec else []
    keys = getattr(spec.context, "_fields", spec.context) if children else None
    if not isinstance(keys, list | tuple) or [type(key) for key in keys] != [str] * len(children):
        return []
    return [
        key if child.is_leaf() else f"{key}.{n}"
        for key, child in zip(keys, children)
        for n in range(child.num_leaves)
    ]
