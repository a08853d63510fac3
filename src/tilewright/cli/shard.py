"""`tilewright shard`: how a program is split, what its ranks send, and what each holds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import click

from tilewright.cli import cluster, running
from tilewright.cli.context import TEXT
from tilewright.cli.shard_text import report_text
from tilewright.compiler import saving
from tilewright.compiler.program import weights_of
from tilewright.compiler.source import Source
from tilewright.dialects import func
from tilewright.dialects.parameters import uses
from tilewright.errors import ArgumentError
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
@running.parameters_option(is_read=False)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@cluster.options
def command(
    file: str, name: str | None, ranks: int | None, output: str | None, as_json: bool, **given: Any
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
        if output is not None:
            _save(source, plans, output)
    if as_json:
        running.show_json({"functions": reports})
    else:
        running.show("\n\n".join(map(report_text, reports)))


def _require_savable(file: str, output: str, names: Sequence[str]) -> None:
    saving.require_place(output)
    if os.path.realpath(output) == os.path.realpath(file):
        raise click.UsageError(f"the plan would replace {output}, which is the program")
    if len(names) > 1:
        raise click.UsageError(
            f"a plan is saved for one --function; choose from: {', '.join(names)}"
        )


def _save(source: Source, plans: Sequence[Operation], output: str) -> None:
    """A model's own weights are saved beside it. Those of a file stay where they are."""
    if not plans:
        raise click.UsageError("the program has no grid, so a plan needs --ranks or --grid")
    if source.carried is None:
        saving.save_text(plans[-1], output)
    else:
        saving.save(plans[-1], weights_of(source, plans[-1], None), {}, output)


def _names(module: Operation, name: str | None) -> Sequence[str]:
    functions = func.functions(module).items()
    names = [n for n, op in functions if symbols.is_public(op) and not func.is_declaration(op)]
    chosen = [n for n in names if name in (None, n, f"@{n}")]
    if not chosen:
        which = f" '{name}'; it has: {', '.join(names) or 'none'}" if name else ""
        raise ArgumentError(f"the program has no public function{which}")
    return chosen
