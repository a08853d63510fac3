"""A function as the user calls it: its arguments are checked, and its results delivered."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.dialects import func
from tilewright.errors import ArgumentError, Error, Place
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.ir.types import Type
from tilewright.runtime.argument_names import ArgumentNames
from tilewright.runtime.arguments import Parameter, lent_memrefs, ready_test
from tilewright.runtime.executable import Executable, KernelTime

Quote = Callable[[Error], Error]
"""Adds to an error the lines of the program that it points at."""


class Function:
    """One compiled function. Any number of threads may call it at once."""

    _pickled: tuple[object, ...]  # set by its program, which this keeps alive
    _OPTIONS: tuple[str, ...] = ("out", "local")

    def __init__(
        self,
        definition: Operation,
        executable: Executable,
        inputs: list[Parameter],
        results: list[Parameter],
        quote: Quote,
    ):
        self.name: str = definition.attributes["sym_name"]
        self._quote = quote
        self._definition = definition
        self._executable = executable
        self._inputs, self._results = inputs, results
        self._names = ArgumentNames.of(self.name, definition.location.place, inputs)
        self._local: Function | None = None  # the same on shards; on one device those are whole
        self._has_memrefs = any(input.is_memref for input in self._inputs)
        is_plain = type(self) is Function and not self._has_memrefs
        self._fits = ready_test(inputs) if is_plain else None

    def __call__(
        self, /, *arguments: Any, out: Any = None, local: bool = False, **named: Any
    ) -> Any:
        """Gives one NumPy array, a tuple of several, or None.

        Arguments that have names may be given as keywords.
        `out` is an array to hold the result, or a tuple with an array or None for each result.
        With `local`, the arguments and the results are this rank's shards, and not whole arrays.
        """
        if named or local is not False:
            arguments = self._in_order(arguments, named)
        if out is None and not local and self._fits and self._fits(arguments):
            try:
                results = self._executable.run(arguments)
            except Error as error:
                raise self._quote(error) from None
        else:
            results = (self._local or self if local else self)._run(arguments, out, None)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _in_order(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        try:
            return tuple(self._names.in_order(arguments, named.items(), self._OPTIONS))
        except Error as error:
            raise self._quote(error) from None

    def _run(self, arguments: Sequence[Any], out: Any, times: list[KernelTime] | None) -> list[Any]:
        if len(arguments) != len(self._inputs):
            arguments = self._in_order(arguments, {})
        try:
            arrays = [input.adapt(value) for input, value in zip(self._inputs, arguments)]
            if self._has_memrefs:
                with lent_memrefs(self._inputs, arguments, arrays):
                    return self._run_into(arrays, out, times)
            return self._run_into(arrays, out, times)
        except Error as error:
            raise self._quote(error) from None

    def _run_into(self, arrays: list[Array], out: Any, times: list[KernelTime] | None) -> list[Any]:
        if out is None:
            return self._executable.run(arrays, None, times)
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(self._results):
            raise ArgumentError(
                f"@{self.name} has {len(self._results)} results, but `out` has {len(given)}",
                self._definition.location.place,
            )
        buffers = [None if o is None else r.destination(o) for r, o in zip(self._results, given)]
        busy, offered = list(arrays), list[Array | None]()
        for buffer in buffers:
            is_free = buffer is not None and not any(np.may_share_memory(buffer, a) for a in busy)
            offered.append(buffer if is_free else None)
            busy += [] if buffer is None else [buffer]
        results = self._executable.run(arrays, offered, times)
        for parameter, buffer, result in zip(self._results, buffers, results):
            if buffer is not None and buffer.shape != result.shape:
                raise parameter.error(
                    f"has shape {list(result.shape)}, but its `out` has {list(buffer.shape)}"
                )
        for buffer, result in zip(buffers, results):
            if buffer is not None and buffer is not result:
                buffer[...] = result
        return [
            result if buffer is None else o if isinstance(o, np.ndarray) else buffer
            for o, buffer, result in zip(given, buffers, results)
        ]

    def __reduce__(self) -> tuple[object, ...]:
        return self._pickled

    def __repr__(self) -> str:
        return f"<tilewright.Function @{self.name}: {func.function_type(self._definition)}>"


def parameters(definition: Operation) -> tuple[list[Parameter], list[Parameter]]:
    """The arguments and the results of a function."""
    name, place = definition.attributes["sym_name"], definition.location.place
    arguments, types = definition.body.arguments, func.function_type(definition).results

    def parameter(kind: str, number: int, own: str, type: Type, at: Place | None) -> Parameter:
        return Parameter.of(f"{kind} {repr(own) if own else number} of @{name}", type, at, own)

    inputs = [
        parameter("argument", value.index, own, value.type, value.location.place or place)
        for value, own in zip(arguments, func.names(definition, "arg_attrs", len(arguments)))
    ]
    names = enumerate(func.names(definition, "res_attrs", len(types)))
    return inputs, [parameter("result", n, own, types[n], place) for n, own in names]


def profile(function: Function, arguments: Sequence[Any]) -> list[KernelTime]:
    """Call `function` once, and say where the time went."""
    times: list[KernelTime] = []
    function._run(arguments, None, times)
    return times


def executable_of(function: Function) -> Executable:
    """For a caller whose arrays are known to fit, and who quotes errors itself."""
    return function._executable
