"""Checks by the names that accelerator files and `--check` use: `NAME[:KEY=VALUE,...]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial

from tilewright.errors import ArgumentError
from tilewright.schedule import checks
from tilewright.schedule.checks import Check


@dataclass(frozen=True, slots=True)
class _Kind:
    function: Callable[..., bool]
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    needs_sizes: bool = False


KINDS = {
    "output-stationary": _Kind(checks.is_pure_output_stationary),
    "weight-stationary": _Kind(checks.is_weight_stationary, optional=("operand",)),
    "input-stationary": _Kind(checks.is_input_stationary, optional=("operand",)),
    "output-channel-stationary": _Kind(checks.is_output_channel_stationary, ("channel_dim",)),
    "contiguous": _Kind(checks.is_contiguous, optional=("operand", "loop")),
    "memory-flexible": _Kind(checks.is_memory_flexible_enough, needs_sizes=True),
    "fits-in-memory": _Kind(checks.fits_in_memory, ("capacity",), ("outer_loops",), True),
}


def suggestion(word: str, known: Sequence[str]) -> str:
    """The end of a message about an unknown word."""
    close = get_close_matches(word, known, 1)
    return f"did you mean '{close[0]}'?" if close else f"expected one of: {', '.join(known)}"


@dataclass(frozen=True, slots=True)
class NamedCheck:
    """A built-in check that still needs an instruction's names and an op's element sizes."""

    text: str
    kind: _Kind
    options: tuple[tuple[str, str], ...]

    @staticmethod
    def parse(text: str) -> NamedCheck:
        name, _, rest = (part.strip() for part in text.partition(":"))
        if name not in KINDS:
            raise ArgumentError(f"unknown check '{name}'; {suggestion(name, list(KINDS))}")
        kind, options = KINDS[name], {}
        keys = kind.required + kind.optional
        for item in rest.split(",") if rest else ():
            key, _, value = (part.strip() for part in item.partition("="))
            if key not in keys:
                advice = suggestion(key, keys) if keys else "it takes none"
                raise ArgumentError(f"the check {name} has no option '{key}'; {advice}")
            options[key] = value
        for key in kind.required:
            if key not in options:
                raise ArgumentError(f"the check {name} needs a value, as in {name}:{key}=1")
        return NamedCheck(text, kind, tuple(options.items()))

    def bind(self, operands: Sequence[str], loops: Sequence[str], sizes: Sequence[float]) -> Check:
        names = {"operand": operands, "loop": loops}
        values = {key: self._value(key, text, names.get(key)) for key, text in self.options}
        function = self.kind.function
        check = partial(function, element_sizes=sizes) if self.kind.needs_sizes else function
        bound = partial(check, **values)
        setattr(bound, "__name__", self.text)  # noqa: B010
        return bound

    def _value(self, key: str, text: str, names: Sequence[str] | None) -> int:
        if names is not None:
            if text in names:
                return names.index(text)
            raise ArgumentError(
                f"{self.text}: there is no {key} '{text}'; {suggestion(text, names)}"
            )
        digits = text.removeprefix("-") if key == "channel_dim" else text
        if not digits.isdecimal() or len(digits) > 18:
            raise ArgumentError(f"{self.text}: {key} must be a whole number, not '{text}'")
        return int(text)
