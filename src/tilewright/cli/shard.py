"""`tilewright shard`: how a program is split, what its ranks send, and what each holds."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Sequence
from typing import Any

import click

from tilewright.cli import cluster, running
from tilewright.cli.context import TEXT
from tilewright.cli.shard_text import report_text
from tilewright.compiler import saving
from tilewright.compiler.program import weights_of
from tilewright.compiler.source import Source, weights_beside
from tilewright.dialects import func
from tilewright.dialects.parameters import uses
from tilewright.errors import ArgumentError
from tilewright.files import argument_text
from tilewright.ir import Operation, symbols
from tilewright.report import progress
from tilewright.report.sharding import sharding_report
from tilewright.sharding.annotate import annotated_copy
from tilewright.sharding.cluster import Request
from tilewright.sharding.patterns import require_matches
from tilewright.sharding.shares import fitted


@click.command("shard")
@click.argument("file")
@click.option(
    "--function", "name", type=TEXT, metavar="NAME", help="[default: every public function]"
)
@click.option(
    "--ranks",
    type=click.IntRange(1, 2**31 - 1),
    metavar="N",
    help="The number of ranks to plan for. None is started.  [default: the grid's]",
)
@click.option("-o", "--output", metavar="FILE", help="Save the plan, as annotated MLIR.")
@click.option(
    "--parameters",
    "weights",
    multiple=True,
    metavar="[SCOPE=]FILE",
    help="Never read: a plan needs no weights.",
)
@click.option("--all", "shows_all", is_flag=True, help="List every value and every collective.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@functools.partial(cluster.options, only_plans=True)
def command(
    file: str,
    name: str | None,
    ranks: int | None,
    output: str | None,
    weights: Sequence[str],
    shows_all: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Plan a program for some ranks, and report the plan with its predicted time.

    FILE is `-` for standard input. Nothing is run, so the grid may be of any size.
    """
    source, request = running.read_source(file), Request(ranks, **given)
    with source.quoting(), progress.ticking("planning"):
        module, plans = source.parse(), list[Operation]()
        names = _names(module, name)
        require_matches(request.patterns, module, [x for _, x in uses(module)])
        if output is not None:
            _require_savable(file, output, names)
        keep = (
            None if output is None else lambda planned: plans.append(annotated_copy(planned.plan))
        )
        reports = [sharding_report(source, fitted(module, n), n, request, keep) for n in names]
        saved = output and _save(source, plans, output, reports[0]["grid"], weights)
    if as_json:
        running.show_json({"functions": reports})
    else:
        running.show("\n\n".join(report_text(report, shows_all) for report in reports))
    if saved:
        click.echo(saved, err=True)


def _require_savable(file: str, output: str, names: Sequence[str]) -> None:
    if output == "-":
        raise click.UsageError("the report goes to standard output; give -o a file, as plan.mlir")
    saving.require_place(output)
    if os.path.realpath(output) == os.path.realpath(file):
        raise click.UsageError(f"the plan would replace {output}, which is the program")
    if len(names) > 1:
        raise click.UsageError(
            f"a plan is saved for one --function; choose from: {', '.join(names)}"
        )


def _save(
    source: Source, plans: Sequence[Operation], output: str, grid: Any, weights: Sequence[str]
) -> str:
    """A model's own weights are saved beside it, unless others are given. Says where they are."""
    if not plans:
        raise click.UsageError("the program has no grid, so a plan needs --ranks or --grid")
    plan, beside = plans[-1], weights_beside(output)
    said = f"saved the plan as {argument_text(output)}"
    words = ["tilewright", "run", output, "--ranks", str(grid["ranks"] or "N")]
    if weights or source.carried is None:
        saving.save_text(plan, output)
        if any(uses(plan)):
            said += ", without its weights"
            words += (word for each in weights or [_own(source)] for word in ("--parameters", each))
    else:
        saving.save(plan, weights_of(source, plan, None), {}, output)
        said += f", and its weights as {argument_text(beside)}" if any(uses(plan)) else ""
    return f"{said}\nto run it: {argument_text(shlex.join(words))}"


def _own(source: Source) -> str:
    """The program's file of weights, or a stand-in for one that is not at hand."""
    path = source.default_parameters
    return path if path and os.path.isfile(path) else "WEIGHTS.safetensors"


def _names(module: Operation, name: str | None) -> Sequence[str]:
    functions = func.functions(module).items()
    names = [n for n, op in functions if symbols.is_public(op) and not func.is_declaration(op)]
    chosen = [n for n in names if name in (None, n, f"@{n}")]
    if not chosen:
        which = f" '{name}'; it has: {', '.join(names) or 'none'}" if name else ""
        raise ArgumentError(f"the program has no public function{which}")
    return chosen
