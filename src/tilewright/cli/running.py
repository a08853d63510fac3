"""What the commands that take a program share: their options, their program, and their output."""

from __future__ import annotations

import errno
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from tilewright import files
from tilewright.backends import BACKENDS
from tilewright.backends.base import MAX_THREADS, Options
from tilewright.backends.function import Function, parameters
from tilewright.cli.context import SOURCE, TEXT
from tilewright.compiler.program import (
    Program,
    definition_of,
    public_functions,
    signature_of,
    unknown_function,
)
from tilewright.compiler.reading import read_file
from tilewright.compiler.source import Source
from tilewright.errors import ArgumentError, Place
from tilewright.ir import Operation
from tilewright.report import progress
from tilewright.report.forms import counted
from tilewright.runtime.arguments import Parameter
from tilewright.runtime.parameters.matching import Given

_F = TypeVar("_F", bound=Callable[..., Any])

_SHARED_OPTIONS = (
    click.option("--target", type=click.Choice(list(BACKENDS)), default="cpu", show_default=True),
    click.option(
        "--chip", metavar="NAME", help="An LLVM CPU name or an sm_ name.  [default: this machine's]"
    ),
    click.option(
        "--threads",
        type=click.IntRange(1, MAX_THREADS),
        metavar="N",
        help="[default: one for each core that this process may use]",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
)
function_option = click.option(
    "--function",
    "name",
    type=TEXT,
    metavar="NAME",
    help="[default: main, or the only public function]",
)


def parameters_option(is_read: bool = True) -> Callable[[_F], _F]:
    """Adds `weights`. A command that needs no values still takes the option, and ignores it."""
    return click.option(
        "--parameters",
        "weights",
        multiple=True,
        metavar="[SCOPE=]FILE",
        expose_value=is_read,
        callback=lambda context, option, given: given or None,
        help="Weights, as safetensors. May be repeated.  [default: the .safetensors beside FILE]"
        if is_read
        else "Ignored: this command needs no weights.",
    )


def shared_options(command: _F) -> _F:
    """Adds `weights`, `as_json`, and the fields of `Options`."""
    for option in reversed((parameters_option(), *_SHARED_OPTIONS)):
        command = option(command)
    return command


def read_source(path: str) -> Source:
    if path == "-":
        source: Source = Source.of_stream(files.standard_input(), "<stdin>")
    else:
        with progress.ticking(f"reading {files.argument_text(path)}"):
            source = read_file(path)
    if context := click.get_current_context(silent=True):
        context.meta[SOURCE] = source
    return source


def require_kept(source: Source, path: str, output: str | None) -> None:
    """MLIR may be rewritten in place, but the MLIR of a model lacks its weights."""
    if source.carried is not None and output and os.path.realpath(output) == os.path.realpath(path):
        raise click.UsageError(f"the MLIR would replace {source.file}, which has the weights")


@dataclass(frozen=True)
class Entry:
    """The function that a command was asked for, not yet compiled."""

    source: Source
    program: Program | None  # None where it is only read
    name: str
    signature: Operation  # its body may be empty
    inputs: list[Parameter]
    results: list[Parameter]

    @property
    def place(self) -> Place | None:
        return self.signature.location.place

    @property
    def definition(self) -> Operation:
        return self.signature if self.program is None else definition_of(self.program, self.name)

    @property
    def module(self) -> Operation:
        assert self.definition.parent is not None
        return self.definition.parent

    def compiled(self) -> Function:
        assert self.program is not None
        return compiled(self.program, self.name)

    def miscounted(self, has: int, what: str, given: int, option: str) -> ArgumentError:
        times = counted(given, "time")
        message = f"@{self.name} has {counted(has, what)}, but {option} is given {times}"
        return ArgumentError(message, self.place)


def compiled(program: Program, name: str) -> Function:
    with progress.ticking(f"compiling @{name}"):
        return program[name]


@contextmanager
def opened(
    path: str, name: str | None, options: Options | None, weights: Given = None
) -> Iterator[Entry]:
    """Without options the program is only read. Errors that are raised within quote its lines."""
    source = read_source(path)
    with source.quoting():
        if options is None:
            program, definitions = None, public_functions(source.parse())
        else:
            program = Program(source, options, weights)
            definitions = {each: signature_of(program, each) for each in program}
        name = _chosen(definitions, source.file, name)
        yield Entry(source, program, name, definitions[name], *parameters(definitions[name]))


def _chosen(names: Collection[str], file: str, name: str | None) -> str:
    if name is not None:
        name = name if name in names else name.removeprefix("@")
        if name not in names:
            raise unknown_function(file, name, names)
        return name
    if not names:
        raise ArgumentError(f"{file} has no public function")
    if "main" in names:
        return "main"
    if len(names) > 1:
        raise ArgumentError(
            f"{file} has {len(names)} public functions; "
            f"choose one with --function: {', '.join(names)}"
        )
    return next(iter(names))


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets Ctrl-C end the process at once. Python would wait for native code to return."""
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def show(text: str) -> None:
    """Print a line. A name that the terminal's encoding lacks is escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
    except OSError as error:
        if error.errno == errno.EPIPE:
            raise  # click ends quietly
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit fails too
        raise ArgumentError(f"cannot write to standard output: {error.strerror}") from None


def show_json(report: dict[str, Any]) -> None:
    show(json.dumps(report, indent=2))
