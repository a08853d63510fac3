"""`--verify-diagnostics`: comparing diagnostics with the `expected-error {{...}}` comments."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.errors import Error, Note, ParseError, Place

_EXPECTED = re.compile(
    r"expected-(error|note|remark|warning)(-re)? *(?:@([+-][0-9]{1,9}|above|below|unknown))? *"
    r"\{\{(.*)\}\}\s*$"
)


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None  # that the diagnostic must point at; None for one without a place
    written_at: Place


def _pattern(text: str, is_regex: bool, place: Place) -> re.Pattern[str]:
    """In the `-re` form, the parts inside further `{{...}}` are regular expressions."""
    parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
    try:
        return re.compile(
            "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts))
        )
    except re.error as error:
        raise ParseError(f"invalid regex: {error}", place) from None


def _expectations(text: str, file: str, first_line: int) -> list[_Expectation]:
    matches = dict(enumerate(map(_EXPECTED.search, text.split("\n")), first_line))
    found = []
    for number, match in matches.items():
        if match is None:
            continue
        severity, is_regex, where, message = match.groups()
        line: int | None = number
        if where in ("above", "below"):
            step = 1 if where == "below" else -1
            line = number + step
            while matches.get(line):
                line += step
        elif where:
            line = None if where == "unknown" else number + int(where)
        place = Place(file, number, match.start() + 1)
        pattern = _pattern(message, bool(is_regex), place)
        found.append(_Expectation(severity, message, pattern, line, place))
    return found


def mismatches(
    text: str,
    file: str,
    first_line: int,
    error: Error | None,
    warnings: Iterable[Note],
    only_expected: bool,
) -> list[Error]:
    """An error for each diagnostic that `text` does not expect, and for each that did not come."""
    expected = _expectations(text, file, first_line)
    produced = [("error", Note(error.message, error.place))] if error else []
    produced += [("note", note) for note in (error.notes if error else ())]
    produced += [("warning", note) for note in warnings]
    faults: list[Error] = []
    met = set()
    for severity, note in produced:
        line = note.place.line if note.place and note.place.file == file else None
        matching = {
            each
            for each in expected
            if (each.severity, each.line) == (severity, line) and each.pattern.search(note.message)
        }
        met |= matching
        if not matching and not only_expected and (severity != "note" or line is not None):
            faults.append(Error(f"unexpected {severity}: {note.message}", note.place))
    return faults + [
        Error(f'expected {each.severity} "{each.text}" was not produced', each.written_at)
        for each in expected
        if each not in met
    ]
