"""`tilewright run`: call one function on values from the command line."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click
import numpy as np

from tilewright.backends.base import Options
from tilewright.cli import ranks, running, trials
from tilewright.errors import CheckError, Note
from tilewright.files import argument_text
from tilewright.ir.dtypes import Array
from tilewright.ir.types import ComplexType, FloatType, Type, element_of
from tilewright.report.forms import counted
from tilewright.runtime import array_files, values
from tilewright.runtime.arguments import Parameter
from tilewright.runtime.checks import mismatch

_TERMINAL_ELEMENTS = 1024
_IGNORED = ("", "(ignored)")


def _check_outputs(context: object, option: object, outputs: Sequence[str]) -> Sequence[str]:
    for output in outputs:
        if output not in ("", "-") and (output == "@" or not output.startswith("@")):
            raise click.BadParameter(f"{output!r} is not `-`, `@FILE` or empty")
    paths = [os.path.realpath(output[1:]) for output in outputs if output.startswith("@")]
    for path in paths:
        if paths.count(path) > 1 and path != os.devnull:
            raise click.BadParameter(f"two results cannot both go to {path}")
    return outputs


@click.command("run")
@click.argument("file")
@running.function_option
@click.option("--input", "inputs", multiple=True, metavar="VALUE", help="One for each argument.")
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="WHERE",
    callback=_check_outputs,
    help="One for each result: `-` prints it, `@FILE` saves it, and an empty one drops it.",
)
@click.option(
    "--expected-output",
    "--expected_output",
    "expected",
    multiple=True,
    metavar="VALUE",
    help="One for each result, which must be near it.",
)
@running.shared_options
@ranks.on_ranks
def command(
    file: str,
    name: str | None,
    inputs: Sequence[str],
    outputs: Sequence[str],
    expected: Sequence[str],
    weights: Sequence[str] | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run one function of FILE, which is `-` for standard input.

    A VALUE is `3.14`, `2x2xf32=1 2 3 4`, `2x2xf32=@raw.bin` or `@array.npy`. An argument that has
    a name may be given as `NAME=VALUE`.
    """
    with running.opened(file, name, Options(**options), weights) as entry:
        shown = entry.results or [input for input in entry.inputs if input.is_memref]
        inputs = trials.every_input(entry, inputs)
        for option, given in (("--output", outputs), ("--expected-output", expected)):
            if given and len(given) != len(shown):
                raise entry.miscounted(len(shown), "result", len(given), option)
        read = values.map_value if options.get("comm") else values.parse_value
        arguments = list(map(read, inputs, entry.inputs))
        wanted = list(map(_expected_value, expected, shown))
        results = _call(entry, arguments)
        if failures := _compare(shown, results, wanted):
            raise CheckError(failures)
    limit = _TERMINAL_ELEMENTS if not outputs and sys.stdout and sys.stdout.isatty() else None
    outputs = outputs or ["" if expected else "-"] * len(shown)
    array_files.write_all({o[1:]: r for o, r in zip(outputs, results) if o.startswith("@")})
    triples = list(zip(results, (element_of(parameter.type) for parameter in shown), outputs))
    if as_json:
        running.show_json({"function": entry.name, "results": [_json(*each) for each in triples]})
        return
    for result, element, output in triples:
        if output == "-":
            running.show(values.format_value(result, element, limit))
    if expected and "-" not in outputs:
        compared = sum(array is not None for array in wanted)
        running.show(f"{counted(compared, 'result')} as expected")


def _expected_value(text: str, parameter: Parameter) -> Array | None:
    if text in _IGNORED:
        return None
    label = f"the expected value of {parameter.label}"
    return values.parse_value(text, replace(parameter, label=label))


def _call(entry: running.Entry, arguments: list[Array]) -> list[Array]:
    """A function without results gives its memref arguments, as it has left them."""
    with running.interruptible():
        given = entry.compiled()(*arguments)
    if given is None:
        return [array for array, input in zip(arguments, entry.inputs) if input.is_memref]
    return list(given) if isinstance(given, tuple) else [given]


def _compare(
    shown: list[Parameter], results: list[Array], wanted: list[Array | None]
) -> list[Note]:
    failures = []
    for parameter, result, expected in zip(shown, results, wanted):
        tolerance = values.tolerance(element_of(parameter.type))
        if expected is not None and (fault := mismatch(result, expected, tolerance)):
            failures.append(Note(f"{parameter.label} differs: {fault}", parameter.place))
    return failures


def _json(result: Array, element: Type, output: str) -> dict[str, Any]:
    report: dict[str, Any] = {"shape": result.shape, "element": str(element)}
    if output.startswith("@"):
        report["file"] = argument_text(output[1:])
    elif output:
        is_float = isinstance(element, FloatType | ComplexType)
        convert = np.frompyfunc(_float_json if is_float else int, 1, 1)
        with np.errstate(all="ignore"):
            report["values"] = np.asarray(convert(result), object).tolist()
    return report


def _float_json(number: Any) -> float | str:
    """JSON has no infinities, no NaN and no complex numbers, so those are strings."""
    is_plain = not isinstance(number, complex) and math.isfinite(number)
    return float(number) if is_plain else str(number)
