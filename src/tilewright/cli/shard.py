"""`tilewright shard`: how a program is split, what its ranks send, and what each holds."""

from __future__ import annotations

from collections.abc import Sequence

import click

from tilewright.cli import running
from tilewright.cli.context import TEXT
from tilewright.cli.shard_text import report_text
from tilewright.dialects import func
from tilewright.errors import ArgumentError
from tilewright.ir import Operation, symbols
from tilewright.report.sharding import sharding_report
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
    help="The number of ranks that fixes a grid with `?` sizes. None is started.",
)
@running.parameters_option(is_read=False)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(file: str, name: str | None, ranks: int | None, as_json: bool) -> None:
    """Report each value's sharding, the collectives and each rank's memory.

    FILE is `-` for standard input. Nothing is run, so the grid may be of any size.
    """
    source = running.read_source(file)
    with source.quoting():
        module = source.parse()
        names = _names(module, name)
        reports = [sharding_report(source, fitted(module, n, ranks), n) for n in names]
    if as_json:
        running.show_json({"functions": reports})
    else:
        running.show("\n\n".join(map(report_text, reports)))


def _names(module: Operation, name: str | None) -> Sequence[str]:
    functions = func.functions(module).items()
    names = [n for n, op in functions if symbols.is_public(op) and not func.is_declaration(op)]
    chosen = [n for n in names if name in (None, n, f"@{n}")]
    if not chosen:
        which = f" '{name}'; it has: {', '.join(names) or 'none'}" if name else ""
        raise ArgumentError(f"the program has no public function{which}")
    return chosen
