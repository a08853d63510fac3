"""The options of the commands that call a function: on which arguments, and for how long."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence

import click
import numpy as np

from tilewright.cli import running
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import IndexType, IntegerType, Type, element_of
from tilewright.runtime import values
from tilewright.runtime.argument_names import ArgumentNames
from tilewright.runtime.arguments import Parameter


def _finite(context: object, option: object, seconds: float) -> float:
    if not 0 <= seconds < math.inf:
        raise click.BadParameter("must be 0 or more, and finite")
    return seconds


seconds_option = click.option(
    "--seconds", default=1.0, show_default=True, callback=_finite, help="How long to keep calling."
)


def _split(
    entry: running.Entry, inputs: Sequence[str]
) -> tuple[ArgumentNames, list[str], list[tuple[str, str]]]:
    """The function's names, the inputs that go by position, and those that go by name."""
    pairs = [values.split_name(text, entry.inputs) for text in inputs]
    plain, named = [text for name, text in pairs if not name], [pair for pair in pairs if pair[0]]
    if len(plain) > len(entry.inputs):
        raise entry.miscounted(len(entry.inputs), "argument", len(inputs), "--input")
    return ArgumentNames.of(entry.name, entry.place, entry.inputs), plain, named


def every_input(entry: running.Entry, inputs: Sequence[str]) -> list[str]:
    """The value of each argument, in order."""
    names, plain, named = _split(entry, inputs)
    if len(inputs) < len(entry.inputs) and not any(names.names):
        raise entry.miscounted(len(entry.inputs), "argument", len(inputs), "--input")
    return names.in_order(plain, named)


def arguments_for(entry: running.Entry, inputs: Sequence[str]) -> list[Array]:
    """A shape without elements is filled at random, and so are the arguments that are left out."""
    names, plain, named = _split(entry, inputs)
    given = names.matched(plain, named)
    texts = [given[n] if n in given else _static_type(p) for n, p in enumerate(entry.inputs)]
    fill = _random_filler()
    return [values.parse_value(text, input, fill) for text, input in zip(texts, entry.inputs)]


def spelled_types(entry: running.Entry, arguments: Sequence[Array]) -> list[str]:
    return [values.spell_type(a.shape, element_of(p.type)) for a, p in zip(arguments, entry.inputs)]


def _static_type(parameter: Parameter) -> str:
    element = element_of(parameter.type)
    shape = tuple(128 if size is None else size for size in parameter.shape)
    text = values.spell_type(shape, element)
    if None in parameter.shape:
        example = shlex.quote(f"{parameter.name}={text}") if parameter.name else text
        raise parameter.error(f"is {parameter.type}; give its sizes, as in --input {example}")
    return text


def _random_filler() -> values.Filler:
    random = np.random.default_rng(0)

    def fill(shape: tuple[int, ...], element: Type) -> Array:
        """Integers are small and positive, since they may be indices or divisors."""
        if isinstance(element, IntegerType | IndexType):
            low, high = (1, 8) if element.width >= 4 else (0, 2)
            return np.asarray(random.integers(low, high, shape, np.int8)).astype(dtype_of(element))
        return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype_of(element))

    return fill
