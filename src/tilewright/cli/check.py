"""`tilewright check`: run the functions that test themselves with `check` ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import click

from tilewright.backends.base import Options
from tilewright.cli import ranks, running
from tilewright.compiler.program import Program, signature_of
from tilewright.dialects.func import function_type
from tilewright.errors import CheckError, Error
from tilewright.files import argument_text
from tilewright.report.forms import failure_json


@dataclass(frozen=True)
class _Outcome:
    file: str
    function: str | None  # None for a file that cannot be read
    error: Error | None = None

    def line(self) -> str:
        function = "" if self.function is None else f" @{self.function}"
        return f"{'FAIL' if self.error else 'PASS'} {self.file}{function}"

    def json(self) -> dict[str, Any]:
        errors = [self.error] if self.error else []
        failures = self.error.failures if isinstance(self.error, CheckError) else errors
        return {
            "file": self.file,
            "function": self.function,
            "passed": not self.error,
            "failures": [failure_json(failure) for failure in failures],
        }


@click.command("check")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@running.shared_options
@ranks.on_ranks
def command(
    paths: Sequence[str], weights: Sequence[str] | None, as_json: bool, **options: Any
) -> None:
    """Run every public function without arguments, and its `check` ops.

    A FILE of `-` is standard input. The exit status is 1 if any function fails.
    """
    outcomes = []
    with running.interruptible():
        for outcome in (
            each for path in paths for each in _check(path, Options(**options), weights)
        ):
            outcomes.append(outcome)
            if not as_json:
                running.show(outcome.line())
            if outcome.error:
                click.echo(outcome.error.diagnostic(), err=True)
    failed = sum(outcome.error is not None for outcome in outcomes)
    passed = len(outcomes) - failed
    if as_json:
        tests = [outcome.json() for outcome in outcomes]
        running.show_json({"passed": passed, "failed": failed, "tests": tests})
    else:
        running.show(f"{passed} passed, {failed} failed")
    if failed:
        raise SystemExit(1)


def _check(path: str, options: Options, weights: Sequence[str] | None) -> Iterator[_Outcome]:
    try:
        source = running.read_source(path)
        program = Program(source, options, weights)
    except Error as error:
        yield _Outcome(argument_text(path), None, error)
        return
    names = [name for name in program if not function_type(signature_of(program, name)).inputs]
    if not names:
        click.echo(f"warning: {source.file} has no public function without arguments", err=True)
    for name in names:
        try:
            running.compiled(program, name)()
        except Error as error:
            yield _Outcome(source.file, name, error)
        else:
            yield _Outcome(source.file, name)
