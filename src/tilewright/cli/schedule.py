"""`tilewright schedule`: how each op of a program best maps to an accelerator."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from tilewright import files
from tilewright.backends import BACKENDS
from tilewright.cli import schedule_report as report
from tilewright.cli.context import TEXT
from tilewright.cli.running import interruptible, parameters_option, read_source, require_kept, show
from tilewright.compiler.program import compile
from tilewright.compiler.source import Source
from tilewright.errors import ArgumentError, Error, Note, UnsupportedError
from tilewright.ir.dtypes import Array
from tilewright.passes.lowering import lower_stablehlo
from tilewright.passes.scheduling.choose import Choice, Request, choose
from tilewright.passes.scheduling.emit import rewrite
from tilewright.passes.scheduling.verify import FUNCTION, Verification, verify_plan
from tilewright.schedule.accelerator_file import load_accelerator, presets
from tilewright.schedule.named_checks import KINDS
from tilewright.schedule.ranking.bounds import OBJECTIVES
from tilewright.schedule.ranking.search import DEFAULT_EFFORT
from tilewright.schedule.user_checks import find_check
from tilewright.schedule.workload import DEFAULT_SIZE
from tilewright.text import print_ir

_COUNT = click.IntRange(min=1)


def _print_preset(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name is not None:
        click.echo(presets()[name].read_text("utf-8"), nl=False)
        ctx.exit()


def _sizes(ctx: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, int]:
    """By loop name; the empty name stands for every loop."""
    pairs = (text.rpartition("=") for text in given)
    return {name.strip(): _COUNT(size, option, ctx) for name, _, size in pairs}


@click.command(
    "schedule",
    epilog="\n  ".join(["\b\nPresets:", *presets(), "\n\b\nChecks:", *KINDS]),
)
@click.argument("file")
@click.option("--accelerator", required=True, metavar="NAME_OR_FILE", help="A preset or a file.")
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME",
    help="A check that schedules must pass: NAME[:KEY=VALUE,...] or FILE.py:FUNCTION.",
)
@click.option("--top", type=_COUNT, default=1, metavar="N", help="Show the N best dataflows.")
@click.option(
    "--objective", type=click.Choice(list(OBJECTIVES)), default="cycles", help="What to minimise."
)
@click.option(
    "--size",
    "sizes",
    type=TEXT,
    multiple=True,
    metavar="[LOOP=]N",
    callback=_sizes,
    help=f"The size at which to cost run-time bounds; {DEFAULT_SIZE} by default.",
)
@click.option(
    "--effort", type=_COUNT, default=DEFAULT_EFFORT, metavar="N", help="Search steps for each op."
)
@click.option("--verify", is_flag=True, help="Run each schedule, and count its traffic.")
@click.option(
    "--target", type=click.Choice(list(BACKENDS)), default="cpu", help="Where --verify runs."
)
@click.option("-o", "--output", metavar="FILE", help="Write the program with the best schedules.")
@parameters_option(is_read=False)
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
@click.option(
    "--print-preset",
    type=click.Choice(list(presets())),
    metavar="NAME",
    is_eager=True,
    expose_value=False,
    callback=_print_preset,
    help="Print a preset's file, to start your own from.",
)
def command(
    file: str,
    accelerator: str,
    checks: Sequence[str],
    top: int,
    objective: str,
    sizes: dict[str, int],
    effort: int,
    verify: bool,
    target: str,
    output: str | None,
    as_json: bool,
) -> None:
    """Rank the schedules of each op of FILE on an accelerator."""
    request = Request(
        accelerator=load_accelerator(accelerator),
        checks=tuple(map(find_check, checks)),
        objective=objective,
        top=top,
        effort=effort,
        sizes={name: size for name, size in sizes.items() if name},
        default_size=sizes.get("", DEFAULT_SIZE),
    )
    require_kept(source := read_source(file), file, output)
    module = source.parse()
    try:
        lower_stablehlo(module)
        choices = choose(module, request)
    except Error as error:
        raise source.quoted(error) from None
    if not choices:
        raise ArgumentError(f"{source.file} has no linalg op to schedule")
    # With `-o -`, standard output is the program's.
    echo: Callable[[str], None] = partial(click.echo, err=True) if output == "-" else show
    any_fits = any(choice.plans for choice in choices)
    records, passed = [], True
    for position, choice in enumerate(choices):
        verifications = _verify(source, choice, target) if verify else []
        passed &= all(verification.passed for verification in verifications)
        if as_json:
            records.append(report.as_json(choice, verifications))
        elif any_fits:
            echo("\n" * (position > 0) + report.as_text(choice, verifications))
    if as_json:
        head = {"accelerator": request.accelerator.name, "objective": objective}
        echo(json.dumps({**head, "ops": records}, indent=2))
    if not any_fits:
        raise source.quoted(_nothing_fits(choices))
    if not passed:
        raise Error("a schedule failed verification")
    if output is not None:
        for choice in choices:
            if choice.best:
                rewrite(choice.op, choice.best)
        if output == "-":
            show(print_ir(module).removesuffix("\n"))
        else:
            files.write_text(output, print_ir(module))


def _nothing_fits(choices: Sequence[Choice]) -> Error:
    """One diagnostic for all ops, led by the one with most loops: the likeliest to be meant."""
    notes = []
    for choice in sorted(choices, key=lambda choice: -choice.view.num_loops if choice.view else 0):
        what = f"'{choice.op.name}' op" + (f", {choice.part}" if choice.part else "")
        notes.append(Note(f"{what}: {choice.verdict}", choice.op.location.place))
        notes += map(Note, report.reasons(choice))
    return UnsupportedError(notes[0].message, notes[0].place, notes[1:])


def _verify(source: Source, choice: Choice, target: str) -> list[Verification]:
    def run(target: str, text: str, arguments: Sequence[Array]) -> Any:
        return compile(text, target=target)[FUNCTION](*arguments)

    if choice.view is None:
        return []
    runners = partial(run, "interpreter"), partial(run, target)
    try:
        with interruptible():
            return [verify_plan(choice.view, plan, *runners) for plan in choice.plans]
    except Error as error:
        message = f"cannot be verified: {error.message}"
        raise source.quoted(choice.op.error(message, UnsupportedError)) from None
