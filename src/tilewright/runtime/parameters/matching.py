"""Finding, among the files and arrays that a caller gives, the value of each named parameter."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from tilewright.dialects.parameters import STAMP, NamedParameter
from tilewright.errors import ArgumentError, Error, Place, UnsupportedError
from tilewright.ir.dtypes import dtype_name, dtype_named
from tilewright.ir.spelling import quoted
from tilewright.runtime.arguments import Parameter
from tilewright.runtime.parameters.offers import Name, Offer
from tilewright.runtime.parameters.weight_files import WeightFile

Path = str | os.PathLike[str]
Given = Path | Sequence[Path] | Mapping[str, Any] | Mapping[Name, Any] | None
"""A file, several, or arrays. A string may be `SCOPE=FILE`, and a key `(scope, key)`."""

Use = tuple[NamedParameter, Place | None]

_SCOPED = re.compile(r"([^/=]*)=(.+)", re.DOTALL)
_HOW = "give it with --parameters or parameters="


@dataclass(frozen=True)
class Beside:
    """The file beside a program, which is read where the program needs one and nothing is given."""

    path: str
    stamp: object  # the program's

    def require_together(self, file: WeightFile) -> None:
        """Weights that were saved with another program may well have the same names and shapes."""
        if file.metadata.get(STAMP, self.stamp) != self.stamp and file.is_for(self.path):
            raise ArgumentError(
                f"{file.name} was saved with another program than the one beside it, as after a "
                "save that was cut short; save both again, or if they do belong together, "
                f"rename it and {_HOW}"
            )


@dataclass(frozen=True)
class _Provider:
    scope: str | None  # None if it serves any scope
    values: WeightFile | Mapping[str, Any]

    @property
    def keys(self) -> Collection[str]:
        return self.values.entries if isinstance(self.values, WeightFile) else self.values

    @property
    def name(self) -> str:
        return self.values.name if isinstance(self.values, WeightFile) else "`parameters`"


def scope_and_path(given: Path) -> tuple[str | None, Path]:
    """A file whose own name has an equals sign is taken as it stands."""
    if isinstance(given, str) and not os.path.exists(given) and (match := _SCOPED.fullmatch(given)):
        return match[1], os.path.expanduser(match[2])
    return None, given


def real_paths(given: Given, beside: Beside | None) -> set[str]:
    """Of the files that were given, and of the one that belongs to the program's text."""
    listed = given if isinstance(given, list | tuple) else [given]
    paths = [scope_and_path(x)[1] for x in listed if isinstance(x, str | os.PathLike)]
    return set(map(os.path.realpath, [*paths, *([beside.path] if beside else [])]))


@contextmanager
def offered(
    uses: Sequence[Use], given: Given, beside: Beside | None
) -> Iterator[dict[Name, Offer]]:
    """An array for each name, which fits all its uses. They can be read until this ends."""
    if given is None and uses:
        if beside is None or not os.path.lexists(beside.path):
            parameter, place = uses[0]
            absent = f", and there is no {beside.path}" if beside else ""
            raise ArgumentError(f"{_label(parameter)} has no value{absent}; {_HOW}", place)
        given = beside.path
    with ExitStack() as stack:
        try:
            providers = _providers(given, stack)
            for provider in providers:
                if beside and uses and isinstance(provider.values, WeightFile):
                    beside.require_together(provider.values)
        except Error as error:
            error.place = uses[0][1] if uses else None
            raise
        yield _matched(uses, providers)
        for provider in providers:
            if isinstance(provider.values, WeightFile):
                provider.values.require_unchanged()


def _providers(given: Given, stack: ExitStack) -> list[_Provider]:
    if isinstance(given, Mapping):
        return _of_mapping(given)
    paths = [] if given is None else given if isinstance(given, list | tuple) else [given]
    opened: list[tuple[str | None, WeightFile]] = []
    for each in paths:
        if not isinstance(each, str | os.PathLike):
            raise ArgumentError(
                "parameters must be a path, a list of paths, or a mapping from names to arrays, "
                f"but got a {type(each).__name__}"
            )
        scope, path = scope_and_path(each)
        file = stack.enter_context(closing(WeightFile(path)))
        if not any(scope == other and file.is_same(twin) for other, twin in opened):
            opened.append((scope, file))
    return [_Provider(*pair) for pair in opened]


