"""`tilewright compile`: an object file, a C header and, for a model, its weights."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tilewright import files
from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.cli.context import TEXT
from tilewright.cli.running import parameters_option, read_source
from tilewright.dialects.parameters import uses
from tilewright.ir import Operation
from tilewright.report import progress
from tilewright.runtime.parameters.matching import scope_and_path

if TYPE_CHECKING:
    from tilewright.backends.generator import Generator


@click.command()
@click.argument("file")
@click.option("-o", "--output", required=True, metavar="FILE", help="The object file to write.")
@click.option("--header", metavar="FILE", help="The header.  [default: the object's name, with .h]")
@click.option("--chip", metavar="NAME", help="An LLVM CPU name.  [default: this machine's]")
@click.option(
    "--function",
    "names",
    type=TEXT,
    metavar="NAME",
    multiple=True,
    help="May be repeated.  [default: every public function]",
)
@click.option("--prefix", metavar="NAME", help="Starts each C name.  [default: the object's name]")
@parameters_option()
def command(
    file: str,
    output: str,
    header: str | None,
    chip: str | None,
    names: tuple[str, ...],
    prefix: str | None,
    weights: tuple[str, ...] | None,
) -> None:
    """Compile ahead of time, for a C or C++ program.

    The object needs only libc, libm and pthreads. A model's weights go to a file beside it, whose
    name ends in .weights.
    """
    from tilewright.backends.cpu.export import export, signatures
    from tilewright.compiler.program import weights_of

    header = f"{os.path.splitext(output)[0]}.h" if header is None else header
    if "-" in (output, header):
        raise click.UsageError("the object and the header must be files")
    if len({os.path.realpath(path) for path in (file, output, header)}) < 3:
        raise click.UsageError("the program, the object and the header must be three files")
    prefix = signatures.default_prefix(Path(output).stem) if prefix is None else prefix
    source = read_source(file)
    with progress.ticking(f"compiling {source.file}"), source.quoting():
        module, packed = source.parse(), f"{os.path.splitext(output)[0]}.weights"
        if any(uses(module)):
            read = [source.default_parameters, *(scope_and_path(x)[1] for x in weights or ())]
            _require_apart([file, *filter(None, read)], [output, header, packed])
        bound = weights_of(source, module, weights)
        name = files.argument_text(os.path.basename(packed))
        exported = export(
            module, source.file, names, prefix, chip, partial(_lower, chip), bound, name
        )
    # No file is replaced until all are whole.
    with files.atomic_writer(output) as object_stream, files.atomic_writer(header) as header_stream:
        object_stream.write(exported.object_code)
        object_stream.flush()
        header_stream.write(exported.header.encode())
        header_stream.flush()
        if exported.weights:
            with files.atomic_writer(packed) as stream:
                stream.writelines(exported.weights.pieces())


def _lower(chip: str | None, module: Operation, name: str, generator: Generator) -> Operation:
    """With the plans that were tuned for the chip and for all of this machine's cores."""
    from tilewright.compiler.pipeline import lower
    from tilewright.compiler.tunings import Tunings

    options = Options("cpu", None if chip in ("native", "host") else chip)
    asked = Tunings.of(backend_for(options, runs=False)).asked()
    lowered = lower(module, name, generator, winners=asked)
    if asked.digest:
        click.echo(f"note: @{name} follows plans that `tilewright tune` chose here", err=True)
    return lowered


def _require_apart(read: Sequence[str | os.PathLike[str]], written: Sequence[str]) -> None:
    paths = [os.path.realpath(path) for path in (*read, *written)]
    for path in written:
        if paths.count(os.path.realpath(path)) > 1:
            raise click.UsageError(f"{path} would replace an input, or another of the outputs")
