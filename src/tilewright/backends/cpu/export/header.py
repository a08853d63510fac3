"""The text of the header. Names from the program appear only in comments, and escaped."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.export.signatures import Signature, loader_symbol

ERROR_BYTES = 1024


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    FAULT = 2
    BAD_WEIGHTS = 3


_TYPES = f"""\
#ifndef TILEWRIGHT_CALL_DEFINED
#define TILEWRIGHT_CALL_DEFINED

// What each function returns.
enum {{
  TILEWRIGHT_OK = {Status.OK},
  TILEWRIGHT_BAD_ARGUMENT = {Status.BAD_ARGUMENT},  // a null pointer, or sizes that do not fit
  TILEWRIGHT_FAULT = {Status.FAULT}  // the program stopped at one of its ops, or memory ran out
}};

// Start it as {{0}}. Pass NULL in its place for the default threads and no message.
typedef struct tilewright_call {{
  int32_t threads;  // the most to use; 0 for one on each core that the process may run on
  char error[{ERROR_BYTES}];  // "file:line:column: error: ..." after a failure, and else ""
}} tilewright_call;

#endif"""

_RULES = """\
// Arrays are dense and row-major, and a result must not overlap any other array. An array whose
// type has a `?` comes with all its sizes. For such a result, either set the pointer to NULL, and
// then free() what a successful call leaves in it, or point it at a buffer and give its sizes."""


def _loader(symbol: str, weights: str) -> str:
    """Its status is a macro, since another object's header may have defined the others."""
    return f"""\
#define TILEWRIGHT_BAD_WEIGHTS {Status.BAD_WEIGHTS}  // they are not loaded, or cannot be

{_comment(f"Call this first, with the path of {weights}, which was written with the object")}
int {symbol}(tilewright_call *call, const char *path);"""


def _comment(text: str) -> str:
    """One line of plain ASCII. The full stop keeps a backslash from joining the next line on."""
    return f"// {text.encode('unicode_escape').decode()}."


def _declaration(function: Signature) -> str:
    passed = function.arguments + function.results
    groups = [", ".join(each.declaration for each in one.parameters) for one in passed]
    return "\n".join(
        [
            _comment(f"@{function.name}"),
            *(
                _comment(f"  {x.name} is {f'{x.title}: ' if x.title else ''}{x.type}")
                for x in passed
            ),
            f"int {function.symbol}(",
            "    " + ",\n    ".join(["tilewright_call *call", *groups]) + ");",
        ]
    )


def text(
    file: str, prefix: str, chip: Chip, functions: Sequence[Signature], weights: str | None
) -> str:
    """`weights` is the name of the object's file of weights, if it has one."""
    guard = f"TILEWRIGHT_{prefix}_H"
    sections = [
        f"{_comment(f'Made by Tilewright from {file}')}\n"
        f"{_comment(f'The object needs {chip.name} on {chip.triple}, and -pthread -lm')}",
        f"#ifndef {guard}\n#define {guard}",
        "#include <stdbool.h>\n#include <stdint.h>",
        _TYPES,
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *([] if weights is None else [_loader(loader_symbol(prefix), weights)]),
        _RULES,
        *map(_declaration, functions),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(sections)
