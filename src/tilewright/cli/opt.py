"""`tilewright-opt`: the flags of mlir-opt, in all the ways that it lets them be written."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

import click

from tilewright import __version__, files
from tilewright.cli.context import TEXT, prepare_output, reporting_errors
from tilewright.cli.opt_driver import MARKER, Driver
from tilewright.cli.running import read_source, require_kept
from tilewright.compiler import registry
from tilewright.compiler.pass_pipeline import ANY, BOOLEANS, Pipeline, Step

_Function = Callable[..., None]
_PASS_FLAGS = "tilewright.opt.passes"
_BARE = {"split-input-file": MARKER, "verify-diagnostics": "all"}  # what a flag alone means
_TAKES_VALUE = ("-o", "-p", "--pass-pipeline")


class _OptCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Takes out the passes, whose order counts, and respells the rest as click has them."""
        prepare_output()
        switches = {p.opts[-1] for p in self.params if getattr(p, "is_bool_flag", False)}
        ctx.meta[_PASS_FLAGS], respelled, rest = [], [], iter(args)
        for word in rest:
            name, equals, value = word.lstrip("-").partition("=")
            flag = f"-{name}" if len(name) == 1 else f"--{name}"
            if word == "--":
                respelled += [word, *rest]
            elif not word.startswith("-") or not name:
                respelled.append(word)
            elif name in registry.PASSES:
                ctx.meta[_PASS_FLAGS].append((name, files.argument_text(value)))
            elif flag in switches and equals:
                if value.lower() not in BOOLEANS:
                    raise click.UsageError(f"{flag} takes true or false, not '{value}'", ctx)
                respelled += [flag] if BOOLEANS[value.lower()] else []
                ctx.meta[flag] = BOOLEANS[value.lower()]
            elif equals or name in _BARE:
                respelled += [flag, value if equals else _BARE[name]]
            else:
                respelled += [flag, *islice(rest, int(flag in _TAKES_VALUE))]
        return super().parse_args(ctx, respelled)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = []
        for found in map(registry.find, sorted(registry.PASSES)):
            rows.append((f"--{found.name}", found.summary))
            rows += [(f"  {key}=...", f"default: {x!r}") for key, x in found.options.items()]
        with formatter.section("Passes (options go in quotes: --PASS='KEY=VALUE KEY=VALUE')"):
            formatter.write_dl(rows)


def _switch(name: str, help: str, **more: Any) -> Callable[[_Function], _Function]:
    return click.option(f"--{name}", is_flag=True, help=help, **more)


@click.command("opt", cls=_OptCommand, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file", default="-")
@click.option("-o", "output", default="-", metavar="FILE", help="Where to write the result.")
@click.option(
    "-p",
    "--pass-pipeline",
    type=TEXT,
    metavar="TEXT",
    help="As in 'builtin.module(func.func(cse))'.",
)
@_switch("allow-unregistered-dialect", "Keep the ops, types and attributes of unknown dialects.")
@click.option(
    "--split-input-file",
    type=TEXT,
    metavar="[=MARKER]",
    help=f"Treat the parts between '{MARKER}' lines separately.",
)
@click.option(
    "--verify-diagnostics",
    type=click.Choice(["all", "only-expected"]),
    metavar="[=only-expected]",
    help="Compare errors with the expected-error comments.",
)
@_switch("verify-each", "Verify after each pass, unless =false.", expose_value=False)
@_switch("mlir-print-op-generic", "Print every op in generic form.")
@_switch("mlir-print-debuginfo", "Print locations.")
@_switch("mlir-print-local-scope", "Print maps and locations in place, without aliases.")
@_switch("mlir-print-ir-before-all", "Show the IR on standard error before each pass.")
@_switch("mlir-print-ir-after-all", "Show the IR on standard error after each pass.")
@_switch("mlir-timing", "Show the time that each pass took.")
@_switch("mlir-disable-threading", "No effect: there is only one thread.", expose_value=False)
@click.version_option(__version__, prog_name="tilewright-opt")
@click.pass_context
def command(
    ctx: click.Context,
    /,
    file: str,
    output: str,
    pass_pipeline: str | None,
    mlir_timing: bool,
    **flags: Any,
) -> None:
    """Read MLIR, run passes on it and print it, as mlir-opt does.

    FILE is standard input if it is `-` or left out. Flags take one dash or two.
    """
    if pass_pipeline and ctx.meta[_PASS_FLAGS]:
        raise click.UsageError(
            "'--pass-pipeline' option can't be used with individual pass options"
        )
    with reporting_errors():
        steps = tuple(Step.of(name, options) for name, options in ctx.meta[_PASS_FLAGS])
        pipeline = Pipeline.parse(pass_pipeline) if pass_pipeline else Pipeline(ANY, steps)
        driver = Driver(pipeline, verify_each=ctx.meta.get("--verify-each", True), **flags)
        require_kept(source := read_source(file), file, output)
        text = driver.run(source.as_text())
        if output == "-":
            click.echo(text.encode("utf-8", "surrogateescape"), nl=False)
        elif not driver.failed:
            files.write_text(output, text)
        if mlir_timing:
            click.echo(driver.timing_report(), err=True)
    ctx.exit(int(driver.failed))
