"""The `tilewright` command: finds a subcommand, and turns errors into exit status 1."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from tilewright import __version__
from tilewright.cli.context import ARGUMENTS, prepare_output, reporting_errors

# Each is a module of this package with a click command named `command`, imported when asked for.
_COMMANDS = (
    "run",
    "check",
    "bench",
    "tune",
    "import",
    "compile",
    "opt",
    "shard",
    "schedule",
    "layout",
    "explain",
    "doctor",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"tilewright.cli.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        prepare_output()
        ctx.meta[ARGUMENTS] = list(args)  # for the ranks that `--ranks` starts
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting_errors():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tilewright")
def main() -> None:
    """A tensor compiler that reads MLIR and runs it fast."""
