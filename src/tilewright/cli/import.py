"""`tilewright import`: a model as MLIR and safetensors."""

from __future__ import annotations

from collections.abc import Sequence

import click

from tilewright.cli import running
from tilewright.compiler import saving
from tilewright.compiler.module_source import ModuleSource
from tilewright.compiler.program import weights_of
from tilewright.compiler.quantising.formats import FORMATS
from tilewright.report import progress


@click.command("import")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .mlir file to write.")
@running.parameters_option()
@click.option(
    "--weights",
    "format",
    type=click.Choice(list(FORMATS)),
    help="Convert the large matrices to this type, and report the size and the error.",
)
def command(model: str, output: str, weights: Sequence[str] | None, format: str | None) -> None:
    """Save a model as MLIR, with its weights in a .safetensors file beside that.

    Those files need neither PyTorch nor ONNX to run. MODEL is a .pt2 or .onnx file, or any program.
    """
    if output == "-":
        raise click.UsageError("the output must be a file, since the weights go beside it")
    saving.require_place(output)
    source = running.read_source(model)
    with progress.ticking(f"saving {output}"), source.quoting():
        module = source.parse()
        if (
            isinstance(source, ModuleSource)
            and source.carried is None
            and not weights
            and not format
        ):
            saving.save_text(module, output)
            click.echo(
                f"{source.file} lacks the values of its weights, so only {output} was written",
                err=True,
            )
            return
        conversion = saving.save(module, weights_of(source, module, weights), {}, output, format)
    if conversion:
        click.echo(conversion)