def _of_mapping(given: Mapping[Any, Any]) -> list[_Provider]:
    by_scope: dict[str | None, dict[str, Any]] = {None: {}}
    for name, value in given.items():
        match name:
            case str():
                by_scope[None][name] = value
            case (str() as scope, str() as key):
                by_scope.setdefault(scope, {})[key] = value
            case _:
                raise ArgumentError(
                    f"a parameter's name must be a key or (scope, key), not {name!r}"
                )
    return [_Provider(*pair) for pair in by_scope.items()]


def _label(parameter: NamedParameter) -> str:
    scope = f"{quoted(parameter.scope)}::" if parameter.scope else ""
    return f"the parameter {scope}{quoted(parameter.key)}"


def _matched(uses: Sequence[Use], providers: list[_Provider]) -> dict[Name, Offer]:
    offers: dict[Name, Offer] = {}
    takers: dict[tuple[int, str], NamedParameter] = {}  # of each provider's each key
    for parameter, place in uses:
        scope, key = name = parameter.scope, parameter.key
        found = [p for p in providers if p.scope in (None, scope) and key in p.keys]
        if not found:
            raise ArgumentError(_missing(parameter, providers, uses), place)
        if len(found) > 1:
            where = f"both {found[0].name} and {found[1].name}"
            raise ArgumentError(f"{_label(parameter)} is in {where}; give it only once", place)
        if (other := takers.setdefault((id(found[0]), key), parameter)).scope != scope:
            raise ArgumentError(
                f"{quoted(key)} in {found[0].name} could be {_label(other)} or "
                f"{_label(parameter)}; give each its scope, as in SCOPE=FILE",
                place,
            )
        offers[name] = _fitting(parameter, place, found[0])
    return offers


def _missing(parameter: NamedParameter, providers: list[_Provider], uses: Sequence[Use]) -> str:
    from difflib import get_close_matches

    label, key = _label(parameter), parameter.key
    for provider in providers:
        if key in provider.keys:
            scope = quoted(provider.scope or "")
            return f"{label} has no value: {provider.name} has that key, but for the scope {scope}"
    serving = [p for p in providers if p.scope in (None, parameter.scope)]
    if not serving:
        return f"{label} has no value, as nothing was given for its scope; {_HOW}"
    # A key that the program takes for another parameter is no misspelling of this one.
    spare = sorted({k for p in serving for k in p.keys} - {use.key for use, _ in uses})
    prefixed = [k for k in spare if k.endswith(f".{key}") or key.endswith(f".{k}")]
    near = prefixed or get_close_matches(key, spare, 1)
    where = " or ".join(dict.fromkeys(p.name for p in serving))
    return f"{label} is not in {where}" + (f"; did you mean {quoted(near[0])}?" if near else "")


def _fitting(parameter: NamedParameter, place: Place | None, provider: _Provider) -> Offer:
    label, tensor = f"{_label(parameter)} in {provider.name}", parameter.tensor
    if isinstance(provider.values, WeightFile):
        try:
            offer = provider.values.offer(parameter.key)
        except UnsupportedError as error:
            raise UnsupportedError(f"{label} {error.message}", place) from None
        is_exact = (offer.dtype, offer.like.shape) == (dtype_name(tensor.element), tensor.shape)
        if is_exact and parameter.offset is None:
            return offer  # with no need for ml_dtypes
        wanted = Parameter.of(label, parameter.type, place)
        like = offer.like.view(dtype_named(offer.dtype))
    else:
        wanted, value = Parameter.of(label, parameter.type, place), provider.values[parameter.key]
        array = wanted.as_array(value.detach() if getattr(value, "requires_grad", False) else value)
        offer = Offer.of(like := array.astype(array.dtype.newbyteorder("="), copy=False))
    wanted.retyped(like)
    if parameter.offset is None:
        wanted.require_shape(offer.like.shape)
        return offer
    width = wanted.dtype.itemsize
    stop = parameter.offset + (parameter.tensor.count or 0) * width
    if parameter.offset % width or stop > offer.like.nbytes:
        raise wanted.error(
            f"has {offer.like.nbytes} bytes in elements of {width}, so it has no {parameter.type} "
            f"at byte {parameter.offset}"
        )
    return offer
